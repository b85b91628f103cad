"""Candidates in the padded layout that the stages use."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orthofuse import _core
from orthofuse._numeric.arrays import Floats, Indices, Mask, gather
from orthofuse.pose.geometry import Positions

# The peak index of a joint that has no peak.
MISSING = -1
# Log odds, in nats, of a peak with the median top score. This removes the scale of the scores.
TYPICAL_LOG_ODDS = _core.TYPICAL_LOG_ODDS
# A confident peak has at least half of the median top score. In nats.
CONFIDENT_LOG_ODDS = _core.CONFIDENT_LOG_ODDS
CONFIDENCE_MARGIN = TYPICAL_LOG_ODDS - CONFIDENT_LOG_ODDS
# Cap in nats on the log odds that a score can give.
MAX_SCORE_LOG_ODDS = 7.0
# Log odds, in nats, of a proofread point. They exceed the sum of its costs in any plausible pose.
PROOFREAD_LOG_ODDS = 200.0


class PeakSet(NamedTuple):
    """Each joint's peaks in each frame.

    Attributes
    ----------
    position : ndarray, shape (coordinates, peaks, frames, joints)
        NaN for padding.
    log_odds : ndarray, shape (peaks, frames, joints)
        Of the joint being at the peak against its being missing. -inf for padding.
    slot : ndarray, shape (peaks, frames, joints)
        The index along the K axis of the `Detections`.
    """

    position: Positions
    log_odds: Floats
    slot: NDArray[Any]

    def select_frames(self, frames: slice | Indices) -> Self:
        """Return the peaks of `frames`."""
        if isinstance(frames, slice):
            return type(self)(*(values[..., frames, :] for values in self))
        if np.array_equal(frames, np.arange(self.slot.shape[1])):
            return self
        return type(self)(*(values.take(frames, -2) for values in self))

    def select_joints(self, joints: Indices) -> Self:
        """Return the peaks of `joints`, which must be in ascending order."""
        if len(joints) == self.slot.shape[2]:
            return self
        return type(self)(*(values.take(joints, -1) for values in self))

    def add_log_odds(self, log_odds: Floats | float) -> Self:
        """Add to the log odds. NaN excludes a peak."""
        return self._replace(log_odds=np.fmax(self.log_odds + log_odds, -np.inf))

    def remove_peaks(self, is_removed: Mask) -> Self:
        """Turn the peaks where `is_removed` into padding."""
        return self._replace(
            position=np.where(is_removed, np.nan, self.position),
            log_odds=np.where(is_removed, -np.inf, self.log_odds),
        )

    def rank_peaks(self, count: int) -> Indices:
        """Return the indices of each joint's `count` best peaks by log odds."""
        return np.argsort(-self.log_odds, axis=0, kind="stable")[:count]

    def select_peaks(self, order: Indices) -> Self:
        """Return the peaks at the (count, frames, joints) indices `order`."""
        position = np.array([gather(values, order) for values in self.position])
        return type(self)(position, gather(self.log_odds, order), gather(self.slot, order))

    def get_positions(self, choice: Indices, frames: Indices | slice = slice(None)) -> Positions:
        """Return the positions of the (..., `frames`, joints) peak indices `choice`, or NaN."""
        cells = np.arange(self.slot[0].size).reshape(self.slot.shape[1:])
        coordinates = self.position.reshape(len(self.position), -1)
        return np.where(
            choice == MISSING, np.nan, coordinates.take(choice * cells.size + cells[frames], 1)
        )

    def find_confident_poses(self, poses: Indices) -> Mask:
        """Return which of the (poses, frames, joints) `poses` have mostly confident peaks."""
        is_confident = get_chosen(self.log_odds, poses, -np.inf) >= CONFIDENT_LOG_ODDS
        return is_confident.sum(2) > (poses != MISSING).sum(2) / 2

    def mark_chosen(self, choice: Indices) -> Mask:
        """Return which peaks occur in the (poses, frames, joints) peak indices `choice`."""
        is_chosen = np.zeros((len(self.slot) + 1, *self.slot.shape[1:]), bool)
        np.put_along_axis(is_chosen, choice, True, 0)
        return is_chosen[:MISSING]


def get_chosen(values: NDArray[Any], choice: Indices, fill: float) -> NDArray[Any]:
    """Index (peaks, frames, joints) `values` by `choice`, with `fill` where it is `MISSING`."""
    return np.where(choice == MISSING, fill, gather(values, choice))
