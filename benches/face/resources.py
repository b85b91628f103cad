"""Time by frame size, and memory over a long run in which the face is repeatedly lost.

python -m benches.face.resources
"""

import argparse
import time

import cv2
import numpy as np
import psutil

from benches.tracking.common import use_one_thread
from orthofuse.tracking.face import FaceTracker
from orthofuse.tracking.face.render import Scene


def measure_milliseconds(tracker: FaceTracker, frames, zoom: int) -> float:
    seconds = []
    for frame in frames:
        resized = cv2.cvtColor(cv2.resize(frame, None, fx=zoom, fy=zoom), cv2.COLOR_GRAY2BGR)
        start_time = time.process_time()
        tracker.update(resized)
        seconds.append(time.process_time() - start_time)
    return 1e3 * float(np.mean(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10_000)
    frame_count = parser.parse_args().frames
    use_one_thread()
    scene, tracker = Scene(0, 200), FaceTracker()
    frames, empty_frames = list(scene), [scene.frame(index, empty=True) for index in range(20)]
    for zoom in (1, 2, 6):
        start_time = time.process_time()
        tracker.init(cv2.resize(frames[0], None, fx=zoom, fy=zoom), zoom * np.array(scene.box))
        print(
            f"{320 * zoom}x{240 * zoom}: init {1e3 * (time.process_time() - start_time):.0f} ms, "
            f"tracking {measure_milliseconds(tracker, frames, zoom):.1f} ms, "
            f"lost {measure_milliseconds(tracker, empty_frames, zoom):.1f} ms"
        )

    tracker.init(frames[0], scene.box)
    cycle, megabytes, correct_count = frames + frames[::-1] + empty_frames, [], 0
    for frame_index in range(frame_count):
        index = frame_index % len(cycle)
        correct_count += tracker.update(cycle[index])[0] == (index < 2 * len(frames))
        if (frame_index + 1) % (frame_count // 5) == 0:
            megabytes.append(f"{psutil.Process().memory_info().rss / 1e6:.1f}")
    print(
        f"{', '.join(megabytes)} MB after each fifth; "
        f"ok is correct in {correct_count / frame_count:.1%} of frames"
    )


if __name__ == "__main__":
    main()
