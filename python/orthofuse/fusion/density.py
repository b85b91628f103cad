"""Infinity Mixtures and their product (section 4.2 of Xu, Yuan and Wu), evaluated in logarithms."""

import math
from collections.abc import Iterable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import Estimate, resolve_estimates
from orthofuse._labels import Dims, find_columns, get_axes, get_coordinate_labels
from orthofuse._validation import Floats, convert_to_floats
from orthofuse.fusion.objectives import Mixture
from orthofuse.fusion.single import PerCoordinate

# Points are evaluated in blocks of this many point-to-mode distances, which fit in the L2 cache.
_BLOCK_DISTANCES = 2**15
# The default background as a fraction of the largest weight, as in `Mixture`.
_DEFAULT_BACKGROUND_RATIO = 1e-3


class InfinityMixture:
    """The density of one estimate (Eq. 4.3 and 4.4), which integrates to 1.

    ``p(x) = sum_j p_j C exp(-max|(x - y_j) / scale| / sigma)``, where the priors ``p_j`` are the
    weights over their sum and ``C = 1 / ((2 sigma)^h h! prod(scale))`` for h coordinates.

    Parameters
    ----------
    estimate : Estimate
    sigma : float
        The kernel's bandwidth, in scaled units.
    scale : number, sequence or mapping, optional
        As for `fuse`.

    Attributes
    ----------
    dims : tuple
        The coordinates of a point, which are the estimate's.
    log_constant : float
        log C.

    Raises
    ------
    ValueError, TypeError
        If `estimate` has no modes, or `sigma` or `scale` is invalid.
    """

    def __init__(self, estimate: Estimate, sigma: float, scale: PerCoordinate = None) -> None:
        self.sigma = Mixture(sigma).sigma
        _, all_scales, (indices,) = _resolve_scale([estimate], scale)
        self.dims, self._scale = estimate.dims, all_scales[indices]
        modes, log_weights = estimate.modes, estimate.log_weights
        is_mode = ~np.isnan(modes).all(axis=1)
        if not is_mode.any():
            raise ValueError("estimate has no modes, and so no density")
        self._columns = np.ascontiguousarray(modes[is_mode].T)
        self._log_weights = np.zeros(is_mode.sum()) if log_weights is None else log_weights[is_mode]
        self._log_total = float(_compute_log_sum_exp(self._log_weights))
        self._is_required = estimate.required
        dimension_count = len(self.dims)
        log_volume = dimension_count * (math.log(2) + math.log(self.sigma))
        log_volume += math.lgamma(dimension_count + 1)
        self.log_constant = -float(log_volume + np.log(self._scale).sum())

    def logpdf(self, points: ArrayLike) -> Floats:
        """Return the log density.

        Parameters
        ----------
        points : array_like, shape (..., h)
            In raw units. Another shape raises ValueError.

        Returns
        -------
        array, shape (...)
        """
        log_sums = self._compute_log_kernel_sums(_convert_points(points, self.dims, "points"))
        return log_sums - self._log_total + self.log_constant

    def _compute_log_kernel_sums(self, points: Floats) -> Floats:
        """Return log sum_j w_j exp(-distance / sigma), with the weights as given."""
        rows = points.reshape(-1, len(self.dims))
        log_sums = np.empty(len(rows))
        block_length = max(1, _BLOCK_DISTANCES // len(self._log_weights))
        for start in range(0, len(rows), block_length):
            block = rows[start : start + block_length]
            distances = np.zeros((len(block), len(self._log_weights)))
            for values, column, unit in zip(block.T, self._columns, self._scale, strict=True):
                differences = np.abs(values[:, None] - column)
                np.maximum(
                    distances, differences if unit == 1 else differences / unit, out=distances
                )
            with np.errstate(over="ignore"):
                log_terms = self._log_weights - distances / self.sigma
            log_sums[start : start + block_length] = _compute_log_sum_exp(log_terms)
        return log_sums.reshape(points.shape[:-1])

    def _compute_log_mass(self, lower: Floats, upper: Floats) -> float:
        """Return the logarithm of the total weight inside a box."""
        is_inside = ((lower <= self._columns.T) & (upper >= self._columns.T)).all(axis=1)
        return float(_compute_log_sum_exp(np.where(is_inside, self._log_weights, -np.inf)))


class ProductOfExperts:
    """The product of the estimates' Infinity Mixtures (Eq. 4.5), and its bounds on a box.

    Each expert is normalised. Their product is not, since its constant has no closed form: it
    integrates to the likelihood that all the estimates observe one point.

    In the methods, `points` and `box` are in raw units, and a wrong shape raises ValueError. `box`
    has the lower corner first, as in `Fusion`.

    Parameters
    ----------
    estimates : iterable of Estimate
        Those with no modes are ignored.
    sigma : float
        The kernels' bandwidth, in scaled units.
    scale : number, sequence or mapping, optional
        As for `fuse`.

    Attributes
    ----------
    dims : tuple
        The coordinates of a point, as in ``Fusion.dims``.
    experts : list of InfinityMixture

    Raises
    ------
    ValueError, TypeError
        If no estimate has modes, or `sigma` or `scale` is invalid.
    """

    def __init__(
        self, estimates: Iterable[Estimate], sigma: float, scale: PerCoordinate = None
    ) -> None:
        estimates = list(estimates)
        self.dims, self._scale, all_indices = _resolve_scale(estimates, scale)
        self.experts, self._expert_indices = [], []
        for estimate, indices in zip(estimates, all_indices, strict=True):
            if not np.isnan(estimate.modes).all():
                units = dict(zip(estimate.dims, self._scale[indices].tolist(), strict=True))
                self.experts.append(InfinityMixture(estimate, sigma, units))
                self._expert_indices.append(indices)
        if not self.experts:
            raise ValueError("no estimate has modes")
        self.sigma = self.experts[0].sigma
        self._log_total = sum(expert._log_total for expert in self.experts)
        self._log_constant = sum(expert.log_constant for expert in self.experts)

    def logpdf(self, points: ArrayLike) -> Floats:
        """Return the sum of the experts' log densities at `points`.

        Parameters
        ----------
        points : array_like, shape (..., d)

        Returns
        -------
        array, shape (...)
        """
        return self.posterior_value(points, background=0) - self._log_total + self._log_constant

    def f_plus(self, box: ArrayLike) -> float:
        """Return the sum of the logarithms of the prior mass that each expert has in `box`.

        Parameters
        ----------
        box : array_like, shape (2, d)

        Returns
        -------
        float
        """
        return float(self._compute_log_masses(box).sum() - self._log_total)

    def f_minus(self, box: ArrayLike) -> float:
        """Return `f_plus` minus ``n width / (2 sigma)``, as if all modes were on the boundary.

        Parameters
        ----------
        box : array_like, shape (2, d)

        Returns
        -------
        float
        """
        return self.f_plus(box) - len(self.experts) * self._compute_width_penalty(box)

    def lower_bound(self, box: ArrayLike) -> float:
        """Return L(V) of Eq. 4.7 with its constants, which is at most `logpdf` at the centre.

        Parameters
        ----------
        box : array_like, shape (2, d)

        Returns
        -------
        float
        """
        return self.f_minus(box) + self._log_constant

    def mixture_value(self, box: ArrayLike, background: float | None = None) -> float:
        """Return the value of ``Mixture(sigma, background)``, with the weights as given.

        It is -inf if a required estimate's term in `box` is below the background.

        Parameters
        ----------
        box : array_like, shape (2, d)
        background : float, optional
            As for `Mixture`.

        Returns
        -------
        float
        """
        log_terms = self._compute_log_masses(box) - self._compute_width_penalty(box)
        log_background = self._compute_log_background(background)
        if (log_terms < log_background)[[expert._is_required for expert in self.experts]].any():
            return -math.inf
        return float(np.logaddexp(log_terms, log_background).sum())

    def posterior_value(self, points: ArrayLike, background: float | None = None) -> Floats:
        """Return the value of ``Posterior(sigma, background)``, with the weights as given.

        A required estimate has no background term.

        Parameters
        ----------
        points : array_like, shape (..., d)
        background : float, optional
            As for `Posterior`.

        Returns
        -------
        array, shape (...)
        """
        points = _convert_points(points, self.dims, "points")
        log_background = self._compute_log_background(background)
        total = np.zeros(points.shape[:-1])
        for expert, indices in zip(self.experts, self._expert_indices, strict=True):
            log_sums = expert._compute_log_kernel_sums(points[..., indices])
            with np.errstate(invalid="ignore"):
                total += log_sums if expert._is_required else np.logaddexp(log_sums, log_background)
        return cast(Floats, total[()])  # A scalar for one point.

    def _compute_log_background(self, background: float | None) -> float:
        if Mixture(self.sigma, background).background is None:
            max_log_weight = max(float(expert._log_weights.max()) for expert in self.experts)
            return max_log_weight + math.log(_DEFAULT_BACKGROUND_RATIO)
        return math.log(background) if background else -math.inf

    def _convert_box(self, box: ArrayLike) -> Floats:
        corners = _convert_points(box, self.dims, "box")
        if corners.shape[:-1] != (2,):
            raise ValueError(f"box must have shape {(2, len(self.dims))}, got {corners.shape}")
        if (corners[0] > corners[1]).any():
            raise ValueError(f"box must give its lower corner first, got {corners.tolist()}")
        return corners

    def _compute_log_masses(self, box: ArrayLike) -> Floats:
        corners = self._convert_box(box)
        experts = zip(self.experts, self._expert_indices, strict=True)
        return np.array([expert._compute_log_mass(*corners[:, dims]) for expert, dims in experts])

    def _compute_width_penalty(self, box: ArrayLike) -> float:
        lower, upper = self._convert_box(box)
        return float(np.fmax.reduce((upper - lower) / self._scale, initial=0)) / 2 / self.sigma


def _resolve_scale(
    estimates: list[Estimate], scale: PerCoordinate
) -> tuple[Dims, Floats, list[list[int]]]:
    """Return the coordinates, their units, and each estimate's indices into them."""
    resolved = resolve_estimates(estimates, (scale, None, None))
    for index, estimate in enumerate(estimates):
        if estimate.model is not None or estimate.sigma is not None:
            raise ValueError(f"estimate {index}: a model, sigma or cov applies only to MaxMixture")
    units = np.ones(len(resolved.dims)) if resolved.scale is None else resolved.scale
    return resolved.dims, units, resolved.indices


def _convert_points(points: ArrayLike, dims: Dims, parameter: str) -> Floats:
    """Return an array of shape (..., d). A labelled last axis is matched to `dims`."""
    array, axes = convert_to_floats(points, parameter), get_axes(points)
    if axes and (columns := find_columns(get_coordinate_labels(axes[-1]), dims, parameter)):
        return array[..., columns]
    if array.shape[-1:] != (len(dims),):
        raise ValueError(f"{parameter} must have shape (..., {len(dims)}), got {array.shape}")
    return array


def _compute_log_sum_exp(logs: Floats) -> Floats:
    """Reduce the last axis. Importing SciPy's function would slow the import of this package."""
    largest = logs.max(axis=-1, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    with np.errstate(divide="ignore"):
        log_sums: Floats = np.log(np.exp(logs - shift).sum(axis=-1)) + shift[..., 0]
    return log_sums
