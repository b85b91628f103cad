"""The quorum problem, modelled for general exact solvers.

Each returns the radius, or None at `time_limit` seconds. Neither handles periods, and CP-SAT takes
no scale.
"""

import itertools
import math
import time

import numpy as np
import pytoulbar2
from ortools.sat.python import cp_model

from tests.support.fusion.problems import RESOLUTION


def solve_with_cp_sat(problem, quorum, time_limit, workers=1):
    """Minimise the width of a cube that holds a mode of `quorum` estimates."""
    nonempty_estimates = [
        (np.round(y / RESOLUTION).astype(int), dims) for y, dims, _ in problem.nonempty_estimates
    ]
    min_value = min(int(modes.min()) for modes, _ in nonempty_estimates)
    max_value = max(int(modes.max()) for modes, _ in nonempty_estimates)
    model = cp_model.CpModel()
    width = model.new_int_var(0, max_value - min_value, "width")
    lower = [
        model.new_int_var(min_value, max_value, f"lower {dim}")
        for dim in range(problem.dimension_count)
    ]
    inliers = [model.new_bool_var("inlier") for _ in nonempty_estimates]
    for (modes, dims), inlier in zip(nonempty_estimates, inliers, strict=True):
        choice = model.new_int_var(0, len(modes) - 1, "choice")
        for dim, column in zip(dims, modes.T.tolist(), strict=True):
            value = model.new_int_var_from_domain(cp_model.Domain.from_values(column), "value")
            model.add_element(choice, column, value)
            model.add(lower[dim] <= value).only_enforce_if(inlier)
            model.add(value <= lower[dim] + width).only_enforce_if(inlier)
    model.add(sum(inliers) >= quorum)
    model.minimize(width)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = time_limit
    solver.parameters.num_workers = workers
    is_optimal = solver.solve(model) == cp_model.OPTIMAL
    return solver.value(width) * RESOLUTION / 2 if is_optimal else None


def solve_with_toulbar2(problem, quorum, time_limit):
    """Search the pairwise distances for the smallest at which a cost network has a solution.

    The search starts at small widths, where few modes are compatible and the networks are small.
    """
    deadline = time.perf_counter() + time_limit
    distances = _compute_pairwise_distances(problem)
    mode_counts = [len(modes) for modes, _, _ in problem.nonempty_estimates]
    widths = np.unique(np.concatenate([[0.0], *map(np.ravel, distances.values())]))
    low, high = 0, len(widths) - 1
    while low < high:
        middle = min((low + high) // 2, 4 * low + 16)
        remaining_seconds = deadline - time.perf_counter()
        compatibility = {pair: table <= widths[middle] for pair, table in distances.items()}
        if remaining_seconds > 0 and _is_solvable(
            mode_counts, compatibility, len(mode_counts) - quorum, remaining_seconds
        ):
            high = middle
        elif time.perf_counter() >= deadline:
            return None
        else:
            low = middle + 1
    return widths[low] / 2


def _compute_pairwise_distances(problem):
    distances = {}
    for (i, (a, a_dims, _)), (k, (b, b_dims, _)) in itertools.combinations(
        enumerate(problem.nonempty_estimates), 2
    ):
        differences = [
            np.abs(a[:, [a_dims.index(dim)]] - b[:, b_dims.index(dim)]) / problem.scale[dim]
            for dim in set(a_dims) & set(b_dims)
        ]
        if differences:
            distances[i, k] = np.max(differences, axis=0)
    return distances


def _is_solvable(mode_counts, compatibility, max_outlier_count, time_limit):
    """Return whether all but `max_outlier_count` estimates have pairwise compatible modes."""
    conflict_counts = [np.zeros(count, int) for count in mode_counts]
    for (i, k), is_compatible in compatibility.items():
        conflict_counts[i] += ~is_compatible.any(axis=1)
        conflict_counts[k] += ~is_compatible.any(axis=0)
    # An estimate's last value makes it an outlier, at a cost of 1.
    domains = [np.flatnonzero(conflicts <= max_outlier_count) for conflicts in conflict_counts]
    if sum(len(modes) == 0 for modes in domains) > max_outlier_count:
        return False
    network = pytoulbar2.CFN(max_outlier_count + 1)
    for index, modes in enumerate(domains):
        network.AddVariable(f"estimate{index}", list(range(len(modes) + 1)))
        network.AddFunction([index], [0] * len(modes) + [1])
    for (i, k), is_compatible in compatibility.items():
        costs = np.pad(~is_compatible[np.ix_(domains[i], domains[k])], (0, 1)) * (
            max_outlier_count + 1.0
        )
        if costs.any():
            network.AddFunctions(np.array([[i, k]]), costs[None])
    try:
        return network.Solve(timeLimit=math.ceil(time_limit)) is not None
    except network.SolverOut:
        return False
