"""Plot a result against its input: the coordinates of the most changed joints over time."""

import textwrap
from collections.abc import Sequence

import numpy as np

from orthofuse._files import StrPath
from orthofuse._validation import require_extra
from orthofuse.keypoints.detections import Detections
from orthofuse.plot import escape_math, save_figure
from orthofuse.pose.comparison import Comparison, compare_poses
from orthofuse.pose.result import Poses

with require_extra("plot"):
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Rows of panels by default. More do not fit on a page.
_DEFAULT_JOINT_COUNT = 6
# The palette tab10 without its red and grey, which mark the input.
_COLOUR_INDICES = (0, 1, 2, 4, 5, 6, 8, 9)


def plot_poses(detections: Detections, poses: Poses, joints: Sequence[str] | None = None) -> Figure:
    """Draw the input as grey dots, its rejected joints as red crosses, and the output as lines.

    Parameters
    ----------
    detections : Detections
    poses : Poses
        The result of `fuse_poses` for `detections`.
    joints : sequence of str, optional
        The joints to draw. By default, the six that are rejected most often.

    Returns
    -------
    matplotlib.figure.Figure
        A row of panels per joint, and a column per coordinate.

    Raises
    ------
    ValueError
        If `poses` is not a result for `detections`, or a joint is unknown.
    """
    comparison = compare_poses(detections, poses)
    rejected_joints = comparison.inputs.joint[comparison.is_rejected]
    counts = np.bincount(rejected_joints, minlength=len(poses.joints))
    if joints is None:
        indices = np.argsort(-counts, kind="stable")[:_DEFAULT_JOINT_COUNT].tolist()
    elif len(joints) and set(joints) <= set(poses.joints):
        indices = list(map(poses.joints.index, joints))
    else:
        raise ValueError(f"joints must be one or more of {poses.joints}, got {joints!r}")

    figure = Figure(figsize=(13, 1.4 + 1.6 * len(indices)), layout="constrained")
    panels = figure.subplots(len(indices), poses.xy.shape[3], sharex=True, squeeze=False)
    for joint, row in zip(indices, panels, strict=True):
        title = f"{escape_math(poses.joints[joint])}: {counts[joint]:,} rejected"
        row[0].set_title(title, loc="left", fontsize="medium")
        for axis, panel in enumerate(row):
            _draw_panel(panel, comparison, poses, joint, axis)
    for panel in panels[-1]:
        panel.set_xlabel("frame" if detections.is_video else "image")
    handles = panels[0, 0].lines[: 2 + len(_COLOUR_INDICES)]
    labels = ["input", "rejected input", *map(escape_math, poses.individuals)][: len(handles)]
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(textwrap.fill(str(poses.counts), 120))
    return figure


def save_pose_plot(path: StrPath, detections: Detections, poses: Poses) -> None:
    """Save the figure of `plot_poses`, in the format of the suffix of `path`. It needs no display.

    Raises
    ------
    ValueError
        As for `plot_poses`, or if the suffix is not a format such as .png, .svg or .pdf.
    OSError
        If the file cannot be written.
    """
    save_figure(path, plot_poses(detections, poses))


def _draw_panel(panel: Axes, comparison: Comparison, poses: Poses, joint: int, axis: int) -> None:
    is_video = poses.frames.dtype.kind == "i"
    times = poses.frames if is_video else np.arange(len(poses))
    inputs, is_rejected = comparison
    is_joint = inputs.joint == joint
    for rows, marker, colour, order in [(is_joint, ".", "0.8", 1), (is_rejected, "x", "red", 3)]:
        points = times[inputs.frame[rows & is_joint]], inputs.position[rows & is_joint, axis]
        # As vectors, an hour of video would take hundreds of megabytes.
        panel.plot(*points, marker, color=colour, markersize=4, zorder=order, rasterized=True)
    # A NaN after each run of frames keeps the lines from crossing omitted frames.
    gaps = np.flatnonzero(np.diff(times) > 1) + 1
    for animal, values in enumerate(poses.xy[:, :, joint, axis].T):
        panel.plot(
            np.insert(times, gaps, times[gaps]),
            np.insert(values, gaps, np.nan),
            ".-" if is_video else ".",
            color=colormaps["tab10"](_COLOUR_INDICES[animal % len(_COLOUR_INDICES)]),
            linewidth=0.8,
            markersize=1.5,
            rasterized=True,
        )
    panel.set_ylabel("xyz"[axis])
