//! Runs one search on several threads, with the same result for any number of them.
//!
//! The open nodes are divided among a fixed number of lanes. In each round, every lane searches for
//! the same counted work with its own copy of the incumbent, and the copies are merged in lane
//! order. Threads only decide which lanes run at the same time.

use super::frontier::find_max_bound;
use super::incumbent::{Criterion, Incumbent};
use super::portfolio::{ResumableSearch, SliceOutcome};
use crate::runtime::{Budget, StopReason};

/// The number of lanes, and so the most threads that one search uses. Lanes share the memory caps.
pub(crate) const LANE_COUNT: usize = 4;
/// Work of the call and of the search before the first split, so that small ones pay nothing.
const SERIAL_WORK: (u64, u64) = (1_000_000, 100_000);
/// Limits on the work of a lane in one round. The lower amortises waking a thread, and the upper
/// bounds the delay of an interrupt and the age of a lane's incumbent.
const LANE_WORK: (u64, u64) = (100_000, 2_000_000);

/// A search whose open nodes can be divided.
pub(crate) trait SplittableSearch<C: Criterion>: ResumableSearch<C> + Send + Sized {
    /// Moves about half of the open nodes to a new search, unless there are too few.
    fn split_search(&mut self) -> Option<Self>;
}

pub(crate) struct ParallelSearch<C: Criterion, S> {
    /// The unfinished lanes, or the last one to finish.
    pub lanes: Vec<S>,
    finished_bound: Option<C::Bound>,
    work: u64,
    nodes: u64,
}

impl<C: Criterion<Cutoff: PartialOrd>, S: SplittableSearch<C>> ParallelSearch<C, S> {
    pub fn new(search: S) -> Self {
        Self { lanes: vec![search], finished_bound: None, work: 0, nodes: 0 }
    }

    fn run_round(
        &mut self,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        let work_limit = (self.work / 16).clamp(LANE_WORK.0, LANE_WORK.1);
        // Twice the nodes of all lanes at the rate so far, so that a lane rarely exhausts its share.
        let min_node_share =
            (2 * LANE_COUNT as u64 * work_limit).saturating_mul(self.nodes) / self.work + 1;
        let (results, outcome) =
            budget.run_in_parallel(&mut self.lanes, min_node_share, |lane, budget| {
                let mut lane_incumbent = incumbent.clone();
                (lane.run_slice(work_limit, &mut lane_incumbent, budget), lane_incumbent)
            });
        let mut outcomes = Vec::with_capacity(results.len());
        for (outcome, lane_incumbent) in results {
            incumbent.merge_incumbent(lane_incumbent);
            outcomes.push(outcome);
        }
        if outcomes.iter().all(|outcome| *outcome == Ok(SliceOutcome::Finished)) {
            return Ok(SliceOutcome::Finished);
        }
        let outcomes = outcomes.into_iter().collect::<Result<Vec<_>, _>>();
        let mut outcomes = outcome.and(outcomes)?.into_iter();
        let finished =
            self.lanes.extract_if(.., |_| outcomes.next() == Some(SliceOutcome::Finished));
        self.finished_bound =
            find_max_bound(finished.filter_map(|lane| lane.get_bound()).chain(self.finished_bound));
        Ok(SliceOutcome::Paused)
    }
}

impl<C: Criterion<Cutoff: PartialOrd>, S: SplittableSearch<C>> ResumableSearch<C>
    for ParallelSearch<C, S>
{
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        let (start_work, start_nodes, mut index) = (budget.get_work(), budget.get_node_count(), 0);
        while start_work >= SERIAL_WORK.0
            && self.work >= SERIAL_WORK.1
            && index < self.lanes.len()
            && self.lanes.len() < LANE_COUNT
        {
            match self.lanes[index].split_search() {
                Some(lane) => self.lanes.push(lane),
                None => index += 1,
            }
        }
        let outcome = match &mut self.lanes[..] {
            [lane] => lane.run_slice(work_limit, incumbent, budget),
            _ => self.run_round(incumbent, budget),
        };
        self.work += budget.get_work() - start_work;
        self.nodes += budget.get_node_count() - start_nodes;
        outcome
    }

    fn get_bound(&self) -> Option<C::Bound> {
        find_max_bound(self.lanes.iter().filter_map(S::get_bound).chain(self.finished_bound))
    }
}
