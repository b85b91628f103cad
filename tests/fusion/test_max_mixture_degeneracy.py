"""MaxMixture where the inliers determine x only in part, or where its Jacobian is singular."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import orthofuse as of
from orthofuse import models
from orthofuse.check import verify

MATRIX = [[900, 0, 640], [0, 900, 360], [0, 0, 1]]
RAYS = [
    of.Estimate([[730, 270]], model=models.Camera(MATRIX, [0, 0, 0], [shift, 0, 4]), sigma=1)
    for shift in (0, -1)
]


def create_range(anchor, value):
    return of.Estimate([value], model=models.Range(anchor), sigma=0.1)


def create_bearing(origin, value):
    return of.Estimate([value], model=models.Bearing(origin), sigma=0.01)


def fuse_and_verify(estimates, background=None, **options):
    result = of.fuse(estimates, of.MaxMixture(background=background), **options)
    verify(estimates, result)
    assert result.optimal
    assert_array_equal(np.isnan(result.x), np.isinf(np.diag(result.cov)))
    assert (result.report.termination == "undetermined") == np.isnan(result.x).any()
    return result


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("sigma", [1e-9, 0.1])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (models.RangeBearing([2, 0.3]), [np.nan] * 3),
        (models.RangeBearing([2, 0], 0.5), [np.nan] * 3),
        (models.Rigid([3, 0]), [np.nan] * 3),
        (models.Rigid([0, 3]), [np.nan] * 3),
        (models.Rigid([0, 0]), [5, 6, np.nan]),
    ],
)
def test_one_landmark_determines_no_coordinate_of_a_circle(model, expected, sigma, count):
    estimates = [of.Estimate([[5, 6]], model=model, sigma=[sigma, 0.01])] * count
    assert_allclose(fuse_and_verify(estimates).x, expected)


def test_coordinate_that_is_constant_on_a_circle_is_determined():
    estimates = [create_range([0, 0, 0], 5), create_range([6, 0, 0], 5)]
    assert_allclose(fuse_and_verify(estimates).x, [3, np.nan, np.nan])


@pytest.mark.parametrize(
    ("estimates", "prior", "expected"),
    [
        ([*RAYS, of.Estimate([1], [3], sigma=1)], None, [np.nan, np.nan, np.nan, 1]),
        (RAYS, ([0, 0, 0, 1], [np.inf, np.inf, np.inf, 1]), [np.nan, np.nan, np.nan, 1]),
        (
            [create_bearing([0, 0], 0), create_bearing([0, 1], 0), of.Estimate([2], [1], sigma=1)],
            None,
            [np.nan, 2],
        ),
    ],
)
def test_parallel_rays_are_undetermined_beside_other_inliers(estimates, prior, expected):
    assert_allclose(fuse_and_verify(estimates, prior=prior).x, expected, atol=1e-2)


def test_prior_behind_a_camera_does_not_give_its_centre():
    assert np.isnan(fuse_and_verify(RAYS[:1], 0, prior=([1, 1, -9], 1)).x).all()


def test_point_near_one_sensor_is_determined_by_the_others():
    truth = np.array([0.1, 0.05])
    origins = np.array([[0, 0], [50, 0], [0, 50]])
    estimates = [create_bearing(origin, np.arctan2(*(truth - origin)[::-1])) for origin in origins]
    assert_allclose(fuse_and_verify(estimates, gap=1e-6).x, truth, atol=1e-3)


def test_equal_bounds_fix_a_coordinate():
    result = fuse_and_verify(RAYS[:1], bounds=([-9, -9, 0], [9, 9, 0]))
    assert_allclose(result.x, [0.4, -0.4, 0])
    assert_allclose(result.cov, np.diag([4 / 900, 4 / 900, 0]) ** 2, atol=1e-12)


@pytest.mark.parametrize("error", [0.002, 0.02, 0.1])
def test_fit_converges_in_the_plane_of_the_anchors(error):
    anchors = np.array([[0, 0, 2], [5, 0, 2], [0, 5, 2], [5, 5, 2]])
    ranges = np.linalg.norm(anchors - [1, 2, 2], axis=1) - error
    expected = minimize(
        lambda x: np.sum((np.linalg.norm(anchors[:, :2] - x, axis=1) - ranges) ** 2),
        [1, 2],
        tol=1e-12,
    )
    result = fuse_and_verify(list(map(create_range, anchors, ranges, strict=True)))
    assert_allclose(result.x[:2], expected.x, atol=1e-4)


def test_verify_accepts_a_fit_at_an_anchor():
    estimates = [create_range([0, 0], -0.1), create_range([3, 0], 3), create_range([0, 4], 4)]
    assert_allclose(fuse_and_verify(estimates).x, 0, atol=1e-3)


def test_verify_wraps_the_heading_of_a_compass():
    estimates = [
        of.Estimate([[0, 0]], model=models.Rigid([0, 0]), sigma=0.1),
        of.Estimate([[0, -1]], model=models.Rigid([1, 0]), sigma=0.1),
        of.Estimate([1.5 * np.pi], [2], sigma=0.1),
    ]
    assert fuse_and_verify(estimates).inliers.all()


@pytest.mark.parametrize("sigma", [1e-2, 1e-7])
def test_required_ranges_have_the_same_optimum_at_any_sigma(sigma):
    rng = np.random.default_rng(0)
    for _ in range(10):
        anchors, ranges = rng.uniform(0, 10, (4, 2)), rng.uniform(0.1, 4, (4, 3))
        results = [
            of.fuse(
                [
                    of.Estimate(values, model=models.Range(anchor))
                    for anchor, values in zip(anchors, ranges, strict=True)
                ],
                of.MaxMixture(noise, background=0),
                gap=1e-6 / noise**2,
            )
            for noise in (1, sigma)
        ]
        assert results[1].value * sigma**2 == pytest.approx(results[0].value, abs=1e-5)


def test_no_agreement_has_an_uninformative_gaussian():
    result = of.fuse([create_range([0, 0], 5)], of.MaxMixture(background=2))
    mean, cov = result.gaussian()
    assert result.status == "no_agreement"
    assert np.isnan(mean).all()
    assert_array_equal(cov, np.diag([np.inf] * 2))
