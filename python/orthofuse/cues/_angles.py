"""Periodic components of a state or a reading. An infinite period means that one does not wrap."""

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import convert_to_array, convert_to_vector


def convert_to_period(period: ArrayLike, size: int) -> Array:
    """Return the period of each of `size` components, from one for each or one for all."""
    values = convert_to_array(period, "period")
    values = convert_to_vector(values if values.ndim else np.full(size, values), "period", size)
    if not (values > 0).all():
        raise ValueError(f"period must be positive, got {period!r}")
    return values.copy()


def infer_period(matrix: Array, state_period: Array) -> Array | None:
    """Return the period of ``matrix @ state``, or None if no row observes exactly one angle.

    `matrix` may be a stack of matrices.
    """
    magnitudes = np.abs(matrix)
    is_selection = np.count_nonzero(matrix, axis=-1) == 1
    scales = np.where(is_selection, magnitudes.max(axis=-1), np.inf)
    period: Array = scales * state_period[magnitudes.argmax(axis=-1)]
    return period if np.isfinite(period).any() else None
