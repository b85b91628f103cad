"""The paper's strategies. Each chooses the next evaluation point, and decides when to stop."""

from math import sqrt

import numpy as np

from orthofuse._core import compute_residual_cost, solve_information_system, solve_newton_step
from orthofuse.cues._linalg import Array
from orthofuse.cues.integration.evaluation import CueEvaluation, Evaluations
from orthofuse.cues.integration.records import CueRecord
from orthofuse.cues.result import Status


class EarlyStrategy:
    """The iterated extended Kalman filter: every result is fused as if it were finished."""

    has_model = False
    # False if it stopped because no step lowered the cost, with a long Gauss-Newton step left.
    is_stationary = True
    # The mean and the information root of the round that has converged.
    _converged_estimate: tuple[Array, Array] | None = None

    def __init__(self, size: int, tolerance: float, misfit_scaling: bool) -> None:
        self.size, self.tolerance, self.misfit_scaling = size, tolerance, misfit_scaling
        self.point = np.zeros(size)
        self.evaluations: Evaluations = {}
        self.status = Status.RUNNING
        self.move_count = 0

    def get_start_point(self, record: CueRecord) -> Array:
        """Return the point from which the cue takes its next step."""
        return self.point

    def needs_step(self, record: CueRecord) -> bool:
        """Return whether the cue has more steps to take."""
        evaluation = self.evaluations.get(record)
        return evaluation is None or not evaluation.is_final

    def compute_noise_scale(self, evaluation: CueEvaluation) -> float:
        """Return the divisor of the evaluation's information under misfit scaling."""
        if not self.misfit_scaling or (evaluation.is_final and not self.move_count):
            return 1.0
        point = self.point if evaluation.is_final else evaluation.point
        return evaluation.compute_excess_misfit(point)

    def build_systems(self, inflation: float = 0.0, annealing: float = 1.0) -> list[Array]:
        """Return each cue's latest system, with `inflation` times its error variance added."""
        if not (inflation or self.misfit_scaling):
            return [evaluation.system for evaluation in self.evaluations.values()]
        return [
            evaluation.build_system(
                self.compute_noise_scale(evaluation), inflation * annealing**evaluation.step_index
            )
            for evaluation in self.evaluations.values()
        ]

    def build_reported_systems(self) -> list[Array]:
        """Return the systems from which the reported estimate is computed."""
        return self.build_systems(float(self.status is not Status.CONVERGED))

    def compute_estimate(self) -> tuple[Array, Array]:
        """Return the mean to report, and the root of its information."""
        if self.status is Status.CONVERGED and self._converged_estimate:
            return self._converged_estimate
        return solve_information_system(self.build_reported_systems(), self.size)

    def measure_step(self, step: Array, upper: Array) -> float:
        """Return a step's length in standard deviations of the fused estimate, per coordinate."""
        return sqrt(compute_residual_cost(upper, step) / (self.size or 1))

    def finish_round(self) -> None:
        """Update `point` or `status`, after a round in which every cue was evaluated."""
        estimate, _, length = solve_newton_step(self.build_systems(), self.point)
        if length < self.tolerance:
            self.status, self._converged_estimate = Status.CONVERGED, estimate
        else:
            self.point = estimate[0]
            self.move_count += 1


class LateStrategy(EarlyStrategy):
    """Each cue iterates alone with the prior, and only the results are fused."""

    def get_start_point(self, record: CueRecord) -> Array:
        evaluation = self.evaluations.get(record)
        if evaluation is None:
            return self.point
        return solve_information_system([evaluation.system], self.size)[0]

    def needs_step(self, record: CueRecord) -> bool:
        evaluation = self.evaluations.get(record)
        if evaluation is None or evaluation.is_final:
            return evaluation is None
        return solve_newton_step([evaluation.system], evaluation.point)[2] >= self.tolerance

    def finish_round(self) -> None:
        if not any(map(self.needs_step, self.evaluations)):
            self.status = Status.CONVERGED


class PaperStrategy(EarlyStrategy):
    """Early integration of results that are inflated by Eq. 9, with no safeguard."""

    def finish_round(self) -> None:
        super().finish_round()
        if self.status is Status.RUNNING:
            self.point = self.compute_estimate()[0]
