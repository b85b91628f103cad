"""Read the joint positions in the frame at which tracking starts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orthofuse._files import StrPath
from orthofuse._numeric.arrays import Mask
from orthofuse.io import schema
from orthofuse.io.spelling import normalise_label
from orthofuse.io.summary_rows import drop_summary_rows
from orthofuse.io.table import Table, read_table


class InitialPose(NamedTuple):
    """A frame number, from 0, and each joint's (x, y) position in that frame, in pixels."""

    frame: int
    joints: dict[str, tuple[float, float]]


def read_initial_pose(
    path: StrPath, track: str | None = None, joints: Sequence[str] = (), frame: int | None = None
) -> InitialPose:
    """Read one frame of a table of joint positions.

    Parameters
    ----------
    path : path-like
        A table with columns ``joint``, ``x`` and ``y``, and optionally ``frame`` and ``track``.
        A row whose x and y are empty is ignored.
    track : str, optional
        The track to read. It is required if the table has several.
    joints : sequence of str, optional
        The skeleton's joint names, which replace other spellings of them in the table.
    frame : int, optional
        The frame to read; the earliest by default. A table without a ``frame`` column is taken
        to describe it.

    Raises
    ------
    ValueError
        If the table is malformed, has several recordings, or does not have `track` or `frame`.
    """
    table = read_table(path, [(*schema.JOINT, *schema.SOURCE), schema.X, schema.Y])
    joint_column = table.require_column(
        schema.JOINT if table.find_columns(schema.JOINT) else schema.SOURCE
    )
    frame_column = table.find_column(schema.FRAME)
    drop_summary_rows(table, [joint_column], frame_column)
    xy = table.read_numbers([table.require_column(schema.X), table.require_column(schema.Y)])
    rows = np.flatnonzero(_select_track(table, track) & ~np.isnan(xy).all(axis=1))
    if not len(rows):
        raise ValueError(f"{table.name}: no joint has a position")

    frame_indices, frames = schema.read_video_frames(table, frame_column)
    if frames.dtype.kind != "i":
        cause = f"a frame must be a whole number, got {str(frames[0])!r}"
        raise table.create_error(0, frame_column, cause)
    schema.check_single_recording(table, frame_indices)
    if frame is None or frame_column is None:
        index = frame_indices[rows].min()
    elif (is_selected := frames[frame_indices[rows]] == frame).any():
        index = frame_indices[rows][is_selected][0]
    else:
        raise ValueError(f"{table.name}: no joint has a position in frame {frame}")

    joint_indices, names = schema.read_labels(table, joint_column)
    spellings = {normalise_label(name): name for name in joints}
    names = [
        name if name in joints else spellings.get(normalise_label(name), name) for name in names
    ]
    positions: dict[str, tuple[float, float]] = {}
    for row in rows[frame_indices[rows] == index].tolist():
        name, (x, y) = names[joint_indices[row]], xy[row].tolist()
        if name in positions:
            raise table.create_error(row, joint_column, f"{name!r} is given twice")
        if not np.isfinite([x, y]).all():
            raise table.create_error(row, None, f"{name!r} needs a finite x and y, got {x} and {y}")
        positions[name] = x, y
    return InitialPose(int(frames[index]) if frame is None else frame, positions)


def _select_track(table: Table, track: str | None) -> Mask:
    """Return which rows belong to `track`."""
    columns = table.find_columns(["track"]) or table.find_columns(
        [*schema.TRACK, *schema.INDIVIDUAL]
    )
    if not columns:
        if track is not None:
            raise ValueError(f"{table.name}: --track is {track!r}, but there is no column 'track'")
        return np.ones(len(table), bool)
    indices, tracks = schema.read_labels(table, columns[0], required=False)
    if track is None and len(tracks) <= 1:
        return np.ones(len(table), bool)
    keys = [normalise_label(label) for label in tracks]
    if track is None or normalise_label(track) not in keys:
        listing = ", ".join(map(repr, tracks[:6])) + (", ..." if len(tracks) > 6 else "")
        raise ValueError(f"{table.name}: choose one of its tracks with --track: {listing}")
    return np.asarray(indices == keys.index(normalise_label(track)))
