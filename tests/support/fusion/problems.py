"""Random fusion problems of many topologies, as plain arrays."""

from dataclasses import dataclass, replace

import numpy as np

import orthofuse as of

TOPOLOGIES = ("chain", "tree", "star", "loop", "dense", "overlap", "components")
DISTRIBUTIONS = ("ties", "uniform", "planted", "clustered", "heavy-tailed")
# Values are multiples of this, so that sums and differences are exact, and integer solvers apply.
RESOLUTION = 2.0**-10
BATCH_DIMS = [["x", "y"], ["y", "x"], ["x"], ["x", "y"], ["y"]]


@dataclass(frozen=True)
class Problem:
    """One array of modes, of coordinate indices and of weights for each estimate."""

    modes: list[np.ndarray]
    dims: list[list[int]]
    weights: list[np.ndarray]
    scale: np.ndarray
    period: np.ndarray
    required: frozenset[int] = frozenset()
    """The indices of the required estimates, all of which have modes."""
    uses_log_weights: bool = False

    @classmethod
    def from_arrays(cls, modes, dims, weights=None):
        """Create a problem with no scale or period."""
        dimension_count = 1 + max(map(max, dims))
        modes = [
            np.reshape(y, (-1, len(scope))) * 1.0 for y, scope in zip(modes, dims, strict=True)
        ]
        weights = [np.ones(len(y)) for y in modes] if weights is None else weights
        weights = [np.asarray(w, float) for w in weights]
        return cls(modes, dims, weights, np.ones(dimension_count), np.full(dimension_count, np.inf))

    @property
    def dimension_count(self):
        """The number of coordinates."""
        return len(self.scale)

    @property
    def nonempty_estimates(self):
        """(modes, dims, weights) of each estimate that has a mode."""
        estimates = zip(self.modes, self.dims, self.weights, strict=True)
        return [estimate for estimate in estimates if len(estimate[0])]

    @property
    def required_mask(self):
        """Whether each of `nonempty_estimates` is required."""
        return np.array([index in self.required for index, y in enumerate(self.modes) if len(y)])

    @property
    def options(self):
        """`scale` and `period`, as keywords of `of.fuse`."""
        scale = {"scale": self.scale} if (self.scale != 1).any() else {}
        periods = {dim: float(p) for dim, p in enumerate(self.period) if np.isfinite(p)}
        return scale | ({"period": periods} if periods else {})

    def build_estimates(self):
        """Build the input of `of.fuse`."""
        estimates = []
        for index, (modes, dims) in enumerate(zip(self.modes, self.dims, strict=True)):
            weights, options = self.weights[index], {"required": index in self.required}
            if self.uses_log_weights:
                options["log_weights"] = np.log(weights)
            elif (weights != 1).any():
                options["weights"] = weights
            estimates.append(of.Estimate(modes, dims, **options))
        return estimates

    def get_chosen_points(self, choice):
        """Return the (estimates, coordinates) values of `choice`, with NaN where there is none."""
        points = np.full((len(self.modes), self.dimension_count), np.nan)
        for index in np.flatnonzero(np.asarray(choice) >= 0):
            points[index, self.dims[index]] = self.modes[index][choice[index]]
        return points

    def sum_log_weights(self, choice):
        """Return the total log weight of the rows in `choice`, in which -1 marks an outlier."""
        pairs = zip(self.weights, choice, strict=True)
        return sum(np.log(weights[row]) for weights, row in pairs if row >= 0)


def generate_dims(rng, topology, estimate_count, variable_size):
    """Return each estimate's coordinates, in variables of `variable_size` coordinates each."""
    if topology == "components":
        first = generate_dims(
            rng, rng.choice(TOPOLOGIES[:-1]), (estimate_count + 1) // 2, variable_size
        )
        second = generate_dims(
            rng, rng.choice(TOPOLOGIES[:-1]), max(1, estimate_count // 2), variable_size
        )
        offset = 1 + max(max(dims) for dims in first)
        return first + [[dim + offset for dim in dims] for dims in second]
    if topology == "dense":
        return [list(range(variable_size))] * estimate_count
    if topology == "overlap":
        dimension_count = variable_size + 2
        scopes = [
            rng.permutation(dimension_count)[: rng.integers(1, dimension_count)]
            for _ in range(estimate_count)
        ]
        used = np.unique(np.concatenate(scopes))
        return [np.searchsorted(used, dims).tolist() for dims in scopes]
    get_variables = {
        "chain": lambda index: (index, index + 1),
        "tree": lambda index: (int(rng.integers(index + 1)), index + 1),
        "star": lambda index: (0, index + 1),
        "loop": lambda index: (index, (index + 1) % max(estimate_count, 2)),
    }[topology]
    return [
        [
            variable * variable_size + axis
            for variable in get_variables(index)
            for axis in range(variable_size)
        ]
        for index in range(estimate_count)
    ]


def generate_planted_problem(
    rng, dims, mode_counts, *, extent=100.0, noise=1.0, outlier_fraction=0.0
):
    """Generate uniform clutter of width `extent`, with a noisy true mode in each inlier."""
    true_x = rng.uniform(0, 4 * extent, 1 + max(max(scope) for scope in dims))
    modes = []
    for scope, count in zip(dims, np.broadcast_to(mode_counts, len(dims)), strict=True):
        offsets = rng.uniform(-extent / 2, extent / 2, (count, len(scope)))
        if count and rng.random() >= outlier_fraction:
            offsets[rng.integers(count)] = rng.normal(0, noise, len(scope))
        modes.append(_quantise(true_x[scope] + offsets))
    return Problem.from_arrays(modes, dims)


def generate_problem(rng, dims, max_mode_count, distribution, *, periodic=False):
    """Sample uneven numbers of modes from `distribution`, and optional weights and scale."""
    mode_counts = rng.integers(max(1, max_mode_count // 3), max_mode_count + 1, len(dims))
    mode_counts[1:] *= rng.random(len(dims) - 1) > 0.05
    shapes = [(count, len(scope)) for count, scope in zip(mode_counts, dims, strict=True)]
    if distribution == "planted":
        problem = generate_planted_problem(
            rng, dims, mode_counts, extent=24, noise=0.5, outlier_fraction=0.25
        )
    else:
        level_count = int(rng.integers(2, 16))
        sample_modes = {
            "ties": lambda shape: rng.integers(level_count, size=shape),
            "uniform": lambda shape: rng.uniform(-12, 12, shape),
            "clustered": lambda shape: 1e6 + rng.normal(8 * rng.integers(3, size=shape), 0.3),
            "heavy-tailed": lambda shape: rng.normal(0, np.where(rng.random(shape) < 0.1, 1e5, 3)),
        }[distribution]
        problem = Problem.from_arrays([_quantise(sample_modes(shape)) for shape in shapes], dims)

    if rng.random() < 0.6:
        sample_exponents = rng.integers if distribution == "ties" else rng.uniform
        problem = replace(
            problem, weights=[10.0 ** sample_exponents(-3, 2, count) for count in mode_counts]
        )
    if rng.random() < 0.3:
        scales = [0.25, 1, 2, 8] if distribution == "ties" else [0.1, 0.7, 1, 3]
        problem = replace(problem, scale=rng.choice(scales, problem.dimension_count) * 1.0)
    if periodic:
        problem = replace(problem, period=rng.choice([np.inf, 6, 12, 25], problem.dimension_count))
    return problem


def add_required_estimates(rng, problem):
    """Mark about a third of the estimates that have modes as required."""
    indices = [index for index, y in enumerate(problem.modes) if len(y) and rng.random() < 0.35]
    return replace(problem, required=frozenset(indices))


def generate_batch(frame_count=40):
    """Return modes and weights for `BATCH_DIMS`.

    Mode counts are uneven, frame 7 is empty, and the unused columns are not finite.
    """
    rng = np.random.default_rng(0)
    modes = rng.uniform(0, 10, (frame_count, len(BATCH_DIMS), 6, 2))
    weights = rng.uniform(0.1, 1, modes.shape[:3])
    padding = rng.random(weights.shape) < 0.3
    padding[7] = True
    modes[padding], weights[padding] = np.nan, 0
    modes[:, 2, :, 1], modes[:, 4, :, 1] = np.inf, np.nan
    return modes, weights


def _quantise(values):
    return np.round(values / RESOLUTION) * RESOLUTION
