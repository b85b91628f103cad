"""Runs a 3-D baseline, in an environment that has it and need not have orthofuse.

    PYTHON benches/pose/multiview_baselines.py METHOD INPUT.npz OUTPUT.npz

The input holds `xy` (cameras, frames, joints, K, 2), `scores`, `joints`, `bones`, the path of the
`calibration` and the indices of its `cameras`. The output holds `xyz` (frames, animals, joints, 3)
and the CPU `seconds`.
"""

import json
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np

# The joints of OpenPose's BODY_25 are in millimetres here, and Pose2Sim's thresholds in metres.
UNITS_PER_METRE = 1000
# Lower peaks are not triangulated. The methods are compared on the joints that all of them place.
MIN_ANIPOSE_SCORE = 0.3


def write_pose2sim_project(directory: Path, data: dict) -> None:
    tables = tomllib.loads(Path(str(data["calibration"])).read_text())
    lines = []
    for index, camera in enumerate(data["cameras"]):
        table = tables[f"cam_{camera}"]
        table["translation"] = [value / UNITS_PER_METRE for value in table["translation"]]
        lines += [
            f"[cam_{index}]",
            *(f"{key} = {json.dumps(value)}" for key, value in table.items()),
        ]
        (camera_directory := directory / f"pose/cam{index}_json").mkdir(parents=True)
        points = np.concatenate([data["xy"][index], data["scores"][index, ..., None]], -1)
        for frame, people in enumerate(np.nan_to_num(points).swapaxes(1, 2)):
            entries = [{"pose_keypoints_2d": p.ravel().tolist()} for p in people if p.any()]
            (camera_directory / f"frame_{frame:06}.json").write_text(
                json.dumps({"people": entries})
            )
    (directory / "calibration").mkdir()
    (directory / "calibration/cameras.toml").write_text("\n".join(lines))
    (directory / "Config.toml").touch()


def run_pose2sim(data: dict) -> tuple[np.ndarray, float]:
    """Associate and triangulate with the settings of its multi-person demo."""
    import Pose2Sim
    from anytree import PreOrderIter
    from Pose2Sim import personAssociation, skeletons, triangulation

    demo = Path(Pose2Sim.__file__).parent / "Demo_MultiPerson/Config.toml"
    config, people = tomllib.loads(demo.read_text()), []
    joints = [node.id for node in PreOrderIter(skeletons.BODY_25) if node.id is not None]

    def record_person(config, table, *args, **options):
        xyz = np.full((*data["xy"].shape[1:3], 3), np.nan)
        xyz[np.ix_(table.index, joints)] = table.to_numpy().reshape(len(table), -1, 3)
        people.append(xyz * UNITS_PER_METRE)
        return Path("unused.trc")

    triangulation.make_trc = record_person
    triangulation.recap_triangulate = lambda *args, **options: None
    with tempfile.TemporaryDirectory() as name:
        write_pose2sim_project(directory := Path(name) / "project", data)
        config["project"].update(project_dir=str(directory), frame_rate=25)
        config["pose"]["pose_model"] = "BODY_25"
        config["triangulation"]["make_c3d"] = False
        start = time.process_time()
        personAssociation.associate_all(config)
        triangulation.triangulate_all(config)
        return np.stack(people, 1), time.process_time() - start


def run_anipose(data: dict, method: str) -> tuple[np.ndarray, float]:
    """Triangulate the first candidate of one animal."""
    from aniposelib.cameras import CameraGroup

    cameras = CameraGroup.load(str(data["calibration"])).subset_cameras(data["cameras"].tolist())
    is_confident = data["scores"][..., 0, None] >= MIN_ANIPOSE_SCORE
    xy = np.where(is_confident, data["xy"][..., 0, :], np.nan).astype(float)
    start = time.process_time()
    if method == "triangulate":
        xyz = cameras.triangulate(xy.reshape(len(xy), -1, 2), progress=False)
    else:
        xyz = cameras.triangulate_optim(xy, constraints=data["bones"].tolist())
    return np.reshape(xyz, (xy.shape[1], 1, -1, 3)), time.process_time() - start


if __name__ == "__main__":
    method, input_path, output_path = sys.argv[1:]
    data = dict(np.load(input_path))
    xyz, seconds = run_pose2sim(data) if method == "pose2sim" else run_anipose(data, method)
    np.savez(output_path, xyz=xyz, seconds=seconds)
