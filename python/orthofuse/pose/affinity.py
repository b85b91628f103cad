"""The limb affinities that a bottom-up network outputs."""

from typing import NamedTuple, Self

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices

# Frames from which the typical affinity is estimated.
_SAMPLE_FRAMES = 1000


class AffinityModel(NamedTuple):
    """The (frames, limbs, K, K) affinities of a recording, matched to a body's bones."""

    values: Floats
    typical: float
    limbs: list[tuple[int, bool] | None]
    """Each bone's limb, and whether the limb's first joint is the bone's second."""

    @classmethod
    def from_limbs(cls, values: Floats, limbs: Indices, bones: Indices) -> Self | None:
        """Match `bones` to `limbs`. Return None if no bone has a positive affinity."""
        lookup = {(b, a): (limb, True) for limb, (a, b) in enumerate(limbs.tolist())}
        lookup |= {(a, b): (limb, False) for limb, (a, b) in enumerate(limbs.tolist())}
        matches = [lookup.get((a, b)) for a, b in bones.tolist()]
        used_limbs = [match[0] for match in matches if match]
        sample = values[:: len(values) // _SAMPLE_FRAMES + 1, used_limbs]
        best = np.fmax.reduce(sample, (2, 3), initial=0)
        if not best.any():
            return None
        return cls(values, float(np.median(best[best > 0])), matches)
