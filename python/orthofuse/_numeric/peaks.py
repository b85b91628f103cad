"""Local maxima of score maps, and sub-pixel fits of their positions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from orthofuse._numeric.arrays import Indices

type Scores = NDArray[np.floating[Any]]
#: The map, row and column indices of n peaks. It indexes a (maps, rows, columns) array.
type PeakIndices = tuple[Indices, ...]

# Added to each second difference, in score units, so that a flat peak has a finite covariance.
_CURVATURE_REGULARISER = 1e-3
# Limit on the normalised cross term, which keeps the curvature matrix positive definite.
_MAX_CURVATURE_CORRELATION = 0.95


def find_local_maxima(
    scores: Scores, min_score: float | Scores, *, radius: int = 1, include_border: bool = False
) -> PeakIndices:
    """Find the cells that no cell within `radius` rows and columns exceeds.

    Parameters
    ----------
    scores : (maps, rows, columns) array
        Independent score maps, without NaN.
    min_score : float or (maps, 1, 1) array
        Lower maxima are dropped.
    radius : int
        Half size of the neighbourhood in cells, at least 1.
    include_border : bool
        Whether a cell less than `radius` from the border can be a maximum.

    Returns
    -------
    map_index, row, column : (n,) arrays
        In C order. Every cell of a plateau is included; see `merge_plateaus`.
    """
    row_radius, column_radius = (min(radius, length) for length in scores.shape[1:])
    if include_border:
        padding = ((0, 0), (row_radius, row_radius), (column_radius, column_radius))
        scores = np.pad(scores, padding, constant_values=-np.inf)
    is_peak = scores >= min_score
    is_peak[:, :row_radius] = is_peak[:, -row_radius:] = False
    is_peak[:, :, :column_radius] = is_peak[:, :, -column_radius:] = False
    cells = np.flatnonzero(is_peak)

    # The maps are filtered as one flat array. Only border cells mix with other rows or maps.
    values, row_stride = scores.ravel(), scores.shape[2]
    maxima = _compute_sliding_maximum(values, 2 * column_radius + 1, 1)
    maxima = _compute_sliding_maximum(maxima, 2 * row_radius + 1, row_stride)
    cells = cells[values[cells] >= maxima[cells - (row_radius * row_stride + column_radius)]]
    map_index, row, column = np.unravel_index(cells, scores.shape)
    if include_border:
        return map_index, row - row_radius, column - column_radius
    return map_index, row, column


def _compute_sliding_maximum(values: Scores, length: int, stride: int) -> Scores:
    """Return max(values[i], values[i + stride], ...) over `length` terms, in log(length) passes."""
    covered = 1
    while (step := min(covered, length - covered)) > 0:
        values = np.maximum(values[: -step * stride], values[step * stride :])
        covered += step
    return values


def merge_plateaus(peaks: PeakIndices, shape: tuple[int, ...]) -> tuple[PeakIndices, Scores]:
    """Reduce each 8-connected group of maxima to the cell nearest its centroid.

    Parameters
    ----------
    peaks : tuple of (n,) arrays
        The result of `find_local_maxima`.
    shape : (maps, rows, columns)
        The shape of the scores.

    Returns
    -------
    peaks : tuple of (m,) arrays
    offsets : (m, 2) array
        From each cell to its plateau's centroid, as (x, y) in cells.
    """
    is_peak, structure = np.zeros(shape, bool), np.zeros((3, 3, 3), bool)
    is_peak[peaks] = structure[1] = True
    labels = ndimage.label(is_peak, structure)[0][peaks] - 1
    sizes = np.bincount(labels)
    offsets = np.column_stack(
        [(np.bincount(labels, index) / sizes)[labels] - index for index in (peaks[2], peaks[1])]
    )
    order = np.lexsort([np.hypot(*offsets.T), labels])
    nearest = order[np.diff(labels[order], prepend=-1) > 0]
    return tuple(index[nearest] for index in peaks), offsets[nearest]


def select_highest_peaks(map_index: Indices, heights: Scores, max_count: int) -> Indices:
    """Select the `max_count` highest peaks of each map.

    Parameters
    ----------
    map_index, heights : (n,) arrays
        The map and the score of each peak.
    max_count : int

    Returns
    -------
    (m,) array
        Indices into the peaks, by ascending map and then descending height. Ties keep their order.
    """
    order = np.lexsort([-heights, map_index])
    sorted_maps = map_index[order]
    return order[np.arange(len(order)) - np.searchsorted(sorted_maps, sorted_maps) < max_count]


def fit_peak_1d(samples: Scores, *, logarithmic: bool = False) -> Scores:
    """Locate the vertex of the parabola through three equally spaced samples.

    Parameters
    ----------
    samples : (3, ...) array
        The values before, at and after each peak.
    logarithmic : bool
        Fit the logarithms, which is exact for a Gaussian, wherever all three values are positive.

    Returns
    -------
    (...) array
        The offset from the middle sample, in samples, clipped to [-1, 1].
    """
    if logarithmic:
        samples = samples.astype(np.float64)
        np.log(samples, out=samples, where=(samples > 0).all(axis=0))
    before, peak, after = samples
    offsets = (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-30)
    return np.asarray(offsets.clip(-1, 1))


def fit_peak_2d(scores: Scores, peaks: PeakIndices) -> tuple[Scores, Scores]:
    """Fit a quadratic to the 3 x 3 neighbourhood of each local maximum.

    Parameters
    ----------
    scores : (maps, rows, columns) array
    peaks : tuple of (n,) arrays
        Local maxima that are not on the border.

    Returns
    -------
    offsets : (n, 2) array
        The vertex relative to the cell, as (x, y) in cells, each clipped to [-1, 1].
    curvatures : (n, 2, 2) array
        The negated Hessian in (x, y), regularised to be positive definite.
    """
    map_index, row, column = peaks
    row_offset, column_offset = np.divmod(np.arange(9)[:, None], 3)
    neighbours = scores[map_index, row + (row_offset - 1), column + (column_offset - 1)]
    nw, n, ne, w, centre, e, sw, s, se = neighbours.astype(np.float64)
    xx = 2 * centre - w - e + _CURVATURE_REGULARISER
    yy = 2 * centre - n - s + _CURVATURE_REGULARISER
    max_xy = _MAX_CURVATURE_CORRELATION * np.sqrt(xx * yy)
    xy = np.clip((ne + sw - nw - se) / 4, -max_xy, max_xy)
    curvatures = np.column_stack([xx, xy, xy, yy]).reshape(-1, 2, 2)
    gradients = np.column_stack([e - w, s - n]) / 2
    return np.linalg.solve(curvatures, gradients[..., None])[..., 0].clip(-1, 1), curvatures
