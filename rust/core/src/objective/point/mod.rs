//! The searches over a point x: the posterior's mode (Eq. 4.6) and the least mean error (Eq. 3.1).

mod aggregate;
mod bound;
mod criterion;
mod local_search;
mod region;
mod search;
mod spatial;
mod terms;
#[cfg(test)]
mod tests;
mod warm_start;
mod weighted_distance;

use aggregate::{Aggregate, LogSumExp, Max, find_argmax};
pub(super) use criterion::{MaxValue, ScoredPoint};
use region::FeasibleRegion;
pub(crate) use region::SeparationConstraint;
use search::ComponentSearch;
use terms::{PointObjective, TermEvaluation, compute_rate};
use warm_start::{Surrogate, run_warm_starts};

use super::consensus::solve_consensus;
use super::mixture::solve_mixture;
use super::quorum::solve_quorum;
use crate::error::{Error, MAX_MAGNITUDE};
use crate::graph::{FactorGraph, Scope};
use crate::problem::Problem;
use crate::runtime::{Budget, Limit, Phase, StopReason};
use crate::search::{Portfolio, SliceOutcome};
use crate::solution::{NoAgreementReason, Solution, Status};

/// Limit on a sum of scores. It leaves a factor of 1e8 for the long steps of small dual weights.
const MAX_SCORE_SUM: f64 = 1e300;
/// Passes over the modes that build a search and evaluate its solution.
const SETUP_PASSES: usize = 5;

/// A required estimate has no background, so it is an inlier at every x.
pub(crate) fn solve_posterior(
    problem: &Problem,
    sigma: f64,
    log_background: f64,
    gap: f64,
    constraint: SeparationConstraint,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    if problem.is_periodic() {
        return Err(Error::PeriodUnsupported("Posterior"));
    }
    let is_in_range = find_overflowing_dim(problem, sigma, constraint).is_none();
    Error::check_option(
        is_in_range,
        "sigma",
        "large enough that distances over it stay finite",
        sigma,
    )?;
    let surrogates: [Surrogate; _] = [
        &|budget| solve_consensus(problem, sigma, 0.0, budget),
        &|budget| solve_consensus(problem, 0.5 * sigma, 0.0, budget),
        &|budget| solve_consensus(problem, 2.0 * sigma, 0.0, budget),
        &|budget| solve_quorum(problem, problem.iter_nonempty_estimates().count(), 0.0, budget),
        &|budget| solve_mixture(problem, sigma, log_background, 0.0, budget),
    ];
    let searches =
        create_searches(problem, LogSumExp { log_background }, sigma, gap, None, constraint);
    let solution = run_searches(problem, searches, &surrogates, constraint, budget)?;
    if solution.status == Status::Optimal && solution.iter_inliers().next().is_none() {
        return Ok(Solution::from_no_agreement(problem, NoAgreementReason::BelowBackground));
    }
    Ok(solution)
}

/// Every estimate that has modes is an inlier.
pub(crate) fn solve_mean(
    problem: &Problem,
    gap: f64,
    constraint: SeparationConstraint,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    if problem.is_periodic() {
        return Err(Error::PeriodUnsupported("mean"));
    }
    for dim in 0..problem.get_dimension_count() {
        // A larger scale would make its rate underflow.
        let (scale, rule) = (problem.get_scale(dim), "at most 1e290 for the mean");
        Error::check_coordinate_option(scale <= MAX_MAGNITUDE, "scale", dim, rule, scale)?;
    }
    let count = problem.iter_nonempty_estimates().count();
    if let Some(dim) = find_overflowing_dim(problem, count as f64, constraint) {
        let rule = "large enough that scaled values do not overflow";
        Error::check_coordinate_option(false, "scale", dim, rule, problem.get_scale(dim))?;
    }
    let surrogates: [Surrogate; _] = [
        &|budget| solve_quorum(problem, count, 0.0, budget),
        &|budget| solve_quorum(problem, (3 * count).div_ceil(4), 0.0, budget),
        &|budget| solve_quorum(problem, count.div_ceil(2), 0.0, budget),
    ];
    // An error has a unit. In a large unit, the default absolute gap alone would accept any point.
    let relative_gap = budget.options.gap.is_none().then_some(gap);
    let searches = create_searches(problem, Max, count as f64, gap, relative_gap, constraint);
    let solution = run_searches(problem, searches, &surrogates, constraint, budget)?;
    Ok(Solution { value: solution.value.abs(), bound: solution.bound.min(0.0).abs(), ..solution })
}

/// Returns a coordinate on which scores could overflow, if `length` scaled units cost a score of 1.
fn find_overflowing_dim(
    problem: &Problem,
    length: f64,
    constraint: SeparationConstraint,
) -> Option<usize> {
    let max_score = MAX_SCORE_SUM / problem.get_estimates().len() as f64;
    let max_offset = constraint.separation * constraint.solutions.len() as f64;
    problem.iter_nonempty_estimates().find_map(|index| {
        let estimate = problem.get_estimates()[index];
        estimate.dims.iter().copied().find(|&dim| {
            let magnitude = estimate.modes.magnitude + max_offset * problem.get_scale(dim);
            let score = magnitude * compute_rate(problem, dim, length);
            score.is_nan() || score > max_score
        })
    })
}

/// Creates one search for each connected component. They share `absolute_gap` equally.
fn create_searches<'a, A: Aggregate>(
    problem: &'a Problem,
    aggregate: A,
    length: f64,
    absolute_gap: f64,
    relative_gap: Option<f64>,
    constraint: SeparationConstraint,
) -> Vec<ComponentSearch<'a, A>> {
    let graph = FactorGraph::new(problem, Scope::All);
    let components = graph.find_components(0);
    // An exclusion box couples all axes.
    let graphs = match components.len() > 1 && constraint.solutions.is_empty() {
        true => components.iter().map(|factors| graph.build_subgraph(factors)).collect(),
        false => vec![graph],
    };
    let component_gap = absolute_gap / graphs.len() as f64;
    let create_search = |graph| {
        let exclusion_boxes = constraint.build_exclusion_boxes(&graph);
        let objective = PointObjective::new(graph, aggregate, length);
        let region = FeasibleRegion::new(objective.compute_bounding_box(), exclusion_boxes);
        ComponentSearch::new(objective, region, component_gap, relative_gap)
    };
    graphs.into_iter().map(create_search).collect()
}

/// Interleaves the searches, so that a hard component starves no other.
fn run_searches<A: Aggregate>(
    problem: &Problem,
    mut searches: Vec<ComponentSearch<A>>,
    surrogates: &[Surrogate],
    constraint: SeparationConstraint,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    // The points of the initial choice are submitted before any limit applies.
    let initial = problem.get_initial_modes().map(|modes| Solution::from_modes(problem, modes));
    for x in initial.iter().flat_map(|initial| [&initial.x, &initial.centroid]) {
        for search in &mut searches {
            search.submit_partial_point(0, search.get_objective().project_point(x));
        }
    }
    let outcome =
        close_gaps(&mut searches, surrogates, initial.iter().chain(constraint.solutions), budget);
    Ok(Solution { status: Status::from_outcome(outcome)?, ..build_solution(problem, &searches) })
}

fn close_gaps<'a, A: Aggregate>(
    searches: &mut [ComponentSearch<A>],
    surrogates: &[Surrogate],
    known_solutions: impl Iterator<Item = &'a Solution>,
    budget: &mut Budget,
) -> Result<(), StopReason> {
    for search in &*searches {
        let pass_work = search.get_objective().estimate_pass_work()
            + 4 * search.driver.method.region.estimate_work();
        budget.add_work(SETUP_PASSES * pass_work)?;
    }
    if searches.iter().any(ComponentSearch::needs_heuristics) {
        let known_points = known_solutions.map(|solution| &solution.x[..]);
        budget.run_in_phase(Phase::Heuristics, |budget| {
            run_warm_starts(searches, surrogates, known_points, budget)
        })?;
    }
    // Most components finish in their first slice. The portfolio, which scans all of its searches
    // for each slice, gets only the others.
    let mut unfinished = Vec::new();
    for search in &mut *searches {
        if search.run_slice(0, budget)? == SliceOutcome::Paused {
            unfinished.push(search);
        }
    }
    let mut portfolio = Portfolio::new(unfinished.iter().map(|_| (1, 0)));
    for _ in 0..unfinished.len() {
        portfolio.run_until_one_finishes(budget, |index, work_limit, budget| {
            unfinished[index].run_slice(work_limit, budget)
        })?;
    }
    searches.iter().all(ComponentSearch::is_proved).ok_or(StopReason::Limit(Limit::Memory))
}

/// Joins the incumbents of the components, and chooses each inlier's best mode at that point.
fn build_solution<A: Aggregate>(problem: &Problem, searches: &[ComponentSearch<A>]) -> Solution {
    let mut x = vec![f64::NAN; problem.get_dimension_count()];
    let mut modes = vec![None; problem.get_estimates().len()];
    let (mut value, mut bound, evaluation) = (0.0, 0.0, &mut TermEvaluation::default());
    for search in searches {
        let (objective, point, mut sum) =
            (search.get_objective(), &search.incumbent.get_point().x, 0.0);
        for (term, factor) in objective.terms.iter().zip(&objective.graph.factors) {
            sum += objective.evaluate_term(term, point, evaluation);
            // The derivatives by the modes and by the background sum to 1.
            let is_inlier = evaluation.gradient.iter().sum::<f64>() > 0.5;
            modes[factor.estimate] = is_inlier.then(|| find_argmax(&evaluation.scores));
        }
        objective.graph.axes.iter().zip(point).for_each(|(axis, &position)| x[axis.dim] = position);
        (value, bound) = (value + sum, bound + search.compute_bound(sum));
    }
    Solution { x, value, bound, ..Solution::from_modes(problem, &modes) }
}
