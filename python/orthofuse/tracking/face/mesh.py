"""Triangle meshes with blendshapes: validation, normals and surface sampling."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.tracking.face.geometry import Array, interpolate_vertices, normalise_vectors

#: The limit on expression and shape modes together. The filter's cost is cubic in their number.
MAX_MODES = 400
# The limit on a coordinate's magnitude, so that the fourth powers in an area's norm stay finite.
_MAX_COORDINATE = 1e50


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with linear deformation modes.

    Attributes
    ----------
    vertices : (n, 3) array
    triangles : (m, 3) array
        0-based vertex indices.
    expressions, shapes : dict of str to (n, 3) array
        Vertex displacements.
    """

    vertices: Array
    triangles: Array
    expressions: dict[str, Array]
    shapes: dict[str, Array]


def validate_mesh(
    vertices: ArrayLike,
    triangles: ArrayLike,
    expressions: Mapping[str, ArrayLike],
    shapes: Mapping[str, ArrayLike],
) -> Mesh:
    """Convert the arguments to a `Mesh`.

    Raises
    ------
    ValueError
        If an array has the wrong shape or type, a value is not finite, a vertex index is out of
        range, a blendshape holds positions, or there are over `MAX_MODES` blendshapes.
    """
    points, indices = _convert_rows(vertices, "vertices"), _convert_rows(triangles, "triangles")
    is_invalid = (indices != np.round(indices)) | (indices < 0) | (indices >= len(points))
    if is_invalid.any():
        raise ValueError(
            f"triangles must hold vertex indices from 0 to {len(points) - 1}, "
            f"got {indices[is_invalid][0]:g} in row {np.argwhere(is_invalid)[0, 0]}"
        )
    if (mode_count := len(expressions) + len(shapes)) > MAX_MODES:
        raise ValueError(f"a mesh can have at most {MAX_MODES} blendshapes, got {mode_count}")

    def convert_mode(name: str, mode: ArrayLike) -> Array:
        displacements = _convert_rows(mode, f"blendshape {name!r}")
        if len(displacements) != len(points):
            raise ValueError(
                f"blendshape {name!r} must have the mesh's {len(points)} vertices, "
                f"got {len(displacements)}"
            )
        if (displacements.std(axis=0) >= 0.85 * points.std(axis=0)).all():
            raise ValueError(
                f"blendshape {name!r} must hold displacements from the neutral vertices, "
                "not positions, but it is as large as the mesh"
            )
        return displacements

    return Mesh(
        points,
        indices.astype(np.intp),
        {name: convert_mode(name, mode) for name, mode in expressions.items()},
        {name: convert_mode(name, mode) for name, mode in shapes.items()},
    )


def _convert_rows(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold numbers, got dtype {array.dtype}")
    if array.ndim != 2 or array.shape[1] != 3 or not len(array):
        raise ValueError(f"{name} must have shape (n, 3) with n > 0, got {array.shape}")
    array = array.astype(float)
    if len(invalid := np.argwhere(~(np.abs(array) <= _MAX_COORDINATE))):
        raise ValueError(
            f"{name} must be finite and within ±{_MAX_COORDINATE:g}, "
            f"got {array[*invalid[0]]:g} in row {invalid[0, 0]}"
        )
    return array


def compute_triangle_normals(vertices: Array, triangles: Array) -> Array:
    """Return (m, 3) normals whose length is twice the triangle's area."""
    a, b, c = vertices[triangles.T]
    return np.cross(b - a, c - a)


def compute_vertex_normals(vertices: Array, triangles: Array) -> Array:
    """Return (n, 3) unit normals, weighted by the areas of the triangles around each vertex."""
    normals = np.repeat(compute_triangle_normals(vertices, triangles), 3, axis=0)
    sums = [np.bincount(triangles.ravel(), column, len(vertices)) for column in normals.T]
    return normalise_vectors(np.column_stack(sums))


def sample_surface(vertices: Array, triangles: Array, count: int) -> tuple[Array, Array, Array]:
    """Draw `count` points uniformly from the surface, with a fixed seed.

    Returns
    -------
    vertex_indices, weights, positions : (count, 3) arrays

    Raises
    ------
    ValueError
        If the surface has no area.
    """
    areas = np.linalg.norm(compute_triangle_normals(vertices, triangles), axis=1)
    if not areas.sum() > 0:
        raise ValueError("triangles must have a positive total area, got 0")
    rng = np.random.default_rng(0)
    vertex_indices = rng.choice(triangles, count, p=areas / areas.sum())
    weights = rng.dirichlet(np.ones(3), count)
    return vertex_indices, weights, interpolate_vertices(vertices, vertex_indices, weights)
