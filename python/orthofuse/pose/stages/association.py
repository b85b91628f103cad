"""Association of each frame's unordered poses into one track per animal.

Poses that match in consecutive frames form tracklets, which are linked across gaps into chains.
The best chains that fit are then packed into the animals' tracks.
"""

from typing import NamedTuple, Self

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask, gather, iter_slices
from orthofuse._numeric.statistics import compute_median
from orthofuse.pose.body_model import BodyModel
from orthofuse.pose.geometry import (
    Positions,
    find_visible,
    measure_length,
    measure_squared_distance,
)
from orthofuse.pose.peak_set import (
    MAX_SCORE_LOG_ODDS,
    MISSING,
    PeakSet,
    get_chosen,
)

# The minimum scale of a joint's step, in bone lengths.
_MIN_STEP_SCALE = 0.25
# A joint's step d costs log(1 + (d / scale)^2) nats. Below this mean cost, two poses match.
_MATCH_COST = 2.5
# A link across a gap is accepted below this cost in nats, up to this many frames.
_MAX_LINK_COST, _MAX_GAP = 4.0, 40
# Cost in nats of starting an animal that has not been seen, as against resuming one that has.
_NEW_ANIMAL_COST = 6.0
# Frames that describe an end of a tracklet, and over which its velocity persists.
_END_FRAMES, _VELOCITY_FRAMES = 5, 15
# A pose of low scores is an animal if this fraction of its joints, and at least this many, exceeds
# all unassigned peaks by this many nats.
_MIN_TOP_FRACTION, _MIN_JOINT_COUNT, _MIN_TOP_MARGIN = 2 / 3, 3, 0.3
# It is also an animal if the matches in its tracklet add up to this many nats.
_MIN_TRACKLET_SUPPORT = 25.0
# Frames from which a chain identifies its animal.
_MIN_REFERENCE_FRAMES = 5
# Given tracks are exchanged if that lowers the mean step cost of both by this many nats.
_MIN_SWAP_GAIN = 2.0
# Two frames are consecutive up to this multiple of the median difference of frame numbers.
_MAX_STRIDE_RATIO = 2
# The vote of an ensemble's first member on an identity, relative to each other member's.
_FIRST_MEMBER_WEIGHT = 1.5
# Joint pairs per block, which bounds memory.
_BLOCK_PAIRS = 1 << 20


class _Ends(NamedTuple):
    """The state of tracklets at their first or last frames."""

    frame: Indices
    position: Positions
    velocity: Positions
    step_scale: Floats

    def select(self, tracklets: Indices) -> Self:
        return type(self)(
            self.frame[tracklets],
            self.position[:, tracklets],
            self.velocity[:, tracklets],
            self.step_scale[tracklets],
        )


def rank_poses(poses: Indices, peaks: PeakSet, animal_count: int, is_grouped: bool) -> Indices:
    """Return the `animal_count` best poses of each unrelated image, best first."""
    quality = _sum_log_odds(poses, peaks)
    if not is_grouped:
        quality *= _find_evident_poses(poses, peaks) & ~_find_single_joints(poses, peaks)
    order = np.argsort(-quality, axis=0, kind="stable")[:animal_count]
    order[gather(quality, order) == 0] = MISSING
    padding = np.full((animal_count - len(order), order.shape[1]), MISSING)
    return _select_poses(poses, np.concatenate([order, padding]))


def associate_poses(
    poses: Indices, peaks: PeakSet, body: BodyModel, animal_count: int, is_grouped: bool
) -> Indices:
    """Return (animals, frames, joints) tracks from (poses, frames, joints) `poses` of a video."""
    position = peaks.get_positions(poses)
    step_scale = _estimate_step_scales(poses, peaks, body)
    quality = _sum_log_odds(poses, peaks)
    tracklet, link_score = _link_consecutive_poses(position, step_scale)
    is_valid = quality > 0
    if not is_grouped:
        # False peaks can always be found that fit the bones, but they do not move smoothly.
        is_smooth = (
            np.bincount(tracklet.ravel(), link_score.ravel())[tracklet] >= _MIN_TRACKLET_SUPPORT
        )
        is_evident = _find_evident_poses(poses, peaks)
        # One joint needs both kinds of support.
        is_single = _find_single_joints(poses, peaks)
        is_valid &= np.where(is_single, is_evident & is_smooth, is_evident | is_smooth)
    tracklet = _renumber(tracklet, is_valid)
    chain = _link_tracklets(*_describe_ends(tracklet, position, step_scale))
    chain = np.append(chain, MISSING)[tracklet]
    return _select_poses(poses, _pack_chains(chain, quality, position, step_scale, animal_count))


def read_tracks(
    poses: Indices, peaks: PeakSet, body: BodyModel, track_slots: Indices, animal_count: int
) -> Indices:
    """Return the tracks of the input's `track_slots`, or the best that fit `animal_count`."""
    slot = get_chosen(peaks.slot, poses, MISSING).max(2)
    label = np.where(np.isin(slot, track_slots), np.searchsorted(track_slots, slot), MISSING)
    if animal_count < len(track_slots):
        position = peaks.get_positions(poses)
        step_scale, quality = _estimate_step_scales(poses, peaks, body), _sum_log_odds(poses, peaks)
        return _select_poses(
            poses, _pack_chains(label, quality, position, step_scale, animal_count)
        )
    tracks = np.full((animal_count, *poses.shape[1:]), MISSING)
    pose, frame = np.nonzero(label != MISSING)
    tracks[label[pose, frame], frame] = poses[pose, frame]
    return tracks


def correct_identity_swaps(
    tracks: Indices, peaks: PeakSet, body: BodyModel, frame_numbers: Indices
) -> Indices:
    """Undo each interval in which two given tracks jump to each other's animal and back.

    A single jump is left as it is, since it does not show which side of it is wrong. A step
    across omitted `frame_numbers` is no jump, since the animals may have moved in them.
    """
    position = peaks.get_positions(tracks)
    step_scale = _estimate_step_scales(tracks, peaks, body)
    variance = (step_scale[:, 1:] * step_scale[:, :-1])[..., None]
    steps = measure_squared_distance(position[:, :, 1:], position[:, :, :-1]) / variance
    is_jump = (_average_step_cost(steps)[0] > _MIN_SWAP_GAIN).sum(0) > 1
    elapsed = np.diff(frame_numbers)
    frames = np.flatnonzero(is_jump & (elapsed <= _MAX_STRIDE_RATIO * np.median(elapsed))) + 1
    cost, _ = _compute_step_costs(position, step_scale, frames)
    own_cost = np.diagonal(cost).T
    is_better = (own_cost[:, None] - cost > _MIN_SWAP_GAIN) & (cost < _MATCH_COST)
    is_swap = is_better & is_better.swapaxes(0, 1)
    label = np.tile(np.arange(len(tracks))[:, None], tracks.shape[1])
    for first, second in np.argwhere(np.triu(is_swap.any(2))):
        jumps = list(frames[is_swap[first, second]])
        while len(jumps) > 1:
            start = jumps.pop(0)
            if jumps[0] - start <= _MAX_GAP:
                interval = slice(start, jumps.pop(0))
                label[[first, second], interval] = label[[second, first], interval]
    return _select_poses(tracks, label)


def restore_member_identities(
    tracks: Indices, peaks: PeakSet, leader: Indices, track_count: int
) -> Indices:
    """Give each pose the identity that most members of an ensemble give its joints.

    Each member has `track_count` tracks in the same order, and the first member breaks ties.
    `leader` is the peak into which each one is merged. Other numbers of `tracks` are unchanged.
    """
    if len(tracks) != track_count or track_count == 1:
        return tracks
    from scipy.optimize import linear_sum_assignment  # Slow to import, and rarely needed.

    animal = np.full((len(leader) + 1, *leader.shape[1:]), MISSING, np.int16)
    np.put_along_axis(animal, tracks, np.arange(track_count)[:, None, None], 0)
    animal = gather(animal, leader)
    is_vote = (animal != MISSING) & (peaks.slot != MISSING)
    slot, frame = peaks.slot[is_vote], np.nonzero(is_vote)[1]
    votes = np.zeros((tracks.shape[1], track_count, track_count), np.float32)
    weight = np.where(slot < track_count, _FIRST_MEMBER_WEIGHT, 1)
    np.add.at(votes, (frame, slot % track_count, animal[is_vote]), weight)
    index = np.array([linear_sum_assignment(matrix, maximize=True)[1] for matrix in votes])
    return _select_poses(tracks, index.T)


def _select_poses(poses: Indices, index: Indices) -> Indices:
    """Return the poses at the (animals, frames) `index`, which may be `MISSING`."""
    return np.where(index[..., None] == MISSING, MISSING, poses[index, np.arange(index.shape[1])])


def _sum_log_odds(poses: Indices, peaks: PeakSet) -> Floats:
    total: Floats = get_chosen(peaks.log_odds.clip(0.1, MAX_SCORE_LOG_ODDS), poses, 0).sum(2)
    return total


def _find_single_joints(poses: Indices, peaks: PeakSet) -> Mask:
    """Return which poses are one joint of a larger body, in a frame that has other peaks."""
    has_other_peaks = np.isfinite(peaks.log_odds).sum((0, 2)) > 1
    is_single: Mask = ((poses != MISSING).sum(2) == 1) & has_other_peaks & (poses.shape[2] > 1)
    return is_single


def _find_evident_poses(poses: Indices, peaks: PeakSet) -> Mask:
    """Return which poses have mostly confident peaks, or most of the top unassigned peaks."""
    log_odds, joint_count = get_chosen(peaks.log_odds, poses, -np.inf), (poses != MISSING).sum(2)
    is_evident = peaks.find_confident_poses(poses)
    free = np.where(peaks.mark_chosen(poses), -np.inf, peaks.log_odds).max(0)
    for pose in reversed(range(len(poses))):
        is_top = np.isfinite(log_odds[pose]) & (log_odds[pose] >= free + _MIN_TOP_MARGIN)
        free = np.maximum(free, log_odds[pose])
        has_top_peaks = is_top.sum(1) > _MIN_TOP_FRACTION * np.isfinite(free).sum(1)
        is_evident[pose] |= has_top_peaks & (
            joint_count[pose] >= min(_MIN_JOINT_COUNT, poses.shape[2])
        )
    return is_evident


def _estimate_step_scales(poses: Indices, peaks: PeakSet, body: BodyModel) -> Floats:
    """Return the (poses, frames) scale of a step, from the pose's size and the typical speed."""
    position = peaks.get_positions(poses)
    scales = body.estimate_scales(position.reshape(len(position), -1, position.shape[3]), False)
    scales = scales.clip(1 / 3, 3).reshape(position.shape[1:3])
    position[:, ~peaks.find_confident_poses(poses)] = np.nan
    squared = measure_squared_distance(position[:, :, 1:], position[:, 0, :-1])
    median_step = np.sqrt(compute_median(np.fmin.reduce(squared).ravel()))
    return np.fmax(_MIN_STEP_SCALE * body.median_bone_length * scales, median_step)


def _average_step_cost(squared_steps: Floats) -> tuple[Floats, Indices]:
    """Return the mean cost over the last axis, or NaN, and the number of joints in it."""
    count = (~np.isnan(squared_steps)).sum(-1)
    total = np.fmax(np.log1p(squared_steps), 0).sum(-1)
    return total / np.where(count > 0, count, np.nan), count


def _compute_step_costs(
    position: Positions, step_scale: Floats, frames: Indices
) -> tuple[Floats, Indices]:
    """Compare the poses of `frames` with those before them: (previous poses, poses, frames)."""
    _, pose_count, _, joint_count = position.shape
    shape = (pose_count, pose_count, len(frames))
    cost, count = np.empty(shape, np.float32), np.empty(shape, np.intp)
    for block in iter_slices(len(frames), _BLOCK_PAIRS // (pose_count**2 * joint_count) + 1):
        previous, current = frames[block] - 1, frames[block]
        squared = measure_squared_distance(position[:, :, None, previous], position[:, :, current])
        variance = step_scale[:, None, previous] * step_scale[:, current]
        cost[..., block], count[..., block] = _average_step_cost(squared / variance[..., None])
    return cost, count


def _link_consecutive_poses(position: Positions, step_scale: Floats) -> tuple[Indices, Floats]:
    """Join mutually best matches. Return (poses, frames) tracklet labels and match scores."""
    cost, count = _compute_step_costs(position, step_scale, np.arange(1, position.shape[2]))
    score = np.nan_to_num((_MATCH_COST - cost) * count)
    best_previous, poses = score.argmax(0), np.arange(len(score))[:, None]
    is_linked = (gather(score.argmax(1), best_previous) == poses) & (score.max(0) > 0)
    label = np.arange(step_scale.size).reshape(step_scale.shape)
    label[:, 1:] = np.where(is_linked, gather(label[:, :-1], best_previous), label[:, 1:])
    link_score = np.pad(score.max(0) * is_linked, [(0, 0), (1, 0)])
    return _find_roots(label.ravel()).reshape(label.shape), link_score


def _find_roots(parent: Indices) -> Indices:
    """Follow `parent` to its fixed points by pointer jumping."""
    while ((grandparent := parent[parent]) != parent).any():
        parent = grandparent
    return parent


def _renumber(label: Indices, is_valid: Mask) -> Indices:
    """Number the labels of the valid elements from 0. Others are `MISSING`."""
    result = np.full(label.shape, MISSING)
    result[is_valid] = np.unique(label[is_valid], return_inverse=True)[1]
    return result


def _sort_members(label: Indices) -> tuple[Indices, Indices, Indices]:
    """Return the poses and frames sorted by label and frame, and each label's offset into them."""
    frame, pose = np.nonzero(label.T != MISSING)
    order = np.argsort(label[pose, frame], kind="stable")
    offsets = np.append(0, np.bincount(label[pose, frame]).cumsum())
    return pose[order], frame[order], offsets


def _describe_ends(label: Indices, position: Positions, step_scale: Floats) -> tuple[_Ends, _Ends]:
    """Return the first and the last state of each label, from the poses nearest to that end."""
    pose, frame, offsets = _sort_members(label)
    first, last, lags = offsets[:-1], offsets[1:] - 1, np.arange(_END_FRAMES)[:, None]
    ends = []
    for rows in (np.minimum(first + lags, last), np.maximum(last - lags, first)):
        window, elapsed = position[:, pose[rows], frame[rows]], frame[rows] - frame[rows[0]]
        displacement = np.nan_to_num(compute_median(window[:, -1] - window[:, 0], axis=2))
        # Short tracklets give noisy velocities, which the extra frame shrinks.
        velocity = displacement / (elapsed[-1] + np.copysign(1, elapsed[-1]))
        window = window - (velocity[:, None] * elapsed)[..., None]
        nearest = find_visible(window).argmax(0)
        state = np.array([gather(values, nearest) for values in window])
        scale = compute_median(step_scale[pose[rows], frame[rows]])
        ends.append(_Ends(frame[rows[0]], state, velocity, scale))
    return ends[0], ends[1]


def _compute_link_costs(last: _Ends, first: _Ends) -> Floats:
    """Return the cost in nats of each `first` continuing the corresponding `last`."""
    gap = first.frame - last.frame
    duration = _VELOCITY_FRAMES * np.tanh(gap / _VELOCITY_FRAMES)
    displacement = (last.velocity + first.velocity) / 2 * duration
    step_variance = last.step_scale * first.step_scale
    variance = step_variance * (1 + (gap - 1) / 3) + (measure_length(displacement) / 4) ** 2
    predicted = last.position + displacement[..., None]
    cost, count = _average_step_cost(
        measure_squared_distance(predicted, first.position) / variance[:, None]
    )
    # Poses with few common joints are also compared by their centres.
    centres = (compute_median(poses, axis=2) for poses in (predicted, first.position))
    centre_cost = np.maximum(np.log1p(measure_squared_distance(*centres) / variance), _MATCH_COST)
    cost = (np.nan_to_num(cost) * count + centre_cost) / (count + 1)
    link_cost: Floats = cost + np.log(variance / step_variance) / 2
    return link_cost


def _link_tracklets(first: _Ends, last: _Ends) -> Indices:
    """Link tracklets across gaps in descending order of evidence, and return each one's chain."""
    by_start = np.argsort(first.frame, kind="stable")
    start, stop = np.searchsorted(
        first.frame[by_start], [last.frame + 1, last.frame + 1 + _MAX_GAP]
    )
    source = np.repeat(np.arange(len(start)), stop - start)
    target = by_start[np.arange(len(source)) + (stop - (stop - start).cumsum())[source]]
    cost = np.empty(len(source))
    for block in iter_slices(len(source), _BLOCK_PAIRS // first.position.shape[2]):
        cost[block] = _compute_link_costs(last.select(source[block]), first.select(target[block]))
    sizes = find_visible(last.position).sum(1)[source], find_visible(first.position).sum(1)[target]
    gain = (_MAX_LINK_COST - cost) * np.minimum(*sizes)
    order = np.argsort(-gain, kind="stable")[: np.count_nonzero(gain > 0)]
    parent, has_successor = np.arange(len(start)), np.zeros(len(start), bool)
    for earlier, later in zip(source[order].tolist(), target[order].tolist(), strict=True):
        if parent[later] == later and not has_successor[earlier]:
            parent[later], has_successor[earlier] = earlier, True
    return _find_roots(parent)


def _pack_chains(
    chain: Indices, quality: Floats, position: Positions, step_scale: Floats, animal_count: int
) -> Indices:
    """Return the (animals, frames) index of each animal's pose, or `MISSING`.

    Where a frame has too many poses, those of long chains of high quality are kept. A chain stays
    on one animal if it can, and starts on the free animal whose last pose predicts it best.
    """
    index = np.full((animal_count, chain.shape[1]), MISSING)
    is_valid = chain != MISSING
    if not is_valid.any():
        return index
    length: Indices = np.bincount(chain[is_valid])
    total: Floats = np.bincount(chain[is_valid], quality[is_valid])
    mean_quality: Floats = total / length.clip(min=1)
    chain_priority: Floats = mean_quality * np.log1p(length)
    # A small fragment does not get the priority of a chain of whole poses.
    completeness = (2 * quality / mean_quality[chain].clip(min=1e-9)).clip(max=1)
    priority = np.where(is_valid, chain_priority[chain] * completeness, -np.inf)
    is_valid &= np.argsort(np.argsort(-priority, axis=0, kind="stable"), axis=0) < animal_count
    pose, frame, _ = _sort_members(np.where(is_valid, chain, MISSING))
    # A run is a part of a chain without gaps.
    is_start = (np.diff(chain[pose, frame], prepend=-1) != 0) | (np.diff(frame, prepend=-2) != 1)
    run, offsets = np.full(chain.shape, MISSING), np.append(np.flatnonzero(is_start), len(pose))
    run[pose, frame] = is_start.cumsum() - 1
    first, last = _describe_ends(run, position, step_scale)
    run_chain = chain[pose, frame][is_start]
    chain_end = np.zeros(len(length), np.intp)
    np.maximum.at(chain_end, run_chain, last.frame)

    # For each animal: its last run, and the last one of a chain that is long enough to identify it.
    last_run, reference = np.full((2, animal_count), MISSING)
    animal_of_chain: dict[int, int] = {}
    for new in np.lexsort([-chain_priority[run_chain], first.frame]):
        is_free = (last_run == MISSING) | (last.frame[last_run] < first.frame[new])
        animal = animal_of_chain.get(run_chain[new], int(is_free.argmax()))
        if is_free.sum() > 1 and (run_chain[new] not in animal_of_chain or not is_free[animal]):
            is_known, cost = (
                is_free & (reference != MISSING),
                np.full(animal_count, _NEW_ANIMAL_COST),
            )
            previous = reference[is_known]
            cost[is_known] = _compute_link_costs(
                last.select(previous), first.select(np.full_like(previous, new))
            )
            # An animal whose chain resumes later is the last choice.
            cost[is_known] += 1e3 * (chain_end[run_chain[previous]] > first.frame[new])
            animal = int(np.where(is_free, cost, np.inf).argmin())
        elif not is_free[animal]:
            animal = int(is_free.argmax())
        members = slice(offsets[new], offsets[new + 1])
        index[animal, frame[members]] = pose[members]
        last_run[animal], animal_of_chain[run_chain[new]] = new, animal
        if length[run_chain[new]] >= _MIN_REFERENCE_FRAMES or reference[animal] == MISSING:
            reference[animal] = new
    totals = np.where(index == MISSING, 0, gather(quality, index)).sum(1)
    ordered: Indices = index[np.argsort(-totals, kind="stable")]
    return ordered
