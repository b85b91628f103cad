"""The normal distribution that represents a prior or an estimate."""

from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from orthofuse.cues._labels import ALL_AXES, ROWS, Labels, align_arguments, align_to_state
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import (
    check_finite,
    convert_to_covariance,
    convert_to_finite_vector,
    convert_to_matrix,
)
from orthofuse.cues.result import Integration


class GaussianLike(Protocol):
    """Any object with a mean and a covariance, such as a `Gaussian` or an `Integration`."""

    @property
    def mean(self) -> Array: ...
    @property
    def cov(self) -> Array: ...


class Gaussian:
    """A normal distribution over the state. It copies its arguments, and is read-only.

    Parameters
    ----------
    mean : array_like, shape (n,) or (n, 1)
    cov : array_like, shape (n, n), (n,) or ()
        A positive semidefinite matrix, its diagonal, or one variance for all coordinates.
        Directions with zero variance stay fixed.

    Raises
    ------
    ValueError
        If a shape is wrong, a value is not finite, `cov` is not positive semidefinite, or labels
        conflict.
    """

    __slots__ = ("_cov", "_labels", "_mean", "_root")

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        vector = convert_to_finite_vector(mean, "mean")
        labels, (_, cov) = align_arguments(
            vector.size, ("mean", mean, ALL_AXES), ("cov", cov, ALL_AXES)
        )
        matrix, root = convert_to_covariance(cov, "cov", vector.size)
        self._set_state(vector.copy(), matrix, root, labels)

    @classmethod
    def from_root(cls, mean: ArrayLike, root: ArrayLike, labels: Labels | None = None) -> Self:
        """Create a Gaussian from a root of its covariance, which has twice the dynamic range.

        Parameters
        ----------
        mean : array_like, shape (n,) or (n, 1)
        root : array_like, shape (n, k)
            L with ``L Lᵀ = cov``.
        labels : tuple, optional
            The label of each coordinate.

        Raises
        ------
        ValueError
            If a shape is wrong, a value is not finite, or labels conflict.
        """
        self = cls.__new__(cls)
        labels, (mean, root) = align_arguments(
            np.size(mean), ("mean", mean, ALL_AXES), ("root", root, ROWS), state_labels=labels
        )
        vector = convert_to_finite_vector(mean, "mean")
        matrix = convert_to_matrix(root, "root", vector.size).copy()
        self._set_state(vector.copy(), check_finite(matrix.dot(matrix.T), "cov"), matrix, labels)
        return self

    def _set_state(self, mean: Array, cov: Array, root: Array, labels: Labels | None) -> None:
        mean.flags.writeable = cov.flags.writeable = root.flags.writeable = False
        self._mean, self._cov, self._root, self._labels = mean, cov, root, labels

    @property
    def mean(self) -> Array:
        """The mean, of shape (n,)."""
        return self._mean

    @property
    def cov(self) -> Array:
        """The covariance, of shape (n, n)."""
        return self._cov

    @property
    def root(self) -> Array:
        """L of shape (n, rank), with ``L Lᵀ = cov``."""
        return self._root

    @property
    def labels(self) -> Labels | None:
        """The coordinate labels of labelled arguments, to which those of cues are matched."""
        return self._labels

    def __repr__(self) -> str:
        return f"Gaussian(mean={self.mean!r}, cov={self.cov!r})"


def convert_to_gaussian(value: GaussianLike, name: str) -> Gaussian:
    """Return a validated `Gaussian` with the mean and covariance of `value`."""
    if isinstance(value, Gaussian):
        return value
    if isinstance(value, Integration):
        # The root keeps digits that the covariance has lost, unless the covariance was edited.
        is_current = (value.root.dot(value.root.T) == value.cov).all()
        root = value.root if is_current else Gaussian(value.mean, value.cov).root
        return Gaussian.from_root(value.mean, root, value.labels)
    if not hasattr(value, "cov"):
        raise TypeError(f"{name} must be a Gaussian(mean, cov), got {type(value).__name__}")
    return Gaussian(value.mean, value.cov)


def convert_to_state(value: ArrayLike, name: str, size: int, labels: Labels | None) -> Array:
    """Return a finite point of a state that has `size` coordinates with these `labels`."""
    return convert_to_finite_vector(align_to_state(value, name, size, labels), name, size)
