"""The face tracker's result for one frame."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from orthofuse.tracking.face.geometry import (
    PITCH,
    POSE_SIZE,
    ROLL,
    YAW,
    Array,
    Camera,
    SurfacePoints,
)
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.placement import locate_face

# Fractional bits of the fixed-point coordinates that OpenCV draws with.
_SUBPIXEL_BITS = 4
# BGR: green and orange, which both contrast with skin.
_MESH_COLOUR, _CREASE_COLOUR = (80, 255, 80), (0, 140, 255)


@dataclass(frozen=True, eq=False)
class Face:
    """A face in one frame. The shapes below are those of the built-in model.

    Attributes
    ----------
    state : (12,) array
        The motion, in the order of ``model.motion_names``: x and y in face widths, the log of the
        distance in face widths, roll, pitch and yaw in radians, and the expressions.
    covariance : (12, 12) array
        The covariance of `state`, given the shape.
    shape : (80,) array
        In standard deviations from the average face, in the order of ``model.shape_names``.
    markers : (k, 2) array
        The current pixels of the points given to `FaceTracker.init`, occluded or not.
    confidence : float
        The correlation, up to 1, of the best third of the features with the first frame's.
        It is 0 until a face has been found.
    """

    state: Array
    covariance: Array = field(repr=False)
    shape: Array = field(repr=False)
    markers: Array = field(repr=False)
    confidence: float
    model: FaceModel = field(repr=False)
    camera: Camera = field(repr=False)

    @property
    def roll(self) -> float:
        """Degrees from -180 to 180, positive clockwise in the image."""
        return math.degrees(math.remainder(self.state[ROLL], math.tau))

    @property
    def pitch(self) -> float:
        """Degrees, positive when the face points up."""
        return math.degrees(self.state[PITCH])

    @property
    def yaw(self) -> float:
        """Degrees, positive when an upright face points toward the right of the image."""
        return math.degrees(self.state[YAW])

    @property
    def centre(self) -> Array:
        """The (x, y) pixel at the centre of the face."""
        return locate_face(self.camera, self.state)[0]

    @property
    def width(self) -> float:
        """The width in pixels that the face would have in a frontal view."""
        return float(locate_face(self.camera, self.state)[1])

    @property
    def expression(self) -> dict[str, float]:
        """The weight of each expression: 0 is neutral, and 1 is full strength."""
        return dict(zip(self.model.expression_names, self.state[POSE_SIZE:].tolist(), strict=True))

    @property
    def vertices(self) -> Array:
        """The (n, 2) pixels of the mesh's vertices; ``model.triangles`` indexes them."""
        return self._project_points(self.model.surface)

    def draw(self, canvas: Array) -> None:
        """Draw the visible part of the mesh, and its brows, eyes and lips.

        Parameters
        ----------
        canvas : (height, width, 3) uint8 array
            A BGR image, modified in place.
        """
        spacing = 0.24 if self.width < 60 else 0.16 if self.width < 140 else 0.08
        overlay = canvas.copy()
        self._draw_edges(overlay, *self.model.get_wireframe(spacing), _MESH_COLOUR, 1)
        canvas[:] = cv2.addWeighted(canvas, 0.6, overlay, 0.4, 0)
        self._draw_edges(canvas, *self.model.creases, _CREASE_COLOUR, 1 + int(self.width / 140))

    def _project_points(self, points: SurfacePoints) -> Array:
        return points.project_points(self.camera, np.append(self.state, self.shape)).pixels

    def _draw_edges(
        self,
        canvas: Array,
        points: SurfacePoints,
        edges: Array,
        colour: tuple[int, int, int],
        thickness: int,
    ) -> None:
        is_visible = (self.model.compute_visibility(points, self.state) > 0)[edges].all(axis=1)
        pixels = self._project_points(points)[edges[is_visible]]
        lines = list(np.round(pixels * 2**_SUBPIXEL_BITS).astype(np.int32))
        cv2.polylines(canvas, lines, False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
