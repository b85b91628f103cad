"""The face tracker: prediction, integration of three cues, and detection of a lost face."""

import math
import time
import warnings
from collections.abc import Callable
from functools import cache
from numbers import Real
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from orthofuse import cues
from orthofuse.tracking.face.features import FeatureCue
from orthofuse.tracking.face.geometry import (
    LOG_DISTANCE,
    PITCH,
    POSE_SIZE,
    ROLL,
    YAW,
    Array,
    Camera,
)
from orthofuse.tracking.face.initial_fit import CONCLUSIVE_SCORE, MIN_FACE_SCORE, FaceFitter
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.redetection import FaceRedetector
from orthofuse.tracking.face.result import Face
from orthofuse.tracking.face.search import SearchTemplate
from orthofuse.tracking.face.subject import SubjectModel
from orthofuse.tracking.face.window import FACE_WIDTH, Frame, Window
from orthofuse.tracking.inputs import NOT_INITIALISED_MESSAGE, FrameFormat, check_box

DEFAULT_ERROR_MODELS_PATH = Path(__file__).with_name("error_models.json")
#: In standard deviations. A cue has converged when its step is smaller.
STEP_TOLERANCE = 0.15
# Steps per cue and frame. A cue typically converges in two or three.
_MAX_ITERATIONS = 6

# Process noise per frame, as standard deviations in the state's units, for video at 30 frames/s.
_POSE_NOISE_STDS, _EXPRESSION_NOISE_STD = (0.05, 0.04, 0.02, 0.04, 0.04, 0.06), 0.1
# Factors per frame, which return the head to rest and the expression to neutral.
_VELOCITY_DECAY, _EXPRESSION_DECAY = 0.6, 0.97
# The focal length divided by the frame's longer side: a field of view of 45 degrees.
_DEFAULT_FOCAL_RATIO = 1.2
# In pixels: beyond any image, and far from overflow.
_MAX_MARKER_COORDINATE = 1e9

#: Confidence thresholds. The best match in clutter scores about 0.3, and very rarely over 0.5.
LOW_CONFIDENCE, HIGH_CONFIDENCE = 0.36, 0.55
# At low confidence, as in a turn to profile, tracking continues for this many frames if the flow
# cue's correlation exceeds this value.
_MAX_FLOW_ONLY_FRAMES, _MIN_FLOW_CORRELATION = 10, 0.6
# A match quality below this fraction of the last frame's indicates a large prediction error.
_QUALITY_DROP_RATIO = 0.6
# Matched under any deadline: twice the number that must agree.
_MIN_FEATURE_COUNT = 8
# Under a deadline, a frame with this match quality skips verification, up to this many in a row.
_MIN_UNVERIFIED_QUALITY, _MAX_UNVERIFIED_FRAMES = 0.35, 3
# Frames between tests of a region in which `init` found no face. A test runs two fits.
_CONFIRMATION_INTERVAL = 5


class FaceTracker:
    """Tracks a face's pose and expression in 3-D, from optical flow, contours and features.

    Parameters
    ----------
    model : FaceModel, optional
        The mesh to fit; the built-in face by default.
    focal : float, optional
        The camera's focal length in pixels. The default assumes a field of view of 45 degrees.
    errors : orthofuse.cues.Model, optional
        The cues' error models, from `fit_error_models`. The default ones apply to any mesh with the
        built-in expressions. A mesh with its own blendshapes, and no `errors`, is tracked by early
        integration.
    clock : callable, default `time.perf_counter`
        Returns the time in seconds, against which deadlines are measured.

    Attributes
    ----------
    face : Face
        The latest estimate, which `init` also sets.
    integration : orthofuse.cues.Integration or None
        The last frame's integration, with each cue's work and the reason for termination.

    Raises
    ------
    TypeError
        If `model` or `errors` has the wrong type.
    ValueError
        If `focal` is not positive, or `errors` was fitted for other cues or another mesh.

    References
    ----------
    D. DeCarlo, "Towards Real-Time Cue Integration by Using Partial Results", sections 5 and 6.
    """

    face: Face
    integration: cues.Integration | None = None

    def __init__(
        self,
        model: FaceModel | None = None,
        *,
        focal: float | None = None,
        errors: cues.Model | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        if not isinstance(model, FaceModel | None):
            raise TypeError(
                f"model must be a FaceModel, such as FaceModel.load(path), got {model!r}"
            )
        if focal is not None and not (isinstance(focal, Real) and 0 < focal < math.inf):
            raise ValueError(f"focal must be a positive number of pixels, got {focal!r}")
        self.model = model or FaceModel.builtin()
        motion_size = len(self.model.motion_names)
        if errors is not None:
            _check_error_models(errors, motion_size)
        self._error_models = errors or self._get_default_error_models()
        self._strategy = "partial" if self._error_models else "early"
        self._focal_length, self._clock = focal, clock
        expression_stds = [_EXPRESSION_NOISE_STD] * (motion_size - POSE_SIZE)
        self._process_noise = np.diag([*_POSE_NOISE_STDS, *expression_stds]) ** 2
        self._is_initialised = False

    def _get_default_error_models(self) -> cues.Model | None:
        has_builtin_motion = self.model.motion_names == FaceModel.builtin().motion_names
        return _load_default_error_models() if has_builtin_motion else None

    def init(self, frame: ArrayLike, box: ArrayLike, markers: ArrayLike | None = None) -> bool:
        """Fit the model to the roughly frontal face in `box`.

        Parameters
        ----------
        frame : (height, width) or (height, width, channels) array_like
            Grey, BGR or BGRA, of any integer or float type.
        box : (x, y, width, height)
            In pixels. It may be tight around the brows and lips, or include the whole head. The
            head may have any roll, and a yaw of up to about 30 degrees.
        markers : (k, 2) array_like, optional
            Pixels to attach to the face. They do not affect tracking.

        Returns
        -------
        ok : bool
            False, with a `RuntimeWarning`, if the contents of `box` are not classified as a face.
            `update` then tracks them, and returns False until they do.

        Raises
        ------
        ValueError
            If an argument is invalid, or the focal length is less than the face's width.
        """
        frame_format = FrameFormat(frame)
        image, box = frame_format.check_frame(frame), check_box(box, frame_format.size)
        markers = _convert_markers(markers)
        camera = _create_camera(self._focal_length, frame_format.size, box.width)
        first_frame, fitter = Frame(image, frame_format, camera), FaceFitter(self.model)
        fit = fitter.fit_box(first_frame, box)
        if not (is_face := fit.score >= MIN_FACE_SCORE):
            warnings.warn(
                f"no face found in box ({', '.join(f'{value:g}' for value in box)}): the best fit "
                f"scores {fit.score:.2f}, below {MIN_FACE_SCORE}; ok is False until a face is "
                "visible there",
                RuntimeWarning,
                stacklevel=2,
            )
        self._frame_format, self._camera, self._fitter = frame_format, camera, fitter
        self._start_track(first_frame, fit.estimate, markers, is_confirmed=is_face)
        return is_face

    def _start_track(
        self, frame: Frame, fit: cues.Integration, markers: Array, *, is_confirmed: bool
    ) -> None:
        """Make the face at `fit` in `frame` the reference for all later frames."""
        noise, motion_size = self._process_noise, len(self._process_noise)
        state = fit.mean[:motion_size]
        self._window = frame.extract_window(state)
        self._subject = SubjectModel(self.model, fit, self._window, frame.camera, markers)
        self._redetector = FaceRedetector(self._subject, self._window, state)
        decay = np.where(np.arange(motion_size) < POSE_SIZE, 1.0, _EXPRESSION_DECAY)
        # The reference frame defines the face, so the motion relative to it is almost exact.
        self._filter = cues.Filter(
            state, noise / 400, decay, noise, B=np.eye(motion_size, POSE_SIZE)
        )
        self._velocity, self._match_quality = np.zeros(POSE_SIZE), 1.0
        self._last_confident_state, self.integration = state, None
        self._low_confidence_count = self._unverified_count = self._unconfirmed_count = 0
        self._seconds_per_feature = 0.0
        self._is_lost, self._is_confirmed, self._is_initialised = False, is_confirmed, True
        self._set_result(1.0)

    def update(self, frame: ArrayLike, deadline: float | None = None) -> tuple[bool, Face]:
        """Track the face into the next frame.

        Parameters
        ----------
        frame : array_like
            Of the first frame's size and type.
        deadline : float, optional
            Seconds from the call. The cues share the time left after preprocessing, and the
            covariance accounts for their unfinished work. The search for a lost face ignores it.

        Returns
        -------
        ok : bool
            False while the face is lost, or none has been found. The tracker continues to search.
        face : Face
            While it is lost, the last tracked estimate.

        Raises
        ------
        RuntimeError
            If `init` has not been called.
        ValueError
            If `frame` differs from the first in size or type, or `deadline` is negative.
        """
        start_time = self._clock()
        if not self._is_initialised:
            raise RuntimeError(NOT_INITIALISED_MESSAGE)
        if deadline is not None and not (isinstance(deadline, Real) and deadline >= 0):
            raise ValueError(f"deadline must be a number of seconds >= 0, got {deadline!r}")
        current_frame = Frame(
            self._frame_format.check_frame(frame), self._frame_format, self._camera
        )
        end_time = math.inf if deadline is None else start_time + deadline

        is_flow_reliable = self._update_motion(current_frame, end_time)
        # Verification takes about as long as the cues did.
        is_late = end_time - self._clock() < self._clock() - start_time
        is_well_matched = self._match_quality > _MIN_UNVERIFIED_QUALITY and not self._is_lost
        if is_late and is_well_matched and self._unverified_count < _MAX_UNVERIFIED_FRAMES:
            self._unverified_count += 1
            self._set_result(self.face.confidence)
        else:
            self._unverified_count = 0
            self._verify_track(current_frame, is_flow_reliable, is_late)
        if not self._is_confirmed:
            self._confirm_face(current_frame)
        return self._is_confirmed and not self._is_lost, self.face

    def _confirm_face(self, frame: Frame) -> None:
        """Restart the track from `frame` if the tracked region is now classified as a face."""
        if self._unconfirmed_count % _CONFIRMATION_INTERVAL == 0:
            fit = self._fitter.fit_state(self._window, self._filter.x)
            if fit.score >= CONCLUSIVE_SCORE:
                self._start_track(frame, fit.estimate, self.face.markers, is_confirmed=True)
        self._unconfirmed_count += 1

    def _update_motion(self, frame: Frame, end_time: float) -> bool:
        """Predict, and integrate the cues. Return whether the skin matches the last frame's."""
        motion, subject = self._filter, self._subject
        previous_state, previous_covariance = motion.x, motion.P
        motion.predict(_VELOCITY_DECAY * self._velocity)
        window, features = self._match_features(frame, motion.x, end_time)
        if features.match_quality < _QUALITY_DROP_RATIO * self._match_quality:
            window, features = self._retry_after_large_motion(
                frame, previous_state, window, features, end_time
            )
        flow = subject.create_flow_cue(self._window, previous_state, previous_covariance, window)
        contours = subject.create_contour_cue(window, motion.x)
        self._integrate_cues([features, flow, contours], end_time - self._clock())
        motion.x = _clamp_state(motion.x, previous_state)
        self._velocity = (motion.x - previous_state)[:POSE_SIZE]
        self._window, self._match_quality = window, features.match_quality
        return flow.correlation > _MIN_FLOW_CORRELATION

    def _match_features(
        self, frame: Frame, state: Array, end_time: float
    ) -> tuple[Window, FeatureCue]:
        """Extract the window at `state`, and match the features that fit in half the time left."""
        window = frame.extract_window(state)
        start_time = self._clock()
        max_count = (end_time - start_time) / 2 / max(self._seconds_per_feature, 1e-12)
        count = int(min(max(max_count, _MIN_FEATURE_COUNT), len(self._subject.patches)))
        features = self._subject.create_feature_cue(window, state, count)
        seconds_per_feature = (self._clock() - start_time) / count
        self._seconds_per_feature += 0.2 * (seconds_per_feature - self._seconds_per_feature)
        return window, features

    def _retry_after_large_motion(
        self,
        frame: Frame,
        previous_state: Array,
        window: Window,
        features: FeatureCue,
        end_time: float,
    ) -> tuple[Window, FeatureCue]:
        """Search the whole window, and move the prediction if the features match better there."""
        _, pose = SearchTemplate(self._window, previous_state).find_pose(
            window.intensities, window.camera, FACE_WIDTH, [previous_state[ROLL]]
        )
        state = np.concatenate([pose, previous_state[POSE_SIZE:]])
        new_window, new_features = self._match_features(frame, state, end_time)
        if new_features.match_quality <= features.match_quality:
            return window, features
        self._filter.x = state
        return new_window, new_features

    def _integrate_cues(self, frame_cues: list[cues.Cue], remaining_seconds: float) -> None:
        """Update the filter; with almost no time left, by one step of the first cue."""
        max_iterations = _MAX_ITERATIONS
        deadline = None if remaining_seconds == math.inf else remaining_seconds
        if remaining_seconds <= _MIN_FEATURE_COUNT * self._seconds_per_feature:
            frame_cues, max_iterations, deadline = frame_cues[:1], 1, None
        self.integration = self._filter.update(
            frame_cues,
            model=self._error_models,
            strategy=self._strategy,
            tolerance=STEP_TOLERANCE,
            max_iterations=max_iterations,
            deadline=deadline,
            clock=self._clock,
        )

    def _verify_track(self, frame: Frame, is_flow_reliable: bool, is_late: bool) -> None:
        """Compare with the first frame. Update the subject on a match, and otherwise search."""
        subject, motion = self._subject, self._filter
        samples = subject.patches.sample_window(self._window, motion.x)
        confidence = subject.appearance.compute_confidence(samples)
        is_low = confidence <= LOW_CONFIDENCE
        self._low_confidence_count = self._low_confidence_count + 1 if is_low else 0
        if self._is_lost:
            self._is_lost = confidence < HIGH_CONFIDENCE
        elif self._low_confidence_count > (_MAX_FLOW_ONLY_FRAMES if is_flow_reliable else 0):
            self._is_lost = True
            self._redetector.reset_search()
        if not self._is_lost and not is_low:
            subject.appearance.update_templates(samples)

        if confidence >= HIGH_CONFIDENCE:
            if not is_late:
                motion.x = subject.refine_shape(self._window, motion.x, self._process_noise)
            self._last_confident_state = motion.x
        elif self._is_lost or not is_late:
            confidence = self._redetect_face(frame, confidence)
        if not self._is_lost:
            self._set_result(confidence)

    def _redetect_face(self, frame: Frame, confidence: float) -> float:
        """Move to a detection that clearly exceeds `confidence`. Return the resulting one."""
        state = self._last_confident_state
        detection = self._redetector.detect_face(frame, state, 9 * self._process_noise)
        if detection.confidence > max(HIGH_CONFIDENCE, confidence + 0.05):
            self._reset_motion(detection.estimate.mean, detection.estimate.cov, detection.window)
            self._is_lost, self._low_confidence_count, self._match_quality = False, 0, 1.0
            return detection.confidence
        if self._is_lost:
            # An occluded face most often reappears at the same position.
            self._reset_motion(state, 4 * self._process_noise, frame.extract_window(state))
        return confidence

    def _reset_motion(self, state: Array, covariance: Array, window: Window) -> None:
        self._filter.x, self._filter.P, self._window = state, covariance, window
        self._velocity = np.zeros(POSE_SIZE)

    def _set_result(self, confidence: float) -> None:
        state, covariance, subject = self._filter.x.copy(), self._filter.P.copy(), self._subject
        markers = subject.markers.project_points(self._camera, state).pixels
        confidence = confidence if self._is_confirmed else 0.0
        self.face = Face(
            state, covariance, subject.shape.mean, markers, confidence, self.model, self._camera
        )


@cache
def _load_default_error_models() -> cues.Model:
    return cues.Model.load(DEFAULT_ERROR_MODELS_PATH)


def _check_error_models(errors: cues.Model, motion_size: int) -> None:
    if not isinstance(errors, cues.Model):
        raise TypeError(
            f"errors must be a cues.Model, such as cues.Model.load(path), got {errors!r}"
        )
    if len(errors.metric) != motion_size:
        raise ValueError(
            f"errors must be fitted for this mesh's {motion_size} motion parameters, "
            f"got {len(errors.metric)}"
        )
    if set(errors.cues) != {"features", "flow", "contours"}:
        raise ValueError(
            f"errors must be fitted for the cues features, flow and contours, got {[*errors.cues]}"
        )


def _create_camera(focal: float | None, frame_size: tuple[int, int], box_width: float) -> Camera:
    if focal is None:
        # A face that fills the frame is assumed to be a crop, at a distance of 3 face widths.
        longer_side = max(frame_size)
        focal = max(_DEFAULT_FOCAL_RATIO * longer_side, 3 * min(box_width, 2 * longer_side))
    elif focal < (face_width := min(box_width, *frame_size)):
        raise ValueError(
            f"focal must be in pixels, not millimetres, and at least the face's width of "
            f"{face_width:g}, got {focal:g}"
        )
    return Camera(focal, (np.array(frame_size) - 1) / 2)


def _clamp_state(state: Array, previous_state: Array) -> Array:
    """Limit `state` to physically possible values, which an occluder's motion can exceed."""
    state = state.copy()
    distance_change = np.clip(state[LOG_DISTANCE] - previous_state[LOG_DISTANCE], -0.3, 0.3)
    # At a smaller distance the nose would reach the camera.
    state[LOG_DISTANCE] = max(previous_state[LOG_DISTANCE] + distance_change, 0.3)
    state[PITCH : YAW + 1] = np.clip(state[PITCH : YAW + 1], -1.75, 1.75)
    state[POSE_SIZE:] = np.clip(state[POSE_SIZE:], -1.0, 1.5)
    return state


def _convert_markers(markers: ArrayLike | None) -> Array:
    try:
        points = np.array([] if markers is None else markers, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"markers must be numbers of shape (k, 2), got {markers!r}") from None
    # OpenCV's functions return points with shape (k, 1, 2).
    if points.size and (points.shape[-1:] != (2,) or points.shape[1:-1] not in ((), (1,))):
        raise ValueError(f"markers must have shape (k, 2), got {points.shape}")
    if (invalid := points[~(np.abs(points) <= _MAX_MARKER_COORDINATE)]).size:
        raise ValueError(
            f"markers must be finite and within ±{_MAX_MARKER_COORDINATE:g}, got {invalid[0]:g}"
        )
    return points.reshape(-1, 2)
