"""Read and write the files of pose estimators. Each file format has one module.

The modules that need an extra are imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from orthofuse._files import StrPath
from orthofuse.io import schema
from orthofuse.io.poses.deeplabcut_csv import COORDS, parse_deeplabcut_table, write_deeplabcut_csv
from orthofuse.io.poses.deeplabcut_pickle import read_deeplabcut_pickle
from orthofuse.io.poses.errors import convert_format_errors
from orthofuse.io.poses.long_form import parse_long_form_table
from orthofuse.io.poses.openpose import read_openpose
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.io.poses.wide_form import find_joint_columns, parse_wide_form_table
from orthofuse.io.table import MissingHeaderError, read_table
from orthofuse.keypoints.detections import Detections

if TYPE_CHECKING:
    import xarray

HDF5_SUFFIXES = frozenset({".h5", ".hdf5", ".slp"})
_PICKLE_SUFFIXES = frozenset({".pickle", ".pkl"})
_SUPPORTED_FORMATS = "DeepLabCut, SLEAP, OpenPose or movement files, or a CSV table"
# Formats that are neither read nor written, by their suffixes.
_OTHER_FORMATS = {
    suffix: name
    for suffixes, name in {
        ".nwb": "an NWB file",
        ".mat": "a MATLAB file",
        ".npy .npz": "a NumPy file",
        ".xls .xlsx .ods": "a spreadsheet",
        ".parquet .feather .arrow": "a Parquet or Arrow file",
        ".c3d .trc .bvh": "a motion capture file",
        ".toml": "a TOML file, such as a camera calibration",
        ".yaml .yml": "a YAML file, such as a DeepLabCut project",
        ".zip .gz .bz2 .xz .zst .tar .7z": "an archive",
        ".avi .mkv .mov .mp4": "a video",
        ".bmp .jpeg .jpg .png .tif .tiff": "an image",
    }.items()
    for suffix in suffixes.split()
}
# HDF5 formats that are not read, by a member of their root group.
_OTHER_HDF5_FORMATS = {
    "specifications": "an NWB file",
    "poseest": "a JABS pose file",
    "model_weights": "a Keras model",
    "position": "a netCDF file, whose name must end in .nc",
}


def read_detections(
    path: StrPath | xarray.Dataset, *ensemble: StrPath | xarray.Dataset
) -> Detections:
    """Read a recording's candidates from one file, or concatenate those of several networks.

    The grouping, the names of individuals, the skeleton and the limb affinities are read if the
    format has them. No code from a file is run.

    Parameters
    ----------
    path, *ensemble : path-like or xarray.Dataset
        Each is a DeepLabCut CSV, ``.h5`` or ``_full.pickle``; a SLEAP ``.slp``, analysis ``.h5``
        or CSV; a directory of OpenPose JSON files; a movement dataset or its ``.nc`` file; or a
        table with columns ``frame``, ``joint``, ``x``, ``y`` and ``score``.

    Returns
    -------
    Detections

    Raises
    ------
    ValueError
        If a file is malformed or has another format. The message names the file and the cause.
    ModuleNotFoundError
        If the format needs an extra that is not installed.
    """
    sources = [path, *ensemble]
    names = [
        os.fspath(source) if isinstance(source, str | os.PathLike) else f"dataset {index + 1}"
        for index, source in enumerate(sources)
    ]
    return Detections.from_ensemble(list(map(_read_source, sources)), names)


def select_writer(
    path: StrPath | None, video: StrPath | None = None
) -> Callable[[PoseTable], None]:
    """Return a function that writes poses to `path`, in the format that its suffix selects.

    Parameters
    ----------
    path : path-like or None
        ``.h5`` is DeepLabCut's HDF5, ``.slp`` is SLEAP's and ``.nc`` is movement's. Any other text
        file is a DeepLabCut CSV, as is standard output, which None selects.
    video : path-like, optional
        As for `write_sleap_labels`.

    Raises
    ------
    ValueError
        If the suffix is that of another format.
    ModuleNotFoundError
        If the format needs an extra that is not installed.
    """
    suffix = Path(path or "").suffix.lower()
    if path and suffix == ".slp":
        from orthofuse.io.poses.sleap_labels import write_sleap_labels

        return partial(write_sleap_labels, path, video=video)
    if path and suffix in HDF5_SUFFIXES:
        from orthofuse.io.poses.deeplabcut_h5 import write_deeplabcut_h5

        return partial(write_deeplabcut_h5, path)
    if path and suffix == ".nc":
        from orthofuse.io.poses.movement import write_movement_file

        return partial(write_movement_file, path)
    if suffix in {*_OTHER_FORMATS, *_PICKLE_SUFFIXES, ".json"}:
        raise ValueError(f"{path}: the name of a pose file must end in .csv, .h5, .slp or .nc")
    return partial(write_deeplabcut_csv, path)


def _read_source(source: StrPath | xarray.Dataset) -> Detections:
    if isinstance(source, str | os.PathLike):
        return _read_path(source)
    if not hasattr(source, "data_vars"):
        raise TypeError(f"path must be a path or an xarray.Dataset, got {type(source).__name__}")
    from orthofuse.io.poses.movement import parse_movement_dataset

    return parse_movement_dataset(source)


def _read_path(path: StrPath) -> Detections:
    suffix = Path(path).suffix.lower()
    if suffix == ".json" or (os.fspath(path) != "-" and Path(path).is_dir()):
        return read_openpose(path)
    if suffix in _PICKLE_SUFFIXES:
        return read_deeplabcut_pickle(path)
    if suffix in HDF5_SUFFIXES:
        return _read_hdf5(path)
    if suffix == ".nc":
        from orthofuse.io.poses.movement import read_movement_file

        return read_movement_file(path)
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path} is {_OTHER_FORMATS[suffix]}: expected {_SUPPORTED_FORMATS}")
    return _read_text(path)


def _read_hdf5(path: StrPath) -> Detections:
    from orthofuse.io.poses import hdf5

    with hdf5.open_file(path) as file:
        with convert_format_errors(path, "HDF5 file"):
            members = list(file)
            is_dataframe = any("pandas_type" in file[member].attrs for member in members)
        if "videos_json" in members:
            from orthofuse.io.poses.sleap_labels import read_sleap_labels

            name, read_file = "SLEAP file", read_sleap_labels
        elif "node_names" in members:
            from orthofuse.io.poses.sleap_analysis import read_sleap_analysis

            name, read_file = "SLEAP analysis file", read_sleap_analysis
        elif is_dataframe:
            from orthofuse.io.poses.deeplabcut_h5 import read_deeplabcut_h5

            name, read_file = "pandas file as a DeepLabCut table", read_deeplabcut_h5
        else:
            known = [name for member, name in _OTHER_HDF5_FORMATS.items() if member in members]
            name = known[0] if known else f"an HDF5 file with the members {members[:5]}"
            raise ValueError(f"{path} is {name}: expected {_SUPPORTED_FORMATS}")
        with convert_format_errors(path, name):
            return read_file(file)


def _read_text(path: StrPath) -> Detections:
    with suppress(MissingHeaderError):
        table = read_table(path, [COORDS], [schema.X], [schema.FRAME])
        if table.find_columns(COORDS):
            return parse_deeplabcut_table(table)
        if table.find_columns(schema.X):
            return parse_long_form_table(table)
        if find_joint_columns(table):
            return parse_wide_form_table(table)
    raise ValueError(
        f"{path}: found neither DeepLabCut's header rows (scorer, bodyparts, coords), nor a header "
        "with the columns frame, joint, x, y and score, nor SLEAP's (frame_idx, JOINT.x, JOINT.y)"
    )
