"""DeepLabCut's ``_full.pickle``: every peak of every joint, and the costs of the limbs."""

import re
from pathlib import Path
from typing import Any, cast

import numpy as np

from orthofuse._files import StrPath
from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.io.poses.errors import prefix_errors
from orthofuse.io.poses.restricted_pickle import build_array, load_pickle
from orthofuse.keypoints.detections import Annotations, Detections

_FRAME_KEY = re.compile(r"frame([0-9]{1,18})")
# Affinities take memory quadratic in K, so K is this quantile of a joint's number of peaks.
_AFFINITY_QUANTILE = 0.99
# DeepLabCut's other pickles, by the end of the file's stem.
_OTHER_PICKLES = {
    "_meta": "metadata",
    "_assemblies": "assemblies",
    **dict.fromkeys(["_el", "_bx", "_sk"], "tracklets"),
}


def read_deeplabcut_pickle(path: StrPath) -> Detections:
    """Read the peaks, their scores, and the limb affinities or the instances.

    Raises
    ------
    ValueError
        If the file is corrupt or has another layout. The message names the frame and joint.
    """
    data = Path(path).read_bytes()
    for ending, description in _OTHER_PICKLES.items():
        if Path(path).stem.endswith(ending) and b"coordinates" not in data:
            raise ValueError(
                f"{path}: DeepLabCut's {description} cannot be read: use the video's "
                "_full.pickle, .h5 or .csv file"
            )
    content = load_pickle(data, path)
    with prefix_errors(path):
        return _parse_content(content)


def _parse_content(content: object) -> Detections:
    match content:
        case {"metadata": {"all_joints_names": [*joints], **metadata}, **entries} if joints:
            pass
        case _:
            raise ValueError(
                "expected DeepLabCut's _full.pickle, whose 'metadata' lists 'all_joints_names'"
            )
    if not all(isinstance(joint, str) for joint in joints):
        raise ValueError("'all_joints_names' must be a list of strings")
    keys: dict[int, str] = {}
    for key in entries:
        if not (isinstance(key, str) and (number := _FRAME_KEY.fullmatch(key))):
            actual = repr(key[:40]) if isinstance(key, str) else "a key that is not a string"
            raise ValueError(f"expected keys such as 'frame007', got {actual}")
        if keys.setdefault(int(number[1]), key) != key:
            raise ValueError(f"{key!r} and {keys[int(number[1])]!r} are the same frame")
    if not keys:
        raise ValueError("there are no frames")

    frames = sorted(keys)
    peaks = [_parse_frame(keys[frame], entries, joints) for frame in frames]
    counts = np.array([list(map(len, frame_peaks)) for frame_peaks in peaks])
    costs = {keys[frame]: cast(Any, entries[keys[frame]]).get("costs", {}) for frame in frames}
    annotations = Annotations()
    if all(frame_costs is None for frame_costs in costs.values()):
        # The PyTorch engine stores assembled animals, and then one row per unique body part.
        is_shared = counts.max(0) >= min(int(counts.max()), 2)
        unique_joints = joints[np.flatnonzero(is_shared)[-1] + 1 :]
        annotations = Annotations(grouping="instances", unique_joints=unique_joints)
    elif graph := metadata.get("PAFgraph"):
        annotations = _parse_costs(costs, graph, peaks, counts)
    rows = np.vstack([rows for frame_peaks in peaks for rows in frame_peaks])
    cells = np.repeat(np.arange(counts.size), counts.ravel())
    # A network gives no proofread points, so a NaN score is padding.
    rows[np.isnan(rows[:, 2]), 2] = 0
    frame_indices, joint_indices = np.divmod(cells, len(joints))
    return Detections.from_rows(frame_indices, joint_indices, rows, joints, frames, **annotations)


def _parse_frame(key: str, entries: dict[object, object], joints: list[str]) -> list[Floats]:
    """Return each joint's rows of (x, y, score)."""
    match entries[key]:
        case {"coordinates": [[*positions], *_], "confidence": [*scores]}:
            pass
        case _:
            raise ValueError(f"{key}: expected lists under 'coordinates' and 'confidence'")
    if not len(positions) == len(scores) == len(joints):
        raise ValueError(
            f"{key}: {len(positions)} joints have coordinates and {len(scores)} have confidence, "
            f"but the metadata names {len(joints)}"
        )
    peaks = []
    for joint, *records in zip(joints, positions, scores, strict=True):
        with prefix_errors(f"{key}, joint {joint!r}"):
            xy, score = map(build_array, records)
            if (xy.size or score.size) and xy.shape != (score.size, 2):
                raise ValueError(f"coordinates of shape {xy.shape} for {score.size} scores")
        peaks.append(np.concatenate([xy.reshape(-1, 2), score.reshape(-1, 1)], 1))
    return peaks


def _parse_costs(
    costs: dict[str, Any], graph: Any, peaks: list[list[Floats]], counts: Indices
) -> Annotations:
    """Return the limbs that have costs, and their affinities.

    Where a joint has more peaks than the affinities cover, `peaks` is sorted by score in place.
    """
    limbs = _parse_graph(graph, counts.shape[1])
    for key, frame_costs in costs.items():
        if not (isinstance(frame_costs, dict) and frame_costs.keys() <= limbs.keys()):
            raise ValueError(f"{key}: the keys of 'costs' must be indices into 'PAFgraph'")
    used_limbs = sorted({limb for frame_costs in costs.values() for limb in frame_costs})
    if not (used_limbs and counts.any()):
        return Annotations()
    size = int(np.quantile(counts[counts > 0], _AFFINITY_QUANTILE, method="higher"))
    affinities = np.full((len(costs), len(used_limbs), size, size), np.nan, np.float32)
    for frame, (key, frame_costs) in enumerate(costs.items()):
        orders: dict[int, Indices] = {}
        for joint in np.flatnonzero(counts[frame] > size).tolist():
            orders[joint] = np.argsort(-peaks[frame][joint][:, 2], kind="stable")
            peaks[frame][joint] = peaks[frame][joint][orders[joint]]
        frame_counts = counts[frame].tolist()
        for index, limb in enumerate(used_limbs):
            first, second = limbs[limb]
            shape = frame_counts[first], frame_counts[second]
            if limb not in frame_costs or 0 in shape:
                continue
            values = _parse_affinities(frame_costs[limb], shape, f"{key}, limb {limb}")
            values = values[orders.get(first, slice(None))][:, orders.get(second, slice(None))]
            affinities[frame, index, : shape[0], : shape[1]] = values[:size, :size]
    # DeepLabCut divides by the length of the limb, which is 0 for coincident peaks.
    affinities[np.isinf(affinities)] = np.nan
    return Annotations(affinities=affinities, limbs=[limbs[limb] for limb in used_limbs])


def _parse_graph(graph: Any, joint_count: int) -> dict[int, tuple[int, int]]:
    """Return each limb's pair of joints, by its index."""
    limbs = {}
    for index, limb in enumerate(graph if isinstance(graph, list) else build_array(graph).tolist()):
        match limb:
            case [first, second] if first in range(joint_count) and second in range(joint_count):
                limbs[index] = int(first), int(second)
            case _:
                raise ValueError(f"'PAFgraph' must list pairs of joint indices below {joint_count}")
    return limbs


def _parse_affinities(entry: object, shape: tuple[int, int], location: str) -> Floats:
    with prefix_errors(f"{location}, 'm1'"):
        values = build_array(entry.get("m1") if isinstance(entry, dict) else None)
        if values.shape != shape:
            raise ValueError(f"expected shape {shape}, got {values.shape}")
    return values
