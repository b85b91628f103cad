import sys
from pathlib import Path

import numpy as np
import pytest

from orthofuse.cli import main
from orthofuse.pose import read_detections
from tests.support.quadruped import BONES, JOINTS, simulate_walk

ANIMALS = np.array([simulate_walk(30), simulate_walk(30, start=200j, seed=1)])
COMMAND = ["pose", "a.csv", "--skeleton", "bones.csv"]


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"a.csv": ANIMALS[:1], "b.csv": ANIMALS[1:], "both.csv": ANIMALS}
    for name, animals in files.items():
        rows = [
            f"{frame},{JOINTS[joint]},{position.real},{position.imag},{score}\n"
            for animal, score in zip(animals, (0.9, 0.8), strict=False)
            for (frame, joint), position in np.ndenumerate(animal)
        ]
        Path(name).write_text("frame,joint,x,y,score\n" + "".join(rows))
    Path("bones.csv").write_text("parent,child\n" + "".join(f"{a},{b}\n" for a, b in BONES))


def test_ensemble_of_several_animals_is_written_to_one_csv():
    assert (
        main(["pose", "both.csv", "both.csv", *COMMAND[2:], "--animals", "2", "-o", "out.csv"]) == 0
    )
    written = read_detections("out.csv").xy @ [1, 1j]
    np.testing.assert_array_equal(written.transpose(2, 0, 1), ANIMALS)


def test_skeleton_and_animals_are_optional_and_counts_go_to_stderr(capsys):
    assert main(["pose", "both.csv", "-o", "out.csv"]) == 0
    written = read_detections("out.csv").xy @ [1, 1j]
    np.testing.assert_array_equal(written.transpose(2, 0, 1), ANIMALS)
    assert "480 joints kept, 0 moved, 0 dropped; animals: 2" in capsys.readouterr().err


def test_different_views_are_not_an_ensemble(capsys):
    assert main(["pose", "a.csv", "b.csv", *COMMAND[2:]]) == 1
    assert "b.csv and a.csv cannot be an ensemble" in capsys.readouterr().err


def test_csv_goes_to_stdout_and_progress_to_stderr(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(COMMAND) == 0
    out, err = capsys.readouterr()
    assert out.startswith("scorer,orthofuse,")
    assert len(out.splitlines()) == 33
    assert "/30" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "a.csv"], "a.csv is also an input"),
        (["-o", "out.xlsx"], "must end in .csv"),
        (["-o", "nowhere/out.csv"], "no directory nowhere"),
        (["--skeleton", "absent.csv"], "absent.csv: No such file"),
        (["--mirrored", "nose", "toe"], "unknown joint 'toe'"),
        (["--animals", "0"], "animals must"),
    ],
)
def test_error_is_one_line_and_keeps_the_input(capsys, arguments, message):
    before = Path("a.csv").read_bytes()
    assert main(COMMAND + arguments) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert Path("a.csv").read_bytes() == before


def test_unknown_joint_keeps_the_existing_output(capsys):
    Path("out.csv").write_text("earlier")
    Path("bones.csv").write_text("parent,child\nnose,neck\nneck,Hip\n")
    assert main([*COMMAND, "-o", "out.csv"]) == 1
    assert "bones.csv, line 3: unknown joint 'Hip'; did you mean 'hip'?" in capsys.readouterr().err
    assert Path("out.csv").read_text() == "earlier"
