"""The xarray datasets of movement, in memory or as netCDF files."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orthofuse._files import StrPath, write_atomically
from orthofuse._validation import require_extra
from orthofuse.io.poses.errors import convert_format_errors
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.keypoints.detections import Detections

with require_extra("xarray"):
    import xarray

_DIMENSIONS = ("time", "individual", "keypoint", "space")
# In frames. A time further than this from a frame does not fit the dataset's frame rate.
_MAX_TIME_ERROR = 0.25


def read_movement_file(path: StrPath) -> Detections:
    """Read a dataset from a netCDF file. Raise ValueError if it is not one of poses."""
    with Path(path).open("rb") as file:
        # xarray's SciPy engine reads netCDF 3, and h5netcdf reads netCDF 4.
        engine = "scipy" if file.read(3) == b"CDF" else _import_netcdf4_engine()
    with convert_format_errors(path, "netCDF file as a movement dataset"):
        return parse_movement_dataset(xarray.load_dataset(Path(path), engine=engine))


def parse_movement_dataset(dataset: xarray.Dataset) -> Detections:
    """Convert ``position`` and ``confidence``, whose dimensions are matched by name.

    Raises
    ------
    ValueError
        If a variable or dimension is missing, or the times are not those of frames.
    """
    # Older versions of movement name two dimensions in the plural.
    dataset = dataset.rename({f"{name}s": name for name in _DIMENSIONS if f"{name}s" in dataset})
    if "position" not in dataset or "keypoint" not in dataset.coords:
        raise ValueError(
            "expected a movement dataset of poses, with the variable 'position' and the "
            f"coordinate 'keypoint', got {list(map(str, dataset.variables))}"
        )
    position = dataset["position"]
    # Selecting one individual or keypoint removes its dimension.
    position = position.expand_dims(
        [name for name in _DIMENSIONS[1:3] if name not in position.dims]
    )
    if set(position.dims) != set(_DIMENSIONS):
        raise ValueError(f"'position' must have the dimensions {_DIMENSIONS}, got {position.dims}")
    position = position.transpose(*_DIMENSIONS).sortby("time").sortby("space")
    if (size := position.sizes["space"]) not in (2, 3):
        raise ValueError(f"the dimension 'space' must have 2 or 3 coordinates, got {size}")
    confidence = dataset.get("confidence")
    if confidence is None or confidence.isnull().all():
        confidence = xarray.DataArray(1.0)
    first_axis = position.isel(space=0, drop=True)
    scores = xarray.zeros_like(first_axis, float) + confidence

    frame, individual, joint = cells = np.nonzero(first_axis.notnull().values)
    rows = np.column_stack([position.values[cells], scores.values[cells]])
    names = _read_labels(position, "individual") if "individual" in position.coords else None
    frames: ArrayLike
    if "image" in position.coords:
        frames = _read_labels(position, "image")
    else:
        frames = _convert_times(position["time"].values, dataset.attrs)
    joints = _read_labels(position, "keypoint")
    return Detections.from_rows(
        frame, joint, rows, joints, frames, individual, grouping="tracks", individuals=names
    )


def _read_labels(position: xarray.DataArray, dimension: str) -> list[str]:
    return list(map(str, position[dimension].values.astype(str)))


def _convert_times(times: NDArray[Any], attributes: dict[Any, Any]) -> NDArray[np.int64]:
    if times.dtype.kind not in "fiu":
        raise ValueError(f"'time' must be in frames or seconds, got dtype {times.dtype}")
    fps = attributes.get("fps")
    if attributes.get("time_unit", "seconds" if fps else "frames") == "seconds":
        if not fps:
            raise ValueError("'time' is in seconds, so the dataset must have the attribute 'fps'")
        times = times * fps
    frames = np.round(times)
    if not (is_valid := np.abs(times - frames) <= _MAX_TIME_ERROR).all():
        raise ValueError(
            f"'time' must fall on whole frames, got frame {times[~is_valid][0]:g}: "
            "check the attributes 'time_unit' and 'fps'"
        )
    return np.asarray(frames, np.int64)


def build_movement_dataset(poses: PoseTable, fps: float | None = None) -> xarray.Dataset:
    """Return ``position(time, space, keypoint, individual)`` and ``confidence``.

    movement takes an index along ``time`` for a frame number, so omitted frames from 0 are NaN.
    The names of unrelated images are the coordinate ``image`` along ``time``.

    Parameters
    ----------
    poses : PoseTable
    fps : float, optional
        Frames per second. Without it, time is in frames.

    Raises
    ------
    ValueError
        If `fps` is not finite and positive.
    """
    if fps is not None and not 0 < fps < np.inf:
        raise ValueError(f"fps must be finite and positive, got {fps}")
    points = poses.pad_frames().points.transpose(0, 3, 2, 1)
    attributes: dict[str, object] = {"source_software": "orthofuse", "ds_type": "poses"}
    attributes |= {"time_unit": "seconds", "fps": float(fps)} if fps else {"time_unit": "frames"}
    variables = {
        "position": (("time", "space", "keypoint", "individual"), points[:, :-1].copy()),
        "confidence": (("time", "keypoint", "individual"), points[:, -1].copy()),
    }
    coordinates: dict[str, Any] = {
        "time": np.arange(len(points)) / fps if fps else np.arange(len(points)),
        "space": list(poses.axes),
        "keypoint": list(poses.joints),
        "individual": list(poses.individuals),
    }
    if not poses.is_video:
        coordinates["image"] = ("time", poses.frames)
    return xarray.Dataset(variables, coordinates, attributes)


def write_movement_file(path: StrPath, poses: PoseTable) -> None:
    """Write `build_movement_dataset` atomically, as netCDF 4. Raise OSError if that fails."""
    write_dataset(path, build_movement_dataset(poses))


def write_dataset(path: StrPath, dataset: xarray.Dataset) -> None:
    """Write `dataset` atomically, as netCDF 4. Raise OSError if that fails."""
    data = dataset.to_netcdf(engine=_import_netcdf4_engine())
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def _import_netcdf4_engine() -> Literal["h5netcdf"]:
    with require_extra("xarray"):
        import h5netcdf  # noqa: F401
    return "h5netcdf"
