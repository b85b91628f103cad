"""`VideoWriter`: codecs, timing and atomic replacement."""

import errno
import os
import sys
from contextlib import contextmanager

import av
import numpy as np
import pytest

from orthofuse.io.video import Video, VideoWriter
from tests.support.videos import read_image_number, render_numbered_image

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["a.mp4", "a.mov", "a.mkv", "a.AVI"]


def write_numbered_video(path, frame_count, fps=30, error=None):
    with VideoWriter(path, fps) as writer:
        for number in range(frame_count):
            writer.write(render_numbered_image(number))
        if error:
            raise error


@contextmanager
def limit_file_size(byte_count):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", NAMES)
def test_colours_are_kept_and_odd_sizes_are_padded(tmp_path, name):
    colours = [(0, 0, 0), (200, 100, 30), (255, 255, 255)]
    with VideoWriter(tmp_path / name, 12.5) as writer:
        for colour in colours:
            writer.write(np.full((33, 47, 3), colour, np.uint8))
    with av.open(tmp_path / name) as container:
        assert container.streams.video[0].name == ("mjpeg" if name == "a.AVI" else "h264")
        assert container.duration == 240_000
    images = np.array(list(Video(tmp_path / name)))
    assert images.shape == (3, 34, 48, 3)
    np.testing.assert_allclose(images.mean(axis=(1, 2)), colours, atol=5)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
@pytest.mark.parametrize("fps", [1 / 600, 30_000 / 1001, 119.873, 1000 / 3, 1000])
def test_the_frame_rate_is_kept(tmp_path, name, fps):
    write_numbered_video(tmp_path / name, 20, fps)
    assert Video(tmp_path / name).fps == pytest.approx(fps)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_times_are_kept(tmp_path, name):
    times = [0, 0.025, 0.066, 0.1, 1.5, 1.51]
    with VideoWriter(tmp_path / name, 3.3) as writer:
        for number, time in enumerate(times):
            writer.write(render_numbered_image(number), time)
    frames = Video(tmp_path / name).read_frames()
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems restrict file names")
@pytest.mark.parametrize("stem", ["12:30", "%03d", os.fsdecode(b"caf\xe9")])
def test_unusual_names_are_written(tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / stem).mkdir()
    write_numbered_video(f"{stem}/{stem}.mp4", 2)
    assert [read_image_number(image) for image in Video(f"{stem}/{stem}.mp4")] == [0, 1]


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupt_finalises_the_video(tmp_path, name):
    with pytest.raises(KeyboardInterrupt):
        write_numbered_video(tmp_path / name, 7, error=KeyboardInterrupt)
    assert [read_image_number(image) for image in Video(tmp_path / name)] == list(range(7))


@pytest.mark.parametrize("missing_fraction", [0.001, 0.5, 0.999])
@pytest.mark.parametrize("name", NAMES)
def test_a_failed_write_raises_and_keeps_the_existing_file(tmp_path, name, missing_fraction):
    path = tmp_path / name
    write_numbered_video(path, 60)
    size_limit = int(path.stat().st_size * (1 - missing_fraction))
    path.write_text("earlier result")
    with pytest.raises(OSError, match="cannot write") as caught, limit_file_size(size_limit):
        write_numbered_video(path, 60)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert path.read_text() == "earlier result"
    assert list(tmp_path.iterdir()) == [path]


def test_no_file_is_created_after_an_error_or_without_frames(tmp_path):
    with pytest.raises(LookupError):
        write_numbered_video(tmp_path / "a.mp4", 3, error=LookupError)
    write_numbered_video(tmp_path / "a.mp4", 0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "fps", "message"), [("a.gif", 30, "must end in"), ("a.mp4", 0, "fps must be positive")]
)
def test_invalid_arguments_are_rejected(tmp_path, name, fps, message):
    with pytest.raises(ValueError, match=message):
        VideoWriter(tmp_path / name, fps)
