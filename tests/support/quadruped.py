"""A synthetic walking quadruped in top view, with positions as complex numbers."""

import numpy as np
from numpy.testing import assert_array_equal

from orthofuse.pose import Detections

REST_POSE = {
    "nose": 60,
    "neck": 35,
    "hip": -15,
    "tail": -55,
    "left_elbow": 35 + 22j,
    "right_elbow": 35 - 22j,
    "left_paw": 50 + 38j,
    "right_paw": 50 - 38j,
}
JOINTS = list(REST_POSE)
NOSE, NECK, HIP, TAIL, LEFT_ELBOW, RIGHT_ELBOW, LEFT_PAW, RIGHT_PAW = range(len(JOINTS))
BONES = [
    ("nose", "neck"),
    ("neck", "hip"),
    ("hip", "tail"),
    ("neck", "left_elbow"),
    ("neck", "right_elbow"),
    ("left_elbow", "left_paw"),
    ("right_elbow", "right_paw"),
]


def simulate_walk(frames=120, start=0, speed=2.0, heading=0.0, size=1.0, seed=0):
    """Return (frames, joints) complex positions. Speed, heading and size may vary by frame."""
    time = np.arange(frames)
    pose = np.tile(np.array(list(REST_POSE.values()), complex), (frames, 1))
    swing = np.exp(0.4j * np.sin(time / 4))
    for elbow, paw in ((LEFT_ELBOW, LEFT_PAW), (RIGHT_ELBOW, RIGHT_PAW)):
        pose[:, paw] = pose[:, elbow] + (pose[:, paw] - pose[:, elbow]) * swing
    direction = np.exp(1j * heading) * np.ones(frames)
    jitter = np.random.default_rng(seed).normal(0, 0.5, (*pose.shape, 2)) @ [1, 1j]
    return (
        start + np.cumsum(speed * direction)[:, None] + pose * (size * direction)[:, None] + jitter
    )


def stack_detections(*layers, joints=JOINTS, frames=None, **annotations):
    """Stack (positions, score) layers, where NaN is no peak."""
    positions = np.stack([positions for positions, _ in layers], -1)
    scores = np.stack([np.broadcast_to(score, positions.shape[:2]) for _, score in layers], -1)
    return Detections(
        np.stack([positions.real, positions.imag], -1), scores, joints, frames, **annotations
    )


def keep_only(positions, *index):
    """Keep the indexed positions, and make the rest NaN."""
    kept = np.full_like(positions, np.nan)
    kept[index] = positions[index]
    return kept


def set_missing(positions, *index):
    """Return a copy with NaN at `index`."""
    masked = positions.copy()
    masked[index] = np.nan
    return masked


def get_tracks(poses):
    """Return (animals, frames, joints) complex positions."""
    return (poses.xy @ [1, 1j]).swapaxes(0, 1)


def assert_same_animals(actual, expected):
    """Assert that (animals, frames, joints) tracks are equal up to the order of the animals."""
    order = [int(np.argmax([(track == animal).sum() for track in actual])) for animal in expected]
    assert_array_equal(actual[order], expected)
