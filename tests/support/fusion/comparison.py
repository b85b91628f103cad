"""Compare the results of `fuse` with an oracle's optimum. A failed assertion is a disagreement."""

import math
from dataclasses import fields

import numpy as np
from scipy.sparse.csgraph import connected_components

import orthofuse as of
from tests.support.fusion import oracles

# In units of the objective's value; large enough to end most searches early.
_WIDE_GAP = 0.5
# In inliers. Unlike a gap below 1, it lets Consensus end without the optimal count.
_WIDE_COUNT_GAP = 2
# Nodes. Sampled points prove no optimum, so a search that is compared with them need not finish.
_INEXACT_ORACLE_NODE_LIMIT = 20_000
# Nodes. On a long ridge, Posterior and mean would otherwise run to the default work limit.
_POINT_NODE_LIMIT = 200_000
# In more coordinates than this, Posterior and mean may reach that limit.
_MAX_PROVED_DIMENSION_COUNT = 3


def assert_results_equal(actual, expected, *, ignored_fields=()):
    """Assert that two results or batches are equal in every field but the elapsed times."""
    names = {field.name for field in fields(actual)} - {"_report_record", *ignored_fields}
    for name in sorted(names):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), err_msg=name)
    if "nodes" in names:
        for name in ("termination", "method", "phase_nodes", "phase_work"):
            values = (getattr(result.report, name) for result in (actual, expected))
            np.testing.assert_equal(*values, err_msg=name)


def compare_with_oracle(problem, objective, oracle, node_limit=3):
    """Check a full search, one stopped at `node_limit`, one with a wide gap and warm starts.

    `oracle(problem, objective)` returns an `Optimum`, or raises `TooLargeError`.
    """
    optimum = oracle(problem, objective)
    estimates = problem.build_estimates()
    full_limit = _POINT_NODE_LIMIT if optimum.gap > 0 else None
    if not optimum.is_exact:
        full_limit = _INEXACT_ORACLE_NODE_LIMIT
    result = of.fuse(estimates, objective, node_limit=full_limit, **problem.options)
    stopped = of.fuse(estimates, objective, node_limit=node_limit, **problem.options)
    gap = _WIDE_COUNT_GAP if isinstance(objective, of.Consensus) and node_limit % 2 else _WIDE_GAP
    approximate = of.fuse(estimates, objective, node_limit=full_limit, gap=gap, **problem.options)
    for fusion in (result, stopped, approximate):
        of.verify(estimates, fusion)

    if optimum.value == -math.inf:
        for fusion in (result, approximate):
            assert fusion.report.termination == of.Termination.REQUIRED_ESTIMATES, fusion.message
        assert not stopped.inliers.any(), "a solution, but the required estimates are infeasible"
        return
    for fusion in (result, stopped, approximate):
        if fusion.status != of.Status.NO_AGREEMENT:
            _check_value_and_bound(fusion, optimum)
    assert (result.gap, approximate.gap) == (optimum.gap, gap), "gap is not as requested"
    if result.status == of.Status.NO_AGREEMENT:
        _check_no_agreement(problem, objective, optimum)
        return
    assert approximate.status != of.Status.LIMIT or optimum.gap > 0, approximate.message
    _check_initial_choices(problem, objective, result, optimum)

    may_stop = problem.dimension_count > _MAX_PROVED_DIMENSION_COUNT or not optimum.is_exact
    # On a ridge much longer than sigma the proof can exceed the node limit, but the value must
    # still be optimal.
    is_within_gap = abs(result.value - optimum.value) <= optimum.gap
    assert result.optimal or (optimum.gap > 0 and (may_stop or is_within_gap)), result.message
    assert stopped.status != of.Status.NO_AGREEMENT or objective == "median", stopped.message
    if (expected := optimum.log_weight) is not None:
        actual = problem.sum_log_weights(result.choice)
        assert abs(actual - expected) < 1e-7, f"log weight {actual}, but the optimum is {expected}"
    if oracles.get_quorum(problem, objective):
        _check_tie_rule(problem, result)
    if objective == "median":
        assert not _has_disconnected_inliers(problem, result), "the inliers are disconnected"


def _check_value_and_bound(result, optimum):
    shortfall = optimum.sign * (optimum.value - result.value)
    summary = f"value {result.value}, bound {result.bound}, but the optimum is {optimum.value}"
    assert optimum.sign * (result.bound - optimum.value) >= -optimum.tolerance, summary
    assert shortfall >= -optimum.tolerance or not optimum.is_exact, summary
    assert shortfall <= result.gap + optimum.tolerance or not result.optimal, summary


def _check_initial_choices(problem, objective, result, optimum):
    """With no nodes, a search is never worse than its initial choice, optimal or random."""
    estimates, rng = problem.build_estimates(), np.random.default_rng(len(problem.modes))
    random_choice = [rng.integers(len(modes)) if len(modes) else -1 for modes in problem.modes]
    for choice in (result.choice, random_choice):
        started = of.fuse(
            estimates, objective, initial_choice=choice, node_limit=0, **problem.options
        )
        of.verify(estimates, started)
        if started.report.termination == of.Termination.DISCONNECTED_INLIERS:
            continue
        _check_value_and_bound(started, optimum)
        if (value := _evaluate_choice(problem, objective, choice)) is not None:
            summary = f"value {started.value}, but the initial choice {choice} has {value}"
            assert optimum.sign * (started.value - value) >= -optimum.tolerance, summary


def _evaluate_choice(problem, objective, choice):
    """Return the value of the bounding box of `choice` or of its centre; None if infeasible."""
    points, inlier_count = (
        problem.get_chosen_points(choice),
        np.count_nonzero(np.array(choice) >= 0),
    )
    radius = oracles.compute_widths(problem, points[None])[0] / 2
    box = np.array([np.fmin.reduce(points), np.fmax.reduce(points)])
    match objective:
        case of.Consensus(tolerance):
            return inlier_count if radius <= tolerance else None
        case of.Mixture(sigma, background) if "period" in problem.options:
            # The choice's box is on the shortest arcs, and has at least the chosen modes' mass.
            rows = [(index, row) for index, row in enumerate(choice) if len(problem.modes[index])]
            if background is None:
                background = 1e-3 * max(problem.weights[index].max() for index, _ in rows)
            terms = {
                index: problem.weights[index][row] * math.exp(-radius / sigma) if row >= 0 else 0
                for index, row in rows
            }
            if any(terms.get(index, 0) <= background for index in problem.required):
                return None
            densities = np.array(list(terms.values())) + background
            return np.log(densities).sum() if densities.min() > 1e-300 else None
        case of.Mixture(sigma, background):
            experts = of.ProductOfExperts(problem.build_estimates(), sigma, problem.scale)
            value = experts.mixture_value(box, background)
            return value if math.isfinite(value) else None
        case of.Posterior() | "mean":
            centre = box.mean(axis=0, keepdims=True)
            value = oracles.evaluate_points(problem, objective, centre)[1][0]
            return value if math.isfinite(value) else None
    return radius


def _check_no_agreement(problem, objective, optimum):
    if objective == "median":
        quorum = of.Quorum(oracles.get_quorum(problem, objective))
        result = of.fuse(problem.build_estimates(), quorum, **problem.options)
        _check_value_and_bound(result, optimum)
        assert _has_disconnected_inliers(problem, result), "no_agreement with connected inliers"
    else:
        assert isinstance(objective, of.Mixture | of.Posterior), "no_agreement, but it is feasible"
        background = oracles.get_background(problem, objective)
        upper_bound = len(problem.nonempty_estimates) * math.log(2 * background)
        assert optimum.value <= upper_bound + oracles.POINT_GAP, "a term exceeds the background"


def _has_disconnected_inliers(problem, result):
    def count_components(mask):
        scopes = [set(dims) for dims, included in zip(problem.dims, mask, strict=True) if included]
        return connected_components(np.array([[bool(a & b) for a in scopes] for b in scopes]))[0]

    return count_components(result.inliers) > count_components(map(len, problem.modes))


def _check_tie_rule(problem, result):
    """Within the radius, no outlier can be added and no inlier has a mode of higher weight."""
    chosen = problem.get_chosen_points(result.choice)
    for index, (weights, row) in enumerate(zip(problem.weights, result.choice, strict=True)):
        better = problem.modes[index][weights > (weights[row] * (1 + 1e-9) if row >= 0 else 0)]
        swapped = np.repeat(chosen[None], len(better), axis=0)
        swapped[:, index, problem.dims[index]] = better
        is_feasible = oracles.compute_widths(problem, swapped) / 2 <= result.radius
        assert not is_feasible.any(), f"estimate {index} has a better choice within the radius"
