"""HDF5 access that the DeepLabCut and SLEAP formats share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from orthofuse._files import StrPath, write_atomically
from orthofuse._validation import require_extra
from orthofuse.io.poses.errors import convert_format_errors

with require_extra("hdf5"):
    import h5py

File = h5py.File


def open_file(path: StrPath) -> h5py.File:
    """Open a file for reading. Raise OSError if it is inaccessible, or ValueError if not HDF5."""
    Path(path).open("rb").close()  # h5py's errors have no file name.
    with convert_format_errors(path, "file as HDF5"):
        return h5py.File(path)


def read_strings(values: Any) -> list[str]:
    """Return the items of a dataset or array, of any shape, as a flat list of text."""
    items = np.ravel(values[()]).tolist()
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def encode_attribute(text: str) -> Any:
    """Return `text` as a fixed-length UTF-8 string, which PyTables reads as `str`."""
    return np.array(text.encode(), h5py.string_dtype("utf-8", len(text.encode())))


@contextmanager
def create_file(path: StrPath, template: bytes = b"") -> Iterator[h5py.File]:
    """Yield a file that has the content of `template`, and write it to `path` atomically.

    The file is built in memory, because HDF5 cannot recover from a failed write.
    """
    buffer = io.BytesIO(template)
    with h5py.File(buffer, "r+" if template else "w") as file:
        yield file
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())
