"""The per-run record of each cue: its name, its error model and the work spent on it."""

from collections.abc import Iterable
from dataclasses import dataclass

from orthofuse.cues._validation import check_positive
from orthofuse.cues.error_model.model import CueModel, Model
from orthofuse.cues.evidence import Cue, Evidence
from orthofuse.cues.gaussian import Gaussian
from orthofuse.cues.result import CueState


@dataclass(slots=True, eq=False)
class CueRecord:
    """A cue within one run. Its evaluations are its steps and the probes of a Jacobian check."""

    cue: Cue
    name: str
    cost: float
    one_step: bool
    model: CueModel | None
    # Whether its first step is exact, as declared or as found by `fit`.
    is_linear: bool
    step_count: int = 0
    evaluation_count: int = 0
    seconds: float = 0.0
    state: CueState = CueState.NOT_RUN


def convert_to_evidence(result: object) -> Evidence:
    """Return the evidence for a result of `Cue.step` that is neither `Evidence` nor None."""
    if not isinstance(result, Gaussian):
        raise TypeError(
            f"step must return Evidence, a Gaussian or None, got {type(result).__name__}"
        )
    evidence = Evidence.from_estimate(result.mean, result.cov)
    evidence.labels = result.labels
    return evidence


def create_cue_records(cues: Iterable[Cue], model: Model | None, size: int) -> list[CueRecord]:
    """Name the cues, and pair each with its error model for a state of `size` coordinates."""
    if not isinstance(cues, Iterable):
        raise TypeError(f"cues must be a list of cues, got a {type(cues).__name__}")
    records: dict[str, CueRecord] = {}
    has_unnamed_cue = False
    for index, cue in enumerate(cues):
        if not callable(getattr(cue, "step", None)):
            raise TypeError(
                f"cue {index} must have a step(x) method, got a {type(cue).__name__}: "
                "wrap values in Measurement(z, R, H), and a function in LeastSquares(fun, jac)"
            )
        name = getattr(cue, "name", None)
        has_unnamed_cue |= name is None
        name = f"cue {index}" if name is None else str(name)
        if name in records:
            raise ValueError(f"cue names must be distinct, got {name!r} twice")
        cost, one_step = getattr(cue, "cost", 1.0), bool(getattr(cue, "one_step", False))
        check_positive(cost, f"the cost of {name!r}", allow_zero=True)
        cue_model = model.cues.get(name) if model else None
        if cue_model and cue_model.one_step and not one_step:
            raise ValueError(f"model was fitted for other cues: its {name!r} has one_step=True")
        is_linear = one_step or (cue_model is not None and cue_model.linear)
        records[name] = CueRecord(cue, name, cost, one_step, cue_model, is_linear)
    if model is not None:
        if len(model.metric) != size:
            raise ValueError(
                f"model was fitted for {len(model.metric)} coordinates, but prior has {size}"
            )
        # Named cues may be absent. An absent unnamed cue would shift the indices of the others.
        is_count_wrong = has_unnamed_cue and len(records) != len(model.cues)
        if records.keys() - model.cues.keys() or is_count_wrong:
            raise ValueError(
                f"model was fitted for other cues: expected {list(model.cues)}, got {list(records)}"
            )
    return list(records.values())
