//! Solves one problem for its best solution.

use crate::error::Error;
use crate::objective::point::SeparationConstraint;
use crate::objective::{consensus, max_mixture, mixture, point, quorum};
use crate::problem::{Objective, Problem};
use crate::runtime::{Budget, Options};
use crate::solution::{NoAgreementReason, Solution};

/// Finds the solution that is best under `objective`, or the incumbent at a limit.
pub fn fuse(problem: &Problem, objective: Objective, options: Options) -> Result<Solution, Error> {
    validate_arguments(problem, objective, options)?;
    solve_problem(problem, objective, options)
}

pub(super) fn validate_arguments(
    problem: &Problem,
    objective: Objective,
    options: Options,
) -> Result<(), Error> {
    objective.validate()?;
    options.validate()?;

    let estimate_count = problem.get_estimates().len();
    match objective {
        Objective::Quorum(quorum) if quorum > estimate_count => {
            Err(Error::InvalidQuorum { quorum, estimate_count })
        }
        _ => Ok(()),
    }
}

/// Returns an error if the problem has a part that `objective` would ignore.
pub(super) fn check_support(problem: &Problem, objective: Objective) -> Result<(), Error> {
    if matches!(objective, Objective::MaxMixture { .. }) { Ok(()) } else { problem.reject_models() }
}

/// [`fuse`] with no validation of its arguments, so a quorum above the number of estimates gives no agreement.
pub(super) fn solve_problem(
    problem: &Problem,
    objective: Objective,
    options: Options,
) -> Result<Solution, Error> {
    check_support(problem, objective)?;
    let budget = &mut Budget::new(options);
    let work_limit = compute_work_limit(problem, objective, &options);
    let solution = budget.run_with_work_limit(work_limit, |budget| {
        solve_objective(problem, objective, SeparationConstraint::default(), budget)
    })?;
    Ok(Solution { report: budget.take_report(), ..solution })
}

/// Returns the limit on the counted work of one call. A unit of the agreement search takes about
/// three times as long as one of the other searches.
pub(super) fn compute_work_limit(
    problem: &Problem,
    objective: Objective,
    options: &Options,
) -> u64 {
    let is_agreement =
        !objective.is_continuous() && !matches!(objective, Objective::Mixture { .. });
    match options.compute_work_limit(problem.count_values()) {
        work_limit if is_agreement && work_limit < u64::MAX => work_limit / 3,
        work_limit => work_limit,
    }
}

/// [`solve_problem`] on a running `budget`, with no report. Only the continuous objectives use `constraint`.
pub(super) fn solve_objective(
    problem: &Problem,
    objective: Objective,
    constraint: SeparationConstraint,
    budget: &mut Budget,
) -> Result<Solution, Error> {
    let (estimates, nonempty_count) =
        (problem.get_estimates(), problem.iter_nonempty_estimates().count());
    let quorum = objective.compute_quorum(nonempty_count).unwrap_or(1).max(1);
    if quorum > nonempty_count && problem.get_prior().is_none() {
        return Ok(Solution::from_no_agreement(
            problem,
            NoAgreementReason::TooFewEstimates { nonempty_count, quorum },
        ));
    }
    if estimates.iter().any(|estimate| estimate.is_required && estimate.modes.is_empty()) {
        return Ok(Solution::from_no_agreement(problem, NoAgreementReason::RequiredEstimates));
    }
    let gap = objective.resolve_gap(budget.options.gap, problem.has_nonlinear_models());
    match objective {
        Objective::Max | Objective::Quorum(_) => quorum::solve_quorum(problem, quorum, gap, budget),
        Objective::Median => quorum::solve_median(problem, quorum, gap, budget),
        Objective::Consensus { tolerance } => {
            consensus::solve_consensus(problem, tolerance, gap, budget)
        }
        Objective::Mixture { sigma, background } => {
            let log_background = problem.compute_log_background(background);
            mixture::solve_mixture(problem, sigma, log_background, gap, budget)
        }
        Objective::Posterior { sigma, background } => {
            let log_background = problem.compute_log_background(background);
            point::solve_posterior(problem, sigma, log_background, gap, constraint, budget)
        }
        Objective::MaxMixture { sigma, background } => {
            let scoring = max_mixture::Scoring {
                sigma,
                log_background: problem.compute_log_background(background),
            };
            max_mixture::solve_max_mixture(problem, scoring, gap, constraint, budget)
        }
        Objective::Mean => point::solve_mean(problem, gap, constraint, budget),
    }
}
