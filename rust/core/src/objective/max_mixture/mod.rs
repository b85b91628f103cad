//! The max-mixture: truncated least squares with weights, observation models and a prior.

mod anchors;
mod assignments;
mod boxes;
mod degeneracy;
mod least_squares;
mod local_search;
mod pivot;
mod rays;
mod region;
mod result;
mod search;
mod search_box;
mod start;
mod surrogate;
mod terms;

use pivot::Pivot;
use region::Region;
use search::Search;
pub(crate) use terms::Scoring;
use terms::Terms;

use super::point::SeparationConstraint;
use crate::error::Error;
use crate::geometry::Interval;
use crate::problem::Problem;
use crate::runtime::Budget;
use crate::solution::{NoAgreementReason, Solution, Status};

/// The most coordinates. The fit and the covariance are dense matrices.
const MAX_DIMENSION_COUNT: usize = 1000;

/// A required estimate has no background, so it is an inlier at every x.
pub(crate) fn solve_max_mixture(
    problem: &Problem,
    scoring: Scoring,
    gap: f64,
    constraint: SeparationConstraint,

    budget: &mut Budget,
) -> Result<Solution, Error> {
    let count = problem.get_dimension_count();
    let rule = "at most 1000 for MaxMixture";
    Error::check_argument(count <= MAX_DIMENSION_COUNT, "the number of coordinates", rule, || {
        count.to_string()
    })?;
    let region = Region::new(problem, constraint)?;

    let terms = Terms::new(problem, problem.get_prior(), scoring, &region)?;

    // The search omits the coordinates that only the prior constrains, and the final fit adds them.
    let is_searched = |dim: usize| {
        let mut terms = terms.terms.iter().filter(|term| term.estimate.is_some());
        terms.any(|term| term.dims.contains(&dim)) || region.axes[dim].bounds != Interval::ALL
    };
    let reducible_prior = problem.get_prior().filter(|prior| {
        region.exclusions.is_empty() && !prior.dims.iter().all(|&dim| is_searched(dim))
    });
    let marginal = reducible_prior.map(|prior| prior.compute_marginal(is_searched)).transpose()?;
    let pivot = Pivot::find(&terms, &region);
    let search_terms = match (&marginal, &pivot) {
        (Some(marginal), _) => &Terms::new(problem, Some(marginal), scoring, &region)?,
        (_, Some(pivot)) => &pivot.move_points(Terms::new(problem, None, scoring, &region)?),
        _ => &terms,
    };
    let mut search = Search::new(search_terms, &region, gap);
    let status = Status::from_outcome(search.run(problem, scoring, budget)?)?;
    let bound = search.bound + terms.constant;

    let solution = search.incumbent.into_candidate().map(|mut point| {
        pivot.inspect(|pivot| pivot.restore_point(&mut point.x));
        result::build_solution(problem, &terms, &region, &point.x)
    });
    let solution = solution.filter(|solution| {
        problem.get_prior().is_some() || solution.iter_inliers().next().is_some()
    });
    Ok(match (solution, status) {
        (Some(solution), Status::Optimal) => {
            let is_undetermined = solution.x.iter().any(|value| value.is_nan());
            let status = if is_undetermined { Status::Undetermined } else { status };
            // The clamp removes rounding error.
            Solution {
                bound: bound.clamp(solution.value, solution.value + gap),
                status,
                ..solution
            }
        }
        (Some(solution), _) => Solution { bound: bound.max(solution.value), status, ..solution },
        (None, _) => {
            let has_required = terms.terms.iter().any(|term| term.is_required());
            let reason = if has_required {
                NoAgreementReason::RequiredEstimates
            } else {
                NoAgreementReason::BelowBackground
            };
            let empty = Solution::from_no_agreement(problem, reason);
            if status == Status::Optimal { empty } else { Solution { bound, status, ..empty } }
        }
    })
}
