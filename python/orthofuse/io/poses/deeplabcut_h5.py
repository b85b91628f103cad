"""DeepLabCut's ``.h5``: a pandas DataFrame, stored in the ``table`` or the ``fixed`` format.

pandas unpickles the file's attributes, which can run code, so this module uses h5py.
"""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._files import StrPath
from orthofuse.io.poses import hdf5
from orthofuse.io.poses.deeplabcut_table import (
    ColumnLabel,
    convert_points,
    find_point_columns,
    flatten_poses,
)
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.io.poses.restricted_pickle import load_pickle
from orthofuse.keypoints.detections import Detections

# The keys that DeepLabCut writes, in order of preference.
_KEYS = ("df_with_missing", "tracks", "predictions")

# The labels of some columns, and their (rows, columns) values.
type _Block = tuple[Any, NDArray[Any]]


def read_deeplabcut_h5(file: hdf5.File) -> Detections:
    """Read the DataFrame of an open file.

    Raises
    ------
    ValueError
        If the DataFrame has another layout, or the file has several under unknown keys.
    """
    keys = [key for key in file if "pandas_type" in file[key].attrs]
    if len(keys := [key for key in _KEYS if key in keys][:1] or keys) != 1:
        raise ValueError(f"expected the key {_KEYS[0]!r}, got {keys}")
    group = file[keys[0]]
    if "table" in group:
        rows = group["table"][()]
        index, blocks = rows["index"], list(_iter_table_blocks(group["table"], rows))
    else:
        index, blocks = _read_fixed_index(group), list(_iter_fixed_blocks(group))
    # Columns of text, such as Lightning Pose's ``set``, hold no points.
    blocks = [block for block in blocks if block[1].dtype.kind in "fiu"]
    if not blocks:
        raise ValueError("no column has a numeric dtype: convert them with DataFrame.astype(float)")
    labels = [_parse_label(label) for block_labels, _ in blocks for label in block_labels]
    values = np.hstack([values for _, values in blocks], dtype=np.float64)
    if values.shape != (len(index), len(labels)):
        raise ValueError(f"expected {len(index)} x {len(labels)} values, got {values.shape}")
    points, has_scores = find_point_columns(labels, lambda column: f"column {column + 1}")
    values = values[:, [point.columns for point in points]]
    return convert_points(values, points, has_scores, *_parse_index(index))


def _iter_table_blocks(table: Any, rows: NDArray[Any]) -> Iterator[_Block]:
    for name in rows.dtype.names or ():
        if name.startswith("values_block_"):
            yield load_pickle(bytes(table.attrs[f"{name}_kind"]), "the column names"), rows[name]


def _iter_fixed_blocks(group: Any) -> Iterator[_Block]:
    for block in range(group.attrs["nblocks"]):
        yield _read_levels(group, f"block{block}_items"), group[f"block{block}_values"][()]


def _read_fixed_index(group: Any) -> NDArray[Any]:
    if "axis1" in group:
        return np.asarray(group["axis1"])
    return np.array(list(map("/".join, _read_levels(group, "axis1"))))


def _read_levels(group: Any, key: str) -> list[tuple[str, ...]]:
    """Return the labels of the MultiIndex `key`."""
    levels = [
        np.array(hdf5.read_strings(group[f"{key}_level{level}"]))[group[f"{key}_label{level}"][()]]
        for level in takewhile(lambda level: f"{key}_level{level}" in group, count())
    ]
    if not levels:
        raise ValueError("the columns have one level, not scorer, bodyparts and coords")
    return list(zip(*levels, strict=True))


def _parse_label(label: object) -> ColumnLabel:
    parts = list(label) if isinstance(label, tuple) else []
    if len(parts) == 3:
        parts.insert(1, "")
    if len(parts) != 4 or not all(isinstance(part, str | int) for part in parts):
        raise ValueError("the columns must have the levels scorer, bodyparts and coords")
    return ColumnLabel(*map(str, parts))


def _parse_index(index: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return each row's index into the frames, and the frames: sorted numbers, or names."""
    if index.dtype.kind in "SU":
        index = np.array(hdf5.read_strings(index))
    elif index.dtype.kind not in "fiu" or (index % 1 != 0).any():
        raise ValueError(f"the row index must be frame numbers or image names, got {index[:3]}")
    frames, frame_indices, counts = np.unique(index, return_inverse=True, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"frame {frames[counts.argmax()]} is listed twice")
    if index.dtype.kind == "U":
        return np.arange(len(index)), index
    return frame_indices, frames.astype(np.int64)


def write_deeplabcut_h5(path: StrPath, poses: PoseTable) -> None:
    """Write `poses` atomically in the ``fixed`` format. Each omitted frame from 0 gets a NaN row.

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    poses = poses.pad_frames()
    header, values = flatten_poses(poses)
    with hdf5.create_file(path) as file:
        group = file.create_group(_KEYS[0])
        _set_attributes(group, pandas_type="frame", pandas_version="0.15.2", encoding="UTF-8")
        _set_attributes(group, errors="strict", ndim=2, nblocks=1, axis1_variety="regular")
        _write_index(group, "axis1", poses.frames)
        for key in ("axis0", "block0_items"):
            group.attrs[f"{key}_variety"] = hdf5.encode_attribute("multi")
            group.attrs[f"{key}_nlevels"] = len(header)
            for level, (name, labels) in enumerate(header.items()):
                names, codes = np.unique(labels, return_inverse=True)
                _set_attributes(_write_index(group, f"{key}_level{level}", names), name=name)
                group[f"{key}_label{level}"] = codes
        _set_attributes(group.create_dataset("block0_values", data=values), transposed=1)


def _write_index(group: Any, key: str, labels: NDArray[Any]) -> Any:
    is_text = labels.dtype.kind == "U"
    dataset = group.create_dataset(key, data=np.strings.encode(labels) if is_text else labels)
    _set_attributes(dataset, kind="string" if is_text else "integer")
    return dataset


def _set_attributes(node: Any, **attributes: str | int) -> None:
    for name, value in attributes.items():
        node.attrs[name] = hdf5.encode_attribute(value) if isinstance(value, str) else value
