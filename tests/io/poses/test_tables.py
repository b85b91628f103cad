import csv
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthofuse.pose import Detections, fuse_poses, read_detections, read_skeleton
from tests.support.quadruped import (
    BONES,
    TAIL,
    set_missing,
    simulate_walk,
    stack_detections,
)

NAN = np.nan
DEEPLABCUT = """\
scorer,net,net,net,net,net,net,net,net,net,net,net,net
bodyparts,nose,nose,nose,nose,nose,nose,tail,tail,tail,tail,tail,tail
coords,x,y,likelihood,x2,y2,likelihood2,x,y,likelihood,x2,y2,likelihood2
0,1.5,2,0.9,3,4,0.5,5,6,0.8,,,
1,7,8,0.7,,,,9,10,0.6,11,12,0.25
"""
INDIVIDUALS = """\
scorer,net,net,net,net,net,net,net,net,net,net,net,net
individuals,a,a,a,a,a,a,b,b,b,b,b,b
bodyparts,nose,nose,nose,tail,tail,tail,nose,nose,nose,tail,tail,tail
coords,x,y,likelihood,x,y,likelihood,x,y,likelihood,x,y,likelihood
1,7,8,0.7,9,10,0.6,-1,-1,-1,11,12,0.25
0,1.5,2,0.9,5,6,0.8,3,4,0.5,,,
"""
LONG_FORM = """\
frame,joint,x,y,score
1,nose,7,8,0.7
0,nose,1.5,2,0.9
0,tail,5,6,0.8
0,nose,3,4,0.5
1,tail,9,10,0.6
1,tail,11,12,0.25
"""
EXPECTED = np.array(
    [
        [[[1.5, 2, 0.9], [3, 4, 0.5]], [[5, 6, 0.8], [NAN] * 3]],
        [[[7, 8, 0.7], [NAN] * 3], [[9, 10, 0.6], [11, 12, 0.25]]],
    ]
)
VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "european": lambda text: text.replace(",", ";").replace(".", ","),
    "titled": lambda text: "Mouse 3\n\n" + text + "\n\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "text",
    [
        DEEPLABCUT,
        INDIVIDUALS,
        LONG_FORM,
        LONG_FORM.replace("joint", "Source").replace("score", "Weight"),
        LONG_FORM.replace("frame,joint,x,y,score", "Frame #,Body Part,x (px),y (px),Conf"),
    ],
    ids=["candidates", "individuals", "long form", "sources", "aliases"],
)
def test_every_layout_gives_the_same_candidates(write_file, text, variant):
    detections = read_detections(write_file(VARIANTS[variant](text)))
    assert detections.joints == ("nose", "tail")
    assert detections.frames.tolist() == [0, 1]
    assert_array_equal(detections.xy, EXPECTED[..., :2])
    assert_array_equal(detections.scores, EXPECTED[..., 2])


def test_lightning_pose_has_image_names_and_a_set_column(write_file):
    text = "scorer,n,n,n,set\nbodyparts,paw,paw,paw,\ncoords,x,y,likelihood,\n"
    detections = read_detections(
        write_file(text + "b/img2.png,1,2,0.5,train\na/img1.png,3,4,1,test\n")
    )
    assert detections.frames.tolist() == ["b/img2.png", "a/img1.png"]
    assert detections.xy.ravel().tolist() == [1, 2, 3, 4]
    assert not detections.is_video


def test_scores_default_to_one(write_file):
    assert read_detections(write_file("joint,x,y\npaw,1,2\n")).scores.tolist() == [[[1]]]


def test_ensemble_is_matched_by_label(write_file):
    other = "frame,joint,x,y,score\n1,tail,20,21,0.5\n0,nose,22,23,0.5\n"
    detections = read_detections(write_file(DEEPLABCUT), write_file(other, "other.csv"))
    assert_array_equal(detections.xy[:, :, 2, 0], [[22, NAN], [NAN, 20]])
    for row, cause in (("1,tail", "joint 'paw'"), ("0,nose", "frame '0'")):
        changed = other.replace(row, "1,paw" if "paw" in cause else "1,nose")
        with pytest.raises(ValueError, match=rf"other\.csv and .*table\.csv .*{cause}"):
            read_detections(write_file(DEEPLABCUT), write_file(changed, "other.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEEPLABCUT.replace("1,7,8", "1,7,oops"), "line 5, column 3: 'oops' is not a number"),
        (DEEPLABCUT.replace("1,7,8", "1,inf,8"), "line 5, column 2: a value must be"),
        (DEEPLABCUT.replace("1,7,8", "0,7,8"), "line 5.*frame 0 is listed twice"),
        (DEEPLABCUT.replace("1,7,8", "1.5,7,8"), "line 5.*whole number"),
        (DEEPLABCUT.replace("1,7,8", "l,7,8"), "line 5.*'l' is not a number"),
        (DEEPLABCUT[:-12], "line 5: .*cells"),
        (DEEPLABCUT.replace("bodyparts", "parts"), "no 'bodyparts' row"),
        (DEEPLABCUT.replace("y2", "w2", 1), "column 5: joint 'nose' has no 'y2'"),
        (DEEPLABCUT.replace("x2", "x", 1), "column 5: a second 'x' for joint 'nose'"),
        (DEEPLABCUT.replace("likelihood,", "z,", 1), "column 2: joint 'nose' has no 'likelihood'"),
        (DEEPLABCUT.replace("nose,nose", "nose,", 1), "column 3: .*names no joint"),
        (DEEPLABCUT[: DEEPLABCUT.index("0,1.5")], "no frames"),
        (LONG_FORM.replace("0,tail", "0,"), "line 4, column 'joint': the cell is empty"),
        (LONG_FORM.replace("5,6", "5,"), "line 4, column 'y': no value"),
        ("frame,a.x,a.y,b.x\n0,1,2,3\n", "joint 'b' has no column 'y'"),
        ("frame,a.x,a.y,a_x\n0,1,2,3\n", "columns 2 .* and 4 .* mean the same"),
        ("frame,a.x,a.y,a.p\n0,1,2,0.1\n", "no column 'a.score', but has 'a.p'"),
        ("frame,a,b\n0,1,2\n", "nor SLEAP's"),
        (LONG_FORM.replace("frame", "time"), "no column 'frame', but has 'time'"),
        (LONG_FORM.replace("score", "p"), "no column 'score', but has 'p'"),
        (LONG_FORM.replace("joint", "part"), "no column 'joint'"),
        (DEEPLABCUT.replace("coords", ""), "no first column with DeepLabCut's labels"),
        ("a,b\n1,2\n", "neither DeepLabCut's header"),
        ("", "empty"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_error_names_the_file_and_location(write_file, text, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read_detections(write_file(text))


def test_position_without_a_score_is_proofread(write_file):
    detections = read_detections(write_file(LONG_FORM.replace("0.8", "")))
    assert detections.candidates.position[detections.candidates.is_unscored].tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("column", "labels", "grouping", "individuals", "expected"),
    [
        ("individual", "abba", "tracks", ("a", "b"), [[1, 2], [4, 3]]),
        ("Track ID", "7227", "tracks", ("7", "2"), [[1, 2], [4, 3]]),
        ("instance", "0123", "instances", None, [[1, 2], [3, 4]]),
        ("animal", "aaaa", None, None, [[1, 2], [3, 4]]),
    ],
)
def test_label_column_gives_the_grouping(
    write_file, column, labels, grouping, individuals, expected
):
    rows = [f"{row // 2},{label},nose,{row + 1},0,1\n" for row, label in enumerate(labels)]
    detections = read_detections(write_file(f"frame,{column},joint,x,y,score\n" + "".join(rows)))
    assert (detections.grouping, detections.individuals) == (grouping, individuals)
    assert detections.xy[:, 0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "frame,joint,z,x,y,score\n4,paw,3,1,2,0.5\n",
        "paw_x,paw_y,paw_z,paw_error,paw_ncams,paw_score,M_00,fnum\n1,2,3,9,9,0.5,1,4\n",
    ],
    ids=["long form", "anipose"],
)
def test_third_coordinate_is_read(write_file, text):
    detections = read_detections(write_file(text))
    assert (detections.joints, detections.frames.tolist()) == (("paw",), [4])
    assert (detections.xy.ravel().tolist(), detections.scores.item()) == ([1, 2, 3], 0.5)


@pytest.mark.parametrize(
    ("text", "name", "read"),
    [
        (INDIVIDUALS, "table.csv", read_detections),
        (LONG_FORM, "table.csv", read_detections),
        ("frame_idx,track,a.x,a.y,a.score\n0,b,1,2,1\n1,,3,4,\n", "table.csv", read_detections),
        ("parent,child\nnose,neck\nneck,tail\n", "bones.csv", read_skeleton),
        ("a: &b [1, 2]\nskeleton:\n- [nose, neck]\n- *b\n", "config.yaml", read_skeleton),
    ],
    ids=["deeplabcut", "long form", "wide form", "bones", "yaml"],
)
@pytest.mark.filterwarnings("ignore:.*read .* as ")
def test_corrupt_text_is_read_or_rejected_with_the_file_name(write_file, text, name, read):
    rng, messages = random.Random(0), []
    for _ in range(300):
        corrupted = list(text)
        for _ in range(rng.randint(1, 4)):
            index = rng.randrange(len(corrupted))
            corrupted[index : index + rng.randint(0, 3)] = rng.choice(',\n"x-9e:[{*&. \0')
        try:
            read(write_file("".join(corrupted), name))
        except ValueError as error:
            messages.append(str(error))
    assert 0 < len(messages) < 300
    assert all(name in message for message in messages)


@pytest.mark.parametrize("animals", [1, 2])
def test_csv_round_trip_is_exact(tmp_path, animals):
    layers = [(set_missing(simulate_walk(9, start=300j * n), 4, TAIL), 0.9) for n in range(animals)]
    poses = fuse_poses(
        stack_detections(*layers, frames=[*range(3, 11), 13]), BONES, animals=animals
    )
    poses.to_csv(tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    levels = ["scorer", "individuals", "bodyparts", "coords"] if animals > 1 else None
    assert [row[0] for row in rows[:-14]] == (levels or ["scorer", "bodyparts", "coords"])
    reloaded = read_detections(tmp_path / "out.csv")
    assert reloaded.frames.tolist() == list(range(14))
    assert np.isnan(reloaded.xy[[0, 1, 2, 11, 12]]).all()
    assert_array_equal(reloaded.xy[poses.frames].swapaxes(1, 2), poses.xy)
    assert_array_equal(reloaded.scores[poses.frames].swapaxes(1, 2), poses.scores)


def test_formula_names_are_escaped(tmp_path):
    joints = ["=1+1", 'a,"b"']
    detections = Detections([[[[0, 0]], [[-9, 0]]]], [[[1], [1]]], joints, ["@img.png"])
    fuse_poses(detections, [joints]).to_csv(tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[1][1::3] == ["'=1+1", 'a,"b"']
    assert rows[3] == ["'@img.png", "0.0", "0.0", "1.0", "-9.0", "0.0", "1.0"]


def test_dataset_has_the_layout_of_movement():
    pytest.importorskip("xarray")
    truth = simulate_walk(5)
    poses = fuse_poses(stack_detections((truth, 0.9), frames=range(10, 15)), BONES)
    dataset = poses.to_xarray(fps=20)
    assert dataset.position.dims == ("time", "space", "keypoint", "individual")
    assert dataset.confidence.dims == ("time", "keypoint", "individual")
    actual = dataset.position.sel(time=0.6, space="y", keypoint="tail", individual="individual_0")
    assert actual == truth[2, TAIL].imag
    assert (dataset.time_unit, poses.to_xarray().time_unit) == ("seconds", "frames")
    with pytest.raises(ValueError, match="fps"):
        poses.to_xarray(fps=0)


def test_stacked_recordings_are_rejected(write_file):
    text = "Video_name,frame,joint,x,y,score\na,0,nose,1,2,0.9\na,1,nose,1,2,0.9\n"
    assert len(read_detections(write_file(text))) == 2
    with pytest.raises(ValueError, match=r"line 4.*'b' follows 'a'"):
        read_detections(write_file(text + "b,0,nose,5,6,0.9\n"))


@pytest.mark.parametrize("name", ["file", "Subject ID", "session", "source_file", "date"])
def test_recordings_that_share_a_frame_are_rejected(write_file, name):
    with pytest.raises(ValueError, match=f"line 3, column '{name}'.*its own file"):
        read_detections(write_file(f"{name},frame,joint,x,y,score\n1,0,a,1,2,1\n2,0,a,5,6,1\n"))


def test_one_image_file_per_frame_is_one_recording(write_file):
    text = "file,frame,joint,x,y,score\n0.png,0,nose,1,2,1\n1.png,1,nose,5,6,1\n"
    assert read_detections(write_file(text)).frames.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG_FORM.replace("0,nose,3", "0,Nose,3"), "read 'Nose' as 'nose'"),
        (INDIVIDUALS.replace("tail,nose,nose,nose", "tail,Nose,Nose,Nose"), "read 'Nose' as"),
        (LONG_FORM + ",Total,36.5,42,3.75\n", "summary row 'Total'"),
        (DEEPLABCUT + "Mean" + ",1" * 12, "summary row 'Mean'"),
    ],
)
def test_spelling_variant_or_summary_row_is_not_a_joint_or_frame(write_file, text, message):
    with pytest.warns(UserWarning, match=message):
        detections = read_detections(write_file(text))
    assert_array_equal(detections.xy, EXPECTED[..., :2])


def test_total_row_is_not_a_track(write_file):
    text = "track,frame,a_x,a_y,a_prob\nrat,1,1,2,0.5\nrat,2,3,4,0.25\nTotal,3,4,6,0.75\n"
    with pytest.warns(UserWarning, match="summary row 'Total'"):
        detections = read_detections(write_file(text))
    assert (detections.individuals, detections.scores.ravel().tolist()) == (("rat",), [0.5, 0.25])
