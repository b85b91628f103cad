"""The appearance of a box: a correlation filter per part, and colour histograms."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from orthofuse._core import (
    CellColours,
    ColourModel,
    CorrelationFilter,
    Estimate,
    Spectrum,
    compute_cell_features,
)
from orthofuse._numeric.arrays import Floats, Mask
from orthofuse.fusion.objectives import Mixture
from orthofuse.fusion.single import fuse
from orthofuse.tracking.box.layout import WHOLE_INDEX, WindowLayout
from orthofuse.tracking.box.motion import BoxPose, fit_motion
from orthofuse.tracking.box.parameters import Parameters
from orthofuse.tracking.geometry import Float32Array, Points, is_inside, to_points
from orthofuse.tracking.inputs import FrameFormat, Image

# Of `compute_cell_features`: the pixels along a cell's side, and the channels of each kind.
_CELL_SIZE = 4
_GRADIENT_CHANNEL_COUNT, _COLOUR_CHANNEL_COUNT = 24, 8
# Later frames score about this fraction of the frame that the filters were trained on.
_INITIAL_SCORE_RATIO = 0.6


class _Window(NamedTuple):
    """A window's features and colours, and which of its cells are inside the frame."""

    spectrum: Spectrum
    colours: CellColours
    inside: Mask


class Detection(NamedTuple):
    """The fused peaks of one window. Arrays have an element per part, unless stated otherwise.

    Attributes
    ----------
    pose : BoxPose
        Of the window.
    window : tuple
    probabilities : (rows, columns) array
        That each cell has the target's colours, with the target moved to the centre.
    peaks : list of (peaks, 4) arrays
        Each part's candidates: the shift's x and y in cells, the score, and the log weight.
    scores : array
        Of the selected peaks, and 0 for a part that has none.
    visible : array of bool
    shift, deformation
        The result of `fit_motion`.
    contrast : float
        The mean of `probabilities` on the target, less that around it.
    colour_conflict : float
        From 0 to 1: how clearly the target's colours are absent.
    match_quality : float
        The weighted mean of the scores relative to their usual values, from 0 to 1.
    confidence : float
        `match_quality`, raised if the target's colours still stand out.
    """

    pose: BoxPose
    window: _Window
    probabilities: Float32Array
    peaks: list[Floats]
    scores: Floats
    visible: Mask
    shift: complex
    deformation: Floats
    contrast: float
    colour_conflict: float
    match_quality: float
    confidence: float

    def list_other_shifts(self, min_distance: float) -> Points:
        """Return the whole target's peaks beyond `min_distance` from `shift`, highest first."""
        peaks = self.peaks[WHOLE_INDEX]
        shifts = to_points(peaks[np.argsort(-peaks[:, 2]), :2])
        return shifts[np.abs(shifts - self.shift) > min_distance]


class PartAppearance:
    """The appearance of the target at `pose` in a checked frame.

    Every filter is zero outside its part and is trained on the whole window, so all other
    positions are its negative examples. Cells with the background's colours are hardly learnt.
    """

    def __init__(
        self,
        frame_format: FrameFormat,
        image: Image,
        pose: BoxPose,
        layout: WindowLayout,
        parameters: Parameters,
    ) -> None:
        self._frame_format, self._layout, self._parameters = frame_format, layout, parameters
        self._objective = Mixture(sigma=parameters.fusion_sigma, background=1.0)
        gains = [1] * _GRADIENT_CHANNEL_COUNT + [parameters.colour_gain] * _COLOUR_CHANNEL_COUNT
        self._gains = np.array(gains, np.float32)
        supports = layout.supports.reshape(len(layout.supports), -1)
        in_box = supports * supports[WHOLE_INDEX]
        self._part_means = in_box / in_box.sum(axis=1, keepdims=True)
        # The share of each part in each cell. The whole target has the cells that no part covers.
        shares = np.vstack([supports[:WHOLE_INDEX], np.full_like(supports[0], 0.01)])
        self._cell_shares = shares / shares.sum(axis=0)
        self._colour_kernel_size = [int(0.4 * side) * 2 + 1 for side in layout.extent]
        self._update_count = 0

        window = self._extract_window(image, pose)
        self._colour_model = ColourModel()
        regions = layout.foreground * window.inside, layout.background * window.inside
        self._colour_model.update_histograms(window.colours, *regions, (1, 1))
        probabilities = self._colour_model.compute_probabilities(window.colours)
        self._mean_probabilities = self._part_means @ probabilities.ravel()
        self._contrast_weights = layout.foreground / layout.foreground.sum()
        self._contrast_weights -= layout.background / layout.background.sum()
        self._mean_contrast = float(np.vdot(self._contrast_weights, probabilities))
        self._first_spectrum = window.spectrum
        self._first_supports = layout.supports * self._weigh_cells(probabilities)
        self._filters, scores = [], []
        for support in self._first_supports:
            part_filter = CorrelationFilter(window.spectrum, parameters.response_sigma)
            for _ in range(parameters.initial_step_count):
                part_filter.train_filter(window.spectrum, support, 1, 0, parameters.power_floor)
            peaks = part_filter.find_peaks(window.spectrum, layout.motion_prior, 0, 1)
            self._filters.append(part_filter)
            scores.append(peaks[:, 2].sum())
        self._mean_scores = np.maximum(
            _INITIAL_SCORE_RATIO * np.array(scores), parameters.min_visible_score
        )

    def detect_target(self, image: Image, pose: BoxPose, max_shift: float = math.inf) -> Detection:
        """Fuse the parts' candidates for the centre, within `max_shift` cells of `pose`."""
        parameters, layout = self._parameters, self._layout
        window = self._extract_window(image, pose)
        probabilities = self._colour_model.compute_probabilities(window.colours)
        box_probabilities = cv2.blur(probabilities, self._colour_kernel_size)
        priors = layout.motion_prior * (2 * box_probabilities + 0.1) ** parameters.colour_exponent
        limits = parameters.min_candidate_score, parameters.max_candidates
        peaks: list[Floats] = [
            f.find_peaks(window.spectrum, priors, *limits) for f in self._filters
        ]
        weights = self._weigh_parts()
        for rows, weight in zip(peaks, weights.tolist(), strict=True):
            rows[:, 3] *= weight
        if max_shift < math.inf:
            peaks = [rows[np.hypot(rows[:, 0], rows[:, 1]) <= max_shift] for rows in peaks]

        selected = np.zeros((len(peaks), 4))
        if any(map(len, peaks)):
            # `Estimate` converts contiguous arrays several times as fast.
            candidates = [Estimate(r[:, :2].copy(), log_weights=r[:, 3].copy()) for r in peaks]
            fusion = fuse(candidates, self._objective, node_limit=parameters.node_limit)
            for part, row in enumerate(fusion.choice.tolist()):
                if row >= 0:
                    selected[part] = peaks[part][row]
        shifts, scores = to_points(selected[:, :2]), selected[:, 2]
        ratios = scores / self._mean_scores
        visible = (scores > parameters.min_visible_score) & (ratios > parameters.min_visible_ratio)
        motion = fit_motion(layout.part_offsets, shifts, weights * scores**2, pose, parameters)
        probabilities = _shift_cells(probabilities, -motion[0])
        contrast = float(np.vdot(self._contrast_weights, probabilities))
        quality = float(np.average(ratios.clip(max=1), weights=weights))
        # The colours count in full if they separate the target well, and do so nearly as usual.
        colour_weight = _compute_ramp(self._mean_contrast, 0.1, 0.3)
        contrast_ratio = contrast / max(self._mean_contrast, 0.1)
        colour_support = colour_weight * _compute_ramp(contrast_ratio, 0.4, 0.8)
        probability = self._part_means[WHOLE_INDEX] @ probabilities.ravel()
        probability_ratio = float(probability / self._mean_probabilities[WHOLE_INDEX])
        colour_conflict = colour_weight * _compute_ramp(probability_ratio, 0.75, 0.45)
        if not visible.any() and colour_support == 0:
            quality = 0.0  # Weak peaks of several parts also agree on clutter.
        confidence = quality + (1 - quality) * parameters.colour_confidence * colour_support
        evidence = contrast, colour_conflict, quality, confidence
        return Detection(pose, window, probabilities, peaks, scores, visible, *motion, *evidence)

    def learn_target(self, detection: Detection) -> None:
        """Train on the window of `detection`, except where the target is occluded."""
        parameters, layout, window = self._parameters, self._layout, detection.window
        self._update_count += 1
        frame_weight = min(detection.confidence / parameters.full_confidence, 1) ** 2
        probabilities = detection.probabilities
        part_probabilities = self._part_means @ probabilities.ravel()
        # A part that fails to match has deformed if it keeps its colours, and is occluded if not.
        colour_ratios = part_probabilities / self._mean_probabilities
        part_weights = np.maximum(
            np.interp(detection.scores / self._mean_scores, [0.3, 0.7], [0, 1]),
            np.interp(colour_ratios, [0.75, 0.95], [0, parameters.deformed_part_weight]),
        )
        unoccluded = (part_weights.astype(np.float32) @ self._cell_shares).reshape(
            probabilities.shape
        )

        # The power excludes a cell if any of its parts is occluded.
        regions = layout.foreground * unoccluded**4, layout.background
        foreground, background = (_shift_cells(r, detection.shift) * window.inside for r in regions)
        rates = parameters.colour_rate * frame_weight, parameters.colour_rate
        self._colour_model.update_histograms(window.colours, foreground, background, rates)

        window.spectrum.centre_on(detection.shift.real, detection.shift.imag)
        cell_weights = self._weigh_cells(probabilities) * unoccluded
        # The appearance changes slowly, so the parts are trained in round-robin order.
        part = self._update_count * 3 % WHOLE_INDEX
        part_rates = {part: parameters.part_rate * WHOLE_INDEX * part_weights[part]}
        if self._update_count % parameters.whole_interval == 1:
            part_rates[WHOLE_INDEX] = parameters.whole_rate * parameters.whole_interval
        # As in an average, early frames count for more, which removes the first frame's background.
        rate_factor = frame_weight * max(1, parameters.warmup_frames / (self._update_count + 5))
        for part, rate in part_rates.items():
            step = rate * rate_factor, rate * rate_factor * parameters.decay_ratio
            support = layout.supports[part] * cell_weights
            self._filters[part].train_filter(
                window.spectrum, support, *step, parameters.power_floor
            )
        if WHOLE_INDEX not in part_rates:
            # Only the first frame is labelled, so replaying it undoes drift of position and size.
            part = self._update_count // parameters.whole_interval % len(self._filters)
            self._filters[part].train_filter(
                self._first_spectrum,
                self._first_supports[part],
                parameters.replay_rate,
                0,
                parameters.power_floor,
            )

        mean_rate = max(parameters.score_rate, 1 / (self._update_count + 2)) * frame_weight
        self._mean_contrast += mean_rate * (detection.contrast - self._mean_contrast)
        mean_rates = mean_rate * part_weights
        self._mean_probabilities += mean_rates * (part_probabilities - self._mean_probabilities)
        scores = np.maximum(detection.scores, parameters.min_visible_score)
        self._mean_scores += mean_rates * (scores - self._mean_scores)

    def _extract_window(self, image: Image, pose: BoxPose) -> _Window:
        layout = self._layout
        pixels = pose.create_grid(layout.size, _CELL_SIZE).sample_image(image)
        patch = np.atleast_3d(self._frame_format.normalise_intensity(pixels))
        inside = np.ones(layout.taper.shape, bool)
        corners = layout.cell_offsets[:: layout.size[1] - 1, :: layout.size[0] - 1]
        if not is_inside(pose.map_to_frame(corners), self._frame_format.size).all():
            inside = is_inside(pose.map_to_frame(layout.cell_offsets), self._frame_format.size)
        spectrum = Spectrum(compute_cell_features(patch), self._gains, layout.taper * inside)
        return _Window(spectrum, CellColours(patch), inside)

    def _weigh_parts(self) -> Floats:
        """Weight each part by how well its filter and its colours separate it from the background.

        A mean score is the distance between the responses to target and background, in standard
        deviations, which is the factor on a score in the log likelihood ratio.
        """
        reliabilities = self._mean_scores * self._mean_probabilities
        weights: Floats = (
            self._parameters.part_weight * reliabilities / reliabilities[:WHOLE_INDEX].mean()
        )
        weights[WHOLE_INDEX] = 1
        return weights

    def _weigh_cells(self, probabilities: Float32Array) -> Float32Array:
        smoothed = (
            cv2.GaussianBlur(probabilities, (3, 3), 0) / self._parameters.foreground_probability
        )
        minimum = self._parameters.min_cell_weight
        return np.asarray(minimum + (1 - minimum) * np.minimum(smoothed, 1), np.float32)


def _compute_ramp(value: float, start: float, stop: float) -> float:
    return min(max((value - start) / (stop - start), 0), 1)


def _shift_cells(values: Float32Array, shift: complex) -> Float32Array:
    matrix = np.array([[1, 0, shift.real], [0, 1, shift.imag]])
    return np.asarray(cv2.warpAffine(values, matrix, values.shape[::-1]), np.float32)
