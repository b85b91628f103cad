"""The column layout that DeepLabCut's CSV and HDF5 files share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.keypoints.candidates import rank_within_groups
from orthofuse.keypoints.detections import Annotations, Detections

# A coordinate or the score, and the number of the candidate if it is not the first.
FIELD_NAME = re.compile(r"(x|y|z|likelihood)([0-9]*)")
# The individual under which DeepLabCut lists the unique body parts.
_UNIQUE_INDIVIDUAL = "single"


class ColumnLabel(NamedTuple):
    """The header cells of a column. `individual` is empty in a single-animal file."""

    scorer: str
    individual: str
    joint: str
    field: str


class PointColumns(NamedTuple):
    """A candidate's labels, and its columns: the coordinates, then the score if there is one."""

    individual: str
    joint: str
    columns: list[int]


def find_point_columns(
    labels: Sequence[ColumnLabel], format_location: Callable[[int], str]
) -> tuple[list[PointColumns], bool]:
    """Group the columns by candidate. Skip other columns, such as Lightning Pose's ``set``.

    Returns
    -------
    points : list of PointColumns
    has_scores : bool

    Raises
    ------
    ValueError
        If a column is missing or repeated. The message starts with `format_location` of a column.
    """
    points: dict[tuple[str, ...], dict[str, int]] = {}
    for column, (scorer, individual, joint, name) in enumerate(labels):
        if not (match := FIELD_NAME.fullmatch(name.lower())):
            continue
        field, number = match.groups()
        if not joint:
            raise ValueError(f"{format_location(column)}: the 'bodyparts' row names no joint")
        columns = points.setdefault((individual, joint, number, scorer), {})
        if columns.setdefault(field, column) != column:
            raise ValueError(f"{format_location(column)}: a second {name!r} for joint {joint!r}")
    if not points:
        raise ValueError(f"{format_location(0)}: the 'coords' row has no x and y")

    fields = ["x", "y"]
    fields += [name for name in ("z", "likelihood") if any(name in c for c in points.values())]
    for (_, joint, number, _), columns in points.items():
        if missing := [field for field in fields if field not in columns]:
            location = format_location(min(columns.values()))
            raise ValueError(f"{location}: joint {joint!r} has no {missing[0] + number!r}")
    return [
        PointColumns(individual, joint, [columns[field] for field in fields])
        for (individual, joint, *_), columns in points.items()
    ], "likelihood" in fields


def convert_points(
    values: Floats,
    points: Sequence[PointColumns],
    has_scores: bool,
    frame_indices: Indices,
    frames: NDArray[Any],
) -> Detections:
    """Build detections from the (rows, points, fields) `values` of `find_point_columns`' columns.

    Individuals with one candidate per joint are tracks. With more, there is no grouping.

    Raises
    ------
    ValueError
        As for `Detections`.
    """
    if not has_scores:
        # People label the images. In a video, the positions are computed, as by triangulation.
        score = 1 if frames.dtype.kind == "i" else np.nan
        values = np.dstack([values, np.full(values.shape[:2], score)])
    joints = list(dict.fromkeys(point.joint for point in points))
    joint_indices = np.array([joints.index(point.joint) for point in points])
    shared_joints = {point.joint for point in points if point.individual != _UNIQUE_INDIVIDUAL}
    unique_joints = [name for name in joints if name not in shared_joints] if shared_joints else []
    owners = [point.individual for point in points if point.joint not in unique_joints]
    slot_by_owner = {name: slot for slot, name in enumerate(dict.fromkeys(owners))}

    annotations = Annotations(unique_joints=unique_joints)
    if len({point[:2] for point in points}) < len(points):
        slots = rank_within_groups(joint_indices)
    else:
        slots = np.array([slot_by_owner.get(point.individual, 0) for point in points])
        annotations["grouping"] = "tracks"
        annotations["individuals"] = list(slot_by_owner) if all(slot_by_owner) else None
    row, column = np.nonzero(~np.isnan(values[..., 0]))
    rows = values[row, column]
    return Detections.from_rows(
        frame_indices[row],
        joint_indices[column],
        rows,
        joints,
        frames,
        slots[column],
        **annotations,
    )


def flatten_poses(poses: PoseTable) -> tuple[dict[str, Sequence[str]], Floats]:
    """Lay out `poses` as a DeepLabCut table.

    Returns
    -------
    header : dict
        Each level's label for every column. There is no level ``individuals`` for one unnamed
        animal without unique joints.
    values : ndarray, shape (frames, columns)
    """
    is_unique = np.isin(poses.joints, poses.unique_joints)
    cells = [
        (name, individual, joint)
        for individual, name in enumerate(poses.individuals)
        for joint in np.flatnonzero(~is_unique).tolist()
    ]
    cells += [(_UNIQUE_INDIVIDUAL, 0, joint) for joint in np.flatnonzero(is_unique).tolist()]
    labels = [
        ColumnLabel("orthofuse", name, poses.joints[joint], field)
        for name, _, joint in cells
        for field in [*poses.axes, "likelihood"]
    ]
    levels = ("scorer", "individuals", "bodyparts", "coords")
    header: dict[str, Sequence[str]] = dict(zip(levels, zip(*labels, strict=True), strict=True))
    if set(header["individuals"]) == {"individual_0"}:
        del header["individuals"]
    _, individuals, joints = zip(*cells, strict=True)
    return header, poses.points[:, individuals, joints].reshape(len(poses.frames), -1)
