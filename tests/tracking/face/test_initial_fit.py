"""Initialisation on faces in any orientation, and on boxes that hold no face."""

import cv2
import numpy as np
import pytest

from orthofuse.tracking import FaceTracker
from orthofuse.tracking.face.geometry import YAW, interpolate_vertices
from orthofuse.tracking.face.render import Scene


@pytest.mark.parametrize("roll", [-135, -90, -50, 40, 90, 120, 180])
def test_face_is_fitted_and_tracked_at_any_roll(scene, frames, roll):
    x, y, width, height = scene.box
    # OpenCV's angles are counter-clockwise.
    matrix = cv2.getRotationMatrix2D((x + width / 2, y + height / 2), -roll, 1)
    tracker = FaceTracker()
    assert tracker.init(cv2.warpAffine(frames[0], matrix, (320, 240)), scene.box)
    assert tracker.face.width == pytest.approx(scene.width(0), rel=0.1)
    for index in range(4):
        ok, face = tracker.update(cv2.warpAffine(frames[index], matrix, (320, 240)))
        expected = roll + np.degrees(scene.states[index, 3])
        assert ok
        assert abs((face.roll - expected + 180) % 360 - 180) < 4


@pytest.mark.parametrize("yaw", [-30, 30])
def test_initial_yaw_is_estimated(yaw):
    scene, tracker = Scene(52, 1), FaceTracker()
    scene.states[0, YAW] = np.radians(yaw)
    assert tracker.init(scene.frame(0), scene.box)
    assert tracker.face.yaw == pytest.approx(yaw, abs=10)


@pytest.mark.parametrize("box_scale", [0.8, 1.4])
def test_eyes_are_located_in_tight_and_loose_boxes(model, scene, frames, box_scale):
    expected = scene.markers(0)[[0, 5]]
    size = box_scale * scene.width(0) * np.array([1, 1.2])
    tracker = FaceTracker()
    assert tracker.init(frames[0], (*(expected.mean(axis=0) + np.array([3, 15]) - size / 2), *size))
    eye_corners = model.locate_points(np.array([[-0.315, 0], [0.315, 0]]))
    fitted = interpolate_vertices(tracker.face.vertices, *eye_corners)
    assert np.abs(fitted - expected).max() < 0.05 * scene.width(0)


def render_non_face(kind, scene):
    y, x = np.indices((240, 320))
    match kind:
        case "background":
            return scene.frame(0, empty=True)
        case "texture":
            return cv2.GaussianBlur(np.random.default_rng(0).random((240, 320)), (0, 0), 2)
        case "checkerboard":
            return (x // 12 + y // 12) % 2
        case "ellipse":
            return np.hypot(x - 160, (y - 125) / 1.3) < 38


@pytest.mark.parametrize("kind", ["background", "texture", "checkerboard", "ellipse"])
def test_box_without_a_face_is_never_ok(scene, kind):
    frame, tracker = render_non_face(kind, scene), FaceTracker()
    with pytest.warns(RuntimeWarning, match=r"no face found in box \(120, 80, 80, 90\)"):
        assert not tracker.init(frame, (120, 80, 80, 90))
    for shift in range(7):
        ok, face = tracker.update(np.roll(frame, shift, axis=1))
        assert (ok, face.confidence) == (False, 0)


def test_face_that_appears_in_the_box_later_is_tracked(scene, frames):
    tracker, occluded = FaceTracker(), np.full_like(frames[0], 128)
    occluded[0, :2] = 0, 255
    with pytest.warns(RuntimeWarning, match="no face found"):
        tracker.init(occluded, scene.box)
    assert not tracker.update(occluded)[0]
    assert any(tracker.update(frames[0])[0] for _ in range(10))
    for frame in frames[1:20]:
        ok, face = tracker.update(frame)
        assert ok
    angles = face.roll, face.pitch, face.yaw
    assert angles == pytest.approx(np.degrees(scene.states[19, 3:6]), abs=7)


@pytest.mark.parametrize("shape", [(240, 320), (1, 1), (3, 500)])
def test_constant_frame_is_never_ok(shape):
    tracker = FaceTracker()
    with pytest.warns(RuntimeWarning, match="no face found"):
        assert not tracker.init(np.zeros(shape, np.uint8), (0, 0, 60, 70))
    assert not tracker.update(np.zeros(shape, np.uint8))[0]


@pytest.mark.filterwarnings("ignore:no face found")
@pytest.mark.parametrize(
    "box", [(0, 0, 1, 1), (100, 10, 2, 200), (-60, -60, 80, 80), (-1e6, -1e6, 3e6, 3e6)]
)
def test_degenerate_boxes_give_finite_results(frames, box):
    tracker = FaceTracker()
    tracker.init(frames[0], box, [[10, 10]])
    for frame in frames[1:6]:
        _, face = tracker.update(frame)
        assert np.isfinite([*face.state, *face.markers[0], *face.covariance.ravel()]).all()
