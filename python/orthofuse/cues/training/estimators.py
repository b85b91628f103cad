"""Estimate one cue's error model from its samples."""

from collections.abc import Sequence

import numpy as np

from orthofuse.cues._linalg import Array, compute_psd_root, compute_symmetric_root
from orthofuse.cues.error_model.features import PRIOR_FORECAST_WEIGHTS, PRIOR_SCALE_WEIGHTS
from orthofuse.cues.error_model.model import MIN_MISFIT_THRESHOLD, CueModel, Model
from orthofuse.cues.training.sampling import CueSamples, ErrorSample

# Relative to the change before it. A smaller error is rounding error.
_LINEARITY_TOLERANCE = 1e-7


def fit_cue_model(samples: CueSamples, one_step: bool, model: Model, prior_cov: Array) -> CueModel:
    """Fit a cue's model in the metric of `model`. Without samples, errors follow `prior_cov`."""
    A, tail_share = fit_paper_model(samples.errors, model)
    typical_misfit = samples.compute_typical_misfit()
    weights, bias, root = _fit_regression_model(samples.errors, model, typical_misfit, prior_cov)
    information = np.zeros_like(prior_cov) + samples.information_sum
    information /= len(samples.step_seconds) or 1
    high_misfit = float(np.quantile(samples.misfits or [1.0], 0.9))
    return CueModel(
        A=A,
        tail_share=tail_share,
        sample_count=len(samples.errors),
        scale_weights=weights,
        bias=bias,
        error_root=root,
        typical_misfit=typical_misfit,
        misfit_threshold=max(MIN_MISFIT_THRESHOLD, 1.5 * high_misfit / typical_misfit),
        one_step=one_step,
        linear=_is_linear(samples.errors, model.metric_root),
        information_root=np.ascontiguousarray(compute_psd_root(information, "information")[0]),
        forecast_weights=np.array(PRIOR_FORECAST_WEIGHTS),
        step_seconds=float(np.median(samples.step_seconds or [0.0])),
    )


def fit_paper_model(samples: Sequence[ErrorSample], model: Model) -> tuple[Array, float]:
    """Return the maximum-likelihood A of Eq. 9, and `CueModel.tail_share`."""
    ratios = np.array(
        [
            sample.error / sample.statistics.change_length
            for sample in samples
            if sample.statistics.change_length > 10 * model.min_length
        ]
    )
    if not ratios.any():
        return np.zeros_like(model.metric), 0.0
    squares = np.square(ratios @ model.metric_root.T).sum(axis=1)
    tail_share = np.sort(squares)[-max(1, len(squares) // 100) :].sum() / (squares.sum() or 1.0)
    return compute_symmetric_root(ratios.T @ ratios / len(ratios)), float(tail_share)


def fit_ridge_regression(features: Array, targets: Array, prior_weights: Sequence[float]) -> Array:
    """Fit weights, shrunk toward `prior_weights`. The first feature is the constant.

    The other features are centred, so that the result does not depend on the metric's unit.
    """
    weights = np.array(prior_weights)
    if len(targets):
        residuals, centred = targets - features @ weights, features - features.mean(axis=0)
        slopes = np.linalg.solve(centred.T @ centred + np.eye(len(weights)), residuals @ centred)
        weights += slopes
        weights[0] += np.mean(residuals - features @ slopes)
    return weights


def _is_linear(samples: Sequence[ErrorSample], metric_root: Array) -> bool:
    """Return whether every first step was already the finished result."""
    first_steps = [sample for sample in samples if sample.statistics.previous_change_length is None]
    return bool(first_steps) and all(
        np.linalg.norm(metric_root @ sample.error)
        <= _LINEARITY_TOLERANCE * sample.statistics.change_length
        for sample in first_steps
    )


def _fit_regression_model(
    samples: Sequence[ErrorSample], model: Model, typical_misfit: float, default_cov: Array
) -> tuple[Array, Array, Array]:
    """Return the `scale_weights`, `bias` and `error_root` of a `CueModel`."""
    metric_root, min_length = model.metric_root, model.min_length
    default_cov = default_cov / (np.trace(metric_root @ default_cov @ metric_root.T) or 1.0)
    if not samples:
        return np.array(PRIOR_SCALE_WEIGHTS), np.zeros(2), compute_symmetric_root(default_cov)
    errors = np.array([sample.error for sample in samples])
    moves = np.array([(sample.step, sample.change) for sample in samples])
    features = np.array(
        [s.statistics.compute_features(min_length, typical_misfit) for s in samples]
    )
    lengths = np.linalg.norm(errors @ metric_root.T, axis=1)
    weights = fit_ridge_regression(features, np.log(lengths + min_length), PRIOR_SCALE_WEIGHTS)

    ratios = errors / np.exp(features @ weights)[:, None]
    directions = moves / (np.linalg.norm(moves @ metric_root.T, axis=2, keepdims=True) + min_length)
    bias = _fit_median_regression(directions @ metric_root.T, ratios @ metric_root.T)
    residuals = ratios - bias @ directions
    scatter = residuals.T @ residuals / len(residuals)
    variance = float(np.trace(metric_root @ scatter @ metric_root.T))
    if variance == 0:
        return weights, np.zeros(2), compute_symmetric_root(default_cov)
    # The scatter of few samples is singular, which would imply no error in the other directions.
    weight = len(residuals) / (len(residuals) + len(scatter))
    scatter = (weight * scatter + (1 - weight) * np.diag(scatter.diagonal())) / variance
    weights[0] += np.log(variance) / 2
    return weights, bias / variance**0.5, compute_symmetric_root(scatter)


def _fit_median_regression(directions: Array, vectors: Array) -> Array:
    """Return the b that minimises the summed lengths of ``vector - b @ directions``, by IRLS."""
    coefficients = np.zeros(directions.shape[1])
    for _ in range(20):
        weights = 1 / (np.linalg.norm(vectors - coefficients @ directions, axis=1) + 0.05)
        weighted = directions * weights[:, None, None]
        gram = np.einsum("kin,kjn->ij", weighted, directions) + np.eye(len(coefficients))
        coefficients = np.linalg.solve(gram, np.einsum("kin,kn->i", weighted, vectors))
    return coefficients
