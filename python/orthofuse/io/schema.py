"""The column names, labels and frames that all table readers share."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Indices
from orthofuse.io.spelling import merge_spellings
from orthofuse.io.table import MISSING_PATTERN, Aliases, Table, factorise_labels
from orthofuse.keypoints.detections import MAX_FRAME


def _combine_words(stems: str, *, prefixes: str = "", suffixes: str = "") -> Aliases:
    """Return each stem with and without each prefix and suffix. Arguments are lists of words."""
    return tuple(
        prefix + stem + suffix
        for prefix in ["", *prefixes.split()]
        for suffix in ["", *suffixes.split()]
        for stem in stems.split()
    )


_NUMBERED = "s id idx index number num no nr"
_NAMED = f"{_NUMBERED} name label"
_STORED = f"{_NAMED} path file filename"

# Letter case, spaces and punctuation are ignored, so "Frame #" and "frame_idx" are both in FRAME.
FRAME = _combine_words("frame fnum", suffixes=_NUMBERED)
SOURCE = _combine_words("source", suffixes=_NAMED)
JOINT = _combine_words("joint bodypart keypoint landmark node", suffixes=_NAMED)
WEIGHT = _combine_words(
    "score weight confidence conf likelihood probability prob certainty",
    prefixes="detection det match peak candidate keypoint",
    suffixes="s score value",
)
X, Y, Z = (
    _combine_words(axis, prefixes="pos position", suffixes="px pixel pixels pos position coord")
    for axis in "xyz"
)
PARENT = _combine_words("parent from", suffixes="joint name")
CHILD = _combine_words("child to", suffixes="joint name")
CAMERA = _combine_words("camera cam view", suffixes=_NAMED)
# Different values are different recordings.
RECORDING = (
    *_combine_words("video vid movie clip recording session trial", suffixes=_STORED),
    *CAMERA,
)
# Different values are different recordings if they share a frame. One recording may have several.
CONTEXT = _combine_words(
    "file path folder directory image img sequence seq scene take run experiment exp dataset "
    "condition replicate well plate fov date day subject participant patient specimen",
    prefixes="source input",
    suffixes=_STORED,
)
# Different values are different targets in one recording.
INDIVIDUAL = _combine_words("individual animal person mouse rat fly fish", suffixes=_NAMED)
TRACK = _combine_words("track tracklet instance", suffixes=_NAMED)

_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?[0-9]+)[.,]0")


def is_missing(label: str) -> bool:
    """Return whether `label` is empty, or is a marker of a missing value such as ``NA``."""
    return re.match(MISSING_PATTERN, label, re.IGNORECASE) is not None


def read_labels(table: Table, column: int, *, required: bool = True) -> tuple[Indices, list[str]]:
    """Read a column of labels, and merge the spellings of each.

    Parameters
    ----------
    table : Table
    column : int
    required : bool
        Whether a missing value is an error. Otherwise it is a label like any other.

    Returns
    -------
    indices : ndarray of int, shape (rows,)
        Each row's index into `labels`.
    labels : list of str
        The first spelling of each label, in order of first occurrence.

    Raises
    ------
    ValueError
        If a required label is missing or has a tab or line break, or if two spellings may be
        different labels.
    """
    indices, spellings = table.read_text(column)

    def format_location(index: int) -> str:
        return table.format_location(int(np.argmax(indices == index)), column)

    for index, spelling in enumerate(spellings if required else []):
        # "none" is a common name for a method or a condition.
        if is_missing(spelling) and spelling != "none":
            cause = f"{spelling!r} marks a missing value" if spelling else "the cell is empty"
            raise ValueError(f"{format_location(index)}: {cause}")
        if "\n" in spelling or "\t" in spelling:
            raise ValueError(f"{format_location(index)}: a label has a tab or a line break")
    merged_indices, labels = factorise_labels(merge_spellings(spellings, format_location))
    return (indices if len(labels) == len(spellings) else merged_indices[indices]), labels


def read_frame_labels(table: Table, column: int | None) -> tuple[Indices, list[str]]:
    """Read frames that may have any label, as `read_labels` does.

    ``7.0`` is returned as ``7``. If `column` is None, every row is in frame ``0``.
    """
    if column is None:
        return np.zeros(len(table), np.intp), ["0"]
    indices, labels = read_labels(table, column)
    matches = map(_INTEGER_WITH_ZERO_FRACTION.fullmatch, labels)
    return indices, [m[1] if m else label for m, label in zip(matches, labels, strict=True)]


def read_video_frames(table: Table, column: int | None) -> tuple[Indices, NDArray[Any]]:
    """Read frames that are either all frame numbers or all image names.

    Returns
    -------
    indices : ndarray of int, shape (rows,)
        Each row's index into `frames`.
    frames : ndarray of int or str, shape (frames,)
        Increasing numbers, or names in order of first occurrence. ``[0]`` if `column` is None.

    Raises
    ------
    ValueError
        If a frame is missing, is not an integer from 0 to `MAX_FRAME`, or is a name among numbers.
    """
    indices, labels = read_frame_labels(table, column)
    if column is None:
        return indices, np.arange(1)
    if not table.has_numbers(column):
        return indices, np.array(labels)
    numbers = table.read_numbers([column])[:, 0]
    is_invalid = ~((numbers >= 0) & (numbers <= MAX_FRAME) & (numbers == np.floor(numbers)))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        cause = f"a frame must be a whole number from 0 to {MAX_FRAME}, got {labels[indices[row]]}"
        raise table.create_error(row, column, cause)
    frames, indices = np.unique(numbers.astype(np.int64), return_inverse=True)
    return indices, frames


def check_single_recording(table: Table, frame_indices: Indices) -> None:
    """Raise ValueError if `table` has several recordings, whose frames would be pooled.

    Parameters
    ----------
    table : Table
    frame_indices : ndarray of int, shape (rows,)
        Each row's frame.
    """
    recording_columns = table.find_columns(RECORDING)
    for column in recording_columns + table.find_columns(CONTEXT):
        indices, labels = read_labels(table, column, required=False)
        if len(labels) > 1 and (
            column in recording_columns or not is_function_of(indices, frame_indices)
        ):
            cause = f"{labels[1]!r} follows {labels[0]!r}: give each recording its own file"
            raise table.create_error(int(np.argmax(indices == 1)), column, cause)


def is_function_of(values: Indices, keys: Indices) -> bool:
    """Return whether rows with equal `keys` have equal `values`. Both have shape (rows,)."""
    value_by_key = np.empty(int(keys.max(initial=0)) + 1, values.dtype)
    value_by_key[keys] = values
    return np.array_equal(value_by_key[keys], values)


def combine_indices(first: Indices, second: Indices) -> tuple[Indices, Indices]:
    """Number the distinct pairs of two index arrays of shape (rows,), by first occurrence.

    Returns
    -------
    indices : ndarray of int, shape (rows,)
        Each row's pair.
    first_rows : ndarray of int, shape (pairs,)
        The row at which each pair first occurs.
    """
    keys = first * (int(second.max(initial=0)) + 1) + second
    _, first_rows, indices = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    return np.argsort(order)[indices], first_rows[order]
