"""The validated options of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from orthofuse.cues._validation import check_choice, check_positive
from orthofuse.cues.error_model.model import Model
from orthofuse.cues.error_model.serialisation import STARTS

_STRATEGIES = ("partial", "paper", "early", "late")
_SCHEDULES = ("rounds", "round-robin", "greedy")
# Steps per cue. Gauss-Newton needs far fewer wherever it converges.
DEFAULT_MAX_ITERATIONS = 100
# In standard deviations per coordinate. Without a model, the result is the joint optimum.
DEFAULT_TOLERANCE = 1e-4


@dataclass(slots=True, kw_only=True)
class Settings:
    """The options of `integrate`, which documents them."""

    model: Model | None = None
    strategy: str = "partial"
    max_iterations: int | None = None
    deadline: float | None = None
    budget: float | None = None
    schedule: str | None = None
    tolerance: float | None = None
    start: str | None = None
    misfit_scaling: bool | None = None
    calibrate: bool = True
    clock: Callable[[], float] = perf_counter

    def __post_init__(self) -> None:
        check_choice(self.strategy, "strategy", _STRATEGIES)
        for name in ("max_iterations", "deadline", "budget"):
            if (limit := getattr(self, name)) is not None:
                check_positive(limit, name, allow_zero=True, integer=name == "max_iterations")
        if self.tolerance is not None:
            check_positive(self.tolerance, "tolerance")
        if self.start is not None:
            check_choice(self.start, "start", STARTS)
        if self.model is not None and not isinstance(self.model, Model):
            raise TypeError(f"model must come from fit or Model.load, got {self.model!r}")
        if self.strategy == "paper" and self.model is None:
            raise ValueError("strategy='paper' requires a model from fit, got model=None")
        if self.schedule not in (None, "rounds"):
            check_choice(self.schedule, "schedule", _SCHEDULES)
            if self.strategy != "partial" or self.model is None:
                raise ValueError(
                    f"schedule={self.schedule!r} requires strategy='partial' and a model from fit, "
                    f"got strategy={self.strategy!r} and model={self.model}: use schedule='rounds'"
                )
