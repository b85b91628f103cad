"""The documented behaviour of `fuse`, on examples with closed-form results."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from tests.support.fusion.comparison import assert_results_equal

NAN = np.nan
UPPER, LOWER = [[0, 10], [5, 70]], [[40, 3], [11, 20]]
OBJECTIVES = [
    "max",
    "median",
    "mean",
    of.Quorum(2),
    of.Consensus(1),
    of.Mixture(1),
    of.Posterior(1),
]


def build_arm(upper=UPPER):
    return [of.Estimate(upper, ["a", "b"], name="upper"), of.Estimate(LOWER, ["b", "c"])]


def build_scalar_estimates(*candidates):
    return [of.Estimate(np.reshape(modes, (-1, 1))) for modes in candidates]


def test_every_field_of_a_result():
    result = of.fuse(build_arm(), "max")
    assert result.dims == ("a", "b", "c")
    assert_array_equal(result.x, [0, 10.5, 20])
    assert_array_equal(result.centroid, [0, 10.5, 20])
    assert_array_equal(result.box, [[0, 10, 20], [0, 11, 20]])
    assert_array_equal(result.choice, [0, 1])
    assert_array_equal(result.inliers, [True, True])
    assert_array_equal(result.support, [1, 2, 1])
    assert (result.radius, result.value, result.bound) == (0.5, 0.5, 0.5)
    assert (result.optimal, result.status) == (True, "optimal")
    assert (result.scale, result.period) == (None, None)


@pytest.mark.parametrize(
    "upper",
    [
        tuple(map(tuple, UPPER)),
        np.array(UPPER, np.uint8),
        np.array(UPPER, np.float32),
        np.array(UPPER, ">f8"),
        np.asfortranarray(UPPER, float),
        np.repeat(np.array(UPPER, float), 2, axis=1)[:, ::2],
        np.array(UPPER[::-1], float)[::-1],
        np.frombuffer(b"\0" + np.array(UPPER, float).tobytes(), offset=1).reshape(2, 2),
    ],
    ids=["tuples", "uint8", "float32", "big-endian", "Fortran", "strided", "reversed", "unaligned"],
)
def test_any_array_layout_gives_the_same_result(upper):
    assert_results_equal(of.fuse(build_arm(upper), "max"), of.fuse(build_arm(), "max"))


def test_an_estimate_keeps_its_own_copy():
    upper = np.array(UPPER, float)
    estimates = build_arm(upper)
    upper[:] = np.inf
    assert_array_equal(estimates[0].modes, UPPER)
    assert of.fuse(estimates, "max").radius == 0.5


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_estimates_and_results_pickle(objective):
    result = of.fuse(build_arm(), objective, scale={"b": 2})
    estimates, copy = pickle.loads(pickle.dumps((build_arm(), result)))
    assert_results_equal(copy, result)
    assert_results_equal(of.fuse(estimates, copy.objective, scale=copy.scale), result)
    assert estimates[0].name == "upper"


def test_estimates_and_results_print_readably():
    assert "upper" in repr(build_arm()[0])
    text = repr(of.fuse(build_arm(), "max"))
    assert all(word in text for word in ("optimal", "10.5", "radius"))
    wide = of.fuse([of.Estimate(np.zeros((1, 1500))), *build_scalar_estimates(*[0] * 1500)], "max")
    assert len(repr(wide)) < 2000


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_padding_keeps_row_indices_and_an_empty_estimate_is_ignored(objective):
    estimates = build_scalar_estimates([NAN, 50, NAN, 1], [], [NAN], [2, NAN, 90])
    result = of.fuse(estimates, objective)
    assert_array_equal(result.choice, [3, -1, -1, 0])
    of.verify(estimates, result)


def test_a_coordinate_that_no_inlier_observes_is_nan():
    estimates = [*build_scalar_estimates([1], [2]), of.Estimate([[50, 7]], [0, 2])]
    result = of.fuse(estimates, of.Quorum(2))
    assert_array_equal(result.x, [1.5, NAN, NAN])
    assert_array_equal(result.support, [2, 0, 0])


@pytest.mark.parametrize(("count", "radius"), [(1, 0), (2, 0.5), (3, 0.5), (4, 0.5), (5, 1.5)])
def test_the_median_takes_half_rounded_up_and_both_of_two(count, radius):
    assert of.fuse(build_scalar_estimates(*[0, 1, 3, 7, 15][:count]), "median").radius == radius


def test_a_median_with_disconnected_inliers_is_no_agreement():
    chain = [of.Estimate([[10 * index, 10 * index + 5]], [index, index + 1]) for index in range(5)]
    result = of.fuse(chain, "median")
    assert result.status == "no_agreement"
    assert np.isnan(result.x).all()
    assert_array_equal(result.choice, -1)
    assert "Consensus" in result.message
    assert of.fuse(chain, of.Quorum(3)).radius == 0


@pytest.mark.parametrize("outlier_index", [0, 4])
def test_an_outlier_at_the_end_of_a_chain_leaves_the_median_connected(outlier_index):
    modes = [[0, 0]] * 5
    modes[outlier_index] = [40, 40]
    chain = [of.Estimate([mode], [index, index + 1]) for index, mode in enumerate(modes)]
    result = of.fuse(chain, "median")
    assert_array_equal(result.inliers, np.arange(5) != outlier_index)
    assert result.optimal
    of.verify(chain, result)


def test_too_few_nonempty_estimates_is_no_agreement():
    assert of.fuse(build_scalar_estimates([1], [], [2]), of.Quorum(3)).status == "no_agreement"
    assert of.fuse(build_scalar_estimates([], []), "max").status == "no_agreement"


def test_a_tie_goes_to_weight_and_then_to_tighter_agreement():
    bottleneck = build_scalar_estimates([0], [10])
    weighted = of.Estimate([[5], [9], [1]], weights=[1, 2, 1])
    assert of.fuse([*bottleneck, weighted], "max").choice[2] == 1
    unconstrained = [of.Estimate([[0]], [1]), of.Estimate([[9], [1], [-6]], [1])]
    assert of.fuse([*bottleneck, *unconstrained], "max").choice[3] == 1


def test_scale_normalises_each_coordinate():
    estimates = [
        of.Estimate([[0, 0]], ["x", "angle"]),
        of.Estimate([[4, 0], [0, 1]], ["x", "angle"]),
    ]
    assert of.fuse(estimates, "max").choice[1] == 1
    for scale in ({"angle": 0.1}, [1, 0.1]):
        result = of.fuse(estimates, "max", scale=scale)
        assert (result.choice[1], result.radius) == (0, 2)
        assert_array_equal(result.x, [2, 0])
    assert of.fuse(estimates, "max", scale=10).radius == 0.05


@pytest.mark.parametrize("objective", ["max", "median", of.Quorum(2), of.Consensus(1)], ids=str)
def test_a_period_wraps(objective):
    result = of.fuse(build_scalar_estimates([359, 20], [1]), objective, period=360)
    assert_array_equal([result.x[0], result.centroid[0], result.radius], [0, 0, 1])
    assert_array_equal(result.box, [[359], [361]])


def test_three_angles_a_third_apart_need_two_thirds_of_the_circle():
    assert of.fuse(build_scalar_estimates([0], [120], [240]), "max", period=360).radius == 120
    assert (
        of.fuse(build_scalar_estimates([0], [120], [240]), of.Consensus(60), period=360).value == 2
    )


def test_weighted_objectives_prefer_high_weights_to_a_small_radius():
    estimates = [of.Estimate([[value], [50]], weights=[1, 1e-2]) for value in (0, 1, 2)]
    assert of.fuse(estimates, "max").x == 50
    for objective in (of.Mixture(1), of.Consensus(1), of.Posterior(1)):
        assert_allclose(of.fuse(estimates, objective).x, 1, atol=1e-2)


def test_a_mixture_chooses_the_highest_weight_among_the_modes_in_its_box():
    estimates = [
        of.Estimate([[0], [0.2], [9]], weights=[1, 2, 2.5]),
        *build_scalar_estimates([0.1, 9.1]),
    ]
    result = of.fuse(estimates, of.Mixture(1, background=0))
    assert_array_equal(result.box, [[0], [0.2]])
    assert_array_equal(result.choice, [1, 0])
    assert result.value == pytest.approx(np.log(3) - 0.2)


def test_computation_rules_on_the_papers_figure():
    alpha, beta = [NAN, 11, 12], [13, 14, NAN]
    assert_array_equal(of.check.add(alpha, beta), [NAN, 25, NAN])
    assert_array_equal(of.check.subtract(alpha, beta), [NAN, -3, NAN])
    assert_array_equal(of.check.maximum(alpha, beta), [13, 14, 12])
    assert_array_equal(of.check.minimum(alpha, beta), [13, 11, 12])


def test_importing_loads_no_dependency_but_numpy():
    script = (
        "import sys; before = set(sys.modules); import orthofuse;"
        "loaded = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*loaded - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name for name in loaded if not name.startswith("_")} == {"numpy", "orthofuse"}


def test_a_tie_across_the_period_boundary_goes_to_the_higher_weight():
    angles = [*build_scalar_estimates([0]), of.Estimate([[0], [5]], weights=[1, 2])]
    unconstrained = [of.Estimate([[value]], [1]) for value in (0, 4)]
    assert of.fuse(angles + unconstrained, "max", period={0: 6}).choice[1] == 1


def test_a_finished_search_closes_its_gap_when_the_period_far_exceeds_the_data():
    estimates = [
        of.Estimate([[-3.0, 1.0]]),
        of.Estimate([[2.0, -6.0]]),
        of.Estimate([[-7.0, 5.0], [1.0, -1.0]]),
    ]
    result = of.fuse(estimates, "max", period=1e17, gap=1e-150)
    assert result.optimal
    assert result.bound == result.value
