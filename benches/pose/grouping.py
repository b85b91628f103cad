"""How far our grouping of three mice agrees with DeepLabCut's own, and where it differs.

    python -m benches.pose.grouping DIRECTORY [--plot FILE]

It reads `trimouse_full.pickle` and `assemblies.csv` (frame, assembly, joint, x, y, score).
Both sides are model predictions, so a difference is not necessarily an error.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np

from orthofuse.pose import Skeleton, fuse_poses, read_detections
from tests.support.pose_faults import Array, match_animals, read_tracks

_AXIS = "snout shoulder spine1 spine2 spine3 spine4 tailbase tail1 tail2 tailend"
MOUSE = Skeleton([*pairwise(_AXIS.split()), ("snout", "leftear"), ("snout", "rightear")])
# The pickle holds half-precision floats, so one peak differs a little between the two files.
_PEAK_TOLERANCE = 1.0


def plot_frames(
    path: Path, actual: Array, reference: Array, frames: list[int], bones: list
) -> None:
    """Draw our skeletons as lines and DeepLabCut's joints as rings, a colour to an animal."""
    from matplotlib.figure import Figure

    figure = Figure((15, 4 * -(-len(frames) // 3)), layout="constrained")
    for panel, frame in enumerate(frames, 1):
        axes = figure.add_subplot(-(-len(frames) // 3), 3, panel, title=f"frame {frame}", aspect=1)
        for animal, (pose, assembly) in enumerate(
            zip(actual[frame], reference[frame], strict=True)
        ):
            axes.plot(*pose[np.array(bones)].T, ".-", color=f"C{animal}")
            axes.plot(*assembly.T, "o", color=f"C{animal}", fillstyle="none", markersize=9)
        axes.invert_yaxis()
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--plot", type=Path, help="draw the frames that differ")
    args = parser.parse_args(argv)

    detections = read_detections(args.directory / "trimouse_full.pickle")
    assemblies, joints = read_tracks(args.directory / "assemblies.csv", "assembly")
    reference = assemblies[:, :, [joints.index(joint) for joint in detections.joints], :2]
    actual = fuse_poses(detections, MOUSE, animals=reference.shape[1]).xy
    for frame, (poses, assembled) in enumerate(zip(actual, reference, strict=True)):
        # DeepLabCut numbers its assemblies afresh in each frame.
        distance = np.linalg.norm(assembled[:, None] - poses, axis=-1)
        reference[frame] = assembled[match_animals(distance, _PEAK_TOLERANCE)]

    same = np.linalg.norm(actual - reference, axis=-1) <= _PEAK_TOLERANCE
    assembled, is_output = ~np.isnan(reference[..., 0]), ~np.isnan(actual[..., 0])
    print(f"{same.sum()} of DeepLabCut's {assembled.sum()} joints: {same[assembled].mean():.2%}")
    print(f"and {(is_output & ~assembled).sum()} joints that it leaves out")
    differences = np.argwhere(~same & (assembled | is_output))
    for frame, animal, joint in differences:
        index = frame, animal, joint
        print(
            f"  frame {frame}, animal {animal}, {detections.joints[joint]}: "
            f"ours {actual[index].round(1)}, DeepLabCut's {reference[index].round(1)}"
        )
    if args.plot and len(differences):
        frames = sorted(set(differences[:, 0]))
        plot_frames(args.plot, actual, reference, frames, MOUSE.get_bone_indices(detections.joints))


if __name__ == "__main__":
    main()
