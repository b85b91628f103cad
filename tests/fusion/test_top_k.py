"""Each result of `fuse_top` against brute force, given the results ranked above it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orthofuse as of
from tests.support.fusion import oracles
from tests.support.fusion.comparison import assert_results_equal
from tests.support.fusion.problems import Problem, generate_dims, generate_planted_problem
from tests.support.fusion.strategies import INTEGERS, configure_examples, draw_problem

RESULT_COUNT = 5
SEPARATIONS = st.sampled_from([0.5, 1, 2, 3.5])
SIGMAS = st.sampled_from([0.3, 1, 4])
BACKGROUNDS = st.sampled_from([None, 0, 0.05])


def fuse_top_and_verify(problem, objective, separation, k=RESULT_COUNT, **options):
    """Return the results of `fuse_top`, after the checks that need no oracle."""
    estimates, options = problem.build_estimates(), problem.options | options
    results = of.fuse_top(estimates, objective, k, separation, **options)
    assert_results_equal(results[0], of.fuse(estimates, objective, **options))
    assert [result.rank for result in results] == list(range(len(results)))
    for result in results:
        of.verify(estimates, result)
    for earlier, later in itertools.combinations(results, 2):
        distances = np.abs(earlier.x - later.x)
        distances = np.minimum(distances, problem.period - distances)
        assert np.nanmax(distances / problem.scale) >= separation - 1e-12
    return results


def compute_separation_mask(problem, points, observed, result, separation):
    """Return whether each block of points is separated from `result` on an observed coordinate."""
    offsets = points - result.x
    is_periodic = np.isfinite(problem.period)
    offsets[..., is_periodic] %= problem.period[is_periodic]
    low, high = np.fmin.reduce(offsets, axis=1), np.fmax.reduce(offsets, axis=1)
    above, below = low / problem.scale >= separation, -high / problem.scale >= separation
    below_next_period = (problem.period - high) / problem.scale >= separation
    is_separated_on_circle = above & below_next_period & (high - low < problem.period / 2)
    return (np.where(is_periodic, is_separated_on_circle, above | below) & observed).any(axis=1)


def iter_feasible_sets(problem, points, observed, is_feasible, results, separation):
    """Yield each later result with its feasible blocks. A short list must leave none feasible."""
    for earlier, result in itertools.zip_longest(results, results[1:]):
        is_feasible = is_feasible & compute_separation_mask(
            problem, points, observed, earlier, separation
        )
        if result is not None:
            assert result.optimal
            yield result, is_feasible
    assert len(results) == RESULT_COUNT or not is_feasible.any()


def iter_feasible_choices(problem, enumeration, is_feasible, results, separation):
    observed = ~np.isnan(enumeration.points).all(axis=1)
    return iter_feasible_sets(
        problem, enumeration.points, observed, is_feasible, results, separation
    )


@configure_examples(500)
@given(
    st.booleans().flatmap(lambda is_periodic: draw_problem(periodic=is_periodic)),
    SEPARATIONS,
    st.data(),
)
def test_each_quorum_result_is_the_narrowest_separated_box(problem, separation, data):
    quorum = data.draw(st.integers(1, len(problem.nonempty_estimates)))
    objective = "max" if quorum == len(problem.nonempty_estimates) else of.Quorum(quorum)
    results = fuse_top_and_verify(problem, objective, separation)
    enumeration = oracles.Enumeration(problem)
    has_quorum = enumeration.count >= quorum
    for result, is_feasible in iter_feasible_choices(
        problem, enumeration, has_quorum, results, separation
    ):
        assert result.bound == result.radius == pytest.approx(enumeration.radius[is_feasible].min())


@configure_examples(500)
@given(
    st.booleans().flatmap(lambda is_periodic: draw_problem(periodic=is_periodic)),
    SEPARATIONS,
    st.sampled_from([0, 0.5, 1.25, 3]),
)
def test_each_consensus_result_maximises_inlier_count_then_weight(problem, separation, tolerance):
    results = fuse_top_and_verify(problem, of.Consensus(tolerance), separation)
    enumeration = oracles.Enumeration(problem)
    is_within_tolerance = enumeration.radius <= tolerance
    for result, is_feasible in iter_feasible_choices(
        problem, enumeration, is_within_tolerance, results, separation
    ):
        assert result.bound == result.value == enumeration.count[is_feasible].max()
        weight = problem.sum_log_weights(result.choice)
        max_log_weight = enumeration.log_weight[
            is_feasible & (enumeration.count == result.value)
        ].max()
        assert weight == pytest.approx(max_log_weight, abs=1e-9)


@configure_examples(400)
@given(
    draw_problem(max_estimates=4, max_modes=3, max_dimensions=3), SEPARATIONS, SIGMAS, BACKGROUNDS
)
def test_each_mixture_result_is_the_best_separated_box(
    problem, separation, sigma, background_option
):
    objective = of.Mixture(sigma, background_option)
    results = fuse_top_and_verify(problem, objective, separation)
    background = oracles.get_background(problem, objective)
    if results[0].status == of.Status.NO_AGREEMENT:
        assert len(results) == 1
        return
    points, masses = oracles.enumerate_subsets(problem)
    evidence = masses * np.exp(-oracles.compute_widths(problem, points) / (2 * sigma))[:, None]
    coordinates = np.arange(problem.dimension_count)
    incidence = np.array([np.isin(coordinates, dims) for _, dims, _ in problem.nonempty_estimates])
    observed = (evidence > background) @ incidence
    with np.errstate(divide="ignore"):
        scores = np.log(evidence + background).sum(axis=1)
    for result, is_feasible in iter_feasible_sets(
        problem, points, observed, scores > -np.inf, results, separation
    ):
        assert result.value == pytest.approx(scores[is_feasible].max(), abs=1e-9)


@configure_examples(200)
@given(
    draw_problem(max_estimates=4, max_dimensions=2, values=INTEGERS, scaled=False),
    st.sampled_from([1, 2, 3]),
    st.just("mean") | st.builds(of.Posterior, SIGMAS, BACKGROUNDS),
)
def test_no_separated_point_exceeds_the_bound_of_a_result(problem, separation, objective):
    results = fuse_top_and_verify(problem, objective, separation)
    axis = np.arange(-20, 20.1, 0.25)
    grid = np.stack(np.meshgrid(*[axis] * problem.dimension_count), axis=-1).reshape(
        -1, problem.dimension_count
    )
    assert len(results) == RESULT_COUNT or objective != "mean"
    sign, values = oracles.evaluate_points(problem, objective, grid)
    is_feasible = np.ones(len(grid), bool)
    for earlier, result in itertools.pairwise(results):
        is_feasible &= np.nanmax(np.abs(grid - earlier.x), axis=1) >= separation
        assert result.optimal
        assert np.max(sign * values[is_feasible]) <= sign * result.bound + 1e-9


def generate_three_targets(topology):
    rng = np.random.default_rng(0)
    dims = generate_dims(rng, topology, 4, 2)
    targets = [generate_planted_problem(rng, dims, 1, noise=0.1 * rank) for rank in (1, 3, 9)]
    modes = [
        np.vstack(target_modes)
        for target_modes in zip(*(target.modes for target in targets), strict=True)
    ]
    return Problem.from_arrays(modes, dims)


@pytest.mark.parametrize("topology", ["dense", "chain"])
@pytest.mark.parametrize(
    "objective", ["max", of.Quorum(4), of.Consensus(3), of.Mixture(1), of.Posterior(1)], ids=str
)
def test_each_target_is_a_separate_result(topology, objective):
    results = fuse_top_and_verify(generate_three_targets(topology), objective, 15, k=3)
    assert sorted(result.choice.tolist() for result in results) == [[row] * 4 for row in range(3)]


def test_angles_are_separated_around_the_circle():
    problem = replace(
        Problem.from_arrays([[1, 357, 180], [1, 358, 184]], [[0], [0]]), period=np.array([360.0])
    )
    assert [result.x[0] for result in fuse_top_and_verify(problem, "median", 10)] == [1, 182]


def test_a_median_with_disconnected_inliers_ends_the_list():
    modes = [[[0, 0], [50, 50]], [[0, 0]], [[0, 0], [70, 70]], [[0, 0]], [[40, 0]]]
    weights = [[9, 1], [9], [9, 1], [9], [1]]
    problem = Problem.from_arrays(modes, [[index, index + 1] for index in range(5)], weights)
    (result,) = fuse_top_and_verify(problem, "median", 5)
    assert result.choice.tolist() == [0, 0, 0, 0, -1]
    assert len(fuse_top_and_verify(problem, of.Quorum(3), 5)) > 1


def test_no_agreement_is_the_only_result():
    (result,) = of.fuse_top(
        [of.Estimate([[1.0]]), of.Estimate(np.empty((0, 1)))], of.Quorum(2), 3, 1
    )
    assert result.status == of.Status.NO_AGREEMENT


@pytest.mark.parametrize("objective", ["max", of.Consensus(2), of.Mixture(1), "mean"], ids=str)
def test_a_limit_gives_true_bounds_and_warns_of_a_short_list(objective):
    problem = generate_planted_problem(np.random.default_rng(1), [[0, 1]] * 4, 30, extent=40)
    full = fuse_top_and_verify(problem, objective, 3, k=30)
    sign = -1 if isinstance(objective, str) else 1
    for node_fraction in (0, 0.1, 0.3):
        limit = int(node_fraction * sum(result.nodes for result in full))
        with pytest.warns(RuntimeWarning, match=r"of 30.*more may exist.*node.limit"):
            results = fuse_top_and_verify(problem, objective, 3, k=30, node_limit=limit)
        proved_count = sum(result.optimal for result in results)
        for result, best in zip(results[: proved_count + 1], full, strict=False):
            assert sign * result.value - 1e-3 <= sign * best.value <= sign * result.bound + 1e-9


@pytest.mark.parametrize(
    ("k", "separation", "error", "message"),
    [
        (0, 1, ValueError, "k .*at least 1"),
        (2.5, 1, TypeError, "k .*integer"),
        (2, 0, ValueError, "separation.*positive"),
        (2, np.nan, ValueError, "separation.*positive"),
        (2, np.inf, ValueError, "separation.*positive"),
        (2, "far", TypeError, "separation.*number"),
    ],
)
def test_invalid_options_raise_with_the_cause(k, separation, error, message):
    with pytest.raises(error, match=message):
        of.fuse_top([of.Estimate([[1.0]])], "max", k, separation)
