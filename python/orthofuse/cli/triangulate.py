"""``orthofuse triangulate``: 3-D poses from several calibrated cameras."""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orthofuse.cli._messages import escape_control_characters
from orthofuse.cli._progress import show_progress
from orthofuse.cli.pose import add_selection_arguments, check_output_paths
from orthofuse.io.camera_files import match_files

if TYPE_CHECKING:
    from orthofuse.io.video import Video
    from orthofuse.models import Camera

_CAMERA_PLACEHOLDER = "{camera}"


def register_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the ``triangulate`` subcommand to `subparsers`."""
    parser = subparsers.add_parser(
        "triangulate",
        help="reconstruct 3-D poses from several calibrated cameras",
        description="Choose peaks across cameras, assemble and track each animal in 3-D, and write "
        "the poses for Anipose or movement.",
    )
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a file as for `orthofuse pose`, with its camera's name in its path, or NAME=FILE; "
        "several files of one camera are an ensemble",
    )
    parser.add_argument(
        "--calibration",
        required=True,
        metavar="FILE",
        help="the TOML file of Anipose, SLEAP or Pose2Sim",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="an Anipose .csv, one per animal if the name contains {individual}, or a movement .nc "
        "(default: CSV on standard output)",
    )
    parser.add_argument(
        "--plot",
        metavar="FILE",
        help="plot skeletons and reprojection errors, as .png, .svg or .pdf",
    )
    parser.add_argument(
        "--overlay",
        metavar="FILE",
        help="draw the reprojections on each --video, to an .mp4, .mov, .mkv or .avi file with "
        "{camera} in its name",
    )
    parser.add_argument(
        "--video",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="the recordings for --overlay, matched to cameras as the files are",
    )
    add_selection_arguments(parser)
    parser.add_argument(
        "--no-smoothing",
        action="store_true",
        help="fit each triangulated joint to its own peaks only",
    )
    parser.add_argument(
        "--max-gap",
        type=int,
        default=10,
        metavar="FRAMES",
        help="fill gaps up to this length; 0 fills none (default: 10)",
    )
    parser.add_argument(
        "--no-rig-check",
        action="store_true",
        help="do not look for swapped files, or for late or miscalibrated cameras",
    )
    parser.set_defaults(run=run_command)


def run_command(args: argparse.Namespace) -> None:
    """Match the files to cameras, triangulate them and write the poses."""
    from orthofuse.pose import read_calibration, read_detections, read_skeleton, triangulate_poses

    cameras = read_calibration(args.calibration)
    names = [str(camera.name) for camera in cameras]
    files, videos = _group_files(args.files, names), _group_files(args.video, names)
    if len(files) < 2:
        raise ValueError(f"all files are of camera {names[next(iter(files))]!r}: two are needed")
    if unused := [name for index, name in enumerate(names) if index not in files]:
        _print_lines(f"orthofuse: no file for {', '.join(map(repr, unused))}")
    inputs = [
        args.calibration,
        args.skeleton,
        *(p for g in (files, videos) for ps in g.values() for p in ps),
    ]
    overlays = _open_videos(args, videos, cameras, list(files))
    inputs += [path for _, video in overlays.values() for path in video.files]
    other_outputs = [args.plot, *(path for path, _ in overlays.values())]
    _check_outputs(args, other_outputs, inputs)

    skeleton = None if args.skeleton is None else read_skeleton(args.skeleton)
    detections = [read_detections(*paths) for paths in files.values()]
    with show_progress(
        len(set().union(*(member.frames.tolist() for member in detections)))
    ) as advance:
        poses = triangulate_poses(
            detections,
            [cameras[index] for index in files],
            skeleton,
            animals=args.animals,
            min_score=args.min_score,
            mirrored=args.mirrored,
            continuity=not args.no_continuity,
            smooth=not args.no_smoothing,
            max_gap=args.max_gap,
            check_rig=not args.no_rig_check,
            sources=[" + ".join(paths) for paths in files.values()],
            workers=args.workers,
            progress=advance,
        )
    # The animals' names, and so their files, are known only now.
    check_output_paths([*poses.list_csv_paths(args.output), *other_outputs], inputs)
    poses.save(args.output)
    _print_lines(*f"orthofuse: {poses.format_summary()}".split("\n"))
    if args.plot:
        from orthofuse.pose.multiview.plot import save_skeleton_plot

        save_skeleton_plot(args.plot, poses)
    for index, (path, video) in overlays.items():
        from orthofuse.pose.multiview.overlay import write_reprojections

        with show_progress(len(poses)) as advance:
            write_reprojections(path, video, poses, index, progress=advance)


def _group_files(arguments: Sequence[str], names: Sequence[str]) -> dict[int, list[str]]:
    """Return the paths by camera, in the calibration's order, and print how each was matched."""
    groups = defaultdict(list)
    for path, camera, reason in match_files(arguments, names):
        groups[camera].append(path)
        _print_lines(f"orthofuse: {path}: camera {names[camera]!r} ({reason})")
    return dict(sorted(groups.items()))


def _open_videos(
    args: argparse.Namespace,
    videos: dict[int, list[str]],
    cameras: Sequence[Camera],
    used: list[int],
) -> dict[int, tuple[str, Video]]:
    """Return the output path and the video of each overlay, by the index of its input."""
    if bool(args.overlay) != bool(videos):
        raise ValueError("--overlay and --video require each other")
    if not videos:
        return {}
    from orthofuse.io.output import expand_placeholder
    from orthofuse.io.video import Video
    from orthofuse.pose.multiview.overlay import check_video

    if len(videos) > 1 and _CAMERA_PLACEHOLDER not in args.overlay:
        raise ValueError(f"--overlay must contain {_CAMERA_PLACEHOLDER} for several videos")
    paths = expand_placeholder(args.overlay, _CAMERA_PLACEHOLDER, [str(c.name) for c in cameras])
    overlays = {}
    for camera, (source, *others) in videos.items():
        if others or camera not in used:
            problem = f"also has the video {others[0]}" if others else "has no file of detections"
            raise ValueError(f"{source}: camera {cameras[camera].name!r} {problem}")
        overlays[used.index(camera)] = paths[camera], (video := Video(source))
        check_video(paths[camera], video, cameras[camera])
    return overlays


def _check_outputs(
    args: argparse.Namespace, other_outputs: list[str | None], inputs: list[str | Path | None]
) -> None:
    """Reject an invalid path or a missing extra before the files are read."""
    from orthofuse.io.poses import select_writer
    from orthofuse.pose.multiview.result import check_output_format

    check_output_paths([args.output, *other_outputs], inputs)
    if args.output and check_output_format(args.output) == ".nc":
        select_writer(args.output)
    if args.plot:
        from orthofuse.plot import get_figure_format

        get_figure_format(args.plot)


def _print_lines(*lines: str) -> None:
    print(*map(escape_control_characters, lines), sep="\n", file=sys.stderr)
