"""The pairing of left and right joints by name."""

import re
from collections.abc import Sequence
from itertools import combinations

# "left" and "right" in any case, or a lone L or R: wingL, l_paw, FL, LHip, legR2.
_SIDE_PATTERN = re.compile(r"(?i:left|right)|[LR](?![a-z])|(?<![A-Za-z])[LRlr]|[lr](?![A-Za-z])")
_OPPOSITE_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def find_mirrored_joints(joints: Sequence[str]) -> list[tuple[int, int]]:
    """Return the pairs of joints whose names differ only in their side."""
    opposites = [
        {
            f"{name[: side.start()]}{_OPPOSITE_SIDE[side[0].lower()]}{name[side.end() :]}".lower()
            for side in _SIDE_PATTERN.finditer(name)
        }
        for name in joints
    ]
    return [
        (one, other)
        for one, other in combinations(range(len(joints)), 2)
        if joints[other].lower() in opposites[one]
    ]
