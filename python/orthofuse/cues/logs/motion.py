"""The motion models of a log. Step k moves the state by entry k, and then fuses its readings."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import (
    check_finite,
    check_positive,
    convert_to_finite_vector,
    convert_to_matrix,
    convert_to_vector,
)
from orthofuse.cues.logs._series import (
    check_items,
    convert_to_items,
    convert_to_rows,
    convert_to_square_matrices,
    symmetrise_matrices,
)
from orthofuse.cues.logs.settings import LogSettings


class LinearMotion:
    """``x = F x + B u``, plus noise of covariance `Q`.

    Parameters
    ----------
    F, Q : array_like, shape (n, n), (n,), () or (steps, n, n)
        As for `Filter`, or one matrix for each step.
    B : array_like, shape (n, k) or (), optional
        The default is the identity.
    u : array_like, shape (steps, k), optional
        The control input of each step.
    step_count : int, optional
        The default is the length of the arguments, or else reaches the last reading.

    Raises
    ------
    ValueError
        If a value is not finite, or the lengths differ.
    """

    def __init__(
        self,
        F: ArrayLike = 1.0,
        Q: ArrayLike = 0.0,
        *,
        B: ArrayLike | None = None,
        u: ArrayLike | None = None,
        step_count: int | None = None,
    ) -> None:
        self._F, self._Q, self._offsets = convert_to_items(F, "F"), convert_to_items(Q, "Q"), None
        lengths = {}
        if step_count is not None:
            check_positive(step_count, "step_count", allow_zero=True, integer=True)
            lengths["step_count"] = step_count
        for name, array in (("F", self._F), ("Q", self._Q)):
            if array.ndim > 2:
                check_items(np.isfinite(array), array, name, "finite")
                lengths[name] = len(array)
            else:
                check_finite(array, name)
        if u is not None:
            controls = convert_to_items(u, "u")
            if controls.ndim not in (1, 2):
                raise ValueError(f"u must have shape (steps, k), got {controls.shape}")
            controls = controls if controls.ndim == 2 else controls[:, None]
            check_items(np.isfinite(controls), controls, "u", "finite")
            if B is not None:
                matrix = check_finite(convert_to_items(B, "B"), "B")
                if not matrix.ndim:
                    matrix = matrix * np.eye(controls.shape[1])
                row_count = len(matrix)
                controls = controls @ convert_to_matrix(matrix, "B", row_count, controls.shape[1]).T
            self._offsets, lengths["u"] = controls, len(controls)
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the arguments must have one entry for each step, got {lengths}")
        self.step_count = max(lengths.values(), default=None)

    def count_scales(self, size: int) -> int:
        """Return the length of `LogSettings.process_scales` for a state of `size` coordinates."""
        return size

    def build_arguments(self, size: int, settings: LogSettings | None) -> dict[str, Any]:
        """Return the core's description, for a state of `size` coordinates."""
        offsets = np.zeros((1, size)) if self._offsets is None else self._offsets
        if offsets.shape[1] != size:
            raise ValueError(f"B u must have {size} entries, as the state, got {offsets.shape[1]}")
        covariances = symmetrise_matrices(convert_to_square_matrices(self._Q, "Q", size), "Q")
        if settings:
            covariances *= np.outer(settings.process_scales, settings.process_scales)
        matrices = convert_to_square_matrices(self._F, "F", size)
        return {"matrices": matrices, "covariances": covariances, "offsets": offsets}


class ConstantVelocity:
    """A state of d positions and then their d velocities, whose acceleration is white noise.

    Parameters
    ----------
    times : array_like, shape (steps,)
        In seconds, in ascending order. They may be uneven, and may repeat.
    sigma : array_like, shape (d,) or (), default 1
        The standard deviation by which a velocity changes in one second.
    start_time : float, optional
        The time of the prior. The default is the first of `times`.

    Raises
    ------
    ValueError
        If `times` are not finite or descend, or `sigma` is negative or not finite.
    """

    def __init__(
        self, times: ArrayLike, sigma: ArrayLike = 1.0, *, start_time: float | None = None
    ) -> None:
        seconds = convert_to_vector(times, "times")
        check_items(np.isfinite(seconds), seconds, "times", "finite")
        start = seconds[:1]
        if start_time is not None:
            start = convert_to_finite_vector(start_time, "start_time", 1)
        self._durations = np.diff(seconds, prepend=start)
        check_items(self._durations >= 0, seconds, "times", "in ascending order from start_time")
        self._sigma = convert_to_finite_vector(sigma, "sigma").copy()
        if (self._sigma < 0).any():
            raise ValueError(f"sigma must be >= 0, got {sigma!r}")
        self.step_count = len(seconds)

    def count_scales(self, size: int) -> int:
        """Return the length of `LogSettings.process_scales` for a state of `size` coordinates."""
        return size // 2

    def build_arguments(self, size: int, settings: LogSettings | None) -> dict[str, Any]:
        """Return the core's description, for a state of `size` coordinates."""
        if size % 2 or self._sigma.size not in (1, size // 2):
            raise ValueError(
                "prior must have a position and a velocity for each entry of sigma, got "
                f"{size} coordinates and {self._sigma.size} entries"
            )
        scales = settings.process_scales if settings else np.ones(size // 2)
        return {"durations": self._durations, "sigmas": self._sigma * scales}


class Odometry:
    """A planar pose (x, y, heading) that moves along its mean heading of each step.

    The heading is kept in [-pi, pi].

    Parameters
    ----------
    increments : array_like, shape (steps, 2) or (steps, 3)
        The distance driven and the angle turned since the previous step, in radians. With three
        columns, the middle one is the distance moved to the left.
    variances : array_like, shape (steps, 3), (3,) or ()
        Those of the forward, lateral and angular increments. For uneven steps, make them
        proportional to the duration.

    Raises
    ------
    ValueError
        If a shape is wrong, a value is not finite, or a variance is negative.
    """

    def __init__(self, increments: ArrayLike, variances: ArrayLike) -> None:
        array = convert_to_items(increments, "increments")
        array = array.reshape(0, 2) if array.shape == (0,) else array
        if array.ndim != 2 or array.shape[1] not in (2, 3):
            raise ValueError(
                f"increments must have shape (steps, 2) or (steps, 3), got {array.shape}"
            )
        check_items(np.isfinite(array), array, "increments", "finite")
        self.step_count = len(array)
        self.increments: Array = array if array.shape[1] == 3 else np.insert(array, 1, 0.0, axis=1)
        self.variances = rows = convert_to_rows(variances, "variances", len(array), 3)
        check_items(np.isfinite(rows) & (rows >= 0), rows, "variances", "finite and >= 0")

    def count_scales(self, size: int) -> int:
        """Return the length of `LogSettings.process_scales` for a state of `size` coordinates."""
        return 3

    def build_arguments(self, size: int, settings: LogSettings | None) -> dict[str, Any]:
        """Return the core's description, for a state of `size` coordinates."""
        if size != 3:
            raise ValueError(f"prior must be a pose (x, y, heading), got {size} coordinates")
        increments, variances = self.increments, self.variances
        if settings:
            turns = np.abs(increments[:, 2:])
            variances = variances * settings.process_scales**2
            if settings.turn_variances is not None:
                variances += turns * settings.turn_variances
            if settings.odometry_gains is not None:
                inputs = np.hstack((increments[:, ::2], turns))
                increments = increments + inputs @ settings.odometry_gains
        return {"increments": increments, "variances": variances}


type Motion = LinearMotion | ConstantVelocity | Odometry
