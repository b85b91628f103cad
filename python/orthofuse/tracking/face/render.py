"""Rendered video of a moving face, with its ground-truth motion.

It trains the error models, and drives the tests and benchmarks. The shape, expressions and texture
are randomly warped, so the tracker's model cannot match them exactly.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import map_coordinates

from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.geometry import (
    LOG_DISTANCE,
    Array,
    Camera,
    SurfacePoints,
    normalise_vectors,
)
from orthofuse.tracking.face.mesh import compute_vertex_normals
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.raster import rasterise_mesh

# Texels per face width, and the texture's side in texels, which covers the head.
_TEXTURE_SCALE, _TEXTURE_SIZE = 160, 320
# Model coordinates of 12 features and a point on the forehead.
_MARKER_POSITIONS = np.array(
    [
        *(anatomy.FEATURES[f"{side}_{name}"] for side in ("left", "right")
          for name in ("outer_eye", "inner_eye", "mouth_corner", "cheek", "inner_brow")),
        anatomy.FEATURES["nose_tip"], anatomy.FEATURES["chin"], (0.0, -0.28),
    ]
)  # fmt: skip


class Scene:
    """One random subject in front of one random background. Iterating yields the frames.

    Parameters
    ----------
    seed : int
    frames : int
        The frame count, at a nominal 30 frames/s. The face starts frontal and neutral.
    model : FaceModel, optional
        The mesh to warp; the built-in one by default.
    size : (height, width)
        In pixels.

    Attributes
    ----------
    states : (frames, 12) array
        The true motion.
    box : (x, y, width, height)
        The face's box in the first frame, with random errors of position and size.
    camera : Camera
    """

    def __init__(
        self,
        seed: int,
        frames: int,
        model: FaceModel | None = None,
        size: tuple[int, int] = (240, 320),
    ) -> None:
        rng = np.random.default_rng(seed)
        model = model or FaceModel.builtin()
        self._seed, self._size, self._triangles = seed, size, model.triangles
        self.camera = Camera(rng.uniform(1.0, 1.4) * size[1], (np.array(size[::-1]) - 1) / 2)

        rest, normals = model.surface.rest, model.surface.normals
        vertices = model.surface.apply_shape(rng.normal(size=len(model.shape_names))).rest
        expressions = np.stack([*anatomy.create_expression_modes(rest).values()], axis=-1)
        expressions *= 1 + _generate_warp(rng, rest, 0.3)[..., None]
        self._face = SurfacePoints(
            vertices + _generate_warp(rng, rest, 0.008), normals, expressions
        )
        self._outward_sign = np.sign(
            np.sum(compute_vertex_normals(rest, model.triangles) * normals)
        )
        coordinates = np.column_stack([rest[:, :2], np.arctan2(rest[:, 0], -rest[:, 2]) / 2])
        self._texels = coordinates * _TEXTURE_SCALE + _TEXTURE_SIZE / 2
        self._albedo, self._skin_texture = _generate_textures(rng)
        self._markers = self._face.interpolate_points(*model.locate_points(_MARKER_POSITIONS))

        self.states = _generate_motion(rng, frames)
        self.states[:, LOG_DISTANCE] += np.log(self.camera.focal_length / (0.24 * size[1]))
        self._lighting = _generate_paths(rng, frames, 60, np.array([0.9, 0.5, 0.3]))
        self._lighting += [0, -0.3, 1]
        self._background = _generate_background(rng, size)

        width, eye_centre = self.width(0), self.markers(0)[[0, 5]].mean(axis=0)
        box_size = width * np.array([1.0, 1.2]) * rng.uniform(0.95, 1.2)
        corner = eye_centre + width * (np.array([0, 0.2]) + rng.normal(0, 0.04, 2)) - box_size / 2
        self.box = (*corner.tolist(), *box_size.tolist())

    def __len__(self) -> int:
        return len(self.states)

    def __iter__(self) -> Iterator[Array]:
        return map(self.frame, range(len(self)))

    def width(self, index: int) -> float:
        """Return the face's true width in a frame.

        Parameters
        ----------
        index : int
            The frame number, from 0.

        Returns
        -------
        float
            In pixels, as in a frontal view.

        Raises
        ------
        IndexError
            If `index` is out of range.
        """
        return float(self.camera.focal_length / np.exp(self.states[index, LOG_DISTANCE]))

    def markers(self, index: int) -> Array:
        """Return the true positions of 13 fixed points of the face, which are not drawn.

        Parameters
        ----------
        index : int
            The frame number, from 0.

        Returns
        -------
        (13, 2) array
            (x, y) in pixels.

        Raises
        ------
        IndexError
            If `index` is out of range.
        """
        return self._markers.project_points(self.camera, self.states[index]).pixels

    def frame(self, index: int, *, empty: bool = False) -> Array:
        """Render a frame.

        Parameters
        ----------
        index : int
            The frame number, from 0.
        empty : bool, default False
            Render only the background.

        Returns
        -------
        (height, width) uint8 array

        Raises
        ------
        IndexError
            If `index` is out of range.
        """
        state, (light_x, light_y, gain) = self.states[index], self._lighting[index]
        image = self._background.copy()
        if not empty:
            self._draw_body(image, state)
            self._draw_face(image, state, normalise_vectors(np.array([light_x, light_y, -1.0])))
        image = cv2.GaussianBlur(image, (0, 0), 0.7)
        noise = np.random.default_rng([self._seed, index]).standard_normal(self._size, np.float32)
        return np.asarray(np.clip(255 * gain * image + 4 * noise, 0, 255), np.uint8)

    def _draw_body(self, image: Array, state: Array) -> None:
        """Draw the neck and the back of the head, whose edges compete with the silhouette."""
        centres = np.array([[0, 0.95, 0.1], [0, 0.6, 0.1], [0, -0.2, 0.2]])
        spheres = SurfacePoints(centres, centres, np.zeros((3, 3, 0)))
        projection = spheres.project_points(self.camera, state)
        depths = projection.camera_points[:, 2]
        radii = np.array([0.36, 0.34, 0.58]) * self.camera.focal_length / depths
        for centre, radius, grey in zip(projection.pixels, radii, (0.42, 0.38, 0.12), strict=True):
            cv2.circle(image, np.round(centre).astype(int).tolist(), round(radius), (grey,), -1)

    def _draw_face(self, image: Array, state: Array, light_direction: Array) -> None:
        projection = self._face.project_points(self.camera, state)
        points = projection.camera_points
        normals = self._outward_sign * compute_vertex_normals(points, self._triangles)
        shading = 0.3 + 0.5 * np.maximum(normals @ light_direction, 0)
        is_front_facing = np.vecdot(normals, points) < 0
        triangles = self._triangles[is_front_facing[self._triangles].any(axis=1)]
        fragments = rasterise_mesh(projection.pixels, points[:, 2], triangles, self._size)
        attributes = np.column_stack([self._texels, shading])
        x, y, azimuth, shading = fragments.interpolate_values(attributes).T
        albedo = map_coordinates(self._albedo, [y, x], order=1, mode="nearest")
        texture = map_coordinates(self._skin_texture, [y, azimuth], order=1, mode="nearest")
        image.flat[fragments.pixel_indices] = shading * albedo * texture


def _generate_warp(rng: Generator, positions: Array, rms: float) -> Array:
    """Return a smooth random (n, 3) field whose components have an RMS of about `rms`."""
    waves = np.cos(positions @ rng.normal(0, 5, (3, 16)) + rng.uniform(0, 2 * np.pi, 16))
    return np.asarray(waves @ rng.normal(0, rms / np.sqrt(8), (16, 3)))


def _generate_noise(rng: Generator, sigma: float, shape: tuple[int, int]) -> Array:
    """Return Gaussian noise of unit variance, blurred by `sigma` pixels."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
    return np.asarray(noise / noise.std())


def _generate_textures(rng: Generator) -> tuple[Array, Array]:
    """Return the albedo in a frontal projection, and the skin's variation in a cylindrical one."""
    shape = (_TEXTURE_SIZE, _TEXTURE_SIZE)
    dx, dy = _generate_noise(rng, 10, shape), _generate_noise(rng, 10, shape)
    y, x = (np.indices(shape) - _TEXTURE_SIZE / 2) / _TEXTURE_SCALE
    albedo = anatomy.compute_albedo(x + 0.008 * dx, y + 0.008 * dy)
    albedo **= rng.uniform(0.7, 1.2) * np.exp(0.25 * _generate_noise(rng, 12, shape))
    hairline = rng.uniform(-0.55, -0.35) + 0.7 * x**2 + 0.03 * _generate_noise(rng, 4, shape)
    albedo[y < hairline] = 0.2
    fine_noise, coarse_noise = _generate_noise(rng, 2, shape), _generate_noise(rng, 7, shape)
    return albedo, 1 + 0.035 * fine_noise + 0.04 * coarse_noise


def _generate_background(rng: Generator, shape: tuple[int, int]) -> Array:
    image = np.full(shape, 0.5, np.float32)
    for _ in range(150):
        corner = rng.uniform(-0.1, 1, 2) * shape[::-1]
        size = 2 + rng.exponential(0.08 * shape[1], 2)
        cv2.rectangle(image, [*map(int, corner), *map(int, size)], (rng.uniform(0.05, 0.9),), -1)
    return np.asarray(image + 0.04 * _generate_noise(rng, 1.5, shape))


def _generate_paths(rng: Generator, frame_count: int, interval: float, amplitudes: Array) -> Array:
    """Interpolate from 0 through random knots within ±`amplitudes`, `interval` frames apart."""
    knot_count = int(2 * frame_count / interval) + 2
    times = np.cumsum([0, *rng.uniform(0.5, 1.5, knot_count) * interval])
    knots = rng.uniform(-amplitudes, amplitudes, (knot_count, len(amplitudes)))
    spline = PchipInterpolator(times, np.vstack([0 * amplitudes, knots]))
    return np.asarray(spline(np.arange(frame_count)))


def _generate_motion(rng: Generator, frame_count: int) -> Array:
    """Return (frame_count, 12) states: slow motion, expressions, and fast motion every 5 s."""
    slow_amplitudes = np.array([0.7, 0.35, 0.22, *np.radians([22, 18, 40])])
    fast_amplitudes = np.array([0.35, 0.18, 0.03, *np.radians([8, 8, 16])])
    slow_motion = _generate_paths(rng, frame_count, 35, slow_amplitudes)
    fast_motion = _generate_paths(rng, frame_count, 4, fast_amplitudes)
    envelope = np.clip(3 * np.sin(np.pi * np.arange(frame_count) / 150) ** 2 - 2, 0, 1)
    expressions = np.maximum(_generate_paths(rng, frame_count, 18, np.full(6, 1.3)) - 0.3, 0)
    return np.column_stack([slow_motion + envelope[:, None] * fast_motion, expressions])
