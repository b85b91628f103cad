"""Template search for a lost target. It proposes placements, which the calling tracker verifies."""

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from orthofuse.tracking.correlation import FloatArray, match_template, standardise_patches
from orthofuse.tracking.geometry import Points, SamplingGrid, is_inside, to_points
from orthofuse.tracking.inputs import FrameFormat, Image

# In squared intensity, where the first frame spans 0 to 1: about one 8-bit level of noise.
_VARIANCE_FLOOR = 1e-5
# Proposals per frame. Verifying one costs about as much as tracking one frame.
_MAX_PROPOSALS = 3
# Correlation below which a proposal is discarded without verification.
_MIN_CORRELATION = 0.3
# Correlation by which a position must exceed its own score in the reference frame.
_DISTRACTOR_MARGIN = 0.1
# The search radius in template sizes, and its growth per lost frame.
_INITIAL_RADIUS, _RADIUS_GROWTH = 1.5, 0.5


def _create_rotations(*angles_in_degrees: float) -> list[complex]:
    return [cmath.rect(1, sign * math.radians(a)) for a in angles_in_degrees for sign in (1, -1)]


# Scales and rotations as complex factors, most probable first. Every second frame tests one.
_TRANSFORMS = (
    *(0.75, 1.33, *_create_rotations(25)),
    *(0.56, 1.78, *_create_rotations(50, 75, 105, 135, 165)),
)


class Proposal(NamedTuple):
    """A candidate placement of a template.

    Attributes
    ----------
    position : complex
        The template's centre, as x + iy in frame pixels.
    transform : complex
        The scale and rotation relative to the template, as a factor.
    score : float
    """

    position: complex
    transform: complex
    score: float


def compute_score_maps(
    image: FloatArray, templates: FloatArray, border_type: int, weights: FloatArray | None = None
) -> FloatArray:
    """Correlate templates with an image, centred on each of its pixels.

    Parameters
    ----------
    image : (channels, rows, columns) float32 array
    templates : (count, channels, height, width) float32 array
        Pixel (height // 2, width // 2) is taken as the centre.
    border_type : int
        The OpenCV border mode that extends `image`.
    weights : (height, width) float32 array, optional

    Returns
    -------
    (count, rows, columns) array
    """
    height, width = templates.shape[2:]
    margins = (height // 2, (height - 1) // 2, width // 2, (width - 1) // 2)
    padded = np.array([[cv2.copyMakeBorder(plane, *margins, border_type) for plane in image]])
    templates = standardise_patches(templates, weights, _VARIANCE_FLOOR)
    return match_template(padded, templates, _VARIANCE_FLOOR, weights)


def iter_proposals(
    scores: FloatArray, positions: Points, transforms: Sequence[complex], suppression_radius: int
) -> Iterator[Proposal]:
    """Yield placements by descending score, with greedy non-maximum suppression.

    Parameters
    ----------
    scores : (transforms, rows, columns) C-contiguous array
        Overwritten with -inf around each proposal before the next is selected.
    positions : (rows, columns) array
        The frame position of each score.
    transforms : sequence of complex
        The scale and rotation of each map.
    suppression_radius : int
        In cells of `scores`.
    """
    while True:
        index, row, column = map(int, np.unravel_index(scores.argmax(), scores.shape))
        if (score := float(scores[index, row, column])) == -math.inf:
            return
        yield Proposal(complex(positions[row, column]), transforms[index], score)
        for score_map in scores:
            cv2.circle(score_map, (column, row), suppression_radius, -math.inf, cv2.FILLED)


class Redetector:
    """Searches a growing region around a lost target's last position.

    A position that matched equally well in the reference frame, where the target was elsewhere,
    holds a distractor and is never proposed.

    Parameters
    ----------
    frame_format : FrameFormat
    reference : ndarray
        A checked frame in which the target is fully visible. It is copied.
    grid : SamplingGrid
        The template's sampling grid in `reference`.
    weights : (rows, columns) float32 array, optional
        The weight of each template pixel; uniform by default.
    """

    def __init__(
        self,
        frame_format: FrameFormat,
        reference: Image,
        grid: SamplingGrid,
        weights: FloatArray | None = None,
    ) -> None:
        self._frame_format, self._reference, self._weights = frame_format, reference.copy(), weights
        self.grid = grid

    def propose_placements(
        self, image: Image, last_position: complex, lost_frame_count: int
    ) -> Iterator[Proposal]:
        """Yield up to three placements of `grid` in `image`, best first.

        Parameters
        ----------
        image : ndarray
            A checked frame.
        last_position : complex
            The target's last known centre, in pixels.
        lost_frame_count : int
            Frames since then, at least 1. It sets the radius and selects the transform to test.
        """
        pair_index, is_odd = divmod(lost_frame_count, 2)
        transform = 1 if is_odd else _TRANSFORMS[(pair_index - 1) % len(_TRANSFORMS)]
        template_size = max(self.grid.size[0], self.grid.size[1] * self.grid.stretch) * abs(
            self.grid.step
        )
        radius = template_size * (_INITIAL_RADIUS + _RADIUS_GROWTH * lost_frame_count)
        bounds = np.add([last_position.real, last_position.imag], [[-radius], [radius]])
        corners = itertools.product(*np.clip(bounds, 0, self._frame_format.size).T)
        region = SamplingGrid.from_points(
            to_points(list(corners)), self.grid.step * transform, 0, self.grid.stretch
        )
        # The centre of an even-sized template lies half a pixel before its central pixel.
        x, y = (
            np.arange(length) - (1 - side % 2) / 2
            for length, side in zip(region.size, self.grid.size, strict=True)
        )
        positions = region.map_to_frame(x + 1j * y[:, None])

        scores = self._score_region(image, region)
        reference_scores = self._score_region(self._reference, region)
        distractor_scores = cv2.dilate(reference_scores, np.ones((5, 5), np.uint8))
        is_distractor = scores < distractor_scores + _DISTRACTOR_MARGIN
        is_distractor &= np.abs(positions - self.grid.centre) > template_size / 2
        is_outside = ~is_inside(positions, self._frame_format.size)
        scores[is_distractor | is_outside | (scores < _MIN_CORRELATION)] = -np.inf
        proposals = iter_proposals(scores[None], positions, [transform], min(self.grid.size) // 3)
        return itertools.islice(proposals, _MAX_PROPOSALS)

    def _score_region(self, image: Image, region: SamplingGrid) -> FloatArray:
        template = self._sample_channels(self._reference, self.grid)
        channels = self._sample_channels(image, region)
        if len(template) != len(channels):
            template, channels = (a.mean(axis=0, keepdims=True) for a in (template, channels))
        scores = compute_score_maps(channels, template[None], cv2.BORDER_REFLECT_101, self._weights)
        return np.ascontiguousarray(scores[0])

    def _sample_channels(self, image: Image, grid: SamplingGrid) -> FloatArray:
        intensities = np.atleast_3d(
            self._frame_format.normalise_intensity(grid.sample_image(image))
        )
        return np.ascontiguousarray(intensities.transpose(2, 0, 1))
