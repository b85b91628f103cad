"""Affine alignment of a patch of a photograph, by intensity, edges and feature points."""

from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from orthofuse import cues
from tests.support.cue_scenes import Array, Problem, Scene

PATCH_SIZE = 64  # pixels
NOISE_SIGMA = 8.0  # grey levels
BLUR_SIGMA = (
    0.6  # pixels; with it, Levenberg-Marquardt fails in about 30% of the large scene's runs
)
MARGIN = 48  # pixels around the patch, so that it stays inside the crop as it moves
SEARCH_OFFSETS = np.arange(-4.0, 4.5)  # pixels along a contour point's normal
LINEAR_SIGMA = 0.04  # of the prior, on each entry of the matrix

# Photographs that scikit-image ships.
PHOTOGRAPHS = [
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "grass.png"),
    *("motorcycle_left.png", "rocket.jpg", "ihc.png", "hubble_deep_field.jpg", "gravel.png"),
    "brick.png",
]


# In pixels. Outlier features have an offset of five standard deviations.
SCENES = {
    "small": Scene(1.5, 2),
    "medium": Scene(4, 3),
    "large": Scene(7, 3),
    "sharp": Scene(7, 1),
    "sparse": Scene(5, 3, feature_count=2),
    "wrong": Scene(4, 3, outlier_rate=0.3),
}


def load_photographs(directory: Path | None = None) -> list[Array]:
    """Return grey images that are large enough."""
    if directory is None:
        paths = [Path(str(files("skimage") / "data" / name)) for name in PHOTOGRAPHS]
    else:
        paths = sorted(
            p for p in directory.iterdir() if p.suffix.lower() in (".jpg", ".jpeg", ".png")
        )
    decoded = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths)
    images = [
        image.astype(np.float64)
        for image in decoded
        if image is not None and min(image.shape) > PATCH_SIZE + 2 * MARGIN
    ]
    if len(images) < 3:
        raise ValueError(
            f"{directory} must have three images of over {PATCH_SIZE + 2 * MARGIN} pixels a side"
        )
    return images


def compute_warp_jacobian(points: Array) -> Array:
    """Return how points (k, 2), from the patch's centre, move with the state: (k, 2, 6)."""
    jacobian = np.zeros((len(points), 2, 6))
    jacobian[:, 0, 0] = jacobian[:, 1, 1] = 1
    jacobian[:, 0, 2:4] = jacobian[:, 1, 4:6] = points
    return jacobian


_AXIS = np.arange(-PATCH_SIZE / 2 + 1, PATCH_SIZE / 2, 2)
GRID = np.stack(np.meshgrid(_AXIS, _AXIS), axis=-1).reshape(-1, 2)
_GRID_JACOBIAN = compute_warp_jacobian(GRID)
# dᵀ METRIC d is the mean squared displacement of the patch.
METRIC = np.einsum("kai,kaj->ij", _GRID_JACOBIAN, _GRID_JACOBIAN) / len(GRID)


def _warp_points(points: Array, x: Array) -> Array:
    return points + points @ x[2:].reshape(2, 2).T + x[:2]


def _stack_gradients(image: Array, blur: float) -> Array:
    """Stack an image with its x and y gradients."""
    image = gaussian_filter(image, blur)
    return np.dstack((image, *np.gradient(image)[::-1])).astype(np.float32)


def _sample_bilinear(layers: Array, points: Array) -> Array:
    """Interpolate bilinearly at points (..., 2) from the image's centre, clamped to its border."""
    size = len(layers)
    coordinates = np.clip(points + size // 2, 0, size - 1.001)
    corner = coordinates.astype(np.intp)
    x_fraction, y_fraction = (coordinates - corner)[..., :1], (coordinates - corner)[..., 1:]
    flat, index = layers.reshape(size * size, -1), corner[..., 1] * size + corner[..., 0]
    a, b, c, d = (flat.take(index + offset, axis=0) for offset in (0, 1, size, size + 1))
    top = a + x_fraction * (b - a)
    return top + y_fraction * (c + x_fraction * (d - c) - top)


def _create_photometric_cue(template: Array, frame: Array, blur: float) -> cues.LeastSquares:
    values = _sample_bilinear(template, GRID)[:, 0]
    # Two images' noise, one of them interpolated, reduced by the blur.
    sigma = 1.3 * NOISE_SIGMA * np.linalg.norm(gaussian_filter(np.pad([[1.0]], 8), blur))

    def compute_residuals(x: Array) -> tuple[Array, Array]:
        samples = _sample_bilinear(frame, _warp_points(GRID, x)) / sigma
        gx, gy = samples[:, 1:2], samples[:, 2:3]
        return samples[:, 0] - values / sigma, np.hstack((gx, gy, gx * GRID, gy * GRID))

    return cues.LeastSquares(compute_residuals, True, name="photometric")


def _create_contour_cue(template: Array, frame: Array) -> cues.LeastSquares:
    """Match 80 strong edge points to the nearest edge of the same sign along their normals."""
    gradient = _sample_bilinear(template, GRID)[:, 1:]
    strength = np.hypot(*gradient.T)
    strongest = np.argsort(-strength)[:240:3]
    normals = gradient[strongest] / strength[strongest, None]
    min_strength = strength[strongest, None] / 2

    def find_nearest_edge(layers: Array, points: Array) -> Array:
        samples = _sample_bilinear(
            layers, points[:, None] + SEARCH_OFFSETS[:, None] * normals[:, None]
        )
        slope = (samples[..., 1:] * normals[:, None]).sum(axis=-1)
        left, middle, right = slope[:, :-2], slope[:, 1:-1], slope[:, 2:]
        peak = (middle > left) & (middle >= right) & (middle > min_strength)
        offset = SEARCH_OFFSETS[1:-1] + (left - right) / np.minimum(
            2 * (left + right) - 4 * middle, -1e-9
        )
        offset = np.where(peak, offset, SEARCH_OFFSETS[-1])
        return offset[np.arange(len(points)), np.abs(offset).argmin(axis=1)]

    shift = find_nearest_edge(template, GRID[strongest])
    points = GRID[strongest] + shift[:, None] * normals
    is_on_edge = shift < SEARCH_OFFSETS[-1]
    jacobian = np.einsum("ka,kai->ki", normals, compute_warp_jacobian(points))
    sigma = 0.8

    def compute_residuals(x: Array) -> tuple[Array, Array]:
        # A point with no edge in the search range has a fixed residual and a zero Jacobian.
        offset = find_nearest_edge(frame, _warp_points(points, x))
        matched = offset < SEARCH_OFFSETS[-1]
        r = np.where(matched, -offset, 2.0)
        return r[is_on_edge] / sigma, (jacobian * matched[:, None])[is_on_edge] / sigma

    return cues.LeastSquares(compute_residuals, True, name="contour")


def _generate_feature_cue(
    truth: Array, scene: Scene, rng: np.random.Generator
) -> cues.LeastSquares:
    points = rng.uniform(-PATCH_SIZE / 2, PATCH_SIZE / 2, (scene.feature_count, 2))
    jacobian = compute_warp_jacobian(points).reshape(-1, 6) / scene.feature_sigma
    observed = jacobian @ truth + rng.normal(size=len(jacobian))
    if rng.random() < scene.outlier_rate:
        angle = rng.uniform(0, 2 * np.pi)
        observed += jacobian[:, :2] @ (
            5 * scene.feature_sigma * np.array([np.cos(angle), np.sin(angle)])
        )
    return cues.LeastSquares(
        lambda x: (jacobian @ x - observed, jacobian), True, one_step=True, name="features", cost=0
    )


def generate_problem(
    images: list[Array], scene: Scene, rng: np.random.Generator, blur: float
) -> Problem:
    """Sample a textured patch, a motion from the prior, and noise on both images."""
    half = PATCH_SIZE // 2 + MARGIN
    for _ in range(1000):
        image = images[rng.integers(len(images))]
        row, column = (rng.integers(half, side - half) for side in image.shape)
        crop = image[row - half : row + half, column - half : column + half]
        inner = gaussian_filter(crop[MARGIN:-MARGIN, MARGIN:-MARGIN], 1.0)
        if min(np.abs(gradient).mean() for gradient in np.gradient(inner)) > 2:
            break
    else:
        raise ValueError("the images have too little texture to align")
    sigma = np.array([scene.motion_sigma] * 2 + [LINEAR_SIGMA] * 4)
    truth = rng.normal(size=6) * sigma
    matrix = np.eye(2) + truth[2:].reshape(2, 2)
    forward = np.column_stack((matrix, half + truth[:2] - matrix @ [half, half]))
    moved = cv2.warpAffine(
        crop, forward, crop.shape, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    template, frame = (
        _stack_gradients(view + rng.normal(0, NOISE_SIGMA, view.shape), blur)
        for view in (crop, moved)
    )
    sources = [_create_photometric_cue(template, frame, blur), _create_contour_cue(template, frame)]
    prior = cues.Gaussian(np.zeros(6), sigma**2)
    return Problem(prior, [*sources, _generate_feature_cue(truth, scene, rng)], truth, METRIC, 1.0)
