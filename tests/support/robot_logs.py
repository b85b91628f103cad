"""A simulated robot among unidentified landmarks, with moving false ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofuse import cues

type Array = NDArray[np.float64]

PROCESS_SIGMAS = np.array([0.01, 0.003, 0.008])
READING_SIGMAS = np.array([0.05, 0.02])
SENSOR_OFFSET = 0.2
_MAX_RANGE, _MAX_BEARING = 5.0, 1.0
# They cover a square of 20 m.
_LANDMARK_COUNT = 55


class RobotRun(NamedTuple):
    """`labels` has the landmark of each reading, or -1."""

    poses: Array
    increments: Array
    landmarks: Array
    steps: NDArray[np.int64]
    readings: Array
    labels: NDArray[np.int64]

    def describe_log(
        self, process_scale: float = 1.0, noise_scale: float = 1.0, **options: object
    ) -> tuple[cues.Gaussian, cues.Odometry, cues.LandmarkLog]:
        """Return the arguments of `filter_log`, with the true noise times these factors."""
        sigma = noise_scale * READING_SIGMAS
        return (
            cues.Gaussian([0, -3, 0], 1e-4),
            cues.Odometry(self.increments, (process_scale * PROCESS_SIGMAS) ** 2),
            cues.LandmarkLog(
                self.readings,
                sigma,
                self.landmarks,
                steps=self.steps,
                sensor_offset=SENSOR_OFFSET,
                **options,
            ),
        )

    def measure_errors(self, poses: Array) -> Array:
        return np.linalg.norm(poses[:, :2] - self.poses[:, :2], axis=1)


def move_pose(pose: Array, increment: Array) -> Array:
    """Return the pose after a forward, lateral and angular increment."""
    shift = complex(*increment[:2]) * np.exp(1j * (pose[2] + increment[2] / 2))
    return pose + np.array([shift.real, shift.imag, increment[2]])


def simulate_robot(
    seed: int,
    step_count: int = 600,
    *,
    false_count: int = 3,
    gains: tuple[float, float] = (1.0, 1.0),
    kidnap_step: int | None = None,
) -> RobotRun:
    """Drive around a circle. The true distance and turn are the odometry's times `gains`."""
    rng = np.random.default_rng(seed)
    landmarks, false_objects = (
        rng.uniform(-10, 10, (_LANDMARK_COUNT, 2)),
        rng.uniform(-5, 5, (false_count, 2)),
    )
    phases = np.arange(step_count) / 15
    increments = np.column_stack((0.06 + 0.04 * np.cos(phases / 3), 0.02 + 0.04 * np.sin(phases)))
    errors = rng.normal(0, PROCESS_SIGMAS, (step_count, 3))
    pose, poses = np.array([0.0, -3.0, 0.0]), np.empty((step_count, 3))
    for step, error in enumerate(errors):
        if step == kidnap_step:
            pose = np.array([-pose[0], -pose[1], pose[2] + 3.0])
        # It steers toward a radius of 3 m, so that it stays on the map.
        course = np.arctan2(pose[1], pose[0]) + np.pi / 2 + np.arctan(np.hypot(*pose[:2]) - 3)
        increments[step, 1] += 0.05 * np.sin(course - pose[2])
        pose = poses[step] = move_pose(pose, np.insert(increments[step] * gains, 1, 0) + error)
    paths = false_objects + rng.normal(0, 0.01, (step_count, false_count, 2)).cumsum(axis=0)
    points = np.concatenate(
        (np.broadcast_to(landmarks, (step_count, *landmarks.shape)), paths), axis=1
    )
    offsets = ((points - poses[:, None, :2]) @ [1, 1j]) * np.exp(-1j * poses[:, 2:]) - SENSOR_OFFSET
    is_seen = (
        (abs(offsets) > 0.5) & (abs(offsets) < _MAX_RANGE) & (abs(np.angle(offsets)) < _MAX_BEARING)
    )
    steps, labels = np.nonzero(is_seen & (rng.random(is_seen.shape) < 0.7))
    readings = np.column_stack((abs(offsets[steps, labels]), np.angle(offsets[steps, labels])))
    readings += rng.normal(0, READING_SIGMAS, readings.shape)
    return RobotRun(
        poses,
        increments,
        landmarks,
        steps,
        readings,
        np.where(labels < _LANDMARK_COUNT, labels, -1),
    )
