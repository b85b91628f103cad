"""Fitting the cues' error models on rendered sequences."""

import numpy as np

from orthofuse import cues
from orthofuse.tracking.face.geometry import Array, Camera
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.placement import create_pose, extend_pose
from orthofuse.tracking.face.render import Scene
from orthofuse.tracking.face.tracker import STEP_TOLERANCE, FaceTracker
from orthofuse.tracking.face.window import FACE_WIDTH

# Training uses seeds from this one up. Tests and benchmarks evaluate on lower ones.
_FIRST_SEED = 9000
# Frames per scene, which include one period of fast motion.
_FRAME_COUNT = 120
# Consecutive frames are correlated, so one in this many is used.
_FRAME_STRIDE = 3


class _RecordingTracker(FaceTracker):
    """Tracks by early integration, and records each frame's prior and cues."""

    def __init__(self, model: FaceModel) -> None:
        super().__init__(model)
        self.problems: list[tuple[cues.Gaussian, list[cues.Cue]]] = []

    def _get_default_error_models(self) -> None:
        return None

    def _integrate_cues(self, frame_cues: list[cues.Cue], remaining_seconds: float) -> None:
        self.problems.append((cues.Gaussian(self._filter.x, self._filter.P), frame_cues))
        super()._integrate_cues(frame_cues, remaining_seconds)


def fit_error_models(model: FaceModel | None = None, scenes: int = 12) -> cues.Model:
    """Fit the error of each cue's partial results relative to its converged result.

    Parameters
    ----------
    model : FaceModel, optional
        The mesh that will be tracked; the built-in one by default.
    scenes : int, default 12
        The number of subjects to render, each for 120 frames.

    Returns
    -------
    orthofuse.cues.Model
        For ``FaceTracker(errors=...)``.

    Raises
    ------
    ValueError
        If `scenes` is less than 1.
    """
    if scenes < 1:
        raise ValueError(f"scenes must be at least 1, got {scenes}")
    model = model or FaceModel.builtin()
    problems = []
    for seed in range(_FIRST_SEED, _FIRST_SEED + scenes):
        scene, tracker = Scene(seed, _FRAME_COUNT, model), _RecordingTracker(model)
        tracker.init(scene.frame(0), scene.box)
        for index in range(1, len(scene)):
            tracker.update(scene.frame(index))
        problems += tracker.problems[::_FRAME_STRIDE]
    metric = _compute_pixel_metric(model)
    return cues.fit(problems, metric=metric, tolerance=STEP_TOLERANCE, max_iterations=20)


def _compute_pixel_metric(model: FaceModel) -> Array:
    """Return M such that dᵀ M d is the skin's mean squared displacement, in window pixels."""
    camera = Camera(5.0 * FACE_WIDTH, np.zeros(2))
    pose = create_pose(camera, camera.principal_point, FACE_WIDTH, np.zeros(3))
    skin = model.skin.apply_shape(np.zeros(len(model.shape_names)))
    projection = skin.project_points(camera, extend_pose(pose, len(model.motion_names)))
    jacobian = np.vstack(
        [projection.compute_jacobian(np.tile(axis, (len(skin), 1))) for axis in np.eye(2)]
    )
    return np.asarray(jacobian.T @ jacobian / len(skin))
