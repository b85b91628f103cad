"""Anipose's Viterbi filter (`pip install --no-deps anipose`, with pandas)."""

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np

from orthofuse.pose import Detections
from tests.support.pose_faults import Array

SCORE_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)


class Settings(NamedTuple):
    """Anipose's `[filter]` settings, with its defaults."""

    n_back: int = 5
    offset_threshold: float = 25
    score_threshold: float = 0.05


@cache
def import_viterbi_path() -> Callable[..., tuple[Array, Array]]:
    """Import the filter without Anipose's calibration code, which it does not use."""
    sys.modules["anipose.common"] = Mock()
    from anipose.filter_pose import viterbi_path

    return viterbi_path


def run_anipose(detections: Detections, settings: Settings) -> Array:
    """Run `filter_pose_viterbi`'s computation, without its process pool."""
    xy = np.where(detections.scores[..., None] >= settings.score_threshold, detections.xy, np.nan)
    paths = [
        import_viterbi_path()(points, scores, settings.n_back, settings.offset_threshold)[0]
        for points, scores in zip(xy.swapaxes(0, 1), detections.scores.swapaxes(0, 1), strict=True)
    ]
    actual = np.stack(paths, 1)[:, None]
    actual[(actual == -1).all(-1)] = np.nan
    return actual


def tune_settings(count_errors: Callable[[Settings], int], bone_length: float) -> Settings:
    """Minimise `count_errors` by coordinate descent on a grid of settings."""
    grids = Settings(
        n_back=(1, 2, 3, 4, 5, 8, 12),
        offset_threshold=[
            round(bone_length * fraction, 1) for fraction in (0.05, 0.1, 0.2, 0.3, 0.5, 1, 2)
        ],
        score_threshold=SCORE_THRESHOLDS,
    )
    count_errors = cache(count_errors)
    best, previous = Settings(*(grid[3] for grid in grids)), None
    while best != previous:
        previous = best
        for name, grid in grids._asdict().items():
            index = grid.index(getattr(best, name))
            nearby = [
                best._replace(**{name: value}) for value in grid[max(index - 1, 0) : index + 2]
            ]
            best = min([best, *nearby], key=count_errors)
    return best
