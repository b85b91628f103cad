"""A small recording with exact values, for the tests of pose files."""

from itertools import pairwise

import numpy as np
from numpy.testing import assert_array_equal

from orthofuse.io.poses.pose_table import PoseTable

JOINTS = ("tail", "neck", "nosé")
BONES = tuple(pairwise(JOINTS))
INDIVIDUALS = ("white", "black")


def build_points(frame_count=6, dimension_count=2):
    """Return (frames, 2 individuals, 3 joints, coordinates + score), with one joint missing."""
    frame, individual, joint, axis = np.indices((frame_count, 2, 3, dimension_count + 1))
    points = 10.25 + 2 * frame + 100 * individual + 20 * joint + 7 * axis
    points[..., -1] = 0.5 + (frame % 4 + individual + joint)[..., -1] / 16
    points[1, 0, 2] = np.nan
    return points


def build_table(frames=(2, 3, 4, 7, 8, 9), dimension_count=2, **changes):
    points = build_points(len(frames), dimension_count)
    return PoseTable(points, np.array(frames), INDIVIDUALS, JOINTS, (), BONES)._replace(**changes)


def stack_points(detections):
    """Return the candidates in the layout of `build_points`."""
    return np.concatenate([detections.xy, detections.scores[..., None]], -1).swapaxes(1, 2)


def assert_tracks_equal(detections, points, individuals=INDIVIDUALS):
    assert (detections.grouping, detections.individuals) == ("tracks", individuals)
    assert detections.joints == JOINTS
    assert_array_equal(stack_points(detections), points)
