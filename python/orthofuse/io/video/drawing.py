"""Anti-aliased lines, dots and text on a BGR image, at a width that follows the image's size."""

import cv2
import numpy as np
from numpy.typing import NDArray

from orthofuse._numeric.arrays import Floats

type Canvas = NDArray[np.uint8]
type Colour = tuple[int, int, int]

# Fractional bits of OpenCV's fixed-point coordinates: 1/16 pixel hides rounding jitter.
_FRACTION_BITS = 4
# Pixels of the shorter side per pixel of line width, which gives 4 pixels at 1080p.
_PIXELS_PER_LINE_WIDTH = 270


def draw_polylines(canvas: Canvas, lines: Floats, colour: Colour) -> None:
    """Draw those of the (lines, vertices, 2) `lines` that are finite."""
    vertices = list(_to_fixed_point(lines[np.isfinite(lines).all(axis=(1, 2))]))
    width = _compute_line_width(canvas)
    cv2.polylines(canvas, vertices, False, colour, width, cv2.LINE_AA, _FRACTION_BITS)


def draw_dots(canvas: Canvas, centres: Floats, colour: Colour) -> None:
    """Draw a dot at each of the (dots, 2) `centres` that is finite."""
    radius = (1 + _compute_line_width(canvas)) << _FRACTION_BITS
    for centre in _to_fixed_point(centres[np.isfinite(centres).all(axis=1)]).tolist():
        cv2.circle(canvas, centre, radius, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)


def draw_crosses(canvas: Canvas, centres: Floats, colour: Colour) -> None:
    """Draw a diagonal cross at each of the (crosses, 2) `centres` that is finite."""
    diagonals = np.array([[[-1, -1], [1, 1]], [[-1, 1], [1, -1]]])
    lines = centres[:, None, None] + (2 + 2 * _compute_line_width(canvas)) * diagonals
    draw_polylines(canvas, lines.reshape(-1, 2, 2), colour)


def draw_caption(canvas: Canvas, text: str, colour: Colour, line: int = 0) -> None:
    """Write `text` on the given `line`, counted from the top left corner."""
    width = _compute_line_width(canvas)
    origin = 6 * width, 16 * width * (line + 1)
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(canvas, text, origin, font, width / 2, colour, width, cv2.LINE_AA)


def _compute_line_width(canvas: Canvas) -> int:
    return max(1, round(min(canvas.shape[:2]) / _PIXELS_PER_LINE_WIDTH))


def _to_fixed_point(pixels: Floats) -> NDArray[np.int32]:
    return np.array(np.round(np.clip(pixels, -1e6, 1e6) * 2**_FRACTION_BITS), np.int32)
