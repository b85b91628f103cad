"""Log weights, required estimates and estimates with no modes."""

import pickle

import numpy as np
import pytest

import orthofuse as of

OBJECTIVES = ["max", "median", "mean", of.Consensus(1), of.Mixture(1), of.Posterior(1)]
NAMED = [of.Estimate([[0, 1], [5, 5]], ["x", "y"]), of.Estimate([[1, 0]], ["y", "x"])]


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_pickling_keeps_log_weights_and_the_required_flag(protocol):
    estimate = of.Estimate(
        [[1], [np.nan], [2]], ["x"], name="a", log_weights=[-5000, 0, 1], required=True
    )
    copy = pickle.loads(pickle.dumps(estimate, protocol))
    np.testing.assert_equal(copy.log_weights, [-5000, np.nan, 1])
    assert repr(copy) == "<Estimate 'a': 2 weighted modes of dims ('x',), required>"


def test_weights_are_readable_in_both_forms():
    assert of.Estimate([[0]], weights=[2]).log_weights == pytest.approx([np.log(2)])
    assert of.Estimate([[0]], log_weights=[2]).weights == pytest.approx([np.exp(2)])
    assert of.Estimate([[0]]).log_weights is None


@pytest.mark.parametrize("objective", OBJECTIVES[3:], ids=str)
@pytest.mark.parametrize("offset", [-5000, 5000])
def test_log_weights_outside_the_range_of_exp_shift_only_the_value(objective, offset):
    rng = np.random.default_rng(0)
    modes, log_weights = rng.uniform(0, 8, (4, 5, 2)), rng.normal(size=(4, 5))
    expected = of.fuse(
        [of.Estimate(y, weights=np.exp(w)) for y, w in zip(modes, log_weights, strict=True)],
        objective,
    )
    estimates = [
        of.Estimate(y, log_weights=w + offset) for y, w in zip(modes, log_weights, strict=True)
    ]
    result = of.fuse(estimates, objective)
    of.verify(estimates, result)
    assert result.choice.tolist() == expected.choice.tolist()
    if isinstance(objective, of.Consensus):
        return
    assert result.value == pytest.approx(expected.value + 4 * offset, abs=2e-3)
    experts = of.ProductOfExperts(estimates, objective.sigma)
    is_mixture = isinstance(objective, of.Mixture)
    value = experts.mixture_value(result.box) if is_mixture else experts.posterior_value(result.x)
    assert value == pytest.approx(result.value, abs=1e-6)


@pytest.mark.parametrize("objective", [of.Quorum(1), *OBJECTIVES[3:]], ids=str)
def test_a_required_estimate_overrides_the_majority(objective):
    majority = [of.Estimate([[0]]), of.Estimate([[0]])]
    result = of.fuse([*majority, of.Estimate([[100]], required=True)], objective)
    assert result.choice.tolist() == [-1, -1, 0]
    assert result.x == pytest.approx([100], abs=1e-2)


def test_a_required_estimate_has_no_background_in_the_densities():
    experts = of.ProductOfExperts([of.Estimate([[0]], required=True), of.Estimate([[50]])], sigma=1)
    assert experts.posterior_value([50], background=0.5) == pytest.approx(-50 + np.log(1.5))
    assert experts.mixture_value([[0], [0]], background=0.5) == pytest.approx(np.log(1.5 * 0.5))
    assert experts.mixture_value([[50], [50]], background=0.5) == -np.inf


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_a_required_estimate_with_no_modes_gives_no_agreement(objective):
    estimates = [*NAMED, of.Estimate([], required=True)]
    result = of.fuse(estimates, objective)
    assert (result.status, result.report.termination) == ("no_agreement", "required_estimates")
    of.verify(estimates, result)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("modes", [[], np.empty((0, 3)), [[np.nan, np.nan]]], ids=str)
def test_an_estimate_with_neither_modes_nor_dims_is_ignored_among_named_ones(objective, modes):
    estimates = [pickle.loads(pickle.dumps(of.Estimate(modes))), *NAMED]
    result = of.fuse(estimates, objective)
    assert (result.dims, result.choice.tolist()) == (("x", "y"), [-1, 0, 0])
    of.verify(estimates, result)
    assert of.ProductOfExperts(estimates, sigma=1).dims == ("x", "y")


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_dimension_count_adds_unobserved_coordinates(objective):
    estimates = [of.Estimate([[3]], [1])]
    result = of.fuse(estimates, objective, dimension_count=3, scale=[1, 2, 4])
    np.testing.assert_equal(result.x, [np.nan, 3, np.nan])
    of.verify(estimates, result)
    assert of.fuse_top(estimates, objective, 1, 1, dimension_count=3)[0].dims == (0, 1, 2)
