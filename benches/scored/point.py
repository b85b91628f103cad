"""Compare Posterior and mean with SciPy's differential evolution on real part matches.

    python -m benches.scored.point DATA [--every 1]

DATA is the directory that holds ``face.csv``.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import differential_evolution

import orthofuse as of
from orthofuse.io.candidates import read_candidates

# In pixels, as in the Mixture benchmark.
SIGMA = 2.0
# The default gap of both objectives, in units of their value.
GAP = 1e-3
# By default SciPy stops at a population spread of 1%. Its gradient-based polishing fails on these
# nonsmooth costs, so it also runs without: at the default tolerance, and to the same gap.
SETTINGS = {
    "default": {},
    "no polish": {"polish": False},
    "to the gap": {"polish": False, "tol": 0, "atol": GAP},
}


def build_cost_function(estimates, objective):
    """Return the cost function of `objective`, for a population of shape (coordinates, members)."""
    columns = np.stack([estimate.modes.T for estimate in estimates], axis=1)[:, None]
    weights = np.stack([estimate.weights for estimate in estimates])
    background = 1e-3 * weights.max()

    def compute_cost(points):
        distances = np.abs(columns - np.reshape(points, (len(columns), -1, 1, 1))).max(axis=0)
        if objective == "mean":
            return distances.min(axis=2).mean(axis=1)
        return -np.log((weights * np.exp(distances / -SIGMA)).sum(axis=2) + background).sum(axis=1)

    return compute_cost


def time_frames(solve, inputs):
    """Solve the frames sequentially; return the results and the mean milliseconds."""
    start_time = time.perf_counter()
    results = [solve(*arguments) for arguments in inputs]
    return results, 1e3 * (time.perf_counter() - start_time) / len(inputs)


def compute_bounds(estimates):
    modes = np.vstack([estimate.modes for estimate in estimates])
    return np.column_stack([modes.min(axis=0), modes.max(axis=0)])


def compare_with_baseline(frames, objective):
    """Print a row for each setting of the baseline; return whether every frame met the gap."""
    results, fuse_ms = time_frames(
        partial(of.fuse, gap=GAP), [(frame, objective) for frame in frames]
    )
    print(f"{objective}: {fuse_ms:.3f} ms a frame")
    baseline_inputs = [
        (build_cost_function(frame, objective), compute_bounds(frame)) for frame in frames
    ]
    min_costs = np.concatenate(
        [
            compute_cost(result.x)
            for (compute_cost, _), result in zip(baseline_inputs, results, strict=True)
        ]
    )
    values = [result.value if objective == "mean" else -result.value for result in results]
    is_correct = all(result.optimal for result in results) and np.allclose(min_costs, values)

    evolve = partial(differential_evolution, vectorized=True, updating="deferred", rng=0)
    for name, options in SETTINGS.items():
        baseline_results, baseline_ms = time_frames(partial(evolve, **options), baseline_inputs)
        excess_costs = (
            np.array([baseline_result.fun for baseline_result in baseline_results]) - min_costs
        )
        print(
            f"  SciPy, {name:10} {baseline_ms:6.1f} ms {baseline_ms / fuse_ms:6.1f}x"
            f"  misses the gap in {np.sum(excess_costs > GAP):2} of {len(frames)} frames,"
            f" is better by at most {max(0, -excess_costs.min()):.0e}"
        )
        is_correct &= excess_costs.min() >= -GAP
    return is_correct


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the directory that holds face.csv")
    parser.add_argument("--every", type=int, default=1, help="use every n-th frame")
    arguments = parser.parse_args()
    candidates = read_candidates(arguments.data / "face.csv")
    frames = [candidates[index] for index in range(0, len(candidates), arguments.every)]
    outcomes = [
        compare_with_baseline(frames, objective) for objective in (of.Posterior(SIGMA), "mean")
    ]
    if not all(outcomes):
        sys.exit("a frame was not proved optimal, or the baseline improved on it by more than GAP")


if __name__ == "__main__":
    main()
