"""Errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Start the message of any ValueError from the block with `location`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


@contextmanager
def convert_format_errors(path: object, format_name: str) -> Iterator[None]:
    """Raise ValueError, naming the file and its format, if a library fails on malformed content.

    h5py, sleap-io and xarray have no exception class of their own for that.
    """
    try:
        yield
    except (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: cannot read this {format_name}: {error}") from None
