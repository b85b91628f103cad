"""Read the long-form table of candidates: one row per mode of each source in each frame."""

from collections.abc import Sequence

import numpy as np

from orthofuse._core import MAX_MAGNITUDE
from orthofuse._files import StrPath
from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.fusion.candidates import Candidates, Signature
from orthofuse.io import schema
from orthofuse.io.candidate_columns import (
    check_coordinate_values,
    find_group_columns,
    find_key_columns,
    find_named_columns,
    infer_coordinate_columns,
)
from orthofuse.io.summary_rows import drop_summary_rows
from orthofuse.io.table import Table, read_table


def read_candidates(path: StrPath, dims: Sequence[str] | None = None) -> Candidates:
    """Read a long-form table of candidates.

    Each row is a mode. ``source`` names its estimate. ``frame``, ``weight`` (or ``score``,
    ``confidence``) and recording columns such as ``video`` are optional. A source leaves empty the
    coordinates that it does not observe.

    Parameters
    ----------
    path : path-like
        The table, or ``-`` for standard input.
    dims : sequence of str, optional
        The coordinate columns. By default, all columns that have no other role.

    Returns
    -------
    Candidates

    Warns
    -----
    UserWarning
        If a column of words or a summary row is skipped, or spellings of a label are merged.

    Raises
    ------
    ValueError
        If the table is malformed, or if `dims` is None and a column may be an identifier, a counter
        or a time. The message names the file, the line or column, and the cause.
    """
    table = read_table(path, [schema.SOURCE], [(*schema.SOURCE, *schema.JOINT)])
    columns = find_named_columns(table, dims or [])
    keys = find_key_columns(table, columns)
    drop_summary_rows(table, [keys.source], keys.frame)
    source_indices, sources = schema.read_labels(table, keys.source)
    frame_indices, frame_labels = schema.read_frame_labels(table, keys.frame)

    unassigned = [i for i in range(len(table.column_names)) if i not in {*keys, *columns}]
    groups = find_group_columns(table, unassigned, frame_indices, source_indices)
    frame_indices, frame_keys = _split_frames(table, groups, frame_indices, frame_labels)
    if dims is None:
        unassigned = [column for column in unassigned if column not in groups]
        columns = infer_coordinate_columns(table, unassigned, frame_indices, source_indices)
    if not columns:
        raise ValueError(f"{table.name} has no coordinate columns")
    weight_columns = [] if keys.weight is None or table.is_empty(keys.weight) else [keys.weight]
    numbers = table.read_numbers(columns + weight_columns)
    is_observed = _check_numbers(table, numbers, columns, keys.weight)
    if dims is None:
        check_coordinate_values(table, columns, numbers, frame_indices, source_indices)

    estimate_keys = frame_indices * len(sources)
    estimate_keys += source_indices
    is_mode = is_observed.any(axis=1)
    rows: range | Indices = range(len(table))
    if not is_mode.all() or (estimate_keys[1:] < estimate_keys[:-1]).any():
        rows = np.flatnonzero(is_mode)[np.argsort(estimate_keys[is_mode], kind="stable")]
        estimate_keys, numbers, is_observed = estimate_keys[rows], numbers[rows], is_observed[rows]
    is_same_estimate = estimate_keys[1:] == estimate_keys[:-1]
    if (changes := (is_observed[1:] != is_observed[:-1]) & is_same_estimate[:, None]).any():
        index, dim = np.argwhere(changes)[0]
        filled_row, empty_row = rows[index : index + 2][:: 1 if is_observed[index, dim] else -1]
        cause = f"no value, though the same source has one on line {table.find_line(filled_row)}"
        raise table.create_error(empty_row, columns[dim], cause)

    row_offsets = np.flatnonzero(np.concatenate([[True], ~is_same_estimate, [True]]))
    estimate_frames, estimate_sources = np.divmod(estimate_keys[row_offsets[:-1]], len(sources))
    frames = list(map("/".join, zip(*frame_keys.values(), strict=True)))
    return Candidates(
        frames,
        frame_keys,
        sources,
        tuple(table.column_names[column].lower() for column in columns),
        numbers[:, : len(columns)],
        numbers[:, -1] if weight_columns else None,
        row_offsets,
        np.searchsorted(estimate_frames, np.arange(len(frames) + 1)),
        *_find_signatures(sources, estimate_sources, is_observed[row_offsets[:-1]]),
    )


def _split_frames(
    table: Table, group_columns: list[int], frame_indices: Indices, frame_labels: list[str]
) -> tuple[Indices, dict[str, list[str]]]:
    """Give each recording its own frames. Return each row's frame, and `Candidates.frame_keys`."""
    key_columns = {}
    for column in group_columns:
        if len(table.read_text(column)[1]) > 1:
            key_columns[table.column_names[column].lower()] = schema.read_labels(table, column)
    if not key_columns:
        return frame_indices, {"frame": frame_labels}
    key_columns["frame"] = frame_indices, frame_labels
    for indices, _ in key_columns.values():
        frame_indices, first_rows = schema.combine_indices(frame_indices, indices)
    return frame_indices, {
        name: [labels[index] for index in indices[first_rows].tolist()]
        for name, (indices, labels) in key_columns.items()
    }


def _check_numbers(
    table: Table, numbers: Floats, columns: list[int], weight_column: int | None
) -> Mask:
    """Reject numbers that are out of range, and return which coordinates each row observes."""
    values, weights = np.hsplit(numbers, [len(columns)])
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        raise ValueError(f"{table.name} has no candidates: no row has a coordinate")
    if (is_invalid := (values > MAX_MAGNITUDE) | (values < -MAX_MAGNITUDE)).any():
        row, dim = np.argwhere(is_invalid)[0]
        cause = f"a coordinate must be within ±{MAX_MAGNITUDE:g}, got {values[row, dim]}"
        raise table.create_error(row, columns[dim], cause)
    is_mode = is_observed.any(axis=1, keepdims=True)
    if (is_invalid := ~((weights > 0) & (weights < np.inf)) & is_mode).any():
        row = is_invalid.argmax()
        actual = "no value" if np.isnan(weights[row, 0]) else weights[row, 0]
        cause = f"a weight must be positive and finite, got {actual}"
        raise table.create_error(row, weight_column, cause)
    return is_observed


def _find_signatures(
    sources: list[str], source_indices: Indices, is_observed: Mask
) -> tuple[list[Signature], Indices]:
    """Return the estimates' distinct signatures, in source order, and each estimate's index."""
    indices = source_indices
    for byte in np.packbits(is_observed, axis=1).T:
        keys = indices * 256 + byte
        _, examples, indices = np.unique(keys, return_index=True, return_inverse=True)
    return [
        Signature(sources[source_indices[index]], np.flatnonzero(is_observed[index]).tolist())
        for index in examples
    ], indices
