"""Fitting and calibration of the error model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from orthofuse import cues
from tests.support import warehouse
from tests.support.cue_problems import ScriptedCue, create_linear_cue, generate_beacon_problem
from tests.support.cue_scenes import fit_model


def generate_planted_results(rng, A):
    """Return a solver's results from the origin, whose errors follow Eq. 9 exactly."""
    solution = error = rng.normal(size=len(A))
    results = []
    while np.linalg.norm(error) > 1e-7:
        ratio = A @ rng.normal(size=len(A))
        step = brentq(lambda t, e=error, r=ratio: np.linalg.norm(e - t * r) - t, 0, 1e3, xtol=1e-30)
        error = step * ratio
        results.append(cues.Gaussian(solution - error, 1e-10))
    return results


@settings(derandomize=True, deadline=None, max_examples=2, database=None)
@given(st.integers(0, 2**32 - 1))
def test_fit_recovers_a_planted_A(seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(3, 3))
    A *= 0.15 / np.linalg.norm(A, 2)
    prior = cues.Gaussian(np.zeros(3), 1)
    model = cues.fit((prior, [ScriptedCue(generate_planted_results(rng, A))]) for _ in range(300))
    fitted = model.cues["cue 0"]
    assert np.linalg.norm(fitted.S - A @ A.T) < 0.12 * np.linalg.norm(A @ A.T)
    assert 0.01 < fitted.tail_share < 0.15


def test_paper_strategy_does_not_stall_under_its_fitted_A(rng):
    problems = [warehouse.generate_problem(warehouse.SCENES["warehouse"], rng) for _ in range(40)]
    options = {"model": fit_model(problems), "strategy": "paper", "max_iterations": 30}
    errors = [p.compute_error(cues.integrate(p.prior, p.cues, **options).mean) for p in problems]
    assert np.count_nonzero(np.array(errors) > 0.1) <= 2


def test_linear_cue_is_detected_and_sets_the_start(rng):
    def generate_example():
        prior, sources, truth = generate_beacon_problem(rng)
        return prior, [sources[0], create_linear_cue(np.eye(2), truth + rng.normal(size=2))]

    model = cues.fit(generate_example() for _ in range(30))
    assert [cue.linear for cue in model.cues.values()] == [False, True]
    prior, (near, fix) = generate_example()
    visited = []
    spy = ScriptedCue([lambda x: visited.append(x) or near.step(x)], "near")
    cues.integrate(prior, [spy, fix], model=model)
    assert_allclose(visited[0], cues.integrate(prior, [fix]).mean)


def generate_overconfident_example(rng):
    """Return a measurement of the first coordinate, with three times its declared noise."""
    truth = rng.normal(size=2)
    cue = cues.Measurement(truth[0] + rng.normal(0, 0.03), 0.01**2, dims=[0])
    return cues.Gaussian([0, 0], 1), [cue], truth


def test_truths_calibrate_the_result_but_not_unobserved_directions(rng):
    train, test = ([generate_overconfident_example(rng) for _ in range(500)] for _ in range(2))
    model = cues.fit([row[:2] for row in train], truths=[row[2] for row in train])
    assert model.calibration["converged"] == cues.fit(train).calibration["converged"]
    truths = [row[2] for row in test]
    calibrated, uncalibrated = (
        [cues.integrate(*row[:2], model=model, calibrate=flag) for row in test]
        for flag in (True, False)
    )
    assert 0.92 <= cues.coverage(calibrated, truths) <= 0.98
    assert cues.coverage(uncalibrated, truths) < 0.7
    assert calibrated[0].cov[1, 1] == pytest.approx(1)


def test_one_example_is_enough_to_run(rng):
    model = cues.fit([generate_beacon_problem(rng)])
    prior, sources, truth = generate_beacon_problem(rng)
    assert_allclose(cues.integrate(prior, sources, model=model).mean, truth, atol=0.05)


def test_named_cues_may_be_reordered_or_absent(model, rng):
    prior, sources, truth = generate_beacon_problem(rng)
    forward, backward = (cues.integrate(prior, s, model=model) for s in (sources, sources[::-1]))
    assert_allclose(forward.mean, backward.mean)
    assert_allclose(cues.integrate(prior, sources[:1], model=model).mean, truth, atol=0.05)
