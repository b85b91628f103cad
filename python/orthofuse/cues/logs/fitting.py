"""Estimate a log's noise, odometry errors and clutter density from its own readings.

It alternates between associating the readings, and maximising the likelihood of the associated
ones, which is smooth in the settings.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._validation import Integers
from orthofuse.cues._linalg import Array
from orthofuse.cues.gaussian import GaussianLike
from orthofuse.cues.logs.api import DEFAULT_MAX_HYPOTHESES, Choices, Log
from orthofuse.cues.logs.motion import Motion, Odometry
from orthofuse.cues.logs.sensors import LandmarkLog, SensorLog
from orthofuse.cues.logs.settings import LogSettings

# Prior standard deviations: of the logarithm of a noise scale, and of an odometry gain.
_LOG_SCALE_SIGMA, _GAIN_SIGMA = 1.0, 0.1
# The prior median of the variance that turning adds, relative to the log's nominal variance.
_TURN_VARIANCE_SHARE = 0.14
# The factors on the process noise and on the reading noise from which the association may start.
# Too much noise still gives a rough association, and too little gives none.
_SEARCH_START_SCALES = list(product((1.0, 4.0, 16.0), (1.0, 4.0)))
# The same where the association is known. The likelihood is flat where one noise hides the other.
_KNOWN_START_SCALES = list(product((1.0, 1 / 16, 1 / 4, 4.0, 16.0), repeat=2))
# The odds that a reading is clutter, before any association.
_START_ODDS = 0.25
# The limits on rounds of association, and on ascent steps in each round and in the last.
_MAX_ROUNDS, _MAX_ROUND_ITERATIONS, _MAX_ITERATIONS = 6, 3, 30
# The rounds have converged below this share of changed choices and this change of a log scale.
# A few wrong choices under too large a noise are enough to keep it large.
_CHANGED_SHARE, _CHANGED_LOG_SCALE = 0.01, 0.3
# The gain in nats below which the ascent has converged.
_MIN_GAIN = 0.1
# The errors of one landmark's readings are correlated over several steps. Fitted to all, the noise
# shrinks to its white part. So only every 8th step is used, or fewer if under 100 would be left.
_THINNING_STRIDE, _MIN_THINNED_COUNT = 8, 100
# The most by which that correlation multiplies a variance.
_MAX_CORRELATION_FACTOR = 4.0


def fit_log(
    prior: GaussianLike,
    motion: Motion,
    sensors: SensorLog | Sequence[SensorLog],
    *,
    period: ArrayLike | None = None,
    exclusive: bool = True,
) -> LogSettings:
    """Fit the noise scales and clutter densities to a log by likelihood, with no ground truth.

    For `Odometry` it also fits errors of scale, slip and curvature, and the noise that turning
    adds. For a `LandmarkLog` it raises the noise where a landmark's errors are correlated in time.
    It takes a few hundred passes over the log.

    Parameters
    ----------
    prior, motion, sensors, period, exclusive
        As for `filter_log`, which also documents the errors. The noise that they give is the
        starting point, and should be right within a factor of ten. A `clutter_density` that is
        given is kept.

    Returns
    -------
    LogSettings
    """
    log = Log(prior, motion, sensors, period, exclusive, DEFAULT_MAX_HYPOTHESES, True)
    space = _ParameterSpace(log)
    densities = _estimate_densities(log, None)
    grid = _SEARCH_START_SCALES if log.searched_indices else _KNOWN_START_SCALES
    starts = [space.create_start(*scales) for scales in grid]
    results = (
        (start, log.run_filter(space.build_settings(start, densities), log.known_choices))
        for start in starts
    )
    parameters, result = max(results, key=lambda pair: pair[1]["log_likelihoods"].sum())
    is_last = not log.searched_indices
    for round_index in range(1, _MAX_ROUNDS + 1):
        choices, densities = result["choices"], _estimate_densities(log, result["choices"])
        thinned = _thin_choices(log, choices)
        evaluate = partial(_compute_log_likelihoods, log, space, thinned, result["resets"])
        iteration_count = _MAX_ITERATIONS if is_last else _MAX_ROUND_ITERATIONS
        previous = parameters
        parameters = _maximise_posterior(evaluate, parameters, space.sigmas, iteration_count)
        settings = _inflate_correlated_noise(
            log, space.build_settings(parameters, densities), result
        )
        if is_last:
            break
        result = log.run_filter(settings, log.known_choices)
        is_stable = bool(np.abs(parameters - previous).max() < _CHANGED_LOG_SCALE) and all(
            np.count_nonzero(choices[index] != result["choices"][index])
            <= _CHANGED_SHARE * len(choices[index])
            for index in log.searched_indices
        )
        is_last = is_stable or round_index == _MAX_ROUNDS - 1
    return settings


class _ParameterSpace:
    """The settings as one vector, whose prior is N(0, diag(sigmas)²)."""

    def __init__(self, log: Log) -> None:
        lengths = [log.motion.count_scales(log.size), *(s.component_count for s in log.sensors)]
        self._boundaries = np.cumsum(lengths)
        self.sigmas = np.full(sum(lengths), _LOG_SCALE_SIGMA)
        self._turn_variances = None
        if isinstance(log.motion, Odometry):
            total_turn = max(1.0, np.abs(log.motion.increments[:, 2]).sum())
            total_variances = log.motion.variances.sum(axis=0)
            self._turn_variances = _TURN_VARIANCE_SHARE * total_variances / total_turn
            # A length for each radian, so that the gains' prior does not depend on the length unit.
            forward, _, angular = total_variances
            length = np.sqrt(forward / angular) if forward and angular else 1.0
            self._gain_units = np.outer([1 / length, 1, 1], [length, length, 1])
            self.sigmas = np.append(self.sigmas, [_LOG_SCALE_SIGMA] * 3 + [_GAIN_SIGMA] * 9)

    def create_start(self, process_scale: float, noise_scale: float) -> Array:
        parameters = np.zeros(len(self.sigmas))
        parameters[: self._boundaries[-1]] = np.log(noise_scale)
        parameters[: self._boundaries[0]] = np.log(process_scale)
        return parameters

    def build_settings(self, parameters: Array, densities: tuple[float | None, ...]) -> LogSettings:
        process, *noises, odometry = np.split(parameters, self._boundaries)
        settings = LogSettings(np.exp(process), tuple(map(np.exp, noises)), densities)
        if self._turn_variances is None:
            return settings
        return replace(
            settings,
            turn_variances=self._turn_variances * np.exp(2 * odometry[:3]),
            odometry_gains=odometry[3:].reshape(3, 3) * self._gain_units,
        )


def _compute_log_likelihoods(
    log: Log, space: _ParameterSpace, choices: Choices, resets: Any, parameters: Array
) -> Array:
    settings = space.build_settings(parameters, (None,) * len(log.sensors))
    log_likelihoods: Array = log.run_filter(settings, choices, resets)["log_likelihoods"]
    return log_likelihoods


def _maximise_posterior(
    evaluate: Callable[[Array], Array], point: Array, sigmas: Array, iteration_count: int
) -> Array:
    """Ascend by the method of Berndt, Hall, Hall and Hausman, given each step's log likelihood.

    The outer products of the steps' gradients estimate the curvature, with no further evaluation.
    """

    def evaluate_point(point: Array) -> tuple[float, Array, Array]:
        terms = evaluate(point)
        return terms.sum() - 0.5 * np.square(point / sigmas).sum(), point, terms

    value, point, terms = evaluate_point(point)
    for _ in range(iteration_count):
        gradients = np.array(
            [evaluate(point + offset) - terms for offset in 1e-5 * np.eye(len(point))]
        )
        gradients /= 1e-5
        curvature = gradients @ gradients.T + np.diag(sigmas**-2)
        step = np.linalg.solve(curvature, gradients.sum(axis=1) - point / sigmas**2)
        step /= max(1.0, np.abs(step).max())
        best = evaluate_point(point + step)
        # Far from the optimum, the estimated curvature can be wrong by orders of magnitude.
        factor = 2.0 if best[0] > value else 0.25
        while 1e-6 < np.abs(step := step * factor).max() < 3:
            trial = evaluate_point(point + step)
            if trial[0] <= best[0] > value:
                break
            best = trial
        if best[0] < value + _MIN_GAIN:
            return best[1] if best[0] > value else point
        value, point, terms = best
    return point


def _estimate_densities(log: Log, choices: Choices | None) -> tuple[float | None, ...]:
    densities: list[float | None] = [None] * len(log.sensors)
    for index in log.searched_indices:
        sensor, odds = log.sensors[index], _START_ODDS
        if choices and (choice := choices[index]) is not None:
            is_matched = choice[sensor.is_present] >= 0
            odds = float((np.count_nonzero(~is_matched) + 1) / (np.count_nonzero(is_matched) + 1))
        if sensor.clutter_density is None:
            # With higher odds, a lost start would become the reason to reject every reading.
            densities[index] = sensor.estimate_clutter_density(min(odds, 1.0))
    return tuple(densities)


def _thin_choices(log: Log, choices: Choices) -> Choices:
    thinned = list(choices)
    for index, (sensor, choice) in enumerate(zip(log.sensors, choices, strict=True)):
        if isinstance(sensor, LandmarkLog) and choice is not None:
            steps = np.unique(sensor.steps[choice >= 0])
            stride = np.clip(len(steps) // _MIN_THINNED_COUNT, 1, _THINNING_STRIDE)
            thinned[index] = np.where(np.isin(sensor.steps, steps[::stride]), choice, -1)
    return thinned


def _inflate_correlated_noise(log: Log, settings: LogSettings, result: Any) -> LogSettings:
    """Raise each landmark sensor's noise, so that a run of readings gives the right precision."""
    if not any(isinstance(sensor, LandmarkLog) for sensor in log.sensors):
        return settings
    poses = log.run_filter(settings, result["choices"], result["resets"], True)["smoothed"][0]
    scales = list(settings.noise_scales)
    for index, (sensor, choice) in enumerate(zip(log.sensors, result["choices"], strict=True)):
        if isinstance(sensor, LandmarkLog):
            correlation = _compute_correlation(sensor, poses, choice)
            factor = np.minimum((1 + correlation) / (1 - correlation), _MAX_CORRELATION_FACTOR)
            scales[index] = scales[index] * np.sqrt(factor)
    return replace(settings, noise_scales=tuple(scales))


def _compute_correlation(sensor: LandmarkLog, poses: Array, choice: Integers) -> Array:
    """Return the correlation of each component's residuals in successive readings of a landmark."""
    order = np.argsort(choice, kind="stable")
    order = order[(choice[order] >= 0) & sensor.is_present[order]]
    residuals = sensor.compute_residuals(poses, choice)[order]
    is_pair = np.diff(choice[order]) == 0
    # Signs determine the correlation of Gaussian errors, and a wrong association barely moves it.
    agreements = np.sign(residuals[1:] * residuals[:-1])[is_pair]
    correlation: Array = np.sin(np.pi / 2 * agreements.sum(axis=0) / max(1, len(agreements)))
    return correlation.clip(0, 0.99)
