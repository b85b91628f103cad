"""Atomic file replacement."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

type StrPath = str | os.PathLike[str]


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    A replaced file keeps its permissions, and a symbolic link is followed.

    Parameters
    ----------
    path : path-like
        The destination.

    Yields
    ------
    Path
        An empty file with the suffix of `path`, which is deleted if the block raises. For a device
        or a pipe, which cannot be replaced, `path` itself.

    Raises
    ------
    OSError
        If `path` cannot be written. The error names `path`, not the temporary file.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        yield path
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".orthofuse-{os.urandom(6).hex()}{path.suffix}")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        temporary.touch(exist_ok=False)
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        # A failure here would hide the error that prevented the file's creation.
        with suppress(OSError):
            temporary.unlink()
