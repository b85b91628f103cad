"""Input validation of both trackers, with their defaults and the paper's preset."""

import gc
import tracemalloc

import cv2
import numpy as np
import pytest

from orthofuse.tracking import ArticulatedTracker, PaperPreset, PartTracker
from orthofuse.tracking.inputs import to_grey
from tests.support.tracking_scenes import (
    Background,
    create_chain,
)

FRAME = Background((160, 120)).create_frame()
BOX = (50.5, 40.25, 40, 36)
JOINTS = np.array([[40.0, 50], [70, 60], [95, 45]])

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=[None, "paper"])
def preset(request):
    return request.param


@pytest.fixture(params=["box", "joints"])
def tracker_and_target(request, preset):
    if request.param == "box":
        return PartTracker(preset), BOX
    return ArticulatedTracker(create_chain(2), preset), JOINTS


def track_shifted_frames(tracker, target, convert=lambda frame: frame):
    tracker.init(convert(FRAME), target)
    for shift in (2, 4):
        ok, result = tracker.update(convert(np.roll(FRAME, shift, axis=1)))
    assert ok
    return np.array(result)


FORMATS = {
    "grey": to_grey,
    "one channel": lambda frame: to_grey(frame)[..., None],
    "grey and alpha": lambda frame: np.dstack(
        [to_grey(frame), np.zeros(frame.shape[:2], np.uint8)]
    ),
    "alpha": lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA),
    "16-bit": lambda frame: frame.astype(np.uint16) * 257,
    "narrow 16-bit": lambda frame: to_grey(frame).astype(np.uint16) + 30_000,
    "big-endian": lambda frame: frame.astype(">u2"),
    "signed": lambda frame: frame.astype(np.int32) - 1000,
    "float to 1": lambda frame: frame / 255,
    "float to 255": lambda frame: frame.astype(np.float32),
    "tiny floats": lambda frame: frame * 1e-9,
    "half floats": lambda frame: frame.astype(np.float16),
    "Fortran order": np.asfortranarray,
    "RGB view": lambda frame: frame[..., ::-1],
}


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_every_pixel_format_gives_the_same_track(tracker_and_target, preset, pixel_format):
    tracker, target = tracker_and_target
    expected = np.add(target, [4, 0, 0, 0] if target is BOX else [4, 0])
    assert track_shifted_frames(tracker, target, FORMATS[pixel_format]) == pytest.approx(
        expected, abs=8 if preset else 1.5
    )


def test_init_resets_the_state_and_results_are_deterministic(tracker_and_target):
    np.testing.assert_array_equal(
        track_shifted_frames(*tracker_and_target), track_shifted_frames(*tracker_and_target)
    )


def test_the_caller_may_reuse_its_buffer(tracker_and_target):
    buffer = np.empty(FRAME.shape[:2], np.uint8)
    reused = track_shifted_frames(
        *tracker_and_target, lambda f: cv2.cvtColor(f, cv2.COLOR_BGR2GRAY, dst=buffer)
    )
    np.testing.assert_array_equal(reused, track_shifted_frames(*tracker_and_target, to_grey))


@pytest.mark.parametrize("level", [0, 128])
@pytest.mark.parametrize("first", ["featureless", "textured"])
@pytest.mark.parametrize("target", [BOX, JOINTS], ids=["box", "joints"])
def test_nothing_is_found_in_featureless_frames(target, first, level):
    tracker = PartTracker() if target is BOX else ArticulatedTracker(create_chain(2))
    uniform = np.full_like(FRAME, level)
    tracker.init(uniform if first == "featureless" else FRAME, target)
    for _ in range(3):
        ok, result = tracker.update(uniform)
        assert ok is False
        np.testing.assert_allclose(result, target)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "frame is None"),
        (FRAME[:100], "160x120 pixels, got 160x100"),
        (FRAME.astype(np.uint16), "pixel type"),
        (FRAME.transpose(2, 0, 1), "1 to 4 channels"),
        (FRAME[:0], "shape"),
        (np.full(FRAME.shape, np.nan), "NaN"),
        ("frame.png", "integers or floats"),
    ],
)
def test_an_invalid_frame_is_rejected_and_changes_nothing(tracker_and_target, frame, message):
    tracker, target = tracker_and_target
    tracker.init(FRAME, target)
    with pytest.raises(ValueError, match=message):
        tracker.update(frame)
    assert tracker.update(FRAME)[0]


def test_update_requires_init(tracker_and_target):
    with pytest.raises(RuntimeError, match="call init"):
        tracker_and_target[0].update(FRAME)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((5, 5, 0, 10), "empty"),
        ((5, 5, 10, -1), "empty"),
        ((160, 5, 10, 10), "outside the 160x120 frame"),
        ((-10, 5, 10, 10), "outside"),
        ((5, 5, np.nan, 10), "must be finite"),
        ((5, 5, 10), "four numbers"),
        (None, "four numbers"),
    ],
)
def test_an_invalid_box_is_rejected(box, message):
    with pytest.raises(ValueError, match=message):
        PartTracker().init(FRAME, box)


@pytest.mark.parametrize(
    "box",
    [(9, 9, 0.1, 0.1), (0, 60, 160, 1), (-30, -30, 31, 31), (0, 0, 160, 120), (-1e5, 0, 1e9, 1e9)],
)
def test_an_extreme_box_stays_finite(box, preset):
    tracker = PartTracker(preset)
    tracker.init(FRAME, box)
    for frame in (FRAME, FRAME[::-1], FRAME[::-1], FRAME):
        result = tracker.update(frame)[1]
        assert np.isfinite(result).all()
        assert min(result.width, result.height) > 0


@pytest.mark.parametrize(
    "joints",
    [[[50, 50]] * 3, [[50, 50], [50.5, 50], [150, 110]], [[-60, 5], [2, 2], [200, 150]]],
)
def test_extreme_joints_stay_finite(joints, preset):
    tracker = ArticulatedTracker(create_chain(2), preset)
    tracker.init(FRAME, joints)
    for frame in (FRAME, FRAME[::-1], FRAME[::-1], FRAME):
        assert np.isfinite(tracker.update(frame)[1]).all()


@pytest.mark.parametrize(
    ("bones", "joints", "message"),
    [
        ([], JOINTS, "pairs of joint indices"),
        ([(0, 1), (1,)], JOINTS, "pairs of joint indices"),
        ([("hip", "knee")], JOINTS, "pairs of joint indices"),
        ([(1, 1)], JOINTS, "distinct non-negative"),
        ([(-1, 1)], JOINTS, "distinct non-negative"),
        (create_chain(1001), JOINTS, "at most 1000 pairs"),
        (create_chain(3), JOINTS, "index 3 of bones, got 3 joints"),
        (create_chain(2), JOINTS.T, r"shape \(J, 2\)"),
        (create_chain(2), [[5, 5], [9, 9], None], "NaN for an unknown joint"),
        (create_chain(2), JOINTS + 500, "one inside the 160x120 frame"),
        (create_chain(2), [[5, 5], [9, 9], [np.inf, 0]], r"joints\[2\] must be within 320 pixels"),
        (create_chain(2), [[5, 5], [np.nan, 9], [9, 9]], "got 0 of 2 such bones"),
    ],
)
def test_an_invalid_skeleton_is_rejected(bones, joints, message):
    with pytest.raises(ValueError, match=message):
        ArticulatedTracker(bones).init(FRAME, joints)


def test_an_invalid_preset_is_rejected():
    with pytest.raises(ValueError, match="got 'fast'"):
        PartTracker("fast")
    with pytest.raises(ValueError, match="samples must be positive"):
        PaperPreset(samples=0)


def test_memory_does_not_grow(tracker_and_target):
    tracker, target = tracker_and_target
    tracker.init(FRAME, target)
    sizes = []
    tracemalloc.start()
    try:
        for _ in range(2):
            for frame in [FRAME[::-1]] * 3 + [FRAME] * 17:
                tracker.update(frame)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 30_000


@pytest.mark.parametrize("region", [np.s_[0, 0], np.s_[57, 42], np.s_[:, 155:]])
@pytest.mark.parametrize(
    ("dtype", "offset", "outlier"),
    [("u2", 100, 65535), ("u2", 30_000, 0), ("u2", 600, 0), ("f4", 0, -9999), ("f8", 0, 1e6)],
)
@pytest.mark.parametrize("target", [BOX, JOINTS], ids=["box", "joints"])
def test_outlier_pixels_do_not_affect_tracking(target, dtype, offset, outlier, region):
    def add_outliers(frame):
        deep = to_grey(frame).astype(dtype) + offset
        deep[region] = outlier
        return deep

    tracker = PartTracker() if target is BOX else ArticulatedTracker(create_chain(2))
    expected = np.add(target, [4, 0, 0, 0] if target is BOX else [4, 0])
    assert track_shifted_frames(tracker, target, add_outliers) == pytest.approx(expected, abs=2)


def test_colour_frames_may_follow_a_grey_one(tracker_and_target):
    mixed = track_shifted_frames(
        *tracker_and_target, lambda frame: to_grey(frame) if frame is FRAME else frame
    )
    np.testing.assert_array_equal(mixed, track_shifted_frames(*tracker_and_target, to_grey))


def test_integers_may_not_follow_floats(tracker_and_target):
    with pytest.raises(ValueError, match="pixel type"):
        track_shifted_frames(
            *tracker_and_target, lambda f: f / 255 if f is FRAME else f.astype(int)
        )


@pytest.mark.parametrize("target", [(65, 55, 10, 10), JOINTS], ids=["box", "joints"])
def test_tiny_bright_markers_are_not_classified_as_hot_pixels(target):
    def render_frame(t):
        frame = np.random.default_rng(t).normal(500, 10, FRAME.shape[:2]).astype(np.uint16)
        for x, y in JOINTS.astype(int) + np.array([2 * t, 0]):
            frame[y : y + 2, x : x + 2] = 3000
        return frame

    tracker = ArticulatedTracker(create_chain(2)) if target is JOINTS else PartTracker()
    tracker.init(render_frame(0), target)
    assert all(tracker.update(render_frame(t))[0] for t in range(1, 5))
