"""Find labelled sequences, and run trackers on them on a single thread."""

import time
from collections.abc import Collection, Iterable
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from orthofuse.io.video import Video
from orthofuse.tracking.inputs import Image

# Frames per time slice: long enough to warm the caches, and short against changes of load.
_FRAMES_PER_SLICE = 25


class Tracker(Protocol):
    def init(self, frame: Any, target: Any, /) -> object: ...

    def update(self, frame: Any, /) -> tuple[bool, Any]: ...


def use_one_thread() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)


def find_label_files(root: Path, pattern: str) -> list[Path]:
    """Return the files that match `pattern` in `root` and in the directories in it."""
    if not (paths := [*sorted(root.glob(pattern)), *sorted(root.glob(f"*/{pattern}"))]):
        raise SystemExit(f"{root}: neither it nor a directory in it has a {pattern}")
    return paths


def open_video(directory: Path) -> Video:
    """Open the video.* of a sequence, or else its images."""
    return Video(next(directory.glob("video.*"), directory))


class TrackerRun:
    """A tracker's results and processor time. A lost target repeats the previous result."""

    def __init__(self, tracker: Tracker, first_frame: Image, target: Any) -> None:
        self._tracker = tracker
        tracker.init(first_frame, target)
        self.results = [np.array(target, float)]
        self.statuses = [True]
        self.seconds = 0.0

    def track_frame(self, frame: Image) -> None:
        start_time = time.process_time()
        ok, result = self._tracker.update(frame)
        self.seconds += time.process_time() - start_time
        self.statuses.append(bool(ok))
        self.results.append(np.array(result, float) if ok else self.results[-1])


def run_interleaved(runs: Collection[TrackerRun], frames: Iterable[Image]) -> None:
    """Alternate between the runs, so that all are measured under the same machine load."""
    for batch in batched(frames, _FRAMES_PER_SLICE, strict=False):
        for run in runs:
            for frame in batch:
                run.track_frame(frame)


def print_scores(scores: dict[str, dict[str, tuple[float, TrackerRun]]]) -> None:
    """Print a row per tracker: its score on each sequence, their mean, and its frame rate."""
    print("| Tracker |", " | ".join(scores), "| Mean | Frames/s |")
    print("| --- " * (len(scores) + 3) + "|")
    for name in next(iter(scores.values())):
        values, runs = zip(*(sequence[name] for sequence in scores.values()), strict=True)
        fps = sum(len(run.results) - 1 for run in runs) / sum(run.seconds for run in runs)
        cells = (f"{value:.3f}" for value in [*values, np.mean(values)])
        print(f"| {name} |", " | ".join(cells), f"| {fps:.1f} |")
