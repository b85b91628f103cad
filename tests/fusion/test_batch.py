"""`fuse_batch` on in-memory arrays."""

import pickle

import numpy as np
import pytest

import orthofuse as of
from orthofuse.fusion import batch
from tests.support.fusion.comparison import assert_results_equal
from tests.support.fusion.problems import BATCH_DIMS, generate_batch

OBJECTIVES = [
    "max",
    "median",
    "mean",
    of.Quorum(3),
    of.Consensus(1),
    of.Mixture(1),
    of.Posterior(1),
]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_each_frame_equals_the_result_of_fuse(objective):
    modes, weights = generate_batch()
    frames = of.fuse_batch(modes, objective, BATCH_DIMS, weights, scale={"y": 2})
    assert len(frames) == len(modes)
    for frame, frame_modes, frame_weights in zip(frames, modes, weights, strict=True):
        sources = zip(frame_modes, BATCH_DIMS, frame_weights, strict=True)
        estimates = [of.Estimate(y[:, : len(dims)], dims, w) for y, dims, w in sources]
        assert_results_equal(frame, of.fuse(estimates, objective, scale={"y": 2}))
        of.verify(estimates, frame)


@pytest.mark.parametrize("required", [True, [False, True, False, False, True], "by frame"], ids=str)
def test_log_weights_required_sources_and_initial_choices_apply_to_each_frame(
    required, monkeypatch
):
    monkeypatch.setattr(batch, "_BLOCK_VALUES", 1)
    modes, weights = generate_batch()
    log_weights, is_mode = 900 * weights, weights > 0
    if required == "by frame":
        required = is_mode[..., 0]
    choices = np.where(is_mode.any(axis=2), is_mode.argmax(axis=2), -1)
    options = {"objective": of.Consensus(2), "node_limit": 2}
    frames = of.fuse_batch(
        modes,
        dims=BATCH_DIMS,
        log_weights=log_weights,
        required=required,
        initial_choice=choices,
        **options,
    )
    flags = np.broadcast_to(required, choices.shape)
    for index, frame in enumerate(frames):
        sources = zip(modes[index], BATCH_DIMS, log_weights[index], flags[index], strict=True)
        estimates = [
            of.Estimate(y[:, : len(dims)], dims, log_weights=w, required=flag)
            for y, dims, w, flag in sources
        ]
        assert_results_equal(frame, of.fuse(estimates, initial_choice=choices[index], **options))
    assert frames.inliers.any()


def test_iterators_are_read_once_for_all_blocks(monkeypatch):
    monkeypatch.setattr(batch, "_BLOCK_VALUES", 1)
    modes, _ = generate_batch()
    frames = of.fuse_batch(modes, "max", map(iter, BATCH_DIMS), scale=iter([1, 2]))
    assert_results_equal(frames, of.fuse_batch(modes, "max", BATCH_DIMS, scale=[1, 2]))


def test_each_frame_has_its_own_status():
    modes = np.full((3, 12, 30, 6), np.nan)
    modes[0] = np.random.default_rng(0).random((12, 30, 6))
    modes[2, :, 0] = 5
    frames = of.fuse_batch(modes, "max", node_limit=5)
    assert frames.status.tolist() == ["limit", "no_agreement", "optimal"]
    assert frames.optimal.tolist() == [False, False, True]
    assert frames.bound[0] < frames.value[0]
    assert np.isnan(frames.x[1]).all()
    assert (frames.x[2] == 5).all()
    assert "node limit" in frames[0].message
    assert frames[-1].status is of.Status.OPTIMAL


def test_workers_blocks_and_layout_do_not_change_the_result(monkeypatch):
    modes = np.random.default_rng(1).uniform(0, 50, (300, 5, 8, 2)).astype(np.float32)
    expected = of.fuse_batch(modes.astype(float), "median", workers=1)
    assert_results_equal(of.fuse_batch(modes.tolist(), "median", workers=2), expected)
    monkeypatch.setattr(batch, "_BLOCK_VALUES", 1)
    assert_results_equal(of.fuse_batch(np.asfortranarray(modes), "median"), expected)
    assert_results_equal(pickle.loads(pickle.dumps(expected)), expected)


def test_no_frames_give_empty_arrays():
    frames = of.fuse_batch(np.empty((0, 3, 4, 2)), "max")
    assert (frames.x.shape, frames.box.shape, frames.choice.shape) == ((0, 2), (0, 2, 2), (0, 3))


def test_invalid_data_raises_with_the_first_frame_and_source(monkeypatch):
    monkeypatch.setattr(batch, "_BLOCK_VALUES", 1)
    modes = np.ones((100, 3, 4, 2))
    modes[[41, 90], 2, 3, 0] = np.nan
    with pytest.raises(ValueError, match=r"frame 41: estimate 2: .*row 3.*NaN"):
        of.fuse_batch(modes, "max")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": np.ones((3, 4, 2))}, "modes.*shape"),
        ({"weights": np.ones((2, 3))}, "weights.*shape"),
        ({"weights": np.zeros((2, 3, 4))}, "frame 0: estimate 0: weights.*positive"),
        ({"dims": [[0, 1]]}, "dims.*(1.*3|3.*1)"),
        ({"dims": [[0], [0, 1, 2], [1]]}, "estimate 1: (?=.*dims)(?=.*3).*2"),
        ({"dims": [[0], [], [1]]}, "estimate 1: .*at least one"),
        ({"dims": [[0], [1, 1], [1]]}, "^estimate 1: dims(?=.*1).*repeat"),
        ({"objective": of.Quorum(4)}, "(?i)^(?!frame).*quorum.*4"),
        ({"scale": [1, 2, 3]}, "^scale(?=.*3).*2"),
        ({"scale": [1, 0]}, "^scale of coordinate 1 must be positive"),
        ({"dims": [["u", "v"]] * 3, "period": [1, 0]}, "^period of coordinate 'v'"),
        ({"dims": [["u", "v"]] * 3, "scale": [1, 1e-300]}, "^frame 0: scale of coordinate 'v'"),
        ({"dimension_count": 1}, "^dimension_count must be from 2"),
        ({"initial_choice": [[0, 0, 0], [0, 4, 0]]}, "^frame 1: estimate 1: initial_choice"),
    ],
)
def test_invalid_arguments_raise_with_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        of.fuse_batch(**{"modes": np.ones((2, 3, 4, 2)), "objective": "max"} | options)
