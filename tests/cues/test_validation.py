"""Invalid input raises an error that names it; missing data is dropped and reported."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from orthofuse import cues
from tests.support.cue_problems import ScriptedCue, create_linear_cue, generate_beacon_problem

PRIOR = cues.Gaussian([0, 0], 1)
VALID_CUE = create_linear_cue(np.eye(2), np.array([2.0, 4.0]))
STRATEGIES = ["partial", "early", "late"]


def run_cues(*sources, **options):
    return cues.integrate(PRIOR, sources, **options)


def create_constant_cue(residuals, jacobian, **options):
    return cues.LeastSquares(lambda x: residuals, lambda x: jacobian, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cues.Gaussian([0, 0], [[1, 2], [2, 1]]), "cov must be positive semidefinite.* -1"),
        (lambda: cues.Gaussian([0, 0], [1e6, -1e-6]), "cov must be positive semidefinite"),
        (lambda: cues.Gaussian([0, 0], [1e12, -1e-3]), "cov must be positive semidefinite"),
        (
            lambda: create_constant_cue(0, 0, dims=np.array([], int)),
            "dims must list non-negative indices",
        ),
        (lambda: cues.Gaussian(0, 1).root.fill(0), "read-only"),
        (lambda: cues.Gaussian([0, 0], [[0, 1], [1, 0]]), "cov must be positive semidefinite"),
        (lambda: cues.Gaussian([0, 0], [[1, 0.5], [0, 1]]), "cov must be symmetric"),
        (lambda: cues.Gaussian([0, 0], np.eye(3)), r"cov must have shape \(2, 2\).*\(3, 3\)"),
        (lambda: cues.Gaussian([0, 0], [1, np.inf]), "cov must be finite"),
        (lambda: cues.Gaussian([0, np.nan], 1), "mean must be finite"),
        (lambda: cues.Gaussian(np.eye(2), 1), "mean must be a vector"),
        (lambda: cues.Gaussian([], 1), "mean must not be empty"),
        (lambda: cues.Gaussian([0], None), "cov must be finite"),
        (lambda: cues.Measurement([0, 0], -1), "R must be positive semidefinite"),
        (lambda: cues.Measurement([0, 0], [1, -1e-9]), "R must be positive semidefinite"),
        (lambda: cues.Measurement([0, 0], [[1, 2], [2, 1]]), "R must be positive semidefinite"),
        (lambda: cues.Measurement([0, 0], [1, np.nan]), "R must be finite"),
        (lambda: cues.Measurement([0, 0], 1, np.eye(3)), r"H must have shape \(2, n\)"),
        (lambda: cues.Measurement([0, 0], 1, dims=[0]), "the cue's 2 coordinates, got 1"),
        (lambda: cues.Measurement([0, 0], 1, dims=[1, 1]), "dims must not repeat"),
        (lambda: cues.Measurement(0, 1, dims=[-1]), "dims must list non-negative indices"),
        (lambda: cues.Measurement(0, 1, period=0), "period must be positive"),
        (lambda: run_cues(cues.Measurement(0, 1)), "observes 1 coordinates, but the state has 2"),
        (lambda: run_cues(cues.Measurement(0, 1, dims=[2])), "the state's 2 coordinates, got 2"),
        (
            lambda: run_cues(VALID_CUE, create_constant_cue([0, 0], np.ones((2, 3)))),
            r"(?s)2 columns.*got 3.*'cue 1'",
        ),
        (
            lambda: run_cues(create_constant_cue([0] * 3, np.ones((2, 3)), name="flow")),
            r"(?s)jacobian.*'flow'",
        ),
        (lambda: run_cues(create_constant_cue(np.eye(2), np.eye(2))), "residuals must be a vector"),
        (lambda: run_cues(cues.LeastSquares(lambda x: x, True)), "with jac=True"),
        (
            lambda: run_cues(
                create_constant_cue(0, 0, name="a"), create_constant_cue(0, 0, name="a")
            ),
            "names must be distinct, got 'a'",
        ),
        (lambda: run_cues(create_constant_cue(0, 0, cost=-1)), "the cost of 'cue 0'"),
        (
            lambda: run_cues(VALID_CUE, strategy="erly"),
            "strategy must be one of 'partial', 'paper'",
        ),
        (lambda: run_cues(VALID_CUE, strategy="paper"), "requires a model"),
        (lambda: run_cues(VALID_CUE, schedule="greedy"), "requires strategy='partial' and a model"),
        (lambda: run_cues(VALID_CUE, schedule="fair"), "schedule must be one of"),
        (lambda: run_cues(VALID_CUE, deadline=np.nan), "deadline must be a number >= 0"),
        (lambda: run_cues(VALID_CUE, budget=-1), "budget must be"),
        (lambda: run_cues(VALID_CUE, max_iterations=2.5), "max_iterations must be an integer"),
        (lambda: run_cues(VALID_CUE, tolerance=0), "tolerance must be a number > 0"),
        (
            lambda: cues.Evidence.from_normal_equations(-np.eye(2), [0, 0]),
            "information must be pos",
        ),
        (
            lambda: cues.Evidence.from_estimate([0], 1, chi2=1.0),
            "chi2 and count must be given together",
        ),
        (lambda: cues.fit([]), "examples must not be empty"),
        (lambda: cues.fit([PRIOR]), r"example 0 must be \(prior, cues\)"),
        (
            lambda: cues.fit([(PRIOR, [VALID_CUE]), (PRIOR, [VALID_CUE] * 2)]),
            "example 1 must have 1 cues, got 2",
        ),
        (
            lambda: cues.fit([(PRIOR, []), (cues.Gaussian(0, 1), [])]),
            "must have 2 coordinates, got 1",
        ),
        (lambda: cues.fit([(PRIOR, [VALID_CUE])], truths=[]), "truths must have 1 entries, got 0"),
        (lambda: cues.fit([(PRIOR, [VALID_CUE], [0])]), "the truth of example 0 must have 2"),
        (
            lambda: cues.fit([(PRIOR, [VALID_CUE], [0, 0]), (PRIOR, [VALID_CUE])]),
            "all examples or none",
        ),
        (lambda: cues.fit([(PRIOR, [VALID_CUE])], metric=-1), "metric must be positive"),
        (lambda: cues.fit([(PRIOR, [ScriptedCue([None])])]), "no example converged"),
        (lambda: cues.Filter([0, 0], 1, Q=-1), "Q must be positive semidefinite"),
        (lambda: cues.Filter([0, 0], 1, F=np.eye(3)), r"F must have shape \(2, 2\)"),
        (lambda: cues.Filter([0, 0], 1).predict(u=1), "requires a control matrix"),
    ],
)
def test_invalid_value_raises_with_the_parameter_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cues.integrate(([0], [[1]]), []), "prior must be a Gaussian"),
        (lambda: cues.integrate(PRIOR, VALID_CUE), "cues must be a list"),
        (lambda: cues.Gaussian([1j], 1), "mean must (hold|contain) real numbers"),
        (lambda: run_cues(len), "cue 0 must have a step"),
        (lambda: run_cues(ScriptedCue([(1, 2)])), "step must return Evidence"),
        (lambda: run_cues(VALID_CUE, model="model.json"), "model must come from fit or Model.load"),
        (lambda: cues.LeastSquares(len, "2-point"), "jac must be a function"),
        (lambda: cues.iterate(PRIOR, [], dead_line=1), "dead_line"),
    ],
)
def test_invalid_type_raises_with_the_parameter_name(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_model_for_other_cues_raises(model):
    with pytest.raises(ValueError, match=r"expected \['near', 'far', 'fix'\], got \['cue 0'\]"):
        run_cues(VALID_CUE, model=model)
    with pytest.raises(ValueError, match="fitted for 2 coordinates, but prior has 3"):
        cues.integrate(cues.Gaussian([0, 0, 0], 1), [], model=model)
    with pytest.raises(ValueError, match="its 'fix' has one_step=True"):
        run_cues(create_constant_cue(0, 0, name="fix"), model=model)
    with pytest.raises(ValueError, match="other cues"):
        run_cues(VALID_CUE, model=cues.fit([(PRIOR, [VALID_CUE, VALID_CUE])]))


def test_column_vectors_lists_and_sparse_jacobians_work_like_arrays():
    prior = cues.Gaussian([[0], [0]], [[1, 0], [0, 1]])
    for cue in (
        cues.LeastSquares(lambda x: (x - [2, 4])[:, None], lambda x: [[1, 0], [0, 1]]),
        cues.LeastSquares(lambda x: (list(x - [2, 4]), csr_array(np.eye(2))), True),
        cues.Measurement([[2], [4]], np.eye(2, dtype=np.float32)),
    ):
        assert_allclose(cues.integrate(prior, [cue]).mean, np.array([1.0, 2.0]), strict=True)


@pytest.mark.parametrize(
    "cue",
    [
        create_linear_cue(np.eye(2), np.array([2, np.nan])),
        create_linear_cue(np.eye(2), np.array([2, np.inf])),
        create_linear_cue(np.eye(2), np.ma.array([2, 4], mask=[False, True])),
        cues.LeastSquares(lambda x: x - 2, lambda x: [[1, 0], [np.nan, 1]]),
        cues.Measurement([2, np.nan], [[1, 0.5], [0.5, 1]]),
        cues.Measurement([2, 4], [1, np.inf]),
        ScriptedCue([cues.Evidence.from_estimate([2, np.nan], [1, np.inf])]),
    ],
)
def test_missing_component_is_dropped(cue):
    result = run_cues(cue)
    assert_allclose(result.mean, [1, 0])
    assert_allclose(result.cov, np.diag([0.5, 1]))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("cue", "state"),
    [
        (create_constant_cue([np.nan, np.inf], np.eye(2)), "not finite"),
        (create_constant_cue([1, 1], np.full((2, 2), np.nan)), "not finite"),
        (create_constant_cue([1e200, 1], np.eye(2)), "not finite"),
        (cues.Measurement([np.nan] * 2, 1), "not finite"),
        (create_constant_cue([], np.empty((0, 2))), "no evidence"),
        (create_constant_cue(None, None), "no evidence"),
        (cues.Measurement(None, 1), "no evidence"),
        (ScriptedCue([VALID_CUE.step, None]), "no evidence"),
        (
            ScriptedCue([VALID_CUE.step, create_constant_cue([np.nan], [1, 1]).step]),
            "not finite",
        ),
    ],
)
def test_cue_without_finite_evidence_is_left_out_and_reported(cue, state, strategy):
    result = run_cues(VALID_CUE, cue, strategy=strategy)
    assert_allclose(result.mean, [1, 2])
    assert_allclose(result.cov, np.eye(2) / 2)
    assert (result.converged, result.left_out) == (True, ["cue 1"])
    assert f"Left out 'cue 1': {state}." in result.message
    alone = run_cues(cue, strategy=strategy)
    assert (alone.status, alone.mean.tolist()) == ("no evidence", [0, 0])


@pytest.mark.parametrize("schedule", ["rounds", "round-robin", "greedy"])
@pytest.mark.parametrize("valid_step_count", [0, 1])
@pytest.mark.parametrize("failure", [None, create_constant_cue([np.nan], [1, 1]).step])
def test_other_cues_continue_after_a_dropout_under_every_schedule(
    model, rng, schedule, valid_step_count, failure
):
    prior, (near, far, fix), truth = generate_beacon_problem(rng)
    failing = ScriptedCue([near.step] * valid_step_count + [failure], "near")
    result = cues.integrate(prior, [failing, far, fix], model=model, schedule=schedule)
    assert (result.converged, result.left_out) == (True, ["near"])
    assert_allclose(result.mean, truth, atol=0.05)


def test_cue_that_is_undefined_at_the_start_joins_later():
    undefined = ScriptedCue([create_constant_cue([np.nan], [1, 1]).step, VALID_CUE.step])
    assert_allclose(run_cues(VALID_CUE, undefined).mean, [4 / 3, 8 / 3])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflow_raises():
    with pytest.raises(FloatingPointError, match="overflowed"):
        cues.integrate(
            cues.Gaussian(0, 1e308), [create_constant_cue([1e150], [1e-154], one_step=True)] * 9
        )


def test_cue_may_modify_its_argument_and_reuse_its_buffers():
    jac = np.empty((1, 2))

    def create_sensor(index):
        def fun(x):
            jac[:] = np.eye(2)[index]
            x -= [2, 4]
            return x[index], jac

        return cues.LeastSquares(fun, True)

    assert_allclose(run_cues(create_sensor(0), create_sensor(1)).mean, [1, 2])
