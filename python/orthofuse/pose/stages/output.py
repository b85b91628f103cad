"""From tracks of peak indices to `Poses`, with an account of what happened to the input."""

from collections import Counter
from collections.abc import Sequence
from itertools import count, islice

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask, gather
from orthofuse.keypoints.candidates import Candidates
from orthofuse.keypoints.detections import Detections
from orthofuse.pose.geometry import measure_distance
from orthofuse.pose.peak_set import MISSING, PeakSet, get_chosen
from orthofuse.pose.result import JointCounts, Poses
from orthofuse.pose.tracks import BodyTracks


def build_poses(
    detections: Detections,
    peaks: PeakSet,
    rows: Indices,
    bodies: Sequence[BodyTracks],
    rejected: Counter[str],
) -> Poses:
    """Combine the bodies' tracks.

    `rows` holds the row in ``detections.candidates`` of each of `peaks`. `rejected` counts, by
    cause, the input joints that did not become peaks.
    """
    candidates, (frame_count, joint_count, _) = detections.candidates, detections.shape
    animal_count = max(len(body.tracks) for body in bodies)
    shape = (animal_count, frame_count, joint_count)
    chosen_rows = np.full(shape, MISSING)
    xy = np.full((*shape, candidates.position.shape[1]), np.nan)
    counts = Counter(rejected)
    lengths: dict[tuple[str, str], float] = {}
    for body in bodies:
        index = np.s_[: len(body.tracks), :, body.joints]
        body_rows = rows[..., body.joints]
        chosen_rows[index] = get_chosen(body_rows, body.tracks, MISSING)
        if body.is_ensemble:
            xy[index] = _average_members(candidates, body_rows, body)
        else:
            xy[index] = candidates.position[chosen_rows[index]]
        counts.update(_count_outcomes(peaks.select_joints(body.joints), body))
        names = np.array(detections.joints)[body.joints[body.model.bones]].tolist()
        lengths.update(zip(map(tuple, names), body.model.lengths.median.tolist(), strict=True))

    is_missing = chosen_rows == MISSING
    xy[is_missing] = np.nan
    scores = np.where(is_missing, np.nan, candidates.score[chosen_rows])
    choice = np.where(is_missing, MISSING, candidates.slot[chosen_rows]).astype(np.intp)
    order, individuals = _name_animals(choice, detections)
    return Poses(
        xy=xy[order].swapaxes(0, 1).copy(),
        scores=scores[order].swapaxes(0, 1).copy(),
        choice=choice[order].swapaxes(0, 1).copy(),
        joints=detections.joints,
        frames=detections.frames,
        bone_lengths=lengths,
        individuals=individuals,
        unique_joints=detections.unique_joints,
        counts=JointCounts(**counts),
        limited_frame_count=int(np.any([body.is_limited for body in bodies], 0).sum()),
    )


def _average_members(candidates: Candidates, rows: Indices, body: BodyTracks) -> Floats:
    """Return the score-weighted mean of the candidates that are merged into each chosen peak."""
    assert body.leader is not None
    # Offsets from the chosen candidate keep it exact if it has no duplicate.
    chosen = candidates.position[gather(rows, body.tracks)]
    total, total_weight = np.zeros_like(chosen), np.zeros(body.tracks.shape)
    for peak_rows, leader in zip(rows, body.leader, strict=True):
        weight = (leader == body.tracks) * candidates.score[peak_rows]
        total += weight[..., None] * (candidates.position[peak_rows] - chosen)
        total_weight += weight
    mean: Floats = chosen + total / np.where(total_weight > 0, total_weight, np.nan)[..., None]
    return mean


def _count_outcomes(peaks: PeakSet, body: BodyTracks) -> dict[str, int]:
    """Classify the input's own joints: its grouped peaks, or the top peak for each animal."""
    tracks, is_peak = body.tracks, np.isfinite(peaks.log_odds)
    is_chosen, is_visible = peaks.mark_chosen(tracks), tracks != MISSING
    has_gap = ~is_visible & is_visible.any(2, keepdims=True)
    if body.grouped is None:
        is_leader = is_peak & (body.leader == np.arange(len(is_peak))[:, None, None])
        is_input = is_leader & (is_leader.cumsum(0) <= len(tracks))
        is_kept, is_lost = is_input & is_chosen, is_input & ~is_chosen
        # Within a frame and joint, the highest lost peaks are those that others replace.
        lost_rank, added_count = is_lost.cumsum(0), (is_chosen & ~is_input).sum(0)
        is_replaced = is_lost & (lost_rank <= added_count)
        has_animal = lost_rank <= added_count + has_gap.sum(0)
    else:
        is_input = is_peak
        is_kept = peaks.mark_chosen(np.where(tracks == body.grouped, tracks, MISSING))
        is_replaced = ~is_chosen & peaks.mark_chosen(np.where(is_visible, body.grouped, MISSING))
        has_animal = peaks.mark_chosen(body.grouped)
    is_dropped = is_input & ~is_chosen & ~is_replaced
    is_opposite = np.zeros_like(is_peak)
    for track in tracks:
        opposite = body.model.get_mirrored_positions(peaks.get_positions(track))
        is_opposite |= measure_distance(peaks.position, opposite) <= body.model.peak_radius
    is_averaged = np.zeros_like(is_peak)
    if body.is_ensemble and body.leader is not None:
        is_averaged = is_kept & peaks.mark_chosen(
            np.where(is_peak & ~is_leader, body.leader, MISSING)
        )
    masks: dict[str, Mask] = {
        "kept": is_kept & ~is_averaged,
        "averaged": is_averaged,
        "replaced": is_replaced,
        "reassigned": is_input & is_chosen & ~is_kept,
        "no_animal": is_dropped & ~has_animal,
        "mirror_overlap": is_dropped & has_animal & is_opposite,
        "implausible": is_dropped & has_animal & ~is_opposite,
    }
    return {cause: int(mask.sum()) for cause, mask in masks.items()}


def _name_animals(choice: Indices, detections: Detections) -> tuple[Indices, list[str]]:
    """Give each animal the input's name that most of its joints had, and order them alike."""
    names = list(detections.individuals or ())
    label = np.arange(len(choice))
    if names and not (detections.grouping and len(choice) >= len(names)):
        from scipy.optimize import linear_sum_assignment  # Slow to import, and rarely needed.

        width = max(len(names), len(choice))
        votes = [
            np.bincount(slots[slots != MISSING] % len(names), minlength=width) for slots in choice
        ]
        label = linear_sum_assignment(votes, maximize=True)[1]
    defaults = (f"individual_{index}" for index in count(len(names)))
    names += islice((name for name in defaults if name not in names), len(choice))
    return np.argsort(label), [names[index] for index in np.sort(label)]
