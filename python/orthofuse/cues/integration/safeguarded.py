"""The default strategy: annealed inflation, backtracking and Aitken relaxation."""

from dataclasses import dataclass
from math import log

import numpy as np

from orthofuse._core import (
    compute_slope,
    compute_squared_norm,
    solve_information_system,
    solve_newton_step,
)
from orthofuse.cues._linalg import Array
from orthofuse.cues.integration.evaluation import Evaluations
from orthofuse.cues.integration.records import CueRecord
from orthofuse.cues.integration.strategies import EarlyStrategy
from orthofuse.cues.result import Status

# Moves before inflation stops and the misfit is tested. By then annealing has left under 0.01%.
WARMUP_ITERATIONS = 6
# Relative. Cues that re-match or resample have costs that are discontinuous by about this much.
COST_INCREASE_TOLERANCE = 0.05
# The factor on a cue's error variance per step taken, when choosing the next point.
_ANNEALING_FACTOR = 0.2
# In standard deviations per coordinate. A shorter step is within the measurement noise.
_NOISE_STEP_LENGTH = 3.0
# In standard deviations, over all coordinates. Above it, the Jacobians are checked.
_MAX_STATIONARY_STEP = 1.5
# In Gauss-Newton steps. It bounds the overshoot of Aitken's extrapolation.
_MAX_RELAXATION = 8.0
# Backtracks from points where a cue has dropped out, before continuing without it.
_MAX_DROPOUT_BACKTRACKS = 6
# A cue counts as dropped out if losing residuals multiplies a standard deviation by this much.
_DROPOUT_STD_RATIO = 10.0


@dataclass(slots=True)
class _AcceptedIterate:
    """The last point whose cost was accepted, and the steps that were proposed from it."""

    point: Array
    evaluations: Evaluations
    newton_step: Array
    newton_length: float
    step: Array
    upper: Array


class SafeguardedStrategy(EarlyStrategy):
    """Move by annealed inflation, backtrack if the cost rises, and stop on the Gauss-Newton step.

    A fully inflated cue does not move the estimate, so it repeats its result and appears converged.
    The next point therefore uses less of its error variance at each step, and the report all of it.
    """

    is_inflating = False
    accepted: _AcceptedIterate | None = None
    _relaxation = 1.0
    _dropout_count = 0
    _min_cost: tuple[float, Evaluations, dict[CueRecord, int]] | None = None

    def compute_annealed_estimate(self) -> tuple[Array, Array]:
        """Return the next point, and the root of the information that gave it."""
        systems = self.build_systems(float(self.is_inflating), _ANNEALING_FACTOR)
        return solve_information_system(systems, self.size)

    def finish_round(self) -> None:
        accepted = self.accepted
        estimate, newton_step, length = solve_newton_step(self.build_systems(), self.point)
        step, upper = newton_step, estimate[1]
        if accepted is not None and self._detect_dropout(accepted, upper):
            # The step may only have left the cue's domain.
            self._dropout_count += 1
            can_shorten = self._relaxation * accepted.newton_length > 3 * self.tolerance
            if self._dropout_count <= _MAX_DROPOUT_BACKTRACKS and can_shorten:
                self._backtrack_step(accepted)
                return
            accepted, self._relaxation = None, 1.0
        if self._detect_cost_increase() and accepted is not None:
            self._backtrack_step(accepted)
            return
        if length < self.tolerance:
            self.status, self._converged_estimate = Status.CONVERGED, estimate
            return
        is_warmup = self.move_count < WARMUP_ITERATIONS and length > _NOISE_STEP_LENGTH
        if self.is_inflating and is_warmup:
            step = self.compute_annealed_estimate()[0] - self.point
        elif self.is_inflating:
            self.is_inflating = False
        elif accepted is not None:
            self._update_relaxation(accepted.step, step, upper)
        self.accepted = _AcceptedIterate(
            self.point, dict(self.evaluations), newton_step, length, step, upper
        )
        self._take_step(self.accepted)

    def _detect_dropout(self, accepted: _AcceptedIterate, upper: Array) -> bool:
        """Return whether a cue has lost all its residuals, or those that gave the precision."""
        has_fewer = False
        for record, before in accepted.evaluations.items():
            if (after := self.evaluations.get(record)) is None:
                return True
            has_fewer |= after.evidence.count < before.evidence.count
        return has_fewer and any(
            abs(accepted.upper.diagonal()) > _DROPOUT_STD_RATIO * abs(upper.diagonal())
        )

    def _detect_cost_increase(self) -> bool:
        """Return whether the joint cost is significantly above its minimum, and update that."""
        evaluations = self.evaluations
        cost = self.compute_cost(self.point, evaluations, evaluations)
        counts = {record: value.evidence.count for record, value in evaluations.items()}
        if self._min_cost is not None:
            (min_cost, reference, min_counts), scaled = self._min_cost, cost
            if counts != min_counts:
                is_comparable = counts.keys() == min_counts.keys()
                scaled = (
                    self.compute_cost(self.point, evaluations, reference) if is_comparable else None
                )
            if scaled is not None and scaled > min_cost:
                return scaled > min_cost * (1 + COST_INCREASE_TOLERANCE) + 1
        self._min_cost = None if cost is None else (cost, dict(evaluations), counts)
        return False

    def _update_relaxation(self, previous_step: Array, step: Array, upper: Array) -> None:
        """Apply Aitken's rule: shorten oscillating steps, and lengthen slowly converging ones."""
        slope, curvature = compute_slope(upper, previous_step, previous_step - step)
        relaxation = self._relaxation
        optimal = relaxation * slope / (2 * curvature) if slope > 0 else np.inf
        # Steps regrow more slowly than they shrink, so that oscillation between matches decays.
        maximum = min(relaxation * (2 if relaxation >= 1 else 1.25), _MAX_RELAXATION)
        self._relaxation = min(max(optimal, relaxation / 4), maximum)

    def _backtrack_step(self, accepted: _AcceptedIterate) -> None:
        final = {record: value for record, value in self.evaluations.items() if value.is_final}
        self.evaluations = accepted.evaluations | final
        if self.is_inflating or self._relaxation > 1:
            self.is_inflating, self._relaxation = False, min(self._relaxation, 1)
            accepted.step = accepted.newton_step
        else:
            self._relaxation /= 3
        self._take_step(accepted)

    def _take_step(self, accepted: _AcceptedIterate) -> None:
        if self._relaxation * accepted.newton_length < self.tolerance:
            # Cues that re-match have no exact fixed point, but oscillate within the noise.
            is_within_noise = accepted.newton_length < _NOISE_STEP_LENGTH
            self.status = Status.CONVERGED if is_within_noise else Status.STALLED
            self.point = accepted.point
            self.is_stationary = self.size * accepted.newton_length**2 < _MAX_STATIONARY_STEP**2
        else:
            self.point = accepted.point + self._relaxation * accepted.step
            self.move_count += 1

    def compute_cost(
        self, point: Array, evaluations: Evaluations, reference: Evaluations
    ) -> float | None:
        """Return the joint cost that the loop minimises, or None if a cue does not report its own.

        The number of residuals may change, so each cue is scaled to its count in `reference`.
        """
        cost = compute_squared_norm(point)
        for record, counted in reference.items():
            evaluation = evaluations.get(record)
            if evaluation is None or (chi2 := evaluation.compute_chi2(point)) is None:
                return None
            mean_square = chi2 / evaluation.evidence.count
            if self.misfit_scaling:
                bound = counted.misfit_bound * counted.typical_misfit
                if mean_square > bound:
                    mean_square = bound * (1 + log(mean_square / bound))
            cost += mean_square * counted.evidence.count
        return cost

    def get_best_iterate(self) -> tuple[Array, Evaluations]:
        """Return the best point at which the cues were evaluated, and those evaluations."""
        if self.accepted is None or self.status is not Status.RUNNING:
            return self.point, self.evaluations
        return self.accepted.point, self.accepted.evaluations

    @property
    def _is_error_known(self) -> bool:
        return self.status is Status.CONVERGED or (self.has_model and self.status is Status.RUNNING)

    def build_reported_systems(self) -> list[Array]:
        if self._is_error_known:
            return super().build_reported_systems()
        # The error of an unfinished cue is unknown, so it adds no precision.
        return [
            evaluation.build_system(self.compute_noise_scale(evaluation), 0.0)
            for evaluation in self.evaluations.values()
            if evaluation.is_final
        ]

    def compute_estimate(self) -> tuple[Array, Array]:
        mean, upper = super().compute_estimate()
        if not self._is_error_known and self.accepted and self.move_count > 1:
            mean = self.accepted.point
        return mean, upper


def select_best_attempt(
    first: SafeguardedStrategy, restart: SafeguardedStrategy
) -> SafeguardedStrategy:
    """Return `restart` once its cost is the lower, and until then `first`."""
    if restart.accepted is None and restart.status is Status.RUNNING:
        return first
    point, reference = first.get_best_iterate()
    if restart.status is Status.CONVERGED and restart.evaluations.keys() > reference.keys():
        return restart
    first_cost = first.compute_cost(point, reference, reference)
    restart_cost = restart.compute_cost(*restart.get_best_iterate(), reference)
    if first_cost is None or restart_cost is None:
        return first
    is_tied = abs(restart_cost - first_cost) <= COST_INCREASE_TOLERANCE * first_cost
    if is_tied and first.status is not restart.status:
        # They have probably found the same minimum, so take the one that has converged.
        return restart if restart.status is Status.CONVERGED else first
    return restart if restart_cost < first_cost else first
