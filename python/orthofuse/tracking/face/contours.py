"""The contour cue: it aligns the silhouette with edges, and the creases with dark lines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orthofuse._numeric.peaks import fit_peak_1d
from orthofuse.cues import Evidence
from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.geometry import Array, Projection, SurfacePoints, normalise_vectors
from orthofuse.tracking.face.imaging import sample_image
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.window import Window

# In window pixels along the normal: less than the distance from an eye to its brow.
_SEARCH_RADIUS = 6
_PROFILE_OFFSETS = np.arange(-_SEARCH_RADIUS - 1, _SEARCH_RADIUS + 2.0)
# Weights on the edge strength at each offset, which prefer the nearer of two edges.
_OFFSET_PRIOR = np.exp(-0.5 * (_PROFILE_OFFSETS[1:-1] / 3.5) ** 2)
# In window pixels. It is large because hair, ears and shape error give correlated residuals.
_RESIDUAL_STD = 3.0
# The scale of the robust loss, in window pixels.
_OUTLIER_SCALE = 2.0
# More points on the silhouette add cost but no independent information.
_MAX_SILHOUETTE_POINTS = 40


@dataclass(frozen=True)
class Contours:
    """The curves of a face that appear as edges.

    Attributes
    ----------
    jaw_points, jaw_edges
        A decimated mesh of the cheeks and jaw, across which the silhouette moves with the pose.
    crease_points
        Points on the brows, eyes and lip line.
    """

    model: FaceModel
    jaw_points: SurfacePoints
    jaw_edges: Array
    crease_points: SurfacePoints

    @classmethod
    def from_model(cls, model: FaceModel) -> Contours:
        """Create the contours of `model`."""
        points, edges = model.get_wireframe(0.06)
        x, y, _ = points.rest.T
        # Hair occludes the silhouette above the eyes, and that of the nose has too little contrast.
        is_used = (y > 0) & (y < anatomy.CHIN_Y + 0.05) & ((np.abs(x) > 0.27) | (y > 0.65))
        edges = (np.cumsum(is_used) - 1)[edges[is_used[edges].all(axis=1)]]
        return cls(model, points[is_used], edges, model.creases[0])

    def apply_shape(self, shape: Array) -> Contours:
        """Return these contours with the shape weights fixed at `shape`."""
        return replace(
            self,
            jaw_points=self.jaw_points.apply_shape(shape),
            crease_points=self.crease_points.apply_shape(shape),
        )

    def find_silhouette(self, state: Array) -> SurfacePoints:
        """Return points at which the normal is perpendicular to the line of sight."""
        points = self.jaw_points
        cosines = np.einsum("ni,ni->n", points.normals, points.compute_view_directions(state))
        cosines = cosines[self.jaw_edges]
        crossings = np.flatnonzero(cosines[:, 0] * cosines[:, 1] < 0)
        crossings = crossings[:: len(crossings) // _MAX_SILHOUETTE_POINTS + 1]
        weights = np.abs(cosines[crossings, ::-1])
        weights /= weights.sum(axis=1, keepdims=True)
        return points.interpolate_points(self.jaw_edges[crossings], weights)


class ContourCue:
    """The distance from each contour point to an edge along its normal, matched at every step.

    Parameters
    ----------
    contours : Contours
    window : Window
    predicted_state : array
        The state at which the points and their normals are selected.
    compute_reliabilities : callable, optional
        Returns a weight in [0, 1] for each point, low where the face may be occluded.
    """

    name = "contours"

    def __init__(
        self,
        contours: Contours,
        window: Window,
        predicted_state: Array,
        compute_reliabilities: Callable[[SurfacePoints], Array | float] = lambda _: 1.0,
    ) -> None:
        self._contours, self._window, self._predicted_state = contours, window, predicted_state
        self._compute_reliabilities = compute_reliabilities

    @cached_property
    def _curves(self) -> tuple[SurfacePoints, Array, int, Array | float]:
        """The points, their image normals, the silhouette's point count, and the reliabilities."""
        contours, state = self._contours, self._predicted_state
        silhouette, creases = contours.find_silhouette(state), contours.crease_points
        creases = creases[contours.model.compute_visibility(creases, state) > 0.3]
        points = silhouette + creases
        normals = np.vstack([silhouette.normals, np.tile([0.0, 1.0, 0.0], (len(creases), 1))])
        normals = points.project_points(self._window.camera, state).project_vectors(normals)
        reliabilities = self._compute_reliabilities(points)
        return points, normalise_vectors(normals), len(silhouette), reliabilities

    def step(self, state: Array) -> Evidence | None:
        """Linearise at `state`. Return None if no contour point is visible."""
        points, normals, _, _ = self._curves
        if not len(points):
            return None
        projection = points.project_points(self._window.camera, state)
        distances, weights = self._match_edges(projection)
        scales = np.sqrt(weights) / _RESIDUAL_STD
        jacobian = projection.compute_jacobian(normals * scales[:, None])
        return Evidence.from_residuals(-scales * distances, jacobian)

    def compute_edge_support(self, state: Array) -> float:
        """Return the mean weight of the points, from 0 to 1 if all lie on strong edges."""
        _, weights = self._match_edges(self._curves[0].project_points(self._window.camera, state))
        return float(weights.sum() / max(len(weights), 1))

    def _match_edges(self, projection: Projection) -> tuple[Array, Array]:
        """Return each point's signed distance to its edge, and a weight: low if weak or distant."""
        _, normals, silhouette_count, reliabilities = self._curves
        profile_pixels = projection.pixels[:, None] + _PROFILE_OFFSETS[:, None] * normals[:, None]
        profiles = sample_image(self._window.detail, profile_pixels)
        gradients = np.abs(profiles[:silhouette_count, 2:] - profiles[:silhouette_count, :-2]) / 2
        valley_depths = np.maximum(-profiles[silhouette_count:, 1:-1], 0) / 2
        strengths = np.vstack([gradients, valley_depths])

        best = (strengths * _OFFSET_PRIOR)[:, 1:-1].argmax(axis=1) + 1
        peak_samples = np.take_along_axis(strengths, best[:, None] + [-1, 0, 1], axis=1).T
        distances = best - _SEARCH_RADIUS + fit_peak_1d(peak_samples)
        weights = reliabilities * np.minimum(2 * peak_samples[1], 1) ** 2
        weights *= self._window.is_inside_frame(projection.pixels)
        return distances, weights / (1 + (distances / _OUTLIER_SCALE) ** 2)
