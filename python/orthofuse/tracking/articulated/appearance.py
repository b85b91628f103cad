"""Limb templates, and the mismatch between them and candidate placements."""

import cv2
import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Indices, Mask, iter_slices
from orthofuse.tracking.geometry import Float32Array, Points, sample_patches, to_xy

# Mean bone length in pixels of the resampled window, which makes the cost independent of scale.
BONE_PIXELS = 20

# Samples of a template, about 3 and 1.5 window pixels apart.
_SAMPLES_ALONG, _SAMPLES_ACROSS = 9, 7
# In window pixels: half the width of a typical limb.
_HALF_WIDTH = 0.24 * BONE_PIXELS
# In window pixels. A template extends past the joints, so that it cannot slide along the limb.
_END_MARGIN = 0.25 * BONE_PIXELS
# The last row reserves the fourth channel for the foreground probability.
_BGR_TO_OPPONENT = np.array(
    [[1 / 3, 1 / 3, 1 / 3], [0, -2, 2], [1.4, -0.7, -0.7], [0, 0, 0]], np.float32
)
# Histogram bins per colour channel: few enough for one frame to fill them.
_COLOUR_BIN_COUNT = 16
# In compressed intensity. It keeps contrast normalisation from amplifying sensor noise.
_CONTRAST_FLOOR = 0.02
# Weight of a difference in mean colour, relative to texture, which lighting changes less.
_MEAN_COLOUR_WEIGHT = 0.5
# Per frame, so that the average template covers about 20 frames.
_LEARNING_RATE = 0.05
# Placements that are sampled at a time. At 1 kB each, their patches stay in the processor's cache.
_BATCH_PLACEMENTS = 800


def compress_intensity(intensities: Float32Array) -> Float32Array:
    """Return the square root of normalised intensities as BGR, which equalises photon noise."""
    root = np.copysign(np.sqrt(np.abs(intensities) + 0.0025) - 0.05, intensities)
    return root if root.ndim == 3 else np.asarray(cv2.cvtColor(root, cv2.COLOR_GRAY2BGR))


def rasterise_limbs(size: tuple[int, ...], endpoints: Points, width: int) -> NDArray[np.uint8]:
    """Return a mask of `size` (width, height), with a line for each of (limbs, 2) `endpoints`."""
    mask = np.zeros((size[1], size[0]), np.uint8)
    cv2.polylines(mask, list(np.round(to_xy(endpoints)).astype(np.int32)), False, 1, width)
    return mask


class LimbAppearance:
    """Three templates of each limb: the initial one, a running average, and the latest.

    The initial template limits drift, and the others follow change. A template is sampled between
    the limb's endpoints, so it is invariant to rotation and foreshortening.

    Parameters
    ----------
    window : (rows, columns, 3) array
        The first frame, resampled to `BONE_PIXELS` and passed through `compress_intensity`.
    endpoints : (limbs, 2) array
        In window pixels.
    """

    def __init__(self, window: Float32Array, endpoints: Points) -> None:
        along, across = np.meshgrid(
            np.linspace(0, 1, _SAMPLES_ALONG), np.linspace(-1, 1, _SAMPLES_ACROSS)
        )
        basis = [np.ones_like(along), along, (2 * along - 1) * _END_MARGIN, across * _HALF_WIDTH]
        self._basis = np.array(basis, np.float32).reshape(4, -1)
        # The sides of a patch are the most likely to contain background.
        weights = np.exp(-(across.ravel() ** 2))
        mean_weights = np.kron(weights[:, None] / weights.sum(), np.eye(len(_BGR_TO_OPPONENT)))
        self._mean_weights = mean_weights.astype(np.float32)
        self._weights = self._mean_weights.sum(axis=1)
        self._foreground_probability = _fit_foreground_probability(window, endpoints)
        patches = self._sample_limbs(self.compute_features(window), endpoints[:, None])
        self._templates = np.repeat(patches, 3, axis=1)

    def compute_features(self, window: Float32Array) -> Float32Array:
        """Return (rows, columns, 4): contrast, two opponent colours and foreground probability."""
        features = np.asarray(cv2.transform(window, _BGR_TO_OPPONENT), np.float32)
        intensity = features[..., 0].copy()
        high_pass = intensity - cv2.GaussianBlur(intensity, (0, 0), 3)
        contrast = np.sqrt(cv2.GaussianBlur(high_pass**2, (0, 0), 4) + _CONTRAST_FLOOR**2)
        features[..., 0] = 0.5 * intensity + 0.1 * high_pass / contrast
        features[..., 3] = 0.6 * self._foreground_probability[_quantise_colours(window)]
        return np.asarray(cv2.GaussianBlur(features, (0, 0), 0.8), np.float32)

    def compute_mismatch(self, features: Float32Array, endpoints: Points) -> Float32Array:
        """Compare (limbs, placements, 2) `endpoints` with the three templates of each limb.

        Returns
        -------
        (limbs, placements, 3) array
            The squared difference, divided by its expectation for uncorrelated patches of the
            same contrast: 0 for identical patches and 1 for uncorrelated ones.
        """
        batches = iter_slices(len(endpoints), max(_BATCH_PLACEMENTS // endpoints.shape[1], 1))
        return np.concatenate(
            [
                self._compare_patches(
                    self._sample_limbs(features, endpoints[limbs]), self._templates[limbs]
                )
                for limbs in batches
            ]
        )

    def _compare_patches(self, patches: Float32Array, templates: Float32Array) -> Float32Array:
        patch_means, template_means = patches @ self._mean_weights, templates @ self._mean_weights
        products = patches @ (templates * self._weights).mT
        mean_products = patch_means @ template_means.mT
        squares = _add_pairs(np.square(patches) @ self._weights, templates**2 @ self._weights)
        mean_squares = _add_pairs((patch_means**2).sum(axis=-1), (template_means**2).sum(axis=-1))
        uncorrelated = squares - mean_squares + _CONTRAST_FLOOR**2
        uncorrelated += _MEAN_COLOUR_WEIGHT * (mean_squares - 2 * mean_products)
        return np.asarray(1 - 2 * (products - mean_products) / uncorrelated)

    def update_templates(self, features: Float32Array, endpoints: Points, visible: Mask) -> None:
        """Update the average and latest templates of the `visible` limbs."""
        patches = self._sample_limbs(features, endpoints[:, None])[visible, 0]
        self._templates[visible, 1] += _LEARNING_RATE * (patches - self._templates[visible, 1])
        self._templates[visible, 2] = patches

    def _sample_limbs(self, features: Float32Array, endpoints: Points) -> Float32Array:
        start, bone = endpoints[..., 0], endpoints[..., 1] - endpoints[..., 0]
        direction = np.sign(bone) + (bone == 0)
        coefficients = np.stack([start, bone, direction, 1j * direction], axis=-1)
        return sample_patches(features, coefficients, self._basis)


def _fit_foreground_probability(window: Float32Array, endpoints: Points) -> Float32Array:
    """Return, for each colour bin, its frequency on the bones relative to that away from them."""
    bins, size = _quantise_colours(window), window.shape[1::-1]
    foreground_mask = rasterise_limbs(size, endpoints, 2) == 1
    background_mask = rasterise_limbs(size, endpoints, BONE_PIXELS) == 0
    foreground, background = (
        np.bincount(bins[mask], minlength=_COLOUR_BIN_COUNT**3) / max(int(mask.sum()), 1)
        for mask in (foreground_mask, background_mask)
    )
    return np.asarray(foreground / (foreground + background + 1e-4), np.float32)


def _quantise_colours(window: Float32Array) -> Indices:
    bins = np.clip(window * _COLOUR_BIN_COUNT, 0, _COLOUR_BIN_COUNT - 1).astype(np.intp)
    return (bins[..., 0] * _COLOUR_BIN_COUNT + bins[..., 1]) * _COLOUR_BIN_COUNT + bins[..., 2]


def _add_pairs(per_patch: Float32Array, per_template: Float32Array) -> Float32Array:
    return per_patch[:, :, None] + per_template[:, None, :]
