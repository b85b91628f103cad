"""Accounting of a run's time and work against its deadline and budget."""

from orthofuse.cues._linalg import Array
from orthofuse.cues.evidence import Evidence
from orthofuse.cues.integration.records import CueRecord, convert_to_evidence
from orthofuse.cues.integration.settings import Settings
from orthofuse.cues.result import Status


class Budget:
    """The time and work that a run has used, from its creation."""

    def __init__(self, settings: Settings) -> None:
        self._clock, self._start_time = settings.clock, settings.clock()
        self._deadline, self._max_work = settings.deadline, settings.budget
        self._evaluation_count, self._work, self._cue_seconds = 0, 0.0, 0.0
        # The time of the iterative cues' evaluations so far: measured, and as in training.
        self._measured_seconds = self._training_seconds = 0.0
        self._has_iterated = False
        self.is_limited = settings.deadline is not None or settings.budget is not None

    def call_cue(self, record: CueRecord, x: Array) -> Evidence | None:
        """Evaluate a cue at the state `x`, and account for its time and work."""
        start_time = self._clock()
        result = record.cue.step(x.copy())
        seconds = self._clock() - start_time
        record.evaluation_count += 1
        record.seconds += seconds
        self._work += record.cost
        if self._deadline is not None:
            self._evaluation_count += 1
            self._cue_seconds += seconds
            if not record.one_step:
                self._has_iterated = True
                self._measured_seconds += seconds
                self._training_seconds += record.model.step_seconds if record.model else 0.0
        if result is None or isinstance(result, Evidence):
            return result
        return convert_to_evidence(result)

    def get_elapsed_seconds(self) -> float:
        """Return the time since the start of the run."""
        return self._clock() - self._start_time

    def estimate_step_cost(self, record: CueRecord) -> float:
        """Return the cost of a step: in seconds under a deadline, and otherwise in work."""
        if self._deadline is None:
            return record.cost
        seconds = 0.0
        if record.evaluation_count:
            seconds = record.seconds / record.evaluation_count
        elif record.model is not None:
            seconds = record.model.step_seconds
            if self._training_seconds:  # Scale it to this machine's speed.
                seconds *= self._measured_seconds / self._training_seconds
        overhead = self.get_elapsed_seconds() - self._cue_seconds
        return seconds + overhead / (self._evaluation_count + 1)

    def find_exceeded_limit(self, record: CueRecord) -> Status | None:
        """Return the limit that another evaluation of this cue would exceed, if any."""
        if self._max_work is not None and self._work + record.cost > self._max_work * (1 + 1e-12):
            return Status.BUDGET
        if self._deadline is not None:
            # Training times may be from another machine, so they cannot prevent the first step.
            required = self.estimate_step_cost(record) if self._has_iterated else 0.0
            remaining = self._deadline - self.get_elapsed_seconds()
            if remaining <= 0 or required > remaining:
                return Status.DEADLINE
        return None
