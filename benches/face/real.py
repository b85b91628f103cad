"""Accuracy and speed on real video, compared with OpenCV's CSRT and Lucas-Kanade, on one thread.

python -m benches.face.real DATA/David DATA/FaceOcc2 ...

Each directory is in OTB's layout. One with landmarks_mediapipe.npz is scored on seven of those
landmarks (a model's predictions), and one with rotated_boxes.csv on roll.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from benches.tracking.common import TrackerRun, run_interleaved, use_one_thread
from benches.tracking.otb import BoxSequence, read_sequences
from orthofuse.tracking.face import FaceTracker

# The eye corners, nose tip and mouth corners in MediaPipe's mesh.
LANDMARK_INDICES = [33, 133, 362, 263, 1, 61, 291]


class RecordingTracker:
    """Records every result of a `FaceTracker`, lost or not."""

    def __init__(self, markers) -> None:
        self.tracker, self.markers = FaceTracker(), markers

    def init(self, frame, box) -> None:
        self.tracker.init(frame, box, self.markers)
        self.faces, self.ok = [self.tracker.face], [True]

    def update(self, frame):
        ok, face = self.tracker.update(frame)
        self.faces.append(face)
        self.ok.append(ok)
        return ok, face.centre


def track_lucas_kanade(frames, points):
    greys = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in frames]
    trajectory = [points.astype(np.float32)]
    for previous, current in pairwise(greys):
        trajectory.append(cv2.calcOpticalFlowPyrLK(previous, current, trajectory[-1], None)[0])
    return np.array(trajectory)


def evaluate_sequence(sequence: BoxSequence) -> None:
    directory, frames, boxes = sequence.directory, list(sequence.iter_frames()), sequence.labels
    landmarks = None
    if (path := directory / "landmarks_mediapipe.npz").exists():
        landmarks = np.load(path)["landmarks"][:, LANDMARK_INDICES, :2].astype(float)

    recorder = RecordingTracker(None if landmarks is None else landmarks[0])
    runs = [
        TrackerRun(t, frames[0], boxes[0].astype(int).tolist())
        for t in (recorder, cv2.TrackerCSRT.create())
    ]
    run_interleaved(runs, frames[1:])
    rate, baseline_rate = ((len(frames) - 1) / run.seconds for run in runs)
    print(
        f"{directory.name}: {rate:.0f} frames/s, CSRT {baseline_rate:.0f}, "
        f"ratio {rate / baseline_rate:.1f}"
    )

    ok, offsets = np.array(recorder.ok), [face.centre for face in recorder.faces] - boxes[:, :2]
    is_inside = ((offsets >= 0) & (offsets <= boxes[:, 2:])).all(axis=1)
    print(
        f"  tracked in {ok.mean():.1%} of frames; of those, {is_inside[ok].mean():.1%} in the box"
    )
    if landmarks is not None:
        trajectories = {
            "FaceTracker": np.array([face.markers for face in recorder.faces]),
            "Lucas-Kanade": track_lucas_kanade(frames, landmarks[0]),
        }
        for name, trajectory in trajectories.items():
            error = np.nanmean(np.linalg.norm(trajectory - landmarks, axis=2))
            print(f"  {name}: mean error {error:.2f} px")
    if (path := directory / "rotated_boxes.csv").exists():
        labels = np.genfromtxt(path, delimiter=",", names=True)
        errors = np.abs([recorder.faces[int(i)].roll for i in labels["frame"]] - labels["roll_deg"])
        print(f"  roll error: median {np.median(errors):.1f}, mean {errors.mean():.1f} degrees")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    use_one_thread()
    for root in parser.parse_args().directories:
        for sequence in read_sequences(root):
            evaluate_sequence(sequence)


if __name__ == "__main__":
    main()
