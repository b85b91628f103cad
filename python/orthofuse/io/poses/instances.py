"""Build `Detections` from the grouped poses that most formats store."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.keypoints.candidates import rank_within_groups
from orthofuse.keypoints.detections import Annotations, Detections

NO_TRACK = -1
# A proofread instance replaces a prediction whose median joint is this near, in units of its own
# root-mean-square radius. Two animals side by side are about twice as far apart.
_MAX_CORRECTION_DISTANCE = 0.5
# Editing leaves a few frames with one track twice. More than this means concatenated recordings.
_MAX_REPEATED_FRACTION = 0.25


def convert_instances(
    points: Floats,
    frame_indices: NDArray[Any],
    tracks: Indices,
    track_names: Sequence[str],
    joints: Sequence[str],
    frames: NDArray[Any],
    **annotations: Unpack[Annotations],
) -> Detections:
    """Build detections from one row per instance.

    An instance with no scores is proofread, and replaces the prediction of the same animal. If at
    least half of the instances have a track, the grouping is ``"tracks"``, and the others get
    tracks named ``untracked_0`` and so on. Otherwise it is ``"instances"``.

    Parameters
    ----------
    points : ndarray, shape (instances, joints, 3 or 4)
        The coordinates in pixels, then the score.
    frame_indices : ndarray of int, shape (instances,)
        Each instance's index into `frames`.
    tracks : ndarray of int, shape (instances,)
        Each instance's index into `track_names`, or `NO_TRACK`.
    track_names : sequence of str
    joints, frames, **annotations
        As for `Detections`.

    Raises
    ------
    ValueError
        As for `Detections`, or if many frames have a track twice.
    """
    has_position = ~np.isnan(points[..., :-1]).any(-1)
    is_kept = has_position.any(1)
    is_proofread = is_kept & ~(has_position & ~np.isnan(points[..., -1])).any(1)
    is_kept &= ~_find_replaced(points, frame_indices, tracks, is_proofread, is_kept & ~is_proofread)
    rows = np.flatnonzero(is_kept)
    frame_indices, tracks = frame_indices[rows], tracks[rows]

    keys = np.ravel_multi_index((frame_indices, tracks + 1), (len(frames), len(track_names) + 1))
    is_first = rank_within_groups(keys) == 0
    is_tracked = (tracks != NO_TRACK) & is_first
    repeats = np.flatnonzero((tracks != NO_TRACK) & ~is_first)
    if len(repeats) > _MAX_REPEATED_FRACTION * is_tracked.sum():
        raise ValueError(
            f"track {track_names[tracks[repeats[0]]]!r} is in frame "
            f"{frames[frame_indices[repeats[0]]]} twice, and {len(repeats)} instances repeat a "
            "track: give each recording its own file"
        )
    slots = np.empty(len(rows), np.intp)
    if 2 * is_tracked.sum() >= len(rows) > 0:
        used_tracks, slots[is_tracked] = np.unique(tracks[is_tracked], return_inverse=True)
        slots[~is_tracked] = len(used_tracks) + rank_within_groups(frame_indices[~is_tracked])
        names = [track_names[track] or f"track_{track}" for track in used_tracks.tolist()]
        names += [f"untracked_{index}" for index in range(slots.max() + 1 - len(names))]
        annotations |= Annotations(grouping="tracks", individuals=_deduplicate_names(names))
    else:
        slots, annotations["grouping"] = rank_within_groups(frame_indices), "instances"
    instance, joint = np.nonzero(has_position[rows])
    values = points[rows[instance], joint]
    return Detections.from_rows(
        frame_indices[instance], joint, values, joints, frames, slots[instance], **annotations
    )


def _find_replaced(
    points: Floats, frame_indices: Indices, tracks: Indices, is_proofread: Mask, is_predicted: Mask
) -> Mask:
    """Mark the prediction that each proofread instance corrects: by track, or else by position."""
    is_replaced = np.zeros(len(points), bool)
    predicted = np.flatnonzero(is_predicted)
    predicted = predicted[np.argsort(frame_indices[predicted], kind="stable")]
    predicted_frames = frame_indices[predicted]
    for row in np.flatnonzero(is_proofread & np.isin(frame_indices, predicted_frames)):
        start, stop = np.searchsorted(predicted_frames, frame_indices[row] + np.arange(2))
        others = predicted[start:stop]
        if tracks[row] != NO_TRACK:
            if (is_same := tracks[others] == tracks[row]).any():
                is_replaced[others[is_same]] = True
                continue
            others = others[tracks[others] == NO_TRACK]
        position = points[row, :, :-1]
        distances = np.linalg.norm(points[others, :, :-1] - position, axis=-1)
        is_comparable = ~np.isnan(distances).all(1)
        if is_comparable.any():
            medians = np.nanmedian(distances[is_comparable], 1)
            radius = np.sqrt(np.nanvar(position, 0).sum())
            if medians.min() <= _MAX_CORRECTION_DISTANCE * radius:
                is_replaced[others[is_comparable][medians.argmin()]] = True
    return is_replaced


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append underscores to repeated names. SLEAP allows two tracks to have one name."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)
