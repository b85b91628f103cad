"""Problems of random shape, large enough for several methods, lanes and threads."""

import numpy as np
import pytest

import orthofuse as of
from tests.support.fusion.comparison import assert_results_equal
from tests.support.fusion.problems import generate_planted_problem
from tests.support.fusion.shapes import NOISE, generate_shape


@pytest.mark.parametrize("seed", range(28))
def test_quorum_and_consensus_agree_on_the_optimal_radius(seed):
    shape = generate_shape(seed, 600)
    estimates = shape.problem.build_estimates()
    narrowest = of.fuse(estimates, of.Quorum(shape.quorum))
    of.verify(estimates, narrowest)
    assert narrowest.optimal
    assert of.fuse(estimates, of.Consensus(narrowest.radius)).value >= shape.quorum
    if narrowest.radius > 0:
        assert of.fuse(estimates, of.Consensus(0.9999 * narrowest.radius)).value < shape.quorum


def test_a_component_on_one_axis_contributes_only_enough_inliers():
    line = [of.Estimate(modes, ["x"]) for modes in ([[0], [10]], [[3], [20]], [[30], [40]])]
    result = of.fuse([of.Estimate([[5]], ["y"]), *line], of.Quorum(3))
    assert result.choice.tolist() == [0, 0, 0, -1]
    assert result.radius == 1.5


@pytest.fixture(scope="module", params=[2, 8], ids=["pairs of coordinates", "all coordinates"])
def hard_estimates(request):
    rng = np.random.default_rng(0)
    dims = [sorted(rng.permutation(8)[: request.param].tolist()) for _ in range(30)]
    mode_count, extent = (50, 100) if request.param == 2 else (30, 10)
    problem = generate_planted_problem(rng, dims, mode_count, extent=extent, outlier_fraction=1)
    return problem.build_estimates()


@pytest.mark.parametrize("objective", [of.Quorum(25), of.Consensus(4 * NOISE)], ids=repr)
def test_a_long_search_gives_the_same_result_for_any_worker_count(hard_estimates, objective):
    serial, parallel = (of.fuse(hard_estimates, objective, workers=count) for count in (1, 2))
    assert serial.optimal
    assert serial.report.work > 3_000_000, "the search is too short to be split"
    assert_results_equal(serial, parallel)
    assert serial.report.work == parallel.report.work

    for node_limit in serial.nodes // 3, serial.nodes - 1:
        stopped = [
            of.fuse(hard_estimates, objective, workers=count, node_limit=node_limit)
            for count in (1, 2)
        ]
        assert_results_equal(*stopped)
        assert stopped[0].nodes <= node_limit
        assert (
            min(stopped[0].value, stopped[0].bound)
            <= serial.value
            <= max(stopped[0].value, stopped[0].bound)
        )
