"""The RANSAC baseline with which Xu, Yuan and Wu compare their fusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthofuse._core import Estimate
from orthofuse._numeric.arrays import Floats, Indices, Mask

# Distances per matrix product: 512 KiB of float64, which fits in the processor's cache.
_DISTANCES_PER_BATCH = 2**16


class RansacResult(NamedTuple):
    """`x`, `choice` and `inliers`, as in `orthofuse.Fusion`."""

    x: Floats
    choice: Indices
    inliers: Mask


@dataclass(frozen=True)
class Ransac:
    """A randomised replacement for `orthofuse.fuse`, with no guarantee of optimality.

    Each iteration averages one random mode of every estimate, and sums the squared distances
    from that point to each estimate's nearest mode: over all estimates for ``"max"``, and over
    the nearer half for ``"median"``. The result averages the nearest modes of the best iteration.

    Parameters
    ----------
    iterations : int
        The paper uses one to five million.
    seed : int

    Raises
    ------
    ValueError
        If `iterations` is less than 1.
    """

    iterations: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        if self.iterations < 1:
            raise ValueError(f"iterations must be at least 1, got {self.iterations}")

    def __call__(self, estimates: Sequence[Estimate], objective: str) -> RansacResult:
        """Fuse `estimates`.

        Parameters
        ----------
        estimates : sequence of Estimate
            Their `dims` must be indices. Weights are ignored.
        objective : {"max", "median"}

        Raises
        ------
        ValueError
            For any other `objective`.
        """
        if objective not in ("max", "median"):
            raise ValueError(f"objective must be 'max' or 'median', got {objective!r}")
        all_dims = [np.array(estimate.dims, dtype=np.intp) for estimate in estimates]
        valid_rows = [np.flatnonzero(~np.isnan(e.modes).all(axis=1)) for e in estimates]
        nonempty = [index for index, rows in enumerate(valid_rows) if len(rows)]
        dimension_count = int(max(dims.max() for dims in all_dims)) + 1
        choice = np.full(len(estimates), -1)
        if not nonempty:
            return RansacResult(np.full(dimension_count, np.nan), choice, choice >= 0)

        modes: list[Floats] = [estimates[index].modes[valid_rows[index]] for index in nonempty]
        dims = [all_dims[index] for index in nonempty]
        quorum = (
            len(modes) if objective == "max" else min(len(modes), max(2, (len(modes) + 1) // 2))
        )
        point = self._find_best_point(modes, dims, dimension_count, quorum)
        errors = [np.square(m - point[d]).sum(axis=1) for m, d in zip(modes, dims, strict=True)]
        inliers = np.argsort([error.min() for error in errors])[:quorum].tolist()
        for i in inliers:
            choice[nonempty[i]] = valid_rows[nonempty[i]][errors[i].argmin()]
        selected = [modes[i][errors[i].argmin(), None] for i in inliers]
        x = _average_modes(selected, [dims[i] for i in inliers], dimension_count)[0]
        return RansacResult(x, choice, choice >= 0)

    def _find_best_point(
        self, modes: list[Floats], dims: list[Indices], dimension_count: int, quorum: int
    ) -> Floats:
        rng = np.random.default_rng(self.seed)
        batch_size = max(1, _DISTANCES_PER_BATCH // max(map(len, modes)))
        best_point, best_cost = np.full(dimension_count, np.nan), np.inf
        for start in range(0, self.iterations, batch_size):
            count = min(batch_size, self.iterations - start)
            samples = [m[rng.integers(len(m), size=count)] for m in modes]
            points = _average_modes(samples, dims, dimension_count)
            errors = np.array(
                [_compute_min_distances(m, points[:, d]) for m, d in zip(modes, dims, strict=True)]
            )
            if quorum < len(modes):
                errors = np.sort(errors, axis=0)[:quorum]
            costs = errors.sum(axis=0)
            if costs.min() < best_cost:
                best_point, best_cost = points[costs.argmin()], float(costs.min())
        return best_point


def _average_modes(samples: list[Floats], dims: list[Indices], dimension_count: int) -> Floats:
    """Average row i of every estimate's samples per coordinate. Unobserved coordinates are NaN."""
    sums, counts = np.zeros((dimension_count, len(samples[0]))), np.zeros(dimension_count)
    for estimate_samples, estimate_dims in zip(samples, dims, strict=True):
        sums[estimate_dims] += estimate_samples.T
        counts[estimate_dims] += 1
    return sums.T / np.where(counts, counts, np.nan)


def _compute_min_distances(modes: Floats, points: Floats) -> Floats:
    """Return the squared distance from each point to its nearest mode, by one matrix product."""
    modes, points = modes - modes[0], points - modes[0]
    augmented = np.column_stack([-2 * modes, np.square(modes).sum(axis=1)])
    products = augmented @ np.vstack([points.T, np.ones(len(points))])
    return np.asarray(products.min(axis=0) + np.einsum("ij,ij->i", points, points))
