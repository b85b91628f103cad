"""Fuse frames whose numbers of estimates and modes vary, without padding."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._labels import align_axes, get_axes
from orthofuse._validation import convert_to_booleans, convert_to_floats, convert_to_integers
from orthofuse.fusion.batch_result import FusionBatch, warn_of_stopped_frames
from orthofuse.fusion.batch_solver import (
    BatchSolver,
    create_templates,
    list_models,
    list_source_dims,
)
from orthofuse.fusion.constraints import BoundsLike, PriorLike
from orthofuse.fusion.objectives import ObjectiveLike
from orthofuse.fusion.single import PerCoordinate
from orthofuse.models import Model


def fuse_ragged(
    modes: ArrayLike,
    objective: ObjectiveLike,
    row_offsets: ArrayLike,
    frame_offsets: ArrayLike,
    dims: Sequence[Sequence[int] | Sequence[str]] | None = None,
    weights: ArrayLike | None = None,
    *,
    source_indices: ArrayLike | None = None,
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
    """Fuse each frame of a flat array of modes as `fuse` would, in parallel.

    Parameters
    ----------
    modes : array_like, shape (rows, h)
        The modes of all estimates of all frames, in order.
    objective
        As for `fuse`. A frame with fewer estimates than a quorum has no agreement.
    row_offsets : array_like of int, shape (estimates + 1,)
        Estimate i has the rows ``row_offsets[i]:row_offsets[i + 1]``.
    frame_offsets : array_like of int, shape (frames + 1,)
        Frame i has the estimates ``frame_offsets[i]:frame_offsets[i + 1]``.
    dims : one sequence of int or of str per source, optional
        As for `fuse_batch`. By default, every estimate observes all h columns.
    weights, log_weights : array_like, shape (rows,), optional
        One or the other, as for `Estimate`.
    source_indices : array_like of int, shape (estimates,), optional
        Each estimate's index into `dims`. The default is its index within its frame.
    required : bool or array_like of bool, shape (estimates,), optional
        The estimates that must be inliers.
    initial_choice : array_like of int, shape (estimates,), optional
        As for `fuse`. Rows are counted from the estimate's first row.
    models, sigma, cov
        As for `fuse_batch`.
    prior, bounds, scale, period, dimension_count, time_limit, node_limit, gap, workers
        As for `fuse`. Limits apply to each frame, which has its own `status`.

    Returns
    -------
    FusionBatch
        Its `choice` and `inliers` have shape (estimates,).

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for `fuse_batch`.

    Warns
    -----
    WorkLimitWarning
        Once, if any frame stops at the default work limit.

    Examples
    --------
    >>> import orthofuse as of
    >>> modes = [[0.0], [9.0], [8.0], [5.0]]
    >>> of.fuse_ragged(modes, "max", row_offsets=[0, 2, 3, 4], frame_offsets=[0, 2, 3]).x
    array([[8.5],
           [5. ]])
    """
    values = convert_to_floats(modes, "modes")
    if values.ndim != 2 or values.shape[1] == 0:
        raise ValueError(f"modes must have shape (rows, h) with h above 0, got {values.shape}")
    row_axis = get_axes(modes)[:1]
    row_offsets = convert_to_integers(row_offsets, "row_offsets")
    estimate_count = max(row_offsets.size - 1, 0)
    if dims is None and models is None:
        if source_indices is not None:
            raise ValueError("source_indices are indices into dims, but dims is None")
        source_indices = np.zeros(estimate_count, np.int64)
    if required is not None and (required := convert_to_booleans(required, "required")).ndim == 0:
        required = np.full(estimate_count, required)
    arrays = {
        "modes": values,
        "row_offsets": row_offsets,
        "frame_offsets": convert_to_integers(frame_offsets, "frame_offsets"),
        "source_indices": source_indices,
        "weights": align_axes(weights, row_axis, "weights"),
        "log_weights": align_axes(log_weights, row_axis, "log_weights"),
        "required": required,
        "initial_choice": initial_choice,
    }
    table = modes if row_axis else values
    coordinates, limits = (scale, period, dimension_count), (time_limit, node_limit, gap, workers)
    model_list = None if models is None else list_models(models)
    source_dims = list_source_dims(dims, table, 1 if model_list is None else len(model_list))
    templates = create_templates(source_dims, dims is not None, model_list, sigma, cov)
    solver = BatchSolver.from_arguments(
        table, objective, source_dims, coordinates, limits, templates, prior, bounds
    )
    batch = solver.solve_frames(arrays)
    warn_of_stopped_frames(batch)
    return batch
