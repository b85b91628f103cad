"""Filtering and interpolation of float32 images."""

import math

import cv2
import numpy as np

from orthofuse.tracking.face.geometry import Array


def blur_image(image: Array, sigma: float) -> Array:
    """Apply a Gaussian blur of `sigma` pixels, with the kernel truncated at 2.5 sigma."""
    side = 2 * math.ceil(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)


def sample_image(image: Array, pixels: Array) -> Array:
    """Interpolate `image` bilinearly at (n, ..., 2) `pixels`. Outside it the value is 0."""
    if not len(pixels):
        return np.empty((*pixels.shape[:-1], *image.shape[2:]), image.dtype)
    # cv2.remap has a fixed cost per row of the map, so short rows are concatenated.
    row_count = len(pixels) if pixels[0].size > 200 else 1
    grid = pixels.astype(np.float32, copy=False).reshape(row_count, -1, 2)
    values = cv2.remap(image, grid, None, cv2.INTER_LINEAR)
    return np.asarray(values.reshape(*pixels.shape[:-1], *image.shape[2:]))


def normalise_contrast(image: Array, radius: float) -> Array:
    """High-pass `image` at `radius` pixels and divide by the local RMS, to remove illumination."""
    kernel_size = (2 * round(radius) + 1,) * 2
    detail = blur_image(image, radius / 6) - cv2.blur(cv2.blur(image, kernel_size), kernel_size)
    energy = cv2.blur(cv2.blur(detail * detail, kernel_size), kernel_size)
    # The floor, taken from the central ninth, keeps noise on smooth skin from being amplified.
    rows, columns = (slice(length // 3, length - length // 3) for length in image.shape)
    energy_floor = 0.25 * cv2.mean(energy[rows, columns])[0]
    return np.asarray(detail / np.sqrt(np.abs(energy) + (energy_floor + 1e-10)))
