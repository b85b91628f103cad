"""Draw a tracker's state: visible parts in green, and the others in red."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.io.video.drawing import Canvas, draw_caption, draw_dots, draw_polylines
from orthofuse.tracking.inputs import Box, FrameFormat

# BGR, by visibility.
_COLOURS = {True: (80, 230, 60), False: (60, 60, 255)}


def create_canvas(frame_format: FrameFormat, frame: ArrayLike) -> Canvas:
    """Return an 8-bit BGR copy of `frame`. Deeper frames are scaled by the first frame's range."""
    image = frame_format.check_frame(frame)
    if image.dtype != np.uint8:
        intensities = frame_format.normalise_intensity(image)
        image = np.clip(np.round(255 * intensities), 0, 255).astype(np.uint8)
    return np.array(image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))


def draw_box(canvas: Canvas, box: Box, part_centres: Floats, visible: Mask) -> None:
    """Draw `box`, and a dot at each of the (parts, 2) `part_centres`."""
    unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    outline = unit_square * box[2:] + box[:2] - 0.5
    draw_polylines(canvas, outline[None], _COLOURS[bool(visible.any())])
    _draw_points(canvas, part_centres, visible)


def draw_skeleton(
    canvas: Canvas, joints: Floats, bones: Indices, visible_bones: Mask, visible_joints: Mask
) -> None:
    """Draw the (joints, 2) `joints` that are finite, and the (bones, 2) `bones` between them."""
    for is_visible, colour in _COLOURS.items():
        draw_polylines(canvas, joints[bones[visible_bones == is_visible]], colour)
    _draw_points(canvas, joints, visible_joints)


def _draw_points(canvas: Canvas, centres: Floats, visible: Mask) -> None:
    """Draw a dot at each finite centre, and the label "lost" if none is visible."""
    for is_visible, colour in _COLOURS.items():
        draw_dots(canvas, centres[visible == is_visible], colour)
    if not visible.any():
        draw_caption(canvas, "lost", _COLOURS[False])
