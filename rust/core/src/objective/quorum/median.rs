//! The median: a quorum of half, whose inliers must be connected.

use super::solve_quorum;
use crate::agreement::{improve_assignments, improve_periodic_modes};
use crate::error::Error;
use crate::graph::{FactorGraph, Scope};
use crate::problem::Problem;
use crate::runtime::Budget;
use crate::solution::{NoAgreementReason, Solution};

pub(crate) fn solve_median(
    problem: &Problem,
    quorum: usize,
    gap: f64,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    let solution = solve_quorum(problem, quorum, gap, budget)?;
    if !has_disconnected_inliers(problem, &solution) {
        return Ok(solution);
    }
    let extended = extend_largest_component(problem, &solution).filter(|extended| {
        extended.iter_inliers().count() >= quorum && problem.includes_required(&extended.choice)
    });
    Ok(reject_disconnected_median(problem, extended.unwrap_or(solution)))
}

/// Returns no agreement if the inliers form more connected components than the problem has.
pub(crate) fn reject_disconnected_median(problem: &Problem, solution: Solution) -> Solution {
    match has_disconnected_inliers(problem, &solution) {
        true => Solution::from_no_agreement(problem, NoAgreementReason::DisconnectedInliers),
        false => solution,
    }
}

fn has_disconnected_inliers(problem: &Problem, solution: &Solution) -> bool {
    let count_components = |graph: FactorGraph| graph.find_components(0).len();
    !solution.support.contains(&solution.iter_inliers().count())
        && count_components(FactorGraph::from_estimates(
            problem,
            solution.iter_inliers(),
            Scope::Shared,
        )) > count_components(FactorGraph::new(problem, Scope::Shared))
}

/// A tie can select an isolated factor that excludes a connected one. This keeps only the largest
/// component of inliers, and adds other factors in breadth-first order from it, at the same radius.
fn extend_largest_component(problem: &Problem, solution: &Solution) -> Option<Solution> {
    let inlier_graph = FactorGraph::from_estimates(problem, solution.iter_inliers(), Scope::Shared);
    let mut modes = vec![None; solution.choice.len()];
    for index in inlier_graph.find_components(0).into_iter().max_by_key(Vec::len)? {
        let factor = &inlier_graph.factors[index];
        modes[factor.estimate] = factor.modes.find_mode_in_row(solution.choice[factor.estimate]?);
    }
    let full_graph = FactorGraph::new(problem, Scope::Shared);
    let start = full_graph.factors.iter().position(|factor| modes[factor.estimate].is_some())?;
    let graph = full_graph.build_subgraph(&full_graph.find_components(start).concat());
    let (assignments, width) = (graph.convert_to_assignments(&modes), 2.0 * solution.radius);
    // A component that crosses 0 on a periodic coordinate exceeds `width` on a line.
    if graph.compute_width(&assignments) <= width {
        modes = graph.convert_to_modes(&improve_assignments(&graph, &assignments, width));
    }
    if problem.is_periodic() {
        improve_periodic_modes(problem, &mut modes, width);
    }
    let (extended, &Solution { bound, status, .. }) =
        (Solution::from_modes(problem, &modes), solution);
    (extended.radius == solution.radius).then_some(Solution { bound, status, ..extended })
}
