"""Run the examples, and collect the samples that the error model is fitted on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from orthofuse.cues._linalg import Array
from orthofuse.cues.error_model.features import StepStatistics
from orthofuse.cues.integration.evaluation import CueEvaluation
from orthofuse.cues.integration.records import CueRecord
from orthofuse.cues.integration.run import Run
from orthofuse.cues.integration.scheduler import GreedyScheduler, compute_fused_variance
from orthofuse.cues.integration.settings import Settings
from orthofuse.cues.integration.strategies import EarlyStrategy
from orthofuse.cues.result import Status
from orthofuse.cues.training.examples import Example

# In typical misfits. A run that ends above this is in a wrong local minimum, and gives no samples.
_MAX_FINAL_MISFIT = 4.0


@dataclass(slots=True)
class ErrorSample:
    """A partial result's step and change, and its actual error, in the units of the state."""

    example_index: int
    error: Array
    step: Array
    change: Array
    statistics: StepStatistics


@dataclass(slots=True)
class CueSamples:
    """The samples of one cue, and its totals over the converged runs."""

    errors: list[ErrorSample] = field(default_factory=list)
    misfits: list[float] = field(default_factory=list)
    step_seconds: list[float] = field(default_factory=list)
    information_sum: Array | float = 0.0

    def add_run(self, record: CueRecord, last: CueEvaluation, solution: Array, size: int) -> None:
        """Add the totals of a run that converged at the whitened point `solution`."""
        evidence = last.evidence
        rows = np.zeros((len(evidence.rows), size))
        rows[:, slice(None) if evidence.dims is None else evidence.dims] = evidence.rows
        self.information_sum += rows.T @ rows
        self.step_seconds.append(record.seconds / record.evaluation_count)
        if (chi2 := last.compute_chi2(solution)) is not None:
            self.misfits.append(chi2 / evidence.count)

    def compute_typical_misfit(self) -> float:
        """Return the median misfit, and at least 1: a smaller one does not mean more precision."""
        return max(1.0, float(np.median(self.misfits or [1.0])))


def collect_samples(
    examples: Sequence[Example], settings: Settings
) -> tuple[dict[str, CueSamples], float]:
    """Return each cue's samples, and the median length of a step at the tolerance."""
    model = settings.model
    assert model is not None
    samples: dict[str, CueSamples] = defaultdict(CueSamples)
    variances, converged_runs = [], []
    for index, example in enumerate(examples):
        run = Run(example.prior, example.cues, settings)
        history = _record_evaluations(run)
        if run.status is not Status.CONVERGED:
            continue
        solution, upper = run.compute_estimate()
        variances.append(compute_fused_variance(upper, model.metric_root @ run.prior.root))
        run_samples = []
        for record, last in run.strategy.evaluations.items():
            cue_samples = samples[record.name]
            cue_samples.add_run(record, last, solution, len(model.metric))
            if not record.one_step:
                errors = _compute_errors(index, history[record], last, solution, run.prior.root)
                misfit = cue_samples.misfits[-1] if last.evidence.chi2 else 0.0
                run_samples.append((record.name, errors, misfit))
        converged_runs.append(run_samples)
    if not converged_runs and settings.strategy == "partial":
        raise ValueError(
            f"no example converged within max_iterations={settings.max_iterations}; the last one "
            f"ended with: {run.build_result().message}"
        )
    limits = {name: _MAX_FINAL_MISFIT * s.compute_typical_misfit() for name, s in samples.items()}
    for run_samples in converged_runs:
        if all(misfit <= limits[name] for name, _, misfit in run_samples):
            for name, errors, _ in run_samples:
                samples[name].errors += errors
    return samples, model.tolerance * float(np.sqrt(np.median(variances or [1.0])))


def _record_evaluations(run: Run) -> dict[CueRecord, list[CueEvaluation]]:
    """Finish the run, and return each cue's evaluations."""
    history = defaultdict(list)
    run.on_evaluation = lambda record, evaluation: history[record].append(evaluation)
    for _ in run:
        pass
    return history


def _compute_errors(
    example_index: int,
    evaluations: Sequence[CueEvaluation],
    last: CueEvaluation,
    solution: Array,
    prior_root: Array,
) -> list[ErrorSample]:
    """Compare each partial result with the last, both taken from `solution` (Eq. 3)."""
    final_step = last.compute_step(solution)
    return [
        ErrorSample(
            example_index,
            prior_root @ (final_step - evaluation.compute_step(solution)),
            prior_root @ evaluation.step,
            prior_root @ evaluation.change,
            evaluation.error.statistics,
        )
        for evaluation in evaluations
        # An evaluation from before an exact measurement is in other whitened coordinates.
        if evaluation is not last and evaluation.point.size == solution.size and evaluation.error
    ]


def sample_forecasts(
    example: Example, settings: Settings, rng: np.random.Generator
) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Step cues in random order. Yield each one's name, features and resulting log variance."""
    run = Run(example.prior, example.cues, replace(settings, schedule="round-robin"))
    steps = iter(run)
    next(steps, None)  # The first yield follows the one-step cues.
    predictor, selections = run.predictor, []
    assert predictor is not None
    scheduler = GreedyScheduler(run.prior, predictor, run.budget)

    def select_random_cue(candidates: Sequence[CueRecord], strategy: EarlyStrategy) -> CueRecord:
        record = candidates[int(rng.integers(len(candidates)))]
        variance = compute_fused_variance(strategy.compute_estimate()[1], predictor.metric_root)
        selections.append((record, scheduler.compute_forecast_features(record, strategy, variance)))
        return record

    run.select_cue = select_random_cue
    for _ in steps:
        if not selections:
            return
        record, features = selections.pop()
        if (evaluation := run.strategy.evaluations.get(record)) is not None:
            log_variance = scheduler.update_history(record, evaluation).log_variance
            yield record.name, (*features, log_variance)
