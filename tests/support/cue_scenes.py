"""Types that the simulated cue integration problems share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orthofuse import cues

type Array = NDArray[np.float64]


@dataclass(frozen=True)
class Scene:
    """Standard deviations of the motion and the one-step cue, and that cue's outlier rate."""

    motion_sigma: float
    feature_sigma: float
    feature_count: int = 8
    outlier_rate: float = 0.0


@dataclass(frozen=True)
class Problem:
    """A prior, cues whose `fun` returns residuals and Jacobian, and the true state."""

    prior: cues.Gaussian
    cues: list[cues.LeastSquares]
    truth: Array
    metric: Array
    max_error: float  # A run with a larger error has failed.

    def compute_error(self, x: Array) -> float:
        """Return the distance from the truth, in the problem's own unit."""
        return float(np.sqrt((x - self.truth) @ self.metric @ (x - self.truth)))


def fit_model(problems: Sequence[Problem], *, use_truth: bool = True) -> cues.Model:
    """Fit with the default settings, in the problems' own metric."""
    return cues.fit(
        [(problem.prior, problem.cues) for problem in problems],
        truths=[problem.truth for problem in problems] if use_truth else None,
        metric=problems[0].metric,
    )
