"""Write fused frames as CSV or JSON."""

import json
import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np

from orthofuse._numeric.arrays import Floats
from orthofuse.fusion.candidates import FusedFrame
from orthofuse.io.csv_writer import write_csv_rows

type FrameKeys = Mapping[str, Sequence[str]]

_SUMMARY_COLUMNS = ["radius", "inliers", "status"]
# Integers of up to 15 digits, which a JSON reader that uses float64 represents exactly.
_SAFE_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


def write_csv(file: TextIO, frame_keys: FrameKeys, frames: Iterable[FusedFrame]) -> None:
    """Write one row per frame: its keys, the coordinates, radius, inlier count and status.

    If a coordinate has the name of a summary column, that column gets the prefix ``fusion_``.

    Parameters
    ----------
    file : TextIO
    frame_keys : mapping of str to sequence of str
        `Candidates.frame_keys`.
    frames : iterable of FusedFrame
        The results of `Candidates.fuse`.
    """
    for index, (_, result, _) in enumerate(frames):
        if index == 0:
            summary_columns = (_make_unique(name, result.dims) for name in _SUMMARY_COLUMNS)
            write_csv_rows(file, [[*frame_keys, *result.dims, *summary_columns]])
        keys = (labels[index] for labels in frame_keys.values())
        summary = result.radius, np.count_nonzero(result.inliers), result.status.value
        write_csv_rows(file, [[*keys, *result.x.tolist(), *summary]])


def write_json(file: TextIO, frame_keys: FrameKeys, frames: Iterable[FusedFrame]) -> None:
    """Write an array with one object per frame and line. NaN and infinity are null.

    The parameters are those of `write_csv`.
    """
    for index, frame in enumerate(frames):
        keys = {name: _convert_label(labels[index]) for name, labels in frame_keys.items()}
        record = json.dumps(keys | _build_record(frame), ensure_ascii=False, allow_nan=False)
        file.write(f",\n{record}" if index else f"[\n{record}")
    file.write("\n]\n")


def _build_record(frame: FusedFrame) -> dict[str, Any]:
    _, result, sources = frame
    choices = zip(sources, result.choice.tolist(), strict=True)
    return {
        "x": _convert_point(result.x, result.dims),
        "radius": _convert_number(result.radius),
        "inliers": int(np.count_nonzero(result.inliers)),
        "status": result.status.value,
        "value": _convert_number(result.value),
        "bound": _convert_number(result.bound),
        "centroid": _convert_point(result.centroid, result.dims),
        "box": [_convert_point(corner, result.dims) for corner in result.box],
        "choice": {source: row for source, row in choices if row >= 0},
        "message": result.message,
    }


def _convert_label(label: str) -> int | str:
    return int(label) if _SAFE_INTEGER.fullmatch(label) else label


def _convert_point(values: Floats, dims: Iterable[object]) -> dict[object, float | None]:
    return dict(zip(dims, map(_convert_number, values.tolist()), strict=True))


def _convert_number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _make_unique(name: str, used_names: Container[object]) -> str:
    return _make_unique(f"fusion_{name}", used_names) if name in used_names else name
