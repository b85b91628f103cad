"""`Video` on video files: frame numbers, damage, timing and pixel formats."""

import os
import sys
import warnings

import av
import numpy as np
import pytest

from orthofuse.io.video import DamagedVideoWarning, TruncatedVideoWarning, Video
from tests.support.videos import (
    encode_video,
    list_packet_ranges,
    read_image_number,
    render_numbered_image,
    truncate_file,
    zero_bytes,
)

pytestmark = pytest.mark.filterwarnings("error")

FASTSTART = {"container_options": {"movflags": "faststart"}}
OPEN_GOP = {"codec_options": {"bf": "2"}}
ENCODINGS = {
    "mjpeg.avi": {"codec": "mjpeg"},
    "mjpeg.mov": {"codec": "mjpeg", **FASTSTART},
    "h264.avi": {},
    "h264.mkv": {},
    "h264.mp4": FASTSTART,
    "h264.ts": {},
    "hevc.mp4": {"codec": "libx265", **FASTSTART},
    "mpeg4.avi": {"codec": "mpeg4", **OPEN_GOP},
    "mpeg2.ts": {"codec": "mpeg2video", **OPEN_GOP},
    "ffv1.mkv": {"codec": "ffv1"},
    "vp9.webm": {"codec": "libvpx-vp9", "codec_options": {"deadline": "realtime"}},
}
VARIABLE_TIMES_MS = [*range(0, 1000, 40), *range(1000, 3000, 80)]
PAUSED_TIMES_MS = [*range(0, 1000, 40), *range(3000, 4000, 40)]


def read_damaged_video(path):
    """Return the frames and the warnings, after checking the number of each unconcealed frame."""
    with pytest.warns(DamagedVideoWarning, match=path.name) as caught:
        frames = list(Video(path).read_frames())
    intact = [frame for frame in frames if not frame.is_concealed]
    assert [frame.index for frame in intact] == [read_image_number(f.image) for f in intact]
    return frames, caught


def list_intact_indices(frames):
    return [frame.index for frame in frames if not frame.is_concealed]


@pytest.mark.parametrize("name", [*ENCODINGS, "raw.h264", "h264.flv"])
def test_an_intact_video_gives_every_frame(tmp_path, name):
    video = Video(encode_video(tmp_path / name, **ENCODINGS.get(name, {})))
    frames = list(video.read_frames())
    assert (video.frame_count, video.fps) == (60, 25)
    assert list_intact_indices(frames) == list(range(60))
    assert [read_image_number(image) for image in video] == list(range(60))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 25)


@pytest.mark.parametrize(
    ("name", "times_ms", "options"),
    [
        ("longer_audio.mkv", range(0, 2000, 40), {"audio_seconds": 3}),
        ("longer_audio.mp4", range(0, 2000, 40), {"audio_seconds": 3}),
        ("variable.mkv", VARIABLE_TIMES_MS, {}),
        ("variable.mp4", VARIABLE_TIMES_MS, {}),
        ("variable.ts", VARIABLE_TIMES_MS, {}),
        ("variable.avi", VARIABLE_TIMES_MS, {"codec": "mjpeg"}),
        ("paused.mkv", PAUSED_TIMES_MS, {"audio_seconds": 4}),
        ("paused.mp4", PAUSED_TIMES_MS, {"container_options": {"movflags": "frag_keyframe"}}),
        ("late_start.mkv", range(5000, 7000, 40), {}),
        ("live.webm", PAUSED_TIMES_MS, {"codec": "libvpx", "container_options": {"live": "1"}}),
    ],
)
def test_irregular_timing_is_not_damage(tmp_path, name, times_ms, options):
    video = Video(encode_video(tmp_path / name, times_ms=times_ms, **options))
    frames, expected_times = list(video.read_frames()), np.subtract(times_ms, times_ms[0]) / 1000
    assert list_intact_indices(frames) == list(range(50))
    assert [frame.time for frame in frames] == pytest.approx(expected_times)
    assert video.fps == pytest.approx(49 / expected_times[-1])


def test_frames_that_an_edit_list_discards_are_not_counted(tmp_path):
    video = Video(encode_video(tmp_path / "trimmed.mp4", times_ms=range(-200, 1800, 40)))
    numbers = [(frame.index, read_image_number(frame.image)) for frame in video.read_frames()]
    assert numbers == [(index, index + 5) for index in range(45)]


def test_concatenated_streams_are_numbered_consecutively(tmp_path):
    path = encode_video(tmp_path / "joined.ts")
    path.write_bytes(2 * path.read_bytes())
    with warnings.catch_warnings(action="ignore", category=DamagedVideoWarning):
        frames = list(Video(path).read_frames())
    assert [frame.index for frame in frames] == list(range(120))
    assert [read_image_number(frame.image) for frame in frames] == 2 * list(range(60))


def test_a_hidden_vp8_packet_is_not_a_frame(tmp_path):
    source = encode_video(tmp_path / "a.webm", codec="libvpx", times_ms=range(0, 800, 40))
    with av.open(source) as original, av.open(tmp_path / "b.webm", "w") as output:
        stream = output.add_stream_from_template(original.streams.video[0])
        for packet in original.demux():
            if packet.size:
                packet.stream = stream
                if packet.pts == 200:
                    hidden = av.Packet(bytes([bytes(packet)[0] & ~0x10]) + bytes(packet)[1:])
                    hidden.stream, hidden.time_base = stream, packet.time_base
                    hidden.pts = hidden.dts = 161
                    output.mux(hidden)
                output.mux(packet)
    video = Video(tmp_path / "b.webm")
    assert list_intact_indices(video.read_frames()) == list(range(20))
    assert video.frame_count == 20


@pytest.mark.parametrize("packet_index", [0, 25, 59])
@pytest.mark.parametrize("name", ["mjpeg.avi", "mjpeg.mov"])
def test_a_corrupt_intra_coded_packet_costs_one_frame(tmp_path, name, packet_index):
    path = encode_video(tmp_path / name, **ENCODINGS[name])
    zero_bytes(path, *list_packet_ranges(path)[packet_index])
    frames, caught = read_damaged_video(path)
    assert list_intact_indices(frames) == [index for index in range(60) if index != packet_index]
    assert [str(warning.message) for warning in caught] == [
        f"{path}, frame {packet_index}: missing or not decodable, skipped"
    ]


@pytest.mark.parametrize("packet_index", [20, 21, 25])
@pytest.mark.parametrize("damage", ["payload", "sector"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_damage_does_not_renumber_later_frames(tmp_path, name, damage, packet_index):
    path = encode_video(tmp_path / name, **ENCODINGS[name])
    offset, size = list_packet_ranges(path)[packet_index]
    if damage == "payload":
        # The offset of a Matroska packet is that of its 4-byte block header.
        zero_bytes(path, offset + 4 * name.endswith(("mkv", "webm")), size)
    else:
        zero_bytes(path, offset - 16, 512)
    frames, caught = read_damaged_video(path)
    assert {*range(10), *range(42, 60)} <= set(list_intact_indices(frames))
    assert TruncatedVideoWarning not in [warning.category for warning in caught]
    assert frames[-1].time == pytest.approx(59 / 25)


def test_frames_predicted_from_a_corrupt_packet_are_concealed_until_the_next_keyframe(tmp_path):
    path = encode_video(tmp_path / "a.mp4", codec_options={"bf": "0"})
    zero_bytes(path, *list_packet_ranges(path)[23])
    frames, caught = read_damaged_video(path)
    assert [frame.index for frame in frames] == [*range(23), *range(24, 60)]
    assert [frame.index for frame in frames if frame.is_concealed] == list(range(24, 30))
    assert "frames 24 to 29: decoded from damaged data" in str(caught[1].message)


@pytest.mark.parametrize(("name", "header_size"), [("ffv1.mkv", 4), ("mjpeg.avi", 8)])
def test_a_lost_first_packet_keeps_the_numbers(tmp_path, name, header_size):
    path = encode_video(tmp_path / name, **ENCODINGS[name])
    zero_bytes(path, list_packet_ranges(path)[0][0] - header_size, 512)
    frames, _ = read_damaged_video(path)
    assert 0 < frames[0].index < frames[-1].index == 59


@pytest.mark.parametrize("extra_bytes", [0, 10])
@pytest.mark.parametrize("name", [name for name in ENCODINGS if not name.endswith(".ts")])
def test_a_truncated_video_gives_its_frames_and_a_warning(tmp_path, name, extra_bytes):
    path = encode_video(tmp_path / name, **ENCODINGS[name])
    truncate_file(path, list_packet_ranges(path)[33][0] + extra_bytes)
    frames, caught = read_damaged_video(path)
    assert list_intact_indices(frames)[:28] == list(range(28))
    assert caught[-1].category is TruncatedVideoWarning


@pytest.mark.parametrize("packet_count", range(3, 7))
@pytest.mark.parametrize("name", ["h264.mkv", "h264.mp4", "h264.ts", "h264.flv", "mpeg2.ts"])
def test_a_video_cut_within_its_first_b_frames_keeps_the_numbers(tmp_path, name, packet_count):
    path = encode_video(tmp_path / name, **ENCODINGS.get(name, {}))
    truncate_file(path, list_packet_ranges(path)[packet_count][0])
    with warnings.catch_warnings(action="ignore", category=DamagedVideoWarning):
        frames = list(Video(path).read_frames())
    assert list_intact_indices(frames) == [
        read_image_number(frame.image) for frame in frames if not frame.is_concealed
    ]
    assert frames[0].index == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("h264.avi", {}),
        ("mpeg4.avi", ENCODINGS["mpeg4.avi"]),
        ("audio.ts", {"audio_seconds": 2.4}),
        ("hevc.ts", {"codec": "libx265"}),
        ("h264.nut", {}),
    ],
)
def test_no_damaged_sector_renumbers_the_last_frames(tmp_path, name, options):
    images = [render_numbered_image(number) for number in range(120)]
    path = encode_video(tmp_path / name, images, **options)
    content, ranges = path.read_bytes(), list_packet_ranges(path)
    for offset in range(ranges[0][0] + 2048, ranges[45][0], 1024):
        path.write_bytes(content)
        zero_bytes(path, offset, 4096)
        with pytest.warns(DamagedVideoWarning):
            frames = list(Video(path).read_frames())[-10:]
        assert list_intact_indices(frames) == [read_image_number(f.image) for f in frames]


@pytest.mark.parametrize("codec", ["flv", "libx264"])
def test_a_lost_first_flv_tag_keeps_the_numbers(tmp_path, codec):
    path = encode_video(tmp_path / "a.flv", codec=codec)
    zero_bytes(path, *list_packet_ranges(path)[0])
    frames, _ = read_damaged_video(path)
    assert frames[-1].index == 59


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_grey_video_keeps_its_values(tmp_path, bits):
    pixel_format, dtype = ("gray", np.uint8) if bits == 8 else (f"gray{bits}le", np.uint16)
    images = np.random.default_rng(0).integers(0, 2**bits, (6, 33, 47), dtype)
    images[:3] = 0
    formats = {"pixel_format": pixel_format, "image_format": pixel_format}
    path = encode_video(tmp_path / "a.mkv", images, codec="ffv1", **formats)
    np.testing.assert_array_equal(np.array(list(Video(path))), images, strict=True)


@pytest.mark.parametrize(
    ("pixel_format", "tolerance"), [("gbrp16le", 0), ("gbrp12le", 20), ("yuv420p10le", 100)]
)
def test_deep_colour_video_keeps_more_than_eight_bits(tmp_path, pixel_format, tolerance):
    ramp = np.arange(0, 2048, 8, np.uint16)[:, None] + np.uint16([10_000, 20_000, 30_000])
    image = np.tile(ramp, (16, 1, 1))
    formats = {"pixel_format": pixel_format, "image_format": "bgr48le"}
    (decoded,) = Video(encode_video(tmp_path / "a.mkv", [image], codec="ffv1", **formats))
    assert decoded.dtype == np.uint16
    assert len(np.unique(decoded[..., 1])) > 24  # 8 bits would give 8 or 9 levels.
    np.testing.assert_allclose(decoded, image, atol=tolerance, rtol=0.01 if tolerance else 0)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotation_metadata_is_applied(tmp_path, quarter_turns, is_mirrored):
    images = [render_numbered_image(3)]
    (stored,) = Video(encode_video(tmp_path / "a.mp4", images))
    rotation = 90 * quarter_turns, is_mirrored, False
    (displayed,) = Video(encode_video(tmp_path / "b.mp4", images, display_rotation=rotation))
    expected = np.rot90(stored, quarter_turns)
    np.testing.assert_array_equal(displayed, expected[:, ::-1] if is_mirrored else expected)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems restrict file names")
@pytest.mark.parametrize("stem", ["12:30:05", "pipe:0", "%03d", "-é b", os.fsdecode(b"caf\xe9")])
def test_a_name_is_never_a_protocol_or_a_pattern(tmp_path, monkeypatch, stem):
    monkeypatch.chdir(tmp_path)
    encode_video(tmp_path / "a.mp4", [render_numbered_image(7)]).rename(f"{stem}.mp4")
    assert [read_image_number(image) for image in Video(f"{stem}.mp4")] == [7]


@pytest.mark.parametrize("content", [b"", b"some words\n" * 500])
@pytest.mark.parametrize("name", ["clip.mp4", "notes.txt"])
def test_an_unreadable_file_is_rejected(tmp_path, name, content):
    with pytest.raises(FileNotFoundError, match="no such video"):
        Video(tmp_path / name)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: not a readable video"):
        Video(tmp_path / name)
