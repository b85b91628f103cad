"""``orthofuse refit-face``: fit the error models of the face cues for a mesh."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from orthofuse._files import write_atomically
from orthofuse.io.output import check_distinct_paths

if TYPE_CHECKING:
    from orthofuse.tracking import FaceModel


def register_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the ``refit-face`` subcommand."""
    summary = "fit the face cues' error models on rendered sequences"
    parser = subparsers.add_parser("refit-face", help=summary, description=summary)
    parser.add_argument("output", type=Path, help="the JSON file to write, for track --errors")
    add_mesh_arguments(parser)
    parser.add_argument(
        "--scenes", type=int, default=12, help="number of subjects to render (default: %(default)s)"
    )
    parser.set_defaults(run=_run_command)


def add_mesh_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `load_face_model` reads."""
    parser.add_argument(
        "--mesh", type=Path, metavar="FILE", help="an OBJ or npz face (default: the built-in one)"
    )
    parser.add_argument(
        "--blendshapes",
        type=Path,
        nargs="+",
        default=(),
        metavar="OBJ",
        help="copies of the mesh, each with one expression at full strength",
    )


def load_face_model(args: argparse.Namespace) -> FaceModel | None:
    """Return the model of ``--mesh`` and ``--blendshapes``, or None for the built-in one."""
    from orthofuse.tracking import FaceModel

    if args.mesh is None and args.blendshapes:
        raise ValueError("--blendshapes requires --mesh")
    return None if args.mesh is None else FaceModel.load(args.mesh, args.blendshapes)


def _run_command(args: argparse.Namespace) -> None:
    from orthofuse.tracking import fit_error_models

    check_distinct_paths([args.output], [args.mesh, *args.blendshapes])
    model = load_face_model(args)
    # The file is created first, so that an unwritable path fails before the slow fit.
    with write_atomically(args.output) as temporary_path:
        fit_error_models(model, args.scenes).save(temporary_path)
