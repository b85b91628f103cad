"""The feature cue: each patch proposes correlation peaks, and fusion selects a consistent set."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from orthofuse._core import Estimate
from orthofuse._numeric.peaks import find_local_maxima, fit_peak_2d
from orthofuse.cues import Evidence
from orthofuse.fusion.objectives import Consensus
from orthofuse.fusion.single import fuse
from orthofuse.tracking.correlation import match_template
from orthofuse.tracking.face.geometry import ROLL, Array, Camera
from orthofuse.tracking.face.patches import PATCH_SIZE, Patches
from orthofuse.tracking.face.window import Window

# In window pixels: a prediction error of up to 0.19 face widths.
_SEARCH_RADIUS = 12
# In squared normalised contrast. It keeps a textureless patch from correlating with noise.
_VARIANCE_FLOOR = 1e-2
# A candidate's minimum correlation, and its maximum difference from the feature's best.
_MIN_SCORE, _SCORE_MARGIN = 0.5, 0.2
# Nats per unit of correlation. The weights only break ties between inlier sets of equal size.
_LOG_WEIGHT_SCALE = 10
# The deviation from a common shift, in window pixels, that rotation and expression can cause.
_CONSENSUS_TOLERANCE = 2.5
# Search nodes per fusion. It bounds the time on periodic textures, which have many equal peaks.
_NODE_LIMIT = 10_000
# Fewer features than this often agree by chance.
_MIN_INLIER_COUNT = 4
# The error of a perfect match, in window pixels: a patch is neither planar nor rigid.
_MODEL_ERROR_STD = 0.6
# The scale of the robust loss, in standard deviations.
_OUTLIER_SCALE = 2.0


@dataclass(frozen=True)
class Matches:
    """The k inlier features of one window.

    Attributes
    ----------
    feature_indices : (k,) array
    pixels : (k, 2) array
    whitening_matrices : (k, 2, 2) array
        The inverse Cholesky factors of the covariances of `pixels`.
    scores : (k,) array
        The peak correlations.
    """

    feature_indices: Array
    pixels: Array
    whitening_matrices: Array
    scores: Array


def match_features(patches: Patches, templates: Array, window: Window, state: Array) -> Matches:
    """Search around each feature's position at `state`, and keep the largest consistent set."""
    samples = patches.sample_window(window, state, PATCH_SIZE + 2 * _SEARCH_RADIUS)
    scores = match_template(samples.images[:, None], templates[:, None], _VARIANCE_FLOOR)
    min_scores = np.maximum(scores[:, 1:-1, 1:-1].max(axis=(1, 2)) - _SCORE_MARGIN, _MIN_SCORE)
    min_scores[~samples.is_visible] = np.inf
    features, rows, columns = peaks = find_local_maxima(scores, min_scores[:, None, None])
    offsets = np.column_stack([columns, rows]) - _SEARCH_RADIUS
    shifts = np.vecmat(offsets, samples.pixel_steps[features])
    inliers = select_inliers(features, shifts, scores[peaks], patches.is_on_jaw, state[ROLL])

    peaks = tuple(index[inliers] for index in peaks)
    features, heights = peaks[0], scores[peaks]
    subpixel_offsets, curvatures = fit_peak_2d(scores, peaks)
    steps = samples.pixel_steps[features]
    pixels = samples.pixels[features] + np.vecmat(offsets[inliers] + subpixel_offsets, steps)
    # The variance grows as the peak gets lower and flatter, as it is along an eyebrow.
    covariances = np.linalg.inv(curvatures) * (0.5 * np.maximum(1 - heights, 0))[:, None, None]
    covariances = steps.mT @ covariances @ steps + _MODEL_ERROR_STD**2 * np.eye(2)
    return Matches(features, pixels, np.linalg.inv(np.linalg.cholesky(covariances)), heights)


def select_inliers(
    feature_indices: Array, shifts: Array, scores: Array, is_on_jaw: Array, roll: float
) -> Array:
    """Select at most one candidate per feature, so that the most features share one shift.

    Parameters
    ----------
    feature_indices, scores : (n,) arrays
        Each candidate's feature, in ascending order, and its correlation.
    shifts : (n, 2) array
        In window pixels.
    is_on_jaw : (features,) bool array
    roll : float
        In radians.

    Returns
    -------
    (k,) array
        Indices of candidates. It is empty if fewer than four agree.
    """
    starts = np.flatnonzero(np.diff(feature_indices, prepend=-1))
    if len(starts) < _MIN_INLIER_COUNT:
        return starts[:0]
    head_shifts = shifts @ np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    log_weights = _LOG_WEIGHT_SCALE * scores.astype(float)
    # The jaw moves independently in y, so its features share only x with the others.
    dims = [("x", "jaw_y" if on_jaw else "y") for on_jaw in is_on_jaw[feature_indices].tolist()]
    estimates = [
        Estimate(head_shifts[start:stop], dims[start], log_weights=log_weights[start:stop])
        for start, stop in pairwise([*starts.tolist(), len(feature_indices)])
    ]
    fusion = fuse(estimates, Consensus(_CONSENSUS_TOLERANCE), node_limit=_NODE_LIMIT)
    inliers = (starts + fusion.choice)[fusion.inliers]
    return np.asarray(inliers if len(inliers) >= _MIN_INLIER_COUNT else inliers[:0])


class FeatureCue:
    """The whitened distances between the features, projected by `camera`, and their `matches`.

    Attributes
    ----------
    inlier_fraction : float
        The fraction of `patches` that have a match.
    match_quality : float
        The same, with each match weighted from 0 at the minimum correlation to 1 at a perfect one.
        Chance matches are near the minimum.
    """

    name = "features"

    def __init__(self, patches: Patches, matches: Matches, camera: Camera) -> None:
        self.inlier_fraction = len(matches.scores) / len(patches)
        total_margin = float(np.sum(matches.scores - _MIN_SCORE))
        self.match_quality = total_margin / (1 - _MIN_SCORE) / len(patches)
        self._camera = camera
        self._points = patches.centres[np.repeat(matches.feature_indices, 2)]
        self._directions = matches.whitening_matrices.reshape(-1, 2)
        self._targets = np.repeat(matches.pixels, 2, axis=0)

    def step(self, state: Array) -> Evidence | None:
        """Linearise at `state`. Return None if there are no matches."""
        if not len(self._points):
            return None
        projection = self._points.project_points(self._camera, state)
        residuals = np.einsum("ki,ki->k", projection.pixels - self._targets, self._directions)
        # Far from the solution every residual is large, so the loss scale grows with their mean.
        squares = residuals * residuals
        scales = 1 / np.sqrt(1 + squares / (_OUTLIER_SCALE**2 + 2 * squares.mean()))
        jacobian = projection.compute_jacobian(self._directions * scales[:, None])
        # Large residuals indicate fast motion, not a bad match, so no misfit is reported.
        return Evidence.from_normal_equations(
            jacobian.T @ jacobian, -(scales * residuals) @ jacobian
        )
