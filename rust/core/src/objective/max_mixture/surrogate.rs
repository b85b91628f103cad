//! A starting choice from the consensus, whose searches exploit more structure than the assignments.

use super::terms::Scoring;
use crate::error::Error;
use crate::objective::consensus::solve_consensus;
use crate::problem::Problem;
use crate::runtime::{Budget, Phase};

/// The consensus tolerance in standard deviations, which keeps most inliers on a dozen coordinates.
const TOLERANCE: f64 = 2.5;
/// Its work limit: a few tens of milliseconds.
const MAX_WORK: u64 = 20_000_000;

/// Returns a mode of each estimate, unless one has a model.
pub(super) fn find_consensus_choice(
    problem: &Problem,
    scoring: Scoring,
    budget: &mut Budget,
) -> Result<Option<Vec<Option<usize>>>, Error> {
    if problem.has_models() || problem.iter_nonempty_estimates().next().is_none() {
        return Ok(None);
    }
    let mut scale = vec![0.0_f64; problem.get_dimension_count()];
    for index in problem.iter_nonempty_estimates() {
        let noise = problem.resolve_noise(index, scoring.sigma)?;
        for (column, &dim) in problem.get_estimates()[index].dims.iter().enumerate() {
            scale[dim] = scale[dim].max(noise.get_covariance(column, column).sqrt());
        }
    }
    scale.iter_mut().filter(|unit| **unit == 0.0).for_each(|unit| *unit = 1.0);
    let scaled = problem.clone().with_scale(&scale)?;
    let solution = budget.run_in_phase(Phase::Heuristics, |budget| {
        budget.run_with_work_limit(MAX_WORK, |budget| {
            solve_consensus(&scaled, TOLERANCE, 0.0, budget)
        })
    });
    let rows = solution?.choice.into_iter().zip(problem.get_estimates());
    Ok(Some(rows.map(|(row, estimate)| estimate.modes.find_mode_in_row(row?)).collect()))
}
