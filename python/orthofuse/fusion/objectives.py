"""The objectives, which define the most consistent choice of modes.

An estimate's error at x is the distance to its nearest mode, and distance is the largest
|difference| / scale. Three objectives have no parameter and are given by name:

- ``"max"`` minimises the largest error (Eq. 3.2);
- ``"median"`` minimises the ceil(n/2)-th smallest error (Eq. 3.3); of two estimates, both count;
- ``"mean"`` minimises the average error (Eq. 3.1).
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from orthofuse import _core


class _Objective:
    __slots__ = ()
    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        _core.check_objective(self)


@dataclass(frozen=True, slots=True)
class Quorum(_Objective):
    """Minimise the `k`-th smallest error, so that the other estimates may be outliers.

    Parameters
    ----------
    k : int
        The minimum number of inliers, from 1 to the number of estimates.

    Raises
    ------
    ValueError, TypeError
        If `k` is not a positive integer.
    """

    _kind = "quorum"
    k: int


@dataclass(frozen=True, slots=True)
class Consensus(_Objective):
    """Maximise the number of estimates within `tolerance` of x, then their total log weight.

    Parameters
    ----------
    tolerance : float
        The largest error of an inlier, in scaled units.

    Raises
    ------
    ValueError, TypeError
        If `tolerance` is not a finite number of at least 0.
    """

    _kind = "consensus"
    tolerance: float


@dataclass(frozen=True, slots=True)
class Mixture(_Objective):
    """Maximise, over boxes V, ``sum_i log(mass_i(V) exp(-width(V) / (2 sigma)) + background)``.

    Parameters
    ----------
    sigma : float
        The typical error of a true mode, in scaled units.
    background : float, optional
        The weight of matching no mode. The default is 1e-3 of the largest weight; 0 gives Eq. 4.7.

    Raises
    ------
    ValueError, TypeError
        If `sigma` is not positive, `background` is negative, or either is not a finite number.
    """

    _kind = "mixture"
    sigma: float
    background: float | None = None


@dataclass(frozen=True, slots=True)
class Posterior(_Objective):
    """Maximise, over x, ``sum_i log(sum_j w_ij exp(-distance(x, y_ij) / sigma) + background)``.

    Parameters
    ----------
    sigma : float
        The typical error of a true mode, in scaled units.
    background : float, optional
        The weight of matching no mode. The default is 1e-3 of the largest weight; 0 gives Eq. 4.6.

    Raises
    ------
    ValueError, TypeError
        If `sigma` is not positive, `background` is negative, or either is not a finite number.
    """

    _kind = "posterior"
    sigma: float
    background: float | None = None


@dataclass(frozen=True, slots=True)
class MaxMixture(_Objective):
    """Maximise, over x, ``log prior + sum_i log max(background, max_j w_ij exp(-r_ij(x)^2 / 2))``.

    This is truncated least squares with weights, where ``r_ij`` is the Mahalanobis length of a
    mode's residual. It is the one objective that takes models, noise, a prior and bounds.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation of an estimate that has neither ``sigma`` nor ``cov``. It is in
        scaled units, or in those of the residual if the estimate has a model.
    background : float, optional
        The weight of matching no mode. The default is 1e-3 of the largest weight, so that an inlier
        of that weight is within 3.7 standard deviations. With 0, every estimate is an inlier.

    Raises
    ------
    ValueError, TypeError
        If `sigma` is not positive, `background` is negative, or either is not a finite number.
    """

    _kind = "max_mixture"
    sigma: float | None = None
    background: float | None = None


type ObjectiveLike = (
    Literal["max", "median", "mean"] | Quorum | Consensus | Mixture | Posterior | MaxMixture
)


def check_quorum(objective: ObjectiveLike, source_count: int) -> None:
    """Raise ValueError if `objective` is a quorum that `source_count` sources can never reach."""
    if isinstance(objective, Quorum) and objective.k > source_count:
        raise ValueError(f"a quorum of {objective.k} is more than the {source_count} sources")
