"""Candidates from a network's score maps: local maxima, with sub-cell positions."""

import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._numeric.arrays import Floats, Indices
from orthofuse.keypoints.detections import Detections


def from_heatmaps(
    heatmaps: Iterable[ArrayLike],
    joints: Sequence[str],
    *,
    stride: float = 1.0,
    offsets: Iterable[ArrayLike] | None = None,
    origin: float | None = None,
    radius: int = 2,
    max_peaks: int = 20,
    min_score: float = 0.01,
) -> Detections:
    """Find each joint's peaks in score maps.

    Parameters
    ----------
    heatmaps : array of shape (height, width, joints), or an iterable of them
        One frame, or many. Frames are read one at a time, so a generator needs constant memory.
    joints : sequence of str
    stride : float
        Pixels per cell.
    offsets : like `heatmaps`, with shape (height, width, joints, 2), optional
        Each cell's (x, y) correction in pixels: the `locref` of DeepLabCut's `extract_cnn_output`.
        The last two axes may be flattened. By default, a Gaussian is fitted to each peak.
    origin : float, optional
        The pixel coordinate of cell 0. By default ``stride / 2``, as in DeepLabCut.
    radius : int
        A peak suppresses the lower cells within this many of it, in x and in y.
    max_peaks : int
        The maximum number of peaks per joint and frame.
    min_score : float
        Lower peaks are dropped.

    Returns
    -------
    Detections
        In descending order of score.

    Raises
    ------
    ValueError
        If a frame has the wrong shape or non-finite scores, or an option is out of range.
    """
    # Imported here because it loads SciPy, which would double the command's start-up time.
    from orthofuse._numeric.peaks import find_local_maxima, merge_plateaus, select_highest_peaks

    if not 0 < stride < np.inf:
        raise ValueError(f"stride must be finite and positive, got {stride}")
    for name, count in (("radius", radius), ("max_peaks", max_peaks)):
        if operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")
    origin = stride / 2 if origin is None else origin
    min_score = max(min_score, float(np.finfo(np.float32).smallest_subnormal))
    if getattr(heatmaps, "ndim", 4) <= 3:
        heatmaps = [np.asarray(heatmaps)]
        if offsets is not None and getattr(offsets, "shape", ())[:2] == np.shape(heatmaps)[1:3]:
            offsets = [np.asarray(offsets)]
    offset_frames = None if offsets is None else _iter_offset_frames(offsets)

    candidates = []
    for frame, heatmap in enumerate(heatmaps):
        scores = _check_heatmap(heatmap, len(joints), frame)
        peaks = find_local_maxima(scores, min_score, radius=radius, include_border=True)
        peaks, plateau_offsets = merge_plateaus(peaks, scores.shape)
        order = select_highest_peaks(peaks[0], scores[peaks], max_peaks)
        joint, row, column = cells = np.array(peaks)[:, order]
        xy = np.column_stack([column, row]) * stride + origin
        if offset_frames is None:
            shift = plateau_offsets[order]
            xy = xy + stride * np.where(shift != 0, shift, _fit_gaussian_offsets(scores, cells))
        else:
            xy = xy + _read_offsets(offset_frames, np.shape(heatmap), frame)[row, column, joint]
        rows = np.column_stack([xy, scores[*cells]])
        candidates.append((np.full(len(joint), frame), joint, rows))
    if not candidates:
        raise ValueError("heatmaps must have at least one frame, got 0")
    if offset_frames is not None and next(offset_frames, None) is not None:
        raise ValueError(f"offsets has more frames than the {len(candidates)} of heatmaps")
    frames, joint, rows = map(np.concatenate, zip(*candidates, strict=True))
    return Detections.from_rows(frames, joint, rows, joints, np.arange(len(candidates)))


def _check_heatmap(heatmap: ArrayLike, joint_count: int, frame: int) -> Floats:
    """Return one frame's scores with shape (joints, height, width)."""
    scores = np.asarray(heatmap, np.float32)
    if scores.ndim != 3 or scores.shape[2] != joint_count or not scores.size:
        raise ValueError(
            f"frame {frame}: heatmaps must have shape (height, width, {joint_count}), "
            f"with the joints last, got {scores.shape}"
        )
    if not np.isfinite(scores).all():
        raise ValueError(f"frame {frame}: heatmaps must be finite, got NaN or infinity")
    return np.moveaxis(scores, 2, 0)


def _iter_offset_frames(offsets: Iterable[ArrayLike]) -> Iterator[Floats]:
    frames = [np.asarray(offsets)] if getattr(offsets, "ndim", 4) <= 3 else offsets
    return (np.asarray(frame, np.float32) for frame in frames)


def _read_offsets(offset_frames: Iterator[Floats], shape: tuple[int, ...], frame: int) -> Floats:
    """Return the next frame's offsets with shape (height, width, joints, 2)."""
    paired_shape, flat_shape = (*shape, 2), (*shape[:2], 2 * shape[2])
    offsets = next(offset_frames, np.empty(0))
    if offsets.shape not in (paired_shape, flat_shape):
        raise ValueError(
            f"frame {frame}: offsets must have shape {paired_shape} or {flat_shape}, "
            f"got {offsets.shape}"
        )
    return offsets.reshape(paired_shape)


def _fit_gaussian_offsets(scores: Floats, cells: Indices) -> Floats:
    """Return the (x, y) offsets in cells of Gaussians through (3, n) `cells` and neighbours."""
    from orthofuse._numeric.peaks import fit_peak_1d

    offsets = np.zeros((cells.shape[1], 2))
    for coordinate, axis in enumerate((2, 1)):
        is_interior = (cells[axis] > 0) & (cells[axis] < scores.shape[axis] - 1)
        step = np.eye(3, dtype=np.intp)[axis, :, None]
        samples = [scores[*(cells[:, is_interior] + side * step)] for side in (-1, 0, 1)]
        offsets[is_interior, coordinate] = fit_peak_1d(np.array(samples), logarithmic=True)
    return offsets
