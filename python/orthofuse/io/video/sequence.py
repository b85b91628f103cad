"""Read a directory of images as one sequence, numbered by the counter in their names."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from orthofuse.io.video.frame import DEFAULT_FPS, Frame
from orthofuse.io.video.tiff import TIFF_SUFFIXES, read_tiff_image

IMAGE_SUFFIXES = TIFF_SUFFIXES | {".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp"}


# The number of a channel, a slice or a camera, as in t001_c2.tif and cam1_0001.png.
_PLANE_NUMBER = re.compile(r"(?<![a-z])(?:c|ch|chn|channel|w|z|slice|cam|camera|view)[ _-]?\d+")


class SequenceSource:
    """The `FrameSource` of a directory. `frame_files` maps frame numbers to existing files."""

    def __init__(self, directory: Path) -> None:
        images = max(_list_images(directory), _list_images(directory / "img"), key=len)
        if not images:
            raise ValueError(f"{directory}: the directory holds no images")
        self.files = _select_sequence(images)
        self.frame_files = dict(zip(_number_files(self.files), self.files, strict=True))
        self.fps, self.is_truncated = DEFAULT_FPS, False
        self.frame_count = max(self.frame_files) + 1

    def read_frames(self) -> Iterator[Frame]:
        for index, path in self.frame_files.items():
            if (image := _read_image(path)) is not None:
                yield Frame(index, index / self.fps, image)


def _read_image(path: Path) -> NDArray[Any] | None:
    """Return grey or BGR pixels at full bit depth, or None if the file cannot be decoded."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        return read_tiff_image(path)
    try:
        # cv2.imread crashes on a name that is not UTF-8, and np.fromfile mishandles Ctrl-C.
        data = np.frombuffer(path.read_bytes(), np.uint8)
        return cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except OSError, cv2.error:
        return None


def _list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in natural order, with 2.png before 10.png."""
    images = [
        path
        for path in (directory.iterdir() if directory.is_dir() else ())
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.name.startswith(".")
        and not path.is_dir()
    ]
    return sorted(images, key=lambda path: (_split_name(path), path.name))


def _select_sequence(images: list[Path]) -> list[Path]:
    """Return the images that form one sequence, which excludes a preview or a mask."""
    directory = images[0].parent
    tokens = {path: _split_name(path) for path in images}
    numbered = [path for path in images if len(tokens[path]) > 1]
    has_other_counter = len({_PLANE_NUMBER.sub("", path.stem.casefold()) for path in numbered}) > 1
    by_pattern = defaultdict(list)
    for path in numbered:
        # A plane's number is part of the pattern, unless it is the only counter.
        planes = _PLANE_NUMBER.findall(path.stem.casefold()) if has_other_counter else []
        by_pattern[tokens[path][::2], *planes].append(path)
    sequences = [paths for paths in by_pattern.values() if len(paths) > 1]

    # Names with a common prefix and distinct numbers are one sequence, whatever their suffixes.
    prefixes = {tokens[path][:2] for path in numbered}
    if len(prefixes) == len(numbered) > 1 and len({prefix[0] for prefix in prefixes}) == 1:
        selected = numbered
    elif len(sequences) > 1:
        raise ValueError(
            f"{directory} holds several image sequences, such as {sequences[0][0].name} and "
            f"{sequences[1][0].name}: move the frames to a separate directory"
        )
    else:
        selected = sequences[0] if sequences else images

    for first, second in pairwise(selected):
        if tokens[first] == tokens[second]:
            raise ValueError(f"{directory}: {first.name} and {second.name} name the same frame")
    if ignored := sorted(path.name for path in {*images} - {*selected}):
        names = ", ".join(ignored[:3]) + (f" and {len(ignored) - 3} more" if ignored[3:] else "")
        warnings.warn(f"{directory}: ignored {names}, not named like the frames", stacklevel=4)
    return selected


def _number_files(files: list[Path]) -> list[int]:
    """Return frame numbers from the first counter in the names, or else consecutive numbers.

    A counter increases by multiples of its smallest step, which a timestamp does not.
    """
    for numbers in zip(*(map(int, re.findall(r"\d+", path.stem)) for path in files), strict=False):
        steps = [second - first for first, second in pairwise(numbers)]
        unit = min(steps, default=0)
        if unit <= 0 or any(step % unit for step in steps):
            continue
        # HHMMSS and YYYYMMDD have at least five digits, and skip at least 40 values at a carry.
        is_clock = numbers[0] >= 10_000 and all(
            step == unit or (step >= unit + 40 and number % 100 <= unit)
            for step, number in zip(steps, numbers[1:], strict=True)
        )
        if not is_clock:
            return [(number - numbers[0]) // unit for number in numbers]
    return list(range(len(files)))


def _split_name(path: Path) -> tuple[str | int, ...]:
    """Return the alternating text and integer tokens of the stem, which sort in natural order."""
    tokens = re.split(r"(\d+)", path.stem.casefold())
    return tuple(int(token) if index % 2 else token for index, token in enumerate(tokens))
