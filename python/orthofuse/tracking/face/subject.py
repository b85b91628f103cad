"""The model fitted to one subject: shape, appearance, and the cues that depend on them."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from orthofuse import cues
from orthofuse.tracking.face.appearance import MIN_RELIABILITY, AppearanceModel
from orthofuse.tracking.face.contours import ContourCue, Contours
from orthofuse.tracking.face.features import FeatureCue, match_features
from orthofuse.tracking.face.flow import FlowCue
from orthofuse.tracking.face.geometry import Array, Camera, SurfacePoints
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.patches import Patches
from orthofuse.tracking.face.placement import compute_apparent_angles
from orthofuse.tracking.face.window import Window

# In radians of pitch and yaw. Similar views repeat the same errors, so the shape is refined once
# per bin.
_VIEW_BIN_WIDTH = 0.14
# The radius in face widths over which a feature's reliability applies: half a patch.
_RELIABILITY_RADIUS = 0.12


class SubjectModel:
    """The shape and appearance of the face in the first frame.

    Parameters
    ----------
    model : FaceModel
    fit : orthofuse.cues.Integration
        The motion and shape in that frame.
    window : Window
        That frame's window.
    camera : Camera
        The frame's camera.
    markers : (k, 2) array
        Frame pixels to attach to the surface.

    Attributes
    ----------
    shape : orthofuse.cues.Gaussian
    appearance : AppearanceModel
    patches : Patches
    markers : SurfacePoints
        Like `patches`, with the mean of `shape` applied.
    """

    def __init__(
        self,
        model: FaceModel,
        fit: cues.Integration,
        window: Window,
        camera: Camera,
        markers: Array,
    ) -> None:
        self._model, state, patches = model, fit.mean, Patches.from_model(model)
        # These three keep the shape modes in their basis.
        pixels = patches.centres.project_points(camera, state).pixels
        self._deformable_patches = replace(
            patches, centres=model.constrain_to_rays(patches.centres, pixels, camera, state)
        )
        self._deformable_markers = model.constrain_to_rays(
            model.pick_points(markers, camera, state), markers, camera, state
        )
        self._deformable_contours = Contours.from_model(model)
        self._set_shape(fit)

        self.appearance = AppearanceModel(self.patches.sample_window(window, state))
        self._initial_angles = compute_apparent_angles(camera, state)
        self._used_view_bins = {(0, 0)}
        # Frames since each feature was matched. Golden-ratio fractions break ties, so that each
        # subset is spread over the face.
        self._feature_ages = np.arange(len(patches)) * 0.618 % 1
        self._skin_feature_weights = self._compute_feature_weights(model.skin)

    def _set_shape(self, fit: cues.Integration) -> None:
        motion_size = len(self._model.motion_names)
        self.shape = cues.Gaussian(fit.mean[motion_size:], fit.cov[motion_size:, motion_size:])
        centres = self._deformable_patches.centres.apply_shape(self.shape.mean)
        self.patches = replace(self._deformable_patches, centres=centres)
        self.markers = self._deformable_markers.apply_shape(self.shape.mean)
        self._skin = self._model.skin.apply_shape(self.shape.mean)
        self._contours = self._deformable_contours.apply_shape(self.shape.mean)

    def _compute_feature_weights(self, points: SurfacePoints) -> Array:
        """Return (points, features) interpolation weights. Each row sums to 1."""
        squared_distances = cdist(points.rest, self.patches.centres.rest, "sqeuclidean")
        kernel = np.exp(-squared_distances / _RELIABILITY_RADIUS**2) + 1e-30
        return np.asarray(kernel / kernel.sum(axis=1, keepdims=True))

    def create_feature_cue(
        self, window: Window, state: Array, feature_count: int | None = None
    ) -> FeatureCue:
        """Match the features near the predicted `state`.

        A `feature_count` limits this to the least recently matched, weighted by reliability.
        """
        patches, templates = self.patches, self.appearance.templates
        if feature_count is not None and feature_count < len(patches):
            self._feature_ages += 1
            priorities = self._feature_ages * (MIN_RELIABILITY + self.appearance.reliabilities)
            selected = np.argsort(priorities)[-feature_count:]
            self._feature_ages[selected] %= 1
            patches, templates = patches[selected], templates[selected]
        return FeatureCue(patches, match_features(patches, templates, window, state), window.camera)

    def create_contour_cue(self, window: Window, state: Array) -> ContourCue:
        """Create the contour cue at the predicted `state`."""
        reliabilities = self.appearance.reliabilities

        def compute_reliabilities(points: SurfacePoints) -> Array:
            return np.asarray(self._compute_feature_weights(points) @ reliabilities)

        return ContourCue(self._contours, window, state, compute_reliabilities)

    def create_flow_cue(
        self, previous_window: Window, state: Array, covariance: Array, window: Window
    ) -> FlowCue:
        """Create the flow cue; `state` and `covariance` are the estimate in `previous_window`."""
        reliabilities = MIN_RELIABILITY + self._skin_feature_weights @ self.appearance.reliabilities
        return FlowCue(
            self._model, self._skin, reliabilities, previous_window, state, covariance, window
        )

    def refine_shape(self, window: Window, state: Array, covariance: Array) -> Array:
        """Refit the shape to features and contours if the view is new, and return the motion.

        `state` and `covariance` are the prior of the motion, which is refitted with the shape.
        """
        angles = compute_apparent_angles(window.camera, state) - self._initial_angles
        _, pitch, yaw = angles / _VIEW_BIN_WIDTH
        if (view_bin := (round(pitch), round(yaw))) in self._used_view_bins:
            return state
        self._used_view_bins.add(view_bin)
        prior = cues.Gaussian(
            np.concatenate([state, self.shape.mean]), block_diag(covariance, self.shape.cov)
        )
        # Updated templates have absorbed some of the parallax that determines depth.
        matches = match_features(self.patches, self.appearance.initial_templates, window, state)
        shape_cues: list[cues.Cue] = [
            FeatureCue(self._deformable_patches, matches, window.camera),
            ContourCue(self._deformable_contours, window, prior.mean),
        ]
        fit = cues.integrate(prior, shape_cues, strategy="early", max_iterations=2)
        self._set_shape(fit)
        return fit.mean[: len(state)]
