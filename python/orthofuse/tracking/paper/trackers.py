"""The trackers of Xu, Yuan and Wu's chapter 5: sampled patches, a threshold, and one fusion."""

import numpy as np

from orthofuse._core import Estimate
from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.tracking.articulated.shape import list_bone_dims
from orthofuse.tracking.box.layout import PART_DIRECTIONS
from orthofuse.tracking.geometry import (
    Float32Array,
    Points,
    SamplingGrid,
    is_inside,
    sample_patches,
    to_points,
    to_xy,
)
from orthofuse.tracking.inputs import Box, FrameFormat, Image, to_grey
from orthofuse.tracking.paper.preset import PaperPreset

# The paper does not state the following values.
# Samples along each side of a patch.
_PATCH_SAMPLES = 12
# Width of a limb, as a fraction of the mean bone length.
_LIMB_WIDTH = 0.4
# Standard deviation of a limb's sampled rotation, in radians.
_LIMB_ROTATION_SIGMA = 0.25
# Lower limit on the side of a part and on the mean bone length, so that a patch has texture.
_MIN_SIDE_PIXELS = 6


class _PatchMatcher:
    """Templates from (parts, 3) rectangles of the first frame: a centre and two half-axes each.

    `side` is the length in pixels to which ``preset.reach`` refers.
    """

    def __init__(
        self,
        frame_format: FrameFormat,
        image: Image,
        rectangles: Points,
        side: float,
        preset: PaperPreset,
    ) -> None:
        self._frame_format, self._side, self._preset = frame_format, side, preset
        self._rng = np.random.default_rng(preset.seed)
        steps = (np.arange(_PATCH_SAMPLES) + 0.5) * 2 / _PATCH_SAMPLES - 1
        along, across = np.meshgrid(steps, steps)
        self._basis = np.array([np.ones_like(along), along, across], np.float32).reshape(3, -1)
        self._step = complex(max(1, 2 * np.abs(rectangles[:, 1:]).min() / _PATCH_SAMPLES))
        self._templates = self._sample_rectangles(image, rectangles[:, None])

    def find_matches(self, image: Image, rectangles: Points, rotation_sigma: float) -> list[Points]:
        """Sample around `rectangles`, and return each part's (matches, 3) matches, best first."""
        x, y, angle = self._rng.normal(size=(3, len(rectangles), self._preset.samples))
        samples = rectangles[:, None] * np.exp(1j * rotation_sigma * angle)[..., None]
        samples[..., 0] = rectangles[:, :1] + self._preset.reach * self._side * (x + 1j * y)
        differences = self._sample_rectangles(image, samples) - self._templates
        errors = np.sqrt(np.vecdot(differences, differences) / differences.shape[-1])
        best_rows = np.argsort(errors)[:, : self._preset.max_modes]
        return [
            samples[part, rows[errors[part, rows] < self._preset.threshold]]
            for part, rows in enumerate(best_rows)
        ]

    def _sample_rectangles(self, image: Image, rectangles: Points) -> Float32Array:
        margin = np.abs(rectangles[..., 1:]).sum(axis=-1).max() / self._step.real
        grid = SamplingGrid.from_points(rectangles[..., 0].ravel(), self._step, margin)
        local = rectangles / self._step
        local[..., 0] = grid.map_from_frame(rectangles[..., 0])
        window = self._frame_format.normalise_intensity(grid.sample_image(to_grey(image)))
        return sample_patches(window, local, self._basis)


class PaperBoxTracker:
    """Section 5.2: median fusion of eight overlapping parts' estimates of the box's centre."""

    def __init__(
        self, frame_format: FrameFormat, image: Image, box: Box, preset: PaperPreset
    ) -> None:
        self.box, self._fuse = box, preset.fuse
        size = np.clip(box[2:], 2 * _MIN_SIDE_PIXELS, 2 * max(*frame_format.size, _MIN_SIDE_PIXELS))
        self._offsets = to_points(to_xy(list(PART_DIRECTIONS.values())) * size / 4)
        self._half_axes = np.tile([size[0] / 4, 1j * size[1] / 4], (len(PART_DIRECTIONS), 1))
        side = float(np.sqrt(size.prod()))
        self._matcher = _PatchMatcher(frame_format, image, self._compute_rectangles(), side, preset)
        self.candidates: list[Estimate] = []
        self.visible = np.ones(len(PART_DIRECTIONS), bool)

    @property
    def confidence(self) -> float:
        """The fraction of visible parts."""
        return float(self.visible.mean())

    @property
    def part_centres(self) -> Points:
        """The centre of each part, in frame pixels."""
        return complex(*self.box.centre) + self._offsets

    def track_frame(self, image: Image) -> bool:
        """Update the state from a checked frame, and return whether half the parts matched."""
        matches = self._matcher.find_matches(image, self._compute_rectangles(), rotation_sigma=0)
        self.candidates = [
            Estimate(to_xy(rectangles[:, 0] - offset), name=name)
            for rectangles, offset, name in zip(
                matches, self._offsets, PART_DIRECTIONS, strict=True
            )
        ]
        self.visible = np.zeros_like(self.visible)
        if not _have_enough_matches(matches):
            return False
        fusion = self._fuse(self.candidates, "median")
        self.box, self.visible = Box.from_centre(fusion.x, self.box[2:]), np.array(fusion.inliers)
        return True

    def _compute_rectangles(self) -> Points:
        return np.column_stack([self.part_centres, self._half_axes])


class PaperSkeletonTracker:
    """Section 5.1: max fusion of rigid limbs' estimates of their two joints."""

    def __init__(
        self,
        frame_format: FrameFormat,
        image: Image,
        joints: Points,
        bones: Indices,
        preset: PaperPreset,
    ) -> None:
        self._joints, self._fuse, self._frame_size = joints.copy(), preset.fuse, frame_format.size
        self._is_tracked_bone: Mask = np.isfinite(joints[bones].sum(axis=1))
        self._bones = bones[self._is_tracked_bone]
        self._lengths = np.abs(np.diff(joints[self._bones])[:, 0])
        side = max(float(self._lengths.mean()), _MIN_SIDE_PIXELS)
        self._half_width = _LIMB_WIDTH * side / 2
        self._matcher = _PatchMatcher(frame_format, image, self._compute_rectangles(), side, preset)
        self.candidates: list[Estimate] = []
        self.visible = self._is_tracked_bone.copy()

    @property
    def joints(self) -> Floats:
        """(joints, 2) frame pixels."""
        return to_xy(self._joints)

    @property
    def visible_joints(self) -> Mask:
        """The visibility of each joint."""
        visible_bones = self._bones[self.visible[self._is_tracked_bone]]
        is_on_visible_bone = np.isin(range(len(self._joints)), visible_bones)
        return is_on_visible_bone & is_inside(self._joints, self._frame_size)

    def track_frame(self, image: Image) -> bool:
        """Update the state from a checked frame, and return whether half the limbs matched."""
        matches = self._matcher.find_matches(
            image, self._compute_rectangles(), _LIMB_ROTATION_SIGMA
        )
        endpoints = (rectangles[:, :1] + rectangles[:, 1:2] * [-1, 1] for rectangles in matches)
        self.candidates = [
            Estimate(to_xy(points).reshape(-1, 4), list_bone_dims(bone))
            for points, bone in zip(endpoints, self._bones, strict=True)
        ]
        self.visible = np.zeros_like(self._is_tracked_bone)
        if not _have_enough_matches(matches):
            return False
        fusion = self._fuse(self.candidates, "max")
        fused = to_points(fusion.x.reshape(-1, 2))
        observed = np.flatnonzero(np.isfinite(fused))
        # The paper does not specify the unobserved joints. They take the mean displacement.
        self._joints += (fused[observed] - self._joints[observed]).mean()
        self._joints[observed] = fused[observed]
        self.visible[self._is_tracked_bone] = fusion.inliers
        return True

    def _compute_rectangles(self) -> Points:
        starts, ends = self._joints[self._bones].T
        direction = np.sign(ends - starts) + (ends == starts)
        half_axes = direction * self._lengths / 2, 1j * direction * self._half_width
        return np.column_stack([(starts + ends) / 2, *half_axes])


def _have_enough_matches(matches: list[Points]) -> bool:
    return 2 * sum(len(rectangles) > 0 for rectangles in matches) >= len(matches)
