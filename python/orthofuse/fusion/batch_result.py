"""The results of many frames, as arrays."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import pairwise, starmap
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from orthofuse._labels import Dims
from orthofuse._validation import Floats, Integers
from orthofuse.fusion.constraints import Constraints
from orthofuse.fusion.objectives import ObjectiveLike
from orthofuse.fusion.report import (
    BatchReport,
    count_work_limit_stops,
    decode_batch_report,
    warn_of_work_limit,
)
from orthofuse.fusion.result import STATUS_BY_VALUE, Fusion, Status, get_fit_rows

# The fields that all frames share, in the order of Fusion.
_SHARED_FIELDS = ("dims", "scale", "period", "gap", "objective", "_constraints")
# The fields that have one entry per estimate in a ragged batch.
_ESTIMATE_FIELDS = ("choice", "inliers")


@dataclass(slots=True, eq=False, repr=False)
class FusionBatch:
    """The fields of `Fusion`, stacked along a first axis of frames.

    ``batch[i]`` is one frame's `Fusion`, and ``batch[i:j]`` is a shorter batch. If the input was a
    Dask array, the stacked fields are Dask arrays until `compute` is called.

    Attributes
    ----------
    x, centroid, support : (frames, d) arrays
    box : (frames, 2, d) array
    choice, inliers : (frames, sources) arrays
        From `fuse_ragged`, the shape is (estimates,).
    radius, value, bound, nodes, optimal, status, message : (frames,) arrays
    report : BatchReport
    dims, scale, period, gap, objective
        Shared by all frames.
    frame_offsets : (frames + 1,) array or None
        From `fuse_ragged`, frame i has ``choice[frame_offsets[i]:frame_offsets[i + 1]]``.
    """

    x: Floats
    centroid: Floats
    choice: Integers
    inliers: NDArray[np.bool_]
    box: Floats
    radius: Floats
    support: Integers
    value: Floats
    bound: Floats
    nodes: Integers
    optimal: NDArray[np.bool_]
    status: NDArray[np.str_]
    message: NDArray[np.object_]
    _report_record: NDArray[np.uint8]
    _fit: Floats
    dims: Dims
    scale: Floats | None
    period: Floats | None
    gap: float
    objective: ObjectiveLike
    _constraints: Constraints | None
    frame_offsets: Integers | None = None

    @property
    def report(self) -> BatchReport:
        """Each frame's termination, method and cost. Reading it solves a lazy batch."""
        return decode_batch_report(self.compute()._report_record)

    @property
    def cov(self) -> Floats:
        """Under `MaxMixture`, the (frames, d, d) covariances of `x`."""
        return get_fit_rows(self._fit, self.objective)[:, 1:]

    def compute(self, **options: Any) -> Self:
        """Return the batch in memory, with each lazy frame solved once.

        Parameters
        ----------
        **options
            Passed to `dask.compute`.

        Raises
        ------
        ValueError
            If a frame's data is invalid. The message names the frame and the estimate.

        Warns
        -----
        WorkLimitWarning
            Once, if any frame stops at the default work limit.
        """
        if not is_lazy(self.x):
            return self
        from dask.base import compute

        (arrays,) = compute(get_stacked_arrays(self), **options)  # type: ignore[no-untyped-call]
        batch = replace(self, **arrays)
        warn_of_stopped_frames(batch)
        return batch

    def __len__(self) -> int:
        return len(self.x)

    @overload
    def __getitem__(self, frames: int) -> Fusion: ...
    @overload
    def __getitem__(self, frames: slice) -> Self: ...
    def __getitem__(self, frames: int | slice) -> Fusion | Self:
        if not isinstance(frames, slice):
            frame = range(len(self))[operator.index(frames)]
            return next(iter(self[frame : frame + 1]))
        arrays = {name: array[frames] for name, array in get_stacked_arrays(self).items()}
        if self.frame_offsets is not None:
            starts = self.frame_offsets[:-1][frames]
            counts = self.frame_offsets[1:][frames] - starts
            offsets = arrays["frame_offsets"] = np.cumulative_sum(counts, include_initial=True)
            estimates = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)
            arrays |= {name: getattr(self, name)[estimates] for name in _ESTIMATE_FIELDS}
        return replace(self, **arrays)

    def __iter__(self) -> Iterator[Fusion]:
        arrays = get_stacked_arrays(self.compute())
        # Rows are copied, so that one frame does not keep the whole batch in memory.
        columns: dict[str, Any] = {
            name: map(np.ndarray.copy, array) if array.ndim > 1 else array.tolist()
            for name, array in arrays.items()
        }
        columns["status"] = map(STATUS_BY_VALUE.get, columns["status"])
        columns["_report_record"] = map(np.ndarray.tobytes, arrays["_report_record"])
        if self.frame_offsets is not None:
            spans = list(starmap(slice, pairwise(self.frame_offsets.tolist())))
            for name in _ESTIMATE_FIELDS:
                columns[name] = map(np.ndarray.copy, map(arrays[name].__getitem__, spans))
        shared = tuple(getattr(self, name) for name in _SHARED_FIELDS)
        for values in zip(*columns.values(), strict=True):
            yield Fusion(*values, *shared)

    def __repr__(self) -> str:
        summary = "not yet computed"
        if not is_lazy(self.x):
            summary = ", ".join(f"{np.sum(self.status == status)} {status}" for status in Status)
        return f"<FusionBatch({self.objective!r}) of {len(self)} frames: {summary}>"


_STACKED_FIELDS = [f.name for f in fields(Fusion) if f.name not in {*_SHARED_FIELDS, "rank"}]


def get_stacked_arrays(batch: FusionBatch) -> dict[str, Any]:
    """Return the fields of `batch` that vary by frame, in the order of `Fusion`."""
    return {name: getattr(batch, name) for name in _STACKED_FIELDS}


def is_lazy(array: object) -> bool:
    """Return whether `array` is a Dask collection."""
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def warn_of_stopped_frames(batch: FusionBatch) -> None:
    """Emit one `WorkLimitWarning` if the default work limit stopped any frame of `batch`."""
    if np.count_nonzero(batch.optimal) == len(batch):
        return  # Decoding the reports would be a large part of a small batch's time.
    if count := count_work_limit_stops(batch._report_record):
        warn_of_work_limit(f"{count} of {len(batch)} frames")
