"""`triangulate_poses`: argument validation, and the calls of the rig check and the Rust stages."""

import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from orthofuse._core import MultiviewModel
from orthofuse.keypoints.detections import Detections
from orthofuse.keypoints.skeleton import Skeleton
from orthofuse.models import Camera
from orthofuse.pose.api import MAX_JOINTS, check_arguments, resolve_mirrored_pairs
from orthofuse.pose.multiview.result import CameraReport, Poses3D
from orthofuse.pose.multiview.rig import RigChecker
from orthofuse.pose.multiview.views import Recording, RigWarning, build_recording
from orthofuse.pose.pipeline import MAX_ANIMALS
from orthofuse.pose.stages.survey import find_animal_tracks

# Input limit, as in `rust/pose/src/multiview/frame.rs`.
MAX_CAMERAS = 32
# Input limit in frames. Each block of frames is solved with this much context.
MAX_GAP = 1000
# The noise and the body are learnt from a quarter of the frames, within this range.
_SAMPLE_FRAME_RANGE = (72, 600)
# Peaks that a joint keeps in one image, beyond two per animal.
_SURPLUS_PEAK_COUNT = 20


def triangulate_poses(
    detections: Sequence[Detections],
    cameras: Sequence[Camera],
    skeleton: Skeleton | Iterable[Sequence[str]] | None = None,
    *,
    animals: int | None = None,
    min_score: float = 0.05,
    mirrored: Iterable[Sequence[str]] | None = None,
    continuity: bool = True,
    smooth: bool = True,
    max_gap: int = 10,
    check_rig: bool = True,
    sources: Sequence[str] | None = None,
    workers: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Poses3D:
    """Choose peaks across cameras, assemble them into animals in 3-D, and track those.

    The noise of each camera, the animals' shape and their speed are estimated from the recording.

    Parameters
    ----------
    detections : sequence of Detections
        One per camera, in pixels. Frames are matched by number or image name, and joints by name.
    cameras : sequence of Camera
        From 2 to 32, in the order of `detections`. Their translations set the unit of length.
    skeleton : Skeleton, or pairs of joint names, optional
        By default, that of `detections`. Bones are inferred for the joints that it leaves
        unconnected.
    animals : int, optional
        The maximum number of animals to track. By default, the most that are in view together, or
        the input's number of tracks if all cameras have the same named ones.
    min_score : float
        Candidates with lower scores are never chosen.
    mirrored : pairs of joint names, optional
        As for `fuse_poses`. A joint may take a peak that its mirrored joint does not fit.
    continuity : bool
        False treats the frames as unrelated images. So are frames that have names, or in which
        consecutive poses are no more alike than arbitrary ones.
    smooth : bool
        False leaves each triangulated joint at the fit to its own peaks, without its bones and the
        neighbouring frames.
    max_gap : int
        A joint that no camera sees for up to this many frames is interpolated. 0 fills no gaps.
    check_rig : bool
        False takes the order, timing and calibration of the cameras as given.
    sources : sequence of str, optional
        The names of `detections` in messages, such as their files.
    workers : int, optional
        The maximum number of threads. By default, one per core. It does not change the result.
    progress : callable, optional
        Called periodically with a count. The counts add up to the number of frames.

    Returns
    -------
    Poses3D

    Warns
    -----
    RigWarning
        If files are swapped or a camera is late, which is corrected; if a camera is miscalibrated
        or has no candidates, which is then not used; or if the inputs differ in length or joints.

    Raises
    ------
    ValueError
        If an option is out of range, the skeleton names an unknown joint, an input has no frame or
        joint in common with the others, or no two cameras agree on a pose.
    TypeError
        If an item of `detections` or `cameras` has another type.
    """
    sources = _check_inputs(detections, cameras, sources, animals, min_score)
    if not 0 <= operator.index(max_gap) <= MAX_GAP:
        raise ValueError(f"max_gap must be from 0 to {MAX_GAP} frames, got {max_gap}")
    animals = animals or _count_individuals(detections)
    max_peak_count = 2 * (animals or MAX_ANIMALS // 2) + _SURPLUS_PEAK_COUNT
    recording = build_recording(detections, cameras, sources, min_score, max_peak_count)
    joints = recording.joints
    if len(joints) > MAX_JOINTS:
        raise ValueError(f"detections must have at most {MAX_JOINTS} joints, got {len(joints)}")
    if skeleton is None:
        skeleton = next((member.skeleton for member in detections if member.skeleton), None)
    elif not isinstance(skeleton, Skeleton):
        skeleton = Skeleton(skeleton)
    solver = _Solver(
        bones=skeleton.get_bone_indices(joints) if skeleton else [],
        mirrored=resolve_mirrored_pairs(mirrored, joints).tolist(),
        is_video=continuity and detections[0].is_video,
        smooth=bool(smooth),
        max_gap=max_gap,
        workers=workers,
    )

    unique_names = {name for member in detections for name in member.unique_joints}
    unique = [index for index, name in enumerate(joints) if name in unique_names]
    body = [index for index in range(len(joints)) if index not in unique]
    body, unique = (body, unique) if body else (unique, [])
    model = _fit_rig(
        recording, partial(solver.fit_model, recording, body, animals), check_rig, workers
    )
    fields, bone_lengths = solver.triangulate(recording, body, model, progress)
    if unique:
        initial_std = float(np.median(model.camera_stds))
        unique_model = solver.fit_model(recording, unique, 1, initial_std)
        extra = unique_model and solver.triangulate(recording, unique, unique_model, None)[0]
        fields = _insert_unique_joints(fields, extra, body, unique)
    reports = [
        CameraReport(
            view.camera_name,
            view.source,
            view.camera,
            view.delay,
            view.is_used,
            std if view.is_used else np.nan,
            view.problems,
        )
        for view, std in zip(recording.views, model.camera_stds, strict=True)
    ]
    return Poses3D(
        **fields,
        joints=joints,
        frames=recording.frames,
        individuals=_name_animals(detections, fields["choice"]),
        bone_lengths=bone_lengths,
        cameras=tuple(reports),
    )


def _check_inputs(
    detections: Sequence[Detections],
    cameras: Sequence[Camera],
    sources: Sequence[str] | None,
    animals: int | None,
    min_score: float,
) -> Sequence[str]:
    """Return the name of each input."""
    if isinstance(detections, Detections | str) or isinstance(cameras, Camera | str):
        raise TypeError(
            "detections and cameras must be sequences with an item per camera: "
            "use read_detections for each file, and read_calibration"
        )
    if len(detections) != len(cameras):
        raise ValueError(
            f"detections must have one item per camera, got {len(detections)} for {len(cameras)}"
        )
    if not 2 <= len(cameras) <= MAX_CAMERAS:
        raise ValueError(f"cameras must have from 2 to {MAX_CAMERAS} items, got {len(cameras)}")
    sources = [f"detections[{i}]" for i in range(len(cameras))] if sources is None else sources
    if len(sources) != len(cameras):
        raise ValueError(f"sources must have {len(cameras)} names, got {len(sources)}")
    for member, camera, source in zip(detections, cameras, sources, strict=True):
        if not isinstance(camera, Camera):
            raise TypeError(f"cameras must hold models.Camera, got {type(camera).__name__}")
        if not isinstance(member, Detections):
            raise TypeError(f"{source} must be Detections, got {type(member).__name__}")
        if member.candidates.position.shape[1] != 2:
            raise ValueError(f"{source} must hold pixels, but its positions are 3-D")
        if not len(member):
            raise ValueError(f"{source} has no frames")
    # A camera may see nothing, so only the best one must pass.
    best = max(detections, key=lambda member: member.candidates.score.max(initial=0))
    check_arguments(best, animals, min_score, None)
    return sources


def _count_individuals(detections: Sequence[Detections]) -> int | None:
    """Return the number of individuals if all inputs name the same ones, and none is a fragment."""
    first, names = detections[0], set(detections[0].individuals or ())
    if not 0 < len(names) <= MAX_ANIMALS or any(
        set(d.individuals or ()) != names for d in detections
    ):
        return None
    has_tracks = first.grouping == "tracks" and first.candidates.score.size
    return None if has_tracks and len(find_animal_tracks(first)) < len(names) else len(names)


def _fit_rig(
    recording: Recording,
    fit_model: Callable[[float], MultiviewModel | None],
    check_rig: bool,
    workers: int | None,
) -> MultiviewModel:
    """Correct the views of `recording` in place, warn of what was wrong, and return their model."""
    checker = RigChecker(recording, workers)
    if check_rig:
        checker.correct_views()
    model = fit_model(checker.agreement.typical_error)
    while check_rig and model and checker.check_held_out_errors(model.held_out_errors):
        model = fit_model(checker.agreement.typical_error)
    messages = [problem for view in recording.views for problem in view.problems]
    if check_rig and (
        message := checker.describe_disagreement(model.held_out_errors if model else [])
    ):
        messages.append(message)
    if model is None:
        sources = ", ".join(view.source for view in recording.views)
        raise ValueError("; ".join([f"found no joint that two of {sources} agree on", *messages]))
    for message in messages:
        warnings.warn(message, RigWarning, stacklevel=3)
    return model


@dataclass(frozen=True)
class _Solver:
    """Runs the Rust stages on some of a recording's joints."""

    bones: Sequence[Sequence[int]]
    mirrored: Sequence[Sequence[int]]
    is_video: bool
    smooth: bool
    max_gap: int
    workers: int | None

    def fit_model(
        self, recording: Recording, joints: list[int], animals: int | None, initial_std: float
    ) -> MultiviewModel | None:
        recording = recording.select_joints(joints)
        frames = recording.sample_frames(
            int(np.clip(len(recording.frames) // 4, *_SAMPLE_FRAME_RANGE))
        )
        bones, mirrored = (
            [[joints.index(joint) for joint in pair] for pair in pairs if set(pair) <= set(joints)]
            for pairs in (self.bones, self.mirrored)
        )
        views = [view.select_frames(frames) for view in recording.views]
        limits = None, None, None, self.workers
        return MultiviewModel.fit(
            views, len(joints), (bones, mirrored, animals), initial_std, limits
        )

    def triangulate(
        self,
        recording: Recording,
        joints: list[int],
        model: MultiviewModel,
        progress: Callable[[int], object] | None,
    ) -> tuple[dict[str, Any], dict[tuple[str, str], float]]:
        """Return the arrays of `Poses3D` by name, and the bone lengths."""
        recording = recording.select_joints(joints)
        frame_count, reported_count = len(recording.frames), 0

        def report_frames(stage: int, count: int) -> None:
            """Each of the two stages is half of the progress."""
            nonlocal reported_count
            step = (stage * frame_count + count) // 2 - reported_count
            reported_count += step
            if progress:
                progress(step)

        views = [view.select_frames(recording.frame_numbers) for view in recording.views]
        times = recording.frame_numbers / recording.frame_interval if self.is_video else np.empty(0)
        fields = model.triangulate(
            views,
            (times, self.max_gap, self.smooth),
            (None, None, None, self.workers),
            [partial(report_frames, stage) for stage in range(2)],
        )
        report_frames(1, frame_count)
        names = recording.joints
        return fields, {
            (names[first], names[second]): length for first, second, length in model.bones
        }


def _insert_unique_joints(
    fields: dict[str, Any], unique_fields: dict[str, Any] | None, body: list[int], unique: list[int]
) -> dict[str, Any]:
    """Return the arrays of all joints. Those of `unique_fields` go with the first animal."""
    merged = dict(fields)
    for name, values in fields.items():
        if isinstance(values, np.ndarray):
            shape = (*values.shape[:2], len(body) + len(unique), *values.shape[3:])
            missing_value = {"f": np.nan, "i": -1}.get(values.dtype.kind, 0)
            merged[name] = np.full(shape, missing_value, values.dtype)
            merged[name][:, :, body] = values
            if unique_fields:
                merged[name][:, :1, unique] = unique_fields[name]
    return merged


def _name_animals(detections: Sequence[Detections], choice: Any) -> list[str]:
    """Return the first tracked camera's names, if each animal mostly has that track's peaks."""
    animal_count = choice.shape[1]
    camera = next((i for i, member in enumerate(detections) if member.grouping == "tracks"), 0)
    names = detections[camera].individuals or ()
    if len(names) >= animal_count:
        slots = choice[..., camera]
        own_counts = (slots == np.arange(animal_count)[:, None]).sum((0, 2))
        if (2 * own_counts >= (slots >= 0).sum((0, 2))).all():
            return list(names[:animal_count])
    return [f"individual_{index}" for index in range(animal_count)]
