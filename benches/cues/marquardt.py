"""SciPy's Levenberg-Marquardt on the joint problem, under the same stopping rule as `integrate`."""

from contextlib import suppress

import numpy as np
from scipy.optimize import least_squares

from orthofuse import cues
from tests.support.cue_scenes import Array, Problem


class _StopSolver(Exception):
    pass


def solve_marquardt(
    problem: Problem, *, features_first: bool, max_iterations: int, tolerance: float
) -> tuple[Array, int]:
    """Return the solution, and the number of evaluations of the iterative cues.

    A point costs one evaluation of each cue, whether or not its Jacobian is used. SciPy's own
    tolerances are far tighter than ours and would raise its count, so ours apply.
    """
    prior, basis = problem.prior, problem.prior.root
    size = basis.shape[1]
    cache: dict[bytes, tuple[Array, Array]] = {}
    best, min_cost = np.zeros(size), np.inf

    def evaluate_cues(w: Array) -> tuple[Array, Array]:
        nonlocal best, min_cost
        if w.tobytes() not in cache:
            parts = [cue.fun(prior.mean + basis @ w) for cue in problem.cues]
            r = np.concatenate([w, *(r for r, _ in parts)])
            jacobian = np.vstack([np.eye(size), *(jac @ basis for _, jac in parts)])
            cache[w.tobytes()] = r, jacobian
            residual_change = jacobian @ (w - best)
            if r @ r < min_cost:
                information = jacobian.T @ jacobian
                step = -np.linalg.solve(information, r @ jacobian)
                best, min_cost = w.copy(), r @ r
                if step @ information @ step < size * tolerance**2:
                    best += step
                    raise _StopSolver
            elif residual_change @ residual_change < size * tolerance**2:
                raise _StopSolver
            if len(cache) >= max_iterations:
                raise _StopSolver
        return cache[w.tobytes()]

    if features_first:
        start = cues.integrate(prior, [cue for cue in problem.cues if cue.one_step]).mean
        best = np.linalg.solve(basis, start - prior.mean)
    with suppress(_StopSolver):
        least_squares(
            lambda w: evaluate_cues(w)[0], best.copy(), lambda w: evaluate_cues(w)[1], method="lm"
        )
    return prior.mean + basis @ best, len(cache) * sum(not cue.one_step for cue in problem.cues)
