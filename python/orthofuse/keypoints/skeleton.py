"""Named joints and the bones between them."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike

import numpy as np


@dataclass(frozen=True, init=False)
class Skeleton:
    """An undirected graph of named joints, which may have cycles and several components.

    Parameters
    ----------
    bones : iterable of (str, str)
        Pairs of joint names. Direction is ignored, and a repeated bone counts once.
    locations : sequence of str, optional
        The origin of each bone, such as a file and line, for error messages.

    Raises
    ------
    ValueError
        If `bones` is empty, or a bone is not two different, non-empty names.
    TypeError
        If `bones` is a path.
    """

    bones: tuple[tuple[str, str], ...]
    _locations: tuple[str, ...] = field(repr=False, compare=False)

    def __init__(
        self, bones: Iterable[Sequence[str]], locations: Sequence[str] | None = None
    ) -> None:
        if isinstance(bones, str | PathLike):
            raise TypeError(
                f"bones must be pairs of joint names, got a path: use read_skeleton({str(bones)!r})"
            )
        distinct: dict[frozenset[str], tuple[tuple[str, str], str]] = {}
        for index, bone in enumerate(bones):
            location = locations[index] if locations else f"skeleton, bone {index + 1}"
            match bone.tolist() if isinstance(bone, np.ndarray) else bone:
                case [str(parent), str(child)] if parent and child:
                    if parent == child:
                        raise ValueError(f"{location}: the bone joins {parent!r} to itself")
                    distinct.setdefault(frozenset(bone), ((parent, child), location))
                case _:
                    raise ValueError(f"{location}: a bone needs exactly two joint names")
        if not distinct:
            raise ValueError("a skeleton needs at least one bone, got 0")
        distinct_bones, distinct_locations = zip(*distinct.values(), strict=True)
        vars(self).update(bones=distinct_bones, _locations=distinct_locations)

    @property
    def joints(self) -> tuple[str, ...]:
        """The joint names, in order of first occurrence."""
        return tuple(dict.fromkeys(name for bone in self.bones for name in bone))

    def get_bone_indices(self, joints: Sequence[str] | None = None) -> list[tuple[int, int]]:
        """Return each bone as a pair of indices into `joints`.

        Parameters
        ----------
        joints : sequence of str, optional
            By default, ``self.joints``.

        Raises
        ------
        ValueError
            If a bone names a joint that is not in `joints`. The message gives its location.
        """
        joints = self.joints if joints is None else joints
        indices = {name: index for index, name in enumerate(joints)}
        for bone, location in zip(self.bones, self._locations, strict=True):
            for name in bone:
                if name not in indices:
                    suggestion = _suggest_joint(name, joints)
                    raise ValueError(f"{location}: unknown joint {name!r}; {suggestion}")
        return [(indices[parent], indices[child]) for parent, child in self.bones]


def _suggest_joint(name: str, joints: Sequence[str]) -> str:
    by_folded_name = {joint.casefold(): joint for joint in joints}
    if matches := difflib.get_close_matches(name.casefold(), by_folded_name, n=1):
        return f"did you mean {by_folded_name[matches[0]]!r}?"
    return f"the joints are {', '.join(map(repr, joints))}"
