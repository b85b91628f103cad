"""On linear cues the posterior has a closed form, which every strategy and schedule must give."""

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from orthofuse import cues
from orthofuse._core import inflate_system, solve_information_system
from tests.support.constraint_baseline import constrain
from tests.support.cue_problems import (
    create_linear_cue,
    generate_covariance,
    solve_joint_least_squares,
)

SEEDED = settings(derandomize=True, deadline=None, max_examples=60, database=None)
SEEDS = st.integers(0, 2**32 - 1)
OPTION_SETS = [{"strategy": name} for name in ("partial", "paper", "early", "late")] + [
    {"schedule": "greedy"},
    {"schedule": "round-robin"},
    {"start": "prior"},
    {"model": None},
]


@SEEDED
@given(
    SEEDS,
    st.integers(1, 6),
    st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.booleans()), min_size=1, max_size=4),
    st.booleans(),
)
def test_every_converged_strategy_is_joint_least_squares(
    seed, size, cue_shapes, is_fitted_on_nonlinear_cues
):
    rng = np.random.default_rng(seed)
    prior = cues.Gaussian(rng.normal(size=size), generate_covariance(rng, size))
    jacobians, values, sources, nonlinear = [], [], [], []
    for count, subspace, one_step in cue_shapes:
        dims = rng.permutation(size)[: rng.integers(1, size + 1) if subspace else size]
        rank = rng.integers(1, len(dims) + 1)
        jac = rng.normal(size=(count, rank)) @ rng.normal(size=(rank, len(dims)))
        z = rng.normal(size=count) * 5
        sources.append(create_linear_cue(jac, z, dims=dims, one_step=one_step))
        nonlinear.append(
            cues.LeastSquares(
                lambda x, jac=jac: jac @ (x + np.sin(x) / 3),
                lambda x, jac=jac: jac * (1 + np.cos(x) / 3),
                dims=dims,
            )
        )
        jacobians.append(jac @ np.eye(size)[dims])
        values.append(z)
    model = cues.fit(
        [(prior, nonlinear if is_fitted_on_nonlinear_cues else sources)] * 2, tolerance=1e-3
    )
    mean, cov = solve_joint_least_squares(prior, jacobians, values)
    for overrides in OPTION_SETS:
        options = {"model": model, "misfit_scaling": False, "calibrate": False} | overrides
        result = cues.integrate(prior, sources, **options)
        assert result.converged, overrides
        assert_allclose(result.mean, mean, rtol=0, atol=1e-10, err_msg=str(overrides))
        assert_allclose(result.cov, cov, rtol=0, atol=1e-10, err_msg=str(overrides))


@SEEDED
@given(SEEDS, st.integers(1, 6), st.integers(1, 4), st.sampled_from(["partial", "early", "late"]))
def test_filter_equals_filterpy(seed, size, count, strategy):
    rng = np.random.default_rng(seed)
    reference = KalmanFilter(size, count, 2)
    reference.x, reference.P = rng.normal(size=(size, 1)), generate_covariance(rng, size)
    reference.F, reference.Q = (
        np.linalg.qr(rng.normal(size=(size, size)))[0],
        generate_covariance(rng, size),
    )
    reference.H, reference.R = rng.normal(size=(count, size)), generate_covariance(rng, count)
    reference.B = rng.normal(size=(size, 2))
    actual = cues.Filter(reference.x, reference.P, reference.F, reference.Q, B=reference.B)
    whiten = np.linalg.inv(np.linalg.cholesky(reference.R))
    for frame in range(12):
        u, z = rng.normal(size=(2, 1)), None if frame == 4 else rng.normal(size=(count, 1))
        for kalman in (actual, reference):
            if frame == 7:
                kalman.P *= 3
                kalman.x[0] += 1
            kalman.predict(u)
        reference.update(z)
        cue = cues.Measurement(z, reference.R, reference.H)
        if frame % 2:
            cue = create_linear_cue(whiten @ reference.H, whiten @ z.ravel())
        actual.update([cue], strategy=strategy)
        assert_allclose(actual.x, reference.x, rtol=0, atol=1e-10, strict=True)
        assert_allclose(actual.P, reference.P, rtol=0, atol=1e-10)


@SEEDED
@given(st.integers(1, 6), st.sampled_from(["partial", "early", "late"]))
def test_prior_counts_once(count, strategy):
    sources = [create_linear_cue(np.eye(1), np.ones(1)) for _ in range(count)]
    result = cues.integrate(cues.Gaussian(0, 1), sources, strategy=strategy)
    assert_allclose([result.mean[0], result.cov[0, 0]], [count / (count + 1), 1 / (count + 1)])


@settings(SEEDED, max_examples=10)
@given(SEEDS, st.integers(1, 4))
def test_closed_form_of_equation_6_matches_sampling(seed, count):
    """Draw states, sensor noise and unfinished work, then regress the state on the result."""
    rng = np.random.default_rng(seed)
    size, sample_count, step = 3, 200_000, 0.7
    rows, A = rng.normal(size=(count, size)), rng.normal(size=(size, size))
    states = rng.normal(size=(sample_count, size))
    unfinished = step * rng.normal(size=(sample_count, size)) @ A.T
    results = (states - unfinished) @ rows.T + rng.normal(size=(sample_count, count))
    gain = np.linalg.lstsq(results, states)[0]

    observed = rng.normal(size=count)
    mean, upper = solve_information_system(
        [inflate_system(np.column_stack((rows, observed)), rows @ A, step**2)], size
    )
    assert_allclose(mean, observed @ gain, atol=0.02)
    assert_allclose(np.linalg.inv(upper.T @ upper), np.cov((states - results @ gain).T), atol=0.02)


def test_inflation_keeps_the_null_space(rng):
    rows = np.array([[1.0, 1.0, 0.0]])
    inflated = inflate_system(np.column_stack((rows, [1.0])), rows @ rng.normal(size=(3, 3)), 2.0)
    assert_allclose(inflated[:, :3] @ [[1, 0], [-1, 0], [0, 1]], 0, atol=1e-15)


def test_direction_without_prior_variance_stays_fixed():
    prior = cues.Gaussian([1, 2, 3], [[1, 1, 0], [1, 1, 0], [0, 0, 0]])
    result = cues.integrate(prior, [create_linear_cue(np.eye(3), np.array([4.0, 2, 9]))])
    assert_allclose(result.mean, [2, 3, 3])
    assert_allclose(result.cov, prior.cov / 3, atol=1e-15)


@pytest.mark.parametrize("strategy", ["partial", "early", "late"])
def test_prior_with_zero_variance_is_returned_unchanged(strategy):
    sources = [create_linear_cue(np.eye(2), np.zeros(2))]
    result = cues.integrate(cues.Gaussian([1, 2], 0), sources, strategy=strategy)
    assert (result.mean.tolist(), result.cov.any(), result.converged) == ([1, 2], False, True)


def test_precise_cue_keeps_a_diffuse_prior_in_unobserved_directions():
    result = cues.integrate(cues.Gaussian([0, 0], 1e12), [cues.Measurement(4e5, 1e-8, [1, 1])])
    assert_allclose(result.mean, [2e5, 2e5], rtol=1e-5)
    assert_allclose(np.square([[1, 1], [1, -1]] @ result.root).sum(axis=1), [1e-8, 2e12], rtol=1e-4)


def test_result_is_invariant_to_units(rng):
    units = np.array([1e-9, 1.0, 1e9])
    jac, z, cov = (
        rng.normal(size=(5, 2)) @ rng.normal(size=(2, 3)),
        np.ones(5),
        generate_covariance(rng, 3),
    )
    unscaled = cues.integrate(cues.Gaussian(np.ones(3), cov), [create_linear_cue(jac, z)])
    prior = cues.Gaussian(units, cov * np.outer(units, units))
    assert_allclose(
        cues.integrate(prior, [create_linear_cue(jac / units, z)]).mean, unscaled.mean * units
    )


def test_three_forms_of_evidence_agree(rng):
    jac, r, x = rng.normal(size=(7, 2)), rng.normal(size=7), np.array([0.5, 1.0, -2.0])
    information, descent = jac.T @ jac, -jac.T @ r
    cov = np.linalg.inv(information)
    forms = [
        cues.Evidence.from_residuals(r, jac, dims=[2, 0], final=True),
        cues.Evidence.from_normal_equations(information, descent, dims=[2, 0], final=True),
        cues.Evidence.from_estimate(x[[2, 0]] + cov @ descent, cov, dims=[2, 0], final=True),
    ]
    prior = cues.Gaussian(x, generate_covariance(rng, 3))
    full = jac @ np.eye(3)[[2, 0]]
    for form in forms:
        result = cues.integrate(prior, [type("Cue", (), {"step": lambda _, x, form=form: form})()])
        assert_allclose(result.mean, solve_joint_least_squares(prior, [full], [full @ x - r])[0])
        assert (result.iterations, result.converged) == (1, True)


def test_singular_information_in_single_precision_is_accepted(rng):
    for _ in range(30):
        jac = (rng.normal(size=(200, 10)) @ rng.normal(size=(10, 30))).astype(np.float32)
        rows = cues.Evidence.from_normal_equations(jac.T @ jac, np.zeros(30)).rows
        assert_allclose(rows.T @ rows, jac.T @ jac, atol=0.1)


def test_constraint_baseline_fixes_the_directions_of_the_first_cue():
    first = create_linear_cue(np.diag([1e3, 1.0]), np.array([1e3, 1.0]))
    second = create_linear_cue(1e3 * np.eye(2), np.array([5e3, 5e3]))
    result = constrain(cues.Gaussian([0, 0], 1), [first, second], fixed=1)
    assert_allclose(result.mean, [1, 5], atol=1e-4)
    assert (result.converged, result.steps) == (True, [2, 2])


def test_large_problem_is_accurate(rng):
    jac, z = rng.normal(size=(400, 92)), rng.normal(size=400)
    prior = cues.Gaussian(np.zeros(92), generate_covariance(rng, 92))
    result = cues.integrate(prior, [create_linear_cue(jac, z)])
    assert_allclose(
        result.mean, solve_joint_least_squares(prior, [jac], [z])[0], rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("unobserved", [0, 1])
@pytest.mark.parametrize("repeated", [0, 1])
def test_slope_against_unix_time_is_recovered(unobserved, repeated):
    seconds = np.arange(100.0)
    jac = np.column_stack([1.7e9 + seconds, *[np.ones(100)] * (1 + repeated)])
    jac = np.pad(jac, ((0, 0), (0, unobserved)))
    prior = cues.Gaussian(np.zeros(jac.shape[1]), 1e24)
    result = cues.integrate(prior, [create_linear_cue(jac, 2 * seconds + 5)])
    assert result.mean[0] == pytest.approx(2, abs=1e-4)
    assert result.cov[0, 0] == pytest.approx(1 / (100 * seconds.var()), rel=1e-4)


@pytest.mark.parametrize("variance", [1e-8, 1e-13, 1e-16, 1e-20])
def test_precise_residual_keeps_the_information_of_the_other_residuals(variance):
    cue = cues.Measurement([2, 1, 1], [variance, 1, 1], [[1, 1], [1, -1], [1, -1]])
    result = cues.integrate(cues.Gaussian([0, 0], 100), [cue])
    assert result.mean[0] - result.mean[1] == pytest.approx(2 / 2.005, rel=1e-5)


def test_cue_whose_jacobian_is_zero_changes_nothing():
    result = cues.integrate(
        cues.Gaussian([1, 2], 1), [create_linear_cue(np.zeros((5, 2)), np.ones(5))]
    )
    assert (result.mean.tolist(), result.cov.tolist()) == ([1, 2], [[1, 0], [0, 1]])


def test_result_serves_as_a_prior_without_rounding_but_with_its_edits():
    first = cues.integrate(cues.Gaussian([0, 0], 1e10), [cues.Measurement(1, 1e-8, [1, 1])])
    repeat = [cues.Measurement(2, 1e-8, [1, 1])]
    assert cues.integrate(first, repeat).mean.sum() == pytest.approx(1.5)
    first.cov[:] += np.eye(2)
    assert cues.integrate(first, repeat).mean.sum() == pytest.approx(2)
