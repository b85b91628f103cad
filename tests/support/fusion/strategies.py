"""Hypothesis strategies for problems that are small enough for brute force."""

from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.support.fusion.problems import Problem

INTEGERS = st.integers(-4, 4)
DYADIC_FRACTIONS = st.integers(-8 * 64, 8 * 64).map(lambda steps: steps / 64)
WEIGHTS = st.sampled_from([1.0, 1e-3, 0.2, 0.5, 30.0])


def configure_examples(example_count):
    """Return settings for a deterministic run of `example_count` examples."""
    return settings(
        max_examples=example_count,
        derandomize=True,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@st.composite
def draw_problem(
    draw, max_estimates=5, max_modes=3, max_dimensions=4, values=None, scaled=True, periodic=False
):
    """Draw any subspaces, with ties, duplicates and empty estimates; the first has a mode."""
    values = draw(st.sampled_from([INTEGERS, DYADIC_FRACTIONS])) if values is None else values
    subspace = st.lists(
        st.integers(0, draw(st.integers(0, max_dimensions - 1))), min_size=1, unique=True
    )
    dims = draw(st.lists(subspace, min_size=1, max_size=max_estimates))
    mode_counts = [draw(st.integers(0, max_modes)) for _ in dims]
    mode_counts[0] = mode_counts[0] or 1

    def draw_array(elements, count):
        return np.array(draw(st.lists(elements, min_size=count, max_size=count)), float)

    points = [
        draw_array(values, count * len(scope))
        for count, scope in zip(mode_counts, dims, strict=True)
    ]
    weights = [draw_array(WEIGHTS, count) for count in mode_counts] if draw(st.booleans()) else None
    problem = Problem.from_arrays(points, dims, weights)
    if scaled and draw(st.booleans()):
        problem = replace(
            problem, scale=draw_array(st.sampled_from([1, 0.5, 0.1, 3]), problem.dimension_count)
        )
    if periodic:
        problem = replace(
            problem, period=draw_array(st.sampled_from([6, np.inf, 3]), problem.dimension_count)
        )
    return problem
