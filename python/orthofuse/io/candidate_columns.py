"""Decide the role of each column in a table of candidates.

Any column without another role is a coordinate. An identifier, a counter or a time would silently
change the result if it were fused, so a column that may be one is an error.
"""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io import schema
from orthofuse.io.delimited import quote_cell, trim_cell
from orthofuse.io.schema import combine_indices, is_function_of
from orthofuse.io.table import Aliases, Table, normalise_name

# These names always have their role. Their aliases are coordinates if `dims` lists them.
_RESERVED_NAMES = ("source", "frame", "weight", "score")
_GROUP_NAMES = {*schema.RECORDING, *schema.CONTEXT, *schema.INDIVIDUAL, *schema.JOINT}
_LABEL_NAMES = {*_GROUP_NAMES, *schema.SOURCE, *schema.FRAME, *schema.TRACK}

# These patterns match a name's words, in lower case and separated by single spaces.
_COORDINATE_NAME = re.compile(
    r"(.* )?([cdtrv]?[xyz]|[uvwh]|[xy](min|max)|width|height|depth|angle|theta|phi|yaw|pitch|roll|"
    r"lat|latitude|lon|longitude|east|north|left|top|right|bottom|size|scale|radius|length|range|"
    r"distance|altitude|elevation|azimuth|heading|bearing|orientation|rotation|phase|speed)"
    r"( \d+)?( px| pixels?| [mcuμ]?m| deg| rad)?|.* (px|pixels?|[kmcuμ]?m|deg|rad|kg)"
)
_NON_COORDINATE_NAMES = {
    "a time": re.compile(
        r"(.* )?(\w*time|time\w+|date|\w*stamp|epoch|elapsed|clock|ticks?|pts|ts|utc|frames?)"
        r"( .*)?|"
        r"t( s| \w+s| sec| min)?|(milli|micro|nano)?sec(ond)?s?|ms(ec)?|millis|minutes?|hours?|zeit"
    ),
    "an identifier or a counter": re.compile(
        r"(.* )?(ids?|uu?id|idx|index|number|num|no|nr|count|counter|rank|order|serial|key|code|"
        r"label|class|cls|category|type|tag|group|cluster|batch|channel|slice|step|iter|iteration|"
        r"sample|mode|candidate|hypothesis|peak|detection|object|item|record|entry|line|row)|"
        r"(id|idx|num|unnamed) .*|(row|obj|object|det|cand|candidate|point)(id|idx|num|name)s?|"
        r"\w{3,}(?<![lou])id|[cfgopst]id|pk|sensor|marker|part|target|level 0|[in]|"
    ),
    "a score or a flag": re.compile(
        r"(.* )?(scores?|conf|confidence|(log)?(likelihood|lik|prob|probability|weight)|logp|logit|"
        r"certainty|uncertainty|reliability|quality|cost|loss|err|error|residual|sigma|std|sd|"
        r"variance|correlation|corr|ncc|iou|similarity|snr|visible|visibility|occluded|valid|flag)"
        r"( .*)?|is .*|p( value)?|w"
    ),
}
# The first name is a coordinate if the table also has one of the others.
_COORDINATE_PAIRS = {
    "row": ("col", "column"),
    "i": ("j",),
    "n": ("e", "m"),
    "p": ("q",),
    "w": ("h", "v", "z"),
}
_COMMENT_NAME = re.compile(r"(note|comment|remark|description|quality|status)s?")
# A column may be a group label if its values occur with this fraction of their frame's
# sources. The values of a coordinate occur with one source each, which is at most 0.5.
_MIN_GROUP_COVERAGE = 0.8
# The numbers of rows from which each pattern is unlikely to occur in a coordinate by chance.
_MIN_SEQUENCE_ROWS, _MIN_REPEATING_ROWS, _MIN_INCREASING_ROWS = 3, 4, 8


class KeyColumns(NamedTuple):
    """The indices of the source, frame and weight columns."""

    source: int
    frame: int | None
    weight: int | None


def find_named_columns(table: Table, dims: Sequence[str]) -> list[int]:
    """Return the column of each name in `dims`, in any letter case.

    Raises
    ------
    ValueError
        If a name is repeated or reserved, or does not match exactly one column.
    """
    names = [name.lower() for name in table.column_names]
    columns: list[int] = []
    for dim in dims:
        key = trim_cell(dim).lower()
        column = table.get_only_column([index for index, name in enumerate(names) if name == key])
        if column is None or key in _RESERVED_NAMES:
            raise ValueError(f"{table.name} has no coordinate column {dim!r}")
        if column in columns:
            raise ValueError(f"dims must not repeat a name, got {dim!r} twice")
        columns.append(column)
    return columns


def find_key_columns(table: Table, coordinates: Sequence[int]) -> KeyColumns:
    """Return the source, frame and weight columns, none of which is in `coordinates`.

    Raises
    ------
    ValueError
        If there is no source column, or two columns match a role equally.
    """

    def find_column(aliases: Aliases) -> int | None:
        columns = [column for column in table.find_columns(aliases) if column not in coordinates]
        reserved = [i for i in columns if table.column_names[i].lower() in _RESERVED_NAMES]
        return table.get_only_column(reserved or columns)

    source = find_column(schema.SOURCE)
    if source is None and (source := find_column(schema.JOINT)) is None:
        raise ValueError(f"{table.name}: the header has no column 'source'")
    weight = find_column(schema.WEIGHT)
    if weight is not None and not table.has_numbers(weight):
        weight = None  # Words, such as "high" and "low".
    return KeyColumns(source, find_column(schema.FRAME), weight)


def find_group_columns(
    table: Table, columns: Sequence[int], frame_indices: Indices, source_indices: Indices
) -> list[int]:
    """Return those of `columns`, such as ``video``, whose values are separate problems.

    Parameters
    ----------
    table : Table
    columns : sequence of int
        The columns that have no role yet.
    frame_indices, source_indices : ndarray of int, shape (rows,)

    Raises
    ------
    ValueError
        If a column's values may be either recordings or sets of sources.
    """
    group_columns = []
    for column in filter(columns.__contains__, table.find_columns(_GROUP_NAMES)):
        indices, labels = table.read_text(column)
        if not is_function_of(indices, frame_indices) and source_indices.any():
            is_constant_per_source = is_function_of(indices, source_indices)
            # Empty cells may be merged cells, of which only the first has the label.
            if is_function_of(source_indices, indices) and (is_constant_per_source or all(labels)):
                continue  # Possibly a property of a source or a candidate, such as its file.
            if is_constant_per_source:
                raise ValueError(
                    f"{table.name}: column {table.column_names[column]!r} is ambiguous, since "
                    f"{labels[0]!r} and {labels[1]!r} have no source in common. Remove it to fuse "
                    "them together, or give each recording its own file"
                )
        group_columns.append(column)
    return group_columns


def infer_coordinate_columns(
    table: Table, columns: Sequence[int], frame_indices: Indices, source_indices: Indices
) -> list[int]:
    """Return those of `columns` that are coordinates by their name and type.

    The parameters are those of `find_group_columns`.

    Warns
    -----
    UserWarning
        For each column of words, which is skipped.

    Raises
    ------
    ValueError
        If a column is ambiguous, or two have the same name.
    """
    coordinates, text_columns = [], []
    for column in columns:
        name = table.column_names[column]
        role = _classify_name(table, name)
        if table.is_empty(column) and (role or not name):
            continue
        if not name:
            raise ValueError(
                f"{table.name}: column {column + 1} has values but no name. Name it if it is a "
                "coordinate. If it is a row index, remove it or list the coordinates with --dims"
            )
        if table.has_numbers(column) and not role:
            coordinates.append(column)
        elif _COMMENT_NAME.fullmatch(normalise_name(name)) and not table.has_numbers(column):
            text_columns.append(column)
        elif table.has_match(column, r"\d"):
            example = quote_cell(next(filter(None, table.read_text(column)[1])))
            role = role or f"a label or a time, since {example} is not a number"
            raise _create_ambiguity_error(table, column, role)
        else:
            indices, _ = table.read_text(column)
            if not is_function_of(indices, frame_indices) and (
                normalise_name(name) in _GROUP_NAMES - {*schema.CAMERA, *schema.JOINT}
                or _is_shared_by_sources(indices, frame_indices, source_indices)
            ):
                raise _create_ambiguity_error(table, column, "a label of frames or recordings")
            text_columns.append(column)
    for column in text_columns:
        name = table.column_names[column]
        warnings.warn(f"{table.name}: skipped column {name!r}, which holds text", stacklevel=3)
    return find_named_columns(table, [table.column_names[column] for column in coordinates])


def check_coordinate_values(
    table: Table,
    columns: Sequence[int],
    values: Floats,
    frame_indices: Indices,
    source_indices: Indices,
) -> None:
    """Raise ValueError if an inferred coordinate has the values of a counter, a label or a time.

    `values` has shape (rows, columns). The other parameters are those of `find_group_columns`.
    """
    unrecognised = {
        column: values[:, index]
        for index, column in enumerate(columns)
        if not _COORDINATE_NAME.fullmatch(_split_words(table.column_names[column]))
    }
    ambiguous_columns = [
        column
        for column, column_values in unrecognised.items()
        if _has_index_pattern(column_values, frame_indices, source_indices)
    ]
    # At least one column is a coordinate, so a pattern that all columns have is not evidence.
    if 0 < len(ambiguous_columns) < len(columns):
        role = "an identifier, a counter or a time, to judge by its values"
        raise _create_ambiguity_error(table, ambiguous_columns[0], role)
    # No list of names is complete. Beside `x` and `y`, an unknown name is evidence in itself.
    for column, column_values in unrecognised.items() if len(unrecognised) < len(columns) else ():
        if role := _classify_range(column_values):
            raise _create_ambiguity_error(table, column, role)


def _create_ambiguity_error(table: Table, column: int, role: str) -> ValueError:
    return ValueError(
        f"{table.name}: column {table.column_names[column]!r} is ambiguous: it may be {role}. "
        "List the coordinate columns with --dims (dims= in Python), or rename this one to "
        "'frame', 'recording' or 'weight' if that is its role"
    )


def _split_words(name: str) -> str:
    """Return ``wrist x 2`` for ``wristX_2``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _classify_name(table: Table, name: str) -> str | None:
    """Return the role other than a coordinate that `name` suggests, if any."""
    words = _split_words(name)
    if normalise_name(name) in _LABEL_NAMES:
        return "an identifier or a counter"
    if words in _COORDINATE_PAIRS and table.find_columns(_COORDINATE_PAIRS[words]):
        return None
    roles = (role for role, pattern in _NON_COORDINATE_NAMES.items() if pattern.fullmatch(words))
    return next(roles, None)


def _classify_range(values: Floats) -> str:
    """Return the role that `values`, of shape (rows,), have the range of, or an empty string."""
    if not (values >= 0).all():  # Also if a source omits the column.
        return ""
    if (values == np.floor(values)).all():
        return "an identifier, a counter or a time, since it holds whole numbers"
    return "a score, since its values are from 0 to 1" if values.max() <= 1 else ""


def _has_index_pattern(values: Floats, frame_indices: Indices, source_indices: Indices) -> bool:
    """Return whether `values`, of shape (rows,), have the pattern of a counter, label or time."""
    # Such a column has a value in every row, whereas a source may omit a coordinate.
    if len(values) < _MIN_SEQUENCE_ROWS or not np.isfinite(values).all():
        return False
    distinct, steps = np.unique(values), np.diff(values)
    if len(distinct) == 1:
        return False
    if (steps == 1).all():
        return True
    if len(values) < _MIN_REPEATING_ROWS:
        return False
    if (np.diff(distinct) == 1).all():
        # A counter that restarts or repeats, or row numbers after the rows were sorted.
        is_counting = (steps == 0) | (steps == 1) | (values[1:] == distinct[0])
        if is_counting.all() or len(distinct) == len(values) > _MIN_REPEATING_ROWS:
            return True
    if len(values) >= _MIN_INCREASING_ROWS and (steps > 0).all():
        # Row numbers after filtering, or a clock.
        is_regular = steps.max() < 2 * steps.min()
        if is_regular or (values == np.floor(values)).all():
            return True
    if len(distinct) > len(values) * _MIN_GROUP_COVERAGE:
        return False
    indices = np.searchsorted(distinct, values)
    is_source_number = is_function_of(indices, source_indices) and 2 * len(distinct) <= len(values)
    return is_source_number or _is_shared_by_sources(indices, frame_indices, source_indices)


def _is_shared_by_sources(
    indices: Indices, frame_indices: Indices, source_indices: Indices
) -> bool:
    """Return whether most values in a frame occur with most of the frame's sources."""
    _, estimate_rows = combine_indices(frame_indices, source_indices)
    groups, group_rows = combine_indices(frame_indices, indices)
    _, member_rows = combine_indices(groups, source_indices)
    source_counts = np.bincount(frame_indices[estimate_rows])[frame_indices[group_rows]]
    member_counts = np.bincount(groups[member_rows])
    # A frame with one source is not evidence.
    is_tested = source_counts > 1
    coverage = member_counts[is_tested].sum() / max(int(source_counts[is_tested].sum()), 1)
    return bool(is_tested.sum() > 1 and coverage >= _MIN_GROUP_COVERAGE)
