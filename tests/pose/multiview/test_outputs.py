import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray
from movement.io import load_dataset
from movement.kinematics import compute_speed

from orthofuse.io.video import Video
from orthofuse.models import Camera
from orthofuse.pose import Detections, JointStatus, triangulate_poses
from orthofuse.pose.multiview.overlay import write_reprojections
from orthofuse.pose.multiview.plot import plot_skeletons
from tests.support.multiview_scenes import BONES, JOINTS, create_cameras, create_poses, create_scene
from tests.support.videos import encode_video

FIRST_FRAME = 2


@pytest.fixture(scope="module")
def poses():
    scene = create_scene(create_poses(20, 2), create_cameras(3))
    scene.hide([0, 1], slice(5, 8), 2)
    scene.hide(range(3), slice(10, 12), 3)
    scene.hide(range(3), slice(17, None), 5)
    frames = np.arange(20) + FIRST_FRAME
    arrays = zip(scene.xy, scene.scores, strict=True)
    result = triangulate_poses(
        [Detections(*a, JOINTS, frames) for a in arrays], scene.cameras, BONES
    )
    assert set(result.status.ravel()) == set(JointStatus)
    return result


def test_movement_opens_the_csv_of_each_animal(poses, tmp_path):
    poses.save(tmp_path / "{individual}.csv")
    for animal, name in enumerate(poses.individuals):
        dataset = load_dataset(tmp_path / f"{name}.csv", source_software="Anipose")
        position = (
            dataset.position.sel(keypoint=JOINTS).squeeze().transpose("time", "keypoint", "space")
        )
        assert position[:FIRST_FRAME].isnull().all()
        np.testing.assert_allclose(position[FIRST_FRAME:], poses.xyz[:, animal], rtol=1e-12)


def test_one_csv_holds_all_animals_and_marks_untriangulated_joints(poses, tmp_path):
    poses.save(path := tmp_path / "poses.csv")
    assert load_dataset(path, source_software="Anipose").sizes["keypoint"] == 2 * len(JOINTS)
    table = pd.read_csv(path)[FIRST_FRAME:]
    np.testing.assert_array_equal(table["fnum"], poses.frames)
    np.testing.assert_array_equal(table["individual_1_nose_ncams"], [3] * 5 + [1] * 3 + [3] * 12)
    np.testing.assert_allclose(
        table["individual_1_nose_error"], np.nanmean(poses.errors[:, 1, 2], -1), rtol=1e-5
    )
    np.testing.assert_allclose(table["individual_0_tail_score"], poses.scores[:, 0, 3], rtol=1e-5)


def test_names_from_files_stay_text_and_stay_in_the_directory(poses, tmp_path):
    renamed = dataclasses.replace(poses, individuals=["../a", "__/a"], joints=("=1+1", *JOINTS[1:]))
    renamed.save(tmp_path / "{individual}.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["___a_0.csv", "___a_1.csv"]
    assert (tmp_path / "___a_0.csv").read_text().startswith("'=1+1_x,")


def test_movement_computes_with_the_dataset(poses, tmp_path):
    poses.save(tmp_path / "poses.nc")
    dataset = xarray.load_dataset(tmp_path / "poses.nc", engine="h5netcdf")
    xarray.testing.assert_equal(dataset, poses.to_xarray())
    # The hips move 0.03 per frame.
    speed = compute_speed(poses.to_xarray(fps=10).position.sel(keypoint="hips"))
    assert speed.median() == pytest.approx(0.3, rel=0.1)
    stored = dataset.isel(time=slice(FIRST_FRAME, None)).transpose(
        "time", "individual", "keypoint", ...
    )
    names = {
        "position": "xyz",
        "status": "status",
        "standard_error": "standard_errors",
        "reprojection_error": "errors",
        "choice": "choice",
    }
    for variable, attribute in names.items():
        np.testing.assert_array_equal(stored[variable], getattr(poses, attribute))


@pytest.mark.parametrize("name", ["poses.h5", "{individual}.nc"])
def test_other_formats_are_rejected(poses, tmp_path, name):
    with pytest.raises(ValueError, match=r"\.nc"):
        poses.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_plot_draws_each_joint_of_the_frame(poses):
    panel = plot_skeletons(poses, [6]).axes[0]
    assert panel.get_title() == "frame 8"
    _, solid, hollow = (np.transpose(line.get_data_3d()) for line in panel.lines[:3])
    np.testing.assert_array_equal(hollow, poses.xyz[6, 0, [2]])
    np.testing.assert_array_equal(solid, np.delete(poses.xyz[6, 0], 2, 0))
    with pytest.raises(ValueError, match="indices must be one or more of 0 to 19"):
        plot_skeletons(poses, [20])


def test_overlay_is_at_the_reprojections_in_the_delayed_frames(poses, tmp_path):
    original = poses.cameras[0].camera
    camera = Camera(
        np.diag([0.25, 0.25, 1]) @ original.matrix,
        original.rotation,
        original.translation,
        size=(320, 240),
    )
    shifted = dataclasses.replace(
        poses, cameras=(dataclasses.replace(poses.cameras[0], camera=camera, delay=3),)
    )
    # Each frame's background gives its index.
    video = encode_video(
        tmp_path / "in.mp4", [np.full((240, 320, 3), 6 * i, np.uint8) for i in range(25)]
    )
    write_reprojections(tmp_path / "out.mp4", video, shifted, 0)
    images = [frame.image for frame in Video(tmp_path / "out.mp4").read_frames()]
    backgrounds = [frame.image for frame in Video(video).read_frames()]
    assert len(images) == 20
    assert np.median(images[0]) == pytest.approx(np.median(backgrounds[FIRST_FRAME + 3]), abs=3)
    for image, xyz in zip(images[:17], poses.xyz, strict=False):
        x, y = camera.project(xyz).reshape(-1, 2).round().astype(int).T
        assert (image[y, x].max(1) > np.median(image) + 60).all()
    with pytest.raises(
        ValueError, match="is 320 x 240 px, but camera 'cam0' is calibrated for 1280"
    ):
        write_reprojections(tmp_path / "out.mp4", video, poses, 0)
