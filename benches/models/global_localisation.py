"""Localise a robot of the UTIAS MRCLAM data from single frames, with no prior or labels."""

import argparse
import time
from pathlib import Path

import numpy as np

import orthofuse as of
from orthofuse import models

# Each robot's range scale and bearing bias in radians. Its camera reports depth along its axis.
CALIBRATIONS = {1: (1.028, 0), 2: (1.053, 0), 3: (1.028, 0), 4: (1.05, -0.014), 5: (1.034, 0)}
MIN_LANDMARK_COUNT = 4
# Metres.
MAX_ERROR = 0.5


def iter_frames(directory, robot):
    """Yield the readings, landmarks and true position of each frame that has enough landmarks."""
    log, (scale, bias) = dict(np.load(directory / f"robot{robot}.npz")), CALIBRATIONS[robot]
    depths, bearings = log["observation"].astype(float).T
    readings, steps = (
        np.column_stack([depths / np.cos(bearings) / scale, bearings - bias]),
        log["observation_step"],
    )
    counts = np.bincount(steps[log["observation_landmark"] >= 0], minlength=len(log["time"]))
    for step in np.flatnonzero((counts >= MIN_LANDMARK_COUNT) & log["truth_valid"]):
        yield readings[steps == step], log["landmarks"], log["truth"][step, :2]


def localise_robot(readings, landmarks, range_sigma, bearing_sigma):
    estimates = [
        of.Estimate(
            landmarks, model=models.RangeBearing(z), sigma=[range_sigma * (1 + z[0]), bearing_sigma]
        )
        for z in readings
    ]
    return of.fuse(estimates, of.MaxMixture(), workers=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--robots", type=int, nargs="+", default=list(CALIBRATIONS))
    parser.add_argument(
        "--sigmas", type=float, nargs=2, default=(0.01, 0.01), metavar=("RANGE", "BEARING")
    )
    args = parser.parse_args()
    rows = []
    for robot in args.robots:
        for readings, landmarks, position in iter_frames(args.directory, robot):
            start_time = time.perf_counter()
            result = localise_robot(readings, landmarks, *args.sigmas)
            is_right = np.linalg.norm(result.x[:2] - position) <= MAX_ERROR
            rows.append((robot, is_right, result.optimal, time.perf_counter() - start_time))
    table = np.array(rows)
    for label, (_, is_right, is_proved, seconds) in [
        *((f"robot {robot}", table[table[:, 0] == robot].T) for robot in args.robots),
        ("all", table.T),
    ]:
        print(
            f"{label}: {is_right.mean():.1%} of {len(seconds)} frames within {MAX_ERROR} m, "
            f"{is_proved.mean():.0%} proved, median {1e3 * np.median(seconds):.1f} ms"
        )


if __name__ == "__main__":
    main()
