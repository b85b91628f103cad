//! The branch-and-bound loop.

use super::frontier::{Frontier, find_max_bound};
use super::incumbent::{Criterion, Incumbent};
use super::parallel::{LANE_COUNT, SplittableSearch};
use super::portfolio::{ResumableSearch, SliceOutcome};
use crate::runtime::{Budget, StopReason};

/// An exact method: how to bound and split a node.
///
/// The method is immutable, and all state that affects a bound is in the node, so nodes can be
/// expanded in any order and on any thread.
pub(crate) trait BranchAndBound<C: Criterion>: Sync + Sized {
    /// The name in [`SolveReport::method`](crate::SolveReport::method).
    const NAME: &'static str;
    type Node: Send;
    /// Reusable buffers, whose contents before an expansion must not affect its result.
    type Scratch: Send;

    fn create_scratch(&self) -> Self::Scratch;

    /// Returns the memory that `node` owns, in bytes, apart from its cache.
    fn count_node_bytes(&self, node: &Self::Node) -> usize;

    /// Returns the bytes of `node` that only save recomputation. The method limits their total
    /// itself, by [`OpenNodes::get_cache_bytes`].
    fn count_cache_bytes(&self, _node: &Self::Node) -> usize {
        0
    }

    /// Submits candidates and pushes children, so that every solution in `node` that satisfies the
    /// cutoff is covered. It calls [`Budget::count_node`]. On `Err` the driver reopens `node`,
    /// which must still be valid.
    fn expand_node(
        &self,
        bound: C::Bound,
        node: &mut Self::Node,
        context: &mut Context<C, Self>,
    ) -> Result<(), StopReason>;
}

/// What an expansion can read and change.
pub(crate) struct Context<'a, 'b, C: Criterion, M: BranchAndBound<C>> {
    pub incumbent: &'a mut Incumbent<C>,
    pub budget: &'a mut Budget<'b>,
    pub scratch: &'a mut M::Scratch,
    pub open_nodes: &'a mut OpenNodes<C, M>,
}

pub(crate) struct OpenNodes<C: Criterion, M: BranchAndBound<C>> {
    /// The node to expand before those of the frontier.
    next_node: Option<(C::Bound, M::Node)>,
    frontier: Frontier<C::Bound, M::Node>,
    discarded_bound: Option<C::Bound>,
    cache_bytes: usize,
    /// Whether these are the nodes of one lane, which has a share of each memory cap.
    is_lane: bool,
}

impl<C: Criterion, M: BranchAndBound<C>> OpenNodes<C, M> {
    pub fn new(root: Option<(C::Bound, M::Node)>) -> Self {
        Self {
            next_node: root,
            frontier: Frontier::new(),
            discarded_bound: None,
            cache_bytes: 0,
            is_lane: false,
        }
    }

    /// Adds a node to the frontier.
    pub fn push_node(&mut self, method: &M, bound: C::Bound, node: M::Node) {
        self.cache_bytes += method.count_cache_bytes(&node);
        let bytes = method.count_node_bytes(&node);
        self.frontier.push(bound, node, bytes);
    }

    /// Adds a node to expand next, which finds good candidates early. Of several, the last with the
    /// greatest bound is next, and the others join the frontier.
    #[inline]
    pub fn push_diving_node(&mut self, method: &M, bound: C::Bound, node: M::Node) {
        let other = match &self.next_node {
            Some((next_bound, _)) if *next_bound > bound => Some((bound, node)),
            _ => self.next_node.replace((bound, node)),
        };
        if let Some((bound, node)) = other {
            self.push_node(method, bound, node);
        }
    }

    /// Records the bound of a region that is dropped, so that [`ResumableSearch::get_bound`] covers it.
    pub fn discard_bound(&mut self, bound: C::Bound) {
        self.discarded_bound = find_max_bound(self.discarded_bound.into_iter().chain([bound]));
    }

    /// Returns the greatest bound in the frontier.
    pub fn get_frontier_bound(&self) -> Option<C::Bound> {
        self.frontier.get_bound()
    }

    /// Returns the sum of [`BranchAndBound::count_cache_bytes`] over the frontier. In a lane, it
    /// is scaled to all lanes.
    pub fn get_cache_bytes(&self) -> usize {
        self.cache_bytes * if self.is_lane { LANE_COUNT } else { 1 }
    }

    pub fn iter_nodes(&self) -> impl Iterator<Item = &M::Node> {
        self.next_node.iter().map(|(_, node)| node).chain(self.frontier.iter_nodes())
    }

    /// Removes the next node that `incumbent` does not prune.
    #[inline]
    fn pop_node(&mut self, method: &M, incumbent: &Incumbent<C>) -> Option<(C::Bound, M::Node)> {
        loop {
            let (bound, node) = self.next_node.take().or_else(|| {
                let (bound, node) = self.frontier.pop(|bound| !incumbent.is_pruned(bound))?;
                self.cache_bytes -= method.count_cache_bytes(&node);
                Some((bound, node))
            })?;
            if !incumbent.is_pruned(bound) {
                return Some((bound, node));
            }
            self.discard_bound(bound);
        }
    }
}

/// Runs a [`BranchAndBound`] method best first, and depth first when its heap is full.
pub(crate) struct Driver<C: Criterion, M: BranchAndBound<C>> {
    pub method: M,
    pub open_nodes: OpenNodes<C, M>,
    pub scratch: M::Scratch,
    /// The work after which an expansion is abandoned, to be repeated with a larger limit.
    preemption_work: u64,
}

impl<C: Criterion, M: BranchAndBound<C>> Driver<C, M> {
    /// Creates a search from its `root` node and bound. With no root, it is already finished.
    pub fn new(method: M, root: Option<(C::Bound, M::Node)>) -> Self {
        let open_nodes = OpenNodes::new(root);
        Self { scratch: method.create_scratch(), method, open_nodes, preemption_work: u64::MAX }
    }

    /// Replaces the default cap of 32 MiB on the heap's nodes.
    pub fn with_max_heap_bytes(mut self, max_heap_bytes: usize) -> Self {
        self.open_nodes.frontier.max_heap_bytes = max_heap_bytes;
        self
    }

    /// Pauses inside a node that exceeds `work`, for a method whose nodes can take exponential time.
    /// The limit then quadruples, so repeated expansions cost a constant factor.
    pub fn with_preemption(self, work: u64) -> Self {
        Self { preemption_work: work, ..self }
    }

    /// Searches until no open node satisfies the cutoff.
    pub fn run_to_completion(
        &mut self,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        while self.expand_nodes(u64::MAX, incumbent, budget)? == SliceOutcome::Paused {}
        Ok(())
    }

    fn expand_nodes(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        let Self { method, open_nodes, scratch, preemption_work } = self;
        let end_work = budget.get_work().saturating_add(work_limit);
        while let Some((bound, mut node)) = open_nodes.pop_node(method, incumbent) {
            let mut outcome = Ok(None);
            if budget.get_work() <= end_work {
                outcome = budget.try_with_work_limit(*preemption_work, |budget| {
                    let context = &mut Context { incumbent, budget, scratch, open_nodes };
                    method.expand_node(bound, &mut node, context)
                });
                match outcome {
                    Ok(Some(())) => continue,
                    Ok(None) => *preemption_work = preemption_work.saturating_mul(4),
                    Err(_) => {}
                }
            }
            open_nodes.push_diving_node(method, bound, node);
            return outcome.map(|_| SliceOutcome::Paused);
        }
        Ok(SliceOutcome::Finished)
    }
}

impl<C: Criterion, M: BranchAndBound<C>> ResumableSearch<C> for Driver<C, M> {
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        budget.record_method(M::NAME);
        self.expand_nodes(work_limit, incumbent, budget)
    }

    fn get_bound(&self) -> Option<C::Bound> {
        let OpenNodes { next_node, frontier, discarded_bound, .. } = &self.open_nodes;
        let next_bound = next_node.as_ref().map(|(bound, _)| *bound);
        find_max_bound([next_bound, frontier.get_bound(), *discarded_bound].into_iter().flatten())
    }
}

impl<C: Criterion, M: BranchAndBound<C, Scratch: Clone> + Clone + Send> SplittableSearch<C>
    for Driver<C, M>
{
    fn split_search(&mut self) -> Option<Self> {
        let nodes = &mut self.open_nodes;
        nodes.iter_nodes().nth(1)?;
        if !std::mem::replace(&mut nodes.is_lane, true) {
            nodes.frontier.max_heap_bytes /= LANE_COUNT;
        }
        let frontier = nodes.frontier.split_frontier();
        let cache_bytes =
            frontier.iter_nodes().map(|node| self.method.count_cache_bytes(node)).sum();
        nodes.cache_bytes -= cache_bytes;
        let open_nodes = OpenNodes { next_node: None, frontier, cache_bytes, ..*nodes };
        Some(Self {
            method: self.method.clone(),
            open_nodes,
            scratch: self.scratch.clone(),
            ..*self
        })
    }
}
