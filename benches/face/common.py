"""Rendered sequences, and scoring a face tracker on one."""

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orthofuse.tracking.face import FaceModel, FaceTracker
from orthofuse.tracking.face.geometry import Array
from orthofuse.tracking.face.render import Scene

#: A mean marker error above this fraction of the face's width counts as a lost frame.
MAX_RELATIVE_ERROR = 0.15


@dataclass
class Evaluation:
    """Per frame: the mean marker error in pixels and face widths, ok, and the seconds."""

    pixel_errors: Array
    relative_errors: Array
    ok: Array
    seconds: Array

    @property
    def is_lost(self) -> Array:
        return ~self.ok | (self.relative_errors > MAX_RELATIVE_ERROR)


def evaluate_tracker(
    tracker: FaceTracker, scene: Scene, frames: list[Array], deadline: float | None = None
) -> Evaluation:
    tracker.init(frames[0], scene.box, scene.markers(0))
    rows = []
    for index in range(1, len(frames)):
        start_time = time.perf_counter()
        ok, face = tracker.update(frames[index], deadline)
        seconds = time.perf_counter() - start_time
        error = np.linalg.norm(face.markers - scene.markers(index), axis=1).mean()
        rows.append((error, error / scene.width(index), ok, seconds))
    return Evaluation(*map(np.array, zip(*rows, strict=True)))


def create_scene_parser(description: str | None, scene_count: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scenes", type=int, default=scene_count, help="number of subjects")
    parser.add_argument("--frames", type=int, default=760)
    parser.add_argument("--mesh", type=Path, help="render this mesh; track the built-in one")
    return parser


def render_scenes(args: argparse.Namespace) -> Iterator[tuple[Scene, list[Array]]]:
    model = FaceModel.load(args.mesh) if args.mesh else None
    for seed in range(args.scenes):
        scene = Scene(seed, args.frames, model)
        yield scene, list(scene)
