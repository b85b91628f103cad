"""3-D face tracking from optical flow, contours and features, integrated as partial results."""

from orthofuse.tracking.face.model import FaceModel
from orthofuse.tracking.face.result import Face
from orthofuse.tracking.face.tracker import FaceTracker
from orthofuse.tracking.face.training import fit_error_models

__all__ = ["Face", "FaceModel", "FaceTracker", "fit_error_models"]
