"""Write CSV whose text cells a spreadsheet does not evaluate as formulas."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

import numpy as np

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")


def write_csv_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write rows of text and numbers, with one call of ``file.write`` per row.

    Parameters
    ----------
    file : TextIO
    rows : iterable of iterable
        NaN and None become empty cells. Text that starts like a formula gets a leading apostrophe.
    """
    csv.writer(file, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `write_csv_rows` puts before text that starts like a formula."""
    return cell[1:] if _format_cell(cell[1:]) == cell != "" else cell


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        is_formula = _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value)
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float | np.floating) and value != value else value
