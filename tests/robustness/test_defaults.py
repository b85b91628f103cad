"""Input that could be silently misread gives the correct result, or an error with the cause."""

import numpy as np
import pytest

import orthofuse as of

NAMED_ESTIMATES = [of.Estimate([[0, 10]], ["x", "angle"]), of.Estimate([[2, 350]], ["x", "angle"])]


@pytest.mark.parametrize("unit", [1, 1e-4, 1e-9, 1e-100])
def test_the_mean_finds_the_same_modes_in_any_unit(unit):
    rng = np.random.default_rng(0)
    for modes in rng.random((20, 4, 6, 2)):
        exact = of.fuse([of.Estimate(source_modes) for source_modes in modes], "mean", gap=1e-9)
        result = of.fuse([of.Estimate(source_modes * unit) for source_modes in modes], "mean")
        assert result.optimal
        assert result.value / unit == pytest.approx(exact.value, rel=1.1e-3)


def test_the_mean_finds_an_exact_agreement_in_a_small_range():
    estimates = [of.Estimate(np.multiply(y, 1e-4), [0]) for y in ([0, 1, 9], [4, 9], [5, 9])]
    result = of.fuse(estimates, "mean")
    assert (result.value, result.choice.tolist(), result.optimal) == (0, [2, 1, 1], True)


@pytest.mark.parametrize("option", ["scale", "period"])
@pytest.mark.parametrize("value", [{1, 2}, b"12", "12", True, [False, True]], ids=repr)
def test_a_non_numeric_scale_or_period_raises(option, value):
    with pytest.raises(TypeError, match=f"{option}.*number"):
        of.fuse(NAMED_ESTIMATES, "max", **{option: value})


def test_masks_apply_inside_lists():
    left = np.ma.masked_array([[0.0], [5.0]], [[True], [False]])
    right = np.array([[0.0], [7.0]])
    np.testing.assert_equal(of.Estimate(list(left)).modes, [[np.nan], [5]])
    assert of.fuse_batch([[left, right]], "max").x.tolist() == [[6]]
    assert left.data.tolist() == [[0], [5]]


def test_errors_are_short_and_name_the_cause():
    with pytest.raises(ValueError, match=r"sigma.*positive.* -1e-300$"):
        of.Mixture(-1e-300)
    with pytest.raises(TypeError, match=r"objective.*class Mixture"):
        of.fuse(NAMED_ESTIMATES, of.Mixture)
    with pytest.raises(TypeError, match=r"dims.*per source"):
        of.fuse_batch(np.ones((1, 2, 2, 2)), "max", dims=2)


def test_a_slice_of_a_batch_is_a_batch():
    batch = of.fuse_batch(np.arange(5.0).reshape(5, 1, 1, 1), "max")
    assert [frame.x[0] for frame in batch[1::2]] == [1, 3]
    assert batch[-1].x[0] == 4


def test_the_mean_rejects_a_scale_whose_inverse_underflows():
    with pytest.raises(ValueError, match=r"scale.*at most 1e290"):
        of.fuse(NAMED_ESTIMATES, "mean", scale=1.7e308)


def test_a_mixture_accepts_weights_whose_ratio_overflows():
    estimates = [of.Estimate([[0]], weights=[weight]) for weight in (5e-324, 1.7e308)]
    result = of.fuse(estimates, of.Mixture(1, background=0))
    assert result.value == pytest.approx(np.log(5e-324) + np.log(1.7e308))
    of.verify(estimates, of.fuse(estimates, of.Mixture(1)))
