"""The settings that all frames of a batch share, and the call into the core."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from orthofuse import _core
from orthofuse._core import Estimate
from orthofuse._labels import Dims, find_columns, get_axes, get_coordinate_labels
from orthofuse._validation import Floats
from orthofuse.fusion.batch_result import FusionBatch
from orthofuse.fusion.constraints import BoundsLike, Constraints, PriorLike
from orthofuse.fusion.objectives import ObjectiveLike
from orthofuse.fusion.single import PerCoordinate
from orthofuse.models import Function, Model

# time_limit, node_limit, gap and workers
type Limits = tuple[float | None, int | None, float | None, int | None]


@dataclass(slots=True)
class BatchSolver:
    """The settings of a batch. The binding reads these attributes by name."""

    objective: ObjectiveLike
    dims: Dims
    scale: Floats | None
    period: Floats | None
    # For each source, its coordinates as indices into dims, and their columns of modes.
    source_dims: list[list[int]]
    source_columns: list[list[int]]
    limits: Limits
    # For each source, an estimate with no modes that holds its model and noise.
    templates: list[Estimate] | None = None
    constraints: Constraints | None = None

    @classmethod
    def from_arguments(
        cls,
        modes: Any,
        objective: ObjectiveLike,
        source_dims: list[Any],
        coordinates: tuple[PerCoordinate, PerCoordinate, int | None],
        limits: Limits,
        templates: list[Estimate] | None,
        prior: PriorLike,
        bounds: BoundsLike,
    ) -> Self:
        """Match the caller's options to the coordinates, and the coordinates to columns."""
        constraints, (scale, period, dimension_count) = None, coordinates
        if prior is not None or bounds is not None:
            dims = _core.resolve_sources(source_dims, (None, None, dimension_count)).dims
            constraints = Constraints.from_arguments(dims, prior, bounds)
            coordinates = scale, period, dimension_count or constraints.count_coordinates()
        resolved = _core.resolve_sources(source_dims, coordinates)
        dims, indices, labels = resolved.dims, resolved.indices, _get_column_labels(modes)
        columns = [
            list(range(templates[position].modes.shape[1]))
            if templates and templates[position].model
            else (labels and find_columns(labels, tuple[Any, ...](dims[index] for index in source)))
            or list(range(len(source)))
            for position, source in enumerate(indices)
        ]
        units = resolved.scale, resolved.period
        return cls(objective, dims, *units, indices, columns, limits, templates, constraints)

    def solve_frames(self, arrays: dict[str, Any], first_frame: int = 0) -> FusionBatch:
        """Solve consecutive frames, and emit no warning. Errors number them from `first_frame`.

        `arrays` holds the array arguments of `fuse_batch` or of `fuse_ragged` by name. The binding
        converts them.
        """
        fields = _core.fuse_batch(self, arrays, first_frame)
        fields["message"] = np.array(fields.pop("messages"), object)[fields["message"]]
        if "frame_offsets" in arrays:
            fields["frame_offsets"] = np.array(arrays["frame_offsets"], np.int64)
        return FusionBatch(
            dims=self.dims, objective=self.objective, _constraints=self.constraints, **fields
        )


def list_source_dims(dims: Iterable[Any] | None, modes: Any, source_count: int) -> list[Any]:
    """Return `dims` as a list. By default, `source_count` sources observe every column."""
    if dims is None:
        return [_get_column_labels(modes) or range(modes.shape[-1])] * source_count
    try:
        return list(dims)
    except TypeError:
        raise TypeError(
            f"dims must hold one list of coordinates per source, got {dims!r}"
        ) from None


def list_models(models: Iterable[Model | None]) -> list[Model | None]:
    if not np.iterable(models):
        raise TypeError(f"models must hold one model or None per source, got {models!r}")
    return list(models)


def create_templates(
    source_dims: list[Any],
    has_dims: bool,
    models: Iterable[Model | None] | None,
    sigma: Any,
    cov: Any,
) -> list[Estimate] | None:
    """Return an estimate with no modes for each source, if any has a model or noise.

    Unless the caller `has_dims`, each model's default replaces its entry of `source_dims`.
    """
    if models is None and sigma is None and cov is None:
        return None
    count = len(source_dims)
    is_shared_cov = not np.iterable(cov) or any(np.ndim(row) == 1 for row in cov)
    arguments = {
        "models": [None] * count if models is None else list_models(models),
        "sigma": list(sigma) if np.iterable(sigma) else [sigma] * count,
        "cov": [cov] * count if is_shared_cov else list(cov),
    }
    for parameter, values in arguments.items():
        if len(values) != count:
            raise ValueError(f"{parameter} has {len(values)} entries for {count} sources")
    templates = []
    for index, (model, source_sigma, source_cov) in enumerate(
        zip(*arguments.values(), strict=True)
    ):
        if isinstance(model, Function):
            raise ValueError(f"source {index}: only a Filter takes a models.Function")
        dims = source_dims[index] if has_dims or model is None else None
        name = getattr(model, "name", None) or str(index)
        templates.append(
            Estimate([], dims, name=name, model=model, sigma=source_sigma, cov=source_cov)
        )
        source_dims[index] = templates[-1].dims
    return templates


def _get_column_labels(modes: Any) -> list[Any] | None:
    return get_coordinate_labels(axes[-1]) if (axes := get_axes(modes)) else None
