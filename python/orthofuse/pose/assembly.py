"""One animal's optimal pose in each row, as a fusion problem.

A joint is a coordinate, whose value is the rank of its peak or `MISSING`. A bone or a mirrored pair
is an estimate that observes two joints, and its modes are pairs of peaks. `Consensus(0)` returns
the pose of maximum total log weight, exactly.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Floats, Indices, Mask, gather
from orthofuse.fusion.objectives import Consensus
from orthofuse.fusion.ragged import fuse_ragged
from orthofuse.pose.body_model import BodyModel
from orthofuse.pose.peak_set import MISSING, get_chosen

if TYPE_CHECKING:
    from orthofuse._core import _ScoredRows

# Search nodes per row. Trees need none; this bounds the time of ambiguous frames with loops.
_NODE_LIMIT = 5000


class Assembly(NamedTuple):
    """The (rows, joints) peak indices, and the (rows,) mask of searches at the node limit."""

    choice: Indices
    is_limited: Mask


def assemble_poses(
    scored: _ScoredRows, frames: Indices, body: BodyModel, workers: int | None
) -> Assembly:
    """Solve the `scored` rows, which lie in `frames`, with no peak in two poses."""
    rank, rows, mode_counts = scored["rank"], scored["ambiguous_rows"], scored["mode_counts"]
    is_limited = np.zeros(len(rank), bool)
    if rows.size:
        edges = np.concatenate([body.bones, body.mirrored])
        fused = fuse_ragged(
            scored["modes"],
            Consensus(0),
            row_offsets=np.append(0, mode_counts.cumsum()),
            frame_offsets=np.arange(len(rows) + 1) * len(edges),
            dims=edges.tolist(),
            log_weights=scored["log_weights"],
            required=mode_counts > 0,
            # The first modes agree, so a search that reaches the node limit has a valid pose.
            initial_choice=np.where(mode_counts > 0, 0, -1),
            node_limit=_NODE_LIMIT,
            workers=workers,
        )
        rank[rows] = np.where(np.isnan(fused.x), rank[rows], fused.x)
        is_limited[rows] = fused.status == "limit"
    choice = get_chosen(scored["peak"], rank, MISSING)
    return Assembly(_resolve_conflicts(choice, gather(scored["utility"], rank), frames), is_limited)


def _resolve_conflicts(choice: Indices, utility: Floats, frames: Indices) -> Indices:
    """Leave each peak that several rows chose to the row for which its `utility` is highest."""
    row, joint = np.nonzero(choice != MISSING)
    index = (frames[row] - frames.min(), joint, choice[row, joint])
    shape = (int(np.ptp(frames)) + 1, choice.shape[1], int(choice.max(initial=0)) + 1)
    peak_id = np.ravel_multi_index(index, shape)
    contested = np.flatnonzero(np.bincount(peak_id)[peak_id] > 1)
    order = contested[np.lexsort([-utility[row[contested], joint[contested]], peak_id[contested]])]
    losers = order[np.diff(peak_id[order], prepend=-1) == 0]
    choice[row[losers], joint[losers]] = MISSING
    return choice
