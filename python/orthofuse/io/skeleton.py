"""Read a skeleton from a table, a DeepLabCut project or a SLEAP file."""

from pathlib import Path

import numpy as np

from orthofuse._files import StrPath
from orthofuse.io import schema
from orthofuse.io.poses import HDF5_SUFFIXES
from orthofuse.io.poses.errors import convert_format_errors
from orthofuse.io.spelling import merge_spellings
from orthofuse.io.summary_rows import drop_summary_rows
from orthofuse.io.table import read_table
from orthofuse.keypoints.skeleton import Skeleton

# Rows of a table. Each row's line number is found by parsing the file again.
MAX_BONES = 1000


def read_skeleton(path: StrPath) -> Skeleton:
    """Read the bones of a skeleton.

    Parameters
    ----------
    path : path-like
        A table with columns ``parent`` and ``child``, a DeepLabCut ``config.yaml``, or a SLEAP
        ``.slp``, analysis ``.h5`` or skeleton ``.json`` file.

    Returns
    -------
    Skeleton

    Raises
    ------
    ValueError
        If the file is malformed. The message names the file, the line and the cause.
    """
    suffix = Path(path).suffix.lower()
    if suffix in {*HDF5_SUFFIXES, ".json"}:
        if skeleton := _read_sleap_skeleton(path, suffix):
            return skeleton
        raise ValueError(f"{path}: the file has no bones")
    is_yaml = suffix in {".yaml", ".yml"}
    bones, lines = _read_project_bones(path) if is_yaml else _read_table_bones(path)
    if not bones:
        raise ValueError(f"{path}: the skeleton has no bones")
    return Skeleton(bones, [f"{path}, line {line}" for line in lines])


def _read_sleap_skeleton(path: StrPath, suffix: str) -> Skeleton | None:
    if suffix in {".slp", ".json"}:
        from orthofuse.io.poses.sleap_labels import read_sleap_skeleton

        Path(path).stat()  # A missing file is an OSError, not a malformed one.
        with convert_format_errors(path, "file as a SLEAP skeleton"):
            return read_sleap_skeleton(path)
    from orthofuse.io.poses import hdf5, sleap_analysis

    with hdf5.open_file(path) as file, convert_format_errors(path, "SLEAP analysis file"):
        return sleap_analysis.read_analysis_skeleton(file)


def _read_table_bones(path: StrPath) -> tuple[list[list[str]], list[int]]:
    header = [schema.PARENT, schema.CHILD]
    table = read_table(path, header)
    if len(table) > MAX_BONES:
        raise table.create_error(MAX_BONES, None, f"a skeleton may have at most {MAX_BONES} bones")
    columns = [table.require_column(aliases) for aliases in header]
    drop_summary_rows(table, columns, None)
    schema.check_single_recording(table, np.zeros(len(table), np.intp))
    cells = [labels[i] for indices, labels in map(table.read_text, columns) for i in indices]
    names = merge_spellings(
        ["" if schema.is_missing(cell) or cell in {"-", "-1"} else cell for cell in cells],
        lambda index: table.format_location(index % len(table), columns[index // len(table)]),
    )
    parents, children = names[: len(table)], names[len(table) :]
    # A table of every joint's parent lists the root with none.
    rows = [row for row, child in enumerate(children) if parents[row] or child not in parents]
    return [[parents[row], children[row]] for row in rows], list(map(table.find_line, rows))


def _read_project_bones(path: StrPath) -> tuple[list[list[str]], list[int]]:
    import yaml

    # Unlike objects, nodes have line numbers, and a joint named `1` or `no` remains a string.
    try:
        with Path(path).open("rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error
    entries = root.value if isinstance(root, yaml.MappingNode) else []
    skeleton = next((value for key, value in entries if key.value == "skeleton"), None)
    if not isinstance(skeleton, yaml.SequenceNode):
        raise ValueError(f"{path}: expected a 'skeleton' entry that lists pairs of joint names")
    bones = [
        [name.value for name in bone.value] if isinstance(bone, yaml.SequenceNode) else []
        for bone in skeleton.value
    ]
    return bones, [bone.start_mark.line + 1 for bone in skeleton.value]
