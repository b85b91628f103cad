"""The frames of a table of candidates, and their fusion."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from orthofuse._core import Estimate, resolve_sources
from orthofuse._numeric.arrays import Floats, Indices, iter_slices
from orthofuse.fusion.batch_solver import BatchSolver
from orthofuse.fusion.objectives import ObjectiveLike, check_quorum
from orthofuse.fusion.report import warn_of_work_limit
from orthofuse.fusion.result import Fusion, is_at_work_limit
from orthofuse.fusion.single import PerCoordinate

# Frames are solved in about _BATCH_COUNT batches, so that a progress bar advances. A batch of
# _MIN_BATCH_FRAMES frames uses all cores.
_BATCH_COUNT, _MIN_BATCH_FRAMES = 100, 32


class FusedFrame(NamedTuple):
    """A frame's label, its result, and the source of each entry of ``result.choice``."""

    frame: str
    result: Fusion
    sources: list[str]


class Signature(NamedTuple):
    """A source and the indices of the coordinates that it observes, which may vary by frame."""

    source: str
    dims: list[int]


@dataclass(frozen=True, eq=False, repr=False)
class Candidates:
    """The frames of a long-form table, as returned by `read_candidates`.

    ``candidates[i]`` is frame i as a list of `Estimate`.

    Attributes
    ----------
    frames : list of str
        The frame labels, in order of first occurrence; ``["0"]`` if there is no frame column. If
        there are several recordings, a label starts with that of its recording: ``"day1.mp4/7"``.
    frame_keys : dict of str to list of str
        The parts of those labels, by column: each recording column, and then ``"frame"``.
    sources : list of str
        The source names, in order of first occurrence.
    dims : tuple of str
        The coordinate names, in lower case.
    """

    frames: list[str]
    frame_keys: dict[str, list[str]]
    sources: list[str]
    dims: tuple[str, ...]
    # Shapes (rows, dims) and (rows,). Rows are sorted by frame and then by source.
    _values: Floats
    _weights: Floats | None
    # Estimate i has rows _row_offsets[i:i + 2]; frame i has estimates _estimate_offsets[i:i + 2].
    _row_offsets: Indices
    _estimate_offsets: Indices
    # The distinct signatures, and each estimate's index into them.
    _signatures: list[Signature]
    _signature_indices: Indices

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"<Candidates: {len(self)} frames of {len(self.sources)} sources in {self.dims}>"

    def __getitem__(self, index: int) -> list[Estimate]:
        frame = range(len(self))[index]
        estimates = []
        for estimate in range(*self._estimate_offsets[frame : frame + 2]):
            source, columns = self._signatures[self._signature_indices[estimate]]
            rows = slice(*self._row_offsets[estimate : estimate + 2])
            weights = None if self._weights is None else self._weights[rows]
            dims = [self.dims[column] for column in columns]
            estimates.append(Estimate(self._values[rows, columns], dims, weights, source))
        return estimates

    def fuse(
        self,
        objective: ObjectiveLike,
        *,
        scale: PerCoordinate = None,
        period: PerCoordinate = None,
        time_limit: float | None = None,
        node_limit: int | None = None,
        gap: float | None = None,
        workers: int | None = None,
    ) -> Iterator[FusedFrame]:
        """Fuse every frame, in parallel batches.

        Parameters
        ----------
        objective, scale, period, time_limit, node_limit, gap, workers
            As for `orthofuse.fuse`. Limits apply to each frame.

        Yields
        ------
        FusedFrame
            In the order of `frames`. Each result has all of `dims`, and a choice for each of its
            frame's estimates.

        Raises
        ------
        ValueError, TypeError
            If an option is invalid, or a quorum exceeds the number of sources.

        Warns
        -----
        WorkLimitWarning
            At the first frame that stops at the default work limit.
        """
        check_quorum(objective, len(self.sources))
        units = resolve_sources([self.dims], (scale, period, None))
        limits, has_warned = (time_limit, node_limit, gap, workers), False
        for frames in iter_slices(len(self), max(_MIN_BATCH_FRAMES, len(self) // _BATCH_COUNT)):
            arrays, signatures = self._slice_frames(frames)
            columns = [signature.dims for signature in signatures]
            solver = BatchSolver(
                objective, self.dims, units.scale, units.period, columns, columns, limits
            )
            batch = solver.solve_frames(arrays, frames.start)
            names = np.array([signature.source for signature in signatures], object)
            sources = names[arrays["source_indices"]].tolist()
            spans = pairwise(arrays["frame_offsets"].tolist())
            for label, result, (start, stop) in zip(self.frames[frames], batch, spans, strict=True):
                if not (has_warned or result.optimal) and (has_warned := is_at_work_limit(result)):
                    warn_of_work_limit(f"frame {label}, and possibly later frames,")
                yield FusedFrame(label, result, sources[start:stop])

    def _slice_frames(self, frames: slice) -> tuple[dict[str, Any], list[Signature]]:
        """Return the arrays of consecutive frames, and the signatures that they index."""
        frame_offsets = self._estimate_offsets[frames.start : frames.stop + 1]
        first, last = frame_offsets[[0, -1]]
        row_offsets = self._row_offsets[first : last + 1]
        rows = slice(*row_offsets[[0, -1]])
        used, source_indices = np.unique(self._signature_indices[first:last], return_inverse=True)
        arrays = {
            "modes": self._values[rows],
            "row_offsets": row_offsets - rows.start,
            "frame_offsets": frame_offsets - first,
            "source_indices": source_indices,
            "weights": None if self._weights is None else self._weights[rows],
        }
        return arrays, [self._signatures[index] for index in used]
