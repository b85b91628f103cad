"""The 3-D poses of a recording and their conversions."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._files import StrPath
from orthofuse._validation import Floats
from orthofuse.io.anipose_csv import write_anipose_csv
from orthofuse.io.output import expand_placeholder
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.models import Camera

if TYPE_CHECKING:
    import xarray

INDIVIDUAL_PLACEHOLDER = "{individual}"
# Frames that are converted at once when a CSV file is written.
_BLOCK_FRAME_COUNT = 256


class JointStatus(IntEnum):
    """What a joint's position rests on. The values of `Poses3D.status`."""

    MISSING = 0
    """It has no position."""
    INTERPOLATED = 1
    """No camera sees it. It comes from the neighbouring frames and its bones."""
    SINGLE_VIEW = 2
    """One camera sees it. Its depth comes from its bones and the neighbouring frames."""
    TRIANGULATED = 3
    """Several cameras see it."""


@dataclass(frozen=True)
class CameraReport:
    """How one input was used.

    Attributes
    ----------
    name : str
        The name of `camera`, or its index.
    source : str
        The input's name.
    camera : Camera
        The camera that the input was used with. It is another input's if they were swapped.
    delay : int
        The input's frame ``t + delay`` was used for frame ``t``.
    is_used : bool
        False for a miscalibrated camera, or one with no candidates.
    noise : float
        The standard deviation of a typical peak, in pixels.
    problems : tuple of str
        What was wrong, and what was done about it.
    """

    name: str
    source: str
    camera: Camera
    delay: int
    is_used: bool
    noise: float
    problems: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Poses3D:
    """One position in space per frame, animal and joint.

    Attributes
    ----------
    xyz : ndarray, shape (frames, animals, joints, 3)
        In the calibration's axes and units. NaN for a missing joint, as are the other floats.
    covariance : ndarray, shape (frames, animals, joints, 3, 3)
        Of `xyz`, from the noise that the cameras' disagreement shows.
    scores : ndarray, shape (frames, animals, joints)
        The mean score of the chosen peaks.
    camera_counts : ndarray, shape (frames, animals, joints)
        The number of chosen peaks. A joint with fewer than two was not triangulated: see `status`.
    choice : ndarray, shape (frames, animals, joints, cameras)
        Each chosen candidate's index along its input's K axis, or -1.
    is_mirrored : ndarray of bool, shape (frames, animals, joints, cameras)
        Whether that candidate is one of the mirrored joint, which the network confused it with.
    errors : ndarray, shape (frames, animals, joints, cameras)
        The distance in pixels from the projection of `xyz` to the chosen candidate.
    joints : tuple of str
    frames : ndarray
        The frame numbers, or image names, of all inputs together.
    individuals : list of str
        The animals' names: the input's, or ``individual_0`` and so on.
    bone_lengths : dict
        The median length of each given or inferred bone, by its joints' names.
    cameras : tuple of CameraReport
        In the order of the inputs.
    is_continuous : bool
        Whether consecutive frames were found to be related. If not, animals have no identity.
    """

    xyz: Floats
    covariance: NDArray[np.float32]
    scores: NDArray[np.float32]
    camera_counts: NDArray[np.uint8]
    choice: NDArray[np.int32]
    is_mirrored: NDArray[np.bool_]
    errors: NDArray[np.float32]
    joints: tuple[str, ...]
    frames: NDArray[Any]
    individuals: list[str]
    bone_lengths: dict[tuple[str, str], float]
    cameras: tuple[CameraReport, ...]
    is_continuous: bool

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        shape = "{} frames, {} x {} joints".format(*self.scores.shape)
        return f"<Poses3D: {shape}, {np.mean(self.camera_counts > 1):.1%} triangulated>"

    @property
    def status(self) -> NDArray[np.uint8]:
        """The `JointStatus` of each joint, of shape (frames, animals, joints)."""
        return ~np.isnan(self.xyz[..., 0]) + np.minimum(self.camera_counts, 2)

    @property
    def standard_errors(self) -> NDArray[np.float32]:
        """The standard deviation of each coordinate, of the shape and in the units of `xyz`."""
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))

    def format_summary(self) -> str:
        """Return the number of joints of each status, and a table with a row per camera."""
        counts = np.bincount(self.status.ravel(), minlength=len(JointStatus))
        statuses = [
            f"{counts[s]:,} {s.name.lower().replace('_', ' ')}" for s in reversed(JointStatus)
        ]
        rows = [["camera", "peaks used", "median error", "95% error", "delay", "input"]]
        for index, report in enumerate(self.cameras):
            errors = self.errors[..., index][self.choice[..., index] >= 0]
            quantiles: list[float] = (
                np.nanquantile(errors, [0.5, 0.95]).tolist() if errors.size else []
            )
            cells = [f"{error:.2f} px" for error in quantiles] or ["-", "-"]
            count = f"{errors.size:,}" if report.is_used else "excluded"
            rows.append([report.name, count, *cells, str(report.delay), report.source])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        return "\n".join(
            [f"animals: {len(self.individuals)}; joints: {', '.join(statuses)}", *table]
        )

    def save(self, path: StrPath | None) -> None:
        """Write the poses atomically: `to_xarray` to an ``.nc`` file, and otherwise `to_csv`.

        Raises
        ------
        ValueError
            If the suffix is that of another format.
        OSError
            If the file cannot be written.
        """
        if path and check_output_format(path) == ".nc":
            from orthofuse.io.poses.movement import write_dataset

            write_dataset(path, self.to_xarray())
        else:
            self.to_csv(path)

    def to_csv(self, path: StrPath | None) -> None:
        """Write Anipose's 3-D CSV atomically. ``JOINT_ncams`` is below 2 unless it is triangulated.

        Anipose's file holds one animal, so the joints of several are named ``INDIVIDUAL_JOINT``.

        Parameters
        ----------
        path : path-like or None
            None and ``-`` are standard output. If it contains ``{individual}``, each animal is
            written to its own file, with its name there.

        Raises
        ------
        OSError
            If a file cannot be written.
        """
        if len(paths := self.list_csv_paths(path)) == len(self.individuals):
            for animal, own_path in enumerate(paths):
                write_anipose_csv(own_path, self.joints, self._iter_rows(slice(animal, animal + 1)))
        else:
            joints = [f"{name}_{joint}" for name in self.individuals for joint in self.joints]
            write_anipose_csv(path, joints, self._iter_rows(slice(None)))

    def list_csv_paths(self, path: StrPath | None) -> list[StrPath | None]:
        """Return the files that `to_csv` writes for `path`."""
        if path is None or INDIVIDUAL_PLACEHOLDER not in os.fspath(path):
            return [path]
        return [*expand_placeholder(path, INDIVIDUAL_PLACEHOLDER, self.individuals)]

    def to_xarray(self, fps: float | None = None) -> xarray.Dataset:
        """Convert to a dataset as `movement` defines it. Needs the ``xarray`` extra.

        Parameters
        ----------
        fps : float, optional
            Frames per second, for time in seconds. By default, time is in frames.

        Returns
        -------
        xarray.Dataset
            ``position(time, space, keypoint, individual)``, ``confidence``, ``standard_error``,
            ``status``, ``camera_count``, and ``reprojection_error``, ``choice`` and ``is_mirrored``
            by ``camera``. Time starts at frame 0, and frames that the inputs omit are missing.
            Named frames have the coordinate ``image`` along ``time``.

        Raises
        ------
        ValueError
            If `fps` is not finite and positive.
        """
        from orthofuse.io.poses.movement import build_movement_dataset

        points = np.concatenate([self.xyz, self.scores[..., None]], -1)
        dataset = build_movement_dataset(
            PoseTable(points, self.frames, self.individuals, self.joints), fps
        )
        variables: list[tuple[str, NDArray[Any], float, list[str]]] = [
            ("standard_error", self.standard_errors, np.nan, ["space"]),
            ("status", self.status, JointStatus.MISSING, []),
            ("camera_count", self.camera_counts, 0, []),
            ("reprojection_error", self.errors, np.nan, ["camera"]),
            ("choice", self.choice, -1, ["camera"]),
            ("is_mirrored", self.is_mirrored, False, ["camera"]),
        ]
        for name, values, missing_value, axes in variables:
            padded = np.full(
                (dataset.sizes["time"], *values.shape[1:]), missing_value, values.dtype
            )
            padded[self.get_frame_numbers()] = values
            dataset[name] = ("time", *axes, "keypoint", "individual"), np.moveaxis(padded.T, -1, 0)
        meanings = " ".join(status.name.lower() for status in JointStatus)
        dataset["status"].attrs.update(
            flag_values=np.array(list(JointStatus), np.uint8), flag_meanings=meanings
        )
        if self.frames.dtype.kind != "i":
            dataset = dataset.assign_coords(image=("time", self.frames))
        return dataset.assign_coords(camera=[report.name for report in self.cameras])

    def get_frame_numbers(self) -> NDArray[np.int64]:
        """Return `frames`, or the indices of named images."""
        return self.frames if self.frames.dtype.kind == "i" else np.arange(len(self))

    def get_bone_indices(self) -> NDArray[np.intp]:
        """Return the (bones, 2) joint indices of `bone_lengths`."""
        indices = [list(map(self.joints.index, bone)) for bone in self.bone_lengths]
        return np.array(indices, np.intp).reshape(-1, 2)

    def _iter_rows(self, animals: slice) -> Iterator[tuple[int, Floats]]:
        """Yield each frame's number and its values for `write_anipose_csv`."""
        numbers = self.get_frame_numbers()
        for start in range(0, len(self), _BLOCK_FRAME_COUNT):
            block = slice(start, start + _BLOCK_FRAME_COUNT), animals
            counts = self.camera_counts[block]
            errors = np.nansum(self.errors[block], -1) / np.where(counts > 0, counts, np.nan)
            values = np.stack(
                [*np.moveaxis(self.xyz[block], -1, 0), errors, counts, self.scores[block]], -1
            )
            yield from zip(numbers[block[0]].tolist(), values, strict=True)


def check_output_format(path: StrPath) -> str:
    """Return the lower-case suffix of `path`. Raise ValueError if `Poses3D.save` rejects it."""
    suffix = Path(path).suffix.lower()
    if suffix not in {"", ".csv", ".txt", ".nc"}:
        raise ValueError(f"{path}: the name of a 3-D pose file must end in .csv or .nc")
    if suffix == ".nc" and INDIVIDUAL_PLACEHOLDER in os.fspath(path):
        raise ValueError(
            f"{path}: an .nc file holds all animals, so it takes no {INDIVIDUAL_PLACEHOLDER}"
        )
    return suffix
