"""DeCarlo's seven frameworks on rendered faces, drawn as his Figures 9 and 10.

python -m benches.face.paper [--figures DIRECTORY]
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benches.face.common import (
    MAX_RELATIVE_ERROR,
    Evaluation,
    create_scene_parser,
    evaluate_tracker,
    render_scenes,
)
from benches.tracking.common import use_one_thread
from orthofuse import cues
from orthofuse.tracking.face import FaceTracker
from orthofuse.tracking.face.tracker import HIGH_CONFIDENCE, STEP_TOLERANCE
from tests.support.constraint_baseline import constrain

# Enough for every framework to converge.
MAX_ITERATIONS = 20


class Framework(FaceTracker):
    """One integration strategy on a subset of the cues. As in the paper, without redetection."""

    def __init__(
        self, strategy: str, cue_names: tuple[str, ...] = ("flow", "contours", "features")
    ):
        super().__init__()
        self._strategy, self._cue_names = strategy, cue_names
        self.step_counts: list[int] = []

    def _integrate_cues(self, frame_cues, remaining_seconds):
        by_name = {cue.name: cue for cue in frame_cues}
        prior = cues.Gaussian(self._filter.x, self._filter.P)
        result, step_count = self.solve_frame(prior, [by_name[name] for name in self._cue_names])
        self._filter.x, self._filter.P = result.mean, result.cov
        self.step_counts.append(step_count)

    def solve_frame(self, prior, frame_cues, iterations=MAX_ITERATIONS, strategy=None):
        strategy = strategy or self._strategy
        limits = {"max_iterations": iterations, "tolerance": STEP_TOLERANCE}
        if strategy == "constraint":
            # Flow's six best-determined directions are about the rigid motion.
            result = constrain(prior, frame_cues, fixed=6, **limits)
            return result, sum(result.steps)
        result = cues.integrate(
            prior, frame_cues, model=self._error_models, strategy=strategy, **limits
        )
        return result, sum(cue.steps for cue in result.cues.values())

    def _retry_after_large_motion(self, frame, previous_state, window, features, end_time):
        if "features" not in self._cue_names:
            return window, features
        return super()._retry_after_large_motion(frame, previous_state, window, features, end_time)

    def _verify_track(self, frame, is_flow_reliable, is_late):
        subject, motion = self._subject, self._filter
        if "features" in self._cue_names:
            samples = subject.patches.sample_window(self._window, motion.x)
            if subject.appearance.compute_confidence(samples) > HIGH_CONFIDENCE:
                subject.appearance.update_templates(samples)
                if "contours" in self._cue_names:
                    motion.x = subject.refine_shape(self._window, motion.x, self._process_noise)
        self._set_result(1.0)


class ContainmentRecorder(Framework):
    """Solves each frame with and without the error model, for one iteration and in full."""

    def __init__(self) -> None:
        super().__init__("partial")
        self.estimates = defaultdict(list)

    def solve_frame(self, prior, frame_cues):
        for strategy in ("early", "partial"):
            pair = [
                Framework.solve_frame(self, prior, frame_cues, n, strategy)[0]
                for n in (1, MAX_ITERATIONS)
            ]
            self.estimates[strategy].append(pair)
        return pair[1], 0


FRAMEWORKS: dict[str, Callable[[], FaceTracker]] = {
    "flow alone": partial(Framework, "early", ("flow",)),
    "contours alone": partial(Framework, "early", ("contours",)),
    "features alone": partial(Framework, "early", ("features",)),
    "late": partial(Framework, "late"),
    "early": partial(Framework, "early"),
    "constraint": partial(Framework, "constraint"),
    "partial results": partial(Framework, "partial"),
    "partial results, Eq. 9 as printed": partial(Framework, "paper"),
    "FaceTracker": FaceTracker,
}


def main() -> None:
    parser = create_scene_parser(__doc__, scene_count=4)
    parser.add_argument(
        "--figures", type=Path, help="output directory for the first scene's figures"
    )
    args = parser.parse_args()
    use_one_thread()
    evaluations, steps, recorder = defaultdict(list), defaultdict(list), ContainmentRecorder()
    for scene, frames in render_scenes(args):
        for name, create_tracker in FRAMEWORKS.items():
            tracker = create_tracker()
            evaluations[name].append(evaluate_tracker(tracker, scene, frames))
            steps[name] += getattr(tracker, "step_counts", [])
        if not recorder.estimates:
            evaluate_tracker(recorder, scene, frames)

    print("| Framework | Mean error by scene, % of width | Frames lost | Cue steps a frame |")
    print("| --- | --- | --- | --- |")
    for name, runs in evaluations.items():
        errors = ", ".join(f"{100 * run.relative_errors.mean():.2f}" for run in runs)
        work = f"{np.mean(steps[name]):.1f}" if steps[name] else ""
        print(f"| {name} | {errors} | {np.mean([run.is_lost for run in runs]):.1%} | {work} |")
    print(f"Lost: ok is False, or the error exceeds {MAX_RELATIVE_ERROR:.0%} of the width.")

    entropies = {}
    for strategy, pairs in recorder.estimates.items():
        first, last = zip(*pairs, strict=True)
        entropies[strategy] = cues.containment(first, last)
        medians = np.median(entropies[strategy], axis=0).round(1)
        coverage = cues.coverage(first, [estimate.mean for estimate in last])
        print(
            f"{strategy}: the first iteration's 95% ellipsoid contains the converged mean in "
            f"{coverage:.1%} of frames; median cross-entropies {medians}"
        )
    if args.figures:
        plot_figures({name: runs[0] for name, runs in evaluations.items()}, entropies, args.figures)


def plot_figures(
    evaluations: dict[str, Evaluation], entropies: dict[str, np.ndarray], output_directory: Path
) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 5), layout="constrained")
    names = list(evaluations)
    for ax, panel_names in zip(
        figure.subplots(2, sharex=True, sharey=True), (names[:3], names[3:7]), strict=True
    ):
        for name in panel_names:
            errors = evaluations[name].pixel_errors
            ax.plot(range(1, len(errors) + 1), errors, f"C{names.index(name)}", lw=1, label=name)
        ax.set(yscale="log", ylim=(0.2, 400), ylabel="marker error (px)")
        ax.legend(ncols=4, loc="upper left", frameon=False)
    ax.set_xlabel("frame")
    figure.savefig(output_directory / "face-frameworks.png", dpi=80)

    figure = Figure((9, 4.2), layout="constrained")
    titles = {"early": "(a) early integration", "partial": "(b) with the model of partial results"}
    for ax, (strategy, title) in zip(
        figure.subplots(1, 2, sharex=True, sharey=True), titles.items(), strict=True
    ):
        cues.plot_containment(entropies[strategy], ax).set_title(title)
    figure.savefig(output_directory / "face-containment.png", dpi=80)


if __name__ == "__main__":
    main()
