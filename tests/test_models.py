"""The models agree with their definitions, and with OpenCV."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import models
from tests.support.fusion.strategies import configure_examples
from tests.support.models import (
    KINDS,
    compute_residuals,
    create_camera,
    create_observation,
    project_with_opencv,
)

SEEDS = st.integers(0, 2**32)
MATRIX = [[800, 0, 640], [0, 800, 480], [0, 0, 1]]


@pytest.mark.parametrize("kind", KINDS)
@configure_examples(20)
@given(seed=SEEDS)
def test_residual_matches_the_definition_and_jacobian_matches_differences(kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, 2 if kind == "Bearing" else 3)
    model, mode = create_observation(rng, kind, x)
    mode = mode + 0.1 * rng.normal(size=mode.shape)
    residual, jacobian = model.linearise_residual(x, mode)
    assert_allclose(residual, compute_residuals(model, x, [mode])[0], atol=1e-9)
    steps = 1e-6 * np.eye(len(x))
    forward, backward = (model.linearise_residual(x + s * steps, mode)[0] for s in (1, -1))
    assert_allclose(jacobian, (forward - backward).T / 2e-6, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("count", "fisheye"), [(0, 0), (4, 0), (5, 0), (8, 0), (12, 0), (4, 1)])
@configure_examples(20)
@given(seed=SEEDS)
def test_projection_agrees_with_opencv_and_undistortion_inverts_it(count, fisheye, seed):
    rng = np.random.default_rng(seed)
    camera = create_camera(rng, [10, 5, 3], coefficient_count=count, fisheye=fisheye)
    points = np.vstack([np.zeros(3), rng.uniform(-6, 6, (40, 3))])
    pixels = camera.project(points)
    is_visible = np.isfinite(pixels[:, 0])
    assert is_visible.sum() > 15
    points, pixels = points[is_visible], pixels[is_visible]
    assert_allclose(pixels, project_with_opencv(camera, points), rtol=1e-11, atol=1e-9)
    local = (points - camera.centre) @ camera.rotation_matrix.T
    assert_allclose(camera.undistort(pixels), local[:, :2] / local[:, 2:], rtol=1e-7, atol=1e-9)


def test_camera_sees_nothing_behind_it_or_beyond_the_fold_of_its_distortion():
    camera = models.Camera(MATRIX, [0, 0, 0], [0, 0, 0], [-1 / 3, 0, 0, 0])
    pixels = camera.project([[0, 0, -1], [0, 0, 0], [1.001, 0, 1], [1.7, 0, 1], [0.999, 0, 1]])
    assert_array_equal(np.isnan(pixels[:, 0]), [True, True, True, True, False])
    assert np.isnan(camera.undistort([640 + 800 * 0.67, 480])).all()


@pytest.mark.parametrize(
    ("create_model", "message"),
    [
        (lambda: models.Camera(MATRIX, 2 * np.eye(3), [0, 0, 0], name="a"), "'a': rotation must"),
        (lambda: models.Camera(MATRIX, -np.eye(3), [0, 0, 0]), "determinant 1"),
        (lambda: models.Camera(np.transpose(MATRIX), [0, 0, 0], [0, 0, 0]), "matrix must"),
        (lambda: models.Camera(MATRIX, [0, 0, 0], [0, 0]), "translation must be 3 values"),
        (lambda: models.Camera(MATRIX, [0, 0, 0], [0, 0, 0], [0.1] * 14), "no sensor tilt"),
        (lambda: models.Camera(MATRIX, [0, 0, 0], [0, 0, 0], [0.1] * 5, True), "fisheye"),
        (lambda: models.Linear([[1, np.nan]]), "H must be finite"),
        (lambda: models.Linear(np.zeros((2, 0))), "at least one entry"),
        (lambda: models.Range([0] * 4), "anchor must be 1 to 3 values"),
        (lambda: models.RangeDifference([1, 2], [1, 2]), "b must be another point"),
        (lambda: models.Bearing([0, 0, 0]), "origin must be 2 values"),
        (lambda: models.RangeBearing([1, np.inf]), "z must be finite"),
    ],
)
def test_invalid_model_names_the_cause(create_model, message):
    with pytest.raises(ValueError, match=message):
        create_model()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": [[1, 2], [2, 1]]}, "positive definite"),
        ({"cov": [[1, 1], [1, 1]]}, "positive definite"),
        ({"cov": [[1, 0], [0, -1]]}, "positive definite"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"cov": np.eye(3)}, r"cov must have shape \[2, 2\]"),
        ({"sigma": [1, 2, 3]}, "each of the 2 components"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": 1, "cov": np.eye(2)}, "not both"),
        ({"model": models.Range([0, 0])}, "modes must be 1 values wide"),
        ({"model": models.Rigid([0, 0]), "dims": ["x", "y"]}, "dims must be 3 coordinates"),
        ({"model": models.Rigid}, "model must be an instance"),
    ],
)
def test_invalid_estimate_names_itself_and_the_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=f"estimate 'left': .*{message}"):
        of.Estimate([[1, 2]], name="left", **arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_estimate_with_a_model_survives_pickling(kind):
    rng, x = np.random.default_rng(0), np.array([1.0, 2.0, 0.5])
    model, mode = create_observation(rng, kind, x)
    estimate = of.Estimate([mode], model=model, cov=np.eye(len(mode)) + 0.5)
    copy = pickle.loads(pickle.dumps(estimate))
    assert_allclose(copy.cov, estimate.cov)
    assert copy.dims == estimate.dims
    inputs = x[list(copy.dims)]
    assert_allclose(copy.model.linearise_residual(inputs, copy.modes)[0], 0, atol=1e-9)


def test_model_copies_its_arguments():
    anchor = np.zeros(2)
    model = models.Range(anchor)
    anchor[0] = 5
    assert model.anchor.tolist() == [0, 0]
    assert not model.anchor.flags.writeable
