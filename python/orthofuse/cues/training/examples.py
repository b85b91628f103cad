"""Validation of the training examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from orthofuse.cues._labels import Labels, check_label_order
from orthofuse.cues._linalg import Array
from orthofuse.cues.evidence import Cue
from orthofuse.cues.gaussian import Gaussian, convert_to_gaussian, convert_to_state
from orthofuse.cues.integration.records import create_cue_records


@dataclass(slots=True)
class Example:
    """One training problem."""

    prior: Gaussian
    cues: list[Cue]
    truth: Array | None


def convert_to_examples(
    examples: Iterable[Sequence[Any]], truths: Iterable[ArrayLike] | None
) -> tuple[list[Example], Labels | None]:
    """Validate those arguments of `fit`. Return the examples and their coordinate labels."""
    rows = list(examples)
    if not rows:
        raise ValueError("examples must not be empty")
    truth_rows = [None] * len(rows) if truths is None else list(truths)
    if len(truth_rows) != len(rows):
        raise ValueError(f"truths must have {len(rows)} entries, got {len(truth_rows)}")
    converted: list[Example] = []
    labels = None
    for index, (row, truth) in enumerate(zip(rows, truth_rows, strict=True)):
        name = f"example {index}"
        if not isinstance(row, Sequence) or len(row) not in (2, 3):
            raise ValueError(f"{name} must be (prior, cues) or (prior, cues, truth)")
        prior = convert_to_gaussian(row[0], f"the prior of {name}")
        size, labels = prior.mean.size, labels or prior.labels
        cues = [record.cue for record in create_cue_records(row[1], None, size)]
        truth = row[2] if len(row) == 3 and truth is None else truth
        if truth is not None:
            truth = convert_to_state(truth, f"the truth of {name}", size, labels)
        converted.append(Example(prior, cues, truth))
        first = converted[0]
        if size != first.prior.mean.size:
            raise ValueError(f"{name} must have {first.prior.mean.size} coordinates, got {size}")
        if labels and prior.labels:
            check_label_order(prior.labels, name, labels, "the earlier examples")
        if len(cues) != len(first.cues) and any(getattr(c, "name", None) is None for c in cues):
            raise ValueError(
                f"{name} must have {len(first.cues)} cues, got {len(cues)}: "
                "name the cues if some may be absent"
            )
        if (truth is None) != (first.truth is None):
            raise ValueError(f"all examples or none must have a truth, but {name} differs")
    return converted, labels
