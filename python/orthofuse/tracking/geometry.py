"""Image points as complex numbers x + iy, so that a product rotates and scales, and resampling."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse._numeric.arrays import Mask, iter_slices
from orthofuse.tracking.inputs import Image

type Points = NDArray[np.complex128]
type Float32Array = NDArray[np.float32]

# Rows per call of cv2.remap, which rejects maps of 32,767 rows or more.
_MAX_REMAP_ROWS = 32_000
# Octaves added to a grid's scale when its pyramid level is chosen. Bilinear sampling then
# decimates by at most 1.6, which causes little aliasing.
_PYRAMID_LEVEL_BIAS = 0.35


def to_points(xy: ArrayLike) -> Points:
    """Convert (..., 2) coordinates to (...) points."""
    return np.array(xy, dtype=np.float64, order="C").view(np.complex128)[..., 0]


def to_xy(points: ArrayLike) -> NDArray[np.float64]:
    """Convert (...) points to (..., 2) coordinates."""
    return np.array(points, dtype=np.complex128, order="C")[..., None].view(np.float64)


def is_inside(points: Points, image_size: tuple[int, ...]) -> Mask:
    """Return which points lie on an image of `image_size` (width, height)."""
    x, y = points.real + 0.5, points.imag + 0.5
    return (x >= 0) & (x <= image_size[0]) & (y >= 0) & (y <= image_size[1])


@dataclass(frozen=True)
class SamplingGrid:
    """A rotated and scaled pixel grid in a frame.

    Attributes
    ----------
    centre : complex
        The grid's centre, in frame pixels.
    step : complex
        The displacement between horizontally adjacent grid pixels, in frame pixels.
    size : tuple of int
        The width and height, in grid pixels.
    stretch : float
        The distance between vertically adjacent grid pixels, relative to that of `step`.
    """

    centre: complex
    step: complex
    size: tuple[int, int]
    stretch: float = 1.0

    @classmethod
    def from_points(
        cls, points: Points, step: complex, margin: float, stretch: float = 1.0
    ) -> SamplingGrid:
        """Return the smallest grid that holds `points`, with `margin` grid pixels on each side."""
        local = to_xy(points / step) / [1, stretch]
        low, high = local.min(axis=0), local.max(axis=0)
        width, height = np.ceil(high - low + 2 * margin + 1).astype(int).tolist()
        return cls(complex(*(low + high) / 2 * [1, stretch]) * step, step, (width, height), stretch)

    @property
    def origin(self) -> complex:
        """The grid's top-left pixel, in frame pixels."""
        return self.centre - self.map_offsets(complex(self.size[0] - 1, self.size[1] - 1) / 2)

    def map_offsets[Offsets: (complex, Points)](self, offsets: Offsets) -> Offsets:
        """Convert displacements in grid pixels to frame pixels."""
        return self.step * (offsets.real + 1j * self.stretch * offsets.imag)

    def map_to_frame(self, points: Points) -> Points:
        """Convert grid pixels to frame pixels."""
        return self.origin + self.map_offsets(points)

    def map_from_frame(self, points: Points) -> Points:
        """Convert frame pixels to grid pixels."""
        local = (points - self.origin) / self.step
        return local.real + 1j / self.stretch * local.imag

    def sample_image(self, image: Image) -> Image:
        """Resample `image` on the grid, with anti-aliasing and a replicated border."""
        level = max(
            0, math.floor(math.log2(abs(self.step) * math.sqrt(self.stretch)) + _PYRAMID_LEVEL_BIAS)
        )
        decimation = 2**level
        # Cropping first makes the cost independent of the frame's size.
        step_x, step_y = abs(self.step.real), abs(self.step.imag)
        width, height = self.size[0], self.size[1] * self.stretch
        x_radius = (step_x * width + step_y * height) / 2 + 2 * decimation
        y_radius = (step_y * width + step_x * height) / 2 + 2 * decimation
        columns = _clip_interval(self.centre.real, x_radius, image.shape[1])
        rows = _clip_interval(self.centre.imag, y_radius, image.shape[0])
        crop = image[rows, columns]
        for _ in range(level):
            crop = cv2.pyrDown(crop)
        right, down = self.step / decimation, 1j * self.stretch * self.step / decimation
        origin = (self.origin - complex(columns.start, rows.start)) / decimation
        matrix = [[right.real, down.real, origin.real], [right.imag, down.imag, origin.imag]]
        return cv2.warpAffine(
            crop,
            np.array(matrix),
            self.size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )


def _clip_interval(centre: float, radius: float, length: int) -> slice:
    """Return the pixels within `radius` of `centre`, or the nearest pixel if there are none."""
    start = min(max(math.floor(centre - radius), 0), length - 1)
    return slice(start, max(math.ceil(centre + radius) + 1, start + 1))


def sample_patches(image: Float32Array, coefficients: Points, basis: Float32Array) -> Float32Array:
    """Sample `image` bilinearly at the points ``coefficients @ basis``.

    Parameters
    ----------
    image : (rows, columns) or (rows, columns, channels) array
    coefficients : (parts, placements, k) array
    basis : (k, samples) array

    Returns
    -------
    (parts, placements, samples * channels) array
    """
    flat = coefficients.reshape(-1, len(basis))
    x, y = flat.real.astype(np.float32) @ basis, flat.imag.astype(np.float32) @ basis
    batches = [
        cv2.remap(image, x[rows], y[rows], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for rows in iter_slices(len(flat), _MAX_REMAP_ROWS)
    ]
    patches = batches[0] if len(batches) == 1 else np.concatenate(batches)
    return np.asarray(patches, np.float32).reshape(*coefficients.shape[:2], -1)
