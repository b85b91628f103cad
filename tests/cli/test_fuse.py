"""``orthofuse fuse``, from the table to the output."""

import json
from pathlib import Path

import numpy as np
import pytest

import orthofuse as of
from orthofuse.cli import main
from orthofuse.io.candidates import read_candidates

TABLE = """\
frame,source,a,b,c,weight
7,upper,0,10,,0.5
7,upper,5,70,,1
7,lower,,40,3,1
7,lower,,11,20,0.25
3,lower,,2.5,8,1
3,upper,1,2,,1
"""
EXPECTED_CSV = """\
frame,a,b,c,radius,inliers,status
7,0.0,10.5,20.0,0.5,2,optimal
3,1.0,2.25,8.0,0.25,2,optimal
"""


@pytest.fixture
def run_fuse(tmp_path, monkeypatch, capsys):
    """Run the command on a table, and return its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(options="--objective max", table=TABLE):
        Path("in.csv").write_bytes(table.encode())
        try:
            code = main(["fuse", "in.csv", *options.split()])
        except SystemExit as error:
            code = error.code
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("objective", ["max", "MEDIAN", "2", "consensus --tolerance 1"])
def test_each_frame_has_one_row(run_fuse, objective):
    assert run_fuse(f"--objective {objective}") == (0, EXPECTED_CSV, "")


@pytest.mark.parametrize(
    "table",
    [
        "\ufeffArm, take 2\r\n\r\n" + TABLE.translate({44: ";", 46: ",", 10: "\r\n"}),
        TABLE.replace("frame,source,a,b,c,weight", "Frame , SOURCE,A,B,C,Score"),
        TABLE.replace("\n", ",\n"),
        TABLE.replace("7,lower", "7.0,lower"),
        TABLE + "7,upper,,,,\n",
        "".join(TABLE.splitlines(keepends=True)[line] for line in [0, 1, 5, 3, 6, 2, 4]),
    ],
    ids=["spreadsheet", "header", "last separator", "7.0", "padding", "interleaved"],
)
def test_file_variants_give_the_same_rows(run_fuse, table):
    assert run_fuse(table=table) == (0, EXPECTED_CSV, "")


def test_text_column_is_skipped_and_dims_selects_columns(run_fuse):
    annotated = TABLE.replace("\n", ",checked\n")
    code, output, errors = run_fuse(table=annotated)
    assert (code, output) == (0, EXPECTED_CSV)
    assert "skipped column 'checked'" in errors
    _, output, _ = run_fuse("--objective max --dims C,b", annotated)
    assert output.startswith("frame,c,b,radius,inliers,status\n7,20.0,10.5,")


def test_json_has_every_field(run_fuse):
    assert run_fuse("--objective max -o out.JSON") == (0, "", "")
    first, _ = json.loads(Path("out.JSON").read_text())
    assert first == {
        "frame": 7,
        "x": {"a": 0, "b": 10.5, "c": 20},
        "radius": 0.5,
        "inliers": 2,
        "status": "optimal",
        "value": 0.5,
        "bound": 0.5,
        "centroid": {"a": 0, "b": 10.5, "c": 20},
        "box": [{"a": 0, "b": 10, "c": 20}, {"a": 0, "b": 11, "c": 20}],
        "choice": {"upper": 0, "lower": 1},
        "message": "proved optimal",
    }


@pytest.mark.parametrize(
    ("options", "objective"),
    [
        ("mixture --sigma 20", of.Mixture(20)),
        ("posterior --sigma 2 --background 0.01", of.Posterior(2, 0.01)),
        ("mean", "mean"),
    ],
)
def test_scored_objectives_match_the_python_call(run_fuse, options, objective):
    _, output, _ = run_fuse(f"--json --objective {options}")
    values = [of.fuse(frame, objective).value for frame in read_candidates("in.csv")]
    assert [frame["value"] for frame in json.loads(output)] == values


def test_scale_and_period(run_fuse):
    table = "source,x,angle\np,0,359\nq,8,1\n"
    _, output, _ = run_fuse("--objective max --scale 0.5 --scale X=8 --period angle=360", table)
    assert output.splitlines()[1] == "0,4.0,0.0,2.0,2,optimal"


def test_frame_without_agreement_does_not_affect_others(run_fuse):
    code, output, errors = run_fuse(
        "--objective 2 --scale c=1", TABLE + "8,upper,1,1,,1\n9,upper,,,,\n"
    )
    assert (code, output) == (0, EXPECTED_CSV + "8,,,,,0,no_agreement\n9,,,,,0,no_agreement\n")
    assert "2 of 4 frames have the status no_agreement. Frame 8" in errors


def test_limit_is_reported_in_the_status_and_one_warning(run_fuse):
    rows = np.random.default_rng(0).random((800, 4))
    table = "source,a,b,c,d\n" + "".join(
        f"{i % 20},{a},{b},{c},{d}\n" for i, (a, b, c, d) in enumerate(rows)
    )
    code, output, errors = run_fuse(
        "--objective median --node-limit 1 --time-limit 99 --workers 1", table
    )
    assert code == 0
    assert output.endswith(",limit\n")
    assert "node limit" in errors
    assert (errors.count("\n"), errors.count("--time-limit")) == (1, 1)


def test_output_names_are_escaped_and_unique(run_fuse):
    _, output, _ = run_fuse(table="frame,source,radius,=x\n@a,p,1,-2\n")
    assert output == "frame,radius,'=x,fusion_radius,inliers,status\n'@a,1.0,-2.0,0.0,1,optimal\n"


def test_selected_frame_is_plotted(run_fuse):
    code, output, _ = run_fuse("--objective max --plot out.svg --plot-frame 3 --plot-dims b,C")
    assert (code, output) == (0, EXPECTED_CSV)
    assert "Frame 3: 2 of 2 sources agree within 0.25" in Path("out.svg").read_text()


@pytest.mark.parametrize(
    ("options", "table", "cause"),
    [
        ("", TABLE, "required: --objective"),
        ("--objective best", TABLE, "'best' is not one of"),
        ("--objective 0", TABLE, "quorum"),
        ("--objective 3", TABLE, "quorum of 3"),
        ("--objective mixture", TABLE, "needs --sigma"),
        ("--objective mixture --sigma -1", TABLE, "sigma must be positive"),
        ("--objective max --tolerance 1", TABLE, "--tolerance applies only"),
        ("--objective max --scale a=0", TABLE, "scale of coordinate 'a' must be positive"),
        ("--objective max --scale 0,5", TABLE, "NAME=NUMBER"),
        ("--objective max --period z=1", TABLE, "period names 'z'"),
        ("--objective mean --period 9", TABLE, "period applies"),
        ("--objective max --time-limit -1", TABLE, "time_limit"),
        ("--objective max --dims a,z", TABLE, "no coordinate column 'z'"),
        ("--objective max --plot in.csv", TABLE, "also an input"),
        ("--objective max --plot p.png --plot-frame 9", TABLE, "no frame '9'"),
        ("--objective max --plot p.doc --plot-frame 3", TABLE, "a plot's name"),
        ("--objective max", TABLE.replace("source", "part"), "columns 'source'"),
        ("--objective max", TABLE.replace(",70,", ",inf,"), "line 3, column 'b'"),
        ("--objective max", TABLE.replace(",70,", ",1e300,"), "line 3, column 'b'"),
        ("--objective max", TABLE.replace(",70,", ",,"), "line 3, column 'b': no value"),
        ("--objective max", TABLE.replace("0.25", "0"), "line 5, column 'weight'"),
        ("--objective max", TABLE.replace("0.25", ""), "line 5, column 'weight'"),
        ("--objective max", TABLE.replace("3,lower", "3,"), "line 6, column 'source'"),
        ("--objective max", TABLE.replace(",c,", ",score,"), "mean the same"),
        ("--objective max", ",source,x\n0,p,1\n", "column 1 has values but no name"),
        ("--objective max", "source,x\n", "no candidates"),
        ("--objective max", 'source,x\np,"1\n\x1b[2J"\n', "is not a number"),
    ],
)
@pytest.mark.parametrize("output", ["", " -o out.csv"])
def test_invalid_input_gives_one_line_and_no_output(run_fuse, options, table, cause, output):
    code, written, errors = run_fuse(options + output, table)
    assert code in (1, 2)
    assert (written, list(Path().iterdir())) == ("", [Path("in.csv")])
    assert errors.startswith("orthofuse: error: ")
    assert errors[:-1].isprintable()
    assert cause in errors


def test_recording_columns_are_written_before_the_frame(run_fuse):
    table = "Video,frame,source,x\nv1,0,a,10\nv1,0,b,12\nv2,0,a,50\nv2,0,b,51\n"
    expected = "video,frame,x,radius,inliers,status\nv1,0,11.0,1.0,2,optimal\n"
    assert run_fuse(table=table) == (0, expected + "v2,0,50.5,0.5,2,optimal\n", "")
    _, output, _ = run_fuse("--objective max --json --plot out.svg --plot-frame v2/0", table)
    assert [(row["video"], row["frame"]) for row in json.loads(output)] == [("v1", 0), ("v2", 0)]
    assert "Frame v2/0" in Path("out.svg").read_text()
