"""The pose of a box, and its estimation from the shifts of the parts."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from orthofuse._numeric.arrays import Floats
from orthofuse.tracking.box.parameters import Parameters
from orthofuse.tracking.geometry import Points, SamplingGrid


class BoxPose(NamedTuple):
    """The placement of the window's cells in a frame.

    Attributes
    ----------
    centre : complex
        In frame pixels.
    step : complex
        The width and orientation of a cell, in frame pixels.
    stretch : float
        The height of a cell, relative to its width.
    """

    centre: complex
    step: complex
    stretch: float

    def create_grid(self, size: tuple[int, int], samples_per_cell: int = 1) -> SamplingGrid:
        """Return the sampling grid of a window of `size` (columns, rows) cells."""
        sample_counts = size[0] * samples_per_cell, size[1] * samples_per_cell
        return SamplingGrid(self.centre, self.step / samples_per_cell, sample_counts, self.stretch)

    def map_to_frame[Offsets: (complex, Points)](self, offsets: Offsets) -> Offsets:
        """Convert offsets from the centre, in cells, to frame pixels."""
        return self.centre + self.create_grid((1, 1)).map_offsets(offsets)

    def apply_shift(self, shift: complex) -> BoxPose:
        """Return the pose that is centred on `shift`, in cells."""
        return self._replace(centre=self.map_to_frame(shift))

    def apply_deformation(self, deformation: Floats) -> BoxPose:
        """Return the pose after changes of log scale, log aspect and angle, in this order."""
        scale, aspect, angle = deformation.tolist()
        step = self.step * cmath.exp(complex(scale + aspect, angle))
        return BoxPose(self.centre, step, self.stretch * math.exp(-2 * aspect))


def fit_motion(
    offsets: Points, shifts: Points, weights: Floats, pose: BoxPose, parameters: Parameters
) -> tuple[complex, Floats]:
    """Fit a shift and a deformation to the `shifts` of parts at `offsets`, all in cells.

    The deformation is the posterior mean for the noise that the residuals show. It therefore
    follows a rigid target quickly, and ignores most of the motion of a runner's limbs.

    Returns
    -------
    shift : complex
    deformation : (3,) array
        As `BoxPose.apply_deformation` takes it.
    """
    if (count := np.count_nonzero(weights)) == 0:
        return 0j, np.zeros(3)
    weights = weights / weights.sum()
    shift, offsets = complex(weights @ shifts), offsets - weights @ offsets
    basis = np.array([offsets, offsets.conj(), 1j * offsets])
    weighted_basis, errors = basis.conj() * weights, shifts - shift
    information, projection = (weighted_basis @ basis.T).real, (weighted_basis @ errors).real
    precisions = np.diag(np.square(parameters.deformation_stds) ** -1)
    aspect, angle = -math.log(pose.stretch) / 2, cmath.phase(pose.step)
    # A large angle is not drift, so it does not revert.
    angle *= math.exp(-((angle / parameters.max_drift_angle) ** 2))
    prior_mean = np.array(
        [0, -parameters.aspect_reversion * aspect, -parameters.angle_reversion * angle]
    )
    # The variance of one coordinate of a shift: first its lower limit, then that of the residuals.
    variance = parameters.min_shift_std**2
    for _ in range(2):
        ridge = variance / count * precisions
        deformation = np.linalg.solve(information + ridge, projection + ridge @ prior_mean)
        residual_variance = weights @ np.abs(errors - deformation @ basis) ** 2 / 2
        variance = parameters.min_shift_std**2 + residual_variance
    return shift, deformation
