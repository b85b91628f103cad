"""Whole logs with linear motion, against FilterPy, single steps and simulated errors."""

import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import cues, models
from tests.support.cue_problems import generate_covariance

PRIOR = cues.Gaussian(np.zeros(4), 1.0)


def simulate_target(rng, step_count, sigma):
    """Return uneven times, and the states of a planar target that starts as `PRIOR`."""
    durations = rng.exponential(0.5, step_count)
    state, states = rng.normal(size=(2, 2)), []
    for duration in durations:
        noise_root = sigma * np.linalg.cholesky(Q_continuous_white_noise(2, duration))
        state = [[1, duration], [0, 1]] @ state + noise_root @ rng.normal(size=(2, 2))
        states.append(state.ravel())
    return durations.cumsum(), np.array(states)


def test_constant_velocity_with_uneven_times_and_missing_readings_equals_filterpy(rng):
    times, states = simulate_target(rng, 60, 0.7)
    times[20] = times[19]
    R, z = generate_covariance(rng, 2), states[:, :2] + rng.normal(size=(60, 2))
    z[rng.random(60) < 0.3] = np.nan
    durations = np.diff(times, prepend=0)
    Fs = np.array([np.eye(4) + duration * np.eye(4, k=2) for duration in durations])
    Qs = np.array([np.kron(Q_continuous_white_noise(2, dt, 0.49), np.eye(2)) for dt in durations])
    reference, filtered, log_likelihood = KalmanFilter(4, 2), [], 0.0
    reference.x, reference.H, reference.R = np.zeros(4), np.eye(2, 4), R
    for F, Q, row in zip(Fs, Qs, z, strict=True):
        reference.predict(F=F, Q=Q)
        if np.isfinite(row[0]):
            reference.update(row)
            log_likelihood += reference.log_likelihood
        filtered.append((reference.x, reference.P))
    means, covs = map(np.array, zip(*filtered, strict=True))
    expected = means, covs, *reference.rts_smoother(means, covs, Fs, Qs)[:2]
    for motion in (cues.ConstantVelocity(times, 0.7, start_time=0), cues.LinearMotion(Fs, Qs)):
        track = cues.filter_log(PRIOR, motion, cues.MeasurementLog(z, R, dims=[0, 1]))
        actual = track.mean, track.cov, track.smoothed_mean, track.smoothed_cov
        for values, expected_values in zip(actual, expected, strict=True):
            assert_allclose(values, expected_values, atol=1e-9)
        assert track.log_likelihood == pytest.approx(log_likelihood)


def test_several_sensors_with_controls_and_angles_equal_single_steps(rng):
    F, Q, B = np.eye(3) + np.diag([0.1, 0], 1), np.diag([0, 0.1, 0.1]), rng.normal(size=(3, 2))
    u, z, H = rng.normal(size=(40, 2)), rng.normal(size=(40, 2)), rng.normal(size=(40, 2, 2))
    z[rng.random(z.shape) < 0.3] = np.nan
    R, period = np.array([generate_covariance(rng, 2) for _ in z]), [np.inf, np.inf, 2 * np.pi]
    steps, modes = np.sort(rng.integers(0, 40, 50)), rng.uniform(-3, 3, (50, 3, 1))
    modes[::4, 0], weights = np.nan, rng.uniform(0.2, 1, (50, 3))
    sensors = [
        cues.MeasurementLog(z, R, H, dims=[1, 0]),
        cues.CandidateLog(modes, 0.2, dims=[2], weights=weights, steps=steps, clutter_density=0.1),
    ]
    motion = cues.LinearMotion(F, Q, B=B, u=u)
    track = cues.filter_log(
        cues.Gaussian(np.zeros(3), 1), motion, sensors, period=period, max_hypotheses=1
    )
    kalman = cues.Filter(np.zeros(3), 1, F, Q, B=B, period=period, history=True)
    for step in range(40):
        indices = np.flatnonzero(steps == step)
        estimates = [of.Estimate(modes[k], [2], weights[k], sigma=0.2) for k in indices]
        kalman.predict(u[step])
        measurement = cues.Measurement(z[step], R[step], H[step], dims=[1, 0])
        result = kalman.update([measurement, *estimates], clutter_density=0.1)
        assert_array_equal(track.choices[1][indices], result.choice)
        assert_allclose(track.mean[step], kalman.x, atol=1e-9)
        assert track.log_likelihoods[step] == pytest.approx(result.log_likelihood)
    assert 5 < np.count_nonzero(track.choices[1] < 0) < 45
    means, covs = kalman.smooth()
    assert_allclose(track.smoothed_mean, means[1:], atol=1e-9)
    assert_allclose(track.smoothed_cov, covs[1:], atol=1e-9)


def test_covariances_match_simulated_errors(rng):
    times, states = simulate_target(rng, 4000, 0.5)
    sensor = cues.MeasurementLog(states[:, :2] + rng.normal(0, 0.3, (4000, 2)), 0.09, np.eye(2, 4))
    track = cues.filter_log(PRIOR, cues.ConstantVelocity(times, 0.5, start_time=0), sensor)
    for means, covs in ((track.mean, track.cov), (track.smoothed_mean, track.smoothed_cov)):
        errors = np.linalg.solve(np.linalg.cholesky(covs), (means - states)[..., None])[..., 0]
        assert_allclose(errors.T @ errors / len(errors), np.eye(4), atol=0.12)


@pytest.mark.parametrize("variances", [1e12, [1e12, 1e12, 0]])
def test_smoother_fits_a_parabola_under_an_ill_conditioned_or_singular_prior(rng, variances):
    times = np.arange(1.0, 501)
    z = 6.4e6 + 0.2 * times + 1e-4 * times**2 + rng.normal(0, 1e-5, 500)
    motion = cues.LinearMotion([[1, 1, 0.5], [0, 1, 1], [0, 0, 1]])
    prior = cues.Gaussian([0, 0, 2e-4], variances)
    track = cues.filter_log(prior, motion, cues.MeasurementLog(z, 1e-10, dims=[0]))
    basis = np.linalg.qr(np.vander(times, np.count_nonzero(prior.cov)))[0]
    trend = 6.4e6 + 1e-4 * times**2
    assert_allclose(track.smoothed_mean[:, 0] - trend, basis @ (basis.T @ (z - trend)), atol=1e-7)
    assert_allclose(track.smoothed_cov[:, 0, 0], 1e-10 * np.square(basis).sum(axis=1), rtol=1e-3)


def test_float32_input_and_an_exactly_known_state_are_accepted():
    z = np.float32([[1], [2], [3]])
    track = cues.filter_log(
        cues.Gaussian(5, 0), cues.LinearMotion(), cues.MeasurementLog(z, np.float32(1))
    )
    assert (track.smoothed_mean.ravel().tolist(), track.smoothed_cov.any()) == ([5] * 3, False)
    empty = cues.filter_log(PRIOR, cues.ConstantVelocity([]), [], smooth=False)
    assert (empty.cov.shape, empty.smoothed_mean, empty.log_likelihood) == ((0, 4, 4), None, 0)


def test_later_readings_overturn_a_wrong_choice():
    modes = np.array([[[0.1], [1.0]], *[[[1.0], [np.nan]]] * 3])
    arguments = (
        cues.Gaussian(0, 1),
        cues.LinearMotion(),
        cues.CandidateLog(modes, 0.05, clutter_density=0.01),
    )
    assert cues.filter_log(*arguments, max_hypotheses=1).choices[0].tolist() == [0, -1, -1, -1]
    track = cues.filter_log(*arguments)
    assert track.choices[0].tolist() == [1, 0, 0, 0]
    assert_allclose(track.mean.ravel(), [0.1, 1, 1, 1], atol=0.01)
    assert_allclose(track.smoothed_mean, 1, atol=0.01)


@pytest.mark.parametrize(("process_error", "noise_error"), [(1, 1), (0.02, 30), (30, 0.02)])
def test_noise_is_recovered_from_a_wrong_start(rng, process_error, noise_error):
    times, states = simulate_target(rng, 1500, 0.5)
    z = states[:, :2] + rng.normal(0, [0.1, 0.4], (1500, 2))
    motion = cues.ConstantVelocity(times, 0.5 * process_error, start_time=0)
    settings = cues.fit_log(
        PRIOR, motion, cues.MeasurementLog(z, (0.2 * noise_error) ** 2, dims=[0, 1])
    )
    assert_allclose(settings.process_scales * process_error, 1, rtol=0.15)
    assert_allclose(settings.noise_scales[0] * 0.2 * noise_error, [0.1, 0.4], rtol=0.15)


def test_target_among_false_ranges_is_tracked_with_fitted_settings(rng):
    positions = np.cumsum(rng.normal(0, 0.1, (400, 2)), axis=0)
    sensors = []
    for anchor in ([20, 0], [0, 20], [-20, -20]):
        modes = rng.uniform(10, 40, (400, 5, 1))
        modes[:, 2, 0] = np.linalg.norm(positions - anchor, axis=1) + rng.normal(0, 0.05, 400)
        modes[rng.random(400) < 0.15, 2] = np.nan
        sensors.append(cues.CandidateLog(modes, 0.01, models.Range(anchor)))
    arguments = cues.Gaussian([0, 0], 0.01), cues.LinearMotion(1, 0.02**2), sensors
    settings = cues.fit_log(*arguments)
    errors = cues.filter_log(*arguments, settings).smoothed_mean - positions
    assert np.sqrt(np.square(errors).mean()) < 0.06
    assert_allclose(settings.process_scales, 5, rtol=0.25)


def test_fitted_clutter_density_is_local_to_a_moving_target(rng):
    times, states = simulate_target(rng, 300, 0.3)
    modes = states[:, None, :2] + rng.uniform(-15, 15, (300, 8, 2))
    is_detected = rng.random(300) < 0.7
    modes[is_detected, 0] = (states[:, :2] + rng.normal(0, 0.2, (300, 2)))[is_detected]
    motion = cues.ConstantVelocity(times, 0.3, start_time=0)
    settings = cues.fit_log(PRIOR, motion, cues.CandidateLog(modes, 0.2))
    expected = 0.3 / 0.7 * 8 / 30**2
    assert expected / 3 < settings.clutter_densities[0] < 3 * expected
    assert_allclose(settings.noise_scales[0], 1, rtol=0.25)


def test_reading_wraps_by_its_own_observation_matrix():
    sensor = cues.MeasurementLog([360, -170], 1, [[[1, 0]], [[0, 1]]])
    prior = cues.Gaussian([0, 160], 1)
    track = cues.filter_log(prior, cues.LinearMotion(), sensor, period=[np.inf, 360])
    assert_allclose(track.mean[-1], [180, 175])


def test_control_matrix_may_be_a_number():
    track = cues.filter_log(PRIOR, cues.LinearMotion(B=0.5, u=[[2, 4, 6, 8]]), [])
    assert_allclose(track.mean, [[1, 2, 3, 4]])


@pytest.mark.parametrize("options", [{"dims": [0, 1]}, {"H": np.eye(2, 4)}, {"R": np.eye(4)}])
def test_sensor_without_readings_may_be_an_empty_list(options):
    sensor = cues.MeasurementLog([], **{"R": 1, "steps": []} | options)
    track = cues.filter_log(PRIOR, cues.LinearMotion(Q=1, step_count=2), sensor)
    assert_allclose(track.cov[-1], 3 * np.eye(4))


def filter_arguments(motion=None, z=((0, 0),) * 3, R=1, **options):
    sensor = cues.MeasurementLog(z, R, **{"dims": [0, 1]} | options)
    return cues.filter_log(PRIOR, motion or cues.LinearMotion(), sensor)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cues.ConstantVelocity([0, 2, 1]), "ascending order .* got 1.0 at step 2"),
        (lambda: cues.ConstantVelocity([0, np.nan]), "times must be finite, got nan at step 1"),
        (lambda: cues.Odometry([[0, 0], [np.inf, 0]], 1), r"finite, got \[inf, 0.0\] at step 1"),
        (
            lambda: cues.Odometry([[0, 0], [0]], 1),
            r"shape \(2,\) at every step, got \(1,\) at step 1",
        ),
        (lambda: cues.Odometry([[0, 0]] * 2, [[1] * 3, [1, -1, 1]]), ">= 0, got .* at step 1"),
        (lambda: cues.Odometry([0, 0], 1), r"increments must have shape \(steps, 2\)"),
        (lambda: cues.LinearMotion(u=[[0], [np.nan]]), "u must be finite, .* at step 1"),
        (lambda: cues.LinearMotion(np.ones((2, 1, 1)), u=[1] * 3), "one entry for each step"),
        (lambda: filter_arguments(steps=[0, 5, 4]), "got step 4 for reading 2 after step 5"),
        (lambda: filter_arguments(cues.ConstantVelocity([0, 1])), "each of the 2 steps, got 3"),
        (lambda: filter_arguments(cues.ConstantVelocity([0]), steps=[0, 0, 1]), "got step 1"),
        (lambda: filter_arguments(dims=None), "observes 2 coordinates, but the state has 4"),
        (lambda: filter_arguments(dims=[0, 4]), "state's 4 coordinates, got 4"),
        (
            lambda: filter_arguments(R=np.eye(2) * [[[1]], [[0]], [[1]]]),
            "step 1: R must be positive def",
        ),
        (
            lambda: filter_arguments(R=[np.eye(2), np.eye(2), np.tri(2)]),
            "R at step 2 must be symmetric",
        ),
        (
            lambda: filter_arguments(cues.LinearMotion(Q=np.eye(4) * [[[1]], [[1]], [[-1]]])),
            "step 2: Q must",
        ),
        (
            lambda: filter_arguments(cues.LinearMotion(1e100)),
            "step 1: the filter's state must stay finite",
        ),
        (lambda: filter_arguments(cues.Odometry(np.zeros((3, 2)), 1)), "prior must be a pose"),
        (lambda: cues.CandidateLog([[[0, 0]], [[0, np.nan]]], 1), "whole row, .* at step 1"),
        (
            lambda: cues.CandidateLog(np.zeros((2, 1, 1)), [[1], [0]]),
            "sigma must be positive.* at step 1",
        ),
        (
            lambda: cues.CandidateLog(np.zeros((2, 1, 1)), 1, choice=[0, 1]),
            "from -1 to 0, got 1 at step 1",
        ),
        (lambda: cues.LandmarkLog([[1, 0]], 1, [[0, np.nan]]), "landmarks must be finite"),
        (lambda: filter_arguments(z=[[0, 0], [0]], steps=[4, 9]), r"got \(1,\) at step 9"),
        (lambda: cues.CandidateLog([[[0]], [[0], []]], 1), "modes at step 1 must be rectangular"),
        (
            lambda: cues.CandidateLog([[[0], [np.nan]]] * 2, 1, choice=[0, 1]),
            "choice must be a mode that is not NaN, got 1 at step 1",
        ),
        (
            lambda: cues.filter_log(
                PRIOR, cues.ConstantVelocity([0]), cues.LandmarkLog([[1, 0]], 1, [[1, 0]])
            ),
            r"starts with \(x, y, heading\)",
        ),
        (lambda: cues.LogSettings([1], [[np.nan]], [None]), "noise_scales must be finite"),
        (lambda: cues.LogSettings([1], [[0]], [None]), "noise_scales must be positive"),
        (lambda: cues.LogSettings([1], [[1]], [-1]), "clutter_density must be"),
        (lambda: cues.LogSettings([1], [[1]], []), "clutter_densities must have 1 entries"),
    ],
)
def test_invalid_log_raises_an_error_that_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
