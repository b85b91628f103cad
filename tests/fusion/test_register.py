"""`register` finds the true transform, with or without its prefilter, and reports degeneracy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import models
from tests.support.fusion.max_mixture import create_matches
from tests.support.fusion.strategies import configure_examples

TRANSFORMS = ["rigid", "similarity"]


def compute_max_error(fit, matrix, source):
    return np.abs((fit.matrix - matrix) @ np.column_stack([source, np.ones(len(source))]).T).max()


def create_estimates(source, candidates, transform, scores=None):
    def create_model(x, y):
        is_rigid = transform == "rigid"
        return models.Rigid([x, y]) if is_rigid else models.Linear([[x, -y, 1, 0], [y, x, 0, 1]])

    scores = [None] * len(source) if scores is None else scores
    return [
        of.Estimate(modes, weights=weights, model=create_model(*point), sigma=1)
        for point, modes, weights in zip(source, candidates, scores, strict=True)
    ]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("inlier_count", "cluster_count"), [(10, 0), (100, 0), (60, 5)])
def test_true_transform_is_found_and_proved(transform, inlier_count, cluster_count):
    rng, scale = np.random.default_rng(inlier_count), 1 if transform == "rigid" else 1.4
    source, candidates, matrix = create_matches(rng, 200, 5, inlier_count, scale, cluster_count)
    fit = of.register(source, candidates, transform=transform)
    assert fit.optimal
    assert compute_max_error(fit, matrix, source) < 4
    of.verify(create_estimates(source, candidates, transform), fit)


@pytest.mark.parametrize("transform", TRANSFORMS)
@configure_examples(15)
@given(seed=st.integers(0, 2**32))
def test_prefilter_keeps_the_optimum(transform, seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([16, 40])
    inlier_count = rng.integers(0 if transform == "rigid" else count // 2, count)
    source, candidates, _ = create_matches(rng, count, 3, inlier_count, 1, rng.choice([0, 3]))
    source, candidates, scores = source / 2, candidates / 2, rng.uniform(0.01, 1, (count, 3))
    estimates = create_estimates(source, candidates, transform, scores)
    limits = [1000, 1000, 4] if transform == "rigid" else [2, 2, 1000, 1000]
    options = {"bounds": (np.negative(limits), limits), "gap": 1e-6}
    result = of.fuse(estimates, of.MaxMixture(background=1e-3), **options)
    # The prefilter does not apply if the last estimate is not a match. This one is never an inlier.
    outlier = of.Estimate([1e6], model=models.Range([0]), sigma=1)
    expected = of.fuse([*estimates, outlier], of.MaxMixture(background=1e-3), **options)
    assert expected.report.phase_work["prefilter"] == 0
    assert result.optimal
    assert expected.optimal
    assert result.value == pytest.approx(expected.value - np.log(1e-3), abs=2e-6)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_map_coordinates_give_the_same_choice(transform):
    source, candidates, _ = create_matches(np.random.default_rng(1), 80, 4, 15)
    expected = of.register(source, candidates, transform=transform)
    offset = np.array([5e5, 6e6])
    fit = of.register(source / 50 + offset, candidates / 50 - offset, 0.02, transform)
    assert fit.optimal
    assert fit.nodes < 2000
    assert_array_equal(fit.choice, expected.choice)
    assert_allclose(fit.matrix[:, :2], expected.matrix[:, :2], atol=1e-6)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3, 150])
def test_coincident_points_are_undetermined(transform, count):
    candidates = np.random.default_rng(0).normal([5, 5], 0.5, (count, 2, 2))
    fit = of.register(np.full((count, 2), 3.0), candidates, transform=transform)
    assert fit.report.termination == "undetermined"
    assert np.isnan(fit.matrix).all()


def test_candidate_that_all_points_share_does_not_collapse_a_similarity():
    source, candidates, matrix = create_matches(np.random.default_rng(2), 100, 3, 40)
    candidates = np.concatenate([candidates, np.full((100, 1, 2), 77.0)], axis=1)
    assert compute_max_error(of.register(source, candidates, 1, "similarity"), matrix, source) < 3


def test_scale_outside_the_range_is_not_reported():
    source = np.random.default_rng(3).uniform(0, 20, (10, 2))
    fit = of.register(source, 2.1 * source, 1, "similarity", scale_range=(0.5, 2))
    assert fit.report.termination == "undetermined"
    assert np.isnan(fit.matrix).all()


def test_padding_missing_points_and_zero_scores_are_ignored():
    source, candidates, matrix = create_matches(np.random.default_rng(4), 30, 2, 30)
    scores = np.ones((30, 2))
    source[0], candidates[1], scores[2] = np.nan, np.nan, 0
    fit = of.register(source, candidates, scores=scores)
    assert_array_equal(fit.inliers[:4], [False, False, False, True])
    assert compute_max_error(fit, matrix, source[1:]) < 2


def test_far_outliers_and_many_matches_do_not_change_the_transform():
    source, candidates, matrix = create_matches(np.random.default_rng(5), 2000, 2, 1200)
    candidates[:3, 0] = [[1e30, 0], [-1e9, 1e9], [0, 1e15]]
    fit = of.register(source, candidates)
    assert fit.optimal
    assert compute_max_error(fit, matrix, source) < 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": np.zeros((3, 3))}, r"source must have shape \(N, 2\)"),
        ({"candidates": np.zeros((4, 2, 2))}, r"candidates must have shape \(3, K, 2\)"),
        ({"source": [[0, 0], [1, np.inf], [2, 2]]}, "estimate 1: source must be finite"),
        ({"scores": np.ones(3)}, "scores must have shape"),
        ({"scores": -np.ones((3, 2))}, "estimate 0: weights must be positive"),
        ({"transform": "affine"}, "'rigid' or 'similarity'"),
        ({"scale_range": (1, 2)}, "only to transform='similarity'"),
        ({"scale_range": (2, 1), "transform": "similarity"}, "scale_range must be"),
        ({"sigma": 0}, "sigma must be positive"),
    ],
)
def test_invalid_argument_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        of.register(**{"source": np.eye(3, 2), "candidates": np.zeros((3, 2, 2))} | arguments)


@pytest.mark.parametrize("transform", ["rigid", "similarity"])
def test_points_that_coincide_within_their_noise_are_undetermined(transform):
    source = np.array([[30, 0], [30.4, 0], [30, 0.3]])
    fit = of.register(source, source + 5, sigma=1, transform=transform)
    assert np.isnan(fit.matrix).all()
    assert fit.report.termination == "undetermined"
    fit = of.register(source, source + 5, sigma=0.01, transform=transform)
    assert np.allclose(fit.matrix, [[1, 0, 5], [0, 1, 5]])


@pytest.mark.parametrize("scale", [0.45, 2])
def test_scale_range_does_not_depend_on_the_angle(scale):
    source = np.random.default_rng(0).uniform(0, 400, (12, 2))
    candidates = scale * source @ np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
    fit = of.register(source, candidates, transform="similarity", scale_range=(0.5, 1.7))
    assert not np.hypot(*fit.x[:2]) < 0.5
    assert not np.hypot(*fit.x[:2]) > 1.7
