//! The terms of each objective, from their definitions.

use super::geometry::{compute_distance, iter_entries};
use crate::problem::{Estimate, Problem};

/// Returns one estimate's error at `x`: the distance to its nearest mode.
pub(super) fn compute_error(problem: &Problem, estimate: &Estimate, x: &[f64]) -> f64 {
    let modes = 0..estimate.modes.len();
    modes.map(|mode| compute_distance(problem, estimate, mode, x)).fold(f64::INFINITY, f64::min)
}

/// Returns each mode's log weight minus `distance / sigma`: its log term in Eq. 4.6.
pub(super) fn compute_posterior_terms(
    problem: &Problem,
    estimate: &Estimate,
    x: &[f64],
    sigma: f64,
) -> Vec<f64> {
    let compute_term = |mode| {
        estimate.modes.compute_log_weight(mode)
            - compute_distance(problem, estimate, mode, x) / sigma
    };
    (0..estimate.modes.len()).map(compute_term).collect()
}

/// Returns each mode's log weight minus `penalty`, or -inf outside the box: its log term in Eq. 4.7.
pub(super) fn compute_mixture_terms(
    problem: &Problem,
    estimate: &Estimate,
    lower: &[f64],
    upper: &[f64],
    penalty: f64,
) -> Vec<f64> {
    let is_inside = |(dim, value): (usize, f64)| {
        let edge = lower[dim]..=upper[dim];
        let Some(period) = problem.get_period(dim) else { return edge.contains(&value) };
        // The remainder of a tiny negative value rounds to the period, which the second wraps to 0.
        let angle = value.rem_euclid(period) % period;
        edge.contains(&angle) || edge.contains(&(angle + period))
    };
    let compute_term = |mode| match iter_entries(estimate, mode).all(is_inside) {
        true => estimate.modes.compute_log_weight(mode) - penalty,
        false => f64::NEG_INFINITY,
    };
    (0..estimate.modes.len()).map(compute_term).collect()
}

pub(super) fn compute_log_sum_exp(logs: &[f64]) -> f64 {
    let max_log = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if max_log.is_infinite() {
        return max_log;
    }
    max_log + logs.iter().map(|log| (log - max_log).exp()).sum::<f64>().ln()
}
