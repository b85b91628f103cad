"""One integration: evaluate the cues, in rounds or one at a time, until convergence or a limit."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from math import isfinite, log, nan, tau

from orthofuse._core import (
    compute_residual_cost,
    compute_squared_norm,
    solve_information_system,
    solve_transposed,
)
from orthofuse.cues._constraints import condition_gaussian
from orthofuse.cues._linalg import Array
from orthofuse.cues.error_model.calibration import CONVERGED_TABLE, compute_tempered_root
from orthofuse.cues.error_model.model import MIN_MISFIT_THRESHOLD
from orthofuse.cues.evidence import Cue
from orthofuse.cues.gaussian import Gaussian, GaussianLike, convert_to_gaussian
from orthofuse.cues.integration.budget import Budget
from orthofuse.cues.integration.evaluation import CueEvaluation, ErrorPredictor
from orthofuse.cues.integration.jacobian_check import detect_wrong_jacobian
from orthofuse.cues.integration.records import CueRecord, create_cue_records
from orthofuse.cues.integration.safeguarded import (
    WARMUP_ITERATIONS,
    SafeguardedStrategy,
    select_best_attempt,
)
from orthofuse.cues.integration.scheduler import CueSelector, GreedyScheduler, select_round_robin
from orthofuse.cues.integration.settings import DEFAULT_MAX_ITERATIONS, DEFAULT_TOLERANCE, Settings
from orthofuse.cues.integration.strategies import EarlyStrategy, LateStrategy, PaperStrategy
from orthofuse.cues.result import CueReport, CueState, Integration, Status
from orthofuse.cues.sources import Measurement

_STRATEGY_TYPES: dict[str, type[EarlyStrategy]] = {
    "partial": SafeguardedStrategy,
    "paper": PaperStrategy,
    "early": EarlyStrategy,
    "late": LateStrategy,
}

# Yields whether the estimate was just fused, and returns the limit that stopped it, if any.
type _Steps = Generator[bool, None, Status | None]


class Run:
    """Iterate over it to take the steps. `build_result` may be called between any two.

    Exact measurements replace `prior`, and so the whitened coordinates, before the first yield.
    """

    def __init__(self, prior: GaussianLike, cues: Iterable[Cue], settings: Settings) -> None:
        self.budget = Budget(settings)
        prior = convert_to_gaussian(prior, "prior")
        self._settings, model = settings, settings.model
        self._records = create_cue_records(cues, model, prior.mean.size)
        for record in self._records if prior.labels else ():
            if isinstance(record.cue, Measurement):
                record.cue = record.cue.match_state(prior.labels)
        self._iterative_records = [record for record in self._records if not record.one_step]
        is_partial = settings.strategy == "partial"
        self._use_regression = is_partial and model is not None
        default_schedule = "greedy" if self.budget.is_limited and self._use_regression else "rounds"
        has_choice = len(self._iterative_records) > 1
        self._schedule = (settings.schedule or default_schedule) if has_choice else "rounds"
        self._start = settings.start or (
            "prior" if not is_partial else model.start if model else "one-step"
        )
        self._max_iterations = (
            DEFAULT_MAX_ITERATIONS if settings.max_iterations is None else settings.max_iterations
        )
        self._tolerance = settings.tolerance or (model.tolerance if model else DEFAULT_TOLERANCE)
        self.status = Status.RUNNING
        self.on_evaluation: Callable[[CueRecord, CueEvaluation], None] | None = None
        self._first_attempt: SafeguardedStrategy | None = None
        # The cues whose first step exceeds a limit, with that limit.
        self._skipped: dict[CueRecord, Status] = {}
        self._prediction = prior.mean
        self._set_prior(prior)

    def _set_prior(self, prior: Gaussian) -> None:
        """Set `prior`, and create everything that depends on its whitened coordinates."""
        self.prior, self.predictor, model = prior, None, self._settings.model
        if model is not None and self._settings.strategy in ("partial", "paper"):
            metric_root = model.metric_root.dot(prior.root)
            self.predictor = ErrorPredictor(metric_root, model.min_length, self._use_regression)
        self.select_cue: CueSelector = select_round_robin
        if self._schedule == "greedy" and self.predictor:
            self.select_cue = GreedyScheduler(prior, self.predictor, self.budget).select_cue
        self.strategy = self._create_strategy()
        self._point_and_state = self.strategy.point, prior.mean

    def _create_strategy(self) -> EarlyStrategy:
        scaling = self._settings.misfit_scaling
        strategy = _STRATEGY_TYPES[self._settings.strategy](
            self.prior.root.shape[1],
            self._tolerance,
            self._use_regression if scaling is None else scaling,
        )
        strategy.has_model = self._settings.model is not None
        if isinstance(strategy, SafeguardedStrategy):
            strategy.is_inflating = self._use_regression
        return strategy

    def __iter__(self) -> Iterator[bool]:
        limit = yield from self._run_attempts()
        self.strategy, self._first_attempt = self._get_best_strategy(), None
        if self.strategy.status is Status.CONVERGED:
            self._check_jacobians()
        self.status = self.strategy.status
        if limit is not None and self.status is Status.RUNNING:
            self.status = limit
        elif self._skipped and self.status is Status.CONVERGED:
            self.status = next(iter(self._skipped.values()))
        elif not self.strategy.evaluations:
            self.status = Status.NO_EVIDENCE

    def _run_attempts(self) -> _Steps:
        _reset_cues(self._records)
        if self._evaluate_linear_cues() is None and not self._get_active_records():
            self.strategy.status = Status.CONVERGED
            return None
        first, initial = self.strategy, dict(self.strategy.evaluations)
        if initial and self._start == "one-step":
            first.point = solve_information_system(first.build_systems(), first.size)[0]
        yield False
        if not (initial and isinstance(first, SafeguardedStrategy)):
            return (yield from self._run_rounds())

        # Inflation relies on the one-step cues even when they are wrong. If that leads to a poor
        # fit, restart from the prior mean, and finish the better of the two attempts.
        needs_restart = partial(self._needs_restart, first)
        if (limit := (yield from self._run_rounds(needs_restart))) or not needs_restart():
            return limit
        self._first_attempt, self.strategy = first, self._create_strategy()
        assert isinstance(self.strategy, SafeguardedStrategy)
        self.strategy.evaluations, self.strategy.is_inflating = initial, False
        _reset_cues(self._get_active_records())
        if limit := (yield from self._run_rounds()):
            return limit
        self.strategy, self._first_attempt = self._get_best_strategy(), None
        return (yield from self._run_rounds())

    def _evaluate_linear_cues(self) -> Status | None:
        """Take the steps that are known to be exact. Return a limit that prevented one, if any."""
        limit, use_fitted = None, self._use_regression and self._max_iterations > 0
        linear = [r for r in self._records if r.one_step or (use_fitted and r.is_linear)]
        for record in sorted(linear, key=_is_periodic):
            if exceeded := self.budget.find_exceeded_limit(record):
                limit = exceeded
            elif _is_periodic(record):
                # From a diffuse prior, angles that agree could be unwrapped a whole period apart.
                systems, size = self.strategy.build_systems(), self.strategy.size
                self._step_cue(record, solve_information_system(systems, size)[0])
            else:
                self._step_cue(record)
        return limit

    def _run_rounds(self, should_stop: Callable[[], bool] = lambda: False) -> _Steps:
        strategy = self.strategy
        if limit := (yield from self._run_single_steps()):
            return limit
        batch = self._get_active_records()
        if not strategy.move_count:
            batch = [r for r in batch if not (r.is_linear and r in strategy.evaluations)] or batch
        while strategy.status is Status.RUNNING and not should_stop():
            blocked = {}
            for record in batch:
                if exceeded := self._find_exceeded_limit(record):
                    limit = blocked[record] = exceeded
                    continue
                self._step_cue(record)
                if record is not batch[-1]:
                    yield False
            if limit:
                # A cue whose first step exceeds a limit must not block the other cues.
                has_stepped = any(record.step_count for record in blocked)
                if has_stepped or all(map(self._find_exceeded_limit, batch)):
                    return limit
                self._skipped |= blocked
                limit = None
            strategy.finish_round()
            if not (batch := self._get_active_records()):
                strategy.status = Status.CONVERGED
            if strategy.status is Status.RUNNING:
                if all(map(self._find_exceeded_limit, batch)):
                    return self._find_exceeded_limit(batch[0])
                yield True
        return None

    def _run_single_steps(self) -> _Steps:
        """Fuse after each step of one cue, until rounds are needed to confirm convergence."""
        strategy = self.strategy
        if self._schedule == "rounds" or strategy.move_count:
            return None
        assert isinstance(strategy, SafeguardedStrategy)
        pending = [r for r in self._get_active_records() if r not in strategy.evaluations]
        while pending:
            if not (candidates := [r for r in pending if not self._find_exceeded_limit(r)]):
                return self._find_exceeded_limit(pending[0])
            self._step_cue(self.select_cue(candidates, strategy))
            strategy.point, upper = strategy.compute_annealed_estimate()
            strategy.move_count += 1
            yield True
            active = self._get_active_records()
            if all(record.step_count >= WARMUP_ITERATIONS for record in active):
                break
            pending = [
                record
                for record in active
                if record.state in (CueState.NOT_RUN, CueState.UNFINISHED)
                and not (
                    (latest := strategy.evaluations.get(record))
                    and strategy.measure_step(strategy.point - latest.point, upper)
                    < self._tolerance
                )
            ]
        return None

    def _get_active_records(self) -> list[CueRecord]:
        return [
            record
            for record in self._records
            if not (
                record.step_count == 1 and (record.one_step or record.state is CueState.NO_EVIDENCE)
            )
            and record not in self._skipped
            and self.strategy.needs_step(record)
        ]

    def _find_exceeded_limit(self, record: CueRecord) -> Status | None:
        if record.step_count >= self._max_iterations:
            return Status.MAX_ITERATIONS
        return self.budget.find_exceeded_limit(record) if self.budget.is_limited else None

    def _step_cue(self, record: CueRecord, point: Array | None = None) -> None:
        """Step a cue, and replace its previous evaluation."""
        evaluations = self.strategy.evaluations
        point = self.strategy.get_start_point(record) if point is None else point
        previous = evaluations.pop(record, None)
        if point is not self._point_and_state[0]:
            self._point_and_state = point, self.prior.mean + self.prior.root.dot(point)
        x = self._point_and_state[1]
        record.step_count += 1
        try:
            evidence = self.budget.call_cue(record, x)
            if evidence is None or evidence.count <= 0:
                record.state = CueState.NO_EVIDENCE if evidence is None else CueState.NOT_FINITE
                return
            evaluations[record] = CueEvaluation(
                record, evidence, point, x, self.prior, previous, self.predictor
            )
            if evidence.constraints is not None:
                self._apply_constraints(record)
        except Exception as error:
            error.add_note(f"Raised for the cue {record.name!r}.")
            raise
        record.state = CueState.UNFINISHED
        if self.on_evaluation is not None:
            self.on_evaluation(record, self.strategy.evaluations[record])
        elif previous and previous.previous and (oldest := previous.previous.previous):
            oldest.previous = None  # Bound the memory: no error or check depends on earlier steps.

    def _apply_constraints(self, record: CueRecord) -> None:
        """Condition the prior on a cue's exact equations, and convert the linear cues' results."""
        evaluations = self.strategy.evaluations
        evidence, x = evaluations[record].evidence, evaluations[record].observed_x
        if not record.one_step:
            raise ValueError("a cue with a singular covariance must have one_step=True, got False")
        assert evidence.constraints is not None
        origin = x if evidence.origin is None else evidence.origin
        self._set_prior(condition_gaussian(self.prior, evidence.constraints, origin, evidence.dims))
        point, mean = self._point_and_state
        for other, evaluation in evaluations.items():
            self.strategy.evaluations[other] = CueEvaluation(
                other, evaluation.move_evidence(mean), point, mean, self.prior, None, self.predictor
            )

    def _needs_restart(self, strategy: SafeguardedStrategy) -> bool:
        is_warmup = strategy.move_count < WARMUP_ITERATIONS or not strategy.accepted
        if strategy.status is Status.RUNNING and is_warmup:
            return False
        point, evaluations = strategy.get_best_iterate()
        if self._start == "one-step" and any(
            record.state is CueState.NOT_FINITE and not (record.is_linear or record in evaluations)
            for record in self._records
        ):
            return True  # The one-step cues may have moved the start out of a cue's domain.
        return any(
            evaluation.compute_excess_misfit(point)
            > (record.model.misfit_threshold if record.model else MIN_MISFIT_THRESHOLD)
            for record, evaluation in evaluations.items()
            if not record.is_linear
        )

    def _get_best_strategy(self) -> EarlyStrategy:
        if self._first_attempt is None:
            return self.strategy
        assert isinstance(self.strategy, SafeguardedStrategy)
        return select_best_attempt(self._first_attempt, self.strategy)

    def _check_jacobians(self) -> None:
        """Change the status from converged to stalled if a wrong Jacobian gave the result."""
        for record, evaluation in self.strategy.evaluations.items():
            probe = partial(self._probe_cue, record)
            if detect_wrong_jacobian(evaluation, self.strategy, self.prior, probe):
                record.state, self.strategy.status = CueState.WRONG_JACOBIAN, Status.STALLED

    def _probe_cue(self, record: CueRecord, point: Array) -> CueEvaluation | None:
        """Evaluate a cue without fusing the result, unless that exceeds a limit."""
        if limit := self.budget.find_exceeded_limit(record):
            self._skipped[record] = limit
            return None
        x = self.prior.mean + self.prior.root.dot(point)
        evidence = self.budget.call_cue(record, x)
        if evidence is None or evidence.count <= 0 or evidence.chi2 is None:
            return None
        return CueEvaluation(record, evidence, point, x, self.prior)

    @property
    def _is_finished(self) -> bool:
        """Whether the run is over, and the cues that ran have converged."""
        return self.status is not Status.RUNNING and self.strategy.status is Status.CONVERGED

    def get_calibration_key(self) -> tuple[str, int]:
        """Return the name of the current calibration table, and the step count to look up."""
        if self._is_finished:
            return CONVERGED_TABLE, 0
        is_timed = self._schedule == "greedy" and self._settings.deadline is not None
        step_count = sum(record.step_count for record in self._iterative_records)
        return self._schedule + (" by time" if is_timed else ""), step_count

    def compute_estimate(self) -> tuple[Array, Array]:
        """Return the whitened mean and the root of its information, before calibration."""
        return self._get_best_strategy().compute_estimate()

    def build_result(self) -> Integration:
        """Return the current estimate."""
        strategy, prior, model = self._get_best_strategy(), self.prior, self._settings.model
        point, upper = strategy.compute_estimate()
        tempering = 1.0
        if self._use_regression and model and self._settings.calibrate:
            tempering = model.get_tempering(*self.get_calibration_key())
        if tempering == 1.0:
            rows = solve_transposed(upper, prior.root.T)
        else:
            rows = compute_tempered_root(strategy.build_reported_systems(), point, tempering)
            rows = rows.dot(prior.root.T)
        mean, cov = prior.mean + prior.root.dot(point), rows.T.dot(rows)
        if not isfinite(compute_squared_norm(mean) + compute_squared_norm(rows)):
            raise FloatingPointError("the fusion overflowed: check the scale of the cues")
        cues = {record.name: self._build_cue_report(record, strategy) for record in self._records}
        counted = self._iterative_records or self._records
        iterations = max([record.step_count for record in counted], default=0)
        seconds = self.budget.get_elapsed_seconds()
        return Integration(mean, cov, rows.T, self.status, iterations, cues, seconds, prior.labels)

    def compute_likelihood(self) -> tuple[float, dict[str, Array]]:
        """Return the cues' log likelihood under the prior, and the measurements' innovations."""
        evaluations, innovations = self.strategy.evaluations, {}
        systems = [evaluation.system for evaluation in evaluations.values()]
        point, upper = solve_information_system(systems, self.strategy.size)
        cost = compute_squared_norm(point) + 2 * sum(map(log, upper.diagonal().tolist()))
        for record, evaluation in evaluations.items():
            if (chi2 := evaluation.compute_chi2(point)) is None:
                chi2 = compute_residual_cost(evaluation.system, point)
            cost += chi2 + log(tau) * evaluation.evidence.count
            if evaluation.evidence.constraints is not None:
                cost = nan
            if isinstance(record.cue, Measurement):
                cost -= 2 * record.cue.compute_log_weight()
                innovations[record.name] = record.cue.compute_innovation(self._prediction)
        return -cost / 2, innovations

    def _build_cue_report(self, record: CueRecord, strategy: EarlyStrategy) -> CueReport:
        state, misfit = record.state, None
        if evaluation := strategy.evaluations.get(record):
            if state is not CueState.WRONG_JACOBIAN:
                is_finished = self._is_finished or not strategy.needs_step(record)
                state = CueState.FINISHED if is_finished else CueState.UNFINISHED
            point = strategy.point if evaluation.is_final else evaluation.point
            misfit = evaluation.compute_misfit(point)
        work = record.evaluation_count * record.cost
        return CueReport(state, record.step_count, work, record.seconds, misfit)


def _is_periodic(record: CueRecord) -> bool:
    return record.one_step and bool(getattr(record.cue, "periodic", False))


def _reset_cues(records: list[CueRecord]) -> None:
    for record in records:
        if (reset := getattr(record.cue, "reset", None)) is not None:
            reset()
