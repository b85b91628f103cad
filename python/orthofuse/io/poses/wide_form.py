"""Tables with columns such as ``nose.x``: SLEAP's ``sleap``, ``instances`` and ``frames`` CSVs."""

import re

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io import schema
from orthofuse.io.poses.errors import prefix_errors
from orthofuse.io.poses.instances import NO_TRACK, convert_instances
from orthofuse.io.poses.points import (
    append_unit_scores,
    find_identity_columns,
    read_point_columns,
    read_tracks,
)
from orthofuse.io.summary_rows import drop_summary_rows
from orthofuse.io.table import Table, factorise_labels
from orthofuse.keypoints.detections import Detections

_POINT_COLUMN = re.compile(r"(.+)[._ ]([^._ ]+)")
_FIELDS = {"x": "x", "y": "y", "z": "z", **dict.fromkeys(schema.WEIGHT, "score")}
# The ``frames`` layout has this column for each instance, whose name prefixes its other columns.
_PREFIX_SUFFIX = ".track_score"


def find_joint_columns(table: Table) -> dict[str, dict[str, int]]:
    """Return the columns ``x``, ``y``, ``z`` and ``score`` of each name that has an x or a y.

    Raises
    ------
    ValueError
        If a column is repeated.
    """
    columns: dict[str, dict[str, int]] = {}
    for column, name in enumerate(table.column_names):
        if (match := _POINT_COLUMN.fullmatch(name)) and (field := _FIELDS.get(match[2].lower())):
            first = columns.setdefault(match[1], {}).setdefault(field, column)
            table.get_only_column(sorted({first, column}))
    return {name: fields for name, fields in columns.items() if fields.keys() & {"x", "y"}}


def parse_wide_form_table(table: Table) -> Detections:
    """Read a table that has a frame column, and a row per instance or per frame.

    Raises
    ------
    ValueError
        If the table is malformed or has several recordings.
    """
    if not len(table):
        raise ValueError(f"{table.name} has no rows under its header")
    frame_column = table.require_column(schema.FRAME)
    drop_summary_rows(table, find_identity_columns(table)[:1], frame_column)
    frame_indices, frames = schema.read_video_frames(table, frame_column)
    schema.check_single_recording(table, frame_indices)
    columns = find_joint_columns(table)
    values = _read_values(table, columns)

    prefixes = [
        name.removesuffix("track_score")
        for name in table.column_names
        if name.endswith(_PREFIX_SUFFIX)
    ] or [""]
    owners, joint_names = zip(*(_split_prefix(table, n, prefixes) for n in columns), strict=True)
    joint_indices, joints = factorise_labels(joint_names)
    points = np.full((len(table), len(prefixes), len(joints), values.shape[2]), np.nan)
    points[:, owners, joint_indices] = values
    tracks, track_names = _read_instance_tracks(table, prefixes)
    with prefix_errors(table.name):
        return convert_instances(
            points.reshape(-1, *points.shape[2:]),
            np.repeat(frame_indices, len(prefixes)),
            tracks.ravel(),
            track_names,
            joints,
            frames,
        )


def _read_values(table: Table, columns: dict[str, dict[str, int]]) -> Floats:
    """Return the coordinates and score of each name in `columns`, as (rows, names, 3 or 4)."""
    fields = ["x", "y", *(f for f in ("z", "score") if any(f in c for c in columns.values()))]
    for name, present in columns.items():
        if missing := [field for field in fields if field not in present]:
            raise ValueError(f"{table.name}: joint {name!r} has no column {missing[0]!r}")
    if "score" not in fields:
        # Ignoring scores that have another name would give a wrong result.
        for match in filter(None, map(_POINT_COLUMN.fullmatch, table.column_names)):
            if match[1] in columns and match[2].lower() not in fields:
                raise ValueError(
                    f"{table.name} has no column '{match[1]}.score', but has {match[0]!r}: "
                    "rename that column if it is one, and otherwise remove it"
                )
    values = read_point_columns(table, [[c[field] for field in fields] for c in columns.values()])
    return values if "score" in fields else append_unit_scores(values)


def _split_prefix(table: Table, name: str, prefixes: list[str]) -> tuple[int, str]:
    """Return the index of the longest prefix of `name`, and the rest of the name."""
    if (prefix := max(filter(name.startswith, prefixes), key=len, default=None)) is None:
        raise ValueError(f"{table.name}: joint {name!r} belongs to none of the instances")
    return prefixes.index(prefix), name.removeprefix(prefix)


def _read_instance_tracks(table: Table, prefixes: list[str]) -> tuple[Indices, list[str]]:
    """Return the (rows, prefixes) tracks and their names."""
    tracks = np.full((len(table), len(prefixes)), NO_TRACK)
    track_by_name: dict[str, int] = {}
    for index, prefix in enumerate(prefixes):
        if not prefix:
            columns = find_identity_columns(table)
        else:
            columns = [i for i, name in enumerate(table.column_names) if name == f"{prefix}track"]
        if columns:
            labels, names = read_tracks(table, columns[0])
            merged = [track_by_name.setdefault(name, len(track_by_name)) for name in names]
            tracks[:, index] = np.array([*merged, NO_TRACK])[labels]
        elif prefix:
            tracks[:, index] = track_by_name.setdefault(prefix[:-1], len(track_by_name))
    return tracks, list(track_by_name)
