"""The paper's constraint baseline: the first cue fixes some directions, the others the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orthofuse.cues import Cue, Gaussian
from tests.support.cue_scenes import Array


@dataclass(frozen=True)
class ConstrainedResult:
    """The estimate, and the number of steps of each cue."""

    mean: Array
    cov: Array
    converged: bool
    steps: list[int]


def _compute_normal_equations(cue: Cue, x: Array, basis: Array) -> tuple[Array, Array]:
    """Step a cue, and return its information and descent direction along the columns of `basis`."""
    evidence = cue.step(x.copy())
    if isinstance(evidence, Gaussian):
        raise TypeError("the constraint baseline requires Evidence from each cue, got a Gaussian")
    if evidence is None or not evidence.count:
        return np.zeros((basis.shape[1],) * 2), np.zeros(basis.shape[1])
    dims = slice(None) if evidence.dims is None else evidence.dims
    rows, target = evidence.rows @ basis[dims], evidence.target
    if evidence.origin is not None:
        target = target + evidence.rows @ (evidence.origin - x[dims])
    return rows.T @ rows, rows.T @ target


def constrain(
    prior: Gaussian,
    cues: Sequence[Cue],
    *,
    fixed: int,
    max_iterations: int = 30,
    tolerance: float = 0.1,
) -> ConstrainedResult:
    """Let ``cues[0]`` fix its `fixed` best-determined directions, and solve the others in the rest.

    Directions are ranked against the prior. `tolerance` is as in `orthofuse.cues.integrate`.
    """
    basis = prior.root
    size = basis.shape[1]
    identity, w = np.eye(size), np.zeros(size)
    steps, converged, joint = [0] * len(cues), False, identity
    latest_terms: dict[int, tuple[Array, Array]] = {}
    while not converged and max(steps) < max_iterations:
        terms = []
        for index, cue in enumerate(cues):
            if not (getattr(cue, "one_step", False) and index in latest_terms):
                information, descent = _compute_normal_equations(cue, prior.mean + basis @ w, basis)
                latest_terms[index] = information, descent + information @ w
                steps[index] += 1
            terms.append(latest_terms[index])
        first_information, vector = terms[0]
        directions = np.linalg.eigh(first_information)[1][:, ::-1]
        fixed_basis, free_basis = directions[:, :fixed], directions[:, fixed:]
        target = fixed_basis @ (
            fixed_basis.T @ np.linalg.solve(identity + first_information, vector)
        )
        others = identity + sum(information for information, _ in terms[1:])
        other_vector = sum(vector for _, vector in terms[1:]) - others @ target
        target = target + free_basis @ np.linalg.solve(
            free_basis.T @ others @ free_basis, free_basis.T @ other_vector
        )
        joint = (
            fixed_basis
            @ (fixed_basis.T @ (identity + first_information) @ fixed_basis)
            @ fixed_basis.T
        )
        joint += free_basis @ (free_basis.T @ others @ free_basis) @ free_basis.T
        step, w = target - w, target
        converged = bool(step @ joint @ step < size * tolerance**2)
    cov = basis @ np.linalg.solve(joint, basis.T)
    return ConstrainedResult(prior.mean + basis @ w, cov, converged, steps)
