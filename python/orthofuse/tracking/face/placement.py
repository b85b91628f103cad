"""Conversions between a state and the face's position, width and angles in the image."""

import math

import numpy as np

from orthofuse.tracking.face.geometry import (
    LOG_DISTANCE,
    POSE_SIZE,
    ROLL,
    YAW,
    Array,
    Camera,
    compute_rotation,
    compute_translation,
)

# The centre of the face in model coordinates: behind the nose, below eye level.
_FACE_CENTRE = np.array([0.0, 0.15, -0.3])


def locate_face(camera: Camera, state: Array) -> tuple[Array, float]:
    """Return the (2,) centre of the face and its frontal width, in pixels."""
    origin = compute_translation(state)
    centre = camera.project_points(compute_rotation(state) @ _FACE_CENTRE + origin)
    return centre, camera.focal_length / origin[2]


def compute_apparent_angles(camera: Camera, state: Array) -> Array:
    """Return roll, pitch and yaw in radians, relative to the line of sight to the face."""
    ray = camera.unproject_pixels(locate_face(camera, state)[0][None])[0]
    return np.asarray(state[ROLL : YAW + 1] - _compute_ray_angles(ray, state[ROLL]))


def create_pose(camera: Camera, centre: Array, width: float, apparent_angles: Array) -> Array:
    """Return the (6,) pose for results of `locate_face` and `compute_apparent_angles`."""
    pose = np.zeros(POSE_SIZE)
    ray = camera.unproject_pixels(centre[None])[0]
    pose[ROLL : YAW + 1] = apparent_angles + _compute_ray_angles(ray, apparent_angles[0])
    distance = camera.focal_length / width
    offset = compute_rotation(pose) @ _FACE_CENTRE
    pose[:2] = ray[:2] * (distance + offset[2]) - offset[:2]
    pose[LOG_DISTANCE] = math.log(distance)
    return pose


def extend_pose(pose: Array, state_size: int) -> Array:
    """Append zero deformation weights to `pose`, up to a length of `state_size`."""
    return np.concatenate([pose, np.zeros(state_size - len(pose))])


def _compute_ray_angles(ray: Array, roll: float) -> Array:
    """Return (0, pitch, yaw) of a face on `ray` that points at the camera."""
    cos, sin = math.cos(roll), math.sin(roll)
    return np.array(
        [0, math.atan(cos * ray[1] - sin * ray[0]), -math.atan(cos * ray[0] + sin * ray[1])]
    )
