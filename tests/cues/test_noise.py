"""Diagonal and singular measurement noise."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import diags_array

from orthofuse import cues
from tests.support.cue_problems import (
    ScriptedCue,
    create_linear_cue,
    generate_beacon_problem,
    generate_covariance,
    generate_range_cue,
    solve_joint_least_squares,
)

PRIOR = cues.Gaussian([0, 0], 1)
ROW_COUNT = 30_000


@pytest.mark.parametrize(
    "R",
    [
        4.0,
        np.full(ROW_COUNT, 4.0),
        np.full((ROW_COUNT, 1), 4),
        diags_array(np.full(ROW_COUNT, 4.0)),
    ],
    ids=["scalar", "vector", "column", "sparse"],
)
def test_diagonal_noise_needs_memory_linear_in_the_rows(rng, R):
    H, z = rng.normal(size=(ROW_COUNT, 4)), rng.normal(size=ROW_COUNT)
    z[0] = np.nan
    kalman = cues.Filter(np.zeros(4), 1)
    tracemalloc.start()
    try:
        kalman.update([cues.Measurement(z, R, H, period=1e3)])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * H.nbytes
    mean, cov = solve_joint_least_squares(cues.Gaussian([0] * 4, 1), [H[1:] / 2], [z[1:] / 2])
    assert_allclose(kalman.x, mean)
    assert_allclose(kalman.P, cov)


def test_many_redundant_exact_rows_give_the_exact_state(rng):
    H = rng.normal(size=(ROW_COUNT, 2))
    result = cues.integrate(PRIOR, [cues.Measurement(H @ [3, -1], 0, H)])
    assert_allclose(result.mean, [3, -1])
    assert (result.converged, result.cov.any()) == (True, False)


@pytest.mark.parametrize("strategy", ["partial", "early", "late"])
def test_singular_noise_matches_the_pseudoinverse_kalman_update(rng, strategy):
    for _ in range(150):
        size, row_count = rng.integers(1, 6, 2)
        prior_root = rng.normal(size=(size, rng.integers(size + 1)))
        prior_root = prior_root if rng.random() < 0.3 else rng.normal(size=(size, size))
        H = rng.normal(size=(row_count, size))
        noise_root = rng.normal(size=(row_count, rng.integers(row_count + 1)))
        noise_root[rng.random(row_count) < 0.2] = 0
        if rng.random() < 0.5:  # Duplicate a row together with its noise.
            H[-1], noise_root[-1] = H[0], noise_root[0]
        mean = rng.normal(size=size)
        stacked_root = np.hstack((H @ prior_root, noise_root))
        z = H @ mean + stacked_root @ rng.normal(size=stacked_root.shape[1])
        inverse = np.linalg.pinv(stacked_root, rtol=1e-10)[: prior_root.shape[1]]
        gain, P = prior_root @ inverse, prior_root @ prior_root.T

        units = 10.0 ** rng.integers(-6, 7, row_count)
        R = noise_root @ noise_root.T * np.outer(units, units)
        cue = cues.Measurement(z * units, R, H * units[:, None])
        result = cues.integrate(cues.Gaussian(mean, P), [cue], strategy=strategy)
        assert result.converged
        assert_allclose(result.mean, mean + gain @ (z - H @ mean), rtol=0, atol=1e-6)
        assert_allclose(result.cov, P - gain @ H @ P, rtol=0, atol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
def test_exact_measurement_combines_with_other_cues_in_any_order(order):
    estimate = ScriptedCue([cues.Gaussian([3, 2], [0, 1])])
    estimate.one_step = True
    sources = [
        cues.Measurement([5, 2], 1, name="noisy"),
        create_linear_cue(np.ones((1, 2)), 7),
        cues.Measurement(3, 0, dims=[0]),
        estimate,
    ]
    result = cues.integrate(PRIOR, sources[::order])
    assert_allclose(result.mean, [3, 2])
    assert_allclose(result.cov, np.diag([0, 0.25]))
    assert (result.converged, result.left_out) == (True, [])
    assert result.cues["noisy"].misfit == pytest.approx(2)


def test_exact_angles_agree_modulo_their_period():
    sources = [cues.Measurement(z, 0, dims=[0], period=360) for z in (359, -1, 719)]
    assert_allclose(cues.integrate(PRIOR, sources).mean, [-1, 0])


@pytest.mark.parametrize(
    ("prior", "arguments"),
    [
        (PRIOR, [([3, 4], 0, [[1, 0], [1, 0]])]),
        (PRIOR, [([3, 4], np.ones((2, 2)), [[1, 0], [1, 0]])]),
        (PRIOR, [(3, 0, [1, 1]), (7, 0, [2, 2])]),
        (PRIOR, [(1, 0, [0, 0])]),
        (cues.Gaussian([0, 0], [0, 1]), [(1, 0, [1, 0])]),
        (cues.Gaussian([0, 0], 1e12), [(3, 0, [1, 1]), (3.0001, 0, [1, 1])]),
        (cues.Gaussian([0, 0], 1e-18), [([3e-15, 4e-15], 0, [[1, 0], [1, 0]])]),
        (cues.Gaussian([0, 0, 0], 1), [([3, 1], 0, [[1, 1, 1], [1, -1, -1]]), (5, 0, [1, 0, 0])]),
    ],
)
def test_contradictory_exact_measurements_raise(prior, arguments):
    with pytest.raises(ValueError, match=r"(?s)zero variance must agree.*contradiction.*'cue \d'"):
        cues.integrate(prior, [cues.Measurement(*values) for values in arguments])


def test_filter_accepts_a_repeated_constraint_and_rejects_a_changed_one(rng):
    kalman = cues.Filter([0, 0, 0], generate_covariance(rng, 3))
    readings = rng.normal(size=(200, 3))
    for z in readings:
        kalman.predict()
        kalman.update([cues.Measurement(z, 1), cues.Measurement(1, 0, [1, 1, 1])])
    expected = readings.mean(axis=0) + (1 - readings.mean(axis=0).sum()) / 3
    assert_allclose(kalman.x, expected, atol=0.02)
    assert kalman.x.sum() == pytest.approx(1, abs=1e-12)
    with pytest.raises(ValueError, match=r"contradiction of 0\.001"):
        kalman.update([cues.Measurement(1.001, 0, [1, 1, 1])])
    assert kalman.x.sum() == pytest.approx(1, abs=1e-12)


def test_filter_follows_a_deterministic_system_from_exact_positions():
    kalman = cues.Filter([0, 0], 100, F=[[1, 0.1], [0, 1]])
    for frame in range(1, 2001):
        kalman.predict()
        kalman.update([cues.Measurement(0.3 + 0.07 * frame, 0, dims=[0])])
    assert_allclose(kalman.x, [140.3, 0.7])


def test_model_is_fitted_and_applied_with_an_exact_measurement(rng):
    def generate_example():
        prior, sources, truth = generate_beacon_problem(rng)
        return prior, [*sources, cues.Measurement(truth.sum(), 0, [1, 1], name="exact")], truth

    model = cues.fit(generate_example() for _ in range(30))
    prior, sources, truth = generate_example()
    for options in ({}, {"budget": 2}, {"strategy": "paper"}):
        result = cues.integrate(prior, sources, model=model, **options)
        assert result.mean.sum() == pytest.approx(truth.sum(), abs=1e-12)
        assert cues.nees(result, truth) < 16


def test_iterative_cue_with_a_singular_covariance_raises(rng):
    sources = [
        generate_range_cue(rng, [0, 0], [(3, 0)], 1),
        ScriptedCue([cues.Gaussian([1, 1], 0)]),
    ]
    with pytest.raises(ValueError, match=r"(?s)must have one_step=True.*'cue 1'"):
        cues.integrate(PRIOR, sources)
