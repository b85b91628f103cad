"""The safeguarded loop on nonlinear cues, finished and interrupted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from orthofuse import cues
from tests.support.cue_problems import (
    ScriptedCue,
    create_linear_cue,
    find_optimum,
    generate_beacon_problem,
)

HARD_PROBLEMS = {
    "arctan": (lambda x: 50 * np.arctan(x - 1), lambda x: np.diag(50 / (1 + (x - 1) ** 2)), [6.0]),
    "rosenbrock": (
        lambda x: 30 * np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]),
        lambda x: 30 * np.array([[-20 * x[0], 10], [-1, 0]]),
        [-1.2, 1.0],
    ),
    "large residual": (
        lambda x: 10 * np.array([x[0] + 1, -3 * x[0] ** 2 + x[0] - 1]),
        lambda x: 10 * np.array([[1], [1 - 6 * x[0]]]),
        [0.5],
    ),
    "leaves its domain": (lambda x: 20 * np.log(x), lambda x: np.diag(20 / x), [30.0]),
    "exponential": (lambda x: 10 * (np.exp(x) - 50), lambda x: np.diag(10 * np.exp(x)), [-2.0]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", HARD_PROBLEMS)
def test_loop_without_a_model_converges_on_hard_problems(name):
    fun, jac, start = HARD_PROBLEMS[name]
    prior, sources = cues.Gaussian(start, 400.0), [cues.LeastSquares(fun, jac)]
    result = cues.integrate(prior, sources)
    assert result.converged
    assert cues.nees(result, find_optimum(prior, sources, result.mean)) < 1e-5
    assert np.abs(result.mean).max() < 4


@pytest.mark.parametrize("strategy", ["partial", "paper", "early"])
def test_error_model_does_not_change_the_optimum(model, rng, strategy):
    for _ in range(10):
        prior, sources, truth = generate_beacon_problem(rng)
        options = {"strategy": strategy, "tolerance": 1e-7, "misfit_scaling": False}
        result = cues.integrate(prior, sources[:2], model=model, **options)
        assert result.converged
        assert_allclose(result.mean, find_optimum(prior, sources[:2], truth), atol=1e-8)


def test_without_a_model_an_unconverged_cue_adds_no_precision(rng):
    prior, sources, _ = generate_beacon_problem(rng)
    *unfinished, last = cues.iterate(prior, sources)
    assert len(unfinished) >= 2
    for result in [*unfinished, cues.integrate(prior, sources, max_iterations=2)]:
        assert_allclose(result.cov, np.eye(2) / 2)
        assert result.cues["near"].state == "unfinished"
    assert last.cov.trace() < 1e-3


@pytest.mark.parametrize(
    "limit",
    [{"max_iterations": n} for n in (1, 2, 3)]
    + [
        {"budget": n, "schedule": s} for n in (1, 2, 3) for s in ("rounds", "greedy", "round-robin")
    ],
    ids=str,
)
def test_interrupted_ellipsoid_contains_the_truth(model, rng, limit):
    problems = [generate_beacon_problem(rng) for _ in range(300)]
    results = [
        cues.integrate(prior, sources, model=model, **limit) for prior, sources, _ in problems
    ]
    assert 0.92 <= cues.coverage(results, [truth for *_, truth in problems]) <= 0.99


def test_ellipsoid_contains_the_finished_result_unlike_early_integration(rng):
    model = cues.fit(generate_beacon_problem(rng)[:2] for _ in range(200))
    problems = [generate_beacon_problem(rng)[:2] for _ in range(200)]
    finished = [cues.integrate(*problem, model=model).mean for problem in problems]
    partial, early = (
        [cues.integrate(*p, model=model, strategy=name, max_iterations=1) for p in problems]
        for name in ("partial", "early")
    )
    assert cues.coverage(partial, finished) > 0.92 > 0.5 > cues.coverage(early, finished)
    assert np.median([result.cov.trace() for result in partial]) < 0.1


@pytest.mark.parametrize("strategy", ["partial", "paper", "early", "late"])
def test_iterator_yields_what_an_interruption_would_return(model, rng, strategy):
    prior, sources, _ = generate_beacon_problem(rng)
    options = {"model": model, "strategy": strategy}
    steps = list(cues.iterate(prior, sources, **options))
    assert [step.status for step in steps] == ["running"] * (len(steps) - 1) + ["converged"]
    for count, step in enumerate(steps, 1):
        result = cues.integrate(prior, sources, max_iterations=count, **options)
        assert_array_equal(step.mean, result.mean)
        assert_array_equal(step.cov, result.cov)
        assert (step.iterations, step.work, step.cues["fix"].steps) == (count, result.work, 1)


def test_iterator_is_lazy_but_checks_its_arguments_at_once(rng):
    prior, sources, _ = generate_beacon_problem(rng)
    cue = ScriptedCue([sources[0].step])
    steps = cues.iterate(prior, [cue])
    assert cue.call_count == 0
    next(steps)
    assert cue.call_count == 1
    with pytest.raises(ValueError, match="strategy"):
        cues.iterate(prior, [cue], strategy="best")


def test_paper_strategy_inflates_by_equation_9(model, rng):
    prior, sources, _ = generate_beacon_problem(rng)
    cue, fitted = sources[0], model.cues["near"]
    jac, r = cue.jac(prior.mean), cue.fun(prior.mean)
    d = -np.linalg.solve(jac.T @ jac + np.eye(2), jac.T @ r)
    noise = np.eye(3) + jac @ (d @ model.metric @ d * fitted.S) @ jac.T
    cov = np.linalg.inv(np.eye(2) + jac.T @ np.linalg.solve(noise, jac))
    result = cues.integrate(prior, [cue], model=model, strategy="paper", max_iterations=1)
    assert_allclose(result.cov, cov)
    assert_allclose(result.mean, -cov @ jac.T @ np.linalg.solve(noise, r))


def create_periodic_cue(truth):
    """Return a precise cue that fits only at the truth, with local minima every 2π."""

    def fun(x):
        e = x[0] - truth
        return 10 * np.array([np.sin(e), 1 - np.cos(e), np.tanh(e)] * 10)

    def jac(x):
        e = x[0] - truth
        return 10 * np.array([np.cos(e), np.sin(e), 1 - np.tanh(e) ** 2] * 10)

    return cues.LeastSquares(fun, jac)


def test_one_step_cue_avoids_a_local_minimum():
    prior, sources = cues.Gaussian(0, 25), [create_periodic_cue(6.5), cues.Measurement(6.0, 1.0)]
    assert cues.integrate(prior, sources).mean == pytest.approx(6.5, abs=0.01)
    assert abs(cues.integrate(prior, sources, strategy="early").mean[0]) < 1


def test_restart_recovers_from_a_wrong_one_step_cue():
    prior, sources = cues.Gaussian(0, 25), [create_periodic_cue(0.3), cues.Measurement(7.0, 1.0)]
    result = cues.integrate(prior, sources)
    assert (result.mean, result.converged) == (pytest.approx(0.3, abs=0.01), True)
    assert cues.integrate(prior, sources, strategy="early", start="one-step").mean[0] > 6


def test_misfit_scaling_downweights_a_cue_with_a_large_misfit():
    inlier_cue, outlier_cue = (
        create_linear_cue(np.ones((20, 1)), 0),
        create_linear_cue(np.ones((20, 1)), [14, -6] * 10),
    )
    prior = cues.Gaussian(0, 1e6)
    assert cues.integrate(prior, [inlier_cue, outlier_cue]).mean == pytest.approx(2)
    assert 0 < cues.integrate(prior, [inlier_cue, outlier_cue], misfit_scaling=True).mean[0] < 0.1


def test_negated_jacobian_stalls_and_adds_no_precision():
    cue = cues.LeastSquares(lambda x: 100 * (x - 1), lambda x: -100 * np.eye(1))
    result = cues.integrate(cues.Gaussian(0, 1), [cue])
    assert result.status == "stalled"
    assert "Jacobian" in result.message
    assert_allclose(result.cov, 1)


def test_cue_that_oscillates_between_matches_converges():
    cue = cues.LeastSquares(lambda x: 10 * x + np.where(x > 0, 0.5, -0.5), lambda x: 10)
    result = cues.integrate(cues.Gaussian(1, 100), [cue])
    assert result.converged
    assert abs(result.mean[0]) < 0.06


class HalvingSolver:
    """A user's own solver, which keeps its own iterate and halves its error at each step."""

    def __init__(self, solution):
        self.solution = solution

    def reset(self):
        self.y = None

    def step(self, x):
        self.y = ((x if self.y is None else self.y) + self.solution) / 2
        return cues.Gaussian(self.y, 1e-4)


def test_custom_solver_can_return_partial_results(rng):
    prior = cues.Gaussian([0, 0], 1)
    model = cues.fit((prior, [HalvingSolver(rng.normal(size=2))]) for _ in range(60))
    solver = HalvingSolver(np.array([1.0, -0.5]))
    assert_allclose(cues.integrate(prior, [solver]).mean, solver.solution / 1.0001, atol=1e-5)
    # Its error equals its last step, so the model extrapolates past the solver's own iterate.
    result = cues.integrate(prior, [solver], model=model, max_iterations=2)
    assert (
        np.linalg.norm(result.mean - solver.solution)
        < np.linalg.norm(solver.y - solver.solution) / 2
    )
    assert cues.coverage([result], [solver.solution]) == 1


def test_final_estimate_without_residuals_keeps_the_safeguards_enabled():
    fix = ScriptedCue([cues.Gaussian(7.0, 1.0)])
    fix.one_step = True
    result = cues.integrate(cues.Gaussian(0, 25), [create_periodic_cue(0.3), fix])
    assert result.mean == pytest.approx(0.3, abs=0.01)


def test_calibration_covers_a_one_step_cue_with_outliers(rng):
    """The estimate is then worse than the prior, which its covariance must show."""

    def generate_example():
        truth = rng.normal(size=2)
        outlier_offset = 4 * rng.normal(size=2) * (rng.random() < 0.3)
        fix = cues.Measurement(truth + outlier_offset + rng.normal(0, 0.1, 2), 0.01)
        return cues.Gaussian([0, 0], 1), [fix], truth

    model, test = (
        cues.fit(generate_example() for _ in range(400)),
        [generate_example() for _ in range(400)],
    )
    results = [cues.integrate(prior, sources, model=model) for prior, sources, _ in test]
    assert 0.92 <= cues.coverage(results, [truth for *_, truth in test]) <= 0.98


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_step_that_drops_the_informative_residual_is_backtracked():
    cue = cues.LeastSquares(
        lambda x: [100 * np.log(x[0] / 0.1), (x[0] + 1) / 2], lambda x: [100 / x[0], 0.5]
    )
    result = cues.integrate(cues.Gaussian(5, 100), [cue])
    assert result.converged
    assert result.mean[0] == pytest.approx(0.1, abs=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_restart_recovers_from_a_start_outside_a_cues_domain():
    cue = cues.LeastSquares(lambda x: 100 * np.log(x / 0.2), lambda x: 100 / x)
    result = cues.integrate(cues.Gaussian(1, 4), [cue, cues.Measurement(-1, 1)])
    assert (result.converged, result.left_out) == (True, [])
    assert result.mean[0] == pytest.approx(0.2, abs=1e-4)


def test_jacobian_is_evaluated_at_the_unmodified_state():
    def fun(x):
        x -= 3
        return x

    cue = cues.LeastSquares(fun, lambda x: x)
    assert cue.step(np.array([5.0])).rows.tolist() == [[5]]
