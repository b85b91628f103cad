"""From candidates to peaks with log odds, and the statistics that need no body model."""

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse._numeric.statistics import compute_median
from orthofuse.keypoints.candidates import rank_within_groups
from orthofuse.keypoints.detections import Detections
from orthofuse.pose.geometry import measure_distance
from orthofuse.pose.peak_set import (
    CONFIDENT_LOG_ODDS,
    MAX_SCORE_LOG_ODDS,
    MISSING,
    PROOFREAD_LOG_ODDS,
    TYPICAL_LOG_ODDS,
    PeakSet,
)

# Peaks kept per joint and frame: this multiple of the mean count, so that padding is bounded.
_MAX_PADDING_RATIO = 4
# A real point at the origin has another joint within this multiple of the median joint spacing.
_MAX_ORIGIN_SPACINGS = 3
# A joint that passes the origin is within this many median steps of it in an adjacent frame.
_MAX_ORIGIN_STEPS = 2
# Frames from which the spacing is estimated.
_SPACING_SAMPLE_FRAMES = 16


def score_peaks(
    detections: Detections, min_score: float, min_peak_count: int
) -> tuple[PeakSet, Indices, Mask]:
    """Return the candidates that reach `min_score` as peaks.

    Peaks are in descending order of score. A frame that is far more crowded than the mean loses
    its lowest candidates, but keeps at least `min_peak_count` per joint. Also returns each peak's
    row in ``detections.candidates``, and which of those rows are placeholders.
    """
    candidates, (frame_count, joint_count, _) = detections.candidates, detections.shape
    rows = np.flatnonzero(candidates.score >= min_score)
    cell = candidates.frame[rows].astype(np.intp) * joint_count + candidates.joint[rows]
    score = candidates.score[rows]
    is_ordered = (np.diff(cell) >= (np.diff(score) > 0)).all()
    rank = rank_within_groups(cell, None if is_ordered else np.lexsort([-score, cell]))
    mean_count = len(rows) / np.count_nonzero(rank == 0)
    peak_count = min(int(rank.max()) + 1, max(min_peak_count, int(_MAX_PADDING_RATIO * mean_count)))
    index, rows = (
        (rank * (frame_count * joint_count) + cell)[rank < peak_count],
        rows[rank < peak_count],
    )

    def pad(values: np.ndarray, fill: float, dtype: type) -> np.ndarray:
        padded: np.ndarray = np.full((peak_count, frame_count, joint_count), fill, dtype)
        padded.ravel()[index] = values
        return padded

    # Centring makes float32 precise enough for coordinates with a large offset.
    coordinates = [values[rows] for values in candidates.position.T]
    position = np.array([pad(x - x.mean(), np.nan, np.float32) for x in coordinates])
    log_odds = pad(np.log(candidates.score[rows]), -np.inf, np.float32)
    log_odds += TYPICAL_LOG_ODDS - _estimate_typical_log_score(log_odds[0])
    np.minimum(log_odds, MAX_SCORE_LOG_ODDS, out=log_odds)
    log_odds.ravel()[index[candidates.is_unscored[rows]]] = PROOFREAD_LOG_ODDS
    peaks = PeakSet(position, log_odds, pad(candidates.slot[rows], MISSING, np.int32))

    is_placeholder = np.zeros(len(candidates.score), bool)
    if (is_zero := np.all([x == 0 for x in coordinates], 0)).any():
        is_removed = _find_placeholders(peaks, pad(is_zero, False, bool))
        is_placeholder[rows] = is_removed.ravel()[index]
        peaks = peaks.remove_peaks(is_removed)
    return peaks, pad(rows, MISSING, np.int32), is_placeholder


def _estimate_typical_log_score(top: Floats) -> float:
    """Return the median of the (frames, joints) `top` log scores where an animal is in view."""
    top = np.where(np.isfinite(top), top, np.nan)
    frame_level = compute_median(top, axis=1)
    return float(np.nanmedian(top[frame_level >= np.nanquantile(frame_level, 0.99) - np.log(2)]))


def _find_placeholders(peaks: PeakSet, is_at_origin: Mask) -> Mask:
    """Return the peaks at the origin that are occasional, unconfident or far from other joints.

    Some tools store a hidden joint as (0, 0) with a score. Aligned poses have a real joint there,
    in most frames, and a moving joint can pass through it.
    """
    origin = peaks.position[:, *np.argwhere(is_at_origin)[0]]
    others = peaks.remove_peaks(is_at_origin).position
    gap = np.fmin.reduce(measure_distance(others, origin), (0, 2))
    frames = np.flatnonzero(~np.isnan(gap))
    sample = others[:, 0, frames[:: len(frames) // _SPACING_SAMPLE_FRAMES + 1]]
    distance = measure_distance(sample[..., None], sample[:, :, None])
    spacing = np.fmin.reduce(np.where(distance > 0, distance, np.nan), 2)
    spacing = spacing[~np.isnan(spacing)]
    max_gap = _MAX_ORIGIN_SPACINGS * np.median(spacing) if spacing.size else np.inf
    is_usual = is_at_origin.any(0).sum(0) > np.isfinite(peaks.log_odds[0]).sum(0) / 2
    is_expected = is_usual | _find_passing_joints(others[:, 0], origin)
    is_near = (gap <= max_gap)[:, None]
    is_real = is_expected & is_near & (peaks.log_odds >= CONFIDENT_LOG_ODDS)
    is_placeholder: Mask = is_at_origin & ~is_real
    return is_placeholder


def _find_passing_joints(track: Floats, origin: Floats) -> Mask:
    """Return the (frames, joints) whose `track` is near `origin` in an adjacent frame."""
    is_close = np.zeros((track.shape[1] + 2, track.shape[2]), bool)
    if track.shape[1] > 1:
        step = compute_median(measure_distance(track[:, 1:], track[:, :-1]))
        is_close[1:-1] = measure_distance(track, origin) <= _MAX_ORIGIN_STEPS * step
    return is_close[:-2] | is_close[2:]
