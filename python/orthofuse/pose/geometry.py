"""Operations on positions, which have a leading coordinate axis of length 2 or 3.

With that axis first, NumPy's inner loops run over frames and joints. NaN marks a missing position.
"""

import numpy as np

from orthofuse._numeric.arrays import Floats, Mask

type Positions = Floats


def measure_squared_distance(first: Positions, second: Positions) -> Floats:
    """Return squared distances. The axes after the coordinate axis are broadcast."""
    total: Floats = np.square(first[0] - second[0])
    for axis in range(1, len(first)):
        total += np.square(first[axis] - second[axis])
    return total


def measure_distance(first: Positions, second: Positions) -> Floats:
    """Return distances. The axes after the coordinate axis are broadcast."""
    return np.sqrt(measure_squared_distance(first, second))


def measure_length(vectors: Positions) -> Floats:
    """Return the Euclidean norms of `vectors`."""
    return np.sqrt(np.square(vectors).sum(0))


def find_visible(positions: Positions) -> Mask:
    """Return where `positions` is not missing, without the coordinate axis."""
    return ~np.isnan(positions[0, ...])


def find_adjacent_detections(is_visible: Mask) -> tuple[Floats, Floats]:
    """Return the last and the next visible frame of each (frame, joint), or -inf and inf."""
    frames = np.arange(len(is_visible), dtype=np.float32)[:, None]
    previous = np.maximum.accumulate(np.where(is_visible, frames, -np.inf))
    following = np.minimum.accumulate(np.where(is_visible, frames, np.inf)[::-1])[::-1]
    return previous, following
