"""Time `register` against OpenCV's RANSAC, run to 99% confidence, on one thread.

With --frames, the matches are those of SIFT descriptors between a frame and a transformed copy.
"""

import argparse
import itertools
import statistics
import time

import cv2
import numpy as np

import orthofuse as of
from orthofuse.io.video import Video
from tests.support.fusion.max_mixture import create_matches

POINT_COUNT, CANDIDATE_COUNT = 200, 5
# Pixels. A transform is right if it moves no source point further than this from the truth.
MAX_ERROR = 10
# Pixels. This is the distance at which MaxMixture's default background wins, for a sigma of 1.
RANSAC_THRESHOLD = 3.7
# (transform, true matches of 1,000, clusters)
SYNTHETIC_CASES = [
    *(("rigid", count, 0) for count in (10, 50, 100)),
    *(("similarity", count, 0) for count in (10, 50)),
    *(("rigid", count, 5) for count in (10, 100)),
    ("similarity", 50, 5),
]


def run_ransac(source, candidates):
    sources = np.repeat(source, candidates.shape[1], axis=0).astype(np.float32)
    targets = candidates.reshape(-1, 2).astype(np.float32)
    options = {"ransacReprojThreshold": RANSAC_THRESHOLD, "maxIters": 10**6, "confidence": 0.99}
    return cv2.estimateAffinePartial2D(sources, targets, **options)[0]


def measure_method(method, problems):
    """Return the median of the least milliseconds of three calls, and the number that are right."""
    durations, right_count = [], 0
    for source, candidates, expected in problems:
        repeats = []
        for _ in range(3):
            start_time = time.perf_counter()
            matrix = method(source, candidates)
            repeats.append(time.perf_counter() - start_time)
        durations.append(min(repeats))
        if matrix is not None:
            errors = (matrix - expected) @ np.column_stack([source, np.ones(len(source))]).T
            right_count += np.hypot(*errors).max() <= MAX_ERROR
    return 1e3 * statistics.median(durations), right_count


def print_row(label, transform, problems, has_ranks=False):
    def register(source, candidates):
        fit = of.register(source, candidates, transform=transform, workers=1, time_limit=2)
        return fit.matrix if fit.optimal else None

    methods = {"orthofuse": register, "RANSAC": run_ransac}
    if has_ranks:
        methods["RANSAC on the best match"] = lambda source, rows: run_ransac(source, rows[:, :1])
    results = {name: measure_method(method, problems) for name, method in methods.items()}
    base_ms = results["orthofuse"][0]
    cells = [
        f"{name} {ms:.2f} ms ({ms / base_ms:.1f}x), {count} of {len(problems)} right"
        for name, (ms, count) in results.items()
    ]
    print(f"{transform}, {label}: {'; '.join(cells)}", flush=True)


def draw_scale(rng, transform):
    return 1.0 if transform == "rigid" else 2 ** rng.uniform(-0.7, 0.7)


def match_descriptors(rng, frame, transform, noise):
    """Return a frame's keypoints, their best matches in a noisy copy, and the true matrix."""
    image = frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
    size = image.shape[::-1]
    centre, angle = np.divide(size, 2), rng.uniform(-180, 180)
    matrix = cv2.getRotationMatrix2D(centre, angle, draw_scale(rng, transform))
    matrix[:, 2] += rng.normal(0, 20, 2)
    copy = cv2.GaussianBlur(cv2.warpAffine(image, matrix, size), (0, 0), 1.5)
    copy = np.clip(copy + rng.normal(0, noise, copy.shape), 0, 255).astype(np.uint8)
    (points, descriptors), (targets, target_descriptors) = (
        cv2.SIFT_create(count).detectAndCompute(pixels, None)
        for count, pixels in ((POINT_COUNT, image), (2000, copy))
    )
    matches = cv2.BFMatcher().knnMatch(descriptors, target_descriptors, CANDIDATE_COUNT)
    candidates = [[targets[match.trainIdx].pt for match in row] for row in matches]
    return np.array([point.pt for point in points]), np.array(candidates), matrix


def compute_false_share(problems):
    def compute_share(source, candidates, matrix):
        offsets = candidates - (source @ matrix[:, :2].T + matrix[:, 2])[:, None]
        return np.mean(np.linalg.norm(offsets, axis=-1) > RANSAC_THRESHOLD)

    return statistics.median(itertools.starmap(compute_share, problems))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(1000, 1020), metavar=("START", "STOP")
    )
    parser.add_argument("--frames", nargs="+", help="videos or image directories")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    if args.frames:
        frames = [
            frame for path in args.frames for frame in itertools.islice(Video(path), 0, 90, 30)
        ]
        for transform, noise in itertools.product(("rigid", "similarity"), (10, 40)):
            rng = np.random.default_rng(args.seeds[0])
            problems = [match_descriptors(rng, frame, transform, noise) for frame in frames]
            label = f"SIFT with noise {noise}, {compute_false_share(problems):.0%} false"
            print_row(label, transform, problems, has_ranks=True)
        return
    for transform, inlier_count, cluster_count in SYNTHETIC_CASES:
        shape = POINT_COUNT, CANDIDATE_COUNT, inlier_count
        generators = map(np.random.default_rng, range(*args.seeds))
        problems = [
            create_matches(rng, *shape, draw_scale(rng, transform), cluster_count)
            for rng in generators
        ]
        label = f"{1 - inlier_count / (POINT_COUNT * CANDIDATE_COUNT):.0%} false"
        print_row(label + ", clustered" * bool(cluster_count), transform, problems)


if __name__ == "__main__":
    main()
