"""Small cue integration problems with known solutions, and test doubles for cues and time."""

import numpy as np
from scipy.optimize import least_squares

from orthofuse import cues


def generate_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size + 0.1 * np.eye(size)


def create_linear_cue(jac, z, **options):
    return cues.LeastSquares(lambda x: jac @ x - z, lambda x: jac, **options)


def solve_joint_least_squares(prior, jacobians, values):
    """Return the posterior mean and covariance, computed in information form."""
    information = np.linalg.inv(prior.cov)
    information_vector = information @ prior.mean
    for jac, z in zip(jacobians, values, strict=True):
        information, information_vector = information + jac.T @ jac, information_vector + jac.T @ z
    cov = np.linalg.inv(information)
    return cov @ information_vector, cov


def find_optimum(prior, sources, start):
    """Return SciPy's joint optimum near `start`."""
    whitening = np.linalg.inv(np.linalg.cholesky(prior.cov))

    def compute_residuals(x):
        return np.concatenate([whitening @ (x - prior.mean), *(cue.fun(x) for cue in sources)])

    return least_squares(
        compute_residuals, start, jac="3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15
    ).x


def generate_range_cue(rng, truth, beacons, sigma, **options):
    beacons = np.array(beacons, float)
    observed = np.linalg.norm(truth - beacons, axis=1) + rng.normal(0, sigma, len(beacons))

    def jac(x):
        return (x - beacons) / np.linalg.norm(x - beacons, axis=1)[:, None] / sigma

    return cues.LeastSquares(
        lambda x: (np.linalg.norm(x - beacons, axis=1) - observed) / sigma, jac, **options
    )


def generate_beacon_problem(rng, costs=(1, 1)):
    """Return (prior, cues, truth) for a 2-D point with two range cues and a coarse position."""
    truth = rng.normal(size=2)
    sources = [
        generate_range_cue(
            rng, truth, [(4, 0), (0, 4), (-3, -3)], 0.01, name="near", cost=costs[0]
        ),
        generate_range_cue(rng, truth, [(5, 5), (-5, 4), (1, -6)], 0.01, name="far", cost=costs[1]),
        cues.Measurement(truth + rng.normal(size=2), 1.0, name="fix"),
    ]
    return cues.Gaussian([0, 0], 1.0), sources, truth


class ScriptedCue:
    """A cue whose steps return the given results in order, and then repeat the last."""

    def __init__(self, results, name=None):
        self.results, self.name = results, name
        self.reset()

    def reset(self):
        self.call_count = 0

    def step(self, x):
        result = self.results[min(self.call_count, len(self.results) - 1)]
        self.call_count += 1
        return result(x) if callable(result) else result


class FakeClock:
    """A clock that advances only in the steps of the cues that it wraps."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def wrap_cue(self, cue, seconds):
        def step(x):
            self.now += seconds
            return cue.step(x)

        return ScriptedCue([step], cue.name)
