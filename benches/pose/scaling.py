"""Time and memory against the length of a recording.

    python -m benches.pose.scaling [--frames 10000 100000]

Three simulated animals each have a peak for every joint. Every size runs in a new process, once as
it is and once with one frame of 1,000 candidates per joint.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from orthofuse.pose import Detections, fuse_poses
from tests.support.quadruped import BONES, JOINTS, simulate_walk

ANIMAL_COUNT, CROWDED_COUNT = 3, 1000


def measure_run(frame_count: int, is_crowded: bool) -> tuple[float, float]:
    """Return the CPU seconds of `fuse_poses`, and the process's peak memory in MB."""
    rng = np.random.default_rng(0)
    walks = [simulate_walk(frame_count, start=200j * i, seed=i) for i in range(ANIMAL_COUNT)]
    positions = np.stack(walks, 2)
    frame, joint, _ = np.indices(positions.shape).reshape(3, -1)
    rows = np.column_stack(
        [positions.real.ravel(), positions.imag.ravel(), rng.uniform(0.6, 1, positions.size)]
    )
    if is_crowded:
        extra_joints = np.repeat(np.arange(len(JOINTS)), CROWDED_COUNT)
        extra_rows = rng.uniform([0, 0, 0.05], [500, 500, 0.3], (len(extra_joints), 3))
        frame, joint = (
            np.append(frame, np.full_like(extra_joints, 5)),
            np.append(joint, extra_joints),
        )
        rows = np.concatenate([rows, extra_rows])
    detections = Detections.from_rows(frame, joint, rows, JOINTS, np.arange(frame_count))
    start = time.process_time()
    poses = fuse_poses(detections, BONES, workers=1)
    seconds = time.process_time() - start
    assert poses.xy.shape[1] == ANIMAL_COUNT
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", nargs="+", type=int, default=[10_000, 100_000])
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for frame_count in parser.parse_args(argv).frames:
            for is_crowded in (False, True):
                seconds, megabytes = executor.submit(measure_run, frame_count, is_crowded).result()
                label = f"{frame_count:,} frames" + ", one crowded" * is_crowded
                print(f"{label:30}{seconds:8.2f} s{megabytes:8.0f} MB", flush=True)


if __name__ == "__main__":
    main()
