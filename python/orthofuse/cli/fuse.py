"""``orthofuse fuse``: fuse a table of candidates, frame by frame."""

import argparse
import warnings
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from orthofuse.cli._progress import show_progress
from orthofuse.fusion.candidates import Candidates, FusedFrame
from orthofuse.fusion.objectives import (
    Consensus,
    MaxMixture,
    Mixture,
    ObjectiveLike,
    Posterior,
    Quorum,
)
from orthofuse.fusion.report import WorkLimitWarning
from orthofuse.fusion.result import Status
from orthofuse.io.output import check_distinct_paths, open_output

# A coordinate's name, or None for all coordinates, and its scale or period.
type _CoordinateValue = tuple[str | None, float]

_OBJECTIVES = ["max", "median", "consensus", "mixture", "posterior", "max-mixture", "mean"]
_OBJECTIVES_BY_PARAMETER = {
    "tolerance": ["consensus"],
    "sigma": ["mixture", "posterior", "max-mixture"],
    "background": ["mixture", "posterior", "max-mixture"],
}


def register_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the ``fuse`` subcommand to `subparsers`."""
    parser = subparsers.add_parser(
        "fuse",
        help="fuse a table of candidates",
        description="Fuse each frame of a table that has one row for each candidate: its source, "
        "its coordinates and, optionally, its frame and its weight or score.",
    )
    parser.set_defaults(run=run_command)
    parser.add_argument("file", metavar="FILE", help="the table, or - for standard input")
    parser.add_argument(
        "--dims",
        type=_parse_names,
        metavar="NAME,...",
        help="the coordinate columns (default: those with no other role)",
    )

    add_option = parser.add_argument_group("objective").add_argument
    add_option(
        "--objective",
        required=True,
        type=_parse_objective,
        metavar="|".join([*_OBJECTIVES, "K"]),
        help="max: all sources must agree; median: half; K: that many; consensus: as many as can; "
        "mixture, posterior: weigh the scores against agreement; max-mixture: the same, by least "
        "squares with Euclidean distance; mean: least average error",
    )
    add_option(
        "--tolerance", type=float, help="consensus: the largest error of a source that agrees"
    )
    add_option(
        "--sigma",
        type=float,
        help="the mixtures and posterior: the typical error of a true candidate",
    )
    add_option(
        "--background",
        type=float,
        help="the mixtures and posterior: the weight of matching nothing "
        "(default: 0.001 of the largest)",
    )
    descriptions = {"scale": "a coordinate's unit (default: 1)", "period": "an angle's period"}
    for name, description in descriptions.items():
        add_option(
            f"--{name}",
            type=_parse_coordinate_values,
            action="extend",
            metavar="[NAME=]NUMBER,...",
            help=f"{description}; without a name, for all coordinates",
        )

    add_option = parser.add_argument_group("limits, for each frame").add_argument
    add_option(
        "--time-limit", type=float, metavar="SECONDS", help="stop with the best solution so far"
    )
    add_option("--node-limit", type=int, metavar="N", help="stop after N nodes, deterministically")
    add_option("--gap", type=float, help="accept a value this close to the proved bound")
    add_option(
        "--workers",
        type=int,
        metavar="N",
        help="the number of threads (default: one for each core)",
    )

    add_option = parser.add_argument_group("output").add_argument
    add_option("-o", "--output", metavar="FILE", help="the output file (default: standard output)")
    add_option(
        "--format",
        type=str.lower,
        choices=["csv", "json"],
        help="default: json if the output's name ends in .json, else csv",
    )
    add_option("--json", dest="format", action="store_const", const="json", help="--format json")
    add_option("--plot", metavar="FILE", help="draw one frame, as .png, .svg or .pdf")
    add_option("--plot-frame", metavar="FRAME", help="the frame to draw (default: the first)")
    add_option(
        "--plot-dims",
        type=_parse_names,
        metavar="X,Y",
        help="its axes (default: the most observed)",
    )


def run_command(args: argparse.Namespace) -> None:
    """Read the table, fuse its frames and write the results."""
    # Arrow is slow to import, and the other subcommands may not need it.
    from orthofuse.io.candidates import read_candidates
    from orthofuse.io.results import write_csv, write_json

    objective = _build_objective(args)
    check_distinct_paths([args.output, args.plot], [args.file])
    if not args.plot and (args.plot_frame or args.plot_dims):
        raise ValueError("--plot-frame and --plot-dims need --plot FILE")
    candidates = read_candidates(args.file, args.dims)
    if args.output and not Path(args.file).is_file():
        _check_piped_input(args.output, candidates)
    fused: Iterable[FusedFrame] = candidates.fuse(
        objective,
        scale=_map_by_coordinate(args.scale, candidates.dims),
        period=_map_by_coordinate(args.period, candidates.dims),
        time_limit=args.time_limit,
        node_limit=args.node_limit,
        gap=args.gap,
        workers=args.workers,
    )
    if args.plot:
        fused = _plot_selected_frame(fused, candidates, args)
    is_json = (args.format or Path(args.output or "").suffix.lower()) in ("json", ".json")

    reported = _report_progress(fused, len(candidates))
    with open_output(args.output) as file, closing(reported):
        # Rows are buffered if they would interleave with the progress bar, or the plot may fail.
        frames = list(reported) if file.isatty() or args.plot else reported
        (write_json if is_json else write_csv)(file, candidates.frame_keys, frames)


def _check_piped_input(output: str, candidates: Candidates) -> None:
    """Raise ValueError if `output` may be the file that a pipe supplied `candidates` from."""
    from orthofuse.io.candidates import read_candidates

    existing_sources: set[str] = set()
    if output != "-" and Path(output).is_file():
        with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
            existing_sources.update(read_candidates(output, candidates.dims).sources)
    if not existing_sources.isdisjoint(candidates.sources):
        raise ValueError(f"{output} holds candidates of the input's sources: write to another file")


def _build_objective(args: argparse.Namespace) -> ObjectiveLike:
    name: ObjectiveLike | int = args.objective
    for parameter, objectives in _OBJECTIVES_BY_PARAMETER.items():
        is_given = getattr(args, parameter) is not None
        if is_given and name not in objectives:
            raise ValueError(f"--{parameter} applies only to --objective {' or '.join(objectives)}")
        if not is_given and name in objectives and parameter != "background":
            raise ValueError(f"--objective {name} needs --{parameter}")
    if isinstance(name, int):
        return Quorum(name)
    match args.objective:
        case "consensus":
            return Consensus(args.tolerance)
        case "mixture":
            return Mixture(args.sigma, args.background)
        case "max-mixture":
            return MaxMixture(args.sigma, args.background)
        case "posterior":
            return Posterior(args.sigma, args.background)
    return name


def _report_progress(fused: Iterable[FusedFrame], frame_count: int) -> Generator[FusedFrame]:
    """Yield `fused` under a progress bar, then warn once for each status other than optimal."""
    counts: Counter[Status] = Counter()
    first_frames: dict[Status, FusedFrame] = {}
    # The library's warning names a parameter, and the one below names the flag.
    ignore_work_limit = warnings.catch_warnings(action="ignore", category=WorkLimitWarning)
    with show_progress(frame_count) as advance, ignore_work_limit:
        for frame in fused:
            counts[frame.result.status] += 1
            first_frames.setdefault(frame.result.status, frame)
            advance(1)
            yield frame
    for status, frame in first_frames.items():
        if status != Status.OPTIMAL:
            hint = (
                ". --time-limit SECONDS sets each frame's limit" if status == Status.LIMIT else ""
            )
            warnings.warn(
                f"{counts[status]} of {frame_count} frames have the status {status}. "
                f"Frame {frame.frame}: {frame.result.message}{hint}",
                stacklevel=1,
            )


def _plot_selected_frame(
    fused: Iterable[FusedFrame], candidates: Candidates, args: argparse.Namespace
) -> Iterator[FusedFrame]:
    """Yield `fused`, and plot the frame that ``--plot-frame`` selects."""
    from orthofuse.plot import save_plot

    label = args.plot_frame or candidates.frames[0]
    if label not in candidates.frames:
        raise ValueError(
            f"--plot-frame: {args.file} has no frame {label!r}; its first is "
            f"{candidates.frames[0]!r}"
        )
    for index, frame in enumerate(fused):
        if frame.frame == label:
            estimates = candidates[index]
            save_plot(args.plot, estimates, frame.result, args.plot_dims, title=f"Frame {label}")
        yield frame


def _map_by_coordinate(
    values: list[_CoordinateValue] | None, dims: Iterable[str]
) -> dict[str, float] | None:
    if values is None:
        return None
    defaults = {dim: value for name, value in values if name is None for dim in dims}
    return defaults | {name: value for name, value in values if name is not None}


def _parse_objective(text: str) -> str | int:
    if text.isdecimal():
        return int(text)
    name = text.lower().replace("_", "-").replace("maxmixture", "max-mixture")
    if name not in _OBJECTIVES:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one of {', '.join(_OBJECTIVES)} or a number of sources"
        )
    return name


def _parse_names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def _parse_coordinate_values(text: str) -> list[_CoordinateValue]:
    items = [item.rpartition("=") for item in _parse_names(text)]
    # A bare number among several may be the fraction after a decimal comma.
    if len(items) > 1 and not all(name for name, _, _ in items):
        raise argparse.ArgumentTypeError(f"in {text!r}, give each of the numbers as NAME=NUMBER")
    try:
        return [(name.strip() or None, float(number)) for name, _, number in items]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NUMBER or NAME=NUMBER") from None
