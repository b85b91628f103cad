"""Time the Python call against toulbar2, CP-SAT, Algorithm 1 and the paper's RANSAC.

    python -m benches.fusion.speed [--seconds 10] [--seed 0] [WORKLOAD ...]

Every time runs from NumPy arrays to the result, so it includes building estimates or a model.
An exact baseline that finishes must give the same radius as `fuse`.
"""

import argparse
import os
import statistics

import numpy as np

import orthofuse as of
from benches.fusion import baselines
from benches.fusion.timing import time_call
from orthofuse.tracking import Ransac
from tests.support.fusion.oracles import get_quorum
from tests.support.fusion.problems import generate_dims, generate_planted_problem

# Topology, estimate count, variable size, mode count, objective and outlier fraction.
WORKLOADS = {
    "two bones": ("chain", 2, 2, 150, "max", 0.0),
    "five bones": ("chain", 5, 2, 150, "max", 0.0),
    "long chain": ("chain", 60, 2, 80, "max", 0.0),
    "skeleton": ("tree", 16, 2, 120, "max", 0.0),
    "ring": ("loop", 12, 2, 80, "max", 0.0),
    "patches": ("dense", 10, 2, 150, "median", 0.3),
    "many patches": ("dense", 60, 2, 60, "median", 0.3),
    "rigid poses": ("dense", 12, 6, 100, "median", 0.25),
    "mixed sensors": ("overlap", 12, 3, 40, "max", 0.0),
}
_RANSAC_ITERATIONS = 100_000


def time_solvers(problem, objective, seconds):
    """Return the time of `fuse`, each baseline's (radius, time) and RANSAC's (error, time)."""
    quorum = get_quorum(problem, objective)

    def build_estimates():
        return [of.Estimate(*pair) for pair in zip(problem.modes, problem.dims, strict=True)]

    def run_algorithm1():
        result = of.algorithm1(build_estimates(), objective, time_limit=seconds)
        return result.radius if result.optimal else None

    result, fuse_seconds = time_call(lambda: of.fuse(build_estimates(), objective))
    of.verify(build_estimates(), result)
    assert result.optimal
    baseline_results = {
        "toulbar2": time_call(lambda: baselines.solve_with_toulbar2(problem, quorum, seconds)),
        "CP-SAT": time_call(
            lambda: baselines.solve_with_cp_sat(problem, quorum, seconds, os.cpu_count())
        ),
        "Algorithm 1": time_call(run_algorithm1),
    }
    for name, (radius, _) in baseline_results.items():
        assert radius in (None, result.radius), f"{name} finds {radius}, not {result.radius}"

    ransac_result, ransac_seconds = time_call(
        lambda: Ransac(_RANSAC_ITERATIONS)(build_estimates(), objective)
    )
    arrays = zip(problem.modes, problem.dims, strict=True)
    errors = [np.abs(modes - ransac_result.x[dims]).max(axis=1).min() for modes, dims in arrays]
    error_ratio = np.sort(errors)[quorum - 1] / result.radius
    return fuse_seconds, baseline_results, (error_ratio, ransac_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=10, help="each baseline's time limit")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print("Milliseconds; > is unfinished. RANSAC's error is a multiple of the optimum.\n")
    print("| Workload | orthofuse | toulbar2 | CP-SAT | Algorithm 1 | RANSAC (error) | Speedup |")
    print("| --- " * 7 + "|")
    speedups = []
    for name in args.workloads or WORKLOADS:
        topology, estimate_count, variable_size, mode_count, objective, outlier_fraction = (
            WORKLOADS[name]
        )
        rng = np.random.default_rng(args.seed)
        dims = generate_dims(rng, topology, estimate_count, variable_size)
        problem = generate_planted_problem(rng, dims, mode_count, outlier_fraction=outlier_fraction)
        fuse_seconds, baseline_results, (error_ratio, ransac_seconds) = time_solvers(
            problem, objective, args.seconds
        )
        speedups.append(min(seconds for _, seconds in baseline_results.values()) / fuse_seconds)
        cells = [
            f"{name}, {estimate_count} x {mode_count}",
            _format_milliseconds(fuse_seconds),
            *(
                ">" * (radius is None) + _format_milliseconds(seconds)
                for radius, seconds in baseline_results.values()
            ),
            f"{_format_milliseconds(ransac_seconds)} ({error_ratio:.1f}x)",
            f"{speedups[-1]:,.0f}x",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    mean_speedup = statistics.geometric_mean(speedups)
    print(f"\nSpeedup over the best exact baseline, geometric mean: {mean_speedup:.0f}x")


def _format_milliseconds(seconds):
    return np.format_float_positional(1e3 * seconds, 2, fractional=False, trim="-")


if __name__ == "__main__":
    main()
