//! The search of one connected component: branch and bound, interleaved with local search.

use super::aggregate::{Aggregate, find_argmax, find_max};
use super::criterion::MaxValue;
use super::local_search::LocalSearchState;
use super::region::FeasibleRegion;
use super::spatial::SpatialMethod;
use super::terms::PointObjective;
use crate::runtime::{Budget, Phase, StopReason};
use crate::search::{Driver, Incumbent, ResumableSearch, SliceOutcome};

/// Up to this many axes, branch and bound finds the best local maximum as soon as a heuristic would.
const MAX_AXES_WITHOUT_HEURISTICS: usize = 3;
/// Minimum length of a slice, in passes over the modes. Most easy problems finish within one.
const MIN_SLICE_PASSES: u64 = 50;
/// Work added to a pass when it sets a limit, so that a small problem still gets a few dozen nodes.
const PASS_OVERHEAD_WORK: u64 = 10_000;

/// A search that always has a feasible point and a valid bound.
pub(super) struct ComponentSearch<'a, A: Aggregate> {
    pub driver: Driver<MaxValue, SpatialMethod<'a, A>>,
    pub incumbent: Incumbent<MaxValue>,
    pub local_search: LocalSearchState,
}

impl<'a, A: Aggregate> ComponentSearch<'a, A> {
    pub fn new(
        objective: PointObjective<'a, A>,
        region: FeasibleRegion,
        absolute_gap: f64,
        relative_gap: Option<f64>,
    ) -> Self {
        // Starting at the mode with the largest weight gives even the first point an inlier.
        let terms = objective.terms.iter();
        let max_log_weights: Vec<f64> =
            terms.map(|term| find_max(&term.log_weights, f64::NEG_INFINITY)).collect();
        let logarithm_count = if A::IS_MAX { 0 } else { objective.terms.len() };
        let criterion = MaxValue { absolute_gap, relative_gap, logarithm_count };
        let x = vec![f64::NAN; objective.rates.len()];
        let mut search = Self {
            driver: SpatialMethod::create_driver(objective, region, absolute_gap),
            incumbent: Incumbent::new(criterion, f64::NEG_INFINITY),
            local_search: LocalSearchState::default(),
        };
        search.submit_partial_point(find_argmax(&max_log_weights), x);
        search
    }

    pub fn get_objective(&self) -> &PointObjective<'a, A> {
        &self.driver.method.objective
    }

    /// Completes `x` greedily from the factor `start`, makes it feasible and submits it.
    pub fn submit_partial_point(&mut self, start: usize, mut x: Vec<f64>) {
        let SpatialMethod { objective, region, .. } = &self.driver.method;
        objective.complete_point(start, &mut x);
        x.iter_mut()
            .zip(&region.outer_box)
            .for_each(|(value, edge)| *value = edge.clamp_value(*value));
        x[0] = region.find_feasible_values(&x, 0)[0];
        self.incumbent.submit_point(&x, objective.evaluate_point(&x));
    }

    /// Returns whether warm starts and block coordinate search repay their work.
    pub fn needs_heuristics(&self) -> bool {
        self.get_objective().rates.len() > MAX_AXES_WITHOUT_HEURISTICS
    }

    /// Returns a work limit that is worth `pass_count` passes over the modes.
    pub fn convert_passes_to_work(&self, pass_count: u64) -> u64 {
        pass_count * (self.get_objective().estimate_pass_work() as u64 + PASS_OVERHEAD_WORK)
    }

    /// Runs branch and bound for about `work_limit`, and then improves the incumbent locally.
    pub fn run_slice(
        &mut self,
        work_limit: u64,
        budget: &mut Budget,
    ) -> Result<SliceOutcome, StopReason> {
        let work_limit = work_limit.max(self.convert_passes_to_work(MIN_SLICE_PASSES));
        let outcome = budget.run_in_phase(Phase::Search, |budget| {
            self.driver.run_slice(work_limit, &mut self.incumbent, budget)
        })?;
        budget.run_in_phase(Phase::Heuristics, |budget| {
            if outcome == SliceOutcome::Paused && self.needs_heuristics() {
                self.run_block_coordinate_search(work_limit, budget)?;
            }
            self.ascend_from_incumbent(budget)
        })?;
        Ok(outcome)
    }

    /// Returns whether the gap is closed. A finished search leaves it open only if it has discarded
    /// nodes at its memory cap.
    pub fn is_proved(&self) -> bool {
        self.driver.get_bound().is_none_or(|bound| self.incumbent.is_pruned(bound))
    }

    /// Returns a bound on the objective, given its exact `value` at the incumbent. A gap that is
    /// only rounding error counts as 0.
    pub fn compute_bound(&self, value: f64) -> f64 {
        let resolution = self.incumbent.criterion.compute_resolution(value);
        self.driver.get_bound().filter(|bound| bound - value > resolution).unwrap_or(value)
    }
}
