"""The default box tracker: prediction, the search for an uncertain or lost target, and the box."""

import cmath
import math
from collections.abc import Iterator

import numpy as np

from orthofuse._core import Estimate
from orthofuse._numeric.arrays import Floats, Mask
from orthofuse.tracking.box.appearance import Detection, PartAppearance
from orthofuse.tracking.box.layout import PART_NAMES, WindowLayout
from orthofuse.tracking.box.motion import BoxPose
from orthofuse.tracking.box.parameters import Parameters
from orthofuse.tracking.geometry import Points, to_points, to_xy
from orthofuse.tracking.inputs import Box, FrameFormat, Image, to_grey
from orthofuse.tracking.redetection import Redetector

_PARAMETERS = Parameters()


class CorrelationBoxTracker:
    """The default implementation of `PartTracker`, initialised on `box` in a checked frame."""

    def __init__(self, frame_format: FrameFormat, image: Image, box: Box) -> None:
        self._frame_format = frame_format
        size = np.array([box.width, box.height])
        self._layout = WindowLayout(np.minimum(size, 2 * np.array(frame_format.size)), _PARAMETERS)
        self._size_in_cells = size / self._layout.cell_size
        self._pose = BoxPose(complex(*box.centre), complex(self._layout.cell_size), 1.0)
        self._appearance = PartAppearance(
            frame_format, image, self._pose, self._layout, _PARAMETERS
        )
        self._velocity, self._deformation_rate = 0j, np.zeros(3)
        self._frame_count = self._lost_frame_count = 0
        self._update_search_template(image)
        self._detection: Detection | None = None
        self.visible: Mask = np.ones(len(PART_NAMES), bool)
        self.confidence = 1.0

    @property
    def box(self) -> Box:
        """The axis-aligned bounding box of the ellipse inscribed in the rotated box."""
        centre, step, stretch = self._pose
        cos_squared = math.cos(cmath.phase(step)) ** 2
        squares = (self._size_in_cells * [abs(step), abs(step) * stretch]) ** 2
        size = np.sqrt(cos_squared * squares + (1 - cos_squared) * squares[::-1])
        return Box.from_centre(to_xy(centre), size)

    @property
    def part_centres(self) -> Points:
        """The centre of each part, in frame pixels."""
        return self._pose.map_to_frame(self._layout.part_offsets)

    @property
    def candidates(self) -> list[Estimate]:
        """Each part's candidates for the centre in the latest frame, in frame pixels."""
        if self._detection is None:
            return []
        map_to_frame = self._detection.pose.map_to_frame
        return [
            Estimate(to_xy(map_to_frame(to_points(rows[:, :2]))), log_weights=rows[:, 3], name=name)
            for name, rows in zip(PART_NAMES, self._detection.peaks, strict=True)
        ]

    def track_frame(self, image: Image) -> bool:
        """Update the state from a checked frame, and return whether the target was found."""
        self._frame_count += 1
        predicted = self._pose._replace(centre=self._pose.centre + self._velocity)
        predicted = predicted.apply_deformation(self._deformation_rate)
        nearest = self._detect_target(image, predicted)
        detection = self._search_positions(image, self._search_deformations(image, nearest))
        min_confidence = self._compute_min_confidence(self._lost_frame_count)
        # Colours continue a track, but do not resume one.
        evidence = detection.match_quality + _PARAMETERS.resume_increment
        is_found = (
            min(detection.confidence, evidence if self._lost_frame_count else 1) >= min_confidence
        )
        self._detection, self.confidence = detection, detection.confidence
        self.visible = detection.visible & is_found
        previous_centre = self._pose.centre
        if is_found:
            self._update_pose(detection)
            self._appearance.learn_target(detection)
            if (
                self._frame_count >= self._next_template_frame
                and detection.match_quality > _PARAMETERS.template_quality
            ):
                self._update_search_template(image)
        if is_found and detection is nearest and not self._lost_frame_count:
            self._velocity = (
                _PARAMETERS.momentum * self.confidence * (self._pose.centre - previous_centre)
            )
            self._deformation_rate *= _PARAMETERS.deformation_decay
            self._deformation_rate += _PARAMETERS.deformation_gain * self._damp_deformation(
                detection
            )
        else:
            self._velocity, self._deformation_rate = 0j, np.zeros(3)
        self._lost_frame_count = 0 if is_found else self._lost_frame_count + 1
        return is_found

    def _detect_target(self, image: Image, pose: BoxPose) -> Detection:
        """Detect around `pose`. If the best peaks are far and not confirmed, use the near ones."""
        detection = self._appearance.detect_target(image, pose)
        if abs(detection.shift) <= _PARAMETERS.max_shift:
            return detection
        jump = self._verify_jump(image, pose.apply_shift(detection.shift))
        return jump or self._appearance.detect_target(image, pose, _PARAMETERS.max_shift)

    def _verify_jump(self, image: Image, pose: BoxPose) -> Detection | None:
        """Detect at a distant `pose`, where colours alone are not sufficient evidence.

        A longer jump has more clutter to choose from, so it must match better. A match without
        the target's colours is the background that the target once had.
        """
        detection = self._appearance.detect_target(image, pose)
        distance = abs((pose.centre - self._pose.centre - self._velocity) / pose.step)
        min_quality = np.interp(distance, _PARAMETERS.jump_distances, _PARAMETERS.jump_qualities)
        quality = detection.match_quality * (1 - detection.colour_conflict)
        is_confirmed = quality > min_quality and abs(detection.shift) <= _PARAMETERS.max_shift
        return detection if is_confirmed else None

    @staticmethod
    def _compute_min_confidence(step_count: int) -> float:
        """Return the confidence that `step_count` lost frames or jumps make necessary."""
        increase = _PARAMETERS.resume_increment * step_count
        return min(
            _PARAMETERS.min_tracking_confidence + increase, _PARAMETERS.min_resume_confidence
        )

    def _search_deformations(self, image: Image, detection: Detection) -> Detection:
        """If `detection` matches poorly, test one step of rotation or scale, in turn."""
        if detection.match_quality >= _PARAMETERS.step_quality:
            return detection
        angle, scale = _PARAMETERS.rotation_step, _PARAMETERS.scale_step
        steps = np.array([[0, 0, angle], [0, 0, -angle], [scale, 0, 0], [-scale, 0, 0]])
        pose = detection.pose.apply_shift(detection.shift)
        other = self._appearance.detect_target(
            image, pose.apply_deformation(steps[self._frame_count % len(steps)])
        )
        is_better = other.match_quality > detection.match_quality + _PARAMETERS.step_margin
        return other if is_better and abs(other.shift) < _PARAMETERS.max_shift / 2 else detection

    def _search_positions(self, image: Image, detection: Detection) -> Detection:
        """If `detection` is uncertain, return the first other position that is clearly better."""
        if detection.confidence >= _PARAMETERS.search_confidence:
            return detection
        min_confidence = max(
            detection.confidence + _PARAMETERS.confidence_margin,
            self._compute_min_confidence(self._lost_frame_count + 1),
        )
        for pose in self._propose_poses(image, detection):
            other = self._verify_jump(image, pose)
            if other and other.confidence > min_confidence:
                return other
        return detection

    def _propose_poses(self, image: Image, detection: Detection) -> Iterator[BoxPose]:
        """Yield other poses. The template search is periodic until the target is lost."""
        pose, turn = detection.pose, self._frame_count % _PARAMETERS.search_interval
        for shift in detection.list_other_shifts(_PARAMETERS.max_shift)[:1]:
            yield pose.apply_shift(complex(shift))
        is_missing = detection.confidence < _PARAMETERS.min_tracking_confidence
        if self._lost_frame_count or is_missing or turn == 0:
            grid = self._redetector.grid
            for centre, transform, _ in self._redetector.propose_placements(
                to_grey(image), self._pose.centre, self._lost_frame_count + 1
            ):
                yield BoxPose(centre, grid.step * transform, grid.stretch)

    @staticmethod
    def _damp_deformation(detection: Detection) -> Floats:
        return (
            detection.deformation
            * min(detection.match_quality / _PARAMETERS.full_confidence, 1) ** 2
        )

    def _update_pose(self, detection: Detection) -> None:
        """Apply the motion of `detection`, within the sizes that can be sampled."""
        pose = detection.pose.apply_shift(detection.shift).apply_deformation(
            self._damp_deformation(detection)
        )
        frame_cell_size = 2 * max(self._frame_format.size) / _PARAMETERS.target_cells
        max_size = max(self._layout.cell_size, frame_cell_size)
        width, height = (
            min(max(abs(pose.step) * factor, 0.5), max_size) for factor in (1, pose.stretch)
        )
        self._pose = BoxPose(pose.centre, pose.step / abs(pose.step) * width, height / width)

    def _update_search_template(self, image: Image) -> None:
        columns, rows = np.round(self._layout.extent * 1.15).astype(int).tolist()
        grid = self._pose.create_grid((columns, rows))
        self._redetector = Redetector(self._frame_format, to_grey(image), grid)
        self._next_template_frame = self._frame_count + _PARAMETERS.search_interval
