"""How often the 95% ellipsoid of an interrupted run contains the truth and the finished result."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import chi2

from benches.cues import suite
from orthofuse import cues
from orthofuse._files import write_atomically
from tests.support.cue_scenes import Problem, fit_model

ITERATION_LIMITS = (1, 2, 3, suite.MAX_ITERATIONS)


def generate_rows(scene: str, args: argparse.Namespace) -> Iterator[list[str]]:
    calibrated = suite.generate_trials(scene, args)
    metric = calibrated[0][0].metric
    scale = chi2.ppf(0.95, len(metric)) / len(metric)
    for name, trials, options in [
        ("partial", calibrated, {}),
        ("partial, fitted without truth", suite.generate_trials(scene, args, use_truth=False), {}),
        ("paper", calibrated, {"strategy": "paper"}),
        ("early", calibrated, {"strategy": "early"}),
        ("features first, then early", calibrated, {"strategy": "early", "start": "one-step"}),
    ]:
        results_by_limit = [
            [
                cues.integrate(p.prior, p.cues, model=m, max_iterations=n, **options)
                for p, m in trials
            ]
            for n in ITERATION_LIMITS
        ]
        truth = [
            cues.coverage(results, [p.truth for p, _ in trials]) for results in results_by_limit
        ]
        finished = [
            cues.coverage(results, [result.mean for result in results_by_limit[-1]])
            for results in results_by_limit[:-1]
        ]
        radii = [
            np.median([np.sqrt(scale * np.sum(metric * o.cov)) for o in s])
            for s in results_by_limit
        ]
        yield [
            scene,
            name,
            *(
                " / ".join(f"{100 * fraction:.1f}" for fraction in fractions)
                for fractions in (truth, finished)
            ),
            " / ".join(f"{radius:.2f}" for radius in radii),
        ]


def draw_figure(train: list[Problem], test: list[Problem], path: Path) -> None:
    """Draw the paper's Figure 10 beside performance profiles."""
    from matplotlib.figure import Figure

    model, figure = fit_model(train), Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for strategy in ("early", "paper", "partial"):
        options = {"model": model, "strategy": strategy, "max_iterations": suite.MAX_ITERATIONS}
        runs = [list(cues.iterate(p.prior, p.cues, **options)) for p in test]
        entropies = cues.containment([r[0] for r in runs], [r[-1] for r in runs])
        cues.plot_containment(entropies, left, label=strategy)
        profile = cues.performance_profile(runs, [p.truth for p in test], metric=test[0].metric)
        right.step(profile.effort, 100 * profile.within(0.3 * test[0].max_error), where="post")
    left.set_title("Containment after one iteration")
    right.set(title="Performance profile", xlabel="cue evaluations", ylabel="% of runs accurate")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=90)


def main() -> None:
    parser = suite.create_parser(__doc__, ["large", "wrong", "warehouse"])
    parser.add_argument("--plot", type=Path, help="draw the first scene into this file instead")
    args = parser.parse_args()
    if args.plot:
        draw_figure(*next(suite.generate_folds(args.scenes[0], args)), args.plot)
        return
    header = ["Scene", "Method", "% containing the truth after 1 / 2 / 3 / all iterations"]
    header += ["% containing the finished result", "Median radius"]
    suite.print_table(header, (r for s in args.scenes for r in generate_rows(s, args)))


if __name__ == "__main__":
    main()
