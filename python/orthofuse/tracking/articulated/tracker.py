"""The default skeleton tracker: propose joint positions, score limb placements, and fuse them."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from orthofuse._core import Estimate
from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.fusion.objectives import Consensus
from orthofuse.fusion.single import fuse
from orthofuse.tracking.articulated.appearance import (
    BONE_PIXELS,
    LimbAppearance,
    compress_intensity,
    rasterise_limbs,
)
from orthofuse.tracking.articulated.shape import ShapeModel, list_bone_dims, sample_spirals
from orthofuse.tracking.geometry import (
    Float32Array,
    Points,
    SamplingGrid,
    is_inside,
    to_points,
    to_xy,
)
from orthofuse.tracking.inputs import FrameFormat, Image, to_grey
from orthofuse.tracking.redetection import Redetector


@dataclass(frozen=True)
class _Parameters:
    """Tuning constants. A mismatch is 0 for identical patches and 1 for uncorrelated ones."""

    # Lower limits on the bone length that sets the window's scale: in frame pixels, which bounds
    # upsampling, and relative to the skeleton's extent, which bounds the window's size.
    min_bone_pixels: int = 8
    max_bones_per_extent: int = 40
    # In window pixels: the largest search radius, the template and the blur kernels.
    window_margin: float = 2.2 * BONE_PIXELS

    # Placements per limb in the coarse pass and the fine pass. Time is proportional to them.
    coarse_placement_count: int = 260
    fine_placement_count: int = 50
    # Proposals per joint in the fine pass, and their radius in window pixels: the coarse spacing.
    fine_proposal_count: int = 8
    fine_radius: float = 0.1 * BONE_PIXELS
    # Cost per unit of mismatch with the initial, average and latest template. Drift decreases
    # with a template's age.
    template_weights: tuple[int, int, int] = (18, 12, 6)
    # Bounds the time for a skeleton with cycles. A tree needs no branching.
    node_limit: int = 2000

    # A tracked limb usually has a mismatch below 0.3, and the best clutter above 0.7. Confidence
    # falls from 1 to 0 between these two values.
    visible_mismatch: float = 0.3
    occluded_mismatch: float = 0.65
    # Limit for a limb that was occluded or has changed abruptly, and is more likely clutter.
    strict_mismatch: float = 0.42
    # Mismatches are clipped here, so that clutter does not attract an occluded limb.
    max_mismatch: float = 0.8
    # Mean confidence required to continue, to resume after a loss, and to update the redetector.
    min_tracking_confidence: float = 0.2
    min_redetection_confidence: float = 0.5
    min_template_confidence: float = 0.8
    # Minimum number of frames between updates of the redetector, which copies a frame.
    search_template_interval: int = 4


_PARAMETERS = _Parameters()
# Limbs must agree exactly on shared joints. Such a choice always exists, so the weights decide.
_OBJECTIVE = Consensus(0)


class _Detection(NamedTuple):
    """The fused pose in one window. `joints` is in frame pixels, and `visible` is per limb."""

    grid: SamplingGrid
    features: Float32Array
    joints: Points
    candidates: list[Estimate]
    visible: Mask
    confidence: float


class TemplateSkeletonTracker:
    """The default implementation of `ArticulatedTracker`, initialised in a checked frame."""

    def __init__(
        self, frame_format: FrameFormat, image: Image, joints: Points, bones: Indices
    ) -> None:
        self._frame_format = frame_format
        # NaN joints are excluded. An isolated joint becomes a limb of length 0.
        self._tracked_joints = np.flatnonzero(np.isfinite(joints))
        self._is_tracked_bone: Mask = np.isfinite(joints[bones].sum(axis=1))
        isolated = np.setdiff1d(self._tracked_joints, bones[self._is_tracked_bone])
        limbs = np.vstack([bones[self._is_tracked_bone], np.column_stack([isolated, isolated])])
        self._limb_dims = [list_bone_dims(limb) for limb in limbs]
        self._limbs = np.searchsorted(self._tracked_joints, limbs)
        self._joint_count = len(joints)
        self._joints = joints[self._tracked_joints]
        self._shape_model = ShapeModel(self._joints, self._limbs)
        self._template_weights = np.array(_PARAMETERS.template_weights, np.float32)
        self._rng = np.random.default_rng(0)

        grid = _create_grid(self._joints, self._shape_model.bone_length)
        endpoints = grid.map_from_frame(self._joints)[self._limbs]
        self._appearance = LimbAppearance(self._extract_window(image, grid), endpoints)
        self._visible_limbs = np.ones(len(limbs), bool)
        self._tracked_frame_count = self._lost_frame_count = 0
        self._previous_grey = to_grey(image).copy()
        self._update_search_template(image)
        self.candidates: list[Estimate] = []

    @property
    def joints(self) -> Floats:
        """(joints, 2) frame pixels, with NaN for the joints that are not tracked."""
        joints = np.full((self._joint_count, 2), np.nan)
        joints[self._tracked_joints] = to_xy(self._joints)
        return joints

    @property
    def visible(self) -> Mask:
        """The visibility of each bone."""
        visible = self._is_tracked_bone.copy()
        visible[self._is_tracked_bone] = self._visible_limbs[: self._is_tracked_bone.sum()]
        return visible

    @property
    def visible_joints(self) -> Mask:
        """The visibility of each joint."""
        visible = np.zeros(self._joint_count, bool)
        visible[self._tracked_joints] = self._find_visible_joints()
        return visible

    def track_frame(self, image: Image) -> bool:
        """Update the state from a checked frame, and return whether the target was found."""
        grey = to_grey(image).copy()
        if self._lost_frame_count:
            predicted, min_confidence = self._joints, _PARAMETERS.min_redetection_confidence
        else:
            predicted = self._predict_joints(grey)
            # Clutter can match one limb, so one of three or more limbs is not sufficient.
            min_confidence = max(
                _PARAMETERS.min_tracking_confidence, 1.1 / max(len(self._limbs), 3)
            )
        detection = self._detect_pose(image, self._joints, predicted, self._shape_model.bone_length)
        is_found = detection.confidence >= min_confidence
        if not is_found and (redetection := self._redetect_pose(image)):
            detection, is_found = redetection, True

        self._previous_grey = grey
        self.candidates, self._visible_limbs = detection.candidates, detection.visible & is_found
        self._lost_frame_count = 0 if is_found else self._lost_frame_count + 1
        if is_found:
            self._tracked_frame_count += 1
            self._joints = detection.joints
            endpoints = detection.grid.map_from_frame(self._joints)[self._limbs]
            self._appearance.update_templates(detection.features, endpoints, self._visible_limbs)
            self._shape_model.update_scale(self._joints, self._visible_limbs)
            is_confident = detection.confidence > _PARAMETERS.min_template_confidence
            if is_confident and self._tracked_frame_count >= self._next_template_frame:
                self._update_search_template(image)
        return is_found

    def _extract_window(self, image: Image, grid: SamplingGrid) -> Float32Array:
        return compress_intensity(self._frame_format.normalise_intensity(grid.sample_image(image)))

    def _predict_joints(self, grey: Image) -> Points:
        """Move the joints by their optical flow, and occluded joints by the median flow."""
        grid = _create_grid(self._joints, self._shape_model.bone_length)
        pair = np.vstack([grid.sample_image(self._previous_grey), grid.sample_image(grey)])
        before, after = np.vsplit(cv2.normalize(pair, pair, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), 2)
        starts = to_xy(grid.map_from_frame(self._joints)).astype(np.float32)
        ends, status, _ = cv2.calcOpticalFlowPyrLK(
            before, after, starts, starts.copy(), winSize=(11, 11)
        )
        flow = (ends - starts) * grid.step.real
        is_valid = status.ravel().astype(bool) & self._find_visible_joints()
        flow[~is_valid] = np.median(flow[is_valid], axis=0) if is_valid.any() else 0
        return self._joints + to_points(flow)

    def _find_visible_joints(self) -> Mask:
        counts = np.bincount(self._limbs[self._visible_limbs].ravel(), minlength=len(self._joints))
        return (counts > 0) & is_inside(self._joints, self._frame_format.size)

    def _detect_pose(
        self, image: Image, previous: Points, predicted: Points, bone_length: float
    ) -> _Detection:
        """Fuse coarse limb placements around `predicted`, then fine ones around the result."""
        grid = _create_grid(predicted, bone_length)
        features = self._appearance.compute_features(self._extract_window(image, grid))
        prior = self._shape_model.fit_prior(
            grid.map_from_frame(previous),
            grid.map_from_frame(predicted),
            bone_length / grid.step.real,
        )

        def select_positions(positions: Points, count: int) -> tuple[Points, list[Estimate]]:
            endpoints, costs = prior.select_placements(positions, count)
            mismatch = self._appearance.compute_mismatch(features, endpoints)
            costs = costs + np.minimum(mismatch, _PARAMETERS.max_mismatch) @ self._template_weights
            joints, candidates = self._fuse_limbs(grid.map_to_frame(endpoints), costs)
            selected = np.where(np.isfinite(joints), grid.map_from_frame(joints), positions[:, 0])
            return selected, candidates

        proposals = prior.propose_positions(self._find_visible_joints(), self._rng)
        coarse, candidates = select_positions(proposals, _PARAMETERS.coarse_placement_count)
        proposals = sample_spirals(
            coarse, _PARAMETERS.fine_radius, _PARAMETERS.fine_proposal_count, self._rng
        )
        fine, _ = select_positions(
            np.column_stack([coarse, proposals]), _PARAMETERS.fine_placement_count
        )

        joints = grid.map_to_frame(fine)
        mismatch = self._appearance.compute_mismatch(features, fine[self._limbs][:, None])[:, 0]
        mismatch[~is_inside(joints[self._limbs].mean(axis=1), self._frame_format.size)] = np.inf
        long_term_mismatch = mismatch[:, :2].min(axis=1)
        strict, occluded = _PARAMETERS.strict_mismatch, _PARAMETERS.occluded_mismatch
        is_continuous = self._visible_limbs & (mismatch[:, 2] < strict)
        visible = long_term_mismatch < np.where(is_continuous, occluded, strict)
        confidences = np.interp(
            long_term_mismatch, [_PARAMETERS.visible_mismatch, occluded], [1, 0]
        )
        return _Detection(grid, features, joints, candidates, visible, float(confidences.mean()))

    def _fuse_limbs(self, endpoints: Points, costs: Floats) -> tuple[Points, list[Estimate]]:
        # The best placement of each limb gets weight 1, so that `weights` does not underflow.
        log_weights = costs.min(axis=1, keepdims=True) - costs
        modes = to_xy(endpoints).reshape(*costs.shape, 4)
        candidates = [
            Estimate(limb_modes[:, : len(dims)], dims, log_weights=row)
            for limb_modes, dims, row in zip(modes, self._limb_dims, log_weights, strict=True)
        ]
        x = fuse(candidates, _OBJECTIVE, node_limit=_PARAMETERS.node_limit).x
        return to_points(x.reshape(-1, 2))[self._tracked_joints], candidates

    def _redetect_pose(self, image: Image) -> _Detection | None:
        offsets = self._template_joints - self._redetector.grid.centre
        for centre, transform, _ in self._redetector.propose_placements(
            image, complex(self._joints.mean()), self._lost_frame_count + 1
        ):
            joints = centre + offsets * transform
            bone_length = self._template_bone_length * abs(transform)
            detection = self._detect_pose(image, joints, joints, bone_length)
            if detection.confidence >= _PARAMETERS.min_redetection_confidence:
                return detection
        return None

    def _update_search_template(self, image: Image) -> None:
        """Store a template of the limbs, at a third of the window's resolution."""
        self._template_joints = self._joints
        self._template_bone_length = self._shape_model.bone_length
        step = 3 * _create_grid(self._joints, self._template_bone_length).step
        grid = SamplingGrid.from_points(self._joints, step, margin=2)
        mask = rasterise_limbs(grid.size, grid.map_from_frame(self._joints)[self._limbs], 2)
        self._redetector = Redetector(self._frame_format, image, grid, mask.astype(np.float32))
        self._next_template_frame = self._tracked_frame_count + _PARAMETERS.search_template_interval


def _create_grid(joints: Points, bone_length: float) -> SamplingGrid:
    """Return the window around `joints`, in which `bone_length` is `BONE_PIXELS` long."""
    extent = np.ptp(to_xy(joints), axis=0).max()
    length = max(
        bone_length, _PARAMETERS.min_bone_pixels, extent / _PARAMETERS.max_bones_per_extent
    )
    return SamplingGrid.from_points(
        joints, complex(length / BONE_PIXELS), _PARAMETERS.window_margin
    )
