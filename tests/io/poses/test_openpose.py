import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthofuse.pose import read_detections
from tests.support.pose_files import stack_points


def build_person(offset=0, joint_count=25, **keys):
    points = np.arange(joint_count)[:, None] * [1, 2, 0] + [offset + 1, 5, 0.75]
    points[4] = 0
    return {"person_id": [-1], "pose_keypoints_2d": points.ravel().tolist(), **keys}


@pytest.fixture
def read_frames(tmp_path):
    def write_and_read(people_by_name):
        for name, people in people_by_name.items():
            content = people if isinstance(people, str) else json.dumps({"people": people})
            (tmp_path / f"{name}_keypoints.json").write_text(content)
        return read_detections(tmp_path)

    return write_and_read


def test_people_are_instances_in_numbered_frames(read_frames, tmp_path):
    (tmp_path / "settings.json").write_text("{}")
    (tmp_path / "._cam1_9_keypoints.json").write_bytes(b"\0")
    frames = {
        "cam1_10": [build_person(100), build_person()],
        "cam1_9": [],
        "cam1_12": [build_person()],
    }
    detections = read_frames(frames)
    assert (detections.grouping, detections.frames.tolist()) == ("instances", [9, 10, 12])
    assert_array_equal(stack_points(detections)[1, :, 3], [[104, 11, 0.75], [4, 11, 0.75]])
    assert np.isnan(detections.xy[:, detections.joints.index("RWrist")]).all()
    assert len(detections.candidates.score) == 3 * 24
    assert read_detections(tmp_path / "cam1_12_keypoints.json").frames.tolist() == [12]


@pytest.mark.parametrize(
    ("joint_count", "parents"),
    [
        (
            25,
            [1, -1, 1, 2, 3, 1, 5, 6, 1, 8, 9, 10, 8, 12, 13, 0, 0, 15, 16, 14, 19, 14, 11, 22, 11],
        ),
        (18, [1, -1, 1, 2, 3, 1, 5, 6, 1, 8, 9, 1, 11, 12, 0, 0, 14, 15]),
        (15, [1, -1, 1, 2, 3, 1, 5, 6, 14, 8, 9, 14, 11, 12, 1]),
    ],
    ids=["BODY_25", "COCO", "MPI"],
)
def test_model_gives_the_skeleton(read_frames, joint_count, parents):
    detections = read_frames({"0": [build_person(joint_count=joint_count)]})
    expected = {(parent, child) for child, parent in enumerate(parents) if parent >= 0}
    assert set(detections.skeleton.get_bone_indices(detections.joints)) == expected


def test_unknown_model_under_the_old_key_has_numbered_joints(read_frames):
    detections = read_frames({"0": [{"pose_keypoints": [1, 2, 1, 3, 4, 1]}]})
    assert (detections.joints, detections.skeleton) == (("Joint0", "Joint1"), None)


def test_hands_and_face_follow_the_body(read_frames):
    hand = build_person(hand_right_keypoints_2d=[7, 8, 0.5] * 21, hand_left_keypoints_2d=[])
    detections = read_frames({"0": [build_person(face_keypoints_2d=[1, 2, 1] * 70), hand]})
    assert (detections.joints[25], detections.joints[46]) == ("RHand0", "Face0")
    assert_array_equal(detections.xy[0, [25, 46], :, 0], [[np.nan, 7], [1, np.nan]])
    assert ("RHand0", "RHand17") in detections.skeleton.bones


def test_person_ids_are_tracks(read_frames):
    first, second = build_person(person_id=[7]), build_person(100, person_id=[2])
    detections = read_frames({"0": [first, second], "1": [second, first]})
    assert detections.individuals == ("person_2", "person_7")
    assert detections.xy[:, 0, :, 0].tolist() == [[101, 1], [101, 1]]


def test_images_are_named(read_frames):
    assert read_frames({"b": [build_person()], "a1": []}).frames.tolist() == ["a1", "b"]


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({}, "must hold OpenPose's JSON files"),
        ({"0": []}, "found no people"),
        ({f"a_{0:012}": [], f"b_{0:012}": []}, "videos 'a_' and 'b_'"),
        ({"0": [], "1": '{"people": ['}, "1_keypoints.json: not valid JSON"),
        ({"0": [{"pose_keypoints_2d": [1, 2]}]}, "0_keypoints.json: .*x, y and a score"),
        ({"0": [build_person()], "1": [build_person(0, 18)]}, "1_keypoints.json: .*18 joints"),
        ({"0": '{"annotations": []}'}, "COCO annotations cannot be read"),
        ({"0": '[{"image_id": 1}]'}, "AlphaPose results cannot be read"),
        ({"0": "[]"}, "expected OpenPose's JSON"),
    ],
)
def test_error_names_the_file_and_cause(read_frames, frames, message):
    with pytest.raises(ValueError, match=message):
        read_frames(frames)
