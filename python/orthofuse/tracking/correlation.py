"""Normalised cross-correlation, of aligned patches and of a template sliding over an image."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

type FloatArray = NDArray[np.floating[Any]]

# Added to a norm before dividing by it, so that a constant patch has a correlation of 0.
_NORM_EPSILON = 1e-6


def correlate_patches(first: FloatArray, second: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute the weighted correlation of two aligned patches whose mean is already 0.

    Parameters
    ----------
    first, second : (samples,) or (channels, samples) arrays
    weights : (samples,) or (regions, samples) array
        Non-negative, and shared by the channels.

    Returns
    -------
    () or (regions,) array
        Correlations in [-1, 1].
    """
    products = np.array([first * second, first * first, second * second])
    if products.ndim == 3:
        products = products.sum(axis=1)
    covariance, first_variance, second_variance = products @ weights.T
    return np.asarray(covariance / (np.sqrt(first_variance * second_variance) + _NORM_EPSILON))


def standardise_patches(
    patches: FloatArray, weights: FloatArray | None = None, variance_floor: float = 0.0
) -> FloatArray:
    """Give each patch mean 0 and norm 1, so that a dot product of two is their correlation.

    Parameters
    ----------
    patches : (count, rows, columns) or (count, channels, rows, columns) array
        One mean is subtracted from all channels, so a difference in colour is preserved.
    weights : (rows, columns) array, optional
        Pixel weights for the mean and the norm. The result is also multiplied by them, as
        `match_template` requires.
    variance_floor : float
        Added to each patch's variance, in squared pixel values.

    Returns
    -------
    array of the shape of `patches`
    """
    values = patches.reshape(len(patches), math.prod(patches.shape[1:]))
    if weights is None:
        total_weight: float = values.shape[1]
        weighted = centred = values - values.mean(axis=1, keepdims=True)
    else:
        weights = np.broadcast_to(weights, patches.shape[1:]).ravel()
        total_weight = float(weights.sum())
        centred = values - (values @ weights / total_weight)[:, None]
        weighted = centred * weights
    norms = np.sqrt(np.vecdot(weighted, centred) + total_weight * variance_floor) + _NORM_EPSILON
    return np.asarray(weighted / norms[:, None]).reshape(patches.shape)


def match_template(
    images: FloatArray,
    templates: FloatArray,
    variance_floor: float,
    weights: FloatArray | None = None,
) -> FloatArray:
    """Correlate each template with its image at every offset where it fits entirely.

    Parameters
    ----------
    images : (count, channels, rows, columns) float32 array
        With a count of 1, all templates share the image and its transform.
    templates : (count, channels, height, width) float32 array
        The result of `standardise_patches` with the same `weights`.
    variance_floor : float
        Added to the image's local variance, in squared pixel values, so that a flat region scores
        near 0. It must be positive.
    weights : (height, width) float32 array, optional

    Returns
    -------
    (count, rows - height + 1, columns - width + 1) array
        Correlations in [-1, 1], indexed by the position of the template's top-left pixel.
    """
    count, channel_count, rows, columns = images.shape
    height, width = templates.shape[2:]
    valid = np.s_[:, : rows - height + 1, : columns - width + 1]
    fft_shape = [fft.next_fast_len(length, real=True) for length in (rows, columns)]
    spectra = fft.rfft2(images, fft_shape) * fft.rfft2(templates, fft_shape).conj()
    products = fft.irfft2(_average_channels(spectra), fft_shape)[valid]

    def compute_local_mean(values: FloatArray) -> FloatArray:
        # The images are filtered as one tall image. The rows that mix are outside `valid`.
        stacked = _average_channels(values).reshape(-1, columns)
        if weights is None:
            means = cv2.blur(stacked, (width, height), anchor=(0, 0))
        else:
            means = cv2.filter2D(stacked, -1, weights / weights.sum(), anchor=(0, 0))
        return np.asarray(means).reshape(count, rows, columns)[valid]

    mean = compute_local_mean(images)
    variance = np.abs(compute_local_mean(images * images) - mean * mean) + variance_floor
    total_weight = height * width if weights is None else float(weights.sum())
    return np.asarray(products / np.sqrt(variance * (total_weight / channel_count)))


def _average_channels(values: NDArray[Any]) -> NDArray[Any]:
    return values[:, 0] if values.shape[1] == 1 else np.asarray(values.mean(axis=1))
