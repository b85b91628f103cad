"""MaxMixture equals enumeration on linear problems, and no point beats its bound on the others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from tests.support.fusion.max_mixture import (
    choose_modes,
    create_covariance,
    create_linear_problem,
    create_model_problem,
    enumerate_linear_choices,
    search_locally,
)
from tests.support.fusion.strategies import configure_examples
from tests.support.models import KINDS

SEEDS = st.integers(0, 2**32)
MIXTURES = {
    "position": ["Linear", "Camera", "Range", "RangeDifference", "Bearing"],
    "pose": ["Bearing", "Rigid", "RangeBearing"],
}


def draw_prior(rng, dimension_count):
    if rng.random() < 0.6:
        return None
    return rng.uniform(-3, 3, dimension_count), create_covariance(
        rng, rng.uniform(1, 5, dimension_count)
    )


@configure_examples(60)
@given(seed=SEEDS, has_bounds=st.booleans(), background=st.sampled_from([None, None, 0, 0.2]))
def test_linear_problem_equals_enumeration(seed, has_bounds, background):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 7)
    estimates = create_linear_problem(rng, rng.integers(1, 5 if has_bounds else 6), count)
    prior, lower = draw_prior(rng, count), rng.uniform(-6, 2, count)
    bounds = (lower, lower + rng.uniform(0.5, 8, count)) if has_bounds else None
    objective = of.MaxMixture(background=background)
    result = of.fuse(estimates, objective, prior=prior, bounds=bounds, dimension_count=count)
    choices = enumerate_linear_choices(estimates, count, background, prior, bounds)
    value, x, matrix = max(choices, key=lambda choice: choice[0])
    of.verify(estimates, result)
    if not matrix.any():
        assert result.status == "no_agreement"
        return
    assert result.optimal
    assert result.value == pytest.approx(value, abs=1e-7)
    assert result.bound == result.value
    if prior is not None:
        assert_allclose(result.x, x, atol=1e-6)
        assert_allclose(
            result.gaussian()[1], np.linalg.inv(matrix.T @ matrix), rtol=1e-6, atol=1e-9
        )


@configure_examples(60)
@given(seed=SEEDS)
def test_coordinate_is_nan_exactly_if_the_inliers_leave_it_free(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 7)
    estimates = create_linear_problem(rng, rng.integers(1, 5), count, max_mode_count=1)
    result = of.fuse(estimates, of.MaxMixture(background=0), dimension_count=count)
    ((_, x, matrix),) = enumerate_linear_choices(estimates, count, 0)
    inverse = np.linalg.pinv(matrix)
    is_free = ~np.isclose(np.diag(inverse @ matrix), 1, rtol=0, atol=1e-12)
    assert_array_equal(np.isnan(result.x), is_free)
    assert_array_equal(np.isinf(np.diag(result.cov)), is_free)
    assert (result.report.termination == "undetermined") == is_free.any()
    assert_allclose(result.x[~is_free], x[~is_free], rtol=1e-7, atol=1e-7)
    determined = np.ix_(~is_free, ~is_free)
    assert_allclose(result.cov[determined], (inverse @ inverse.T)[determined], rtol=1e-6, atol=1e-9)


@configure_examples(60)
@given(seed=SEEDS)
def test_boxes_equal_assignments_on_linear_problems(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 4)
    estimates = create_linear_problem(rng, rng.integers(4, 11), count)
    options = {"dimension_count": count, "bounds": (-30, 30), "prior": draw_prior(rng, count)}
    expected = of.fuse(estimates, of.MaxMixture(background=1e-3), **options)
    # A nonlinear model forces the boxes. This one is an outlier everywhere in the bounds.
    outlier = of.Estimate([1e6], model=of.models.Range([0]), sigma=1)
    result = of.fuse([*estimates, outlier], of.MaxMixture(background=1e-3), gap=0, **options)
    assert result.optimal
    assert result.value == pytest.approx(expected.value + np.log(1e-3), abs=1e-7)


@configure_examples(60)
@given(seed=SEEDS)
def test_periodic_problem_equals_the_best_point_of_a_grid(seed):
    rng = np.random.default_rng(seed)
    estimates = [
        of.Estimate(rng.uniform(-20, 20, (rng.integers(1, 4), 1)), sigma=rng.uniform(0.1, 2))
        for _ in range(rng.integers(1, 6))
    ]
    background, period = rng.choice([0, 1e-3]), np.array([7.0])
    result = of.fuse(estimates, of.MaxMixture(background=background), period=7)
    of.verify(estimates, result)
    assert 0 <= result.x[0] < 7
    grid = np.linspace(0, 7, 100)[:, None]
    values = [choose_modes(estimates, x, background, period=period)[0] for x in [result.x, *grid]]
    assert values[0] == pytest.approx(result.value)
    assert max(values) <= result.bound + 1e-8


def draw_problem(rng, kind):
    truth = rng.uniform(-3, 3, 2 if kind == "Bearing" else 3)
    count = rng.integers(1, 7)
    kinds = rng.choice(MIXTURES[kind], count + 2) if kind in MIXTURES else [kind] * count
    return truth, create_model_problem(rng, kinds, truth)


@pytest.mark.parametrize("kind", [*KINDS, *MIXTURES])
@configure_examples(30)
@given(seed=SEEDS)
def test_bound_of_a_box_holds_at_sampled_points(kind, seed):
    rng = np.random.default_rng(seed)
    truth, estimates = draw_problem(rng, kind)
    half_widths = 10 ** rng.uniform(-2, 1) * rng.uniform(0.3, 1, len(truth))
    centre = truth + half_widths * rng.normal(size=len(truth))
    bounds, background = (centre - half_widths, centre + half_widths), rng.choice([0, 1e-3])
    objective = of.MaxMixture(background=background)
    result = of.fuse(estimates, objective, bounds=bounds, node_limit=rng.integers(0, 12))
    of.verify(estimates, result)
    points = centre + half_widths * np.clip(rng.normal(size=(20, len(truth))), -1, 1)
    best = max(choose_modes(estimates, x, background)[0] for x in points)
    bound = len(estimates) * np.log(1e-3) if result.status == "no_agreement" else result.bound
    assert best <= bound + 1e-7 or best < -1e17


@pytest.mark.parametrize("kind", [*KINDS, *MIXTURES])
@configure_examples(10)
@given(seed=SEEDS)
def test_no_local_solver_beats_the_proved_bound(kind, seed):
    rng = np.random.default_rng(seed)
    truth, estimates = draw_problem(rng, kind)
    result = of.fuse(estimates, of.MaxMixture(), dimension_count=len(truth))
    assert result.optimal
    of.verify(estimates, result)
    assert choose_modes(estimates, result.get_fit_point())[0] == pytest.approx(
        result.value, abs=1e-6
    )
    starts = truth + np.array([[0], [0.2], [0.5], [2]]) * rng.normal(size=(4, len(truth)))
    assert max(search_locally(estimates, start) for start in starts) <= result.bound + 1e-7
