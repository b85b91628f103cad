import pytest

from orthofuse.io.camera_files import match_files


@pytest.mark.parametrize(
    ("names", "paths"),
    [
        ("top topL back", "mouse_top.h5 mouse_topL.h5 BACK.analysis.h5"),
        ("back side", "day1/back/poses.slp day1/side/poses.slp"),
        ("back side", "side/back.csv side/side.csv"),
        ("A B", "2019-vid01-camA.h5 2019-vid01-camB.h5"),
        ("Cam-A Cam-B", "fly_camA_rng0.csv fly_cam_b_rng0.csv"),
        ("camera1 camera10", "cam01_json cam10_json"),
        ("1 2 5", "trial2-cam1DLC_resnet50_shuffle1_5.h5 trial2-cam2.h5 trial2-cam5.h5"),
        ("int_cam01_img int_cam02_img", "pose/cam01_json pose/cam02_json"),
        ("int_cam01_img int_cam02_img", "int_cam01_img.h5 int_cam02_img.h5"),
        ("cam_left_top cam_left_side", "cam_left_top.h5 cam_left_side.h5"),
        ("1 2", "trial2/1.h5 trial2/2.h5"),
        ("left right", "left=right.csv right=a=b.csv"),
        ("верх бок", "мышь_Верх.csv мышь_бок.csv"),  # noqa: RUF001
    ],
)
def test_each_file_gets_its_camera(names, paths):
    matches = match_files(paths.split()[::-1], names.split())
    assert [match.camera for match in matches] == list(range(len(matches)))[::-1]


def test_unknown_explicit_name_is_an_error(tmp_path):
    (path := tmp_path / "side.csv").touch()
    with pytest.raises(ValueError, match=r"no camera is named 'Top'.*are 'side', 'top'"):
        match_files([f"Top={path}"], ["side", "top"])


def test_match_gives_the_path_and_the_reason():
    assert match_files(["a/top/x.csv", "side=y.csv"], ["side", "top"]) == [
        ("a/top/x.csv", 1, "named in 'top'"),
        ("y.csv", 0, "as given"),
    ]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("desktop.csv", "found no camera's name"),
        ("top_side.csv", "names of cameras 'top' and 'side'"),
        ("top/side.csv", "names of cameras 'top' and 'side'"),
    ],
)
def test_doubtful_match_is_an_error(path, message):
    with pytest.raises(ValueError, match=f"{path}: .*{message}.*Write NAME={path}"):
        match_files([path, "back.csv"], ["top", "side", "back"])
