//! Searches that can pause, and a scheduler that interleaves them by counted work.

use super::incumbent::{Criterion, Incumbent};
use crate::runtime::{Budget, StopReason};

/// Minimum work of a slice, about 20 microseconds, which amortises a switch between searches.
const MIN_SLICE_WORK: u64 = 20_000;
/// A slice is this fraction of its search's work so far, which bounds the unfairness.
const SLICE_DIVISOR: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SliceOutcome {
    /// No remaining solution satisfies the incumbent's cutoff.
    Finished,
    Paused,
}

/// An exact search that continues where it paused, provided that the cutoff has only tightened.
pub(crate) trait ResumableSearch<C: Criterion> {
    /// Searches until it finishes, or until the first node boundary after `work_limit` more work.
    fn run_slice(
        &mut self,
        work_limit: u64,
        incumbent: &mut Incumbent<C>,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason>;

    /// Returns the greatest bound of any open, in-flight or discarded node, if there is one.
    fn get_bound(&self) -> Option<C::Bound>;
}

/// Schedules numbered searches. It uses counted work alone, so the schedule is repeatable.
pub(crate) struct Portfolio {
    entries: Vec<Entry>,
}

struct Entry {
    index: usize,
    cost_ratio: u64,
    work: u64,
    /// The search with the least virtual work runs next.
    virtual_work: u64,
}

impl Portfolio {
    /// Takes `(cost_ratio, delay)` for each search. Its share of the work is inversely proportional
    /// to `cost_ratio`, and it starts when a search with a ratio of 1 has done `delay` work.
    pub fn new(searches: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let create_entry = |(index, (cost_ratio, delay))| Entry {
            index,
            cost_ratio,
            work: 0,
            virtual_work: delay,
        };
        Self { entries: searches.into_iter().enumerate().map(create_entry).collect() }
    }

    /// Calls `run_slice(index, work_limit, budget)` until a search finishes, then removes that
    /// search and returns its index. Returns `None` if no search is left.
    pub fn run_until_one_finishes(
        &mut self,
        budget: &mut Budget,
        mut run_slice: impl FnMut(usize, u64, &mut Budget) -> Result<SliceOutcome, StopReason>,
    ) -> Result<Option<usize>, StopReason> {
        while !self.entries.is_empty() {
            if let Some(index) = self.run_next_slice(budget, &mut run_slice)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Runs one slice. If its search finishes, removes that search and returns its index.
    pub fn run_next_slice(
        &mut self,
        budget: &mut Budget,
        run_slice: impl FnOnce(usize, u64, &mut Budget) -> Result<SliceOutcome, StopReason>,
    ) -> Result<Option<usize>, StopReason> {
        let entries = self.entries.iter_mut().enumerate();
        let (position, entry) =
            entries.min_by_key(|(_, entry)| entry.virtual_work).expect("a search is left");
        let (start_work, work_limit) =
            (budget.get_work(), MIN_SLICE_WORK.max(entry.work / SLICE_DIVISOR));
        if run_slice(entry.index, work_limit, budget)? == SliceOutcome::Finished {
            return Ok(Some(self.entries.remove(position).index));
        }
        let slice_work = budget.get_work() - start_work;
        entry.work += slice_work;
        entry.virtual_work += slice_work * entry.cost_ratio;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Options;

    #[test]
    fn work_is_shared_in_inverse_proportion_to_the_cost_ratios() {
        let (mut work, budget) = ([0u64; 2], &mut Budget::new(Options::default()));
        let mut portfolio = Portfolio::new([(4, 0), (1, 0)]);
        let finished = portfolio.run_until_one_finishes(budget, |index, work_limit, budget| {
            budget.add_work(work_limit as usize)?;
            work[index] += work_limit;
            Ok(if work[index] > 10_000_000 { SliceOutcome::Finished } else { SliceOutcome::Paused })
        });
        assert_eq!(finished, Ok(Some(1)));
        assert!((3..=5).contains(&(work[1] / work[0])), "{work:?}");
    }
}
