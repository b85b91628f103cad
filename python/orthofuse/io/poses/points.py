"""Read the coordinate, score and track columns that tables of poses share."""

from collections.abc import Sequence

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io import schema
from orthofuse.io.poses.instances import NO_TRACK
from orthofuse.io.table import Table
from orthofuse.keypoints.detections import MAX_COORDINATE

# The label of a pose within its frame, which implies no identity across frames.
INSTANCE = (*(name for name in schema.TRACK if name.startswith("instance")), "assembly")


def read_point_columns(table: Table, columns: Sequence[Sequence[int]]) -> Floats:
    """Read the numbers of several points.

    Parameters
    ----------
    table : Table
    columns : array_like of int, shape (points, fields)

    Returns
    -------
    ndarray, shape (rows, points, fields)
        NaN for a missing value.

    Raises
    ------
    ValueError
        If a value is not a number, or is out of range.
    """
    grid = np.array(columns)
    points = table.read_numbers(grid.ravel().tolist()).reshape(len(table), *grid.shape)
    if (is_invalid := np.abs(points) > MAX_COORDINATE).any():
        row, point, field = np.argwhere(is_invalid)[0]
        cause = f"a value must be within ±{MAX_COORDINATE:g}, got {points[row, point, field]}"
        raise table.create_error(row, int(grid[point, field]), cause)
    return points


def append_unit_scores(positions: Floats) -> Floats:
    """Return the (..., 2 or 3) `positions` with a score of 1 as their last field."""
    return np.concatenate([positions, np.ones((*positions.shape[:-1], 1))], -1)


def find_identity_columns(table: Table) -> list[int]:
    """Return the columns of individuals, and then those of tracks."""
    tracks = [name for name in schema.TRACK if name not in INSTANCE]
    return table.find_columns(schema.INDIVIDUAL) + table.find_columns(tracks)


def read_tracks(table: Table, column: int) -> tuple[Indices, list[str]]:
    """Return each row's index into the names of the tracks, or `NO_TRACK`, and those names."""
    indices, labels = schema.read_labels(table, column, required=False)
    is_named = np.array([not schema.is_missing(label) for label in labels])
    tracks = np.where(is_named, np.cumsum(is_named) - 1, NO_TRACK)
    return tracks[indices], np.array(labels)[is_named].tolist()
