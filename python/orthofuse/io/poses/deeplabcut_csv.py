"""DeepLabCut's CSV: header rows scorer, optionally individuals, bodyparts and coords."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._files import StrPath
from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io.csv_writer import unescape_cell, write_csv_rows
from orthofuse.io.output import open_output
from orthofuse.io.poses.deeplabcut_table import (
    ColumnLabel,
    convert_points,
    find_point_columns,
    flatten_poses,
)
from orthofuse.io.poses.errors import prefix_errors
from orthofuse.io.poses.points import read_point_columns
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.io.schema import read_video_frames
from orthofuse.io.spelling import merge_spellings
from orthofuse.io.summary_rows import drop_summary_rows
from orthofuse.io.table import Table, factorise_labels, normalise_name
from orthofuse.keypoints.detections import Detections

# The name of the frame column, in the last header row.
COORDS = ("coords",)
# pandas makes the repeated cells of a one-row header distinct: name, name.1, name.2.
_REPEAT_SUFFIX = re.compile(r"\.[0-9]+$")
# A header cell that is empty, or that pandas has filled in.
_UNNAMED = re.compile(r"|Unnamed: .*")


def parse_deeplabcut_table(table: Table) -> Detections:
    """Read a table whose header is the ``coords`` row.

    Raises
    ------
    ValueError
        If the header is incomplete, a frame is repeated or a value is invalid.
    """

    def format_location(column: int) -> str:
        return f"{table.name}, header, column {column + 1}"

    frame_column = table.require_column(COORDS)
    levels = _read_levels(table, frame_column)
    individuals, joints = (merge_spellings(level, format_location) for level in levels[1:])
    labels = list(
        map(ColumnLabel, levels[0], individuals, joints, table.column_names, strict=False)
    )
    points, has_scores = find_point_columns(labels, format_location)
    if not len(table):
        raise ValueError(f"{table.name} has no frames under its header")
    drop_summary_rows(table, [], frame_column)
    values = read_point_columns(table, [point.columns for point in points])
    # pandas writes the name of the index, if there is one, in a row of its own.
    first_label = table.read_text(frame_column)[1][0]
    if first_label.isidentifier() and np.isnan(values[0]).all() and table.has_numbers(frame_column):
        table.drop_rows(np.arange(len(table)) == 0)
        values = values[1:]
    frame_indices, frames = _read_frames(table, frame_column)
    with prefix_errors(table.name):
        return convert_points(values, points, has_scores, frame_indices, frames)


def _read_levels(table: Table, frame_column: int) -> list[list[str]]:
    """Return every column's scorer, individual and joint."""
    empty_row = [""] * len(table.column_names)
    rows = {
        normalise_name(row[frame_column]): list(map(unescape_cell, row + empty_row))
        for row in table.preamble
        if len(row) > frame_column
    }
    if "bodyparts" not in rows:
        raise ValueError(f"{table.name}: there is no 'bodyparts' row above the 'coords' row")
    scorers = rows.get("scorer", empty_row)
    if len(names := list(filter(None, scorers))) == len(set(names)):
        originals = set(names)
        stems = (_REPEAT_SUFFIX.sub("", name) for name in scorers)
        scorers = [s if s in originals else name for s, name in zip(stems, scorers, strict=True)]
    return [scorers, rows.get("individuals", empty_row), rows["bodyparts"]]


def _read_frames(table: Table, frame_column: int) -> tuple[Indices, NDArray[Any]]:
    """Read the row index. That of labelled images has a column per component of the path."""
    unnamed = takewhile(_UNNAMED.fullmatch, table.column_names[frame_column + 1 :])
    columns = range(frame_column, frame_column + 1 + len(list(unnamed)))
    if len(filled := [column for column in columns if not table.is_empty(column)]) > 1:
        cells = [np.array(labels)[indices] for indices, labels in map(table.read_text, filled)]
        frame_indices, names = factorise_labels(map("/".join, zip(*cells, strict=True)))
        frames = np.array(names)
    else:
        frame_indices, frames = read_video_frames(table, frame_column)
    if len(frames) < len(table):
        _, first_rows = np.unique(frame_indices, return_index=True)
        row = np.setdiff1d(np.arange(len(table)), first_rows)[0]
        cause = f"frame {frames[frame_indices[row]]} is listed twice"
        raise table.create_error(row, frame_column, cause)
    is_video = frames.dtype.kind == "i"
    return frame_indices, frames if is_video else np.array(list(map(unescape_cell, frames)))


def write_deeplabcut_csv(path: StrPath | None, poses: PoseTable) -> None:
    """Write `poses` atomically. Each omitted frame number from 0 gets an empty row.

    Parameters
    ----------
    path : path-like or None
        None and ``-`` are standard output.
    poses : PoseTable

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    header, values = flatten_poses(poses)
    with open_output(path) as file:
        write_csv_rows(file, ([level, *names] for level, names in header.items()))
        for index, (frame, row) in enumerate(_iter_rows(poses, values)):
            # pandas takes a first row of empty cells for the name of the index.
            missing = "nan" if index == 0 and np.isnan(row).all() else ""
            # Numbers need no quoting, and this is several times faster than `write_csv_rows`.
            cells = ",".join(map(repr, row.tolist())).replace("nan", missing)
            if poses.is_video:
                file.write(f"{frame},{cells}\n")
            else:
                write_csv_rows(file, [[frame, *cells.split(",")]])


def _iter_rows(poses: PoseTable, values: Floats) -> Iterator[tuple[int | str, Floats]]:
    """Yield each frame and its row. Unlike `PoseTable.pad_frames`, this needs no memory."""
    empty_row, next_frame = np.full(values.shape[1], np.nan), 0
    for frame, row in zip(poses.frames.tolist(), values, strict=True):
        if poses.is_video:
            yield from ((omitted, empty_row) for omitted in range(next_frame, frame))
            next_frame = frame + 1
        yield frame, row
