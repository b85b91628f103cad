"""Read sequences in the layout of the OTB benchmark (Wu, Lim and Yang, 2013)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from benches.tracking.common import find_label_files, open_video
from orthofuse._numeric.arrays import Floats
from orthofuse.io.video import Video
from orthofuse.tracking.inputs import Image

# The number of unlabelled images before the first label, which OTB's files do not state.
_LEADING_IMAGE_COUNTS = {"David": 299}


@dataclass(frozen=True)
class BoxSequence:
    """One target. `labels` has a box that counts from 0 for each frame from `first_index` on."""

    name: str
    directory: Path
    video: Video
    first_index: int
    labels: Floats

    def iter_frames(self, start: int = 0, stop: int | None = None) -> Iterator[Image]:
        """Yield the frames of ``labels[start:stop]``."""
        start, stop, _ = slice(start, stop).indices(len(self.labels))
        return islice(self.video, self.first_index + start, self.first_index + stop)


def read_sequences(root: Path) -> Iterator[BoxSequence]:
    """Yield each target of `root`, or of the directories in it."""
    for path in find_label_files(root, "groundtruth_rect*.txt"):
        if not (lines := path.read_text().replace(",", " ").strip().splitlines()):
            continue  # Human4 has an empty file for its first target.
        labels, video = np.loadtxt(lines, ndmin=2) - [1, 1, 0, 0], open_video(path.parent)
        directory_name = path.resolve().parent.name
        first_index = _LEADING_IMAGE_COUNTS.get(directory_name, 0)
        if video.frame_count < first_index + len(labels):
            first_index = 0  # This copy has only the labelled frames.
        name = directory_name + Path(path.stem).suffix
        if (frame_count := video.frame_count - first_index) != len(labels):
            print(f"{name}: has {frame_count} frames but {len(labels)} labels")
        yield BoxSequence(name, path.parent, video, first_index, labels[:frame_count])
