"""SLEAP's files, written and read back by sleap-io."""

import cv2
import h5py
import numpy as np
import pytest
import sleap_io
from numpy.testing import assert_array_equal
from sleap_io.codecs import to_dataframe

from orthofuse.io.poses import select_writer, sleap_analysis
from orthofuse.pose import Skeleton, read_detections, read_skeleton
from tests.support.pose_files import (
    BONES,
    INDIVIDUALS,
    JOINTS,
    assert_tracks_equal,
    build_points,
    build_table,
    stack_points,
)

FRAMES = [2, 3, 4, 7, 8, 9]
CSV_LAYOUTS = ["sleap", "points", "instances", "frames"]


def build_labels(*, is_tracked=True):
    skeleton = sleap_io.Skeleton(list(JOINTS), list(BONES), symmetries=[JOINTS[::2]])
    video = sleap_io.Video("mice.mp4", open_backend=False)
    tracks = [sleap_io.Track(name) if is_tracked else None for name in INDIVIDUALS]
    frames = []
    for frame, animals in zip(FRAMES, build_points(), strict=True):
        instances = [
            sleap_io.PredictedInstance.from_numpy(
                points[:, :2], skeleton, point_scores=points[:, 2], score=0.9, track=track
            )
            for points, track in zip(animals, tracks, strict=True)
        ]
        frames.append(sleap_io.LabeledFrame(video, frame, instances))
    return sleap_io.Labels(frames)


def add_correction(labels, row, animal, shift=3, *, is_linked=True):
    prediction = labels[row].instances[animal]
    instance = sleap_io.Instance.from_numpy(
        prediction.numpy() + shift,
        prediction.skeleton,
        track=prediction.track,
        from_predicted=prediction if is_linked else None,
    )
    labels[row].instances.append(instance)


def save_labels(labels, directory, layout):
    if layout == "slp":
        sleap_io.save_slp(labels, str(path := directory / "mice.slp"))
    elif layout in CSV_LAYOUTS:
        sleap_io.save_csv(labels, path := directory / "mice.csv", format=layout)
    elif layout == "frames by track":
        table = to_dataframe(labels, format="frames", instance_id="track")
        table.to_csv(path := directory / "mice.csv", index=False)
    else:
        sleap_io.save_analysis_h5(labels, str(path := directory / "mice.h5"), preset=layout)
    return path


def select_points(detections):
    """Return the points of `FRAMES` and `JOINTS`, since layouts differ in their rows and order."""
    points = stack_points(detections)[np.searchsorted(detections.frames, FRAMES)]
    return points[:, :, list(map(detections.joints.index, JOINTS))]


@pytest.mark.parametrize("layout", ["slp", "matlab", "standard", *CSV_LAYOUTS, "frames by track"])
def test_proofread_instance_replaces_the_prediction_of_its_track(tmp_path, layout):
    labels, expected = build_labels(), build_points()
    if layout != "frames by track":
        add_correction(labels, 2, 1, shift=50, is_linked=False)
        expected[2, 1] = expected[2, 1] * [1, 1, 0] + [50, 50, 1]
    detections = read_detections(save_labels(labels, tmp_path, layout))
    assert (detections.grouping, detections.individuals) == ("tracks", INDIVIDUALS)
    assert detections.candidates.is_unscored.sum() == (0 if layout == "frames by track" else 3)
    assert_array_equal(select_points(detections), expected)
    has_skeleton = layout in {"slp", "matlab", "standard"}
    assert detections.skeleton == (Skeleton(BONES) if has_skeleton else None)


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("layout", ["slp", *CSV_LAYOUTS])
def test_untracked_correction_replaces_the_nearest_prediction(tmp_path, layout, is_linked):
    labels, expected = build_labels(is_tracked=False), build_points()
    add_correction(labels, 2, 1, is_linked=is_linked)
    expected[2, 1] = expected[2, 1] * [1, 1, 0] + [3, 3, 1]
    detections = read_detections(save_labels(labels, tmp_path, layout))
    assert (detections.grouping, detections.individuals) == ("instances", None)
    actual = select_points(detections)
    actual[2] = actual[2, np.argsort(actual[2, :, 0, 0])]
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(("is_linked", "count"), [(True, 2), (False, 3)])
def test_distant_correction_replaces_only_a_linked_prediction(tmp_path, is_linked, count):
    add_correction(labels := build_labels(is_tracked=False), 2, 1, 300, is_linked=is_linked)
    assert read_detections(save_labels(labels, tmp_path, "slp")).shape == (6, 3, count)


@pytest.mark.parametrize("layout", ["slp", *CSV_LAYOUTS])
def test_instance_without_a_track_of_its_own_is_kept(tmp_path, layout):
    labels = build_labels()
    labels[0].instances[1].track, labels[2].instances[1].track = None, labels.tracks[0]
    detections = read_detections(save_labels(labels, tmp_path, layout))
    assert detections.individuals == (*INDIVIDUALS, "untracked_0")
    assert_array_equal(select_points(detections)[[0, 2], 2], build_points()[[0, 2], 1])


def test_tracks_of_one_name_stay_apart(tmp_path):
    labels = build_labels()
    labels.tracks[1].name = "white"
    detections = read_detections(save_labels(labels, tmp_path, "slp"))
    assert_tracks_equal(detections, build_points(), ("white", "white_"))


def test_hidden_point_is_missing(tmp_path):
    labels, expected = build_labels(), build_points()
    labels[3].instances[0].points["visible"][1], expected[3, 0, 1] = False, np.nan
    assert_tracks_equal(read_detections(save_labels(labels, tmp_path, "slp")), expected)


def test_version_1_0_is_shifted_as_sleap_io_shifts_it(tmp_path):
    path = save_labels(build_labels(), tmp_path, "slp")
    with h5py.File(path, "r+") as file:
        file["metadata"].attrs["format_id"] = 1.0
    assert_tracks_equal(read_detections(path), build_points() - [0.5, 0.5, 0])


@pytest.mark.parametrize("order", [(1, 3, 2, 0), (0, 2, 3, 1)], ids=["transposed", "frame-major"])
@pytest.mark.parametrize("names", [(), INDIVIDUALS])
def test_analysis_file_without_axis_labels_is_read_in_blocks(tmp_path, monkeypatch, order, names):
    monkeypatch.setattr(sleap_analysis, "_BLOCK_VALUES", 50)
    points = build_points()
    with h5py.File(tmp_path / "mice.h5", "w") as file:
        file["tracks"] = points[..., :2].transpose(order)
        file["point_scores"] = points[..., 2].transpose([axis for axis in order if axis != 3])
        file["node_names"], file["track_names"] = list(JOINTS), list(names)
    detections = read_detections(tmp_path / "mice.h5")
    assert detections.grouping == ("tracks" if names else "instances")
    assert_array_equal(stack_points(detections), points)


def test_several_videos_are_rejected_but_give_a_skeleton(tmp_path):
    frames = build_labels().labeled_frames
    frames[0].video = sleap_io.Video("other.mp4", open_backend=False)
    path = save_labels(sleap_io.Labels(frames), tmp_path, "slp")
    with pytest.raises(ValueError, match=r"mice\.slp: .*SLEAP file.*2 videos"):
        read_detections(path)
    assert read_skeleton(path) == Skeleton(BONES)


@pytest.mark.parametrize("layout", CSV_LAYOUTS)
def test_concatenated_recordings_are_rejected(tmp_path, layout):
    path = save_labels(build_labels(), tmp_path, layout)
    lines = path.read_text("utf-8").splitlines(keepends=True)
    path.write_text("".join(lines + lines[1:]), "utf-8")
    with pytest.raises(ValueError, match=r"mice\.csv: track 'white' is in frame 2 twice"):
        read_detections(path)


def test_skeleton_is_read_from_analysis_and_json_files(tmp_path):
    labels = build_labels()
    sleap_io.save_skeleton(labels.skeleton, tmp_path / "skeleton.json")
    assert read_skeleton(tmp_path / "skeleton.json") == Skeleton(BONES)
    assert read_skeleton(save_labels(labels, tmp_path, "matlab")) == Skeleton(BONES)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_output_keeps_names_frame_numbers_and_bones(tmp_path, is_lazy):
    table = build_table(unique_joints=JOINTS[:1])
    table.points[3, 0] = table.points[4] = np.nan
    select_writer(path := tmp_path / "poses.slp", "session/mice.avi")(table)
    labels = sleap_io.load_slp(path, open_videos=False, lazy=is_lazy)
    assert [frame.frame_idx for frame in labels] == FRAMES
    assert (labels.skeleton.node_names, labels.skeleton.edge_names) == ([*JOINTS], [*BONES])
    assert labels.video.filename == "session/mice.avi"
    actual = np.full_like(table.points, np.nan)
    for row, frame in enumerate(labels):
        for instance in frame.predicted_instances:
            actual[row, INDIVIDUALS.index(instance.track.name)] = instance.numpy(scores=True)
    assert_array_equal(np.where(np.isnan(actual[..., :1]), np.nan, actual), table.points)
    assert labels[0].instances[0].score == table.points[0, 0, :, 2].mean()
    assert_tracks_equal(detections := read_detections(path), table.points)
    assert (detections.frames.tolist(), detections.unique_joints) == (FRAMES, JOINTS[:1])


def test_output_keeps_image_names(tmp_path):
    names = ["b/2.png", "a/1.png"]
    select_writer(path := tmp_path / "poses.slp")(build_table(names))
    assert sleap_io.load_slp(path, open_videos=False).video.filename == names
    assert read_detections(path).frames.tolist() == names


@pytest.mark.parametrize("layout", ["slp", "matlab"])
def test_output_refers_to_the_video_of_a_sleap_file(tmp_path, layout):
    source = save_labels(build_labels(), tmp_path, layout)
    select_writer(tmp_path / "poses.slp", source)(build_table())
    labels = sleap_io.load_slp(tmp_path / "poses.slp", open_videos=False)
    assert labels.video.filename == "mice.mp4"
    assert len(labels.skeleton.symmetries) == (layout == "slp")


def test_output_refers_to_the_images_that_a_package_embeds(tmp_path):
    image = np.full((8, 8, 3), 90, np.uint8)
    cv2.imwrite(tmp_path / "image.png", image)
    labels = build_labels()
    labels.replace_videos(labels.videos, [sleap_io.Video([str(tmp_path / "image.png")] * 10)])
    sleap_io.save_slp(labels, str(source := tmp_path / "mice.pkg.slp"), embed="all", verbose=False)
    (tmp_path / "image.png").unlink()
    assert_tracks_equal(read_detections(source), build_points())
    select_writer(tmp_path / "poses.slp", source)(build_table())
    assert sleap_io.load_slp(tmp_path / "poses.slp")[0].image.mean() == 90


def test_3d_output_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="holds 2-D poses"):
        select_writer(tmp_path / "poses.slp")(build_table(dimension_count=3))
