"""Synthetic quadrupeds that walk in front of a rig of cameras, with known 3-D joints."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from orthofuse.models import Camera
from orthofuse.pose import Detections

# Each joint's parent, its offset from it, and the amplitude in radians of its swing. The trunk is
# 1 long, which is about 100 px.
_BODY = {
    "hips": (None, (0, 0, 0.6), 0),
    "neck": ("hips", (1, 0, 0.05), 0.05),
    "nose": ("neck", (0.4, 0, 0.2), 0.3),
    "tail": ("hips", (-0.5, 0, 0.15), 0.4),
    "left_elbow": ("neck", (0, 0.2, -0.3), 0.5),
    "left_hand": ("left_elbow", (0.05, 0, -0.3), 0.7),
    "right_elbow": ("neck", (0, -0.2, -0.3), -0.5),
    "right_hand": ("right_elbow", (0.05, 0, -0.3), -0.7),
    "left_knee": ("hips", (0.1, 0.2, -0.3), -0.5),
    "left_foot": ("left_knee", (-0.1, 0, -0.3), -0.7),
    "right_knee": ("hips", (0.1, -0.2, -0.3), 0.5),
    "right_foot": ("right_knee", (-0.1, 0, -0.3), 0.7),
}
JOINTS = list(_BODY)
BONES = [(parent, joint) for joint, (parent, _, _) in _BODY.items() if parent]


def create_cameras(count, unit=1.0, **options):
    """Return cameras at uneven angles and heights around the origin."""
    cameras = []
    for index in range(count):
        angle = 2 * np.pi * index / max(count, 3) + 0.3 * np.sin(5 * index)
        centre = np.array([9 * np.cos(angle), 9 * np.sin(angle), 3 + 2 * (index % 3)])
        forward = -centre / np.linalg.norm(centre)
        right = np.cross(forward, [0, 0, 1])
        right /= np.linalg.norm(right)
        rotation = np.array([right, np.cross(forward, right), forward])
        matrix = [[1000 + 30 * index, 0, 640], [0, 1000 + 30 * index, 480], [0, 0, 1]]
        translation = -rotation @ centre * unit
        cameras.append(
            Camera(matrix, rotation, translation, name=f"cam{index}", size=(1280, 960), **options)
        )
    return cameras


def create_poses(frame_count, animal_count, sizes=None):
    """Return (frames, animals, joints, 3). The animals pass each other on concentric circles."""
    times = np.arange(frame_count)
    xyz = np.empty((frame_count, animal_count, len(JOINTS), 3))
    for animal in range(animal_count):
        direction, radius = (-1) ** animal, 1.2 + 0.9 * animal
        angle = direction * 0.03 * times / radius + 2.1 * animal
        heading = Rotation.from_euler("z", (angle + direction * np.pi / 2)[:, None])
        centre = radius * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
        for joint, (parent, offset, swing) in enumerate(_BODY.values()):
            pitch = Rotation.from_euler("y", swing * np.sin(0.2 * times + animal)[:, None])
            start = xyz[:, animal, JOINTS.index(parent)] if parent else centre
            size = sizes[animal] if sizes else 1
            xyz[:, animal, joint] = start + size * (heading * pitch).apply(np.array(offset, float))
    return xyz


@dataclass
class Scene:
    xyz: np.ndarray
    cameras: list
    xy: np.ndarray
    """(cameras, frames, joints, K, 2). Candidate k is animal k, and false peaks follow."""
    scores: np.ndarray

    def hide(self, cameras, frames, joints=slice(None), animal=slice(None)):
        for camera in cameras:
            self.scores[camera, frames, joints, animal] = np.nan

    def create_detections(self, grouping=None, **annotations):
        """Shuffle the candidates as far as `grouping` permits."""
        rng = np.random.default_rng(0)
        keys = np.arange(self.scores.shape[3]) + np.zeros(self.scores.shape)
        if grouping != "tracks":
            keys[:] = rng.random(self.scores[:, :, : 1 if grouping else None].shape)
        order = np.argsort(keys, 3)
        xy = np.take_along_axis(self.xy, order[..., None], 3)
        scores = np.take_along_axis(self.scores, order, 3)
        return [
            Detections(*arrays, JOINTS, grouping=grouping, **annotations)
            for arrays in zip(xy, scores, strict=True)
        ]

    def measure_errors(self, xyz):
        """Return each joint's distance from `xyz`. All frames share one matching of animals."""
        distances = np.linalg.norm(self.xyz[:, :, None] - xyz[:, None], axis=-1)
        distances = np.where(np.isnan(distances), np.inf, distances)
        rows, columns = linear_sum_assignment(np.minimum(distances, 1).mean((0, 3)))
        assert len(rows) == self.xyz.shape[1], f"got {xyz.shape[1]} animals"
        return distances[:, rows, columns]


def create_scene(xyz, cameras, *, noise=1.0, dropout=0.0, false_peak_count=0, seed=0):
    """Project `xyz`, with `noise` in pixels. False peaks are near animals, and score as high."""
    rng = np.random.default_rng(seed)
    xy = np.array([camera.project(xyz) for camera in cameras]).swapaxes(2, 3)
    false_peaks = xy[:, :, :, rng.integers(xyz.shape[1], size=false_peak_count)]
    false_peaks = false_peaks + rng.normal(0, 60, false_peaks.shape)
    xy = np.concatenate([xy + rng.normal(0, noise, xy.shape), false_peaks], 3)
    scores = rng.uniform(0.6, 1, xy.shape[:-1])
    scores[rng.random(scores.shape) < dropout] = np.nan
    return Scene(xyz, cameras, xy, scores)
