"""`verify` rejects every altered result, and the reference solvers behave as documented."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import orthofuse as of

ESTIMATES = [
    of.Estimate([[0, 0], [30, 9]], ["x", "y"], [1, 0.1]),
    of.Estimate([[50, 20], [1.5, 1]], ["y", "x"], [0.2, 0.9]),
    of.Estimate([[0.5], [70]], ["x"], [0.8, 0.3]),
    of.Estimate([[-40, 60]], ["x", "y"], [0.5]),
]
OBJECTIVES = ["max", of.Quorum(3), of.Consensus(1), of.Mixture(1), of.Posterior(1), "mean"]
ALTERATIONS = {
    "x": lambda result: {"x": result.x - 3},
    "x of NaN": lambda result: {"x": result.x * np.nan},
    "x too short": lambda result: {"x": result.x[:1]},
    "centroid": lambda result: {"centroid": result.centroid + 1e-9},
    "smaller box": lambda result: {"box": result.box + np.array([[1e-9], [0]])},
    "larger box": lambda result: {"box": result.box + np.array([[-1e-6], [1e-6]])},
    "radius": lambda result: {"radius": result.radius * (1 - 1e-9)},
    "value": lambda result: {"value": result.value + 1e-5, "bound": result.bound + 1e-5},
    "higher bound": lambda result: {"bound": result.bound + 1},
    "lower bound": lambda result: {"bound": result.bound - 1},
    "choice": lambda result: {"choice": result.choice ^ [0, 0, 1, 0]},
    "choice out of range": lambda result: {"choice": result.choice + np.array([0, 0, 9, 0])},
    "inliers": lambda result: {"inliers": ~result.inliers},
    "support": lambda result: {"support": result.support + 1},
    "scale": lambda result: {"scale": np.array([2.0, 2.0])},
    "dims": lambda result: {"dims": ("x", "z")},
    "optimal": lambda result: {"optimal": False},
    "status": lambda result: {"optimal": False, "status": of.Status.NO_AGREEMENT},
}


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_an_altered_result_fails_verification(objective, alteration):
    result = of.fuse(ESTIMATES, objective)
    assert of.verify(ESTIMATES, result).value == pytest.approx(result.value)
    with pytest.raises(of.VerificationError):
        of.verify(ESTIMATES, replace(result, **ALTERATIONS[alteration](result)))


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_a_result_fails_verification_on_other_data(objective):
    result = of.fuse(ESTIMATES, objective)
    shifted = [
        of.Estimate(estimate.modes + 1e-3, estimate.dims, estimate.weights)
        for estimate in ESTIMATES
    ]
    for other in (shifted, ESTIMATES[:3]):
        with pytest.raises(of.VerificationError):
            of.verify(other, result)


@pytest.mark.parametrize("objective", OBJECTIVES[1:5], ids=str)
def test_a_result_that_excludes_a_required_estimate_fails_verification(objective):
    last = ESTIMATES[3]
    estimates = [*ESTIMATES[:3], of.Estimate(last.modes, last.dims, last.weights, required=True)]
    with pytest.raises(of.VerificationError, match="estimate 3 is required"):
        of.verify(estimates, of.fuse(ESTIMATES, objective))


@pytest.mark.parametrize("objective", ["max", of.Consensus(1), of.Posterior(1)], ids=str)
def test_no_agreement_fails_verification_if_one_required_estimate_has_modes(objective):
    other = of.Estimate([[0]])
    result = of.fuse([other, of.Estimate([], [0], required=True)], objective)
    with pytest.raises(of.VerificationError, match="have a solution"):
        of.verify([other, of.Estimate([[9]], required=True)], result)


def test_a_mode_that_the_search_missed_near_x_disproves_optimality():
    result = of.fuse([of.Estimate([[0]]), of.Estimate([[4]])], "max")
    with pytest.raises(of.VerificationError, match="below the bound"):
        of.verify([of.Estimate([[0], [2]]), of.Estimate([[4], [3]])], result)


def test_an_arc_that_is_not_the_shortest_fails_verification():
    angles = [of.Estimate([[359]]), of.Estimate([[1]])]
    unwrapped = of.fuse(angles, "max")
    with pytest.raises(of.VerificationError, match="span 2"):
        of.verify(angles, replace(unwrapped, period=np.array([360.0])))


def test_the_bichromatic_pair_is_the_closest_pair():
    red, blue = np.random.default_rng(0).random((2, 300, 3))
    distances = np.abs(red[:, None] - blue).max(axis=2)
    pair = of.multichromatic_pair([of.Estimate(red), of.Estimate(blue)])
    assert (pair.distance, pair.optimal) == (distances.min(), True)
    assert_array_equal(pair.choice, np.unravel_index(distances.argmin(), distances.shape))


def test_the_median_pair_excludes_half_of_the_estimates():
    pair = of.multichromatic_pair([of.Estimate([[value]]) for value in (0, 10, 11, 30)], "median")
    assert (pair.distance, pair.choice.tolist()) == (1, [-1, 0, 0, -1])


def test_a_stopped_algorithm1_has_a_result_and_a_valid_bound():
    optimum = of.fuse(ESTIMATES, "max").radius
    stopped = of.algorithm1(ESTIMATES, node_limit=5)
    assert stopped.status == "limit"
    assert stopped.bound <= optimum <= stopped.radius
    of.verify(ESTIMATES, stopped)


@pytest.mark.parametrize("solve", [of.algorithm1, of.multichromatic_pair])
def test_a_reference_solver_rejects_a_weighted_objective(solve):
    with pytest.raises(ValueError, match=r"objective.*Quorum"):
        solve(ESTIMATES, of.Mixture(1))
