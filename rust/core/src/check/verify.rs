//! Checks a solution against the caller's data.

use super::geometry::{
    compute_diameter, compute_difference, compute_distance, compute_span, compute_width,
    group_values_by_coordinate, iter_chosen_modes,
};
use super::max_mixture::verify_max_mixture;
use super::scores::{
    compute_error, compute_log_sum_exp, compute_mixture_terms, compute_posterior_terms,
};
use crate::problem::{Estimate, Objective, Problem};
use crate::solution::{Solution, Status};

/// The rounding error allowed in a length, relative to the largest coordinate involved: 4 ulp.
const LENGTH_TOLERANCE: f64 = 4.0 * f64::EPSILON;
/// The rounding error allowed in a sum, relative to its terms. A logarithm counts as at least 1.
const SUM_TOLERANCE: f64 = 1e-9;

/// A solution, with the settings under which it was found.
#[derive(Debug, Clone, Copy)]
pub struct Claim<'a> {
    pub solution: &'a Solution,
    pub objective: Objective,
    /// The difference between value and bound that counted as optimal.
    pub gap: f64,
    /// The bound of a later top-k solution covers only the solutions that satisfy the separation.
    pub is_later_rank: bool,
}

/// The quantities that Theorems 1 to 3 relate, recomputed in scaled units. NaN if there is no
/// solution.
#[derive(Debug, Clone, Copy)]
pub struct Verification {
    /// The error at x. Under a quorum of k, it is the k-th smallest, or a required estimate's if
    /// that is larger. Otherwise it is the inliers' largest.
    pub error: f64,
    /// The box's longest edge.
    pub width: f64,
    /// The largest distance between two chosen modes.
    pub pairwise: f64,
    /// The objective's value.
    pub value: f64,
}

/// The first field that the data contradicts.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub(super) String);

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        // The condition is not negated, so that a comparison with NaN fails.
        if $condition {} else { return Err(Mismatch(format!($($message)+))); }
    };
}
pub(super) use ensure;

/// Recomputes every field of a solution from the problem, within a few ulp.
///
/// This proves that the solution is feasible and has its reported value, but not that it is optimal.
pub fn verify(problem: &Problem, claim: Claim) -> Result<Verification, Mismatch> {
    let Claim { solution, objective, .. } = claim;
    objective.validate().map_err(|error| Mismatch(error.to_string()))?;
    let modes = find_chosen_modes(problem, solution)?;
    // The required estimates may be infeasible, so a limit can stop a search before any solution.
    let has_no_incumbent = matches!(solution.status, Status::Stopped(_))
        && modes.iter().all(Option::is_none)
        && solution.fit.is_none()
        && can_required_estimates_conflict(problem, objective);
    if has_no_incumbent || matches!(solution.status, Status::NoAgreement(_)) {
        return check_no_solution(problem, claim);
    }
    for (index, (estimate, mode)) in problem.get_estimates().iter().zip(&modes).enumerate() {
        ensure!(
            mode.is_some() || !estimate.is_required,
            "estimate {index} is required, but is an outlier"
        );
    }
    let mut scored = None;
    if let Objective::MaxMixture { sigma, background } = objective {
        let verification = verify_max_mixture(problem, claim, &modes, sigma, background)?;
        if problem.has_models() {
            return Ok(verification);
        }
        scored = Some(verification);
    } else {
        problem.reject_models().map_err(|error| Mismatch(error.to_string()))?;
    }
    let values = group_values_by_coordinate(problem, iter_chosen_modes(problem, &modes));
    let checker = Checker { problem, claim, solution, modes: &modes, values: &values };
    let width = checker.check_box()?;

    if let Some(scored) = scored {
        return Ok(Verification { width, pairwise: checker.check_pairwise_distance()?, ..scored });
    }
    let Solution { x, lower, upper, .. } = solution;
    let inliers = iter_chosen_modes(problem, &modes);
    let mut error =
        inliers.map(|(estimate, _)| compute_error(problem, estimate, x)).fold(0.0, f64::max);
    let value = match objective {
        Objective::Max | Objective::Median | Objective::Quorum(_) => {
            error = checker.check_quorum()?;
            width / 2.0
        }
        Objective::Consensus { tolerance } => checker.check_consensus(tolerance)?,
        Objective::Mixture { sigma, background } => checker
            .check_log_score(background, |estimate| {
                compute_mixture_terms(problem, estimate, lower, upper, width / 2.0 / sigma)
            })?,
        Objective::Posterior { sigma, background } => checker
            .check_log_score(background, |estimate| {
                compute_posterior_terms(problem, estimate, x, sigma)
            })?,
        Objective::Mean | Objective::MaxMixture { .. } => checker.check_mean()?,
    };
    Ok(Verification { error, width, pairwise: checker.check_pairwise_distance()?, value })
}

/// Checks the solution's shape, and converts its rows to modes.
fn find_chosen_modes(
    problem: &Problem,
    solution: &Solution,
) -> Result<Vec<Option<usize>>, Mismatch> {
    let (estimates, dimension_count) = (problem.get_estimates(), problem.get_dimension_count());
    let Solution { x, centroid, lower, upper, support, choice, .. } = solution;
    ensure!(
        choice.len() == estimates.len(),
        "the result is for {} estimates, but there are {}",
        choice.len(),
        estimates.len()
    );
    for length in [x.len(), centroid.len(), lower.len(), upper.len(), support.len()] {
        ensure!(
            length == dimension_count,
            "the result has {length} coordinates, but the estimates have {dimension_count}"
        );
    }
    let find_mode = |(index, row): (usize, &Option<usize>)| {
        let Some(row) = *row else { return Ok(None) };
        let mode = estimates[index].modes.find_mode_in_row(row);
        ensure!(mode.is_some(), "estimate {index} has no mode in row {row}");
        Ok(mode)
    };
    choice.iter().enumerate().map(find_mode).collect()
}

/// Returns whether the required estimates, given that they have modes, can exclude every solution.
fn can_required_estimates_conflict(problem: &Problem, objective: Objective) -> bool {
    let required_count =
        problem.get_estimates().iter().filter(|estimate| estimate.is_required).count();
    match objective {
        Objective::Consensus { .. } => required_count > 1,
        Objective::Mixture { background, .. } => required_count > 0 && background != Some(0.0),
        // A camera may see no point, and a limit may come before any inlier.
        Objective::MaxMixture { .. } => true,
        _ => false,
    }
}

/// Checks that a result is empty, and that the problem is of a kind that can have no solution.
fn check_no_solution(problem: &Problem, claim: Claim) -> Result<Verification, Mismatch> {
    let Claim { solution, objective, .. } = claim;
    ensure!(
        solution.x.iter().all(|value| value.is_nan())
            && solution.choice.iter().all(Option::is_none),
        "the result has no solution, but has an x or a choice"
    );
    let estimates = problem.get_estimates();
    let nonempty_estimates: Vec<_> =
        problem.iter_nonempty_estimates().map(|index| &estimates[index]).collect();
    let required_estimates = estimates.iter().filter(|estimate| estimate.is_required);
    let can_be_infeasible = match objective {
        _ if nonempty_estimates.is_empty()
            || can_required_estimates_conflict(problem, objective) =>
        {
            true
        }
        _ if required_estimates.clone().any(|estimate| estimate.modes.is_empty()) => true,
        Objective::Quorum(quorum) => nonempty_estimates.len() < quorum,
        // Inliers are connected if all estimates share a coordinate.
        Objective::Median => !(nonempty_estimates[0].dims.iter())
            .any(|dim| nonempty_estimates.iter().all(|estimate| estimate.dims.contains(dim))),
        Objective::Mixture { background, .. } | Objective::Posterior { background, .. } => {
            problem.compute_log_background(background).is_finite()
                && required_estimates.count() == 0
        }
        _ => false,
    };
    ensure!(can_be_infeasible, "the status is no agreement, but these estimates have a solution");
    Ok(Verification { error: f64::NAN, width: f64::NAN, pairwise: f64::NAN, value: f64::NAN })
}

pub(super) enum Sense {
    Minimise,
    Maximise,
}

struct Checker<'a> {
    problem: &'a Problem<'a>,
    claim: Claim<'a>,
    solution: &'a Solution,
    modes: &'a [Option<usize>],
    /// The chosen modes' values on each coordinate.
    values: &'a [Vec<f64>],
}

impl Checker<'_> {
    /// Returns the rounding error allowed on one coordinate, in raw units.
    fn compute_raw_tolerance(&self, dim: usize) -> f64 {
        let magnitude = self.solution.lower[dim].abs().max(self.solution.upper[dim].abs());
        let magnitude = self.problem.get_period(dim).map_or(magnitude, |period| 2.0 * period);
        LENGTH_TOLERANCE * magnitude.max(f64::MIN_POSITIVE)
    }

    /// Returns the rounding error allowed in a distance, in scaled units.
    fn compute_distance_tolerance(&self) -> f64 {
        let dims = 0..self.values.len();
        dims.map(|dim| self.compute_raw_tolerance(dim) / self.problem.get_scale(dim))
            .fold(LENGTH_TOLERANCE * f64::MIN_POSITIVE, f64::max)
    }

    /// Checks the fields that follow from the choice, and returns the box's longest scaled edge.
    fn check_box(&self) -> Result<f64, Mismatch> {
        let Solution { lower, upper, radius, .. } = self.solution;
        (0..self.values.len()).try_for_each(|dim| self.check_coordinate(dim))?;
        let edges =
            (0..lower.len()).map(|dim| (upper[dim] - lower[dim]) / self.problem.get_scale(dim));
        let width = edges.fold(0.0, f64::max);
        let tolerance = match self.problem.is_periodic() {
            true => self.compute_distance_tolerance(),
            false => LENGTH_TOLERANCE * width,
        };
        ensure!(
            width.is_finite() && (radius - width / 2.0).abs() <= tolerance
                || radius.is_nan() && lower.iter().all(|face| face.is_nan()),
            "the radius is {radius}, but the box's longest edge is {width}"
        );
        Ok(width)
    }

    fn check_coordinate(&self, dim: usize) -> Result<(), Mismatch> {
        let (problem, solution, values) = (self.problem, self.solution, &self.values[dim]);
        let (lower, upper) = (solution.lower[dim], solution.upper[dim]);
        let (x, centroid, support) =
            (solution.x[dim], solution.centroid[dim], solution.support[dim]);
        let tolerance = self.compute_raw_tolerance(dim);
        let is_tight = !matches!(self.claim.objective, Objective::Mixture { .. });
        let is_centred = !self.claim.objective.is_continuous();

        let count = values.len();
        ensure!(
            support == count,
            "{count} inliers observe coordinate {dim}, but its support is {support}"
        );
        if values.is_empty() {
            // Under Mixture and Posterior, terms below the background can determine a coordinate.
            let is_undefined = [x, lower, upper].iter().all(|value| value.is_nan());
            ensure!(
                centroid.is_nan() && (is_undefined || !is_tight || !is_centred),
                "coordinate {dim} has a value, but no inlier observes it"
            );
            return Ok(());
        }

        // A value's offset from the lower face. Wrapping can round it to just below 0.
        let compute_offset = |value: f64| match problem.get_period(dim) {
            Some(period) => (value - lower + tolerance).rem_euclid(period) - tolerance,
            None => value - lower,
        };
        let (edge, span) = (upper - lower, compute_span(problem, dim, values));
        let wrap_tolerance = if problem.get_period(dim).is_some() { tolerance } else { 0.0 };
        let valid_offsets = -wrap_tolerance..=edge + wrap_tolerance;
        ensure!(
            values.iter().all(|&value| valid_offsets.contains(&compute_offset(value))),
            "the box does not contain the chosen modes on coordinate {dim}"
        );
        ensure!(
            !is_tight || edge <= span + wrap_tolerance,
            "the box is {edge} wide on coordinate {dim}, but the chosen modes span {span}"
        );
        let centre = lower + edge / 2.0;
        ensure!(
            !is_centred || compute_difference(problem, dim, x, centre) <= tolerance,
            "x is {x} on coordinate {dim}, but the box's centre is {centre}"
        );
        let mean =
            lower + values.iter().map(|&value| compute_offset(value) / count as f64).sum::<f64>();
        ensure!(
            compute_difference(problem, dim, centroid, mean) <= tolerance * count as f64,
            "the centroid is {centroid} on coordinate {dim}, but the chosen modes average {mean}"
        );
        Ok(())
    }

    /// Checks Theorem 3, and returns the largest distance between two chosen modes.
    fn check_pairwise_distance(&self) -> Result<f64, Mismatch> {
        let (problem, values, tolerance) =
            (self.problem, self.values, self.compute_distance_tolerance());
        let (distance, width) = (compute_diameter(problem, values), compute_width(problem, values));
        // On a periodic coordinate, equality holds only below a third of the period.
        let has_long_arc = (0..values.len()).any(|dim| {
            let period = problem.get_period(dim);
            period.is_some_and(|period| compute_span(problem, dim, &values[dim]) >= period / 3.0)
        });
        ensure!(
            distance <= width + tolerance && (distance >= width - tolerance || has_long_arc),
            "the largest pairwise distance is {distance}, but the chosen modes' box is {width} wide"
        );
        Ok(distance)
    }

    fn count_inliers(&self) -> usize {
        self.modes.iter().flatten().count()
    }

    /// Returns the errors at x of the estimates that have modes, in ascending order.
    fn compute_sorted_errors(&self) -> Vec<f64> {
        let estimates = self.problem.get_estimates();
        let mut errors: Vec<f64> = (self.problem.iter_nonempty_estimates())
            .map(|index| compute_error(self.problem, &estimates[index], &self.solution.x))
            .collect();
        errors.sort_by(f64::total_cmp);
        errors
    }

    /// Returns the k-th smallest error at x, or a required estimate's if that is larger.
    fn check_quorum(&self) -> Result<f64, Mismatch> {
        let (errors, inlier_count) = (self.compute_sorted_errors(), self.count_inliers());
        let (Solution { x, radius, bound, .. }, tolerance) =
            (self.solution, self.compute_distance_tolerance());
        let quorum = self.claim.objective.compute_quorum(errors.len()).unwrap_or(0).max(1);
        ensure!(
            inlier_count >= quorum,
            "there are {inlier_count} inliers, but the quorum is {quorum}"
        );
        let required = self.problem.get_estimates().iter().filter(|estimate| estimate.is_required);
        let required_errors = required.map(|estimate| compute_error(self.problem, estimate, x));
        let error = required_errors.fold(errors[quorum - 1], f64::max);
        ensure!(
            error <= radius + tolerance,
            "the error at x is {error}, above the radius {radius}"
        );
        ensure!(
            self.claim.is_later_rank || error >= bound - tolerance,
            "the error at x is {error}, below the bound {bound}"
        );
        check_value(self.claim, *radius, Sense::Minimise, 0.0)?;
        Ok(error)
    }

    fn check_consensus(&self, tolerance: f64) -> Result<f64, Mismatch> {
        let (Solution { radius, bound, .. }, rounding) =
            (self.solution, self.compute_distance_tolerance());
        ensure!(
            *radius <= tolerance + rounding,
            "the radius is {radius}, above the tolerance {tolerance}"
        );
        let errors = self.compute_sorted_errors();
        let count = errors.iter().filter(|&&error| error < tolerance - rounding).count();
        ensure!(
            self.claim.is_later_rank || count as f64 <= *bound,
            "{count} estimates agree with x, above the bound {bound}"
        );
        check_value(self.claim, self.count_inliers() as f64, Sense::Maximise, 0.0)
    }

    /// Checks the sum over estimates of log(sum of exp(term) + background), given each mode's term.
    fn check_log_score(
        &self,
        background: Option<f64>,
        compute_terms: impl Fn(&Estimate) -> Vec<f64>,
    ) -> Result<f64, Mismatch> {
        let log_background = self.problem.compute_log_background(background);
        let is_posterior = matches!(self.claim.objective, Objective::Posterior { .. });
        let (mut total, mut total_tolerance) = (0.0, 0.0);
        for index in self.problem.iter_nonempty_estimates() {
            let estimate = &self.problem.get_estimates()[index];
            let log_background = if is_posterior && estimate.is_required {
                f64::NEG_INFINITY
            } else {
                log_background
            };
            let terms = compute_terms(estimate);
            let log_sum = compute_log_sum_exp(&terms);
            let score = compute_log_sum_exp(&[log_sum, log_background]);
            let tolerance = SUM_TOLERANCE * score.abs().clamp(1.0, f64::MAX);
            if let Some(mode) = self.modes[index] {
                ensure!(
                    log_sum >= log_background - tolerance,
                    "estimate {index} is an inlier, but scores below the background"
                );
                ensure!(
                    terms.iter().all(|&term| term <= terms[mode] + tolerance),
                    "estimate {index} has a mode that scores higher than the chosen one"
                );
            } else {
                ensure!(
                    log_sum <= log_background + tolerance,
                    "estimate {index} is an outlier, but scores above the background"
                );
            }
            total += score;
            total_tolerance += tolerance;
        }
        check_value(self.claim, total, Sense::Maximise, total_tolerance)
    }

    fn check_mean(&self) -> Result<f64, Mismatch> {
        let (problem, x, tolerance) =
            (self.problem, &self.solution.x, self.compute_distance_tolerance());
        for index in problem.iter_nonempty_estimates() {
            let estimate = &problem.get_estimates()[index];
            let max_distance = compute_error(problem, estimate, x) + tolerance;
            ensure!(
                self.modes[index].is_some_and(
                    |mode| compute_distance(problem, estimate, mode, x) <= max_distance
                ),
                "the choice of estimate {index} is not its nearest mode"
            );
        }
        let errors = self.compute_sorted_errors();
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        ensure!(mean.is_finite(), "x is NaN on a coordinate that an estimate observes");
        check_value(self.claim, mean, Sense::Minimise, tolerance + SUM_TOLERANCE * mean)
    }
}

/// Checks the value against `expected`, and the bound against the value and the status.
pub(super) fn check_value(
    claim: Claim,
    expected: f64,
    sense: Sense,
    tolerance: f64,
) -> Result<f64, Mismatch> {
    let Solution { value, bound, status, .. } = *claim.solution;
    ensure!(
        value == expected || (value - expected).abs() <= tolerance,
        "the value is {value}, but the data gives {expected}"
    );
    let gap = match sense {
        _ if value == bound => 0.0,
        Sense::Minimise => value - bound,
        Sense::Maximise => bound - value,
    };
    ensure!(gap >= 0.0, "the value {value} is better than the bound {bound}");
    ensure!(
        !status.is_optimal() || gap <= claim.gap + tolerance + LENGTH_TOLERANCE * value.abs(),
        "the status is optimal, but the value {value} is {gap} from the bound"
    );
    Ok(expected)
}
