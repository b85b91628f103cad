"""Register planar points that each have several candidate matches."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from orthofuse import _core
from orthofuse._validation import Floats, convert_to_floats
from orthofuse.fusion.objectives import MaxMixture
from orthofuse.fusion.report import warn_of_work_limit
from orthofuse.fusion.result import Fusion, build_fusion, is_at_work_limit
from orthofuse.fusion.triangulation import drop_unscored_candidates

# The default scale_range extends by this factor beyond 1 and the ratio of the two spreads.
_SCALE_MARGIN = 10.0


class Registration(Fusion):
    """A `Fusion` whose `x` is a planar transform, and whose estimates are the source points.

    `x` is (x, y, angle) for a rigid transform, and (a, b, x, y) for a similarity with the matrix
    ``[[a, -b, x], [b, a, y]]``.
    """

    __slots__ = ()

    @property
    def matrix(self) -> Floats:
        """The (2, 3) matrix that maps a source point (x, y, 1) to its match, as in OpenCV."""
        if len(self.x) == 3:
            x, y, angle = self.x
            a, b = np.cos(angle), np.sin(angle)
        else:
            a, b, x, y = self.x
        return np.array([[a, -b, x], [b, a, y]])


def register(
    source: ArrayLike,
    candidates: ArrayLike,
    sigma: float = 1,
    transform: Literal["rigid", "similarity"] = "rigid",
    *,
    scores: ArrayLike | None = None,
    background: float | None = None,
    scale_range: tuple[float, float] | None = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
    gap: float | None = None,
    workers: int | None = None,
) -> Registration:
    """Find the transform that best maps each source point onto at most one of its candidates.

    This is `fuse` with `MaxMixture` and a model for each point.

    Parameters
    ----------
    source : array_like, shape (N, 2)
        A point that is NaN is ignored.
    candidates : array_like, shape (N, K, 2) or (N, 2)
        Where each point may land. NaN is padding.
    sigma : float, default 1
        The standard deviation of a true match on each axis, in the units of `candidates`. With the
        default `background`, an inlier is within 3.7 times this.
    transform : {"rigid", "similarity"}
        A rotation and a translation, or those and a uniform scale.
    scores : array_like, shape (N, K) or (N,), optional
        Each candidate's weight. One with a score of 0 is ignored.
    scale_range : (float, float), optional
        The scales that a similarity's search covers. The default extends tenfold beyond both 1 and
        the ratio of the candidates' spread to the source's. The lower limit keeps all points from
        collapsing onto a candidate that many share.
    background, time_limit, node_limit, gap, workers
        As for `MaxMixture` and `fuse`.

    Returns
    -------
    Registration
        Its `matrix` is NaN if the inliers are fewer than two or coincide within their noise, or if
        the best scale is not inside `scale_range`. A best transform exists even if all matches are
        false, so check the number of `inliers`.

    Raises
    ------
    ValueError, TypeError
        If an argument is invalid. In a message, an estimate is a source point.

    Warns
    -----
    WorkLimitWarning
        If the search stops at the default work limit.

    Examples
    --------
    >>> import orthofuse as of
    >>> source = [[0, 0], [100, 0], [0, 50]]
    >>> candidates = [[[10, 20], [70, 3]], [[-400, 9], [10, 120]], [[-40, 20], [300, 300]]]
    >>> fit = of.register(source, candidates)
    >>> fit.choice, fit.matrix.round(6) + 0
    (array([0, 1, 0]), array([[ 0., -1., 10.],
           [ 1.,  0., 20.]]))
    """
    points = convert_to_floats(source, "source")
    matches = convert_to_floats(candidates, "candidates")
    # OpenCV stores points as (N, 1, 2).
    if points.shape[1:] not in ((2,), (1, 2)):
        raise ValueError(f"source must have shape (N, 2), got {points.shape}")
    if matches.ndim not in (2, 3) or (len(matches), matches.shape[-1]) != (len(points), 2):
        raise ValueError(f"candidates must have shape ({len(points)}, K, 2), got {matches.shape}")
    weights = None if scores is None else convert_to_floats(scores, "scores")
    if weights is not None:
        matches = drop_unscored_candidates(matches, weights)
    if transform not in ("rigid", "similarity"):
        raise ValueError(f"transform must be 'rigid' or 'similarity', got {transform!r}")
    if transform == "rigid" and scale_range is not None:
        raise ValueError("scale_range applies only to transform='similarity'")
    if transform == "similarity" and scale_range is None:
        ratio = _compute_spread(matches) / _compute_spread(points)
        scale_range = min(ratio, 1) / _SCALE_MARGIN, max(ratio, 1) * _SCALE_MARGIN
    objective, limits = MaxMixture(sigma, background), (time_limit, node_limit, gap, workers)
    solution = _core.register(points, matches, weights, scale_range, objective, limits)
    result: Registration = build_fusion(solution, objective, result_type=Registration)
    if is_at_work_limit(result):
        warn_of_work_limit("the search")
    return result


def _compute_spread(points: Floats) -> float:
    """Return the median distance from the median point, or 1 if that is not positive."""
    points = points[np.isfinite(points).all(axis=-1)]
    if not len(points):
        return 1.0
    offsets = points - np.median(points, axis=0)
    return float(np.median(np.hypot(*offsets.T))) or 1.0
