"""pandas, Arrow and xarray data is matched by label."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import orthofuse as of
from tests.support.fusion.comparison import assert_results_equal

COLUMNS = {"y": [1.0, 3.0], "x": [2.0, 4.0]}
DATA_ARRAY = xr.DataArray(pd.DataFrame(COLUMNS), dims=["mode", "axis"])
TABLES = [pd.DataFrame(COLUMNS), pa.table(COLUMNS), pa.record_batch(COLUMNS), DATA_ARRAY]
ANGLES = [of.Estimate([[0, 10]], ["x", "angle"]), of.Estimate([[2, 350]], ["x", "angle"])]


def get_type_name(value):
    return getattr(value, "__name__", type(value).__name__)


@pytest.mark.parametrize("table", TABLES, ids=get_type_name)
def test_columns_are_matched_to_dims(table):
    assert of.Estimate(table, ["x", "y"]).modes.tolist() == [[2, 1], [4, 3]]
    assert of.Estimate(table, ["x"]).modes.tolist() == [[2], [4]]
    assert of.Estimate(table).dims == ("y", "x")
    for dims in (["x", "z"], ["wrist_x", "wrist_y"]):
        with pytest.raises(ValueError, match=r"dims has '(z|wrist_x)'.*\['y', 'x'\].*asarray"):
            of.Estimate(table, dims)


@pytest.mark.parametrize("create_table", [pd.DataFrame, pa.table], ids=get_type_name)
def test_other_columns_need_not_be_numeric(create_table):
    table = create_table(COLUMNS | {"note": ["a", "b"], "time": pd.date_range("2020", periods=2)})
    assert of.Estimate(table, ["x", "y"]).modes.tolist() == [[2, 1], [4, 3]]


def test_coordinates_are_found_on_either_axis():
    assert of.Estimate(DATA_ARRAY.T, ["x", "y"]).modes.tolist() == [[2, 1], [4, 3]]


def test_integer_labels_are_matched_unless_they_are_the_default():
    assert of.Estimate(pd.DataFrame([[5, 6]], columns=[1, 0]), [0, 1]).modes.tolist() == [[6, 5]]
    assert of.Estimate(pd.DataFrame([[5, 6]]), [1, 0]).modes.tolist() == [[5, 6]]
    assert of.Estimate(pd.DataFrame([[5, 6]]), ["x", "y"]).modes.tolist() == [[5, 6]]


def test_a_repeated_column_label_raises():
    with pytest.raises(ValueError, match="dims has 'x', but 2 of the labels"):
        of.Estimate(pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]), ["x", "y"])


def test_a_series_is_one_mode_or_one_coordinate():
    table = pd.DataFrame(COLUMNS, index=["first", "second"])
    assert of.Estimate(table.iloc[0], ["x", "y"]).modes.tolist() == [[2, 1]]
    assert of.Estimate(table.iloc[0], ["x"]).modes.tolist() == [[2]]
    assert of.Estimate(table["x"], ["x"], table["y"][::-1]).weights.tolist() == [1, 3]


@pytest.mark.parametrize("parameter", ["weights", "log_weights"])
@pytest.mark.parametrize("convert", [pd.Series, xr.DataArray], ids=get_type_name)
def test_weights_are_matched_to_rows(parameter, convert):
    table, weights = pd.DataFrame(COLUMNS, index=[7, 3]), pd.Series({3: 0.25, 5: 9, 7: 0.5})
    estimate = of.Estimate(table, **{parameter: convert(weights)})
    assert getattr(estimate, parameter).tolist() == [0.5, 0.25]
    with pytest.raises(ValueError, match=f"{parameter} has no entry for the label 7"):
        of.Estimate(table, **{parameter: convert(pd.Series([1, 2]))})
    with pytest.raises(ValueError, match=f"{parameter} and modes have repeated labels"):
        of.Estimate(table, **{parameter: convert(pd.Series([1, 2], [3, 3]))})


@pytest.mark.parametrize(
    "convert",
    [
        pd.Series,
        lambda values: xr.DataArray(pd.Series(values)),
        lambda values: pd.DataFrame([values]),
        lambda values: pa.Table.from_pylist([values]),
    ],
    ids=["Series", "DataArray", "DataFrame", "Arrow"],
)
def test_scale_and_period_are_matched_by_label(convert):
    scale, period = convert({"angle": 100, "x": 1}), convert({"angle": 360})
    result = of.fuse(ANGLES, "max", scale=scale, period=period)
    assert (result.x.tolist(), result.radius) == ([1, 0], 1)
    with pytest.raises(ValueError, match="scale names 'z'"):
        of.fuse(ANGLES, "max", scale=convert({"x": 1, "z": 1}))


def test_a_scale_with_a_repeated_label_or_several_rows_raises():
    with pytest.raises(ValueError, match="scale has the label 'x' more than once"):
        of.fuse(ANGLES, "max", scale=pd.Series([1, 2], ["x", "x"]))
    with pytest.raises(ValueError, match="scale must have one row"):
        of.fuse(ANGLES, "max", scale=pd.DataFrame({"x": [1, 2]}))


@pytest.mark.parametrize("convert", [np.asarray, da.from_array], ids=["in memory", "lazy"])
def test_a_batch_is_matched_by_dimension_name_and_label(convert):
    rng, dims = np.random.default_rng(0), [["x", "y"], ["y"], ["x"]]
    modes, weights = rng.uniform(0, 5, (3, 3, 3, 2)), rng.random((3, 3, 3))
    by_position = modes.copy()
    by_position[:, 0], by_position[:, 2] = modes[:, 0, :, ::-1], modes[:, 2, :, ::-1]
    expected = of.fuse_batch(
        by_position, of.Consensus(1), dims, weights, required=[True, False, False]
    )

    names, labels = ["frame", "source", "mode"], {"source": ["a", "b", "c"]}
    actual = of.fuse_batch(
        xr.DataArray(convert(modes), labels | {"axis": ["y", "x"]}, [*names, "axis"]),
        of.Consensus(1),
        dims,
        xr.DataArray(weights, labels, names)[:, ::-1].T,
        required=pd.Series({"c": False, "b": False, "a": True}),
    )
    assert_results_equal(actual.compute(), expected)


def test_a_ragged_batch_is_matched_by_label():
    table = pd.DataFrame(COLUMNS | {"score": [0.1, 0.9]})
    batch = of.fuse_ragged(table, "max", [0, 2], [0, 1], [["x", "y"]], table["score"][::-1])
    assert (batch.dims, batch.x.tolist()) == (("x", "y"), [[4, 3]])


def test_points_are_matched_to_the_dims_of_a_density():
    density = of.InfinityMixture(of.Estimate([[0, 9]], ["x", "y"]), sigma=1)
    assert density.logpdf(TABLES[0]).tolist() == density.logpdf([[2, 1], [4, 3]]).tolist()
