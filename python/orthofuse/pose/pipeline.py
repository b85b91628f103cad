"""The sequence of stages that turns one body's peaks into tracks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.keypoints.detections import Detections
from orthofuse.pose.affinity import AffinityModel
from orthofuse.pose.body_model import BodyModel
from orthofuse.pose.peak_set import MISSING, PeakSet
from orthofuse.pose.stages import association, initialisation, refinement, survey
from orthofuse.pose.stages.body import Body
from orthofuse.pose.tracks import BodyTracks

# Input limit. Time and memory are quadratic in the number of animals.
MAX_ANIMALS = 100
# Untracked animals that initialisation models. Each costs one more solve per frame.
_MAX_EXTRA_ANIMALS = 8


class Settings(NamedTuple):
    """The arguments of `fuse_poses` that the stages read."""

    animal_count: int | None
    track_slots: Indices
    """The given tracks that are animals."""
    peak_radius: float | None
    continuity: bool
    workers: int | None
    report_frames: Callable[[int], object]


def track_body(
    detections: Detections, peaks: PeakSet, temporal_prior: Floats, body: Body, settings: Settings
) -> BodyTracks:
    """Run the stages on the joints of `body`."""
    peaks, temporal_prior = peaks.select_joints(body.joints), temporal_prior.take(body.joints, -1)
    model, affinities = body.model, None
    if detections.affinities is not None and detections.limbs is not None:
        bones = body.joints[model.bones]
        affinities = AffinityModel.from_limbs(detections.affinities, detections.limbs, bones)
    is_video = settings.continuity and survey.detect_continuity(peaks, model)
    if not is_video:
        temporal_prior = np.zeros_like(temporal_prior)

    grouped, leader, is_ensemble = None, None, False
    if detections.grouping:
        tracks = grouped = _read_grouping(detections, peaks, model, settings, is_video)
        if detections.grouping == "tracks" and is_video:
            tracks = association.correct_identity_swaps(grouped, peaks, model, detections.frames)
    else:
        is_ensemble = len(detections.member_sizes) > 1 or survey.detect_ensemble(peaks, model)
        radius = model.peak_radius
        if settings.peak_radius is None and is_ensemble:
            radius = np.fmax(radius, survey.estimate_agreement_radius(peaks, model))
        if settings.peak_radius is None:
            cell_diagonal = survey.estimate_cell_diagonal(peaks, model, settings.animal_count or 3)
            radius = np.maximum(radius, cell_diagonal)
        peaks, leader = survey.merge_duplicates(peaks, radius)
        # No more animals are in view than one member has candidates.
        visible_count = min(
            survey.count_visible_animals(peaks, model, is_video), max(detections.member_sizes)
        )
        tracks = _assemble_tracks(
            peaks, temporal_prior, model, affinities, settings, visible_count, is_video
        )

    evidence = refinement.Evidence(
        peaks, temporal_prior, affinities, None if grouped is None else tracks, is_video
    )
    tracks, model, is_limited = refinement.refine_tracks(
        tracks, evidence, model, settings.workers, settings.report_frames
    )
    if leader is not None and detections.has_member_tracks:
        tracks = association.restore_member_identities(
            tracks, peaks, leader, detections.member_sizes[0]
        )
    if settings.animal_count is None:
        is_kept = (tracks != MISSING).any((1, 2)) | (np.arange(len(tracks)) == 0)
        tracks, grouped = tracks[is_kept], None if grouped is None else grouped[is_kept]
    return BodyTracks(body.joints, model, tracks, grouped, leader, is_ensemble, is_limited)


def _read_grouping(
    detections: Detections, peaks: PeakSet, model: BodyModel, settings: Settings, is_video: bool
) -> Indices:
    """Return the tracks that the input's instances form."""
    poses = initialisation.read_instances(peaks)
    if detections.grouping == "instances":
        poses = initialisation.merge_fragments(poses, peaks, model)
    animal_count = settings.animal_count or _check_animal_count(survey.count_instances(poses))
    if detections.grouping == "tracks":
        return association.read_tracks(poses, peaks, model, settings.track_slots, animal_count)
    if is_video:
        return association.associate_poses(poses, peaks, model, animal_count, is_grouped=True)
    return association.rank_poses(poses, peaks, animal_count, is_grouped=True)


def _check_animal_count(count: int) -> int:
    if count > MAX_ANIMALS:
        raise ValueError(
            f"{count} animals are in view together, over the limit of {MAX_ANIMALS}: "
            "set animals to track the best of them, or raise min_score if they are clutter"
        )
    return count


def _assemble_tracks(
    peaks: PeakSet,
    temporal_prior: Floats,
    model: BodyModel,
    affinities: AffinityModel | None,
    settings: Settings,
    visible_count: int,
    is_video: bool,
) -> Indices:
    """Return initial tracks from ungrouped `peaks`."""
    ranked = peaks.add_log_odds(temporal_prior)
    animal_count = settings.animal_count or _check_animal_count(visible_count)
    # The extra pose absorbs one untracked animal. Further ones need their own poses.
    pose_count = min(max(animal_count, visible_count - 1), animal_count + _MAX_EXTRA_ANIMALS)
    poses = initialisation.group_peaks(
        ranked, model, affinities, pose_count + 1, settings.report_frames
    )
    if is_video:
        return association.associate_poses(poses, peaks, model, animal_count, is_grouped=False)
    return association.rank_poses(poses, peaks, animal_count, is_grouped=False)
