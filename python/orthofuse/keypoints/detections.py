"""Scored candidate positions of each joint in each frame."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse._numeric.arrays import Indices
from orthofuse.keypoints.candidates import Candidates, allocate_candidates, rank_within_groups
from orthofuse.keypoints.ensemble import check_agreement, match_tracks
from orthofuse.keypoints.skeleton import Skeleton

# Output files have a row for every number up to the last, so a timestamp must be rejected.
MAX_FRAME = 100_000_000
# In pixels. Squared distances must be finite in float32.
MAX_COORDINATE = 1e9
# Members with more tracks hold fragments, which do not correspond. Matching is quadratic in them.
_MAX_MATCHED_TRACKS = 100

type Grouping = Literal["instances", "tracks"]


class Annotations(TypedDict, total=False):
    """What a source states about its candidates. See `Detections`."""

    grouping: Grouping | None
    individuals: Sequence[str] | None
    unique_joints: Sequence[str]
    affinities: ArrayLike | None
    limbs: ArrayLike | None
    skeleton: Skeleton | None


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Detections:
    """A pose network's candidates for a whole recording.

    Parameters
    ----------
    xy : array_like, shape (frames, joints, K, 2 or 3)
        Positions in pixels, padded with NaN where a joint has fewer than K candidates.
    scores : array_like, shape (frames, joints, K)
        The network's confidence, about 0 to 1. A score that is NaN or not positive marks padding.
    joints : sequence of str
        The joint names.
    frames : array_like, shape (frames,), optional
        Increasing frame numbers (by default 0, 1, ...), or the names of unrelated images.
    grouping : {"instances", "tracks"}, optional
        ``"instances"``: candidate k of every joint belongs to one individual in that frame.
        ``"tracks"``: k is also the same individual in all frames. By default, k has no meaning.
    individuals : sequence of str, optional
        The names of the K tracks. Requires ``grouping="tracks"``.
    unique_joints : sequence of str, optional
        Joints that belong to no individual, such as DeepLabCut's unique body parts.
    affinities : array_like, shape (frames, limbs, K, K), optional
        How well candidate a of a limb's first joint connects to candidate b of its second.
        Higher is better, 0 is no connection, and NaN is unknown.
    limbs : array_like of int, shape (limbs, 2), optional
        The joint indices of the limbs of `affinities`.
    skeleton : Skeleton, optional
        The default skeleton of `fuse_poses`.

    Attributes
    ----------
    candidates : Candidates
        The stored form. `xy` and `scores` are read-only arrays, padded on first use.
    shape : (frames, joints, K)
    member_sizes : tuple of int
        The K of each network that `from_ensemble` concatenated, or ``(K,)``.
    has_member_tracks : bool
        Whether candidate k of every such network is the same individual.

    Raises
    ------
    ValueError
        If the shapes differ, a value is out of range, or a name is empty, repeated or unknown.
    """

    candidates: Candidates
    shape: tuple[int, int, int]
    joints: tuple[str, ...]
    frames: NDArray[Any]
    grouping: Grouping | None
    individuals: tuple[str, ...] | None
    unique_joints: tuple[str, ...]
    affinities: NDArray[np.float32] | None
    limbs: Indices | None
    skeleton: Skeleton | None
    member_sizes: tuple[int, ...]
    has_member_tracks: bool

    def __init__(
        self,
        xy: ArrayLike,
        scores: ArrayLike,
        joints: Sequence[str],
        frames: ArrayLike | None = None,
        **annotations: Unpack[Annotations],
    ) -> None:
        xy, scores = np.asarray(xy, np.float64), np.asarray(scores, np.float64)
        if xy.ndim != 4 or xy.shape[3] not in (2, 3):
            raise ValueError(f"xy must have shape (frames, joints, K, 2 or 3), got {xy.shape}")
        if scores.shape != xy.shape[:3]:
            raise ValueError(f"scores must have shape {xy.shape[:3]}, got {scores.shape}")
        is_scored = ~np.isnan(scores)
        frame, joint, slot = (index.astype(np.int32) for index in np.nonzero(is_scored))
        is_unscored = np.zeros(len(frame), bool)
        candidates = Candidates(frame, joint, slot, xy[is_scored], scores[is_scored], is_unscored)
        self._initialise(candidates, xy.shape[:3], joints, frames, **annotations)
        if self.affinities is not None and self.affinities.shape[2] != self.shape[2]:
            raise ValueError(
                f"affinities must have K={self.shape[2]} as xy does, got {self.affinities.shape}"
            )

    def _initialise(
        self,
        candidates: Candidates,
        shape: tuple[int, ...],
        joints: Sequence[str],
        frames: ArrayLike | None,
        *,
        grouping: Grouping | None = None,
        individuals: Sequence[str] | None = None,
        unique_joints: Sequence[str] = (),
        affinities: ArrayLike | None = None,
        limbs: ArrayLike | None = None,
        skeleton: Skeleton | None = None,
    ) -> None:
        joints, frames = _check_names("joint", joints, shape[1]), _check_frames(frames, shape[0])
        if grouping not in (None, "instances", "tracks"):
            raise ValueError(f"grouping must be 'instances', 'tracks' or None, got {grouping!r}")
        if individuals is not None:
            if grouping != "tracks":
                raise ValueError(f"individuals requires grouping='tracks', got {grouping!r}")
            individuals = _check_names("individual", individuals, shape[2])
        if unknown := [name for name in unique_joints if name not in joints]:
            raise ValueError(f"unique_joints must be among joints, got {unknown[0]!r}")
        affinities, limbs = _check_affinities(affinities, limbs, shape)
        vars(self).update(
            candidates=_drop_padding(candidates, joints, frames),
            shape=shape,
            joints=joints,
            frames=frames,
            grouping=grouping,
            individuals=individuals,
            unique_joints=tuple(unique_joints),
            affinities=affinities,
            limbs=limbs,
            skeleton=skeleton,
            member_sizes=shape[2:],
            has_member_tracks=False,
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return "<Detections: {} frames, {} joints, up to {} each>".format(*self.shape)

    @cached_property
    def xy(self) -> NDArray[np.float64]:
        """The positions, of shape (frames, joints, K, 2 or 3), padded with NaN."""
        return self._pad_values(self.candidates.position)

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        """The scores, of shape (frames, joints, K), padded with NaN."""
        return self._pad_values(self.candidates.score[:, None])[..., 0]

    def _pad_values(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        padded = allocate_candidates(*self.shape, values.shape[1])
        padded[self.candidates[:3]] = values
        padded.flags.writeable = False
        return padded

    @property
    def is_video(self) -> bool:
        """Whether the frames are numbered, as opposed to named images."""
        return self.frames.dtype.kind == "i"

    @classmethod
    def from_rows(
        cls,
        frame_indices: NDArray[np.integer[Any]],
        joint_indices: NDArray[np.integer[Any]],
        rows: NDArray[np.floating[Any]],
        joints: Sequence[str],
        frames: ArrayLike,
        slots: NDArray[np.integer[Any]] | None = None,
        **annotations: Unpack[Annotations],
    ) -> Self:
        """Build detections from one row per candidate, in memory linear in the rows.

        Parameters
        ----------
        frame_indices, joint_indices : ndarray of int, shape (rows,)
            Each row's index into `frames` and into `joints`.
        rows : ndarray, shape (rows, 3 or 4)
            The coordinates in pixels, then the score. A row with a NaN coordinate is padding. A
            position with a NaN score is a proofread point: it gets the highest score, at least 1,
            and `fuse_poses` keeps it.
        joints, frames
            As for `Detections`.
        slots : ndarray of int, shape (rows,), optional
            Each row's index along K: its instance or track, if there is a `grouping`. Distinct
            within a frame and joint. By default, the order of the rows.
        **annotations
            As for `Detections`, except that `affinities` may cover only the first candidates.

        Raises
        ------
        ValueError
            As for `Detections`.
        """
        if slots is None:
            slots = rank_within_groups(frame_indices.astype(np.intp) * len(joints) + joint_indices)
        is_unscored = np.isnan(rows[:, -1])
        scores = np.where(is_unscored, np.fmax.reduce(rows[:, -1], initial=1), rows[:, -1])
        frame, joint, slot = (i.astype(np.int32) for i in (frame_indices, joint_indices, slots))
        candidates = Candidates(frame, joint, slot, rows[:, :-1].astype(float), scores, is_unscored)
        slot_count = max(int(slots.max(initial=0)) + 1, len(annotations.get("individuals") or ()))
        shape = (np.size(frames), len(joints), slot_count)
        detections = cls.__new__(cls)
        detections._initialise(candidates, shape, joints, frames, **annotations)
        return detections

    @classmethod
    def from_ensemble(cls, members: Sequence[Self], names: Sequence[str] | None = None) -> Self:
        """Concatenate several networks' candidates for one recording along K.

        The result has no `grouping`. If all members have equally many tracks, each member's are put
        in the order of the first's by their positions, and the first's `individuals` are kept.

        Parameters
        ----------
        members : sequence of Detections
            Their joints and frames are matched by label.
        names : sequence of str, optional
            The members' names in error messages.

        Raises
        ------
        ValueError
            If `members` is empty, or the members differ in their joints, their frames or most of
            their positions, as different cameras do.
        """
        if not members:
            raise ValueError("members must hold at least one Detections, got 0")
        first, *others = members
        if not others:
            return first
        names = names or [f"member {index + 1}" for index in range(len(members))]
        parts, slot_count = [first.candidates], first.shape[2]
        has_tracks = slot_count <= _MAX_MATCHED_TRACKS and all(
            member.grouping == "tracks" and member.shape[2] == slot_count for member in members
        )
        for member, name in zip(others, names[1:], strict=True):
            description = f"{name} and {names[0]}"
            frames = _match_labels(member.frames, first.frames, "frame", description)
            joints = _match_labels(member.joints, first.joints, "joint", description)
            part = member.candidates
            part = part._replace(frame=frames[part.frame], joint=joints[part.joint])
            sizes = part.position.shape[1], parts[0].position.shape[1]
            if sizes[0] != sizes[1]:
                raise ValueError(
                    f"{description} cannot be an ensemble: "
                    f"their positions are {sizes[0]}-D and {sizes[1]}-D"
                )
            check_agreement(parts[0], part, len(joints), description)
            slot = match_tracks(parts[0], part, first.shape)[part.slot] if has_tracks else part.slot
            parts.append(part._replace(slot=slot + slot_count))
            slot_count += member.shape[2]
        detections = cls.__new__(cls)
        detections._initialise(
            Candidates(*map(np.concatenate, zip(*parts, strict=True))),
            (*first.shape[:2], slot_count),
            first.joints,
            first.frames,
            unique_joints=first.unique_joints,
            skeleton=first.skeleton,
        )
        vars(detections).update(
            member_sizes=tuple(member.shape[2] for member in members),
            has_member_tracks=has_tracks,
            individuals=first.individuals if has_tracks else None,
        )
        return detections


def _match_labels(labels: ArrayLike, reference: ArrayLike, axis: str, description: str) -> Indices:
    """Return the index in `reference` of each of `labels`, which must be the same set."""
    labels, reference = np.asarray(labels, str), np.asarray(reference, str)
    if (unmatched := np.setxor1d(labels, reference)).size:
        raise ValueError(
            f"{description} are not of one recording: "
            f"only one of them has {axis} {str(unmatched[0])!r}"
        )
    return np.argsort(reference)[np.argsort(np.argsort(labels))]


def _drop_padding(
    candidates: Candidates, joints: Sequence[str], frames: NDArray[Any]
) -> Candidates:
    """Check the range of the values, and keep the rows with a position and a positive score."""
    is_out_of_range, is_valid = np.isinf(candidates.score), candidates.score > 0
    for coordinate in candidates.position.T:
        is_out_of_range |= np.abs(coordinate) > MAX_COORDINATE
        is_valid &= ~np.isnan(coordinate)
    if is_out_of_range.any():
        frame, joint, _, position, score, _ = (c[is_out_of_range.argmax()] for c in candidates)
        raise ValueError(
            f"frame {frames[frame]}, joint {joints[joint]!r}: xy must be within "
            f"±{MAX_COORDINATE:g} and scores finite, got {position} and {score}"
        )
    return candidates if is_valid.all() else candidates.select_rows(is_valid)


def _check_affinities(
    affinities: ArrayLike | None, limbs: ArrayLike | None, shape: tuple[int, ...]
) -> tuple[NDArray[np.float32] | None, Indices | None]:
    if affinities is None and limbs is None:
        return None, None
    if affinities is None or limbs is None:
        raise ValueError("affinities and limbs must be given together, got only one of them")
    affinities, limbs = np.array(affinities, np.float32), np.array(limbs)
    if limbs.dtype.kind not in "iu" or limbs.shape[1:] != (2,):
        raise ValueError(
            f"limbs must be integers of shape (limbs, 2), got {limbs.dtype} of shape {limbs.shape}"
        )
    is_invalid = ((limbs < 0) | (limbs >= shape[1])).any(1) | (limbs[:, 0] == limbs[:, 1])
    if is_invalid.any():
        raise ValueError(
            f"limbs must be pairs of different joint indices below {shape[1]}, "
            f"got {limbs[is_invalid][0].tolist()}"
        )
    if affinities.shape != (shape[0], len(limbs), *affinities.shape[-1:] * 2):
        raise ValueError(
            f"affinities must have shape {(shape[0], len(limbs), shape[2], shape[2])}, "
            f"got {affinities.shape}"
        )
    if np.isinf(affinities).any():
        raise ValueError("affinities must be finite or NaN, got infinity")
    return affinities, limbs.astype(np.intp)


def _check_names(kind: str, names: Sequence[str], count: int) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{kind}s must be a sequence of names, none empty, got {names!r:.80}")
    if len(names) != count:
        raise ValueError(f"{kind}s must have {count} names to match xy, got {len(names)}")
    if repeated := [name for name, occurrences in Counter(names).items() if occurrences > 1]:
        raise ValueError(f"two {kind}s are named {repeated[0]!r}")
    return tuple(map(str, names))


def _check_frames(frames: ArrayLike | None, frame_count: int) -> NDArray[Any]:
    labels = np.arange(frame_count) if frames is None else np.array(frames)
    if labels.shape != (frame_count,):
        raise ValueError(f"frames must have shape ({frame_count},), got {labels.shape}")
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "UO":
        return labels.astype(str)
    if labels.dtype.kind not in "iu" or (np.diff(labels.astype(np.int64), prepend=-1) <= 0).any():
        raise ValueError(
            f"frames must be increasing non-negative integers or image names, got {labels}"
        )
    if frame_count and labels[-1] > MAX_FRAME:
        raise ValueError(f"frame {labels[-1]} is over the limit of {MAX_FRAME:,}")
    return labels.astype(np.int64)
