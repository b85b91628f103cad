"""A table's columns, converted to labels or numbers, with errors that name the line and column.

This module passes no Python value to Arrow and never calls `Array.to_numpy`. Either imports pandas
if it is installed, which takes several times as long as the rest of a small job.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orthofuse._files import StrPath
from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.io.delimited import SEPARATORS, DelimitedText, Row, quote_cell, read_utf8, trim_cell

# The accepted names of one column, as `normalise_name` returns them. Messages show the first.
type Aliases = Sequence[str]

MISSING_PATTERN = r"^(|na|#?n/a|<na>|nan|none|null)$"
# Arrow matches these with RE2. Nordic locales write the minus sign as U+2212.
_NUMBER_PATTERN = r"^[+\x{2212}-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)$"
_THOUSANDS_PATTERN = r"^[+\x{2212}-]?[1-9]\d{0,2},\d{3}$"


class MissingHeaderError(ValueError):
    """No row near the start of the file has the required column names."""


class Table:
    """The non-empty rows under a header, as returned by `read_table`.

    Rows and columns are addressed by index, from 0.

    Attributes
    ----------
    name : str
        The file name, for messages.
    column_names : list of str
        Each column's trimmed name, which may be empty.
    preamble : list of list of str
        The non-empty rows above the header.
    """

    def __init__(self, text: DelimitedText, header: Row, preamble: list[list[str]]) -> None:
        self.name = text.name
        self.preamble = preamble
        self._text = text
        self._header_line = header.last_line
        self._cells = _drop_empty_rows(text.parse_body(header))
        column_count = self._cells.num_columns
        self.column_names = [*header.cells, *[""] * column_count][:column_count]
        self._file_rows: range | Indices = range(len(self._cells))
        self._label_cache: dict[int, tuple[Indices, list[str]]] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def find_columns(self, aliases: Collection[str]) -> list[int]:
        """Return the columns whose normalised name is in `aliases`."""
        names = map(normalise_name, self.column_names)
        return [column for column, name in enumerate(names) if name in aliases]

    def find_column(self, aliases: Collection[str]) -> int | None:
        """Return the only result of `find_columns`, or None. Raise ValueError for several."""
        return self.get_only_column(self.find_columns(aliases))

    def require_column(self, aliases: Aliases) -> int:
        """Return the only result of `find_columns`. Raise ValueError for none or several."""
        if (column := self.find_column(aliases)) is None:
            raise ValueError(f"{self.name}: the header has no column {aliases[0]!r}")
        return column

    def get_only_column(self, columns: Sequence[int]) -> int | None:
        """Return the only item of `columns`, or None. Raise ValueError for several."""
        if len(columns) > 1:
            pair = " and ".join(f"{i + 1} ({self.column_names[i]!r})" for i in columns[:2])
            raise ValueError(f"{self.name}: columns {pair} mean the same: remove or rename one")
        return columns[0] if columns else None

    def is_empty(self, column: int) -> bool:
        """Return whether every cell of `column` is empty."""
        return not self.has_match(column, r"\S")

    def has_numbers(self, column: int) -> bool:
        """Return whether `column` has a number, or nothing but missing values."""
        if self.has_match(column, _NUMBER_PATTERN):
            return True
        return bool(_match_cells(self._cells[column].drop_null(), MISSING_PATTERN).all())

    def has_match(self, column: int, pattern: str) -> bool:
        """Return whether a trimmed cell of `column` matches `pattern`, in any letter case."""
        cells = self._cells[column]
        # The first cells nearly always decide the result.
        return any(_match_cells(subset, pattern).any() for subset in (cells[:100], cells))

    def read_text(self, column: int) -> tuple[Indices, list[str]]:
        """Return a column as indices into its distinct trimmed values.

        Returns
        -------
        indices : ndarray of int, shape (rows,)
        values : list of str
            In order of first occurrence. An empty cell is ``""``.
        """
        if column not in self._label_cache:
            encoded = self._cells[column].dictionary_encode(null_encoding="encode").combine_chunks()
            cells = encoded.dictionary.to_pylist()
            indices, values = factorise_labels(trim_cell(cell or "") for cell in cells)
            self._label_cache[column] = indices[np.from_dlpack(encoded.indices)], values
        return self._label_cache[column]

    def read_numbers(self, columns: Sequence[int]) -> Floats:
        """Return `columns` as an array of shape (rows, columns), with NaN for a missing value.

        Raises
        ------
        ValueError
            If a cell is not a number, or a comma may be a decimal mark or a thousands separator.
        """
        values = np.empty((len(self), len(columns)), order="F")
        comma_columns = []
        for index, column in enumerate(columns):
            try:
                _copy_floats(self._cells[column], values[:, index])
            except pa.ArrowInvalid:
                _copy_floats(self._normalise_numbers(column), values[:, index])
                if self.has_match(column, ","):
                    comma_columns.append(column)
        if comma_columns:
            self._check_decimal_commas(comma_columns, columns)
        return values

    def drop_rows(self, is_dropped: Mask) -> None:
        """Remove the rows at which `is_dropped`, of shape (rows,), is true."""
        bits = pa.py_buffer(np.packbits(~is_dropped, bitorder="little"))
        self._cells = self._cells.filter(pa.Array.from_buffers(pa.bool_(), len(self), [None, bits]))
        self._file_rows = np.asarray(self._file_rows)[~is_dropped]
        self._label_cache.clear()

    def find_line(self, row: int | np.integer) -> int:
        """Return the line number, from 1, at which `row` starts. This parses the file again."""
        rows = self._text.iter_rows(self._header_line)
        return next(islice(rows, int(self._file_rows[row]), None)).first_line

    def format_location(self, row: int | np.integer, column: int | None = None) -> str:
        """Return the file name, line number and column of a cell, for messages."""
        location = f"{self.name}, line {self.find_line(row)}"
        if column is None:
            return location
        name = self.column_names[column]
        is_unique = name and self.column_names.count(name) == 1
        return f"{location}, column {repr(name) if is_unique else column + 1}"

    def create_error(self, row: int | np.integer, column: int | None, cause: str) -> ValueError:
        """Return an error whose message is the cell's location followed by `cause`."""
        return ValueError(f"{self.format_location(row, column)}: {cause}")

    def _normalise_numbers(self, column: int) -> pa.ChunkedArray:
        """Return `column` in the number format of Arrow, with null for each missing value."""
        cells = pc.utf8_trim_whitespace(self._cells[column])
        is_number = pc.match_substring_regex(cells, _NUMBER_PATTERN, ignore_case=True)
        is_missing = pc.match_substring_regex(cells, MISSING_PATTERN, ignore_case=True)
        if (is_invalid := _convert_mask(pc.invert(pc.or_(is_number, is_missing)))).any():
            row = int(is_invalid.argmax())
            raise self.create_error(
                row, column, f"{quote_cell(cells[row].as_py())} is not a number"
            )
        numbers = pc.if_else(is_number, cells, pa.nulls(len(cells), pa.string()))
        return pc.replace_substring(pc.replace_substring(numbers, ",", "."), "\N{MINUS SIGN}", "-")

    def _check_decimal_commas(self, comma_columns: list[int], columns: Sequence[int]) -> None:
        """Reject numbers in which a comma or a point may be a thousands separator."""
        row, cell = self._find_first_match(comma_columns[0], ",")
        for column in columns:
            if self.has_match(column, r"\."):
                point_row, point_cell = self._find_first_match(column, r"\.")
                raise self.create_error(
                    row,
                    comma_columns[0],
                    f"{cell} has a comma but {point_cell} on line {self.find_line(point_row)} has "
                    "a point: save the numbers with one decimal mark and no thousands separators",
                )
        # Spreadsheets use the semicolon separator only where the comma is the decimal mark.
        if self._text.separator != ";" and all(
            np.array_equal(_match_cells(cells, ","), _match_cells(cells, _THOUSANDS_PATTERN))
            for cells in self._cells.select(comma_columns).columns
        ):
            raise self.create_error(
                row,
                comma_columns[0],
                f"the comma in {cell} could mark decimals or thousands: save the numbers with a "
                "decimal point and no thousands separators",
            )

    def _find_first_match(self, column: int, pattern: str) -> tuple[int, str]:
        row = int(_match_cells(self._cells[column], pattern).argmax())
        return row, quote_cell(self._cells[column][row].as_py())


def read_table(path: StrPath, *headers: Sequence[Aliases]) -> Table:
    """Read a UTF-8 table whose separator is a comma, semicolon, tab or vertical bar.

    A byte-order mark, the line endings, title rows, empty rows, spaces around cells and decimal
    commas do not affect the result.

    Parameters
    ----------
    path : path-like
        The file, or ``-`` for standard input.
    *headers : sequence of Aliases
        The columns that the header row must have. Several alternatives are tried in order.

    Raises
    ------
    MissingHeaderError
        If none of the first 50 rows has those columns.
    ValueError
        If the file is empty, over 4 GiB or not UTF-8, or its rows differ in length.
    """
    name, data = read_utf8(path)
    texts = [DelimitedText(name, data, separator) for separator in SEPARATORS]
    leading_rows = {text: text.read_leading_rows() for text in texts}
    if not any(leading_rows.values()):
        next(texts[0].iter_rows(), None)  # Raises if the first row does not parse.
        raise ValueError(f"{name} is empty")
    for header in headers:
        matches = [
            (text, row)
            for text, rows in leading_rows.items()
            for row in rows
            if not any(map({normalise_name(cell) for cell in row.cells}.isdisjoint, header))
        ]
        if matches:
            # A metadata row, such as "Source,camera 2", has fewer cells than the header.
            text, row = max(matches, key=lambda match: sum(map(bool, match[1].cells)))
            return Table(text, row, [above.cells for above in leading_rows[text] if above < row])
    expected = ", ".join(repr(aliases[0]) for aliases in headers[0])
    raise MissingHeaderError(f"{name}: found no header row with the columns {expected}")


def normalise_name(name: str) -> str:
    """Return only the letters, digits and percent signs of a column name, in lower case."""
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", name).casefold())


def factorise_labels(labels: Iterable[str]) -> tuple[Indices, list[str]]:
    """Return each label's index into the distinct labels, and those by first occurrence."""
    distinct: dict[str, int] = {}
    indices = np.fromiter((distinct.setdefault(label, len(distinct)) for label in labels), np.intp)
    return indices, list(distinct)


def _drop_empty_rows(cells: pa.Table) -> pa.Table:
    is_filled = pa.nulls(len(cells), pa.bool_())
    for column in cells.columns:
        lengths = pc.binary_length(pc.utf8_trim_whitespace(column))
        is_filled = pc.or_kleene(is_filled, lengths.cast(pa.bool_()))
        if not is_filled.null_count:
            return cells
    return cells.filter(is_filled)


def _match_cells(cells: pa.ChunkedArray, pattern: str) -> Mask:
    trimmed = pc.utf8_trim_whitespace(cells)
    return _convert_mask(pc.match_substring_regex(trimmed, pattern, ignore_case=True))


def _convert_mask(flags: pa.ChunkedArray) -> Mask:
    """Return `flags` as a NumPy array, in which null is false."""
    filled = pc.and_kleene(flags, flags.is_valid())
    return np.from_dlpack(filled.cast(pa.uint8()).combine_chunks()).astype(np.bool_)


def _copy_floats(cells: pa.ChunkedArray, target: Floats) -> None:
    """Convert one chunk at a time, since allocating a whole column costs more than parsing it."""
    for chunk in filter(len, cells.chunks):
        floats = pa.record_batch([chunk.cast(pa.float64())], names=["floats"])
        target[: len(chunk)] = floats.to_tensor(null_to_nan=True).to_numpy()[:, 0]
        target = target[len(chunk) :]
