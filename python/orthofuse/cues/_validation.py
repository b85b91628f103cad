"""Convert arguments to arrays, and raise errors that name the parameter, rule and value."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from orthofuse._validation import convert_to_floats
from orthofuse.cues._linalg import Array, Indices, compute_psd_root

# A variance below this is no rounding error, however large those of other coordinates are.
MIN_VARIANCE = -1e-12


def convert_to_array(value: Any, name: str) -> Array:
    """Return a dense float64 array, in which masked entries are NaN. It runs at every step."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    return convert_to_floats(value.toarray() if issparse(value) else value, name)


def convert_to_vector(value: ArrayLike, name: str, size: int | None = None) -> Array:
    """Return a 1-D array from a scalar, or from a 1-D, row or column vector."""
    vector = convert_to_array(value, name)
    if vector.ndim != 1:
        if vector.ndim > 2 or (vector.ndim == 2 and 1 not in vector.shape):
            raise ValueError(f"{name} must be a vector, got shape {vector.shape}")
        vector = vector.reshape(-1)
    if size is not None and vector.size != size:
        raise ValueError(f"{name} must have {size} entries, got {vector.size}")
    return vector


def convert_to_finite_vector(value: ArrayLike, name: str, size: int | None = None) -> Array:
    """Return a 1-D array that is finite and not empty."""
    vector = convert_to_vector(value, name, size)
    if not vector.size:
        raise ValueError(f"{name} must not be empty, got shape {np.shape(value)}")
    return check_finite(vector, name)


def convert_to_matrix(
    value: ArrayLike, name: str, row_count: int, column_count: int | None = None
) -> Array:
    """Return a matrix of the given shape. A single row or column may be 1-D."""
    matrix = array = convert_to_array(value, name)
    if array.ndim < 2 and row_count == 1:
        matrix = array.reshape(1, -1)
    elif array.ndim < 2 and column_count in (1, None):
        matrix = array.reshape(-1, 1)
    shape = matrix.shape
    if matrix.ndim != 2 or shape[0] != row_count or column_count not in (None, shape[1]):
        raise ValueError(
            f"{name} must have shape ({row_count}, {column_count or 'n'}), got {array.shape}"
        )
    return matrix


def convert_to_square_matrix(value: ArrayLike, name: str, size: int) -> Array:
    """Return a square matrix from a matrix, a diagonal or a multiple of the identity."""
    matrix = convert_to_array(value, name)
    if matrix.shape in ((), (size,), (size, 1)):
        return np.diag(np.broadcast_to(matrix.ravel(), size))
    return convert_to_matrix(matrix, name, size, size)


def convert_to_covariance(value: ArrayLike, name: str, size: int) -> tuple[Array, Array]:
    """Return a copy of a covariance, and L with ``L Lᵀ`` equal to it and one column per rank."""
    matrix = check_finite(convert_to_square_matrix(value, name, size), name)
    matrix = symmetrise_matrix(matrix, name)
    if (variance := matrix.diagonal().min()) < MIN_VARIANCE:
        raise ValueError(f"{name} must be positive semidefinite, got a variance of {variance:.3g}")
    return matrix, compute_psd_root(matrix, name)[0].T


def convert_to_dims(dims: ArrayLike | None, size: int | None = None) -> Indices | None:
    """Return `size` distinct indices into the state, or None for all coordinates."""
    if dims is None:
        return None
    indices = np.atleast_1d(dims)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not indices.size or indices.min() < 0:
        raise ValueError(f"dims must list non-negative indices into the state, got {dims!r}")
    if len(set(indices.tolist())) != len(indices):
        raise ValueError(f"dims must not repeat an index, got {dims!r}")
    if size is not None and len(indices) != size:
        raise ValueError(f"dims must list the cue's {size} coordinates, got {len(indices)}")
    return indices.astype(np.intp)


def select_coordinates(x: Array, dims: Indices) -> Array:
    """Return ``x[dims]``, or raise if an index is out of range."""
    if dims.max() >= x.size:
        raise ValueError(f"dims must index the state's {x.size} coordinates, got {dims.max()}")
    return x[dims]


def symmetrise_matrix(matrix: Array, name: str) -> Array:
    """Return a symmetric copy, or raise if the asymmetry exceeds rounding error."""
    if (matrix == matrix.T).all():
        return matrix.copy()
    sigma, asymmetry = np.sqrt(np.abs(matrix.diagonal())), np.abs(matrix - matrix.T)
    if (asymmetry > 1e-5 * np.outer(sigma, sigma) + 1e-14 * sigma.max() ** 2).any():
        raise ValueError(
            f"{name} must be symmetric, got a difference of {asymmetry.max():.3g} from its "
            "transpose"
        )
    return (matrix + matrix.T) / 2


def check_finite(array: Array, name: str) -> Array:
    """Return the array, or raise if it contains NaN or infinity."""
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
    return array


def check_positive(
    value: object, name: str, *, allow_zero: bool = False, integer: bool = False
) -> None:
    """Raise unless `value` is a positive number, or zero where that is allowed."""
    if type(value) is float and value > 0 and not integer:
        return  # The abstract base classes are slow to test.
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        number = float(value)
        if number > 0 or (allow_zero and number == 0):
            return
    kind = "an integer" if integer else "a number"
    raise ValueError(f"{name} must be {kind} {'>=' if allow_zero else '>'} 0, got {value!r}")


def check_choice(value: object, name: str, choices: tuple[str, ...]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def zip_arguments(**arguments: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Zip the iterables, or raise if they are empty or differ in length."""
    columns = [list(values) for values in arguments.values()]
    lengths = [len(column) for column in columns]
    if not 0 < min(lengths) == max(lengths):
        raise ValueError(
            f"{' and '.join(arguments)} must be equally long and not empty, got lengths {lengths}"
        )
    return list(zip(*columns, strict=True))
