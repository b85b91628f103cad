"""The long-form table of poses: one row per candidate. SLEAP's ``points`` CSV is one."""

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io import schema
from orthofuse.io.poses.errors import prefix_errors
from orthofuse.io.poses.instances import NO_TRACK, convert_instances
from orthofuse.io.poses.points import (
    INSTANCE,
    append_unit_scores,
    find_identity_columns,
    read_point_columns,
    read_tracks,
)
from orthofuse.io.summary_rows import drop_summary_rows
from orthofuse.io.table import Table, normalise_name
from orthofuse.keypoints.candidates import rank_within_groups
from orthofuse.keypoints.detections import Detections

# Columns of SLEAP's layout, in which the rows of an instance are consecutive.
_SLEAP_SCORES = ("instancescore", "trackscore")


def parse_long_form_table(table: Table) -> Detections:
    """Read the columns ``joint``, ``x``, ``y`` and, if present, ``z``, ``frame`` and ``score``.

    A column of individuals, tracks or instances gives the grouping, unless one of them has several
    candidates for a joint.

    Raises
    ------
    ValueError
        If the table is malformed, has several recordings, or may have a frame or score column
        under an unknown name.
    """
    if len(table.find_columns(["x"])) > 1:
        raise ValueError(
            f"{table.name} has several columns named 'x', but no first column with DeepLabCut's "
            "labels (scorer, bodyparts, coords) and the frame numbers"
        )
    joint, *axes = map(table.require_column, [(*schema.JOINT, *schema.SOURCE), schema.X, schema.Y])
    frame, score = table.find_column(schema.FRAME), table.find_column(schema.WEIGHT)
    if (z := table.find_column(schema.Z)) is not None:
        axes.append(z)
    if not len(table):
        raise ValueError(f"{table.name} has no rows under its header")
    drop_summary_rows(table, [joint], frame)
    frame_indices, frames = schema.read_video_frames(table, frame)
    schema.check_single_recording(table, frame_indices)
    if frame is None or score is None:
        _check_unknown_columns(table, {joint, *axes, frame, score}, has_frame=frame is not None)
    joint_indices, joints = schema.read_labels(table, joint)
    rows = _read_rows(table, axes, score)

    if (grouped := _group_rows(table, frame_indices, joint_indices)) is None:
        with prefix_errors(table.name):
            return Detections.from_rows(frame_indices, joint_indices, rows, joints, frames)
    instances, tracks, names = grouped
    _, first_rows = np.unique(instances, return_index=True)
    points = np.full((len(first_rows), len(joints), rows.shape[1]), np.nan)
    points[instances, joint_indices] = rows
    with prefix_errors(table.name):
        return convert_instances(
            points, frame_indices[first_rows], tracks[first_rows], names, joints, frames
        )


def _check_unknown_columns(table: Table, used: set[int | None], *, has_frame: bool) -> None:
    """Ignoring a frame or score column that has another name would give a wrong result."""
    known = [*schema.RECORDING, *schema.INDIVIDUAL, *schema.TRACK, *INSTANCE, *_SLEAP_SCORES]
    for column, name in enumerate(table.column_names):
        if name and column not in used and normalise_name(name) not in known:
            raise ValueError(
                f"{table.name} has no column {'score' if has_frame else 'frame'!r}, but "
                f"has {name!r}: rename that column if it is one, and otherwise remove it"
            )


def _read_rows(table: Table, axes: list[int], score: int | None) -> Floats:
    """Return each row's coordinates and score. The score is 1 if the table has none at all."""
    rows = read_point_columns(table, [axes if score is None else [*axes, score]])[:, 0]
    is_missing = np.isnan(rows[:, : len(axes)])
    if (is_incomplete := is_missing & ~is_missing.all(1, keepdims=True)).any():
        row, axis = np.argwhere(is_incomplete)[0]
        raise table.create_error(row, axes[axis], "no value, though the point has a position")
    return (
        append_unit_scores(rows[:, : len(axes)]) if np.isnan(rows[:, len(axes) :]).all() else rows
    )


def _group_rows(
    table: Table, frame_indices: Indices, joint_indices: Indices
) -> tuple[Indices, Indices, list[str]] | None:
    """Return each row's instance and track, and the tracks' names, or None for no grouping."""
    identities = find_identity_columns(table)
    for column in identities + table.find_columns(INSTANCE):
        labels, names = read_tracks(table, column)
        instances, _ = schema.combine_indices(frame_indices, labels + 1)
        repeats = rank_within_groups(instances * (joint_indices.max() + 1) + joint_indices)
        if table.find_columns(_SLEAP_SCORES):
            # Each instance lists all joints, so the n-th repeats of the joints belong together.
            instances, _ = schema.combine_indices(instances, repeats)
        elif repeats.any() or not names:
            continue
        return instances, labels if column in identities else np.full_like(labels, NO_TRACK), names
    return None
