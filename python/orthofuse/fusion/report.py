"""Why a search ended and what it cost, and the warning at the default work limit."""

import os
import warnings
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._core import PHASES, REPORT_FIELDS
from orthofuse._validation import Floats, Integers

# A result stores its report as one such record, and decodes it only when it is read.
_RECORD_DTYPE = np.dtype(REPORT_FIELDS)
# Warnings are attributed to the first caller outside this directory.
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class Termination(StrEnum):
    """Why a search ended. It refines `Status`.

    Attributes
    ----------
    OPTIMAL
        The value is within `gap` of the bound.
    UNDETERMINED
        The same, but under `MaxMixture` the inliers and the prior leave some coordinates free, and
        those are NaN. One ray, parallel rays and coincident points do that.
    TIME_LIMIT, NODE_LIMIT
        The search reached ``time_limit`` or ``node_limit``.
    WORK_LIMIT
        It reached the default limit on counted work, which either of those options replaces.
    MEMORY_LIMIT
        It reached its cap on memory.
    TOO_FEW_ESTIMATES
        No agreement: fewer estimates have modes than the quorum.
    DISCONNECTED_INLIERS
        No agreement: the median's inliers form groups that share no coordinate.
    BELOW_BACKGROUND
        No agreement: no estimate scores above the background.
    REQUIRED_ESTIMATES
        No agreement: no solution has every required estimate as an inlier.
    """

    OPTIMAL = "optimal"
    UNDETERMINED = "undetermined"
    TIME_LIMIT = "time_limit"
    NODE_LIMIT = "node_limit"
    WORK_LIMIT = "work_limit"
    MEMORY_LIMIT = "memory_limit"
    TOO_FEW_ESTIMATES = "too_few_estimates"
    DISCONNECTED_INLIERS = "disconnected_inliers"
    BELOW_BACKGROUND = "below_background"
    REQUIRED_ESTIMATES = "required_estimates"


class WorkLimitWarning(RuntimeWarning):
    """A search with no ``time_limit`` or ``node_limit`` stopped at the default work limit."""


def warn_of_work_limit(subject: str) -> None:
    """Emit the `WorkLimitWarning` for `subject`, such as "the search" or "3 of 10 frames"."""
    warnings.warn(
        f"{subject} stopped at the default work limit, with the best solution so far and a valid "
        "bound. Pass time_limit (in seconds, or math.inf) to replace that limit",
        WorkLimitWarning,
        skip_file_prefixes=(_PACKAGE_PREFIX,),
    )


@dataclass(frozen=True, slots=True)
class SolveReport:
    """Why one search ended, and what it cost. ``str(report)`` is a readable summary.

    Attributes
    ----------
    termination : Termination
    method : str or None
        The exact method that ran last, which finished the proof if there is one. None if no search
        was needed.
    nodes, work, seconds : int, int, float
        The search nodes, the counted work and the elapsed time. A unit of work is roughly a
        nanosecond. Nodes and work are the same on every run that has no time limit.
    phase_nodes, phase_work, phase_seconds : dict
        The same by phase: ``"setup"``, ``"prefilter"``, ``"search"`` and ``"heuristics"``.
    """

    termination: Termination
    method: str | None
    nodes: int
    work: int
    seconds: float
    phase_nodes: dict[str, int]
    phase_work: dict[str, int]
    phase_seconds: dict[str, float]

    def __str__(self) -> str:
        heading = f"termination: {self.termination}\nmethod: {self.method or 'none'}"
        return _format_summary(heading, self)


@dataclass(frozen=True, slots=True, eq=False)
class BatchReport:
    """The fields of `SolveReport`, as arrays of shape (frames,). ``str(report)`` sums the frames.

    Attributes
    ----------
    termination, method : arrays of str
        The values of `Termination`, and the methods, with ``""`` where no search was needed.
    nodes, work, seconds : arrays
    phase_nodes, phase_work, phase_seconds : dict of str to array
    """

    termination: NDArray[np.str_]
    method: NDArray[np.str_]
    nodes: Integers
    work: Integers
    seconds: Floats
    phase_nodes: dict[str, Integers]
    phase_work: dict[str, Integers]
    phase_seconds: dict[str, Floats]

    def __str__(self) -> str:
        def format_counts(names: NDArray[np.str_]) -> str:
            counts = zip(*np.unique_counts(names), strict=True)
            return ", ".join(f"{count} {name or 'none'}" for name, count in counts)

        terminations, methods = format_counts(self.termination), format_counts(self.method)
        return _format_summary(f"termination: {terminations}\nmethod: {methods}", self)


def decode_report(record: bytes) -> SolveReport:
    """Return the report that the core encoded as `record`."""
    (fields,) = np.frombuffer(record, _RECORD_DTYPE)
    termination, method = fields["termination"].decode(), fields["method"].decode()
    costs = [cost.tolist() for cost in _decode_costs(fields)]
    return SolveReport(Termination(termination), method or None, *_summarise_costs(costs))


def decode_batch_report(records: NDArray[np.uint8]) -> BatchReport:
    """Return the reports that the core encoded as `records`, with one row per frame."""
    fields = records.view(_RECORD_DTYPE)[:, 0]
    termination, method = fields["termination"].astype(str), fields["method"].astype(str)
    return BatchReport(termination, method, *_summarise_costs(_decode_costs(fields)))


def count_work_limit_stops(records: NDArray[np.uint8]) -> int:
    """Return the number of encoded reports whose termination is the default work limit."""
    terminations = records.view(_RECORD_DTYPE)["termination"]
    return int(np.count_nonzero(terminations == Termination.WORK_LIMIT.encode()))


def _decode_costs(fields: Any) -> list[Any]:
    """Return the nodes, the work and the seconds, each with the phase as its first axis."""
    counts = [fields[name].T.astype(np.int64) for name in ("nodes", "work")]
    return [*counts, fields["nanoseconds"].T / 1e9]


def _summarise_costs(costs: list[Any]) -> list[Any]:
    """Return the total of each cost, and then each cost by phase."""
    return [*map(sum, costs), *(dict(zip(PHASES, cost, strict=True)) for cost in costs)]


def _format_summary(heading: str, report: SolveReport | BatchReport) -> str:
    costs = {
        phase: (report.phase_nodes[phase], report.phase_work[phase], report.phase_seconds[phase])
        for phase in PHASES
    } | {"total": (report.nodes, report.work, report.seconds)}
    lines = [heading, f"{'phase':<10} {'nodes':>13} {'work':>17} {'seconds':>12}"]
    lines += [
        f"{phase:<10} {np.sum(nodes):>13,} {np.sum(work):>17,} {np.sum(seconds):>12.6f}"
        for phase, (nodes, work, seconds) in costs.items()
    ]
    return "\n".join(lines)
