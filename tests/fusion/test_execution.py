"""Limits, Ctrl-C, threads, processes and instruction sets."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import orthofuse as of
from tests.support.fusion import problems
from tests.support.fusion.comparison import assert_results_equal

ROOT = Path(__file__).parents[2]
DISCRETE_OBJECTIVES = ["max", "median", of.Consensus(2), of.Mixture(1)]
INTRACTABLE_OBJECTIVES = [
    "max",
    "median",
    of.Consensus(0.15),
    of.Mixture(0.1, 0),
    of.Posterior(0.1, 0),
    "mean",
]


def generate_intractable_estimates():
    """Return noise in 30 coordinates, whose optimum no search can prove."""
    rng = np.random.default_rng(0)
    return [of.Estimate(rng.random((150, 6)), rng.permutation(30)[:6]) for _ in range(60)]


def generate_tied_problems():
    """Yield problems with many ties, large enough for the SIMD kernels and threads."""
    rng = np.random.default_rng(1)
    for topology, estimate_count, mode_count in [
        ("chain", 3, 90),
        ("loop", 4, 40),
        ("dense", 8, 300),
    ]:
        problem = problems.generate_planted_problem(
            rng, problems.generate_dims(rng, topology, estimate_count, 2), mode_count
        )
        arrays = zip(problem.modes, problem.dims, strict=True)
        yield [of.Estimate(y.round(), dims, rng.choice([0.5, 1], mode_count)) for y, dims in arrays]


def solve_tied_problems(workers=None):
    results = [
        of.fuse(estimates, objective, workers=workers)
        for estimates in generate_tied_problems()
        for objective in DISCRETE_OBJECTIVES
    ]
    dense_estimates = list(generate_tied_problems())[-1]
    results += [
        of.fuse(dense_estimates, objective, workers=workers)
        for objective in (of.Posterior(1), "mean")
    ]
    large_modes = np.random.default_rng(2).integers(3000, size=(4, 40_000, 2))
    results.append(of.fuse([of.Estimate(modes) for modes in large_modes], "max", workers=workers))
    frames = of.fuse_batch(large_modes.reshape(400, 4, 100, 2), "max", workers=workers)
    return [*results, frames[0], frames[399]]


@pytest.fixture(scope="module")
def expected():
    return solve_tied_problems(workers=1)


def assert_all_results_equal(results, expected):
    for result, expected_result in zip(results, expected, strict=True):
        assert_results_equal(result, expected_result, ignored_fields=["nodes"])


@pytest.mark.parametrize("objective", INTRACTABLE_OBJECTIVES, ids=str)
@pytest.mark.parametrize("limit", [{"time_limit": 0}, {"time_limit": 0.02}, {"node_limit": 50}])
def test_a_stopped_search_has_a_result_that_verifies(objective, limit):
    result = of.fuse(generate_intractable_estimates(), objective, **limit)
    assert (result.status, result.optimal) == ("limit", False)
    assert next(iter(limit)).split("_")[0] in result.message
    assert result.inliers.any()
    of.verify(generate_intractable_estimates(), result)


@pytest.mark.parametrize("objective", INTRACTABLE_OBJECTIVES, ids=str)
def test_a_node_limit_stops_at_the_same_result_for_any_workers(objective):
    serial, parallel = (
        of.fuse(generate_intractable_estimates(), objective, node_limit=200, workers=n)
        for n in (1, 2)
    )
    assert serial.nodes <= 200
    assert_results_equal(serial, parallel)


def test_a_wide_gap_ends_a_search_that_could_not_finish():
    result = of.fuse(generate_intractable_estimates(), "max", gap=0.45)
    assert result.optimal
    assert 0 < result.value - result.bound <= 0.45
    of.verify(generate_intractable_estimates(), result)


@pytest.mark.parametrize("workers", [2, 7])
def test_the_result_is_the_same_for_any_workers(expected, workers):
    assert_all_results_equal(solve_tied_problems(workers), expected)


def test_concurrent_calls_are_independent(expected):
    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(solve_tied_problems, [2] * 3):
            assert_all_results_equal(results, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_solves_after_a_parallel_solve(expected, method):
    solve_tied_problems(workers=2)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_all_results_equal(
            pool.apply_async(solve_tied_problems, [2]).get(timeout=250), expected
        )


def test_the_scalar_fallback_gives_the_same_results(expected):
    script = (
        "import pickle, sys, orthofuse;"
        "from tests.fusion.test_execution import solve_tied_problems;"
        "pickle.dump((orthofuse.instruction_set(), solve_tied_problems()), sys.stdout.buffer)"
    )
    environment = {**os.environ, "ORTHOFUSE_SIMD": "off"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    instruction_set, results = pickle.loads(output)
    assert instruction_set == "fallback"
    assert_all_results_equal(results, expected)


def fuse_as_batch(estimates):
    modes = np.array([[estimate.modes for estimate in estimates]] * 4)
    of.fuse_batch(modes, "max", [estimate.dims for estimate in estimates])


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "solve",
    [
        *(
            lambda estimates, objective=objective: of.fuse(estimates, objective, time_limit=200)
            for objective in INTRACTABLE_OBJECTIVES
        ),
        lambda estimates: of.fuse_top(estimates, "max", 2, 0.1),
        lambda estimates: of.algorithm1(estimates, "max"),
        lambda estimates: of.multichromatic_pair(estimates, "max"),
        fuse_as_batch,
    ],
    ids=[
        *map(str, INTRACTABLE_OBJECTIVES),
        "fuse_top",
        "algorithm1",
        "multichromatic_pair",
        "fuse_batch",
    ],
)
def test_ctrl_c_ends_a_search(solve):
    """The signal comes from a Python thread, which can run only if the search releases the GIL."""
    estimates, signal_times = generate_intractable_estimates(), []

    def send_interrupt():
        signal_times.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, send_interrupt)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            solve(estimates)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    # CPU time is independent of the load on the machine.
    assert time.process_time() - signal_times[0] < 0.2 * os.cpu_count()
