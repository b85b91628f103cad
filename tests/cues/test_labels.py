"""Labelled arguments are matched by label, and never read by position in a conflicting order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from orthofuse import cues

XYZ = ["x", "y", "z"]
VECTOR = pd.Series([1.0, 2.0, 4.0], XYZ)
COV = pd.DataFrame([[1.0, 0.2, 0.0], [0.2, 4.0, 0.5], [0.0, 0.5, 9.0]], XYZ, XYZ)
MATRIX = pd.DataFrame([[1.0, 2.0, 0.0], [0.0, 3.0, 1.0], [5.0, 0.0, 1.0]], XYZ, XYZ)
PRIOR = cues.Gaussian(VECTOR, COV)


def permute_axes(value):
    """Reorder the rows, and the columns differently."""
    return value.iloc[[1, 2, 0]] if value.ndim == 1 else value.iloc[[1, 2, 0], [2, 1, 0]]


def convert_to_xarray(value):
    return xr.DataArray(permute_axes(value))


def integrate_cue(cue, prior=PRIOR):
    return cues.integrate(prior, [cue])


class FunctionCue:
    def __init__(self, step):
        self.step = step


def integrate_evidence(step):
    return integrate_cue(FunctionCue(step))


def predict_state(initial=(), attributes=(), **arguments):
    kalman = cues.Filter(VECTOR, **{"P": 1} | dict(initial))
    for name, value in dict(attributes).items():
        setattr(kalman, name, value)
    kalman.predict(**arguments)
    return cues.Gaussian(kalman.x, kalman.P)


@pytest.mark.parametrize("convert", [permute_axes, convert_to_xarray])
@pytest.mark.parametrize(
    "call",
    [
        lambda f: cues.Gaussian(VECTOR, f(COV)),
        lambda f: cues.Gaussian(VECTOR, f(VECTOR)),
        lambda f: cues.Gaussian(VECTOR.to_frame(), f(VECTOR)),
        lambda f: cues.Gaussian.from_root(VECTOR, f(MATRIX)),
        lambda f: integrate_cue(cues.Measurement(3 * VECTOR, f(COV))),
        lambda f: integrate_cue(cues.Measurement(f(3 * VECTOR), f(COV))),
        lambda f: integrate_cue(cues.Measurement(VECTOR, f(COV), f(MATRIX))),
        lambda f: integrate_cue(cues.Measurement(f(3 * VECTOR), f(VECTOR - 1))),
        lambda f: integrate_cue(cues.Measurement(f(VECTOR + 9), 1, period=f(VECTOR + 6))),
        lambda f: integrate_cue(cues.Measurement(0, 1, f(VECTOR)), cues.integrate(PRIOR, [])),
        lambda f: integrate_cue(cues.LeastSquares(lambda x: MATRIX @ x, lambda x: f(MATRIX))),
        lambda f: integrate_evidence(lambda x: cues.Evidence.from_estimate(f(-VECTOR), f(COV))),
        lambda f: integrate_evidence(lambda x: cues.Gaussian(f(-VECTOR), f(COV))),
        lambda f: integrate_evidence(
            lambda x: cues.Evidence.from_normal_equations(f(COV), f(COV @ -x))
        ),
        lambda f: predict_state({"P": f(COV), "F": f(MATRIX), "Q": f(VECTOR)}),
        lambda f: predict_state(F=f(MATRIX), Q=f(COV), fx=lambda x: f(2 * VECTOR)),
        lambda f: predict_state({"B": f(MATRIX)}, u=f(VECTOR)),
        lambda f: predict_state({"B": 2}, u=f(VECTOR)),
        lambda f: predict_state(attributes={"x": f(-VECTOR), "P": f(COV), "F": f(MATRIX)}),
        lambda f: cues.Gaussian(cues.nees(PRIOR, f(3 * VECTOR)), 1),
    ],
)
def test_order_of_labels_does_not_change_the_result(call, convert):
    actual, expected = call(convert), call(np.asarray)
    assert_allclose(actual.mean, expected.mean, atol=1e-9)
    assert_allclose(actual.cov, expected.cov, atol=1e-9)


@pytest.mark.parametrize(
    "cue",
    [
        cues.Measurement(pd.Series({"z": 8, "x": 3}), 1),
        cues.Measurement(pd.Series({"z": 8, "x": 3}), 1, dims=[2, 0]),
        cues.Measurement(pd.Series({"up": 8, "east": 3}), 1, dims=[2, 0]),
        cues.Measurement(pd.Series([8, 3]), 1, dims=[2, 0]),
        cues.Measurement([8, 3], 1, pa.table({"z": [1, 0], "y": [0, 0], "x": [0, 1]})),
        cues.Measurement(pd.Series({"z": 8, "x": 3}), pa.table({"x": [0, 1], "z": [1, 0]})),
    ],
)
def test_labels_select_the_observed_coordinates(cue):
    result = integrate_cue(cue, cues.Gaussian(VECTOR, 1))
    assert_allclose(result.mean, [2, 2, 6])
    assert result.labels == ("x", "y", "z")


def test_truth_and_metric_are_matched_by_label():
    truth, metric = permute_axes(3 * VECTOR), permute_axes(VECTOR)
    profile = cues.performance_profile([cues.iterate(PRIOR, [])], [truth], metric=metric)
    assert profile.median[-1] == pytest.approx(np.sqrt(VECTOR @ (2 * VECTOR) ** 2))
    model = cues.fit([(PRIOR, [cues.Measurement(VECTOR, 1)])], metric=permute_axes(COV))
    assert_allclose(model.metric, COV)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cues.Gaussian(VECTOR, pd.Series([1, 2, 3], ["y", "x", "w"])),
        lambda: integrate_cue(cues.Measurement(VECTOR[["x"]], 1, dims=[1])),
        lambda: integrate_evidence(cues.Measurement(permute_axes(VECTOR), 1).step),
        lambda: cues.cross_entropy(PRIOR, cues.Gaussian(permute_axes(VECTOR), 1)),
        lambda: cues.fit([(PRIOR, []), (cues.Gaussian(permute_axes(VECTOR), 1), [])]),
    ],
)
def test_conflicting_labels_raise(call):
    with pytest.raises(ValueError, match=r"the labels of .* must be in the order of .* instead of"):
        call()
