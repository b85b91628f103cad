//! Unwraps periodic coordinates, so that the searches need not handle periods.
//!
//! An arc of some width starts in [0, period) and ends before period + width. So the problem of the
//! wrapped values, plus a copy one period higher of those within that width of 0, has exactly the
//! same boxes up to that width. Unlike pairwise distances on a circle, this holds at any width.

use std::ops::RangeInclusive;

use crate::geometry::{compute_max_difference, find_shortest_arc, wrap_angle};
use crate::graph::{FactorGraph, Incidence, Scope};
use crate::kernels::transpose_rows;
use crate::problem::{Estimate, Modes, Problem};

/// Maximum values (32 MiB) that copies may add beyond twice the input. Each periodic coordinate
/// can double the modes.
const MAX_ADDED_VALUES: usize = 4 << 20;

pub(crate) struct UnwrappedProblem {
    /// Each estimate's unwrapped modes, and the original index of each.
    estimates: Vec<(Modes, Vec<u32>)>,
    /// False if the copies would exceed their memory cap and were omitted. The boxes are then still
    /// valid, but those across 0 are missing.
    pub is_complete: bool,
}

impl UnwrappedProblem {
    /// Unwraps `problem` for boxes of the given `widths`.
    pub fn new(problem: &Problem, widths: RangeInclusive<f64>) -> Self {
        Self::from_scope(problem, widths, Scope::Shared)
    }

    /// As [`Self::new`], with copies on the coordinates in `scope`.
    pub fn from_scope(problem: &Problem, widths: RangeInclusive<f64>, scope: Scope) -> Self {
        let is_complete = true;
        let unwrapped = unwrap_estimates(problem, widths, scope)
            .map(|estimates| Self { estimates, is_complete });
        unwrapped.unwrap_or_else(|| Self { is_complete: false, ..Self::new(problem, 0.0..=0.0) })
    }

    pub fn get_original_mode(&self, estimate: usize, mode: usize) -> usize {
        self.estimates[estimate].1[mode] as usize
    }

    pub fn create_problem<'a>(&'a self, original: &Problem<'a>) -> Problem<'a> {
        let estimates = self.estimates.iter().zip(original.get_estimates());
        let estimates = estimates.map(|((modes, _), estimate)| Estimate { modes, ..*estimate });
        original.replace_estimates(estimates.collect()).remove_periods()
    }

    /// Converts a mode of each unwrapped estimate to the original mode.
    pub fn map_to_original_modes(&self, modes: &[Option<usize>]) -> Vec<Option<usize>> {
        let estimates = modes.iter().zip(&self.estimates);
        estimates.map(|(mode, (_, originals))| mode.map(|mode| originals[mode] as usize)).collect()
    }
}

/// Returns `None` if the copies would exceed [`MAX_ADDED_VALUES`].
fn unwrap_estimates(
    problem: &Problem,
    widths: RangeInclusive<f64>,
    scope: Scope,
) -> Option<Vec<(Modes, Vec<u32>)>> {
    // An arc across 0 starts within the greatest width of the period, so only then are copies needed.
    let (graph, mut needs_copies) =
        (FactorGraph::new(problem, scope), vec![false; problem.get_dimension_count()]);
    for (index, axis) in graph.axes.iter().enumerate() {
        let mut values =
            graph.get_axis_incidences(index).iter().flat_map(|item| graph.get_column(item));
        needs_copies[axis.dim] = problem.get_period(axis.dim).is_some_and(|period| {
            values.any(|&value| (period - wrap_angle(value, period)) / axis.scale <= *widths.end())
        });
    }
    let mut available_values = MAX_ADDED_VALUES;
    let unwrap_estimate = |&Estimate { modes, dims, .. }: &Estimate| {
        let iter_wrapped_row = |mode: usize| {
            dims.iter().enumerate().map(move |(column, &dim)| {
                let value = modes.get_column(column)[mode];
                problem.get_period(dim).map_or(value, |period| wrap_angle(value, period))
            })
        };
        let mut rows: Vec<f64> = (0..modes.len()).flat_map(iter_wrapped_row).collect();
        let mut originals: Vec<u32> = (0..modes.len() as u32).collect();
        available_values += 2 * rows.len();
        for (column, &dim) in dims.iter().enumerate().filter(|(_, dim)| needs_copies[**dim]) {
            let [min_length, max_length] = [widths.start(), widths.end()]
                .map(|&width| compute_max_difference(width, problem.get_scale(dim)));
            // A box as wide as the period contains every wrapped value, and needs no copies.
            let Some(period) = problem.get_period(dim).filter(|&period| min_length < period) else {
                continue;
            };
            for mode in 0..originals.len() {
                let start = mode * dims.len();
                if rows[start + column] < max_length {
                    available_values = available_values.checked_sub(dims.len())?;
                    rows.extend_from_within(start..start + dims.len());
                    rows[originals.len() * dims.len() + column] += period;
                    originals.push(originals[mode]);
                }
            }
        }
        Some((modes.replace_columns(transpose_rows(&rows, dims.len()), &originals), originals))
    };
    problem.get_estimates().iter().map(unwrap_estimate).collect()
}

/// Adds estimates, and swaps modes for a larger weight, where the move crosses 0 and so is hidden
/// from the unwrapped problem. `modes` must be within `width`.
pub(crate) fn improve_periodic_modes(problem: &Problem, modes: &mut [Option<usize>], width: f64) {
    let graph = FactorGraph::new(problem, Scope::Shared);
    let fits_on_axis = |modes: &[Option<usize>], incidence: &Incidence, mode: usize| {
        let others = graph
            .get_axis_incidences(incidence.axis)
            .iter()
            .filter(|other| other.factor != incidence.factor);
        let mut other_values = others.filter_map(|other| {
            Some(graph.get_value(other, modes[graph.factors[other.factor].estimate]?))
        });
        let (value, Some(first_other)) = (graph.get_value(incidence, mode), other_values.next())
        else {
            return true;
        };
        let axis = &graph.axes[incidence.axis];
        let is_within_width = |values: &mut [f64]| {
            compute_extent(values, problem.get_period(axis.dim)) / axis.scale <= width
        };
        // One other value rejects nearly every mode, at a fraction of the cost of all.
        is_within_width(&mut [value, first_other])
            && is_within_width(&mut other_values.chain([value, first_other]).collect::<Vec<_>>())
    };
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (index, factor) in graph.factors.iter().enumerate() {
            for mode in 0..factor.modes.len() {
                let is_better = modes[factor.estimate].is_none_or(|current| {
                    factor.modes.get_weight_key(mode) > factor.modes.get_weight_key(current)
                });
                if is_better
                    && graph
                        .get_factor_incidences(index)
                        .iter()
                        .all(|item| fits_on_axis(modes, item, mode))
                {
                    (modes[factor.estimate], has_changed) = (Some(mode), true);
                }
            }
        }
    }
}

/// Returns the length of the shortest interval or arc through `values`, which it overwrites.
fn compute_extent(values: &mut [f64], period: Option<f64>) -> f64 {
    if let Some(period) = period {
        values.iter_mut().for_each(|value| *value = wrap_angle(*value, period));
    }
    values.sort_unstable_by(f64::total_cmp);
    find_shortest_arc(values, period.unwrap_or(f64::INFINITY)).1
}
