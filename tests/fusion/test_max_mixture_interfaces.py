"""MaxMixture through every interface: priors, bounds, top-k, batches, limits, checks and plots."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import cues, models
from orthofuse.cli import main
from orthofuse.plot import save_plot
from tests.support.fusion.max_mixture import choose_modes, create_model_problem
from tests.support.fusion.strategies import configure_examples
from tests.support.models import KINDS, create_observation

PAIR = [of.Estimate([[0, 0], [9, 9]], sigma=0.5), of.Estimate([[0.9, 0], [9, 9]], sigma=0.5)]


def create_readings(pose, count=4, seed=0):
    rng = np.random.default_rng(seed)
    observations = [create_observation(rng, "RangeBearing", np.array(pose)) for _ in range(count)]
    landmarks = [landmark for _, landmark in observations]
    return [of.Estimate(landmarks, model=model, sigma=[0.1, 0.02]) for model, _ in observations]


@pytest.mark.parametrize(
    "prior",
    [
        cues.Gaussian([0, 0], 0.01),
        SimpleNamespace(mean=[0, 0], cov=0.01 * np.eye(2)),
        ([0, 0], [0.01, 0.01]),
        ([0, np.nan], np.diag([0.01, np.inf])),
    ],
)
def test_prior_takes_part_in_the_choice(prior):
    assert_array_equal(of.fuse(PAIR, of.MaxMixture()).choice, [1, 1])
    result = of.fuse(PAIR, of.MaxMixture(), prior=prior)
    assert_array_equal(result.choice, [0, 0])
    assert result.x[0] == pytest.approx(0.9 * 4 / 108)
    of.verify(PAIR, result)


def test_labelled_prior_and_bounds_are_matched_by_name():
    estimates = [of.Estimate([[0, 5], [5, 0]], ["x", "y"], sigma=1)]
    prior = cues.Gaussian(pd.Series({"speed": 1.0, "y": 0.0, "x": 5.0}), 1.0)
    assert_allclose(of.fuse(estimates, of.MaxMixture(), prior=prior).x, [5, 0])
    assert_allclose(of.fuse(estimates, of.MaxMixture(), bounds=({"y": 6}, None)).x, [0, 6])


def test_objective_sigma_is_in_scaled_units_and_own_sigma_is_not():
    estimates = [of.Estimate([[0.0]]), of.Estimate([[10.0]], sigma=10)]
    result = of.fuse(estimates, of.MaxMixture(2), scale=5)
    assert_allclose([*result.x, result.value, *result.cov[0]], [5, -0.25, 50])
    assert_allclose([*result.box[:, 0], result.radius], [0, 10, 1])


def test_heading_wraps_for_the_prior_and_for_a_compass():
    readings = create_readings([1, 2, -3.1])
    compass = of.Estimate([[2 * np.pi - 3.1]], [2], sigma=0.01)
    result = of.fuse([*readings, compass], of.MaxMixture())
    assert result.inliers.all()
    assert_allclose(result.x, [1, 2, -3.1], atol=1e-6)
    result = of.fuse(readings, of.MaxMixture(), prior=([1, 2, 3.1], 0.1))
    assert_allclose(result.x, [1, 2, 2 * np.pi - 3.1], atol=1e-3)
    of.verify(readings, result)


def test_prior_can_cover_a_larger_state():
    rng = np.random.default_rng(0)
    factor, readings = rng.normal(size=(12, 12)), create_readings([1, 2, 0.5])
    cov = factor @ factor.T
    result = of.fuse(readings, of.MaxMixture(background=1e-6), prior=(np.zeros(12), cov))
    of.verify(readings, result)
    assert_allclose(result.x[:3], [1, 2, 0.5], atol=0.01)
    assert_allclose(result.x[3:], cov[3:, :3] @ np.linalg.solve(cov[:3, :3], result.x[:3]))


@pytest.mark.parametrize("kind", ["Range", "RangeDifference", "Bearing", "RangeBearing"])
def test_map_coordinates_keep_their_precision(kind):
    offset, rng = np.array([5e5, 6e6]), np.random.default_rng(1)
    truth, estimates = np.array([1.0, 2.0, 0.5][: 3 if kind == "RangeBearing" else 2]), []
    for _ in range(6):
        model, mode = create_observation(rng, kind, truth)
        if kind == "RangeBearing":
            mode = mode + offset
        else:
            model = type(model)(*(point + offset for point in model.__reduce__()[1]))
        estimates.append(of.Estimate([mode + 0.7, mode], model=model, sigma=0.01))
    result = of.fuse(estimates, of.MaxMixture(), initial_choice=[1] * 6)
    of.verify(estimates, result)
    assert result.optimal
    assert_allclose(result.x[:2] - offset, truth[:2], atol=1e-6)


def test_long_chain_is_solved_exactly():
    rng = np.random.default_rng(0)
    joints, modes = rng.uniform(0, 500, (41, 2)), rng.uniform(0, 500, (40, 30, 4))
    modes[:, 7] = np.hstack([joints[:-1], joints[1:]]) + rng.normal(size=(40, 4))
    estimates = [of.Estimate(bone, range(2 * k, 2 * k + 4)) for k, bone in enumerate(modes)]
    result = of.fuse([estimates[k] for k in rng.permutation(40)], of.MaxMixture(1))
    assert result.optimal
    assert (result.choice == 7).all()


def test_stopped_search_on_many_coordinates_finds_the_cluster():
    rng = np.random.default_rng(0)
    modes, truth = rng.uniform(0, 300, (80, 10, 10)), rng.uniform(0, 300, 10)
    modes[10:70, 4] = truth + rng.normal(size=(60, 10))
    result = of.fuse([of.Estimate(rows) for rows in modes], of.MaxMixture(1), node_limit=20_000)
    assert_allclose(result.x, truth, atol=0.6)


def test_line_fit_with_many_outliers():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 100, 300), rng.uniform(-500, 500, 300)
    y[:60] = 3 * x[:60] - 40 + rng.normal(size=60)
    estimates = [of.Estimate([b], model=models.Linear([a, 1])) for a, b in zip(x, y, strict=True)]
    result = of.fuse(estimates, of.MaxMixture(1))
    assert result.optimal
    assert_allclose(result.x, np.polyfit(x[result.inliers], y[result.inliers], 1))
    assert_allclose(result.x, [3, -40], atol=0.6)


def test_top_solutions_reveal_the_mirror_image_of_two_ranges():
    estimates = [of.Estimate([5], model=models.Range([x, 0]), sigma=0.1) for x in (-3, 3)]
    results = of.fuse_top(estimates, of.MaxMixture(), 2, separation=2)
    assert_allclose([result.x[0] for result in results], 0, atol=1e-6)
    assert_allclose(sorted(result.x[1] for result in results), [-4, 4], atol=1e-6)


@configure_examples(25)
@given(seed=st.integers(0, 2**32), count=st.sampled_from([3, 120]), is_partial=st.booleans())
def test_no_separated_point_beats_a_later_solution(seed, count, is_partial):
    rng = np.random.default_rng(seed)
    count = 4 if is_partial else count
    estimates = [of.Estimate(rng.uniform(0, 12, (2, 2)), sigma=1) for _ in range(count)]
    estimates += [of.Estimate(rng.uniform(0, 12, (2, 1)), sigma=1, required=True)] * is_partial
    estimates.append(of.Estimate([[6, 6]], sigma=20, required=True))
    results = of.fuse_top(estimates, of.MaxMixture(), 3, separation=2)
    points = rng.uniform(0, 12, (400 // count, 2))
    values = np.array([choose_modes(estimates, x)[0] for x in points])
    assert len(results) == 3
    for rank, result in enumerate(results):
        of.verify(estimates, result)
        assert result.optimal
        assert all(np.abs(result.x - other.x).max() >= 2 for other in results[:rank])
        assert values.max(initial=-np.inf) <= result.bound + 1e-7
        values[np.abs(points - result.x).max(axis=1) < 2] = -np.inf


def test_batches_equal_single_calls():
    rng = np.random.default_rng(0)
    sources = [models.Range([0, 0]), models.Bearing([10, 0]), None]
    modes, sigmas = rng.uniform(1, 6, (5, 3, 4, 2)), [0.3, 0.1, [0.5, 1]]
    options = {"models": sources, "sigma": sigmas, "prior": ([3, 3], 9), "bounds": (0, 20)}
    batch = of.fuse_batch(modes, of.MaxMixture(), **options)
    offsets = np.arange(0, 61, 4), np.arange(0, 16, 3)
    ragged = of.fuse_ragged(modes.reshape(-1, 2), of.MaxMixture(), *offsets, **options)
    assert_array_equal(ragged.x, batch.x)
    for frame, result in zip(modes, batch, strict=True):
        estimates = [
            of.Estimate(values[:, : 1 if model else 2], model=model, sigma=sigma)
            for values, model, sigma in zip(frame, sources, sigmas, strict=True)
        ]
        expected = of.fuse(estimates, of.MaxMixture(), prior=([3, 3], 9), bounds=(0, 20))
        assert_array_equal(result.gaussian()[1], expected.cov)
        assert result.gap == expected.gap == 0.1
        of.verify(estimates, result)


@pytest.mark.parametrize("limit", [{"node_limit": 0}, {"node_limit": 5}, {"time_limit": 0}])
def test_stopped_search_has_a_true_bound_and_keeps_the_initial_choice(limit):
    readings = [*create_readings([1, 2, 0.5]), *create_readings([-4, 0, 2], 3, seed=1)]
    best = of.fuse(readings, of.MaxMixture())
    stopped = of.fuse(readings, of.MaxMixture(), **limit)
    of.verify(readings, stopped)
    assert stopped.status == "limit"
    assert stopped.bound >= best.value
    started = of.fuse(readings, of.MaxMixture(), initial_choice=best.choice, **limit)
    assert started.value == pytest.approx(best.value)


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.array([1.01, 2, 0.5])},
        {"value": 1.0, "bound": 1.0},
        {"radius": 2.0},
        {"choice": np.array([1, 1, 2, 3])},
        {"choice": np.array([-1, 1, 2, 3]), "inliers": np.array([False, True, True, True])},
        {"support": np.array([1, 1, 1])},
    ],
)
def test_verify_rejects_a_changed_result(change):
    readings = create_readings([1, 2, 0.5])
    with pytest.raises(of.VerificationError):
        of.verify(readings, replace(of.fuse(readings, of.MaxMixture()), **change))


@pytest.mark.parametrize("objective", ["max", "mean", of.Consensus(1), of.Mixture(1)])
def test_other_objectives_refuse_and_name_max_mixture(objective):
    plain, ranger = of.Estimate([[0.0]]), of.Estimate([1], model=models.Range([0, 0]))
    for call in (
        lambda: of.fuse([ranger], objective),
        lambda: of.fuse(PAIR, objective),
        lambda: of.fuse([plain], objective, prior=(0, 1)),
        lambda: of.fuse_top([plain], objective, 2, 1, bounds=(0, 1)),
        lambda: of.fuse_batch(np.ones((1, 1, 1, 1)), objective, models=[ranger.model]),
        lambda: of.algorithm1([ranger]),
        lambda: of.ProductOfExperts([ranger], 1),
    ):
        with pytest.raises(ValueError, match="MaxMixture"):
            call()


@pytest.mark.parametrize(
    ("estimates", "options", "message"),
    [
        ([of.Estimate([[0]])], {}, "estimate 0: it has neither sigma nor cov"),
        (PAIR, {"prior": ([0, 0], [[1, 2], [2, 1]])}, "prior: cov must be positive definite"),
        (PAIR, {"prior": ([0], 1)}, "prior.mean must have a value for each of the 2"),
        (PAIR, {"prior": ([0, np.nan], 1)}, "prior: mean must be finite"),
        (PAIR, {"prior": np.zeros(3)}, "prior must have mean and cov"),
        (PAIR, {"bounds": (1, 0)}, "lower bound of coordinate 0 must be at most the upper"),
        (PAIR, {"bounds": ([0, 0], [1, 1, 1])}, "corners of the shapes"),
        ([of.Estimate([1], model=models.Range([0]), sigma=1)], {"period": 5}, "period of coord"),
        ([of.Estimate([[1]], model=models.Function(abs, abs), sigma=1)], {}, "only a Filter"),
        (
            [
                of.Estimate([1, 2], model=models.Range([0]), sigma=0.1),
                of.Estimate([9], model=models.Linear([1, 1, 1]), sigma=0.1, required=True),
                of.Estimate([7], model=models.Range([0]), sigma=0.1),
            ],
            {},
            "estimate 1: the data does not limit coordinate 1, so the search needs bounds",
        ),
    ],
)
def test_invalid_problem_names_the_cause(estimates, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        of.fuse(estimates, of.MaxMixture(), **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 5])
def test_plot_draws_every_model(kind, count, tmp_path):
    estimates = create_model_problem(np.random.default_rng(0), [kind] * count, np.ones(3))
    result = of.fuse(estimates, of.MaxMixture())
    save_plot(tmp_path / "plot.svg", estimates, result)
    assert "chosen mode" in (tmp_path / "plot.svg").read_text()


def test_command_fuses_a_table_by_euclidean_distance(tmp_path, capsys):
    path = tmp_path / "candidates.csv"
    path.write_text("source,x,y\na,0,0\nb,2,2\nb,2.5,0\nc,50,50\n")
    arguments = ["fuse", str(path), "--objective", "max-mixture", "--sigma", "1", "--json"]
    assert main([*arguments, "--plot", str(tmp_path / "plot.png")]) == 0
    assert json.loads(capsys.readouterr().out)[0]["x"] == {"x": 1.25, "y": 0}


def test_bounds_may_omit_the_further_coordinates_of_a_prior():
    result = of.fuse(PAIR, of.MaxMixture(), prior=([0, 0, 7], 100), bounds=([5, 5], [20, 20]))
    assert_allclose(result.x, [9, 9, 7], atol=0.02)
    with pytest.raises(ValueError, match="bounds has 3 coordinates, but prior has 2"):
        of.fuse(PAIR, of.MaxMixture(), prior=([0, 0], 1), bounds=([0, 0, 0], [9, 9, 9]))


def test_batch_takes_a_shared_variance_but_not_a_shared_model():
    assert_allclose(of.fuse_batch([[[[5]], [[6]]]], of.MaxMixture(), cov=4).cov, [[[2]]])
    with pytest.raises(TypeError, match="models must hold one model or None per source"):
        of.fuse_batch([[[[5]]]], of.MaxMixture(1), models=models.Range([0]))


def create_pose_matches(heading):
    """Return two matches that put a planar pose at the origin with `heading`."""
    return [
        of.Estimate([[0, 0]], model=models.Rigid([0, 0]), sigma=0.1),
        of.Estimate([[np.cos(heading), np.sin(heading)]], model=models.Rigid([1, 0]), sigma=0.1),
    ]


def test_heading_wraps_beside_a_linear_model_of_the_position():
    position = of.Estimate([[0, 0]], model=models.Linear(np.eye(3)[:2]), sigma=0.1)
    estimates = [*create_pose_matches(3.2), position, of.Estimate([3.2], [2], sigma=0.1)]
    result = of.fuse(estimates, of.MaxMixture(), prior=([0, 0, 3.2 - 2 * np.pi], 1))
    assert result.inliers.all()
    assert result.value == pytest.approx(0, abs=1e-6)


def test_heading_that_does_not_wrap_is_searched_within_its_bounds():
    compass = of.Estimate([1.0], [2], [0.1], model=models.Linear([1]), sigma=0.1)
    estimates = [compass, *create_pose_matches(5) * 2]
    result = of.fuse(estimates, of.MaxMixture(), bounds=({2: 0}, {2: 2 * np.pi}))
    assert_allclose(result.x, [0, 0, 5], atol=1e-4)
