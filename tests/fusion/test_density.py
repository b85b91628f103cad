"""InfinityMixture and ProductOfExperts: densities, bounds, and agreement with `fuse`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import orthofuse as of
from tests.support.fusion.strategies import DYADIC_FRACTIONS, configure_examples, draw_problem

SIGMAS = st.sampled_from([1.0, 1e-4, 0.3, 10.0])


def integrate_density(density, half_widths, step_count):
    axes = [np.linspace(-half, half, step_count) for half in half_widths]
    points = np.stack(np.meshgrid(*axes), axis=-1)
    return np.exp(density.logpdf(points)).sum() * np.prod([axis[1] - axis[0] for axis in axes])


@pytest.mark.parametrize(("h", "step_count"), [(1, 2001), (2, 301), (3, 91)])
def test_a_density_integrates_to_one(h, step_count):
    modes = np.vstack([np.random.default_rng(h).uniform(-0.5, 0.5, (3, h)), np.full(h, np.nan)])
    scale = np.array([2, 0.5, 3])[:h]
    estimate = of.Estimate(modes * scale, weights=[5, 0.1, 2, 100])
    density = of.InfinityMixture(estimate, 0.7, scale)
    assert integrate_density(density, 9 * scale, step_count) == pytest.approx(1, abs=5e-3)


def test_a_product_integrates_to_the_likelihood_of_agreement():
    independent = [of.Estimate([[0], [1]], [dim], [1, 3]) for dim in "xy"]
    assert integrate_density(of.ProductOfExperts(independent, 0.5), [8, 8], 501) == pytest.approx(
        1, abs=2e-3
    )
    # Two Laplace densities a distance of 1 apart overlap by (1 + 1) exp(-1) / 4.
    overlapping = of.ProductOfExperts([of.Estimate([[0]]), of.Estimate([[1]])], 1)
    assert integrate_density(overlapping, [12], 2401) == pytest.approx(np.exp(-1) / 2, rel=1e-3)


def test_the_bounds_of_a_box_by_hand():
    estimates = [of.Estimate([[0], [1], [9]], weights=[1, 2, 5]), of.Estimate([[2, 7], [5, 7]])]
    experts, box = of.ProductOfExperts(estimates, 2), [[0, 7], [2, 7]]
    assert experts.f_plus(box) == pytest.approx(np.log(3 / 8 * 1 / 2))
    assert experts.f_minus(box) == pytest.approx(np.log(3 / 16) - 1)
    assert experts.lower_bound(box) == pytest.approx(np.log(3 / 16 / 4 / 32) - 1)
    assert experts.lower_bound([[3, 7], [4, 7]]) == -np.inf


@configure_examples(100)
@given(draw_problem(), SIGMAS, st.data())
def test_the_lower_bound_is_below_the_log_density_at_the_centre(problem, sigma, data):
    experts = of.ProductOfExperts(problem.build_estimates(), sigma, problem.scale)
    margins = data.draw(
        st.lists(
            DYADIC_FRACTIONS,
            min_size=2 * problem.dimension_count,
            max_size=2 * problem.dimension_count,
        )
    )
    fused_box = np.nan_to_num(of.fuse(problem.build_estimates(), "max", **problem.options).box)
    for box in (fused_box, fused_box + np.abs(margins).reshape(2, -1) * [[-1], [1]]):
        density = experts.logpdf(box.mean(axis=0))
        assert -np.inf < experts.lower_bound(box) <= density + 1e-9 * (1 + abs(density))
        assert experts.f_minus(box) <= experts.f_plus(box) <= 1e-12


@configure_examples(80)
@given(draw_problem(max_estimates=4, max_dimensions=3), SIGMAS, st.sampled_from([None, 0.0, 1e-4]))
def test_the_scoring_agrees_with_fuse(problem, sigma, background):
    estimates = problem.build_estimates()
    experts = of.ProductOfExperts(estimates, sigma, problem.scale)
    mixture = of.fuse(estimates, of.Mixture(sigma, background), **problem.options)
    assert_allclose(experts.mixture_value(mixture.box, background), mixture.value, 1e-9, 1e-9)
    posterior = of.fuse(
        estimates, of.Posterior(sigma, background), node_limit=500, **problem.options
    )
    assert_allclose(experts.posterior_value(posterior.x, background), posterior.value, 1e-9, 1e-9)


def test_a_tiny_sigma_and_a_thousand_estimates_do_not_underflow():
    estimates = [of.Estimate([[0], [5]], weights=[1e-300, 1e-300])] * 1000
    log_density = np.log(0.5 / 2e-9) - 1e9
    assert of.ProductOfExperts(estimates, 1e-9).logpdf([1]) == pytest.approx(
        1000 * log_density, rel=1e-12
    )


def test_points_keep_their_shape_and_named_coordinates_their_order():
    estimates = [of.Estimate([[1, 2]], ["y", "x"]), of.Estimate([[3, 4], [0, 0]], ["z", "y"])]
    experts = of.ProductOfExperts(estimates, 1, {"z": 2})
    points = np.random.default_rng(0).normal(size=(4, 10_000, 3))
    first, second = experts.experts
    assert experts.dims == ("y", "x", "z")
    expected = first.logpdf(points[..., :2]) + second.logpdf(points[..., [2, 0]])
    assert_allclose(experts.logpdf(points), expected)
    assert_allclose(experts.logpdf(points[3, -1]), expected[3, -1])


SINGLE_ESTIMATE = [of.Estimate([[0, 0]])]


@pytest.mark.parametrize(
    ("call", "message_pattern"),
    [
        (lambda: of.ProductOfExperts(SINGLE_ESTIMATE, 0), "sigma"),
        (lambda: of.ProductOfExperts(SINGLE_ESTIMATE, 1, scale=-1), "scale"),
        (lambda: of.ProductOfExperts(SINGLE_ESTIMATE, 1).logpdf([1, 2, 3]), r"shape \(..., 2\)"),
        (
            lambda: of.ProductOfExperts(SINGLE_ESTIMATE, 1).f_plus([[1, 1], [0, 0]]),
            "lower corner",
        ),
        (lambda: of.ProductOfExperts(SINGLE_ESTIMATE, 1).posterior_value([0, 0], -1), "background"),
        (lambda: of.InfinityMixture(of.Estimate([[np.nan]]), 1), "no modes"),
    ],
)
def test_invalid_input_raises_with_the_cause(call, message_pattern):
    with pytest.raises(ValueError, match=message_pattern):
        call()
