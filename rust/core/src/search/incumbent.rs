//! The best solution so far, and the cutoff that follows from it.

/// How an objective ranks candidates and derives its cutoff, including the gap.
pub(crate) trait Criterion: Clone + Send + Sync {
    type Candidate: Clone + Send + Sync;
    /// The rank of a candidate; greater is better.
    type Value: Copy + PartialOrd + Send + Sync;
    /// The priority of a node. It is never NaN.
    type Bound: Copy + PartialOrd + Send + Sync;
    /// What a new candidate must satisfy. If cutoffs are ordered, the greater is stricter.
    /// A node whose bound is at most `cutoff.into()` is pruned.
    type Cutoff: Copy + Into<Self::Bound> + Send + Sync;

    /// Returns the value of `candidate`, which it may first improve.
    fn evaluate_candidate(&self, candidate: &mut Self::Candidate) -> Self::Value;

    /// Returns the cutoff for a new incumbent with this `value`. It is at least as strict as
    /// `cutoff`, so that pruned nodes stay pruned.
    fn tighten_cutoff(&mut self, cutoff: Self::Cutoff, value: Self::Value) -> Self::Cutoff;
}

#[derive(Clone)]
pub(crate) struct Incumbent<C: Criterion> {
    pub criterion: C,
    /// Relaxing this invalidates every search that has used it.
    pub cutoff: C::Cutoff,
    best: Option<(C::Candidate, C::Value)>,
}

impl<C: Criterion> Incumbent<C> {
    /// Creates an incumbent with no candidate.
    pub fn new(criterion: C, cutoff: C::Cutoff) -> Self {
        Self { criterion, cutoff, best: None }
    }

    /// Stores a feasible `candidate` if it is strictly better, so the earliest wins a tie.
    /// Returns whether it was stored.
    pub fn submit_candidate(&mut self, mut candidate: C::Candidate) -> bool {
        let value = self.criterion.evaluate_candidate(&mut candidate);
        let is_better = self.get_value().is_none_or(|best| value > best);
        if is_better {
            self.best = Some((candidate, value));
            self.cutoff = self.criterion.tighten_cutoff(self.cutoff, value);
        }
        is_better
    }

    /// Takes the better candidate and the stricter cutoff, given a copy that has since diverged.
    pub(super) fn merge_incumbent(&mut self, other: Self)
    where
        C::Cutoff: PartialOrd,
    {
        let cutoff = if other.cutoff > self.cutoff { other.cutoff } else { self.cutoff };
        if other.get_value() > self.get_value() {
            *self = other;
        }
        self.cutoff = cutoff;
    }

    /// Returns whether a node with this `bound` cannot satisfy the cutoff.
    #[inline]
    pub fn is_pruned(&self, bound: C::Bound) -> bool {
        bound <= self.cutoff.into()
    }

    pub fn get_value(&self) -> Option<C::Value> {
        self.best.as_ref().map(|(_, value)| *value)
    }

    pub fn get_candidate(&self) -> Option<&C::Candidate> {
        self.best.as_ref().map(|(candidate, _)| candidate)
    }

    pub fn into_candidate(self) -> Option<C::Candidate> {
        self.best.map(|(candidate, _)| candidate)
    }
}
