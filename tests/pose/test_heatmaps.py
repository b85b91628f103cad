import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from orthofuse.pose import from_heatmaps

pytestmark = pytest.mark.filterwarnings("error")


def render_gaussian(x, y, height=1.0):
    rows, columns = np.mgrid[:30, :40]
    return height * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 3)


def test_gaussian_peaks_are_exact_and_sorted_by_score():
    maps = np.dstack(
        [
            render_gaussian(8.3, 20.6, 0.5) + render_gaussian(30.75, 5.1, 0.9),
            render_gaussian(12.5, 9),
        ]
    )
    actual = from_heatmaps(maps, ["paw", "nose"], stride=8)
    assert_allclose(actual.xy[0, 0], np.array([[30.75, 5.1], [8.3, 20.6]]) * 8 + 4, atol=1e-3)
    assert_allclose(actual.xy[0, 1], [[104, 76], [np.nan, np.nan]], atol=1e-3)
    assert actual.scores[0, 0, 0] == np.float32(maps[5, 31, 0])


def test_lower_peaks_are_suppressed_only_within_the_radius():
    scores = np.zeros((9, 20, 1))
    scores[4, [3, 5, 10, 19], 0] = 0.9, 0.8, 0.7, 0.005

    def find_columns(**options):
        return from_heatmaps(scores, ["paw"], origin=0, **options).xy[0, 0, :, 0].tolist()

    assert find_columns() == [3, 10]
    assert find_columns(radius=1) == [3, 5, 10]
    assert find_columns(radius=1, max_peaks=2) == [3, 5]
    assert find_columns(min_score=0) == [3, 10, 19]


def test_a_saturated_plateau_is_one_peak_at_its_middle():
    scores = np.minimum(render_gaussian(10.5, 12, 30), 1)[..., None]
    assert_allclose(from_heatmaps(scores, ["paw"], origin=0).xy, [[[[10.5, 12]]]])


def test_offsets_are_x_then_y_for_each_joint():
    maps, offsets = np.dstack([render_gaussian(0, 0), render_gaussian(7, 3)]), np.zeros((30, 40, 4))
    offsets[0, 0], offsets[3, 7] = (1, 2, 9, 9), (9, 9, -3, 0.5)
    actual = from_heatmaps(maps, ["paw", "nose"], stride=8, offsets=offsets)
    assert_array_equal(actual.xy[0, :, 0], [[5, 6], [57, 28.5]])


@pytest.mark.parametrize("index", [..., None], ids=["one frame", "batch"])
def test_offsets_may_have_a_coordinate_axis(index):
    offsets = np.broadcast_to([1.5, -2], (30, 40, 1, 2))
    actual = from_heatmaps(
        render_gaussian(7, 3)[..., None][index], ["paw"], stride=8, offsets=offsets[index]
    )
    assert_array_equal(actual.xy, [[[[61.5, 26]]]])


def test_frames_stream_and_may_be_empty():
    frames = (render_gaussian(5 + frame, 5, frame % 2)[..., None] for frame in range(3))
    actual = from_heatmaps(frames, ["paw"], origin=0)
    assert_allclose(actual.xy[:, 0, 0, 0], [np.nan, 6, np.nan])


@pytest.mark.parametrize(
    ("maps", "options", "message"),
    [
        (np.zeros((2, 30, 40)), {}, r"frame 0: .*joints last, got \(2, 30, 40\)"),
        (np.full((1, 4, 4, 2), np.nan), {}, "frame 0: .*NaN"),
        (np.zeros((0, 4, 4, 2)), {}, "at least one frame"),
        (np.zeros((2, 4, 4, 2)), {"offsets": np.zeros((4, 4, 4))}, "frame 1: offsets must"),
        (np.zeros((4, 4, 2)), {"offsets": np.zeros((2, 4, 4, 4))}, "more frames"),
        (np.zeros((4, 4, 2)), {"stride": 0}, "stride"),
        (np.zeros((4, 4, 2)), {"radius": 0}, "radius"),
    ],
)
def test_invalid_input_raises(maps, options, message):
    with pytest.raises(ValueError, match=message):
        from_heatmaps(maps, ["paw", "nose"], **options)
