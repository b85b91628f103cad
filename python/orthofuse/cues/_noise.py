"""Split measured values into whitened components and exact (noise-free) components."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from orthofuse._core import WEAK_PIVOT, solve_transposed
from orthofuse.cues._constraints import RELATIVE_TOLERANCE, Constraints
from orthofuse.cues._linalg import Array, Indices, compute_psd_root
from orthofuse.cues._validation import (
    MIN_VARIANCE,
    convert_to_array,
    convert_to_matrix,
    symmetrise_matrix,
)


@dataclass(frozen=True, slots=True)
class NoiseModel:
    """The noise of m values. Those at neither set of indices are unobserved.

    Attributes
    ----------
    noisy_indices : ndarray, shape (r,)
        Values whose noise has full rank.
    weights : ndarray, shape (r,) or (r, r)
        The diagonal or dense matrix that whitens them.
    exact_indices : ndarray, shape (p,)
        Values whose noise is ``regression`` times that of the noisy values.
    regression : ndarray, shape (p, r), or None for zero
    precision : float
        The relative rounding error of `regression`.
    """

    noisy_indices: Indices
    weights: Array
    exact_indices: Indices
    regression: Array | None = None
    precision: float = 0.0

    def whiten_rows(self, rows: Array) -> Array:
        """Return the r whitened combinations of `rows`, of shape (m,) or (m, k)."""
        rows = rows[self.noisy_indices]
        return (rows.T * self.weights).T if self.weights.ndim == 1 else self.weights.dot(rows)

    def build_constraints(self, rows: Array, target: Array, magnitude: Array) -> Constraints | None:
        """Return the noise-free equations of ``rows @ offset = target + noise``, if there are any.

        `magnitude` is the absolute size of the terms that each entry of `target` was computed from.
        """
        exact, noisy = self.exact_indices, self.noisy_indices
        if not exact.size:
            return None
        tolerance = RELATIVE_TOLERANCE * magnitude
        if self.regression is None:
            return Constraints(rows[exact], target[exact], tolerance[exact])
        absolute = np.abs(self.regression)
        exact_rows = rows[exact] - self.regression @ rows[noisy]
        # Where the rows of H are dependent in the same way as the noise, only rounding is left.
        exact_rows[np.abs(exact_rows) <= self.precision * absolute @ np.abs(rows[noisy])] = 0
        return Constraints(
            exact_rows,
            target[exact] - self.regression @ target[noisy],
            tolerance[exact] + absolute @ (tolerance + self.precision * np.abs(target))[noisy],
        )


def build_noise_model(values: Array, cov: Any, name: str) -> NoiseModel:
    """Factor the covariance of `values`, in time and memory linear in m if it is diagonal.

    A value that is not finite or has infinite variance is unobserved.
    """
    variances, matrix = _split_covariance(cov, name, values.size)
    observed = np.flatnonzero(np.isfinite(values) & (variances != np.inf))
    entries = variances[observed] if matrix is None else matrix[observed[:, None], observed]
    if not np.isfinite(entries).all():
        raise ValueError(
            f"{name} must be finite where there are values, got {entries[~np.isfinite(entries)][0]}"
        )
    if matrix is not None and observed.size:
        return _factor_dense_covariance(symmetrise_matrix(entries, name), observed, name)
    variances = variances[observed]
    if (is_noisy := variances > 0).all():
        return NoiseModel(observed, 1 / np.sqrt(variances), observed[:0])
    # A covariance from a subtraction may have rounding error instead of a zero variance.
    if (variance := variances.min()) < max(MIN_VARIANCE, -1e-13 * variances.max()):
        raise ValueError(f"{name} must be positive semidefinite, got a variance of {variance:.3g}")
    return NoiseModel(observed[is_noisy], 1 / np.sqrt(variances[is_noisy]), observed[~is_noisy])


def _split_covariance(cov: Any, name: str, size: int) -> tuple[Array, Array | None]:
    """Return the variances, and the whole matrix unless it is diagonal."""
    if issparse(cov) and cov.shape == (size, size):
        diagonal = cov.diagonal()
        cov = diagonal if cov.count_nonzero() == np.count_nonzero(diagonal) else cov
    array = convert_to_array(cov, name)
    if array.shape in ((), (size,), (size, 1)):
        return np.full(size, array.ravel()), None
    matrix = convert_to_matrix(array, name, size, size)
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    return matrix.diagonal(), None if is_diagonal else matrix


def _factor_dense_covariance(matrix: Array, observed: Indices, name: str) -> NoiseModel:
    # Without pivoting, amplified rounding error can be classified as a small variance.
    root, pivots = compute_psd_root(matrix, name, WEAK_PIVOT)
    weights = solve_transposed(root[:, pivots], np.eye(len(root)))
    if len(root) == len(matrix):
        return NoiseModel(observed[pivots], weights, observed[:0])
    dependent = np.delete(np.arange(len(matrix)), pivots)
    sigma = np.sqrt(matrix.diagonal().clip(0))
    scale = np.where(sigma > 0, sigma, np.inf)
    factor_error = np.abs((root.T @ root - matrix) / scale / scale[:, None]).max()
    precision = max(RELATIVE_TOLERANCE, 100 * factor_error)
    regression = root[:, dependent].T @ weights
    regression[np.abs(regression) * sigma[pivots] <= precision * sigma[dependent, None]] = 0
    return NoiseModel(observed[pivots], weights, observed[dependent], regression, precision)
