"""Tracking, redetection, deadlines and input validation, on rendered sequences."""

import itertools

import cv2
import numpy as np
import pytest

from orthofuse import cues
from orthofuse.tracking import FaceTracker
from orthofuse.tracking.face.render import Scene


def rotate_first_frame(scene, degrees):
    """Rotate the first frame clockwise about the centre of the box."""
    x, y, width, height = scene.box
    matrix = cv2.getRotationMatrix2D((x + width / 2, y + height / 2), -degrees, 1)
    return cv2.warpAffine(scene.frame(0), matrix, (320, 240))


def create_fake_clock():
    """Return a clock that advances 0.1 ms per call."""
    ticks = itertools.count()
    return lambda: next(ticks) * 1e-4


def test_pose_and_markers_are_tracked_through_fast_motion(scene, track_scene):
    ok, faces, errors = track_scene()
    assert ok.all()
    assert errors.mean() < 0.02
    angles = [(face.roll, face.pitch, face.yaw) for face in faces]
    assert np.abs(angles - np.degrees(scene.states[1:, 3:6])).mean(axis=0).max() < 5
    assert all(np.linalg.eigvalsh(face.covariance).min() > 0 for face in faces)
    assert not np.array_equal(faces[0].shape, faces[-1].shape), "new views refine the shape"


@pytest.mark.parametrize("name", ["left_brow_raise", "smile", "mouth_open"])
def test_expression_weight_is_estimated(model, name):
    scene = Scene(51, 14)
    scene.states[:] = scene.states[0]
    scene.states[:, model.motion_names.index(name)] = np.minimum(np.arange(14) / 8, 0.8)
    tracker = FaceTracker()
    tracker.init(scene.frame(0), scene.box)
    initial_weights = tracker.face.expression
    for frame in scene:
        _, face = tracker.update(frame)
    changes = {key: face.expression[key] - initial_weights[key] for key in initial_weights}
    assert max(changes, key=lambda key: abs(changes[key])) == name
    assert 0.4 < changes[name] < 1.2


def test_roll_is_positive_clockwise(frames, start_tracker):
    tracker = start_tracker()
    initial_roll = tracker.face.roll
    for degrees in range(4, 64, 4):
        # OpenCV's angles are counter-clockwise.
        matrix = cv2.getRotationMatrix2D((160, 120), -degrees, 1)
        ok, face = tracker.update(cv2.warpAffine(frames[0], matrix, (320, 240)))
    assert ok
    assert face.roll - initial_roll == pytest.approx(60, abs=2)


def test_markers_start_at_given_pixels_and_do_not_affect_tracking(scene, frames):
    points = np.array([[160.0, 120.0], [2.0, 3.0], [-500.0, 90.0]])
    with_markers, without_markers = FaceTracker(), FaceTracker()
    with_markers.init(frames[0], scene.box, points)
    without_markers.init(frames[0], scene.box)
    np.testing.assert_allclose(with_markers.face.markers, points, atol=1e-6)
    for frame in frames[1:15]:
        assert np.array_equal(
            with_markers.update(frame)[1].state, without_markers.update(frame)[1].state
        )
    assert without_markers.face.markers.shape == (0, 2)


def test_lost_face_is_reported_and_redetected_at_another_position_and_scale(
    scene, frames, start_tracker
):
    tracker = start_tracker()
    _, last_face = tracker.update(frames[1])
    for index in range(25):
        assert tracker.update(scene.frame(index, empty=True)) == (False, last_face)
    matrix = np.array([[0.7, 0, 120], [0, 0.7, -10]])
    moved = cv2.warpAffine(frames[2], matrix, (320, 240))
    for _ in range(20):
        ok, face = tracker.update(moved)
    assert ok
    assert np.abs(face.markers - (scene.markers(2) @ matrix[:, :2].T + matrix[:, 2])).mean() < 1.5


def test_redetection_uses_orientation_of_first_frame(scene, start_tracker):
    tracker = start_tracker(rotate_first_frame(scene, 90))
    for degrees in range(94, 124, 4):
        tracker.update(rotate_first_frame(scene, degrees))
    for index in range(12):
        ok, _ = tracker.update(scene.frame(index, empty=True))
    assert not ok
    returned = np.roll(rotate_first_frame(scene, 72), 80, axis=1)
    assert any(tracker.update(returned)[0] for _ in range(20))
    assert tracker.face.roll == pytest.approx(72, abs=4)


def test_small_face_is_redetected_across_wide_frame(scene, frames):
    def create_wide_frame(left):
        wide = np.full((240, 2400), 128, np.uint8)
        wide[:, left : left + 320] = frames[0]
        return wide

    tracker = FaceTracker(focal=20_000)
    tracker.init(create_wide_frame(0), scene.box)
    initial_centre = tracker.face.centre
    assert any(tracker.update(create_wide_frame(2000))[0] for _ in range(40))
    np.testing.assert_allclose(tracker.face.centre - initial_centre, [2000, 0], atol=4)


def test_moving_occluder_does_not_displace_face(scene, frames, start_tracker):
    tracker = start_tracker()
    occluder = cv2.resize(np.random.default_rng(0).integers(0, 255, (20, 40), np.uint8), (320, 160))
    nose_y = round(scene.markers(0)[10, 1])
    for step in range(30):
        frame, top = frames[0].copy(), max(200 - 4 * step, nose_y)
        frame[top:] = np.roll(occluder, 3 * step, axis=1)[: 240 - top]
        ok, face = tracker.update(frame)
        assert ok
        assert np.abs(face.markers - scene.markers(0))[[0, 1, 5, 6]].max() < 2


def test_deadline_reduces_work_and_increases_covariance(frames, start_tracker):
    results = []
    for deadline in (None, 2e-3, 0):
        tracker = start_tracker(clock=create_fake_clock())
        _, face = tracker.update(frames[8], deadline)
        results.append((tracker.integration.work, np.linalg.slogdet(face.covariance)[1]))
    work, log_determinants = zip(*results, strict=True)
    assert work[0] > work[1] > work[2] == 1
    assert log_determinants[2] > log_determinants[0]


def test_tracking_continues_with_zero_deadline(track_scene):
    ok, _, errors = track_scene(deadline=0, clock=create_fake_clock())
    assert ok.mean() > 0.97
    assert np.median(errors) < 0.025


@pytest.mark.parametrize(
    "convert_frame",
    [
        lambda grey: cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR),
        lambda grey: cv2.cvtColor(grey, cv2.COLOR_GRAY2BGRA),
        lambda grey: grey.astype(np.uint16) * 16,
        lambda grey: np.asfortranarray(grey / 255),
    ],
    ids=["colour", "alpha", "12-bit", "float"],
)
def test_result_is_independent_of_pixel_format(track_scene, convert_frame):
    _, (*_, expected), _ = track_scene(frame_count=4)
    _, (*_, face), _ = track_scene(frame_count=4, convert_frame=convert_frame)
    np.testing.assert_allclose(face.markers, expected.markers, atol=0.05)


@pytest.mark.parametrize("zoom", [0.5, 4])
def test_accuracy_holds_across_resolutions(scene, frames, zoom):
    def resize_frame(index):
        return cv2.resize(frames[index], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)

    tracker = FaceTracker()
    tracker.init(resize_frame(0), zoom * np.array(scene.box), zoom * (scene.markers(0) + 0.5) - 0.5)
    for index in range(1, 20):
        ok, face = tracker.update(resize_frame(index))
    assert ok
    assert np.abs((face.markers + 0.5) / zoom - 0.5 - scene.markers(19)).mean() < 1.5


def test_invalid_input_raises_and_preserves_state(scene, frames, start_tracker):
    with pytest.raises(RuntimeError, match="call init"):
        FaceTracker().update(frames[0])
    tracker, reference = start_tracker(), start_tracker()
    for call, message in [
        (lambda: tracker.init(frames[0], (5, 5, 0, 9)), "width and height"),
        (lambda: tracker.init(frames[0], (400, 5, 9, 9)), "box.*320x240"),
        (lambda: tracker.init(frames[0], scene.box, np.zeros((2, 3))), r"shape \(k, 2\)"),
        (lambda: tracker.init(frames[0], scene.box, [[np.nan, 1]]), "finite"),
        (lambda: tracker.init(frames[0], scene.box, [[1e200, 1]]), "within"),
        (lambda: start_tracker(focal=35), "not millimetres"),
        (lambda: tracker.update(None), "None"),
        (lambda: tracker.update(frames[1][:100]), "320x100"),
        (lambda: tracker.update(frames[1], -1), "deadline"),
        (lambda: tracker.update(frames[1], float("nan")), "deadline"),
        (lambda: FaceTracker(focal=0), "focal"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert np.array_equal(tracker.update(frames[1])[1].state, reference.update(frames[1])[1].state)


def test_incompatible_model_or_error_models_raise():
    cue = cues.LeastSquares(lambda x: x - 1, lambda x: np.eye(len(x)))
    for size, message in [
        (2, "12 motion parameters, got 2"),
        (12, "the cues features, flow and contours"),
    ]:
        with pytest.raises(ValueError, match=message):
            FaceTracker(errors=cues.fit([(cues.Gaussian(np.zeros(size), 1.0), [cue])] * 3))
    with pytest.raises(TypeError, match=r"FaceModel\.load"):
        FaceTracker("face.obj")
    with pytest.raises(TypeError, match=r"cues\.Model\.load"):
        FaceTracker(errors="errors.json")


def test_mesh_is_drawn_only_on_face(start_tracker):
    face, canvas = start_tracker().face, np.zeros((240, 320, 3), np.uint8)
    face.draw(canvas)
    y, x = np.nonzero(canvas[..., 1])
    assert len(x) > 1000
    assert np.hypot(x - face.centre[0], y - face.centre[1]).max() < 0.95 * face.width
