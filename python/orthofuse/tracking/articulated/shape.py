"""The geometric prior on a skeleton's pose, and the joint positions that it proposes."""

from dataclasses import dataclass

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask, iter_slices
from orthofuse.tracking.articulated.appearance import BONE_PIXELS
from orthofuse.tracking.geometry import Points, to_xy

# In radians. Successive multiples of it cover a circle most evenly.
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# Search radii in window pixels. An occluded joint's predicted position is less certain.
_VISIBLE_RADIUS, _OCCLUDED_RADIUS = 0.5 * BONE_PIXELS, 1.0 * BONE_PIXELS
# Proposals per joint around each prediction. The optical flow is the more accurate one.
_FLOW_PROPOSAL_COUNT, _SHAPE_PROPOSAL_COUNT = 22, 11
# Fraction of the measured change of scale that is applied per frame, which damps foreshortening.
_SCALE_GAIN = 0.3
# In window pixels. It is added to a length before dividing by it, as short bones are imprecise.
_LENGTH_OFFSET = 0.3 * BONE_PIXELS
# Limbs whose 1,296 pairs of proposals are scored at a time, so that the arrays stay in the cache.
_BATCH_LIMBS = 8


def list_bone_dims(bone: Indices) -> list[int]:
    """Return the coordinates that a bone observes. Joint j has coordinates 2j and 2j + 1."""
    return [2 * joint + axis for joint in dict.fromkeys(bone.tolist()) for axis in (0, 1)]


def sample_spirals(
    centres: Points, radius: float | Floats, count: int, rng: np.random.Generator
) -> Points:
    """Return (centres, count) points on randomly rotated spirals, denser near their centres."""
    rank = np.arange(count) + 0.5
    spiral = (rank / count) ** 0.8 * np.exp(1j * _GOLDEN_ANGLE * rank)
    rotations = np.exp(2j * np.pi * rng.random(len(centres)))
    return np.asarray(centres[:, None] + (radius * rotations)[:, None] * spiral)


class ShapeModel:
    """A skeleton's initial shape and current scale.

    Parameters
    ----------
    joints : (joints,) array
        In frame pixels.
    limbs : (limbs, 2) array
        Indices into `joints`.

    Attributes
    ----------
    bone_length : float
        The current mean bone length, in frame pixels.
    """

    def __init__(self, joints: Points, limbs: Indices) -> None:
        self._limbs = limbs
        lengths = np.abs(np.diff(joints[limbs])[:, 0])
        self._has_length = lengths > 0
        self.bone_length = float(lengths.sum() / max(int(self._has_length.sum()), 1)) or 1.0
        self._relative_lengths = lengths / self.bone_length
        self._design = np.column_stack([to_xy(joints - joints.mean()), np.ones(len(joints))])

    def update_scale(self, joints: Points, visible: Mask) -> None:
        """Move `bone_length` toward the median that the `visible` limbs imply."""
        if (measured := visible & self._has_length).any():
            lengths = np.abs(np.diff(joints[self._limbs[measured]])[:, 0])
            median = float(np.median(lengths / self._relative_lengths[measured]))
            self.bone_length += _SCALE_GAIN * (median - self.bone_length)

    def fit_prior(self, previous: Points, predicted: Points, bone_length: float) -> PosePrior:
        """Fit the initial shape to `predicted` by a robust affine map, all in window pixels."""
        weights = np.ones(len(predicted))
        for _ in range(4):
            affine = np.linalg.lstsq(self._design * weights[:, None], predicted * weights)[0]
            shape = self._design @ affine
            weights = 1 / np.hypot(1, np.abs(shape - predicted) / (0.25 * BONE_PIXELS))
        lengths = self._relative_lengths * bone_length
        return PosePrior(self._limbs, lengths, previous, predicted, shape)


@dataclass(frozen=True)
class PosePrior:
    """The prior for one frame, in window pixels.

    Attributes
    ----------
    limbs : (limbs, 2) array
    lengths : (limbs,) array
        The initial lengths, at the current scale.
    previous, predicted, shape : (joints,) arrays
        The joints in the previous frame, after the optical flow, and in the fitted initial shape.
    """

    limbs: Indices
    lengths: Floats
    previous: Points
    predicted: Points
    shape: Points

    def propose_positions(self, visible_joints: Mask, rng: np.random.Generator) -> Points:
        """Return (joints, proposals) positions, with the predicted position first."""
        radius = np.where(visible_joints, _VISIBLE_RADIUS, _OCCLUDED_RADIUS)
        near_flow = sample_spirals(self.predicted, radius, _FLOW_PROPOSAL_COUNT, rng)
        near_shape = sample_spirals(self.shape, radius, _SHAPE_PROPOSAL_COUNT, rng)
        return np.column_stack([self.predicted, self.shape, self.previous, near_flow, near_shape])

    def select_placements(self, positions: Points, count: int) -> tuple[Points, Floats]:
        """Pair the (joints, proposals) `positions` along each limb, and keep the `count` best.

        The pair of first positions is always kept, so that a consistent skeleton exists.

        Returns
        -------
        endpoints : (limbs, count, 2) array
        costs : (limbs, count) array
            Negative log priors.
        """
        batches = iter_slices(len(self.limbs), _BATCH_LIMBS)
        selections = [self._select_pairs(positions, limbs, count) for limbs in batches]
        pairs, costs = map(np.concatenate, zip(*selections, strict=True))
        index = self.limbs[:, None, :], np.stack(np.divmod(pairs, positions.shape[1]), axis=-1)
        return positions[index], costs + self._compute_joint_costs(positions)[index].sum(axis=-1)

    def _select_pairs(self, positions: Points, limbs: slice, count: int) -> tuple[Indices, Floats]:
        """Return the flat indices of the `count` best pairs of proposals, and their bone costs."""
        starts, ends = self.limbs[limbs].T
        bones = positions[ends][:, None] - positions[starts][:, :, None]
        costs = self._compute_bone_costs(bones, limbs)
        costs[starts == ends] += np.where(np.eye(positions.shape[1]), 0, np.inf)
        costs = costs.reshape(len(costs), -1)
        sort_keys = costs.copy()
        sort_keys[:, 0] = -1
        pairs = np.argpartition(sort_keys, count)[:, :count]
        # An isolated joint has fewer than `count` valid pairs, so the first one is repeated.
        pairs[np.isinf(np.take_along_axis(costs, pairs, axis=1))] = 0
        return pairs, np.take_along_axis(costs, pairs, axis=1)

    def _compute_bone_costs(self, bones: Points, limbs: slice) -> Floats:
        """Penalise deviations from the initial length, the previous length and the shape."""
        starts, ends = self.limbs[limbs].T[..., None, None]
        lengths, initial = np.abs(bones), self.lengths[limbs, None, None]
        previous = np.abs(self.previous[ends] - self.previous[starts])
        strain = (lengths - initial) / (initial + _LENGTH_OFFSET)
        change = (lengths - previous) / (previous + _LENGTH_OFFSET)
        deviation = np.abs(bones - (self.shape[ends] - self.shape[starts])) / (
            initial + _LENGTH_OFFSET
        )
        # Foreshortening makes a shorter bone more probable than a longer one.
        costs = _compute_cauchy_loss(strain, np.where(strain > 0, 0.13, 0.2))
        return (
            costs + 0.5 * _compute_cauchy_loss(change, 0.12) + _compute_cauchy_loss(deviation, 0.5)
        )

    def _compute_joint_costs(self, positions: Points) -> Floats:
        """Penalise distance from both predictions. A joint's cost is divided among its limbs."""
        flow_errors = np.abs(positions - self.predicted[:, None])
        shape_errors = np.abs(positions - self.shape[:, None])
        costs = _compute_cauchy_loss(flow_errors, 0.15 * BONE_PIXELS)
        costs += 0.5 * _compute_cauchy_loss(shape_errors, 0.4 * BONE_PIXELS)
        return np.asarray(costs / np.bincount(self.limbs.ravel())[:, None])


def _compute_cauchy_loss(error: Floats, scale: float | Floats) -> Floats:
    """Return a loss that grows logarithmically, so that a good appearance match can outweigh it."""
    return np.log1p(np.square(error / scale))
