"""Fuse every frame of a padded array, on all cores or on a Dask cluster."""

import copy
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import MAX_VALUES
from orthofuse._labels import align_axes, get_axes
from orthofuse._validation import convert_to_booleans, convert_to_floats, convert_to_integers
from orthofuse.fusion.batch_result import (
    FusionBatch,
    get_stacked_arrays,
    is_lazy,
    warn_of_stopped_frames,
)
from orthofuse.fusion.batch_solver import BatchSolver, create_templates, list_source_dims
from orthofuse.fusion.constraints import BoundsLike, PriorLike
from orthofuse.fusion.objectives import ObjectiveLike, check_quorum
from orthofuse.fusion.single import PerCoordinate
from orthofuse.models import Model

# Input is converted in blocks of this many values (32 MB), so that it is never copied whole.
_BLOCK_VALUES = 1 << 22
# A block has at least this many frames, so that it uses all cores.
_MIN_BLOCK_FRAMES = 16
# For each array argument, its conversion, and how many of the axes (frames, sources, K, h) it has.
_ARRAY_FORMATS: dict[str, tuple[Any, int]] = {
    "modes": (convert_to_floats, 4),
    "weights": (convert_to_floats, 3),
    "log_weights": (convert_to_floats, 3),
    "required": (convert_to_booleans, 2),
    "initial_choice": (convert_to_integers, 2),
}


def fuse_batch(
    modes: ArrayLike,
    objective: ObjectiveLike,
    dims: Sequence[Sequence[int] | Sequence[str]] | None = None,
    weights: ArrayLike | None = None,
    *,
    log_weights: ArrayLike | None = None,
    required: ArrayLike | None = None,
    initial_choice: ArrayLike | None = None,
    models: Sequence[Model | None] | None = None,
    sigma: ArrayLike | None = None,
    cov: ArrayLike | None = None,
    prior: PriorLike = None,
    bounds: BoundsLike = None,
    scale: PerCoordinate = None,
    period: PerCoordinate = None,
    dimension_count: int | None = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
    gap: float | None = None,
    workers: int | None = None,
) -> FusionBatch:
    """Fuse each frame as `fuse` would, in parallel.

    If any array is a Dask array, the result is lazy. xarray arguments are matched to `modes` by
    dimension name and label, and the labels of its last axis to `dims`.

    Parameters
    ----------
    modes : array_like, shape (frames, sources, K, h)
        Rows that are all NaN pad a source to K modes.
    objective
        As for `fuse`.
    dims : one sequence of int or of str per source, optional
        The coordinates of a source's first columns; its other columns are ignored. The default
        is 0 to h - 1 for every source.
    weights, log_weights : array_like, shape (frames, sources, K), optional
        One or the other, as for `Estimate`. Their values on padding rows are ignored.
    required : bool or array_like of bool, shape (sources,) or (frames, sources), optional
        The sources that must be inliers. A frame in which one has no modes has no agreement.
    initial_choice : array_like of int, shape (frames, sources), optional
        As for `fuse`, in each frame.
    models : one Model or None per source, optional
        A source with a model has its modes in the first columns, and reads its `dims`.
    sigma, cov : one value for all sources, or a sequence with one per source, optional
        As for `Estimate`. The shared `sigma` is a number, and the shared `cov` is a matrix.
    prior, bounds, scale, period, dimension_count, time_limit, node_limit, gap, workers
        As for `fuse`. Limits apply to each frame, which has its own `status`. On Dask, `workers`
        is the number of threads of each task, and its default is 1.

    Returns
    -------
    FusionBatch

    Raises
    ------
    ValueError, TypeError
        If an argument is invalid. For invalid data, the message names the frame and the estimate.
    MemoryError
        If the result or the working memory cannot be allocated.

    Warns
    -----
    WorkLimitWarning
        Once, if any frame stops at the default work limit. A lazy batch warns in `compute`.
    """
    arrays = _check_arrays(
        modes,
        weights=weights,
        log_weights=log_weights,
        required=required,
        initial_choice=initial_choice,
    )
    source_count = arrays["modes"].shape[1]
    source_dims = list_source_dims(dims, arrays["modes"], source_count)
    if len(source_dims) != source_count:
        raise ValueError(
            f"dims has {len(source_dims)} lists for the {source_count} sources of modes"
        )
    check_quorum(objective, source_count)
    has_lazy_array = any(map(is_lazy, arrays.values()))
    limits = (time_limit, node_limit, gap, 1 if has_lazy_array and workers is None else workers)
    coordinates = (scale, period, dimension_count)
    templates = create_templates(source_dims, dims is not None, models, sigma, cov)
    solver = BatchSolver.from_arguments(
        modes, objective, source_dims, coordinates, limits, templates, prior, bounds
    )
    if has_lazy_array:
        return _solve_lazily(solver, arrays)
    batch = _solve_in_blocks(solver, arrays)
    warn_of_stopped_frames(batch)
    return batch


def _check_arrays(modes: ArrayLike, **others: ArrayLike | None) -> dict[str, Any]:
    """Return the arrays that were given, by parameter, aligned with `modes` but not converted."""
    arrays: dict[str, Any] = {"modes": modes} | {k: v for k, v in others.items() if v is not None}
    axes = get_axes(modes)
    for name, array in arrays.items():
        convert, axis_count = _ARRAY_FORMATS[name]
        # An array on disk or in another dtype is converted later, one block at a time.
        if not (hasattr(array, "shape") and hasattr(array, "ndim")):
            array = convert(array, name)
        if any(map(math.isnan, array.shape)):
            raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes()")
        if name == "modes":
            shape = _check_modes_shape(array.shape)
        elif name == "required" and array.shape in ((), shape[1:2]):
            array = convert(align_axes(array, axes[1:2], name), name)
            array = np.broadcast_to(array, shape[:2])
        else:
            array = align_axes(array, axes[:axis_count], name)
        if array.shape != shape[:axis_count]:
            raise ValueError(f"{name} must have shape {shape[:axis_count]}, got {array.shape}")
        arrays[name] = array
    return arrays


def _check_modes_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 4 or shape[1] == 0 or shape[3] == 0:
        raise ValueError(
            f"modes must have shape (frames, sources, K, h) with sources and h above 0, got {shape}"
        )
    if (value_count := math.prod(shape[1:])) > MAX_VALUES:
        raise ValueError(
            f"modes has {value_count} values per frame, over the limit of {MAX_VALUES}"
        )
    return shape


def _solve_no_frames(solver: BatchSolver, arrays: dict[str, Any]) -> FusionBatch:
    """Validate the options, and return each field with its shape and dtype."""
    empty = {name: np.empty((0, *array.shape[1:])) for name, array in arrays.items()}
    return solver.solve_frames(empty)


def _solve_in_blocks(solver: BatchSolver, arrays: dict[str, Any]) -> FusionBatch:
    frame_count, *frame_shape = arrays["modes"].shape
    block_length = max(_MIN_BLOCK_FRAMES, _BLOCK_VALUES // max(1, math.prod(frame_shape)))
    if frame_count <= block_length:
        return solver.solve_frames(arrays)
    # A result that cannot be allocated raises MemoryError before any frame is solved.
    empty = _solve_no_frames(solver, arrays)
    outputs: dict[str, Any] = {
        name: np.empty((frame_count, *array.shape[1:]), array.dtype)
        for name, array in get_stacked_arrays(empty).items()
    }
    for start in range(0, frame_count, block_length):
        frames = slice(start, start + block_length)
        block = solver.solve_frames({name: array[frames] for name, array in arrays.items()}, start)
        for name, array in get_stacked_arrays(block).items():
            outputs[name][frames] = array
    return replace(empty, **outputs)


def _solve_lazily(solver: BatchSolver, arrays: dict[str, Any]) -> FusionBatch:
    import dask.array

    da: Any = dask.array
    empty = _solve_no_frames(solver, arrays)
    # The caller may change an option, such as an array of shape (), before the tasks run.
    solver = copy.deepcopy(solver)
    frame_chunks = da.asarray(next(filter(is_lazy, arrays.values()))).chunks[0]
    arguments = [da.arange(sum(frame_chunks), chunks=(frame_chunks,)), "f"]
    for array in arrays.values():
        arguments += [
            da.asarray(array).rechunk((frame_chunks, *array.shape[1:])),
            "fskh"[: array.ndim],
        ]
    task = partial(_solve_chunk, solver, list(arrays))
    blocks = da.blockwise(task, "f", *arguments, concatenate=True, meta=np.empty(0, object))
    outputs = {
        name: blocks.map_blocks(
            operator.attrgetter(name),
            chunks=(frame_chunks, *array.shape[1:]),
            new_axis=list(range(1, array.ndim)),
            meta=array,
        )
        for name, array in get_stacked_arrays(empty).items()
    }
    return replace(empty, objective=solver.objective, **outputs)


def _solve_chunk(solver: BatchSolver, names: list[str], frames: Any, *chunks: Any) -> FusionBatch:
    first_frame = int(frames[0]) if len(frames) else 0
    return solver.solve_frames(dict(zip(names, chunks, strict=True)), first_frame)
