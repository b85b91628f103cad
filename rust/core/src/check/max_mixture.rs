//! Checks a solution of the max-mixture from its definition.

use std::f64::consts::TAU;

use super::verify::{Claim, Mismatch, Sense, Verification, check_value, ensure};
use crate::observation::{Model, Noise};
use crate::problem::Problem;
use crate::solution::{Solution, Status};

/// The error allowed in a log score, relative to it or to 1, beyond the rounding of its residual.
const SCORE_TOLERANCE: f64 = 1e-9;
/// The rounding error of a residual, relative to the magnitude of its operands.
const RESIDUAL_TOLERANCE: f64 = 16.0 * f64::EPSILON;
/// The most that a step along one coordinate may gain at a least-squares fit, in nats.
const FIT_TOLERANCE: f64 = 1e-3;
/// How often that step is halved, because a residual need not be linear along it.
const MAX_HALVINGS: i32 = 60;

/// One mode's whitened residual and Jacobian, and the rounding error of half its squared length.
struct Residual {
    values: Vec<f64>,
    jacobian: Vec<f64>,
    tolerance: f64,
}

impl Residual {
    fn compute_cost(&self) -> f64 {
        0.5 * self.values.iter().map(|value| value * value).sum::<f64>()
    }
}

/// Returns each coordinate's period: the caller's, or 2 pi if models read it only as a heading.
fn list_periods(problem: &Problem) -> Vec<Option<f64>> {
    let find_period = |dim: usize| {
        let uses = problem.get_estimates().iter().filter_map(|estimate| {
            let input = estimate.dims.iter().position(|&other| other == dim)?;
            let model = estimate.model.filter(|model| model.is_input_used(input))?;
            let has_heading = matches!(model, Model::Geometric(model) if model.has_heading());
            Some(has_heading && input == 2)
        });
        if uses.min() == Some(true) { Some(TAU) } else { problem.get_period(dim) }
    };
    (0..problem.get_dimension_count()).map(find_period).collect()
}

/// Returns the residual of `mode`, or `None` if a camera does not see `x`. With no model, it is that
/// of the nearest periodic copy.
fn compute_residual(
    model: Option<&Model>,
    noise: &Noise,
    dims: &[usize],
    mode: &[f64],
    x: &[f64],
    periods: &[Option<f64>],
) -> Option<Residual> {
    let (inputs, count): (Vec<f64>, _) = (dims.iter().map(|&dim| x[dim]).collect(), dims.len());
    let mut jacobian: Vec<f64> =
        (0..mode.len() * count).map(|k| f64::from(k / count == k % count)).collect();
    let mut copies = vec![inputs.iter().zip(mode).map(|(x, y)| x - y).collect::<Vec<f64>>()];
    match model {
        Some(model) => {
            copies[0].resize(mode.len(), 0.0);
            model.compute_residual(&inputs, mode, &mut copies[0], &mut jacobian).then_some(())?;
        }
        None => {
            for (column, period) in
                dims.iter().enumerate().filter_map(|(column, &dim)| Some((column, periods[dim]?)))
            {
                copies
                    .iter_mut()
                    .for_each(|copy| copy[column] -= period * (copy[column] / period).round());
                if matches!(noise, Noise::Correlated { .. }) && copies.len() < 1 << 12 {
                    let count = copies.len();
                    copies = copies.iter().cycle().take(5 * count).cloned().collect();
                    for (index, copy) in copies.iter_mut().enumerate() {
                        copy[column] += period * ((index / count) as f64 - 2.0);
                    }
                }
            }
        }
    }
    let rows = jacobian.chunks_exact(count).zip(mode).enumerate();
    let errors = rows.map(|(index, (row, value))| {
        let magnitude =
            row.iter().zip(&inputs).map(|(a, b)| (a * b).abs()).sum::<f64>() + value.abs();
        RESIDUAL_TOLERANCE * magnitude * noise.get_whitening(index, index)
    });
    let error: f64 = errors.sum();
    noise.whiten_rows(&mut jacobian, count);
    let residuals = copies.into_iter().map(|mut values| {
        noise.whiten_rows(&mut values, 1);
        let length = values.iter().map(|value| value.abs()).sum::<f64>();
        Residual { values, jacobian: jacobian.clone(), tolerance: error * (length + error) }
    });
    residuals.min_by(|a, b| a.compute_cost().total_cmp(&b.compute_cost()))
}

/// Checks the choice, the value, the radius and that x is a fit, and returns the inliers' largest
/// Mahalanobis distance as the error.
pub(super) fn verify_max_mixture(
    problem: &Problem,
    claim: Claim,
    modes: &[Option<usize>],
    sigma: Option<f64>,
    background: Option<f64>,
) -> Result<Verification, Mismatch> {
    let (solution, count, periods) =
        (claim.solution, problem.get_dimension_count(), list_periods(problem));
    let point = solution.fit.as_ref().map_or(&solution.x, |fit| &fit.point);
    ensure!(point.len() == count, "the fit has {} coordinates, but x has {count}", point.len());
    // The fit's point supplies the coordinates that are undetermined.
    let x: Vec<f64> = solution
        .x
        .iter()
        .zip(point)
        .map(|(&value, &other)| if value.is_nan() { other } else { value })
        .collect();
    for (dim, &value) in x.iter().enumerate() {
        ensure!(
            problem.get_bounds(dim).contains_value(value),
            "x is {value} on coordinate {dim}, outside the bounds"
        );
    }

    let (mut total, mut tolerance, mut max_cost) = (0.0, 0.0, f64::NAN);
    let (mut gradient, mut curvature, mut support) =
        (vec![0.0; count], vec![0.0; count], vec![0; count]);
    let mut add_residual = |dims: &[usize], residual: &Residual| {
        for (row, value) in residual.jacobian.chunks_exact(dims.len()).zip(&residual.values) {
            for (&dim, entry) in dims.iter().zip(row) {
                gradient[dim] += entry * value;
                curvature[dim] += entry * entry;
            }
        }
    };
    // The model, the noise, the coordinates and the mode of the prior and of each inlier.
    let mut observations = Vec::new();
    if let Some(prior) = problem.get_prior()
        && let Some(residual) =
            compute_residual(None, &prior.noise, &prior.dims, &prior.mean, &x, &periods)
    {
        (total, tolerance) = (
            -residual.compute_cost(),
            residual.tolerance + SCORE_TOLERANCE * residual.compute_cost(),
        );
        add_residual(&prior.dims, &residual);
        observations.push((None, prior.noise.clone(), &prior.dims[..], prior.mean.clone()));
    }
    let log_background = problem.compute_log_background(background);
    for index in problem.iter_nonempty_estimates() {
        let estimate = &problem.get_estimates()[index];
        let noise = problem
            .resolve_noise(index, sigma)
            .map_err(|error| Mismatch(error.add_estimate_index(index).to_string()))?;
        let list_values = |mode: usize| -> Vec<f64> {
            let columns = 0..estimate.modes.get_column_count();
            columns.map(|column| estimate.modes.get_column(column)[mode]).collect()
        };
        let score_mode = |mode: usize| {
            let values = list_values(mode);
            let residual =
                compute_residual(estimate.model, &noise, estimate.dims, &values, &x, &periods)?;
            Some((estimate.modes.compute_log_weight(mode) - residual.compute_cost(), residual))
        };
        let chosen = modes[index].and_then(score_mode);
        ensure!(
            chosen.is_some() == modes[index].is_some(),
            "estimate {index} is an inlier, but its camera does not see x"
        );
        let (score, error) = chosen
            .as_ref()
            .map_or((log_background, 0.0), |(score, residual)| (*score, residual.tolerance));
        let error = error + SCORE_TOLERANCE * score.abs().max(1.0);
        ensure!(
            estimate.is_required || score >= log_background - error,
            "estimate {index} is an inlier, but scores below the background"
        );
        let mut others = (0..estimate.modes.len()).filter_map(score_mode);
        ensure!(
            others.all(|(other, residual)| other <= score + error + residual.tolerance),
            "estimate {index} has a mode that scores higher than its choice"
        );
        (total, tolerance) = (total + score, tolerance + error);
        if let Some((mode, (_, residual))) = modes[index].zip(chosen) {
            max_cost = max_cost.max(residual.compute_cost());
            estimate.dims.iter().for_each(|&dim| support[dim] += 1);
            add_residual(estimate.dims, &residual);
            observations.push((
                estimate.model,
                Noise::clone(&noise),
                estimate.dims,
                list_values(mode),
            ));
        }
    }
    let value = check_value(claim, total, Sense::Maximise, tolerance)?;

    let compute_shifted_cost = |dim: usize, step: f64| -> f64 {
        let mut point = x.clone();
        point[dim] += step;
        let residuals = observations.iter().map(|(model, noise, dims, mode)| {
            compute_residual(*model, noise, dims, mode, &point, &periods)
        });
        residuals.map(|residual| residual.map_or(f64::INFINITY, |r| r.compute_cost())).sum()
    };
    let is_fitted =
        |&dim: &usize| !solution.x[dim].is_nan() && problem.get_bounds(dim).get_length() > 0.0;
    // A later rank can lie against an earlier one's exclusion box.
    for dim in (0..count).filter(|dim| !claim.is_later_rank && is_fitted(dim)) {
        ensure!(curvature[dim] > 0.0, "coordinate {dim} has a value, but nothing determines it");
        let step =
            problem.get_bounds(dim).clamp_value(x[dim] - gradient[dim] / curvature[dim]) - x[dim];
        let is_improved = || {
            let threshold = compute_shifted_cost(dim, 0.0) - FIT_TOLERANCE - tolerance;
            let mut steps = (0..MAX_HALVINGS).map(|halvings| step * 0.5_f64.powi(halvings));
            steps.any(|step| compute_shifted_cost(dim, step) < threshold)
        };
        ensure!(
            0.5 * curvature[dim] * step * step <= FIT_TOLERANCE + tolerance
                || matches!(solution.status, Status::Stopped(_))
                || !is_improved(),
            "x is not the least-squares fit of its choice on coordinate {dim}"
        );
    }
    let error = (2.0 * max_cost).sqrt();
    if problem.has_models() {
        let Solution { radius, centroid, lower, upper, .. } = solution;
        ensure!(
            (0.5 * radius * radius - max_cost).abs() <= tolerance
                || radius.is_nan() && error.is_nan(),
            "the radius is {radius}, but the largest Mahalanobis distance is {error}"
        );
        ensure!(
            solution.support == support,
            "the support is {:?}, but the inliers give {support:?}",
            solution.support
        );
        for (dim, value) in solution.x.iter().enumerate() {
            ensure!(
                centroid[dim] == *value && (lower[dim]..=upper[dim]).contains(value)
                    || value.is_nan() && centroid[dim].is_nan(),
                "the centroid or the box does not match x on coordinate {dim}"
            );
        }
    }
    Ok(Verification { error, width: f64::NAN, pairwise: f64::NAN, value })
}
