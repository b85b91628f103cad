"""Triangulate points from several candidate pixels per camera."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._validation import convert_to_floats
from orthofuse.fusion.batch import fuse_batch
from orthofuse.fusion.batch_result import FusionBatch, is_lazy
from orthofuse.fusion.constraints import BoundsLike, PriorLike
from orthofuse.fusion.objectives import MaxMixture
from orthofuse.models import Camera


def triangulate(
    xy: ArrayLike,
    cameras: Iterable[Camera],
    scores: ArrayLike | None = None,
    sigma: ArrayLike = 2,
    *,
    background: float | None = None,
    prior: PriorLike = None,
    bounds: BoundsLike = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
    gap: float | None = None,
    workers: int | None = None,
) -> FusionBatch:
    """Find, for each point, the 3-D position that best explains at most one pixel per camera.

    This is `fuse_batch` with `MaxMixture` and a camera model for each source, so a Dask array gives
    a lazy result.

    Parameters
    ----------
    xy : array_like, shape (points, cameras, K, 2) or (points, cameras, 2)
        The candidate pixels, with their distortion. NaN is padding.
    cameras : iterable of orthofuse.models.Camera
    scores : array_like, shape (points, cameras, K) or (points, cameras), optional
        Each candidate's weight. One with a score of 0 is ignored.
    sigma : float or array_like, shape (cameras,), default 2
        The standard deviation of a true candidate on each axis, in pixels. With the default
        `background`, an inlier is within 3.7 times this.
    background, prior, bounds, time_limit, node_limit, gap, workers
        As for `MaxMixture` and `fuse`. They apply to each point.

    Returns
    -------
    FusionBatch
        `x` is (points, 3), `cov` is (points, 3, 3) and `choice` is (points, cameras). `x` is NaN
        where fewer than two cameras agree, or where their rays are parallel within the noise.

    Raises
    ------
    ValueError, TypeError
        If an argument is invalid. In a message, a frame is a point and an estimate is a camera.

    Examples
    --------
    >>> import orthofuse as of
    >>> matrix = [[500, 0, 0], [0, 500, 0], [0, 0, 1]]
    >>> cameras = [of.models.Camera(matrix, [0, 0, 0], [shift, 0, 0]) for shift in (0, -1)]
    >>> points = of.triangulate([[[[100, 50], [7, -80]], [[60, 200], [-25, 50]]]], cameras)
    >>> points.x.round(6), points.choice
    (array([[0.8, 0.4, 4. ]]), array([[0, 1]]))
    """
    cameras = list(cameras)
    for index, camera in enumerate(cameras):
        if not isinstance(camera, Camera):
            raise TypeError(f"camera {index} must be a models.Camera, got {type(camera).__name__}")
    pixels = _convert_unless_lazy(xy, "xy")
    if pixels.ndim not in (3, 4) or (pixels.shape[1], pixels.shape[-1]) != (len(cameras), 2):
        raise ValueError(
            f"xy must have shape (points, {len(cameras)}, K, 2) for {len(cameras)} cameras, "
            f"got {pixels.shape}"
        )
    weights = None if scores is None else _convert_unless_lazy(scores, "scores")
    if weights is not None:
        pixels = drop_unscored_candidates(pixels, weights)
    if pixels.ndim == 3:
        pixels, weights = pixels[:, :, None], None if weights is None else weights[:, :, None]
    return fuse_batch(
        pixels,
        MaxMixture(background=background),
        weights=weights,
        models=cameras,
        sigma=sigma,
        prior=prior,
        bounds=bounds,
        time_limit=time_limit,
        node_limit=node_limit,
        gap=gap,
        workers=workers,
    )


def _convert_unless_lazy(value: ArrayLike, parameter: str) -> Any:
    return getattr(value, "data", value) if is_lazy(value) else convert_to_floats(value, parameter)


def drop_unscored_candidates(points: Any, scores: Any) -> Any:
    """Return `points` with NaN where the score is 0, which detectors give to a missing point."""
    if scores.shape != points.shape[:-1]:
        raise ValueError(f"scores must have shape {points.shape[:-1]}, got {scores.shape}")
    is_dropped = scores == 0
    if is_lazy(is_dropped) or is_dropped.any():
        return np.where(is_dropped[..., None], np.nan, points)
    return points
