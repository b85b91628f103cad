"""Random observation models, and their residuals from the definitions."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from orthofuse import models

DISTORTION_SCALES = np.array([0.2, 0.05, 2e-3, 2e-3, 0.01, 0.05, 0.01, 0.01, *[1e-3] * 4])


def wrap_angle(angle, period=2 * np.pi):
    return angle - period * np.round(angle / period)


def create_camera(rng, position, target=(0, 0, 0), coefficient_count=0, fisheye=False):
    """Return a camera at `position` that looks at `target`, with a random roll and lens."""
    axis = np.subtract(target, position, dtype=float)
    rotation = Rotation.align_vectors(
        [[0, 0, 1], rng.normal(size=3)], [axis, [0, 0, 1]], [np.inf, 1]
    )[0]
    focal_length = rng.uniform(500, 1500)
    matrix = [[focal_length, 0, 640], [0, focal_length * rng.uniform(0.95, 1.05), 480], [0, 0, 1]]
    scales = [0.05, 0.01, 0.003, 0.001] if fisheye else DISTORTION_SCALES[:coefficient_count]
    distortions = rng.normal(size=len(scales)) * scales
    return models.Camera(
        matrix, rotation.as_rotvec(), -rotation.apply(position), distortions, fisheye
    )


def project_with_opencv(camera, points):
    points = np.reshape(points, (-1, 1, 3)).astype(float)
    project = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    distortions = camera.distortions.copy() if camera.distortions.size else np.zeros(4)
    arguments = camera.rotation.copy(), camera.translation.copy(), camera.matrix.copy(), distortions
    return project(points, *arguments)[0].reshape(-1, 2)


def rotate_point(point, angle):
    sin, cos = np.sin(angle), np.cos(angle)
    return np.array([cos * point[0] - sin * point[1], sin * point[0] + cos * point[1]])


def compute_residuals(model, x, modes):
    """Return the (K, h) residuals of `modes` at the inputs `x`."""
    x, modes = np.asarray(x, float), np.asarray(modes, float)
    match model:
        case None:
            return x - modes
        case models.Linear(H=matrix):
            return matrix @ x - modes
        case models.Camera():
            is_visible = np.isfinite(model.project(x)).all()
            return (project_with_opencv(model, x) if is_visible else np.inf) - modes
        case models.Range(anchor=anchor):
            return np.linalg.norm(x - anchor) - modes
        case models.RangeDifference(a=a, b=b):
            return np.linalg.norm(x - a) - np.linalg.norm(x - b) - modes
        case models.Bearing(origin=origin):
            return wrap_angle(np.arctan2(*(x - origin)[::-1]) - modes)
        case models.Rigid(point=point):
            return x[:2] + rotate_point(point, x[2]) - modes
        case models.RangeBearing(z=(distance, bearing), sensor_offset=offset):
            dx, dy = (modes - x[:2] - rotate_point([offset, 0], x[2])).T
            angles = wrap_angle(np.arctan2(dy, dx) - x[2] - bearing)
            return np.column_stack([np.hypot(dx, dy) - distance, angles])


def create_observation(rng, kind, x, extent=10.0):
    """Return a random model of the class `kind`, and the mode whose residual is 0 at `x`."""
    point = rng.uniform(-extent, extent, 3)
    match kind:
        case "Linear":
            model = models.Linear(rng.normal(size=(rng.integers(1, 3), len(x))))
        case "Camera":
            count = rng.choice([0, 4, 5, 8, 12])
            position = 3 * extent * point / np.linalg.norm(point)
            model = create_camera(rng, position, rng.normal(size=3), count, rng.random() < 0.2)
        case "Range":
            model = models.Range(point[: len(x)])
        case "RangeDifference":
            model = models.RangeDifference(point[: len(x)], rng.uniform(-extent, extent, len(x)))
        case "Bearing":
            model, x = models.Bearing(point[:2]), x[:2]
        case "Rigid":
            model = models.Rigid(point[:2])
        case "RangeBearing":
            offset = rng.choice([0, 0.3, -0.5])
            reading = compute_residuals(models.RangeBearing([0, 0], offset), x, [point[:2]])[0]
            return models.RangeBearing(reading, offset), point[:2]
    return model, compute_residuals(model, x, np.zeros((1, 1)))[0]


KINDS = ["Linear", "Camera", "Range", "RangeDifference", "Bearing", "Rigid", "RangeBearing"]
