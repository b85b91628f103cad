"""`Filter` and `filter_log` beside FilterPy and Stone Soup.

With no files it localises a simulated robot. A file is an ``.npz`` with the fields of
`benches.localisation.RobotLog`, and ``truth``: positions of shape (steps, 2), NaN where unknown.
"""

import argparse
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter, KalmanFilter
from stonesoup.base import Property
from stonesoup.functions import gm_reduce_single
from stonesoup.hypothesiser.probability import PDAHypothesiser
from stonesoup.models.measurement.linear import LinearGaussian
from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, RandomWalk
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.types.array import StateVectors
from stonesoup.types.detection import Detection
from stonesoup.types.state import GaussianState
from stonesoup.types.track import Track
from stonesoup.updater.kalman import KalmanUpdater

from benches.cues.suite import print_table
from benches.localisation import INITIAL_SIGMA, Array, RobotLog, describe_log, fit_settings
from orthofuse import cues
from tests.support import robot_logs

# Metres. A step with a larger error is lost.
LOST_DISTANCE = 0.5
# The factor on the baselines' nominal variances.
BASELINE_VARIANCE_FACTOR = 1.5**2
# The squared Mahalanobis distance of the baselines' gate, which has a probability of 99%.
BASELINE_GATE = 9.21


def measure_seconds(functions: list[Callable[[], Any]], repeats: int, batch: int = 1) -> Array:
    """Return the least time of one call of each function. They are interleaved."""
    best = np.full(len(functions), np.inf)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start_time = perf_counter()
            for _ in range(batch):
                function()
            best[index] = min(best[index], (perf_counter() - start_time) / batch)
    return best


def measure_step(size: int) -> list[str]:
    rng, count = np.random.default_rng(0), size // 2
    F, Q = 0.9 * np.linalg.qr(rng.normal(size=(size, size)))[0], np.eye(size) + 0.1
    z, R, H = rng.normal(size=count), np.eye(count) + 0.1, rng.normal(size=(count, size))
    reference, kalman = KalmanFilter(size, count), cues.Filter(np.zeros(size), 1, F, Q)
    reference.x, reference.F, reference.Q, reference.R, reference.H = np.zeros(size), F, Q, R, H

    def step_reference() -> None:
        reference.predict()
        reference.update(z)

    def step_filter() -> None:
        kalman.predict()
        kalman.update([cues.Measurement(z, R, H)])

    theirs, ours = 1e6 * measure_seconds([step_reference, step_filter], 50, 50)
    np.testing.assert_allclose(kalman.x, reference.x)
    return [str(size), f"{theirs:.1f}", f"{ours:.1f} ({theirs / ours:.1f}x)"]


def measure_scaling() -> Iterator[list[str]]:
    for count in (100_000, 1_000_000):
        rng = np.random.default_rng(0)
        motion = cues.ConstantVelocity(rng.exponential(0.1, count).cumsum(), 0.01)
        sensors = {
            "linear": cues.MeasurementLog(rng.normal(size=(count, 2)), 1.0, dims=[0, 1]),
            "3 candidates": cues.CandidateLog(
                rng.normal(size=(count, 3, 2)) * [[1], [30], [30]], 1.0, clutter_density=1e-4
            ),
        }
        seconds = []
        for sensor in sensors.values():
            start_time = perf_counter()
            cues.filter_log(cues.Gaussian(np.zeros(4), 1), motion, sensor)
            seconds.append(f"{perf_counter() - start_time:.2f}")
        yield [f"{count:,}", *seconds]


def predict_pose(log: RobotLog, step: int, x: Array, P: Array) -> tuple[Array, Array]:
    distance, turn = log.increments[step]
    cos, sin = np.cos(x[2] + turn / 2), np.sin(x[2] + turn / 2)
    F = np.array([[1, 0, -distance * sin], [0, 1, distance * cos], [0, 0, 1]])
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    Q = rotation * (BASELINE_VARIANCE_FACTOR * log.process_variances[step]) @ rotation.T
    return x + np.array([distance * cos, distance * sin, turn]), F @ P @ F.T + Q


def linearise_landmarks(log: RobotLog, index: int, x: Array) -> tuple[Array, Array, Array]:
    """Return a reading's innovation and Jacobian for each landmark, and its covariance."""
    cos, sin = log.sensor_offset * np.cos(x[2]), log.sensor_offset * np.sin(x[2])
    dx, dy = (log.landmarks - (x[0] + cos, x[1] + sin)).T
    squares = dx * dx + dy * dy
    ranges, (distance, bearing) = np.sqrt(squares), log.observations[index]
    angles = (bearing - np.arctan2(dy, dx) + x[2] + np.pi) % (2 * np.pi) - np.pi
    H = np.empty((len(dx), 2, 3))
    H[:, 0, 0], H[:, 0, 1], H[:, 0, 2] = -dx / ranges, -dy / ranges, (dx * sin - dy * cos) / ranges
    H[:, 1, 0], H[:, 1, 1] = dy / squares, -dx / squares
    H[:, 1, 2] = -1 - (dx * cos + dy * sin) / squares
    R = np.diag(BASELINE_VARIANCE_FACTOR * log.observation_variances[index])
    return np.column_stack((distance - ranges, angles)), H, R


def compute_distances(innovations: Array, H: Array, R: Array, P: Array) -> Array:
    weighted = np.linalg.solve(H @ P @ H.transpose(0, 2, 1) + R, innovations[..., None])
    return np.vecdot(innovations, weighted[..., 0])


def run_nearest_neighbour(log: RobotLog) -> Array:
    """FilterPy's extended filter, with the gate vectorised over the landmarks."""
    kalman, poses = ExtendedKalmanFilter(3, 2), np.empty((len(log.increments), 3))
    kalman.x, kalman.P = log.initial_pose.copy(), INITIAL_SIGMA**2 * np.eye(3)
    for step in range(len(poses)):
        kalman.x, kalman.P = predict_pose(log, step, kalman.x, kalman.P)
        for index in range(*log.offsets[step : step + 2]):
            innovations, H, R = linearise_landmarks(log, index, kalman.x)
            distances = compute_distances(innovations, H, R, kalman.P)
            if distances[best := distances.argmin()] < BASELINE_GATE:
                kalman.update(innovations[best], lambda _, H=H[best]: H, lambda _: 0.0, R)
        poses[step] = kalman.x
    return poses


def run_pda(log: RobotLog) -> Array:
    """Stone Soup's PDA for each reading, over its linearised landmarks that pass a wide gate."""
    time, updater = datetime(2000, 1, 1), KalmanUpdater(None)
    predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([RandomWalk(0)] * 3))
    hypothesiser = PDAHypothesiser(predictor, updater, 0.1, prob_detect=0.5, prob_gate=0.99)
    x, P, poses = log.initial_pose, INITIAL_SIGMA**2 * np.eye(3), np.empty((len(log.increments), 3))
    for step in range(len(poses)):
        x, P = predict_pose(log, step, x, P)
        for index in range(*log.offsets[step : step + 2]):
            innovations, H, R = linearise_landmarks(log, index, x)
            detections = {
                Detection(innovations[k] + H[k] @ x, time, LinearisedModel(3, (0, 1), R, H[k]))
                for k in np.flatnonzero(compute_distances(innovations, H, R, P) < 2 * BASELINE_GATE)
            }
            if not detections:
                continue
            hypotheses = hypothesiser.hypothesise(
                Track([GaussianState(x, P, time)]), detections, time
            )
            states = [updater.update(h) if h else h.prediction for h in hypotheses]
            mean, cov = gm_reduce_single(
                StateVectors([state.state_vector for state in states]),
                np.stack([state.covar for state in states], axis=2),
                np.array([float(hypothesis.probability) for hypothesis in hypotheses]),
            )
            x, P = np.asarray(mean, float).ravel(), np.asarray(cov, float)
        poses[step] = x
    return poses


class LinearisedModel(LinearGaussian):
    jacobian_matrix: np.ndarray = Property()

    def matrix(self, **_: Any) -> Array:
        return self.jacobian_matrix


def measure_logs(logs: list[tuple[RobotLog, Array]]) -> Iterator[list[str]]:
    fitted = {id(log): fit_settings(log) for log, _ in logs}

    def filter_log(log: RobotLog, is_fitted: bool = True, **options: Any) -> Array:
        settings = fitted[id(log)] if is_fitted else None
        track = cues.filter_log(*describe_log(log), settings, **{"smooth": False} | options)
        return track.mean if track.smoothed_mean is None else track.smoothed_mean

    methods: dict[str, Callable[[RobotLog], Array]] = {
        "Nearest neighbour, FilterPy": run_nearest_neighbour,
        "PDA, Stone Soup": run_pda,
        "`filter_log`, not fitted": lambda log: filter_log(log, is_fitted=False),
        "`filter_log`, one hypothesis": lambda log: filter_log(log, max_hypotheses=1),
        "`filter_log`": filter_log,
        "`filter_log`, smoothed": lambda log: filter_log(log, smooth=True),
    }
    truth = np.concatenate([positions for _, positions in logs])
    for name, method in methods.items():
        seconds = np.inf
        for _ in range(3 if "filter_log" in name else 1):
            start_time = perf_counter()
            poses = np.concatenate([method(log) for log, _ in logs])
            seconds = min(seconds, perf_counter() - start_time)
        errors = np.linalg.norm(poses[:, :2] - truth, axis=1)[np.isfinite(truth[:, 0])]
        lost, rmse = (errors > LOST_DISTANCE).mean(), np.sqrt(np.square(errors).mean())
        yield [name, f"{lost:.1%}", f"{rmse:.3f}", f"{1e6 * seconds / len(poses):.1f}"]


def read_log(path: Path) -> tuple[RobotLog, Array]:
    with np.load(path) as file:
        return RobotLog(*(file[name][()] for name in RobotLog._fields)), file["truth"]


def simulate_log(step_count: int = 2000) -> tuple[RobotLog, Array]:
    run = robot_logs.simulate_robot(0, step_count, gains=(0.95, 1.05))
    log = RobotLog(
        run.describe_log()[0].mean,
        run.increments,
        np.tile(robot_logs.PROCESS_SIGMAS**2, (step_count, 1)),
        run.landmarks,
        np.searchsorted(run.steps, np.arange(step_count + 1)),
        run.readings,
        np.tile(robot_logs.READING_SIGMAS**2, (len(run.steps), 1)),
        robot_logs.SENSOR_OFFSET,
    )
    return log, run.poses[:, :2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["steps", "scaling", "logs"])
    parser.add_argument("files", nargs="*", type=Path, help="logs that are scored together")
    args = parser.parse_args()
    if args.table == "steps":
        print_table(["States", "FilterPy, µs", "`Filter`"], map(measure_step, (4, 12, 48)))
    elif args.table == "scaling":
        print_table(["Steps", "Linear, s", "3 candidates, s"], measure_scaling())
    else:
        logs = [read_log(path) for path in args.files] or [simulate_log()]
        print_table(["Method", "Lost", "RMSE, m", "µs a step"], measure_logs(logs))


if __name__ == "__main__":
    main()
