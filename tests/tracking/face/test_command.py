"""The ``track --face`` and ``refit-face`` commands."""

import cv2
import numpy as np
import pytest

from orthofuse import cues
from orthofuse.cli import main
from orthofuse.io.video import Video
from orthofuse.tracking.face.tracker import DEFAULT_ERROR_MODELS_PATH


@pytest.fixture
def track_arguments(tmp_path, scene, frames):
    """Arguments that track 20 frames with the face and one without it."""
    (directory := tmp_path / "frames").mkdir()
    for index, frame in enumerate([*frames[:20], scene.frame(20, empty=True)]):
        cv2.imwrite(str(directory / f"{index}.png"), frame)
    return ["track", str(directory), "--face", "--box", ",".join(map(str, scene.box))]


def test_track_writes_pose_and_draws_mesh(tmp_path, scene, track_arguments):
    table, video = tmp_path / "pose.csv", tmp_path / "mesh.mp4"
    assert main([*track_arguments, "-o", str(table), "--annotate", str(video)]) == 0
    rows = np.genfromtxt(table, delimiter=",", names=True)
    assert rows["ok"].tolist() == [1] * 20 + [0]
    assert np.abs(rows["roll"][:20] - np.degrees(scene.states[:20, 3])).max() < 3
    assert np.isnan([rows["roll"][20], rows["smile"][20]]).all()
    green_counts = [np.sum(frame[..., 1] > frame[..., 0] + 20.0) for frame in Video(video)]
    assert min(green_counts[:20]) > 1000 > green_counts[20]


def test_track_accepts_refitted_error_models(tmp_path, track_arguments):
    errors = tmp_path / "errors.json"
    assert main(["refit-face", str(errors), "--scenes", "1"]) == 0
    fitted, default = cues.Model.load(errors), cues.Model.load(DEFAULT_ERROR_MODELS_PATH)
    assert list(fitted.cues) == list(default.cues) == ["features", "flow", "contours"]
    np.testing.assert_allclose(fitted.metric, default.metric, atol=1e-6)
    assert main([*track_arguments, "--errors", str(errors), "-o", str(tmp_path / "pose.csv")]) == 0
    assert np.genfromtxt(tmp_path / "pose.csv", delimiter=",", names=True)["ok"][:20].all()


def test_focal_option_is_validated(track_arguments, capsys):
    assert main([*track_arguments, "--focal", "35"]) == 1
    assert "focal" in capsys.readouterr().err


def test_invalid_mesh_error_names_file_and_line(tmp_path, track_arguments, capsys):
    (mesh := tmp_path / "invalid.obj").write_text("v 0 0 0\nf 1 2 3\n")
    assert main([*track_arguments, "--mesh", str(mesh)]) == 1
    assert "invalid.obj: line 2: a vertex index must be at most 1, got 3" in capsys.readouterr().err


def test_box_without_a_face_gives_no_ok_row(tmp_path, scene, track_arguments, capsys):
    for index in range(21):
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.png"), scene.frame(index, empty=True))
    table = tmp_path / "pose.csv"
    assert main([*track_arguments, "-o", str(table)]) == 0
    rows = np.genfromtxt(table, delimiter=",", names=True)
    assert rows["ok"].tolist() == [0] * 21
    assert np.isnan(rows["roll"]).all()
    assert "no face found in box" in capsys.readouterr().err
