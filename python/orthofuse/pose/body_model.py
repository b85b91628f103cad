"""An animal's proportions, estimated from the recording."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from orthofuse import _core
from orthofuse._numeric.arrays import Floats, Indices, gather
from orthofuse._numeric.statistics import compute_quantiles
from orthofuse.pose.geometry import Positions, measure_distance

# Floor on a standard deviation, as a fraction of length.
_MIN_RELATIVE_STD = 0.1
# The quantiles that set a length's lower and upper deviation, and their normal z-score.
_TAIL_FRACTION, _TAIL_STDS = 0.1, 1.28
# Auxiliary edges per joint, and the range of pose counts from which they are estimated.
_AUXILIARY_EDGE_COUNT, _MIN_AUXILIARY_SAMPLES, _MAX_AUXILIARY_SAMPLES = 2, 20, 200


class LengthModel(NamedTuple):
    """The distributions of some distances. Foreshortening makes them asymmetric."""

    median: Floats
    lower_std: Floats
    upper_std: Floats

    @classmethod
    def from_samples(cls, samples: Floats, min_length: float) -> Self:
        """Fit each column. Deviations are at least a tenth of the length or of `min_length`."""
        fractions = (_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION)
        lower, median, upper = compute_quantiles(samples, fractions)
        floor = _MIN_RELATIVE_STD * np.maximum(median, min_length)
        stds = (np.maximum(tail / _TAIL_STDS, floor) for tail in (median - lower, upper - median))
        return cls(median, *stds)


@dataclass(frozen=True)
class BodyModel:
    """Connected joints with their lengths at scale 1, in the units of the candidates."""

    bones: Indices
    """(bones, 2) joint indices. They connect all joints."""
    mirrored: Indices
    """(pairs, 2) joints that a detector confuses."""
    lengths: LengthModel
    """(bones,)"""
    distances: LengthModel
    """(joints, joints)"""
    median_bone_length: float
    peak_radius: Floats
    """(joints,) the distance within which two peaks are one."""
    auxiliary_edges: Indices
    """(edges, joints) each joint's non-adjacent joints of least variable distance."""

    def refit(self, poses: Positions, scales: Floats) -> Self:
        """Estimate the lengths again from (poses, joints) `poses` with known `scales`."""
        poses = poses / (scales / np.median(scales))[:, None]
        samples, unit = self.measure_bones(poses), self.median_bone_length
        fitted, count = LengthModel.from_samples(samples, unit), _count(samples)
        # The initial deviation acts as a prior, which decays with the number of samples.
        prior_std = self.lengths.upper_std / np.sqrt(np.maximum(count, 1), dtype=np.float32)
        fitted = LengthModel(fitted.median, *np.hypot(fitted[1:], prior_std))
        lengths = LengthModel(*np.where(count > 0, fitted, self.lengths))

        poses = poses[:, :: -(-poses.shape[1] // _MAX_AUXILIARY_SAMPLES)]
        samples = measure_distance(poses[:, :, None], poses[..., None])
        fitted = LengthModel.from_samples(samples, 2 * unit)
        is_sampled = _count(samples) >= _MIN_AUXILIARY_SAMPLES
        distances = LengthModel(*np.where(is_sampled, fitted, self.distances))
        variation = np.where(is_sampled, fitted.lower_std + fitted.upper_std, np.inf)
        variation[*self.bones.T] = variation[*self.bones.T[::-1]] = np.inf
        np.fill_diagonal(variation, np.inf)
        edges = np.argsort(variation, axis=0, kind="stable")[:_AUXILIARY_EDGE_COUNT]
        # An edge from a joint to itself has no cost.
        edges = np.where(np.isfinite(gather(variation, edges)), edges, np.arange(len(variation)))
        return replace(self, lengths=lengths, distances=distances, auxiliary_edges=edges)

    def measure_bones(self, poses: Positions) -> Floats:
        """Return the (poses, bones) lengths of (poses, joints) `poses`."""
        return measure_distance(*(poses.take(end, -1) for end in self.bones.T))

    def estimate_scales(self, poses: Positions, is_video: bool) -> Floats:
        """Return the apparent scale of (poses, joints) `poses`, smoothed if `is_video`, or 1."""
        return _core.estimate_pose_scales(poses, self, is_video)

    def get_mirrored_positions(self, poses: Positions) -> Positions:
        """Return the position of each joint's mirrored joint, or NaN."""
        opposite = np.full_like(poses, np.nan)
        opposite[..., self.mirrored] = poses[..., self.mirrored[:, ::-1]]
        return opposite


def _count(samples: Floats) -> Indices:
    return np.isfinite(samples).sum(0)
