"""A robot's pose (x, y, heading) in a warehouse, from lidar, a magnetic map and a radio fix."""

import numpy as np
from scipy.spatial import KDTree

from orthofuse import cues
from tests.support.cue_scenes import Array, Problem, Scene

SIDE_LENGTH = 16.0  # metres
BEAM_COUNT = 360
RANGE_SIGMA = 0.03  # metres
MAX_MATCH_DISTANCE = 0.4  # metres; a return farther than this from the map is unmatched
HEADING_SIGMA = 0.05  # radians, of the prior
# The mean squared displacement of a return three metres away.
METRIC = np.diag([1.0, 1.0, 9.0])

SCENES = {
    "warehouse": Scene(0.6, 0.15, feature_count=1),
    "warehouse-wrong": Scene(0.3, 0.15, feature_count=1, outlier_rate=0.3),
}


def _transform_points(points: Array, pose: Array) -> tuple[Array, Array]:
    """Return the robot's points in the world, and their derivative with respect to its heading."""
    cos, sin = np.cos(pose[2]), np.sin(pose[2])
    rotated = points @ np.array([[cos, sin], [-sin, cos]])
    return rotated + pose[:2], rotated[:, ::-1] * [-1, 1]


def _generate_lidar_cue(truth: Array, rng: np.random.Generator) -> cues.LeastSquares:
    """Point-to-line ICP against a map of randomly placed crates."""
    centres = rng.uniform(-SIDE_LENGTH / 2, SIDE_LENGTH / 2, (60, 2))
    centres = centres[np.linalg.norm(centres - truth[:2], axis=1) > 1.0]
    angles = rng.uniform(0, np.pi, (len(centres), 1)) + np.arange(4) * np.pi / 2
    normals = np.stack((np.cos(angles), np.sin(angles)), axis=-1).reshape(-1, 2)
    tangents, half_widths = (
        normals[:, ::-1] * [-1, 1],
        rng.uniform(0.15, 0.5, len(centres)).repeat(4),
    )
    face_centres = centres.repeat(4, axis=0) + half_widths[:, None] * normals

    bearings = np.linspace(0, 2 * np.pi, BEAM_COUNT, endpoint=False)
    beams = np.column_stack((np.cos(bearings), np.sin(bearings)))
    rays, to_face = _transform_points(beams, truth)[0] - truth[:2], face_centres - truth[:2]
    ranges = (to_face * normals).sum(axis=1) / (rays @ normals.T)
    tangent_offsets = ranges * (rays @ tangents.T) - (to_face * tangents).sum(axis=1)
    ranges = np.where((ranges > 0) & (np.abs(tangent_offsets) < half_widths), ranges, np.inf).min(
        axis=1
    )
    is_hit = np.isfinite(ranges)
    scan = beams[is_hit] * (ranges[is_hit] + rng.normal(0, RANGE_SIGMA, is_hit.sum()))[:, None]

    spacing = np.linspace(-0.95, 0.95, 12)
    surface = (
        face_centres[:, None] + half_widths[:, None, None] * spacing[:, None] * tangents[:, None]
    )
    tree, surface_normals = KDTree(surface.reshape(-1, 2)), normals.repeat(len(spacing), axis=0)

    def compute_residuals(pose: Array) -> tuple[Array, Array]:
        points, derivative = _transform_points(scan, pose)
        distance, nearest = tree.query(points)
        normal, matched = surface_normals[nearest], distance < MAX_MATCH_DISTANCE
        r = np.where(
            matched, ((points - tree.data[nearest]) * normal).sum(axis=1), MAX_MATCH_DISTANCE
        )
        jacobian = np.column_stack((normal, (derivative * normal).sum(axis=1))) * matched[:, None]
        return r / RANGE_SIGMA, jacobian / RANGE_SIGMA

    return cues.LeastSquares(compute_residuals, True, name="lidar")


def _generate_magnetic_cue(truth: Array, rng: np.random.Generator) -> cues.LeastSquares:
    """A ring of magnetometers against a mapped field that varies over about a metre."""
    waves, phases = rng.normal(0, 3.0, (16, 2)), rng.uniform(0, 2 * np.pi, 16)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = 0.6 * np.column_stack((np.cos(angles), np.sin(angles)))
    sigma = 0.2

    def compute_field(pose: Array) -> tuple[Array, Array]:
        points, derivative = _transform_points(ring, pose)
        angle = points @ waves.T + phases
        slope = np.cos(angle) @ waves
        return np.sin(angle).sum(axis=1), np.column_stack((slope, (slope * derivative).sum(axis=1)))

    observed = compute_field(truth)[0] + rng.normal(0, sigma, len(ring))

    def compute_residuals(pose: Array) -> tuple[Array, Array]:
        value, jacobian = compute_field(pose)
        return (value - observed) / sigma, jacobian / sigma

    return cues.LeastSquares(compute_residuals, True, name="magnetic")


def _generate_radio_cue(truth: Array, scene: Scene, rng: np.random.Generator) -> cues.LeastSquares:
    """A position fix, which does not observe the heading. A reflection makes it an outlier."""
    jacobian = np.eye(2, 3) / scene.feature_sigma
    observed = jacobian @ truth + rng.normal(size=2)
    if rng.random() < scene.outlier_rate:
        angle = rng.uniform(0, 2 * np.pi)
        observed += 8 * np.array([np.cos(angle), np.sin(angle)])
    return cues.LeastSquares(
        lambda x: (jacobian @ x - observed, jacobian), True, one_step=True, name="radio", cost=0
    )


def generate_problem(scene: Scene, rng: np.random.Generator) -> Problem:
    """Sample a warehouse, a field, and a pose from the prior."""
    sigma = np.array([scene.motion_sigma, scene.motion_sigma, HEADING_SIGMA])
    truth = rng.normal(size=3) * sigma
    sources = [
        _generate_lidar_cue(truth, rng),
        _generate_magnetic_cue(truth, rng),
        _generate_radio_cue(truth, scene, rng),
    ]
    return Problem(cues.Gaussian(np.zeros(3), sigma**2), sources, truth, METRIC, 0.1)
