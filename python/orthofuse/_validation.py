"""Array conversion, argument checks and errors for missing extras."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse._core import MAX_VALUES

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]


def convert_to_floats(value: ArrayLike, parameter: str) -> Floats:
    """Return an aligned float64 array in C order, in which masked entries are NaN."""
    floats = _convert_array(value, parameter, np.float64, "fiuO", "real numbers")
    # No masked array exists until numpy.ma is imported, which is slow.
    if "numpy.ma" in sys.modules and (masks := list(_iter_masks(value, floats.ndim))):
        floats = floats.copy()
        for index, mask in masks:
            np.copyto(floats[(*index, ...)], np.nan, where=mask)
    return floats


def convert_to_integers(value: ArrayLike, parameter: str) -> Integers:
    """Return an aligned int64 array in C order. Floats and booleans raise TypeError."""
    return _convert_array(value, parameter, np.int64, "iu", "integers")


def convert_to_booleans(value: ArrayLike, parameter: str) -> NDArray[np.bool_]:
    """Return a boolean array in C order. Numbers raise TypeError."""
    return _convert_array(value, parameter, np.bool_, "b", "booleans")


def _convert_array[T: np.generic](
    value: ArrayLike, parameter: str, dtype: type[T], allowed_kinds: str, description: str
) -> NDArray[T]:
    try:
        array = np.asanyarray(value)
    except ValueError:
        raise ValueError(
            f"{parameter} must be rectangular, but its rows differ in length"
        ) from None
    # NumPy gives an empty list the dtype float64.
    if array.dtype.kind not in allowed_kinds and (array.size or array.dtype != np.float64):
        raise TypeError(f"{parameter} must hold {description}, got {array.dtype}")
    if array.size > MAX_VALUES:
        raise ValueError(f"{parameter} has {array.size} values, over the limit of {MAX_VALUES}")
    try:
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{parameter} must hold {description}: {error}") from None


def _iter_masks(value: Any, ndim: int, index: tuple[int, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Yield each masked array's index and mask. NumPy drops the masks of those inside a list."""
    if isinstance(value, np.ma.MaskedArray):
        yield index, value.mask
    elif isinstance(value, list | tuple) and ndim > 1:
        if ndim == 2 and {list, tuple, np.ndarray}.issuperset(map(type, value)):
            return  # Avoids a Python loop over unmasked rows.
        for position, item in enumerate(value):
            yield from _iter_masks(item, ndim - 1, (*index, position))


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides, so that a missing one says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. It comes with orthofuse's {extra!r} extra: "
            f'run pip install ".[{extra}]" in the orthofuse checkout',
            name=error.name,
        ) from error
