"""Coverage calibration: make the 95% ellipsoid contain 95% of the targets on held-out runs.

Scaling the covariance would also widen the directions that no cue observes, and a filter would
compound that at every frame. So the cues' information is divided instead, by one *tempering*
factor. The mean is kept, and the covariance is the tempered posterior's second moment about it.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrik, chdtri

from orthofuse._core import compute_qr_factor, solve_information_system, solve_transposed
from orthofuse.cues._linalg import Array

# The calibration table of converged runs, whatever their schedule. Model files store this name.
CONVERGED_TABLE = "converged"
# The probability of the calibrated ellipsoid.
_COVERAGE_LEVEL = 0.95
# The probability of reaching that level, over the random draw of the examples.
_CONFIDENCE = 0.75
# The minimum number of runs that have a conformal 95% quantile.
_MIN_RUN_COUNT = 19
# The candidate factors: 24 per decade, from 1e-2 to 1e12.
_FACTORS = 10 ** (np.arange(-48, 289) / 24)

# Whether the ellipsoid contains each target (rows) at each factor (columns).
type _Hits = NDArray[np.bool_]


def compute_tempered_root(systems: Sequence[Array], mean: Array, tempering: float) -> Array:
    """Return R such that ``RᵀR`` is the calibrated covariance, in whitened coordinates."""
    tempered_systems = [system / tempering**0.5 for system in systems]
    tempered_mean, upper = solve_information_system(tempered_systems, mean.size)
    covariance_root = solve_transposed(upper, np.eye(mean.size))
    return compute_qr_factor(np.vstack((covariance_root, mean - tempered_mean)))


class CoverageCalibrator:
    """Collects estimates by table and step count, and finds a tempering factor for each."""

    def __init__(self) -> None:
        self._hits: dict[str, dict[int, list[_Hits]]] = defaultdict(lambda: defaultdict(list))

    def add_estimate(
        self, table_name: str, step_count: int, mean: Array, upper: Array, targets: Array
    ) -> None:
        """Record at which factors the ellipsoid of `compute_tempered_root` contains each target."""
        if not mean.size:
            return
        precision, axes = np.linalg.eigh(upper.T @ upper)
        precision, errors = precision.clip(1), (targets - mean) @ axes
        tempered = 1 + (precision - 1) / _FACTORS[:, None]
        shift = (mean @ axes) * (1 - precision / (_FACTORS[:, None] * tempered))
        # The Sherman-Morrison formula, for the outer product of the shift.
        correction = (errors @ (tempered * shift).T) ** 2 / (1 + (tempered * shift**2).sum(axis=1))
        nees = errors**2 @ tempered.T - correction
        self._hits[table_name][step_count].append(nees <= chdtri(len(mean), 1 - _COVERAGE_LEVEL))

    def compute_tables(self, *, allow_narrowing: bool) -> dict[str, Array]:
        """Return the factors after 0, 1, ... steps. The rare long runs share the last."""
        tables = {}
        for table_name, hits_by_step in self._hits.items():
            groups: list[list[_Hits]] = []
            while len(hits_by_step[len(groups)]) >= _MIN_RUN_COUNT * (1 if len(groups) < 8 else 3):
                groups.append(hits_by_step[len(groups)])
            tail = [
                run for step, runs in hits_by_step.items() if step >= len(groups) for run in runs
            ]
            if len(tail) >= _MIN_RUN_COUNT or not groups:
                groups.append(tail)
            factors = [_find_min_factor(np.array(group), allow_narrowing) for group in groups]
            tables[table_name] = np.array(factors)
        return tables


def _find_min_factor(hits: _Hits, allow_narrowing: bool) -> float:
    """Return the minimum factor that reaches the coverage level for every kind of target."""
    run_count, hit_counts = len(hits), hits.sum(axis=0)
    # An overconfident prior can make the level unattainable. Then aim at 1% below the maximum.
    required = np.minimum(
        ceil(bdtrik(_CONFIDENCE, run_count, _COVERAGE_LEVEL)) + 1,
        hit_counts.max(axis=1) - run_count // 100,
    )
    factor = float(_FACTORS[(hit_counts >= required[:, None]).argmax(axis=1).max()])
    return factor if allow_narrowing and run_count >= _MIN_RUN_COUNT else max(factor, 1.0)
