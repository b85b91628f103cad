"""Each camera's detections, on the frames and joints that the whole recording has."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orthofuse._core import ModelHandle
from orthofuse._validation import Floats, Integers
from orthofuse.keypoints.candidates import Candidates
from orthofuse.keypoints.detections import Detections, Grouping
from orthofuse.models import Camera

# Candidates from which the typical score is estimated.
_SCORE_SAMPLE_COUNT = 20_000


class RigWarning(UserWarning):
    """The cameras' files disagree with one another, or with the calibration."""


class ViewArrays(NamedTuple):
    """The fields of a `View` in `rust/pose/src/multiview/view.rs`."""

    camera: ModelHandle
    frame_rows: NDArray[np.uint32]
    joint_indices: NDArray[np.int32]
    joints: NDArray[np.int32]
    slots: NDArray[np.int32]
    pixels: Floats
    scores: Floats
    grouping: Grouping | None
    min_score: float
    typical_score: float
    max_peak_count: int


class View(NamedTuple):
    """One camera's input, and the corrections that the rig needs."""

    source: str
    """The input's name in messages."""
    camera: Camera
    camera_name: str
    frame_numbers: Integers
    """Increasing. Named images are numbered by their index in the recording."""
    arrays: ViewArrays
    """Its `frame_rows` are those of `frame_numbers`."""
    delay: int = 0
    """The input shows the recording's frame t as its frame t + delay."""
    is_used: bool = True
    problems: tuple[str, ...] = ()

    def select_frames(self, frame_numbers: Integers) -> ViewArrays:
        """Return the arrays for those frames of the recording. The ones that it lacks are empty."""
        own_numbers = frame_numbers + self.delay
        indices = np.searchsorted(self.frame_numbers, own_numbers).clip(
            max=len(self.frame_numbers) - 1
        )
        is_present = (self.frame_numbers[indices] == own_numbers) & self.is_used
        frame_rows = self.arrays.frame_rows[indices] * is_present[:, None]
        return self.arrays._replace(camera=self.camera._core_model, frame_rows=frame_rows)

    def add_problem(self, problem: str, **corrections: Any) -> View:
        """Return the view with `problem` recorded, and the fields in `corrections` replaced."""
        return self._replace(problems=(*self.problems, problem), **corrections)


class Recording(NamedTuple):
    """The views of all cameras, and the union of their frames and joints."""

    views: list[View]
    joints: tuple[str, ...]
    frames: NDArray[Any]
    """Frame numbers, or image names."""
    frame_numbers: Integers

    @property
    def frame_interval(self) -> int:
        """The usual difference between consecutive frame numbers."""
        return (
            int(np.quantile(np.diff(self.frame_numbers), 0.5, method="lower"))
            if len(self.frames) > 1
            else 1
        )

    def sample_frames(self, count: int) -> Integers:
        """Return up to `count` frame numbers, spread over those in which two views have peaks."""
        view_counts = np.zeros(len(self.frames), np.intp)
        for view in self.views:
            starts, ends = view.select_frames(self.frame_numbers).frame_rows.T
            view_counts += ends > starts
        shared = self.frame_numbers[view_counts > 1]
        return shared[
            np.linspace(0, len(shared) - 1, min(count, len(shared))).round().astype(np.intp)
        ]

    def select_joints(self, indices: Sequence[int]) -> Recording:
        """Return the recording of only those joints."""
        # The last entry maps an ignored joint, -1, to itself.
        new_indices = np.full(len(self.joints) + 1, -1, np.int32)
        new_indices[list(indices)] = np.arange(len(indices))
        views = [
            view._replace(
                arrays=view.arrays._replace(joint_indices=new_indices[view.arrays.joint_indices])
            )
            for view in self.views
        ]
        return self._replace(views=views, joints=tuple(self.joints[index] for index in indices))


def build_recording(
    detections: Sequence[Detections],
    cameras: Sequence[Camera],
    sources: Sequence[str],
    min_score: float,
    max_peak_count: int,
) -> Recording:
    """Match the inputs' frames and joints by their labels.

    Raises
    ------
    ValueError
        If an input has no frame or no joint in common with the others.
    """
    joints = _merge_joints(detections, sources)
    frames, frame_numbers = _merge_frames(detections, sources)
    views = []
    for index, (member, camera) in enumerate(zip(detections, cameras, strict=True)):
        candidates = member.candidates
        if (candidates.frame[1:] < candidates.frame[:-1]).any():
            candidates = candidates.select_rows(np.argsort(candidates.frame, kind="stable"))
        frame_indices = np.arange(len(member) + 1, dtype=candidates.frame.dtype)
        starts = np.searchsorted(candidates.frame, frame_indices).astype(np.uint32)
        order = np.argsort(frame_numbers[index], kind="stable")
        arrays = ViewArrays(
            camera._core_model,
            np.column_stack([starts[order], starts[order + 1]]),
            np.array([joints.index(name) for name in member.joints], np.int32),
            np.ascontiguousarray(candidates.joint, np.int32),
            np.ascontiguousarray(candidates.slot, np.int32),
            np.ascontiguousarray(candidates.position),
            np.ascontiguousarray(candidates.score),
            member.grouping,
            min_score,
            _estimate_typical_score(candidates, min_score),
            max_peak_count,
        )
        name = str(index) if camera.name is None else camera.name
        view = View(sources[index], camera, name, frame_numbers[index][order], arrays)
        if not candidates.score.max(initial=-np.inf) >= min_score:
            view = view.add_problem(
                f"{view.source} has no candidate with a score of at least min_score={min_score:g}, "
                f"so camera {name!r} is not used",
                is_used=False,
            )
        views.append(view)
    return Recording(
        views, joints, frames, frames if detections[0].is_video else np.arange(len(frames))
    )


def _estimate_typical_score(candidates: Candidates, min_score: float) -> float:
    """Return the median of the scores within a factor of two of the best 1%."""
    # A prime stride visits every joint and slot.
    scores = candidates.score[:: 1 if len(candidates.score) <= _SCORE_SAMPLE_COUNT else 101]
    scores = np.sort(scores[scores >= min_score])
    if not scores.size:
        return float(candidates.score.max(initial=min_score or 1))
    confident = scores[scores >= scores[int(0.99 * (len(scores) - 1))] / 2]
    return float(confident[len(confident) // 2])


def _merge_joints(detections: Sequence[Detections], sources: Sequence[str]) -> tuple[str, ...]:
    counts = Counter(name for member in detections for name in member.joints)
    for member, source in zip(detections, sources, strict=True):
        unmatched = [name for name in member.joints if counts[name] == 1]
        if len(unmatched) == len(member.joints):
            other = next(other for other in detections if other is not member)
            raise ValueError(
                f"{source} has no joint in common with another camera: its joints are "
                f"{_list_names(member.joints)}, and another's are {_list_names(other.joints)}"
            )
        if unmatched:
            message = (
                f"only {source} has {_list_names(unmatched)}, so no other camera confirms them"
            )
            warnings.warn(message, RigWarning, stacklevel=4)
    for member, source in zip(detections, sources, strict=True):
        own_names = set(member.joints)
        if absent := [name for name in counts if counts[name] > 1 and name not in own_names]:
            message = f"{source} lacks {_list_names(absent)}, so only the other cameras place them"
            warnings.warn(message, RigWarning, stacklevel=4)
    return tuple(counts)


def _merge_frames(
    detections: Sequence[Detections], sources: Sequence[str]
) -> tuple[NDArray[Any], list[Integers]]:
    """Return the recording's frames, and the recording's number for each frame of each input."""
    for member, source in zip(detections, sources, strict=True):
        if member.is_video != detections[0].is_video:
            named, numbered = (
                (source, sources[0]) if detections[0].is_video else (sources[0], source)
            )
            raise ValueError(f"{named} has image names where {numbered} has frame numbers")
    labels = [member.frames for member in detections]
    if detections[0].is_video:
        is_equal = all(np.array_equal(own, labels[0]) for own in labels)
        frames, numbers = labels[0] if is_equal else np.unique(np.concatenate(labels)), labels
    else:
        if not set(labels[0]) & set(labels[1]):
            # Each camera's images are usually in a directory of its own.
            labels = [np.array([PureWindowsPath(name).name for name in own]) for own in labels]
        indices = {name: index for index, name in enumerate(dict.fromkeys(np.concatenate(labels)))}
        frames = np.array(list(indices))
        numbers = [np.array([indices[name] for name in own], np.int64) for own in labels]
    _check_coverage(numbers, frames, sources)
    return frames, numbers


def _check_coverage(numbers: list[Integers], frames: NDArray[Any], sources: Sequence[str]) -> None:
    is_video = frames.dtype.kind == "i"
    indices = [np.searchsorted(frames, own) if is_video else own for own in numbers]
    view_counts = np.bincount(np.concatenate(indices))

    def format_extent(own: Integers) -> str:
        return f"frames {frames[own[0]]} to {frames[own[-1]]}"

    for own, source in zip(indices, sources, strict=True):
        if not is_video and (own_counts := np.bincount(own)).max() > 1:
            raise ValueError(f"{source} has two images named {str(frames[own_counts.argmax()])!r}")
        if view_counts[own].max() == 1:
            raise ValueError(
                f"{source} has {format_extent(own)}, and no other camera has any of them"
            )
    for own, source in zip(indices, sources, strict=True):
        if is_video and (own[0], own[-1]) != (0, len(frames) - 1):
            message = (
                f"{source} has {format_extent(own)}, and the recording {frames[0]} to "
                f"{frames[-1]}. Frames are matched by number"
            )
            warnings.warn(message, RigWarning, stacklevel=5)


def _list_names(names: Sequence[str], max_count: int = 5) -> str:
    return ", ".join(map(repr, names[:max_count])) + ", ..." * (len(names) > max_count)
