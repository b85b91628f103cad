"""The notation of the square-root algebra in `orthofuse._core`, and rarely used decompositions.

A *system* is an array ``[R | b]`` that represents the cost ``|R w - b|²``. Stacking systems fuses
them, and any information matrix built from their rows is positive semidefinite by construction.
Hot paths call ``dot``, which on small arrays takes half the time of ``@``.
"""

import numpy as np
from numpy.typing import NDArray

from orthofuse._core import NULL_PIVOT, factor_psd_matrix

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]


def compute_psd_root(
    matrix: Array, name: str, min_pivot: float = NULL_PIVOT
) -> tuple[Array, Indices | slice]:
    """Factor a symmetric positive semidefinite matrix as ``RᵀR``, with one row of R per rank.

    Returns R and the columns in which it is upper triangular. The rank is that of the matrix scaled
    to unit diagonal, so it does not depend on units. Pivoting is used below `min_pivot`.
    """
    if (factor := factor_psd_matrix(matrix, min_pivot)) is None:
        raise ValueError(
            f"{name} must be positive semidefinite, "
            f"got an eigenvalue of {np.linalg.eigvalsh(matrix)[0]:.3g}"
        )
    rows, pivots = factor
    return rows, slice(None) if pivots is None else np.array(pivots, np.intp)


def decompose_rows(rows: Array, cutoff: float) -> tuple[Array, Array, Array]:
    """Return an orthonormal range basis, the pseudoinverse and an orthonormal null space basis.

    Singular values up to the absolute `cutoff` count as zero. Memory is linear in the row count.
    """
    left, values, right = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    rank = np.count_nonzero(values > cutoff)
    return left[:, :rank], (right[:rank].T / values[:rank]) @ left[:, :rank].T, right[rank:].T


def compute_symmetric_root(matrix: Array) -> Array:
    """Return the positive semidefinite A with ``A A = matrix``."""
    # The polar factor of a scaled root stays accurate when coordinates differ in unit.
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    left, singular_values, _ = np.linalg.svd(scale[:, None] * vectors * np.sqrt(values.clip(0)))
    root: Array = (left * singular_values) @ left.T
    return root
