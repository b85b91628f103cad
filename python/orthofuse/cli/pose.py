"""``orthofuse pose``: consistent poses from a pose network's candidates."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from orthofuse._files import StrPath
from orthofuse.cli._progress import show_progress
from orthofuse.io.output import check_distinct_paths


def register_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the ``pose`` subcommand to `subparsers`."""
    parser = subparsers.add_parser(
        "pose",
        help="select consistent poses from a pose network's candidates",
        description="Select each animal's best pose in every frame, by scores, bone lengths and "
        "continuity in time, and write them for DeepLabCut, SLEAP or movement.",
    )
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a DeepLabCut CSV, .h5 or _full.pickle; a SLEAP .slp, analysis .h5 or CSV; a "
        "directory of OpenPose JSON; a movement .nc; or a table of frame, joint, x, y, score; "
        "several files of one recording are an ensemble",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="a DeepLabCut .csv or .h5, a SLEAP .slp or a movement .nc (default: CSV on standard "
        "output)",
    )
    parser.add_argument(
        "--plot", metavar="FILE", help="plot the input against the output, as .png, .svg or .pdf"
    )
    parser.add_argument(
        "--overlay",
        metavar="FILE",
        help="draw the result on --video, to an .mp4, .mov, .mkv or .avi file",
    )
    parser.add_argument(
        "--video", metavar="FILE", help="the recording, for --overlay and for an .slp output"
    )
    add_selection_arguments(parser)
    parser.add_argument(
        "--peak-radius",
        type=float,
        metavar="PIXELS",
        help="candidates this close are one peak (default: a fifth of a typical bone)",
    )
    parser.set_defaults(run=run_command)


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that 2-D and 3-D poses share."""
    parser.add_argument(
        "--skeleton",
        metavar="FILE",
        help="a table of parent, child, a DeepLabCut config.yaml or a SLEAP file "
        "(default: the input's, or inferred)",
    )
    parser.add_argument(
        "--animals", type=int, metavar="N", help="the number of animals (default: from the input)"
    )
    parser.add_argument(
        "--min-score",
        type=float,
        default=0.05,
        metavar="S",
        help="never choose a candidate that scores less (default: 0.05)",
    )
    parser.add_argument(
        "--mirrored",
        nargs=2,
        action="append",
        metavar="JOINT",
        help="two joints that the network confuses; repeat for each pair "
        "(default: names that differ only in left and right, or L and R)",
    )
    parser.add_argument(
        "--no-continuity", action="store_true", help="the frames are unrelated images"
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="the number of threads (default: all cores)"
    )


def run_command(args: argparse.Namespace) -> None:
    """Read the candidates, fuse them and write the poses."""
    from orthofuse.io.poses import HDF5_SUFFIXES
    from orthofuse.pose import fuse_poses, read_detections, read_skeleton

    _check_outputs(args)
    skeleton = None if args.skeleton is None else read_skeleton(args.skeleton)
    detections = read_detections(*args.files)
    if args.overlay:
        from orthofuse.io.video import Video
        from orthofuse.pose.overlay import check_overlay, write_overlay

        video = Video(args.video)
        check_distinct_paths([args.output, args.plot], video.files)
        check_overlay(args.overlay, video, detections)
    with show_progress(len(detections)) as advance:
        poses = fuse_poses(
            detections,
            skeleton,
            animals=args.animals,
            min_score=args.min_score,
            mirrored=args.mirrored,
            peak_radius=args.peak_radius,
            continuity=not args.no_continuity,
            workers=args.workers,
            progress=advance,
        )
    # An .slp output refers to the same video as a SLEAP input does.
    hdf5_inputs = (path for path in args.files if Path(path).suffix.lower() in HDF5_SUFFIXES)
    poses.save(args.output, video=args.video or next(hdf5_inputs, None))
    print(f"orthofuse: {poses.counts}; animals: {len(poses.individuals)}", file=sys.stderr)
    if args.plot:
        from orthofuse.pose.plot import save_pose_plot

        save_pose_plot(args.plot, detections, poses)
    if args.overlay:
        with show_progress(len(poses)) as advance:
            write_overlay(args.overlay, video, detections, poses, progress=advance)


def check_output_paths(outputs: Sequence[StrPath | None], inputs: Sequence[StrPath | None]) -> None:
    """Raise ValueError as `check_distinct_paths` does, or if an output's directory is missing."""
    check_distinct_paths(outputs, inputs)
    for path in map(Path, filter(None, outputs)):
        if not path.parent.is_dir():
            raise ValueError(f"{path}: there is no directory {path.parent}")


def _check_outputs(args: argparse.Namespace) -> None:
    """Reject an invalid path or a missing extra before the fusion, which may take minutes."""
    from orthofuse.io.poses import select_writer

    outputs = [args.output, args.plot, args.overlay]
    check_output_paths(outputs, [*args.files, args.skeleton, args.video])
    select_writer(args.output)
    if args.overlay and not args.video:
        raise ValueError("--overlay requires --video")
    if args.plot:
        from orthofuse.plot import get_figure_format

        get_figure_format(args.plot)
