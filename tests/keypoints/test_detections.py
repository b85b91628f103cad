import numpy as np
import pytest

from orthofuse.keypoints.detections import Detections
from tests.support.quadruped import simulate_walk, stack_detections


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xy": np.zeros((2, 2, 2))}, "xy must have shape"),
        ({"xy": np.full((2, 2, 1, 2), np.inf)}, "frame 0, joint 'a'"),
        ({"scores": np.ones((2, 2))}, "scores must have shape"),
        ({"joints": ["a", "a"]}, "two joints are named 'a'"),
        ({"joints": "ab"}, "sequence of names"),
        ({"frames": [1, 1]}, "increasing"),
        ({"grouping": "people"}, "grouping must be .* got 'people'"),
        ({"individuals": ["red"]}, "individuals requires grouping='tracks'"),
        ({"grouping": "tracks", "individuals": ["red", "blue"]}, "individuals must have 1 names"),
        ({"unique_joints": ["c"]}, "unique_joints must be among joints, got 'c'"),
        ({"limbs": [(0, 1)]}, "must be given together"),
        ({"limbs": [(0, 2)], "affinities": np.ones((2, 1, 1, 1))}, r"below 2, got \[0, 2\]"),
        ({"limbs": [(0, 1)], "affinities": np.ones((2, 3, 1, 1))}, r"shape \(2, 1, 1, 1\)"),
        ({"limbs": [(0, 1)], "affinities": np.ones((2, 1, 2, 2))}, "must have K=1"),
    ],
)
def test_invalid_argument_is_named(change, message):
    valid = {"xy": np.zeros((2, 2, 1, 2)), "scores": np.ones((2, 2, 1)), "joints": ["a", "b"]}
    with pytest.raises(ValueError, match=message):
        Detections(**valid | change)


def test_object_array_of_integers_is_frame_numbers():
    frames = np.array([4, 5], object)
    assert Detections(np.zeros((2, 1, 1, 2)), np.ones((2, 1, 1)), ["a"], frames).is_video


def test_rows_keep_their_slots_and_unscored_points():
    rows = np.array([[1, 2, 0.5], [3, 4, np.nan], [np.nan, 6, 0.9], [7, 8, 0]])
    frame, joint, slot = np.array([[0, 0, 1], [1, 0, 0], [1, 0, 1], [0, 0, 0]]).T
    names = ["red", "blue", "absent"]
    detections = Detections.from_rows(
        frame, joint, rows, ["a"], [5, 6], slot, grouping="tracks", individuals=names
    )
    expected = [[np.nan, 0.5, np.nan], [1, np.nan, np.nan]]
    np.testing.assert_array_equal(detections.scores[:, 0], expected)
    assert detections.xy[1, 0, 0].tolist() == [3, 4]
    assert detections.candidates.is_unscored.tolist() == [False, True]


def test_one_crowded_frame_is_not_padded_until_requested():
    frame = np.r_[np.arange(100_000), np.zeros(10_000, int)]
    rows = np.ones((len(frame), 3))
    detections = Detections.from_rows(frame, 0 * frame, rows, ["a"], np.arange(100_000))
    assert detections.shape == (100_000, 1, 10_001)
    with pytest.raises(ValueError, match="over the limit"):
        _ = detections.xy


def test_ensemble_members_must_agree_on_positions():
    walk = simulate_walk(20)
    first, near, far = (stack_detections((walk + offset, 0.9)) for offset in (0, 3, 80))
    assert Detections.from_ensemble([first, near]).member_sizes == (1, 1)
    with pytest.raises(ValueError, match="member 3 and member 1 cannot be an ensemble"):
        Detections.from_ensemble([first, near, far])


def test_members_of_different_dimensions_raise():
    members = [Detections(np.ones((2, 1, 1, size)), np.ones((2, 1, 1)), ["a"]) for size in (2, 3)]
    with pytest.raises(ValueError, match="their positions are 3-D and 2-D"):
        Detections.from_ensemble(members)
