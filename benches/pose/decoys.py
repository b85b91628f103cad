"""Gross errors and speed on corrupted tracks, against the top peak and Anipose's Viterbi filter.

    python -m benches.pose.decoys DIRECTORY... [--settings FILE] [--faults NAME...]

Each directory holds `joints.csv` (frame, track, joint, x, y, score) and `skeleton.csv`. The first
track is tracked, and any other long track supplies decoys. The baselines get the settings that make
the fewest errors on the first seed; orthofuse gets `animals=1`. Finding Anipose's
takes many minutes, so `--settings` keeps them in a file for the next run.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benches.pose import baselines
from orthofuse.pose import Detections, fuse_poses
from tests.support.pose_faults import (
    Array,
    Faults,
    count_errors,
    find_smooth_joints,
    inject_faults,
    read_recording,
    select_top_peaks,
)

FAULTS = {
    "flicker": Faults(dropouts=0.05, decoys=0.1, run=1),
    "runs": Faults(dropouts=0.05, decoys=0.1, run=8),
    "heavy": Faults(dropouts=0.1, decoys=0.25, run=5),
}
# At its default threshold the filter is slow, so it is timed on this many frames.
_TIMED_FRAMES = 100
_HEADINGS = ("gross", "smooth", "misplaced", "missed", "blank", "joints", "ms/frame")


def time_method(
    method: Callable[[Detections], Array], detections: Detections
) -> tuple[Array, float]:
    """Return a method's result and its CPU seconds per frame."""
    start = time.process_time()
    xy = method(detections)
    return xy, (time.process_time() - start) / len(xy)


def compare_methods(
    directory: Path, faults: str, seeds: int, settings_cache: dict[str, list[float]]
) -> None:
    recording = read_recording(directory)
    inputs = [inject_faults(recording, 1, FAULTS[faults], seed) for seed in range(seeds)]
    first, has_true_peak = inputs[0]

    def count_gross_errors(xy: Array) -> int:
        return count_errors(xy, recording, has_true_peak).gross_count

    key = f"{directory.name} {faults} 0"
    if key not in settings_cache:
        settings_cache[key] = list(
            baselines.tune_settings(
                lambda trial: count_gross_errors(baselines.run_anipose(first, trial)),
                recording.mean_bone_length,
            )
        )
    best = baselines.Settings(*settings_cache[key])
    threshold = min(
        baselines.SCORE_THRESHOLDS,
        key=lambda trial: count_gross_errors(select_top_peaks(first, trial)),
    )
    methods = {
        "top peak": partial(select_top_peaks, score_threshold=threshold),
        "Anipose": partial(baselines.run_anipose, settings=best),
        "orthofuse": lambda detections: (
            fuse_poses(detections, recording.skeleton, animals=1, workers=1).xy
        ),
    }

    print(f"\n{directory.name}, {faults}. Anipose at {best}")
    print(f"  {'':10}" + "".join(f"{heading:>10}" for heading in _HEADINGS))
    baselines.import_viterbi_path()
    totals, frame_seconds = [], {}
    for name, method in methods.items():
        counts, seconds = [], []
        for detections, has_true_peak in inputs:
            xy, per_frame = time_method(method, detections)
            all_errors = count_errors(xy, recording, has_true_peak)
            smooth_errors = count_errors(
                xy, recording, has_true_peak, find_smooth_joints(recording)
            )
            counts.append([all_errors.gross_count, smooth_errors.gross_count, *all_errors])
            seconds.append(per_frame)
        totals.append(np.sum(counts, 0))
        frame_seconds[name] = float(np.median(seconds))
        print(
            f"  {name:10}"
            + "".join(f"{n:10}" for n in totals[-1])
            + f"{frame_seconds[name] * 1e3:10.2f}"
        )
    ratio, smooth_ratio, *_ = totals[-1] / np.maximum(np.min(totals[:-1], 0), 1)
    print(f"  error ratio to the better baseline: {ratio:.2f}; smooth joints: {smooth_ratio:.2f}")

    start = Detections(first.xy[:_TIMED_FRAMES], first.scores[:_TIMED_FRAMES], first.joints)
    unfiltered = best._replace(score_threshold=baselines.Settings().score_threshold)
    _, with_all = time_method(partial(baselines.run_anipose, settings=unfiltered), start)
    tuned_speedup = frame_seconds["Anipose"] / frame_seconds["orthofuse"]
    default_speedup = with_all / frame_seconds["orthofuse"]
    print(
        f"  {tuned_speedup:.0f}x Anipose's speed at those settings, and "
        f"{default_speedup:.0f}x at its default threshold ({with_all * 1e3:.1f} ms)"
    )
    if (animals := recording.points.shape[1]) > 1:
        detections, has_true_peak = inject_faults(recording, animals, FAULTS[faults], 0)
        solve = partial(fuse_poses, skeleton=recording.skeleton, animals=animals, workers=1)
        xy, per_frame = time_method(lambda detections: solve(detections).xy, detections)
        joint_errors = count_errors(xy, recording, has_true_peak)
        print(
            f"  all {animals} animals at once: {joint_errors.gross_count} gross errors in "
            f"{joint_errors.joints} joints, {per_frame * 1e3:.2f} ms a frame"
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--settings", type=Path)
    args = parser.parse_args(argv)
    settings_cache = (
        json.loads(args.settings.read_text()) if args.settings and args.settings.exists() else {}
    )
    for directory in args.directories:
        for faults in args.faults:
            compare_methods(directory, faults, args.seeds, settings_cache)
            if args.settings:
                args.settings.write_text(json.dumps(settings_cache))


if __name__ == "__main__":
    main()
