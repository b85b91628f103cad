"""The public entry points of the integration loop."""

from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any

from orthofuse.cues.error_model.model import Model
from orthofuse.cues.evidence import Cue
from orthofuse.cues.gaussian import GaussianLike
from orthofuse.cues.integration.run import Run
from orthofuse.cues.integration.settings import Settings
from orthofuse.cues.result import Integration


def integrate(
    prior: GaussianLike,
    cues: Iterable[Cue],
    *,
    model: Model | None = None,
    strategy: str = "partial",
    max_iterations: int | None = None,
    deadline: float | None = None,
    budget: float | None = None,
    schedule: str | None = None,
    tolerance: float | None = None,
    start: str | None = None,
    misfit_scaling: bool | None = None,
    calibrate: bool = True,
    clock: Callable[[], float] = perf_counter,
) -> Integration:
    """Fuse a prior with cues, accounting for the error of partial results.

    Parameters
    ----------
    prior : Gaussian or Integration
    cues : iterable of Cue
    model : Model, optional
        From `fit`. Without one, ``"partial"`` converges to joint least squares, and an unfinished
        cue adds nothing to the reported precision.
    strategy : {"partial", "paper", "early", "late"}, default "partial"
        The safeguarded loop with the regression error model; Eq. 9 of the paper as printed; the
        iterated extended Kalman filter; or each cue alone, fused at the end.
    max_iterations : int, optional
        The maximum number of steps of each cue. None means 100.
    deadline : float, optional
        Seconds from the call. No step starts unless it is expected to end in time, so the deadline
        is overrun by one step at most.
    budget : float, optional
        The maximum work: the sum of the evaluations' `cost`. It is never exceeded.
    schedule : {"rounds", "greedy", "round-robin"}, optional
        ``"rounds"`` steps every cue from the same point, then fuses. The others fuse after each
        step, and need ``"partial"`` and a model. ``"greedy"`` runs the cue that most reduces the
        fused uncertainty for its cost, and is the default under a deadline or budget.
    tolerance : float, optional
        Stop when the joint step is shorter than this many standard deviations of the result, in
        root mean square over the coordinates. The default is the model's, or else 1e-4.
    start : {"one-step", "prior"}, optional
        Start the iterative cues from the fusion of the one-step cues, or from the prior mean. The
        default for ``"partial"`` is the model's, or else the first; for the others, the second.
    misfit_scaling : bool, optional
        Downweight a cue whose misfit exceeds its typical value, which gives a reweighted
        optimum. The default is on for ``"partial"`` with a model.
    calibrate : bool, default True
        Apply the model's calibration to the covariance of ``"partial"``.
    clock : callable, default `time.perf_counter`
        Returns the time in seconds.

    Returns
    -------
    Integration
        Reaching a limit is not an error: see its `status`.

    Raises
    ------
    TypeError
        If `prior`, a cue, a cue's result or `model` has another type.
    ValueError
        If an option or a shape is invalid, `model` was fitted for other cues, labels conflict in
        order, or measurements with zero variance contradict each other.
    FloatingPointError
        If the estimate overflows.

    References
    ----------
    D. DeCarlo, "Towards Real-Time Cue Integration by Using Partial Results".
    """
    settings = Settings(
        model=model,
        strategy=strategy,
        max_iterations=max_iterations,
        deadline=deadline,
        budget=budget,
        schedule=schedule,
        tolerance=tolerance,
        start=start,
        misfit_scaling=misfit_scaling,
        calibrate=calibrate,
        clock=clock,
    )
    run = Run(prior, cues, settings)
    for _ in run:
        pass
    return run.build_result()


def iterate(prior: GaussianLike, cues: Iterable[Cue], **options: Any) -> Iterator[Integration]:
    """Yield the estimate after each fusion, ending with what `integrate` returns.

    There is a fusion after each round or, under the other schedules, after each step of a cue.
    Cues run only when the next estimate is requested.

    Parameters
    ----------
    prior, cues, **options
        As for `integrate`, which also documents the errors.

    Yields
    ------
    Integration
    """
    return _iterate_results(Run(prior, cues, Settings(**options)))


def _iterate_results(run: Run) -> Iterator[Integration]:
    for is_fused in run:
        if is_fused:
            yield run.build_result()
    yield run.build_result()
