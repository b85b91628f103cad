"""Performance profiles: the error of an anytime estimate as a function of effort."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.cues._labels import ALL_AXES, align_arguments
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import check_choice, convert_to_covariance, zip_arguments
from orthofuse.cues.gaussian import convert_to_state
from orthofuse.cues.result import Integration

# More distinct efforts, as times have, are reduced to this many quantiles.
_MAX_EFFORT_COUNT = 256


@dataclass(frozen=True, eq=False)
class Profile:
    """Error against effort.

    Attributes
    ----------
    effort : ndarray, shape (k,)
    errors : ndarray, shape (runs, k)
        The error of each run's latest estimate at that effort. It is infinite before the first.
    """

    effort: Array
    errors: Array

    @property
    def median(self) -> Array:
        """The median error at each effort, of shape (k,)."""
        return np.quantile(self.errors, 0.5, axis=0, method="higher")

    def within(self, accuracy: float) -> Array:
        """Return the fraction of runs whose error is at most `accuracy`.

        Parameters
        ----------
        accuracy : float
            In the unit of `errors`.

        Returns
        -------
        ndarray, shape (k,)
            The fraction at each effort.
        """
        fraction: Array = (self.errors <= accuracy).mean(axis=0)
        return fraction


def performance_profile(
    runs: Iterable[Iterable[Integration]],
    truths: Iterable[ArrayLike] | None = None,
    *,
    by: str = "work",
    metric: ArrayLike = 1.0,
) -> Profile:
    """Tabulate how the error of an anytime estimate falls with effort.

    Parameters
    ----------
    runs : iterable of iterable of Integration
        One `iterate` for each problem. Time counts from that call, so for ``by="seconds"`` pass a
        generator, which makes each call only when it is needed.
    truths : iterable of array_like, shape (n,), optional
        The true states. The default is each run's last estimate.
    by : {"work", "iterations", "seconds"}, default "work"
    metric : array_like, shape (n, n), (n,) or (), default 1
        M in the error ``sqrt(eᵀ M e)``.

    Returns
    -------
    Profile

    Raises
    ------
    ValueError
        If `runs` or a run is empty, or `truths` or `metric` does not match them.
    """
    check_choice(by, "by", ("work", "iterations", "seconds"))
    traces = [[(getattr(step, by), step.mean, step.labels) for step in run] for run in runs]
    if not traces or not all(traces):
        raise ValueError("runs must not be empty, or contain an exhausted iterator")
    if truths is None:
        truths = [trace[-1][1] for trace in traces]
    effort = np.unique([step[0] for trace in traces for step in trace]).astype(np.float64)
    if len(effort) > _MAX_EFFORT_COUNT:
        effort = np.quantile(effort, np.linspace(0, 1, _MAX_EFFORT_COUNT), method="nearest")
    size = len(traces[0][0][1])
    errors = []
    for trace, truth in zip_arguments(runs=traces, truths=truths):
        run_effort, means, run_labels = zip(*trace, strict=True)
        labels, (run_metric,) = align_arguments(
            size, ("metric", metric, ALL_AXES), state_labels=run_labels[0]
        )
        metric_root = convert_to_covariance(run_metric, "metric", size)[1]
        offsets = np.array(means) - convert_to_state(truth, "a truth", size, labels)
        run_errors = np.append(np.inf, np.linalg.norm(offsets @ metric_root, axis=1))
        errors.append(run_errors[np.searchsorted(run_effort, effort, side="right")])
    return Profile(effort, np.array(errors))
