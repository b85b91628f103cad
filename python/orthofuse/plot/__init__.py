"""Draw a fusion: each source's modes, the chosen ones and the box."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from orthofuse._core import Estimate
from orthofuse._files import StrPath, write_atomically
from orthofuse._validation import Floats, require_extra
from orthofuse.fusion.result import Fusion

with require_extra("plot"):
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle

    from orthofuse.plot._models import ModelPlot

_MARKERS = "os^DvP<X>p"
# With more sources, their names would not fit beside the axes.
_MAX_LEGEND_SOURCES = 20
# A close-up is added if each edge of the box is below this fraction of the range of the modes.
_CLOSE_UP_FRACTION = 0.1


def plot_fusion(
    estimates: Sequence[Estimate],
    result: Fusion,
    dims: Sequence[int | str] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the modes of `estimates` and the fused `result` in two coordinates.

    Markers grow with weight, and chosen modes are outlined. A source that observes only one of the
    two coordinates is drawn as ticks along that axis, with a line through its chosen mode. A
    periodic coordinate is drawn within half a period of x.

    If an estimate has a model, the plot shows where each mode puts the unknown: a ray, a curve or a
    point. It also shows the sensors, and the ellipse of x.

    Parameters
    ----------
    estimates : sequence of Estimate
        The input from which `result` was fused.
    result : Fusion
    dims : sequence of names or indices, optional
        Two of ``result.dims``, or one, which is drawn with a row for each source. The default is
        the two that the most inliers observe.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If `dims` is invalid, or `result` is for another number of estimates.
    """
    data = _create_plot(estimates, result, dims)
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    data.draw_panel(ax)
    _add_legend(ax, data)
    ax.set_title(_format_summary(result, isinstance(data, ModelPlot)))
    return ax


def save_plot(
    path: StrPath,
    estimates: Sequence[Estimate],
    result: Fusion,
    dims: Sequence[int | str] | None = None,
    *,
    title: str = "",
) -> None:
    """Save the plot of `plot_fusion`, with a close-up if the box is small. It needs no display.

    Parameters
    ----------
    path : path-like
        The output file, whose suffix selects the format, such as .png, .svg or .pdf.
    estimates, result, dims
        As for `plot_fusion`.
    title : str, optional
        A prefix for the figure's title.

    Raises
    ------
    ValueError
        As for `plot_fusion`, or if the suffix of `path` is not a supported format.
    OSError
        If the file cannot be written.
    """
    data = _create_plot(estimates, result, dims)
    close_up_limits = data.compute_close_up_limits()
    figure = Figure(figsize=(11 if close_up_limits else 7, 4.8), layout="constrained")
    panels = [figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)] if close_up_limits else []
    panels = panels or [figure.add_subplot()]
    data.draw_panel(panels[0])
    if close_up_limits:
        data.draw_panel(panels[1], close_up_limits)
        panels[0].set_title("all modes")
        panels[1].set(title="close-up")
    _add_legend(panels[-1], data)
    summary = _format_summary(result, isinstance(data, ModelPlot))
    figure.suptitle(escape_math(f"{title}: {summary}" if title else summary))
    save_figure(path, figure)


def get_figure_format(path: StrPath) -> str:
    """Return the format that the suffix of `path` selects. Raise ValueError if there is none."""
    if (suffix := Path(path).suffix[1:].lower()) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a plot's name must end in a format such as .png, .svg or .pdf")
    return suffix


def save_figure(path: StrPath, figure: Figure) -> None:
    """Write `figure` atomically, in the format that `get_figure_format` returns for `path`."""
    file_format = get_figure_format(path)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=file_format, dpi=110)


@dataclass(frozen=True)
class _Source:
    label: str
    style: dict[str, Any]
    points: Floats
    """(modes, 2), with a column of NaN for an axis that the source does not observe."""
    sizes: Floats
    choice: int


@dataclass(frozen=True)
class _PlotData:
    names: list[str]
    sources: list[_Source]
    x: Floats
    box: Floats
    is_isotropic: bool

    @classmethod
    def from_result(
        cls, estimates: Sequence[Estimate], result: Fusion, axes: list[int], names: list[str]
    ) -> Self:
        dims = [result.dims[axis] for axis in axes]
        x, box = result.x[axes], result.box[:, axes]
        period = np.full(len(axes), np.inf) if result.period is None else result.period[axes]
        finite_period = np.where(np.isfinite(period), period, 0)
        centre = np.where(np.isnan(x), finite_period / 2, x)
        box = box - finite_period * np.round((box.mean(axis=0) - centre) / period)

        sources: list[_Source] = []
        for index, (estimate, choice) in enumerate(zip(estimates, result.choice, strict=True)):
            points = np.full((len(estimate.modes), 2), np.nan)
            for axis, dim in enumerate(dims):
                if dim in estimate.dims:
                    values = estimate.modes[:, list(estimate.dims).index(dim)]
                    wrap_counts = np.round((values - centre[axis]) / period[axis])
                    points[:, axis] = values - finite_period[axis] * wrap_counts
            if np.isnan(points).all():
                continue
            if len(dims) == 1:
                points[:, 1] = len(sources)
            label = _format_label(estimate, index, choice)
            sources.append(
                _Source(label, _get_style(index), points, _compute_marker_sizes(estimate), choice)
            )

        units = np.ones(len(axes)) if result.scale is None else result.scale[axes]
        return cls(names, sources, x, box, len(axes) == 2 and units[0] == units[1])

    @property
    def entries(self) -> list[tuple[str, dict[str, Any]]]:
        return [(source.label, source.style) for source in self.sources if len(self.names) == 2]

    def draw_panel(self, ax: Axes, limits: dict[str, Any] | None = None) -> None:
        for source in self.sources:
            _draw_source(ax, source)
        ax.set(xlabel=self.names[0], **limits or {})
        ax.ticklabel_format(useOffset=False)
        if len(self.names) == 2:
            ax.set_ylabel(self.names[1])
        elif len(self.sources) <= _MAX_LEGEND_SOURCES:
            ax.set_yticks(range(len(self.sources)), [source.label for source in self.sources])

        defined_axes = np.flatnonzero(np.isfinite(self.x))
        box_style: dict[str, Any] = {"facecolor": "#00000014", "edgecolor": "black", "zorder": 3}
        if len(defined_axes) == 2:
            ax.add_patch(Rectangle(tuple(self.box[0]), *np.diff(self.box, axis=0)[0], **box_style))
            ax.plot(*self.x, "k+", markersize=16, markeredgewidth=1.5, zorder=5)
        elif len(defined_axes) == 1:
            (axis,) = defined_axes
            (ax.axvspan, ax.axhspan)[axis](*self.box[:, axis], **box_style)
            (ax.axvline, ax.axhline)[axis](self.x[axis], color="black", linestyle=":", zorder=5)

    def list_legend_entries(self) -> list[tuple[str, Line2D]]:
        styles: dict[str, dict[str, Any]] = {
            "chosen mode": {"marker": "o", "color": "white", "markeredgecolor": "black"},
            "box": {"marker": "s", "color": "0.9", "markeredgecolor": "black", "markersize": 11},
            "fused x": {"marker": "+", "color": "black", "markersize": 11},
        }
        return [(label, Line2D([], [], linestyle="", **style)) for label, style in styles.items()]

    def compute_close_up_limits(self) -> dict[str, Any]:
        """Return `xlim` and `ylim` around the box; empty if the box needs no close-up."""
        if not self.sources or not np.isfinite(self.x).all():
            return {}
        points = np.vstack([source.points[:, : len(self.x)] for source in self.sources])
        data_range = np.fmax.reduce(points) - np.fmin.reduce(points)
        edges = self.box[1] - self.box[0]
        if not data_range.any() or (edges > _CLOSE_UP_FRACTION * data_range).any():
            return {}
        half_widths = np.where(edges > 0, 1.5 * edges, np.where(data_range > 0, data_range / 50, 1))
        if self.is_isotropic and edges.any():
            half_widths[:] = 1.5 * edges.max()
        centre = self.box.mean(axis=0)
        limits = zip(("xlim", "ylim"), centre - half_widths, centre + half_widths, strict=False)
        return {name: (low, high) for name, low, high in limits}


def _create_plot(
    estimates: Sequence[Estimate], result: Fusion, dims: Sequence[int | str] | None
) -> _PlotData | ModelPlot:
    if len(estimates) != len(result.choice):
        raise ValueError(
            f"the result is for {len(result.choice)} estimates, not these {len(estimates)}"
        )
    axes = _choose_axes(result, dims)
    dims = [result.dims[axis] for axis in axes]
    names = [escape_math(dim) if isinstance(dim, str) else f"coordinate {dim}" for dim in dims]
    if all(estimate.model is None for estimate in estimates):
        return _PlotData.from_result(estimates, result, axes, names)
    if len(axes) != 2:
        raise ValueError(f"a plot of estimates with models needs two coordinates, got {dims}")
    entries = [
        (_format_label(estimate, index, result.choice[index]), _get_style(index))
        for index, estimate in enumerate(estimates)
    ]
    return ModelPlot(estimates, result, axes, names, entries)


def _format_label(estimate: Estimate, index: int, choice: int) -> str:
    name = estimate.name or getattr(estimate.model, "name", None) or f"estimate {index}"
    suffix = " (outlier)" if choice < 0 else " (required)" if estimate.required else ""
    return escape_math(str(name)) + suffix


def _add_legend(ax: Axes, data: _PlotData | ModelPlot) -> None:
    sources = data.entries if len(data.entries) <= _MAX_LEGEND_SOURCES else []
    entries = [(label, Line2D([], [], linestyle="", **style)) for label, style in sources]
    labels, handles = zip(*entries, *data.list_legend_entries(), strict=True)
    ax.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small"
    )


def _draw_source(ax: Axes, source: _Source) -> None:
    points, color = source.points, source.style["color"]
    observed_axes = np.flatnonzero(~np.isnan(points).all(axis=0))
    if len(observed_axes) == 2:
        x, y = points.T
        ax.scatter(x, y, source.sizes, alpha=0.55, linewidths=0, **source.style)
        if source.choice >= 0:
            x, y = points[source.choice]
            ax.scatter(x, y, 80, edgecolors="black", zorder=4, **source.style)
        return
    (axis,) = observed_axes
    # The other coordinate is in axes units, so that the ticks stay at the edge at any zoom.
    transform = (ax.get_xaxis_transform, ax.get_yaxis_transform)[axis]()
    ticks = np.nan_to_num(points, nan=0.015)[~np.isnan(points[:, axis])]
    ax.plot(*ticks.T, "|_"[axis], color=color, markersize=10, alpha=0.7, transform=transform)
    if source.choice >= 0:
        (ax.axvline, ax.axhline)[axis](points[source.choice, axis], color=color, linestyle="--")


def _choose_axes(result: Fusion, dims: Sequence[int | str] | None) -> list[int]:
    if dims is None:
        return sorted(np.argsort(-result.support.astype(int), kind="stable")[:2].tolist())
    if isinstance(dims, str) or len(dims) not in (1, 2) or len(set(dims)) < len(dims):
        raise ValueError(f"dims must list one or two different coordinates, got {dims!r}")
    for dim in dims:
        if dim not in result.dims:
            raise ValueError(f"cannot plot {dim!r}: the coordinates are {list(result.dims)}")
    return [result.dims.index(dim) for dim in dims]


def _get_style(index: int) -> dict[str, Any]:
    # Colours repeat every ten sources, and their pairing with markers every hundred.
    marker = _MARKERS[(index + index // 10) % len(_MARKERS)]
    return {"color": colormaps["tab10"](index % 10), "marker": marker}


def _compute_marker_sizes(estimate: Estimate) -> Floats:
    """Return marker areas in square points, which grow with the square root of the weight."""
    if (log_weights := estimate.log_weights) is None:
        return np.full(len(estimate.modes), 20.0)
    sizes: Floats = 8 + 52 * np.nan_to_num(np.exp((log_weights - np.nanmax(log_weights)) / 2))
    return sizes


def _format_summary(result: Fusion, has_models: bool) -> str:
    if not result.inliers.any():
        return "no agreement" if result.status == "no_agreement" else "no inliers at the limit"
    inliers = f"{np.count_nonzero(result.inliers)} of {len(result.inliers)} sources"
    qualifier = "" if result.optimal else " (not proved optimal)"
    unit = " sigma" if has_models else ""
    return f"{inliers} agree within {result.radius:.3g}{unit}{qualifier}"


def escape_math(text: str) -> str:
    """Prevent matplotlib from parsing `text` as mathtext."""
    return text.replace("$", r"\$")
