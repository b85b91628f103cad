"""Match the labelled arguments of cues (pandas, Arrow and xarray data) by label."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from orthofuse._labels import get_axes
from orthofuse.cues._linalg import Indices

type Labels = tuple[Hashable, ...]

# The axes of a labelled argument that `align_arguments` reads.
ALL_AXES, ROWS, COLUMNS = slice(None), slice(1), slice(-1, None)

_UNLABELLED_TYPES = (np.ndarray, float, int, list, type(None))


def align_arguments(
    size: int, *arguments: tuple[str, Any, slice], state_labels: Labels | None = None
) -> tuple[Labels | None, list[Any]]:
    """Put the axes that index the same `size` items in the order of the first labelled one.

    Each argument is a name, an array-like and the axes of it to read. Return the labels, if any,
    and the array-likes. An axis with unrelated labels keeps its order.
    """
    values = [value for _, value, _ in arguments]
    axes = [
        (index, axis_index, tuple(axis.labels))
        for index, (_, value, selection) in enumerate(arguments)
        if not isinstance(value, _UNLABELLED_TYPES)
        for axis_index, axis in list(enumerate(get_axes(value)))[selection]
        if axis.labels is not None and len(axis.labels) == size
    ]
    references = [("the state", state_labels)] if state_labels and len(state_labels) == size else []
    if not axes:
        return (state_labels if references else None), values
    for index, axis_index, axis_labels in axes:
        name, labels = arguments[index][0], axis_labels
        for reference_name, reference in references:
            if (positions := find_label_indices(reference, labels)) is not None:
                values[index] = _take_entries(values[index], axis_index, labels, positions)
                labels = reference
            check_label_order(labels, name, reference, reference_name)
        references.append((name, labels))
    # A default index carries no names, so any other takes precedence.
    return min((labels for _, labels in references), key=_is_default_index), values


def align_to_state(value: Any, name: str, size: int, labels: Labels | None) -> Any:
    """Return `value` with all its axes in the order of the state's `labels`."""
    return align_arguments(size, (name, value, ALL_AXES), state_labels=labels)[1][0]


def find_label_indices(labels: Labels, reference: Labels) -> Indices | None:
    """Return the index in `reference` of each label, or None unless each has its own."""
    indices = {label: index for index, label in enumerate(reference)}
    if len(indices) < len(reference) or len(indices.keys() & labels) < len(labels):
        return None
    return np.array([indices[label] for label in labels], np.intp)


def find_state_dims(labels: Labels | None, state_labels: Labels | None) -> Indices | None:
    """Return the coordinates that a cue's labels name, or None if it is read by position."""
    if not labels or not state_labels or labels == state_labels or _is_default_index(labels):
        return None
    return find_label_indices(labels, state_labels)


def check_label_order(
    labels: Labels, name: str, reference: Labels, reference_name: str, dims: Indices | None = None
) -> None:
    """Raise if a label is paired with one item of ``reference[dims]`` but names another item."""
    if dims is not None and _is_default_index(labels):
        return
    reference_set = set(reference)
    expected_labels = reference if dims is None else [reference[index] for index in dims]
    for label, expected in zip(labels, expected_labels, strict=True):
        if label not in {expected} and label in reference_set:
            raise ValueError(
                f"the labels of {name} must be in the order of those of {reference_name}, got "
                f"{label!r} instead of {expected!r}: reindex it, or pass an array"
            )


def _take_entries(value: Any, axis_index: int, labels: Labels, positions: Indices) -> Any:
    if not hasattr(value, "ndim"):  # An Arrow or Polars table.
        return value.select([labels[position] for position in positions])
    return getattr(value, "iloc", value)[(*[slice(None)] * axis_index, positions)]


def _is_default_index(labels: Labels) -> bool:
    return labels == tuple(range(len(labels)))
