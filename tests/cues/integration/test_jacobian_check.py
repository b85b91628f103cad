"""A wrong Jacobian does not converge far from the optimum, and a correct one is not rejected."""

import numpy as np
import pytest

from orthofuse import cues
from tests.support.cue_problems import (
    create_linear_cue,
    generate_beacon_problem,
    generate_range_cue,
)

PRIOR = cues.Gaussian([0, 0], 1)
CORRUPTIONS = {
    "negated": lambda jac: -jac,
    "negated column": lambda jac: jac * [-1, 1],
    "zero column": lambda jac: jac * [0, 1],
    "large column": lambda jac: jac * [10, 1],
    "swapped columns": lambda jac: jac[:, ::-1],
    "transposed": lambda jac: jac.T.reshape(jac.shape),
    **{f"times {s:g}": lambda jac, s=s: s * jac for s in (0, 1e-6, 0.01, 3, 10, 1e4)},
}


def corrupt_cue(cue, corrupt):
    return cues.LeastSquares(cue.fun, lambda x: corrupt(cue.jac(x)), name=cue.name)


@pytest.mark.parametrize("strategy", ["partial", "early"])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_wrong_jacobian_never_converges_far_from_the_optimum(rng, name, strategy):
    for sigma, has_second_cue in [(0.5, False), (0.05, False), (0.2, True)] * 4:
        truth = rng.normal(size=2)
        first = generate_range_cue(rng, truth, [(6, 0), (0, 6), (-5, -5)], sigma)
        others = [generate_range_cue(rng, truth, [(5, 5), (-5, 4)], sigma)] * has_second_cue
        expected = cues.integrate(PRIOR, [first, *others])
        sources = [corrupt_cue(first, CORRUPTIONS[name]), *others]
        result = cues.integrate(PRIOR, sources, strategy=strategy, max_iterations=40)
        distance = max(cues.nees(result, expected.mean), cues.nees(expected, result.mean)) ** 0.5
        assert expected.converged
        assert not result.converged or distance < 3


@pytest.mark.parametrize("strategy", ["partial", "paper", "early", "late"])
@pytest.mark.parametrize("name", ["zero column", "times 0", "times 1e-06"])
def test_missing_derivative_is_reported_with_its_cue(model, rng, name, strategy):
    cue = generate_range_cue(rng, [1, 1], [(4, 0), (0, 4), (-3, -3)], 0.1, name="near")
    sources = [corrupt_cue(cue, CORRUPTIONS[name])]
    result = cues.integrate(PRIOR, sources, model=model, strategy=strategy)
    assert (result.status, result.cues["near"].state) == ("stalled", "wrong Jacobian")
    assert "The Jacobian of 'near' disagrees" in result.message


def test_negated_jacobian_with_many_residuals_stalls(rng):
    """The cost at the prior mean is within 5% of its minimum, yet 2.8 standard deviations away."""
    values = rng.normal(size=1000)
    cue = create_linear_cue(np.full((1000, 1), 1.0), values - values.mean() + 0.09)
    result = cues.integrate(cues.Gaussian(0, 1), [corrupt_cue(cue, CORRUPTIONS["negated"])])
    assert result.status == "stalled"


def test_wrong_normal_equations_stall():
    class NormalEquationCue:
        def step(self, x):
            r, jac = 10 * (x - [1, 2]), np.diag([0.0, 10.0])
            return cues.Evidence.from_normal_equations(jac.T @ jac, -r @ jac, chi2=r @ r, count=2)

    assert cues.integrate(PRIOR, [NormalEquationCue()]).status == "stalled"


def test_probes_count_as_work_and_respect_the_budget():
    cue = corrupt_cue(create_linear_cue(10 * np.eye(2), 10), CORRUPTIONS["zero column"])
    unlimited, limited = (cues.integrate(PRIOR, [cue], budget=budget) for budget in (None, 4))
    assert (unlimited.status, unlimited.iterations, unlimited.work) == ("stalled", 2, 8)
    assert (limited.status, limited.work) == ("budget", 4)


def test_correct_smooth_cues_are_rarely_probed(rng):
    results = [cues.integrate(*generate_beacon_problem(rng)[:2]) for _ in range(100)]
    assert all(result.converged for result in results)
    reports = [result.cues[name] for result in results for name in ("near", "far")]
    assert sum(report.work - report.steps for report in reports) <= 0.1 * len(reports)


def test_quantised_cue_with_an_approximate_jacobian_converges(rng):
    for _ in range(30):
        jac = 20 * rng.normal(size=(200, 2))
        z = jac @ rng.normal(size=2) + rng.normal(size=200)
        approximate = jac * rng.uniform(0.7, 1.3, jac.shape)
        cue = cues.LeastSquares(lambda x, a=approximate, j=jac, z=z: (np.round(j @ x) - z, a), True)
        result = cues.integrate(PRIOR, [cue], tolerance=0.1)
        assert result.converged
        assert cues.nees(result, np.linalg.lstsq(jac, z)[0]) < 4
