"""What a body's peaks imply before assembly: continuity, duplicates and the animal count."""

import numpy as np

from orthofuse import _core
from orthofuse._numeric.arrays import Floats, Indices
from orthofuse._numeric.statistics import compute_median, filter_rank
from orthofuse.keypoints.detections import Detections
from orthofuse.pose.body_model import BodyModel
from orthofuse.pose.geometry import measure_distance
from orthofuse.pose.peak_set import CONFIDENT_LOG_ODDS, MISSING, PeakSet

# Frames from which the statistics of steps and duplicates are estimated.
_SAMPLE_FRAMES = 128
# Frames are unrelated if the median step exceeds this fraction both of a bone and of the median
# distance between arbitrary frames.
_UNRELATED_STEP_FRACTION = 0.5
# Frames in the median filter on the number of animals in view.
_COUNT_WINDOW = 15
# An animal is in view if it adds a confident peak to this fraction of the detected joints, and
# to at least this many.
_MIN_JOINT_FRACTION, _MIN_JOINT_COUNT = 0.4, 3
# An instance is a whole animal if it has more than this fraction of the median instance's joints.
_MIN_INSTANCE_FRACTION = 0.25
# A track of smaller instances is an object, and not a fragment, from this fraction of the frames.
_MIN_OBJECT_FRAME_FRACTION = 0.1
# In an ensemble, this fraction of the confident top peaks has a duplicate.
_MIN_DUPLICATE_FRACTION = 0.8
# Members agree within this multiple of the median distance between them, up to this many bones.
_AGREEMENT_RATIO, _MAX_AGREEMENT_RADIUS = 4, 0.5


def find_animal_tracks(detections: Detections) -> Indices:
    """Return the slots of the given tracks, without the brief ones that hold only a few joints.

    A tracker starts such a fragment where the grouping splits a limb from its animal.
    """
    candidates, track_count = detections.candidates, detections.member_sizes[0]
    keys = np.ravel_multi_index((candidates.frame, candidates.slot), detections.shape[::2])
    instances, sizes = np.unique(keys, return_counts=True)
    track = instances % detections.shape[2] % track_count
    frame_counts = np.bincount(track, minlength=track_count)
    is_animal = (frame_counts == 0) | (
        frame_counts >= _MIN_OBJECT_FRAME_FRACTION * frame_counts.max()
    )
    is_animal[track[sizes > _MIN_INSTANCE_FRACTION * np.median(sizes)]] = True
    return np.flatnonzero(is_animal)


def detect_continuity(peaks: PeakSet, body: BodyModel) -> bool:
    """Return whether consecutive frames are more alike than arbitrary ones, or nearly equal."""
    frames = np.flatnonzero((peaks.log_odds[0] >= CONFIDENT_LOG_ODDS).any(1))
    if len(frames) < 2:
        return len(peaks.slot[0]) > 1
    sample = np.arange(0, len(frames) - 1, len(frames) // _SAMPLE_FRAMES + 1)
    top = peaks.position[:, 0, frames[sample]]
    steps = []
    for lag in (1, max(len(frames) // 3, 1)):
        others = peaks.select_frames(frames[(sample + lag) % len(frames)])
        others = others.remove_peaks(others.log_odds < CONFIDENT_LOG_ODDS)
        steps.append(compute_median(np.fmin.reduce(measure_distance(others.position, top)).ravel()))
    return not steps[0] > _UNRELATED_STEP_FRACTION * max(float(steps[1]), body.median_bone_length)


def merge_duplicates(peaks: PeakSet, radius: Floats) -> tuple[PeakSet, Indices]:
    """Merge each peak into an earlier one within `radius`, summing their odds.

    Adjacent heatmap cells, or agreeing members of an ensemble, become one peak. The peaks must be
    in descending order of score. Also returns the peak into which each one is merged, or its own
    index.
    """
    log_odds, leader = _core.merge_duplicate_peaks(peaks, radius.tolist())
    position = np.where(np.isfinite(log_odds), peaks.position, np.nan)
    return PeakSet(position, log_odds, peaks.slot), leader


def estimate_cell_diagonal(peaks: PeakSet, body: BodyModel, animal_count: int) -> float:
    """Return 1.5 heatmap cell widths if the peaks include unsuppressed neighbours, else 0."""
    sample = _sample_frames(peaks)
    is_confident = sample.log_odds[0] >= CONFIDENT_LOG_ODDS
    if len(sample.slot) <= animal_count or not is_confident.any():
        return 0
    distances = np.fmin(measure_distance(sample.position, sample.position[:, 0]), np.inf)
    # Nearby animals also give close peaks, but at most `animal_count` of them.
    pitch, surplus = np.median(np.sort(distances[:, is_confident], 0)[[1, animal_count]], axis=1)
    unit = body.median_bone_length
    return 1.5 * float(pitch) if pitch < unit / 2 and surplus < unit else 0


def detect_ensemble(peaks: PeakSet, body: BodyModel) -> bool:
    """Return whether unmerged `peaks` are the predictions of several networks.

    Most top peaks then have a duplicate. Unlike with heatmap cells, the best one's slot varies.
    """
    sample = _sample_frames(peaks)
    is_confident = sample.log_odds[0] >= CONFIDENT_LOG_ODDS
    distances = _measure_duplicate_distances(sample)
    # One neighbour beyond the peak radius may be an adjacent animal, but two rarely are.
    neighbour_counts = (distances <= _MAX_AGREEMENT_RADIUS * body.median_bone_length).sum(0)
    has_duplicate = (distances <= body.peak_radius).any(0) | (neighbour_counts > 1)
    is_frequent = has_duplicate.sum() > _MIN_DUPLICATE_FRACTION * is_confident.sum()
    return bool(is_frequent and np.ptp(sample.slot[0][has_duplicate]) > 0)


def estimate_agreement_radius(peaks: PeakSet, body: BodyModel) -> Floats:
    """Return each joint's distance within which the members of an ensemble agree, or NaN."""
    distances = _measure_duplicate_distances(_sample_frames(peaks))
    median = compute_median(np.fmin.reduce(distances, initial=np.nan))
    return (_AGREEMENT_RATIO * median).clip(max=_MAX_AGREEMENT_RADIUS * body.median_bone_length)


def _measure_duplicate_distances(peaks: PeakSet) -> Floats:
    """Return the distance from the top peak to each other confident one, or NaN."""
    position = peaks.remove_peaks(peaks.log_odds < CONFIDENT_LOG_ODDS).position
    return measure_distance(position[:, 1:], position[:, 0])


def _sample_frames(peaks: PeakSet) -> PeakSet:
    frames = np.flatnonzero((peaks.log_odds[0] >= CONFIDENT_LOG_ODDS).any(1))
    return peaks.select_frames(frames[:: len(frames) // _SAMPLE_FRAMES + 1])


def count_instances(poses: Indices) -> int:
    """Return the maximum number of animals among the (poses, frames, joints) instances `poses`.

    Instances of a few joints are fragments, unless they last.
    """
    sizes = (poses != MISSING).sum(2)
    whole_counts = (sizes > _MIN_INSTANCE_FRACTION * np.median(sizes.max(0))).sum(0)
    lasting_counts = filter_rank((sizes > 0).sum(0), 0, _COUNT_WINDOW)
    return int(max(whole_counts.max(), lasting_counts.max(), 1))


def count_visible_animals(peaks: PeakSet, body: BodyModel, is_video: bool) -> int:
    """Return the maximum number of animals whose confident peaks are in view together."""
    counts = _core.count_confident_peaks(peaks, body)
    detected = (peaks.log_odds.max(0) >= CONFIDENT_LOG_ODDS).sum(1)
    min_joints = _MIN_JOINT_FRACTION * np.maximum(detected, np.median(detected))
    in_view = np.zeros(len(counts), np.intp)
    for count in range(1, counts.max() + 1):
        in_view += (counts >= count).sum(1) >= np.maximum(
            min_joints, min(_MIN_JOINT_COUNT, counts.shape[1])
        )
    if is_video:
        in_view = filter_rank(in_view, _COUNT_WINDOW // 2, _COUNT_WINDOW)
    return max(int(in_view.max()), 1)
