"""Flat storage of candidates, whose size does not depend on the most crowded frame."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Indices, Mask

# Frames x joints x candidates, including padding: 12 GB of float64 (x, y, score).
MAX_PADDED_CANDIDATES = 500_000_000


class Candidates(NamedTuple):
    """One row per candidate, with no padding.

    Attributes
    ----------
    frame, joint, slot : ndarray of int, shape (rows,)
        The candidate's indices along the frame, joint and K axes.
    position : ndarray, shape (rows, 2 or 3)
    score : ndarray, shape (rows,)
        Positive.
    is_unscored : ndarray of bool, shape (rows,)
        Whether the input had a position with no score, as for a proofread point.
    """

    frame: NDArray[np.integer[Any]]
    joint: NDArray[np.integer[Any]]
    slot: NDArray[np.integer[Any]]
    position: NDArray[np.float64]
    score: NDArray[np.float64]
    is_unscored: Mask

    def select_rows(self, rows: Indices | Mask) -> Self:
        """Return the candidates at `rows`."""
        columns: list[Any] = [column[rows] for column in self]
        return type(self)(*columns)


def rank_within_groups(keys: NDArray[np.integer[Any]], order: Indices | None = None) -> Indices:
    """Number the rows of each key from 0.

    `order` must sort `keys`, and sets the sequence within a key. The default is the row order.
    """
    order = np.argsort(keys, kind="stable") if order is None else order
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    ranks = np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))
    return ranks


def allocate_candidates(
    frame_count: int, joint_count: int, candidate_count: int, value_count: int = 3
) -> NDArray[np.float64]:
    """Return NaN of shape (frame_count, joint_count, candidate_count, value_count).

    Raises
    ------
    ValueError
        If the product of the first three counts exceeds `MAX_PADDED_CANDIDATES`.
    """
    if frame_count * joint_count * candidate_count > MAX_PADDED_CANDIDATES:
        raise ValueError(
            f"{frame_count} frames x {joint_count} joints x {candidate_count} candidates is over "
            f"the limit of {MAX_PADDED_CANDIDATES:,}: keep fewer candidates, or split the recording"
        )
    return np.full((frame_count, joint_count, candidate_count, value_count), np.nan)
