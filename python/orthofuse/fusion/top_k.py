"""The top-k solutions, which reveal ambiguity or several targets."""

import warnings
from collections.abc import Iterable

from numpy.typing import ArrayLike

from orthofuse import _core
from orthofuse._core import Estimate
from orthofuse.fusion.constraints import BoundsLike, PriorLike, resolve_constraints
from orthofuse.fusion.objectives import ObjectiveLike
from orthofuse.fusion.report import Termination, warn_of_work_limit
from orthofuse.fusion.result import Fusion, build_fusion, is_at_work_limit
from orthofuse.fusion.single import PerCoordinate


def fuse_top(
    estimates: Iterable[Estimate],
    objective: ObjectiveLike,
    k: int,
    separation: float,
    *,
    prior: PriorLike = None,
    bounds: BoundsLike = None,
    scale: PerCoordinate = None,
    period: PerCoordinate = None,
    dimension_count: int | None = None,
    initial_choice: ArrayLike | None = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
    gap: float | None = None,
    workers: int | None = None,
) -> list[Fusion]:
    """Find the best solution, then each next best that is separated from all those before it.

    Parameters
    ----------
    estimates, objective, prior, bounds, scale, period, dimension_count
        As for `fuse`.
    time_limit, node_limit, gap, workers
        As for `fuse`. The limits cover the whole call.
    k : int
        The maximum number of solutions.
    separation : float
        In scaled units. Each `x` differs from every earlier one by at least this much on some
        coordinate that is NaN in neither.
    initial_choice : array_like of int, shape (n,), optional
        As for `fuse`. It applies to the first solution.

    Returns
    -------
    list of Fusion
        Best first, starting with the result of `fuse`; shorter than `k` if no more exist. A later
        result's `bound` and `optimal` refer to the solutions that satisfy the separation, and its
        `report` covers the search since the previous result.

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for `fuse`.

    Warns
    -----
    RuntimeWarning
        If a limit ended the list early, so that more solutions may exist.
    WorkLimitWarning
        In place of that warning, if the search stops at the default work limit.

    Notes
    -----
    For Posterior, mean and MaxMixture, a later solution is the best `x` that is far enough, which
    may be on the slope of an earlier peak.
    For the other objectives its whole `box` must be that far from the
    earlier `x` on one coordinate, and span under half a period there if the coordinate wraps.
    A period is not supported with `Mixture`.
    Solutions may share modes: two poses that differ at one joint are two solutions.

    Examples
    --------
    >>> import orthofuse as of
    >>> left = of.Estimate([[0.0], [1.5], [50.0]])
    >>> right = of.Estimate([[1.0], [52.0]])
    >>> [float(result.x[0]) for result in of.fuse_top([left, right], "max", 3, separation=5)]
    [1.25, 51.0]
    """
    constraints = None
    if prior is not None or bounds is not None:
        estimates, dimension_count, constraints = resolve_constraints(
            estimates, dimension_count, prior, bounds
        )
    coordinates, limits = (scale, period, dimension_count), (time_limit, node_limit, gap, workers)
    solutions, termination = _core.fuse_top(
        estimates, objective, k, separation, coordinates, initial_choice, constraints, limits
    )
    results = [
        build_fusion(solution, objective, constraints, rank)
        for rank, solution in enumerate(solutions)
    ]
    summary = "the search"
    if termination is not None:
        summary = f"fuse_top found {len(results)} of {k} solutions, and more may exist: it"
    if termination == Termination.WORK_LIMIT or any(map(is_at_work_limit, results)):
        warn_of_work_limit(summary)
    elif termination is not None:
        message = f"{summary} stopped at the {termination.replace('_', ' ')}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return results
