"""Consistent poses from a pose network's candidates.

>>> poses = fuse_poses(read_detections("video.csv"), read_skeleton("bones.csv"))  # doctest: +SKIP
"""

from orthofuse.io.calibration import read_calibration
from orthofuse.io.poses import read_detections
from orthofuse.io.skeleton import read_skeleton
from orthofuse.keypoints.detections import Detections
from orthofuse.keypoints.skeleton import Skeleton
from orthofuse.pose.api import fuse_poses
from orthofuse.pose.heatmaps import from_heatmaps
from orthofuse.pose.multiview.api import triangulate_poses
from orthofuse.pose.multiview.result import CameraReport, JointStatus, Poses3D
from orthofuse.pose.multiview.views import RigWarning
from orthofuse.pose.result import JointCounts, Poses

__all__ = [
    "CameraReport",
    "Detections",
    "JointCounts",
    "JointStatus",
    "Poses",
    "Poses3D",
    "RigWarning",
    "Skeleton",
    "from_heatmaps",
    "fuse_poses",
    "read_calibration",
    "read_detections",
    "read_skeleton",
    "triangulate_poses",
]
