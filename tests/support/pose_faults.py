"""Reference tracks, simulated faults of a pose network, and error counts."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from orthofuse._numeric.statistics import compute_median
from orthofuse.io.table import read_table
from orthofuse.pose import Detections, Skeleton, read_skeleton
from orthofuse.pose.mirrored_joints import find_mirrored_joints

Array = NDArray[np.float64]

# A joint has a gross error beyond this fraction of the mean bone length.
GROSS_ERROR_FRACTION = 0.5


class Recording(NamedTuple):
    """Tracks as (frames, animals, joints, 3): x, y and score, or NaN."""

    points: Array
    joints: list[str]
    skeleton: Skeleton

    @property
    def mean_bone_length(self) -> float:
        """The mean length of a bone."""
        first, second = np.transpose(self.skeleton.get_bone_indices(self.joints))
        xy = self.points[..., :2]
        return float(np.nanmean(np.linalg.norm(xy[:, :, first] - xy[:, :, second], axis=-1)))


def select_top_peaks(detections: Detections, score_threshold: float) -> Array:
    """The baseline: each joint's highest candidate, if it reaches `score_threshold`."""
    best = np.nan_to_num(detections.scores).argmax(2)[..., None]
    xy = np.take_along_axis(detections.xy, best[..., None], 2)[:, :, 0]
    is_accepted = np.take_along_axis(detections.scores, best, 2) >= score_threshold
    return np.where(is_accepted, xy, np.nan)[:, None]


def read_tracks(path: Path, track_column: str) -> tuple[Array, list[str]]:
    """Read the tracks that are at least half as long as the longest, and the joints' names."""
    table = read_table(path, [["joint"]])
    track, _ = table.read_text(table.require_column([track_column]))
    joint, joints = table.read_text(table.require_column(["joint"]))
    values = table.read_numbers(
        [table.require_column([name]) for name in ["frame", "x", "y", "score"]]
    )
    frame = values[:, 0].astype(int)
    points = np.full((frame.max() + 1, track.max() + 1, len(joints), 3), np.nan)
    points[frame, track, joint] = values[:, 1:]
    rows = np.bincount(track)
    return points[:, rows >= rows.max() / 2], joints


def read_recording(directory: Path) -> Recording:
    """Read a directory's `joints.csv` and `skeleton.csv`."""
    get_tracks = read_tracks(directory / "joints.csv", "track")
    return Recording(*get_tracks, read_skeleton(directory / "skeleton.csv"))


@dataclass(frozen=True)
class Faults:
    """Fault parameters. Each rate is a fraction of all joints in all frames."""

    jitter: float = 0.05
    """The standard deviation of each coordinate, in mean bones."""
    dropouts: float = 0.05
    decoys: float = 0.1
    """The rate of each kind: the mirrored joint, and the same joint of an animal not tracked."""
    run: float = 1.0
    """How many frames a dropout or a decoy lasts, on average."""
    clutter_score: float = 0.3
    """Peaks scattered about the animal fill the remaining slots, scoring up to this."""
    candidates: int = 20


def inject_faults(
    recording: Recording, tracked_count: int, faults: Faults, seed: int
) -> tuple[Detections, NDArray[np.bool_]]:
    """Return detections of the first `tracked_count` animals, and which true peaks they hold."""
    rng = np.random.default_rng(seed)
    points, bone_length = recording.points, recording.mean_bone_length
    frames, _, joints, _ = points.shape
    expected = points[:, :tracked_count]

    def sample_episodes(rate: float) -> NDArray[np.bool_]:
        """Run a two-state Markov chain for each joint."""
        stay_probability = 1 - 1 / faults.run if faults.run > 1 else rate
        start_probability = rate * (1 - stay_probability) / (1 - rate)
        is_active = np.empty(expected.shape[:3], bool)
        state = rng.random(is_active.shape[1:]) < rate
        for frame in range(frames):
            is_active[frame] = state = rng.random(state.shape) < np.where(
                state, stay_probability, start_probability
            )
        return is_active

    def sample_decoys(positions: Array) -> Array:
        score = np.fmax(expected[..., 2:], positions[..., 2:]) * rng.uniform(
            1.05, 1.4, positions[..., 2:].shape
        )
        is_shown = sample_episodes(faults.decoys)[..., None]
        return np.where(is_shown, np.concatenate([positions[..., :2], score], -1), np.nan)

    opposite = np.full_like(expected, np.nan)
    pairs = np.array(find_mirrored_joints(recording.joints), int).reshape(-1, 2)
    opposite[:, :, pairs] = expected[:, :, pairs[:, ::-1]]
    has_true_peak = ~sample_episodes(faults.dropouts) & ~np.isnan(expected[..., 0])
    peaks = [np.where(has_true_peak[..., None], expected, np.nan), sample_decoys(opposite)]
    for other in range(tracked_count, points.shape[1]):
        peaks.append(sample_decoys(np.broadcast_to(points[:, other : other + 1], expected.shape)))
    real = np.concatenate(peaks, 1).swapaxes(1, 2)
    real[..., :2] += rng.normal(0, faults.jitter * bone_length, real[..., :2].shape)

    shape = (frames, joints, faults.candidates)
    low = np.nanmin(points[..., :2], axis=(1, 2))[:, None, None] - bone_length
    high = np.nanmax(points[..., :2], axis=(1, 2))[:, None, None] + bone_length
    candidates = np.empty((*shape, 3))
    candidates[..., :2] = low + (high - low) * rng.random((*shape, 2))
    candidates[..., 2] = rng.uniform(0.01, faults.clutter_score, shape)
    np.copyto(candidates[:, :, : real.shape[2]], real, where=~np.isnan(real[..., :1]))
    candidates = np.take_along_axis(candidates, np.argsort(-candidates[..., 2:], axis=2), 2)
    return Detections(candidates[..., :2], candidates[..., 2], recording.joints), has_true_peak


class Errors(NamedTuple):
    """Counts over the joints that have a reference position."""

    misplaced: int
    """Reported too far from it."""
    missed: int
    """Not reported, though the true peak was among the candidates."""
    blank: int
    """Not reported, and the true peak had dropped out. This is no error."""
    joints: int

    @property
    def gross_count(self) -> int:
        return self.misplaced + self.missed


def match_animals(distance: Array, limit: float) -> NDArray[np.intp]:
    """Pair animals to agree on most joints, given (..., ours, theirs, joints) distances."""
    agreeing = (distance <= limit).sum(-1).reshape(-1, *distance.shape[-3:-1]).sum(0)
    return linear_sum_assignment(agreeing.T, maximize=True)[1]


def find_smooth_joints(recording: Recording) -> NDArray[np.bool_]:
    """Return where the reference is within a gross error of its own median over nine frames.

    The references are model predictions, and some of their joints swap sides.
    """
    xy = recording.points[..., :2]
    padded = np.pad(xy, [(4, 4), (0, 0), (0, 0), (0, 0)], constant_values=np.nan)
    local_median = compute_median(np.array([padded[shift : shift + len(xy)] for shift in range(9)]))
    return (
        np.linalg.norm(xy - local_median, axis=-1)
        <= GROSS_ERROR_FRACTION * recording.mean_bone_length
    )


def count_errors(
    xy: Array,
    recording: Recording,
    has_true_peak: NDArray[np.bool_],
    scored: NDArray[np.bool_] | None = None,
) -> Errors:
    """Score (frames, animals, joints, 2). Animals are matched once, so identity swaps count."""
    expected, limit = (
        recording.points[:, : xy.shape[1], :, :2],
        GROSS_ERROR_FRACTION * recording.mean_bone_length,
    )
    xy = xy[:, match_animals(np.linalg.norm(xy[:, :, None] - expected[:, None], axis=-1), limit)]
    known, absent = ~np.isnan(expected[..., 0]), np.isnan(xy[..., 0])
    misplaced = np.linalg.norm(xy - expected, axis=-1) > limit
    masks = misplaced, absent & has_true_peak, absent & known & ~has_true_peak, known
    scored = known if scored is None else scored[:, : xy.shape[1]]
    return Errors(*(int((mask & scored).sum()) for mask in masks))
