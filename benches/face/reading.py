"""The initial fit's error in yaw, and the regression of estimated on true expression weights.

python -m benches.face.reading
"""

import numpy as np

from benches.face.common import create_scene_parser, render_scenes
from benches.tracking.common import use_one_thread
from orthofuse.tracking.face import FaceTracker
from orthofuse.tracking.face.geometry import POSE_SIZE, YAW
from orthofuse.tracking.face.render import Scene

YAW_DEGREES, SUBJECT_COUNT = (0, 15, 30), 8


def compute_initial_yaw_error(seed: int, degrees: float) -> float:
    scene, tracker = Scene(seed, 1), FaceTracker()
    scene.states[0, YAW] = np.radians(degrees)
    # The box moves by half the mean displacement that the yaw causes.
    shift = (scene.markers(0) - Scene(seed, 1).markers(0)).mean(axis=0)
    tracker.init(scene.frame(0), np.array([*shift / 2, 0, 0]) + scene.box)
    return abs(tracker.face.yaw - degrees)


def main() -> None:
    args = create_scene_parser(__doc__, scene_count=2).parse_args()
    use_one_thread()
    for yaw in YAW_DEGREES:
        errors = [
            compute_initial_yaw_error(seed, yaw * (-1) ** seed) for seed in range(SUBJECT_COUNT)
        ]
        print(f"starting at a yaw of {yaw}: median error {np.median(errors):.1f} degrees")

    true_weights, estimated_weights, tracker = [], [], FaceTracker()
    for scene, frames in render_scenes(args):
        tracker.init(frames[0], scene.box)
        estimated_weights += [tracker.update(frame)[1].state[POSE_SIZE:] for frame in frames[1:]]
        true_weights += list(scene.states[1:, POSE_SIZE:])
    for name, x, y in zip(
        tracker.model.expression_names,
        np.array(true_weights).T,
        np.array(estimated_weights).T,
        strict=True,
    ):
        slope, correlation = np.polyfit(x, y, 1)[0], np.corrcoef(x, y)[0, 1]
        print(f"{name}: slope {slope:.2f}, correlation {correlation:.2f}")


if __name__ == "__main__":
    main()
