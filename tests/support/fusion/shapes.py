"""Problems whose shape is random too: topology, sizes, clutter and outliers all follow a seed."""

from dataclasses import dataclass

import numpy as np

from tests.support.fusion.problems import RESOLUTION, Problem, generate_dims

# The standard deviation of a true mode, in the units of the values.
NOISE = 0.5


@dataclass(frozen=True)
class Shape:
    """A generated problem, with the number of estimates that have a true mode."""

    problem: Problem
    quorum: int
    description: str


def _draw_size(rng, low, high):
    """Draw an integer log-uniformly from `low` to `high`."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def _generate_subsets(rng):
    """Sources of mixed size, each on its own subset of the coordinates."""
    count = _draw_size(rng, 3, 10)
    sizes = rng.integers(1, count + 1, _draw_size(rng, 3, 40))
    return [sorted(rng.permutation(count)[:size].tolist()) for size in sizes]


def _generate_wide(rng):
    """A few sources on many coordinates."""
    count, fraction = _draw_size(rng, 12, 120), rng.choice([1, rng.uniform(0.3, 1)])
    size = int(fraction * count)
    return [sorted(rng.permutation(count)[:size].tolist()) for _ in range(_draw_size(rng, 2, 8))]


def _generate_dense(rng):
    return generate_dims(rng, "dense", _draw_size(rng, 2, 150), _draw_size(rng, 1, 6))


def _generate_skeleton(rng):
    """A tree of bones between 2-D or 3-D joints, with up to four that close cycles."""
    size = int(rng.integers(2, 4))
    joint_count = _draw_size(rng, 4, 30)
    dims = generate_dims(rng, "tree", joint_count - 1, size)
    for _ in range(rng.integers(5)):
        joints = np.sort(rng.choice(joint_count, 2, replace=False))
        dims.append((size * joints[:, None] + np.arange(size)).ravel().tolist())
    return dims


def _generate_band(rng):
    """Overlapping windows along a sequence."""
    length, stride = int(rng.integers(3, 8)), int(rng.integers(1, 3))
    return [list(range(stride * i, stride * i + length)) for i in range(_draw_size(rng, 4, 50))]


def _generate_ring(rng):
    return generate_dims(rng, "loop", _draw_size(rng, 3, 40), int(rng.integers(1, 4)))


def _generate_star(rng):
    return generate_dims(rng, "star", _draw_size(rng, 3, 60), int(rng.integers(1, 5)))


TOPOLOGIES = {
    "subsets": _generate_subsets,
    "wide": _generate_wide,
    "dense": _generate_dense,
    "skeleton": _generate_skeleton,
    "band": _generate_band,
    "ring": _generate_ring,
    "star": _generate_star,
}


def _generate_views(rng):
    """Sources of one size, each on its own subset of the coordinates."""
    count = _draw_size(rng, 3, 14)
    size, source_count = rng.integers(2, count), _draw_size(rng, count, 70)
    return [sorted(rng.permutation(count)[:size].tolist()) for _ in range(source_count)]


def _generate_mesh(rng):
    """Bones between the neighbouring 2-D joints of a rectangular lattice."""
    shape = _draw_size(rng, 2, 7), _draw_size(rng, 2, 7)
    joints = np.arange(np.prod(shape)).reshape(shape)
    starts, ends = (
        np.r_[joints[:-1].flat, joints[:, :-1].flat],
        np.r_[joints[1:].flat, joints[:, 1:].flat],
    )
    return np.column_stack([2 * starts, 2 * starts + 1, 2 * ends, 2 * ends + 1]).tolist()


def _generate_track(rng):
    """Windows of a few frames along a track in 2-D or 3-D."""
    size, span = int(rng.integers(2, 4)), int(rng.integers(2, 5))
    return [list(range(size * i, size * (i + span))) for i in range(_draw_size(rng, 4, 50))]


CLUTTER_KINDS = ("uniform", "lattice", "ridge", "far")
# The cost model of the agreement search is fitted on these wider sets.
ALL_TOPOLOGIES = TOPOLOGIES | {"views": _generate_views, "mesh": _generate_mesh}
ALL_CLUTTER_KINDS = (*CLUTTER_KINDS, "uniform", "clusters", "samples")
SAMPLED_TOPOLOGIES = {"track": _generate_track, "band": _generate_band, "dense": _generate_dense}


def _draw_clutter(rng, kind, shape, extent):
    """Draw the offsets of false modes from the truth."""
    offsets = rng.uniform(-extent, extent, shape)
    match kind:
        case "lattice":  # A repeated texture: matches recur at a fixed pitch.
            return np.round(offsets * 4 / extent) * extent / 4 + rng.normal(0, 4 * NOISE, shape)
        case "ridge":  # An edge: matches spread along one line.
            return offsets[:, :1] * rng.normal(size=shape[1]) + rng.normal(0, 3 * NOISE, shape)
        case "clusters":  # Thresholded scores: many matches around the truth and a few others.
            centres = np.r_[np.zeros((1, shape[1])), offsets[: _draw_size(rng, 2, 30)]]
            return rng.choice(centres, shape[0]) + rng.normal(0, 4 * NOISE, shape)
        case "samples":  # Repeated readings: every mode is near the truth.
            return rng.normal(0, 3 * NOISE, shape)
        case "far":
            return np.where(rng.random((shape[0], 1)) < 0.05, 1e5 * offsets, offsets)
        case _:
            return offsets


def generate_shape(seed, max_mode_count=20_000, topologies=TOPOLOGIES, kinds=CLUTTER_KINDS):
    """Generate the problem of `seed`. Consecutive seeds cycle through the topologies."""
    rng = np.random.default_rng(seed)
    topology = list(topologies)[seed % len(topologies)]
    dims, kind = topologies[topology](rng), rng.choice(kinds)
    max_count = min(_draw_size(rng, 3, 2000), max_mode_count // len(dims))
    min_count = max_count if rng.random() < 0.5 else 1
    outlier_count = int(rng.choice([0, rng.uniform(0, 0.3)]) * len(dims))
    truth, extent = rng.uniform(0, 500, 1 + max(map(max, dims))), _draw_size(rng, 20, 1000)
    modes, weights = [], []
    for scope, is_outlier in zip(dims, rng.permutation(len(dims)) < outlier_count, strict=True):
        count = _draw_size(rng, min_count, max_count)
        offsets = _draw_clutter(rng, kind, (count, len(scope)), extent)
        weights.append(10 ** rng.uniform(-3, 0, count))
        if not is_outlier and kind != "samples":
            row = rng.integers(count)
            offsets[row], weights[-1][row] = rng.normal(0, NOISE, len(scope)), rng.uniform(0.2, 1)
        modes.append(np.round((truth[scope] + offsets) / RESOLUTION) * RESOLUTION)
    quorum = len(dims) - outlier_count
    description = (
        f"seed {seed}: {topology}, {kind} clutter, {len(dims)} estimates of up to {max_count} "
        f"modes, {len(truth)} coordinates, quorum {quorum}"
    )
    return Shape(Problem.from_arrays(modes, dims, weights), quorum, description)
