"""Fit the cost model of the agreement search, and print its table for `agreement/cost.rs`.

    python -m benches.fusion.fit_costs [--problems 2400] [--cache FILE.npy]

It times each method alone on generated problems, in a process with ORTHOFUSE_METHOD set. The
coefficients minimise the expected logarithm of the slowdown against the fastest method. The
printed table is the mean of this fit and the current one, so that earlier fits still count.
"""

import argparse
import multiprocessing
import os
import re
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax, softmax

from benches.fusion.sweep import fuse_shape
from tests.support.fusion.shapes import (
    ALL_CLUTTER_KINDS,
    ALL_TOPOLOGIES,
    NOISE,
    SAMPLED_TOPOLOGIES,
    generate_shape,
)

# In the order of the Rust table. Costs are relative to the last.
METHODS = ("boxes", "tree", "clique", "russian_doll", "propagation")
# The objectives that stand for the unweighted and the weighted search.
OBJECTIVES = ("Quorum", "Consensus")
# Seconds per solve, and the slowdown beyond which a method is stopped. Interleaving bounds the
# cost of a wrong choice by about twice that factor.
_TIME_LIMIT = 0.02
_MAX_SLOWDOWN = 8
# The weight of the squared coefficients in the loss, which keeps cost ratios moderate.
_REGULARISATION = 0.0005
# The weight of a cross-entropy term, without which a method that is rarely chosen has no gradient.
_ENTROPY_WEIGHT = 0.2
_FOLD_COUNT = 5
_TABLE_PATH = Path(__file__).parents[2] / "rust/core/src/agreement/cost.rs"


def create_shape(seed):
    """A negative seed gives sampled readings, on which the methods differ most."""
    if seed < 0:
        return generate_shape(-seed, 2000, SAMPLED_TOPOLOGIES, ["samples"])
    return generate_shape(seed, 10_000, ALL_TOPOLOGIES, ALL_CLUTTER_KINDS)


def compute_features(shape):
    """Return the features by name, as `CostModel::estimate_costs` computes them, or None."""
    dims, modes = shape.problem.dims, shape.problem.modes
    observers = {}
    for factor, scope in enumerate(dims):
        for dim in scope:
            observers.setdefault(dim, []).append(factor)
    axes = {dim: tuple(factors) for dim, factors in observers.items() if len(factors) > 1}
    if len(axes) < 2:  # One axis needs only the sweep.
        return None
    variables = Counter(axes.values())
    edges = [(f, len(dims) + v) for v, factors in enumerate(variables) for f in factors]
    vertex_count = len(dims) + len(variables)
    graph = coo_array((np.ones(len(edges)), np.transpose(edges)), (vertex_count, vertex_count))
    cycle_count = len(edges) - vertex_count + connected_components(graph, directed=False)[0]
    is_chain = cycle_count == 0 and max(map(len, variables)) <= 2
    slack = len(dims) - shape.quorum
    dim, factors = min(axes.items(), key=lambda item: item[1])
    values = np.concatenate([modes[factor][:, dims[factor].index(dim)] for factor in factors])
    spread = np.subtract(*np.quantile(values, [14 / 17, 3 / 17])) * 17 / 11
    return {
        "constant": 1,
        "is_easy_tree": is_chain
        or (cycle_count == 0 and len(variables) > 1 and len(axes) <= 3 * len(variables)),
        "is_chain": is_chain,
        "has_no_slack": slack == 0,
        "is_single_variable": len(variables) == 1,
        "log_arity": np.log2(sum(map(len, axes.values())) / len(dims)),
        "log_modes": np.log2(sum(map(len, modes)) / len(dims)),
        "log_factors": np.log2(len(dims)),
        "log_axes": np.log2(len(axes)),
        "log_degree": np.log2(len(edges) / len(variables)),
        "log_slack": np.log2(1 + slack),
        "log_cycles": np.log2(1 + cycle_count),
        "log_variable_size": np.log2(len(axes) / len(variables)),
        "log_relative_width": np.log2(np.clip(8 * NOISE / max(spread, 1e-9), 1e-3, 1)),
    }


def time_method(seeds, time_limits):
    """Return the CPU seconds of each problem and objective, or infinity beyond its limit."""
    seconds = np.full_like(time_limits, np.inf)
    for row, shape in enumerate(map(create_shape, seeds)):
        for column in np.flatnonzero(time_limits[row]):
            for _ in range(3):
                start_time = time.thread_time()
                result = fuse_shape(shape, OBJECTIVES[column], time_limit=time_limits[row, column])
                elapsed = time.thread_time() - start_time
                if result.optimal:
                    seconds[row, column] = min(seconds[row, column], elapsed)
                if elapsed > 1e-3:
                    break
    return seconds


def time_methods(seeds):
    """Return the seconds, with shape (problems, objectives, methods)."""
    seconds = np.full((len(seeds), len(OBJECTIVES), len(METHODS)), np.inf)
    for index in reversed(range(len(METHODS))):
        time_limits = np.minimum(_TIME_LIMIT, _MAX_SLOWDOWN * seconds.min(axis=2))
        if METHODS[index] == "russian_doll":
            time_limits[:, 0] = 0
        os.environ["ORTHOFUSE_METHOD"] = METHODS[index]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds[..., index] = pool.apply(time_method, (seeds, time_limits))
    return seconds


def estimate_costs(features, coefficients):
    return np.column_stack([features @ coefficients, np.zeros(len(features))])


def fit_coefficients(features, log_slowdowns):
    """Return the coefficients of each feature for all methods but the last."""
    shape = features.shape[1], log_slowdowns.shape[1] - 1

    targets = softmax(-3 * log_slowdowns, axis=1)

    def compute_loss(parameters):
        log_probabilities = log_softmax(-estimate_costs(features, parameters.reshape(shape)), 1)
        probabilities = np.exp(log_probabilities)
        slowdowns = np.sum(probabilities * log_slowdowns, axis=1, keepdims=True)
        entropies = -np.sum(targets * log_probabilities, axis=1, keepdims=True)
        slopes = probabilities * (slowdowns - log_slowdowns)
        slopes += _ENTROPY_WEIGHT * (targets - probabilities)
        return (
            np.mean(slowdowns + _ENTROPY_WEIGHT * entropies)
            + _REGULARISATION * parameters @ parameters,
            (features.T @ slopes[:, :-1]).ravel() / len(features)
            + 2 * _REGULARISATION * parameters,
        )

    return minimize(compute_loss, np.zeros(np.prod(shape)), jac=True).x.reshape(shape)


def cross_validate(features, log_slowdowns):
    """Return the geometric mean slowdown of the first choice, on problems outside its fit."""
    folds, total = np.arange(len(features)) % _FOLD_COUNT, 0.0
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        coefficients = fit_coefficients(features[~is_held_out], log_slowdowns[~is_held_out])
        choices = estimate_costs(features[is_held_out], coefficients).argmin(axis=1)
        total += log_slowdowns[is_held_out, choices].sum()
    return 2 ** (total / len(features))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=2400)
    parser.add_argument("--cache", type=Path, help="stores the times, and supplies them next time")
    args = parser.parse_args()

    seeds = range(-args.problems // 4, 3 * args.problems // 4)
    rows = {seed: compute_features(create_shape(seed)) for seed in seeds}
    rows = {seed: row for seed, row in rows.items() if row is not None}
    seconds = np.load(args.cache) if args.cache and args.cache.exists() else time_methods([*rows])
    if args.cache:
        np.save(args.cache, seconds)
    names, tables = list(next(iter(rows.values()))), []
    for column, objective in enumerate(OBJECTIVES):
        features, times = np.array([[*row.values()] for row in rows.values()]), seconds[:, column]
        if objective == "Quorum":  # Its width is unknown, and it has no Russian doll search.
            features[:, names.index("log_relative_width")] = 0
            times = np.delete(times, METHODS.index("russian_doll"), axis=1)
        is_solved = np.isfinite(times).any(axis=1)
        features, times = features[is_solved], times[is_solved]
        slowdowns = times / times.min(axis=1, keepdims=True)
        log_slowdowns = np.log2(np.minimum(slowdowns, 2 * _MAX_SLOWDOWN))
        tables.append(fit_coefficients(features, log_slowdowns))
        slowdown = cross_validate(features, log_slowdowns)
        print(f"{objective}: {slowdown:.2f}x the fastest method on {len(features)} problems")
    source = _TABLE_PATH.read_text(encoding="utf-8")
    for name, fitted in zip(names, np.hstack(tables), strict=True):
        (row,) = re.findall(rf"^ *\(\[.*f\.{name}\),$", source, re.MULTILINE)
        current = np.array(re.findall(r"-?\d+\.\d+", row), float)
        texts = [f"{value:5.2f}" for value in (fitted + current) / 2]
        print(f"([{', '.join(texts[:3])}], [{', '.join(texts[3:])}], |f| f.{name}),")


if __name__ == "__main__":
    main()
