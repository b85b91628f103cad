"""DeepLabCut's CSV and HDF5 files, written and read back by pandas as DeepLabCut does."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from orthofuse.io.poses import select_writer
from orthofuse.pose import fuse_poses, read_detections
from tests.support.pose_files import (
    INDIVIDUALS,
    JOINTS,
    assert_tracks_equal,
    build_points,
    build_table,
    stack_points,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*pickle")
LEVELS = ["scorer", "individuals", "bodyparts", "coords"]
FIELDS = ["x", "y", "likelihood"]
IMAGES = [("labeled-data", "video1", f"img{number}.png") for number in (9, 10, 1, 2, 3, 4)]


def build_dataframe(points, fields=FIELDS, individuals=INDIVIDUALS, joints=JOINTS, index=None):
    columns = pd.MultiIndex.from_product([["net"], individuals, joints, fields], names=LEVELS)
    return pd.DataFrame(points.reshape(len(points), -1), index, columns)


def save_dataframe(dataframe, directory, layout, key="df_with_missing"):
    if layout == "csv":
        dataframe.to_csv(path := directory / "video.csv")
    else:
        dataframe.to_hdf(path := directory / "video.h5", key=key, format=layout)
    return path


@pytest.fixture(params=["csv", "table", "fixed"])
def read_dataframe(request, tmp_path):
    return lambda dataframe: read_detections(save_dataframe(dataframe, tmp_path, request.param))


def test_individuals_are_named_tracks_and_rows_are_sorted(read_dataframe):
    detections = read_dataframe(build_dataframe(build_points(), index=range(14, 8, -1)))
    assert detections.frames.tolist() == list(range(9, 15))
    assert_tracks_equal(detections, build_points()[::-1])


def test_single_animal_is_one_unnamed_track(read_dataframe):
    dataframe = build_dataframe(build_points()).xs("black", axis=1, level="individuals")
    assert_tracks_equal(read_dataframe(dataframe), build_points()[:, 1:], None)


def test_individual_that_is_never_detected_keeps_its_name(read_dataframe):
    points = build_points()
    points[:, 1] = -1
    assert read_dataframe(build_dataframe(points)).individuals == INDIVIDUALS


def test_unique_body_parts_of_another_dtype_belong_to_no_individual(read_dataframe):
    corner = np.tile(np.float32([3, 4, 1]), (6, 1))
    unique = build_dataframe(corner, individuals=["single"], joints=["corner"])
    detections = read_dataframe(unique.join(build_dataframe(build_points())))
    assert (detections.individuals, detections.unique_joints) == (INDIVIDUALS, ("corner",))
    assert_array_equal(stack_points(detections)[:, 0, 0], corner)
    assert_array_equal(stack_points(detections)[:, :, 1:], build_points())


def test_several_candidates_per_individual_have_no_grouping(read_dataframe):
    points = np.tile(build_points(), 2)
    detections = read_dataframe(build_dataframe(points, [*FIELDS, "x2", "y2", "likelihood2"]))
    assert (detections.grouping, detections.shape) == (None, (6, 3, 4))


def test_filtered_gaps_are_unscored_or_missing(read_dataframe):
    points = build_points()
    points[2, 0, 0, 2] = points[3, 0, 0, 1:] = np.nan
    detections = read_dataframe(build_dataframe(points))
    assert detections.candidates.is_unscored.sum() == 1
    points[2, 0, 0, 2], points[3, 0, 0] = 1, np.nan
    assert_tracks_equal(detections, points)


def test_triangulated_positions_are_3d_with_unit_scores(read_dataframe):
    positions = build_points(dimension_count=3)[..., :3]
    detections = read_dataframe(build_dataframe(positions, list("xyz")))
    assert_array_equal(stack_points(detections)[..., :3], positions)
    assert set(detections.candidates.score) == {1}
    assert not detections.candidates.is_unscored.any()


def test_numpy_strings_are_names(read_dataframe):
    dataframe = build_dataframe(build_points(), joints=pd.Index(map(np.str_, JOINTS), object))
    assert_tracks_equal(read_dataframe(dataframe), build_points())


@pytest.mark.parametrize("layout", ["csv", "fixed"])
def test_labelled_images_are_named_and_all_their_points_are_kept(tmp_path, layout):
    positions = build_points()[..., :2]
    positions[4, 0, 1] += 55
    dataframe = build_dataframe(positions, ["x", "y"], index=pd.MultiIndex.from_tuples(IMAGES))
    detections = read_detections(save_dataframe(dataframe, tmp_path, layout))
    assert detections.frames.tolist() == list(map("/".join, IMAGES))
    assert_array_equal(fuse_poses(detections).xy, positions)


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize(
    "index", [None, pd.MultiIndex.from_tuples(IMAGES)], ids=["video", "images"]
)
def test_csv_saved_again_with_a_one_row_header(tmp_path, has_index, index):
    path = save_dataframe(build_dataframe(build_points(), index=index), tmp_path, "csv")
    expected_frames = read_detections(path).frames
    pd.read_csv(path).to_csv(path, index=has_index)
    assert "net.1" in path.read_text("utf-8")
    assert_tracks_equal(detections := read_detections(path), build_points())
    assert_array_equal(detections.frames, expected_frames)


def test_row_with_the_name_of_the_index_is_skipped(read_dataframe):
    dataframe = build_dataframe(build_points()).rename_axis("frame")
    assert_tracks_equal(read_dataframe(dataframe), build_points())


@pytest.mark.parametrize("key", ["tracks", "other"])
def test_other_keys_are_read(tmp_path, key):
    path = save_dataframe(build_dataframe(build_points()), tmp_path, "table", key)
    assert_tracks_equal(read_detections(path), build_points())


@pytest.mark.parametrize("layout", ["table", "fixed"])
@pytest.mark.parametrize(
    ("dataframe", "message"),
    [
        (pd.DataFrame({"x": [1.0]}), "scorer, bodyparts and coords"),
        (build_dataframe(build_points(), index=[0, 1, 2, 3, 4, 4]), "frame 4 is listed twice"),
        (build_dataframe(build_points(), index=np.arange(6) / 30), "frame numbers or image names"),
        (build_dataframe(build_points(), ["x", "w", "likelihood"]), "joint 'tail' has no 'y'"),
        (build_dataframe(build_points(), index=pd.date_range("2020", periods=6)), "frame"),
    ],
    ids=["flat", "repeated", "seconds", "no y", "dates"],
)
def test_other_dataframes_are_rejected(tmp_path, layout, dataframe, message):
    with pytest.raises(ValueError, match=rf"video\.h5: .*pandas file as a DeepLabCut.*{message}"):
        read_detections(save_dataframe(dataframe, tmp_path, layout))


def test_pickled_attributes_are_never_called(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    path = save_dataframe(build_dataframe(build_points()), tmp_path, "table")
    with h5py.File(path, "r+") as file:
        attributes = file["df_with_missing/table"].attrs
        attributes["values_block_0_kind"] = np.bytes_(pickle.dumps(FileCreator(), 0))
    with pytest.raises(ValueError, match=r"video\.h5.*only plain containers"):
        read_detections(path)
    assert not (tmp_path / "created").exists()


@pytest.fixture(params=["poses.csv", "poses.h5"])
def write_and_load(request, tmp_path):
    """Return a function that writes a `PoseTable`, and reads it with pandas and with orthofuse."""

    def run(table, level_count=4):
        select_writer(path := tmp_path / request.param)(table)
        if path.suffix == ".h5":
            return pd.read_hdf(path, "df_with_missing"), read_detections(path)
        return pd.read_csv(path, header=[*range(level_count)], index_col=0), read_detections(path)

    return run


@pytest.mark.parametrize("axes", ["xy", "xyz"])
def test_output_keeps_names_and_frame_numbers(write_and_load, axes):
    table = build_table(dimension_count=len(axes))
    dataframe, detections = write_and_load(table)
    expected = build_dataframe(table.points, [*axes, "likelihood"], index=table.frames)
    expected = expected.reindex(range(10)).rename(columns={"net": "orthofuse"})
    pd.testing.assert_frame_equal(dataframe, expected, check_exact=True)
    assert_tracks_equal(detections, table.pad_frames().points)


def test_output_keeps_image_names_and_an_empty_first_row(write_and_load):
    table = build_table(names := ["b/nan.png", "a,é.png", "c.png"])
    table.points[0] = np.nan
    dataframe, detections = write_and_load(table)
    assert dataframe.index.tolist() == detections.frames.tolist() == names
    assert_tracks_equal(detections, table.points)


@pytest.mark.parametrize(("name", "expected"), [("individual_0", None), ("white", ("white",))])
def test_output_has_an_individuals_level_for_a_named_animal(write_and_load, name, expected):
    table = build_table(range(6), points=build_points()[:, :1], individuals=[name])
    dataframe, detections = write_and_load(table, 4 if expected else 3)
    assert ("individuals" in dataframe.columns.names) == bool(expected)
    assert_tracks_equal(detections, table.points, expected)


def test_output_lists_unique_joints_under_single(write_and_load):
    table = build_table(range(6), unique_joints=JOINTS[2:])
    table.points[:, 1, 2] = np.nan
    dataframe, detections = write_and_load(table)
    assert dataframe.shape == (6, 15)
    assert_array_equal(dataframe["orthofuse"]["single"][JOINTS[2]], table.points[:, 0, 2])
    assert detections.unique_joints == JOINTS[2:]
    assert_tracks_equal(detections, table.points)


def test_escaped_names_are_restored(write_and_load):
    table = build_table(["@a.png", "'b.png"], individuals=["=a", "'b"], joints=["-a", "+a", "-1"])
    _, detections = write_and_load(table)
    assert detections.frames.tolist() == ["@a.png", "'b.png"]
    assert (detections.individuals, detections.joints) == (("=a", "'b"), ("-a", "+a", "-1"))
