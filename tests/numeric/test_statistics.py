import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.optimize import isotonic_regression

from orthofuse._numeric import statistics


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("fraction", [0.1, 0.5])
def test_quantile_matches_numpy(fraction, axis):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((9, 8)) < 0.3, np.nan, rng.random((9, 8)))
    expected = np.nanquantile(values, fraction, axis, method="midpoint")
    assert_allclose(statistics.compute_quantiles(values, [fraction], axis)[0], expected)


@pytest.mark.parametrize("shape", [(0, 2), (3, 2)])
def test_median_of_no_values_is_nan(shape):
    assert_array_equal(statistics.compute_median(np.full(shape, np.nan)), [np.nan, np.nan])


@pytest.mark.parametrize(("rank", "window"), [(1, 8), (7, 15)])
def test_rank_filter_matches_scipy(rank, window):
    values = np.random.default_rng(0).random(40)
    expected = ndimage.rank_filter(values, rank, window, mode="mirror")
    assert_array_equal(statistics.filter_rank(values, rank, window), expected)


def test_isotonic_fit_matches_scipy():
    values, weights = np.random.default_rng(0).random((2, 30))
    values += np.linspace(0, 2, 30)
    expected = isotonic_regression(values, weights=weights).x
    assert_allclose(statistics.fit_isotonic(values, weights), expected)
