import numpy as np
import pytest
import xarray
from numpy.testing import assert_array_equal

from orthofuse.io.poses import select_writer
from orthofuse.io.poses.movement import build_movement_dataset
from orthofuse.pose import Detections, fuse_poses, read_detections
from tests.support.pose_files import (
    INDIVIDUALS,
    JOINTS,
    assert_tracks_equal,
    build_points,
    build_table,
)


def build_dataset(**attributes):
    points, dimensions = build_points(), ("time", "individual", "keypoint", "space")
    times = np.arange(5, 11) / attributes.get("fps", 1)
    return xarray.Dataset(
        {"position": (dimensions, points[..., :2]), "confidence": (dimensions[:3], points[..., 2])},
        dict(zip(dimensions, [times, [*INDIVIDUALS], [*JOINTS], ["x", "y"]], strict=True)),
        attributes,
    )


@pytest.mark.parametrize(
    "dataset",
    [
        build_dataset(),
        build_dataset(fps=29.97, time_unit="seconds"),
        build_dataset().transpose("time", "space", "keypoint", "individual"),
        build_dataset().rename(keypoint="keypoints", individual="individuals"),
        build_dataset().isel(time=slice(None, None, -1), space=[1, 0]),
    ],
    ids=["frames", "seconds", "transposed", "plural", "reversed"],
)
@pytest.mark.parametrize("engine", [None, "h5netcdf", "scipy"])
def test_dimensions_are_matched_by_name(tmp_path, dataset, engine):
    if engine:
        dataset.to_netcdf(tmp_path / "poses.nc", engine=engine)
    detections = read_detections(tmp_path / "poses.nc" if engine else dataset)
    assert detections.frames.tolist() == list(range(5, 11))
    assert_tracks_equal(detections, build_points())


def test_selected_individual_keeps_its_name():
    detections = read_detections(build_dataset().sel(individual="black"))
    assert_tracks_equal(detections, build_points()[:, 1:], ("black",))


def test_missing_confidence_is_unscored_unless_all_is_missing():
    dataset = build_dataset()
    dataset.confidence[0] = np.nan
    assert read_detections(dataset).candidates.is_unscored.sum() == 6
    dataset.confidence[:] = np.nan
    candidates = read_detections(dataset).candidates
    assert (set(candidates.score), candidates.is_unscored.any()) == ({1}, False)


def test_confidence_per_individual_applies_to_its_joints():
    dataset = build_dataset()
    dataset["confidence"] = dataset.confidence.isel(keypoint=0, drop=True)
    assert_array_equal(read_detections(dataset).scores[:, 1], build_points()[:, :, 0, 2])


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (build_dataset().isel(keypoint=0, drop=True), "movement dataset of poses"),
        (build_dataset().expand_dims(view=2), "must have the dimensions"),
        (build_dataset(time_unit="seconds"), "attribute 'fps'"),
        (build_dataset(fps=2, time_unit="frames"), "whole frames, got frame 2.5"),
    ],
    ids=["boxes", "views", "no fps", "fractions"],
)
def test_other_datasets_are_rejected(dataset, message):
    with pytest.raises(ValueError, match=message):
        read_detections(dataset)


@pytest.mark.parametrize("dimension_count", [2, 3])
def test_index_along_time_is_the_frame_number(tmp_path, dimension_count):
    table = build_table(dimension_count=dimension_count)
    dataset = build_movement_dataset(table, fps=20)
    assert_array_equal(dataset.time, np.arange(10) / 20)
    assert_array_equal(dataset.position[table.frames, 1, 0, 1], table.points[:, 1, 0, 1])
    assert dataset.position[[0, 1, 5, 6]].isnull().all()
    select_writer(tmp_path / "poses.nc")(table)
    assert_tracks_equal(read_detections(tmp_path / "poses.nc"), table.pad_frames().points)


def test_image_names_survive_a_netcdf_file(tmp_path):
    images = ["b/2.png", "a/é.png"]
    detections = Detections(np.ones((2, 1, 1, 2)), np.ones((2, 1, 1)), ["nose"], images)
    fuse_poses(detections).save(tmp_path / "poses.nc")
    assert read_detections(tmp_path / "poses.nc").frames.tolist() == images
