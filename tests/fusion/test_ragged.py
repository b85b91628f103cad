"""`fuse_ragged`: frames in flat arrays."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import orthofuse as of
from tests.support.fusion.comparison import assert_results_equal

SOURCE_DIMS = [[0, 1], [2, 1], [2]]


def generate_arguments():
    """Return 30 frames of 0 to 4 estimates, each with 0 to 3 modes."""
    rng = np.random.default_rng(0)
    frame_offsets = np.cumulative_sum(rng.integers(5, size=30), include_initial=True)
    row_counts = rng.integers(4, size=frame_offsets[-1])
    return {
        "modes": rng.uniform(0, 10, (row_counts.sum(), 2)),
        "row_offsets": np.cumulative_sum(row_counts, include_initial=True),
        "frame_offsets": frame_offsets,
        "dims": SOURCE_DIMS,
        "source_indices": rng.integers(3, size=len(row_counts)),
        "log_weights": rng.normal(size=row_counts.sum()),
        "required": rng.random(len(row_counts)) < 0.2,
        "initial_choice": row_counts - 1,
        "dimension_count": 4,
    }


def build_estimate(arguments, index):
    rows = slice(*arguments["row_offsets"][index : index + 2])
    dims = SOURCE_DIMS[arguments["source_indices"][index]]
    modes, log_weights = arguments["modes"][rows, : len(dims)], arguments["log_weights"][rows]
    return of.Estimate(modes, dims, log_weights=log_weights, required=arguments["required"][index])


@pytest.mark.parametrize("objective", ["max", of.Quorum(3), of.Consensus(2)], ids=str)
def test_each_frame_equals_the_result_of_fuse(objective):
    arguments = generate_arguments()
    batch = of.fuse_ragged(objective=objective, **arguments)
    for frame, (start, stop) in zip(batch, pairwise(arguments["frame_offsets"]), strict=True):
        assert frame.choice.tolist() == batch.choice[start:stop].tolist()
        if stop - start < getattr(objective, "k", 1):
            assert frame.report.termination == of.Termination.TOO_FEW_ESTIMATES
            assert (frame.choice.tolist(), frame.x.shape) == ([-1] * (stop - start), (4,))
            continue
        estimates = [build_estimate(arguments, index) for index in range(start, stop)]
        choice = arguments["initial_choice"][start:stop]
        expected = of.fuse(estimates, objective, initial_choice=choice, dimension_count=4)
        assert_results_equal(frame, expected)
    assert 0 < batch.optimal.sum() < len(batch)


@pytest.mark.parametrize("frames", [slice(3, 9), slice(None, None, -4), slice(5, 5)], ids=str)
def test_a_slice_has_the_choices_of_its_frames(frames):
    batch = of.fuse_ragged(objective="max", **generate_arguments())
    for actual, expected in zip(batch[frames], list(batch)[frames], strict=True):
        assert_results_equal(actual, expected)
    assert len(batch[frames].choice) == sum(len(frame.choice) for frame in list(batch)[frames])


def test_sources_default_to_the_index_within_the_frame():
    modes = np.random.default_rng(0).random((6, 3, 4, 2))
    ragged = of.fuse_ragged(
        modes.reshape(-1, 2), "max", range(0, 73, 4), range(0, 19, 3), SOURCE_DIMS
    )
    padded = of.fuse_batch(modes, "max", SOURCE_DIMS)
    flat = {"choice": padded.choice.ravel(), "inliers": padded.inliers.ravel()}
    assert_results_equal(ragged, replace(padded, frame_offsets=np.arange(0, 19, 3), **flat))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modes": [1, 2, 3]}, "modes must have shape"),
        ({"row_offsets": [0, 2, 4]}, "row_offsets must ascend from 0 to 3"),
        ({"row_offsets": [0, 4, 3]}, "row_offsets must ascend"),
        ({"row_offsets": [1, 2, 3]}, "row_offsets must ascend"),
        ({"row_offsets": [0, -1, 3]}, "row_offsets must be at least 0"),
        ({"row_offsets": []}, "row_offsets must ascend"),
        ({"row_offsets": [0, 1.5, 3]}, "row_offsets must hold integers"),
        ({"frame_offsets": [0, 1]}, "frame_offsets must ascend from 0 to 2"),
        ({"frame_offsets": [[0, 2]]}, "frame_offsets must be 1-D"),
        ({"dims": [[0]]}, "dims has 1 lists.*index 1"),
        ({"dims": [[0]], "source_indices": [0, 7]}, "dims has 1 lists.*index 7"),
        ({"source_indices": [0, 0]}, "source_indices.*dims is None"),
        ({"weights": [1, 1]}, "weights has 2 values for 3 rows"),
        ({"weights": [1, 1, 0]}, "frame 0: estimate 1: weights must be positive"),
        ({"required": [True]}, "required has 1 values for 2 estimates"),
        ({"initial_choice": [0]}, "initial_choice has 1 values for 2 estimates"),
    ],
    ids=str,
)
def test_invalid_arguments_raise_with_the_cause(arguments, message):
    defaults = {"modes": [[1], [2], [3]], "row_offsets": [0, 2, 3], "frame_offsets": [0, 2]}
    with pytest.raises((TypeError, ValueError), match=message):
        of.fuse_ragged(objective="max", **defaults | arguments)
