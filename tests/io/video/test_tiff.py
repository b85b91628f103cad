"""`Video` on TIFF stacks."""

import numpy as np
import pytest
import tifffile

from orthofuse.io.video import DamagedVideoWarning, Video
from tests.support.videos import truncate_file, zero_bytes

pytestmark = pytest.mark.filterwarnings("error")

# Axes: time, slice, channel, row, column.
DATA = np.random.default_rng(0).integers(0, 4096, (6, 2, 5, 20, 30), np.uint16)
GREY, RGB = DATA[:, 0, 0], DATA[:, 0, :3]
BGR = np.moveaxis(RGB, 1, -1)[..., ::-1]
TWO_CHANNEL_BGR = BGR * np.uint16([0, 1, 1])
OPAQUE = np.full_like(GREY, 65535)
BYTES = (GREY >> 4).astype(np.uint8)
COLORMAP = np.random.default_rng(1).integers(0, 65536, (3, 256), np.uint16)


def with_axes(axes, **options):
    return {"metadata": {"axes": axes}, **options}


# Name: (data, options of tifffile.imwrite, expected frames).
LAYOUTS = {
    "plain pages": (GREY, {"metadata": None}, GREY),
    "shaped": (GREY, {}, GREY),
    "one page": (GREY[0], {}, GREY[:1]),
    "big-endian BigTIFF": (GREY, {"byteorder": ">", "bigtiff": True}, GREY),
    "tiled LZW": (GREY, {"tile": (16, 16), "compression": "lzw"}, GREY),
    "float": (GREY / np.float32(7), {}, GREY / np.float32(7)),
    "ImageJ, one header": (GREY, with_axes("TYX", imagej=True, truncate=True), GREY),
    "ImageJ slices": (GREY, with_axes("ZYX", imagej=True), GREY),
    "ImageJ, unnamed axis": (GREY, {"imagej": True}, GREY),
    "ImageJ composite image": (RGB[0], with_axes("CYX", imagej=True), BGR[:1]),
    "ImageJ channels": (RGB[:, :2], with_axes("TCYX", imagej=True), TWO_CHANNEL_BGR),
    "ImageJ hyperstack": (
        DATA[:, :, :3],
        with_axes("TZCYX", imagej=True, truncate=True),
        np.moveaxis(DATA[:, :, 2::-1].max(axis=1), 1, -1),
    ),
    "OME channels": (RGB, with_axes("TCYX", ome=True, photometric="minisblack"), BGR),
    "OME, channels first": (
        RGB.swapaxes(0, 1)[:2],
        with_axes("CTYX", ome=True, compression="zlib"),
        TWO_CHANNEL_BGR,
    ),
    "five channels": (
        DATA[:, 0],
        with_axes("TCYX", ome=True),
        np.stack([DATA[:, 0, first::3].max(axis=1) for first in (2, 1, 0)], axis=-1),
    ),
    "interleaved RGB": (BGR[..., ::-1], {"photometric": "rgb"}, BGR),
    "planar RGB": (RGB, {"photometric": "rgb", "planarconfig": "separate"}, BGR),
    "RGBA": (np.concatenate([BGR[..., ::-1], OPAQUE[..., None]], -1), {"photometric": "rgb"}, BGR),
    "grey and alpha": (
        np.stack([GREY, OPAQUE], axis=-1),
        {"photometric": "minisblack", "extrasamples": ["unassalpha"]},
        GREY,
    ),
    "planar grey and alpha": (
        np.stack([GREY, OPAQUE], axis=1),
        {"photometric": "minisblack", "planarconfig": "separate", "extrasamples": ["assocalpha"]},
        GREY,
    ),
    "min-is-white": (BYTES, {"photometric": "miniswhite"}, 255 - BYTES),
    "palette": (BYTES, {"colormap": COLORMAP}, COLORMAP.T[BYTES][..., ::-1]),
    "CMYK": (
        np.concatenate([~BGR[..., ::-1], ~OPAQUE[..., None]], -1),
        {"photometric": "separated"},
        BGR,
    ),
    "rotated": (GREY, {"extratags": [(274, "H", 1, 6, False)]}, np.rot90(GREY, -1, (1, 2))),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stack.tif"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_one_frame_per_time_point(path, layout):
    data, options, expected = LAYOUTS[layout]
    tifffile.imwrite(path, data, **options)
    video = Video(path)
    assert video.frame_count == len(expected)
    np.testing.assert_array_equal(np.array(list(video)), expected, strict=True)


@pytest.mark.parametrize("metadata", [{}, None])
def test_appended_pages_are_one_recording_without_the_thumbnail(path, metadata):
    tifffile.imwrite(path, BYTES[0, ::4, ::4], subfiletype=1, metadata=metadata)
    for index, image in enumerate(GREY):
        compression = "zlib" if index % 2 else None
        tifffile.imwrite(path, image, append=True, metadata=metadata, compression=compression)
    np.testing.assert_array_equal(list(Video(path)), GREY)


def test_stage_positions_are_not_concatenated(path):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for position in range(2):
            writer.write(DATA[:, position, 0], metadata={"axes": "TYX"})
    with pytest.warns(UserWarning, match="2 recordings: only the first"):
        np.testing.assert_array_equal(list(Video(path)), GREY)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA[:, 0], {}, r"time axis is ambiguous.*\(6, 5\)"),
        (GREY, {"volumetric": True}, "ImageDepth must be 1, got 6"),
    ],
)
def test_an_ambiguous_time_axis_is_rejected(path, data, options, message):
    tifffile.imwrite(path, data, **options)
    with pytest.raises(ValueError, match=message):
        Video(path)


@pytest.mark.parametrize(
    ("options", "metadata"),
    [
        ({"imagej": True}, {"finterval": 0.25}),
        ({"imagej": True}, {"fps": 4}),
        ({"ome": True}, {"TimeIncrement": 250, "TimeIncrementUnit": "ms"}),
    ],
)
def test_the_frame_interval_sets_the_timing(path, options, metadata):
    tifffile.imwrite(path, GREY, metadata={"axes": "TYX", **metadata}, **options)
    assert [frame.time for frame in Video(path).read_frames()] == pytest.approx(np.arange(6) / 4)


@pytest.mark.parametrize("options", [{"metadata": None}, {}, with_axes("TYX", ome=True)])
def test_a_damaged_page_is_skipped_under_its_number(path, options):
    tifffile.imwrite(path, GREY, compression="zlib", **options)
    with tifffile.TiffFile(path) as file:
        zero_bytes(path, file.pages[2].dataoffsets[0], 100)
    with pytest.warns(DamagedVideoWarning, match="frame 2: missing or not decodable"):
        frames = list(Video(path).read_frames())
    assert [frame.index for frame in frames] == [0, 1, 3, 4, 5]
    np.testing.assert_array_equal(frames[2].image, GREY[3])


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (GREY, {}, GREY),
        (GREY, {"compression": "zlib"}, GREY),
        (GREY, {"compression": "zlib", "metadata": None}, GREY),
        (GREY, with_axes("TYX", imagej=True, truncate=True), GREY),
        (RGB[:, :2], with_axes("TCYX", imagej=True), TWO_CHANNEL_BGR),
    ],
)
def test_a_truncated_stack_gives_its_complete_frames(path, data, options, expected):
    tifffile.imwrite(path, data, **options)
    truncate_file(path, path.stat().st_size * 7 // 12)
    with pytest.warns(DamagedVideoWarning, match="ends after frame 2|frames? 3.*: missing"):
        np.testing.assert_array_equal(list(Video(path)), expected[:3])


def test_a_zeroed_page_header_is_reported(path):
    tifffile.imwrite(path, GREY, compression="zlib", metadata=None)
    with tifffile.TiffFile(path) as file:
        zero_bytes(path, file.pages[3].offset + 14, 512)
    with pytest.warns(DamagedVideoWarning, match="ends after frame 2|frame 3: missing") as caught:
        np.testing.assert_array_equal(list(Video(path)), GREY[:3])
    assert "truncated or damaged" in str(caught[-1].message)


@pytest.mark.parametrize("content", [b"", b"some words\n" * 500, b"II*\0\0\0\0\0"])
def test_an_unreadable_file_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"stack\.tif: not a readable TIFF"):
        Video(path)


@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_a_stack_with_another_suffix_gives_every_frame(tmp_path, options):
    stack = np.arange(5 * 6 * 7, dtype=np.uint16).reshape(5, 6, 7)
    tifffile.imwrite(tmp_path / "stack.tf2", stack, **options)
    np.testing.assert_array_equal(list(Video(tmp_path / "stack.tf2")), stack)
