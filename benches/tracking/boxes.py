"""PartTracker against OpenCV's trackers, on any directory in OTB's layout.

    python -m benches.tracking.boxes DATA

A sequence is a directory with groundtruth_rect.txt or groundtruth_rect.N.txt, and img/ or video.*.
The score is OTB's success AUC from one start. Decoding is not timed. The baselines need
opencv-contrib-python-headless.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benches.tracking.common import (
    Tracker,
    TrackerRun,
    print_scores,
    run_interleaved,
    use_one_thread,
)
from benches.tracking.otb import read_sequences
from orthofuse._numeric.arrays import Floats, Mask
from orthofuse.tracking import PartTracker
from tests.support.tracking_scenes import compute_iou

# A box whose IoU with the label is lower is on the wrong target.
MIN_TARGET_IOU = 0.1


class StaticBox:
    """Does nothing: the box stays where it is."""

    def init(self, frame: Any, box: Any) -> None:
        self._box = box

    def update(self, frame: Any) -> tuple[bool, Any]:
        return True, self._box


TRACKERS: dict[str, Callable[[], Tracker]] = {
    "PartTracker": PartTracker,
    "paper": lambda: PartTracker("paper"),
    "CSRT": lambda: cv2.TrackerCSRT.create(),
    "KCF": lambda: cv2.TrackerKCF.create(),
    "static": StaticBox,
}


def find_labelled_frames(labels: Floats) -> Mask:
    return np.asarray((labels[:, 2:] > 0).all(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, nargs="+")
    add("--trackers", nargs="+", choices=TRACKERS, default=list(TRACKERS))
    add("--limit", nargs="+", default=[], metavar="NAME=FRAMES", help="score only the first frames")
    add("--start", type=float, default=0, help="fraction of each sequence to skip")
    add("--shift", type=float, default=0, help="offset of the first box in x and y, in box sizes")
    args = parser.parse_args()
    limits = {name: int(count) for name, count in (limit.split("=") for limit in args.limit)}
    use_one_thread()
    scores: dict[str, dict[str, tuple[float, TrackerRun]]] = {}
    found_ious: dict[str, list[float]] = {name: [] for name in args.trackers}
    for sequence in (sequence for root in args.data for sequence in read_sequences(root)):
        labels = sequence.labels[: limits.get(sequence.name)]
        start = int(args.start * len(labels))
        start += int(find_labelled_frames(labels[start:]).argmax())
        frames, box = sequence.iter_frames(start, len(labels)), labels[start].copy()
        box[:2] += args.shift * box[2:]
        initial_target = next(frames), box.round().astype(int).tolist()
        runs = {name: TrackerRun(TRACKERS[name](), *initial_target) for name in args.trackers}
        run_interleaved(runs.values(), frames)
        scores[sequence.name] = {}
        for name, run in runs.items():
            run_labels = labels[start : start + len(run.results)]
            ious, is_labelled = (
                compute_iou(run.results, run_labels),
                find_labelled_frames(run_labels),
            )
            auc = float(np.mean(ious[is_labelled, None] > np.linspace(0, 1, 21)))
            scores[sequence.name][name] = auc, run
            found_ious[name] += ious[is_labelled & run.statuses].tolist()
    print_scores(scores)
    for name, values in found_ious.items():
        wrong_fraction = np.mean(np.less(values, MIN_TARGET_IOU))
        print(f"{name}: {wrong_fraction:.2%} of {len(values)} ok frames are on the wrong target")


if __name__ == "__main__":
    main()
