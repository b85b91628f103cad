"""The result of one fusion."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._core import Solution
from orthofuse._labels import Dims
from orthofuse._validation import Floats, Integers
from orthofuse.fusion.constraints import Constraints
from orthofuse.fusion.objectives import Consensus, MaxMixture, Mixture, ObjectiveLike, Posterior
from orthofuse.fusion.report import SolveReport, Termination, decode_report


class Status(StrEnum):
    """How a search ended. `Termination` gives the reason.

    Attributes
    ----------
    OPTIMAL
        The value is within `gap` of the bound.
    LIMIT
        A limit stopped the search. The result is the best so far, and its bound is valid.
    NO_AGREEMENT
        The problem has no solution. Every estimate is an outlier, and every number is NaN.
    """

    OPTIMAL = "optimal"
    LIMIT = "limit"
    NO_AGREEMENT = "no_agreement"

    def __repr__(self) -> str:
        return repr(self.value)


# Several times faster than calling Status.
STATUS_BY_VALUE = {status.value: status for status in Status}


@dataclass(slots=True, eq=False, repr=False)
class Fusion:
    """One fused estimate of d coordinates from n estimates.

    Attributes
    ----------
    x : (d,) array
        The centre of `box`; for Posterior, mean and MaxMixture, the optimiser. In raw units, and
        NaN where no inlier observes a coordinate, or where the inliers do not determine it.
    centroid : (d,) array
        The mean of the inliers' chosen modes, per coordinate. It has less noise than `x`.
    choice, inliers : (n,) arrays
        The row of each estimate's chosen mode, -1 for an outlier; and the matching mask.
    box : (2, d) array
        The lower and upper corner of the chosen modes' bounding box. On a periodic coordinate, the
        lower is in [0, period) and the upper may exceed the period.
    radius : float
        Half the box's longest edge, in scaled units.
    support : (d,) array
        The number of inliers that observe each coordinate.
    value, bound : float
        The objective's value, and a proved bound on the optimal value.
    nodes : int
        The number of search nodes.
    optimal : bool
        Whether `value` is proved to be within `gap` of the optimum.
    status : Status
    message : str
        One sentence that explains `status`. Programs should read ``report.termination``.
    report : SolveReport
        Why the search ended, its method, and its cost per phase.
    dims, scale, period, gap, objective
        The problem's settings. `scale` and `period` are (d,) arrays or None; an infinite period
        does not wrap.
    rank : int
        The index in the list from `fuse_top`; 0 for the best solution.

    Notes
    -----
    If an estimate has a model, `centroid` is `x`, `box` is `x` plus and minus one standard
    deviation, `radius` is the inliers' largest Mahalanobis distance, and `support` counts the
    inliers whose model reads a coordinate.
    """

    x: Floats
    centroid: Floats
    choice: Integers
    inliers: NDArray[np.bool_]
    box: Floats
    radius: float
    support: Integers
    value: float
    bound: float
    nodes: int
    optimal: bool
    status: Status
    message: str
    _report_record: bytes
    _fit: Floats | None
    dims: Dims
    scale: Floats | None
    period: Floats | None
    gap: float
    objective: ObjectiveLike
    _constraints: Constraints | None
    rank: int = 0

    @property
    def report(self) -> SolveReport:
        """Why the search ended, its method, and its cost per phase."""
        return decode_report(self._report_record)

    @property
    def cov(self) -> Floats:
        """Under `MaxMixture`, the (d, d) covariance of `x`, with an infinite variance for NaN."""
        return self._get_fit_rows()[1:]

    def get_fit_point(self) -> Floats:
        """Return, under `MaxMixture`, `x` with values in place of NaN that attain `value`."""
        point: Floats = self._get_fit_rows()[0]
        return point

    def _get_fit_rows(self) -> Floats:
        fit = self._fit
        if fit is None and isinstance(self.objective, MaxMixture):  # There is no solution.
            fit = np.vstack([self.x, np.diag(np.full(len(self.x), np.inf))])
        return get_fit_rows(fit, self.objective)

    def gaussian(self, sigma: float | None = None) -> tuple[Floats, Floats]:
        """Return this result as a measurement for a Kalman filter.

        Each inlier's mode is treated as an independent measurement, so the mean is `centroid` and a
        coordinate's variance is ``(sigma * scale)**2 / support``. This describes one solution;
        `fuse_top` finds the alternatives. Under `MaxMixture`, the result is `x` and `cov`: the
        Laplace approximation, which includes the prior.

        Parameters
        ----------
        sigma : float, optional
            The standard deviation of one mode, in scaled units. The default is the larger of
            `radius` and the noise that the objective's `sigma` or `tolerance` implies.

        Returns
        -------
        mean : (d,) array
            In raw units; NaN where no inlier observes a coordinate.
        cov : (d, d) array
            Diagonal, and infinite where the mean is NaN.

        Raises
        ------
        ValueError
            If `sigma` is not positive and finite, if its default is 0, or if it is given under
            `MaxMixture`.
        """
        if isinstance(self.objective, MaxMixture):
            if sigma is not None:
                raise ValueError(
                    "sigma does not apply to MaxMixture, whose estimates give the noise"
                )
            return self.x.copy(), self.cov.copy()
        if sigma is None:
            sigma = float(np.fmax(self.radius, self._compute_objective_sigma()))
            if sigma == 0 and self.inliers.any():
                raise ValueError("radius is 0, which gives no estimate of the noise: pass sigma")
        elif not 0 < sigma < np.inf:
            raise ValueError(f"sigma must be positive and finite, got {sigma}")
        raw_sigma = sigma * (1.0 if self.scale is None else self.scale)
        variance = np.full(len(self.dims), np.inf)
        np.divide(np.square(raw_sigma), self.support, out=variance, where=self.support > 0)
        return self.centroid.copy(), np.diag(variance)

    def _compute_objective_sigma(self) -> float:
        match self.objective:
            case Mixture(sigma=sigma) | Posterior(sigma=sigma):
                return float(np.sqrt(2) * sigma)  # The standard deviation of a Laplace kernel.
            case Consensus(tolerance=tolerance):
                return float(tolerance / np.sqrt(3))  # That of a uniform error.
            case _:
                return 0.0

    def __repr__(self) -> str:
        def format_array(values: NDArray[Any]) -> str:
            return np.array2string(values, precision=6, threshold=24, prefix=" " * 11)

        lines = [f"Fusion({self.objective!r}): {self.message}"]
        if self.status != Status.NO_AGREEMENT:
            if isinstance(self.dims[0], str):
                lines.append(f"  dims     {format_array(np.array(self.dims))}")
            lines += [
                f"  x        {format_array(self.x)}",
                f"  radius   {self.radius:.6g}",
                f"  value    {self.value:.6g} (bound {self.bound:.6g})",
                f"  inliers  {self.inliers.sum()} of {len(self.inliers)}",
                f"  choice   {format_array(self.choice)}",
            ]
        return "\n".join(lines)


def get_fit_rows(fit: Floats | None, objective: ObjectiveLike) -> Floats:
    """Return `fit`, whose rows are the point and then the covariance, if `objective` has one."""
    if fit is None or not isinstance(objective, MaxMixture):
        raise AttributeError(f"only MaxMixture has a fit and a cov, not {objective!r}")
    return fit


def build_fusion(
    solution: Solution,
    objective: ObjectiveLike,
    constraints: Constraints | None = None,
    rank: int = 0,
    result_type: type[Fusion] = Fusion,
) -> Any:
    """Convert the core's `solution`. Passing keywords would add 10% to the smallest call."""
    status = solution.status
    return result_type(
        solution.x,
        solution.centroid,
        solution.choice,
        solution.inliers,
        solution.box,
        solution.radius,
        solution.support,
        solution.value,
        solution.bound,
        solution.nodes,
        status == "optimal",
        STATUS_BY_VALUE[status],
        solution.message,
        solution.report,
        solution.fit,
        solution.dims,
        solution.scale,
        solution.period,
        solution.gap,
        objective,
        constraints,
        rank,
    )


def is_at_work_limit(result: Fusion) -> bool:
    """Return whether the default work limit stopped the search for `result`."""
    return result.status is Status.LIMIT and result.report.termination is Termination.WORK_LIMIT
