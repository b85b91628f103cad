"""A z-buffer for triangle meshes."""

from typing import NamedTuple

import numpy as np

from orthofuse.tracking.face.geometry import Array, interpolate_vertices


class Fragments(NamedTuple):
    """The nearest triangle at each pixel that a mesh covers.

    Attributes
    ----------
    pixel_indices : (m,) array
        Flat indices into the image.
    vertex_indices, weights : (m, 3) arrays
        The triangle's vertices, and the pixel's barycentric coordinates.
    """

    pixel_indices: Array
    vertex_indices: Array
    weights: Array

    def interpolate_values(self, vertex_values: Array) -> Array:
        """Interpolate (vertices, ...) values to (m, ...) values at the covered pixels."""
        return interpolate_vertices(vertex_values, self.vertex_indices, self.weights)


def compute_barycentric_weights(corners: Array, points: Array) -> Array:
    """Return the (n, 3) coordinates of (n, 2) `points` in triangles with (n, 3, 2) `corners`."""
    x, y = corners[..., 0] - points[:, :1], corners[..., 1] - points[:, 1:]
    areas = x[:, [1, 2, 0]] * y[:, [2, 0, 1]] - x[:, [2, 0, 1]] * y[:, [1, 2, 0]]
    with np.errstate(divide="ignore", invalid="ignore"):  # A degenerate triangle contains no point.
        return np.asarray(areas / (areas @ np.ones(3))[:, None])


def rasterise_mesh(
    pixels: Array, depths: Array, triangles: Array, shape: tuple[int, int]
) -> Fragments:
    """Find the nearest triangle at each pixel of an image.

    Parameters
    ----------
    pixels : (n, 2) array
        The projected vertices.
    depths : (n,) array
    triangles : (t, 3) array
        Vertex indices.
    shape : (height, width)
    """
    height, width = shape
    a, b, c = pixels[triangles.T]
    # Each step has its own statement, because mypy takes exponential time on nested ufuncs.
    min_corners: Array = np.minimum(np.minimum(a, b), c)
    max_corners: Array = np.maximum(np.maximum(a, b), c)
    lower = np.ceil(min_corners).clip(min=0).astype(np.intp)
    upper = np.floor(max_corners).clip(max=[width - 1, height - 1])
    box_sizes = np.maximum(upper.astype(np.intp) - lower + 1, 0)
    counts = box_sizes[:, 0] * box_sizes[:, 1]

    # One candidate for each pixel of each triangle's bounding box.
    triangle_indices = np.repeat(np.arange(len(triangles)), counts)
    box_indices = np.arange(len(triangle_indices)) - np.repeat(np.cumsum(counts) - counts, counts)
    rows, columns = np.divmod(box_indices, box_sizes[:, 0].take(triangle_indices))
    points = lower.take(triangle_indices, axis=0) + np.column_stack([columns, rows])
    weights = compute_barycentric_weights(pixels[triangles].take(triangle_indices, axis=0), points)
    inside = np.flatnonzero(np.minimum.reduce(list(weights.T)) >= -1e-9)
    candidates = Fragments(
        points.take(inside, axis=0) @ [1, width],
        triangles.take(triangle_indices[inside], axis=0),
        weights.take(inside, axis=0),
    )

    candidate_depths = candidates.interpolate_values(depths)
    z_buffer = np.full(height * width, np.inf)
    np.minimum.at(z_buffer, candidates.pixel_indices, candidate_depths)
    nearest = np.flatnonzero(candidate_depths == z_buffer[candidates.pixel_indices])
    _, first = np.unique(candidates.pixel_indices[nearest], return_index=True)
    return Fragments(*(field[nearest[first]] for field in candidates))
