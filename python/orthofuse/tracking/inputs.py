"""Validation and normalisation of the frames and boxes that every tracker accepts."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

type Image = NDArray[Any]

NOT_INITIALISED_MESSAGE = "call init with a first frame before update"

# Ratio of a frame's intensity range to the range near the target, above which the excess counts
# as outliers. Normalising by a wider range would put the target's contrast below the noise floors.
_MAX_RANGE_RATIO = 4


class Box(NamedTuple):
    """A rectangle in pixels. The top-left pixel covers 0 to 1, as in OpenCV's rectangles.

    Attributes
    ----------
    x, y : float
        The top-left corner.
    width, height : float
    """

    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> tuple[float, float]:
        """The centre (x, y), in coordinates where the centre of the top-left pixel is (0, 0)."""
        return self.x + (self.width - 1) / 2, self.y + (self.height - 1) / 2

    @classmethod
    def from_centre(cls, centre: ArrayLike, size: ArrayLike) -> Box:
        """Return the box with the given `centre` (x, y) and `size` (width, height)."""
        (x, y), (width, height) = np.asarray(centre).tolist(), np.asarray(size).tolist()
        return cls(x - (width - 1) / 2, y - (height - 1) / 2, width, height)


class FrameFormat:
    """The size, pixel type and intensity range of the first frame, which later frames must share.

    Intensities are normalised by the first frame's range, so 12-bit data in 16-bit words, and
    floats up to 1 or up to 255, give the same results.

    Parameters
    ----------
    first_frame : (height, width) or (height, width, channels) array_like
        Grey, grey and alpha, BGR or BGRA, of any integer or float type.
    target : (n, 2 corners, 2) array_like, optional
        Rectangles in pixels. If a hot pixel, a light source or a no-data value widens the range
        of a frame deeper than 8 bits, the range near these rectangles is used instead.

    Attributes
    ----------
    size : tuple of int
        Width and height in pixels.

    Raises
    ------
    ValueError
        If `first_frame` has another shape or type, or is not finite.
    """

    def __init__(self, first_frame: ArrayLike, target: ArrayLike | None = None) -> None:
        image = _convert_frame(first_frame)
        self.size = (image.shape[1], image.shape[0])
        self._dtype = np.asarray(first_frame).dtype
        self._pixel_type = _get_pixel_type(first_frame, image)
        self._is_grey = image.ndim == 2
        minimum, maximum = float(image.min()), float(image.max())
        self._has_outliers = False
        if target is not None and image.dtype != np.uint8:
            low, high = _compute_local_range(image, np.asarray(target, dtype=float))
            if 0 < _MAX_RANGE_RATIO * (high - low) < maximum - minimum:
                minimum, maximum, self._has_outliers = low, high, True
        self._black_level = minimum
        self._gain = 1 / (maximum - minimum) if maximum > minimum else 1.0

    def check_frame(self, frame: ArrayLike) -> Image:
        """Return `frame` as grey or BGR of type uint8, uint16 or float32. It may share memory.

        Raises
        ------
        ValueError
            If `frame` is invalid, or differs from the first frame in size or pixel type.
        """
        image = _convert_frame(frame)
        if image.shape[1::-1] != self.size:
            raise ValueError(
                f"frame must have the first frame's size, {self.size[0]}x{self.size[1]} pixels, "
                f"got {image.shape[1]}x{image.shape[0]}"
            )
        if _get_pixel_type(frame, image) != self._pixel_type:
            raise ValueError(
                f"frame must have the first frame's pixel type, {self._dtype}, "
                f"got {np.asarray(frame).dtype}"
            )
        return to_grey(image) if self._is_grey else image

    def normalise_intensity(self, image: Image) -> NDArray[np.float32]:
        """Rescale a checked frame, or a part of one, so that the first frame spans 0 to 1."""
        intensities = image.astype(np.float32)
        intensities -= self._black_level
        intensities *= self._gain
        if self._has_outliers:
            np.clip(intensities, -0.5, 2, out=intensities)
        return intensities


def to_grey(image: Image) -> Image:
    """Return the (height, width) luma of a checked frame, in the frame's type."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def check_box(box: ArrayLike, frame_size: tuple[int, int]) -> Box:
    """Convert (x, y, width, height) in pixels to a `Box`.

    Raises
    ------
    ValueError
        If `box` is not four finite numbers, is empty, or lies outside a frame of `frame_size`.
    """
    try:
        x, y, width, height = np.asarray(box, dtype=float).reshape(4).tolist()
    except TypeError, ValueError:
        raise ValueError(f"box must be four numbers (x, y, width, height), got {box!r}") from None
    received = f"got ({x:g}, {y:g}, {width:g}, {height:g})"
    if not np.isfinite([x, y, width, height]).all():
        raise ValueError(f"box must be finite, {received}")
    if width <= 0 or height <= 0:
        raise ValueError(f"box is empty: its width and height must be positive, {received}")
    if x >= frame_size[0] or y >= frame_size[1] or x + width <= 0 or y + height <= 0:
        raise ValueError(
            f"box must not lie outside the {frame_size[0]}x{frame_size[1]} frame, {received}"
        )
    return Box(x, y, width, height)


def _compute_local_range(image: Image, rectangles: NDArray[np.float64]) -> tuple[float, float]:
    """Return the intensity range near `rectangles`.

    An isolated pixel counts only inside a rectangle, where it may be a marker.
    """
    rectangles = rectangles[np.isfinite(rectangles).all(axis=(1, 2))]
    last_pixel = np.subtract(image.shape[1::-1], 1)

    def crop_image(corners: NDArray[np.float64]) -> Image:
        (left, top), (right, bottom) = np.clip(corners, 0, last_pixel).astype(int)
        return image[top : bottom + 1, left : right + 1]

    low, high = rectangles.min(axis=(0, 1)), rectangles.max(axis=(0, 1))
    margin = max((high - low).max() / 2, 8)
    crops = [cv2.medianBlur(crop_image(np.array([low - margin, high + margin])), 3)]
    crops += map(crop_image, rectangles)
    return float(min(map(np.min, crops))), float(max(map(np.max, crops)))


def _get_pixel_type(frame: ArrayLike, image: Image) -> tuple[object, bool]:
    """Distinguish float frames from wide integer frames, which are also converted to float32."""
    return image.dtype, np.asarray(frame).dtype.kind == "f"


def _convert_frame(frame: ArrayLike) -> Image:
    if frame is None:
        raise ValueError("frame is None: the video has ended, or the image could not be read")
    image = np.asarray(frame)
    if image.dtype.kind not in "buif":
        raise ValueError(f"frame must be an array of integers or floats, got {image.dtype}")
    if image.size == 0 or image.ndim not in (2, 3) or (image.ndim == 3 and image.shape[2] > 4):
        raise ValueError(
            "frame must have shape (height, width) or (height, width, 1 to 4 channels), "
            f"got {image.shape}"
        )
    if image.dtype not in (np.uint8, np.uint16):
        image = image.astype(np.float32, copy=False)
    if image.ndim == 3 and image.shape[2] < 3:
        image = image[..., 0]
    image = np.ascontiguousarray(image)
    if image.ndim == 3 and image.shape[2] == 4:
        image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
    if image.dtype == np.float32 and not np.isfinite(image).all():
        raise ValueError("frame must be finite, got NaN or infinite pixels")
    return image
