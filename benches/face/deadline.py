"""Partial results against early integration, with deadlines below the mean frame time.

python -m benches.face.deadline
"""

from collections import defaultdict

import numpy as np

from benches.face.common import create_scene_parser, evaluate_tracker, render_scenes
from benches.tracking.common import use_one_thread
from orthofuse.tracking.face import FaceTracker


class EarlyIntegrationTracker(FaceTracker):
    """The same tracker with an iterated extended Kalman filter, which takes the cues in `order`."""

    def __init__(self, *order: str) -> None:
        super().__init__()
        self._strategy, self._order = "early", order

    def _integrate_cues(self, frame_cues, remaining_seconds):
        ordered = sorted(frame_cues, key=lambda cue: self._order.index(cue.name))
        super()._integrate_cues(ordered, remaining_seconds)


def main() -> None:
    parser = create_scene_parser(__doc__, scene_count=4)
    parser.add_argument(
        "--shares",
        type=float,
        nargs="*",
        default=[1 / 3, 2 / 3],
        help="deadlines, as fractions of the mean frame time",
    )
    args = parser.parse_args()
    use_one_thread()
    trackers = {
        "partial results": FaceTracker(),
        "early, in the paper's order": EarlyIntegrationTracker("flow", "contours", "features"),
        "early, features first": EarlyIntegrationTracker("features", "flow", "contours"),
    }
    rows, deadlines = defaultdict(list), defaultdict(list)
    for scene, frames in render_scenes(args):
        baseline = evaluate_tracker(FaceTracker(), scene, frames)
        rows["none", "partial results"].append(baseline)
        for fraction in args.shares:
            deadline = fraction * baseline.seconds.mean()
            deadlines[f"{fraction:.2f}"].append(deadline)
            for name, tracker in trackers.items():
                rows[f"{fraction:.2f}", name].append(
                    evaluate_tracker(tracker, scene, frames, deadline)
                )

    print("| Deadline | Integration | Mean error, % of width | Frames lost | ms: median, 95% |")
    print("| --- | --- | --- | --- | --- |")
    for (fraction, name), runs in rows.items():
        label = (
            f"{fraction} ({1e3 * np.mean(deadlines[fraction]):.2f} ms)"
            if fraction != "none"
            else fraction
        )
        error, lost_fraction = (
            np.mean([run.relative_errors for run in runs]),
            np.mean([run.is_lost for run in runs]),
        )
        median, percentile_95 = 1e3 * np.percentile([run.seconds for run in runs], [50, 95])
        print(
            f"| {label} | {name} | {100 * error:.2f} | {lost_fraction:.1%} | "
            f"{median:.2f}, {percentile_95:.2f} |"
        )


if __name__ == "__main__":
    main()
