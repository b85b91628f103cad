"""Deadlines, budgets and the choice of the next cue. Time comes from a fake clock."""

import numpy as np
import pytest

from orthofuse import cues
from tests.support.cue_problems import FakeClock, generate_beacon_problem, generate_range_cue

SCHEDULES = ["rounds", "round-robin", "greedy"]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_budget_is_never_exceeded(model, rng, schedule):
    for budget in np.arange(0, 14, 0.7):
        prior, sources, _ = generate_beacon_problem(rng, costs=(1, 5))
        result = cues.integrate(prior, sources, model=model, budget=budget, schedule=schedule)
        assert result.work == result.cues["near"].steps + 5 * result.cues["far"].steps <= budget
        assert result.converged or (result.status == "budget" and result.work > budget - 5)


@pytest.mark.parametrize(
    "options",
    [{"schedule": s} for s in SCHEDULES]
    + [{"strategy": s} for s in ("paper", "early", "late")]
    + [{"model": None}],
    ids=str,
)
def test_deadline_is_overrun_by_one_step_at_most(model, rng, options):
    statuses = set()
    for deadline in np.arange(0, 50, 1.3):
        prior, (near, far, fix), _ = generate_beacon_problem(rng)
        clock = FakeClock()
        sources = [clock.wrap_cue(near, 1.0), clock.wrap_cue(far, 5.0), fix]
        result = cues.integrate(
            prior, sources, deadline=deadline, clock=clock, **({"model": model} | options)
        )
        assert result.seconds == clock.now < deadline + 5
        assert clock.now <= deadline or min(result.cues[c].steps for c in ("near", "far")) <= 1
        statuses.add(result.status)
    assert statuses == {"deadline", "converged"}


def test_zero_deadline_returns_the_prior(model, rng):
    prior, sources, _ = generate_beacon_problem(rng)
    result = cues.integrate(prior, sources, model=model, deadline=0)
    assert (result.status, result.cov.tolist()) == ("deadline", prior.cov.tolist())
    assert {cue.state for cue in result.cues.values()} == {"not run"}


@pytest.mark.parametrize(("costs", "cheap"), [((1, 5), "near"), ((5, 1), "far")])
def test_greedy_schedule_needs_half_the_work_of_round_robin(model, rng, costs, cheap):
    work = {"greedy": 0.0, "round-robin": 0.0}
    for _ in range(60):
        prior, sources, truth = generate_beacon_problem(rng, costs)
        assert next(cues.iterate(prior, sources, model=model, budget=99)).cues[cheap].steps == 1
        for schedule in work:
            steps = cues.iterate(prior, sources, model=model, schedule=schedule)
            work[schedule] += next(s.work for s in steps if np.linalg.norm(s.mean - truth) < 0.05)
    assert work["greedy"] * 2 < work["round-robin"]


def test_expensive_cue_is_scheduled_for_an_unobserved_direction(rng):
    def generate_example():
        truth = rng.normal(size=2)
        cheap = generate_range_cue(rng, truth, [(30, 0)], 0.01, name="cheap")
        expensive = generate_range_cue(rng, truth, [(0, 30)], 0.01, name="expensive", cost=5)
        return cues.Gaussian([0, 0], 1), [cheap, expensive]

    model = cues.fit(generate_example() for _ in range(60))
    for _ in range(10):
        assert (
            cues.integrate(*generate_example(), model=model, budget=9).cues["expensive"].steps == 1
        )


def test_round_robin_alternates_between_cues(model, rng):
    steps = list(
        cues.iterate(*generate_beacon_problem(rng)[:2], model=model, schedule="round-robin")
    )
    counts = [(step.cues["near"].steps, step.cues["far"].steps) for step in steps]
    assert counts[:3] == [(1, 0), (1, 1), (2, 1)]


@pytest.mark.parametrize("schedule", SCHEDULES[1:])
def test_every_schedule_converges_to_the_same_result(model, rng, schedule):
    for _ in range(20):
        problem = generate_beacon_problem(rng, costs=(1, 5))[:2]
        options = {"model": model, "tolerance": 1e-6}
        result = cues.integrate(*problem, schedule=schedule, **options)
        assert result.converged
        assert cues.nees(result, cues.integrate(*problem, **options).mean) < 1e-8


def test_cue_that_does_not_fit_lets_a_cheaper_one_run(rng):
    prior, sources, _ = generate_beacon_problem(rng, costs=(5, 1))
    result = cues.integrate(prior, sources, strategy="early", budget=2)
    assert (result.status, result.cues["near"].state, result.cues["far"].steps) == (
        "budget",
        "not run",
        2,
    )


@pytest.mark.parametrize("strategy", ["partial", "early", "late"])
@pytest.mark.parametrize("one_step", [False, True])
def test_others_finish_without_a_cue_that_never_fits(rng, strategy, one_step):
    prior, (near, far, _), _ = generate_beacon_problem(rng, costs=(1, 50))
    far.one_step = one_step
    result = cues.integrate(prior, [far, near], strategy=strategy, budget=40)
    alone = cues.integrate(prior, [near], strategy=strategy)
    assert (result.status, [c.state for c in result.cues.values()]) == (
        "budget",
        ["not run", "finished"],
    )
    assert (result.mean.tolist(), result.cov.tolist()) == (alone.mean.tolist(), alone.cov.tolist())
