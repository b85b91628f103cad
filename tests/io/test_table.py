"""The table reader returns the same cells for every file variant, or locates the error."""

import random
import subprocess
import sys

import numpy as np
import pytest

from orthofuse.io.delimited import MAX_FILE_BYTES
from orthofuse.io.table import MissingHeaderError, read_table

CLEAN = "source,x,y\nleft,1.5,\nright,-20,0.25\n"
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header case and spaces": CLEAN.replace("source,x,y", " Source , X,Y "),
    "spaces after separators": CLEAN.replace(",", ", "),
    "empty rows": "\n,,\nsource,x,y\n\nleft,1.5,\n  \n , ,\nright,-20,0.25\n,,\n,\n",
    "title": "Matches; März, run 2\n\n" + CLEAN,
    "export details": "Source,camera 2\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'source,x,y\nleft,"1,5",\nright,-20,"0,25"\n',
    "all quoted": '"source","x","y"\n"left","1.5",""\n"right","-20","0.25"\n',
    "separator after the header": CLEAN.replace("y\n", "y,\n"),
    "separator after each row": "source,x,y\nleft,1.5,,\nright,-20,0.25,\n",
    "R's missing value": CLEAN.replace("1.5,", "1.5,NA"),
    "Unicode minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponents and signs": "source,x,y\nleft,+15E-1,\nright,-2e1,.25\n",
}


@pytest.fixture
def read_content(write_file):
    return lambda content, name="source": read_table(write_file(content), [[name]])


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_give_the_same_cells(read_content, variant):
    table = read_content(VARIANTS[variant])
    indices, labels = table.read_text(table.find_column(["source"]))
    assert (indices.tolist(), labels) == ([0, 1], ["left", "right"])
    numbers = table.read_numbers([table.find_column(["x"]), table.find_column(["y"])])
    np.testing.assert_array_equal(numbers, [[1.5, np.nan], [-20, 0.25]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("source,x,y\n\na,1,2\n,,\nb,3,4 px\n", r"line 5, column 'y': '4 px' is not a number"),
        ('source,x,y\n"a\nb",1,2\nc,#DIV/0!,4\n', r"line 4, column 'x': '#DIV/0!' is not a"),
        ("source,x,y\na,1,2\nb,3\n", "line 3: expected 3 cells .* got 2"),
        ("source,x,y\na,1,5,2,5\n", "line 2: expected 3 cells .* got 5"),
        ('source,x,y\na,1,"2\nb,3,4\n', "line 2: unclosed quote"),
        ("source\tx\ty\na\t1,234\t5\n", "'1,234' could mark decimals or thousands"),
        ("source;x;y\na;1.234;5\nb;7;2,5\n", "'2,5' has a comma but '1.234' on line 2"),
        ("source;x;y\na;1.234,5;5\n", "'1.234,5' is not a number"),
        ("source,x,y\nMärz,1,2\n".encode("cp1252"), "line 2: not UTF-8"),
        ("source,x,y\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_error_names_the_line(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content).read_numbers([1, 2])


def test_missing_header_raises_its_own_error(read_content):
    with pytest.raises(MissingHeaderError, match="columns 'source'"):
        read_content("part,x\na,1\n")


def test_repeated_column_name_is_rejected(read_content):
    with pytest.raises(ValueError, match=r"columns 2 \('x'\) and 3 \('X'\)"):
        read_content("source,x,X\na,1,2\n").find_column(["x"])


def test_preamble_holds_rows_above_the_header(read_content):
    table = read_content("bodyparts;nose;nose\n\ncoords;x;y\n0;1;2\n", "coords")
    assert table.preamble == [["bodyparts", "nose", "nose"]]


@pytest.mark.parametrize("content", ["source,x", "source,x\n", "source,x\n,\n"])
def test_table_may_have_no_rows(read_content, content):
    table = read_content(content)
    assert table.read_numbers([1]).shape == (0, 1)
    assert table.read_text(0)[1] == []


def test_text_is_trimmed_and_normalised(read_content):
    indices, labels = read_content("source,x\nNA,1\n007,1\n\u00e9,1\n e\u0301 ,1\n,1\n").read_text(
        0
    )
    assert (indices.tolist(), labels) == ([0, 1, 2, 2, 3], ["NA", "007", "\u00e9", ""])
    assert read_content("source\nleft\u00a0eye\nleft eye\n").read_text(0)[1] == ["left eye"]


def test_table_of_several_blocks_is_read_completely(read_content):
    rows = np.arange(400_000)
    table = read_content(
        "source,x\n" + "".join(f"part{row // 1000},{row}\n" for row in rows.tolist())
    )
    np.testing.assert_array_equal(table.read_text(0)[0], rows // 1000)
    np.testing.assert_array_equal(table.read_numbers([1])[:, 0], rows)


def test_file_over_the_size_limit_is_rejected(tmp_path):
    path = tmp_path / "sparse.csv"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="over the limit of 4 GiB"):
        read_table(path, [["source"]])


def test_reading_does_not_import_pandas(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(VARIANTS["empty rows"].replace(",", ";").replace(".", ",") + "Total;1;2")
    script = (
        "import sys; from orthofuse.io.candidates import read_candidates;"
        "read_candidates(sys.argv[1]); sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_random_content_is_read_or_rejected_with_the_file_name(read_content):
    rng, messages = random.Random(0), []
    for _ in range(400):
        body = "".join(rng.choices(',,,;\t"\r\n 1.5e-a\0\u00a0\x1c\ufeff', k=rng.randrange(12)))
        try:
            table = read_content(f"source,x\n{body}")
            assert len(table.read_text(0)[0]) == len(table)
            assert all(table.find_line(row) >= 2 for row in range(len(table)))
            assert table.read_numbers([1]).shape == (len(table), 1)
        except ValueError as error:
            messages.append(str(error))
    assert 40 < len(messages) < 360
    assert all("table.csv" in message for message in messages)
