"""The plot of input against output, and the overlay video."""

import cv2
import numpy as np
import pytest
import sleap_io
from numpy.testing import assert_array_equal

from orthofuse.cli import main
from orthofuse.io.video import Video
from orthofuse.pose import Detections, fuse_poses, read_detections
from orthofuse.pose.overlay import write_overlay
from orthofuse.pose.plot import plot_poses

JOINTS = ["hip", "$knee$", "foot"]
FRAMES = np.r_[5:30, 33:48]
LEG = np.array([[20, 40], [30, 70], [20, 100]]) + FRAMES[:, None, None] * [2, 0]
FAULTY_ROWS = [10, 11]


@pytest.fixture(scope="module")
def detections():
    """Return a leg whose foot is outscored by a false peak in `FAULTY_ROWS`."""
    scores = np.full((len(FRAMES), 3, 2), [0.7, np.nan])
    scores[FAULTY_ROWS, 2, 1] = 0.95
    return Detections(np.stack([LEG, LEG + np.array([60, 0])], 2), scores, JOINTS, FRAMES)


@pytest.fixture(scope="module")
def poses(detections):
    return fuse_poses(detections, [JOINTS[:2], JOINTS[1:]], workers=1)


def write_images(directory, count=50, dtype=np.uint8):
    directory.mkdir()
    for index in range(count):
        image = np.zeros((120, 160), dtype)
        image[-4:] = np.iinfo(dtype).max // 16
        cv2.imwrite(directory / f"{index:03}.png", image)
    return directory


def test_plot_shows_the_most_rejected_joint_first(detections, poses):
    figure = plot_poses(detections, poses)
    assert figure.axes[0].get_title("left") == "foot: 2 rejected"
    inputs, rejected, output = (line.get_xydata() for line in figure.axes[0].lines)
    expected = np.column_stack([FRAMES, LEG[:, 2, 0]]).astype(float)
    assert_array_equal(output, np.insert(expected, 25, [33, np.nan], 0))
    expected[FAULTY_ROWS, 1] += 60
    assert_array_equal(inputs, expected)
    assert_array_equal(rejected, expected[FAULTY_ROWS])


def test_plot_checks_its_arguments(detections, poses):
    assert len(plot_poses(detections, poses, ["hip"]).axes) == 2
    with pytest.raises(ValueError, match="joints must be one or more of"):
        plot_poses(detections, poses, ["tail"])
    with pytest.raises(ValueError, match="poses must have the joints and frames"):
        plot_poses(Detections(detections.xy, detections.scores, JOINTS), poses)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_overlay_draws_each_pose_on_its_own_frame(tmp_path, detections, poses, dtype):
    images = write_images(tmp_path / "images", dtype=dtype)
    write_overlay(tmp_path / "overlay.mp4", images, detections, poses)
    frames = dict(enumerate(Video(tmp_path / "overlay.mp4"), start=5))
    assert list(frames) == list(range(5, 48))
    for row, frame in enumerate(FRAMES):
        x, y = LEG[row, 2]
        blue, _, red = frames[frame][y, x].astype(int)
        assert blue > red + 100
        blue, _, red = frames[frame][y, min(x + 60, 159)].astype(int)
        assert (red > blue + 60) == (row in FAULTY_ROWS)
    assert frames[31][:110].max() < 30
    assert frames[31][-1].mean() == pytest.approx(15 if dtype == np.uint8 else 255, abs=6)


def test_interrupted_overlay_leaves_no_file(tmp_path, detections, poses):
    counts = []

    def interrupt_later(count):
        counts.append(count)
        if len(counts) == 3:
            raise KeyboardInterrupt

    images = write_images(tmp_path / "images")
    with pytest.raises(KeyboardInterrupt):
        write_overlay(tmp_path / "overlay.mp4", images, detections, poses, progress=interrupt_later)
    assert list(tmp_path.iterdir()) == [images]


def test_command_writes_every_output(tmp_path, monkeypatch, poses):
    monkeypatch.chdir(tmp_path)
    poses.save("input.h5")
    write_images(tmp_path / "images")
    options = "-o poses.slp --plot plot.svg --overlay overlay.avi --video images"
    assert main(["pose", "input.h5", *options.split()]) == 0
    assert_array_equal(read_detections("poses.slp").xy[FRAMES, :, 0], LEG)
    assert sleap_io.load_slp("poses.slp", open_videos=False).video.filename == "images"
    assert "$knee$: 0 rejected" in (tmp_path / "plot.svg").read_text().replace("\\", "")
    assert Video("overlay.avi").frame_count == 48


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--plot plot.txt", "a plot's name must end in"),
        ("--plot absent/plot.png", "there is no directory absent"),
        ("--overlay overlay.mp4", "--overlay requires --video"),
        ("--overlay overlay.gif --video images", "must end in one of"),
        ("--overlay overlay.mp4 --video images", "has 20 frames, but the poses reach frame 47"),
        ("--overlay overlay.mp4 --video images --plot images/000.png", "is also an input"),
        ("--overlay same.mp4 --video same.mp4", "is also an input"),
    ],
)
def test_command_checks_its_outputs_before_it_writes(
    tmp_path, monkeypatch, capsys, poses, options, message
):
    monkeypatch.chdir(tmp_path)
    poses.save("input.csv")
    write_images(tmp_path / "images", 20)
    assert main(["pose", "input.csv", "-o", "poses.csv", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "input.csv"]
