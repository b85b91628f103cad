"""Time `fuse_batch` against a loop over `fuse`, on one core and on all, and at ten times the size.

Usage: python -m benches.fusion.batch [--frames 1000000]
"""

import argparse
import resource
import timeit

import numpy as np

import orthofuse as of

SOURCE_COUNT, MODE_COUNT = 8, 20


def generate_modes(frame_count):
    """Generate candidates for a 2-D position among clutter; two sources are outliers."""
    rng = np.random.default_rng(0)
    modes = rng.random((frame_count, SOURCE_COUNT, MODE_COUNT, 2))
    modes *= 200
    for source in range(SOURCE_COUNT - 2):
        modes[:, source, 0] = 100 + rng.normal(0, 0.5, (frame_count, 2))
    return modes


def measure_seconds(function, repeat_count=1):
    """Return the minimum seconds per call, with the garbage collector enabled."""
    return min(timeit.repeat(function, "gc.enable()", repeat=repeat_count, number=1))


def get_peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    frame_count = parser.parse_args().frames
    modes = generate_modes(frame_count)
    tenth, hundredth = modes[: frame_count // 10], modes[: frame_count // 100]

    def fuse_each_frame():
        for frame in hundredth:
            of.fuse([of.Estimate(source) for source in frame], "median")

    def time_batch(batch, repeat_count, **options):
        seconds = measure_seconds(lambda: of.fuse_batch(batch, "median", **options), repeat_count)
        return 1e6 * seconds / len(batch)

    # Microseconds per frame.
    loop = 1e6 * measure_seconds(fuse_each_frame, 3) / len(hundredth)
    serial, parallel = time_batch(tenth, 3, workers=1), time_batch(tenth, 3)
    total_seconds = time_batch(modes, 1) * frame_count / 1e6
    growth = 1e6 * total_seconds / (parallel * len(tenth))
    print(f"loop over fuse   {loop:6.2f} us a frame")
    print(f"batch, one core  {serial:6.2f} us a frame, {loop / serial:.2f}x the loop")
    print(f"batch, all cores {parallel:6.2f} us a frame, {serial / parallel:.2f}x one core")
    print(f"{frame_count} frames: {total_seconds:.1f} s, {growth:.1f}x a tenth of them")
    print(f"peak memory, input included: {get_peak_bytes() / modes.nbytes:.2f}x the input")


if __name__ == "__main__":
    main()
