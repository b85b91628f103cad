"""Accuracy and speed of `triangulate_poses`.

    python -m benches.pose.multiview labels DIRECTORY [--pose2sim PYTHON]
    python -m benches.pose.multiview held-out DIRECTORY [--cameras INDEX...] [--anipose PYTHON]
    python -m benches.pose.multiview scaling DIRECTORY [--frames COUNT...]

A directory holds `detections.npz` (`xy` and `scores` by camera, and `joints`), `calibration.toml`
and `skeleton.csv`. `labels` and `scaling` take the Shelf recording, which also has
`detections_grouped.npz` and `ground_truth.npz`. PYTHON is an interpreter that has the baseline.
"""

import argparse
import hashlib
import itertools
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from benches.pose.people import LIMB_PARTS, PERSON_COUNT
from orthofuse import pose

# In millimetres: a joint further off is an error, and distances are capped when poses are matched.
ERROR_DISTANCE, MAX_DISTANCE = 150, 500
# The defaults were developed on these frames, with all cameras and with these triples. Three
# constants were then set on all frames of the five cameras.
DEVELOPMENT_FRAMES = np.r_[0:100, 200:260]
DEVELOPMENT_TRIPLES = [(0, 2, 4), (1, 2, 3), (0, 3, 4)]


@dataclass
class Dataset:
    directory: Path
    name: str = "detections"

    def __post_init__(self) -> None:
        arrays = np.load(self.directory / f"{self.name}.npz")
        self.xy, self.scores, self.joints = (
            arrays["xy"],
            arrays["scores"],
            arrays["joints"].tolist(),
        )
        self.cameras = pose.read_calibration(self.directory / "calibration.toml")
        self.skeleton = pose.read_skeleton(self.directory / "skeleton.csv")

    def create_arguments(self, indices, frames=slice(None)) -> tuple:
        grouping = "instances" if self.name.endswith("grouped") else None
        detections = [
            pose.Detections(
                self.xy[i, frames], self.scores[i, frames], self.joints, grouping=grouping
            )
            for i in indices
        ]
        return detections, [self.cameras[i] for i in indices], self.skeleton

    def triangulate(self, indices, frames=slice(None), **options) -> tuple[np.ndarray, float]:
        """Return the positions and the CPU seconds on one worker."""
        arguments, start = self.create_arguments(indices, frames), time.process_time()
        return pose.triangulate_poses(
            *arguments, workers=1, **options
        ).xyz, time.process_time() - start

    def run_baseline(
        self, python: Path, method: str, indices, cache: Path
    ) -> tuple[np.ndarray, float]:
        """Return the positions and the CPU seconds of a method of `multiview_baselines.py`."""
        xy, scores = self.xy[list(indices)], self.scores[list(indices)]
        if method != "pose2sim":
            # The median of an ensemble is more accurate than its top candidate.
            xy, scores = np.median(xy, 3, keepdims=True), np.median(scores, 3, keepdims=True)
        output = cache / f"{method}-{hashlib.sha256(xy.tobytes()).hexdigest()[:16]}.npz"
        if not output.exists():
            bones = self.skeleton.get_bone_indices(self.joints)
            calibration = str(self.directory / "calibration.toml")
            np.savez(
                cache / "input.npz",
                xy=xy,
                scores=scores,
                bones=bones,
                cameras=indices,
                calibration=calibration,
            )
            script = Path(__file__).with_name("multiview_baselines.py")
            subprocess.run(
                [python, script, method, cache / "input.npz", output],
                check=True,
                stdout=subprocess.DEVNULL,
            )
        result = np.load(output)
        return result["xyz"], float(result["seconds"])


def measure_errors(actual: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each label's distance from its pose, or inf if it has none, and the switches."""
    errors = np.where(np.isnan(expected[..., 0]), np.nan, np.inf)
    matches = [[] for _ in range(expected.shape[1])]
    for frame, (poses, labels) in enumerate(zip(actual, expected, strict=True)):
        distances = np.linalg.norm(labels[:, None] - poses, axis=-1)
        costs = np.fmin(distances, MAX_DISTANCE).mean(-1)
        for person, index in zip(*linear_sum_assignment(costs), strict=True):
            if costs[person, index] < 0.97 * MAX_DISTANCE:
                errors[frame, person] = np.fmin(errors[frame, person], distances[person, index])
                matches[person].append(index)
    return errors, sum(np.count_nonzero(np.diff(track)) for track in matches)


def compare_with_labels(args: argparse.Namespace) -> None:
    grouped, raw = Dataset(args.directory, "detections_grouped"), Dataset(args.directory)
    labels = np.load(args.directory / "ground_truth.npz")
    names = [name for name in labels["joints"].tolist() if name.endswith(LIMB_PARTS)]
    expected = labels["xyz"][:, :, np.isin(labels["joints"], names)]
    columns = [raw.joints.index(name) for name in names]
    is_held_out = ~np.isin(np.arange(len(expected)), DEVELOPMENT_FRAMES)

    def print_row(description: str, results: list[tuple[np.ndarray, float]]) -> None:
        errors, switches = zip(
            *(measure_errors(xyz[:, :, columns], expected) for xyz, _ in results), strict=True
        )
        errors = np.array(errors)
        counts = (errors > ERROR_DISTANCE).sum((2, 3)).mean(0)
        milliseconds = 1e3 * np.mean([seconds for _, seconds in results]) / len(expected)
        print(
            f"{description:48}{counts.sum():7.0f}{counts[is_held_out].sum():10.0f}"
            f"{errors[np.isfinite(errors)].mean():9.1f}{np.mean(switches):10.1f}{milliseconds:10.2f}"
        )

    print(f"{'':48}{'errors':>7}{'held out':>10}{'mean mm':>9}{'switches':>10}{'ms/frame':>10}")
    triples = [t for t in itertools.combinations(range(5), 3) if t not in DEVELOPMENT_TRIPLES]
    rigs = {
        "five": [tuple(range(5))],
        "0 2 4": [(0, 2, 4)],
        "0 1 3": [(0, 1, 3)],
        "7 held-out triples": triples,
    }
    for rig, subsets in rigs.items():
        if args.pose2sim and len(subsets) == 1:
            print_row(
                f"{rig}, grouped, Pose2Sim",
                [grouped.run_baseline(args.pose2sim, "pose2sim", subsets[0], args.cache)],
            )
        for (kind, data), continuity in itertools.product(
            [("grouped", grouped), ("peaks", raw)], [True, False]
        ):
            results = [
                data.triangulate(indices, animals=PERSON_COUNT, continuity=continuity)
                for indices in subsets
            ]
            print_row(f"{rig}, {kind}{'' if continuity else ', unrelated frames'}", results)


def leave_cameras_out(args: argparse.Namespace) -> None:
    """Print how far the joints from the other cameras project from each camera's own peaks."""
    data = Dataset(args.directory)
    indices = args.cameras or range(len(data.cameras))
    methods = {
        "orthofuse": lambda others: data.triangulate(others, animals=1),
        "orthofuse, unsmoothed": lambda others: data.triangulate(
            others, animals=1, smooth=False, max_gap=0
        ),
    }
    for method in ("triangulate", "triangulate_optim") if args.anipose else ():
        methods[f"aniposelib {method}"] = lambda others, method=method: data.run_baseline(
            args.anipose, method, others, args.cache
        )
    errors = {name: [] for name in methods}
    for (name, run_method), index in itertools.product(methods.items(), indices):
        xyz, _ = run_method([other for other in indices if other != index])
        expected = np.median(data.xy[index], 2)
        distances = np.linalg.norm(data.cameras[index].project(xyz[:, 0]) - expected, axis=-1)
        errors[name].append(distances[~np.isnan(expected[..., 0])])
    errors = {name: np.concatenate(values) for name, values in errors.items()}
    is_common = np.isfinite(list(errors.values())).all(0)
    print(f"Pixels, on the {is_common.sum()} of {len(is_common)} joints that every method places")
    print(f"{'':32}{'median':>8}{'mean':>8}{'95%':>8}{'missing':>9}")
    for name, values in errors.items():
        median, high = np.quantile(values[is_common], [0.5, 0.95])
        print(
            f"{name:32}{median:8.2f}{values[is_common].mean():8.2f}{high:8.2f}{np.isnan(values).sum():9}"
        )


def read_memory(field: str) -> int:
    """Return a size of this process in bytes, from Linux's /proc."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure_scaling(args: argparse.Namespace) -> None:
    """Time the recording played forwards and backwards to each length."""
    data = Dataset(args.directory, "detections_grouped")
    cycle = np.r_[0 : data.xy.shape[1], data.xy.shape[1] - 2 : 0 : -1]
    print(
        f"{'frames':>8}{'workers':>9}{'seconds':>9}{'ms/frame':>10}{'input MB':>10}{'added MB':>10}"
    )
    for frame_count in args.frames:
        arguments = data.create_arguments(range(len(data.cameras)), np.resize(cycle, frame_count))
        input_size = sum(column.nbytes for member in arguments[0] for column in member.candidates)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident size.
        initial_size = read_memory("VmRSS")
        for workers in args.workers:
            durations = []
            for _ in range(max(1, min(9, 20_000 // frame_count))):
                start = time.perf_counter()
                pose.triangulate_poses(*arguments, animals=PERSON_COUNT, workers=workers)
                durations.append(time.perf_counter() - start)
            seconds, added_size = np.median(durations), read_memory("VmHWM") - initial_size
            print(
                f"{frame_count:8}{workers:9}{seconds:9.3f}{1e3 * seconds / frame_count:10.3f}"
                f"{input_size / 1e6:10.0f}{added_size / 1e6:10.0f}"
            )


def main(argv: list[str] | None = None) -> None:
    commands = {
        "labels": compare_with_labels,
        "held-out": leave_cameras_out,
        "scaling": measure_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=commands)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pose2sim", type=Path, metavar="PYTHON")
    parser.add_argument("--anipose", type=Path, metavar="PYTHON")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the baselines' results")
    parser.add_argument("--cameras", nargs="+", type=int)
    parser.add_argument("--frames", nargs="+", type=int, default=[301, 10_000, 100_000])
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="once"):
        args.cache = args.cache or Path(directory)
        commands[args.command](args)


if __name__ == "__main__":
    main()
