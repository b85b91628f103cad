"""The paper's comparison of exact max fusion with RANSAC, for 2 to 5 parts and 20 to 200 modes.

    python -m benches.tracking.paper

A rendered chain of limbs is tracked by the paper's method, and only the fusion step differs. The
threshold is infinite, so that every part has exactly the stated number of modes.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import orthofuse as of
from benches.tracking.common import use_one_thread
from orthofuse.tracking import PaperPreset, Ransac
from tests.support.tracking_scenes import measure_chain_error


def measure_fusion(
    bone_count: int, mode_count: int, fuse: Callable[..., Any], frame_count: int
) -> tuple[float, float]:
    """Return the mean joint error in pixels, and the milliseconds per fusion."""
    seconds = []

    def time_fusion(*arguments: Any) -> Any:
        start_time = time.process_time()
        result = fuse(*arguments)
        seconds.append(time.process_time() - start_time)
        return result

    preset = PaperPreset(threshold=np.inf, max_modes=mode_count, fuse=time_fusion)
    return measure_chain_error(bone_count, preset, frame_count), 1000 * float(np.mean(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=25)
    parser.add_argument("--modes", type=int, nargs="+", default=[20, 60, 200])
    parser.add_argument("--iterations", type=int, nargs="+", default=[1000, 100_000])
    args = parser.parse_args()
    use_one_thread()
    fusions = {"Exact": of.fuse} | {f"RANSAC {n:,}": Ransac(n) for n in args.iterations}
    print("| Parts | Modes |", " | ".join(f"{name}: px | ms" for name in fusions), "|")
    print("| --- " * (2 + 2 * len(fusions)) + "|")
    for parts in range(2, 6):
        for modes in args.modes:
            results = (measure_fusion(parts, modes, fuse, args.frames) for fuse in fusions.values())
            cells = " | ".join(f"{error:.1f} | {ms:.3g}" for error, ms in results)
            print(f"| {parts} | {modes} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
