"""Split delimited text into rows and cells.

Arrow parses the body. Python's `csv` reads the first rows, to find the header and the separator,
and finds the line number of an error.
"""

import codecs
import csv
import io
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from orthofuse._files import StrPath

# The whole file is parsed in memory, which takes about six times its size.
MAX_FILE_BYTES = 4 * 2**30
SEPARATORS = "\t;,|"
# The header is one of this many non-empty rows, which allows for an instrument's metadata.
_MAX_HEADER_ROW = 50
# Arrow parses blocks of this size in parallel. It is also the limit on the length of a row.
_BLOCK_BYTES = 2**21


class Row(NamedTuple):
    """The trimmed cells of a row, and its range of line numbers, counted from 1."""

    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True, eq=False)
class DelimitedText:
    """The UTF-8 content of the file `name`, interpreted with one separator."""

    name: str
    data: bytes
    separator: str

    def iter_rows(self, after_line: int = 0, *, strict: bool = False) -> Iterator[Row]:
        """Yield the non-empty rows. With `strict`, an unclosed quote raises ValueError."""
        lines = islice(self._open_lines(), after_line, None)
        reader = csv.reader(lines, delimiter=self.separator, strict=strict)
        first_line = after_line + 1
        try:
            for cells in reader:
                last_line = after_line + reader.line_num
                if any(trimmed := [trim_cell(cell) for cell in cells]):
                    yield Row(first_line, last_line, trimmed)
                first_line = last_line + 1
        except csv.Error as error:
            raise ValueError(f"{self.name}, line {first_line}: unclosed quote ({error})") from None

    def read_leading_rows(self) -> list[Row]:
        """Return the rows that may be the header, up to the first that does not parse."""
        rows: list[Row] = []
        with suppress(ValueError):  # The separator may be the wrong one.
            rows.extend(islice(self.iter_rows(), _MAX_HEADER_ROW))
        return rows

    def parse_body(self, header: Row) -> pa.Table:
        """Return the rows under `header` as string columns, in which an empty cell is null.

        Raises
        ------
        ValueError
            If the rows differ in length or a quote is unclosed.
        """
        column_count = _count_columns(header, next(self.iter_rows(header.last_line), header))
        keys = [str(column) for column in range(column_count)]
        offset = len("".join(islice(self._open_lines(), header.last_line)).encode())
        body = memoryview(self.data)[offset:]
        if self.data.count(b'"') % 2:
            # Arrow would read the rest of the file as one cell.
            for _ in self.iter_rows(header.last_line, strict=True):
                pass
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(body or b"\n"),
                pyarrow.csv.ReadOptions(
                    column_names=keys, block_size=_BLOCK_BYTES, use_threads=len(body) > _BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=b'"' in self.data,
                    invalid_row_handler=lambda row: (
                        "error" if row.text.replace(self.separator, "").strip() else "skip"
                    ),
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(keys, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            for row in self.iter_rows(header.last_line):
                if len(row.cells) != column_count:
                    raise ValueError(
                        f"{self.name}, line {row.first_line}: expected {column_count} cells "
                        f"separated by {self.separator!r}, got {len(row.cells)}, starting with "
                        f"{quote_cell(row.cells[0])}"
                    ) from None
            raise ValueError(f"{self.name}: {error}") from None

    def _open_lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="")


def read_utf8(path: StrPath) -> tuple[str, bytes]:
    """Return a file's name for messages, and its bytes without a byte-order mark.

    Parameters
    ----------
    path : path-like
        The file, or ``-`` for standard input.

    Raises
    ------
    ValueError
        If the file is larger than `MAX_FILE_BYTES` or is not UTF-8.
    """
    if str(path) == "-":
        name, data = "standard input", sys.stdin.buffer.read()
    elif Path(path).stat().st_size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB: split it by frame"
        )
    else:
        name, data = str(path), Path(path).read_bytes()
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{name}, line {line}: not UTF-8 text: save it as CSV UTF-8") from None
    return name, data.removeprefix(codecs.BOM_UTF8)


def trim_cell(cell: str) -> str:
    """Return `cell` in Unicode NFC, without surrounding whitespace or no-break spaces."""
    return unicodedata.normalize("NFC", cell.strip()).replace("\N{NO-BREAK SPACE}", " ")


def quote_cell(cell: str) -> str:
    """Return `cell` quoted and truncated for an error message."""
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")


def _count_columns(header: Row, first_row: Row) -> int:
    """Allow for a trailing separator in only the header, or in only the rows under it."""
    shorter, longer = sorted([header.cells, first_row.cells], key=len)
    return len(header.cells if any(longer[len(shorter) :]) else first_row.cells)
