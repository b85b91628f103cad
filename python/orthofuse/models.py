"""Observation models: the function of the unknown that an `Estimate`'s modes observe.

A model reads the first coordinates of the unknown, or those in the estimate's ``dims``. A planar
pose is (x, y, heading), and angles are in radians from the x axis toward the y axis. Models are
immutable, and copy their arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import ModelHandle
from orthofuse._numeric.angles import wrap_angles
from orthofuse._validation import Floats, convert_to_floats

__all__ = [
    "Bearing",
    "Camera",
    "Function",
    "Linear",
    "Model",
    "Range",
    "RangeBearing",
    "RangeDifference",
    "Rigid",
]


@dataclass(frozen=True, eq=False)
class Model:
    """The base class of the models."""

    @property
    def _core_model(self) -> ModelHandle:
        handle: ModelHandle = vars(self)["_handle"]
        return handle

    def _set_parameters(self, kind: str, **parameters: ArrayLike) -> None:
        """Store a read-only copy of each array, and the core's validated model."""
        arrays = {name: convert_to_floats(value, name).copy() for name, value in parameters.items()}
        for array in arrays.values():
            array.flags.writeable = False
        vars(self).update(arrays, _handle=ModelHandle(kind, *arrays.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def linearise_residual(self, x: ArrayLike, modes: ArrayLike) -> tuple[Floats, Floats]:
        """Return the residual of `modes` at `x`, and its Jacobian.

        Parameters
        ----------
        x : array_like, shape (..., n)
            The n coordinates that the model reads.
        modes : array_like, shape (..., h)
            Its leading axes are broadcast with those of `x`.

        Returns
        -------
        residual : (..., h) array
            The prediction minus the observation, with angles wrapped to [-pi, pi]. It is NaN
            where a camera does not see `x`.
        jacobian : (..., h, n) array

        Raises
        ------
        ValueError
            If a shape is wrong.
        """
        output_count, input_count = self._core_model.get_shape()
        x, modes = _convert_rows(x, "x", input_count), _convert_rows(modes, "modes", output_count)
        shape = np.broadcast_shapes(x.shape[:-1], modes.shape[:-1])
        residual, jacobian = self._core_model.compute_residuals(
            np.broadcast_to(x, (*shape, input_count)),
            np.broadcast_to(modes, (*shape, output_count)),
        )
        shape = (*shape, output_count)
        return residual.reshape(shape), jacobian.reshape(*shape, input_count)


def _convert_rows(value: ArrayLike, parameter: str, length: int) -> Floats:
    array = convert_to_floats(value, parameter)
    if array.shape[-1:] != (length,):
        raise ValueError(f"{parameter} must have shape (..., {length}), got {array.shape}")
    return array


@dataclass(frozen=True, eq=False, init=False)
class Linear(Model):
    """A mode is ``H @ x``.

    Parameters
    ----------
    H : array_like, shape (h, n), or (n,) for one row

    Raises
    ------
    ValueError
        If `H` is not a finite matrix.
    """

    H: Floats

    def __init__(self, H: ArrayLike) -> None:
        if (matrix := np.atleast_2d(convert_to_floats(H, "H"))).ndim != 2:
            raise ValueError(f"H must have shape (h, n), got {matrix.shape}")
        self._set_parameters("Linear", H=matrix)


@dataclass(frozen=True, eq=False, init=False)
class Camera(Model):
    """A mode is the pixel of a 3-D point, in OpenCV's conventions.

    The camera sees the points in front of it, up to the angle at which its distortion polynomial
    folds back. OpenCV projects the others into the image too, where they would be false matches.

    Parameters
    ----------
    matrix : array_like, shape (3, 3)
        ``[[fx, skew, cx], [0, fy, cy], [0, 0, 1]]``, in pixels.
    rotation : array_like, shape (3,) or (3, 3)
        A Rodrigues vector or a matrix R. The point x is at ``R @ x + translation`` in the camera's
        frame.
    translation : array_like, shape (3,)
    distortions : array_like, optional
        OpenCV's 4, 5, 8 or 12 coefficients, starting with k1, k2, p1 and p2. For a fisheye, k1
        to k4.
    fisheye : bool, default False
        Use the model of ``cv2.fisheye``.
    name : str, optional
        Shown in errors and plots.
    size : (int, int), optional
        The image's width and height. It does not limit the projection.

    Attributes
    ----------
    rotation_matrix : (3, 3) array
    centre : (3,) array
        The centre of projection, in world coordinates.

    Raises
    ------
    ValueError
        If a shape is wrong, a value is not finite, or `rotation` is not a rotation.
    """

    matrix: Floats
    rotation: Floats
    translation: Floats
    distortions: Floats
    fisheye: bool
    name: str | None
    size: tuple[int, int] | None

    def __init__(
        self,
        matrix: ArrayLike,
        rotation: ArrayLike,
        translation: ArrayLike,
        distortions: ArrayLike | None = None,
        fisheye: bool = False,
        name: str | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        try:
            self._set_parameters(
                "Camera",
                matrix=matrix,
                rotation=np.squeeze(rotation),
                translation=np.squeeze(translation),
                distortions=() if distortions is None else np.ravel(distortions),
                fisheye=float(fisheye),
            )
        except ValueError as error:
            subject = "camera" if name is None else f"camera {name!r}"
            raise ValueError(f"{subject}: {error}") from None
        size = None if size is None else (int(size[0]), int(size[1]))
        vars(self).update(fisheye=bool(fisheye), name=name, size=size)

    @property
    def rotation_matrix(self) -> Floats:
        return self._core_model.get_pose()[0]

    @property
    def centre(self) -> Floats:
        return self._core_model.get_pose()[1]

    def project(self, points: ArrayLike) -> Floats:
        """Return the pixels (..., 2) of `points` (..., 3); NaN for those that it does not see."""
        return self.linearise_residual(_convert_rows(points, "points", 3), (0.0, 0.0))[0]

    def undistort(self, pixels: ArrayLike) -> Floats:
        """Return (X / Z, Y / Z) in the camera's frame for `pixels` (..., 2).

        It is NaN for a pixel to which no point projects.
        """
        return self._core_model.undistort_pixels(_convert_rows(pixels, "pixels", 2))


@dataclass(frozen=True, eq=False, init=False)
class Range(Model):
    """A mode is the distance of a position from `anchor`.

    Parameters
    ----------
    anchor : array_like, shape (n,)
        A point with 1 to 3 coordinates.

    Raises
    ------
    ValueError
        If `anchor` has another length, or is not finite.
    """

    anchor: Floats

    def __init__(self, anchor: ArrayLike) -> None:
        self._set_parameters("Range", anchor=anchor)


@dataclass(frozen=True, eq=False, init=False)
class RangeDifference(Model):
    """A mode is ``|x - a| - |x - b|``, as a time difference of arrival gives.

    Parameters
    ----------
    a, b : array_like, shape (n,)
        Two different points with 1 to 3 coordinates.

    Raises
    ------
    ValueError
        If the points are equal, differ in length, or are not finite.
    """

    a: Floats
    b: Floats

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._set_parameters("RangeDifference", a=a, b=b)


@dataclass(frozen=True, eq=False, init=False)
class Bearing(Model):
    """A mode is the direction from `origin` to a planar position, in radians. It wraps.

    Parameters
    ----------
    origin : array_like, shape (2,)

    Raises
    ------
    ValueError
        If `origin` has another length, or is not finite.
    """

    origin: Floats

    def __init__(self, origin: ArrayLike) -> None:
        self._set_parameters("Bearing", origin=origin)


@dataclass(frozen=True, eq=False, init=False)
class Rigid(Model):
    """A mode is where a planar pose maps `point`: it rotates it, and then adds (x, y).

    Parameters
    ----------
    point : array_like, shape (2,)

    Raises
    ------
    ValueError
        If `point` has another length, or is not finite.
    """

    point: Floats

    def __init__(self, point: ArrayLike) -> None:
        self._set_parameters("Rigid", point=point)


@dataclass(frozen=True, eq=False, init=False)
class RangeBearing(Model):
    """A mode is the position of a landmark that may have given the reading `z` to a planar pose.

    The residual is the landmark's range and bearing minus `z`, and the estimate's ``sigma`` has
    those units.

    Parameters
    ----------
    z : array_like, shape (2,)
        The range, and the bearing in radians from the heading.
    sensor_offset : float, default 0
        The distance by which the sensor is ahead of the pose.

    Raises
    ------
    ValueError
        If `z` has another length, or a value is not finite.
    """

    z: Floats
    sensor_offset: float

    def __init__(self, z: ArrayLike, sensor_offset: float = 0.0) -> None:
        self._set_parameters("RangeBearing", z=z, sensor_offset=float(sensor_offset))
        vars(self).update(sensor_offset=float(sensor_offset))


@dataclass(frozen=True, eq=False)
class Function(Model):
    """A mode is ``h(x)``. Only a filter takes this model, which it linearises at its prediction.

    Parameters
    ----------
    h : callable
        Maps the state, or the estimate's ``dims`` of it, to an array of shape (h,).
    jac : callable
        Maps the same argument to the Jacobian of `h`, of shape (h, n).
    period : array_like, shape (h,) or (), default inf
        For angles: each component of the residual is wrapped to within half its period of 0.

    Raises
    ------
    TypeError
        If `h` or `jac` is not callable.
    ValueError
        If `period` is not positive.
    """

    h: Callable[[Floats], ArrayLike]
    jac: Callable[[Floats], ArrayLike]
    period: ArrayLike = np.inf
    _handle = None

    def __post_init__(self) -> None:
        if not (callable(self.h) and callable(self.jac)):
            raise TypeError(f"h and jac must be callable, got {self.h!r} and {self.jac!r}")
        period = convert_to_floats(self.period, "period").copy()
        if period.ndim > 1 or not (period > 0).all():
            raise ValueError(f"period must be a positive number or vector, got {self.period!r}")
        vars(self)["period"] = period

    def linearise_residual(self, x: ArrayLike, modes: ArrayLike) -> tuple[Floats, Floats]:
        """Return ``h(x) - modes`` and ``jac(x)``, for one `x` of shape (n,)."""
        modes = np.atleast_1d(convert_to_floats(modes, "modes"))
        values, jacobian, period = self._predict_reading(convert_to_floats(x, "x"), modes.shape[-1])
        return wrap_angles(values - modes, period), jacobian

    def _predict_reading(self, x: Floats, count: int) -> tuple[Floats, Floats, Floats]:
        """Return ``h(x)``, its Jacobian and its period, for modes of `count` values."""
        # `h` may modify its argument, which `jac` needs.
        values = convert_to_floats(self.h(x.copy()), "h(x)").ravel()
        jacobian, period = convert_to_floats(self.jac(x.copy()), "jac(x)"), np.ravel(self.period)
        if values.size != count or period.size not in (1, count):
            raise ValueError(
                f"h(x) and period must have {count} values, as a mode, got {values.size} and "
                f"{period.size}"
            )
        if jacobian.ndim < 2 and 1 in (count, x.size) and jacobian.size == count * x.size:
            jacobian = jacobian.reshape(count, x.size)
        if jacobian.shape != (count, x.size):
            raise ValueError(f"jac(x) must have shape ({count}, {x.size}), got {jacobian.shape}")
        return values, jacobian, np.full(count, period)
