"""Condition a Gaussian on exact linear equations, which a singular noise covariance implies."""

from typing import NamedTuple

import numpy as np

from orthofuse.cues._linalg import Array, Indices, decompose_rows
from orthofuse.cues.gaussian import Gaussian

# Relative to the terms of a sum. A smaller result is rounding error, which a filter accumulates
# over its frames: hence the margin of 1e5 over the machine epsilon.
RELATIVE_TOLERANCE = 1e-11


class Constraints(NamedTuple):
    """The equations ``rows @ offset = target``, whose targets are rounded within `tolerance`."""

    rows: Array
    target: Array
    tolerance: Array


def condition_gaussian(
    prior: Gaussian, constraints: Constraints, origin: Array, dims: Indices | None
) -> Gaussian:
    """Condition `prior` on equations in ``offset = state[dims] - origin``. They may be redundant.

    Raises ValueError if they contradict each other or a direction in which `prior` is exact.
    """
    rows, target, tolerance = constraints
    selection = slice(None) if dims is None else dims
    sigma, mean = np.sqrt(prior.cov.diagonal()), prior.mean[selection]
    # An upper bound on each equation's prior standard deviation makes the rank free of units.
    bound = np.abs(rows) @ sigma[selection]
    scale = np.where(bound > 0, bound, 1.0)
    matrix = rows @ prior.root[selection] / scale[:, None]
    target = (target + rows @ (origin - mean)) / scale
    cutoff = RELATIVE_TOLERANCE * np.sqrt(len(rows))
    range_basis, inverse, null_basis = decompose_rows(matrix, cutoff)
    step = inverse @ (target * (bound > 0))

    # The rounding error of one equation spreads to those that share its least-squares solution.
    allowed = (tolerance + RELATIVE_TOLERANCE * np.abs(rows) @ np.abs(mean)) / scale
    allowed += np.abs(range_basis) @ (np.abs(range_basis).T @ (allowed * (bound > 0)))
    allowed += RELATIVE_TOLERANCE * np.abs(matrix) @ np.abs(step)
    allowed += 10 * np.linalg.norm(matrix @ null_basis, axis=1)
    residuals = np.abs(matrix @ step - target)
    if (is_violated := residuals > allowed).any():
        raise ValueError(
            "measurements with zero variance must agree with each other and with the prior's "
            "exact directions, got a contradiction of "
            f"{(residuals * scale)[is_violated].max():.3g}: use a positive variance"
        )
    root = prior.root @ null_basis
    # Rounding error must not be treated as variance in the next frame.
    root[np.linalg.norm(root, axis=1) <= RELATIVE_TOLERANCE * sigma] = 0
    return Gaussian.from_root(prior.mean + prior.root @ step, root, prior.labels)
