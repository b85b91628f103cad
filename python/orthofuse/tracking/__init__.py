"""Video trackers whose parts propose candidates, among which `orthofuse.fuse` selects."""

from orthofuse._validation import require_extra

with require_extra("vision"):
    from orthofuse.tracking.face import Face, FaceModel, FaceTracker, fit_error_models
    from orthofuse.tracking.inputs import Box
    from orthofuse.tracking.paper.preset import PaperPreset
    from orthofuse.tracking.paper.ransac import Ransac
    from orthofuse.tracking.trackers import ArticulatedTracker, PartTracker

__all__ = [
    "ArticulatedTracker",
    "Box",
    "Face",
    "FaceModel",
    "FaceTracker",
    "PaperPreset",
    "PartTracker",
    "Ransac",
    "fit_error_models",
]
