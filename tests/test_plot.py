"""The plot shows the data, and the demo runs."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import orthofuse as of
from orthofuse import demo
from orthofuse.plot import plot_fusion, save_plot

ARM = [
    of.Estimate([[0, 10], [5, 70], [np.nan, np.nan]], ["a", "b"], [1, 2, -1], "upper"),
    of.Estimate([[40, 3], [11, 20]], ["b", "c"], name="lower"),
]


def draw_fusion(estimates, result, dims=None):
    return plot_fusion(estimates, result, dims, ax=Figure().add_subplot())


def test_modes_choice_and_box_are_drawn_in_the_requested_coordinates():
    ax = draw_fusion(ARM, of.fuse(ARM, "max"), ["c", "b"])
    modes, chosen = ax.collections
    assert_array_equal(modes.get_offsets(), [[3, 40], [20, 11]])
    assert_array_equal(chosen.get_offsets(), [[20, 11]])
    assert ax.patches[0].get_bbox().bounds == (20, 10, 0, 1)
    # The upper arm observes only b, so it is drawn as ticks along that axis.
    assert_array_equal(ax.lines[0].get_ydata(), [10, 70])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "b")
    assert [text.get_text() for text in ax.get_legend().texts][:2] == ["upper", "lower"]


def test_log_weights_set_the_marker_sizes_and_required_estimates_are_labelled():
    estimates = [of.Estimate([[0, 0], [1, 1]], log_weights=[9000 - np.log(4), 9000], required=True)]
    ax = draw_fusion(estimates, of.fuse(estimates, "max"))
    assert ax.collections[0].get_sizes() == pytest.approx([34, 60])
    assert ax.get_legend().texts[0].get_text() == "estimate 0 (required)"


def test_angles_are_drawn_next_to_x():
    angles = [of.Estimate([[359]]), of.Estimate([[3]])]
    ax = draw_fusion(angles, of.fuse(angles, "max", period=360))
    assert [points.get_offsets()[0, 0] for points in ax.collections] == [-1, -1, 3, 3]
    assert (ax.patches[0].get_x(), ax.patches[0].get_width()) == (-1, 4)


def test_names_are_not_parsed_as_mathtext(tmp_path):
    estimates = [
        of.Estimate([[0, 1]], [r"$\oops$", "y"], name=name) for name in ("_hidden", "$a^$")
    ]
    save_plot(tmp_path / "names.svg", estimates, of.fuse(estimates, "max"), title="$^$")
    assert "_hidden" in (tmp_path / "names.svg").read_text()


def test_no_agreement_is_drawn_too(tmp_path):
    estimates = [*ARM, of.Estimate(np.empty((0, 1)), ["a"])]
    save_plot(tmp_path / "none.svg", estimates, of.fuse(estimates, of.Quorum(3)))
    assert "no agreement" in (tmp_path / "none.svg").read_text()


@pytest.mark.parametrize(
    ("name", "dims", "message_pattern"),
    [("a.png", ["a", "z"], "'z'"), ("a.png", ["a", "a"], "different"), ("a.csv", None, "format")],
)
def test_invalid_arguments_raise_and_write_no_file(tmp_path, name, dims, message_pattern):
    with pytest.raises(ValueError, match=message_pattern):
        save_plot(tmp_path / name, ARM, of.fuse(ARM, "max"), dims)
    assert list(tmp_path.iterdir()) == []


def test_the_demo_shows_a_lower_error_for_mixture_than_for_median(tmp_path, capsys):
    demo.main([str(tmp_path / "new" / "demo.png")])
    rows = {row.split()[0]: row.split() for row in capsys.readouterr().out.splitlines() if row}
    assert float(rows["Mixture(2)"][5]) < 3 < float(rows["median"][5])
    assert (tmp_path / "new" / "demo.png").read_bytes().startswith(b"\x89PNG")
