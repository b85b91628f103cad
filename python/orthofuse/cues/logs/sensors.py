"""The readings of a log. A sensor may have any number of them at each step, or none."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse import models
from orthofuse._numeric.angles import wrap_angles
from orthofuse._validation import Integers, convert_to_floats, convert_to_integers
from orthofuse.cues._angles import convert_to_period, infer_period
from orthofuse.cues._clutter import DEFAULT_GATE, check_clutter, compute_gate_distance
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import (
    check_finite,
    convert_to_dims,
    convert_to_matrix,
    select_coordinates,
)
from orthofuse.cues.logs._series import (
    check_items,
    convert_to_items,
    convert_to_matrices,
    convert_to_rows,
    convert_to_square_matrices,
    convert_to_steps,
    symmetrise_matrices,
)

# False candidates often follow the target, so their volume is measured in windows of the log. These
# counts of modes and readings fill that volume, and span more than one step's motion.
_MIN_WINDOW_MODES, _MIN_WINDOW_READINGS = 64, 8


class SensorLog(ABC):
    """The base class of a log's sensors.

    Attributes
    ----------
    steps : ndarray of int, shape (readings,)
        The step of each reading.
    component_count : int
        The number of values in a reading.
    """

    def __init__(self, steps: ArrayLike | None, reading_count: int, component_count: int) -> None:
        self.steps, self.component_count = convert_to_steps(steps, reading_count), component_count
        self._is_dense = steps is None

    def compute_offsets(self, step_count: int) -> Integers:
        """Return the index of each step's first reading, and then the number of readings."""
        if self._is_dense and len(self.steps) != step_count:
            raise ValueError(
                f"a sensor without steps must have a reading for each of the {step_count} steps, "
                f"got {len(self.steps)}"
            )
        if self.steps.size and self.steps[-1] >= step_count:
            raise ValueError(
                f"steps must be below the motion's {step_count} steps, got step {self.steps[-1]}"
            )
        return np.searchsorted(self.steps, np.arange(step_count + 1))

    @abstractmethod
    def build_arguments(self, period: Array, noise_scales: Array) -> dict[str, Any]:
        """Return the core's description, for a state with this `period`."""


class MeasurementLog(SensorLog):
    """Linear readings ``z = H @ state[dims] + noise``, which are never clutter.

    Parameters
    ----------
    z : array_like, shape (readings, m) or (readings,)
        A NaN drops that component.
    R : array_like, shape (m, m), (m,), () or (readings, m, m)
        The covariance of the noise, which must be positive definite.
    H : array_like, shape (m, k) or (readings, m, k), optional
        The default is the identity.
    dims, period : array_like, optional
        As for `Measurement`.
    steps : array_like of int, shape (readings,), optional
        The step of each reading, in ascending order. The default is one reading for each step.

    Raises
    ------
    ValueError
        If a shape is wrong, `R` or `H` is not finite, or `steps` descend.
    """

    def __init__(
        self,
        z: ArrayLike,
        R: ArrayLike,
        H: ArrayLike | None = None,
        *,
        dims: ArrayLike | None = None,
        period: ArrayLike | None = None,
        steps: ArrayLike | None = None,
    ) -> None:
        values, noise = convert_to_items(z, "z", steps), convert_to_items(R, "R", steps)
        matrix = None if H is None else convert_to_items(H, "H", steps)
        if values.shape == (0,):  # An empty list has no row length.
            if matrix is not None:
                values = values.reshape(0, np.atleast_2d(matrix).shape[-2])
            elif dims is not None or noise.ndim:
                values = values.reshape(0, noise.shape[-1] if dims is None else np.size(dims))
        self._z = values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or not values.shape[1]:
            raise ValueError(f"z must have shape (readings, m), got {values.shape}")
        count, size = values.shape
        super().__init__(steps, count, size)
        matrix = np.eye(size) if matrix is None else matrix
        for name, array in (("R", noise), ("H", matrix)):
            if array.ndim > 2 and len(array) != count:
                raise ValueError(f"{name} must have one matrix or {count}, got {len(array)}")
        if noise.shape in ((), (size,)):
            self._R = check_finite(np.full((1, size), noise), "R")
        else:
            noise = convert_to_square_matrices(noise, "R", size)
            if len(noise) == count:  # That of a missing reading is not used.
                noise[~np.isfinite(values).any(axis=1)] = 0
            check_items(np.isfinite(noise), noise, "R", "finite", self.steps)
            self._R = symmetrise_matrices(noise, "R", self.steps)
        self._H = convert_to_matrices(
            matrix, "H", (size, *matrix.shape[-1:]), lambda one: convert_to_matrix(one, "H", size)
        )
        check_items(np.isfinite(self._H), self._H, "H", "finite", self.steps)
        self._dims = convert_to_dims(dims, self._H.shape[2])
        self._period = None if period is None else convert_to_period(period, size)

    def build_arguments(self, period: Array, noise_scales: Array) -> dict[str, Any]:
        matrices, size = self._H, len(period)
        if self._dims is not None:
            matrices = np.zeros((*matrices.shape[:2], size))
            select_coordinates(period, self._dims)  # It raises for an index out of range.
            matrices[:, :, self._dims] = self._H
        elif matrices.shape[2] != size:
            raise ValueError(
                f"z observes {matrices.shape[2]} coordinates, but the state has {size}: "
                f"pass dims, or an H of shape ({self.component_count}, {size})"
            )
        periods = infer_period(matrices, period) if self._period is None else self._period[None]
        scales = noise_scales**2 if self._R.ndim == 2 else np.outer(noise_scales, noise_scales)
        return {
            "values": self._z,
            "matrices": matrices,
            "covariances": self._R * scales,
            "periods": np.empty((1, 0)) if periods is None else np.ascontiguousarray(periods),
        }


class ModeLog(SensorLog):
    """The base class of sensors whose readings have several modes, and may be clutter.

    Attributes
    ----------
    is_present : ndarray of bool, shape (readings,)
        False for a reading that is NaN.
    clutter_density : float or None
    choice : ndarray of int, shape (readings,), or None
        The association, if it is known.
    """

    _cov: Array | None = None
    _dims: Any = None
    _landmarks: tuple[Array, float] | None = None
    _log_weights: Array = np.empty((1, 0))
    _model: models.Model | None
    _sigmas: Array
    _values: Array
    is_present: NDArray[np.bool_]

    def _set_association(
        self, clutter_density: float | None, gate: float, choice: ArrayLike | None, mode_count: int
    ) -> None:
        check_clutter(clutter_density, gate)
        self.clutter_density, self._gate, self.choice = clutter_density, gate, None
        if choice is not None:
            self.choice = indices = convert_to_integers(choice, "choice").copy()
            if indices.shape != self.steps.shape:
                raise ValueError(f"choice must have shape {self.steps.shape}, got {indices.shape}")
            is_valid = (indices >= -1) & (indices < mode_count)
            check_items(is_valid, indices, "choice", f"from -1 to {mode_count - 1}", self.steps)

    def _set_sigmas(self, sigma: ArrayLike, is_used: NDArray[np.bool_]) -> None:
        rows = convert_to_rows(sigma, "sigma", len(self.steps), self.component_count)
        rows[~is_used] = 1.0
        is_valid = (rows >= 1e-50) & (rows <= 1e50)
        check_items(is_valid, rows, "sigma", "positive, from 1e-50 to 1e50", self.steps)
        self._sigmas = rows

    def build_arguments(self, period: Array, noise_scales: Array) -> dict[str, Any]:
        select_coordinates(period, self._dims)
        scales = np.outer(noise_scales, noise_scales)
        return {
            "values": self._values,
            "landmarks": self._landmarks,
            "log_weights": self._log_weights,
            "model": self._model and self._model._core_model,
            "dims": self._dims.tolist(),
            "sigmas": self._sigmas * noise_scales,
            "covariance": None if self._cov is None else self._cov * scales,
            "gate": compute_gate_distance(self._gate, self.component_count),
        }

    def _compute_volume(self, values: Array, window_length: int) -> float:
        """Return the mean volume that windows of rows of `values` span, at least the noise's."""
        values = values[np.isfinite(values).all(axis=1)]
        if not len(values):
            return 1.0
        window_count = max(1, len(values) // window_length)
        starts = np.arange(window_count) * len(values) // window_count
        spans: Array = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
        sigmas = np.median(self._sigmas, axis=0)
        return float(spans.clip(6 * sigmas).prod(axis=1).mean())

    @abstractmethod
    def estimate_clutter_density(self, odds: float) -> float:
        """Return the clutter density, given the `odds` that a reading is clutter."""


class CandidateLog(ModeLog):
    """Readings that each offer several candidates, as an `Estimate` does. At most one is true.

    Parameters
    ----------
    modes : array_like, shape (readings, candidates, m)
        A row of NaN is padding.
    sigma : array_like, shape (readings, m), (m,) or ()
        The standard deviation of a true mode's residual.
    model : orthofuse.models.Model, optional
        Any but `RangeBearing`, which is `LandmarkLog`, and `Function`. By default a mode is
        ``state[dims]``.
    cov : array_like, shape (m, m), optional
        In place of `sigma`.
    dims : sequence of int, optional
        The coordinates that a mode or the model observes. The default is the first ones.
    weights : array_like, shape (readings, candidates), optional
        Positive scores. The default is 1.
    steps : array_like of int, shape (readings,), optional
        The step of each reading, in ascending order. The default is one reading for each step.
    clutter_density, gate : float, optional
        As for `Filter.update`.
    choice : array_like of int, shape (readings,), optional
        The true mode of each reading, or -1 to drop it, if the association is known.

    Raises
    ------
    TypeError
        If `model` has another type.
    ValueError
        If a shape or a value is invalid, or `steps` descend.
    """

    def __init__(
        self,
        modes: ArrayLike,
        sigma: ArrayLike | None = None,
        model: models.Model | None = None,
        *,
        cov: ArrayLike | None = None,
        dims: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        steps: ArrayLike | None = None,
        clutter_density: float | None = None,
        gate: float = DEFAULT_GATE,
        choice: ArrayLike | None = None,
    ) -> None:
        self._values = values = convert_to_items(modes, "modes", steps)
        if values.ndim != 3 or 0 in values.shape[1:]:
            raise ValueError(f"modes must have shape (readings, candidates, m), got {values.shape}")
        count, mode_count, size = values.shape
        super().__init__(steps, count, size)
        is_mode = np.isfinite(values).all(axis=2)
        is_valid = is_mode | np.isnan(values).all(axis=2)
        check_items(is_valid, values, "modes", "finite, or NaN in a whole row", self.steps)
        self._model, input_count = model, size
        if model is not None:
            is_other = isinstance(model, models.Function | models.RangeBearing)
            if is_other or not isinstance(model, models.Model):
                raise TypeError(
                    "model must be from orthofuse.models, and neither Function nor RangeBearing, "
                    f"got {type(model).__name__}"
                )
            output_count, input_count = model._core_model.get_shape()
            if output_count != size:
                raise ValueError(f"modes must have {output_count} columns for model, got {size}")
        self._dims = convert_to_dims(range(input_count) if dims is None else dims, input_count)
        if cov is not None:
            if sigma is not None:
                raise ValueError("give sigma or cov, not both")
            self._cov = convert_to_matrix(cov, "cov", size, size).copy()
            sigma = np.sqrt(np.abs(self._cov.diagonal()))
        if sigma is None:
            raise ValueError("a filter requires sigma or cov, got neither")
        self._set_sigmas(sigma, is_mode.any(axis=1))
        if weights is not None:
            scores = np.where(is_mode, convert_to_rows(weights, "weights", count, mode_count), 1.0)
            is_valid = np.isfinite(scores) & (scores > 0)
            check_items(is_valid, scores, "weights", "positive and finite", self.steps)
            self._log_weights = np.where(is_mode, np.log(scores), -np.inf)
        self._set_association(clutter_density, gate, choice, mode_count)
        self.is_present = is_mode.any(axis=1)
        if self.choice is not None:
            is_valid = is_mode[np.arange(count), self.choice] | (self.choice < 0) | ~self.is_present
            check_items(is_valid, self.choice, "choice", "a mode that is not NaN", self.steps)

    def estimate_clutter_density(self, odds: float) -> float:
        is_mode = np.isfinite(self._values[:, :, 0])
        weights = np.exp(self._log_weights) if self._log_weights.size else is_mode
        # The weight of the false candidates of a reading whose true one is missing.
        weight = weights.sum() / max(1, int(self.is_present.sum()))
        window_length = max(_MIN_WINDOW_MODES, _MIN_WINDOW_READINGS * is_mode.shape[1])
        return odds * float(weight) / self._compute_volume(self._values[is_mode], window_length)


class LandmarkLog(ModeLog):
    """Ranges and bearings from a planar pose to unidentified landmarks of a known map.

    Parameters
    ----------
    z : array_like, shape (readings, 2)
        The range, and the bearing in radians from the heading. A NaN drops that reading.
    sigma : array_like, shape (readings, 2), (2,) or ()
        Their standard deviations.
    landmarks : array_like, shape (landmarks, 2)
    steps : array_like of int, shape (readings,), optional
        The step of each reading, in ascending order. The default is one reading for each step.
    sensor_offset : float, default 0
        The distance of the sensor ahead of the pose.
    clutter_density, gate : float, optional
        As for `Filter.update`. The density is per unit of range and radian.
    choice : array_like of int, shape (readings,), optional
        The landmark of each reading, or -1 to drop it, if the association is known.

    Raises
    ------
    ValueError
        If a shape or a value is invalid, or `steps` descend.
    """

    def __init__(
        self,
        z: ArrayLike,
        sigma: ArrayLike,
        landmarks: ArrayLike,
        *,
        steps: ArrayLike | None = None,
        sensor_offset: float = 0.0,
        clutter_density: float | None = None,
        gate: float = DEFAULT_GATE,
        choice: ArrayLike | None = None,
    ) -> None:
        values = convert_to_items(z, "z", steps)
        positions = convert_to_floats(landmarks, "landmarks")
        values = values if values.size else values.reshape(0, 2)
        for name, array in (("z", values), ("landmarks", positions)):
            if array.ndim != 2 or array.shape[1] != 2:
                raise ValueError(f"{name} must have shape (count, 2), got {array.shape}")
        if not len(positions):
            raise ValueError("landmarks must not be empty, got shape (0, 2)")
        super().__init__(steps, len(values), 2)
        self.is_present = np.isfinite(values).all(axis=1)
        values[~self.is_present] = np.nan
        self.z = self._values = values
        self.landmarks = check_finite(positions, "landmarks").copy()
        self._model, self._dims = models.RangeBearing([0, 0], sensor_offset), np.arange(3)
        self.sensor_offset = float(sensor_offset)
        self._landmarks = self.landmarks, self.sensor_offset
        self._set_sigmas(sigma, self.is_present)
        self._set_association(clutter_density, gate, choice, len(positions))

    def compute_residuals(self, poses: Array, choice: Integers) -> Array:
        """Return each reading's residual over its nominal sigma, given the pose of each step."""
        assert self._model is not None
        predicted = self._model.linearise_residual(poses[self.steps, :3], self.landmarks[choice])[0]
        return wrap_angles(predicted - self.z, np.array([np.inf, 2 * np.pi])) / self._sigmas

    def estimate_clutter_density(self, odds: float) -> float:
        # A reading could be of any landmark in view. About half of those are detected.
        steps = self.steps[self.is_present]
        visible_count = 2 * max(1, len(steps)) / max(1, len(np.unique(steps)))
        return odds * visible_count / self._compute_volume(self.z, len(self.z))
