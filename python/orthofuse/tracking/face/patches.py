"""Feature patches on the face's tangent planes, and their resampling from a window."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from orthofuse.tracking.face import anatomy
from orthofuse.tracking.face.geometry import Array, SurfacePoints, normalise_vectors
from orthofuse.tracking.face.imaging import sample_image
from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.window import FACE_WIDTH, Window

#: A patch's side in window pixels: about the width of an eye.
PATCH_SIZE = 15
# The cosine of the viewing angle, about 70 degrees, beyond which a patch is too foreshortened.
_MIN_VISIBILITY = 0.35


@dataclass(frozen=True)
class PatchSamples:
    """Patches as resampled from one window.

    Attributes
    ----------
    images : (k, side, side) array
    pixels : (k, 2) array
        Their centres in the window.
    pixel_steps : (k, 2, 2) array
        The offsets in the window between a patch's columns, and between its rows.
    is_visible : (k,) bool array
    """

    images: Array
    pixels: Array
    pixel_steps: Array
    is_visible: Array


@dataclass(frozen=True)
class Patches:
    """The geometry of k features on a model.

    Attributes
    ----------
    centres : SurfacePoints
        The centre of each patch, at the patch's mean depth.
    surface_centres : SurfacePoints
        The same on the surface, where visibility is tested.
    axes : (k, 2, 3) array
        The offsets in model coordinates between a patch's columns, and between its rows.
    is_on_jaw : (k,) bool array
        Whether the patch moves when the mouth opens.
    """

    model: FaceModel
    centres: SurfacePoints
    surface_centres: SurfacePoints
    axes: Array
    is_on_jaw: Array

    @classmethod
    def from_model(cls, model: FaceModel) -> Patches:
        """Create the patches of `anatomy.FEATURES` on `model`."""
        positions = np.array([*anatomy.FEATURES.values()])
        stencil = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]]) * PATCH_SIZE / 3
        stencil_positions = (positions[:, None] + stencil / FACE_WIDTH).reshape(-1, 2)
        points = model.surface.interpolate_points(*model.locate_points(stencil_positions))
        indices = np.arange(len(points)).reshape(len(positions), -1)
        centres = points.interpolate_points(indices, np.full(indices.shape, 1 / len(stencil)))
        depths = points.rest[indices, 2]
        slopes = (depths[:, 1:3] - depths[:, 3:]) / (2 * PATCH_SIZE / 3)
        axes = np.dstack([np.tile(np.eye(2) / FACE_WIDTH, (len(positions), 1, 1)), slopes])
        normals = normalise_vectors(np.cross(axes[:, 1], axes[:, 0]))
        return cls(
            model,
            replace(centres, normals=normals),
            replace(points[indices[:, 0]], normals=normals),
            axes,
            positions[:, 1] > anatomy.MOUTH_Y,
        )

    def __len__(self) -> int:
        return len(self.axes)

    def __getitem__(self, index: Array) -> Patches:
        centres, surface_centres = self.centres[index], self.surface_centres[index]
        return Patches(
            self.model, centres, surface_centres, self.axes[index], self.is_on_jaw[index]
        )

    def sample_window(self, window: Window, state: Array, side: int = PATCH_SIZE) -> PatchSamples:
        """Resample a square of `side` pixels around each feature, rectified for the pose."""
        projection = self.centres.project_points(window.camera, state)
        pixels, pixel_steps = projection.pixels, projection.project_vectors(self.axes)
        grids = _create_grid(side) @ np.hstack([pixel_steps, pixels[:, None]]).astype(np.float32)
        images = sample_image(window.detail, grids).reshape(-1, side, side)
        is_visible = self.model.compute_visibility(self.surface_centres, state) > _MIN_VISIBILITY
        is_visible &= window.is_inside_frame(pixels)
        return PatchSamples(images, pixels, pixel_steps, is_visible)


@cache
def _create_grid(side: int) -> Array:
    """Return the (side * side, 3) homogeneous coordinates of a square centred on 0."""
    rows, columns = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
    return np.column_stack([columns, rows, np.ones(side * side)]).astype(np.float32)
