"""Draw where each mode of an estimate with a model puts the unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from orthofuse import models
from orthofuse._core import Estimate
from orthofuse._validation import Floats
from orthofuse.fusion.result import Fusion

# The samples along each axis of the grid on which a curve is traced.
_GRID_SIZE = 200
# The size of the ellipse, in standard deviations.
_ELLIPSE_SIGMAS = 2
# The half-width of the close-up, in standard deviations.
_CLOSE_UP_SIGMAS = 10


@dataclass(frozen=True)
class ModelPlot:
    """A view along two coordinates. The others are at the fit, except that rays are projected."""

    estimates: Sequence[Estimate]
    result: Fusion
    axes: list[int]
    names: list[str]
    # The label and the marker style of each estimate.
    entries: list[tuple[str, dict[str, Any]]]

    def draw_panel(self, ax: Axes, limits: dict[str, Any] | None = None) -> None:
        """Draw within `limits`, or else around x and all sensors."""
        point = np.nan_to_num(self.result.get_fit_point())
        landmarks = np.vstack([point, *(self._find_landmarks(e, point) for e in self.estimates)])
        lower, upper = landmarks[:, self.axes].min(axis=0), landmarks[:, self.axes].max(axis=0)
        sigmas = np.sqrt(np.diag(self.result.cov))[self.axes]
        margin = np.maximum(0.1 * (upper - lower).max(), np.nan_to_num(5 * sigmas, posinf=1))
        limits = limits or dict(
            zip(("xlim", "ylim"), np.c_[lower - margin, upper + margin], strict=True)
        )
        for estimate, choice, (_, style) in zip(
            self.estimates, self.result.choice, self.entries, strict=True
        ):
            self._draw_estimate(ax, estimate, choice, style, point, limits)
        if np.isfinite(sigmas).all():
            angles = np.linspace(0, 2 * np.pi, 100)
            values, vectors = np.linalg.eigh(self.result.cov[np.ix_(self.axes, self.axes)])
            circle = np.column_stack([np.cos(angles), np.sin(angles)])
            offsets = _ELLIPSE_SIGMAS * circle * np.sqrt(np.abs(values)) @ vectors.T
            ax.plot(*(point[self.axes] + offsets).T, color="black", linewidth=1, zorder=5)
            ax.plot(*point[self.axes], "k+", markersize=16, markeredgewidth=1.5, zorder=5)
        ax.set(xlabel=self.names[0], ylabel=self.names[1], **limits)
        ax.ticklabel_format(useOffset=False)

    def list_legend_entries(self) -> list[tuple[str, Line2D]]:
        return [
            ("chosen mode", Line2D([], [], color="0.3", linewidth=2)),
            ("other mode", Line2D([], [], color="0.3", linewidth=0.7, alpha=0.4)),
            (f"x, {_ELLIPSE_SIGMAS} sigma", Line2D([], [], color="black", marker="+", linewidth=1)),
        ]

    def compute_close_up_limits(self) -> dict[str, Any]:
        """Return `xlim` and `ylim` around x; empty if x is undetermined."""
        x, radii = self.result.x[self.axes], np.sqrt(np.diag(self.result.cov))[self.axes]
        limits = x[:, None] + _CLOSE_UP_SIGMAS * radii[:, None] * [-1, 1]
        return {"xlim": limits[0], "ylim": limits[1]} if np.isfinite(x).all() else {}

    def _list_indices(self, estimate: Estimate) -> list[int]:
        return [self.result.dims.index(dim) for dim in estimate.dims]

    def _embed_inputs(self, estimate: Estimate, point: Floats, inputs: Any) -> Floats:
        """Return a copy of `point` for each row of `inputs`, which replaces its first inputs."""
        inputs = np.atleast_2d(inputs)
        points = np.tile(point, (len(inputs), 1))
        points[:, self._list_indices(estimate)[: inputs.shape[1]]] = inputs
        return points[np.isfinite(points).all(axis=1)]

    def _find_landmarks(self, estimate: Estimate, point: Floats) -> Floats:
        """Return the estimate's sensors, or its modes if they are positions."""
        inputs: Any
        match estimate.model:
            case models.Camera(centre=inputs) | models.Range(anchor=inputs):
                pass
            case models.Bearing(origin=inputs):
                pass
            case models.RangeDifference(a=a, b=b):
                inputs = [a, b]
            case models.Linear(H=matrix) if len(matrix) > 1:
                residuals = estimate.modes - matrix @ point[self._list_indices(estimate)]
                inputs = point[self._list_indices(estimate)] + residuals @ np.linalg.pinv(matrix).T
            case models.Linear():
                inputs = np.empty((0, 1))
            case _:
                inputs = estimate.modes
        return self._embed_inputs(estimate, point, inputs)

    def _draw_estimate(
        self,
        ax: Axes,
        estimate: Estimate,
        choice: int,
        style: dict[str, Any],
        point: Floats,
        limits: dict[str, Any],
    ) -> None:
        model, modes, indices = estimate.model, estimate.modes, self._list_indices(estimate)
        if not set(indices) & set(self.axes):
            return
        x, y = self._find_landmarks(estimate, point)[:, self.axes].T
        ax.scatter(x, y, 20, alpha=0.6, **style)
        rows = np.flatnonzero(np.isfinite(modes).all(axis=1))
        for row in rows:
            line_style: dict[str, Any] = {"colors": [style["color"]], "linewidths": 0.7}
            line_style |= {"linewidths": 2, "zorder": 4} if row == choice else {"alpha": 0.4}
            if (
                ends := _find_segment(model, modes[row], point[indices], row == choice)
            ) is not None:
                segment = self._embed_inputs(estimate, point, ends)[:, self.axes]
                ax.add_collection(LineCollection([segment], **line_style), autolim=False)
            elif model is not None and modes.shape[1] == 1:
                ranges = limits["xlim"], limits["ylim"]
                x, y = (np.linspace(low, high, _GRID_SIZE) for low, high in ranges)
                grid = np.tile(point, (_GRID_SIZE, _GRID_SIZE, 1))
                grid[..., self.axes] = np.stack(np.meshgrid(x, y), axis=-1)
                residual = model.linearise_residual(grid[..., indices], modes[row])[0][..., 0]
                if residual.min() < 0 < residual.max():
                    ax.contour(x, y, residual, [0], **line_style)


def _find_segment(model: object, mode: Floats, inputs: Floats, is_chosen: bool) -> Floats | None:
    """Return a mode's ray, or the link from the pose to a chosen mode, in the model's inputs."""
    match model:
        case models.Camera(centre=origin):
            direction = np.append(model.undistort(mode), 1) @ model.rotation_matrix
        case models.Bearing(origin=origin):
            direction = np.array([np.cos(mode[0]), np.sin(mode[0])])
        case models.RangeBearing() | models.Rigid() if is_chosen:
            return np.array([inputs[:2], mode])
        case _:
            return None
    length = 3 * np.linalg.norm(inputs - origin) / np.linalg.norm(direction)
    return np.array([origin, origin + length * direction])
