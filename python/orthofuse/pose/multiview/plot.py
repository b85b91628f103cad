"""Plot 3-D poses: the skeletons of a few frames, and each camera's reprojection errors."""

from collections.abc import Sequence

import numpy as np

from orthofuse._files import StrPath
from orthofuse._validation import Floats, require_extra
from orthofuse.plot import escape_math, save_figure
from orthofuse.pose.multiview.result import Poses3D

with require_extra("plot"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from mpl_toolkits.mplot3d import Axes3D  # type: ignore[import-untyped]

# Panels of skeletons by default, and per row.
_PANEL_COUNT = 4
# Points per line in the panel of errors. Longer recordings are averaged over runs of frames.
_MAX_POINT_COUNT = 1000


def plot_skeletons(poses: Poses3D, indices: Sequence[int] | None = None) -> Figure:
    """Draw the skeletons of some frames, above each camera's mean reprojection error over time.

    Joints that were not triangulated are hollow. The axis that is up in most images is vertical.

    Parameters
    ----------
    poses : Poses3D
    indices : sequence of int, optional
        Indices into ``poses.frames``. By default, four that are spread over the recording.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    ValueError
        If `indices` is empty, or one is out of range.
    """
    if indices is None:
        occupied = np.flatnonzero(poses.camera_counts.any((1, 2)))
        parts = np.array_split(occupied, _PANEL_COUNT)
        indices = [int(part[len(part) // 2]) for part in parts if part.size] or [0]
    elif not len(indices) or not all(0 <= index < len(poses) for index in indices):
        raise ValueError(f"indices must be one or more of 0 to {len(poses) - 1}, got {indices}")
    row_count, column_count = -(-len(indices) // _PANEL_COUNT), min(len(indices), _PANEL_COUNT)
    figure = Figure(figsize=(14, 2.6 + 3.6 * row_count), layout="constrained")
    grid = figure.add_gridspec(row_count + 1, column_count, height_ratios=[2] * row_count + [1])
    for position, index in enumerate(indices):
        panel = figure.add_subplot(grid[divmod(position, column_count)], projection="3d")
        _draw_skeletons(panel, poses, index)
    _draw_errors(figure.add_subplot(grid[-1, :]), poses)

    handles = [Line2D([], [], color=f"C{animal}") for animal in range(len(poses.individuals))][:10]
    labels = [*map(escape_math, poses.individuals[:10]), "not triangulated"]
    handles.append(Line2D([], [], color="0.3", marker="o", markerfacecolor="white", linestyle=""))
    figure.legend(handles, labels, loc="outside upper center", ncols=6, frameon=False)
    return figure


def save_skeleton_plot(path: StrPath, poses: Poses3D) -> None:
    """Save the figure of `plot_skeletons`, in the format of the suffix of `path`.

    Raises
    ------
    ValueError
        If the suffix is not a format such as .png, .svg or .pdf.
    OSError
        If the file cannot be written.
    """
    save_figure(path, plot_skeletons(poses))


def _draw_skeletons(panel: Axes3D, poses: Poses3D, index: int) -> None:
    bones = poses.get_bone_indices()
    for animal, xyz in enumerate(poses.xyz[index]):
        # A NaN after each bone separates it from the next.
        lines = np.concatenate([xyz[bones], np.full((len(bones), 1, 3), np.nan)], 1)
        panel.plot(*lines.reshape(-1, 3).T, color=f"C{animal}", linewidth=1.2)
        is_triangulated = poses.camera_counts[index, animal] > 1
        panel.plot(*xyz[is_triangulated].T, "o", color=f"C{animal}", markersize=2.5)
        hollow_style = {"markersize": 4, "markerfacecolor": "white"}
        panel.plot(*xyz[~is_triangulated].T, "o", color=f"C{animal}", **hollow_style)
    # The second row of a camera's rotation points down in its image.
    down: Floats = np.sum([report.camera.rotation_matrix[1] for report in poses.cameras], 0)
    axis = int(np.abs(down).argmax())
    panel.view_init(20, -60, 180 * (down[axis] > 0), vertical_axis="xyz"[axis])
    panel.set_aspect("equal")
    panel.locator_params(nbins=3)
    panel.tick_params(labelsize="x-small", pad=0)
    panel.set(xlabel="x", ylabel="y", zlabel="z")
    prefix = "frame " * (poses.frames.dtype.kind == "i")
    panel.set_title(escape_math(f"{prefix}{poses.frames[index]}"), fontsize="medium")


def _draw_errors(panel: Axes, poses: Poses3D) -> None:
    starts = np.arange(0, len(poses), -(-len(poses) // _MAX_POINT_COUNT))
    lines, labels = [], []
    for index, report in enumerate(poses.cameras):
        errors = poses.errors[..., index]
        sums = np.add.reduceat(np.nansum(errors, (1, 2)), starts)
        counts = np.add.reduceat((errors >= 0).sum((1, 2)), starts)
        means = sums / np.where(counts > 0, counts, np.nan)
        lines += panel.plot(
            poses.get_frame_numbers()[starts], means, ".-", linewidth=0.8, markersize=1
        )
        labels.append(escape_math(report.name) + " (excluded)" * (not report.is_used))
    panel.set(xlabel="frame", ylabel="mean reprojection error, px", ylim=(0, None))
    panel.legend(
        lines,
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        ncols=1 + len(labels) // 9,
    )
