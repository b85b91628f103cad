"""The frame type, and the interface of the sources that produce frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

# Frames per second of a source that stores no timing: the most common camera rate.
DEFAULT_FPS = 30.0


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded image and its position in the recording.

    Attributes
    ----------
    index : int
        The frame number, from 0. Frames that are missing or cannot be decoded are counted.
    time : float
        The presentation time, in seconds after frame 0.
    image : ndarray of shape (height, width) or (height, width, 3)
        Grey or BGR pixels, at the bit depth of the source.
    is_concealed : bool
        Whether the frame, or a frame that it is predicted from, is damaged. The decoder has then
        substituted other pixels, so `image` may show objects at wrong positions.
    """

    index: int
    time: float
    image: NDArray[Any]
    is_concealed: bool = False


class FrameSource(Protocol):
    """A reader of one kind of recording. `Video` documents the attributes."""

    files: list[Path]
    fps: float
    frame_count: int
    is_truncated: bool

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames that can be decoded, in increasing order of index."""


class Orientation(NamedTuple):
    """The transposition, and then the flips, that turn a stored image into the displayed one."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def transform_image(self, image: NDArray[Any]) -> NDArray[Any]:
        """Return `image` as displayed, in C order."""
        if self.transpose:
            image = image.swapaxes(0, 1)
        return np.ascontiguousarray(image[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1])
