"""Differential testing: seeded random problems, each sized for the oracle that solves it."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

import orthofuse as of
from tests.support.fusion import oracles, problems
from tests.support.fusion.comparison import compare_with_oracle


@dataclass(frozen=True)
class OracleSpec:
    """An oracle, its relative sampling frequency, and the problems that it can solve."""

    name: str
    oracle: Callable
    frequency: int
    max_estimate_count: int
    max_mode_count: int
    max_variable_size: int
    topologies: Sequence[str] = problems.TOPOLOGIES
    supports_scale: bool = True
    supports_period: bool = False
    supports_required: bool = False


_AGREEMENT_ENUMERATION = OracleSpec(
    "brute force",
    oracles.solve_by_enumeration,
    30,
    6,
    5,
    3,
    supports_period=True,
    supports_required=True,
)
_AGREEMENT_ELIMINATION = OracleSpec(
    "elimination", oracles.solve_by_elimination, 40, 25, 20, 2, supports_period=True
)
_QUORUM_SPECS = [
    _AGREEMENT_ENUMERATION,
    _AGREEMENT_ELIMINATION,
    OracleSpec("Algorithm 1", oracles.solve_by_algorithm1, 8, 8, 12, 2, supports_required=True),
    OracleSpec("pairs", oracles.solve_by_pairs, 12, 8, 60, 4, supports_required=True),
    OracleSpec(
        "k-d tree",
        oracles.solve_by_kd_tree,
        2,
        2,
        20_000,
        5,
        ["chain", "dense"],
        supports_scale=False,
    ),
    OracleSpec("sweep", oracles.solve_by_sweep, 2, 30, 2000, 1, ["dense"]),
]
_POINT_SPECS = [
    OracleSpec("vertices", oracles.solve_by_vertices, 9, 8, 10, 2, supports_required=True),
    OracleSpec("samples", oracles.solve_by_sampling, 1, 5, 8, 2, supports_required=True),
]
QUORUM_KINDS = ("max", "median", "quorum")
SPECS_BY_KIND = dict.fromkeys(QUORUM_KINDS, _QUORUM_SPECS) | {
    "consensus": [replace(_AGREEMENT_ENUMERATION, frequency=20), _AGREEMENT_ELIMINATION],
    "mixture": [
        OracleSpec(
            "brute force",
            oracles.solve_by_enumeration,
            1,
            5,
            4,
            3,
            supports_required=True,
            supports_period=True,
        ),
        OracleSpec("elimination", oracles.solve_by_elimination, 2, 10, 16, 2, supports_period=True),
    ],
    "posterior": _POINT_SPECS,
    "mean": _POINT_SPECS,
}


def generate_case(rng, kind, spec):
    """Return a problem that fits `spec`, and an objective of the given `kind`."""
    estimate_count = int(rng.integers(2, spec.max_estimate_count + 1))
    variable_size = int(rng.integers(1, spec.max_variable_size + 1))
    max_mode_count = round(spec.max_mode_count ** rng.uniform(0.4, 1))
    dims = problems.generate_dims(rng, rng.choice(spec.topologies), estimate_count, variable_size)
    periodic = spec.supports_period and rng.random() < 0.25
    distribution = rng.choice(problems.DISTRIBUTIONS)
    problem = problems.generate_problem(rng, dims, max_mode_count, distribution, periodic=periodic)
    if not spec.supports_scale:
        problem = replace(problem, scale=np.ones(problem.dimension_count))

    if spec.supports_required and rng.random() < 0.4:
        problem = problems.add_required_estimates(rng, problem)
    problem = replace(problem, uses_log_weights=bool(rng.random() < 0.3))

    sigma = float(rng.choice([0.05, 0.5, 1, 4]))
    background = [None, None, 0.0, 0.05][rng.integers(4)]
    return problem, {
        "quorum": of.Quorum(int(rng.integers(len(problem.nonempty_estimates))) + 1),
        "consensus": of.Consensus(float(rng.choice([0, 0.25, 0.5, 1, 2, 5]))),
        "mixture": of.Mixture(sigma, background),
        "posterior": of.Posterior(sigma, background),
    }.get(kind, kind)


def run_case(seed, kind, specs, verbose=False):
    """Compare one problem with one of `specs`; return its name, and the disagreement or None."""
    rng = np.random.default_rng(seed)
    frequencies = np.array([spec.frequency for spec in specs])
    while True:
        spec = specs[rng.choice(len(specs), p=frequencies / frequencies.sum())]
        problem, objective = generate_case(rng, kind, spec)
        node_limit = int(rng.choice([1, 2, 5, 20, 100]))
        try:
            compare_with_oracle(problem, objective, spec.oracle, node_limit)
            failure = None
        except oracles.TooLargeError:
            continue
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # PanicException does not derive from Exception.
            failure = f"problem {seed}, {objective!r}: {traceback.format_exception_only(error)[0]}"
        if verbose:
            print(problem, objective, spec.name, f"{node_limit=}", sep="\n")
        return spec.name, failure
