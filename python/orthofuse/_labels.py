"""Match pandas, Arrow and xarray data by label, without importing those libraries."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofuse._validation import convert_to_floats

type Dims = tuple[int, ...] | tuple[str, ...]


class Axis(NamedTuple):
    """An axis of an array: its xarray dimension name and its labels, each None if it has none."""

    name: Hashable = None
    labels: Any = None


class SelectedColumns(NamedTuple):
    """The columns of a table in the order of `dims`, and the axis of its rows."""

    values: Any
    dims: Sequence[Any] | None
    row_axis: Axis

    def align_rows(self, value: Any, parameter: str) -> Any:
        """Return `value`, which has one entry per row, in the order of the rows."""
        return align_axes(value, [self.row_axis], parameter)


def get_axes(value: Any) -> list[Axis]:
    """Return the axes of a labelled array or table, or an empty list for any other value."""
    if hasattr(value, "indexes") and hasattr(value, "ndim"):  # xarray
        return [Axis(name, value.indexes.get(name)) for name in value.dims]
    if hasattr(value, "iloc"):  # pandas
        return [Axis(labels=labels) for labels in value.axes]
    # Arrow tables have column_names. Other data frames, such as those of Polars, have columns.
    labels = getattr(value, "column_names", None) or getattr(value, "columns", None)
    return [] if labels is None else [Axis(), Axis(labels=labels)]


def get_coordinate_labels(axis: Axis) -> list[Any] | None:
    """Return the labels of an axis of coordinates, or None for the default of 0, 1, ..."""
    labels = [] if axis.labels is None else list(axis.labels)
    return None if labels == list(range(len(labels))) else labels


def find_columns(
    labels: list[Any] | None, dims: Dims, parameter: str = "modes"
) -> list[int] | None:
    """Return the column of each of `dims`, or None if `labels` are not of the same kind.

    Raises ValueError if one of `dims` is not the label of exactly one column.
    """
    if not labels or not dims:
        return None
    kind = str if isinstance(dims[0], str) else int | np.integer
    if not any(isinstance(label, kind) for label in labels):
        return None
    counts, columns = Counter(labels), {label: column for column, label in enumerate(labels)}
    for dim in dims:
        if counts[dim] != 1:
            raise ValueError(
                f"dims has {dim!r}, but {counts[dim]} of the labels {labels} of {parameter} "
                f"match it; to read columns by position, pass np.asarray({parameter})"
            )
    return [columns[dim] for dim in dims]


def select_columns(modes: Any, dims: Dims | None) -> SelectedColumns:
    """Select the columns of `modes` by label. By default, `dims` are the labels of all columns."""
    axes = get_axes(modes)
    if len(axes) not in (1, 2):
        return SelectedColumns(modes, dims, Axis())
    labels = get_coordinate_labels(axes[-1])
    if len(axes) == 1:
        # A series is one mode if its labels name coordinates, and otherwise one coordinate.
        has_names = labels is not None and all(isinstance(label, str) for label in labels)
        if dims is None and not has_names:
            return SelectedColumns(modes, dims, axes[0])
        if dims is not None and len(dims) == 1 and not (has_names and dims[0] in axes[0].labels):
            return SelectedColumns(modes, dims, axes[0])
        modes, axes = np.asarray(modes)[None], [Axis(), *axes]
    elif _has_all_names(axes[0], dims) and not _has_all_names(axes[1], dims):
        modes, axes = modes.T, axes[::-1]
        labels = get_coordinate_labels(axes[1])

    if dims is None or (columns := find_columns(labels, dims)) is None:
        return SelectedColumns(modes, labels if dims is None else dims, axes[0])
    if hasattr(modes, "columns"):
        # Column by column, because the table's other columns may not be numeric.
        values = np.column_stack([convert_to_floats(modes[dim], "modes") for dim in dims])
    else:
        values = np.asarray(modes)[:, columns]
    return SelectedColumns(values, dims, axes[0])


def _has_all_names(axis: Axis, dims: Dims | None) -> bool:
    if not dims or axis.labels is None:
        return False
    return all(isinstance(dim, str) and dim in axis.labels for dim in dims)


def align_axes(value: Any, target_axes: Sequence[Axis], parameter: str) -> Any:
    """Reorder the axes and entries of `value` as in `target_axes`, where both have labels."""
    axes = get_axes(value)
    if not axes or len(axes) != len(target_axes):
        return value
    names = [axis.name for axis in target_axes]
    if None not in names and {axis.name for axis in axes} == set(names):
        value = value.transpose(*names)
    for index, (axis, target) in enumerate(zip(get_axes(value), target_axes, strict=True)):
        if axis.name != target.name and axis.name is not None and axis.name in names:
            raise ValueError(f"{parameter} must have the dimensions {names}, got {value.dims}")
        # Only a pandas Index, which xarray also uses, has the methods below.
        if not hasattr(axis.labels, "equals") or target.labels is None:
            continue
        if axis.labels.equals(target.labels):
            continue
        if not (axis.labels.is_unique and target.labels.is_unique):
            raise ValueError(f"{parameter} and modes have repeated labels, in different orders")
        positions = axis.labels.get_indexer(target.labels)
        if (positions < 0).any():
            label = target.labels[positions < 0].tolist()[0]
            raise ValueError(f"{parameter} has no entry for the label {label!r} of modes")
        value = getattr(value, "iloc", value)[(*[slice(None)] * index, positions)]
    return value


def convert_to_dict(value: Any, parameter: str) -> dict[Any, Any] | None:
    """Return a mapping, a labelled vector or a one-row table by label; None for other values."""
    axes = get_axes(value)
    if not axes:
        return dict(value.items()) if hasattr(value, "items") else None
    if axes[-1].labels is None:
        return None
    labels, values = list(axes[-1].labels), np.asarray(value)
    if values.size != len(labels):
        raise ValueError(f"{parameter} must have one row, got the shape {values.shape}")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"{parameter} has the label {repeated[0]!r} more than once")
    return dict(zip(labels, values.ravel().tolist(), strict=True))
