//! Top-k solutions: each is the best that is separated from all before it.

mod criterion;
mod method;
mod separation;
mod subproblem;
#[cfg(test)]
mod tests;

use method::BoxRanking;

use super::single::{check_support, solve_objective, validate_arguments};
use crate::error::{Error, MAX_MAGNITUDE};
use crate::objective::point::SeparationConstraint;
use crate::problem::{Objective, Problem};
use crate::runtime::{Budget, Limit, Options};
use crate::solution::{Solution, Status};

/// A rank gets at least this fraction of the call's work limit, about 50 ms of the default, which
/// its heuristics need for a good solution.
const MIN_RANK_WORK_DIVISOR: u64 = 200;

/// Solutions, best first.
#[derive(Debug, Clone)]
pub struct Ranking {
    pub solutions: Vec<Solution>,
    /// The limit that ended the list early. Without one, a short list has all solutions that exist.
    pub stopping_limit: Option<Limit>,
}

/// The next solution, `None` if no other exists, or the limit that was reached before one was found.
type NextSolution = Result<Option<Solution>, Limit>;

/// Finds the best solution and then, up to `count` in all, each next best that is at least
/// `separation` (in scaled units) from every solution before it.
///
/// Under a continuous objective, that is a condition on x. Under the other objectives, the
/// solution's whole box must be that far from the earlier x on a coordinate that inliers of both
/// observe, and span less than half a period there if it wraps.
///
/// The limits cover the whole call, and the ranks share the default work limit. The report of each
/// solution covers the work since the previous one.
pub fn fuse_top(
    problem: &Problem,
    objective: Objective,
    count: usize,
    separation: f64,
    options: Options,
) -> Result<Ranking, Error> {
    Error::check_option(count > 0, "k", "at least 1", 0.0)?;
    let max_scale =
        (0..problem.get_dimension_count()).map(|dim| problem.get_scale(dim)).fold(1.0, f64::max);
    let is_valid = separation > 0.0 && separation * max_scale <= MAX_MAGNITUDE;
    let rule = "positive, and below 1e290 with or without scale";
    Error::check_option(is_valid, "separation", rule, separation)?;
    validate_arguments(problem, objective, options)?;
    check_support(problem, objective)?;
    // Subproblems omit modes, which an arc of a mixture could still pass over and would have to count.
    if problem.is_periodic() && matches!(objective, Objective::Mixture { .. }) {
        return Err(Error::PeriodUnsupported("fuse_top with Mixture"));
    }
    let work_limit = super::single::compute_work_limit(problem, objective, &options);
    find_solutions(problem, objective, count, separation, work_limit, &mut Budget::new(options))
}

fn find_solutions(
    problem: &Problem,
    objective: Objective,
    count: usize,
    separation: f64,
    work_limit: u64,
    budget: &mut Budget,
) -> Result<Ranking, Error> {
    let (mut solutions, mut box_ranking) = (Vec::<Solution>::new(), None);
    let mut is_work_limited = false;
    while solutions.len() < count {
        // The solutions accumulate, so each rank has less memory than the one before.
        problem.check_working_memory()?;
        // A rank can use half of the remaining work, which favours proofs. Once one has reached
        // that limit, the others get equal shares, so that each finds a solution.
        let (remaining_work, remaining_count) =
            (work_limit.saturating_sub(budget.get_work()), count - solutions.len());
        let share_count = if is_work_limited { remaining_count } else { remaining_count.min(2) };
        let share = (remaining_work / share_count as u64).max(work_limit / MIN_RANK_WORK_DIVISOR);
        let next =
            budget.run_with_work_limit(share.min(remaining_work), |budget| {
                match solutions.last().map(|solution| solution.status) {
                    Some(Status::NoAgreement(_)) => Ok(Ok(None)),
                    Some(_) if !objective.is_continuous() => box_ranking
                        .get_or_insert_with(|| {
                            BoxRanking::new(problem, objective, separation, &solutions[0])
                        })
                        .find_next_solution(budget),
                    Some(Status::Stopped(limit)) if limit != Limit::Work => Ok(Err(limit)),
                    Some(_) if remaining_work == 0 => Ok(Err(Limit::Work)),
                    _ => {
                        let constraint = SeparationConstraint { solutions: &solutions, separation };
                        solve_objective(problem, objective, constraint, budget).map(Some).map(Ok)
                    }
                }
            })?;
        match next {
            // An undetermined coordinate is NaN, and so separates nothing.
            Ok(Some(solution))
                if solution.fit.is_some()
                    && !SeparationConstraint { solutions: &solutions, separation }
                        .is_satisfied(problem, &solution.x) =>
            {
                break;
            }
            Ok(Some(solution))
                if solutions.is_empty() || !matches!(solution.status, Status::NoAgreement(_)) =>
            {
                is_work_limited |= solution.status == Status::Stopped(Limit::Work);
                solutions.push(Solution { report: budget.take_report(), ..solution });
            }
            Ok(_) => break,
            // A rank that has found nothing in its share continues with another.
            Err(Limit::Work) if budget.get_work() < work_limit => is_work_limited = true,
            Err(limit) => return Ok(Ranking { solutions, stopping_limit: Some(limit) }),
        }
    }
    Ok(Ranking { solutions, stopping_limit: None })
}
