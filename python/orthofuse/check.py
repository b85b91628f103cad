"""Checkers and reference solvers that share no code with the search.

`add`, `subtract`, `maximum` and `minimum` are the paper's Computation Rules 1 and 2, on vectors
over all coordinates with NaN for "undefined". They are NumPy's own functions: a sum or difference
is defined where both vectors are, and a maximum or minimum where either is.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthofuse import _core
from orthofuse._core import Estimate
from orthofuse._validation import Integers
from orthofuse.fusion.objectives import MaxMixture, ObjectiveLike
from orthofuse.fusion.report import SolveReport, Termination, decode_report, warn_of_work_limit
from orthofuse.fusion.result import Fusion, Status, build_fusion, is_at_work_limit
from orthofuse.fusion.single import PerCoordinate

add, subtract = np.add, np.subtract
maximum, minimum = np.fmax, np.fmin


class VerificationError(ValueError):
    """A field of a result contradicts the estimates."""


class Verification(NamedTuple):
    """The quantities that `verify` recomputed, in scaled units; NaN if there is no inlier.

    At the optimum of max, median or a quorum, ``2 * error == width == pairwise`` up to rounding
    (Theorems 1 to 3). On a periodic coordinate, `pairwise` is smaller once an arc reaches a third
    of the period.

    Attributes
    ----------
    error : float
        The error at x. Under a quorum of k, it is the k-th smallest, or a required estimate's if
        that is larger. Otherwise it is the inliers' largest, which under `MaxMixture` is a
        Mahalanobis distance.
    width : float
        The box's longest edge; NaN if an estimate has a model, as is `pairwise`.
    pairwise : float
        The largest distance between two chosen modes.
    value : float
        The objective's value.
    """

    error: float
    width: float
    pairwise: float
    value: float


@dataclass(frozen=True, slots=True, eq=False)
class Pair:
    """The solution of a multichromatic pair problem.

    Attributes
    ----------
    distance : float
        The largest scaled distance between two chosen modes, over the coordinates that they share.
    choice : (n,) array
        The row of each estimate's chosen mode, or -1 for an outlier.
    status, nodes, report
        As in `Fusion`.
    """

    distance: float
    choice: Integers
    status: Status
    nodes: int
    report: SolveReport

    @property
    def optimal(self) -> bool:
        """Whether `distance` is proved minimal."""
        return self.status == Status.OPTIMAL


def verify(estimates: Iterable[Estimate], result: Fusion) -> Verification:
    """Recompute every field of `result` from `estimates`, and raise unless they agree.

    Lengths may differ by a few ulp of the largest coordinate, and sums by 1e-9 of their terms.
    This proves that the result is feasible and has its reported value, but not that it is optimal.

    Parameters
    ----------
    estimates : iterable of Estimate
        The input from which `result` was fused.
    result : Fusion

    Returns
    -------
    Verification

    Raises
    ------
    VerificationError
        With the first field that the data contradicts.
    TypeError, ValueError, MemoryError
        As for `fuse`, or if `result` is not a `Fusion`.
    """
    if not isinstance(result, Fusion):
        raise TypeError(f"result must be a Fusion, got {type(result).__name__}")
    estimates = list(estimates)
    choice = np.asarray(result.choice)
    if not np.array_equal(result.inliers, choice >= 0) or (choice < -1).any():
        raise VerificationError("inliers does not match choice")
    if result.optimal != (result.status == Status.OPTIMAL):
        raise VerificationError(f"optimal is {result.optimal}, but the status is {result.status}")

    dims, constraints = (
        _core.resolve_estimates(estimates, (None, None, None)).dims,
        result._constraints,
    )
    # A prior can determine coordinates that no estimate observes.
    if constraints is not None and dims == result.dims[: len(dims)] == tuple(range(len(dims))):
        dims = result.dims
    indices = _find_dims(result, dims)
    fields = {name: getattr(result, name) for name in ("radius", "value", "bound", "gap", "rank")}
    for name in ("x", "centroid", "box", "support", "scale", "period"):
        values = getattr(result, name)
        if values is not None and np.shape(values)[-1:] != (len(result.dims),):
            raise VerificationError(f"{name} does not have one value for each of the dims")
        fields[name] = None if values is None else np.take(values, indices, axis=-1).tolist()
    fields |= {"choice": choice.tolist(), "status": Status(result.status).value}
    has_fit = isinstance(result.objective, MaxMixture) and not np.isnan(result.value)
    fields["point"] = result.get_fit_point()[indices].tolist() if has_fit else None
    coordinates = (fields["scale"], fields["period"], len(indices) or None)
    constraints = constraints and constraints.select_coordinates(indices)
    outcome = _core.verify(estimates, result.objective, coordinates, constraints, fields)
    if isinstance(outcome, str):
        raise VerificationError(outcome)
    return Verification(**outcome)


def _find_dims(result: Fusion, dims: Iterable[int | str]) -> Integers:
    """Return the indices of `dims` in `result`, whose other coordinates must be NaN."""
    unused_indices = {dim: index for index, dim in enumerate(result.dims)}
    try:
        indices = np.array([unused_indices.pop(dim) for dim in dims], np.int64)
    except KeyError as missing_dim:
        raise VerificationError(f"the result lacks the coordinate {missing_dim}") from None
    for dim, index in unused_indices.items():
        if not np.isnan(result.x[index : index + 1]).all():
            raise VerificationError(f"coordinate {dim!r} has a value, but no estimate observes it")
    return indices


def algorithm1(
    estimates: Iterable[Estimate],
    objective: ObjectiveLike = "max",
    *,
    scale: PerCoordinate = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
) -> Fusion:
    """Solve max, median or quorum fusion by the paper's Algorithm 1, as a reference for `fuse`.

    Its time is exponential in the number of coordinates, so beyond about four it reaches a limit.
    It also stops when its queue holds 1 GiB. It ignores weights, and accepts a median whose inliers
    are disconnected.

    Parameters
    ----------
    estimates, objective, scale, time_limit, node_limit
        As for `fuse`.

    Returns
    -------
    Fusion

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for `fuse`, or if `objective` is not max, median or a `Quorum`.

    Warns
    -----
    WorkLimitWarning
        If the search stops at the default work limit.
    """
    limits = (time_limit, node_limit, None, None)
    solution = _core.algorithm1(estimates, objective, (scale, None, None), limits)
    result: Fusion = build_fusion(solution, objective)
    if is_at_work_limit(result):
        warn_of_work_limit("the search")
    return result


def multichromatic_pair(
    estimates: Iterable[Estimate],
    objective: ObjectiveLike = "max",
    *,
    scale: PerCoordinate = None,
    period: PerCoordinate = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
) -> Pair:
    """Choose one mode from each estimate to minimise the largest pairwise distance (Eq. 4.2).

    With two estimates this is the bichromatic closest pair (Eq. 4.1). With ``"median"`` or a
    `Quorum`, only that many estimates are chosen (Eq. B.4), and every required one.

    This backtracks over modes, as a check of Theorem 3. By that theorem `fuse` solves the same
    problem, much faster: the distance is twice its radius.

    Parameters
    ----------
    estimates, objective, scale, period, time_limit, node_limit
        As for `fuse`.

    Returns
    -------
    Pair

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for `algorithm1`.

    Warns
    -----
    WorkLimitWarning
        If the search stops at the default work limit.
    """
    limits = (time_limit, node_limit, None, None)
    fields = _core.multichromatic_pair(estimates, objective, (scale, period, None), limits)
    report = decode_report(fields.pop("report"))
    if report.termination is Termination.WORK_LIMIT:
        warn_of_work_limit("the search")
    return Pair(status=Status(fields.pop("status")), report=report, **fields)
