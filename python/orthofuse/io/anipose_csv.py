"""Write 3-D poses as Anipose's CSV."""

from collections.abc import Iterable, Sequence

import numpy as np

from orthofuse._files import StrPath
from orthofuse._validation import Floats
from orthofuse.io.csv_writer import write_csv_rows
from orthofuse.io.output import open_output

FIELDS = ("x", "y", "z", "error", "ncams", "score")
# Anipose records the rotation and the origin that it applied to the calibration's axes.
_TRANSFORM = {
    **{f"M_{row}{column}": int(row == column) for row in range(3) for column in range(3)},
    **{f"center_{axis}": 0 for axis in range(3)},
}


def write_anipose_csv(
    path: StrPath | None, joints: Sequence[str], rows: Iterable[tuple[int, Floats]]
) -> None:
    """Write a row per frame atomically. Each omitted frame number from 0 gets an empty row.

    Parameters
    ----------
    path : path-like or None
        None and ``-`` are standard output.
    joints : sequence of str
    rows : iterable of (int, ndarray of shape (joints, 6))
        Increasing frame numbers, with the values of `FIELDS`.

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    header = [f"{joint}_{field}" for joint in joints for field in FIELDS]
    transform = ",".join(map(str, _TRANSFORM.values()))
    # Single precision is ample for the error and the score, and shortens the file by a quarter.
    template = "%r,%r,%r,%.7g,%d,%.7g," * len(joints)

    def format_row(frame: int, values: Floats) -> str:
        cells = (template % tuple(values.ravel().tolist())).replace("nan", "")
        return f"{cells}{transform},{frame}\n"

    empty_values = np.tile([0 if field == "ncams" else np.nan for field in FIELDS], len(joints))
    with open_output(path) as file:
        write_csv_rows(file, [[*header, *_TRANSFORM, "fnum"]])
        next_frame = 0
        for frame, values in rows:
            file.writelines(format_row(index, empty_values) for index in range(next_frame, frame))
            file.write(format_row(frame, values))
            next_frame = frame + 1
