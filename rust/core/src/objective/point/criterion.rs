//! The incumbent of a search over x, and its gap.

use crate::search::{Criterion, Incumbent};

/// The fraction of a value below which a difference is rounding error.
pub(super) const RELATIVE_RESOLUTION: f64 = 1e-10;

/// A feasible point.
#[derive(Clone)]
pub(crate) struct ScoredPoint {
    pub x: Vec<f64>,
    /// At most the objective at `x`, because it can omit pruned modes.
    pub value: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct MaxValue {
    pub absolute_gap: f64,
    /// If given, the gap is also at most this fraction of the value.
    pub relative_gap: Option<f64>,
    /// The number of logarithms in the value. One near 0 has the rounding error of a sum near 1.
    pub logarithm_count: usize,
}

impl MaxValue {
    /// Returns the difference from `value` that counts as rounding error.
    pub fn compute_resolution(&self, value: f64) -> f64 {
        RELATIVE_RESOLUTION * (value.abs() + self.logarithm_count as f64)
    }

    /// Returns the greatest value that is within the gap of `value`.
    pub fn add_gap(&self, value: f64) -> f64 {
        let relative_limit = self.relative_gap.map_or(f64::INFINITY, |gap| gap * value.abs());
        value + self.absolute_gap.min(relative_limit).max(0.5 * self.compute_resolution(value))
    }
}

impl Criterion for MaxValue {
    type Candidate = ScoredPoint;
    type Value = f64;
    type Bound = f64;
    type Cutoff = f64;

    fn evaluate_candidate(&self, candidate: &mut ScoredPoint) -> f64 {
        candidate.value
    }

    fn tighten_cutoff(&mut self, cutoff: f64, value: f64) -> f64 {
        cutoff.max(self.add_gap(value))
    }
}

impl Incumbent<MaxValue> {
    pub(super) fn get_point(&self) -> &ScoredPoint {
        self.get_candidate().expect("a search starts with a greedy point")
    }

    /// Submits a feasible point, which is copied only if it is better.
    pub(crate) fn submit_point(&mut self, x: &[f64], value: f64) {
        if self.get_value().is_none_or(|best| value > best) {
            self.submit_candidate(ScoredPoint { x: x.to_vec(), value });
        }
    }
}
