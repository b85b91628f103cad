"""``orthofuse track`` on boxes and skeletons."""

import csv
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from orthofuse.cli import main
from orthofuse.io.video import Video, VideoWriter
from orthofuse.tracking import PartTracker
from tests.support.tracking_scenes import (
    ArticulatedTarget,
    Background,
    RigidTarget,
    compute_chain_pose,
    create_chain,
)
from tests.support.videos import encode_video, list_packet_ranges, zero_bytes

BOX = "--box=226.5,40.5,48,60"
NAMES = ["shoulder", "=elbow", "wrist"]


@pytest.fixture(autouse=True)
def _write_sequence(tmp_path, monkeypatch):
    """Write 10 labelled frames of a chain and a rectangle, then 2 without them."""
    monkeypatch.chdir(tmp_path)
    Path("img").mkdir()
    background, target, body = Background(), RigidTarget(), ArticulatedTarget(create_chain(2))
    rows, labels = ["frame,track,joint,x,y"], []
    for t in range(12):
        frame = background.create_frame()
        if t < 10:
            x, y, width, height = target.draw_target(frame, 250 + 70j + 2j * t)
            labels.append(f"{x + 1}\t{y + 1}\t{width}\t{height}")
            pose = zip(NAMES, body.draw_target(frame, compute_chain_pose(2, t)), strict=True)
            rows += [f"{t},a,{name},{x},{y}" for name, (x, y) in pose if t >= 2]
        cv2.imwrite(f"img/{t}.bmp", frame)
    Path("skeleton.csv").write_text("parent,child\nshoulder,=elbow\n=elbow,wrist\n")
    Path("joints.csv").write_text("\n".join(rows))
    Path("groundtruth_rect.txt").write_text("\n".join(labels))


def run_track(*arguments):
    try:
        return main(["track", *arguments])
    except SystemExit as error:
        return error.code


def run_benchmark(module, *arguments):
    command = [sys.executable, "-m", f"benches.tracking.{module}", *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


def read_rows(path="out.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_writes_a_row_per_frame_and_draws_the_box():
    assert run_track("img", BOX, "-o", "out.csv", "--annotate", "out.avi") == 0
    rows = read_rows()
    assert [row["ok"] for row in rows] == ["1"] * 10 + ["0"] * 2
    assert [float(row["y"]) for row in rows[:10]] == pytest.approx(40.5 + 2 * np.arange(10), abs=2)
    assert list(rows[-1].values()) == ["11", "0", "", "", "", "", "0", ""]
    assert all(0.8 < float(row["confidence"]) <= 1 for row in rows[:10])
    edges = [frame[70:100, 226].mean(axis=0) for frame in Video("out.avi")]
    assert len(edges) == 12
    assert edges[9].argmax() == 1
    assert edges[11].argmax() == 2


def test_tracks_a_skeleton_from_the_frame_of_its_initial_joints():
    assert (
        run_track("img", "--skeleton", "skeleton.csv", "-o", "out.csv", "--annotate", "o.mp4") == 0
    )
    rows = read_rows()
    assert [row["joint"] for row in rows[:3]] == ["shoulder", "'=elbow", "wrist"]
    assert rows[0]["frame"] == "2"
    positions = [[float(row["x"]), float(row["y"])] for row in rows if row["frame"] == "9"]
    np.testing.assert_allclose(positions, compute_chain_pose(2, 9), atol=4)
    assert list(rows[-1].values()) == ["11", "0", "wrist", "", "", "0"]


def test_tracks_each_of_several_boxes_as_it_does_alone():
    boxes = [BOX, "--box=150,170,40,40"]
    assert run_track("img", *boxes, "-o", "out.csv", "--annotate", "out.avi") == 0
    rows = read_rows()
    assert list(rows[0])[:3] == ["frame", "target", "ok"]
    assert [row.pop("target") for row in rows] == ["0", "1"] * 12
    for target, box in enumerate(boxes):
        assert run_track("img", box, "-o", "out.csv") == 0
        assert rows[target::2] == read_rows()


def test_tracks_from_start_to_end_inclusive():
    assert run_track("img", "--box=226.5,46.5,48,60", "--start=3", "--end=7", "-o", "out.csv") == 0
    positions = {int(row["frame"]): float(row["y"]) for row in read_rows()}
    assert positions == pytest.approx({t: 40.5 + 2 * t for t in range(3, 8)}, abs=1)


@pytest.mark.parametrize("has_frame_column", [True, False])
def test_start_selects_the_frame_of_the_initial_joints(has_frame_column):
    pose = compute_chain_pose(2, 5)
    if not has_frame_column:
        lines = [f"{name},{x},{y}" for name, (x, y) in zip(NAMES, pose, strict=True)]
        Path("joints.csv").write_text("\n".join(["joint,x,y", *lines]))
    assert run_track("img", "--skeleton=skeleton.csv", "--start=5", "--end=5", "-o", "out.csv") == 0
    rows = [[float(row[name]) for name in ("frame", "x", "y")] for row in read_rows()]
    np.testing.assert_allclose(rows, np.insert(pose, 0, 5, axis=1), atol=0.01)


def test_warns_of_a_joint_without_a_position(capsys):
    Path("start.csv").write_text("joint,x,y\nshoulder,50,120\n=elbow,90,120\n")
    assert run_track("img", "--skeleton", "skeleton.csv", "--joints", "start.csv") == 0
    output = capsys.readouterr()
    assert "has no position for 'wrist'" in output.err
    assert "0,1,wrist,,,0" in output.out


def test_accepts_a_negative_box_position_and_the_paper_preset(capsys):
    assert run_track("img", "--box", "-5,180,40,40", "--preset", "paper") == 0
    assert capsys.readouterr().out.splitlines()[1] == "0,1,-5.0,180.0,40.0,40.0,8,1.0"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_keeps_rows_and_video_after_a_signal(monkeypatch, name):
    signal_number = getattr(signal, name)
    update, remaining_calls = PartTracker.update, iter(range(4, -1, -1))

    def update_until_signal(self, frame):
        if not next(remaining_calls):
            signal.raise_signal(signal_number)
        return update(self, frame)

    monkeypatch.setattr(PartTracker, "update", update_until_signal)
    assert run_track("img", BOX, "-o", "out.csv", "--annotate", "out.mp4") == 128 + signal_number
    assert len(read_rows()) == len(list(Video("out.mp4"))) == 5


def test_rows_keep_their_frame_numbers_after_missing_and_unreadable_images(capsys):
    Path("img/3.bmp").unlink()
    Path("img/6.bmp").write_text("not an image")
    assert run_track("img", BOX, "-o", "out.csv") == 0
    positions = {int(row["frame"]): float(row["y"]) for row in read_rows() if row["y"]}
    assert positions == pytest.approx({t: 40.5 + 2 * t for t in (0, 1, 2, 4, 5, 7, 8, 9)}, abs=1.5)
    warning_lines = capsys.readouterr().err.splitlines()
    assert "img, frame 3: missing" in warning_lines[0]
    assert "6.bmp, frame 6: missing or not decodable" in warning_lines[1]


def test_concealed_frames_are_not_measurements(capsys):
    path = encode_video(Path("a.mp4"), list(Video("img")), codec_options={"bf": "0", "g": "6"})
    zero_bytes(path, *list_packet_ranges(path)[3])
    assert run_track("a.mp4", BOX, "-o", "out.csv") == 0
    rows = {int(row["frame"]): row for row in read_rows()}
    assert list(rows) == [0, 1, 2, *range(4, 12)]
    assert list(rows[4].values()) == ["4", "0", "", "", "", "", "0", ""]
    positions = {index: float(row["y"]) for index, row in rows.items() if row["ok"] == "1"}
    assert positions == pytest.approx({t: 40.5 + 2 * t for t in (0, 1, 2, 6, 7, 8, 9)}, abs=1.5)
    assert "frames 4 to 5: decoded from damaged data" in capsys.readouterr().err


def test_only_an_unnumbered_initial_frame_may_be_replaced_by_the_next(capsys):
    for name in ("0.bmp", "2.bmp"):
        Path("img", name).write_text("not an image")
    assert run_track("img", BOX, "-o", "out.csv") == 0
    assert read_rows()[0]["frame"] == "1"
    assert "tracking starts at frame 1" in capsys.readouterr().err
    assert run_track("img", "--skeleton", "skeleton.csv") == 1
    assert "no undamaged frame 2" in capsys.readouterr().err


def test_the_annotated_video_has_the_timing_of_the_source():
    times_ms = [0, 20, 50, 100, 110, 400, 440, 480]
    encode_video(Path("a.mkv"), list(Video("img"))[:8], times_ms=times_ms)
    assert run_track("a.mkv", BOX, "-o", "out.csv", "--annotate", "out.mp4") == 0
    times = [frame.time for frame in Video("out.mp4").read_frames()]
    assert times == pytest.approx(np.divide(times_ms, 1000), abs=1e-4)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_a_failed_video_write_is_an_error(capsys):
    Path("full.mp4").symlink_to("/dev/full")
    assert run_track("img", BOX, "-o", "out.csv", "--annotate", "full.mp4") == 1
    assert "full.mp4: cannot write the video: No space left" in capsys.readouterr().err


def test_keeps_the_rows_of_a_truncated_video(capsys):
    path = Path("cut.avi")
    with VideoWriter(path, 30) as writer:
        for frame in Video("img"):
            writer.write(frame)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert run_track("cut.avi", BOX, "-o", "out.csv") == 0
    assert 3 < len(read_rows()) < 8
    assert "is truncated" in capsys.readouterr().err


def test_names_a_frame_of_another_size_and_keeps_the_rows_before_it(capsys):
    cv2.imwrite("img/3.bmp", np.zeros((10, 10), np.uint8))
    assert run_track("img", BOX, "-o", "out.csv") == 1
    assert "3.bmp, frame 3: frame must have the first frame's size" in capsys.readouterr().err
    assert len(read_rows()) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.mp4", BOX], "absent.mp4: no such video"),
        (["img", "--box", "1,2,0,4"], "is empty"),
        (["img", "--box", "1,2,3"], "four numbers"),
        (["img"], "--box --skeleton is required"),
        (["img", BOX, "--box", "900,2,3,4"], "outside the 320x240 frame, got (900"),
        (["img", BOX, "--start", "-1"], "--start must be a frame number from 0"),
        (["img", BOX, "--start", "12"], "its frames are 0 to 11"),
        (["img", BOX, "--start", "5", "--end", "4"], "--end must be at least the first frame, 5"),
        (["img", "--skeleton", "skeleton.csv", "--start", "1"], "a position in frame 1"),
        (["img", BOX, "--mesh", "face.obj"], "--mesh requires --face"),
        (["img", BOX, "--annotate", "out.gif"], "must end in"),
        (["img", BOX, "--annotate", "absent/out.mp4"], "No such file"),
        (["img", BOX, "--annotate", "directory.mp4"], "Is a directory"),
        (["img", BOX, "-o", "other.MP4"], "--annotate writes a video"),
        (["img", BOX, "-o", "img/5.bmp"], "also an input"),
        (["img", "--skeleton", "skeleton.csv", "-o", "joints.csv"], "also an input"),
        (["img", "--skeleton", "skeleton.csv", "--joints", "absent.csv"], "--joints names"),
        (["img", "--skeleton", "skeleton.csv", "--track", "b"], "its tracks with --track: 'a'"),
        (["img/0.bmp", "--skeleton", "skeleton.csv"], "no undamaged frame 2"),
    ],
)
def test_invalid_input_is_reported_and_overwrites_nothing(arguments, message, capsys):
    Path("out.csv").write_text("earlier work")
    Path("directory.mp4").mkdir()
    assert run_track("-o", "out.csv", *arguments) != 0
    assert message in capsys.readouterr().err
    assert Path("out.csv").read_text() == "earlier work"


def test_warns_only_if_the_target_is_never_found_as_after_a_black_first_frame(capsys):
    assert run_track("img", BOX) == 0
    assert not capsys.readouterr().err
    cv2.imwrite("img/0.bmp", np.zeros((240, 320, 3), np.uint8))
    assert run_track("img", BOX, "-o", "out.csv") == 0
    assert "not found after frame 0" in capsys.readouterr().err
    assert [row["ok"] for row in read_rows()[1:]] == ["0"] * 11


@pytest.mark.parametrize(
    ("module", "options"), [("boxes", ["--trackers", "PartTracker"]), ("joints", ["--csrt"])]
)
def test_the_benchmarks_score_a_directory(module, options, tmp_path):
    default_row = run_benchmark(module, tmp_path, *options).split("--- |\n")[1]
    assert float(default_row.split("|")[2]) > 0.85


def test_the_box_benchmark_reads_numbered_labels_that_start_at_image_300(tmp_path):
    Path("David").mkdir()
    Path("img").rename("David/img")
    for t in range(12):
        Path(f"David/img/{t}.bmp").rename(f"David/img/{300 + t:04}.bmp")
    for number in range(1, 300):
        cv2.imwrite(f"David/img/{number:04}.bmp", np.zeros((8, 8), np.uint8))
    Path("David/groundtruth_rect.1.txt").touch()
    Path("groundtruth_rect.txt").rename("David/groundtruth_rect.2.txt")
    output = run_benchmark("boxes", tmp_path, "--trackers", "PartTracker")
    assert "| David.2 | Mean" in output
    assert float(output.split("| PartTracker |")[1].split("|")[0]) > 0.85
