"""Reference solvers that share no code with the search.

Each `solve_by_*` function is an oracle: it maps a problem and an objective to an `Optimum`, or
raises `TooLargeError`.
"""

import bisect
import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

import orthofuse as of

# The documented default gap of Posterior and mean, in units of their value.
POINT_GAP = 1e-3
# Elements of an oracle's largest array, and nodes of a reference search. Both keep one problem
# to a fraction of a second.
MAX_ARRAY_SIZE = 200_000
_REFERENCE_NODE_LIMIT = 30_000


class TooLargeError(Exception):
    """The oracle would take too long on this problem, or cannot decide it in float64."""


@dataclass(frozen=True)
class Optimum:
    """An oracle's result. Unless `is_exact`, the true optimum may be better."""

    value: float
    """-inf if no solution has every required estimate as an inlier."""
    sign: int
    """1 if the value is maximised, and -1 if it is minimised."""
    gap: float = 0.0
    tolerance: float = 0.0
    """The rounding error allowed in `value`."""
    is_exact: bool = True
    log_weight: float | None = None
    """For Consensus, the highest total log weight of `value` inliers."""


def get_quorum(problem, objective):
    """Return how many estimates must agree, or None if `objective` minimises no radius."""
    if isinstance(objective, of.Quorum):
        return objective.k
    count = len(problem.nonempty_estimates)
    return {"max": count, "median": 2 if count == 2 else (count + 1) // 2}.get(objective)


def get_background(problem, objective):
    """Return the background of a Mixture or Posterior, or its documented default."""
    if objective.background is not None:
        return objective.background
    return 1e-3 * max(weights.max() for _, _, weights in problem.nonempty_estimates)


def _compute_spans(values, period):
    """Return the shortest interval, or arc, that contains each row's non-NaN values."""
    if math.isinf(period):
        return np.nan_to_num(np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1))
    offsets = (values[:, None, :] - values[:, :, None]) % period
    return np.nan_to_num(np.fmin.reduce(np.fmax.reduce(offsets, axis=2), axis=1))


def compute_widths(problem, points):
    """Return the longest scaled edge around each (points, coordinates) block."""
    units = enumerate(zip(problem.scale, problem.period, strict=True))
    return np.max(
        [_compute_spans(points[..., dim], period) / scale for dim, (scale, period) in units], 0
    )


def _embed_modes(problem, modes, dims):
    points = np.full((len(modes), problem.dimension_count), np.nan)
    points[:, dims] = modes
    return points


def _check_size(element_count):
    if element_count > MAX_ARRAY_SIZE:
        raise TooLargeError


class Enumeration:
    """Brute force: every way to choose one mode, or none, from each estimate."""

    def __init__(self, problem):
        option_counts = [len(modes) + 1 for modes, _, _ in problem.nonempty_estimates]
        _check_size(math.prod(option_counts) * len(option_counts) * problem.dimension_count)
        points, self.count, self.log_weight = [], 0, 0.0
        choices = np.indices(option_counts).reshape(len(option_counts), -1)
        for choice, (modes, dims, weights) in zip(choices, problem.nonempty_estimates, strict=True):
            padded_modes = np.vstack([modes, np.full(len(dims), np.nan)])
            points.append(_embed_modes(problem, padded_modes, dims)[choice])
            self.count += choice < len(modes)
            self.log_weight += np.append(np.log(weights), 0)[choice]
        self.points = np.stack(points, axis=1)
        self.radius = compute_widths(problem, self.points) / 2
        is_outlier = choices == np.array(option_counts)[:, None] - 1
        self.radius[is_outlier[problem.required_mask].any(axis=0)] = np.inf

    def minimise_radius(self, k):
        """Return the minimum radius at which `k` estimates agree."""
        return self.radius[self.count >= k].min()

    def maximise_consensus(self, tolerance):
        """Return the maximum inlier count, and the highest total log weight at that count."""
        is_feasible = self.radius <= tolerance
        if not is_feasible.any():
            return -math.inf, None
        count = self.count[is_feasible].max()
        return count, self.log_weight[is_feasible & (self.count == count)].max()


def enumerate_subsets(problem):
    """Return each non-empty subset of the modes, and each estimate's total weight in it.

    The subsets have shape (subsets, modes, coordinates), with NaN for an excluded mode.
    """
    estimates = problem.nonempty_estimates
    points = np.vstack([_embed_modes(problem, modes, dims) for modes, dims, _ in estimates])
    _check_size(2 ** len(points) * points.size)
    is_member = (np.arange(1, 2 ** len(points))[:, None] >> np.arange(len(points))) & 1
    starts = np.cumsum([0] + [len(modes) for modes, _, _ in estimates[:-1]])
    weights = np.concatenate([weights for _, _, weights in estimates])
    masses = np.add.reduceat(is_member * weights, starts, axis=1)
    return np.where(is_member[..., None], points, np.nan), masses


def _maximise_mixture_over_subsets(problem, sigma, background):
    """Score the bounding box of every subset of modes; the optimal box is one of them."""
    subsets, masses = enumerate_subsets(problem)
    width = compute_widths(problem, subsets)
    terms = _compute_mixture_terms(masses, width[:, None], sigma, background)
    if not (problem.required and background):
        return terms.sum(axis=1).max()
    # An inlier's term exceeds the background, and so the sum of the two exceeds twice that.
    margins = terms[:, problem.required_mask].min(axis=1) - math.log(2 * background)
    values = {terms[margins > margin].sum(axis=1).max(initial=-np.inf) for margin in (-1e-9, 1e-9)}
    if len(values) > 1:
        raise TooLargeError("rounding decides whether a required estimate is an inlier")
    return values.pop()


def _compute_mixture_terms(mass, width, sigma, background):
    with np.errstate(divide="ignore"):
        return np.logaddexp(np.log(mass) - width / (2 * sigma), np.log(background))


class _VariableElimination:
    """Dynamic programming over a cube's lower corner, whose coordinates are those of modes.

    The cost grows with the treewidth, and not with the number of estimates.
    """

    def __init__(self, problem):
        assert not problem.required
        self.estimates = problem.nonempty_estimates
        self.weights = [weights for _, _, weights in self.estimates]
        corner_values = {
            dim: np.unique(np.concatenate(columns))
            for dim in range(problem.dimension_count)
            if (columns := [y[:, dims.index(dim)] for y, dims, _ in self.estimates if dim in dims])
        }
        self.lengths = {dim: len(values) for dim, values in corner_values.items()}
        self.order = self._find_elimination_order()
        # For each estimate, the width at which the cube at each corner contains each mode.
        self.width_tables, candidate_widths = [], [[0.0]]
        for modes, dims, _ in self.estimates:
            _check_size(len(modes) * math.prod(self.lengths[dim] for dim in dims))
            required_width = np.zeros(len(modes))
            for dim in sorted(dims):
                offsets = modes[:, dims.index(dim)] - corner_values[dim][:, None]
                if math.isfinite(problem.period[dim]):
                    offsets %= problem.period[dim]
                offsets = np.where(offsets < 0, np.inf, offsets / problem.scale[dim])
                candidate_widths.append(offsets[np.isfinite(offsets)])
                required_width = np.maximum(required_width[..., None, :], offsets)
            self.width_tables.append(required_width)
        self.widths = np.unique(np.concatenate(candidate_widths))

    def minimise_radius(self, k):
        min_widths = [table.min(axis=-1) for table in self.width_tables]

        def has_quorum(width):
            return self._maximise_sum((table <= width) * 1 for table in min_widths) >= k

        return self.widths[bisect.bisect_left(self.widths, True, key=has_quorum)] / 2

    def maximise_consensus(self, tolerance):
        # One more inlier outweighs any difference in log weight.
        inlier_reward = 1 + 2 * sum(np.abs(np.log(weights)).max() for weights in self.weights)
        total = self._maximise_sum(
            np.where(table <= 2 * tolerance, inlier_reward + np.log(weights), 0).max(axis=-1)
            for table, weights in zip(self.width_tables, self.weights, strict=True)
        )
        count = round(total / inlier_reward)
        return count, total - count * inlier_reward

    def maximise_mixture(self, sigma, background):
        def compute_bound(min_width, max_width):
            return self._maximise_sum(
                _compute_mixture_terms((table <= max_width) @ weights, min_width, sigma, background)
                for table, weights in zip(self.width_tables, self.weights, strict=True)
            )

        best, ranges = -np.inf, [(0, len(self.widths) - 1)]
        while ranges:
            first, last = ranges.pop()
            if (value := compute_bound(self.widths[first], self.widths[last])) <= best:
                continue
            if first == last:
                best = value
            else:
                middle = (first + last) // 2
                ranges += [(middle + 1, last), (first, middle)]
        return best

    def _find_elimination_order(self):
        scopes, order = [set(dims) for _, dims, _ in self.estimates], []
        while remaining := set().union(*scopes):
            merged = {
                dim: set().union(*(s for s in scopes if dim in s)) for dim in sorted(remaining)
            }
            table_sizes = {dim: math.prod(self.lengths[d] for d in s) for dim, s in merged.items()}
            dim = min(table_sizes, key=table_sizes.get)
            _check_size(table_sizes[dim])
            scopes = [scope for scope in scopes if dim not in scope] + [merged[dim] - {dim}]
            order.append(dim)
        return order

    def _maximise_sum(self, tables):
        """Return the maximum sum of one table for each estimate, over all corners."""
        factors = [
            (sorted(dims), t) for (_, dims, _), t in zip(self.estimates, tables, strict=True)
        ]
        for dim in self.order:
            adjacent = [factor for factor in factors if dim in factor[0]]
            factors = [factor for factor in factors if dim not in factor[0]]
            scope = sorted({d for dims, _ in adjacent for d in dims})
            total = sum(
                table.reshape([self.lengths[d] if d in dims else 1 for d in scope])
                for dims, table in adjacent
            )
            factors.append(([d for d in scope if d != dim], total.max(axis=scope.index(dim))))
        return sum(table for _, table in factors)


def create_quorum_oracle(find_radius):
    """Make an oracle of `find_radius(problem, k)`, which returns None if it does not finish."""

    def solve(problem, objective):
        radius = find_radius(problem, get_quorum(problem, objective))
        if radius is None:
            raise TooLargeError
        return Optimum(radius, -1, tolerance=1e-14 * radius * bool(problem.options))

    return solve


def solve_by_enumeration(problem, objective):
    """Solve a quorum, Consensus or Mixture by brute force."""
    return _solve_discrete(problem, objective, Enumeration, _maximise_mixture_over_subsets)


def solve_by_elimination(problem, objective):
    """Solve a quorum, Consensus or Mixture by variable elimination."""
    return _solve_discrete(
        problem,
        objective,
        _VariableElimination,
        lambda _, *args: _VariableElimination(problem).maximise_mixture(*args),
    )


def _solve_discrete(problem, objective, solver_class, maximise_mixture):
    if isinstance(objective, of.Mixture):
        value = maximise_mixture(problem, objective.sigma, get_background(problem, objective))
        return Optimum(value, 1, tolerance=1e-9 * (1 + abs(value)))
    solver = solver_class(problem)
    if isinstance(objective, of.Consensus):
        count, log_weight = solver.maximise_consensus(objective.tolerance)
        return Optimum(count, 1, log_weight=log_weight)
    return create_quorum_oracle(lambda _, k: solver.minimise_radius(k))(problem, objective)


@create_quorum_oracle
def solve_by_algorithm1(problem, k):
    """Find the radius with the checker's Algorithm 1."""
    result = of.algorithm1(
        problem.build_estimates(), of.Quorum(k), node_limit=_REFERENCE_NODE_LIMIT, **problem.options
    )
    return result.radius if result.optimal else None


@create_quorum_oracle
def solve_by_pairs(problem, k):
    """Find the radius as half the distance of the checker's multichromatic pair."""
    pair = of.multichromatic_pair(
        problem.build_estimates(), of.Quorum(k), node_limit=_REFERENCE_NODE_LIMIT, **problem.options
    )
    return pair.distance / 2 if pair.optimal else None


@create_quorum_oracle
def solve_by_kd_tree(problem, k):
    """Find the radius of two unscaled estimates, from SciPy's nearest neighbours."""
    if k == 1:
        return 0.0
    (a, a_dims, _), (b, b_dims, _) = problem.nonempty_estimates
    shared = sorted(set(a_dims) & set(b_dims))
    a = np.unique(a[:, [a_dims.index(dim) for dim in shared]], axis=0)
    b = b[:, [b_dims.index(dim) for dim in shared]]
    return KDTree(a).query(b, p=np.inf)[0].min() / 2


@create_quorum_oracle
def solve_by_sweep(problem, k):
    """Find the radius in one coordinate, from each mode's distance to the k-th estimate above."""
    lines = [np.append(np.sort(modes[:, 0]), np.inf) for modes, _, _ in problem.nonempty_estimates]
    starts = np.concatenate([line[:-1] for line in lines])
    required_width = np.sort(
        [line[np.searchsorted(line, starts)] - starts for line in lines], axis=0
    )
    return required_width[k - 1].min() / problem.scale[0] / 2


def solve_by_vertices(problem, objective):
    """Solve Posterior or mean by evaluating every point at which it can be optimal."""
    return _find_best_point(problem, objective, _enumerate_vertices(problem), is_exact=True)


def solve_by_sampling(problem, objective):
    """Find a feasible value of Posterior or mean, which tests a bound but proves no optimum."""
    return _find_best_point(problem, objective, _sample_points(problem), is_exact=False)


def evaluate_points(problem, objective, points):
    """Return the sign of Posterior or mean, as in `Optimum`, and its value at each point."""
    if objective == "mean":
        return -1, _compute_mean_errors(problem, points)
    background = get_background(problem, objective)
    return 1, _compute_log_posteriors(problem, points, objective.sigma, background)


def _find_best_point(problem, objective, points, is_exact):
    sign, values = evaluate_points(problem, objective, points)
    value = sign * np.max(sign * values)
    return Optimum(value, sign, POINT_GAP, 1e-6 + 1e-9 * abs(value), is_exact)


def _enumerate_vertices(problem):
    """Return every corner of the cells in which each distance to a mode is linear.

    In such a cell the log posterior is convex and the mean error concave, so a corner is optimal.
    """
    dimension_count, axes = problem.dimension_count, np.eye(problem.dimension_count)
    hyperplanes = {tuple(axis): [] for axis in axes}
    for modes, dims, _ in problem.nonempty_estimates:
        points = np.nan_to_num(_embed_modes(problem, modes, dims)) / problem.scale
        pairs = itertools.combinations(sorted(dims), 2)
        diagonals = [axes[a] + sign * axes[b] for a, b in pairs for sign in (1, -1)]
        for normal in diagonals or [axes[dims[0]]]:
            hyperplanes.setdefault(tuple(normal), []).extend(points @ normal)
    # A hyperplane normal to each axis ensures that every cell has a corner.
    hyperplanes = {normal: np.unique(offsets or [0.0]) for normal, offsets in hyperplanes.items()}
    _check_size(100 * math.comb(len(hyperplanes), dimension_count))
    corners, count = [], 0
    for normals in itertools.combinations(hyperplanes, dimension_count):
        if abs(np.linalg.det(normals)) > 0.5:
            count += math.prod(len(hyperplanes[normal]) for normal in normals)
            _check_size(count * sum(map(len, problem.modes)) // 4)
            offsets = np.reshape(
                np.meshgrid(*(hyperplanes[normal] for normal in normals)), (dimension_count, -1)
            )
            corners.append(np.linalg.solve(normals, offsets).T)
    return np.vstack(corners) * problem.scale


def _sample_points(problem, count=300):
    """Return points that are likely to score well.

    Each is built estimate by estimate, from the mode nearest to the coordinates set so far.
    """
    rng, estimates = np.random.default_rng(0), problem.nonempty_estimates
    points = np.full((count, problem.dimension_count), np.nan)
    for chunk in np.array_split(points, 10):
        for modes, dims, _ in (estimates[index] for index in rng.permutation(len(estimates))):
            differences = np.nan_to_num(np.abs(chunk[:, None, dims] - modes) / problem.scale[dims])
            noise = rng.uniform(0, 0.5, differences.shape[:2])
            nearest = (differences.max(axis=2) + noise).argmin(axis=1)
            chunk[:, dims] = np.where(np.isnan(chunk[:, dims]), modes[nearest], chunk[:, dims])
    return np.nan_to_num(points)


def _compute_distances(problem, points):
    for modes, dims, weights in problem.nonempty_estimates:
        columns = zip(dims, modes.T, strict=True)
        differences = [np.abs(points[:, [dim]] - y) / problem.scale[dim] for dim, y in columns]
        yield np.max(differences, axis=0), weights


def _compute_mean_errors(problem, points):
    errors = [distances.min(axis=1) for distances, _ in _compute_distances(problem, points)]
    return np.mean(errors, axis=0)


def _compute_log_posteriors(problem, points, sigma, background):
    log_background = math.log(background) if background else -math.inf
    log_backgrounds = np.where(problem.required_mask, -np.inf, log_background)
    log_sums = [
        np.logaddexp.reduce(np.log(weights) - distances / sigma, axis=1)
        for distances, weights in _compute_distances(problem, points)
    ]
    return np.logaddexp(log_sums, log_backgrounds[:, None]).sum(axis=0)
