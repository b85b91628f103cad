"""Template search for a face's pose when there is no usable prediction."""

import cmath
import math
from collections.abc import Callable, Iterable

import cv2
import numpy as np

from orthofuse.tracking.face.geometry import Array, Camera
from orthofuse.tracking.face.imaging import normalise_contrast
from orthofuse.tracking.face.placement import compute_apparent_angles, create_pose, locate_face
from orthofuse.tracking.face.window import FACE_WIDTH, WINDOW_SIZE, Window
from orthofuse.tracking.redetection import compute_score_maps, iter_proposals

# The face's width in the template, in pixels: the least that resolves the eyes and mouth.
_TEMPLATE_FACE_WIDTH = 24
# The template's half size in pixels, which covers the brows and lips but no background.
_TEMPLATE_RADIUS = 11


class SearchTemplate:
    """A low-resolution template of the face at `state` in `window`."""

    def __init__(self, window: Window, state: Array) -> None:
        self._roll, *self._pitch_and_yaw = compute_apparent_angles(window.camera, state)
        side = WINDOW_SIZE * _TEMPLATE_FACE_WIDTH // FACE_WIDTH
        self._image = _resize_and_normalise(window.intensities, (side, side))
        self._centre = (locate_face(window.camera, state)[0] + 0.5) * side / WINDOW_SIZE - 0.5

    def find_pose(
        self,
        image: Array,
        camera: Camera,
        face_width: float,
        rolls: Iterable[float],
        compute_score_offsets: Callable[[Array], Array] | None = None,
    ) -> tuple[float, Array]:
        """Find the best match over all positions and `rolls`.

        Parameters
        ----------
        image : (rows, columns) float32 array
        camera : Camera
            Projects into `image`.
        face_width : float
            In pixels of `image`.
        rolls : iterable of float
            In radians.
        compute_score_offsets : callable, optional
            Maps positions in `image`, as x + iy, to a term that is added to the correlation.

        Returns
        -------
        score : float
        pose : (6,) array
        """
        size = np.array(image.shape[::-1])
        reduced_size = np.maximum(np.round(size * _TEMPLATE_FACE_WIDTH / face_width), 1).astype(int)
        x, y = (
            (np.arange(reduced) + 0.5) * full / reduced - 0.5
            for reduced, full in zip(reduced_size, size, strict=True)
        )
        positions = x + 1j * y[:, None]
        reduced_image = _resize_and_normalise(image, reduced_size.tolist())
        rolls_by_rotation = {cmath.rect(1, roll): roll for roll in rolls}
        templates = np.array([[self._rotate_template(roll)] for roll in rolls_by_rotation.values()])
        scores = compute_score_maps(reduced_image[None], templates, cv2.BORDER_CONSTANT)
        if compute_score_offsets:
            scores = scores + compute_score_offsets(positions)
        position, rotation, score = next(iter_proposals(scores, positions, [*rolls_by_rotation], 0))
        centre = np.array([position.real, position.imag])
        angles = np.array([rolls_by_rotation[rotation], *self._pitch_and_yaw])
        return score, create_pose(camera, centre, face_width, angles)

    def _rotate_template(self, roll: float) -> Array:
        matrix = cv2.getRotationMatrix2D(self._centre.tolist(), math.degrees(self._roll - roll), 1)
        matrix[:, 2] += _TEMPLATE_RADIUS - self._centre
        return cv2.warpAffine(self._image, matrix, (2 * _TEMPLATE_RADIUS + 1,) * 2)


def _resize_and_normalise(image: Array, size: tuple[int, int]) -> Array:
    return normalise_contrast(cv2.resize(image, size, interpolation=cv2.INTER_AREA), radius=3)
