"""Robust statistics and filters. They avoid SciPy, whose import dominates a short run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Floats


def compute_quantiles(values: Floats, fractions: Sequence[float], axis: int = 0) -> list[Floats]:
    """Return ``np.nanquantile(values, fraction, axis, method="midpoint")`` for each fraction.

    This is several times faster on short axes, and gives NaN with no warning for an all-NaN slice.
    """
    # Sorting is fastest along a contiguous axis.
    ordered = np.moveaxis(values, axis, -1).copy()
    ordered.sort()
    shape, length = ordered.shape[:-1], ordered.shape[-1]
    if not length:
        return [np.full(shape, np.nan, values.dtype) for _ in fractions]
    last = np.maximum(length - 1 - np.isnan(values).sum(axis), 0)
    starts = np.arange(0, ordered.size, length).reshape(shape)
    quantiles = []
    for fraction in fractions:
        position = fraction * last
        lower, upper = (
            starts + to_integer(position).astype(np.intp) for to_integer in (np.floor, np.ceil)
        )
        quantiles.append((ordered.take(lower) + ordered.take(upper)) / 2)
    return quantiles


def compute_median(values: Floats, axis: int = 0) -> Floats:
    """Return the 0.5 quantile along `axis`, as `compute_quantiles` does."""
    return compute_quantiles(values, [0.5], axis)[0]


def filter_rank(values: NDArray[Any], rank: int, window: int) -> NDArray[Any]:
    """Return the value of 0-based `rank` in each `window` of 1-D `values`, with reflection."""
    padded = np.pad(values, (window // 2, (window - 1) // 2), mode="reflect")
    return np.sort(sliding_window_view(padded, window), axis=1)[:, rank]


def fit_isotonic(values: Floats, weights: Floats) -> Floats:
    """Return the non-decreasing least-squares fit to a few `values` with positive `weights`."""
    is_inside = np.triu(np.ones((len(values), len(values)), bool))
    totals, masses = (np.cumsum(is_inside * terms, 1) for terms in (values * weights, weights))
    means = np.divide(totals, masses, out=np.full(totals.shape, np.nan), where=is_inside)
    # The fit at k is the maximum over i <= k of the minimum over j >= k of the mean of i to j.
    minima = np.fmin.accumulate(means[:, ::-1], 1)[:, ::-1]
    fit: Floats = np.where(is_inside, minima, -np.inf).max(0)
    return fit
