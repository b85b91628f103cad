"""`Video`: selects the source for a path, and reports the frames that it cannot deliver."""

import warnings
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from orthofuse._files import StrPath
from orthofuse.io.video.container import ContainerSource
from orthofuse.io.video.frame import Frame, FrameSource
from orthofuse.io.video.sequence import SequenceSource
from orthofuse.io.video.tiff import TiffSource, is_tiff_file


class DamagedVideoWarning(UserWarning):
    """Frames are missing, cannot be decoded, or depend on damaged data."""


class TruncatedVideoWarning(DamagedVideoWarning):
    """A file ends before the length that it declares."""


class Video:
    """The frames of a video file, a TIFF stack or a directory of images, read one at a time.

    Iteration yields grey or BGR arrays at the bit depth of the source, from the first frame each
    time. It omits frames that cannot be decoded, so use `read_frames` to get frame numbers.

    Parameters
    ----------
    path : path-like
        A directory may hold its images in the subdirectory ``img``, as in OTB's layout.

    Attributes
    ----------
    path : Path
    files : list of Path
        Every file that frames are read from.
    fps : float
        The mean number of frames per second, or 30 if the source stores no timing.
    frame_count : int
        The number of frames in the recording, including those that cannot be decoded. Before
        decoding, it is an upper bound for a video that stores fields or hidden frames as packets.

    Raises
    ------
    FileNotFoundError
        If `path` does not exist.
    ValueError
        If `path` holds no frames, several image sequences, or a stack with an ambiguous time axis.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self._source: FrameSource
        if not self.path.exists():
            raise FileNotFoundError(f"{self.path}: no such video or directory")
        if self.path.is_dir():
            self._source = SequenceSource(self.path)
        elif is_tiff_file(self.path):
            self._source = TiffSource(self.path)
        else:
            self._source = ContainerSource(self.path)
        self.files, self.fps = self._source.files, self._source.fps

    @property
    def frame_count(self) -> int:
        """The number of frames in the recording, including those that cannot be decoded."""
        return self._source.frame_count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (frame.image for frame in self.read_frames())

    def read_frames(self) -> Iterator[Frame]:
        """Yield each frame that can be decoded, with its number and time.

        Raises
        ------
        ValueError
            If no frame can be decoded.

        Warns
        -----
        DamagedVideoWarning
            Once for each run of skipped frames, and once for each run of concealed frames.
        TruncatedVideoWarning
            After the last frame of a file that ends before its declared length.
        """
        next_index = 0
        for is_concealed, run in groupby(self._source.read_frames(), lambda f: f.is_concealed):
            first_index = None
            for frame in run:
                self._warn_skipped(next_index, frame.index)
                first_index = frame.index if first_index is None else first_index
                next_index = frame.index + 1
                yield frame
            if is_concealed and first_index is not None:
                warnings.warn(
                    f"{self.describe_frames(first_index, next_index)}: decoded from damaged data, "
                    "so the pixels may be wrong",
                    DamagedVideoWarning,
                    stacklevel=2,
                )
        if next_index == 0:
            raise ValueError(f"{self.path}: no frame can be decoded")
        self._warn_skipped(next_index, self.frame_count)
        if self._source.is_truncated:
            warnings.warn(
                f"{self.path} is truncated or damaged: it ends after frame {next_index - 1}, "
                "before the length that it declares",
                TruncatedVideoWarning,
                stacklevel=2,
            )

    def describe_frames(self, start: int, stop: int) -> str:
        """Describe a range of frames for a message.

        Parameters
        ----------
        start, stop : int
            Frame numbers from 0. `stop` is excluded.

        Returns
        -------
        str
            The path and the frame numbers. For one image of a directory, the path is the image's.
        """
        if stop > start + 1:
            return f"{self.path}, frames {start} to {stop - 1}"
        if isinstance(self._source, SequenceSource):
            return f"{self._source.frame_files.get(start, self.path)}, frame {start}"
        return f"{self.path}, frame {start}"

    def _warn_skipped(self, start: int, stop: int) -> None:
        if start < stop:
            message = f"{self.describe_frames(start, stop)}: missing or not decodable, skipped"
            warnings.warn(message, DamagedVideoWarning, stacklevel=3)
