"""Output destinations: atomic files, standard output, and protection of the inputs."""

import io
import os
import re
import stat
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from orthofuse._files import StrPath, write_atomically


@contextmanager
def open_output(path: StrPath | None, *, stream: bool = False) -> Iterator[TextIO]:
    """Open UTF-8 text output.

    Parameters
    ----------
    path : path-like or None
        The file. None and ``-`` are standard output.
    stream : bool
        If false, the file appears only when the block succeeds. If true, each line is written
        directly to `path`, so that the completed lines remain after an interruption.

    Yields
    ------
    TextIO

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    # Reopening /dev/stdout would truncate a file that the shell has opened for appending.
    if path is None or os.fspath(path) in {"-", "/dev/stdout", "/dev/fd/1"}:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", line_buffering=stream or None)
        yield sys.stdout
        sys.stdout.flush()
    elif stream:
        with Path(path).open("w", buffering=1, encoding="utf-8", newline="") as file:
            yield file
    else:
        with (
            write_atomically(path) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file


def expand_placeholder(path: StrPath, placeholder: str, names: Sequence[str]) -> list[str]:
    """Return `path` with each of `names` for `placeholder`.

    The names come from input files, so they are made distinct and cannot select another directory.
    """
    names = [re.sub(r"[^\w-]", "_", name) for name in names]
    if len(set(map(str.casefold, names))) < len(names):
        names = [f"{name}_{index}" for index, name in enumerate(names)]
    return [os.fspath(path).replace(placeholder, name) for name in names]


def check_distinct_paths(
    outputs: Sequence[StrPath | None], inputs: Iterable[StrPath | None]
) -> None:
    """Check that no output is the same file as an input or another output.

    Links and redirected standard streams are resolved. Devices and pipes may be shared.

    Parameters
    ----------
    outputs : sequence of path-like or None
        ``-`` is standard output, and so is None as the first item. Any other None is ignored.
    inputs : iterable of path-like or None
        ``-`` is standard input. None is ignored.

    Raises
    ------
    ValueError
        If an output would overwrite an input or another output.
    """
    roles = {_identify_file(path, sys.stdin): "an input" for path in inputs if path}
    for path in filter(None, [outputs[0] or "-", *outputs[1:]]):
        identity = _identify_file(path, sys.stdout)
        if identity is not None and identity in roles:
            name = "standard output" if os.fspath(path) == "-" else path
            raise ValueError(f"{name} is also {roles[identity]}: write to another file")
        roles[identity] = "another output"


def _identify_file(path: StrPath, standard_stream: TextIO | None) -> Hashable:
    """Return a key that is equal for all names of a regular file, or None for a device or pipe."""
    if os.fspath(path) != "-":
        if not Path(path).exists():
            return os.path.realpath(path)
        status = Path(path).stat()
    elif standard_stream is None:
        return None
    else:
        try:
            status = os.fstat(standard_stream.fileno())
        except io.UnsupportedOperation:  # An in-memory stream.
            return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
