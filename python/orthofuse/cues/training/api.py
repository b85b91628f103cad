"""The stages of `fit`: error models, scheduler forecasts and coverage calibration."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.cues._labels import align_to_state
from orthofuse.cues._linalg import Array, compute_psd_root
from orthofuse.cues._validation import convert_to_covariance
from orthofuse.cues.error_model.calibration import CoverageCalibrator
from orthofuse.cues.error_model.features import PRIOR_FORECAST_WEIGHTS
from orthofuse.cues.error_model.model import CueModel, Model
from orthofuse.cues.integration.records import create_cue_records
from orthofuse.cues.integration.run import Run
from orthofuse.cues.integration.settings import Settings
from orthofuse.cues.result import Status
from orthofuse.cues.training.estimators import fit_cue_model, fit_paper_model, fit_ridge_regression
from orthofuse.cues.training.examples import Example, convert_to_examples
from orthofuse.cues.training.sampling import CueSamples, collect_samples, sample_forecasts

# Cross-validation folds, so that each example is calibrated under a model fitted on 75% of them.
_FOLD_COUNT = 4
# Runs of every example in the fixed-point iteration for the paper's A. It bounds the time of `fit`.
_MAX_PAPER_PASSES = 3


def fit(
    examples: Iterable[Sequence[Any]],
    *,
    truths: Iterable[ArrayLike] | None = None,
    metric: ArrayLike | None = None,
    tolerance: float = 0.1,
    start: str = "one-step",
    max_iterations: int = 50,
) -> Model:
    """Learn how far each cue's partial results lie from its finished ones.

    Each example is run to convergence several times: for an initial model, to refit inside the
    loop that will use it, and to calibrate each schedule on held-out examples. About 300 examples
    give a stable model. Refit when the cues or the range of motion change.

    Parameters
    ----------
    examples : iterable of (prior, cues) or (prior, cues, truth)
        Typical problems, all with the same cues. They are collected before any is run, so each cue
        must hold its own data, and one that keeps state needs a ``reset`` method.
    truths : iterable of array_like, shape (n,), optional
        The true states, if the examples do not include them. With true states the 95% ellipsoid is
        calibrated to contain the truth, and not only the finished result.
    metric : array_like, shape (n, n), (n,) or (), optional
        M in the squared length ``dᵀ M d`` of a change of state, such as mean squared image
        displacement. The default is the inverse of the mean prior covariance.
    tolerance, start, max_iterations
        As for `integrate`. The model keeps the first two as its defaults.

    Returns
    -------
    Model

    Raises
    ------
    ValueError
        If the examples are empty or inconsistent, `metric` is invalid, or no example converges.
    """
    problems, labels = convert_to_examples(examples, truths)
    settings = Settings(tolerance=tolerance, start=start, max_iterations=max_iterations)
    size = problems[0].prior.mean.size
    prior_cov = np.mean([problem.prior.cov for problem in problems], axis=0)
    if metric is None:
        inverse_root = np.linalg.pinv(compute_psd_root(prior_cov, "cov")[0], rcond=0)
        metric = inverse_root @ inverse_root.T
    metric = align_to_state(metric, "metric", size, labels)
    model = Model({}, convert_to_covariance(metric, "metric", size)[0], 1.0, tolerance, start, {})
    if not (prior_variance := float(np.sum(model.metric * prior_cov))) > 0:
        raise ValueError("the priors must have a positive variance in metric, got 0")
    is_one_step = {
        record.name: record.one_step
        for problem in problems
        for record in create_cue_records(problem.cues, None, size)
    }

    def fit_cues(samples: dict[str, CueSamples], cov: Array) -> dict[str, CueModel]:
        return {
            name: fit_cue_model(samples.get(name, CueSamples()), one_step, model, cov)
            for name, one_step in is_one_step.items()
        }

    # A model with zero error takes Gauss-Newton steps, and its runs give the initial model. Runs of
    # one cue alone converge slowly, and would overstate the errors inside the loop.
    model = replace(model, cues=fit_cues({}, 0 * prior_cov), min_length=1e-6 * prior_variance**0.5)
    initial_settings = replace(settings, model=model, misfit_scaling=False)
    samples, resolution = collect_samples(problems, initial_settings)
    model = replace(model, min_length=resolution / 10)
    model = replace(model, cues=fit_cues(samples, prior_cov))
    samples = collect_samples(problems, replace(settings, model=model))[0]

    def refit_model(held_out_fold: int | None, forecasts: dict[str, Array]) -> Model:
        kept = {
            name: replace(
                cue,
                errors=[s for s in cue.errors if s.example_index % _FOLD_COUNT != held_out_fold],
            )
            for name, cue in samples.items()
        }
        cues = {
            name: replace(cue, linear=model.cues[name].linear, forecast_weights=forecasts[name])
            for name, cue in fit_cues(kept, prior_cov).items()
        }
        return replace(model, cues=cues)

    forecasts = {name: cue.forecast_weights for name, cue in model.cues.items()}
    forecasts = _fit_forecasts(problems, replace(settings, model=refit_model(None, forecasts)))
    fold_models = [refit_model(fold, forecasts) for fold in range(_FOLD_COUNT)]
    final = _refit_paper_models(problems, settings, refit_model(None, forecasts))
    return replace(final, calibration=_calibrate_coverage(problems, settings, fold_models))


def _refit_paper_models(examples: Sequence[Example], settings: Settings, model: Model) -> Model:
    """Return `model` with each A fitted to runs of the paper's strategy under about that A.

    One pass is not enough. Under too small an A the loop converges slowly, so that its errors are
    many times its steps. The A fitted to those is so large that the loop stalls.
    """
    settings = replace(settings, model=model, strategy="paper", start="prior")
    fitted_cues = dict(model.cues)
    for _ in range(_MAX_PAPER_PASSES):
        samples = collect_samples(examples, replace(settings, model=model))[0]
        next_cues, is_converged = dict(model.cues), True
        for name, cue in model.cues.items():
            A, tail_share = fit_paper_model(samples[name].errors, model)
            if not (norm := np.linalg.norm(model.metric_root @ A)):
                continue
            fitted_cues[name] = replace(cue, A=A, tail_share=tail_share)
            ratio = float(np.linalg.norm(model.metric_root @ cue.A) / norm) or 1.0
            next_cues[name] = replace(
                cue, A=A * ratio**0.5
            )  # The geometric mean damps oscillation.
            is_converged &= 0.5 < ratio < 2
        if is_converged:
            break
        model = replace(model, cues=next_cues)
    return replace(model, cues=fitted_cues)


def _fit_forecasts(examples: Sequence[Example], settings: Settings) -> dict[str, Array]:
    """Return each cue's `CueModel.forecast_weights`."""
    assert settings.model is not None
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in settings.model.cues}
    rng = np.random.default_rng(0)
    for example in examples:
        for name, row in sample_forecasts(example, settings, rng):
            rows[name].append(row)
    tables = {name: np.reshape(rows[name], (-1, len(PRIOR_FORECAST_WEIGHTS) + 1)) for name in rows}
    return {
        name: fit_ridge_regression(table[:, :-1], table[:, -1], PRIOR_FORECAST_WEIGHTS)
        for name, table in tables.items()
    }


def _calibrate_coverage(
    examples: Sequence[Example], settings: Settings, fold_models: Sequence[Model]
) -> dict[str, Array]:
    """Return `Model.calibration`, running each example under the model that held it out."""
    variants: list[dict[str, Any]] = [{}]
    if sum(not cue.one_step for cue in fold_models[0].cues.values()) > 1:
        variants += [{"schedule": "round-robin"}, {"budget": inf}, {"deadline": inf}]
    calibrator = CoverageCalibrator()
    for index, example in enumerate(examples):
        for variant in variants:
            options = replace(settings, model=fold_models[index % _FOLD_COUNT], **variant)
            run = Run(example.prior, example.cues, options)
            estimates = [(*run.get_calibration_key(), *run.compute_estimate()) for _ in run]
            solution, upper = run.compute_estimate()
            if run.status is Status.CONVERGED and not variant:
                estimates.append((*run.get_calibration_key(), solution, upper))
            targets = [solution]
            if example.truth is not None:
                targets.append(np.linalg.lstsq(run.prior.root, example.truth - run.prior.mean)[0])
            for estimate in estimates:
                calibrator.add_estimate(*estimate, np.array(targets))
    # Without truths, nothing shows that the cues' own noise is overstated.
    return calibrator.compute_tables(allow_narrowing=examples[0].truth is not None)
