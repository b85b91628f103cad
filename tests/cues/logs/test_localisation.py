"""A simulated robot among unidentified landmarks."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import cues, models
from tests.support.robot_logs import (
    PROCESS_SIGMAS,
    READING_SIGMAS,
    SENSOR_OFFSET,
    move_pose,
    simulate_robot,
)


def test_one_hypothesis_equals_single_steps():
    run = simulate_robot(0, 250)
    prior, motion, sensor = run.describe_log(clutter_density=0.1)
    track = cues.filter_log(prior, motion, sensor, max_hypotheses=1, relocalise=False)
    kalman = cues.Filter(prior.mean, prior.cov, period=[np.inf, np.inf, 2 * np.pi], history=True)
    for step, (distance, turn) in enumerate(run.increments):
        pose = move_pose(kalman.x, [distance, 0, turn])
        (dx, dy, _), heading = pose - kalman.x, kalman.x[2] + turn / 2
        cos, sin = np.cos(heading), np.sin(heading)
        root = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * PROCESS_SIGMAS
        F = [[1, 0, -dy], [0, 1, dx], [0, 0, 1]]
        kalman.predict(F=F, Q=root @ root.T, fx=lambda _, pose=pose: pose)
        estimates = [
            of.Estimate(
                run.landmarks, model=models.RangeBearing(z, SENSOR_OFFSET), sigma=READING_SIGMAS
            )
            for z in run.readings[run.steps == step]
        ]
        result = kalman.update(estimates, clutter_density=0.1, exclusive=True)
        assert_array_equal(track.choices[0][run.steps == step], result.choice)
        assert_allclose(track.mean[step], kalman.x, atol=1e-9)
        assert_allclose(track.cov[step], kalman.P, atol=1e-12)
    assert_allclose(track.smoothed_mean, kalman.smooth()[0][1:], atol=1e-9)
    assert np.ptp(track.mean[:, 2]) > 6, "the heading never wrapped"


def test_association_is_right_and_covariances_match_the_errors():
    squared_distances = []
    for seed in range(6):
        run = simulate_robot(seed)
        track = cues.filter_log(*run.describe_log(clutter_density=0.01))
        assert (track.choices[0] == run.labels).mean() > 0.97
        assert track.optimal.all()
        assert track.lost.mean() < 0.05
        errors = np.array([track.mean, track.smoothed_mean]) - run.poses
        errors[..., 2] = np.angle(np.exp(1j * errors[..., 2]))
        weighted = np.linalg.solve([track.cov, track.smoothed_cov], errors[..., None])[..., 0]
        squared_distances.append(np.vecdot(errors, weighted).mean(axis=1))
    assert_allclose(np.mean(squared_distances, axis=0), 3, rtol=0.25)


def test_known_association_gives_the_smoothed_track_of_the_search():
    run = simulate_robot(1)
    track = cues.filter_log(*run.describe_log())
    known = cues.filter_log(*run.describe_log(choice=track.choices[0]))
    assert_array_equal(known.smoothed_mean, track.smoothed_mean)


def test_filtered_poses_depend_on_no_later_reading():
    run = simulate_robot(2, kidnap_step=200)
    count = np.count_nonzero(run.steps < 300)
    start = run._replace(
        increments=run.increments[:300], steps=run.steps[:count], readings=run.readings[:count]
    )
    whole, prefix = (cues.filter_log(*r.describe_log(clutter_density=0.01)) for r in (run, start))
    assert_array_equal(prefix.mean, whole.mean[:300])


def test_landmark_explains_one_reading_of_each_sensor():
    sensor = cues.LandmarkLog([[2.1, 0], [2.0, 0]], 0.1, [[2, 0]], steps=[0, 0])
    fixes = cues.CandidateLog(np.zeros((2, 1, 2)), 0.1, steps=[0, 0])
    log = cues.Gaussian([0, 0, 0], 0.01), cues.Odometry([[0, 0]], 0), [sensor, sensor, fixes]
    assert_array_equal(cues.filter_log(*log).choices, [[-1, 0], [-1, 0], [0, 0]])
    assert not np.any(cues.filter_log(*log, exclusive=False).choices)


def test_reading_of_nan_is_dropped():
    run = simulate_robot(3, 200)
    is_kept = np.arange(len(run.steps)) % 3 == 0
    masked = run._replace(readings=np.where(is_kept[:, None], run.readings, [1, np.nan]))
    removed = run._replace(readings=run.readings[is_kept], steps=run.steps[is_kept])
    for density in (None, 0.01):
        first, second = (
            cues.filter_log(*r.describe_log(clutter_density=density)) for r in (masked, removed)
        )
        assert_allclose(first.smoothed_mean, second.smoothed_mean, atol=1e-12)
        assert_allclose(first.log_likelihoods, second.log_likelihoods, atol=1e-9)
        assert_array_equal(first.lost, second.lost)


@pytest.mark.parametrize("seed", range(4))
def test_kidnapped_robot_is_reported_lost_and_relocalised(seed):
    run = simulate_robot(seed, kidnap_step=300)
    arguments = run.describe_log(clutter_density=0.01)
    lost = cues.filter_log(*arguments, relocalise=False)
    assert lost.lost[300:].mean() > 0.5
    assert np.median(run.measure_errors(lost.mean)[300:]) > 1
    track = cues.filter_log(*arguments)
    assert min(track.relocalised_steps) > 250
    is_later = (run.steps >= 300) & (run.labels >= 0)
    first_steps = run.steps[is_later][np.unique(run.labels[is_later], return_index=True)[1]]
    # The step by which it has seen ten landmarks.
    recovered = np.sort(first_steps)[9]
    assert run.measure_errors(track.mean)[recovered:].max() < 0.3
    assert (run.measure_errors(track.smoothed_mean) > 0.3).sum() < 40
    assert not track.lost[recovered + 20 :].any()


@pytest.mark.parametrize(("process_error", "noise_error"), [(1, 1), (0.1, 0.2), (5, 5)])
def test_fit_recovers_noise_and_odometry_errors_without_the_truth(process_error, noise_error):
    run = simulate_robot(4, 1200, gains=(0.9, 1.1))
    arguments = run.describe_log(process_error, noise_error)
    settings = pickle.loads(pickle.dumps(cues.fit_log(*arguments)))
    assert_allclose(settings.noise_scales[0] * noise_error, 1, rtol=0.2)
    assert_allclose(settings.odometry_gains[[0, 1], [0, 2]], [-0.1, 0.1], atol=0.04)
    track = cues.filter_log(*arguments, settings)
    assert (track.choices[0] == run.labels).mean() > 0.97
    assert run.measure_errors(track.mean).max() < 0.5


def test_fit_does_not_depend_on_the_length_unit():
    run, results = simulate_robot(1, 200, gains=(0.9, 1.1)), []
    for unit in (1, 1000):
        pose_units, reading_units = np.array([unit, unit, 1]), np.array([unit, 1])
        sensor = cues.LandmarkLog(
            run.readings * reading_units,
            3 * READING_SIGMAS * reading_units,
            run.landmarks * unit,
            steps=run.steps,
            sensor_offset=SENSOR_OFFSET * unit,
        )
        prior = cues.Gaussian([0, -3 * unit, 0], 1e-4 * pose_units**2)
        motion = cues.Odometry(run.increments * reading_units, (PROCESS_SIGMAS * pose_units) ** 2)
        settings = cues.fit_log(prior, motion, sensor)
        results.append([*settings.noise_scales[0], *settings.odometry_gains[[0, 1], [0, 2]]])
    assert_allclose(*results, rtol=1e-3)


def test_settings_may_be_lists():
    arguments = simulate_robot(0, 20).describe_log(clutter_density=0.01)
    settings = cues.LogSettings([1, 1, 1], [[1, 1]], [0.01], [[0] * 3] * 3, [0, 0, 0])
    assert_allclose(cues.filter_log(*arguments, settings).mean, cues.filter_log(*arguments).mean)


def test_plot_of_another_kind_of_sensor_raises():
    sensor = cues.CandidateLog([[[0, 0]]], 1)
    track = cues.filter_log(cues.Gaussian([0, 0], 1), cues.LinearMotion(), sensor)
    with pytest.raises(TypeError, match="sensor must be a LandmarkLog or None, got CandidateLog"):
        cues.plot_track(track, sensor, ax=Figure().subplots())


def test_settings_for_other_sensors_raise():
    prior, motion, sensor = simulate_robot(0, 20).describe_log()
    with pytest.raises(ValueError, match=r"scales of lengths \[3, 2, 2\] .* got \[3, 2\]"):
        cues.filter_log(prior, motion, [sensor] * 2, cues.fit_log(prior, motion, sensor))


def test_plot_shows_the_ellipses_and_puts_clutter_where_it_was_seen():
    sensor = cues.LandmarkLog(
        [[2, 0], [1, np.pi / 2]], 0.01, [[3.5, 0]], steps=[0, 0], sensor_offset=0.5
    )
    track = cues.filter_log(cues.Gaussian([0, 0, 0], 1e-4), cues.Odometry([[1, 0]], 0), sensor)
    ax = cues.plot_track(track, sensor, ax=Figure().subplots())
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert_allclose(lines["clutter"], [[1.5, 1]], atol=1e-9)
    assert_allclose(lines["association"][:2], [[1, 0], [3.5, 0]], atol=1e-9)
    offsets = ax.collections[0].get_paths()[0].vertices - track.mean[0, :2]
    distances = np.vecdot(offsets, np.linalg.solve(track.cov[0, :2, :2], offsets.T).T)
    assert_allclose(distances, -2 * np.log(0.05))
