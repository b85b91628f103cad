"""Local maxima against enumeration, and sub-pixel fits against analytic peaks."""

import numpy as np
import pytest

from orthofuse._numeric.peaks import (
    find_local_maxima,
    fit_peak_1d,
    fit_peak_2d,
    merge_plateaus,
    select_highest_peaks,
)


@pytest.mark.parametrize("include_border", [False, True])
@pytest.mark.parametrize("radius", [1, 2, 3, 10**9])
@pytest.mark.parametrize("shape", [(3, 9, 12), (2, 1, 7), (1, 2, 2), (2, 8, 1), (0, 4, 4)])
def test_local_maxima_equal_enumeration(shape, radius, include_border):
    scores = np.random.default_rng(0).integers(-5, 15, shape).astype(np.float32)
    min_scores = 3.0 * np.arange(shape[0]).reshape(-1, 1, 1)
    expected = []
    for index, row, column in np.ndindex(shape):
        rows, columns = (slice(max(i - radius, 0), i + radius + 1) for i in (row, column))
        neighbourhood = scores[index, rows, columns]
        is_eligible = include_border or neighbourhood.size == (2 * radius + 1) ** 2
        if is_eligible and scores[index, row, column] >= max(neighbourhood.max(), 3 * index):
            expected.append((index, row, column))
    peaks = find_local_maxima(scores, min_scores, radius=radius, include_border=include_border)
    assert list(zip(*peaks, strict=True)) == expected


def test_plateau_merges_to_its_centroid_within_one_map():
    scores = np.zeros((2, 6, 8))
    scores[0, 1:4, 2:6] = scores[1, 2, 3] = 1
    peaks, offsets = merge_plateaus(find_local_maxima(scores, 0.5), scores.shape)
    assert np.transpose(peaks).tolist() == [[0, 2, 3], [1, 2, 3]]
    assert offsets.tolist() == [[0.5, 0], [0, 0]]
    peaks, offsets = merge_plateaus(find_local_maxima(scores, 2), scores.shape)
    assert (len(peaks[0]), offsets.shape) == (0, (0, 2))


def test_highest_peaks_are_selected_per_map_with_stable_ties():
    map_index, heights = np.array([1, 0, 1, 1, 0, 1]), np.array([2.0, 1, 5, 2, 3, 1])
    assert select_highest_peaks(map_index, heights, 2).tolist() == [4, 1, 2, 0]


def test_1d_fit_is_exact_for_parabolas_and_gaussians():
    expected = np.linspace(-0.5, 0.5, 7)
    parabolas = -((np.array([[-1], [0], [1]]) - expected) ** 2)
    assert fit_peak_1d(parabolas) == pytest.approx(expected)
    assert fit_peak_1d(np.exp(parabolas), logarithmic=True) == pytest.approx(expected)
    assert fit_peak_1d(parabolas, logarithmic=True) == pytest.approx(expected)


def test_1d_fit_is_bounded_without_a_maximum():
    samples = np.array([[1, 1, 1], [0, 1, 2], [3, 1, 0]], np.float32).T
    assert fit_peak_1d(samples).tolist() == [0, 1, -1]


def test_2d_fit_recovers_vertex_and_curvature():
    curvature, vertex = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([3.3, 1.8])
    deltas = np.dstack(np.meshgrid(np.arange(7), np.arange(5))) - vertex
    scores = -0.5 * np.vecdot(deltas @ curvature, deltas)[None]
    offsets, curvatures = fit_peak_2d(scores, find_local_maxima(scores, -np.inf))
    assert offsets == pytest.approx(np.array([[0.3, -0.2]]), abs=1e-3)
    assert curvatures[0] == pytest.approx(curvature, abs=2e-3)
