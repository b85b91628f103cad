"""The comparison of several networks' candidates: whether they agree, and which tracks do."""

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse._numeric.statistics import compute_median
from orthofuse.keypoints.candidates import Candidates, rank_within_groups

# Networks for one view agree on most joints, and those for different views on almost none.
_MIN_AGREEING_FRACTION = 0.25
# With fewer joints in common, one wrong pose could decide the test.
_MIN_COMPARED_JOINTS = 20
# Frames and candidates per joint that are compared. They bound the time of the test.
_SAMPLE_FRAMES, _SAMPLE_CANDIDATES = 200, 8


def check_agreement(
    reference: Candidates, member: Candidates, joint_count: int, description: str
) -> None:
    """Check that enough of `member`'s confident joints lie near a candidate of `reference`.

    The tolerance is half of the median distance from a joint to the nearest other joint. Both
    arguments must number their frames and joints alike.

    Raises
    ------
    ValueError
        If fewer than a quarter do. The message starts with `description`.
    """
    frames = _sample_common_frames(reference, member)
    if not frames.size:
        return
    expected, actual = (_sample_confident(c, frames, joint_count) for c in (reference, member))
    spacing = np.full(expected.shape[1:3], np.nan)
    for joint in range(joint_count):
        distance = np.linalg.norm(expected - expected[0, :, joint, None], axis=-1)
        distance[..., joint] = np.nan
        spacing[:, joint] = np.fmin.reduce(distance, (0, 2))
    tolerance = float(compute_median(spacing.ravel())) / 2
    offsets = np.fmin.reduce(np.linalg.norm(expected - actual[0], axis=-1))
    offsets = offsets[~np.isnan(offsets)]
    if offsets.size < _MIN_COMPARED_JOINTS or not tolerance > 0:
        return
    if (fraction := np.mean(offsets <= tolerance)) < _MIN_AGREEING_FRACTION:
        raise ValueError(
            f"{description} cannot be an ensemble: {fraction:.0%} of their confident joints agree "
            f"within {tolerance:.3g} px, and the median distance is {np.median(offsets):.3g} px. "
            "Members must be predictions for one video; process each camera by itself"
        )


def match_tracks(reference: Candidates, member: Candidates, shape: tuple[int, ...]) -> Indices:
    """Return the track of `reference` that each track of `member` follows, one to one.

    Both have the (frames, joints, tracks) `shape`. Names are no guide, since each run of a tracker
    gives them out in arbitrary order.
    """
    _, joint_count, track_count = shape
    if track_count == 1:
        return np.zeros(1, np.intp)
    from scipy.optimize import linear_sum_assignment  # Slow to import, and rarely needed.

    frames = _sample_common_frames(reference, member)
    expected, actual = (c.select_rows(np.isin(c.frame, frames)) for c in (reference, member))
    positions = np.full((len(frames), joint_count, track_count, actual.position.shape[1]), np.nan)
    positions[frames.searchsorted(expected.frame), expected.joint, expected.slot] = (
        expected.position
    )
    offsets = positions[frames.searchsorted(actual.frame), actual.joint] - actual.position[:, None]
    distance = np.fmin(np.linalg.norm(offsets, axis=-1), np.inf)
    is_compared = np.isfinite(distance).any(1)
    # Each candidate votes for the nearest track. Ties keep the given order.
    votes = np.eye(track_count) / (track_count + 1)
    np.add.at(votes, (actual.slot[is_compared], distance.argmin(1)[is_compared]), 1)
    matches: Indices = linear_sum_assignment(votes, maximize=True)[1]
    return matches


def _sample_common_frames(reference: Candidates, member: Candidates) -> Indices:
    frames = np.intersect1d(reference.frame, member.frame).astype(np.intp)
    return frames[:: len(frames) // _SAMPLE_FRAMES + 1]


def _sample_confident(candidates: Candidates, frames: Indices, joint_count: int) -> Floats:
    """Return confident positions in `frames`, as (candidates, frames, joints, coordinates)."""
    sample = candidates.select_rows(np.isin(candidates.frame, frames))
    sample = sample.select_rows(sample.score >= np.quantile(sample.score, 0.9) / 2)
    frame = np.searchsorted(frames, sample.frame)
    cell = frame * joint_count + sample.joint
    rank = rank_within_groups(cell, np.lexsort([-sample.score, cell]))
    is_kept = rank < _SAMPLE_CANDIDATES
    shape = (_SAMPLE_CANDIDATES, len(frames), joint_count, sample.position.shape[1])
    positions = np.full(shape, np.nan)
    positions[rank[is_kept], frame[is_kept], sample.joint[is_kept]] = sample.position[is_kept]
    return positions
