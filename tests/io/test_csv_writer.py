import csv
import io

import numpy as np
import pytest

from orthofuse.io.csv_writer import write_csv_rows


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-left", "'-left"),
        ("a\r=1", "a\r=1"),
        ('say "a, b"', 'say "a, b"'),
        ("-12", "-12"),
        (-0.1, "-0.1"),
        (np.float64(0.1), "0.1"),
        (np.float32("nan"), ""),
        (None, ""),
    ],
)
def test_formulas_are_escaped_and_numbers_are_not(cell, expected):
    file = io.StringIO(newline="")
    write_csv_rows(file, [[cell, 1]])
    file.seek(0)
    assert list(csv.reader(file)) == [[expected, "1"]]
