"""The accuracy of the initial fit, from many starting frames with imprecise boxes.

python -m benches.face.starts DATA/David

The directory needs landmarks_mediapipe.npz, a model's predictions, which give the boxes and the
reference. A fit is off if its eye and mouth corners are on average over 7% of the face's width
from the reference's.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benches.tracking.common import open_video, use_one_thread
from orthofuse.tracking import Box, FaceTracker
from orthofuse.tracking.face.anatomy import MOUTH_X, MOUTH_Y
from orthofuse.tracking.face.geometry import interpolate_vertices

# In MediaPipe's mesh: the eye and mouth corners, from left to right, and the sides of the face.
CORNER_INDICES, SIDE_INDICES = [33, 133, 362, 263, 61, 291], [234, 454]
# The same points on the model, in face widths.
CORNERS = np.array(
    [[-0.315, 0], [-0.129, 0], [0.129, 0], [0.315, 0], [-MOUTH_X, MOUTH_Y], [MOUTH_X, MOUTH_Y]]
)
MAX_ERROR = 0.07


def iter_starts(landmarks, count: int, seed: int) -> Iterator[tuple[int, Box, float]]:
    """Yield a frame index, an imprecise box and the face's width, for yaws below 30 degrees."""
    rng, across = np.random.default_rng(seed), np.diff(landmarks[:, SIDE_INDICES], axis=1)[:, 0]
    widths = np.linalg.norm(across, axis=1)
    frontal = np.flatnonzero(np.abs(across[:, 2]) < widths / 2)
    for index in np.sort(rng.choice(frontal, count, replace=False)).tolist():
        centre = (landmarks[index, :, :2].min(axis=0) + landmarks[index, :, :2].max(axis=0)) / 2
        size = widths[index] * rng.uniform(0.9, 1.3) * np.array([1, 1.2])
        yield index, Box.from_centre(centre + rng.uniform(-0.1, 0.1, 2) * size, size), widths[index]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    use_one_thread()
    warnings.simplefilter("ignore", RuntimeWarning)
    landmarks = np.load(args.directory / "landmarks_mediapipe.npz")["landmarks"].astype(float)
    frames, tracker, errors, face_count = list(open_video(args.directory)), FaceTracker(), [], 0
    for index, box, width in iter_starts(landmarks, args.count, args.seed):
        face_count += tracker.init(frames[index], box)
        corners = interpolate_vertices(tracker.face.vertices, *tracker.model.locate_points(CORNERS))
        offsets = corners - landmarks[index, CORNER_INDICES, :2]
        errors.append(np.linalg.norm(offsets, axis=1).mean() / width)
    print(
        f"{np.greater(errors, MAX_ERROR).sum()} of {args.count} fits are off, the median error is "
        f"{np.median(errors):.1%} of the width, and {face_count} are classified as faces"
    )


if __name__ == "__main__":
    main()
