"""A deformable face mesh, and the point sets on it that the cues use."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from orthofuse._files import StrPath
from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.alignment import align_mesh
from orthofuse.tracking.face.geometry import (
    POSE_NAMES,
    Array,
    Camera,
    SurfacePoints,
    compute_rotation,
    normalise_vectors,
)
from orthofuse.tracking.face.mesh import Mesh, compute_vertex_normals, sample_surface, validate_mesh
from orthofuse.tracking.face.mesh_files import read_mesh
from orthofuse.tracking.face.raster import Fragments, compute_barycentric_weights, rasterise_mesh

# The side in pixels of the rasters for picking points, whatever the face's size in the frame.
_RASTER_SIZE = 128
# The orthographic front view: pixels per face width, and the pixel of the model's origin.
_FRONT_SCALE, _FRONT_ORIGIN = 64.0, np.array([64.0, 56.0], np.float32)
# Distances along the line of sight, in face widths, at which the nose or a cheek can occlude.
_OCCLUSION_DISTANCES = np.linspace(0.04, 0.36, 9)
# In face widths. It absorbs the interpolation error of the front depth map.
_DEPTH_TOLERANCE = 0.008


class FaceModel:
    """A triangle mesh of a face, with linear expression and shape modes.

    Parameters
    ----------
    vertices : (n, 3) array_like
        In any unit. A face, head or bust that points roughly along one coordinate axis, and is
        upright along another.
    triangles : (m, 3) array_like of int
        0-based indices into `vertices`.
    expressions, shapes : mapping of str to (n, 3) array_like, optional
        Displacements of the vertices: by an expression at full strength, and by one standard
        deviation of a shape mode. By default, the built-in deformations are applied to the mesh.

    Attributes
    ----------
    surface : SurfacePoints
        The vertices, scaled to a face width of 1, with the expression modes, then the shape modes.
    triangles : (m, 3) array
    expression_names, shape_names : tuple of str

    Raises
    ------
    ValueError
        If an array has the wrong shape or invalid values, or the mesh is not shaped like a face.
    """

    def __init__(
        self,
        vertices: ArrayLike,
        triangles: ArrayLike,
        expressions: Mapping[str, ArrayLike] | None = None,
        shapes: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        mesh = validate_mesh(vertices, triangles, expressions or {}, shapes or {})
        self._set_mesh(align_mesh(mesh))

    @classmethod
    def load(cls, path: StrPath, blendshapes: Iterable[StrPath] = ()) -> FaceModel:
        """Read a mesh from an OBJ or npz file.

        Parameters
        ----------
        path : path-like
            An OBJ file, or an npz file with ``vertices`` and ``triangles`` and, optionally,
            ``expression_deltas``, ``expression_names`` and ``identity_deltas``.
        blendshapes : iterable of path-like
            OBJ files of the same mesh, each with one expression at full strength.

        Raises
        ------
        ValueError
            If a file is corrupt or is not such a mesh. The message names the file and the cause.
        OSError
            If a file cannot be read.
        """
        return cls._from_aligned_mesh(read_mesh(path, blendshapes))

    @staticmethod
    @cache
    def builtin() -> FaceModel:
        """Return the generated average face, with 80 shape modes and 6 expressions."""
        return FaceModel._from_aligned_mesh(Mesh(*anatomy.create_average_mesh(), {}, {}))

    @classmethod
    def _from_aligned_mesh(cls, mesh: Mesh) -> FaceModel:
        model = cls.__new__(cls)
        model._set_mesh(mesh)
        return model

    def _set_mesh(self, mesh: Mesh) -> None:
        vertices, self.triangles = mesh.vertices, mesh.triangles
        expressions = mesh.expressions or anatomy.create_expression_modes(vertices)
        shapes = mesh.shapes or anatomy.create_shape_modes(vertices)
        self.expression_names, self.shape_names = tuple(expressions), tuple(shapes)

        self._front_pixels = vertices[:, :2] * _FRONT_SCALE + _FRONT_ORIGIN
        self._front_fragments = fragments = self._rasterise_mesh(self._front_pixels, vertices[:, 2])
        self._front_depths = np.full((_RASTER_SIZE, _RASTER_SIZE), 10.0, np.float32)
        depths = fragments.interpolate_values(vertices[:, 2])
        self._front_depths.flat[fragments.pixel_indices] = depths

        normals = compute_vertex_normals(vertices, self.triangles)
        outward_sign = -np.sign(normals[fragments.vertex_indices, 2].sum())
        basis = np.stack([*expressions.values(), *shapes.values()], axis=-1)
        self.surface = SurfacePoints(vertices, outward_sign * normals, basis)
        self._wireframes: dict[float, tuple[SurfacePoints, Array]] = {}

    def _rasterise_mesh(self, vertex_pixels: Array, depths: Array) -> Fragments:
        return rasterise_mesh(vertex_pixels, depths, self.triangles, (_RASTER_SIZE, _RASTER_SIZE))

    @property
    def motion_names(self) -> tuple[str, ...]:
        """The parameters that change from frame to frame: the pose, then the expressions."""
        return POSE_NAMES + self.expression_names

    def locate_points(self, positions: Array) -> tuple[Array, Array]:
        """Locate points on the surface by their position in the frontal view.

        Parameters
        ----------
        positions : (k, 2) array
            Model x and y, in face widths.

        Returns
        -------
        vertex_indices, weights : (k, 3) arrays
            The nearest triangle of each position, and its barycentric coordinates.
        """
        pixels = positions * _FRONT_SCALE + _FRONT_ORIGIN
        return _pick_triangles(pixels, self._front_pixels, self._front_fragments)

    def pick_points(self, pixels: Array, camera: Camera, state: Array) -> SurfacePoints:
        """Return the surface points that project to `pixels`, or nearest to them.

        Parameters
        ----------
        pixels : (k, 2) array
        camera : Camera
        state : array
            The pose, then the weights of the expression and shape modes.

        Returns
        -------
        SurfacePoints
            One point per pixel.
        """
        projection = self.surface.project_points(camera, state)
        origin = projection.pixels.min(axis=0)
        zoom = (_RASTER_SIZE - 1) / np.ptp(projection.pixels, axis=0).max()
        vertex_pixels = (projection.pixels - origin) * zoom
        fragments = self._rasterise_mesh(vertex_pixels, projection.camera_points[:, 2])
        picked = _pick_triangles((pixels - origin) * zoom, vertex_pixels, fragments)
        return self.surface.interpolate_points(*picked)

    def constrain_to_rays(
        self, points: SurfacePoints, pixels: Array, camera: Camera, state: Array
    ) -> SurfacePoints:
        """Make `points` project to `pixels` at the motion in `state`, for every shape.

        A point observed at a pixel stays on that ray when the shape is refined. So each shape mode
        is replaced by the displacement along the ray that keeps the point on the surface.

        Parameters
        ----------
        points : SurfacePoints
        pixels : (n, 2) array
            One per point.
        camera : Camera
        state : array
            The pose, then the weights of the expression and shape modes.

        Returns
        -------
        SurfacePoints
            `points`, with new rest positions and shape modes.
        """
        camera_points = points.project_points(camera, state).camera_points
        rays, rotation = camera.unproject_pixels(pixels), compute_rotation(state)
        directions = normalise_vectors(rays @ rotation)
        expression_modes, shape_modes = np.dsplit(points.basis, [len(self.expression_names)])
        # The limit keeps the displacement bounded at grazing incidence.
        cosines = np.minimum(np.vecdot(points.normals, directions), -0.4)[:, None]
        ray_modes = np.einsum("ni,nj,njk->nik", directions / cosines, points.normals, shape_modes)
        rest = points.rest + (rays * camera_points[:, 2:] - camera_points) @ rotation
        rest += (shape_modes - ray_modes) @ state[len(self.motion_names) :]
        return SurfacePoints(rest, points.normals, np.dstack([expression_modes, ray_modes]))

    def compute_visibility(self, points: SurfacePoints, state: Array) -> Array:
        """Compute the visibility of `points` from the camera, from 0 to 1.

        A point is occluded if its line of sight passes behind the front depth map. This test costs
        the same for a mesh of any size.

        Parameters
        ----------
        points : SurfacePoints
        state : array
            Only the pose, its first 6 elements, is read.

        Returns
        -------
        (n,) array
            The cosine of each point's viewing angle, or 0 if it is back-facing or self-occluded.
        """
        if not len(points):
            return np.empty(0)
        directions = points.compute_view_directions(state)
        probes = (points.rest + directions * _OCCLUSION_DISTANCES[:, None, None]).astype(np.float32)
        pixels = probes[..., :2] * _FRONT_SCALE + _FRONT_ORIGIN
        depths = cv2.remap(
            self._front_depths, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        is_occluded = (probes[..., 2] > depths + _DEPTH_TOLERANCE).any(axis=0)
        cosines = np.einsum("ni,ni->n", points.normals, directions)
        return np.where(is_occluded, 0.0, np.maximum(cosines, 0))

    @cached_property
    def skin(self) -> SurfacePoints:
        """About 700 points, evenly spaced from the forehead to the chin."""
        indices, weights, positions = sample_surface(self.surface.rest, self.triangles, 20_000)
        selected, _ = _cluster_by_grid(positions, 0.064)
        _, y, z = positions[selected].T
        selected = selected[(y > -0.42) & (y < anatomy.CHIN_Y) & (z < 0.1)]
        return self.surface.interpolate_points(indices[selected], weights[selected])

    @cached_property
    def creases(self) -> tuple[SurfacePoints, Array]:
        """Points on the brows, eyes and lip line, and the (e, 2) edges that join them."""
        lines = anatomy.create_crease_lines()
        line_indices = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
        starts = np.flatnonzero(line_indices[1:] == line_indices[:-1])
        points = self.surface.interpolate_points(*self.locate_points(np.vstack(lines)))
        return points, np.column_stack([starts, starts + 1])

    def get_wireframe(self, spacing: float) -> tuple[SurfacePoints, Array]:
        """Return the decimated mesh, which is cached for each `spacing`.

        Parameters
        ----------
        spacing : float
            The approximate distance between vertices, in face widths.

        Returns
        -------
        vertices : SurfacePoints
        edges : (e, 2) array
            Indices into `vertices`.
        """
        if spacing not in self._wireframes:
            selected, labels = _cluster_by_grid(self.surface.rest, spacing)
            edges = np.sort(labels[self.triangles[:, [0, 1, 1, 2, 2, 0]]].reshape(-1, 2), axis=1)
            edges = np.unique(edges[edges[:, 0] < edges[:, 1]], axis=0)
            self._wireframes[spacing] = self.surface[selected], edges
        return self._wireframes[spacing]


def _cluster_by_grid(positions: Array, spacing: float) -> tuple[Array, Array]:
    """Return the index of each grid cell's most central position, and each position's cell."""
    cells = np.round(positions / spacing)
    order = np.argsort(np.linalg.norm(positions / spacing - cells, axis=1), kind="stable")
    keys = cells @ [1.0, 2.0**16, 2.0**32]
    unique_keys, first = np.unique(keys[order], return_index=True)
    return order[first], np.searchsorted(unique_keys, keys)


def _pick_triangles(
    pixels: Array, vertex_pixels: Array, fragments: Fragments
) -> tuple[Array, Array]:
    """Return the vertex indices and weights in the rasterised triangle nearest each pixel."""
    rows, columns = np.divmod(fragments.pixel_indices, _RASTER_SIZE)
    indices = fragments.vertex_indices[KDTree(np.column_stack([columns, rows])).query(pixels)[1]]
    weights = np.maximum(compute_barycentric_weights(vertex_pixels[indices], pixels), 0)
    return indices, weights / weights.sum(axis=1, keepdims=True)
