"""The poses that the writers take."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Floats


class PoseTable(NamedTuple):
    """One point per frame, individual and joint, with the labels of those axes.

    Attributes
    ----------
    points : ndarray, shape (frames, individuals, joints, 3 or 4)
        The coordinates in pixels, then the score. NaN where a joint is missing.
    frames : ndarray, shape (frames,)
        Increasing frame numbers, or image names.
    individuals, joints : sequence of str
    unique_joints : sequence of str
        Joints that belong to no individual. They are stored with the first.
    bones : sequence of (str, str)
    """

    points: Floats
    frames: NDArray[Any]
    individuals: Sequence[str]
    joints: Sequence[str]
    unique_joints: Sequence[str] = ()
    bones: Sequence[tuple[str, str]] = ()

    @property
    def is_video(self) -> bool:
        """Whether the frames are numbered, as opposed to named images."""
        return self.frames.dtype.kind == "i"

    @property
    def axes(self) -> str:
        """The names of the coordinates: ``xy`` or ``xyz``."""
        return "xyz"[: self.points.shape[-1] - 1]

    def pad_frames(self) -> Self:
        """Insert NaN for each omitted number from 0, for tools that take a row for a frame."""
        if not self.is_video or self.frames[-1] + 1 == len(self.frames):
            return self
        points = np.full((self.frames[-1] + 1, *self.points.shape[1:]), np.nan)
        points[self.frames] = self.points
        return self._replace(points=points, frames=np.arange(len(points)))
