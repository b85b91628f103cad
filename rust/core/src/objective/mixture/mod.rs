//! Mixture: the box V that maximises the sum over estimates of
//! log(mass(V) exp(-width(V) / (2 sigma)) + background), which is Eq. 4.7 with a background.
//!
//! Every box lies in a cube of its own width that scores at least as much, so the searches run over
//! cubes. The [`prefilter`] removes widths and modes. Of the exact methods, [`cubes`] suits few axes,
//! [`faces`] suits many, and [`max_sum`] suits long trees and sparse cycles.

mod corners;
mod criterion;
mod cubes;
mod faces;
mod local_search;
mod max_sum;
mod objective;
mod partition;
mod periodic;
mod prefilter;
mod product;
mod region;
mod search;
#[cfg(test)]
mod tests;

use criterion::Incumbent;
use local_search::submit_initial_boxes;
use objective::{MAX_PENALTY, MixtureObjective};
use periodic::search_periodic;
use region::ModeSet;
use search::search_widths;

use crate::error::Error;
use crate::geometry::Interval;
use crate::graph::{FactorGraph, Scope};
use crate::problem::Problem;
use crate::runtime::{Budget, Phase, StopReason};
use crate::solution::{NoAgreementReason, Solution, Status};

/// Finds the best box in which every required estimate is an inlier. If a limit stops the search
/// before it finds such a box, the solution has no inliers.
pub(crate) fn solve_mixture(
    problem: &Problem,
    sigma: f64,
    log_background: f64,
    gap: f64,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    let graph = &FactorGraph::new(problem, Scope::All);
    let objective = &MixtureObjective::new(graph, sigma, log_background);
    let SearchResult { solution, bound, outcome } = match problem.is_periodic() {
        true => search_periodic(objective, gap, budget)?,
        false => search_nonperiodic(objective, gap, budget)?,
    };
    let status = Status::from_outcome(outcome)?;
    let solution = match solution {
        Some(solution) if status == Status::Optimal && solution.iter_inliers().next().is_none() => {
            return Ok(Solution::from_no_agreement(problem, NoAgreementReason::BelowBackground));
        }
        Some(solution) => solution,
        None if status == Status::Optimal => {
            return Ok(Solution::from_no_agreement(problem, NoAgreementReason::RequiredEstimates));
        }
        None => create_solution(objective, &vec![Interval::EMPTY; graph.axes.len()])?,
    };
    // Pruned boxes score at most `value + gap`, a sum that may have been rounded up.
    let pruned_bound = (solution.value + gap).next_down().max(solution.value);
    let open_bound =
        if status == Status::Optimal { pruned_bound } else { bound + objective.value_offset };
    Ok(Solution { bound: pruned_bound.max(open_bound), status, ..solution })
}

struct SearchResult {
    /// The best feasible box, if there is one.
    solution: Option<Solution>,
    /// A bound on the boxes that remain open, in the objective's terms.
    bound: f64,
    outcome: Result<(), StopReason>,
}

fn search_nonperiodic(
    objective: &MixtureObjective,
    gap: f64,
    budget: &mut Budget,
) -> Result<SearchResult, Error> {
    let mut incumbent = Incumbent::from_gap(gap, objective.factors.len());
    budget.run_in_phase(Phase::Heuristics, |_| submit_initial_boxes(objective, &mut incumbent));
    let widths = Interval { lower: 0.0, upper: f64::INFINITY };
    let (outcome, bound) = search_widths(objective, widths, &mut incumbent, budget);
    let best = Some(incumbent.get_box()).filter(|best| best.value.is_finite());
    Ok(SearchResult {
        solution: best.map(|best| create_solution(objective, &best.edges)).transpose()?,
        bound,
        outcome,
    })
}

/// Converts a box to the caller's terms. It covers the modes of outliers too, which add to the value.
fn create_solution(objective: &MixtureObjective, edges: &[Interval]) -> Result<Solution, Error> {
    let graph = objective.graph;
    let assignments = ModeSet::from_all_modes(objective).find_modes_inside(objective, edges);
    let edges = graph.compute_bounding_box(&assignments);
    let width = graph.compute_box_width(&edges);
    let term = objective.create_term(width);
    let rule = "over 1e-290 of the distances between modes";
    Error::check_option(term.penalty < MAX_PENALTY, "sigma", rule, objective.sigma)?;

    let mut scores = vec![objective.log_background; graph.factors.len()];
    let mut chosen_modes = vec![None; graph.problem.get_estimates().len()];
    for group in assignments.chunk_by(|a, b| a.factor == b.factor) {
        let (index, modes) = (group[0].factor, group.iter().map(|item| item.mode));
        let (factor, get_key) =
            (&objective.factors[index], |mode| graph.factors[index].modes.get_weight_key(mode));
        let mass = modes.clone().map(|mode| factor.weights[mode]).sum();
        let (score, is_inlier) = factor.evaluate_modes(term, mass, modes.clone());
        scores[index] = score;
        chosen_modes[graph.factors[index].estimate] =
            modes.reduce(|a, b| if get_key(b) > get_key(a) { b } else { a }).filter(|_| is_inlier);
    }
    let mut solution = Solution::from_modes(graph.problem, &chosen_modes);
    for (axis, edge) in graph.axes.iter().zip(&edges).filter(|(_, edge)| !edge.is_empty()) {
        (solution.lower[axis.dim], solution.upper[axis.dim]) = (edge.lower, edge.upper);
        solution.radius = width / 2.0;
        if solution.support[axis.dim] > 0 {
            solution.x[axis.dim] = edge.get_midpoint();
        }
    }
    Ok(Solution { value: scores.iter().sum::<f64>() + objective.value_offset, ..solution })
}
