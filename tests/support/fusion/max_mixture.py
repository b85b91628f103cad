"""The max-mixture from its definition, exhaustive and local solvers of it, and problems."""

import itertools

import numpy as np
from scipy.optimize import least_squares, lsq_linear

import orthofuse as of
from orthofuse import models
from tests.support.models import compute_residuals, create_observation, wrap_angle


def compute_whitening(cov):
    return np.linalg.inv(np.linalg.cholesky(cov))


def get_log_weights(estimate):
    return np.zeros(len(estimate.modes)) if estimate.weights is None else estimate.log_weights


def compute_log_background(estimates, background):
    if background is None:
        return np.log(1e-3) + max(get_log_weights(estimate).max() for estimate in estimates)
    return np.log(background) if background else -np.inf


def whiten_residuals(estimate, x, period=None):
    residuals = compute_residuals(estimate.model, x[list(estimate.dims)], estimate.modes)
    if period is not None and estimate.model is None:
        periods = period[list(estimate.dims)]
        is_periodic = np.isfinite(periods)
        residuals[:, is_periodic] = wrap_angle(residuals[:, is_periodic], periods[is_periodic])
    if not np.isfinite(residuals).all():
        return np.full_like(residuals, 1e9)
    return residuals @ compute_whitening(estimate.cov).T


def choose_modes(estimates, x, background=None, prior=None, period=None):
    """Return the objective's value at `x`, and each estimate's best row or -1."""
    log_background, value, choice = compute_log_background(estimates, background), 0.0, []
    if prior is not None:
        value -= 0.5 * np.sum((compute_whitening(prior[1]) @ (x - prior[0])) ** 2)
    for estimate in estimates:
        costs = 0.5 * np.sum(whiten_residuals(estimate, x, period) ** 2, axis=1)
        scores = get_log_weights(estimate) - costs
        is_inlier = estimate.required or scores.max() > log_background
        value += scores.max() if is_inlier else log_background
        choice.append(scores.argmax() if is_inlier else -1)
    return value, choice


def enumerate_linear_choices(estimates, dimension_count, background=None, prior=None, bounds=None):
    """Yield the value, the fit and the whitened matrix of every choice."""
    log_background = compute_log_background(estimates, background)
    blocks = []
    for estimate in estimates:
        whitening, selection = compute_whitening(estimate.cov), np.eye(dimension_count)
        matrix = selection[list(estimate.dims)]
        matrix = matrix if estimate.model is None else estimate.model.H @ matrix
        targets = estimate.modes @ whitening.T
        options = [
            (log_weight, whitening @ matrix, target)
            for log_weight, target in zip(get_log_weights(estimate), targets, strict=True)
        ]
        if not estimate.required and log_background > -np.inf:
            options.append((log_background, np.zeros((1, dimension_count)), np.zeros(1)))
        blocks.append(options)
    if prior is not None:
        whitening = compute_whitening(prior[1])
        blocks.append([(0.0, whitening, whitening @ prior[0])])
    for options in itertools.product(*blocks):
        log_weights, matrices, targets = zip(*options, strict=True)
        matrix, target = np.vstack(matrices), np.concatenate(targets)
        if bounds is None:
            x = np.linalg.lstsq(matrix, target)[0]
        else:
            x = lsq_linear(matrix, target, bounds, method="bvls", tol=1e-13).x
        yield sum(log_weights) - 0.5 * np.sum((matrix @ x - target) ** 2), x, matrix


def search_locally(estimates, x, bounds=(-np.inf, np.inf), **settings):
    """Return the best value of alternately choosing modes and fitting them, from `x`."""
    best, prior = -np.inf, settings.get("prior")
    for _ in range(3):
        value, choice = choose_modes(estimates, x, **settings)
        if value <= best + 1e-6 or max(choice) < 0:
            return max(best, value)
        best, inliers = (
            value,
            [(e, row) for e, row in zip(estimates, choice, strict=True) if row >= 0],
        )

        def stack_residuals(x, inliers=inliers):
            rows = [whiten_residuals(estimate, x)[row] for estimate, row in inliers]
            prior_rows = [] if prior is None else [compute_whitening(prior[1]) @ (x - prior[0])]
            return np.concatenate(rows + prior_rows)

        x = least_squares(stack_residuals, x, bounds=bounds, max_nfev=15).x
    return max(best, choose_modes(estimates, x, **settings)[0])


def create_covariance(rng, sigmas):
    factor = np.eye(len(sigmas)) + rng.choice([0, 0.5]) * np.tril(
        rng.normal(size=(len(sigmas),) * 2), -1
    )
    return factor @ factor.T * np.outer(sigmas, sigmas)


def create_linear_problem(rng, estimate_count, dimension_count, max_mode_count=3, extent=6.0):
    """Return plain and linear estimates of random coordinates, of which some observe one point."""
    truth, estimates = rng.uniform(-extent, extent, dimension_count), []
    for _ in range(estimate_count):
        dims = rng.permutation(dimension_count)[: rng.integers(1, min(dimension_count, 3) + 1)]
        model = (
            models.Linear(rng.normal(size=(rng.integers(1, 4), len(dims))))
            if rng.random() < 0.5
            else None
        )
        matrix = np.eye(len(dims)) if model is None else model.H
        mode_count = rng.integers(1, max_mode_count + 1)
        points = rng.uniform(-extent, extent, (mode_count, len(dims)))
        if rng.random() < 0.7:
            points[rng.integers(mode_count)] = truth[dims]
        sigmas = rng.uniform(0.2, 1.0, len(matrix))
        modes = points @ matrix.T + sigmas * rng.normal(size=(mode_count, len(matrix)))
        weights = rng.uniform(0.05, 1, mode_count) if rng.random() < 0.5 else None
        cov, is_required = create_covariance(rng, sigmas), rng.random() < 0.1
        estimates.append(
            of.Estimate(modes, dims, weights, model=model, cov=cov, required=is_required)
        )
    return estimates


SIGMAS = {"Camera": [4, 4], "Bearing": [0.02], "RangeBearing": [0.2, 0.03]}


def create_model_problem(rng, kinds, truth, max_mode_count=3):
    """Return an estimate of each of `kinds`. Most have a noisy mode of `truth` among others."""
    estimates = []
    for kind in kinds:
        model, true_mode = create_observation(rng, kind, truth)
        sigmas = np.array(SIGMAS.get(kind, [0.2] * len(true_mode))) * rng.uniform(0.5, 2)
        cov, mode_count = create_covariance(rng, sigmas), rng.integers(1, max_mode_count + 1)
        spread = 0.2 if kind == "RangeBearing" else sigmas
        deviations = rng.choice([2, 10, 40], (mode_count, 1))
        deviations[0] = 1 if rng.random() < 0.8 else deviations[0]
        modes = true_mode + spread * deviations * rng.normal(size=(mode_count, len(true_mode)))
        weights = rng.uniform(0.05, 1, mode_count) if rng.random() < 0.5 else None
        estimates.append(of.Estimate(rng.permutation(modes), weights=weights, model=model, cov=cov))
    return estimates


def create_matches(rng, point_count, candidate_count, inlier_count, scale=1.0, cluster_count=0):
    """Return points in a 640 x 480 image, their candidates, and the true matrix. The noise is 1."""
    size = np.array([640, 480])

    def draw_points(*shape):
        if not cluster_count:
            return rng.uniform(0, size, (*shape, 2))
        centres = rng.uniform(0, size, (cluster_count, 2))
        return centres[rng.integers(cluster_count, size=shape)] + rng.normal(0, 25, (*shape, 2))

    source, angle = draw_points(point_count), rng.uniform(-np.pi, np.pi)
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = np.column_stack([linear, size / 2 - linear @ size / 2 + rng.normal(0, 30, 2)])
    targets = source @ linear.T + matrix[:, 2]
    # False candidates are distributed as the true ones are.
    candidates = draw_points(point_count, candidate_count)
    if cluster_count:
        others = rng.integers(point_count, size=(point_count, candidate_count))
        candidates = targets[others] + rng.normal(0, 15, candidates.shape)
    inliers = rng.permutation(point_count)[:inlier_count]
    rows = rng.integers(candidate_count, size=inlier_count)
    candidates[inliers, rows] = targets[inliers] + rng.normal(size=(inlier_count, 2))
    return source, candidates, matrix
