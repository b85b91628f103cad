"""The ``orthofuse`` command: subcommand dispatch, error reporting and exit codes."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from orthofuse._core import VERSION
from orthofuse.cli import face, fuse, pose, track, triangulate
from orthofuse.cli._messages import escape_control_characters
from orthofuse.cli._signals import SignalInterrupt, convert_termination_signals

_REGISTER_FUNCTIONS = [
    fuse.register_command,
    pose.register_command,
    triangulate.register_command,
    track.register_command,
    face.register_command,
]

_EXIT_FAILURE, _EXIT_USAGE = 1, 2
# A shell reports 128 + N for a process that signal N terminates. SIGPIPE is 13.
_EXIT_SIGNAL_BASE, _EXIT_BROKEN_PIPE = 128, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments. By default, those of the process.

    Returns
    -------
    int
        The exit code: 0 for success, 1 for an error, and 128 + N after signal N.

    Raises
    ------
    SystemExit
        With code 2 for invalid arguments, and 0 after ``--help`` or ``--version``.
    """
    try:
        args = _build_parser().parse_args(argv)
        with convert_termination_signals(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_message("warning", str(message))
            args.run(args)
            sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        _print_message("error", "interrupted")
        if isinstance(interrupt, SignalInterrupt):
            return _EXIT_SIGNAL_BASE + interrupt.signal_number
        return _EXIT_SIGNAL_BASE + signal.SIGINT
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        _print_message("error", _format_error(error))
        return _EXIT_FAILURE
    finally:
        _discard_unwritable_output()
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _print_message("error", f"{message} (see {self.prog} --help)")
        sys.exit(_EXIT_USAGE)


def _build_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="orthofuse", description="Fuse ambiguous and partial estimates into one, exactly."
    )
    parser.add_argument("--version", action="version", version=f"orthofuse {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for register_command in _REGISTER_FUNCTIONS:
        register_command(subparsers)
    return parser


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _print_message(severity: str, message: str) -> None:
    with suppress(OSError):  # After SIGHUP, the terminal is closed.
        print(f"orthofuse: {severity}: {escape_control_characters(message)}", file=sys.stderr)


def _discard_unwritable_output() -> None:
    """Prevent a second failure, and exit code 120, when Python flushes the streams at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
