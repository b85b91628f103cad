"""OpenPose's ``--write_json`` output: a directory with one file per frame."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._files import StrPath
from orthofuse._numeric.arrays import Floats
from orthofuse.io.poses.errors import prefix_errors
from orthofuse.io.poses.instances import NO_TRACK, convert_instances
from orthofuse.keypoints.detections import MAX_FRAME, Detections
from orthofuse.keypoints.skeleton import Skeleton

_ARMS = "Neck RShoulder RElbow RWrist LShoulder LElbow LWrist"
_LEGS = "RHip RKnee RAnkle LHip LKnee LAnkle"
_FACE = "REye LEye REar LEar"
# The joints of the models BODY_25, COCO and MPI, by their number.
_BODY_JOINTS = {
    25: f"Nose {_ARMS} MidHip {_LEGS} {_FACE} LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel",
    18: f"Nose {_ARMS} {_LEGS} {_FACE}",
    15: f"Head {_ARMS} {_LEGS} Chest",
}
# Paths through the skeleton of every model. A joint that a model lacks is skipped, and each name
# with a leading underscore exists on the left and on the right.
_CHAINS = (
    "Neck Head",
    "Neck Nose _Eye _Ear",
    "Neck _Shoulder _Elbow _Wrist",
    "Neck Chest MidHip _Hip _Knee _Ankle _BigToe _SmallToe",
    "_Ankle _Heel",
    *("_Hand0 " + " ".join(f"_Hand{4 * finger + i}" for i in (1, 2, 3, 4)) for finger in range(5)),
)
# Each array of a person, and the prefix of its joints' names. Old versions omit the suffix _2d.
_PARTS = {"pose": "Joint", "hand_left": "LHand", "hand_right": "RHand", "face": "Face"}
_NUMBERED_NAME = re.compile(r"(.*?)([0-9]{1,18})")
# OpenPose pads the numbers of a video's frames to this many digits.
_VIDEO_DIGITS = 12
# Other JSON formats, by a key of their top-level object or of its first item.
_OTHER_FORMATS = {
    "annotations": "COCO annotations",
    "image_id": "COCO or AlphaPose results",
    "instance_info": "MMPose results",
    "instances": "MMPose results",
    "skeletons": "SLEAP's legacy JSON labels",
}


def list_openpose_files(path: StrPath) -> list[Path]:
    """Return the frame files of a directory in order of name, or `path` itself if it is a file."""
    if not Path(path).is_dir():
        return [Path(path)]
    files = sorted(Path(path).glob("[!.]*.json", case_sensitive=False))
    return [file for file in files if file.stem.endswith("_keypoints")] or files


def read_openpose(path: StrPath) -> Detections:
    """Read the people of a directory of frames, or of one frame's file.

    Raises
    ------
    ValueError
        If a file is malformed, or the files are of several videos or models.
    """
    if not (files := list_openpose_files(path)):
        raise ValueError(f"{path}: a directory must hold OpenPose's JSON files, but it has none")
    with prefix_errors(path):
        frames, order = _parse_frames([file.stem.removesuffix("_keypoints") for file in files])
    people, frame_indices, identifiers = [], [], []
    sizes: dict[str, int] = {}
    for frame, file in enumerate(files[index] for index in order):
        with prefix_errors(file):
            for person in _load_people(file):
                people.append(_parse_parts(person, sizes))
                frame_indices.append(frame)
                identifiers.append(_parse_identifier(person))
    if not sizes:
        raise ValueError(f"{path}: OpenPose found no people in its {len(files)} frames")

    names = {part: _name_joints(part, sizes[part]) for part in _PARTS if part in sizes}
    joints = [name for part_names in names.values() for name in part_names]
    missing = {part: np.full((sizes[part], 3), np.nan) for part in names}
    points = np.array([np.vstack([*(missing | parts).values()]) for parts in people])
    points[~(points[..., 2] > 0)] = np.nan
    labels, tracks = np.unique([NO_TRACK, *identifiers], return_inverse=True)
    track_names = [f"person_{label}" for label in labels[1:]]
    with prefix_errors(path):
        return convert_instances(
            points,
            np.array(frame_indices),
            tracks[1:] - 1,
            track_names,
            joints,
            frames,
            skeleton=_build_skeleton(joints),
        )


def _parse_frames(names: list[str]) -> tuple[NDArray[Any], list[int]]:
    """Return the sorted frame numbers, or else the image names, and their files' indices."""
    matches = list(filter(None, map(_NUMBERED_NAME.fullmatch, names)))
    if len(matches) == len(names):
        videos, numbers = sorted({m[1] for m in matches}), [int(m[2]) for m in matches]
        if len(videos) == 1 and len(set(numbers)) == len(names) and max(numbers) <= MAX_FRAME:
            return np.sort(numbers), np.argsort(numbers).tolist()
        if len(videos) > 1 and all(len(match[2]) == _VIDEO_DIGITS for match in matches):
            raise ValueError(
                f"it has frames of the videos {videos[0]!r} and {videos[1]!r}: "
                "give each its own directory"
            )
    return np.array(names), list(range(len(names)))


def _load_people(file: Path) -> list[dict[str, Any]]:
    try:
        content = json.loads(file.read_bytes())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    match content:
        case {"people": [*people]} if all(isinstance(person, dict) for person in people):
            return people
        case [dict(keys), *_] | dict(keys) if known := [k for k in _OTHER_FORMATS if k in keys]:
            raise ValueError(f"{_OTHER_FORMATS[known[0]]} cannot be read, only OpenPose's JSON")
    raise ValueError("expected OpenPose's JSON, an object with a list 'people'")


def _parse_parts(person: dict[str, Any], sizes: dict[str, int]) -> dict[str, Floats]:
    """Return the (joints, 3) points of each part that `person` has, and record their `sizes`."""
    parts = {}
    for part in _PARTS:
        key = f"{part}_keypoints_2d"
        if values := person.get(key) or person.get(key.removesuffix("_2d")):
            try:
                parts[part] = np.array(values, np.float64).reshape(-1, 3)
            except OverflowError, TypeError, ValueError:
                raise ValueError(f"{key!r} must list x, y and a score for each joint") from None
            if sizes.setdefault(part, size := len(parts[part])) != size:
                raise ValueError(f"{key!r} has {size} joints, but {sizes[part]} in earlier people")
    return parts


def _parse_identifier(person: dict[str, Any]) -> int:
    match person.get("person_id"):
        case [int(identifier)] | int(identifier) if 0 <= identifier < 2**63:
            return identifier
    return NO_TRACK


def _name_joints(part: str, count: int) -> list[str]:
    if part == "pose" and count in _BODY_JOINTS:
        return _BODY_JOINTS[count].split()
    return [f"{_PARTS[part]}{index}" for index in range(count)]


def _build_skeleton(joints: list[str]) -> Skeleton | None:
    bones: list[tuple[str, str]] = []
    for chain in _CHAINS:
        for side in "RL":
            names = [name for name in chain.replace("_", side).split() if name in joints]
            bones += pairwise(names)
    return Skeleton(bones) if bones else None
