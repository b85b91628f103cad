"""The cells of the search window, and the regions of it that belong to each part."""

import math

import numpy as np
from scipy import fft

from orthofuse._numeric.arrays import Floats
from orthofuse.tracking.box.parameters import Parameters
from orthofuse.tracking.geometry import Float32Array, to_points, to_xy

# The eight overlapping parts, and their directions from the centre.
PART_DIRECTIONS = {
    "top left": -1 - 1j,
    "top": -1j,
    "top right": 1 - 1j,
    "left": -1,
    "right": 1,
    "bottom left": -1 + 1j,
    "bottom": 1j,
    "bottom right": 1 + 1j,
}
PART_NAMES = (*PART_DIRECTIONS, "whole")
WHOLE_INDEX = len(PART_DIRECTIONS)

# Relative to the box: the region whose colours are the target's, and that outside which none are.
_FOREGROUND_EXTENT, _BACKGROUND_GAP = 0.8, 1.1


class WindowLayout:
    """The geometry of a window that is centred on a target. All lengths are in cells.

    Parameters
    ----------
    size : (2,) array
        The width and height of the target, in pixels.
    parameters : Parameters

    Attributes
    ----------
    cell_size : float
        In pixels.
    extent : (2,) array
        The width and height of the target.
    size : tuple of int
        The numbers of columns and rows.
    cell_offsets : (rows, columns) array
        From the window's centre to each cell, as x + iy.
    part_offsets : (9,) array
        Likewise, to the centre of each part and of the whole target.
    supports : (9, rows, columns) array
        The weight of each cell in each part's filter, from 0 to 1.
    taper, foreground, background : (rows, columns) arrays
        The weight of each cell in the features, and in the two colour histograms.
    motion_prior : (rows, columns) array
        The weight of each shift, with a shift of 0 at (rows // 2, columns // 2).
    """

    def __init__(self, size: Floats, parameters: Parameters) -> None:
        min_side = max(parameters.min_side_pixels, float(size.max()) / parameters.max_aspect_ratio)
        size = np.maximum(size, min_side)
        self.cell_size = math.sqrt(size.prod()) / parameters.target_cells
        self.extent = size / self.cell_size
        columns, rows = (
            4 * fft.next_fast_len(round((side + 2 * parameters.window_margin) / 4), real=True)
            for side in self.extent
        )
        self.size = columns, rows
        x, y = np.arange(columns) - (columns - 1) / 2, np.arange(rows) - (rows - 1) / 2
        self.cell_offsets = x + 1j * y[:, None]

        parts_extent, fraction = parameters.parts_extent * self.extent, parameters.part_fraction
        offsets = to_xy([*PART_DIRECTIONS.values(), 0]) * parts_extent * (1 - fraction) / 2
        sizes = [fraction * parts_extent] * WHOLE_INDEX + [parameters.whole_extent * self.extent]
        self.part_offsets = to_points(offsets)
        self.supports = np.array(
            list(map(self._draw_rectangle, sizes, self.part_offsets, strict=True))
        )
        radii = np.square(to_xy(self.cell_offsets) / (self.extent / 2)).sum(axis=-1)
        self.supports *= np.exp(-parameters.edge_penalty * radii)

        self.foreground = self._draw_rectangle(_FOREGROUND_EXTENT * self.extent)
        self.background = self._draw_rectangle(self.extent + parameters.target_cells)
        self.background -= self._draw_rectangle(_BACKGROUND_GAP * self.extent)
        margins = (
            np.divide(self.size, 2) - np.abs(to_xy(self.cell_offsets))
        ) / parameters.window_taper
        taper = np.sin(np.pi / 2 * np.minimum(margins, 1)).prod(axis=-1) ** 2
        self.taper = taper.astype(np.float32)
        distances = np.abs(self.cell_offsets - (0.5 + 0.5j)) / parameters.motion_sigma
        gaussian = np.exp(-0.5 * distances**2)
        self.motion_prior = np.interp(gaussian, [0, 1], [parameters.jump_weight, 1]).astype(
            np.float32
        )

    def _draw_rectangle(self, size: Floats, centre: complex = 0) -> Float32Array:
        """Return the fraction of each cell that a rectangle covers."""
        distances = np.abs(to_xy(self.cell_offsets - centre)) - size / 2
        return np.asarray(np.clip(0.5 - distances, 0, 1).prod(axis=-1), np.float32)
