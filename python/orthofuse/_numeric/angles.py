"""Periodic values. An infinite period means that a value does not wrap."""

import numpy as np

from orthofuse._validation import Floats


def wrap_angles(values: Floats, period: Floats) -> Floats:
    """Return `values`, with each periodic one within half a period of 0."""
    wrapped: Floats = values - np.round(values / period) * np.where(np.isinf(period), 0.0, period)
    return wrapped
