//! Max, median and k-of-n fusion: the narrowest box that contains a mode of enough estimates.

mod criterion;
mod initial_width;
mod median;
mod min_width;
mod schedule;

pub(crate) use median::{reject_disconnected_median, solve_median};
use min_width::minimise_width;

use crate::agreement::{UnwrappedProblem, improve_assignments, improve_periodic_modes};
use crate::error::Error;
use crate::graph::{FactorGraph, Scope};
use crate::problem::Problem;
use crate::runtime::{Budget, Limit, Phase, StopReason};
use crate::solution::{Solution, Status};

/// `gap` applies to the radius.
pub(crate) fn solve_quorum(
    problem: &Problem,
    quorum: usize,
    gap: f64,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    let (mut solution, min_width, outcome) = if problem.is_periodic() {
        solve_periodic(problem, quorum, gap, budget)
    } else {
        let (modes, min_width, outcome) = solve_nonperiodic(problem, quorum, gap, budget);
        (Solution::from_modes(problem, &modes), min_width, outcome)
    };
    solution.status = Status::from_outcome(outcome)?;
    // A finished search has closed the gap, even if wrapping has since rounded its widths.
    let proved_radius = if solution.status == Status::Optimal { solution.value - gap } else { 0.0 };
    solution.bound = (min_width / 2.0).max(proved_radius).min(solution.value);
    if solution.value - solution.bound <= gap {
        solution.status = Status::Optimal;
    }
    Ok(solution)
}

/// Returns the initial choice if it has `quorum` inliers, including the required ones.
fn get_feasible_initial_modes<'a>(
    problem: &'a Problem,
    quorum: usize,
) -> Option<&'a [Option<usize>]> {
    let is_feasible = |modes: &&[Option<usize>]| {
        modes.iter().flatten().count() >= quorum && problem.includes_required(modes)
    };
    problem.get_initial_modes().filter(is_feasible)
}

/// Returns each estimate's chosen mode, a lower bound on the width, and how the search ended.
fn solve_nonperiodic(
    problem: &Problem,
    quorum: usize,
    gap: f64,
    budget: &mut Budget,
) -> (Vec<Option<usize>>, f64, Result<(), StopReason>) {
    let graph = FactorGraph::new(problem, Scope::Shared);
    let result = minimise_width(
        &graph,
        quorum,
        2.0 * gap,
        get_feasible_initial_modes(problem, quorum),
        budget,
    );
    let (mut assignments, mut width) = (result.assignments, result.width);
    // Swaps can narrow a choice that is not optimal, which changes the factors that fit.
    budget.run_in_phase(Phase::Heuristics, |_| {
        loop {
            assignments = improve_assignments(&graph, &assignments, width);
            let new_width = graph.compute_width(&assignments);
            if std::mem::replace(&mut width, new_width) == new_width {
                return (graph.convert_to_modes(&assignments), result.min_width, result.outcome);
            }
        }
    })
}

/// Unwraps for increasing widths, until the unwrapped problem covers the width of its solution.
fn solve_periodic(
    problem: &Problem,
    quorum: usize,
    gap: f64,
    budget: &mut Budget,
) -> (Solution, f64, Result<(), StopReason>) {
    let scaled_periods = (0..problem.get_dimension_count())
        .filter_map(|dim| Some(problem.get_period(dim)? / problem.get_scale(dim)));
    let (mut min_width, mut covered_width) =
        (0.0f64, scaled_periods.fold(f64::INFINITY, f64::min) / 32.0);
    let create_solution = |mut modes: Vec<Option<usize>>| {
        let width = 2.0 * Solution::from_modes(problem, &modes).radius;
        improve_periodic_modes(problem, &mut modes, width);
        Solution::from_modes(problem, &modes)
    };
    let mut best =
        get_feasible_initial_modes(problem, quorum).map(|modes| create_solution(modes.to_vec()));
    loop {
        let unwrapped = UnwrappedProblem::new(problem, 0.0..=covered_width);
        let (modes, proved_width, outcome) =
            solve_nonperiodic(&unwrapped.create_problem(problem), quorum, gap, budget);
        let solution = create_solution(unwrapped.map_to_original_modes(&modes));
        let solution = best.take().filter(|best| best.radius < solution.radius).unwrap_or(solution);
        if !unwrapped.is_complete {
            return (solution, min_width, outcome.and(Err(StopReason::Limit(Limit::Memory))));
        }
        min_width = min_width.max(proved_width.min(covered_width));
        if outcome.is_err() || 2.0 * solution.radius <= covered_width {
            return (solution, min_width, outcome);
        }
        covered_width = (2.0 * solution.radius).min((4.0 * covered_width).max(f64::MIN_POSITIVE));
        best = Some(solution);
    }
}
