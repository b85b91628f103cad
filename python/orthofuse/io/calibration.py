"""Read the cameras of a calibration TOML file, as Anipose, SLEAP and Pose2Sim write it."""

import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from orthofuse._files import StrPath
from orthofuse.models import Camera

_REQUIRED_KEYS = ("matrix", "rotation", "translation")
_KEYS = (*_REQUIRED_KEYS, "distortions", "fisheye", "name", "size")


def read_calibration(path: StrPath) -> list[Camera]:
    """Read the calibration of Anipose, SLEAP or Pose2Sim.

    Parameters
    ----------
    path : path-like
        A TOML file with a table per camera: ``matrix``, ``rotation`` and ``translation``, and
        optionally ``distortions``, ``fisheye``, ``name`` and ``size``. Other tables are ignored.

    Returns
    -------
    list of Camera
        In the file's order, or by number if the tables are ``cam_0``, ``cam_1`` and so on. A camera
        with no ``name`` has that of its table.

    Raises
    ------
    ValueError
        If the file is malformed. The message names the file, the table and the cause.
    OSError
        If the file cannot be read.
    """
    try:
        document = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not a calibration in UTF-8 TOML: {error}") from None
    keys = [
        key
        for key, table in document.items()
        if isinstance(table, dict)
        and (re.fullmatch(r"cam_\d+", key) or not table.keys().isdisjoint(_REQUIRED_KEYS))
    ]
    if not keys:
        raise ValueError(f"{path}: expected a table per camera, with {', '.join(_REQUIRED_KEYS)}")
    if all(re.fullmatch(r"cam_\d+", key) for key in keys):
        keys.sort(key=lambda key: int(key.removeprefix("cam_")))
    cameras = []
    for key in keys:
        try:
            cameras.append(_parse_camera(key, document[key]))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}, [{key}]: {error}") from None
    name, count = Counter(camera.name for camera in cameras).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{path}: {count} cameras are named {name!r}")
    return cameras


def _parse_camera(key: str, table: dict[str, Any]) -> Camera:
    if missing := [name for name in _REQUIRED_KEYS if name not in table]:
        raise ValueError(f"{missing[0]!r} is missing")
    for name in table.keys() - set(_KEYS):
        # Ignoring a misspelt `distortions` or `fisheye` would give wrong positions.
        if name.casefold().startswith(("dist", "fish")):
            raise ValueError(f"unknown key {name!r}: expected 'distortions' or 'fisheye'")
    if not isinstance(fisheye := table.get("fisheye", False), bool):
        raise ValueError(f"'fisheye' must be true or false, got {fisheye!r}")
    match size := table.get("size") or None:
        case None:
            pass
        case [int() | float() as x, int() | float() as y] if 0 <= x < 2**31 and 0 <= y < 2**31:
            pass
        case _:
            raise ValueError(f"'size' must be a width and a height, got {size!r}")
    matrix, rotation, translation = (table[name] for name in _REQUIRED_KEYS)
    name = str(table.get("name", "")) or key
    return Camera(matrix, rotation, translation, table.get("distortions"), fisheye, name, size)
