"""Failures and evaluations of the iterative cues, for each strategy and baseline."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import numpy as np

from benches.cues import suite
from benches.cues.marquardt import solve_marquardt
from orthofuse import cues
from tests.support.constraint_baseline import constrain
from tests.support.cue_scenes import Array, Problem

type Method = Callable[[Problem], tuple[Array, float]]


def create_methods(model: cues.Model) -> dict[str, Method]:
    """Return the methods to compare, which all stop by the same rule."""
    stopping_rule: dict[str, Any] = {
        "max_iterations": suite.MAX_ITERATIONS,
        "tolerance": model.tolerance,
    }

    def run_integrate(problem: Problem, **options: Any) -> tuple[Array, float]:
        result = cues.integrate(problem.prior, problem.cues, **stopping_rule, **options)
        return result.mean, result.work

    def run_constraint(problem: Problem) -> tuple[Array, float]:
        result = constrain(
            problem.prior, problem.cues, fixed=len(problem.truth) * 2 // 3, **stopping_rule
        )
        return result.mean, np.dot(result.steps, [cue.cost for cue in problem.cues])

    return {
        "partial": partial(run_integrate, model=model),
        "partial, no model": run_integrate,
        "paper": partial(run_integrate, model=model, strategy="paper"),
        "early": partial(run_integrate, strategy="early"),
        "late": partial(run_integrate, strategy="late"),
        "constraint": run_constraint,
        "Levenberg-Marquardt": partial(solve_marquardt, features_first=False, **stopping_rule),
        "features first, then early": partial(run_integrate, strategy="early", start="one-step"),
        "features first, then Levenberg-Marquardt": partial(
            solve_marquardt, features_first=True, **stopping_rule
        ),
    }


def main() -> None:
    args = suite.create_parser(__doc__, suite.SCENES).parse_args()
    cells, times = defaultdict(list), defaultdict(list)
    for scene in args.scenes:
        trials = [
            (problem, create_methods(model))
            for problem, model in suite.generate_trials(scene, args)
        ]
        for name in trials[0][1]:
            start_time = process_time()
            results = [methods[name](problem) for problem, methods in trials]
            times[name].append(f"{(process_time() - start_time) / len(trials) * 1e3:.1f}")
            failed = [
                p.compute_error(x) > p.max_error
                for (p, _), (x, _) in zip(trials, results, strict=True)
            ]
            evaluations = np.mean([count for _, count in results])
            cells[name].append(f"{100 * np.mean(failed):.1f} / {evaluations:.1f}")
    for title, table in ("% failed / evaluations", cells), ("CPU ms a run", times):
        suite.print_table([title, *args.scenes], ([name, *row] for name, row in table.items()))


if __name__ == "__main__":
    main()
