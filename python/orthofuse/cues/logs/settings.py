"""The corrections of a log's nominal noise and odometry."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.cues._clutter import DEFAULT_GATE, check_clutter
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import check_finite, convert_to_matrix, convert_to_vector


@dataclass(frozen=True, slots=True, eq=False)
class LogSettings:
    """The result of `fit_log`. It suits any log of the same motion and sensors.

    Attributes
    ----------
    process_scales : ndarray
        Factors on the standard deviations of the motion: one for each coordinate of a
        `LinearMotion` or `Odometry`, or for each axis of `ConstantVelocity`.
    noise_scales : tuple of ndarray
        For each sensor, a factor on the standard deviation of each component.
    clutter_densities : tuple of float or None
        For each sensor. None leaves the sensor's own.
    odometry_gains : ndarray, shape (3, 3), or None
        ``[distance, turn, abs(turn)] @ odometry_gains`` is added to the forward, lateral and
        angular increments of `Odometry`.
    turn_variances : ndarray, shape (3,), or None
        Added to the variances of `Odometry` for each radian turned.

    Raises
    ------
    ValueError
        If a shape is wrong, a value is not finite, or a scale, variance or density is negative.
    """

    process_scales: Array
    noise_scales: tuple[Array, ...]
    clutter_densities: tuple[float | None, ...]
    odometry_gains: Array | None = None
    turn_variances: Array | None = None

    def __post_init__(self) -> None:
        # Settings are also written by hand, or read from JSON as lists.
        fields = {
            "process_scales": _convert_to_factors(self.process_scales, "process_scales"),
            "noise_scales": tuple(
                _convert_to_factors(scales, "noise_scales") for scales in self.noise_scales
            ),
            "clutter_densities": tuple(self.clutter_densities),
        }
        if self.odometry_gains is not None:
            gains = convert_to_matrix(self.odometry_gains, "odometry_gains", 3, 3)
            fields["odometry_gains"] = check_finite(gains, "odometry_gains")
        if self.turn_variances is not None:
            fields["turn_variances"] = _convert_to_factors(self.turn_variances, "turn_variances", 3)
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        if not all(scales.all() for scales in self.noise_scales):
            raise ValueError(f"noise_scales must be positive, got {self.noise_scales}")
        if len(self.clutter_densities) != len(self.noise_scales):
            raise ValueError(
                f"clutter_densities must have {len(self.noise_scales)} entries, as noise_scales, "
                f"got {len(self.clutter_densities)}"
            )
        for density in self.clutter_densities:
            check_clutter(density, DEFAULT_GATE)


def _convert_to_factors(value: ArrayLike, name: str, size: int | None = None) -> Array:
    factors = convert_to_vector(value, name, size)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"{name} must be finite and >= 0, got {factors.tolist()}")
    return factors
