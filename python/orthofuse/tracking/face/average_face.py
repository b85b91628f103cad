"""The appearance of the average face, which replaces the subject's in the first frame."""

from functools import cache

import numpy as np

from orthofuse import cues
from orthofuse.tracking.correlation import correlate_patches, standardise_patches
from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.contours import ContourCue, Contours
from orthofuse.tracking.face.features import FeatureCue, match_features
from orthofuse.tracking.face.geometry import POSE_SIZE, Array, Camera
from orthofuse.tracking.face.imaging import blur_image, normalise_contrast, sample_image
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.patches import Patches
from orthofuse.tracking.face.placement import create_pose, extend_pose
from orthofuse.tracking.face.raster import rasterise_mesh
from orthofuse.tracking.face.window import FACE_WIDTH, WINDOW_SIZE, Frame, Window
from orthofuse.tracking.inputs import FrameFormat

# The error of a pose from the template search, in face widths, log distance and radians.
_POSE_STDS = np.array([0.15, 0.15, 0.1, 0.15, 0.1, 0.2])
# The first frame's expression is assumed to be nearly neutral.
_EXPRESSION_STD = 0.1
# Subtracted from a fit's score per squared standard deviation of shape and expression.
_DEFORMATION_PENALTY = 0.0025
# The (x, y) model coordinates of a grid over the brows, eyes, nose and mouth.
_GRID = np.dstack(np.meshgrid(np.linspace(-0.38, 0.38, 32), np.arange(-0.24, 0.62, 0.0245)))

# In rows of that grid. At a smaller shift, a brow or a lip still overlaps itself.
_MIN_PERIOD = 5


class AverageFace:
    """Templates of the average face, with or without glasses, for the geometry of `model`."""

    def __init__(self, model: FaceModel, has_glasses: bool) -> None:
        expression_stds = np.full(len(model.expression_names), _EXPRESSION_STD)
        self._stds = np.concatenate([_POSE_STDS, expression_stds, np.ones(len(model.shape_names))])
        self._patches, self._contours = Patches.from_model(model), Contours.from_model(model)
        skin = model.skin
        self._inner_skin = skin[(skin.rest[:, 1] > -0.25) & (skin.normals[:, 2] < -0.5)]
        self._grid = model.surface.interpolate_points(*model.locate_points(_GRID.reshape(-1, 2)))
        window, pose = render_average_face(has_glasses, 0.0)
        state = extend_pose(pose, len(self._stds))
        self._templates = standardise_patches(self._patches.sample_window(window, state).images)
        self._shading = self._sample_shading(window, state)
        self._gradients = self._sample_gradients(window, state)

    def _sample_shading(self, window: Window, state: Array) -> Array:
        """Return the low-frequency intensity pattern of the inner face."""
        pixels = self._inner_skin.project_points(window.camera, state).pixels
        return sample_image(normalise_contrast(window.intensities, radius=8), pixels)

    def _rectify_face(self, window: Window, state: Array) -> Array:
        """Return the slightly blurred intensities on the grid over the face."""
        pixels = self._grid.project_points(window.camera, state).pixels.reshape(_GRID.shape)
        return blur_image(sample_image(window.intensities, pixels), 0.7)

    def _sample_gradients(self, window: Window, state: Array) -> Array:
        """Return the standardised x derivative of the rectified face, as a signed root."""
        gradients = np.diff(self._rectify_face(window, state), axis=1)
        return standardise_patches(np.copysign(np.sqrt(np.abs(gradients)), gradients)[None])

    def correlate_gradients(self, window: Window, state: Array) -> float:
        """Return the correlation of the x derivatives with the average face's.

        The score of `fit_window` depends mostly on horizontal edges, which stripes also have.
        """
        return float(np.vdot(self._sample_gradients(window, state), self._gradients))

    def _extract_detail(self, window: Window, state: Array) -> Array:
        """Return the rectified face without its shading."""
        image = self._rectify_face(window, state)
        return image - blur_image(image, 4.0)

    def measure_symmetry(self, window: Window, state: Array) -> float:
        """Return the correlation of the rectified face with its mirror image.

        It compares the subject with itself, so it does not depend on resembling the average face.
        """
        detail = standardise_patches(self._extract_detail(window, state)[None])
        return float(np.vdot(detail, detail[..., ::-1]))

    def measure_periodicity(self, window: Window, state: Array) -> float:
        """Return the highest correlation of the rectified face with a copy shifted along y."""
        detail = self._extract_detail(window, state)
        periodicity = 0.0
        for shift in range(_MIN_PERIOD, len(detail) // 2 + 1):
            lower = standardise_patches(detail[None, shift:])
            upper = standardise_patches(detail[None, :-shift])
            periodicity = max(periodicity, float(np.vdot(lower, upper)))
        return periodicity

    def fit_window(self, window: Window, pose: Array) -> tuple[float, cues.Integration]:
        """Fit motion and shape from `pose`. Return a score of at most 1, and the fit."""
        prior = cues.Gaussian(extend_pose(pose, len(self._stds)), self._stds**2)
        state = prior.mean
        for _ in range(2):
            matches = match_features(self._patches, self._templates, window, state)
            features = FeatureCue(self._patches, matches, window.camera)
            contours = ContourCue(self._contours, window, state)
            fit = cues.integrate(prior, [features, contours], strategy="early", max_iterations=3)
            state = fit.mean
        # Each measure alone has false positives, such as nostrils that match the mouth.
        shading = self._sample_shading(window, state)
        correlation = correlate_patches(shading, self._shading, np.ones_like(shading))
        score = (features.inlier_fraction + contours.compute_edge_support(state) + correlation) / 3
        deformation = np.sum((state / self._stds)[POSE_SIZE:] ** 2)
        return float(score - _DEFORMATION_PENALTY * deformation), fit


@cache
def render_average_face(has_glasses: bool, yaw: float) -> tuple[Window, Array]:
    """Return a nearly orthographic window of the average face at `yaw` radians, and its pose."""
    centre = np.full(2, (WINDOW_SIZE - 1) / 2)
    camera = Camera(1000.0 * FACE_WIDTH, centre)
    pose = create_pose(camera, centre, FACE_WIDTH, np.array([0, 0, yaw]))
    y, x = (np.indices((WINDOW_SIZE, WINDOW_SIZE)) - centre[0]) / FACE_WIDTH
    x, y = _render_model_coordinates(camera, pose) if yaw else (x - pose[0], y - pose[1])
    transmittance = anatomy.compute_glasses_transmittance(x, y) if has_glasses else 1
    image = (anatomy.compute_albedo(x, y) * transmittance).astype(np.float32)
    return Frame(image, FrameFormat(image), camera).extract_window(pose), pose


def _render_model_coordinates(camera: Camera, pose: Array) -> Array:
    """Return the model's x and y at each window pixel. The background gets (1, 1): plain skin."""
    model, shape = FaceModel.builtin(), (WINDOW_SIZE, WINDOW_SIZE)
    state = extend_pose(pose, POSE_SIZE + model.surface.basis.shape[2])
    projection = model.surface.project_points(camera, state)
    depths = projection.camera_points[:, 2]
    fragments = rasterise_mesh(projection.pixels, depths, model.triangles, shape)
    coordinates = np.ones((WINDOW_SIZE * WINDOW_SIZE, 2))
    coordinates[fragments.pixel_indices] = fragments.interpolate_values(model.surface.rest[:, :2])
    return coordinates.T.reshape(2, *shape)
