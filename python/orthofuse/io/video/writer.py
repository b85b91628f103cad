"""Encode frames to a video file that is replaced atomically."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Self

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from orthofuse._files import StrPath, write_atomically

VIDEO_SUFFIXES = frozenset({".avi", ".mkv", ".mov", ".mp4"})

# Clock ticks per mean frame interval, which keeps a variable frame rate to 0.05% of a frame.
_TICKS_PER_FRAME = 1000
# Frames per second. It represents 120000/1001 exactly, and keeps the clock rate within 32 bits.
_MAX_FPS = 120_000
# A CRF of 18 keeps one-pixel lines sharp. B-frames would distort the duration of variable-rate MP4.
_H264_OPTIONS = {"crf": "18", "preset": "veryfast", "bf": "0", "colorspace": "smpte170m"}
_MJPEG_OPTIONS = {"qmin": "2", "qmax": "2"}


class VideoWriter:
    """A context manager that writes H.264 to .mp4, .mov or .mkv, or Motion JPEG to .avi.

    The file appears when the block ends normally or by KeyboardInterrupt, provided that a frame
    was written. After any other exception, an existing file at `path` is unchanged.

    Parameters
    ----------
    path : path-like
    fps : float
        The mean number of frames per second.

    Raises
    ------
    ValueError
        If `path` has another suffix, or `fps` is not positive and finite.
    OSError
        From entering the block, `write` or leaving the block, if the file cannot be written.
    """

    def __init__(self, path: StrPath, fps: float) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in VIDEO_SUFFIXES:
            suffixes = ", ".join(sorted(VIDEO_SUFFIXES))
            raise ValueError(f"{path}: the name of a video must end in one of {suffixes}")
        if not 0 < fps < np.inf:
            raise ValueError(f"fps must be positive and finite, got {fps}")
        if self._path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        self._is_avi = self._path.suffix.lower() == ".avi"
        self._interval = Fraction(1 / min(fps, _MAX_FPS)).limit_denominator(_MAX_FPS)
        # AVI stores an empty chunk for every tick without a frame.
        self._ticks_per_frame = 1 if self._is_avi else _TICKS_PER_FRAME
        self._time_base = self._interval / self._ticks_per_frame
        self._last_pts = -self._ticks_per_frame
        self._container: OutputContainer | None = None

    def __enter__(self) -> Self:
        self._output = ExitStack()
        self._temporary_path = self._output.enter_context(write_atomically(self._path))
        # Signal handlers run on the main thread, so they cannot interrupt this thread between
        # encoding a packet and writing it.
        self._executor = ThreadPoolExecutor(1)
        return self

    def write(self, image: NDArray[np.uint8], time: float | None = None) -> None:
        """Append a frame.

        Parameters
        ----------
        image : ndarray of uint8, of shape (height, width, 3)
            BGR pixels. An odd width or height is padded by one pixel, as 4:2:0 chroma requires.
        time : float, optional
            Seconds after the first frame. The default is one frame interval after the last frame.
        """
        padding = [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)]
        frame = av.VideoFrame.from_ndarray(np.pad(image, padding, mode="edge"), format="bgr24")
        if time is None:
            self._last_pts += self._ticks_per_frame
        else:
            self._last_pts = max(round(time / self._time_base), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, self._time_base
        self._executor.submit(self._encode_frame, frame).result()

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._executor:
            self._executor.submit(self._close_file, error).result()

    def _open_container(self, width: int, height: int) -> OutputContainer:
        container = av.open(self._temporary_path, "w")
        codec, options = ("mjpeg", _MJPEG_OPTIONS) if self._is_avi else ("libx264", _H264_OPTIONS)
        stream = container.add_stream(codec, 1 / self._interval, options)
        assert isinstance(stream, av.VideoStream)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = width, height, "yuv420p"
        stream.cctx.color_range = ColorRange.JPEG if self._is_avi else ColorRange.MPEG
        stream.cctx.time_base = self._time_base
        return container

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        """Encode and write `frame`. None flushes the encoder and writes the trailer."""
        try:
            if frame is not None:
                self._container = self._container or self._open_container(frame.width, frame.height)
                color_range = self._container.streams.video[0].cctx.color_range
                frame = frame.reformat(format="yuv420p", dst_color_range=color_range)
            assert self._container is not None
            for packet in self._container.streams.video[0].encode(frame):
                packet.duration = self._ticks_per_frame
                self._container.mux(packet)
            if frame is None:
                self._container.close()
        except av.FFmpegError as error:
            message = f"cannot write the video: {error.strerror}"
            raise OSError(error.errno, message, str(self._path)) from None

    def _close_file(self, error: BaseException | None) -> None:
        """Finalise the file and move it to its path, or else delete it."""
        with suppress(_DiscardedOutputError), self._output:
            try:
                if self._container is None or not isinstance(error, KeyboardInterrupt | None):
                    raise _DiscardedOutputError
                self._encode_frame(None)
            finally:
                if self._container is not None:
                    with suppress(av.FFmpegError):
                        self._container.close()


class _DiscardedOutputError(Exception):
    """Raised inside `write_atomically`, so that it deletes the temporary file."""
