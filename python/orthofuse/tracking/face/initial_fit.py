"""Fitting the model's pose and shape to an unknown face, and testing that it is a face."""

import math
from typing import NamedTuple

import numpy as np

from orthofuse import cues
from orthofuse.tracking.face.average_face import AverageFace, render_average_face
from orthofuse.tracking.face.geometry import POSE_SIZE, Array
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.placement import locate_face
from orthofuse.tracking.face.search import SearchTemplate
from orthofuse.tracking.face.window import Frame, Window
from orthofuse.tracking.inputs import Box

# Trial face widths in box sizes: from a box that includes the hair to one tight around the brows.
_RELATIVE_WIDTHS = np.geomspace(0.52, 1.35, 13)
# The prior of the face's width in box sizes: its median, and the standard deviation of its log.
_MEDIAN_WIDTH, _LOG_WIDTH_STD = 0.87, 0.2
# The standard deviation of the face's offset from the box's centre, in box sizes.
_OFFSET_STD = 0.1
# Converts a negative log prior, in nats, to a penalty on a correlation score.
_SCORE_PER_NAT = 0.025
# The weight of `AverageFace.correlate_gradients` in a face score, from a logistic regression.
_GRADIENT_WEIGHT = 0.25
# The weight of `AverageFace.measure_symmetry` among the fits to one face. It is not in the face
# score, because many non-faces are symmetric.
_SYMMETRY_WEIGHT = 0.15
# A higher `AverageFace.measure_periodicity` lowers the score. Faces reach 0.46, and tiles near 1.
_MAX_PERIODICITY = 0.5

#: The face score that a fit to the first box needs. It is a compromise: the best-scoring
#: non-faces overlap half-occluded and blurred faces between 0.4 and 0.5.
MIN_FACE_SCORE = 0.42
#: A face score above those of non-faces and of wrongly oriented fits, which reach up to 0.6.
CONCLUSIVE_SCORE = 0.62


class _Hypothesis(NamedTuple):
    """A range of head orientations, in radians, with its negative log prior in nats."""

    yaw: float
    rolls: Array
    start_count: int
    cost: float


_UPRIGHT_ROLLS = np.radians(np.arange(-24, 25, 12))
_TILTED_ROLLS = np.radians([*range(-36, -97, -12), *range(36, 97, 12)])
_UPRIGHT_HYPOTHESES = (
    _Hypothesis(0.0, _UPRIGHT_ROLLS, 6, 0.0),
    _Hypothesis(-0.45, _UPRIGHT_ROLLS, 1, 2.0),
    _Hypothesis(0.45, _UPRIGHT_ROLLS, 1, 2.0),
)
_TILTED_HYPOTHESIS = _Hypothesis(0.0, _TILTED_ROLLS, 2, 2.0)
# The negative log prior, in nats, of an image that is sideways or upside down.
_ROTATED_IMAGE_COST = 2.0


class FaceFit(NamedTuple):
    """An estimate of motion and shape, and its face score: higher is more like a face."""

    score: float
    estimate: cues.Integration


class _Candidate(NamedTuple):
    """A result of `AverageFace.fit_window`, with the prior included in `score`."""

    score: float
    estimate: cues.Integration
    face: AverageFace
    window: Window


class FaceFitter:
    """Fits the average face to a frame.

    It is tested with and without glasses, whose rims would otherwise match the brows and eyes.
    """

    def __init__(self, model: FaceModel) -> None:
        self._faces = {
            has_glasses: AverageFace(model, has_glasses) for has_glasses in (False, True)
        }

    def fit_box(self, frame: Frame, box: Box) -> FaceFit:
        """Return the best fit around `box`, over the four orientations of the image."""
        region, fits = _SearchRegion(frame, box), []
        for quarter_turns in range(4):
            # The tilted ranges of 0 and 180 degrees together cover those of 90 and 270.
            hypotheses = _UPRIGHT_HYPOTHESES + (() if quarter_turns % 2 else (_TILTED_HYPOTHESIS,))
            candidates = []
            for has_glasses, face in self._faces.items():
                for yaw, rolls, start_count, cost in hypotheses:
                    cost += _ROTATED_IMAGE_COST if quarter_turns else 0
                    template = SearchTemplate(*render_average_face(has_glasses, yaw))
                    poses = region.find_poses(template, rolls + quarter_turns * math.pi / 2)
                    for pose in poses[:start_count]:
                        window = frame.extract_window(pose)
                        score, estimate = face.fit_window(window, pose)
                        score -= _SCORE_PER_NAT * (cost + region.compute_state_cost(estimate.mean))
                        candidates.append(_Candidate(score, estimate, face, window))
            fits.append(_select_candidate(candidates))
            if fits[-1].score >= CONCLUSIVE_SCORE:
                break
        return max(fits, key=lambda fit: fit.score)

    def fit_state(self, window: Window, state: Array) -> FaceFit:
        """Return the best fit that starts from the pose in `state`."""
        pose, faces = state[:POSE_SIZE], self._faces.values()
        return _select_candidate(
            [_Candidate(*f.fit_window(window, pose), f, window) for f in faces]
        )


def _select_candidate(candidates: list[_Candidate]) -> FaceFit:
    """Return the estimate that fits best, and the face score of the highest-scoring candidate."""
    score, estimate, face, window = max(candidates, key=lambda candidate: candidate.score)
    correlation = face.correlate_gradients(window, estimate.mean)
    penalty = max(0.0, face.measure_periodicity(window, estimate.mean) - _MAX_PERIODICITY)
    best = max(candidates, key=_compute_alignment_score)
    return FaceFit(score + _GRADIENT_WEIGHT * correlation - penalty, best.estimate)


def _compute_alignment_score(candidate: _Candidate) -> float:
    """Add the symmetry, which a wrong roll or yaw destroys, to the score of `candidate`."""
    score, estimate, face, window = candidate
    return score + _SYMMETRY_WEIGHT * face.measure_symmetry(window, estimate.mean)


class _SearchRegion:
    """The crop around a box, with the prior that the box puts on the face's position and width."""

    def __init__(self, frame: Frame, box: Box) -> None:
        max_size = min(2.0 * frame.size.max(), frame.camera.focal_length / 2)
        self._box_size = min(max(math.sqrt(box.width * box.height), 8.0), max_size)
        centre = np.clip(box.centre, 0, frame.size - 1)
        start, stop = np.maximum(centre - self._box_size, 0), centre + self._box_size + 1
        self._image, self._camera = frame.crop_region(start.astype(int), stop.astype(int))
        self._centre = complex(*centre - start.astype(int))

    def find_poses(self, template: SearchTemplate, rolls: Array) -> list[Array]:
        """Return the best pose at each trial width, best first."""

        def find_pose(width: float) -> tuple[float, Array]:
            def compute_score_offsets(positions: Array) -> Array:
                return -_SCORE_PER_NAT * self._compute_cost(positions, width)

            return template.find_pose(
                self._image, self._camera, width, rolls, compute_score_offsets
            )

        matches = map(find_pose, _RELATIVE_WIDTHS * self._box_size)
        return [pose for _, pose in sorted(matches, key=lambda match: -match[0])]

    def compute_state_cost(self, state: Array) -> float:
        """Return the negative log prior of the face's position and width at `state`, in nats."""
        centre, width = locate_face(self._camera, state)
        return float(self._compute_cost(complex(*centre), width))

    def _compute_cost(self, centres: Array | complex, width: float) -> Array:
        offsets = np.abs(centres - self._centre) / (self._box_size * _OFFSET_STD)
        log_width = math.log(width / (self._box_size * _MEDIAN_WIDTH)) / _LOG_WIDTH_STD
        return np.asarray((offsets**2 + log_width**2) / 2)
