"""Cross-entropy, coverage and performance profiles."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from orthofuse import cues
from tests.support.cue_problems import generate_beacon_problem, generate_covariance


def test_cross_entropy_matches_sampling(rng):
    p, q = (cues.Gaussian(rng.normal(size=3), generate_covariance(rng, 3)) for _ in range(2))
    draws = rng.multivariate_normal(p.mean, p.cov, 200_000)
    sampled = -multivariate_normal(q.mean, q.cov).logpdf(draws).mean()
    assert cues.cross_entropy(p, q) == pytest.approx(sampled, rel=0.01)
    assert cues.cross_entropy(p, p) == pytest.approx(multivariate_normal(cov=p.cov).entropy())


def test_singular_estimate_is_evaluated_within_its_range():
    line = cues.Gaussian([0, 0], [[2, 2], [2, 2]])
    assert cues.nees(line, [2, 2]) == pytest.approx(2)
    assert cues.nees(line, [2, 1]) == np.inf
    assert cues.cross_entropy(line, line) == pytest.approx(multivariate_normal(cov=4).entropy())


def test_calibrated_estimate_covers_at_its_level(rng):
    estimate = cues.Gaussian([1, 2, 3], generate_covariance(rng, 3))
    points = rng.multivariate_normal(estimate.mean, estimate.cov, 3000)
    for level in (0.5, 0.95):
        assert cues.coverage([estimate] * 3000, points, level) == pytest.approx(level, abs=0.02)
    with pytest.raises(ValueError, match=r"got lengths \[1, 3000\]"):
        cues.coverage([estimate], points)
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        cues.coverage([estimate], points[:1], 95)


def test_model_turns_conflict_into_containment(model, rng):
    problems = [generate_beacon_problem(rng)[:2] for _ in range(60)]
    ax, mean_entropies = Figure().subplots(), {}
    for strategy in ("early", "paper"):
        runs = [list(cues.iterate(*p, model=model, strategy=strategy)) for p in problems]
        entropies = cues.containment([run[0] for run in runs], [run[-1] for run in runs])
        mean_entropies[strategy] = entropies.mean(axis=0)
        assert cues.plot_containment(entropies, ax, label=f"${strategy}^$") is ax
        assert_allclose(ax.collections[-1].get_offsets(), entropies)
    ax.figure.draw_without_rendering()
    assert mean_entropies["early"].min() > 20
    assert mean_entropies["paper"][0] < 5 < 50 < mean_entropies["paper"][1]


def test_profile_keeps_each_estimate_until_the_next():
    def create_result(work, x):
        report = cues.CueReport(cues.CueState.UNFINISHED, 1, work, 0.0, None)
        cov = np.eye(1)
        return cues.Integration(np.array([x]), cov, cov, cues.Status.RUNNING, 1, {"a": report}, 0)

    runs = [
        [create_result(1, 4.0), create_result(3, 1.0)],
        [create_result(2, -2.0), create_result(3, 0.5)],
    ]
    profile = cues.performance_profile(runs, [[0], [0]], metric=4)
    assert profile.effort.tolist() == [1, 2, 3]
    assert profile.errors.tolist() == [[8, 8, 2], [np.inf, 4, 1]]
    assert profile.within(4).tolist() == [0, 0.5, 1]
    assert profile.median.tolist() == [np.inf, 8, 2]
    assert cues.performance_profile(runs).errors[:, -1].tolist() == [0, 0]
    with pytest.raises(ValueError, match="exhausted iterator"):
        cues.performance_profile([iter([])])
