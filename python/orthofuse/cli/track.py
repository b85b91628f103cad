"""``orthofuse track``: track a box, a skeleton or a face through a video."""

import argparse
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from orthofuse.cli._progress import show_progress
from orthofuse.cli.face import add_mesh_arguments, load_face_model
from orthofuse.io.csv_writer import write_csv_rows
from orthofuse.io.output import check_distinct_paths, open_output

if TYPE_CHECKING:
    from orthofuse.cli._tracker_adapters import TrackerAdapter
    from orthofuse.io.video import Frame, Video

# Each option that has no effect alone, and the option that it requires.
_REQUIRED_OPTIONS = {
    "face": "box",
    "mesh": "face",
    "blendshapes": "face",
    "errors": "face",
    "focal": "face",
    "joints": "skeleton",
    "track": "skeleton",
}


def register_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the ``track`` subcommand."""
    parser = subparsers.add_parser(
        "track",
        help="track a box, a skeleton or a face through a video",
        description="Track a target through a video, and write its position in each frame as "
        "CSV. Frames and pixels count from 0. Rows are written as they are computed, so an "
        "interrupted run keeps them.",
    )
    add = parser.add_argument
    add("video", metavar="SOURCE", type=Path, help="a video, TIFF stack or directory of images")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--box",
        type=_parse_box,
        action="append",
        metavar="X,Y,W,H",
        help="the target in the first frame; repeat it for several targets",
    )
    target.add_argument(
        "--skeleton",
        type=Path,
        metavar="FILE",
        help="bones, as a table with columns parent and child",
    )
    add(
        "--joints",
        type=Path,
        metavar="FILE",
        help="initial joint positions, as a table with columns joint, x and y, and optionally "
        "frame and track (default: joints.csv in the skeleton's directory)",
    )
    add("--track", metavar="NAME", help="the track to use, if the --joints table has several")
    add(
        "--start",
        type=int,
        metavar="FRAME",
        help="the frame in which the target is given "
        "(default: the first, or the earliest in the --joints table)",
    )
    add("--end", type=int, metavar="FRAME", help="the last frame to track (default: the last)")
    method = parser.add_mutually_exclusive_group()
    method.add_argument("--face", action="store_true", help="track the face in the box in 3-D")
    method.add_argument("--preset", choices=["paper"], help="use the method of Xu, Yuan and Wu")
    add_mesh_arguments(parser)
    add("--errors", type=Path, metavar="FILE", help="error models from orthofuse refit-face")
    add("--focal", type=float, metavar="PIXELS", help="the camera's focal length, for --face")
    add("-o", "--output", metavar="FILE", help="the CSV to write (default: standard output)")
    add(
        "--annotate",
        type=Path,
        metavar="VIDEO",
        help="also draw the result, to an .mp4, .mov, .mkv or .avi file",
    )
    parser.set_defaults(run=_run_command)


def _run_command(args: argparse.Namespace) -> None:
    for option, required in _REQUIRED_OPTIONS.items():
        if getattr(args, option) and not getattr(args, required):
            raise ValueError(f"--{option} requires --{required}")
    for option in ("start", "end"):
        if (index := getattr(args, option)) is not None and index < 0:
            raise ValueError(f"--{option} must be a frame number from 0, got {index}")
    if args.skeleton and not args.joints:
        args.joints = args.skeleton.parent / "joints.csv"
    # The decoders' logs would repeat Video's warnings. OpenCV reads the variable on import.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    from orthofuse.io.video import MEDIA_SUFFIXES, Video, VideoWriter
    from orthofuse.tracking.drawing import create_canvas
    from orthofuse.tracking.inputs import FrameFormat

    video = Video(args.video)
    settings = args.skeleton, args.joints, args.mesh, *args.blendshapes, args.errors
    check_distinct_paths([args.output, args.annotate], [*video.files, *settings])
    if args.output and Path(args.output).suffix.lower() in MEDIA_SUFFIXES:
        raise ValueError(f"-o writes a CSV, got {args.output}: --annotate writes a video")
    adapters = _create_adapters(args)
    start_index = adapters[0].start_index if args.start is None else args.start
    frames = _select_frames(video, start_index, args.end)
    results = _track_frames(adapters, frames, video)
    # The first frame is tracked before any file is opened, so that bad input overwrites nothing.
    first_frame, _ = first_result = next(results)
    frame_format = FrameFormat(first_frame.image)
    with ExitStack() as stack:
        writer = args.annotate and stack.enter_context(VideoWriter(args.annotate, video.fps))
        table = stack.enter_context(open_output(args.output, stream=True))
        stop_index = video.frame_count if args.end is None else min(args.end + 1, video.frame_count)
        advance_progress = stack.enter_context(show_progress(stop_index - first_frame.index))
        has_several = len(adapters) > 1
        write_csv_rows(table, [["frame", *["target"] * has_several, "ok", *adapters[0].columns]])
        for frame, statuses in chain([first_result], results):
            for target, (adapter, ok) in enumerate(zip(adapters, statuses, strict=True)):
                key = [frame.index, *[target] * has_several, int(ok)]
                write_csv_rows(table, ([*key, *row] for row in adapter.list_rows(ok)))
            if writer:
                canvas = create_canvas(frame_format, frame.image)
                for adapter, ok in zip(adapters, statuses, strict=True):
                    adapter.draw_state(canvas, ok)
                writer.write(canvas, frame.time - first_frame.time)
            advance_progress(1)


def _parse_box(text: str) -> list[float]:
    try:
        x, y, width, height = map(float, re.split(r"\s*[,;\s]\s*", text.strip("()[] \r\n")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected four numbers x,y,w,h, got {text!r}") from None
    return [x, y, width, height]


def _create_adapters(args: argparse.Namespace) -> list[TrackerAdapter]:
    from orthofuse.cli._tracker_adapters import BoxAdapter, FaceAdapter, SkeletonAdapter

    if args.face:
        model = load_face_model(args)
        return [FaceAdapter(box, model, args.errors, args.focal) for box in args.box]
    if args.box:
        return [BoxAdapter(box, args.preset) for box in args.box]
    return [SkeletonAdapter(args.skeleton, args.joints, args.track, args.start, args.preset)]


def _select_frames(video: Video, start_index: int | None, end_index: int | None) -> Iterator[Frame]:
    """Return the frames from `start_index` to `end_index` inclusive.

    The first must be undamaged. If `start_index` is None or 0, it is the first undamaged frame.
    """
    start_index, frames = start_index or 0, video.read_frames()
    first = None
    if start_index < video.frame_count:
        first = next((f for f in frames if f.index >= start_index and not f.is_concealed), None)
    if first is None or 0 < start_index < first.index:
        raise ValueError(
            f"{video.path} has no undamaged frame {start_index}, where the target is given: "
            f"its frames are 0 to {video.frame_count - 1}"
        )
    if end_index is not None and end_index < first.index:
        raise ValueError(f"--end must be at least the first frame, {first.index}, got {end_index}")
    if first.index > start_index:
        message = f"{video.path}: tracking starts at frame {first.index}, the first undamaged one"
        warnings.warn(message, stacklevel=1)
    return takewhile(lambda f: end_index is None or f.index <= end_index, chain([first], frames))


def _track_frames(
    adapters: list[TrackerAdapter], frames: Iterator[Frame], video: Video
) -> Iterator[tuple[Frame, list[bool]]]:
    """Yield each of `frames`, and whether each target was measured in it."""
    first = frame = next(frames)
    never_found = set(range(len(adapters)))
    for frame in chain([first], frames):
        try:
            if frame is first:
                statuses = [adapter.start_tracking(frame.image) for adapter in adapters]
            else:
                # Concealed frames keep a tracker near its target, but are not measurements.
                statuses = [a.track_frame(frame.image) and not frame.is_concealed for a in adapters]
                never_found -= {target for target, ok in enumerate(statuses) if ok}
        except ValueError as error:
            location = video.describe_frames(frame.index, frame.index + 1)
            raise ValueError(f"{location}: {error}") from error
        yield frame, statuses
    for target in sorted(never_found) if frame is not first else ():
        name = f"target {target}" if len(adapters) > 1 else "the target"
        warnings.warn(
            f"{name} was not found after frame {first.index}, which defines its appearance: "
            "that frame may be blank or dark, or the initial position may be wrong",
            stacklevel=1,
        )
