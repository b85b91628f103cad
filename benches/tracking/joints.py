"""ArticulatedTracker against one CSRT per joint and Lucas-Kanade.

    python -m benches.tracking.joints DATA

A sequence is a directory with skeleton.csv, joints.csv (frame,track,joint,x,y), and img/ or
video.*. Its first track starts at its first labelled frame. The score is the fraction of later
labels that are within 0.2 initial mean bone lengths. Decoding is not timed. CSRT requires
opencv-contrib-python-headless.
"""

import argparse
import csv
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benches.tracking.common import (
    Tracker,
    TrackerRun,
    find_label_files,
    open_video,
    print_scores,
    run_interleaved,
    use_one_thread,
)
from orthofuse._numeric.arrays import Floats
from orthofuse.io.skeleton import read_skeleton
from orthofuse.tracking import ArticulatedTracker, Box


class CsrtPerJoint:
    def __init__(self, side: float) -> None:
        self._side = max(12, round(side))

    def init(self, frame: Any, joints: Floats) -> None:
        self._joints = joints.copy()
        self._trackers = [cv2.TrackerCSRT.create() for _ in joints]
        for tracker, joint in zip(self._trackers, joints, strict=True):
            tracker.init(frame, [round(v) for v in Box.from_centre(joint, [self._side] * 2)])

    def update(self, frame: Any) -> tuple[bool, Floats]:
        for joint, tracker in enumerate(self._trackers):
            ok, box = tracker.update(frame)
            if ok:
                self._joints[joint] = Box(*box).centre
        return True, self._joints


class LucasKanade:
    def init(self, frame: Any, joints: Floats) -> None:
        self._frame, self._joints = frame, joints.astype(np.float32)

    def update(self, frame: Any) -> tuple[bool, Floats]:
        self._joints = cv2.calcOpticalFlowPyrLK(self._frame, frame, self._joints, None)[0]
        self._frame = frame
        return True, self._joints


def read_labels(directory: Path, frame_count: int) -> tuple[int, Floats, list[list[int]]]:
    """Return the first labelled frame, its joints from then on (NaN if unlabelled), and bones."""
    with (directory / "joints.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    rows = [
        row for row in rows if row["track"] == rows[0]["track"] and int(row["frame"]) < frame_count
    ]
    first_index = min(int(row["frame"]) for row in rows)
    names = [row["joint"] for row in rows if int(row["frame"]) == first_index]
    labels = np.full((frame_count, len(names), 2), np.nan)
    for row in rows:
        if row["joint"] in names:
            labels[int(row["frame"]), names.index(row["joint"])] = float(row["x"]), float(row["y"])
    bones = read_skeleton(directory / "skeleton.csv").bones
    pairs = [[names.index(name) for name in bone] for bone in bones if set(bone) <= set(names)]
    return first_index, labels[first_index:], pairs


def compute_pck(joints: Floats, labels: Floats, distance: float) -> float:
    """Return the fraction of labels after the first frame that are within `distance` pixels."""
    errors = np.linalg.norm(joints - labels[: len(joints)], axis=-1)[1:]
    return float(np.mean(errors[np.isfinite(labels[1 : len(joints), :, 0])] <= distance))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--frames", type=int, default=300, help="frames per sequence")
    parser.add_argument(
        "--csrt", type=float, nargs="*", default=[1.0], help="CSRT box sides, in mean bone lengths"
    )
    args = parser.parse_args()
    use_one_thread()
    scores = {}
    for path in find_label_files(args.data, "skeleton.csv"):
        directory, video = path.parent, open_video(path.parent)
        first_index, labels, bones = read_labels(directory, args.frames)
        bone_length = float(np.linalg.norm(np.diff(labels[0][bones], axis=1), axis=-1).mean())
        trackers: dict[str, Tracker] = {
            "ArticulatedTracker": ArticulatedTracker(bones),
            "paper": ArticulatedTracker(bones, "paper"),
            **{
                f"CSRT per joint, {side:g} bones": CsrtPerJoint(side * bone_length)
                for side in args.csrt
            },
            "Lucas-Kanade": LucasKanade(),
        }
        frames = islice(video, first_index, args.frames)
        frame = next(frames)
        runs = {name: TrackerRun(tracker, frame, labels[0]) for name, tracker in trackers.items()}
        run_interleaved(runs.values(), frames)
        scores[directory.name] = {
            name: (compute_pck(np.array(run.results), labels, 0.2 * bone_length), run)
            for name, run in runs.items()
        }
    print_scores(scores)


if __name__ == "__main__":
    main()
