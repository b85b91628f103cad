"""Selection of the next cue, for the schedules that fuse after every step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from orthofuse._core import (
    compute_information_root,
    compute_squared_norm,
    inflate_system,
    solve_information_system,
    solve_transposed,
)
from orthofuse.cues._linalg import Array
from orthofuse.cues.error_model.features import predict_log_linear
from orthofuse.cues.gaussian import Gaussian
from orthofuse.cues.integration.budget import Budget
from orthofuse.cues.integration.evaluation import CueEvaluation, ErrorPredictor
from orthofuse.cues.integration.records import CueRecord
from orthofuse.cues.integration.strategies import EarlyStrategy

type CueSelector = Callable[[Sequence[CueRecord], EarlyStrategy], CueRecord]

# The factor on a cue's expected gain per step without progress. An oscillating cue always has a
# positive expected gain, and would otherwise starve the other cues.
_IDLE_DISCOUNT = 0.7


def select_round_robin(candidates: Sequence[CueRecord], strategy: EarlyStrategy) -> CueRecord:
    """Return the cue with the fewest steps."""
    return min(candidates, key=lambda record: record.step_count)


def compute_fused_variance(upper: Array, metric_root: Array) -> float:
    """Return the trace of the fused covariance in the model's metric."""
    return compute_squared_norm(solve_transposed(upper, metric_root.T).ravel("K"))


@dataclass(slots=True)
class _VarianceHistory:
    """The history of one cue's log error variance, up to `evaluation`."""

    evaluation: CueEvaluation
    log_variance: float
    min_log_variance: float
    trend: float = 0.0
    # The steps since the variance last fell to half of its minimum.
    idle_count: int = 0


class GreedyScheduler:
    """Selects the cue whose step is expected to remove the most entropy per unit of cost."""

    def __init__(self, prior: Gaussian, predictor: ErrorPredictor, budget: Budget) -> None:
        self._prior, self._predictor, self._budget = prior, predictor, budget
        self._typical_systems: dict[CueRecord, tuple[Array, Array]] = {}
        self._histories: dict[CueRecord, _VarianceHistory] = {}

    def select_cue(self, candidates: Sequence[CueRecord], strategy: EarlyStrategy) -> CueRecord:
        """Return the best of `candidates`."""
        if len(candidates) == 1:
            return candidates[0]
        systems = dict(zip(strategy.evaluations, strategy.build_systems(1.0), strict=True))
        upper = solve_information_system(list(systems.values()), strategy.size)[1]
        fused_variance = compute_fused_variance(upper, self._predictor.metric_root)
        log_determinant = _compute_log_determinant(upper)

        def compute_gain_rate(record: CueRecord) -> float:
            next_systems = [system for other, system in systems.items() if other is not record]
            next_systems.append(self._predict_next_system(record, strategy, fused_variance))
            next_upper = compute_information_root(np.concatenate(next_systems)[:, :-1])
            gain = _compute_log_determinant(next_upper) - log_determinant
            if gain > 0 and record in systems:
                history = self.update_history(record, strategy.evaluations[record])
                gain *= _IDLE_DISCOUNT**history.idle_count
            return gain / max(self._budget.estimate_step_cost(record), 1e-12)

        return max(candidates, key=compute_gain_rate)

    def update_history(self, record: CueRecord, evaluation: CueEvaluation) -> _VarianceHistory:
        """Extend the cue's history to `evaluation`, and return it."""
        previous = self._histories.get(record)
        if previous is not None and previous.evaluation is evaluation:
            return previous
        variance = evaluation.error.variance if evaluation.error else 0.0
        log_variance = log(variance + self._predictor.min_length**2)
        history = self._histories[record] = _VarianceHistory(evaluation, log_variance, log_variance)
        if previous is not None and evaluation.step_index:
            history.trend = log_variance - previous.log_variance
            if log_variance > previous.min_log_variance - log(2):
                history.min_log_variance = previous.min_log_variance
                history.idle_count = previous.idle_count + 1
        return history

    def compute_forecast_features(
        self, record: CueRecord, strategy: EarlyStrategy, fused_variance: float
    ) -> tuple[float, ...]:
        """Return the features on which a cue's log error variance after its next step is regressed.

        A cue restarts from the fused estimate, so `fused_variance` matters beside its history.
        """
        log_fused = log(fused_variance + self._predictor.min_length**2)
        evaluation = strategy.evaluations.get(record)
        if evaluation is None:
            return 1.0, log_fused, log_fused, 1.0, 0.0, 0.0, 0.0
        # If no other cue has moved its start, its trend is likely to continue.
        is_repeat = float(record is next(reversed(strategy.evaluations)))
        history = self.update_history(record, evaluation)
        log_scale, trend = log(strategy.compute_noise_scale(evaluation)), is_repeat * history.trend
        return 1.0, log_fused, history.log_variance, 0.0, log_scale, is_repeat, trend

    def _predict_next_system(
        self, record: CueRecord, strategy: EarlyStrategy, fused_variance: float
    ) -> Array:
        model, evaluation = record.model, strategy.evaluations.get(record)
        assert model is not None
        features = self.compute_forecast_features(record, strategy, fused_variance)
        variance = predict_log_linear(model.forecast_weights, features)
        if evaluation is not None and evaluation.error is not None:
            # The misfit that its last step has already removed will not downweight the next.
            scale = min(
                strategy.compute_noise_scale(evaluation),
                evaluation.compute_excess_misfit(strategy.point),
            )
            system = evaluation.build_system(scale, 0.0)
            return inflate_system(system, evaluation.error.root, variance / scale)
        if record not in self._typical_systems:
            system = np.zeros((len(model.information_root), strategy.size + 1))
            system[:, :-1] = model.information_root.dot(self._prior.root)
            self._typical_systems[record] = system, model.information_root.dot(model.error_root)
        return inflate_system(*self._typical_systems[record], variance)


def _compute_log_determinant(upper: Array) -> float:
    return sum(map(log, map(abs, upper.diagonal().tolist())))
