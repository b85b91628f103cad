//! The number of inliers that the reference solvers need.

use crate::error::Error;
use crate::problem::{Objective, Problem};
use crate::solution::NoAgreementReason;

/// Returns the minimum inlier count, which covers the required estimates, or why no choice has it.
pub(super) fn compute_min_inlier_count(
    problem: &Problem,
    objective: Objective,
) -> Result<Result<usize, NoAgreementReason>, Error> {
    objective.validate()?;
    problem.reject_models()?;
    let estimates = problem.get_estimates();
    let nonempty_count = problem.iter_nonempty_estimates().count();
    let quorum = objective.compute_quorum(nonempty_count).ok_or(Error::NotAQuorum)?.max(1);
    if quorum > estimates.len() {
        return Err(Error::InvalidQuorum { quorum, estimate_count: estimates.len() });
    }
    let required = estimates.iter().filter(|estimate| estimate.is_required);
    Ok(if quorum > nonempty_count {
        Err(NoAgreementReason::TooFewEstimates { nonempty_count, quorum })
    } else if required.clone().any(|estimate| estimate.modes.is_empty()) {
        Err(NoAgreementReason::RequiredEstimates)
    } else {
        Ok(quorum.max(required.count()))
    })
}
