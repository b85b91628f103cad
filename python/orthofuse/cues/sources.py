"""Predefined cues: nonlinear least squares, linear measurements and fusion results."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import prepare_measurement
from orthofuse._numeric.angles import wrap_angles
from orthofuse.cues._angles import convert_to_period, infer_period
from orthofuse.cues._labels import ALL_AXES, COLUMNS, ROWS, Labels, align_arguments, find_state_dims
from orthofuse.cues._linalg import Array, Indices
from orthofuse.cues._noise import NoiseModel, build_noise_model
from orthofuse.cues._validation import (
    check_finite,
    convert_to_dims,
    convert_to_matrix,
    convert_to_vector,
    select_coordinates,
)
from orthofuse.cues.evidence import Evidence


class LeastSquares:
    """A cue that takes Gauss-Newton steps on whitened residuals.

    Parameters
    ----------
    fun : callable
        ``fun(x)`` returns residuals (m,), each divided by its standard deviation, or None for no
        evidence in this frame. A NaN drops that residual, and m may change between calls.
    jac : callable or True
        ``jac(x)`` returns their Jacobian (m, len(x)). True means that `fun` returns both.
    dims : sequence of int, optional
        The coordinates that the cue observes. `fun` and `jac` then receive ``state[dims]``.
    one_step : bool, default False
        The residuals are linear, so they are evaluated once and the Jacobian is not checked.
    name : str, optional
    cost : float, default 1
        See `Cue`.

    Raises
    ------
    TypeError
        If `fun` or `jac` is not callable.
    ValueError
        If `dims` are not distinct non-negative integers.
    """

    def __init__(
        self,
        fun: Callable[[Array], Any],
        jac: Callable[[Array], ArrayLike] | bool,
        *,
        dims: ArrayLike | None = None,
        one_step: bool = False,
        name: str | None = None,
        cost: float = 1.0,
    ) -> None:
        if not callable(fun):
            raise TypeError(f"fun must be a function of the state, got {fun!r}")
        if not callable(jac) and jac is not True:
            raise TypeError(
                f"jac must be a function of the state, or True if fun returns both, got {jac!r}"
            )
        self.fun, self.jac, self.dims = fun, jac, convert_to_dims(dims)
        self.one_step, self.name, self.cost = one_step, name, cost

    def step(self, x: Array) -> Evidence | None:
        """Linearise the residuals at `x`.

        Parameters
        ----------
        x : ndarray, shape (n,)
            The whole state.

        Returns
        -------
        Evidence or None
            None if `fun` returns None or no residuals.

        Raises
        ------
        ValueError
            If `dims` exceeds the state, or the residuals or Jacobian have a wrong shape or
            conflicting labels.
        """
        if self.dims is not None:
            x = select_coordinates(x, self.dims)
        value = self.fun(x.copy())  # It may modify its argument, which `jac` needs.
        if value is None:
            return None
        if callable(self.jac):
            value = value, self.jac(x)
        elif not isinstance(value, tuple) or len(value) != 2:
            raise ValueError(
                f"with jac=True, fun must return (residuals, jacobian), got {type(value).__name__}"
            )
        evidence = Evidence.from_residuals(*value)
        if not evidence.count and not np.size(value[0]):
            return None
        evidence.dims = self.dims
        return evidence


class _FusionLike(Protocol):
    @property
    def dims(self) -> Sequence[Hashable]: ...
    @property
    def period(self) -> Array | None: ...
    def gaussian(self, sigma: float | None = None) -> tuple[Array, Array]: ...


class Measurement:
    """A linear measurement ``z = H @ state[dims] + noise``, which finishes in one step.

    Parameters
    ----------
    z : array_like, shape (m,), or None
        A NaN drops that component. None means no evidence in this frame.
    R : array_like, shape (m, m), (m,) or ()
        The covariance of the noise. An infinite variance drops that component. Where `R` is
        singular, the measurement is exact. Time and memory are linear in m if it is diagonal.
    H : array_like, shape (m, k), optional
        The default is the identity.
    dims : sequence of int, optional
        The k coordinates that the cue observes. The default is those that its labels name, or all.
    period : array_like, shape (m,) or (), optional
        For angles: `z` is unwrapped near the fusion of the prior and the other measurements.
        It is infinite for a component that is not periodic.
    name : str, optional
    cost : float, default 0
        See `Cue`.

    Raises
    ------
    ValueError
        If a shape is wrong, `R` is not positive semidefinite, `H` is not finite, `period` is not
        positive, or labels conflict.
    """

    one_step = True
    _z: Array | None = None
    _dims: Indices | None = None
    _period: Array | None = None
    _labels: Labels | None = None
    # The weights that whiten `z`, if it is complete and unlabelled and `R` is positive definite.
    _weights: Array | None = None

    def __init__(
        self,
        z: ArrayLike | None,
        R: ArrayLike,
        H: ArrayLike | None = None,
        *,
        dims: ArrayLike | None = None,
        period: ArrayLike | None = None,
        name: str | None = None,
        cost: float = 0.0,
    ) -> None:
        self.name, self.cost, self.periodic = name, cost, period is not None
        if z is None:
            return
        if arrays := prepare_measurement(z, R, H):
            self._z, self._H, self._weights = arrays
        else:
            period = self._convert_arguments(z, R, H, period)
        if dims is not None:
            self._dims = convert_to_dims(dims, self._H.shape[1])
        if period is not None:
            self._period = convert_to_period(period, len(self._H))

    def _convert_arguments(self, z: Any, R: Any, H: Any, period: Any) -> Any:
        """Set the values, noise and matrix from any form. Return `period` in the order of `z`."""
        values = convert_to_vector(z, "z")
        size = values.size
        self._z = np.where(np.isfinite(values), values, 0.0)
        self._labels, (_, R, H, period) = align_arguments(
            size,
            ("z", z, ALL_AXES),
            ("R", R, ALL_AXES),
            ("H", H, ROWS),
            ("period", period, ALL_AXES),
        )
        self._noise = build_noise_model(values, R, "R")
        if H is None:
            self._H = np.eye(size)
        else:
            self._H = check_finite(convert_to_matrix(H, "H", size), "H").copy()
            self._labels, _ = align_arguments(self._H.shape[1], ("H", H, COLUMNS))
        return period

    @cached_property
    def _noise(self) -> NoiseModel:
        assert self._weights is not None
        indices = np.arange(len(self._weights))
        return NoiseModel(indices, self._weights, indices[:0])

    @classmethod
    def from_fusion(
        cls,
        result: _FusionLike,
        sigma: float | None = None,
        *,
        state: Sequence[Hashable] | None = None,
        name: str | None = None,
    ) -> Self:
        """Create a measurement from the result of `orthofuse.fuse`.

        Coordinates that no inlier observes are dropped, and so is a fusion without agreement.

        Parameters
        ----------
        result : Fusion
        sigma : float, optional
            The standard deviation of one mode, as for `Fusion.gaussian`.
        state : sequence, optional
            The label of each coordinate of the state. It is required if ``result.dims`` are names;
            without it they are indices into the state.
        name : str, optional

        Raises
        ------
        ValueError
            If `state` is required and omitted, or lacks a coordinate of `result`.
        """
        dims: list[Any] = list(result.dims)
        if state is not None:
            labels = list(state)
            if missing := [dim for dim in dims if dim not in labels]:
                raise ValueError(f"state must contain the coordinates {missing}, got {labels}")
            dims = [labels.index(dim) for dim in dims]
        elif not all(isinstance(dim, int | np.integer) for dim in dims):
            raise ValueError(
                f"result has named coordinates {dims}: pass state=[...] with the name of each "
                "coordinate of the state"
            )
        mean, cov = result.gaussian(sigma)
        return cls(mean, cov, dims=dims, period=result.period, name=name)

    def match_state(self, labels: Labels | None, period: Array | None = None) -> Self:
        """Match the measurement to the labels and the angles of a state.

        Parameters
        ----------
        labels : tuple or None
            The label of each coordinate of the state.
        period : ndarray, shape (n,), optional
            The period of each coordinate of the state.

        Returns
        -------
        Measurement
            A copy whose `dims`, unless given, are set by label. Unless it has a `period`, each
            component that observes one angle takes that angle's.
        """
        if self._z is None:
            return self
        matched = copy(self)
        if self._dims is None:
            matched._dims = find_state_dims(self._labels, labels)
        if period is not None and self._period is None:
            if matched._dims is not None:
                period = select_coordinates(period, matched._dims)
            if period.size == self._H.shape[1]:
                matched._period = infer_period(self._H, period)
                matched.periodic = matched._period is not None
        return matched

    def get_arrays(self) -> tuple[Any, ...] | None:
        """Return the arguments of the filter's compiled update, or None if it needs `step`."""
        if self._weights is None:
            return None
        return self._z, self._H, self._weights, self._dims, self._period

    def compute_log_weight(self) -> float:
        """Return the log determinant of the matrix that whitens `z`."""
        weights = self._noise.weights
        return float(np.log(weights if weights.ndim == 1 else weights.diagonal()).sum())

    def compute_innovation(self, x: Array) -> Array:
        """Return `z` minus its prediction from the state `x`, with NaN where it is dropped."""
        innovation, noise = -self._compare_prediction(x)[1], self._noise
        is_observed = np.zeros(len(innovation), bool)
        is_observed[noise.noisy_indices] = is_observed[noise.exact_indices] = True
        return np.where(is_observed, innovation, np.nan)

    def _compare_prediction(self, x: Array) -> tuple[Array, Array]:
        """Return the observed coordinates of `x`, and their prediction minus `z`."""
        H = self._H
        if self._dims is not None:
            x = select_coordinates(x, self._dims)
        if x.size != H.shape[1]:
            raise ValueError(
                f"the measurement observes {H.shape[1]} coordinates, but the state has {x.size}: "
                f"pass dims, or an H of shape ({len(H)}, {x.size})"
            )
        error = H @ x - self._z
        return x, error if self._period is None else wrap_angles(error, self._period)

    def step(self, x: Array) -> Evidence | None:
        """Compare the measurement with its prediction from `x`.

        Parameters
        ----------
        x : ndarray, shape (n,)
            The whole state.

        Returns
        -------
        Evidence or None
            None if `z` is None.

        Raises
        ------
        ValueError
            If `dims` exceeds the state, or `H` does not have one column per observed coordinate.
        """
        if self._z is None:
            return None
        H, noise, (x, error) = self._H, self._noise, self._compare_prediction(x)
        evidence = Evidence.from_residuals(noise.whiten_rows(error), noise.whiten_rows(H))
        if exact_count := noise.exact_indices.size:
            if not evidence.count:
                evidence = Evidence(H[:0], error[:0], chi2=0.0, count=exact_count)
            magnitude = np.abs(H) @ np.abs(x) + np.abs(self._z)
            evidence.constraints = noise.build_constraints(H, -error, magnitude)
        evidence.dims, evidence.labels = self._dims, self._labels
        if self._labels and self._dims is None:
            evidence.dims = np.arange(x.size)  # `x` was read by position, so labels must agree.
        return evidence
