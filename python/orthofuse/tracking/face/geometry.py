"""Deformable points under a perspective camera, with analytic Jacobians.

Lengths are in face widths. Camera coordinates have x to the right, y down and z along the optical
axis. A state is the pose ``(x, y, log distance, roll, pitch, yaw)``, with angles in radians,
followed by deformation weights.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

POSE_NAMES = ("x", "y", "log_distance", "roll", "pitch", "yaw")
POSE_SIZE = len(POSE_NAMES)
X, Y, LOG_DISTANCE, ROLL, PITCH, YAW = range(POSE_SIZE)


def compute_rotation(state: Array) -> Array:
    """Return the (3, 3) rotation from model to camera coordinates.

    It applies yaw, then pitch, then roll, so roll is the rotation in the image plane. Roll is
    positive clockwise, pitch upward, and yaw toward the right of the image.
    """
    roll, pitch, yaw = state[ROLL : YAW + 1].tolist()
    cr, sr = math.cos(roll), math.sin(roll)
    cp, sp = math.cos(pitch), math.sin(pitch)
    cy, sy = math.cos(yaw), math.sin(yaw)
    return np.array(
        [
            [cr * cy - sr * sp * sy, -sr * cp, -cr * sy - sr * sp * cy],
            [sr * cy + cr * sp * sy, cr * cp, -sr * sy + cr * sp * cy],
            [cp * sy, -sp, cp * cy],
        ]
    )


def compute_translation(state: Array) -> Array:
    """Return the model's origin in camera coordinates, of shape (3,)."""
    return np.array([state[X], state[Y], math.exp(state[LOG_DISTANCE])])


def normalise_vectors(vectors: Array) -> Array:
    """Scale the last axis to length 1. A zero vector stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, 1e-12)[..., None])


def interpolate_vertices(values: Array, indices: Array, weights: Array) -> Array:
    """Return (m, ...) weighted sums of (n, ...) `values`; `indices` and `weights` are (m, c)."""
    return np.asarray(np.einsum("mc,mc...->m...", weights, values[indices]))


@dataclass(frozen=True)
class Camera:
    """A pinhole camera with square pixels.

    Attributes
    ----------
    focal_length : float
        In pixels.
    principal_point : (2,) array
        In pixels.
    """

    focal_length: float
    principal_point: Array

    def project_points(self, points: Array) -> Array:
        """Map (..., 3) camera coordinates to (..., 2) pixels."""
        scales = self.focal_length / points[..., 2:]
        return np.asarray(points[..., :2] * scales + self.principal_point)

    def unproject_pixels(self, pixels: Array) -> Array:
        """Return the (k, 3) points at depth 1 that project to (k, 2) `pixels`."""
        xy = (pixels - self.principal_point) / self.focal_length
        return np.column_stack([xy, np.ones(len(pixels))])


@dataclass(frozen=True)
class SurfacePoints:
    """Points of a deformable surface, at ``rest + basis @ weights`` in model coordinates.

    Attributes
    ----------
    rest, normals : (n, 3) arrays
    basis : (n, 3, k) array
        The displacement per unit of the first k deformation weights of a state.
    """

    rest: Array
    normals: Array
    basis: Array

    def __len__(self) -> int:
        return len(self.rest)

    def __getitem__(self, index: Array | slice) -> SurfacePoints:
        return SurfacePoints(self.rest[index], self.normals[index], self.basis[index])

    def __add__(self, other: SurfacePoints) -> SurfacePoints:
        return SurfacePoints(
            np.concatenate([self.rest, other.rest]),
            np.concatenate([self.normals, other.normals]),
            np.concatenate([self.basis, other.basis]),
        )

    def interpolate_points(self, indices: Array, weights: Array) -> SurfacePoints:
        """Return m weighted sums of these points; `indices` and `weights` are (m, c)."""
        return SurfacePoints(
            interpolate_vertices(self.rest, indices, weights),
            normalise_vectors(interpolate_vertices(self.normals, indices, weights)),
            interpolate_vertices(self.basis, indices, weights),
        )

    def apply_shape(self, shape: Array) -> SurfacePoints:
        """Fix the last ``len(shape)`` weights at `shape`, and remove them from the basis."""
        free_count = self.basis.shape[2] - len(shape)
        rest = self.rest + self.basis[:, :, free_count:] @ shape
        return replace(self, rest=rest, basis=np.ascontiguousarray(self.basis[:, :, :free_count]))

    def compute_view_directions(self, state: Array) -> Array:
        """Return (n, 3) unit vectors from the points to the camera, in model coordinates."""
        return normalise_vectors(-compute_translation(state) @ compute_rotation(state) - self.rest)

    def project_points(self, camera: Camera, state: Array) -> Projection:
        """Deform and pose the points by `state`, and project them through `camera`."""
        return Projection(self, camera, state)


class Projection:
    """Surface points as projected at one state.

    Attributes
    ----------
    camera_points : (n, 3) array
        Camera coordinates.
    pixels : (n, 2) array
    """

    def __init__(self, points: SurfacePoints, camera: Camera, state: Array) -> None:
        self._basis, self._focal_length, self._state = points.basis, camera.focal_length, state
        self._rotation = compute_rotation(state)
        count, _, mode_count = self._basis.shape
        weights = state[POSE_SIZE : POSE_SIZE + mode_count]
        displacements = (self._basis.reshape(3 * count, mode_count) @ weights).reshape(count, 3)
        self._rotated_points = (points.rest + displacements) @ self._rotation.T
        self.camera_points = self._rotated_points + compute_translation(state)
        self.pixels = camera.project_points(self.camera_points)

    def compute_jacobian(self, directions: Array) -> Array:
        """Return the (n, 6 + k) derivative of ``directions[i] @ pixels[i]`` by the state.

        Each cue measures along one direction per residual (an image gradient, a contour normal),
        so contracting with the (n, 2) `directions` first avoids an (n, 2, 6 + k) array.
        """
        (x, y, z), (rx, ry, rz) = self.camera_points.T, self._rotated_points.T
        # The gradients with respect to camera coordinates, and to a rotation vector.
        gradients = np.empty((3, len(z)))
        gradients[:2] = directions.T * (self._focal_length / z)
        gx, gy, gz = gradients
        gz[:] = -(gx * x + gy * y) / z
        rotation_gradients = np.array([ry * gz - rz * gy, rz * gx - rx * gz, rx * gy - ry * gx])
        roll = self._state[ROLL]
        axes = np.array([[0, 0, 1], [-math.cos(roll), -math.sin(roll), 0], -self._rotation[:, 1]])

        jacobian = np.empty((len(z), POSE_SIZE + self._basis.shape[2]))
        jacobian[:, :ROLL] = gradients.T
        jacobian[:, LOG_DISTANCE] *= math.exp(self._state[LOG_DISTANCE])
        jacobian[:, ROLL : YAW + 1] = rotation_gradients.T @ axes.T
        jacobian[:, POSE_SIZE:] = np.einsum("ni,nik->nk", gradients.T @ self._rotation, self._basis)
        return jacobian

    def project_vectors(self, vectors: Array) -> Array:
        """Map small (n, ..., 3) displacements in model coordinates to (n, ..., 2) pixel offsets."""
        rotated = vectors @ self._rotation.T
        points = self.camera_points.reshape(len(vectors), *[1] * (vectors.ndim - 2), 3)
        lateral = rotated[..., :2] - points[..., :2] / points[..., 2:] * rotated[..., 2:]
        return np.asarray(lateral * (self._focal_length / points[..., 2:]))
