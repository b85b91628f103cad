"""Any value of any parameter gives a result that verifies, or an error with its name."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import orthofuse as of
from tests.support.fusion.fuzzing import FUZZ_FACTOR, run_fuzz_test

pytestmark = pytest.mark.timeout(300 * FUZZ_FACTOR)

ESTIMATES = [of.Estimate([[0, 1], [4, 4]]), of.Estimate([[1, 1], [7, 5]])]
INVALID_VALUES = [
    *(-1, np.nan, 1j, object(), b"12", {1}, ["a"], {"a": 2}, {-1: 2}, [[[[[1]]]]], "\ud800"),
    *(of.Quorum, of.Mixture, of.Estimate([[1]])),
]
POSITIVE_INTEGERS = [1, 2**63, np.uint8(2), np.array(2)]
POSITIVE_NUMBERS = [*POSITIVE_INTEGERS, 2.5, Fraction(1, 3), np.float16(2)]
PER_COORDINATE = [None, *POSITIVE_NUMBERS, [None, 2], {}, {0: 2}, np.ones(2)]
VALID_OPTIONS = {
    "objective": ["max", "median", of.Quorum(2), of.Consensus(1)],
    "scale": PER_COORDINATE,
    "period": [*PER_COORDINATE, np.inf],
    "time_limit": [None, *POSITIVE_NUMBERS, 0, -0.0, np.inf],
    "node_limit": [None, *POSITIVE_INTEGERS, 0, 10**400],
    "gap": [None, *POSITIVE_NUMBERS, 0, -0.0],
    "dimension_count": [None, 2, np.uint8(2)],
    "workers": [None, *POSITIVE_INTEGERS, 10**400],
}
# Values whose validity depends on the parameter, or on the other arguments.
OTHER_VALUES = st.sampled_from(
    [
        *(None, True, np.True_, 0, -0.0, 10**400, np.inf, "", "1", "max", [], [1], [[1]]),
        *PER_COORDINATE[1:],
    ]
) | st.lists(st.integers(0, 2), max_size=5).map(np.ones)
# An error about one of several estimates names that estimate.
ERROR_PATTERNS = {"estimates": "estimate"}


def fuse_one_estimate(**arguments):
    estimates = [of.Estimate(**arguments)]
    return [(estimates, of.fuse(estimates, "max"))]


def fuse_top(**arguments):
    return [(arguments["estimates"], result) for result in of.fuse_top(**arguments)]


def fuse_batch(**arguments):
    batch = of.fuse_batch(**arguments)

    # A generator, so that an error from here on is not taken for a rejection by fuse_batch.
    def iter_frames():
        modes, dims, weights = (arguments[name] for name in ("modes", "dims", "weights"))
        for index, (frame, result) in enumerate(zip(modes, batch, strict=True)):
            frame_dims = [None] * len(frame) if dims is None else dims
            frame_weights = [None] * len(frame) if weights is None else weights[index]
            sources = zip(frame, frame_dims, frame_weights, strict=True)
            yield [of.Estimate(*source) for source in sources], result

    return iter_frames()


# For each call, valid values of each parameter. The first is the default, and all are compatible.
VALID_VALUES = {
    fuse_one_estimate: {
        "modes": [np.eye(2), [[1, 2], [3, 4]], [[np.nan, np.nan], [Fraction(1, 3), 2]]],
        "dims": [None, [1, 0], ("a", "b"), np.arange(2)],
        "weights": [None, [1, 2], np.ones(2)],
        "name": [None, "", "max"],
        "required": [False, True, np.True_],
    },
    fuse_top: {
        "estimates": [ESTIMATES, tuple(ESTIMATES)],
        "k": [*POSITIVE_INTEGERS, 10**400],
        "separation": POSITIVE_NUMBERS,
        "initial_choice": [None, [1, 0], (-1, 1), np.ones(2, np.uint8)],
        **VALID_OPTIONS,
    },
    fuse_batch: {
        "modes": [np.ones((2, 2, 2, 2)), np.arange(16).reshape(2, 2, 2, 2).tolist()],
        "dims": [None, [[0, 1], [1, 0]]],
        "weights": [None, np.ones((2, 2, 2))],
        "initial_choice": [None, [[0, 1], [-1, 1]], np.ones((2, 2), np.uint8)],
        **VALID_OPTIONS,
    },
}
PARAMETERS = [(solve, name) for solve, values in VALID_VALUES.items() for name in values]


def call_with_defaults(solve, arguments):
    """Return pairs of estimates and their result."""
    return solve(**{name: values[0] for name, values in VALID_VALUES[solve].items()} | arguments)


def get_error_pattern(names):
    return "|".join(ERROR_PATTERNS.get(name, rf"\b{name}\b") for name in names)


def count_verified_results(pairs):
    return len([of.verify(estimates, result) for estimates, result in pairs])


@pytest.mark.parametrize(("solve", "name"), PARAMETERS)
def test_every_valid_value_solves(solve, name):
    for value in VALID_VALUES[solve][name]:
        assert count_verified_results(call_with_defaults(solve, {name: value})) > 0, value


@pytest.mark.parametrize(("solve", "name"), PARAMETERS)
def test_every_invalid_value_raises_with_the_parameter_name(solve, name):
    for value in INVALID_VALUES:
        with pytest.raises((TypeError, ValueError), match=get_error_pattern([name])):
            call_with_defaults(solve, {name: value})


@pytest.mark.parametrize("name", ["gap", "time_limit", "separation", "scale", "period", "k"])
@pytest.mark.parametrize("value", [True, np.True_, np.array(True), np.complex128(1)], ids=repr)
def test_a_boolean_or_complex_value_is_not_a_number(name, value):
    with pytest.raises(TypeError, match=f"^{name} must be an? (number|integer)"):
        call_with_defaults(fuse_top, {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dims", np.array(2)),
        ("dims", [[0], []]),
        ("modes", np.ones((2, 0, 2, 2))),
        ("modes", np.ones((2, 2, 2, 0))),
        ("required", [1, 0]),
        ("required", [True] * 3),
        ("log_weights", np.full((2, 2, 2), np.inf)),
        ("initial_choice", np.zeros((2, 2))),
    ],
    ids=str,
)
def test_an_invalid_batch_array_raises_with_the_parameter_name(name, value):
    with pytest.raises((TypeError, ValueError), match=get_error_pattern([name])):
        of.fuse_batch(**{"modes": np.ones((2, 2, 2, 2)), "objective": "max", name: value})


@pytest.mark.parametrize("solve", VALID_VALUES)
def test_combinations_of_arbitrary_values_solve_or_raise(solve):
    def draw_arguments(names):
        valid_values, arbitrary = (
            VALID_VALUES[solve],
            st.sampled_from(INVALID_VALUES) | OTHER_VALUES,
        )
        return st.fixed_dictionaries(
            {name: st.sampled_from(valid_values[name]) | arbitrary for name in names}
        )

    names = st.lists(st.sampled_from(list(VALID_VALUES[solve])), min_size=1, max_size=2)
    run_fuzz_test(
        names.flatmap(draw_arguments),
        lambda arguments: call_with_defaults(solve, arguments),
        lambda _, pairs: count_verified_results(pairs),
        get_error_pattern,
        example_count=300,
        min_fraction=0.1,
    )
