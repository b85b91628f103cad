//! Local improvement of the incumbent, which determines its quality where the gap cannot be closed.

use super::aggregate::Aggregate;
use super::criterion::{MaxValue, RELATIVE_RESOLUTION, ScoredPoint};
use super::region::FeasibleRegion;
use super::search::ComponentSearch;
use super::spatial::SpatialMethod;
use super::terms::TermEvaluation;
use super::weighted_distance::WeightedDistanceProblem;
use crate::geometry::{Interval, select_max};
use crate::runtime::{Budget, StopReason};

/// Ascent steps from a warm start, which are enough to compare it with the others.
const WARM_START_STEPS: usize = 3;
/// Ascent steps from a new incumbent, which usually converges in fewer.
const INCUMBENT_STEPS: usize = 20;
/// A mode with a smaller derivative is omitted from an ascent step, which it would not change.
const MIN_DERIVATIVE: f64 = 1e-9;
/// The work limit of one block's search, in passes over its modes. Its first nodes gain the most.
const BLOCK_PASSES: u64 = 100;

#[derive(Default)]
pub(super) struct LocalSearchState {
    /// The incumbent's value after the last complete ascent from it.
    ascent_value: Option<f64>,
    /// The incumbent's value after the last block, and the number of consecutive blocks that ended with it.
    block_value: Option<f64>,
    unchanged_block_count: usize,
    next_block: usize,
    evaluation: TermEvaluation,
    distances: WeightedDistanceProblem,
}

impl<A: Aggregate> ComponentSearch<'_, A> {
    /// Takes a few ascent steps from `x`, which may have NaNs or be infeasible.
    pub fn ascend_from_warm_start(
        &mut self,
        mut x: Vec<f64>,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        budget.add_work(self.get_objective().estimate_pass_work())?;
        self.get_objective().complete_point(0, &mut x);
        if !self.driver.method.region.contains_point(&x) {
            self.restore_feasibility(&mut x, budget)?;
        }
        self.run_local_ascent(x, WARM_START_STEPS, budget)
    }

    /// Moves `x` to the best of the nearest feasible points that differ from it on one axis.
    fn restore_feasibility(
        &mut self,
        x: &mut [f64],
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let SpatialMethod { objective, region, .. } = &self.driver.method;
        let (evaluation, mut best_move) = (&mut self.local_search.evaluation, None);
        for axis in 0..x.len() {
            budget.add_work(x.len() + 4 * region.estimate_work())?;
            let (original, [below, above]) = (x[axis], region.find_feasible_values(x, axis));
            // `original` is last, which restores `x`.
            let mut sums = [below, above, original].map(|value| (0.0, value));
            for (sum, value) in &mut sums {
                x[axis] = *value;
                for incidence in objective.graph.get_axis_incidences(axis) {
                    let term = &objective.terms[incidence.factor];
                    budget.add_work(term.estimate_work(term.modes.len()))?;
                    *sum += objective.evaluate_term(term, x, evaluation);
                }
            }
            for &(sum, value) in &sums[..2] {
                let gain = sum - sums[2].0;
                if best_move.is_none_or(|(best_gain, _, _)| gain > best_gain) {
                    best_move = Some((gain, axis, value));
                }
            }
        }
        let (_, axis, value) = best_move.expect("an objective has an axis");
        x[axis] = value;
        Ok(())
    }

    /// Moves the incumbent to a local maximum, unless it has not changed since the last call.
    pub fn ascend_from_incumbent(&mut self, budget: &mut Budget) -> Result<(), StopReason> {
        if self.local_search.ascent_value != self.incumbent.get_value() {
            self.run_local_ascent(self.incumbent.get_point().x.clone(), INCUMBENT_STEPS, budget)?;
            self.local_search.ascent_value = self.incumbent.get_value();
        }
        Ok(())
    }

    /// Minorise-maximise from a feasible `x`. A convex term is above its tangent, so the objective
    /// gains at least what the distances lose, weighted by the gradient. Each step minimises that sum
    /// in a trust region of twice the previous step.
    fn run_local_ascent(
        &mut self,
        mut x: Vec<f64>,
        max_steps: usize,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let SpatialMethod { objective, region, .. } = &self.driver.method;
        let LocalSearchState { evaluation, distances, .. } = &mut self.local_search;
        let (mut radius, mut previous_gain) = (None, None);
        let (mut weighted_modes, mut next_x) = (Vec::new(), Vec::new());
        for step in 0..=max_steps {
            let (mut value, mut distance_sum, mut weight_sum) = (0.0, 0.0, f64::MIN_POSITIVE);
            weighted_modes.clear();
            for term in &objective.terms {
                budget.add_work(term.estimate_work(term.modes.len()))?;
                value += objective.evaluate_term(term, &x, evaluation);
                for (mode, &weight) in evaluation.gradient.iter().enumerate() {
                    if weight > MIN_DERIVATIVE {
                        distance_sum += weight * (term.log_weights[mode] - evaluation.scores[mode]);
                        weight_sum += weight;
                        weighted_modes.push((term, mode, weight));
                    }
                }
            }
            self.incumbent.submit_point(&x, value);
            if step == max_steps {
                break;
            }

            budget.add_work(30 * weighted_modes.len() + region.estimate_work())?;
            let (rates, gap) = (&objective.rates, self.incumbent.criterion.absolute_gap);
            let edges =
                region.build_trust_region(&x, radius.unwrap_or(distance_sum / weight_sum), rates);
            let min_gain =
                (RELATIVE_RESOLUTION * distance_sum).max(0.01 * gap.min(1e-3 * distance_sum));
            let tolerance = min_gain.max(0.1 * previous_gain.unwrap_or(0.01 * distance_sum));
            distances.reset_box(&edges, rates, tolerance / objective.terms.len() as f64);
            for &(term, mode, weight) in &weighted_modes {
                distances.add_distance(weight, term.iter_mode(mode));
            }
            let minimum = distances.bracket_minimum(budget, |minimum| {
                minimum.get_length() <= min_gain.max(0.1 * (distance_sum - minimum.upper))
            })?;
            if *previous_gain.insert(distance_sum - minimum.upper) <= min_gain {
                break;
            }
            distances.copy_best_point(&edges, &mut next_x);
            let offsets = (0..x.len()).map(|axis| (next_x[axis] - x[axis]).abs() * rates[axis]);
            radius = Some(2.0 * offsets.fold(0.0, select_max));
            std::mem::swap(&mut x, &mut next_x);
        }
        Ok(())
    }

    /// Searches the axes of one term at a time with the others fixed, until no such block improves
    /// the incumbent or `work_limit` is used. Unlike ascent, this can move a term to another mode.
    pub fn run_block_coordinate_search(
        &mut self,
        work_limit: u64,
        budget: &mut Budget,
    ) -> Result<(), StopReason> {
        let end_work = budget.get_work().saturating_add(work_limit);
        let block_count = self.get_objective().terms.len();
        loop {
            let state = &mut self.local_search;
            if state.block_value != self.incumbent.get_value() {
                (state.block_value, state.unchanged_block_count) = (self.incumbent.get_value(), 0);
            }
            if state.unchanged_block_count == block_count || budget.get_work() > end_work {
                return Ok(());
            }
            let block = state.next_block;
            state.next_block = (block + 1) % block_count;
            state.unchanged_block_count += 1;
            self.search_block(block, budget)?;
        }
    }

    fn search_block(&mut self, block: usize, budget: &mut Budget) -> Result<(), StopReason> {
        let SpatialMethod { objective, region, .. } = &self.driver.method;
        let (ScoredPoint { x, value }, free_axes) =
            (self.incumbent.get_point(), &objective.terms[block].axes);
        if free_axes.len() == x.len() {
            return Ok(());
        }
        let (block_objective, outer_axes) = objective.select_terms(free_axes);
        budget.add_work(
            10 * x.len() + region.estimate_work() + 5 * block_objective.estimate_pass_work(),
        )?;
        let feasible_box = region.build_trust_region(x, f64::INFINITY, &objective.rates);
        let mut edges: Vec<Interval> = x.iter().copied().map(Interval::from_point).collect();
        free_axes.iter().for_each(|&axis| edges[axis] = feasible_box[axis]);
        let (block_box, start): (Vec<_>, Vec<_>) =
            outer_axes.iter().map(|&axis| (edges[axis], x[axis])).unzip();
        let start_value = block_objective.evaluate_point(&start);

        let MaxValue { absolute_gap, relative_gap, .. } = self.incumbent.criterion;
        let block_region = FeasibleRegion::new(block_box, Vec::new());
        let mut search =
            ComponentSearch::new(block_objective, block_region, absolute_gap, relative_gap);
        search.incumbent.submit_point(&start, start_value);
        budget.try_with_work_limit(search.convert_passes_to_work(BLOCK_PASSES), |budget| {
            search.driver.run_to_completion(&mut search.incumbent, budget)
        })?;
        let best = search.incumbent.get_point();
        if best.value > search.incumbent.criterion.add_gap(start_value) {
            let (mut x, value) = (x.clone(), value + (best.value - start_value));
            outer_axes.iter().zip(&best.x).for_each(|(&axis, &position)| x[axis] = position);
            self.incumbent.submit_candidate(ScoredPoint { x, value });
        }
        Ok(())
    }
}
