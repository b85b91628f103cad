"""Which of the input's joints a result uses, for the plot and the overlay."""

from typing import NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Mask
from orthofuse.keypoints.candidates import Candidates, rank_within_groups
from orthofuse.keypoints.detections import Detections
from orthofuse.pose.result import Poses


class Comparison(NamedTuple):
    """The input's joints in order of frame, and whether each is rejected.

    With a grouping, they are all candidates. Without one, they are each joint's top candidates in
    each frame, one per animal.
    """

    inputs: Candidates
    is_rejected: Mask


def compare_poses(detections: Detections, poses: Poses) -> Comparison:
    """Find the joints of `detections` that `poses` drops, or replaces by another candidate.

    Raises
    ------
    ValueError
        If `poses` has other joints or frames than `detections`.
    """
    if poses.joints != detections.joints or not np.array_equal(poses.frames, detections.frames):
        raise ValueError(
            f"poses must have the joints and frames of detections, got {poses!r} and {detections!r}"
        )
    candidates = detections.candidates
    cells = candidates.frame.astype(np.intp) * len(poses.joints) + candidates.joint
    rows = np.lexsort([-candidates.score, cells])
    if not detections.grouping:
        rows = rows[rank_within_groups(cells, rows)[rows] < poses.choice.shape[1]]
    inputs = candidates.select_rows(rows)
    is_rejected = np.ones(len(rows), bool)
    for choice in poses.choice.swapaxes(0, 1):
        is_rejected &= choice[inputs.frame, inputs.joint] != inputs.slot
    return Comparison(inputs, is_rejected)
