//! Whether a box is separated from the earlier solutions.

use super::criterion::iter_chosen_modes;
use crate::geometry::{Interval, wrap_angle};
use crate::problem::Problem;
use crate::solution::Solution;

/// Requires a box to be `separation` scaled units from the x of each of `solutions`.
pub(super) struct BoxSeparation<'a> {
    pub problem: &'a Problem<'a>,
    pub separation: f64,
    pub solutions: Vec<Solution>,
}

impl BoxSeparation<'_> {
    /// Returns `value` minus a solution's x in raw units, in [0, period) if the coordinate wraps.
    pub fn compute_offset(&self, rank: usize, dim: usize, value: f64) -> f64 {
        let offset = value - self.solutions[rank].x[dim];
        self.problem.get_period(dim).map_or(offset, |period| wrap_angle(offset, period))
    }

    /// Returns the range of a box's offsets from a solution, on a coordinate that it observes.
    pub fn compute_offset_range(&self, solution: &Solution, rank: usize, dim: usize) -> Interval {
        let compute_offset = |value| self.compute_offset(rank, dim, value);
        if self.problem.get_period(dim).is_none() {
            return [solution.lower[dim], solution.upper[dim]]
                .into_iter()
                .map(compute_offset)
                .collect();
        }
        let values = iter_chosen_modes(self.problem, solution).filter_map(|(estimate, mode)| {
            Some(
                estimate.modes.get_column(estimate.dims.iter().position(|&other| other == dim)?)
                    [mode],
            )
        });
        values.map(compute_offset).collect()
    }

    /// Returns whether all `offsets` are far enough from a solution, and on one side of it.
    pub fn is_separated(&self, dim: usize, offsets: Interval) -> bool {
        let is_far = |offset: f64| offset / self.problem.get_scale(dim) >= self.separation;
        match self.problem.get_period(dim) {
            Some(period) => {
                is_far(offsets.lower)
                    && is_far(period - offsets.upper)
                    && offsets.get_length() < period / 2.0
            }
            None => is_far(offsets.lower) || is_far(-offsets.upper),
        }
    }

    /// Returns the rank of the first solution from which `solution` is not separated.
    pub fn find_conflict(&self, solution: &Solution) -> Option<usize> {
        (0..self.solutions.len()).find(|&rank| {
            !(0..solution.x.len()).any(|dim| {
                solution.support[dim].min(self.solutions[rank].support[dim]) > 0
                    && self.is_separated(dim, self.compute_offset_range(solution, rank, dim))
            })
        })
    }
}
