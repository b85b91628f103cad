"""Resident memory while each tracker tracks, loses and redetects a target over 10,000 frames.

python -m benches.tracking.memory
"""

import argparse

import numpy as np
import psutil

from benches.tracking.common import use_one_thread
from tests.support.tracking_scenes import BoxScene, SkeletonScene, compute_chain_pose, create_chain


def compute_box_centre(time: int) -> complex:
    return 160 + 120j + 60 * np.exp(0.04j * time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10_000)
    frame_count = parser.parse_args().frames
    use_one_thread()
    trajectories = {
        BoxScene(compute_box_centre(0)): compute_box_centre,
        SkeletonScene(create_chain(3), compute_chain_pose(3, 0)): lambda t: compute_chain_pose(
            3, t
        ),
    }
    for scene, compute_pose in trajectories.items():
        megabytes, correct_count = [], 0
        for time in range(1, frame_count + 1):
            is_present = time % 500 < 480
            ok, _ = scene.track_frame(compute_pose(time) if is_present else None)
            correct_count += ok == is_present
            if time % (frame_count // 5) == 0:
                megabytes.append(f"{psutil.Process().memory_info().rss / 1e6:.1f}")
        print(
            f"{type(scene.tracker).__name__}: {', '.join(megabytes)} MB after each fifth; "
            f"ok is correct in {correct_count / frame_count:.1%} of frames"
        )


if __name__ == "__main__":
    main()
