"""Projection, Jacobians, rasterisation and visibility."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.geometry import PITCH, ROLL, YAW, Camera, compute_rotation
from orthofuse.tracking.face.mesh import sample_surface
from orthofuse.tracking.face.placement import compute_apparent_angles, create_pose, locate_face
from orthofuse.tracking.face.raster import rasterise_mesh

CAMERA = Camera(400.0, np.array([160.0, 120.0]))


def generate_state(seed):
    state = np.random.default_rng(seed).normal(0, 0.4, 92)
    state[2] += 1.6
    return state


def create_rotated_state(axis=YAW, degrees=0.0):
    state = np.zeros(92)
    state[2], state[axis] = 1.8, np.radians(degrees)
    return state


def get_feature_points(model, *names):
    return model.surface.interpolate_points(
        *model.locate_points(np.array([anatomy.FEATURES[n] for n in names]))
    )


def test_builtin_face_has_80_independent_shape_modes_and_12_motion_parameters(model):
    assert (len(model.shape_names), len(model.motion_names)) == (80, 12)
    assert np.linalg.matrix_rank(model.surface.basis.reshape(-1, 86)) == 86


@pytest.mark.parametrize("seed", range(4))
def test_jacobian_matches_central_differences(model, seed):
    state, points = generate_state(seed), model.skin[::10]
    directions = np.random.default_rng(seed).normal(size=(len(points), 2))

    def project_on_directions(x):
        return np.sum(points.project_points(CAMERA, x).pixels * directions, axis=1)

    numeric = np.column_stack(
        [
            project_on_directions(state + h) - project_on_directions(state - h)
            for h in 1e-6 * np.eye(92)
        ]
    )
    analytic = points.project_points(CAMERA, state).compute_jacobian(directions)
    np.testing.assert_allclose(analytic, numeric / 2e-6, atol=1e-5)


def test_rotation_matches_scipy():
    state = generate_state(0)
    expected = Rotation.from_euler("ZXY", state[3:6] * [1, -1, -1]).as_matrix()
    np.testing.assert_allclose(compute_rotation(state), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("axis", "feature", "coordinate", "sign"),
    [(ROLL, "right_outer_eye", 1, 1), (PITCH, "nose_tip", 1, -1), (YAW, "nose_tip", 0, 1)],
)
def test_positive_angles_are_clockwise_up_and_right(model, axis, feature, coordinate, sign):
    point = get_feature_points(model, feature)
    offsets = (
        point.project_points(CAMERA, create_rotated_state(axis, 15)).pixels
        - point.project_points(CAMERA, create_rotated_state()).pixels
    )
    assert sign * offsets[0, coordinate] > 3


def test_created_pose_has_requested_position_width_and_angles():
    angles = np.array([0.5, -0.1, 0.3])
    state = create_pose(CAMERA, np.array([40.0, 200.0]), 70.0, angles)
    centre, width = locate_face(CAMERA, state)
    np.testing.assert_allclose([*centre, width], [40, 200, 70])
    np.testing.assert_allclose(compute_apparent_angles(CAMERA, state), angles)


def test_nearest_triangle_is_rasterised_in_any_order():
    pixels = np.array([[0, 0], [8, 0], [0, 8], [0, 0], [4, 0], [0, 4]], float)
    depths, triangles = np.repeat([2.0, 1.0], 3), np.array([[0, 1, 2], [5, 4, 3]])
    for order in (triangles, triangles[::-1]):
        pixel_indices, vertex_indices, weights = rasterise_mesh(pixels, depths, order, (6, 7))
        y, x = np.divmod(pixel_indices, 7)
        assert len(pixel_indices) == sum(i + j <= 8 for i in range(6) for j in range(7))
        assert np.array_equal(vertex_indices[:, 0] > 2, x + y <= 4)
        np.testing.assert_allclose(np.einsum("mc,mci->im", weights, pixels[vertex_indices]), [x, y])


@pytest.mark.parametrize("yaw", [-60, 50])
def test_self_occlusion_agrees_with_z_buffer(model, yaw):
    state, camera = create_rotated_state(YAW, yaw), Camera(1800.0, np.array([300.0, 300.0]))
    points = model.surface.interpolate_points(
        *sample_surface(model.surface.rest, model.triangles, 20_000)[:2]
    )
    mesh, skin = model.surface.project_points(camera, state), points.project_points(camera, state)
    pixel_indices, vertex_indices, weights = rasterise_mesh(
        mesh.pixels, mesh.camera_points[:, 2], model.triangles, (600, 600)
    )
    depth = np.full((600, 600), np.inf)
    depth.flat[pixel_indices] = np.sum(weights * mesh.camera_points[vertex_indices, 2], axis=1)
    x, y = np.round(skin.pixels).astype(int).T
    is_occluded = skin.camera_points[:, 2] > depth[y, x] + 0.03
    is_front_facing = np.vecdot(points.normals, points.compute_view_directions(state)) > 0.1
    is_predicted_occluded = model.compute_visibility(points, state) == 0
    assert (is_occluded & is_front_facing).sum() >= 100, "the nose occludes part of the far cheek"
    assert is_predicted_occluded[is_occluded & is_front_facing].mean() > 0.7
    assert is_predicted_occluded[~is_occluded & is_front_facing].mean() < 0.02


def test_constrained_point_stays_on_its_ray_for_any_shape(model):
    state = create_rotated_state(YAW, 10)
    pixels = (
        get_feature_points(model, "nose_tip", "left_cheek", "chin")
        .project_points(CAMERA, state)
        .pixels
        + 1
    )
    constrained = model.constrain_to_rays(
        model.pick_points(pixels, CAMERA, state), pixels, CAMERA, state
    )
    reshaped = np.append(state[:12], generate_state(1)[12:] * 3)
    before, after = (
        constrained.project_points(CAMERA, state),
        constrained.project_points(CAMERA, reshaped),
    )
    np.testing.assert_allclose(after.pixels, pixels, atol=1e-9)
    assert np.abs(after.camera_points - before.camera_points).max() > 0.01
