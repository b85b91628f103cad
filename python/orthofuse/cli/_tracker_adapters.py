"""One interface through which ``orthofuse track`` runs, tabulates and draws each tracker."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from orthofuse.cues import Model
from orthofuse.io.video.drawing import Canvas
from orthofuse.tracking import ArticulatedTracker, Box, FaceModel, FaceTracker, PartTracker
from orthofuse.tracking.drawing import draw_box, draw_skeleton
from orthofuse.tracking.inputs import Image
from orthofuse.tracking.trackers import Preset

type Row = Sequence[float | str]


class TrackerAdapter(Protocol):
    """A tracker and its initial target.

    Attributes
    ----------
    columns : tuple of str
        The names of the cells of a row.
    start_index : int or None
        The number of the frame in which the target is given, if the target's file states it.
    """

    columns: tuple[str, ...]
    start_index: int | None = None

    def start_tracking(self, image: Image) -> bool:
        """Initialise the tracker on the target in `image`, and return whether it is there."""

    def track_frame(self, image: Image) -> bool:
        """Update the tracker, and return whether it found the target."""

    def list_rows(self, ok: bool) -> list[Row]:
        """Return the rows of the current frame. Unless `ok`, they hold no position."""

    def draw_state(self, canvas: Canvas, ok: bool) -> None:
        """Draw the result for the current frame."""


class BoxAdapter(TrackerAdapter):
    """`PartTracker`, with one row per frame."""

    def __init__(self, box: Sequence[float], preset: Preset) -> None:
        self.columns = ("x", "y", "width", "height", "visible_parts", "confidence")
        self._tracker, self._box = PartTracker(preset), Box(*box)

    def start_tracking(self, image: Image) -> bool:
        self._tracker.init(image, self._box)
        return True

    def track_frame(self, image: Image) -> bool:
        ok, self._box = self._tracker.update(image)
        return ok

    def list_rows(self, ok: bool) -> list[Row]:
        visible_count = int(np.sum(self._tracker.visible & ok))
        confidence = round(self._tracker.confidence, 3) if ok else math.nan
        return [[*_round_pixels(self._box, ok), visible_count, confidence]]

    def draw_state(self, canvas: Canvas, ok: bool) -> None:
        draw_box(canvas, self._box, self._tracker.part_centres, self._tracker.visible & ok)


class SkeletonAdapter(TrackerAdapter):
    """`ArticulatedTracker`, with one row per joint and frame."""

    def __init__(
        self,
        skeleton_path: Path,
        joints_path: Path,
        track: str | None,
        frame: int | None,
        preset: Preset,
    ) -> None:
        # The table reader is slow to import, and the other adapters do not need it.
        from orthofuse.io.initial_pose import read_initial_pose
        from orthofuse.io.skeleton import read_skeleton

        skeleton = read_skeleton(skeleton_path)
        if not joints_path.exists():
            raise FileNotFoundError(
                f"{joints_path}: no such file. --joints names a table of initial joint positions, "
                "with columns joint, x and y"
            )
        self.start_index, positions = read_initial_pose(joints_path, track, skeleton.joints, frame)
        if missing := [name for name in skeleton.joints if name not in positions]:
            warnings.warn(
                f"{joints_path} has no position for {', '.join(map(repr, missing))} in frame "
                f"{self.start_index}: only the other joints are tracked",
                stacklevel=1,
            )
        self.columns = ("joint", "x", "y", "visible")
        self._names = [*positions, *missing]
        self._joints = np.array([positions.get(name, (math.nan,) * 2) for name in self._names])
        self._bones = np.array(skeleton.get_bone_indices(self._names))
        self._tracker = ArticulatedTracker(self._bones, preset)

    def start_tracking(self, image: Image) -> bool:
        self._tracker.init(image, self._joints)
        return True

    def track_frame(self, image: Image) -> bool:
        ok, self._joints = self._tracker.update(image)
        return ok

    def list_rows(self, ok: bool) -> list[Row]:
        joints = zip(self._names, self._joints.tolist(), self._tracker.visible_joints, strict=True)
        return [[name, *_round_pixels(xy, ok), int(visible & ok)] for name, xy, visible in joints]

    def draw_state(self, canvas: Canvas, ok: bool) -> None:
        visibility = self._tracker.visible & ok, self._tracker.visible_joints & ok
        draw_skeleton(canvas, self._joints, self._bones, *visibility)


class FaceAdapter(TrackerAdapter):
    """`FaceTracker`, with one row of pose and expression per frame."""

    def __init__(
        self,
        box: Sequence[float],
        model: FaceModel | None,
        errors_path: Path | None,
        focal: float | None,
    ) -> None:
        errors = None if errors_path is None else Model.load(errors_path)
        self._tracker, self._box = FaceTracker(model, errors=errors, focal=focal), box
        pose_columns = ("x", "y", "width", "roll", "pitch", "yaw", "confidence")
        self.columns = pose_columns + self._tracker.model.expression_names

    def start_tracking(self, image: Image) -> bool:
        return self._tracker.init(image, self._box)

    def track_frame(self, image: Image) -> bool:
        return self._tracker.update(image)[0]

    def list_rows(self, ok: bool) -> list[Row]:
        if not ok:
            return [[math.nan] * len(self.columns)]
        face = self._tracker.face
        pose = *face.centre.tolist(), face.width, face.roll, face.pitch, face.yaw, face.confidence
        return [[*pose, *face.expression.values()]]

    def draw_state(self, canvas: Canvas, ok: bool) -> None:
        if ok:
            self._tracker.face.draw(canvas)


def _round_pixels(pixels: Sequence[float], ok: bool) -> list[float]:
    """Return NaN unless `ok`, so that a last known position is not read as a measurement."""
    return [round(value, 2) if ok else math.nan for value in pixels]
