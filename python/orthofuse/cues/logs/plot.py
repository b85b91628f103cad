"""Draw a track with its ellipses and associations."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtri

from orthofuse._validation import require_extra
from orthofuse.cues._validation import check_positive
from orthofuse.cues.logs.api import Track
from orthofuse.cues.logs.sensors import LandmarkLog

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More lines of sight would hide the track.
_MAX_DRAWN_ASSOCIATIONS = 150


def plot_track(
    track: Track,
    sensor: LandmarkLog | None = None,
    *,
    sensor_index: int = 0,
    ellipse_count: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw the first two coordinates of a track. It needs the ``plot`` extra.

    Parameters
    ----------
    track : Track
    sensor : LandmarkLog, optional
        Adds its landmarks, its clutter, and lines from a sample of poses to the chosen landmarks.
    sensor_index : int, default 0
        The index of `sensor` among the log's sensors.
    ellipse_count : int, default 40
        The number of evenly spaced steps whose filtered 95% ellipse is drawn.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    TypeError
        If `sensor` is not a `LandmarkLog`.
    ValueError
        If the state has one coordinate, or `track` is not from `sensor`.
    """
    check_positive(ellipse_count, "ellipse_count", allow_zero=True, integer=True)
    if not isinstance(sensor, LandmarkLog | None):
        raise TypeError(f"sensor must be a LandmarkLog or None, got {type(sensor).__name__}")
    if track.mean.shape[1] < 2:
        raise ValueError(f"track must have at least 2 coordinates, got {track.mean.shape[1]}")
    with require_extra("plot"):
        from matplotlib import pyplot
        from matplotlib.collections import PolyCollection
    ax = ax or pyplot.subplots(layout="constrained")[1]
    ax.plot(*track.mean[:, :2].T, color="C0", linewidth=1, label="filtered")
    if track.smoothed_mean is not None:
        ax.plot(*track.smoothed_mean[:, :2].T, color="C1", linewidth=1, label="smoothed")
    steps = np.linspace(0, len(track.mean) - 1, min(ellipse_count, len(track.mean))).astype(int)
    variances, axes = np.linalg.eigh(track.cov[steps, :2, :2])
    angles = np.linspace(0, 2 * np.pi, 48)
    circle = np.sqrt(chdtri(2, 0.05)) * np.column_stack((np.cos(angles), np.sin(angles)))
    outlines = (circle * np.sqrt(variances.clip(0))[:, None]) @ axes.transpose(0, 2, 1)
    outlines += track.mean[steps, None, :2]
    ax.add_collection(PolyCollection(list(outlines), color="C0", alpha=0.25, label="95% ellipse"))
    if track.lost.any():
        ax.plot(*track.mean[track.lost, :2].T, ".", color="C3", label="lost")
    if sensor is not None:
        _draw_readings(ax, track, sensor, sensor_index)
    ax.set_aspect("equal")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _draw_readings(ax: Axes, track: Track, sensor: LandmarkLog, sensor_index: int) -> None:
    choice = track.choices[sensor_index]
    if choice is None or len(choice) != len(sensor.steps):
        raise ValueError(
            f"sensor must be the log's sensor {sensor_index}, got {len(sensor.steps)} readings for "
            f"{0 if choice is None else len(choice)} choices"
        )
    poses = (track.mean if track.smoothed_mean is None else track.smoothed_mean)[sensor.steps]
    headings = np.exp(1j * poses[:, 2])
    origins = poses[:, 0] + 1j * poses[:, 1] + sensor.sensor_offset * headings
    clutter = (origins + sensor.z[:, 0] * headings * np.exp(1j * sensor.z[:, 1]))[choice < 0]
    drawn = np.flatnonzero(choice >= 0)
    drawn = drawn[:: len(drawn) // _MAX_DRAWN_ASSOCIATIONS + 1]
    # NaN separates the segments of one line.
    segments = np.full((len(drawn), 3, 2), np.nan)
    segments[:, 0], segments[:, 1] = poses[drawn, :2], sensor.landmarks[choice[drawn]]
    lines = segments.reshape(-1, 2).T
    ax.plot(*lines, color="C2", linewidth=0.5, alpha=0.4, zorder=0, label="association")
    ax.plot(clutter.real, clutter.imag, "x", color="0.5", markersize=3, label="clutter")
    ax.plot(*sensor.landmarks.T, "k^", label="landmark")
