"""Unordered poses in each frame: the input's instances, or poses grouped from its peaks.

Poses are peak indices of shape (poses, frames, joints).
"""

from collections.abc import Callable

import numpy as np

from orthofuse import _core
from orthofuse._numeric.arrays import Floats, Indices, iter_slices
from orthofuse.keypoints.candidates import rank_within_groups
from orthofuse.pose.affinity import AffinityModel
from orthofuse.pose.body_model import BodyModel
from orthofuse.pose.geometry import Positions, measure_length
from orthofuse.pose.peak_set import CONFIDENT_LOG_ODDS, MISSING, PeakSet

# Frames from which the model is refitted, and frames per call of `report_frames`.
_SAMPLE_FRAMES, _BLOCK_FRAMES = 150, 512
# Rounds of grouping the sample and refitting the lengths and directions to it.
_REFIT_COUNT = 2


def read_instances(peaks: PeakSet) -> Indices:
    """Return the instances of grouped `peaks` as poses."""
    peak, frame, joint = np.nonzero(np.isfinite(peaks.log_odds))
    slot_count = int(peaks.slot.max()) + 1
    keys, instance = np.unique(
        frame * slot_count + peaks.slot[peak, frame, joint], return_inverse=True
    )
    pose = rank_within_groups(keys // max(slot_count, 1))[instance]
    poses = np.full((pose.max(initial=0) + 1, *peaks.slot.shape[1:]), MISSING)
    poses[pose, frame, joint] = peak
    return poses


def group_peaks(
    peaks: PeakSet,
    body: BodyModel,
    affinities: AffinityModel | None,
    pose_count: int,
    report_frames: Callable[[int], object],
) -> Indices:
    """Group ungrouped `peaks` into `pose_count` poses per frame, best first."""

    def group_frames(frames: list[int]) -> Indices:
        poses = _core.group_frame_peaks(peaks, body, affinities, directions, pose_count, frames)
        return poses.swapaxes(0, 1)

    directions: Floats = np.zeros((len(peaks.position), len(body.bones)), np.float32)
    sample = np.flatnonzero((peaks.log_odds.max(0) >= CONFIDENT_LOG_ODDS).any(1))
    sample = sample[:: len(sample) // _SAMPLE_FRAMES + 1]
    for _ in range(_REFIT_COUNT if sample.size else 0):
        poses = group_frames(sample.tolist())[: max(pose_count - 1, 1)]
        sampled = peaks.select_frames(sample)
        position = sampled.get_positions(poses)[:, sampled.find_confident_poses(poses)]
        if position.size:
            body = body.refit(position, np.ones(position.shape[1], np.float32))
            directions = _fit_directions(position, body)
    frames = range(peaks.slot.shape[1])
    poses = np.empty((pose_count, *peaks.slot.shape[1:]), np.intp)
    for block in iter_slices(len(frames), _BLOCK_FRAMES):
        poses[:, block] = group_frames(list(frames[block]))
        report_frames(block.stop - block.start)
    return poses


def _fit_directions(poses: Positions, body: BodyModel) -> Floats:
    """Return each bone's mean direction times its von Mises concentration."""
    offsets = poses[..., body.bones[:, 1]] - poses[..., body.bones[:, 0]]
    length = measure_length(offsets)
    unit_vectors = np.nan_to_num(offsets / np.where(length > 0, length, np.nan))
    mean = unit_vectors.sum(1) / ((length > 0).sum(0, dtype=np.float32) + 1)
    resultant = np.square(mean).sum(0)
    directions: Floats = mean * (len(poses) - resultant) / (1 - resultant)
    return directions


def merge_fragments(poses: Indices, peaks: PeakSet, body: BodyModel) -> Indices:
    """Merge the instances that are complementary parts of one animal, and sort them, best first."""
    return _core.merge_instance_fragments(poses, peaks, body).swapaxes(0, 1).copy()
