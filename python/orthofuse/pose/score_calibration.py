"""Score calibration for one recording. Few networks output true probabilities."""

import math
from typing import NamedTuple, Self

import numpy as np

from orthofuse._numeric.arrays import Indices
from orthofuse._numeric.statistics import fit_isotonic
from orthofuse.pose.geometry import measure_distance
from orthofuse.pose.peak_set import (
    MAX_SCORE_LOG_ODDS,
    TYPICAL_LOG_ODDS,
    PeakSet,
)

# The histogram of raw log odds, in nats: from 1/55 to 4.5 times the typical score.
_BIN_WIDTH, _BIN_COUNT = 0.125, 44
_BIN_CENTRES = (np.arange(_BIN_COUNT) + 0.5) * _BIN_WIDTH
# Frames from which the scatter of false peaks is estimated.
_SCATTER_FRAMES = 64
# Pseudo-count per bin, of peaks that are chosen as often as their raw scores predict.
_PRIOR_PEAK_COUNT = 2
# The log odds of a peak on a track grow with the log of the area over which false peaks are
# scattered, in units of a squared median step. This offset is added, and the sum clipped, in nats.
_ON_TRACK_OFFSET, _ON_TRACK_RANGE = 1.8, (7.0, 9.5)
# Peaks are reliable if the logit of their chosen fraction exceeds the first value. The excess is
# multiplied by the second and capped at the third, in nats.
_RELIABLE_LOGIT, _RELIABILITY_GAIN, _MAX_RELIABILITY = 1.5, 14.0, 36.0


class ScoreCalibration(NamedTuple):
    """What a score implies in this recording, by bin of raw log odds from 0. In nats."""

    bin_width: float
    log_odds: list[float]
    reliability: list[float]
    """The extra log odds of a confident peak whose score is almost never false."""

    @classmethod
    def from_tracks(cls, peaks: PeakSet, tracks: Indices, median_step: float) -> Self:
        """Fit the calibration to raw `peaks` and the (animals, frames, joints) `tracks` on them."""
        log_odds, is_chosen = peaks.log_odds, peaks.mark_chosen(tracks)
        sample = np.s_[:: tracks.shape[1] // _SCATTER_FRAMES + 1]
        sampled = peaks.select_frames(sample)
        scatter = measure_distance(sampled.position, sampled.get_positions(tracks[0, sample]))
        scatter = scatter[~is_chosen[:, sample] & (scatter > 0)]
        on_track = _ON_TRACK_RANGE[0]
        if scatter.size and median_step > 0:
            on_track = 2 * math.log(float(np.median(scatter)) / median_step) + _ON_TRACK_OFFSET
        bins = (log_odds / _BIN_WIDTH).clip(0, _BIN_COUNT - 1).astype(np.uint8)
        total, chosen = (
            np.bincount(bins[mask], minlength=_BIN_COUNT)
            for mask in (np.isfinite(log_odds), is_chosen)
        )
        prior_count = _PRIOR_PEAK_COUNT * np.where(total > 0, 1, 1e-6)
        prior = prior_count / (1 + np.exp(TYPICAL_LOG_ODDS - _BIN_CENTRES))
        weight = total + prior_count
        fraction = fit_isotonic((chosen + prior) / weight, weight)
        logits = np.log(fraction / (1 - fraction))
        calibrated = (logits + np.clip(on_track, *_ON_TRACK_RANGE)).clip(max=MAX_SCORE_LOG_ODDS)
        reliability = (_RELIABILITY_GAIN * (logits - _RELIABLE_LOGIT)).clip(0, _MAX_RELIABILITY)
        return cls(_BIN_WIDTH, calibrated.tolist(), reliability.tolist())
