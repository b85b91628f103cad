"""Compare `triangulate` with aniposelib on the Shelf recording, given the true association.

aniposelib brings another OpenCV, so this needs an environment with it and orthofuse alone.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from aniposelib.cameras import CameraGroup

import orthofuse as of

# Millimetres. A point that is missing or further than this from its label is a gross error.
GROSS_ERROR = 150
# Pixels. A detected person whose median joint is further than this from a label is someone else.
MAX_PERSON_DISTANCE = 30
# aniposelib's RANSAC takes tens of milliseconds a point, so it gets every such point.
RANSAC_STEP = 10


def load_points(directory, cameras):
    """Return the labelled points (n, 3), and their detected pixels (n, cameras, 2)."""
    labels, people = (
        np.load(directory / "ground_truth.npz"),
        np.load(directory / "detections_grouped.npz"),
    )
    names = [name for name in labels["joints"] if name in people["joints"]]
    xyz = labels["xyz"][:, :, [list(labels["joints"]).index(name) for name in names]]
    detected = people["xy"][:, :, [list(people["joints"]).index(name) for name in names]]
    frames, actors = np.nonzero(np.isfinite(xyz).all(axis=(2, 3)))
    pixels = []
    for camera, xy in zip(cameras, detected[:, frames], strict=True):
        distances = np.linalg.norm(xy - camera.project(xyz[frames, actors])[:, :, None], axis=-1)
        distances = np.median(np.nan_to_num(distances, nan=np.inf), axis=1)
        nearest = xy[np.arange(len(xy)), :, distances.argmin(axis=1)]
        pixels.append(
            np.where(distances.min(axis=1)[:, None, None] < MAX_PERSON_DISTANCE, nearest, np.nan)
        )
    pixels = np.stack(pixels, axis=2).reshape(-1, len(cameras), 2)
    return xyz[frames, actors].reshape(-1, 3), pixels.astype(float)


def measure_method(label, method, pixels, expected, repeat_count=5):
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        points = method(pixels)
        durations.append(time.perf_counter() - start_time)
    errors = np.linalg.norm(points - expected, axis=1)
    print(
        f"{label}: {1e6 * min(durations) / len(pixels):.1f} us a point, "
        f"{np.sum(~(errors <= GROSS_ERROR))} gross errors of {len(pixels)}, "
        f"median error {np.nanmedian(errors):.1f} mm",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sigmas", type=float, nargs="+", default=[2, 5])
    args = parser.parse_args()
    group = CameraGroup.load(args.directory / "calibration.toml")
    cameras = [of.models.Camera(c.matrix, c.rvec, c.tvec, c.dist) for c in group.cameras]
    expected, pixels = load_points(args.directory, cameras)
    clutter = np.random.default_rng(0).uniform(0, group.cameras[0].size, (*pixels.shape[:2], 9, 2))
    crowded = np.concatenate([clutter, pixels[:, :, None]], axis=2)
    sample = pixels[::RANSAC_STEP], expected[::RANSAC_STEP]

    measure_method(
        "aniposelib triangulate", lambda xy: group.triangulate(xy.swapaxes(0, 1)), pixels, expected
    )
    for sigma in args.sigmas:

        def triangulate(xy, sigma=sigma):
            return of.triangulate(xy, cameras, sigma=sigma, workers=1).x

        measure_method(f"orthofuse, sigma {sigma}", triangulate, pixels, expected)
        measure_method("  with nine false candidates per camera", triangulate, crowded, expected)
        measure_method("  on the sample", triangulate, *sample)
    measure_method(
        "aniposelib triangulate_ransac, on the sample",
        lambda xy: group.triangulate_ransac(xy.swapaxes(0, 1))[0],
        *sample,
        1,
    )


if __name__ == "__main__":
    main()
