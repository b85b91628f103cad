import numpy as np
import pytest

from orthofuse.pose import read_calibration

CAMERA = """matrix = [ [ 800.0, 0.0, 320.0,], [ 0.0, 800.0, 240.0,], [ 0.0, 0.0, 1.0,],]
rotation = [ 0.0, 0.0, 1.5707963267948966,]
translation = [ 0, 0, 10,]
"""
ANIPOSE = f"""[cam_0]
name = "top"
size = [ 640, 480,]
{CAMERA}distortions = [ -0.5, 0.0, 0.0, 0.0, 0.0,]

[metadata]
error = 0.3
"""
POSE2SIM = f"""[top]
name = "top"
size = [ 640.0, 480.0]
{CAMERA}distortions = [ -0.5, 0.0, 0.0, 0.0]
fisheye = false
"""


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "rig.toml").write_bytes(text.encode())
        return read_calibration(tmp_path / "rig.toml")

    return write_and_read


@pytest.mark.parametrize("text", [ANIPOSE, POSE2SIM, "\ufeff" + ANIPOSE.replace("\n", "\r\n")])
def test_camera_projects_as_the_file_says(read_text, text):
    (camera,) = read_text(text)
    assert (camera.name, camera.size) == ("top", (640, 480))
    np.testing.assert_allclose(camera.project([1, 0, 0]), [320, 240 + 80 * (1 - 0.5 * 0.1**2)])


def test_fisheye_flag_selects_the_lens_model(read_text):
    (camera,) = read_text(f"[a]\n{CAMERA}distortions = [0, 0, 0, 0]\nfisheye = true")
    np.testing.assert_allclose(camera.project([10, 0, 0]), [320, 240 + 800 * np.pi / 4])


def test_numbered_tables_are_sorted_by_number_and_others_keep_their_order(read_text):
    for keys, expected in [("cam_10 cam_2", "cam_2 cam_10"), ("top back", "top back")]:
        cameras = read_text("".join(f"[{key}]\n{CAMERA}" for key in keys.split()))
        assert [camera.name for camera in cameras] == expected.split()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2", "not a calibration in UTF-8 TOML"),
        ("[metadata]", "expected a table per camera"),
        (ANIPOSE.replace("rotation", "rot"), r"\[cam_0\]: 'rotation' is missing"),
        (ANIPOSE.replace("distortions", "dist"), "unknown key 'dist'"),
        (ANIPOSE.replace("[ 0, 0, 10,]", "[0, 0]"), r"\[cam_0\].*translation"),
        (ANIPOSE.replace("[ 0, 0, 10,]", "[0, 0, nan]"), r"\[cam_0\].*translation"),
        (ANIPOSE.replace("[ 0, 0, 10,]", '"a"'), r"\[cam_0\]"),
        (ANIPOSE.replace("[ 640, 480,]", "[640]"), "'size' must be a width and a height"),
        (POSE2SIM.replace("false", '"false"'), "'fisheye' must be true or false"),
        (ANIPOSE + POSE2SIM, "2 cameras are named 'top'"),
    ],
)
def test_malformed_file_names_the_cause(read_text, text, message):
    with pytest.raises(ValueError, match=rf"rig\.toml.*{message}"):
        read_text(text)
