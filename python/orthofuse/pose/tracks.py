"""The result of tracking one body."""

from typing import NamedTuple

from orthofuse._numeric.arrays import Indices, Mask
from orthofuse.pose.body_model import BodyModel


class BodyTracks(NamedTuple):
    """One body's result. Tracks are peak indices of shape (animals, frames, joints)."""

    joints: Indices
    model: BodyModel
    tracks: Indices
    grouped: Indices | None
    """The tracks that the input's grouping gives."""
    leader: Indices | None
    """(peaks, frames, joints) the peak into which each one is merged."""
    is_ensemble: bool
    is_limited: Mask
    """(frames,) whether a search reached the node limit."""
