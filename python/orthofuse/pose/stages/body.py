"""The bodies that the joints form, and an initial model of each, from unassembled peaks.

A body is a connected set of joints that is tracked by itself. Most recordings have one; fixed
landmarks and objects form others.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask, gather
from orthofuse._numeric.statistics import compute_median, compute_quantiles
from orthofuse.keypoints.detections import Grouping
from orthofuse.pose.body_model import BodyModel, LengthModel
from orthofuse.pose.geometry import measure_distance
from orthofuse.pose.peak_set import CONFIDENCE_MARGIN, TYPICAL_LOG_ODDS, PeakSet

# Frames sampled over the recording, and at least per joint. They bound time and memory.
_SAMPLE_FRAMES, _SAMPLE_FRAMES_PER_JOINT = 128, 16
# Peaks sampled per joint and frame, and those among which their partners are sought: in a crowd,
# these must include every animal's.
_SAMPLE_PEAKS, _PARTNER_PEAKS = 6, 100
# Standard deviations as fractions of length. The initial one also covers differences of scale.
_INITIAL_RELATIVE_STD, _MIN_RELATIVE_STD = 0.2, 0.1
# Widths of the central third and half of a normal distribution, in standard deviations.
_CENTRAL_THIRD_STDS, _CENTRAL_HALF_STDS = 0.86, 1.35
# Default peak radius, as a fraction of the median bone length.
_PEAK_RADIUS_FRACTION = 0.2
# Loops kept in the skeleton. Search time is exponential in their number.
_MAX_LOOPS = 4
# Two joints are independent if their distance, or its deviation, exceeds this many bone lengths.
_MAX_TIED_LENGTH, _MAX_TIED_STD = 4.0, 1.0
# A joint is fixed if it stays within this fraction of its distance to the nearest other joint.
_MAX_FIXED_SPREAD = 0.1
# An animal leaves its usual position if this many joints do, in this fraction of the frames.
_MIN_AWAY_JOINTS, _MIN_AWAY_FRACTION = 3, 0.03
# A joint belongs to several animals if this fraction of its frames has several confident peaks.
_MIN_MULTIPLE_FRACTION = 0.1


class Body(NamedTuple):
    """A model, and the indices among all joints of its joints, in ascending order."""

    joints: Indices
    model: BodyModel


def estimate_bodies(
    peaks: PeakSet,
    temporal_prior: Floats,
    *,
    bones: Indices,
    limbs: Indices,
    mirrored: Indices,
    unique_joints: Sequence[int],
    grouping: Grouping | None,
    peak_radius: float | None,
) -> list[Body]:
    """Partition the joints into bodies, largest first, and estimate their lengths.

    `bones` and `limbs` are (n, 2) joint indices, and may be empty. Further bones are inferred
    between joints that keep their distance.
    """
    sample = _sample_confident_peaks(peaks, temporal_prior)
    joint_count, is_grouped = sample.slot.shape[2], grouping is not None
    joints = np.arange(joint_count)
    quartiles = np.empty((3, joint_count, joint_count), np.float32)
    for joint in joints:
        distances = _measure_partner_distances(sample, joints[[joint]], joints, is_grouped)
        quartiles[:, joint] = compute_quantiles(distances, (0.25, 0.5, 0.75))
    # False peaks bias the distance from their joint upward, so take the smaller direction.
    lower, distance, upper = np.fmin(quartiles, quartiles.swapaxes(1, 2))
    distance_std = (upper - lower) / _CENTRAL_HALF_STDS
    spacing = np.fmin.reduce(np.where(distance > 0, distance, np.nan))
    default_length = _find_median(distance[*bones.T], _find_median(spacing, 1.0))

    min_length = default_length if len(bones) else np.nan
    can_tie = _find_tied_joints(
        sample,
        distance / _compute_pair_lengths(_widen_spacing(distance, spacing), min_length),
        distance_std / _compute_pair_lengths(spacing, min_length),
        spacing,
        grouping,
    )
    # A unique joint belongs to no animal, even if a bone or a limb is drawn to it.
    is_unique = np.isin(joints, unique_joints)
    is_same_kind = is_unique[:, None] == is_unique
    can_tie &= is_same_kind
    bones, limbs = (edges[is_same_kind[*edges.T]] for edges in (bones, limbs))
    given_count, bones = len(bones), _connect_joints(bones, limbs, upper + distance_std, can_tie)

    lengths = [
        _measure_partner_distances(sample, first, second, is_grouped)
        for first, second in (bones.T, bones.T[::-1])
    ]
    length, length_std = _estimate_length_mode(np.concatenate(lengths))
    is_given = np.arange(len(bones)) < given_count
    # Given bones come first, and the least variable within each kind.
    order = np.lexsort([np.maximum(length_std, _INITIAL_RELATIVE_STD * length), ~is_given])

    for ends in (bones.T, bones.T[::-1]):
        distance[*ends], distance_std[*ends] = length, length_std
    bodies = []
    for members, kept in _iter_components(bones, order, joint_count):
        unit = _find_median(
            length[kept[is_given[kept]]], _find_median(length[kept], default_length)
        )
        local_bones = np.searchsorted(members, bones[kept])
        longest = np.zeros(len(members), np.float32)
        np.fmax.at(longest, local_bones, length[kept, None])
        radius = _PEAK_RADIUS_FRACTION * np.where(longest > 0, np.minimum(longest, unit), unit)
        if peak_radius is not None:
            radius[:] = peak_radius
        pairs = np.ix_(members, members)
        model = BodyModel(
            bones=local_bones,
            mirrored=np.searchsorted(members, mirrored[np.isin(mirrored, members).all(1)]),
            lengths=_create_length_model(length[kept], length_std[kept], unit),
            distances=_create_length_model(distance[pairs], distance_std[pairs], unit),
            median_bone_length=unit,
            peak_radius=radius,
            auxiliary_edges=np.empty((0, len(members)), np.intp),
        )
        bodies.append(Body(members, model))
    return sorted(bodies, key=lambda body: -len(body.joints))


def _sample_confident_peaks(peaks: PeakSet, temporal_prior: Floats) -> PeakSet:
    """Return the confident peaks of frames that cover the recording and each joint."""
    top = np.minimum(peaks.log_odds.max(0), TYPICAL_LOG_ODDS)
    threshold = top.max(0) - CONFIDENCE_MARGIN
    is_confident = np.isfinite(top) & (top >= threshold)
    counts = is_confident.sum(1)
    frames = _sample_evenly(np.flatnonzero(counts >= counts.max() / 2), _SAMPLE_FRAMES)
    for column in is_confident.T[is_confident[frames].sum(0) < _SAMPLE_FRAMES_PER_JOINT]:
        frames = np.union1d(
            frames, _sample_evenly(np.flatnonzero(column), _SAMPLE_FRAMES_PER_JOINT)
        )
    sample = peaks.select_frames(frames).add_log_odds(temporal_prior[:, frames])
    peak_count = int((sample.log_odds >= threshold).sum(0).max().clip(1, _PARTNER_PEAKS))
    sample = sample.select_peaks(sample.rank_peaks(peak_count))
    return sample.remove_peaks(sample.log_odds < threshold)


def _widen_spacing(distance: Floats, spacing: Floats) -> Floats:
    """Return each joint's `spacing` without a neighbour that almost coincides with it.

    A tongue's distance from the nose is no measure of how far the nose may be from the head.
    """
    further: Floats = np.fmin.reduce(np.where(distance > spacing, distance, np.nan))
    capped: Floats = further.clip(max=_find_median(spacing, 1.0))
    widened: Floats = capped.clip(min=spacing)
    is_coincident: Mask = further > _MAX_TIED_LENGTH * spacing
    return np.where(is_coincident, widened, spacing)


def _compute_pair_lengths(spacing: Floats, min_length: float) -> Floats:
    """Return the (joints, joints) length against which the distance of a pair is judged."""
    lengths: Floats = np.fmin(spacing[:, None], spacing)
    return np.fmax(lengths, min_length)


def _find_tied_joints(
    sample: PeakSet,
    distance: Floats,
    distance_std: Floats,
    spacing: Floats,
    grouping: Grouping | None,
) -> Mask:
    """Return which pairs of joints may be of one body, from their distances in bone lengths."""
    counts = np.isfinite(sample.log_odds).sum(0)
    is_multiple = (counts > 1).sum(0) > _MIN_MULTIPLE_FRACTION * (counts > 0).sum(0)
    top = sample.position[:, 0]
    offset = measure_distance(top, compute_median(top, 1))
    (spread,) = compute_quantiles(offset, [0.75])
    is_fixed = ~is_multiple & (spread < _MAX_FIXED_SPREAD * spacing) & (counts.mean(0) > 0.5)
    if grouping == "instances" and is_multiple.any():
        # A separate body would lose its link to the animal that the instance gives.
        is_multiple = ~is_fixed
    # With several animals, one of them may always be near a landmark.
    is_excluded = is_multiple[:, None] & is_fixed
    # One animal may rest beside a landmark in most frames, but leaves it behind in the others.
    is_away = (offset > _MAX_TIED_LENGTH * spacing).sum(1) >= _MIN_AWAY_JOINTS
    if is_away.mean() >= _MIN_AWAY_FRACTION:
        is_landmark = is_fixed & (compute_median(offset[is_away]) < _MAX_FIXED_SPREAD * spacing)
        is_excluded |= ~is_landmark[:, None] & is_landmark
    is_near = (distance <= _MAX_TIED_LENGTH) & (distance_std <= _MAX_TIED_STD)
    return (is_near & ~is_excluded & ~is_excluded.T) | (is_multiple[:, None] & is_multiple)


def _sample_evenly(frames: Indices, max_count: int) -> Indices:
    return frames[np.linspace(0, len(frames) - 1, min(max_count, len(frames))).astype(np.intp)]


def _measure_partner_distances(
    peaks: PeakSet, first: Indices, second: Indices, is_grouped: bool
) -> Floats:
    """Return (samples, pairs) distances from the peaks of `first` to their partners of `second`.

    The partner is the peak of the same instance if `is_grouped`, and otherwise the nearest.
    """
    starts, ends = (
        peaks.position[:, :_SAMPLE_PEAKS].take(first, -1),
        peaks.position.take(second, -1),
    )
    distance = measure_distance(ends[:, :, None], starts)
    if is_grouped:
        distance[peaks.slot[:, None, :, second] != peaks.slot[:_SAMPLE_PEAKS, :, first]] = np.nan
    return np.concatenate(np.fmin.reduce(distance))


def _connect_joints(bones: Indices, limbs: Indices, edge_cost: Floats, can_tie: Mask) -> Indices:
    """Append `limbs` to `bones`, then the cheapest edges in `can_tie` that join components."""
    edges = {frozenset(edge): edge for edge in bones.tolist()}
    for limb in limbs.tolist():
        edges.setdefault(frozenset(limb), limb)
    component = np.arange(len(edge_cost))
    for edge in edges.values():
        _merge_components(component, *edge)
    ties = np.argwhere(np.triu(can_tie, 1))
    ties = ties[np.argsort(edge_cost[*ties.T], kind="stable")].tolist()
    inferred = [edge for edge in ties if _merge_components(component, *edge)]
    return np.array([*edges.values(), *inferred], np.intp).reshape(-1, 2)


def _iter_components(
    bones: Indices, order: Indices, joint_count: int
) -> Iterator[tuple[Indices, Indices]]:
    """Yield each component's joints and bones: a spanning tree in `order`, and a few loops."""
    component = np.arange(joint_count)
    is_kept = np.array(
        [_merge_components(component, *bone) for bone in bones[order].tolist()], bool
    )
    is_kept[np.flatnonzero(~is_kept)[:_MAX_LOOPS]] = True
    kept = np.sort(order[is_kept])
    for label in np.unique(component):
        yield np.flatnonzero(component == label), kept[component[bones[kept, 0]] == label]


def _merge_components(component: Indices, first: int, second: int) -> bool:
    """Give two joints' components one label in place, and return whether they differed."""
    if is_separate := bool(component[first] != component[second]):
        component[component == component[second]] = component[first]
    return is_separate


def _estimate_length_mode(samples: Floats) -> tuple[Floats, Floats]:
    """Return the radius and deviation of the smallest annulus that holds a third of each column.

    Unlike the median, this finds a bone's length even if most of the samples are outliers.
    """
    ordered = np.sort(samples, 0)
    third = np.isfinite(ordered).sum(0) // 3
    start = np.arange(len(ordered))[:, None]
    outer, centre = (gather(ordered, np.minimum(start + n, start[-1])) for n in (third, third // 2))
    width = np.where(start + third < len(ordered), outer - ordered, np.nan)
    spread: Floats = centre * np.maximum(width, _MIN_RELATIVE_STD * centre)
    best = np.fmin(spread, np.inf).argmin(0)
    return gather(centre, best), gather(width, best) / _CENTRAL_THIRD_STDS


def _create_length_model(length: Floats, std: Floats, min_length: float) -> LengthModel:
    std = np.maximum(std, _INITIAL_RELATIVE_STD * np.maximum(length, min_length))
    return LengthModel(length, std, std)


def _find_median(lengths: Floats, default: float) -> float:
    """Return the median of the positive `lengths`, or `default` if there are none."""
    return float(compute_median(lengths[lengths > 0])) if (lengths > 0).any() else default
