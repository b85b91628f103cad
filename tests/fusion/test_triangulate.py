"""`triangulate` equals the box search, keeps its precision, and reports degenerate rays."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import models
from tests.support.fusion.max_mixture import create_model_problem
from tests.support.fusion.strategies import configure_examples
from tests.support.models import create_camera

MATRIX = [[1000, 0, 0], [0, 1000, 0], [0, 0, 1]]
STEREO = [models.Camera(MATRIX, [0, 0, 0], [shift, 0, 0]) for shift in (0, -1)]


def create_scene(rng, point_count, camera_count=4, candidate_count=3):
    """Return cameras, points, and candidates of which the first is true with a noise of 1 px."""
    angles = np.linspace(0, 5, camera_count)
    positions = 10 * np.column_stack(
        [np.cos(angles), np.sin(angles), rng.uniform(0, 1, camera_count)]
    )
    cameras = [create_camera(rng, position, coefficient_count=5) for position in positions]
    points = rng.uniform(-2, 2, (point_count, 3))
    xy = rng.uniform(0, 1000, (point_count, camera_count, candidate_count, 2))
    xy[:, :, 0] = np.stack([camera.project(points) for camera in cameras], axis=1)
    return cameras, points, xy + rng.normal(size=xy.shape)


@configure_examples(150)
@given(seed=st.integers(0, 2**32))
def test_rays_equal_boxes(seed):
    rng = np.random.default_rng(seed)
    estimates = create_model_problem(rng, ["Camera"] * rng.integers(1, 8), rng.uniform(-3, 3, 3), 5)
    objective, options = of.MaxMixture(background=1e-3), {"gap": 1e-4, "bounds": (-200, 200)}
    result = of.fuse(estimates, objective, **options)
    # Another kind of model forces the boxes. This one is an outlier everywhere in the bounds.
    outlier = of.Estimate([1e6], model=models.Range([0]), sigma=1)
    expected = of.fuse([*estimates, outlier], objective, **options)
    assert result.optimal
    assert expected.optimal
    assert result.value == pytest.approx(expected.value - np.log(1e-3), abs=2e-4)


def test_errors_have_the_reported_covariance():
    cameras, points, xy = create_scene(np.random.default_rng(0), 1000)
    result = of.triangulate(xy, cameras, sigma=1)
    assert result.optimal.all()
    assert (result.choice == 0).mean() > 0.995
    errors = (result.x - points)[..., None]
    assert np.mean(errors.mT @ np.linalg.solve(result.cov, errors)) == pytest.approx(3, abs=0.3)
    estimates = [of.Estimate(m, model=c, sigma=1) for m, c in zip(xy[7], cameras, strict=True)]
    of.verify(estimates, result[7])
    assert_array_equal(of.fuse(estimates, of.MaxMixture()).x, result.x[7])


def test_many_cameras_and_candidates_use_the_boxes():
    cameras, points, xy = create_scene(np.random.default_rng(1), 3, 30, 40)
    result = of.triangulate(xy, cameras, sigma=1)
    assert result.optimal.all()
    assert_allclose(result.x, points, atol=0.02)


def test_lazy_input_and_any_worker_count_give_the_same_result():
    cameras, _, xy = create_scene(np.random.default_rng(2), 50)
    scores = np.random.default_rng(3).choice([0, 0.3, 1], xy.shape[:3])
    expected = of.triangulate(xy, cameras, scores, workers=1)
    lazy = of.triangulate(da.from_array(xy, chunks=(7, -1, -1, -1)), cameras, scores)
    assert isinstance(lazy.cov, da.Array)
    for result in (lazy.compute(), of.triangulate(xy, cameras, scores, workers=2)):
        assert_array_equal(result.x, expected.x)
        assert_array_equal(result.cov, expected.cov)
    chosen_scores = np.take_along_axis(scores, expected.choice[..., None], axis=2)[..., 0]
    assert chosen_scores[expected.inliers].all()


def test_map_coordinates_keep_their_precision():
    cameras, _, xy = create_scene(np.random.default_rng(4), 50)
    offset = np.array([5e5, 6e6, 100])
    moved = [
        models.Camera(
            c.matrix, c.rotation, c.translation - c.rotation_matrix @ offset, c.distortions
        )
        for c in cameras
    ]
    assert_allclose(of.triangulate(xy, moved).x - offset, of.triangulate(xy, cameras).x, atol=1e-6)


def test_telephoto_lenses_with_large_distortion_coefficients():
    settings = [(2e4, -58, 54, 0.6), (3.7e4, 20, 137, 0.2), (1.4e5, -6468, 272, -0.5)]
    cameras = [
        models.Camera(np.diag([focal, focal, 1]), [0, angle, 0], [0, 0, depth], [k1, 0, 0, 0])
        for focal, k1, depth, angle in settings
    ]
    points = np.random.default_rng(5).uniform(-0.5, 0.5, (20, 3))
    result = of.triangulate(np.stack([camera.project(points) for camera in cameras], 1), cameras)
    assert result.inliers.all()
    assert_allclose(result.x, points, atol=1e-7)


@pytest.mark.parametrize(
    ("pixels", "cameras"),
    [
        pytest.param([[10, 5], [np.nan, np.nan]], STEREO, id="one ray"),
        pytest.param([[10, 5], [10, 5]], STEREO, id="parallel"),
        pytest.param([[10, 5], [9, 6]], STEREO, id="parallel within the noise"),
        pytest.param([[10, 5], [12, 6]], STEREO, id="slightly diverging"),
        pytest.param([[-100, 5], [100, 5]], STEREO, id="behind"),
        pytest.param([[10, 5], [11, 5]], STEREO[:1] * 2, id="one centre"),
    ],
)
@pytest.mark.parametrize("background", [None, 0])
def test_degenerate_rays_give_no_point(pixels, cameras, background):
    result = of.triangulate([pixels], cameras, background=background)[0]
    assert result.report.termination == "undetermined"
    assert np.isnan(result.x).all()
    assert np.isinf(np.diag(result.cov)).all()


def test_prior_places_a_point_on_one_ray():
    result = of.triangulate([[[100, 0], [np.nan, np.nan]]], STEREO, prior=([1, 0, 10], 4))
    assert_allclose(result.x, [[1, 0, 10]], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"xy": np.zeros((1, 3, 1, 2))}, r"xy must have shape \(points, 2, K, 2\)"),
        ({"xy": [[[[0, np.nan]], [[0, 0]]]]}, "frame 0: estimate 0: row 0 of modes is partly NaN"),
        ({"cameras": [STEREO[0], MATRIX]}, "camera 1 must be a models.Camera"),
        ({"scores": np.ones((1, 2))}, "scores must have shape"),
        ({"sigma": [1, 2, 3]}, "sigma has 3 entries for 2 sources"),
        ({"sigma": [1, -2]}, "estimate '1': sigma must be positive"),
    ],
)
def test_invalid_argument_names_the_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.triangulate(**{"xy": np.zeros((1, 2, 1, 2)), "cameras": STEREO} | arguments)
