"""Detect a wrong Jacobian at convergence, by comparing it with differences of the cue's residuals.

Gauss-Newton stops where the *reported* gradient vanishes, which is the optimum only if the Jacobian
is right. Three tests follow each other, so that a correct cue is rarely evaluated again: the last
step, a short probe, and finite differences along every axis. Only the last rejects a Jacobian,
since cues that re-match or resample often fail the first two.
"""

from collections.abc import Callable
from enum import IntEnum, auto
from math import sqrt

import numpy as np

from orthofuse._core import (
    compute_slope,
    compute_squared_norm,
    solve_information_system,
    solve_transposed,
)
from orthofuse.cues._linalg import Array
from orthofuse.cues.gaussian import Gaussian
from orthofuse.cues.integration.evaluation import CueEvaluation
from orthofuse.cues.integration.safeguarded import COST_INCREASE_TOLERANCE
from orthofuse.cues.integration.strategies import EarlyStrategy

# The number of steps that a run keeps for each cue.
_COMPARED_STEP_COUNT = 3
# In standard deviations. It rarely spans a change of match, and is well above float32 rounding.
_PROBE_LENGTH = 0.01
# Residuals. A cue with more may be an image cue, whose Jacobian is approximate by design.
_MAX_STRICT_COUNT = 16
# In squared standard deviations per residual. A smaller gradient error is usual for image cues.
_GRADIENT_TOLERANCE = 1 / 64
# Relative to the predicted change of chi2, for a step of one standard deviation. It allows for
# third derivatives.
_TRAPEZOID_TOLERANCE = 0.02
# The tolerated ratio of actual and reported standard deviations. It detects a factor of 2.
_MAX_SCALE_ERROR = 1.9
# The same, where finite differences of an image cue exceed its smoothed gradients.
_MAX_IMAGE_SCALE_ERROR = 7.0
# Column norm times prior standard deviation. A weaker column may give no step along its coordinate.
_MIN_COLUMN_NORM = 0.05
# A cue with a smaller chi2 cannot be 2.5 standard deviations from its minimum.
_MIN_CHI2 = 6.0
# In chi2. A smaller decrease puts the optimum within 1.4 standard deviations.
_MIN_COST_DECREASE = 2.0
# Probes along the search direction. They can shorten the step by a factor of over 200.
_LINE_SEARCH_PROBES = 5

# Evaluates the cue at a whitened point. None means no finite result, or an exceeded limit.
type Probe = Callable[[Array], CueEvaluation | None]


class _Agreement(IntEnum):
    """How the actual change over a step compares with the Jacobian's prediction, best first."""

    EXACT = auto()
    APPROXIMATE = auto()
    WRONG_GRADIENT = auto()
    WRONG_SCALE = auto()


def detect_wrong_jacobian(
    evaluation: CueEvaluation, strategy: EarlyStrategy, prior: Gaussian, probe: Probe
) -> bool:
    """Return whether `evaluation`, of a strategy that has converged, has a wrong Jacobian."""
    evidence = evaluation.evidence
    if evaluation.is_final or evidence.chi2 is None or evidence.origin is not None:
        return False
    misfit = evidence.chi2 / evidence.count / evaluation.typical_misfit
    is_strict = evidence.count <= _MAX_STRICT_COUNT
    tolerated = _Agreement.APPROXIMATE
    if is_strict or misfit > 2 * evaluation.misfit_bound:
        tolerated = _Agreement.EXACT
    # A model was fitted on converged runs, so a smaller misfit than theirs rules out a large error.
    fits_well = strategy.has_model and misfit < (0.4 if is_strict else 1.0)

    directions, has_step, end = [], False, evaluation
    for _ in range(_COMPARED_STEP_COUNT):
        if (start := end.previous) is None or not compute_squared_norm(
            step := end.point - start.point
        ):
            break
        agreement, has_step = _compare_step(start, end), True
        # Earlier steps are longer, so that only a wrong scale exceeds the nonlinearity.
        if agreement > (
            _Agreement.WRONG_GRADIENT if fits_well or end is not evaluation else tolerated
        ):
            directions.append(step)
        if directions or fits_well or agreement is _Agreement.EXACT:
            break
        end = start
    if not strategy.is_stationary:
        directions.append(evaluation.step)
    if evidence.chi2 > _MIN_CHI2 and not fits_well:
        # The last step shows nothing about the coordinates that it has not changed.
        has_large_misfit = misfit > evaluation.misfit_bound * (1 if is_strict else 1.5)
        directions += _find_directions(evaluation, prior, has_large_misfit or not has_step)
    for direction in directions:
        length = sqrt(sum(map(compute_squared_norm, (evaluation.rows.dot(direction), direction))))
        probed = length and probe(evaluation.point + direction * (_PROBE_LENGTH / length))
        if probed and _compare_step(evaluation, probed) > tolerated:
            return _FiniteDifferences(evaluation, strategy, probe).reject_jacobian()
    return False


def _compute_gradient(evaluation: CueEvaluation) -> Array:
    """Return the reported gradient of chi2 at the evaluation's point."""
    residuals = evaluation.rows.dot(evaluation.point) - evaluation.system[:, -1]
    gradient: Array = 2 * residuals.dot(evaluation.rows)
    return gradient


def _subtract_chi2(start: CueEvaluation, end: CueEvaluation) -> float:
    """Return the change of chi2, for the number of residuals at `start`."""
    before, after = start.evidence, end.evidence
    return (after.chi2 or 0.0) * before.count / after.count - (before.chi2 or 0.0)


def _subtract_residuals(start: CueEvaluation, end: CueEvaluation) -> Array | None:
    """Return the change of the residuals, if both evaluations have the same number of them."""
    before, after = start.evidence.innovations, end.evidence.innovations
    return None if before is None or after is None or before.size != after.size else before - after


def _compare_step(start: CueEvaluation, end: CueEvaluation) -> _Agreement:
    """Compare the change of chi2 with the trapezoid rule on the reported gradients."""
    step = end.point - start.point
    start_slope, _ = compute_slope(start.system, start.point, step)
    end_slope, reported_curvature = compute_slope(end.system, end.point, step)
    length = sqrt(reported_curvature + compute_squared_norm(step))
    predicted = (start_slope + end_slope) / 2
    error = abs(_subtract_chi2(start, end) - predicted)
    tolerance = _TRAPEZOID_TOLERANCE * min(length, 1.0) * (abs(predicted) + reported_curvature)
    if error <= tolerance + 1e-13 * (end.evidence.chi2 or 0.0):
        return _Agreement.EXACT
    # A Jacobian that is too large hides its gradient error in its own small standard deviation.
    if (change := _subtract_residuals(start, end)) is None:
        curvature = abs(end_slope - start_slope) / 2
    else:
        curvature = sqrt(compute_squared_norm(change) * reported_curvature)
    if 0 < curvature * _MAX_SCALE_ERROR < reported_curvature:
        return _Agreement.WRONG_SCALE
    if error / 2 > length * sqrt(_GRADIENT_TOLERANCE * end.evidence.count):
        return _Agreement.WRONG_GRADIENT
    return _Agreement.APPROXIMATE


def _find_directions(evaluation: CueEvaluation, prior: Gaussian, include_all: bool) -> list[Array]:
    """Return a direction along the coordinates with negligible columns, and one along all."""
    rows, dims = evaluation.evidence.rows, evaluation.evidence.dims
    variances = prior.cov.diagonal() if dims is None else prior.cov.diagonal()[dims]
    information = np.vecdot(rows.T, rows.T) * variances
    if not include_all and min(information.tolist()) >= _MIN_COLUMN_NORM**2:
        return []
    root = prior.root if dims is None else prior.root[dims]
    is_weak = (information < _MIN_COLUMN_NORM**2) & (variances > 0)
    offsets = [is_weak] if is_weak.any() else []
    if include_all and root.size:
        offsets.append(1 / np.sqrt(1 + information))
    # Irrational weights, so that the errors of several columns do not cancel.
    return [
        np.linalg.lstsq(
            root / np.sqrt(np.where(variances > 0, variances, 1.0))[:, None],
            offset * np.sqrt(2 + np.arange(offset.size)),
        )[0]
        for offset in offsets
    ]


class _FiniteDifferences:
    """The joint cost around a converged point, with one cue's chi2 evaluated exactly.

    The other cues and the prior enter by their curvature, and by the slope that balances the cue's
    reported one. So the result does not depend on the strategy or on misfit scaling.
    """

    def __init__(self, evaluation: CueEvaluation, strategy: EarlyStrategy, probe: Probe) -> None:
        self._evaluation, self._probe, self._is_stationary = (
            evaluation,
            probe,
            strategy.is_stationary,
        )
        self._gradient, size = _compute_gradient(evaluation), strategy.size
        others = [
            other.system for other in strategy.evaluations.values() if other is not evaluation
        ]
        self._others_root = solve_information_system(others, size)[1]
        joint_root = solve_information_system([*others, evaluation.system], size)[1]
        # Along these rows, the reported information is `_PROBE_LENGTH` squared times the identity.
        self._axes = _PROBE_LENGTH * solve_transposed(joint_root, np.eye(size))

    def _measure_cost(self, step: Array) -> tuple[float, CueEvaluation | None]:
        """Return the change of the joint cost over `step`, and the cue's evaluation after it."""
        if (probed := self._probe(self._evaluation.point + step)) is None:
            return np.nan, None
        change = _subtract_chi2(self._evaluation, probed) - self._gradient.dot(step)
        return change + compute_squared_norm(self._others_root.dot(step)), probed

    def reject_jacobian(self) -> bool:
        """Return whether the reported Jacobian misstates the covariance or hides a lower cost."""
        evaluation, axes = self._evaluation, self._axes
        costs, changes = [], []
        for step in (*axes, *-axes):
            cost, probed = self._measure_cost(step)
            costs.append(cost)
            changes.append(probed and _subtract_residuals(evaluation, probed))
        forward, backward = np.reshape(costs, (2, -1))
        slopes, curvatures = np.nan_to_num([(forward - backward) / 2, abs(forward + backward) / 2])
        information, derivatives, is_wrong = np.diag(curvatures), None, False
        if all(change is not None for change in changes):
            forward, backward = np.split(np.array(changes), 2)
            derivatives = (forward - backward) / 2
            rows = np.hstack((derivatives, axes.dot(self._others_root.T)))
            information = rows.dot(rows.T)
            if np.linalg.norm(forward - derivatives) < 0.1 * np.linalg.norm(derivatives):
                ratios = np.linalg.svdvals(rows) / _PROBE_LENGTH
                is_strict = evaluation.evidence.count <= _MAX_STRICT_COUNT
                max_ratio = _MAX_SCALE_ERROR if is_strict else _MAX_IMAGE_SCALE_ERROR
                is_wrong = ratios[0] > max_ratio or ratios[-1] < 1 / _MAX_SCALE_ERROR
                # With smooth residuals, only a wrong gradient leaves a step that cannot be taken.
                if is_strict and not self._is_stationary:
                    is_wrong |= np.linalg.norm(slopes) > _PROBE_LENGTH
        if not (is_wrong or self._search_lower_cost(slopes, information, derivatives)):
            return False
        # A cue that keeps state between steps gives no function to differentiate.
        return abs(self._measure_cost(0 * axes[0])[0]) <= 1e-6 * (evaluation.evidence.chi2 or 0.0)

    def _search_lower_cost(
        self, slopes: Array, information: Array, derivatives: Array | None
    ) -> bool:
        """Search along the Newton step of these finite differences, which are per axis."""
        evaluation, evidence = self._evaluation, self._evaluation.evidence
        scale = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
        newton = np.linalg.lstsq(information / scale / scale[:, None], -slopes / 2 / scale)[0]
        newton /= scale
        roughness = COST_INCREASE_TOLERANCE * max(evidence.chi2 or 0.0, evidence.count)
        for _ in range(_LINE_SEARCH_PROBES):
            step, slope = newton.dot(self._axes), newton.dot(slopes)
            cost, probed = self._measure_cost(step)
            # A decrease that the finite differences do not predict comes from a change of match.
            change = probed and _subtract_residuals(evaluation, probed)
            if change is not None and derivatives is not None:
                expected = newton.dot(derivatives)
                if np.linalg.norm(change - expected) > 0.3 * np.linalg.norm(expected):
                    probed = None
            if probed is None:
                newton /= 4
                continue
            if (decrease := min(-cost, -slope)) > _MIN_COST_DECREASE + roughness:
                return True
            # Any decrease counts far from the result, if the curvature's sign or scale is wrong.
            reported = compute_squared_norm(evaluation.rows.dot(step))
            curvature = (_compute_gradient(probed) - self._gradient).dot(step) / 2
            is_far = reported > 2 * _MIN_COST_DECREASE
            if decrease > 0 and is_far and curvature * _MAX_SCALE_ERROR**2 < reported:
                return True
            # Move to the minimum of the parabola through the slope and this cost.
            newton *= 3.0 if cost <= slope else np.clip(slope / (2 * (slope - cost)), 0.1, 3.0)
        return False
