"""`Video` on directories of images."""

import os
import sys

import cv2
import numpy as np
import pytest
import tifffile

from orthofuse.io.video import DamagedVideoWarning, Video

pytestmark = pytest.mark.filterwarnings("error")


def write_images(directory, names):
    """Write a 16-bit image for each name, filled with 1000 times its index."""
    for index, name in enumerate(names.split()):
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        image = np.full((6, 8), 1000 * index, np.uint16)
        path.write_bytes(cv2.imencode(".tif" if name.endswith(".tif") else ".png", image)[1])


def list_indices(directory):
    return [frame.index for frame in Video(directory).read_frames()]


def test_images_are_read_in_natural_order_at_full_depth(tmp_path):
    write_images(tmp_path, ".f7.png f8.tif F9.PNG f10.png")
    (tmp_path / "notes.txt").write_text("not a frame")
    video = Video(tmp_path)
    assert video.frame_count == 3
    assert [image[0, 0] for image in video] == [1000, 2000, 3000]


def test_an_otb_directory_is_read_from_img_despite_a_preview(tmp_path):
    write_images(tmp_path, "preview.png img/1.png img/2.png")
    assert [image[0, 0] for image in Video(tmp_path)] == [1000, 2000]


@pytest.mark.skipif(sys.platform != "linux", reason="requires non-UTF-8 file names")
def test_names_need_not_be_utf8(tmp_path):
    write_images(tmp_path, os.fsdecode(b"caf\xe9/\xe91.png caf\xe9/\xe92.tif"))
    assert list_indices(tmp_path / os.fsdecode(b"caf\xe9")) == [0, 1]


@pytest.mark.parametrize(
    ("names", "expected", "message"),
    [
        ("0001.png 0002.png 0004.png", [0, 1, 3], "frame 2: missing"),
        ("f0.png f5.png f20.png f25.png", [0, 1, 4, 5], "frames 2 to 3: missing"),
        ("c1_t8.png c1_t9.png c1_t11.png", [0, 1, 3], "frame 2: missing"),
        ("1_33ms.png 2_67ms.png 4_133ms.png", [0, 1, 3], "frame 2: missing"),
        ("120098.png 120100.png 120101.png", [0, 2, 3], "frame 1: missing"),
    ],
)
def test_a_missing_image_keeps_its_number(tmp_path, names, expected, message):
    write_images(tmp_path, names)
    with pytest.warns(DamagedVideoWarning, match=message):
        assert list_indices(tmp_path) == expected


@pytest.mark.parametrize("content", [b"", b"not an image", b"II*\0\x08\0\0\0", None])
@pytest.mark.parametrize("name", ["2.png", "2.tif"])
def test_an_unreadable_image_is_skipped_under_its_number(tmp_path, name, content):
    write_images(tmp_path, "1.png 3.png")
    if content is None:
        (tmp_path / name).symlink_to("absent")
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.warns(DamagedVideoWarning, match=f"{name}, frame 1: missing or not decodable"):
        assert list_indices(tmp_path) == [0, 2]


@pytest.mark.parametrize(
    "names",
    [
        "a.png b.png",
        "1_up.png 2_up.png 3_x7.png 4_on.png",
        "f0.png f10.png f20.png",
        "t1000.png t1033.png t1067.png t1100.png",
        "120058.png 120059.png 120100.png",
        "20240130.png 20240131.png 20240201.png",
    ],
)
def test_complete_sequences_are_numbered_consecutively(tmp_path, names):
    write_images(tmp_path, names)
    (tmp_path / "5.png").mkdir()
    assert [path.name for path in Video(tmp_path).files] == names.split()
    assert list_indices(tmp_path) == list(range(len(names.split())))


@pytest.mark.parametrize("extra_name", ["background.png", "a1.png", "f9_copy.png", "f.jpg"])
def test_an_image_outside_the_sequence_is_ignored(tmp_path, extra_name):
    write_images(tmp_path, f"f10.png f9.png f8.png {extra_name}")
    with pytest.warns(UserWarning, match=f"ignored {extra_name}"):
        assert [path.stem for path in Video(tmp_path).files] == ["f8", "f9", "f10"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("", "holds no images"),
        ("f1.png f2.png mask1.png mask2.png", "several image sequences.*f1.png and mask1.png"),
        ("1.png 2.png 1_mask.png 2_mask.png", "several image sequences"),
        ("1.jpg 1.png 2.jpg 2.png", "1.jpg and 1.png name the same frame"),
    ],
)
def test_a_directory_without_exactly_one_sequence_is_rejected(tmp_path, names, message):
    write_images(tmp_path, names)
    with pytest.raises(ValueError, match=message):
        Video(tmp_path)


def test_a_sequence_without_a_readable_image_is_rejected(tmp_path):
    (tmp_path / "1.png").touch()
    with pytest.raises(ValueError, match="no frame can be decoded"):
        list(Video(tmp_path))


def test_a_tiff_in_a_sequence_holds_one_time_point(tmp_path):
    slices = np.random.default_rng(0).integers(0, 4096, (5, 6, 8), np.uint16)
    tifffile.imwrite(tmp_path / "1.tif", slices, imagej=True, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(list(Video(tmp_path)), [slices.max(axis=0)])
    tifffile.imwrite(tmp_path / "2.tif", slices)
    with pytest.raises(ValueError, match=r"2\.tif holds 5 frames"):
        list(Video(tmp_path))


@pytest.mark.parametrize("pattern", ["t{time}_c{plane}", "Cam{plane}-{time}", "a{time}z0{plane}"])
def test_channels_slices_and_cameras_are_not_time_points(tmp_path, pattern):
    def write_plane(plane):
        for time in range(3):
            name = pattern.format(time=time, plane=plane)
            cv2.imwrite(tmp_path / f"{name}.png", np.full((4, 4), time, np.uint8))

    write_plane(1)
    assert [image.max() for image in Video(tmp_path)] == [0, 1, 2]
    write_plane(2)
    with pytest.raises(ValueError, match="several image sequences"):
        Video(tmp_path)


def test_a_slice_number_that_is_the_only_counter_numbers_the_frames(tmp_path):
    for number in range(3):
        cv2.imwrite(tmp_path / f"scan2_z{number}.png", np.full((4, 4), number, np.uint8))
    assert [image.max() for image in Video(tmp_path)] == [0, 1, 2]
