"""Encode test videos with PyAV, independently of `VideoWriter`, and damage them."""

from fractions import Fraction

import av
import cv2
import numpy as np

_TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8), (128, 96))
# Pixels along each side of one bit of the frame number: one macroblock, so that it survives coding.
_BIT_SIZE = 16


def render_numbered_image(number):
    """Return a moving 128x96 BGR texture whose top rows show `number` in 8 binary digits."""
    image = np.roll(_TEXTURE, 2 * number, axis=1)
    image[:_BIT_SIZE] = 255 * np.repeat(np.unpackbits(np.uint8([number])), _BIT_SIZE)[:, None]
    return image


def read_image_number(image):
    """Return the number that `render_numbered_image` drew."""
    bits = image[_BIT_SIZE // 2, _BIT_SIZE // 2 :: _BIT_SIZE, 1] > 127
    return int(np.packbits(bits)[0])


def encode_video(
    path,
    images=None,
    *,
    codec="libx264",
    pixel_format="yuv420p",
    image_format="bgr24",
    times_ms=None,
    audio_seconds=0,
    codec_options=None,
    container_options=None,
    display_rotation=None,
):
    """Write `images` (default: 60 numbered ones) at 25 frames/s or at `times_ms`; return `path`.

    Keyframes are 10 frames apart. `display_rotation` is (degrees anticlockwise, hflip, vflip).
    """
    if images is None:
        images = [render_numbered_image(number) for number in range(len(times_ms or range(60)))]
    time_base = Fraction(1, 1000 if times_ms else 25)
    defaults = {
        "libx264": {"sc_threshold": "0", "x264-params": "b-adapt=0"},
        "libx265": {"x265-params": "log-level=none:pools=none:scenecut=0", "preset": "ultrafast"},
        "mjpeg": {"color_range": "pc"},
    }
    options = {"g": "10", "threads": "1"} | defaults.get(codec, {}) | (codec_options or {})
    with av.open(path, "w", container_options=container_options) as container:
        video = container.add_stream(codec, 25, options)
        video.cctx.height, video.cctx.width = images[0].shape[:2]
        video.cctx.pix_fmt, video.cctx.time_base = pixel_format, time_base
        if display_rotation:
            video.set_display_rotation(*display_rotation)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for pts, image in zip(times_ms or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, format=image_format)
            frame.pts, frame.time_base = pts, time_base
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            silence = np.zeros((1, round(8000 * audio_seconds)), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, format="fltp", layout="mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return path


def list_packet_ranges(path):
    """Return the byte offset and size of each video packet, in decoding order."""
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def zero_bytes(path, offset, count):
    """Overwrite `count` bytes of the file at `path` with zeros, as an unreadable sector does."""
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(count))


def truncate_file(path, size):
    """Keep the first `size` bytes of the file at `path`."""
    path.write_bytes(path.read_bytes()[:size])
