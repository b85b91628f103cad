"""The flow cue: model-based optical flow between two consecutive windows."""

import math
from functools import cached_property

import cv2
import numpy as np

from orthofuse.cues import Evidence
from orthofuse.tracking.correlation import correlate_patches
from orthofuse.tracking.face.geometry import Array, SurfacePoints
from orthofuse.tracking.face.imaging import sample_image
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.window import Window

# Below this correlation, the misalignment exceeds the range in which fine gradients are valid.
_MIN_FINE_CORRELATION = 0.55
# In normalised contrast: the residual of a correct alignment, and the standard deviation assigned
# to a sample. The second is larger because neighbouring samples have correlated errors.
_TYPICAL_RESIDUAL, _RESIDUAL_STD = 0.2, 0.6
# The scale of the robust loss, in normalised contrast.
_OUTLIER_SCALE = 0.5


class FlowCue:
    """The brightness constancy constraint at skin points, parameterised by the model's motion.

    Parameters
    ----------
    model : FaceModel
    skin : SurfacePoints
        The n points to align.
    reliabilities : (n,) array
        A weight for each point, low where the face may be occluded.
    previous_window, previous_state, previous_covariance
        The previous frame's window, and the estimate in it.
    window : Window

    Attributes
    ----------
    correlation : float
        Of the two windows over the skin, at the last step; 0 before the first.
    """

    name = "flow"

    def __init__(
        self,
        model: FaceModel,
        skin: SurfacePoints,
        reliabilities: Array,
        previous_window: Window,
        previous_state: Array,
        previous_covariance: Array,
        window: Window,
    ) -> None:
        self._model, self._skin, self._reliabilities = model, skin, reliabilities
        self._previous_window, self._previous_state = previous_window, previous_state
        self._covariance_root = np.linalg.cholesky(previous_covariance)
        self._window = window
        self.correlation = 0.0

    @cached_property
    def _reference(self) -> tuple[SurfacePoints, Array, Array, Array]:
        """The points visible in the previous window, and their weights, pixels and values there."""
        window, state = self._previous_window, self._previous_state
        pixels = self._skin.project_points(window.camera, state).pixels
        visibility = self._model.compute_visibility(self._skin, state)
        used = np.flatnonzero((visibility > 0.3) & window.is_inside_frame(pixels))
        weights = self._reliabilities[used] * visibility[used] ** 2
        return self._skin[used], weights, pixels[used], sample_image(window.detail, pixels[used])

    @cached_property
    def _fine_channels(self) -> Array:
        return _append_gradients(self._window.detail)

    @cached_property
    def _coarse_channels(self) -> Array:
        return _append_gradients(self._window.coarse_detail)

    def step(self, state: Array) -> Evidence | None:
        """Linearise at `state`. Return None if no skin point was visible."""
        points, weights, previous_pixels, previous_values = self._reference
        if not len(points):
            return None
        projection = points.project_points(self._window.camera, state)
        weights = weights * self._window.is_inside_frame(projection.pixels)
        samples = sample_image(self._fine_channels, projection.pixels)
        self.correlation = float(correlate_patches(samples[:, 0], previous_values, weights))
        if self.correlation < _MIN_FINE_CORRELATION:
            samples = sample_image(self._coarse_channels, projection.pixels)
            previous_values = sample_image(self._previous_window.coarse_detail, previous_pixels)
        residuals = samples[:, 0] - previous_values
        scales = np.sqrt(weights / (1 + (residuals / _OUTLIER_SCALE) ** 2)) / _RESIDUAL_STD
        jacobian = projection.compute_jacobian(samples[:, 1:] * scales[:, None])
        evidence = Evidence.from_residuals(
            *marginalise_previous_state(self._covariance_root, scales * residuals, jacobian)
        )
        # With this effective count, a correct alignment has a misfit of about 1.
        evidence.count = math.ceil(weights.sum() * (_TYPICAL_RESIDUAL / _RESIDUAL_STD) ** 2)
        return evidence


def marginalise_previous_state(
    covariance_root: Array, residuals: Array, jacobian: Array
) -> tuple[Array, Array]:
    """Whiten (n,) `residuals` and the (n, d) `jacobian` J for the noise covariance I + J P Jᵀ.

    Flow measures only a change of state, so the previous state's covariance P, which equals
    ``covariance_root @ covariance_root.T``, is part of its noise.
    """
    noise_root = jacobian @ covariance_root
    eigenvalues, eigenvectors = np.linalg.eigh(noise_root.T @ noise_root)
    axes, stds = noise_root @ eigenvectors, np.sqrt(1 + np.maximum(eigenvalues, 0))
    correction = axes / (stds * (stds + 1))
    return residuals - correction @ (residuals @ axes), jacobian - correction @ (axes.T @ jacobian)


def _append_gradients(image: Array) -> Array:
    """Return three channels: `image`, and its derivatives in x and y."""
    gradients = [cv2.Sobel(image, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0)]
    return cv2.merge([image, *gradients])
