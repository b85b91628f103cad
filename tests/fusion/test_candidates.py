"""Frames with varying numbers of estimates and modes."""

import tracemalloc

import numpy as np
import pytest

import orthofuse as of
from orthofuse.io.candidates import read_candidates


def generate_ragged_candidates(path, frame_count, max_mode_count):
    """Vary the sources and their coordinates by frame. Every 50th frame has `max_mode_count`."""
    rng, lines = np.random.default_rng(0), ["frame,source,x,y,weight"]
    for frame in range(frame_count):
        for source in rng.permutation(12)[: rng.integers(1, 5)]:
            count = max_mode_count if frame % 50 == 0 else rng.integers(1, 4)
            template = rng.choice(["{0},{1}", "{0},", ",{1}"])
            points = rng.integers(1, 99, (count, 3)).tolist()
            lines += [f"{frame},s{source},{template.format(*point)},{point[2]}" for point in points]
    path.write_text("\n".join(lines))
    return read_candidates(path)


@pytest.mark.parametrize("objective", ["max", of.Quorum(3), of.Consensus(9)], ids=str)
def test_batches_equal_a_loop_over_frames(tmp_path, objective):
    candidates = generate_ragged_candidates(tmp_path / "ragged.csv", 120, 400)
    for estimates, fused in zip(candidates, candidates.fuse(objective), strict=True):
        assert fused.sources == [estimate.name for estimate in estimates]
        if objective == of.Quorum(3) and len(estimates) < 3:
            assert fused.result.status == "no_agreement"
            continue
        expected = of.fuse(estimates, objective)
        assert fused.result.choice.tolist() == expected.choice.tolist()
        assert fused.result.radius == expected.radius
        of.verify(estimates, fused.result)


def test_memory_is_proportional_to_the_modes(tmp_path):
    candidates = generate_ragged_candidates(tmp_path / "ragged.csv", 50, 20_000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in candidates.fuse("max")) == 50
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # As one padded array, the modes would take over 500 MB.
    assert peak < 20e6
