"""Read the time points of a TIFF stack with tifffile."""

import math
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from orthofuse.io.video.frame import DEFAULT_FPS, Frame, Orientation

TIFF_SUFFIXES = frozenset({".btf", ".lsm", ".stk", ".tf8", ".tif", ".tiff"})

# The first bytes of TIFF and BigTIFF, in each byte order.
_SIGNATURES = {b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"}
# tifffile and its codecs raise unrelated exception types for damaged data.
_DECODING_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    MemoryError,  # From a damaged image size.
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)
# Size above which a channel axis that is the only axis of a stack is read as time. Writers label
# an unnamed axis as channels, and composite images rarely have more.
_MAX_CHANNEL_COUNT = 4
_SECONDS_PER_UNIT = {"millisecond": 1e-3, "second": 1, "minute": 60, "hour": 3600}
# By the value of the Orientation tag, in TIFF 6.0, section 8.
_ORIENTATIONS = {
    2: Orientation(False, True, False),
    3: Orientation(False, True, True),
    4: Orientation(False, False, True),
    5: Orientation(True, False, False),
    6: Orientation(True, True, False),
    7: Orientation(True, True, True),
    8: Orientation(True, False, True),
}

type _PageReader = Callable[[int], tuple[NDArray[Any], TiffPage]]


@dataclass(frozen=True)
class _Stack:
    """Pages arranged by time point.

    Attributes
    ----------
    page_indices : ndarray of shape (time points, slices, channels)
    read_page : callable
        Returns the pixels of the page with a given index, and the page that describes them.
    """

    page_indices: NDArray[np.intp]
    read_page: _PageReader

    def read_image(self, time_index: int) -> NDArray[Any] | None:
        """Return the maximum projection of a time point, or None if it cannot be decoded."""
        try:
            channels: list[NDArray[Any]] = []
            for slice_indices in self.page_indices[time_index].T.tolist():
                projection = _convert_page(*self.read_page(slice_indices[0]))
                for index in slice_indices[1:]:
                    projection = np.maximum(projection, _convert_page(*self.read_page(index)))
                channels.extend(projection)
        except _DECODING_ERRORS:
            return None
        if len(channels) == 1:
            return np.ascontiguousarray(channels[0])
        # Channels are red, green and blue in turn, as in ImageJ's composite images.
        image = np.stack([np.zeros_like(channels[0])] * 3, axis=-1)
        for colour in range(min(3, len(channels))):
            image[..., 2 - colour] = np.max(channels[colour::3], axis=0)
        return image


class TiffSource:
    """The `FrameSource` of a multi-page TIFF, an ImageJ stack or hyperstack, or an OME-TIFF."""

    def __init__(self, path: Path) -> None:
        self.files, self.fps = [path], DEFAULT_FPS
        with _open_tiff(path) as file:
            self.frame_count = sum(len(stack.page_indices) for stack in _find_stacks(file, path))
            self.is_truncated = _has_broken_page_chain(file)
            series = _find_series(file)
            if series and series[0].is_multifile:
                linked = {Path(page.parent.filehandle.path) for page in series[0] if page}
                self.files += sorted(linked - {path.resolve()})
            if series and (interval := series[0].coord_scales.get("T", 0)) > 0:
                unit = _SECONDS_PER_UNIT.get(series[0].coord_units.get("T", ""))
                self.fps = 1 / (interval * unit) if unit else DEFAULT_FPS
            if len(series) > 1 and _are_separate_recordings(series):
                message = f"{path} holds {len(series)} recordings: only the first is read"
                warnings.warn(message, stacklevel=3)

    def read_frames(self) -> Iterator[Frame]:
        with _open_tiff(self.files[0]) as file:
            images = (
                stack.read_image(time_index)
                for stack in _find_stacks(file, self.files[0])
                for time_index in range(len(stack.page_indices))
            )
            for index, image in enumerate(images):
                if image is not None:
                    yield Frame(index, index / self.fps, image)


def is_tiff_file(path: Path) -> bool:
    """Return whether `path` has a TIFF suffix or signature. FFmpeg would read only one page."""
    with path.open("rb") as file:
        return path.suffix.lower() in TIFF_SUFFIXES or file.read(4) in _SIGNATURES


def read_tiff_image(path: Path) -> NDArray[Any] | None:
    """Return the one time point in a TIFF file, or None if it cannot be decoded.

    Raises
    ------
    ValueError
        If the file holds several time points.
    """
    try:
        file = TiffFile(path)
    except _DECODING_ERRORS:
        return None
    with file:
        if not file.pages:
            return None
        # The OME metadata of a single page can link every other file of the sequence.
        file.is_ome = file.is_ome and file.pages.is_multipage
        stacks = _find_stacks(file, path, time_axes="TIQ")
        if (count := sum(len(stack.page_indices) for stack in stacks)) > 1:
            raise ValueError(
                f"{path} holds {count} frames, but each image in a directory must hold one: "
                "pass the path of the stack itself"
            )
        return stacks[0].read_image(0) if count else None


@contextmanager
def _open_tiff(path: Path) -> Iterator[TiffFile]:
    try:
        file = TiffFile(path)
    except PermissionError:
        raise
    except _DECODING_ERRORS as error:
        raise ValueError(f"{path}: not a readable TIFF stack: {error}") from None
    with file:
        if not file.pages:
            raise ValueError(f"{path}: not a readable TIFF stack: it has no pages")
        yield file


def _has_broken_page_chain(file: TiffFile) -> bool:
    """Return whether the last page found links to another one, or has a zeroed last tag."""
    tag_size, link_size = file.tiff.tagsize, file.tiff.offsetsize
    file.filehandle.seek(max(0, (file.pages.next_page_offset or 0) - tag_size))
    last_tag, link = file.filehandle.read(tag_size), file.filehandle.read(link_size)
    return link != bytes(link_size) or not any(last_tag)


def _find_series(file: TiffFile) -> list[TiffPageSeries]:
    """Return the series that metadata describe, without thumbnails, or [] for plain pages."""
    with suppress(*_DECODING_ERRORS):
        described = [series for series in file.series if series.kind not in ("generic", "uniform")]
        # Without the last pages, tifffile can reduce a series to its first page.
        if _has_broken_page_chain(file) and sum(map(len, described)) < len(file.pages):
            return []
        size = max((series.keyframe.size for series in described), default=0)
        return [series for series in described if series.keyframe.size == size]
    return []


def _are_separate_recordings(series: list[TiffPageSeries]) -> bool:
    """Distinguish stage positions from the series that appending to a file creates."""
    return series[0].kind != "shaped" and series[0].sizes.get("T", 1) > 1


def _find_stacks(file: TiffFile, path: Path, time_axes: str = "TIQZC") -> list[_Stack]:
    """Return consecutive parts of the recording. `time_axes` may be time, in order of priority."""
    if (depth := file.pages.first.imagedepth) > 1:
        raise ValueError(f"{path}: ImageDepth must be 1, got {depth}: save one page per image")
    if series := _find_series(file):
        if _are_separate_recordings(series):
            series = series[:1]
        return [
            _Stack(_arrange_pages(_list_page_axes(s), time_axes, path), _create_reader(s))
            for s in series
        ]

    # tifffile discards the ImageJ metadata of a truncated file, whose first frames are intact.
    metadata = {k: v for k, v in (file.imagej_metadata or {}).items() if isinstance(v, int)}
    keys = {"T": "frames", "Z": "slices", "C": "channels"}
    axes = [(code, metadata.get(key, 1)) for code, key in keys.items()]
    if math.prod(size for _, size in axes) <= 1:
        axes = [("I", metadata.get("images", 1))]
    first_page = file.pages.first
    file.pages.useframes = False
    if math.prod(size for _, size in axes) > 1:
        page_indices = _arrange_pages(axes, time_axes, path)
        if first_page.is_final and not file.pages.is_multipage:
            return [_Stack(page_indices, _create_raw_reader(first_page))]
    else:
        indices = [i for i in range(len(file.pages)) if not _is_thumbnail(file, i)]
        page_indices = np.reshape(indices, (-1, 1, 1))

    def read_page(index: int) -> tuple[NDArray[Any], TiffPage]:
        page = file.pages[index].aspage()
        return page.asarray(), page

    return [_Stack(page_indices, read_page)]


def _is_thumbnail(file: TiffFile, index: int) -> bool:
    with suppress(*_DECODING_ERRORS):
        page = file.pages[index].aspage()
        return page.is_reduced or page.is_mask
    return False


def _list_page_axes(series: TiffPageSeries) -> list[tuple[str, int]]:
    """Return the code and size of each axis along which `series` has several pages."""
    axes = list(zip(series.axes, series.shape, strict=True))
    while math.prod(size for _, size in axes) * series.keyframe.size > series.size:
        axes.pop()
    return axes


def _arrange_pages(axes: list[tuple[str, int]], time_axes: str, path: Path) -> NDArray[np.intp]:
    """Return page indices of shape (time points, slices, channels)."""
    axes = [(code, size) for code, size in axes if size > 1]
    codes, sizes = "".join(code for code, _ in axes), [size for _, size in axes]
    time_code = next((code for code in time_axes if code in codes), "")
    if time_code == "C" and sizes[codes.index("C")] <= _MAX_CHANNEL_COUNT:
        time_code = ""
    roles = codes.replace(time_code, "T", 1) if time_code else codes
    if len(set(roles)) < len(roles) or not set(roles) <= set("TZC"):
        raise ValueError(
            f"{path}: the time axis is ambiguous: the pages have axes {codes!r} of sizes "
            f"{tuple(sizes)}. Save the stack with axes T, Z and C only"
        )
    absent = [role for role in "TZC" if role not in roles]
    indices = np.arange(math.prod(sizes)).reshape(sizes + [1] * len(absent))
    return indices.transpose([[*roles, *absent].index(role) for role in "TZC"])


def _create_reader(series: TiffPageSeries) -> _PageReader:
    if series.dataoffset is not None and not series.is_multifile:
        return _create_raw_reader(series.keyframe)

    def read_page(index: int) -> tuple[NDArray[Any], TiffPage]:
        if (page := series[index]) is None:
            raise IndexError(f"page {index} is missing")
        return page.asarray(), series.keyframe

    return read_page


def _create_raw_reader(first_page: TiffPage) -> _PageReader:
    """Read contiguous pixels, for which ImageJ writes no further page headers above 4 GB."""
    file = first_page.parent

    def read_page(index: int) -> tuple[NDArray[Any], TiffPage]:
        dtype = np.dtype(first_page.dtype).newbyteorder(file.byteorder)
        offset = first_page.dataoffsets[0] + index * first_page.nbytes
        return file.filehandle.read_array(dtype, first_page.size, offset), first_page

    return read_page


def _convert_page(pixels: NDArray[Any], page: TiffPage) -> NDArray[Any]:
    """Return a page as displayed, without alpha, with shape (channels, height, width)."""
    # The normalised shape is (planar samples, depth, height, width, interleaved samples).
    samples = np.moveaxis(pixels.reshape(page.shaped), 4, 0)
    planes = samples.reshape(-1, page.imagelength, page.imagewidth)
    alpha_count = sum(sample != EXTRASAMPLE.UNSPECIFIED for sample in page.extrasamples)
    planes = planes[: len(planes) - alpha_count]
    match page.photometric:
        case PHOTOMETRIC.RGB:
            planes = planes[:3]
        case PHOTOMETRIC.PALETTE if page.colormap is not None:
            planes = page.colormap[:, planes[0]]
        case PHOTOMETRIC.MINISWHITE if planes.dtype.kind in "bu":
            planes = ~planes
        case PHOTOMETRIC.SEPARATED if planes.dtype.kind == "u" and len(planes) == 4:
            planes = (~planes[:3] * (~planes[3] / np.iinfo(planes.dtype).max)).astype(planes.dtype)
    orientation = _ORIENTATIONS.get(page.tags.valueof("Orientation"), Orientation())
    return np.array([orientation.transform_image(plane) for plane in planes])
