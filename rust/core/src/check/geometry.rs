//! Distances and spans, on linear and periodic coordinates.

use crate::problem::{Estimate, Problem};

/// Iterates over a mode's `(dim, value)` pairs.
pub(super) fn iter_entries(estimate: &Estimate, mode: usize) -> impl Iterator<Item = (usize, f64)> {
    let dims = estimate.dims.iter().enumerate();
    dims.map(move |(column, &dim)| (dim, estimate.modes.get_column(column)[mode]))
}

/// Returns the absolute difference in raw units; on a periodic coordinate, along the shorter arc.
pub(super) fn compute_difference(problem: &Problem, dim: usize, a: f64, b: f64) -> f64 {
    match problem.get_period(dim) {
        None => (a - b).abs(),
        Some(period) => {
            let arc = (a % period - b % period).abs() % period;
            arc.min(period - arc)
        }
    }
}

/// Returns the scaled distance from `x` to a mode, which is infinite if `x` is NaN on one of the
/// mode's coordinates.
pub(super) fn compute_distance(
    problem: &Problem,
    estimate: &Estimate,
    mode: usize,
    x: &[f64],
) -> f64 {
    let compute_scaled_difference = |(dim, value): (usize, f64)| match x[dim].is_nan() {
        true => f64::INFINITY,
        false => compute_difference(problem, dim, x[dim], value) / problem.get_scale(dim),
    };
    iter_entries(estimate, mode).map(compute_scaled_difference).fold(0.0, f64::max)
}

/// Iterates over the modes in a non-periodic box, given each coordinate's `(lower, upper)`.
pub(super) fn iter_modes_in_box(
    estimate: &Estimate,
    get_interval: impl Fn(usize) -> (f64, f64),
) -> impl Iterator<Item = usize> {
    (0..estimate.modes.len()).filter(move |&mode| {
        iter_entries(estimate, mode).all(|(dim, value)| {
            let (lower, upper) = get_interval(dim);
            lower <= value && value <= upper
        })
    })
}

/// Returns the sorted values of `modes` on each coordinate, within [0, period] if it is periodic.
pub(super) fn group_values_by_coordinate<'a>(
    problem: &Problem,
    modes: impl Iterator<Item = (&'a Estimate<'a>, usize)>,
) -> Vec<Vec<f64>> {
    let mut values = vec![Vec::new(); problem.get_dimension_count()];
    for (dim, value) in modes.flat_map(|(estimate, mode)| iter_entries(estimate, mode)) {
        values[dim].push(problem.get_period(dim).map_or(value, |period| value.rem_euclid(period)));
    }
    values.iter_mut().for_each(|column| column.sort_by(f64::total_cmp));
    values
}

/// Returns the longest scaled edge of the bounding box of `values`. An edge may be an arc.
pub(super) fn compute_width(problem: &Problem, values: &[Vec<f64>]) -> f64 {
    let compute_edge =
        |dim: usize| compute_span(problem, dim, &values[dim]) / problem.get_scale(dim);
    (0..values.len()).map(compute_edge).fold(0.0, f64::max)
}

/// Returns the length of the shortest interval or arc that contains `sorted_values`, in raw units.
pub(super) fn compute_span(problem: &Problem, dim: usize, sorted_values: &[f64]) -> f64 {
    let linear_span = sorted_values.last().map_or(0.0, |last| last - sorted_values[0]);
    let Some(period) = problem.get_period(dim) else { return linear_span };
    sorted_values.array_windows().map(|[a, b]| period - (b - a)).fold(linear_span, f64::min)
}

/// Returns the largest scaled difference between two of `values` on one coordinate.
pub(super) fn compute_diameter(problem: &Problem, values: &[Vec<f64>]) -> f64 {
    let mut diameter = 0.0_f64;
    for (dim, sorted_values) in values.iter().enumerate() {
        let half_period = problem.get_period(dim).map_or(f64::INFINITY, |period| period / 2.0);
        for &value in sorted_values {
            // The farthest larger value is adjacent to the antipode; on a line, it is the last.
            let antipode = sorted_values.partition_point(|&other| other <= value + half_period);
            for &other in sorted_values.iter().skip(antipode - 1).take(2) {
                let difference = compute_difference(problem, dim, value, other);
                diameter = diameter.max(difference / problem.get_scale(dim));
            }
        }
    }
    diameter
}

/// Iterates over the inliers, each with its chosen mode.
pub(super) fn iter_chosen_modes<'a>(
    problem: &'a Problem,
    modes: &[Option<usize>],
) -> impl Iterator<Item = (&'a Estimate<'a>, usize)> {
    let choices = problem.get_estimates().iter().zip(modes);
    choices.filter_map(|(estimate, mode)| Some((estimate, (*mode)?)))
}
