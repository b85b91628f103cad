"""The cue protocol, and the result of a cue's step."""

from dataclasses import dataclass
from math import isfinite
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import compress_residuals, compute_squared_norm, solve_transposed
from orthofuse.cues._constraints import Constraints
from orthofuse.cues._labels import ALL_AXES, COLUMNS, ROWS, Labels, align_arguments
from orthofuse.cues._linalg import Array, Indices, compute_psd_root
from orthofuse.cues._noise import build_noise_model
from orthofuse.cues._validation import (
    convert_to_dims,
    convert_to_matrix,
    convert_to_square_matrix,
    convert_to_vector,
    symmetrise_matrix,
)
from orthofuse.cues.gaussian import Gaussian


class Cue(Protocol):
    """A source of evidence about the state, which may need several steps.

    Only `step` is required. The attributes are read where a cue has them.

    Attributes
    ----------
    name : str
        Identifies the cue in results and in a fitted model. The default is its index.
    cost : float, default 1
        The work of one step, in the unit of a `budget`.
    one_step : bool, default False
        Its first step is exact, so it is run once, before the other cues.
    periodic : bool, default False
        A one-step cue that unwraps its values near `x`, so `x` is the fusion of the other ones.
    reset : callable
        Called before each run, for a solver that keeps state between steps.
    """

    def step(self, x: Array, /) -> Evidence | Gaussian | None:
        """Take one step from `x`.

        Parameters
        ----------
        x : ndarray, shape (n,)
            The whole state.

        Returns
        -------
        Evidence, Gaussian or None
            A likelihood, which must not include the prior. None means no evidence in this frame.
        """


@dataclass(slots=True, eq=False)
class Evidence:
    """A cue's result after one step: ``rows @ (state[dims] - origin) = target`` plus unit noise.

    Create it with `from_residuals`, `from_normal_equations` or `from_estimate`.

    Attributes
    ----------
    rows : ndarray, shape (r, k)
    target : ndarray, shape (r,)
    origin : ndarray, shape (k,), or None for the point that was passed to `step`
    chi2, count : float or None, and int
        The sum of the squared whitened residuals at the point passed to `step`, and their number.
        Without them there is no misfit scaling, no backtracking and no check of the Jacobian.
        A count of 0 means that no finite residual is left.
    dims : ndarray of int, shape (k,), or None for all
        The coordinates of the state that the cue observes.
    final : bool
        The cue has finished. Its result is not inflated, and it is not stepped again.
    constraints : tuple or None
        Further equations in ``state[dims] - origin`` that hold without noise.
    labels : tuple or None
        The labels of the k coordinates, from pandas arguments.
    innovations : ndarray, shape (m,), or None
        The negated residuals, which make the check of the Jacobian more sensitive.
    """

    rows: Array
    target: Array
    origin: Array | None = None
    chi2: float | None = None
    count: int = 0
    dims: Indices | None = None
    final: bool = False
    constraints: Constraints | None = None
    labels: Labels | None = None
    innovations: Array | None = None

    @classmethod
    def from_residuals(
        cls,
        residuals: ArrayLike,
        jacobian: ArrayLike,
        *,
        dims: ArrayLike | None = None,
        final: bool = False,
    ) -> Self:
        """Describe a Gauss-Newton step by its residuals.

        Parameters
        ----------
        residuals : array_like, shape (m,)
            Each divided by its standard deviation. A residual is dropped if it, or its row of the
            Jacobian, is not finite.
        jacobian : array_like, shape (m, k)
        dims, final
            See `Evidence`.

        Raises
        ------
        ValueError
            If a shape is wrong, or labels conflict.
        """
        labels = None
        if (compressed := compress_residuals(residuals, jacobian)) is None:
            r = convert_to_vector(residuals, "residuals")
            if not r.size:
                return cls._create_empty()
            size = convert_to_matrix(jacobian, "jacobian", r.size).shape[1]
            _, (_, jacobian) = align_arguments(
                r.size, ("residuals", residuals, ALL_AXES), ("jacobian", jacobian, ROWS)
            )
            labels, _ = align_arguments(size, ("jacobian", jacobian, COLUMNS))
            jac = convert_to_matrix(jacobian, "jacobian", r.size)
            is_finite = np.isfinite(r) & np.isfinite(jac).all(axis=1)
            if (compressed := compress_residuals(r[is_finite], jac[is_finite])) is None:
                return cls._create_empty()
        rows, target, chi2, innovations = compressed
        indices = None if dims is None else convert_to_dims(dims, rows.shape[1])
        count = len(innovations)
        return cls(rows, target, None, chi2, count, indices, final, None, labels, innovations)

    @classmethod
    def from_normal_equations(
        cls,
        information: ArrayLike,
        descent: ArrayLike,
        *,
        chi2: float | None = None,
        count: int | None = None,
        dims: ArrayLike | None = None,
        final: bool = False,
    ) -> Self:
        """Describe a step by its normal equations.

        A solver that moved from x to y with information H passes ``H`` and ``H @ (y - x)``.

        Parameters
        ----------
        information : array_like, shape (k, k), (k,) or ()
            ``JᵀJ``, which may be singular.
        descent : array_like, shape (k,)
            ``-Jᵀr``.
        chi2, count, dims, final
            See `Evidence`.

        Raises
        ------
        ValueError
            If a shape is wrong, `information` is not positive semidefinite, only one of `chi2` and
            `count` is given, or labels conflict.
        """
        vector = convert_to_vector(descent, "descent")
        size, labels = vector.size, None
        if vector is not descent or type(information) is not np.ndarray:
            labels, (_, information) = align_arguments(
                size, ("descent", descent, ALL_AXES), ("information", information, ALL_AXES)
            )
        matrix = convert_to_square_matrix(information, "information", size)
        count = _resolve_count(chi2, count, size)
        total = compute_squared_norm(vector) + compute_squared_norm(matrix.ravel("K"))
        if not isfinite(total + (chi2 or 0.0)):
            return cls._create_empty()
        rows, pivots = compute_psd_root(symmetrise_matrix(matrix, "information"), "information")
        target = solve_transposed(rows[:, pivots], vector[pivots])
        indices = convert_to_dims(dims, size)
        return cls(rows, target, None, chi2, count, indices, final, labels=labels)

    @classmethod
    def from_estimate(
        cls,
        mean: ArrayLike,
        cov: ArrayLike,
        *,
        chi2: float | None = None,
        count: int | None = None,
        dims: ArrayLike | None = None,
        final: bool = False,
    ) -> Self:
        """Describe a solver's current estimate.

        Parameters
        ----------
        mean : array_like, shape (k,)
            A coordinate with a NaN mean or an infinite variance is unobserved.
        cov : array_like, shape (k, k), (k,) or ()
            The covariance that the estimate would have if finished. It may be singular if the cue
            is `one_step`.
        chi2, count, dims, final
            See `Evidence`.

        Raises
        ------
        ValueError
            If a shape is wrong, `cov` is not positive semidefinite, only one of `chi2` and `count`
            is given, or labels conflict.
        """
        values = convert_to_vector(mean, "mean")
        size = values.size
        labels, (_, cov) = align_arguments(size, ("mean", mean, ALL_AXES), ("cov", cov, ALL_AXES))
        noise = build_noise_model(values, cov, "cov")
        observed_count = noise.noisy_indices.size + noise.exact_indices.size
        count = _resolve_count(chi2, count, observed_count)
        if not observed_count or not isfinite(chi2 or 0.0):
            return cls._create_empty()
        origin, identity = np.where(np.isfinite(values), values, 0.0), np.eye(size)
        rows, indices = noise.whiten_rows(identity), convert_to_dims(dims, size)
        exact = noise.build_constraints(identity, np.zeros(size), np.abs(origin))
        return cls(rows, np.zeros(len(rows)), origin, chi2, count, indices, final, exact, labels)

    @classmethod
    def _create_empty(cls) -> Self:
        return cls(np.empty((0, 0)), np.empty(0))


def _resolve_count(chi2: float | None, count: int | None, default: int) -> int:
    if (chi2 is None) != (count is None):
        raise ValueError(f"chi2 and count must be given together, got {chi2} and {count}")
    if chi2 is not None and count is not None and (chi2 < 0 or count < 0):
        raise ValueError(f"chi2 and count must be >= 0, got {chi2} and {count}")
    return default if count is None else count
