"""Iterative refinement of all tracks, given the previous pass's tracks.

A row is one animal in one frame. The rows of all animals are concatenated, with empty rows between
their runs, so that one call scores them all.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from orthofuse import _core
from orthofuse._numeric.arrays import Floats, Indices, Mask, iter_slices
from orthofuse._numeric.statistics import compute_median
from orthofuse.pose.affinity import AffinityModel
from orthofuse.pose.assembly import assemble_poses
from orthofuse.pose.body_model import BodyModel
from orthofuse.pose.geometry import find_adjacent_detections, measure_distance
from orthofuse.pose.peak_set import CONFIDENT_LOG_ODDS, MISSING, PeakSet, get_chosen
from orthofuse.pose.score_calibration import ScoreCalibration

# Refinement ends when a pass changes less than this fraction of the joints, or after this many.
_CONVERGENCE_FRACTION, _MAX_PASSES = 0.01, 6
# The fraction for a single animal, since no exchange of peaks between animals has to finish.
_SINGLE_CONVERGENCE_FRACTION = 0.025
# Rows per block, which bounds memory, and frames of context on each side of a block.
_BLOCK_ROWS, _CONTEXT_FRAMES = 4096, 32
# Frames from which the body model and the score calibration are fitted.
_SAMPLE_FRAMES = 1200


class Evidence(NamedTuple):
    """The inputs of refinement, which no pass changes."""

    peaks: PeakSet
    temporal_prior: Floats
    affinities: AffinityModel | None
    grouped: Indices | None
    """(animals, frames, joints) the peaks that the input's grouping gives each animal."""
    is_video: bool


class Refinement(NamedTuple):
    """The (animals, frames, joints) tracks, their body model, and the frames at the node limit."""

    tracks: Indices
    body: BodyModel
    is_limited: Mask


class Rows(NamedTuple):
    """The animal and the frame of each row."""

    animal: Indices
    frame: Indices
    is_active: Mask
    """False for the empty rows between runs."""


def refine_tracks(
    tracks: Indices,
    evidence: Evidence,
    initial_body: BodyModel,
    workers: int | None,
    report_frames: Callable[[int], object],
) -> Refinement:
    """Refit the models and assemble every pose again, until the tracks converge.

    `report_frames` is called with the number of frames of each block that is done.
    """
    frame_count = tracks.shape[1]
    body, is_limited = initial_body, np.zeros(frame_count, bool)
    is_present = (tracks != MISSING).any(2)
    if evidence.is_video and evidence.grouped is None:
        last_frame, next_frame = find_adjacent_detections(is_present.T)
        is_present = (next_frame - last_frame <= _core.MAX_POSE_LAG).T
    block_frames = max(_BLOCK_ROWS // int(is_present.sum(0).max(initial=1)), 8 * _CONTEXT_FRAMES)
    tolerance = _CONVERGENCE_FRACTION if len(tracks) > 1 else _SINGLE_CONVERGENCE_FRACTION
    for _ in range(_MAX_PASSES):
        if (tracks == MISSING).all():
            break
        body, calibration = _fit_models(tracks, evidence, initial_body)
        previous, tracks = tracks, np.full_like(tracks, MISSING)
        is_limited[:] = False
        for block in iter_slices(frame_count, block_frames):
            if is_present[:, block].any():
                rows = _collect_rows(is_present, block, evidence.is_video)
                scored = _core.score_pose_rows(rows, previous, evidence, body, calibration)
                result = assemble_poses(scored, rows.frame, body, workers)
                is_inner = rows.is_active & (rows.frame >= block.start) & (rows.frame < block.stop)
                tracks[rows.animal[is_inner], rows.frame[is_inner]] = result.choice[is_inner]
                is_limited[rows.frame[is_inner & result.is_limited]] = True
            report_frames(block.stop - block.start)
        if (tracks != previous).sum() < tolerance * (previous != MISSING).sum():
            break
    return Refinement(tracks, body, is_limited)


def _collect_rows(is_present: Mask, block: slice, is_video: bool) -> Rows:
    """Return the rows of the animals in `block` and its context, by animal and frame."""
    start, padding = max(block.start - _CONTEXT_FRAMES, 0), _core.MAX_POSE_LAG * is_video
    is_active = np.pad(is_present[:, start : block.stop + _CONTEXT_FRAMES], [(0, 0), (0, padding)])
    is_row = np.any([np.roll(is_active, lag, 1) for lag in range(padding + 1)], 0)
    animal, frame = np.nonzero(is_row)
    return Rows(animal, np.minimum(frame + start, is_present.shape[1] - 1), is_active[is_row])


def _fit_models(
    tracks: Indices, evidence: Evidence, initial_body: BodyModel
) -> tuple[BodyModel, ScoreCalibration]:
    """Fit both models to `tracks`, in frames that are spread over the recording."""
    frames = np.flatnonzero((tracks != MISSING).any((0, 2)))
    frames = frames[:: len(frames) // _SAMPLE_FRAMES + 1]
    position, previous = (
        evidence.peaks.get_positions(tracks[:, i], i) for i in (frames, frames - 1)
    )
    tracks, peaks = tracks[:, frames], evidence.peaks.select_frames(frames)
    # A network reports hidden joints at arbitrary positions with low scores.
    is_confident = get_chosen(peaks.log_odds, tracks, -np.inf) >= CONFIDENT_LOG_ODDS
    poses = np.where(is_confident, position, np.nan)[:, (tracks != MISSING).any(2)]
    body = initial_body.refit(poses, initial_body.estimate_scales(poses, evidence.is_video))
    median_step = float(compute_median(measure_distance(previous, position).ravel()))
    return body, ScoreCalibration.from_tracks(peaks, tracks, median_step)
