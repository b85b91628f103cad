"""`fuse_poses`: argument validation, and the stages that concern all joints."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from orthofuse import _core
from orthofuse._numeric.arrays import Indices, Mask
from orthofuse.keypoints.detections import Detections
from orthofuse.keypoints.skeleton import Skeleton
from orthofuse.pose.mirrored_joints import find_mirrored_joints
from orthofuse.pose.pipeline import MAX_ANIMALS, Settings, track_body
from orthofuse.pose.result import Poses
from orthofuse.pose.stages.body import estimate_bodies
from orthofuse.pose.stages.output import build_poses
from orthofuse.pose.stages.scoring import score_peaks
from orthofuse.pose.stages.survey import find_animal_tracks

# Input limit. Time and memory are quadratic in the number of joints.
MAX_JOINTS = 500
# Peaks per joint, beyond one per animal, that a crowded frame keeps.
_MIN_SURPLUS_PEAKS = 7
# The number of passes is unknown, so each reports about this fraction of the remaining progress.
_PASS_PROGRESS_FRACTION = 0.4


def fuse_poses(
    detections: Detections,
    skeleton: Skeleton | Iterable[Sequence[str]] | None = None,
    *,
    animals: int | None = None,
    min_score: float = 0.05,
    mirrored: Iterable[Sequence[str]] | None = None,
    peak_radius: float | None = None,
    continuity: bool = True,
    workers: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Poses:
    """Select each animal's best consistent pose in every frame of a recording.

    A confident joint, a grouping or an identity of the input is kept unless bone lengths, limb
    affinities or other frames give stronger evidence against it. Lengths, speeds and the
    reliability of scores are estimated from the recording.

    Parameters
    ----------
    detections : Detections
    skeleton : Skeleton, or pairs of joint names, optional
        By default, that of `detections`. Bones are inferred for the joints that it leaves
        unconnected. Beyond four loops, the longest and most variable bones are left out.
    animals : int, optional
        The maximum number of animals to track. One that is out of view is NaN. By default, the
        input's number of tracks without brief fragments, or the most animals in view together.
    min_score : float
        Candidates with lower scores are never chosen.
    mirrored : pairs of joint names, optional
        Joints that a detector confuses. By default, those whose names differ only in left and
        right, or L and R.
    peak_radius : float, optional
        In pixels. Candidates this close are the same peak. By default, a fifth of the median bone.
    continuity : bool
        False treats the frames as unrelated images. So are frames that have names, or in which
        consecutive poses are no more alike than arbitrary ones.
    workers : int, optional
        As for `fuse_batch`.
    progress : callable, optional
        Called periodically with a count. The counts add up to the number of frames.

    Returns
    -------
    Poses

    Raises
    ------
    ValueError
        If an option is out of range, the skeleton names an unknown joint, no candidate reaches
        `min_score`, or `animals` is not given and over 100 are in view together.
    TypeError
        If `detections` is not a `Detections`.
    """
    check_arguments(detections, animals, min_score, peak_radius)
    # The solver checks it too, but runs only if a pose is ambiguous.
    if workers is not None and operator.index(workers) < 1:
        raise ValueError(f"workers must be at least 1, got {workers}")
    joints, no_pairs = detections.joints, np.empty((0, 2), np.intp)
    skeleton = detections.skeleton if skeleton is None else skeleton
    if not isinstance(skeleton, Skeleton | None):
        skeleton = Skeleton(skeleton)
    bones = no_pairs if skeleton is None else np.array(skeleton.get_bone_indices(joints))
    mirrored_pairs = resolve_mirrored_pairs(mirrored, joints)
    track_slots = np.arange(detections.shape[2])
    if animals is None and detections.grouping == "tracks":
        track_slots = find_animal_tracks(detections)
        animals = len(track_slots)
    elif animals is None and detections.has_member_tracks:
        animals = len(find_animal_tracks(detections))
    if animals is not None and animals > MAX_ANIMALS:
        # So many tracks are fragments, as a tracker without re-identification produces.
        animals = None

    expected_count = animals or (MAX_ANIMALS if detections.grouping else 1)
    peaks, rows, is_placeholder = score_peaks(
        detections, min_score, expected_count + _MIN_SURPLUS_PEAKS
    )
    continuity = continuity and detections.is_video and len(detections) > 1
    temporal_prior = (
        _core.compute_temporal_prior(peaks) if continuity else np.zeros_like(peaks.log_odds)
    )
    bodies = estimate_bodies(
        peaks,
        temporal_prior,
        bones=bones,
        limbs=no_pairs if detections.limbs is None else detections.limbs,
        mirrored=mirrored_pairs,
        unique_joints=[joints.index(name) for name in detections.unique_joints],
        grouping=detections.grouping,
        peak_radius=peak_radius,
    )

    remaining_count = len(detections)

    def report_frames(frame_count: int) -> None:
        nonlocal remaining_count
        step = int(_PASS_PROGRESS_FRACTION * remaining_count * frame_count / len(detections))
        remaining_count -= step
        if progress:
            progress(step)

    results = []
    for body in bodies:
        is_unique = all(joints[joint] in detections.unique_joints for joint in body.joints)
        settings = Settings(
            1 if is_unique else animals,
            track_slots,
            peak_radius,
            continuity,
            workers,
            report_frames,
        )
        results.append(track_body(detections, peaks, temporal_prior, body, settings))
    rejected = _count_rejected(detections, rows, is_placeholder, min_score)
    poses = build_poses(detections, peaks, rows, results, rejected)
    if progress:
        progress(remaining_count)
    return poses


def check_arguments(
    detections: Detections, animals: int | None, min_score: float, peak_radius: float | None
) -> None:
    if not isinstance(detections, Detections):
        raise TypeError(
            f"detections must be Detections, got {type(detections).__name__}: "
            "use read_detections, from_heatmaps or Detections(xy, scores, joints)"
        )
    if animals is not None and not 1 <= operator.index(animals) <= MAX_ANIMALS:
        raise ValueError(f"animals must be from 1 to {MAX_ANIMALS}, got {animals}")
    if not 0 <= min_score < np.inf:
        raise ValueError(f"min_score must be finite and non-negative, got {min_score}")
    if peak_radius is not None and not 0 <= peak_radius < np.inf:
        raise ValueError(f"peak_radius must be finite and non-negative, got {peak_radius}")
    if (joint_count := len(detections.joints)) > MAX_JOINTS:
        raise ValueError(f"detections must have at most {MAX_JOINTS} joints, got {joint_count}")
    if not detections.candidates.score.size:
        raise ValueError("detections has no candidates")
    if (max_score := detections.candidates.score.max()) < min_score:
        raise ValueError(
            f"min_score={min_score:g} excludes every candidate: "
            f"the maximum of detections.scores is {max_score:g}"
        )


def resolve_mirrored_pairs(
    name_pairs: Iterable[Sequence[str]] | None, joints: Sequence[str]
) -> Indices:
    if name_pairs is None:
        pairs = find_mirrored_joints(joints)
    elif name_pairs := list(name_pairs):
        locations = [f"mirrored pair {pair}" for pair in name_pairs]
        pairs = Skeleton(name_pairs, locations).get_bone_indices(joints)
    else:
        pairs = []
    return np.array(pairs, np.intp).reshape(-1, 2)


def _count_rejected(
    detections: Detections, rows: Indices, is_placeholder: Mask, min_score: float
) -> Counter[str]:
    """Count the input's joints that did not become peaks, by cause."""
    candidates = detections.candidates
    is_low = candidates.score < min_score
    if detections.grouping:
        low_count = int(is_low.sum())
        surplus_count = len(is_low) - low_count - int((rows >= 0).sum())
    else:
        has_low = np.zeros(rows.shape[1:], bool)
        has_low[candidates.frame[is_low], candidates.joint[is_low]] = True
        low_count, surplus_count = int((has_low & (rows[0] < 0)).sum()), 0
    return Counter(
        low_score=low_count, placeholder=int(is_placeholder.sum()), no_animal=surplus_count
    )
