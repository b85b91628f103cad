"""Measure Mixture: accuracy and proofs on real part matches, then time and memory by shape.

    python -m benches.scored.mixture [DATA] [--seconds 10] [--seed 0] [--shapes NAME ...]

DATA holds part_matches/face.csv, face_answers.csv and finger.csv; without it, only the generated
shapes run. Their weights span three orders of magnitude and are independent of which mode is true.
"""

import argparse
import csv
import multiprocessing
import resource
import statistics
import time
from pathlib import Path

import numpy as np

import orthofuse as of
from benches.fusion.timing import time_call
from orthofuse.io.candidates import read_candidates
from tests.support.fusion.problems import generate_dims, generate_planted_problem

# Topology, estimate count, variable size, mode count and outlier fraction.
WORKLOADS = {
    "patches": ("dense", 8, 2, 200, 0.3),
    "many patches": ("dense", 1000, 2, 100, 0.4),
    "rigid poses": ("dense", 20, 6, 200, 0.4),
    "five bones": ("chain", 5, 2, 200, 0.0),
    "long chain": ("chain", 100, 2, 200, 0.0),
    "skeleton": ("tree", 15, 2, 200, 0.0),
    "ring": ("loop", 12, 2, 200, 0.0),
    "mixed sensors": ("overlap", 12, 3, 40, 0.0),
}
# A result within this distance of the label counts as correct.
_MAX_ERROR_PIXELS = 20


def fuse_frames(path, objective):
    """Return each frame's verified result by its label, and a summary of proofs and time."""
    candidates = read_candidates(path)
    results, milliseconds = {}, []
    for index, frame in enumerate(candidates.frames):
        estimates = candidates[index]
        start_time = time.perf_counter()
        results[frame] = of.fuse(estimates, objective)
        milliseconds.append(1e3 * (time.perf_counter() - start_time))
        of.verify(estimates, results[frame])
    proved_count = sum(result.optimal for result in results.values())
    speed = f"median {statistics.median(milliseconds):.2f} ms, slowest {max(milliseconds):.2f} ms"
    return (
        results,
        f"{path.name}, {objective}: {proved_count} of {len(milliseconds)} proved, {speed}",
    )


def report_part_matches(directory):
    """Print the figures on the real part matches, with the default background and with none."""
    with (directory / "face_answers.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    labels = {row["frame"]: (float(row["true_x"]), float(row["true_y"])) for row in rows}
    for objective in (of.Mixture(2), of.Mixture(2, background=0)):
        results, line = fuse_frames(directory / "face.csv", objective)
        errors = [np.linalg.norm(result.x - labels[frame]) for frame, result in results.items()]
        print(
            f"{line}; {sum(e <= _MAX_ERROR_PIXELS for e in errors)} within {_MAX_ERROR_PIXELS} px"
        )
        print(fuse_frames(directory / "finger.csv", objective)[1])


def measure_workload(name, seed, seconds):
    """Return a summary line. Peak memory is per process, so run each call in a new one."""
    topology, estimate_count, variable_size, mode_count, outlier_fraction = WORKLOADS[name]
    rng = np.random.default_rng(seed)
    problem = generate_planted_problem(
        rng,
        generate_dims(rng, topology, estimate_count, variable_size),
        mode_count,
        outlier_fraction=outlier_fraction,
    )
    weights = 10 ** rng.uniform(-3, 0, (estimate_count, mode_count))

    def solve():
        arrays = zip(problem.modes, problem.dims, weights, strict=True)
        return of.fuse(
            [of.Estimate(*arguments) for arguments in arrays], of.Mixture(1), time_limit=seconds
        )

    # Linux counts this in kilobytes.
    initial_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result, elapsed = time_call(solve)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kilobytes) / 1024
    proof = "proved" if result.optimal else f"gap {result.bound - result.value:.1f}"
    size = f"{estimate_count} x {mode_count}"
    return f"{name:15}{size:>12}{1e3 * elapsed:11.2f} ms{megabytes:6.0f} MB  {proof}"


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--shapes", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data:
        report_part_matches(args.data / "part_matches")
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        for name in args.shapes:
            print(pool.apply(measure_workload, (name, args.seed, args.seconds)), flush=True)


if __name__ == "__main__":
    main()
