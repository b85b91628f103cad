"""A prior and bounds, matched to a problem's coordinates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from orthofuse import _core
from orthofuse._core import Estimate
from orthofuse._labels import Dims, convert_to_dict, get_axes
from orthofuse._validation import Floats, Integers, convert_to_floats


class HasMoments(Protocol):
    """Any object with a mean and a covariance."""

    @property
    def mean(self) -> Any: ...
    @property
    def cov(self) -> Any: ...


type PriorLike = HasMoments | tuple[ArrayLike, ArrayLike] | None
type BoundsLike = tuple[ArrayLike | Mapping[Any, float], ArrayLike | Mapping[Any, float]] | None


@dataclass(frozen=True, slots=True, eq=False)
class Constraints:
    """Arrays over all d coordinates. The binding reads these attributes by name."""

    prior_mean: Floats | None
    # (d, d), with an infinite variance for a coordinate that has no prior.
    prior_cov: Floats | None
    # (d, 2)
    bounds: Floats | None

    @classmethod
    def from_arguments(cls, dims: Dims, prior: PriorLike, bounds: BoundsLike) -> Self:
        """Match by label where there are labels, and otherwise by index.

        If `dims` are indices, the prior may have further coordinates, which `bounds` may omit.
        """
        if prior is None:
            return cls(None, None, None if bounds is None else _convert_bounds(dims, dims, bounds))
        mean, cov = _convert_prior(dims, prior)
        if bounds is None:
            return cls(mean, cov, None)
        prior_dims = tuple(range(len(mean))) if len(mean) > len(dims) else dims
        box = _convert_bounds(dims, prior_dims, bounds)
        if len(box) > len(mean):
            raise ValueError(f"bounds has {len(box)} coordinates, but prior has {len(mean)}")
        padding = np.tile([-np.inf, np.inf], (len(mean) - len(box), 1))
        return cls(mean, cov, np.vstack([box, padding]))

    def count_coordinates(self) -> int:
        return max(len(array) for array in (self.prior_mean, self.bounds) if array is not None)

    def select_coordinates(self, indices: Integers) -> Self:
        mean, cov, bounds = self.prior_mean, self.prior_cov, self.bounds
        return type(self)(
            None if mean is None else mean[indices],
            None if cov is None else cov[np.ix_(indices, indices)],
            None if bounds is None else bounds[indices],
        )


def resolve_constraints(
    estimates: Iterable[Estimate], dimension_count: int | None, prior: PriorLike, bounds: BoundsLike
) -> tuple[list[Estimate], int | None, Constraints]:
    """Return `estimates` as a list, the number of coordinates, and the constraints."""
    estimates = list(estimates)
    dims = _core.resolve_estimates(estimates, (None, None, dimension_count)).dims
    constraints = Constraints.from_arguments(dims, prior, bounds)
    return estimates, dimension_count or constraints.count_coordinates(), constraints


def _has_names(dims: Dims) -> bool:
    return any(isinstance(dim, str) for dim in dims[:1])


def _check_length(parameter: str, dims: Dims, shape: tuple[int, ...]) -> None:
    if len(shape) != 1 or shape[0] < len(dims) or (shape[0] > len(dims) and _has_names(dims)):
        raise ValueError(
            f"{parameter} must have a value for each of the {len(dims)} coordinates, "
            f"got the shape {shape}"
        )


def _convert_prior(dims: Dims, prior: Any) -> tuple[Floats, Floats]:
    match prior:
        case object(mean=raw_mean, cov=raw_cov) if not callable(raw_mean):
            pass
        case (raw_mean, raw_cov):
            pass
        case _:
            raise TypeError(f"prior must have mean and cov, or be a pair of them, got {prior!r}")
    mean = np.atleast_1d(convert_to_floats(raw_mean, "prior.mean").squeeze())
    labels = getattr(prior, "labels", None)
    if (axes := get_axes(raw_mean)) and axes[0].labels is not None:
        labels = list(axes[0].labels)
    cov = convert_to_floats(raw_cov, "prior.cov")
    if cov.shape in ((), mean.shape):
        cov = np.diag(np.broadcast_to(cov, mean.shape))
    if cov.shape != mean.shape * 2:
        raise ValueError(f"prior.cov must have shape {mean.shape * 2}, got {cov.shape}")
    if labels is None or not _has_names(dims):
        _check_length("prior.mean", dims, mean.shape)
        return mean.copy(), cov.copy()

    if missing_dims := [dim for dim in dims if dim not in labels]:
        raise ValueError(f"prior has the labels {list(labels)}, which lack {missing_dims[0]!r}")
    mean_indices = [list(labels).index(dim) for dim in dims]
    cov_labels = [labels if axis.labels is None else axis.labels for axis in get_axes(raw_cov)]
    cov_labels = (cov_labels * 2)[:2] or [labels, labels]
    cov_indices = [[list(axis).index(dim) for dim in dims] for axis in cov_labels]
    return mean[mean_indices], cov[np.ix_(*cov_indices)]


def _convert_bounds(observed_dims: Dims, dims: Dims, bounds: Any) -> Floats:
    if isinstance(bounds, Mapping) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise TypeError(f"bounds must be a pair (lower, upper), got {bounds!r}")
    corners = []
    for corner, default in zip(bounds, (-np.inf, np.inf), strict=True):
        if (values := convert_to_dict(corner, "bounds")) is not None:
            if unknown_dims := [dim for dim in values if dim not in dims]:
                raise ValueError(f"bounds names {unknown_dims[0]!r}, which is not a coordinate")
            corner = [values.get(dim, default) for dim in dims]
        corners.append(convert_to_floats(default if corner is None else corner, "bounds"))
    length = max((corner.size for corner in corners if corner.ndim), default=len(dims))
    lower, upper = (corner if corner.ndim else np.full(length, corner) for corner in corners)
    if lower.shape != upper.shape:
        raise ValueError(f"bounds has corners of the shapes {lower.shape} and {upper.shape}")
    _check_length("each corner of bounds", observed_dims, lower.shape)
    return np.column_stack([lower, upper])
