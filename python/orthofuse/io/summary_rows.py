"""Remove the rows of totals and statistics that a spreadsheet adds to a table."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.io import schema
from orthofuse.io.table import Table

type _Statistic = Callable[[Floats], Any]

# The statistics that each label may denote. A total has none, since it is not verified.
_STATISTICS: dict[str, list[_Statistic]] = {
    "(?:sub ?)?total|gesamt(?:ergebnis|summe)?|total(?:e| général)|totaal|итого|合计|合計": [],
    "sum|summ[ae]|somme|suma|Σ": [np.sum],
    "all|overall|summary": [np.sum, np.mean],
    "mean|average|avg|mittelwert|moyenne|promedio": [np.mean],
    "median": [np.median],
    "min|minimum": [np.min],
    "max|maximum": [np.max],
    "count": [len],
    r"sd|stde?v|std(?:\.? ?dev)?|standard deviation": [np.std, partial(np.std, ddof=1)],
    "var|variance": [np.var, partial(np.var, ddof=1)],
}
# Group 1 is the label that a subtotal belongs to. One group follows for each item of _STATISTICS.
_SUMMARY_LABEL = re.compile(
    r"[#*_=\- ]{0,4}(?:(?:grand|overall|column|frame) |(.+) )??(?:"
    + "|".join(f"({words})" for words in _STATISTICS)
    + r")s?(?: values?| (?:all|of|for|over|across|per) .+| ?\(.*\))?[:.*_=\- ]*",
    re.IGNORECASE,
)
# A statistic is compared at the precision to which it is written, up to this many decimals.
_MAX_DECIMALS = 6
# The rows and columns from which a row is unlikely to equal their sums by chance.
_MIN_TOTALLED_ROWS, _MIN_TOTALLED_COLUMNS = 3, 2


class _Match(NamedTuple):
    """A label that may denote a summary. A subtotal summarises `owner_rows`."""

    column: int
    label: str
    rows: Indices
    statistics: list[_Statistic]
    owner_rows: Indices | None


def drop_summary_rows(table: Table, name_columns: Sequence[int], frame: int | None) -> None:
    """Remove the summary rows from `table`.

    A label such as ``Mean`` may also name a source or a joint. Its rows are summaries if they lack
    a name or a frame, or hold that statistic of other rows. ``Total`` needs no such evidence.

    Parameters
    ----------
    table : Table
    name_columns : sequence of int
        The columns of source or joint names.
    frame : int or None
        The frame column.

    Warns
    -----
    UserWarning
        Once, if rows are removed.

    Raises
    ------
    ValueError
        If a single row at the end has the label of a statistic but other values, or the values of a
        total but another label, or if a frame has several totals.
    """
    frame_columns = [] if frame is None else [frame]
    key_columns = [*name_columns, *frame_columns]
    # The label may be in the first column, whatever that column holds.
    is_first_labelled = 0 not in key_columns and table.has_match(0, r"\pL\pL")
    label_columns = key_columns + [0] * is_first_labelled
    matches = [match for column in label_columns for match in _match_labels(table, column)]
    is_data = np.ones(len(table), bool)
    for match in matches:
        is_data[match.rows] = False
    if is_data.all() and name_columns:
        _check_last_row(table, name_columns[0], key_columns)
    if is_data.all() or not is_data.any():
        return

    is_summary = ~is_data & _find_rows_without_key(table, key_columns, frame, is_data)
    group_columns = frame_columns + table.find_columns([*schema.RECORDING, *schema.CONTEXT])
    groups = np.zeros(len(table), np.intp)
    for column in group_columns:
        groups, _ = schema.combine_indices(groups, table.read_text(column)[0])
    data_rows = np.flatnonzero(is_data)
    rows_by_group = _group_rows(groups, data_rows)
    read_values = cache(partial(_read_numeric_columns, table, key_columns + group_columns))

    def holds_statistic(row: int, match: _Match, *scopes: Indices | None) -> bool:
        return any(
            _is_statistic(read_values()[row], statistic, read_values()[scope])
            for scope in scopes
            for statistic in match.statistics
            if scope is not None
        )

    for match in matches:
        rows = match.rows[~is_summary[match.rows]]
        if not len(rows) or match.column not in key_columns:
            continue
        if not match.statistics:
            is_ambiguous = match.column != frame and len(set(groups[rows])) < len(rows)
            is_summary[rows] = True
        else:
            is_summary[rows] = is_verified = all(
                holds_statistic(
                    row, match, match.owner_rows, rows_by_group.get(int(groups[row])), data_rows
                )
                for row in rows
            )
            # The rows below it can be statistics with unknown labels, which are not data.
            rows_above = data_rows[data_rows < rows[0]]
            is_ambiguous = (not is_verified and len(rows) == 1) and (
                len(rows_above) == len(data_rows)
                or match.owner_rows is not None
                or (len(rows_above) > 1 and holds_statistic(rows[0], match, rows_above))
            )
        if is_ambiguous:
            raise _create_ambiguity_error(table, rows[0], match.column, match.label)
    if is_summary.any():
        row = is_summary.argmax()
        match = next(match for match in matches if row in match.rows)
        warnings.warn(
            f"{table.format_location(row, match.column)}: skipped the summary row "
            f"{match.label!r} ({is_summary.sum()} in all)",
            stacklevel=2,
        )
        table.drop_rows(is_summary)


def _check_last_row(table: Table, column: int, key_columns: list[int]) -> None:
    """Raise ValueError if the last row holds totals under a label that is not listed."""
    indices, labels = table.read_text(column)
    if len(table) <= _MIN_TOTALLED_ROWS or np.count_nonzero(indices == indices[-1]) > 1:
        return
    values = _read_numeric_columns(table, key_columns)
    total_count = np.count_nonzero(np.nan_to_num(values[-1]))
    if total_count >= _MIN_TOTALLED_COLUMNS and _is_statistic(values[-1], np.sum, values[:-1]):
        raise _create_ambiguity_error(table, len(table) - 1, column, labels[indices[-1]])


def _create_ambiguity_error(table: Table, row: int, column: int, label: str) -> ValueError:
    cause = f"{label!r} may be a name or a summary: rename it or remove the row"
    return table.create_error(row, column, cause)


def _match_labels(table: Table, column: int) -> Iterator[_Match]:
    indices, labels = table.read_text(column)
    label_indices = {label: index for index, label in enumerate(labels)}
    get_rows_by_label = cache(lambda: _group_rows(indices, np.arange(len(table))))
    for index, label in enumerate(labels):
        match = not label.isdigit() and _SUMMARY_LABEL.fullmatch(" ".join(label.split()))
        if match and (match[1] is None or match[1] in label_indices):
            statistics = list(_STATISTICS.values())[(match.lastindex or 0) - 2]
            owner_rows = get_rows_by_label()[label_indices[match[1]]] if match[1] else None
            yield _Match(column, label, get_rows_by_label()[index], statistics, owner_rows)


def _find_rows_without_key(
    table: Table, key_columns: list[int], frame: int | None, is_data: Mask
) -> Mask:
    """Return which rows have a missing key, or a word where all other frames are numbers."""
    lacks_key = np.zeros(len(table), bool)
    for column in key_columns:
        indices, labels = table.read_text(column)
        is_word = np.array([re.search(r"[^\W\d]{2}", label) is not None for label in labels])
        lacks_key |= np.array(list(map(schema.is_missing, labels)))[indices]
        if column == frame and not is_word[indices[is_data]].any():
            lacks_key |= is_word[indices]
    return lacks_key


def _read_numeric_columns(table: Table, excluded_columns: list[int]) -> Floats:
    columns: list[Floats] = [np.empty((len(table), 0))]
    for column in set(range(len(table.column_names))).difference(excluded_columns):
        with suppress(ValueError):  # A column of labels.
            columns.append(table.read_numbers([column]))
    return np.hstack(columns)


def _is_statistic(values: Floats, statistic: _Statistic, data: Floats) -> bool:
    """Return whether `values`, shape (columns,), is `statistic` of `data`, (rows, columns)."""
    columns = np.flatnonzero(np.isfinite(values))
    for column in columns:
        value, samples = values[column], data[np.isfinite(data[:, column]), column]
        # A statistic of one sample is that sample. NumPy would warn about its deviation.
        expected = statistic(samples) if len(samples) > 1 else samples.sum()
        decimals = next(
            (i for i in range(_MAX_DECIMALS) if round(value, i) == value), _MAX_DECIMALS
        )
        if not np.isclose(value, expected, rtol=1e-9, atol=0.5 * 10**-decimals):
            return False
    return len(columns) > 0


def _group_rows(keys: Indices, rows: Indices) -> dict[int, Indices]:
    """Partition `rows` by their entry in `keys`."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    distinct, starts = np.unique(keys[rows], return_index=True)
    return dict(zip(distinct.tolist(), np.split(rows, starts)[1:], strict=True))
