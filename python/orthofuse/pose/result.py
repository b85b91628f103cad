"""The poses of a recording and their conversions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._files import StrPath
from orthofuse.io.poses import select_writer
from orthofuse.io.poses.deeplabcut_csv import write_deeplabcut_csv
from orthofuse.io.poses.pose_table import PoseTable

if TYPE_CHECKING:
    import xarray

_CAUSES = {
    "moved": ("averaged", "replaced", "reassigned"),
    "dropped": ("low_score", "placeholder", "no_animal", "mirror_overlap", "implausible"),
}


@dataclass(frozen=True)
class JointCounts:
    """What happened to the input's joints. Each of them is in exactly one count.

    With a grouping, the input's joints are all of its candidates. Without one, they are each
    joint's top candidates in each frame, one per animal.

    Attributes
    ----------
    kept : int
        Output unchanged.
    averaged : int
        Moved to the mean of the ensemble members that agree.
    replaced : int
        Moved to another candidate.
    reassigned : int
        Moved to another animal than the input's grouping gives.
    low_score : int
        Dropped for a score below `min_score`.
    placeholder : int
        Dropped as a (0, 0) that stands for a hidden joint.
    no_animal : int
        Dropped because it belongs to none of the tracked animals.
    mirror_overlap : int
        Dropped for lying on its mirrored joint.
    implausible : int
        Dropped because the bone lengths and the other frames contradict it.
    """

    kept: int = 0
    averaged: int = 0
    replaced: int = 0
    reassigned: int = 0
    low_score: int = 0
    placeholder: int = 0
    no_animal: int = 0
    mirror_overlap: int = 0
    implausible: int = 0

    @property
    def moved(self) -> int:
        """The number of joints that are output at another position or for another animal."""
        return sum(getattr(self, cause) for cause in _CAUSES["moved"])

    @property
    def dropped(self) -> int:
        """The number of joints that are not output."""
        return sum(getattr(self, cause) for cause in _CAUSES["dropped"])

    def __str__(self) -> str:
        parts = [f"{self.kept:,} joints kept"]
        for outcome, causes in _CAUSES.items():
            counts = {cause.replace("_", " "): getattr(self, cause) for cause in causes}
            details = ", ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
            parts.append(f"{sum(counts.values()):,} {outcome}" + (details and f" ({details})"))
        return ", ".join(parts)


@dataclass(frozen=True, eq=False, repr=False)
class Poses:
    """One position per frame, animal and joint.

    Attributes
    ----------
    xy : ndarray, shape (frames, animals, joints, 2 or 3)
        The chosen candidates, or the mean of an ensemble's agreeing members. NaN where a joint
        has no accepted candidate.
    scores : ndarray, shape (frames, animals, joints)
        The chosen candidates' scores, or NaN.
    choice : ndarray, shape (frames, animals, joints)
        Their indices along the candidates' K axis, or -1. Of an ensemble's agreeing members, the
        one with the highest score is chosen.
    joints : tuple of str
    frames : ndarray
        The frame numbers, or image names, of the candidates.
    bone_lengths : dict
        The length of each bone used, by its joints' names; NaN if never detected together.
    individuals : list of str
        The animals' names: the input's, or ``individual_0`` and so on.
    unique_joints : tuple of str
        The input's joints that belong to no individual. They are stored with the first animal.
    counts : JointCounts
        The numbers of the input's joints that were kept, moved and dropped, by cause.
    limited_frame_count : int
        The number of frames in which a search reached its node limit.
    """

    xy: NDArray[np.float64]
    scores: NDArray[np.float64]
    choice: NDArray[np.intp]
    joints: tuple[str, ...]
    frames: NDArray[Any]
    bone_lengths: dict[tuple[str, str], float]
    individuals: list[str]
    unique_joints: tuple[str, ...]
    counts: JointCounts
    limited_frame_count: int

    def __len__(self) -> int:
        return len(self.xy)

    def __repr__(self) -> str:
        frame_count, animal_count, joint_count = self.scores.shape
        found = np.mean(self.choice >= 0)
        shape = f"{frame_count} frames, {animal_count} x {joint_count} joints"
        return f"<Poses: {shape}, {found:.1%} found>"

    def save(self, path: StrPath | None, *, video: StrPath | None = None) -> None:
        """Write the poses atomically, in the format that the suffix of `path` selects.

        Parameters
        ----------
        path : path-like or None
            ``.h5`` is DeepLabCut's HDF5 (extra ``hdf5``), ``.slp`` is SLEAP's (extra ``sleap``) and
            ``.nc`` is movement's (extra ``xarray``). Other text files and None are as for `to_csv`.
        video : path-like, optional
            The video that an ``.slp`` file refers to, or a SLEAP file that refers to it.

        Raises
        ------
        ValueError
            If the suffix is that of another format, or 3-D poses are saved as ``.slp``.
        OSError
            If the file cannot be written.
        """
        select_writer(path, video)(self._build_table())

    def to_csv(self, path: StrPath | None) -> None:
        """Write a DeepLabCut CSV atomically.

        Its readers take row numbers for time, so it starts at frame 0, and frames that the
        candidates omit get empty rows.

        Parameters
        ----------
        path : path-like or None
            None and ``-`` are standard output.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        write_deeplabcut_csv(path, self._build_table())

    def to_xarray(self, fps: float | None = None) -> xarray.Dataset:
        """Convert to a dataset as `movement` defines it. Needs the ``xarray`` extra.

        Parameters
        ----------
        fps : float, optional
            Frames per second, for time in seconds. By default, time is in frames.

        Returns
        -------
        xarray.Dataset
            ``position(time, space, keypoint, individual)`` and ``confidence``. Time starts at
            frame 0, and frames that the candidates omit are NaN.

        Raises
        ------
        ValueError
            If `fps` is not finite and positive.
        """
        from orthofuse.io.poses.movement import build_movement_dataset

        return build_movement_dataset(self._build_table(), fps)

    def _build_table(self) -> PoseTable:
        points = np.concatenate([self.xy, self.scores[..., None]], -1)
        labels = self.frames, self.individuals, self.joints, self.unique_joints
        return PoseTable(points, *labels, list(self.bone_lengths))
