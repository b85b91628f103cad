"""Measure the searches on problems of random shape.

    python -m benches.fusion.sweep {baselines,objectives,anytime,parallel} [--seeds START STOP]

baselines   Quorum against the faster of toulbar2 and CP-SAT, on up to 2,000 modes
objectives  The time of each objective, and how many problems it leaves unproved
anytime     The answer at a tenth of the time of a proof, on searches of over 50 ms
parallel    Two workers against one, on searches of over 20 ms

Every time runs from NumPy arrays to the result.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np

import orthofuse as of
from benches.fusion.timing import time_call
from tests.support.fusion.shapes import NOISE, generate_shape

# The baselines tabulate all pairs of modes, so larger problems would only measure that.
_MAX_BASELINE_MODE_COUNT = 2000
_OBJECTIVES = {
    "Quorum": lambda shape: of.Quorum(shape.quorum),
    "Consensus": lambda shape: of.Consensus(4 * NOISE),
    "Mixture": lambda shape: of.Mixture(2 * NOISE),
}


def fuse_shape(shape, name, workers=1, **limits):
    """Solve `shape` under the objective `name`. Quorum gets no weights, like the baselines."""
    problem = shape.problem
    weights = [None] * len(problem.modes) if name == "Quorum" else problem.weights
    estimates = map(of.Estimate, problem.modes, problem.dims, weights, strict=True)
    return of.fuse(estimates, _OBJECTIVES[name](shape), workers=workers, **limits)


def iter_timed_results(seeds, name, seconds):
    """Yield each seed's shape, its result on one worker, and the seconds of one call."""
    for shape in map(generate_shape, seeds):
        start_time = time.perf_counter()
        result = fuse_shape(shape, name, time_limit=seconds)
        yield shape, result, time.perf_counter() - start_time


def compare_with_baselines(seeds, seconds):
    from benches.fusion import baselines

    rows, unfinished_count = [], 0
    for seed in seeds:
        shape = generate_shape(seed, _MAX_BASELINE_MODE_COUNT)
        result, fuse_seconds = time_call(
            lambda s=shape: fuse_shape(s, "Quorum", time_limit=seconds)
        )
        baseline_seconds = seconds
        for solve in baselines.solve_with_toulbar2, baselines.solve_with_cp_sat:
            radius, elapsed = time_call(
                lambda f=solve, s=shape, t=baseline_seconds: f(s.problem, s.quorum, t)
            )
            if radius is not None:
                assert not result.optimal or radius == result.radius, shape.description
                baseline_seconds = min(baseline_seconds, elapsed)
        unfinished_count += baseline_seconds == seconds
        rows.append((baseline_seconds / fuse_seconds, shape.description))
    for speedup, description in sorted(rows)[:3]:
        print(f"{speedup:.1f}x {description}")
    mean_speedup = statistics.geometric_mean(speedup for speedup, _ in rows)
    print(
        f"Geometric mean {mean_speedup:.0f}x. Both baselines were unfinished on {unfinished_count} "
        f"of {len(rows)}, which count as {seconds:g} s."
    )


def time_objectives(seeds, seconds):
    for name in _OBJECTIVES:
        rows = [
            (elapsed, result.optimal)
            for _, result, elapsed in iter_timed_results(seeds, name, seconds)
        ]
        median, high = 1e3 * np.percentile([elapsed for elapsed, _ in rows], [50, 90])
        unproved_count = sum(not is_optimal for _, is_optimal in rows)
        print(
            f"{name}: median {median:.2f} ms, 90th percentile {high:.1f} ms, "
            f"{unproved_count} of {len(rows)} unproved"
        )


def measure_anytime_quality(seeds, seconds):
    fractions = (0.03, 0.1, 0.3)
    for name in _OBJECTIVES:
        rows = []
        for shape, best, elapsed in iter_timed_results(seeds, name, seconds):
            if best.optimal and elapsed > 0.05:
                stopped = [fuse_shape(shape, name, time_limit=f * elapsed) for f in fractions]
                # A log score has no natural zero, so its tolerance is 0.1 nats per estimate.
                tolerance = 0.1 * (len(shape.problem.modes) if name == "Mixture" else best.value)
                rows.append([abs(result.value - best.value) <= tolerance for result in stopped])
        counts = np.reshape(rows, (-1, len(fractions))).sum(axis=0)
        print(
            f"{name}: of {len(rows)}, {counts.tolist()} are within 10% at {fractions} of the time"
        )


def measure_parallel_speedup(seeds, seconds):
    for name in _OBJECTIVES:
        speedups = []
        for shape, serial, elapsed in iter_timed_results(seeds, name, seconds):
            if serial.optimal and elapsed > 0.02:
                _, elapsed = time_call(partial(fuse_shape, shape, name))
                parallel, parallel_elapsed = time_call(partial(fuse_shape, shape, name, workers=2))
                assert parallel.choice.tolist() == serial.choice.tolist(), shape.description
                speedups.append(elapsed / parallel_elapsed)
        if speedups:
            print(
                f"{name}: {statistics.geometric_mean(speedups):.2f}x on {len(speedups)} searches, "
                f"from {min(speedups):.2f}x to {max(speedups):.2f}x"
            )


def main():
    measurements = {
        "baselines": compare_with_baselines,
        "objectives": time_objectives,
        "anytime": measure_anytime_quality,
        "parallel": measure_parallel_speedup,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=[1000, 1350], metavar=("START", "STOP")
    )
    parser.add_argument("--seconds", type=float, default=1, help="the time limit of each solve")
    args = parser.parse_args()
    measurements[args.measurement](range(*args.seeds), args.seconds)


if __name__ == "__main__":
    main()
