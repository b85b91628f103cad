"""The result of one step of a cue, in whitened coordinates, with its predicted error.

The state is ``prior.mean + prior.root @ w``, so the prior of w is N(0, I). This needs no inverse of
the prior, which may therefore be singular, and counts the prior exactly once in each fusion.
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import NamedTuple

from orthofuse._core import (
    compute_damped_step,
    compute_residual_cost,
    compute_squared_norm,
    inflate_system,
    whiten_system,
)
from orthofuse.cues._labels import check_label_order, find_state_dims
from orthofuse.cues._linalg import Array
from orthofuse.cues._validation import select_coordinates
from orthofuse.cues.error_model.features import StepStatistics, predict_log_linear
from orthofuse.cues.error_model.model import CueModel
from orthofuse.cues.evidence import Evidence
from orthofuse.cues.gaussian import Gaussian
from orthofuse.cues.integration.records import CueRecord

type Evaluations = dict[CueRecord, CueEvaluation]


class ErrorPredictor(NamedTuple):
    """How a run predicts errors. `metric_root` measures changes of w in the model's metric."""

    metric_root: Array
    min_length: float
    use_regression: bool


@dataclass(slots=True)
class PredictedError:
    """An error's `mean` in w, and its covariance ``variance · root rootᵀ`` in a system's target."""

    variance: float
    root: Array
    mean: Array | None
    statistics: StepStatistics


class CueEvaluation:
    """The evidence of a step from `point`, which is the state `x`, as a system in w.

    Steps and errors are computed on first use.
    """

    def __init__(
        self,
        record: CueRecord,
        evidence: Evidence,
        point: Array,
        x: Array,
        prior: Gaussian,
        previous: CueEvaluation | None = None,
        predictor: ErrorPredictor | None = None,
    ) -> None:
        if evidence.labels and evidence.dims is None:
            evidence = replace(evidence, dims=find_state_dims(evidence.labels, prior.labels))
        self.evidence, self.point, self.previous = evidence, point, previous
        rows, target, dims, basis = evidence.rows, evidence.target, evidence.dims, prior.root
        if dims is not None:
            x, basis = select_coordinates(x, dims), basis[dims]
        if rows.shape[1] != x.size:
            raise ValueError(
                f"the Jacobian or estimate must have {x.size} columns, one per coordinate that the "
                f"cue observes, got {rows.shape[1]}"
            )
        if evidence.labels and prior.labels:
            check_label_order(evidence.labels, "the cue", prior.labels, "the state", dims)
        if evidence.origin is not None:
            target = target + rows.dot(evidence.origin - x)
        self.observed_x = x
        self.system = whiten_system(rows, target, basis, point)
        self.is_final = evidence.final or record.one_step
        self.step_index: int = previous.step_index + 1 if previous else 0
        self.typical_misfit = record.model.typical_misfit if record.model else 1.0
        self._model, self._predictor = record.model, None if self.is_final else predictor
        self._inflated_systems: dict[tuple[float, float], Array] = {}
        # Attributes that every instance has are faster to read than those of the class.
        self._step_root: Array | None = None
        self._step: Array | None = None
        self._change: Array | None = None
        self._error: PredictedError | None = None

    @property
    def rows(self) -> Array:
        """The system without its column of targets."""
        return self.system[:, :-1]

    @property
    def misfit_bound(self) -> float:
        """Two standard deviations above the mean misfit of this many unit residuals."""
        return 1.0 + sqrt(8.0 / self.evidence.count)

    def move_evidence(self, x: Array) -> Evidence:
        """Return the evidence that a linear cue would give at the state `x`."""
        evidence, start = self.evidence, self.observed_x
        origin = start if evidence.origin is None else evidence.origin
        before, after = (
            compute_squared_norm(evidence.rows.dot(state - origin) - evidence.target)
            for state in (start, x if evidence.dims is None else x[evidence.dims])
        )
        chi2 = None if evidence.chi2 is None else max(0.0, evidence.chi2 - before + after)
        return replace(evidence, origin=origin, chi2=chi2)

    def compute_step(self, point: Array) -> Array:
        """Return the cue's own step from `point`. The prior only damps weak directions."""
        step, self._step_root = compute_damped_step(self.system, point, self._step_root)
        return step

    @property
    def step(self) -> Array:
        """The step u from its own point."""
        if self._step is None:
            self._step = self.compute_step(self.point)
        return self._step

    @property
    def change(self) -> Array:
        """The change d since the cue's previous result (Eq. 8).

        Both results are taken from the same point. So the change has no unobserved component, and
        it is exactly zero for a linear cue and at a fixed point, even if cues disagree.
        """
        if self._change is None:
            previous, step = self.previous, self.step
            self._change = step - previous.compute_step(self.point) if previous else step
        return self._change

    def compute_chi2(self, point: Array) -> float | None:
        """Return the sum of squared residuals: measured at its own point, predicted elsewhere."""
        measured = self.evidence.chi2
        if measured is not None and point is self.point:
            return measured
        if measured is None and not self.is_final:
            return None
        predicted = compute_residual_cost(self.system, point)
        if measured is None:
            return predicted
        increase = predicted - compute_residual_cost(self.system, self.point)
        return max(0.0, measured + increase)

    def compute_misfit(self, point: Array) -> float | None:
        """Return the mean squared residual, divided by its typical value."""
        chi2 = self.compute_chi2(point)
        return None if chi2 is None else chi2 / self.evidence.count / self.typical_misfit

    def compute_excess_misfit(self, point: Array) -> float:
        """Return the misfit divided by `misfit_bound`, and at least 1."""
        return max(1.0, (self.compute_misfit(point) or 0.0) / self.misfit_bound)

    @property
    def error(self) -> PredictedError | None:
        """The error that finishing the cue would remove, or None if it is final or has no model."""
        if self._error is None and self._predictor and self._model:
            self._error = self._predict_error(self._model, *self._predictor)
        return self._error

    def _predict_error(
        self, model: CueModel, metric_root: Array, min_length: float, use_regression: bool
    ) -> PredictedError:
        evidence, previous, step, change = self.evidence, self.previous, self.step, self.change
        step_length = sqrt(compute_residual_cost(metric_root, step))
        statistics = StepStatistics(
            sqrt(compute_residual_cost(metric_root, change)) if previous else step_length,
            sqrt(compute_residual_cost(metric_root, previous.change)) if previous else None,
            step_length,
            (evidence.chi2 or 0.0) / evidence.count,
        )
        scale, root, mean = statistics.change_length, model.A, None
        if use_regression:
            features = statistics.compute_features(min_length, model.typical_misfit)
            scale = predict_log_linear(model.scale_weights, features)
            step_bias, change_bias = model.bias.tolist()
            step_weight = scale * step_bias / (step_length + min_length)
            change_weight = scale * change_bias / (statistics.change_length + min_length)
            if previous:
                mean = step * step_weight + change * change_weight
            else:
                mean = step * (step_weight + change_weight)
            root = model.error_root
        root = evidence.rows.dot(root if evidence.dims is None else root[evidence.dims])
        return PredictedError(scale * scale, root, mean, statistics)

    def build_system(self, noise_scale: float, inflation: float) -> Array:
        """Return the system with its noise variance scaled, plus `inflation` times its error's."""
        system = self.system
        if not inflation or (error := self.error) is None:
            return system if noise_scale == 1.0 else system / sqrt(noise_scale)
        key = noise_scale, inflation
        if key not in self._inflated_systems:
            variance = inflation * error.variance / noise_scale
            system = inflate_system(system, error.root, variance, error.mean)
            self._inflated_systems[key] = system if noise_scale == 1 else system / sqrt(noise_scale)
        return self._inflated_systems[key]
