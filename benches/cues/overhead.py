"""The time of one iteration beside Stone Soup's iterated Kalman updater, and memory over a run."""

import argparse
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
from stonesoup.base import Property
from stonesoup.models.base import GaussianModel
from stonesoup.models.measurement.base import MeasurementModel
from stonesoup.types.array import CovarianceMatrix, StateVector
from stonesoup.types.detection import Detection
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.prediction import GaussianStatePrediction
from stonesoup.updater.kalman import IteratedKalmanUpdater
from threadpoolctl import threadpool_limits

from benches.cues.suite import print_table
from orthofuse import cues
from tests.support.cue_scenes import Array

# Parameters, residuals and cues.
SIZES = [(12, 12, 1), (12, 36, 3), (12, 300, 3), (92, 92, 1), (92, 276, 3), (92, 1200, 3)]
TOLERANCE = 1e-6


class Sensor:
    """A mildly nonlinear measurement with unit noise. It is cheap, so that overhead dominates."""

    def __init__(self, mixing: Array, z: Array | float = 0.0) -> None:
        self.mixing, self.z = mixing, z

    def predict(self, x: Array) -> Array:
        mixed = self.mixing @ x
        return 10 * mixed + 4 * np.sin(mixed)

    def compute_residuals(self, x: Array) -> Array:
        return self.predict(x) - self.z

    def compute_jacobian(self, x: Array) -> Array:
        return (10 + 4 * np.cos(self.mixing @ x))[:, None] * self.mixing


class StoneSoupSensor(MeasurementModel, GaussianModel):
    """The same sensors for Stone Soup, stacked, with their analytic Jacobians."""

    sensors: list = Property()
    noise: CovarianceMatrix = Property()

    @property
    def ndim_meas(self) -> int:
        return len(self.noise)

    def function(self, state: Any, **_: Any) -> StateVector:
        x = np.asarray(state.state_vector).ravel()
        return StateVector(np.concatenate([sensor.predict(x) for sensor in self.sensors]))

    def jacobian(self, state: Any, **_: Any) -> Array:
        x = np.asarray(state.state_vector).ravel()
        return np.concatenate([sensor.compute_jacobian(x) for sensor in self.sensors])

    def covar(self, **_: Any) -> CovarianceMatrix:
        return self.noise


def generate_cues(
    mixing: Array, cue_count: int, rng: np.random.Generator
) -> tuple[Array, list[Any]]:
    z = Sensor(mixing).predict(rng.normal(size=mixing.shape[1])) + rng.normal(size=len(mixing))
    sensors = map(Sensor, np.split(mixing, cue_count), np.split(z, cue_count), strict=True)
    return z, [
        cues.LeastSquares(sensor.compute_residuals, sensor.compute_jacobian) for sensor in sensors
    ]


def create_stone_soup_update(
    mixing: Array, z: Array, cue_count: int
) -> Callable[[], tuple[Array, int]]:
    size = mixing.shape[1]
    noise = CovarianceMatrix(np.eye(len(z)))
    sensors = [Sensor(rows) for rows in np.split(mixing, cue_count)]
    model = StoneSoupSensor(ndim_state=size, mapping=range(size), sensors=sensors, noise=noise)
    prediction, detection = GaussianStatePrediction(np.zeros(size), np.eye(size)), Detection(z)

    def run_update() -> tuple[Array, int]:
        # It measures the change once per iteration but the first.
        iterations = count(1)

        def measure_change(a: Any, b: Any) -> float:
            next(iterations)
            return float(np.linalg.norm(np.asarray(a.state_vector - b.state_vector)))

        updater.measure = measure_change
        state = updater.update(SingleHypothesis(prediction, detection))
        return np.asarray(state.state_vector).ravel(), next(iterations)

    updater = IteratedKalmanUpdater(model, tolerance=TOLERANCE)
    return run_update


def measure_time() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for size, residual_count, cue_count in SIZES:
        mixing = rng.normal(size=(residual_count, size)) / np.sqrt(size)
        prior = cues.Gaussian(np.zeros(size), 1.0)
        model = cues.fit((prior, generate_cues(mixing, cue_count, rng)[1]) for _ in range(12))
        z, sources = generate_cues(mixing, cue_count, rng)

        def run_integrate(**options: Any) -> tuple[Array, int]:
            result = cues.integrate(prior, sources, tolerance=TOLERANCE, **options)  # noqa: B023
            return result.mean, result.iterations

        methods = [
            create_stone_soup_update(mixing, z, cue_count),
            lambda: run_integrate(strategy="early"),
            lambda model=model: run_integrate(model=model, misfit_scaling=False),
        ]
        means = [method()[0] for method in methods]
        np.testing.assert_allclose(means[1:], [means[0]] * 2, atol=1e-4)
        min_seconds = np.full(3, np.inf)
        for _ in range(30 if residual_count < 1000 else 3):
            for index, method in enumerate(methods):
                start_time = perf_counter()
                iterations = method()[1]
                min_seconds[index] = min(
                    min_seconds[index], (perf_counter() - start_time) / iterations
                )
        ratios = [
            f"{1e6 * seconds:.0f} ({min_seconds[0] / seconds:.1f}x)" for seconds in min_seconds[1:]
        ]
        yield [
            str(size),
            str(residual_count),
            str(cue_count),
            f"{1e6 * min_seconds[0]:.0f}",
            *ratios,
        ]


def measure_memory() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(36, 12)) / np.sqrt(12)
    prior = cues.Gaussian(np.zeros(12), 1.0)
    model = cues.fit((prior, generate_cues(mixing, 3, rng)[1]) for _ in range(30))
    kalman = cues.Filter(prior.mean, 1.0, F=0.0, Q=1.0, model=model)
    tracemalloc.start()
    for frame in range(1, 2001):
        kalman.predict()
        kalman.update(generate_cues(mixing, 3, rng)[1])
        if frame in (200, 2000):
            yield [str(frame), f"{tracemalloc.get_traced_memory()[1] / 1e3:.0f}"]
    tracemalloc.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="for BLAS")
    args = parser.parse_args()
    warnings.simplefilter("error", UserWarning)  # Stone Soup only warns when it does not converge.
    header = ["Parameters", "Residuals", "Cues", "Stone Soup, µs an iteration", "early", "partial"]
    with threadpool_limits(args.threads):
        print_table(header, measure_time())
    print_table(["Frames", "Peak kB"], measure_memory())


if __name__ == "__main__":
    main()
