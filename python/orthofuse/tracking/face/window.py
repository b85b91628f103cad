"""Crops of a frame, each with the camera that projects into it."""

from functools import cached_property

import cv2
import numpy as np

from orthofuse.tracking.face.geometry import Array, Camera
from orthofuse.tracking.face.imaging import blur_image, normalise_contrast
from orthofuse.tracking.face.placement import locate_face
from orthofuse.tracking.inputs import FrameFormat, Image, to_grey

#: The face's width in a window, in pixels. The cues measure every length at this scale, so neither
#: their cost nor their error models depend on the video's resolution.
FACE_WIDTH = 64
#: A window's side in pixels: the head, plus the features' search radius.
WINDOW_SIZE = 144


class Frame:
    """A checked frame, with the format and the camera of its video."""

    def __init__(self, image: Image, frame_format: FrameFormat, camera: Camera) -> None:
        self._image, self._format = image, frame_format
        self.camera, self.size = camera, np.array(frame_format.size)

    def crop_region(self, start: Array, stop: Array) -> tuple[Array, Camera]:
        """Return the intensities between two integer (x, y) corners, and the crop's camera."""
        grey = to_grey(self._image[start[1] : stop[1], start[0] : stop[0]])
        camera = Camera(self.camera.focal_length, self.camera.principal_point - start)
        return self._format.normalise_intensity(grey), camera

    def extract_window(self, state: Array) -> Window:
        """Resample the square around the face at `state` to the standard scale."""
        centre, width = locate_face(self.camera, state)
        zoom = FACE_WIDTH / width
        offset = (WINDOW_SIZE - 1) / 2 - zoom * centre
        camera = Camera(
            zoom * self.camera.focal_length, zoom * self.camera.principal_point + offset
        )
        frame_bounds = offset, offset + zoom * (self.size - 1)

        # Cropping first keeps the cost independent of the frame size. The crop is never empty.
        radius = WINDOW_SIZE / 2 / zoom + 2
        (left, right), (top, bottom) = (
            (
                min(max(int(coordinate - radius), 0), size - 1),
                min(max(int(coordinate + radius), 1), size),
            )
            for coordinate, size in zip(centre.tolist(), self._format.size, strict=True)
        )
        crop = to_grey(self._image[top:bottom, left:right])
        offset = offset + zoom * np.array([left, top])
        while zoom < 0.6:  # Bilinear interpolation would alias.
            crop, zoom = cv2.pyrDown(crop), 2 * zoom
        intensities = cv2.warpAffine(
            self._format.normalise_intensity(crop),
            np.array([[zoom, 0, offset[0]], [0, zoom, offset[1]]]),
            (WINDOW_SIZE, WINDOW_SIZE),
            borderMode=cv2.BORDER_REPLICATE,
        )
        return Window(intensities, camera, frame_bounds)


class Window:
    """A square image centred on the face, in which the face is `FACE_WIDTH` pixels wide.

    Attributes
    ----------
    intensities, detail : (WINDOW_SIZE, WINDOW_SIZE) arrays
        The image before and after `normalise_contrast`.
    camera : Camera
        Projects into the window.
    """

    def __init__(self, intensities: Array, camera: Camera, frame_bounds: tuple[Array, Array]):
        self.intensities, self.camera, self._frame_bounds = intensities, camera, frame_bounds
        self.detail = normalise_contrast(intensities, radius=4)

    def is_inside_frame(self, pixels: Array) -> Array:
        """Return an (n,) mask of the window's (n, 2) `pixels` that lie in the source frame."""
        lower, upper = self._frame_bounds
        is_inside = (pixels >= lower) & (pixels <= upper)
        return np.asarray(is_inside[:, 0] & is_inside[:, 1])

    @cached_property
    def coarse_detail(self) -> Array:
        """A low-passed `detail`, for displacements of several pixels."""
        return 2 * blur_image(self.detail, 2.5)
