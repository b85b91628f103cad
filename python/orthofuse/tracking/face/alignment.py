"""Registration of a user's mesh to the built-in face, by a similarity transform."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.geometry import Array
from orthofuse.tracking.face.mesh import Mesh, compute_triangle_normals, sample_surface

# The limit on the RMS distance from the average face, in face widths. Faces score 0.01 to 0.02,
# and an ellipsoid 0.045.
_MAX_RMS_DISTANCE = 0.036
# Trial ratios of the face's width to the mesh's longest side: from a bust to a mask.
_WIDTH_RATIOS = np.geomspace(0.15, 1.1, 16)
# In face widths. Points farther from the average face, such as teeth and hair, are outliers.
_INLIER_DISTANCE = 0.08
# Iterations of closest-point matching: enough for an initial error of 15 degrees.
_ICP_ITERATIONS = 40
# A point inside the head, in model coordinates, from which every skin normal points away.
_INTERIOR_POINT = np.array([0.0, 0.15, 0.3])


def align_mesh(mesh: Mesh) -> Mesh:
    """Rotate, scale and translate `mesh` into model coordinates, and orient its triangles outward.

    Raises
    ------
    ValueError
        If the mesh has no area, or no part of it is close to the average face.
    """
    mesh_tree = KDTree(sample_surface(mesh.vertices, mesh.triangles, 40_000)[2])
    average_vertices, average_triangles = anatomy.create_average_mesh()
    average_tree = KDTree(sample_surface(average_vertices, average_triangles, 5000)[2])
    anchors = average_tree.data[_is_in_face_region(average_tree.data)][::4]
    nose_tip = average_vertices[average_vertices[:, 2].argmin()]
    matrix, offset = _find_initial_transform(mesh_tree, anchors[::8], nose_tip)

    # Iterative closest points. Matching in both directions keeps the scale unbiased.
    for _ in range(_ICP_ITERATIONS):
        samples = mesh_tree.data[_is_in_face_region(mesh_tree.data @ matrix.T + offset)]
        samples = samples[:: len(samples) // len(anchors) + 1]
        distances, nearest = average_tree.query(samples @ matrix.T + offset)
        is_inlier = distances < _INLIER_DISTANCE
        matches = mesh_tree.data[mesh_tree.query((anchors - offset) @ np.linalg.inv(matrix).T)[1]]
        source = np.vstack([matches, samples[is_inlier]])
        target = np.vstack([anchors, average_tree.data[nearest[is_inlier]]])
        if np.linalg.matrix_rank(source - source[0]) < 2:  # The rotation is undetermined.
            break
        rotation, _ = Rotation.align_vectors(target - target.mean(0), source - source.mean(0))
        matrix = np.sqrt(target.var(0).sum() / source.var(0).sum()) * rotation.as_matrix()
        offset = target.mean(0) - matrix @ source.mean(0)
    rms_distance = np.sqrt(np.mean(np.sum((matches @ matrix.T + offset - anchors) ** 2, axis=1)))
    if not rms_distance < _MAX_RMS_DISTANCE:
        raise ValueError(
            "the mesh must be shaped like a face that is upright and points along a coordinate "
            f"axis: its RMS distance from the average face is {rms_distance:.3g} face widths, "
            f"and the limit is {_MAX_RMS_DISTANCE}"
        )
    vertices = mesh.vertices @ matrix.T + offset
    return Mesh(
        vertices,
        _orient_triangles(vertices, mesh.triangles),
        {name: mode @ matrix.T for name, mode in mesh.expressions.items()},
        {name: mode @ matrix.T for name, mode in mesh.shapes.items()},
    )


def _find_initial_transform(tree: KDTree, anchors: Array, nose_tip: Array) -> tuple[Array, Array]:
    """Return the (3, 3) matrix and the offset that bring the points of `tree` nearest `anchors`.

    Files differ in unit and axes, and may hold a head or a bust. So all 24 axis-aligned rotations
    are tested at many scales, with the foremost point as the tip of the nose.
    """
    candidates, max_distance = [], 2 * _INLIER_DISTANCE
    for rotation in np.round(Rotation.create_group("O").as_matrix()):
        foremost = tree.data[(tree.data @ rotation[2]).argmin()]
        for width in _WIDTH_RATIOS * np.ptp(tree.data, axis=0).max():
            queries = foremost + width * (anchors - nose_tip) @ rotation
            distances = tree.query(queries, distance_upper_bound=max_distance * width)[0] / width
            cost = np.minimum(distances, max_distance).mean()
            candidates.append((cost, rotation / width, nose_tip - rotation @ foremost / width))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _orient_triangles(vertices: Array, triangles: Array) -> Array:
    """Wind every triangle outward. A mirrored half of a mesh often has the opposite winding."""
    normals = compute_triangle_normals(vertices, triangles)
    is_outward = np.vecdot(normals, vertices[triangles[:, 0]] - _INTERIOR_POINT) >= 0
    return np.where(is_outward[:, None], triangles, triangles[:, ::-1])


def _is_in_face_region(points: Array) -> Array:
    """Return a mask of the points in the part of a head that every face mesh has."""
    x, y, z = points.T
    return np.asarray((z < -0.2) & (y > -0.35) & (y < anatomy.CHIN_Y) & (np.abs(x) < 0.6))
