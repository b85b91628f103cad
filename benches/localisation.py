"""Localise a robot among unidentified landmarks, with settings fitted to each log's own readings.

A log is any object with the attributes of `RobotLog`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofuse import cues

type Array = NDArray[np.float64]

# Of each coordinate of the initial pose, in metres and radians.
INITIAL_SIGMA = 0.05


class RobotLog(NamedTuple):
    """Step k has the observations ``offsets[k]:offsets[k + 1]``. The variances are nominal."""

    initial_pose: Array
    increments: Array
    process_variances: Array
    landmarks: Array
    offsets: NDArray[np.int64]
    observations: Array
    observation_variances: Array
    sensor_offset: float


def describe_log(log: RobotLog) -> tuple[cues.Gaussian, cues.Odometry, cues.LandmarkLog]:
    steps = np.repeat(np.arange(len(log.increments)), np.diff(log.offsets))
    sensor = cues.LandmarkLog(
        log.observations,
        np.sqrt(log.observation_variances),
        log.landmarks,
        steps=steps,
        sensor_offset=log.sensor_offset,
    )
    prior = cues.Gaussian(log.initial_pose, INITIAL_SIGMA**2)
    return prior, cues.Odometry(log.increments, log.process_variances), sensor


def fit_settings(log: RobotLog) -> cues.LogSettings:
    return cues.fit_log(*describe_log(log))


def estimate_trajectory(log: RobotLog, settings: cues.LogSettings) -> tuple[Array, Array]:
    """Return the filtered and the smoothed poses, each of shape (steps, 3)."""
    track = cues.filter_log(*describe_log(log), settings)
    return track.mean, track.smoothed_mean
