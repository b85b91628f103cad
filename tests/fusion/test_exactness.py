"""Every objective agrees with brute force, in full and when it is stopped early."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orthofuse as of
from tests.support.fusion.comparison import compare_with_oracle
from tests.support.fusion.differential import SPECS_BY_KIND, run_case
from tests.support.fusion.oracles import Enumeration, solve_by_enumeration, solve_by_vertices
from tests.support.fusion.problems import Problem
from tests.support.fusion.strategies import INTEGERS, configure_examples, draw_problem

NODE_LIMITS = st.sampled_from([1, 2, 5, 20])
SIGMAS = st.sampled_from([1.0, 0.01, 0.3, 10.0])
BACKGROUNDS = st.sampled_from([None, 0.0, 0.1])
MAGNITUDES = st.builds(
    lambda digits, power: digits * 10.0**power,
    st.floats(-9, 9).map(lambda digits: round(digits, 3)),
    st.sampled_from([-150, -149, -20, 0, 20, 149, 150]),
)


def list_quorums(problem):
    return [of.Quorum(k + 1) for k in range(len(problem.nonempty_estimates))]


@configure_examples(150)
@given(draw_problem() | draw_problem(periodic=True), NODE_LIMITS)
def test_every_quorum_matches_brute_force(problem, node_limit):
    for objective in ["max", "median", *list_quorums(problem)]:
        compare_with_oracle(problem, objective, solve_by_enumeration, node_limit)


@configure_examples(150)
@given(
    draw_problem(max_dimensions=3) | draw_problem(max_dimensions=3, values=MAGNITUDES, scaled=False)
)
def test_the_theorems_hold_for_every_quorum(problem):
    """The minimum error is half the minimum width, and half the minimum pairwise distance."""
    estimates, enumeration = problem.build_estimates(), Enumeration(problem)
    for objective in list_quorums(problem):
        radius = enumeration.minimise_radius(objective.k)
        fused = of.fuse(estimates, objective, **problem.options)
        reference = of.algorithm1(estimates, objective, **problem.options)
        pair = of.multichromatic_pair(estimates, objective, **problem.options)
        assert fused.radius == reference.radius == pair.distance / 2 == radius
        for result in (fused, reference):
            report = of.verify(estimates, result)
            assert report.width == report.pairwise == 2 * radius
            tolerance = 1e-15 * np.nanmax(np.abs(result.box) / problem.scale)
            assert report.error == pytest.approx(radius, rel=0, abs=tolerance)


@configure_examples(40)
@given(draw_problem(values=INTEGERS, scaled=False), st.sampled_from([-498, 498]))
def test_a_change_of_magnitude_changes_only_the_radius(problem, power):
    scaled = replace(problem, modes=[modes * 2.0**power for modes in problem.modes])
    for objective in list_quorums(problem):
        original, extreme = (
            of.fuse(variant.build_estimates(), objective) for variant in (problem, scaled)
        )
        assert extreme.radius == original.radius * 2.0**power


@configure_examples(100)
@given(draw_problem() | draw_problem(periodic=True), st.randoms(use_true_random=False))
def test_the_radius_is_invariant_under_permutation(problem, random):
    def draw_permutation(count):
        return np.array(random.sample(range(count), count), int)

    renamed, estimates = draw_permutation(problem.dimension_count), []
    for index in draw_permutation(len(problem.modes)):
        modes, dims = problem.modes[index], np.array(problem.dims[index])
        rows, columns = draw_permutation(len(modes)), draw_permutation(len(dims))
        names = [f"coordinate {dim}" for dim in renamed[dims[columns]]]
        estimates.append(of.Estimate(modes[rows][:, columns], names))
    observed_dims = {dim for dims in problem.dims for dim in dims}
    options = {
        "scale": {f"coordinate {renamed[dim]}": problem.scale[dim] for dim in observed_dims},
        "period": {f"coordinate {renamed[dim]}": problem.period[dim] for dim in observed_dims},
    }
    for objective in list_quorums(problem):
        before = of.fuse(problem.build_estimates(), objective, **problem.options)
        assert of.fuse(estimates, objective, **options).radius == before.radius


@configure_examples(150)
@given(
    draw_problem() | draw_problem(periodic=True), st.sampled_from([1, 0, 0.5, 1.5, 3]), NODE_LIMITS
)
def test_consensus_matches_brute_force(problem, tolerance, node_limit):
    compare_with_oracle(problem, of.Consensus(tolerance), solve_by_enumeration, node_limit)


@configure_examples(150)
@given(
    st.booleans().flatmap(lambda periodic: draw_problem(4, 2, 3, periodic=periodic)),
    SIGMAS,
    BACKGROUNDS,
    NODE_LIMITS,
)
def test_mixture_matches_brute_force(problem, sigma, background, node_limit):
    compare_with_oracle(problem, of.Mixture(sigma, background), solve_by_enumeration, node_limit)


@configure_examples(80)
@given(draw_problem(max_estimates=3, max_dimensions=3), SIGMAS, BACKGROUNDS, NODE_LIMITS)
def test_the_posterior_matches_brute_force(problem, sigma, background, node_limit):
    compare_with_oracle(problem, of.Posterior(sigma, background), solve_by_vertices, node_limit)


@configure_examples(80)
@given(draw_problem(max_estimates=3, max_dimensions=3), NODE_LIMITS)
def test_the_mean_matches_brute_force(problem, node_limit):
    compare_with_oracle(problem, "mean", solve_by_vertices, node_limit)


@configure_examples(60)
@given(draw_problem())
def test_the_papers_mixture_tends_to_max_fusion(problem):
    mixture = of.fuse(problem.build_estimates(), of.Mixture(1e-7, background=0), **problem.options)
    maximum = of.fuse(problem.build_estimates(), "max", **problem.options)
    assert mixture.radius == pytest.approx(maximum.radius)


@pytest.mark.parametrize("kind", SPECS_BY_KIND)
def test_random_problems_match_their_oracles(kind):
    failures = [run_case(seed, kind, SPECS_BY_KIND[kind])[1] for seed in range(40)]
    assert failures == [None] * 40


def test_the_comparison_detects_a_suboptimal_result(monkeypatch):
    problem = Problem.from_arrays([[0, 10], [3, 11]], [[0], [0]])
    suboptimal = of.fuse([of.Estimate([[0], [np.nan]]), of.Estimate([[3], [11]])], "max")
    monkeypatch.setattr(of, "fuse", lambda *_, **__: suboptimal)
    with pytest.raises(AssertionError, match=r"the optimum is 0\.5"):
        compare_with_oracle(problem, "max", solve_by_enumeration)
