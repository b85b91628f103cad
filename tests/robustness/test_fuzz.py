"""Valid input of any magnitude, dtype and memory layout gives a result that verifies.

ORTHOFUSE_FUZZ=100 in the environment makes the run 100 times as long.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orthofuse as of
from tests.support.fusion.comparison import assert_results_equal
from tests.support.fusion.fuzzing import FUZZ_FACTOR, RANGE_ERROR_PATTERN, run_fuzz_test
from tests.support.fusion.strategies import configure_examples

pytestmark = [
    pytest.mark.timeout(300 * FUZZ_FACTOR),
    pytest.mark.filterwarnings("ignore:fuse_top found"),
]

# Nodes per search, which keeps an example to milliseconds.
NODE_LIMIT = 300
KINDS = ["max", "median", "mean", of.Quorum, of.Consensus, of.Mixture, of.Posterior]
MODERATE = st.sampled_from([1.0, 0.3, 7.0, 1e-17, 1e17])
EXTREME = MODERATE | st.sampled_from(
    [5e-324, 1e-320, 2.3e-308, 1e-290, 1e-150, 1e150, 1e289, 1e290, 1.7e308]
)
REAL_DTYPES = ["i1", "u1", ">i4", "i8", "u8", "f2", "f4", ">f8", "f8", "g", "O"]
NON_REAL_DTYPES = ["?", "c16", "U3", "S3", "m8[s]", "M8[D]", [("a", "f8")]]


def misalign_array(array):
    if array.dtype.hasobject:
        return array
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = [
    np.asfortranarray,
    misalign_array,
    np.ndarray.tolist,
    np.ma.masked_array,
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
]


@st.composite
def draw_objective(draw, kind, magnitudes, estimate_count):
    if kind is of.Quorum:
        return kind(draw(st.integers(1, estimate_count)))
    if kind is of.Consensus:
        return kind(draw(magnitudes | st.just(0)))
    if kind in (of.Mixture, of.Posterior):
        return kind(draw(magnitudes), draw(st.none() | magnitudes | st.just(0)))
    return kind


@st.composite
def draw_arguments(draw, kind, magnitudes, is_top_k):
    """Draw well-formed arguments of `fuse` or `fuse_top`, with numbers from `magnitudes`."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    max_dimensions, max_modes = draw(st.integers(1, 5)), draw(st.sampled_from([1, 3, 8, 40]))
    extents = draw(st.lists(magnitudes, min_size=1, max_size=3))
    weights = draw(st.none() | st.lists(magnitudes, min_size=1, max_size=3))
    origin, step_count = draw(st.just(0) | magnitudes), draw(st.sampled_from([2, 1000]))
    estimates = []
    for _ in range(draw(st.integers(1, 6))):
        dims = rng.permutation(max_dimensions)[: rng.integers(max_dimensions) + 1]
        shape = (rng.integers(max_modes) + 1, len(dims))
        offsets = rng.integers(-step_count, step_count + 1, shape) / step_count
        modes = np.clip(min(origin, 1e290) + offsets * rng.choice(extents, shape), -1e290, 1e290)
        modes[rng.random(len(modes)) < 0.05] = np.nan
        estimates.append(of.Estimate(modes, dims, weights and rng.choice(weights, len(modes))))

    dimension_count = 1 + max(max(estimate.dims) for estimate in estimates)
    optional = st.none() | magnitudes
    per_coordinate = optional | st.lists(
        optional, min_size=dimension_count, max_size=dimension_count
    )
    arguments = {
        "estimates": estimates,
        "objective": draw(draw_objective(kind, magnitudes, len(estimates))),
        "scale": draw(per_coordinate),
        "gap": draw(optional | st.just(0)),
        "node_limit": draw(st.sampled_from([NODE_LIMIT, NODE_LIMIT, 0, 3])),
    }
    if kind in ("max", "median", of.Quorum, of.Consensus):
        arguments["period"] = draw(per_coordinate)
    return arguments | ({"k": 3, "separation": draw(magnitudes)} if is_top_k else {})


def solve_arguments(arguments):
    return of.fuse_top(**arguments) if "k" in arguments else [of.fuse(**arguments)]


def assert_results_verify(arguments, results):
    assert results
    for result in results:
        of.verify(arguments["estimates"], result)
        assert result.message in repr(result)


@pytest.mark.parametrize("is_top_k", [False, True], ids=["fuse", "fuse_top"])
@pytest.mark.parametrize("kind", KINDS)
@configure_examples(30 * FUZZ_FACTOR)
@given(data=st.data())
def test_moderate_magnitudes_always_solve(kind, is_top_k, data):
    arguments = data.draw(draw_arguments(kind, MODERATE, is_top_k))
    assert_results_verify(arguments, solve_arguments(arguments))


@pytest.mark.parametrize("is_top_k", [False, True], ids=["fuse", "fuse_top"])
@pytest.mark.parametrize("kind", KINDS)
def test_extreme_magnitudes_solve_or_raise_a_range_error(kind, is_top_k):
    run_fuzz_test(
        draw_arguments(kind, EXTREME, is_top_k),
        solve_arguments,
        assert_results_verify,
        lambda _: RANGE_ERROR_PATTERN,
        example_count=45 if is_top_k else 90,
        min_fraction=0.2,
    )


@configure_examples(150 * FUZZ_FACTOR)
@given(
    st.tuples(*[st.integers(1, 3)] * 4),
    st.sampled_from(REAL_DTYPES),
    st.sampled_from(LAYOUTS),
    st.sampled_from(KINDS),
    st.data(),
)
def test_dtype_and_layout_change_nothing(shape, dtype, layout, kind, data):
    objective = data.draw(draw_objective(kind, MODERATE, estimate_count=shape[1]))
    rng = np.random.default_rng(shape)
    modes, weights = rng.integers(100, size=shape), rng.integers(1, 9, size=shape[:3])

    def convert_array(array):
        return layout(array.astype(dtype))

    def build_estimates(convert):
        sources = zip(modes[0], weights[0], strict=True)
        return [of.Estimate(convert(y), weights=convert(w)) for y, w in sources]

    estimates = build_estimates(np.float64)
    expected = of.fuse(estimates, objective, node_limit=NODE_LIMIT)
    of.verify(estimates, expected)
    actual = of.fuse(build_estimates(convert_array), objective, node_limit=NODE_LIMIT)
    assert_results_equal(actual, expected)
    batch_modes, batch_weights = convert_array(modes[[0, 0]]), convert_array(weights[[0, 0]])
    batch = of.fuse_batch(batch_modes, objective, weights=batch_weights, node_limit=NODE_LIMIT)
    assert_results_equal(batch[1], expected)


@pytest.mark.parametrize("dtype", NON_REAL_DTYPES, ids=str)
def test_a_non_real_dtype_raises(dtype):
    with pytest.raises(TypeError, match=r"modes.*real"):
        of.Estimate(np.zeros((2, 2), dtype))
    with pytest.raises(TypeError, match=r"modes.*real"):
        of.fuse_batch(np.zeros((1, 2, 2, 2), dtype), "max")
