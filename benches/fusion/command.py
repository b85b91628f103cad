"""Time start-up and ``orthofuse fuse``, on a small table and on a large one.

python -m benches.fusion.command
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_SOURCE_COUNT, _MODE_COUNT, _REPEAT_COUNT = 8, 20, 5


def write_table(path, frame_count):
    rng, rows = np.random.default_rng(0), np.arange(frame_count * _SOURCE_COUNT * _MODE_COUNT)
    labels = [rows // (_SOURCE_COUNT * _MODE_COUNT), rows // _MODE_COUNT % _SOURCE_COUNT]
    table = np.column_stack([*labels, rng.uniform([0, 0, 0.001], [300, 300, 1], (len(rows), 3))])
    np.savetxt(
        path, table, "%d,part%d,%.2f,%.2f,%.3f", header="frame,source,x,y,score", comments=""
    )


def main():
    commands = {
        f"import {module}": ["-c", f"import {module}"]
        for module in ("numpy", "orthofuse", "pyarrow.csv")
    }
    with tempfile.TemporaryDirectory() as directory:
        for frame_count in (1, 10_000):
            path = Path(directory, f"{frame_count}.csv")
            write_table(path, frame_count)
            megabytes = path.stat().st_size / 1e6
            name = f"fuse {frame_count} x {_SOURCE_COUNT} x {_MODE_COUNT}, {megabytes:.2f} MB"
            commands[name] = ["-m", "orthofuse", "fuse", path, "--objective", "median"]
        durations = {name: [] for name in commands}
        for _ in range(_REPEAT_COUNT):
            for name, arguments in commands.items():
                start_time = time.perf_counter()
                subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
                durations[name].append(time.perf_counter() - start_time)
    for name, seconds in durations.items():
        print(f"{name:40}{1e3 * statistics.median(seconds):6.0f} ms")


if __name__ == "__main__":
    main()
