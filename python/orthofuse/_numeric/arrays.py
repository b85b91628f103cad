"""Array type aliases and indexing helpers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]


def gather(values: NDArray[Any], index: Indices) -> NDArray[Any]:
    """Index the first axis of `values` separately for each element of the other axes.

    `index` has the shape ``values.shape[1:]``, with or without a leading axis. This is several
    times faster than `np.take_along_axis`.
    """
    size = values[0].size
    gathered: NDArray[Any] = values.take(index * size + np.arange(size).reshape(values.shape[1:]))
    return gathered


def iter_slices(count: int, max_length: int) -> Iterator[slice]:
    """Partition ``range(count)`` into consecutive slices of at most `max_length` items."""
    return (slice(start, min(start + max_length, count)) for start in range(0, count, max_length))
