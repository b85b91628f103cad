"""Invalid input raises ValueError or TypeError with the cause, and never panics."""

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import orthofuse as of
from tests.support.fusion.fuzzing import RANGE_ERROR_PATTERN, run_fuzz_test

NAN, INF = np.nan, np.inf
PAIR = [of.Estimate([[0, 1]], ["x", "y"]), of.Estimate([[2, 3]], ["x", "y"])]
INPUT_ERRORS = (TypeError, ValueError)


@pytest.mark.parametrize(
    ("arguments", "message_pattern"),
    [
        ({"modes": [[0, 1], [INF, 1]]}, "row 1.*finite"),
        ({"modes": [[1e308, 0]]}, "row 0.*within"),
        ({"modes": [[0, 1], [NAN, 1]]}, "row 1.*NaN"),
        ({"modes": [[0, 1], [2]]}, "modes"),
        ({"modes": np.zeros((2, 2, 2))}, "modes"),
        ({"modes": np.zeros((2, 0))}, "coordinate"),
        ({"modes": [["a", "b"]]}, "modes"),
        ({"modes": [[1j, 0]]}, "modes"),
        ({"modes": np.array([[1j, 0]])}, "modes"),
        ({"modes": None}, "modes"),
        ({"dims": [0]}, "(?=.*dims)(?=.*1).*2"),
        ({"dims": [3, 3]}, "dims(?=.*3).*repeat"),
        ({"dims": ["x", "x"]}, "dims(?=.*x).*repeat"),
        ({"dims": [0, -1]}, "-1"),
        ({"dims": [0, 10**12]}, "1000000000000"),
        ({"dims": [0, 10**30]}, "index"),
        ({"dims": [0, 1.5]}, "dims"),
        ({"dims": "xy"}, "dims"),
        ({"weights": [1, 1]}, "(?=.*weights)(?=.*2).*1"),
        ({"weights": [0]}, "positive"),
        ({"weights": [-1]}, "positive"),
        ({"weights": [NAN]}, "positive"),
        ({"weights": [INF]}, "finite"),
        ({"log_weights": [-INF]}, "log_weights.*within"),
        ({"log_weights": [0, 0]}, "log_weights has 2 values for 1 rows"),
        ({"log_weights": [0], "weights": [1]}, "weights or log_weights, not both"),
        ({"required": 1}, "required must be True or False"),
    ],
    ids=str,
)
def test_an_invalid_estimate_raises_with_its_name_and_the_cause(arguments, message_pattern):
    with pytest.raises(INPUT_ERRORS, match=f"wrist.*{message_pattern}"):
        of.fuse([of.Estimate(**{"modes": [[0, 1]], "name": "wrist", **arguments})], "max")


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({"scale": 0}, "scale.*positive"),
        ({"scale": [1, -1]}, "scale of coordinate 'y' must be positive"),
        ({"scale": NAN}, "scale"),
        ({"scale": {"y": 1e-300}}, "scale of coordinate 'y'.*overflow"),
        ({"scale": [1, 1, 1]}, "scale(?=.*3).*2"),
        ({"scale": {"z": 1}}, "scale.*'z'"),
        ({"period": 0}, "period.*positive"),
        ({"period": {"x": -360}}, "period of coordinate 'x' must be positive"),
        ({"dimension_count": 3}, "dimension_count must equal the 2 names"),
        ({"initial_choice": [0]}, "initial_choice has 1 values for 2 estimates"),
        ({"initial_choice": [0, 1]}, "estimate 1: initial_choice selects row 1"),
        ({"initial_choice": [-2, 0]}, "estimate 0: initial_choice selects row -2"),
        ({"initial_choice": [True, False]}, "initial_choice must hold integers"),
        ({"time_limit": -1}, "time_limit"),
        ({"time_limit": NAN}, "time_limit"),
        ({"node_limit": -1}, "node_limit"),
        ({"gap": -1}, "gap"),
        ({"workers": 0}, "workers"),
        ({"timeout": 1}, "timeout"),
    ],
    ids=str,
)
def test_an_invalid_option_raises_with_the_cause(options, message_pattern):
    with pytest.raises(INPUT_ERRORS, match=message_pattern):
        of.fuse(PAIR, "max", **options)


@pytest.mark.parametrize(
    ("objective", "message_pattern"),
    [
        (lambda: "best", "best"),
        (lambda: None, "objective"),
        (lambda: of.Quorum(0), "quorum"),
        (lambda: of.Quorum(-1), "quorum"),
        (lambda: of.Quorum(3), "quorum.*3"),
        (lambda: of.Quorum(10**30), "quorum"),
        (lambda: of.Quorum(1.5), "quorum|integer"),
        (lambda: of.Consensus(-1), "tolerance"),
        (lambda: of.Consensus(NAN), "tolerance"),
        (lambda: of.Mixture(0), "sigma"),
        (lambda: of.Mixture(INF), "sigma"),
        (lambda: of.Mixture(1, -1), "background"),
        (lambda: of.Posterior(-1), "sigma"),
        (lambda: of.Posterior(1, NAN), "background"),
    ],
)
def test_an_invalid_objective_raises_with_the_cause(objective, message_pattern):
    with pytest.raises(INPUT_ERRORS, match=f"(?i){message_pattern}"):
        of.fuse(PAIR, objective())


@pytest.mark.parametrize("objective", [of.Posterior(1), "mean"], ids=str)
def test_a_period_raises_for_an_objective_without_periodic_support(objective):
    with pytest.raises(ValueError, match=r"period.*Consensus"):
        of.fuse(PAIR, objective, period=360)


def test_a_period_raises_for_the_top_k_solutions_of_a_mixture():
    with pytest.raises(ValueError, match=r"period.*fuse_top with Mixture"):
        of.fuse_top(PAIR, of.Mixture(1), k=2, separation=1, period=360)


@pytest.mark.parametrize("estimates", [[], [np.zeros((2, 2))], None, [PAIR]], ids=str)
def test_only_estimates_are_fused(estimates):
    with pytest.raises(INPUT_ERRORS, match=r"(?i)estimate"):
        of.fuse(estimates, "max")


def test_input_over_the_size_limit_raises_before_it_is_copied():
    with pytest.raises(ValueError, match="limit"):
        of.Estimate(np.broadcast_to(0.0, (10**11, 2)))


POSITIVE = st.floats(min_value=5e-324, allow_infinity=False) | st.sampled_from([1, 1e-300, 1e300])
ANY_NUMBER = st.floats() | st.integers(-3, 3) | st.sampled_from([5e-324, 1e289, -1e289, 2**64])


@st.composite
def draw_estimate_arguments(draw):
    row_count, column_count = draw(st.integers(0, 3)), draw(st.integers(1, 2))
    values = st.floats(-1e290, 1e290) | st.integers(-3, 3)
    return {
        "modes": draw(arrays.arrays(float, (row_count, column_count), elements=values)),
        "dims": draw(st.permutations(range(3)))[:column_count],
        "weights": draw(st.none() | st.lists(POSITIVE, min_size=row_count, max_size=row_count)),
    }


@pytest.mark.parametrize("kind", ["max", "median", "mean", of.Consensus, of.Mixture, of.Posterior])
def test_arbitrary_floats_solve_or_raise_with_the_cause(kind):
    def solve(case):
        estimate_arguments, parameter, options = case
        estimates = [of.Estimate(**arguments) for arguments in estimate_arguments]
        objective = kind(parameter) if callable(kind) else kind
        return estimates, of.fuse(estimates, objective, node_limit=500, **options)

    option_names = st.sampled_from(["scale", "period", "gap"])
    cases = st.tuples(
        st.lists(draw_estimate_arguments(), min_size=1, max_size=4),
        POSITIVE,
        st.dictionaries(option_names, POSITIVE | ANY_NUMBER, max_size=1),
    )
    run_fuzz_test(
        cases,
        solve,
        lambda _, solved: of.verify(*solved),
        lambda case: "|".join([RANGE_ERROR_PATTERN, *case[2]]),
        example_count=70,
        min_fraction=0.2,
    )
