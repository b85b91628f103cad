"""SLEAP's analysis ``.h5``: dense arrays by track, coordinate, node and frame."""

import json
from typing import Any

import numpy as np

from orthofuse._numeric.arrays import Floats
from orthofuse.io.poses import hdf5
from orthofuse.io.poses.instances import NO_TRACK, convert_instances
from orthofuse.keypoints.detections import Detections
from orthofuse.keypoints.skeleton import Skeleton

# Values per read. A file with thousands of short tracks is nearly all NaN, and too large to load.
_BLOCK_VALUES = 2**22


def read_sleap_analysis(file: hdf5.File) -> Detections:
    """Read the tracks and the skeleton of an open file, in any order of axes.

    Raises
    ------
    ValueError
        If the shapes of the arrays and the numbers of names differ.
    """
    positions, scores = file["tracks"], file.get("point_scores")
    joints, names = (hdf5.read_strings(file[key]) for key in ("node_names", "track_names"))
    if "dims" in positions.attrs:
        axes = json.loads(positions.attrs["dims"])
    elif file.attrs.get("transpose", True) and not _is_frame_major(positions, len(joints)):
        axes = ["track", "xy", "node", "frame"]
    else:
        axes = ["frame", "node", "xy", "track"]
    sizes = dict(zip(axes, positions.shape, strict=True))
    if sizes["node"] != len(joints) or len(names) not in (0, sizes["track"]) or not positions.size:
        raise ValueError(
            f"'tracks' has the axes {sizes}, for {len(joints)} nodes and {len(names)} track names"
        )

    chunk_frames = positions.chunks[axes.index("frame")] if positions.chunks else 1
    step = chunk_frames * max(1, _BLOCK_VALUES * sizes["frame"] // positions.size // chunk_frames)
    blocks = []
    for start in range(0, sizes["frame"], step):
        xy = _read_block(positions, axes, slice(start, start + step))
        frame, track = np.nonzero(~np.isnan(xy[..., 0]).all(2))
        if scores is None:
            score: Floats = np.ones((len(frame), len(joints)))
        else:
            score_axes = [axis for axis in axes if axis != "xy"]
            score = _read_block(scores, score_axes, slice(start, start + step))[frame, track]
        blocks.append((np.dstack([xy[frame, track], score]), start + frame, track))
    points, frame_indices, tracks = map(np.concatenate, zip(*blocks, strict=True))
    if not names:
        tracks[:] = NO_TRACK
    frames = np.arange(sizes["frame"])
    skeleton = read_analysis_skeleton(file)
    return convert_instances(
        points, frame_indices, tracks, names, joints, frames, skeleton=skeleton
    )


def read_analysis_skeleton(file: hdf5.File) -> Skeleton | None:
    """Return the skeleton of an open file, or None if it has no edges."""
    names = hdf5.read_strings(file["edge_names"]) if "edge_names" in file else []
    return Skeleton(zip(names[::2], names[1::2], strict=True)) if names else None


def _is_frame_major(positions: Any, joint_count: int) -> bool:
    """Return whether the shape fits only the untransposed layout, which SLEAP does not mark."""
    return bool(positions.shape[1:3] == (joint_count, 2) and joint_count != 2)


def _read_block(dataset: Any, axes: list[str], frames: slice) -> Floats:
    """Return `frames` of a dataset whose axes are `axes`, as (frames, tracks, nodes[, xy])."""
    block = dataset[tuple(frames if axis == "frame" else slice(None) for axis in axes)]
    order = [axes.index(axis) for axis in ("frame", "track", "node", "xy") if axis in axes]
    return np.asarray(block, np.float64).transpose(order)
