"""Each cue alone, and the selection of consistent feature matches."""

import numpy as np
import pytest

from orthofuse import cues
from orthofuse.tracking.face import FaceTracker
from orthofuse.tracking.face.features import select_inliers
from orthofuse.tracking.face.flow import marginalise_previous_state
from orthofuse.tracking.face.tracker import DEFAULT_ERROR_MODELS_PATH

PRIOR_VARIANCES = np.array([0.05, 0.05, 0.02, 0.04, 0.04, 0.04, *[0.01] * 6]) ** 2


@pytest.fixture(scope="module")
def tracker(scene, frames):
    tracker = FaceTracker()
    tracker.init(frames[0], scene.box)
    return tracker


def create_displaced_problem(tracker, shift):
    """Return a prior that is `shift` face widths off, and the cues of the first frame."""
    subject, window, true_state = tracker._subject, tracker._window, tracker.face.state
    start = true_state + np.pad([shift, -shift], (0, 10))
    return cues.Gaussian(start, PRIOR_VARIANCES), {
        "flow": subject.create_flow_cue(
            window, true_state, PRIOR_VARIANCES * np.eye(12) / 400, window
        ),
        "contours": subject.create_contour_cue(window, start),
        "features": subject.create_feature_cue(window, start),
    }


def compute_pixel_error(tracker, state):
    centres, camera = tracker._subject.patches.centres, tracker._window.camera
    offsets = (
        centres.project_points(camera, state).pixels
        - centres.project_points(camera, tracker.face.state).pixels
    )
    return np.linalg.norm(offsets, axis=1).mean()


@pytest.mark.parametrize(
    ("name", "shift", "max_error_ratio"),
    [("flow", 0.04, 0.1), ("contours", 0.025, 0.6), ("features", 0.12, 0.1)],
)
def test_each_cue_reduces_displacement(tracker, name, shift, max_error_ratio):
    prior, cues_by_name = create_displaced_problem(tracker, shift)
    result = cues.integrate(prior, [cues_by_name[name]], strategy="early", max_iterations=15)
    assert compute_pixel_error(tracker, result.mean) < max_error_ratio * compute_pixel_error(
        tracker, prior.mean
    )


def test_partial_results_outperform_early_integration_after_one_iteration(tracker):
    prior, cues_by_name = create_displaced_problem(tracker, 0.13)
    model = cues.Model.load(DEFAULT_ERROR_MODELS_PATH)
    partial, early = (
        cues.integrate(prior, cues_by_name.values(), model=model, strategy=s, max_iterations=1)
        for s in ("partial", "early")
    )
    assert compute_pixel_error(tracker, partial.mean) < compute_pixel_error(tracker, early.mean) / 2


def test_flow_noise_includes_previous_covariance():
    rng = np.random.default_rng(0)
    root, residuals, jacobian = rng.normal(size=(4, 4)), rng.normal(size=9), rng.normal(size=(9, 4))
    whitened_residuals, whitened_jacobian = marginalise_previous_state(root, residuals, jacobian)
    weight = np.linalg.inv(np.eye(9) + jacobian @ root @ root.T @ jacobian.T)
    np.testing.assert_allclose(
        whitened_jacobian.T @ whitened_jacobian, jacobian.T @ weight @ jacobian, atol=1e-10
    )
    np.testing.assert_allclose(
        whitened_jacobian.T @ whitened_residuals, jacobian.T @ weight @ residuals, atol=1e-10
    )


def test_consistent_matches_are_preferred_to_highest_scores():
    rng = np.random.default_rng(0)
    features, scores = np.repeat(np.arange(6), 2), np.tile([0.9, 0.75], 6)
    shifts = np.empty((12, 2))
    shifts[::2] = 12 * np.column_stack([np.cos(np.arange(6)), np.sin(np.arange(6))])
    shifts[1::2] = rng.normal([3, -2], 0.5, (6, 2))
    inliers = select_inliers(features, shifts, scores, np.zeros(6, bool), 0.0)
    assert inliers.tolist() == [1, 3, 5, 7, 9, 11]


@pytest.mark.parametrize("roll", [0.0, 1.2])
def test_jaw_features_have_independent_vertical_shift(roll):
    shifts = np.outer([0, 0, 0, 0, 8, 8], [-np.sin(roll), np.cos(roll)])
    features, scores = np.arange(6), np.full(6, 0.8)
    assert len(select_inliers(features, shifts, scores, features >= 4, roll)) == 6
    assert len(select_inliers(features, shifts, scores, features >= 6, roll)) == 4
