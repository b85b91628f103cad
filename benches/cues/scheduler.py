"""The greedy scheduler's saving over round-robin when one cue takes five times as long."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from benches.cues import suite
from orthofuse import cues
from tests.support.cue_scenes import Array, Problem

COST_RATIO = 5
ACCURACY = 0.3  # of the error that counts as failure
MAX_WORK = 100  # steps of the cheap cue that are charged to a run that never reaches it


class PaddedCue:
    """A cue that keeps the processor busy until its step has lasted a set time."""

    def __init__(self, cue: cues.LeastSquares, cost: float, unit: float) -> None:
        self.cue, self.name, self.cost, self.seconds = cue, cue.name, cost, cost * unit

    def step(self, x: Array) -> cues.Evidence | None:
        end = perf_counter() + self.seconds
        evidence = self.cue.step(x)
        while perf_counter() < end:
            pass
        return evidence


def assign_costs(trial: suite.Trial, expensive: int, unit: float) -> suite.Trial:
    """Make one iterative cue expensive, and put the cheap one first, which favours round-robin.

    The model is given the step times that a fit on the padded cues would record.
    """
    problem, model = trial
    padded = [
        PaddedCue(problem.cues[1 - expensive], 1, unit),
        PaddedCue(problem.cues[expensive], COST_RATIO, unit),
    ]
    timed = {cue.name: replace(model.cues[cue.name], step_seconds=cue.seconds) for cue in padded}
    return replace(problem, cues=[*padded, problem.cues[2]]), replace(
        model, cues=model.cues | timed
    )


def is_accurate(problem: Problem, result: cues.Integration) -> bool:
    return problem.compute_error(result.mean) <= ACCURACY * problem.max_error


def measure_effort(problem: Problem, by: str, max_effort: float, **options: Any) -> float:
    """Return the work or time until the estimate is first accurate."""
    steps = cues.iterate(problem.prior, problem.cues, **options)
    first = next((result for result in steps if is_accurate(problem, result)), None)
    if first is None or by == "work":
        return max_effort if first is None else first.work
    # The iterator also builds a result after each step, so time one call that stops there.
    start_time = perf_counter()
    repeat = cues.integrate(problem.prior, problem.cues, budget=first.work, **options)
    seconds = perf_counter() - start_time
    return min(seconds if is_accurate(problem, repeat) else first.seconds, max_effort)


def compare_schedules(trials: Sequence[suite.Trial], by: str, max_effort: float) -> Array:
    """Return the effort of round-robin and of greedy, one row for each run."""
    limit = {"budget" if by == "work" else "deadline": max_effort}
    schedules = ("round-robin", "greedy")
    return np.array(
        [
            [measure_effort(p, by, max_effort, model=m, schedule=s, **limit) for s in schedules]
            for p, m in trials
        ]
    )


def measure_max_overrun(trials: Sequence[suite.Trial], unit: float) -> float:
    """Return the maximum overrun of a deadline of 1 to 15 units, in steps of the expensive cue."""
    overruns = []
    for (problem, model), units in zip(trials, np.linspace(1, 15, len(trials)), strict=True):
        start_time = perf_counter()
        cues.integrate(problem.prior, problem.cues, model=model, deadline=units * unit)
        overruns.append(((perf_counter() - start_time) / unit - units) / COST_RATIO)
    return max(overruns)


def generate_rows(
    scene: str, trials: list[suite.Trial], units: Sequence[float]
) -> Iterator[list[str]]:
    # No schedule can be accurate where the finished result is not.
    trials = [(p, m) for p, m in trials if is_accurate(p, cues.integrate(p.prior, p.cues, model=m))]
    for expensive in (1, 0):
        work = compare_schedules(
            [assign_costs(trial, expensive, 0.0) for trial in trials], "work", MAX_WORK
        )
        padded = {
            unit: [assign_costs(trial, expensive, unit) for trial in trials] for unit in units
        }
        times = [compare_schedules(padded[unit], "seconds", MAX_WORK * unit) for unit in units]
        yield [
            scene,
            str(trials[0][0].cues[expensive].name),
            *(f"{np.divide(*efforts.sum(axis=0)):.2f}" for efforts in (work, *times)),
            " / ".join(f"{100 * share:.1f}" for share in (work == MAX_WORK).mean(axis=0)),
            f"{max(measure_max_overrun(padded[unit], unit) for unit in units):.2f}",
        ]


def main() -> None:
    parser = suite.create_parser(__doc__, ["large", "warehouse"])
    parser.add_argument("--ms", type=float, nargs="+", default=[0.25, 1], help="the cheap step")
    parser.set_defaults(test=300)
    args = parser.parse_args()
    units = [ms / 1e3 for ms in args.ms]
    header = [
        "Scene",
        "Expensive cue",
        "Saving in work",
        *(f"In time, {ms:g} ms" for ms in args.ms),
    ]
    header += ["% never accurate, round-robin / greedy", "Worst overrun, in expensive steps"]
    suite.print_table(
        header,
        (
            row
            for s in args.scenes
            for row in generate_rows(s, suite.generate_trials(s, args), units)
        ),
    )


if __name__ == "__main__":
    main()
