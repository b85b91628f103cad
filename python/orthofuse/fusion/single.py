"""Fuse one list of estimates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from orthofuse import _core
from orthofuse._core import Estimate
from orthofuse.fusion.constraints import BoundsLike, PriorLike, resolve_constraints
from orthofuse.fusion.objectives import ObjectiveLike
from orthofuse.fusion.report import warn_of_work_limit
from orthofuse.fusion.result import Fusion, build_fusion, is_at_work_limit

type PerCoordinate = float | Sequence[float | None] | NDArray[Any] | Mapping[Any, float] | None


def fuse(
    estimates: Iterable[Estimate],
    objective: ObjectiveLike,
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
) -> Fusion:
    """Find the globally most consistent choice among the estimates' modes.

    Parameters
    ----------
    estimates : iterable of Estimate
        An estimate with no modes is ignored, unless it is required.
    objective : {"max", "median", "mean"}, Quorum, Consensus, Mixture, Posterior or MaxMixture
        There is no default, because each fails on data that suits another. With scores, start
        from `Mixture`. Models and Gaussian noise need `MaxMixture`.
    prior : object with mean and cov, or a pair of them, optional
        A Gaussian over the unknown, for `MaxMixture`. An infinite variance omits a coordinate.
    bounds : (lower, upper), optional
        The box that `MaxMixture` searches. Each corner is a number, a sequence or a mapping, and
        may be infinite. Equal values fix a coordinate. The default is derived from the data and
        the prior.
    scale : number, sequence, mapping or labelled array, optional
        Each coordinate's unit; the default is 1. Distance is the largest |difference| / scale.
    period : number, sequence, mapping or labelled array, optional
        Each coordinate's period, in raw units; None or inf does not wrap. It applies to max,
        median, Quorum, Consensus, Mixture and MaxMixture.
    dimension_count : int, optional
        The length of `x` when dims are indices. The default is the largest index plus 1.
    initial_choice : array_like of int, shape (n,), optional
        A row of each estimate, or -1 for an outlier, as in `Fusion.choice`. If it is feasible for
        the objective, the result is at least as good at any limit.
    time_limit : float, optional
        Stop after this many seconds, with the best solution so far and a valid bound.
    node_limit : int, optional
        Stop after this many nodes, at the same solution on every run. With neither limit, a default
        limit on counted work applies, which is worth about ten seconds.
    gap : float, optional
        A solution is optimal once ``|value - bound| <= gap``. The default is 1e-3 for Posterior
        and mean, 0.1 with a nonlinear model, and otherwise 0. By default, a mean is also within
        0.1% of the optimum.
    workers : int, optional
        The maximum number of threads; the default is one per core. It does not change the result.

    Returns
    -------
    Fusion
        Reaching a limit, or finding no agreement, is a `status` and not an error.

    Raises
    ------
    ValueError, TypeError
        If an argument is invalid.
    MemoryError
        If the search's working memory cannot be allocated.

    Warns
    -----
    WorkLimitWarning
        If the search stops at the default work limit.

    Examples
    --------
    >>> import orthofuse as of
    >>> left = of.Estimate([[0, 10], [5, 70]], dims=["a", "b"])
    >>> right = of.Estimate([[40, 3], [11, 20]], dims=["b", "c"])
    >>> of.fuse([left, right], "max").x
    array([ 0. , 10.5, 20. ])
    """
    constraints = None
    if prior is not None or bounds is not None:
        estimates, dimension_count, constraints = resolve_constraints(
            estimates, dimension_count, prior, bounds
        )
    coordinates, limits = (scale, period, dimension_count), (time_limit, node_limit, gap, workers)
    solution = _core.fuse(estimates, objective, coordinates, initial_choice, constraints, limits)
    result: Fusion = build_fusion(solution, objective, constraints)
    if not result.optimal and is_at_work_limit(result):
        warn_of_work_limit("the search")
    return result
