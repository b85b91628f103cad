"""Convert arrays that have an item for each step or reading. Errors name the step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse._validation import Integers, convert_to_floats, convert_to_integers
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import convert_to_square_matrix, symmetrise_matrix


def check_items(
    is_valid: NDArray[np.bool_],
    values: NDArray[Any],
    name: str,
    rule: str,
    steps: Integers | None = None,
) -> None:
    """Raise for the first item of `values` with an invalid entry. `steps` has each item's step."""
    if is_valid.all():
        return
    index = int(np.argwhere(~is_valid)[0, 0])
    location = f" at step {index if steps is None else steps[index]}" if len(values) > 1 else ""
    raise ValueError(f"{name} must be {rule}, got {values[index].tolist()}{location}")


def convert_to_items(value: ArrayLike, name: str, steps: ArrayLike | None = None) -> Array:
    """Return a float64 copy. If its items differ in shape, the error names the first such."""
    try:
        return convert_to_floats(value, name).copy()
    except ValueError:
        items: Any = value if isinstance(value, list | tuple) else []
        steps = steps if items else None
        for step, item in zip(convert_to_steps(steps, len(items)), items, strict=True):
            shape = convert_to_floats(item, f"{name} at step {step}").shape
            if shape != (expected := np.shape(items[0])):
                raise ValueError(
                    f"{name} must have shape {expected} at every step, got {shape} at step "
                    f"{step}: pad with NaN"
                ) from None
        raise


def convert_to_rows(value: ArrayLike, name: str, count: int, width: int) -> Array:
    """Return `count` rows of `width` values, from one value, one row or all rows."""
    array = convert_to_items(value, name)
    if width == 1 and array.shape == (count,):
        array = array[:, None]
    if array.shape not in ((), (width,), (count, width)):
        raise ValueError(
            f"{name} must have shape ({count}, {width}), ({width},) or (), got {array.shape}"
        )
    return np.broadcast_to(array, (count, width)).copy()


def convert_to_matrices(
    array: Array, name: str, shape: tuple[int, int], convert_one: Callable[[Array], Array]
) -> Array:
    """Return a stack of matrices of this `shape`: those of a 3-D `array`, or else a single one."""
    if array.ndim < 3:
        return np.ascontiguousarray(convert_one(array))[None]
    if array.shape[1:] != shape:
        raise ValueError(f"{name} must have shape {shape} at every step, got {array.shape[1:]}")
    return array


def convert_to_square_matrices(array: Array, name: str, size: int) -> Array:
    """Return a stack of square matrices. A single one may be a diagonal or a number."""
    return convert_to_matrices(
        array, name, (size, size), lambda one: convert_to_square_matrix(one, name, size)
    )


def symmetrise_matrices(matrices: Array, name: str, steps: Integers | None = None) -> Array:
    """Return a stack of symmetric matrices, or raise if an asymmetry exceeds rounding error."""
    transposed = matrices.transpose(0, 2, 1)
    sigmas = np.sqrt(np.abs(matrices.diagonal(0, 1, 2)))
    is_suspect = np.abs(matrices - transposed) > 1e-5 * sigmas[:, :, None] * sigmas[:, None, :]
    for index in np.flatnonzero(is_suspect.any(axis=(1, 2))):
        step = index if steps is None else steps[index]
        symmetrise_matrix(matrices[index], f"{name} at step {step}" if len(matrices) > 1 else name)
    return np.ascontiguousarray((matrices + transposed) / 2)


def convert_to_steps(steps: ArrayLike | None, count: int) -> Integers:
    """Return the step of each of `count` readings. The default is one reading for each step."""
    if steps is None:
        return np.arange(count)
    indices = convert_to_integers(steps, "steps").copy()
    if indices.shape != (count,):
        raise ValueError(f"steps must have shape ({count},), one per reading, got {indices.shape}")
    if (is_descent := np.diff(indices, prepend=0) < 0).any():
        index = is_descent.argmax()
        raise ValueError(
            f"steps must ascend from 0, got step {indices[index]} for reading {index}"
            + (f" after step {indices[index - 1]}" if index else "")
        )
    return indices
