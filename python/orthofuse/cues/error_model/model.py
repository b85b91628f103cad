"""The fitted model of the errors of partial results."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from orthofuse._files import StrPath, write_atomically
from orthofuse.cues._linalg import Array, compute_psd_root
from orthofuse.cues.error_model.serialisation import (
    MALFORMED_JSON_ERRORS,
    decode_model,
    encode_model,
)

# The minimum of `CueModel.misfit_threshold`, and its value without a model.
MIN_MISFIT_THRESHOLD = 2.0


@dataclass(frozen=True, eq=False)
class CueModel:
    """The distribution of the offset from one cue's partial result to its finished one.

    The error e is modelled twice, given the change d between the cue's successive results and its
    latest step u. The paper's model is ``e = |d| A v`` for standard normal v. The regression model
    is ``e = s (bias[0] u / |u| + bias[1] d / |d| + error_root v)``, with a log-linear scale s.

    Attributes
    ----------
    A : ndarray, shape (n, n)
        The symmetric root of the maximum-likelihood ``S = A Aᵀ``; only S is identifiable.
    tail_share : float
        The fraction of the trace of S that comes from the largest 1% of the samples.
    sample_count : int
        The number of partial results that the regression model was fitted on.
    scale_weights : ndarray, shape (6,)
        The weights of log s on `StepStatistics.compute_features`.
    bias : ndarray, shape (2,)
    error_root : ndarray, shape (n, n)
        It has unit norm in the model's metric.
    typical_misfit : float
        The median mean squared residual at convergence, and at least 1.
    misfit_threshold : float
        The multiple of `typical_misfit` above which a run is probably in a wrong local minimum.
    one_step : bool
        The cue declared that its first step is exact.
    linear : bool
        Its first step was exact in every example.
    information_root : ndarray, shape (k, n)
        A root of the mean information, for scheduling the cue before it has run.
    forecast_weights : ndarray, shape (7,)
        The weights with which the scheduler predicts log s² after the cue's next step.
    step_seconds : float
        The median time of a step in training.
    """

    A: Array
    tail_share: float
    sample_count: int
    scale_weights: Array
    bias: Array
    error_root: Array
    typical_misfit: float
    misfit_threshold: float
    one_step: bool
    linear: bool
    information_root: Array
    forecast_weights: Array
    step_seconds: float

    @property
    def S(self) -> Array:
        """The covariance of ``e / |d|`` in the paper's model, of shape (n, n)."""
        covariance: Array = self.A @ self.A.T
        return covariance


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The error models of a set of cues, from `fit`.

    Attributes
    ----------
    cues : dict of str to CueModel
        By name, in the order of the examples' cues.
    metric : ndarray, shape (n, n)
        M, in the length ``|d|² = dᵀ M d``.
    min_length : float
        The length in that metric below which errors are not distinguished.
    tolerance : float
    start : str
        The training settings, which `integrate` takes as its defaults.
    calibration : dict of str to ndarray
        By schedule, the divisor of the cues' information after 0, 1, ... steps.
    """

    cues: dict[str, CueModel]
    metric: Array
    min_length: float
    tolerance: float
    start: str
    calibration: dict[str, Array]

    @cached_property
    def metric_root(self) -> Array:
        """N of shape (rank, n), with ``NᵀN = metric``."""
        return compute_psd_root(self.metric, "metric")[0]

    def get_tempering(self, table_name: str, step_count: int) -> float:
        """Return the divisor of the cues' information.

        Parameters
        ----------
        table_name : str
            A key of `calibration`.
        step_count : int
            The non-negative index into that table. Counts beyond its end use the last entry.

        Returns
        -------
        float
            1 if `calibration` has no such table.
        """
        factors = self.calibration.get(table_name)
        return 1.0 if factors is None else float(factors[min(step_count, len(factors) - 1)])

    def save(self, path: StrPath) -> None:
        """Write the model as versioned JSON, from which `load` restores it exactly.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        OSError
            If the write fails. An existing file is then unchanged.
        """
        text = encode_model(asdict(self))
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that `save` wrote. Nothing in it is executed.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        OSError
            If the file cannot be read.
        ValueError
            If it has another format or version, or an invalid value.
        """
        try:
            attributes = decode_model(Path(path).read_bytes())
        except MALFORMED_JSON_ERRORS as error:
            cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot load {path} as a cue model: {cause}") from error
        cues = {name: CueModel(**cue) for name, cue in attributes.pop("cues").items()}
        return cls(cues, **attributes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return NotImplemented
        left, right = (encode_model(asdict(model), allow_nan=True) for model in (self, other))
        return left == right

    def __repr__(self) -> str:
        return f"<Model of cues {list(self.cues)} on {len(self.metric)} coordinates>"
