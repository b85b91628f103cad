"""Statistics that test whether the covariances of partial results are calibrated."""

# `inspect.signature` evaluates deferred annotations, and matplotlib is imported only on use.
from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from orthofuse._core import compute_qr_factor, compute_squared_norm, solve_transposed
from orthofuse._validation import require_extra
from orthofuse.cues._labels import check_label_order
from orthofuse.cues._linalg import Array, compute_psd_root
from orthofuse.cues._validation import convert_to_array, zip_arguments
from orthofuse.cues.gaussian import GaussianLike, convert_to_gaussian, convert_to_state

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Whitening:
    """Coordinates in which an estimate is N(0, I), within the range of its covariance."""

    def __init__(self, estimate: GaussianLike) -> None:
        gaussian = convert_to_gaussian(estimate, "estimate")
        self.mean, self.labels = gaussian.mean, gaussian.labels
        self.rows, self.pivots = compute_psd_root(gaussian.cov, "cov")
        self.rank = len(self.rows)

    def sum_squared_distances(self, offsets: Array) -> float:
        """Sum the columns' squared Mahalanobis lengths, which are infinite outside the range."""
        whitened = solve_transposed(self.rows[:, self.pivots], offsets[self.pivots])
        tolerance = 1e-6 * np.abs(offsets).max(initial=0.0) + 1e-12 * np.abs(self.mean).max()
        if self.rank < len(offsets) and np.abs(self.rows.T @ whitened - offsets).max() > tolerance:
            return np.inf
        return compute_squared_norm(whitened.ravel())

    def compute_nees(self, x: ArrayLike) -> float:
        point = convert_to_state(x, "x", len(self.mean), self.labels)
        return self.sum_squared_distances((point - self.mean)[:, None])


def nees(estimate: GaussianLike, x: ArrayLike) -> float:
    """Return the normalised estimation error squared: the squared Mahalanobis distance of `x`.

    Parameters
    ----------
    estimate : Gaussian or Integration
    x : array_like, shape (n,)

    Returns
    -------
    float
        Its mean is n for a calibrated estimate. It is infinite outside a singular estimate's range.

    Raises
    ------
    ValueError
        If `x` is not finite, or its size or label order differs from the estimate's.
    """
    return _Whitening(estimate).compute_nees(x)


def coverage(
    estimates: Iterable[GaussianLike], points: Iterable[ArrayLike], level: float = 0.95
) -> float:
    """Return the fraction of the points that lie in their estimate's confidence ellipsoid.

    Any wide ellipsoid covers, so read the fraction together with the ellipsoids' size.

    Parameters
    ----------
    estimates : iterable of Gaussian or Integration
    points : iterable of array_like, shape (n,)
    level : float, default 0.95
        The probability of each ellipsoid.

    Raises
    ------
    ValueError
        If `level` is not in (0, 1), or the iterables are empty or differ in length.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level}")
    is_inside = []
    for estimate, point in zip_arguments(estimates=estimates, points=points):
        whitening = _Whitening(estimate)
        is_inside.append(whitening.compute_nees(point) <= chdtri(max(whitening.rank, 1), 1 - level))
    return float(np.mean(is_inside))


def cross_entropy(p: GaussianLike, q: GaussianLike) -> float:
    """Return ``-E_p[log q]`` in nats, which is small when `q` covers the mass of `p`.

    Parameters
    ----------
    p, q : Gaussian or Integration

    Raises
    ------
    ValueError
        If `p` and `q` differ in size or label order.
    """
    inner, outer = convert_to_gaussian(p, "p"), _Whitening(q)
    if len(inner.mean) != len(outer.mean):
        raise ValueError(
            f"p must have the {len(outer.mean)} coordinates of q, got {len(inner.mean)}"
        )
    if inner.labels and outer.labels:
        check_label_order(inner.labels, "p", outer.labels, "q")
    distance = outer.sum_squared_distances(np.column_stack((inner.root, inner.mean - outer.mean)))
    log_volume = np.log(np.abs(compute_qr_factor(outer.rows.T).diagonal())).sum()
    return float((distance + outer.rank * np.log(2 * np.pi)) / 2 + log_volume)


def containment(unfinished: Iterable[GaussianLike], finished: Iterable[GaussianLike]) -> Array:
    """Return the cross-entropies of DeCarlo's Figure 10.

    Parameters
    ----------
    unfinished, finished : iterable of Gaussian or Integration
        One of each per run.

    Returns
    -------
    ndarray, shape (runs, 2)
        In nats. Column 0 is the finished estimate under the unfinished one, and column 1 the
        reverse. The unfinished estimate contains the finished one where column 0 is much the
        smaller; both are large where they conflict.

    Raises
    ------
    ValueError
        If the iterables are empty or differ in length.
    """
    pairs = zip_arguments(unfinished=unfinished, finished=finished)
    return np.array([(cross_entropy(b, a), cross_entropy(a, b)) for a, b in pairs])


def plot_containment(
    entropies: ArrayLike, ax: Axes | None = None, *, label: str | None = None
) -> Axes:
    """Draw the result of `containment` as in Figure 10. It needs the ``plot`` extra.

    Points on the diagonal conflict, points above it are contained, and points near the origin are
    well centred.

    Parameters
    ----------
    entropies : array_like, shape (runs, 2)
    ax : matplotlib.axes.Axes, optional
        Pass the axes of an earlier call to compare strategies. The default is a new figure.
    label : str, optional
        The legend entry.

    Raises
    ------
    ValueError
        If `entropies` has another shape.
    """
    points = convert_to_array(entropies, "entropies")
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"entropies must have shape (runs, 2), got {points.shape}")
    if ax is None:
        with require_extra("plot"):
            import matplotlib.pyplot as plt
        ax = plt.subplots(layout="constrained")[1]
    # Differential entropies take either sign.
    ax.set(xscale="symlog", yscale="symlog")
    ax.set_xlabel("finished under unfinished (nats)")
    ax.set_ylabel("unfinished under finished (nats)")
    markers = ax.scatter(points[:, 0], points[:, 1], s=8, alpha=0.6, linewidths=0)
    if (finite := points[np.isfinite(points)]).size:
        ax.plot(*[[finite.min(), finite.max()]] * 2, color="0.6", linewidth=0.8, zorder=0)
    if label is not None:
        markers.set_label(label.replace("$", r"\$"))
        ax.legend()
    return ax
