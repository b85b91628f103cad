"""`Filter.update` with estimates, against enumeration and FilterPy."""

import copy
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import orthofuse as of
from orthofuse import cues, models
from tests.support.cue_problems import generate_covariance


def score_choice(x, P, estimates, choice, density):
    """Return an association's log likelihood, mean and covariance by the textbook equations."""
    value, terms = np.log(density) * sum(row < 0 for row in choice), []
    for estimate, row in zip(estimates, choice, strict=True):
        if row >= 0:
            dims, H = list(estimate.dims), np.zeros((estimate.modes.shape[1], len(x)))
            model = estimate.model or models.Linear(np.eye(len(dims)))
            residual, H[:, dims] = model.linearise_residual(x[dims], estimate.modes[row])
            terms.append((-residual, H, estimate.cov))
            value += 0 if estimate.weights is None else estimate.log_weights[row]
    if not terms:
        return value, x, P
    innovations, matrices, noises = zip(*terms, strict=True)
    innovation, H = np.concatenate(innovations), np.vstack(matrices)
    S = H @ P @ H.T + block_diag(*noises)
    gain = np.linalg.solve(S, H @ P).T
    value -= (innovation @ np.linalg.solve(S, innovation) + np.linalg.slogdet(2 * np.pi * S)[1]) / 2
    return value, x + gain @ innovation, P - gain @ H @ P


def generate_estimate(rng, truth, landmarks):
    kind, count = rng.integers(5), rng.integers(1, 4)
    options = {"weights": rng.uniform(0.1, 2, count), "required": bool(rng.random() < 0.15)}
    if kind < 2:
        residual = models.RangeBearing([0, 0], 0.3).linearise_residual(truth[:3], landmarks[kind])[
            0
        ]
        model = models.RangeBearing(residual + rng.normal(0, 0.1, 2), 0.3)
        return of.Estimate(
            rng.permutation(landmarks)[:count], model=model, sigma=[0.3, 0.1], **options
        )
    dims = rng.permutation(4)[:2].tolist()
    model = [None, models.Linear(rng.normal(size=(3, 2))), models.Range([5, 5])][kind - 2]
    size = [2, 3, 1][kind - 2]
    centre = model.linearise_residual(truth[dims], np.zeros(size))[0] if model else truth[dims]
    modes = centre + rng.normal(size=(count, size)) * rng.choice([0.2, 2], (count, 1))
    cov = 0.05 * generate_covariance(rng, size)
    return of.Estimate(modes, dims, model=model, cov=cov, **options)


def is_allowed(estimates, choice, exclusive):
    pairs = list(zip(estimates, choice, strict=True))
    modes = [tuple(estimate.modes[row]) for estimate, row in pairs if row >= 0]
    has_required = all(row >= 0 or not estimate.required for estimate, row in pairs)
    return has_required and (not exclusive or len(set(modes)) == len(modes))


@pytest.mark.parametrize("exclusive", [False, True])
def test_association_equals_enumeration(exclusive):
    rng, clutter_count, mode_count = np.random.default_rng(exclusive), 0, 0
    for _ in range(120):
        root = rng.normal(size=(4, rng.choice([2, 4, 4]))) * rng.choice([0.03, 0.3, 1])
        x, P, density = rng.normal(size=4), root @ root.T, 10 ** rng.uniform(-4, -0.5)
        truth, landmarks = x + root @ rng.normal(size=root.shape[1]), rng.normal(4, 0.4, (3, 2))
        estimates = [generate_estimate(rng, truth, landmarks) for _ in range(rng.integers(1, 6))]
        choices = product(*(range(-1, len(estimate.modes)) for estimate in estimates))
        choices = [choice for choice in choices if is_allowed(estimates, choice, exclusive)]
        kalman = cues.Filter(x, P)
        if not choices:
            with pytest.raises(ValueError, match="no association gives a mode"):
                kalman.update(estimates, clutter_density=density, exclusive=exclusive)
            continue
        result = kalman.update(estimates, clutter_density=density, exclusive=exclusive)
        best = max(score_choice(x, P, estimates, choice, density)[0] for choice in choices)
        value, mean, cov = score_choice(x, P, estimates, result.choice, density)
        assert result.optimal
        assert is_allowed(estimates, result.choice, exclusive)
        assert_allclose([result.log_likelihood, value], best, rtol=1e-9, atol=1e-8)
        assert_allclose(kalman.x, mean, atol=1e-8)
        assert_allclose(kalman.P, cov, atol=1e-8)
        clutter_count += np.count_nonzero(result.choice < 0)
        mode_count += np.count_nonzero(result.choice >= 0)
    assert min(clutter_count, mode_count) > 50


def test_prediction_outweighs_a_closer_pair_far_away():
    left = of.Estimate([[9, 9], [np.nan, np.nan], [0.1, 0]], sigma=0.1, name="left")
    right = of.Estimate([[9, 9], [-0.1, 0]], sigma=0.1)
    result = cues.Filter([0, 0], 0.01).update([left, right])
    assert (result.choice.tolist(), result.converged) == ([2, 1], True)
    assert {name: value.tolist() for name, value in result.innovations.items()} == {
        "left": [0.1, 0],
        "estimate 1": [-0.1, 0],
    }


@pytest.mark.parametrize("variance", [1e-6, 1.0, 1e12])
@pytest.mark.parametrize(("distance", "expected"), [(3.28, 0), (3.30, -1)])
def test_one_mode_is_a_gated_measurement_under_any_prior(variance, distance, expected):
    kalman = cues.Filter(0, variance)
    result = kalman.update([of.Estimate([[distance * np.sqrt(variance + 1)]], sigma=1)])
    assert result.choice.tolist() == [expected]
    assert (kalman.x[0] == 0) == (expected < 0)


def test_clutter_density_may_differ_between_estimates():
    estimates = [of.Estimate([[50.0]], dims=[dim], sigma=1) for dim in (0, 1)]
    result = cues.Filter([0, 0], 1).update(estimates, clutter_density=[0, 0.01])
    assert result.choice.tolist() == [0, -1]


@pytest.mark.parametrize("is_iterative", [False, True])
def test_cues_decide_between_modes_and_count_in_the_likelihood(is_iterative):
    fix = cues.Measurement(2.0, 1.0)
    if is_iterative:
        fix = cues.LeastSquares(lambda x: x - 2, lambda x: np.eye(1))
    result = cues.Filter(0, 100).update([of.Estimate([[-1.5], [2.2]], sigma=0.5), fix])
    expected = multivariate_normal([0, 0], 100 + np.diag([0.25, 1])).logpdf([2.2, 2])
    assert result.choice.tolist() == [1]
    assert result.log_likelihood == pytest.approx(expected)
    assert list(result.cues) == ["cue 0"]


def test_many_readings_are_associated_with_proof(rng):
    truth = rng.normal(size=6)
    matrices = rng.normal(size=(60, 2, 6))
    modes = (matrices @ truth)[:, None] + rng.normal(0, 5, (60, 8, 2))
    modes[:50, 3] = matrices[:50] @ truth + rng.normal(0, 0.02, (50, 2))
    estimates = [
        of.Estimate(m, model=models.Linear(H), sigma=0.02)
        for m, H in zip(modes, matrices, strict=True)
    ]
    prior = truth + rng.normal(0, 0.1, 6), 0.01
    result = cues.Filter(*prior).update(estimates, clutter_density=1e-3)
    assert (result.choice.tolist(), result.optimal) == ([3] * 50 + [-1] * 10, True)
    limited = cues.Filter(*prior).update(estimates, clutter_density=1e-3, node_limit=2)
    assert not limited.optimal
    assert 60 * np.log(1e-3) < limited.log_likelihood <= result.log_likelihood + 1e-9


def test_function_is_linearised_and_its_angle_wraps():
    def compute_bearing(x):
        return np.arctan2(x[1], x[0])

    model = models.Function(compute_bearing, lambda x: np.array([-x[1], x[0]]) / (x @ x), 2 * np.pi)
    results = [
        cues.Filter([-5, 0.1, 7], 1).update(
            [of.Estimate([[1.0], [-3.1]], [0, 1], model=m, sigma=0.01)]
        )
        for m in (model, models.Bearing([0, 0]))
    ]
    assert results[0].choice.tolist() == [1]
    assert_allclose(results[0].mean, results[1].mean)
    assert_allclose(results[0].cov, results[1].cov, atol=1e-14)
    whole = of.Estimate([[3.0]], model=models.Function(np.sum, np.ones_like), sigma=1e-3)
    assert_allclose(cues.Filter([0, 0, 0], 1).update([whole]).mean, 1, atol=1e-5)


@pytest.mark.parametrize(
    "reading",
    [
        of.Estimate([[-170.0]], dims=[1], sigma=10),
        of.Estimate([[-170.0]], model=models.Linear([0, 1]), sigma=10),
        cues.Measurement(-170.0, 100.0, dims=[1]),
        cues.Measurement([np.nan, -170.0], 100.0),
    ],
)
def test_angle_of_the_state_wraps_with_its_readings(reading):
    kalman = cues.Filter([400, 178], 100, period=[np.inf, 360])
    result = kalman.update([reading])
    assert_allclose([kalman.x, result.mean], [[400, -176]] * 2)
    assert next(iter(result.innovations.values()))[-1] == pytest.approx(12)
    kalman.predict(u=[0, -10], B=np.eye(2))
    assert_allclose(kalman.x, [400, 174])


def test_mode_behind_a_camera_and_an_empty_estimate_are_clutter():
    camera = models.Camera(np.eye(3), np.zeros(3), np.zeros(3))
    estimates = [
        of.Estimate([[0, 0]], model=camera, sigma=1),
        of.Estimate(np.empty((0, 2)), sigma=1),
    ]
    result = cues.Filter([0, 0, -5], 1).update(estimates)
    assert (result.choice.tolist(), result.mean.tolist()) == ([-1, -1], [0, 0, -5])
    assert (result.status, result.log_likelihood) == ("no evidence", 0)


def test_named_coordinates_are_the_labels_of_the_state():
    kalman = cues.Filter(pd.Series({"x": 0.0, "y": 0.0}), 1)
    assert_allclose(kalman.update([of.Estimate([[2.0]], dims=["y"], sigma=1)]).mean, [0, 1])


def test_association_is_accurate_in_earth_centred_coordinates():
    origin = np.array([4.1e6, 5.9e5, 4.8e6])
    kalman = cues.Filter(np.zeros(3), 1e14)
    estimates = [
        of.Estimate(origin + offsets, sigma=1e-3) for offsets in ([[1], [1e-3]], [[-1e-3], [2]])
    ]
    assert kalman.update(estimates).choice.tolist() == [1, 0]
    assert_allclose(kalman.x - origin, 0, atol=1e-7)
    assert_allclose(kalman.P.diagonal(), 5e-7)


def test_run_of_clutter_reports_a_loss_until_readings_agree_again():
    kalman, near, far = cues.Filter(0, 1), of.Estimate([[0]], sigma=1), of.Estimate([[99]], sigma=1)
    flags = [kalman.update([estimate]).lost for estimate in [near] * 50 + [far, near] * 3]
    assert not any(flags)
    assert [kalman.update([far]).lost for _ in range(5)][-2:] == [True, True]
    assert kalman.update([]).lost
    assert not [kalman.update([near]).lost for _ in range(3)][-1]


def test_steady_clutter_beside_matches_is_no_loss():
    kalman, near, far = cues.Filter(0, 1), of.Estimate([[0]], sigma=1), of.Estimate([[99]], sigma=1)
    assert not any(kalman.update([near] * 3 + [far] * 6).lost for _ in range(30))
    assert [kalman.update([far] * 9).lost for _ in range(4)][-1]


def test_limit_before_any_complete_association_is_not_reported_as_infeasible():
    estimates = [of.Estimate(modes, sigma=1, required=True) for modes in ([[0], [1]], [[0]])]
    assert cues.Filter(0, 1).update(estimates, exclusive=True).choice.tolist() == [1, 0]
    with pytest.raises(ValueError, match="reached its limit"):
        cues.Filter(0, 1).update(estimates, exclusive=True, node_limit=0)


@pytest.mark.parametrize("dim", [1, "heading"])
def test_relocalisation_wraps_the_angles_of_the_state(dim):
    kalman = cues.Filter(pd.Series({"x": 0, "heading": 0}), 1, period=[np.inf, 360])
    angles = [178, 179, -179, -174, 60, 60, 60]
    kalman.relocalise(of.Estimate([[angle]], dims=[dim], sigma=3) for angle in angles)
    assert_allclose(kalman.x, [0, -179])


def test_smoothing_a_resized_state_raises():
    kalman = cues.Filter([0, 0], 1, history=True)
    kalman.predict()
    kalman.x, kalman.P = np.zeros(3), np.eye(3)
    with pytest.raises(ValueError, match="x to keep its size, got 3 entries after 2"):
        kalman.smooth()


def test_lost_filter_is_relocalised_and_keeps_its_other_coordinates(rng):
    landmarks, pose = rng.uniform(-9, 9, (30, 2)), np.array([4.0, -3.0, 2.5])
    readings = models.RangeBearing([0, 0]).linearise_residual(pose, landmarks[:5])[0]
    estimates = [of.Estimate(landmarks, model=models.RangeBearing(z), sigma=0.01) for z in readings]
    kalman = cues.Filter(
        [0, 0, 0, 7], 1e-4, Q=1e-4, period=[np.inf] * 2 + [2 * np.pi, np.inf], history=True
    )
    kalman.predict()
    assert [kalman.update(estimates).lost for _ in range(2)][-1]
    assert kalman.relocalise(estimates).choice.tolist() == [0, 1, 2, 3, 4]
    assert_allclose(kalman.x, [*pose, 7], atol=1e-6)
    assert_allclose(kalman.P[3], [0, 0, 0, 2e-4])
    result = kalman.update(estimates)
    assert (result.choice.tolist(), result.lost) == ([0, 1, 2, 3, 4], False)
    assert_allclose(kalman.smooth()[0][0], [0, 0, 0, 7], atol=1e-12)


@pytest.mark.parametrize(
    ("estimate", "options", "message"),
    [
        (of.Estimate([[0]]), {}, "'estimate 0': a filter requires sigma or cov"),
        (of.Estimate([[0]], dims=[2], sigma=1), {}, "state's 2 coordinates, got 2"),
        (of.Estimate([[0]], dims=["x"], sigma=1), {}, "labels of x, got 'x'"),
        (of.Estimate([[0]], sigma=1, name="cue 0"), {}, "names must be distinct"),
        (of.Estimate([[0]], sigma=1), {"gate": 1}, "gate must be a probability"),
        (of.Estimate([[0]], sigma=1), {"clutter_density": -1}, "clutter_density must be"),
        (of.Estimate([[0]], sigma=1), {"clutter_density": [1, 1]}, "must have 1 entries"),
        (
            of.Estimate([[0]], sigma=1, model=models.Function(np.abs, np.diag)),
            {},
            r"h\(x\) and period must have 1",
        ),
        (
            of.Estimate([[0]], sigma=1, model=models.Function(np.sum, np.diag)),
            {},
            r"jac\(x\) must have shape \(1, 2\)",
        ),
    ],
)
def test_invalid_estimate_raises_and_leaves_the_filter_unchanged(estimate, options, message):
    kalman = cues.Filter([1, 2], 1)
    with pytest.raises(ValueError, match=message):
        kalman.update([cues.Measurement([0, 0], 1), estimate], **options)
    assert (kalman.x.tolist(), kalman.P.tolist()) == ([1, 2], [[1, 0], [0, 1]])


@pytest.mark.parametrize("size", [1, 2, 5, 12, 19])
@pytest.mark.parametrize("options", [{}, {"strategy": "early"}], ids=["compiled", "loop"])
def test_steps_and_their_smoothing_equal_filterpy(rng, size, options):
    count = (size + 1) // 2
    reference = KalmanFilter(size, count)
    reference.x, reference.P = rng.normal(size=size), generate_covariance(rng, size)
    reference.F = np.asfortranarray(0.9 * np.linalg.qr(rng.normal(size=(size, size)))[0])
    reference.Q, reference.R = generate_covariance(rng, size), generate_covariance(rng, count)
    reference.H = rng.normal(size=(count, 2 * size))[:, ::2]
    kalman = cues.Filter(reference.x, reference.P, reference.F, reference.Q, history=True)
    states = [(reference.x, reference.P)]
    for z in rng.normal(size=(12, count)):
        reference.predict()
        reference.update(z)
        states.append((reference.x, reference.P))
        kalman.predict()
        result = kalman.update([cues.Measurement(z, reference.R, reference.H)], **options)
        assert_allclose(kalman.x, reference.x, atol=1e-9)
        assert_allclose(result.root @ result.root.T, reference.P, atol=1e-9)
        assert_allclose(result.innovations["cue 0"], reference.y, atol=1e-9)
        assert result.log_likelihood == pytest.approx(reference.log_likelihood)
        misfit = reference.y @ np.linalg.solve(reference.R, reference.y) / count
        assert result.cues["cue 0"].misfit == pytest.approx(misfit)
    expected = reference.rts_smoother(*map(np.array, zip(*states, strict=True)))
    for actual, values in zip(kalman.smooth(), expected, strict=False):
        assert_allclose(actual, values, atol=1e-8)


def test_edits_in_place_and_copies_of_a_filter_are_independent():
    kalman = cues.Filter([0.0, 0.0], 1, Q=1)
    result = kalman.update([pickle.loads(pickle.dumps(cues.Measurement([0.0, 0.0], 1)))])
    copies = [copy.deepcopy(kalman), pickle.loads(pickle.dumps(kalman))]
    result.root[:] = result.cov[:] = 99
    kalman.P *= 4
    kalman.Q[0, 0] = 3
    for other in (kalman, *copies):
        other.predict()
    assert_allclose(kalman.P, np.diag([5, 3]))
    assert_allclose(copies[0].P, 1.5 * np.eye(2))
    assert_array_equal(copies[0].P, copies[1].P)
    with pytest.raises(ValueError, match="history=True"):
        kalman.smooth()
