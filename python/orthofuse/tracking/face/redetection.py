"""The order in which a lost face is searched for, and the verification of each proposal."""

from typing import NamedTuple

import numpy as np

from orthofuse import cues
from orthofuse.tracking.face.geometry import ROLL, Array
from orthofuse.tracking.face.placement import extend_pose, locate_face
from orthofuse.tracking.face.search import SearchTemplate
from orthofuse.tracking.face.subject import SubjectModel
from orthofuse.tracking.face.window import Frame, Window

# Factors on the last width. Each frame tests one, and those near 1 recur more often.
_SCALES = 1.2 ** np.array([0, 1, -1, 0, 2, -2, 0, 1, -1, 3, -3, 0, 4, -4, 2, -2, 5, -5, 0])
# In radians from upright. The template tolerates about half this spacing.
_ROLL_OFFSETS = np.array([0.0, -0.35, 0.35])
# In pixels. Searching for a smaller face would upsample the frame and add no detail.
_MIN_FACE_WIDTH = 16
# A tile's side in face widths, which bounds the cost per frame.
_TILE_SIZE = 12
# In frame sizes per search: a low-discrepancy sequence, which spreads the tiles evenly.
_TILE_STEP = np.array([0.7549, 0.5698]) / 2


class Detection(NamedTuple):
    """A candidate face: its confidence, its refined estimate and its window."""

    confidence: float
    estimate: cues.Integration
    window: Window


class FaceRedetector:
    """Searches for the face at `state` in the first `window`, and verifies it with `subject`."""

    def __init__(self, subject: SubjectModel, window: Window, state: Array) -> None:
        self._subject, self._template = subject, SearchTemplate(window, state)
        # The first frame's roll, to the nearest quarter turn, gives the camera's orientation.
        self._rolls = _ROLL_OFFSETS + np.pi / 2 * round(state[ROLL] / (np.pi / 2))
        self._search_count = 0

    def reset_search(self) -> None:
        """Make the next search use the last known scale and position."""
        self._search_count = 0

    def detect_face(self, frame: Frame, last_state: Array, covariance: Array) -> Detection:
        """Return the best candidate at the next scale; `covariance` is the search's own error."""
        centre, width = locate_face(frame.camera, last_state)
        width = max(width * _SCALES[self._search_count % len(_SCALES)], _MIN_FACE_WIDTH)
        # Every second tile is centred on the last position.
        if self._search_count % 2:
            centre = frame.size * (self._search_count * _TILE_STEP % 1)
        self._search_count += 1
        tile_size = np.minimum(_TILE_SIZE * width, frame.size)
        corner = np.clip(centre - tile_size / 2, 0, frame.size - tile_size).astype(int)
        image, camera = frame.crop_region(corner, corner + np.ceil(tile_size).astype(int))
        _, pose = self._template.find_pose(image, camera, width, (*self._rolls, last_state[ROLL]))

        state = extend_pose(pose, len(last_state))
        window, prior = frame.extract_window(state), cues.Gaussian(state, covariance)
        for _ in range(2):
            feature_cue = self._subject.create_feature_cue(window, state)
            estimate = cues.integrate(prior, [feature_cue], strategy="early", max_iterations=2)
            state = estimate.mean
        samples = self._subject.patches.sample_window(window, state)
        return Detection(self._subject.appearance.compute_confidence(samples), estimate, window)
