"""The result types of an integration."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from orthofuse._validation import Integers
from orthofuse.cues._labels import Labels
from orthofuse.cues._linalg import Array


class Status(StrEnum):
    """The reason for which an integration stopped. `Integration.message` explains each."""

    CONVERGED = "converged"
    NO_EVIDENCE = "no evidence"
    STALLED = "stalled"
    MAX_ITERATIONS = "max iterations"
    DEADLINE = "deadline"
    BUDGET = "budget"
    RUNNING = "running"


_MESSAGES = {
    Status.CONVERGED: "The joint step fell below the tolerance.",
    Status.NO_EVIDENCE: "No cue returned evidence, so the estimate is the prior.",
    Status.STALLED: "The cues' steps do not lead to a minimum of the joint cost: "
    "check their Jacobians.",
    Status.MAX_ITERATIONS: "The iteration limit was reached before convergence.",
    Status.DEADLINE: "No further step fitted before the deadline.",
    Status.BUDGET: "No further step fitted in the budget.",
    Status.RUNNING: "The integration has not finished.",
}


class CueState(StrEnum):
    """The outcome of a cue's latest step.

    Attributes
    ----------
    FINISHED, UNFINISHED
        Whether the cue's result is final, or further steps may change it.
    NOT_RUN
        It has taken no step.
    NO_EVIDENCE
        Its step returned None.
    NOT_FINITE
        Its step returned no finite residual.
    WRONG_JACOBIAN
        Its Jacobian disagrees with finite differences of its residuals.
    """

    FINISHED = "finished"
    UNFINISHED = "unfinished"
    NOT_RUN = "not run"
    NO_EVIDENCE = "no evidence"
    NOT_FINITE = "not finite"
    WRONG_JACOBIAN = "wrong Jacobian"


@dataclass(slots=True)
class CueReport:
    """The state of one cue, and the work spent on it.

    Attributes
    ----------
    state : CueState
    steps : int
        The number of steps, without the evaluations of a Jacobian check.
    work : float
        The number of all evaluations times the cue's `cost`.
    seconds : float
        The time spent inside those evaluations.
    misfit : float or None
        The mean squared residual, divided by its typical value if there is a model. It is about 1
        for a good fit, and None if the cue does not report its residuals.
    """

    state: CueState
    steps: int
    work: float
    seconds: float
    misfit: float | None


# Not frozen, since that would be a fifth of the time of a filter step.
@dataclass(slots=True, eq=False)
class Integration:
    """The fused estimate, finished or not. It can serve as the prior of another integration.

    Attributes
    ----------
    mean : ndarray, shape (n,)
    cov : ndarray, shape (n, n)
    root : ndarray, shape (n, k)
        ``root @ root.T`` is `cov`.
    status : Status
    iterations : int
        The maximum number of steps of any iterative cue.
    cues : dict of str to CueReport
        By name, in the order given.
    seconds : float
        The time since the call, including the cues' steps.
    labels : tuple or None
        The prior's coordinate labels.
    """

    mean: Array
    cov: Array
    root: Array = field(repr=False)
    status: Status
    iterations: int
    cues: dict[str, CueReport]
    seconds: float
    labels: Labels | None = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        """Whether `status` is ``"converged"``."""
        return self.status is Status.CONVERGED

    @property
    def work(self) -> float:
        """The total work of all cues, in the unit of their `cost`."""
        return sum(cue.work for cue in self.cues.values())

    @property
    def left_out(self) -> list[str]:
        """The names of the cues that ran, but returned no evidence or no finite residual."""
        states = (CueState.NO_EVIDENCE, CueState.NOT_FINITE)
        return [name for name, cue in self.cues.items() if cue.state in states]

    @property
    def message(self) -> str:
        """The reason for stopping, with the cues that were left out or have a wrong Jacobian."""
        notes = [f"Left out {name!r}: {self.cues[name].state}." for name in self.left_out]
        notes += [
            f"The Jacobian of {name!r} disagrees with finite differences of its residuals."
            for name, cue in self.cues.items()
            if cue.state is CueState.WRONG_JACOBIAN
        ]
        return " ".join([_MESSAGES[self.status], *notes])


@dataclass(slots=True, eq=False)
class Update(Integration):
    """The result of `Filter.update`: an `Integration`, with the association and the likelihood.

    Attributes
    ----------
    choice : ndarray of int, shape (estimates,)
        The row of the chosen mode of each `Estimate`, in the order given. -1 means clutter.
    log_likelihood : float
        The log density of this step's readings and of `choice` under the prediction. A cue that is
        not a `Measurement` counts by its whitened residuals. It is NaN if a noise is singular.
    innovations : dict of str to ndarray
        By name, the reading minus its prediction for each `Measurement` and each chosen mode.
    optimal : bool
        Whether `choice` is proved to be the most likely association.
    lost : bool
        Whether so many recent estimates were clutter that the state is probably wrong.
    """

    choice: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    log_likelihood: float = 0.0
    innovations: dict[str, Array] = field(default_factory=dict)
    optimal: bool = True
    lost: bool = False
