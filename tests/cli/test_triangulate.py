import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from orthofuse.cli import main
from orthofuse.io.video import Video
from tests.support.multiview_scenes import JOINTS, create_cameras, create_poses, create_scene
from tests.support.videos import encode_video

SCENE = create_scene(create_poses(20, 1), create_cameras(3))
SCENE.hide(range(3), slice(8, 10), 0)
FILES = ["walk_cam2.csv", "walk_cam0.csv", "walk_cam1.csv"]
CALIBRATION = ["--calibration", "rig.toml"]


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = []
    for camera, xy, scores in zip(SCENE.cameras, SCENE.xy, SCENE.scores, strict=True):
        keys = ("matrix", "rotation", "translation")
        tables += [
            f"[{camera.name}]",
            *(f"{key} = {getattr(camera, key).tolist()}" for key in keys),
        ]
        rows = [
            "{},{},{},{},{}\n".format(frame, JOINTS[joint], *xy[frame, joint, 0], score)
            for (frame, joint, _), score in np.ndenumerate(scores)
            if score > 0
        ]
        Path(f"walk_{camera.name}.csv").write_text("frame,joint,x,y,score\n" + "".join(rows))
    Path("rig.toml").write_text("\n".join(tables))


def measure_errors(csv):
    columns = [f"{joint}_{axis}" for joint in JOINTS for axis in "xyz"]
    return np.abs(pd.read_csv(csv)[columns].to_numpy().reshape(SCENE.xyz.shape) - SCENE.xyz)


def test_csv_goes_to_stdout_and_matches_and_summary_to_stderr(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["triangulate", *FILES, *CALIBRATION]) == 0
    output, messages = capsys.readouterr()
    assert measure_errors(io.StringIO(output)).max() < 0.05
    assert "walk_cam2.csv: camera 'cam2' (named in 'walk_cam2.csv')" in messages
    assert "0/20" in messages
    assert "animals: 1; joints: 238 triangulated, 0 single view, 2 interpolated" in messages
    assert messages.splitlines()[-1].split()[:2] == ["cam2", "238"]


def test_filling_and_smoothing_can_be_turned_off():
    assert main(["triangulate", *FILES, *CALIBRATION, "-o", "smooth.csv"]) == 0
    assert (
        main(
            [
                "triangulate",
                *FILES,
                *CALIBRATION,
                "-o",
                "raw.csv",
                "--no-smoothing",
                "--max-gap",
                "0",
            ]
        )
        == 0
    )
    assert np.isnan(measure_errors("raw.csv")).sum() == 6
    assert np.nanmean(measure_errors("raw.csv")) > 1.3 * measure_errors("smooth.csv").mean()


def test_swapped_files_are_named_and_corrected(capsys):
    arguments = ["cam0=walk_cam1.csv", "cam1=walk_cam0.csv", "walk_cam2.csv", "-o", "out.csv"]
    assert main(["triangulate", *arguments, *CALIBRATION]) == 0
    assert "warning: walk_cam1.csv is swapped: it fits camera 'cam1'" in capsys.readouterr().err
    assert measure_errors("out.csv").max() < 0.05


def test_ensemble_of_some_cameras_with_plot_and_overlays(capsys):
    Path("other_cam0.csv").write_text(Path("walk_cam0.csv").read_text())
    videos = [str(encode_video(Path(f"cam{index}.mp4"))) for index in (0, 2)]
    outputs = ["-o", "out.nc", "--plot", "out.png", "--overlay", "out_{camera}.mp4"]
    assert (
        main(
            [
                "triangulate",
                *FILES[:2],
                "other_cam0.csv",
                *CALIBRATION,
                *outputs,
                "--video",
                *videos,
            ]
        )
        == 0
    )
    messages = capsys.readouterr().err
    assert "no file for 'cam1'" in messages
    assert "walk_cam0.csv + other_cam0.csv" in messages
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out.nc").read_bytes().startswith(b"\x89HDF")
    assert [Video(f"out_cam{index}.mp4").frame_count for index in (0, 2)] == [20, 20]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FILES, "walk.csv"], "walk.csv: found no camera's name"),
        (FILES[:1], "all files are of camera 'cam2'"),
        ([*FILES, "-o", "rig.toml"], "rig.toml is also an input"),
        (["cam0=walk_cam0.csv", FILES[0], "-o", "walk_cam0.csv"], "walk_cam0.csv is also an input"),
        ([*FILES, "-o", "out.h5"], "must end in .csv or .nc"),
        ([*FILES, "--overlay", "out.mp4"], "--overlay and --video require each other"),
        (
            [*FILES, "--overlay", "out.mp4", "--video", "cam0.mp4", "cam1.mp4"],
            "must contain {camera}",
        ),
    ],
)
def test_invalid_arguments_write_nothing(arguments, message, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["triangulate", *arguments, *CALIBRATION]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
