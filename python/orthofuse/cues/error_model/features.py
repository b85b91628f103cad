"""The inputs of the error model's two log-linear regressions."""

from math import exp, log, sumprod
from typing import NamedTuple

from orthofuse.cues._linalg import Array

# The prior mean of `CueModel.scale_weights`: the error is as long as the change.
PRIOR_SCALE_WEIGHTS = (0.0, 1.0, 0.0, 0.0, 0.0, 0.0)
# The prior mean of `CueModel.forecast_weights`: a step leaves a quarter of the error variance.
PRIOR_FORECAST_WEIGHTS = (log(0.25), 0.5, 0.5, 0.0, 0.0, 0.0, 0.0)


def predict_log_linear(weights: Array, features: tuple[float, ...]) -> float:
    """Return the exponential of the weighted sum of `features`, capped to avoid overflow."""
    return exp(min(sumprod(weights.tolist(), features), 100.0))


class StepStatistics(NamedTuple):
    """The statistics of a step that predict its error. Lengths are in the model's metric."""

    change_length: float
    previous_change_length: float | None
    step_length: float
    mean_squared_residual: float

    def compute_features(self, min_length: float, typical_misfit: float) -> tuple[float, ...]:
        """Return the features on which the log of the error's length is regressed."""
        change, previous_change, step, mean_squared_residual = self
        return (
            1.0,
            log(change + min_length),
            log((change if previous_change is None else previous_change) + min_length),
            log(step + min_length),
            log(max(1.0, mean_squared_residual / typical_misfit)),
            float(previous_change is None),
        )
