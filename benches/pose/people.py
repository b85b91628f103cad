"""Errors and identity switches on the Shelf recording, one camera at a time.

    python -m benches.pose.people DIRECTORY [--cameras INDEX...]

The directory holds OpenPose's `detections.npz`, `detections_grouped.npz` and `affinities.npz`, the
labels in `ground_truth.npz`, an Anipose `calibration.toml` and `skeleton.csv`. Visible people are
often unlabelled, so false poses are not counted.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from orthofuse.pose import Detections, fuse_poses, read_skeleton
from tests.support.pose_faults import Array

PERSON_COUNT = 4
LIMB_PARTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
# In pixels: a label is scored if a candidate is this near, and is an error beyond the second.
CANDIDATE_RADIUS, ERROR_RADIUS = 25, 50
# In pixels: the cap on a joint's distance when poses are matched, and the largest mean of a match.
MAX_DISTANCE, MAX_MATCH_DISTANCE = 60, 58.2


def project_labels(labels: Array, camera: dict) -> Array:
    """Return the pixel positions of 3-D `labels` in a camera without distortion."""
    rotation = Rotation.from_rotvec(camera["rotation"]).as_matrix()
    rays = (labels @ rotation.T + camera["translation"]) @ np.transpose(camera["matrix"])
    return rays[..., :2] / rays[..., 2:]


def count_errors(actual: Array, expected: Array, candidates: Array) -> tuple[int, int]:
    """Return the errors and identity switches. Arguments are (frames, poses, joints, 2)."""
    error_count, matches = 0, [[] for _ in range(expected.shape[1])]
    for poses, labels, peaks in zip(actual, expected, candidates, strict=True):
        is_error = (np.linalg.norm(labels[:, None] - peaks, axis=-1) < CANDIDATE_RADIUS).any(1)
        distance = np.linalg.norm(labels[:, None] - poses, axis=-1)
        cost = np.fmin(distance, MAX_DISTANCE).mean(-1)
        for person, pose in zip(*linear_sum_assignment(cost), strict=True):
            if cost[person, pose] < MAX_MATCH_DISTANCE:
                is_error[person] &= ~(distance[person, pose] <= ERROR_RADIUS)
                matches[person].append(pose)
        error_count += int(is_error.sum())
    return error_count, sum(np.count_nonzero(np.diff(track)) for track in matches)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cameras", nargs="+", type=int, default=range(5))
    args = parser.parse_args(argv)
    raw, grouped, limbs, labels = (
        dict(np.load(args.directory / f"{name}.npz"))
        for name in ("detections", "detections_grouped", "affinities", "ground_truth")
    )
    cameras = tomllib.loads((args.directory / "calibration.toml").read_text())
    skeleton, joints = read_skeleton(args.directory / "skeleton.csv"), raw["joints"].tolist()
    names = [name for name in labels["joints"].tolist() if name.endswith(LIMB_PARTS)]
    xyz = labels["xyz"][:, :, np.isin(labels["joints"], names)]
    columns = [joints.index(name) for name in names]

    print(f"{'camera':8}{'input':12}{'errors, switches: unchanged':>30}{'fused':>12}")
    for camera in args.cameras:
        expected = project_labels(xyz, cameras[f"cam_{camera}"])
        affinities = {"affinities": limbs["affinities"][camera], "limbs": limbs["limbs"]}
        inputs = {
            "grouped": (grouped, {"grouping": "instances"}),
            "peaks": (raw, {}),
            "affinities": (raw, affinities),
        }
        for name, (arrays, annotations) in inputs.items():
            xy, scores = arrays["xy"][camera], arrays["scores"][camera]
            detections = Detections(xy, scores, joints, **annotations)
            fused = fuse_poses(detections, skeleton, animals=PERSON_COUNT, workers=1).xy
            candidates = xy.swapaxes(1, 2)[:, :, columns]
            before = count_errors(candidates, expected, candidates)
            after = count_errors(fused[:, :, columns], expected, candidates)
            print(
                f"{camera:<8}{name:12}{'{}, {}'.format(*before):>30}{'{}, {}'.format(*after):>12}"
            )


if __name__ == "__main__":
    main()
