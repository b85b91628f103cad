"""The filter over long runs, and fusion results as cues."""

import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofuse as of
from orthofuse import cues
from tests.support.cue_problems import generate_beacon_problem


@pytest.mark.parametrize("noise", [0.0, 1e-20])
def test_ill_conditioned_run_stays_positive_definite_and_accurate(rng, noise):
    """Variances span 22 orders of magnitude, and the solution is a fitted parabola."""
    frame_count, sigma = 1500, 1e-5
    F = np.array([[1, 1, 0.5], [0, 1, 1], [0, 0, 1]])
    kalman = cues.Filter(np.zeros(3), 1e12, F, [noise, 0, 0])
    times = np.arange(1.0, frame_count + 1)
    observed = 3 + 0.2 * times + 1e-4 * times**2 + rng.normal(0, sigma, frame_count)
    for z in observed:
        kalman.predict()
        kalman.update([cues.Measurement(z, sigma**2, dims=[0])])
        scale = np.sqrt(kalman.P.diagonal())
        assert np.linalg.eigvalsh(kalman.P / np.outer(scale, scale))[0] > -1e-14
        assert_array_equal(kalman.P, kalman.P.T)
    offsets = times - frame_count
    solver = np.linalg.pinv(np.column_stack((offsets**0, offsets, offsets**2 / 2)))
    assert_allclose(kalman.P, sigma**2 * solver @ solver.T, rtol=1e-4)
    assert cues.nees(cues.Gaussian(kalman.x, kalman.P), solver @ observed) < 1e-4


def test_memory_does_not_grow(model, rng):
    kalman = cues.Filter([0, 0], 1, F=0, Q=1, model=model)

    def measure_memory(frame_count):
        for frame in range(frame_count):
            kalman.predict()
            kalman.update(generate_beacon_problem(rng)[1], budget=4 if frame % 2 else None)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = measure_memory(30), measure_memory(300)
    finally:
        tracemalloc.stop()
    assert after - before < 20_000


def test_nonlinear_motion_uses_its_function_and_jacobian():
    kalman = cues.Filter(3, 2, Q=1)
    kalman.predict(F=2 * kalman.x, fx=np.square)
    assert_allclose([kalman.x[0], kalman.P[0, 0]], [9, 73])


def test_coordinate_with_zero_variance_stays_fixed():
    kalman = cues.Filter([1, 2], [0, 1], Q=[0, 1])
    for _ in range(3):
        kalman.predict()
        result = kalman.update([cues.Measurement([5, 5], 1)])
    assert (kalman.x[0], result.root.shape) == (1, (2, 1))


def test_failed_call_leaves_the_filter_unchanged():
    kalman = cues.Filter([1, 2], 1)
    with pytest.raises(ValueError, match="the predicted x must be finite"):
        kalman.predict(Q=1, fx=lambda x: x * np.nan)
    with pytest.raises(ValueError, match="observes 3 coordinates"):
        kalman.update([cues.Measurement([0, 0], 1), cues.Measurement([0, 0, 0], 1)])
    assert (kalman.x.tolist(), kalman.P.tolist()) == ([1, 2], [[1, 0], [0, 1]])
    kalman.P[0, 0] = -1
    with pytest.raises(ValueError, match="P must be positive semidefinite"):
        kalman.update([])


def test_angle_is_unwrapped_near_the_prior():
    cue = cues.Measurement([2, 2], 1, period=[360, np.inf])
    assert_allclose(cues.integrate(cues.Gaussian([356, 356], 1), [cue]).mean, [359, 179])


def test_fusion_result_converts_to_a_measurement():
    first = of.Estimate([[1.0, 2.0], [9.0, 9.0]], dims=["x", "y"])
    second = of.Estimate([[2.0], [-7.0]], dims=["y"])
    outlier = of.Estimate([[50.0, 50.0]], dims=["y", "z"])
    fusion = of.fuse([first, second, outlier], of.Consensus(0.5))
    cue = cues.Measurement.from_fusion(fusion, 0.01, state=["z", "y", "x"])
    result = cues.integrate(cues.Gaussian([7, 0, 0], 100), [cue])
    assert_allclose(result.mean, [7, 2, 1], atol=1e-4)
    assert result.cov[0, 0] == pytest.approx(100)
    assert result.cov[1, 1] < result.cov[2, 2] < 1e-3
    with pytest.raises(ValueError, match="pass state="):
        cues.Measurement.from_fusion(fusion)
    with pytest.raises(ValueError, match=r"state must contain the coordinates \['z'\]"):
        cues.Measurement.from_fusion(fusion, state=["x", "y"])


def test_periodic_fusion_is_unwrapped_near_the_prior():
    fusion = of.fuse([of.Estimate([[1.0]]), of.Estimate([[3.0]])], "max", period=360)
    result = cues.integrate(cues.Gaussian(355, 1e4), [cues.Measurement.from_fusion(fusion, 0.1)])
    assert result.mean == pytest.approx(362, abs=0.01)


def test_fusion_without_agreement_is_left_out():
    fusion = of.fuse([of.Estimate([[1.0]]), of.Estimate([[np.nan]])], of.Quorum(2))
    result = cues.integrate(cues.Gaussian(5, 1), [cues.Measurement.from_fusion(fusion, 0.1)])
    assert (result.mean.tolist(), result.left_out) == ([5], ["cue 0"])


@pytest.mark.parametrize("period", [2 * np.pi, None])
def test_angles_on_either_side_of_the_wrap_agree_under_a_diffuse_prior(period):
    compass = cues.Measurement(-3.1, 0.01, period=2 * np.pi)
    other = cues.Measurement(3.1, 0.01, period=period)
    result = cues.integrate(cues.Gaussian(0, 100), [compass, other])
    assert abs(result.mean[0]) == pytest.approx(np.pi, abs=1e-3)


def test_filterpy_calling_conventions_are_accepted():
    kalman = cues.Filter([0], 1, B=2.0)
    kalman.x, kalman.P = np.array([[1], [2]]), np.array([[1], [3]])
    with pytest.raises(ValueError, match=r"F must have shape \(2, 2\)"):
        kalman.predict()
    kalman.F, kalman.Q = np.eye(2), 1
    kalman.predict(u=[[1], [1]])
    assert kalman.update(None).status == "no evidence"
    assert_allclose(kalman.x, [[3], [4]])
    assert_allclose(kalman.P, np.diag([2, 4]))
    with pytest.raises(TypeError, match=r"Measurement\(z, R, H\)"):
        kalman.update(np.array([1.0, 2.0]))
