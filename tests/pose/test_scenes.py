"""Scenes that differ from what the caller stated, or from most of the recording."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthofuse.pose import fuse_poses
from tests.support.quadruped import (
    BONES,
    LEFT_ELBOW,
    LEFT_PAW,
    NECK,
    NOSE,
    RIGHT_ELBOW,
    RIGHT_PAW,
    get_tracks,
    set_missing,
    simulate_walk,
    stack_detections,
)

pytestmark = pytest.mark.filterwarnings("error")
FRAMES = 200
TIME = np.arange(FRAMES)


def fuse_layers(*layers, **options):
    return get_tracks(fuse_poses(stack_detections(*layers), BONES, **options))


def sample_clutter(expected, top_score, count=6):
    rng = np.random.default_rng(0)
    scatter = rng.normal(0, 90, (count, *expected.shape, 2)) @ [1, 1j]
    scores = rng.uniform(0.01, top_score, scatter.shape)
    return zip(expected[:, [NECK]] + scatter, scores, strict=True)


@pytest.mark.parametrize("continuity", [True, False])
@pytest.mark.parametrize("absent_frames", [slice(20, None), slice(60, 140)])
def test_clutter_gives_no_pose_while_the_animal_is_absent(absent_frames, continuity):
    expected = simulate_walk(FRAMES)
    visible = set_missing(expected, absent_frames)
    assert_array_equal(
        fuse_layers((visible, 0.9), *sample_clutter(expected, 0.3), continuity=continuity)[0],
        visible,
    )


@pytest.mark.parametrize("top_score", [0.08, 0.3])
def test_a_surplus_track_stays_empty(top_score):
    expected = simulate_walk(FRAMES)
    actual = fuse_layers((expected, 0.9), *sample_clutter(expected, top_score), animals=2)
    assert_array_equal(actual[0], expected)
    assert np.isnan(actual[1]).all()


@pytest.mark.parametrize("speed", [2, 15])
def test_an_animal_with_temporarily_low_scores_is_kept(speed):
    expected = simulate_walk(FRAMES, speed=speed, heading=TIME / 15)
    scores = np.where(abs(TIME - 100) < 30, 0.15, 0.95)[:, None]
    assert_array_equal(
        fuse_layers((expected, scores), *sample_clutter(expected, 0.08))[0], expected
    )


@pytest.mark.parametrize("animal_count", [1, 2])
def test_a_subset_of_the_animals_is_tracked_throughout(animal_count):
    animals = [simulate_walk(FRAMES, start=130j * n, seed=n) for n in range(5)]
    rng = np.random.default_rng(0)
    for track in fuse_layers(
        *((positions, rng.uniform(0.6, 1, positions.shape)) for positions in animals),
        animals=animal_count,
    ):
        assert any((track == positions).all() for positions in animals)


def test_animals_of_different_scales_are_complete():
    large, small = simulate_walk(FRAMES), simulate_walk(FRAMES, start=200j, size=0.35, seed=1)
    actual = fuse_layers((large, 0.9), (small, 0.8), animals=2)
    assert_array_equal(actual[np.argsort(np.nanmean(actual.imag, (1, 2)))], [large, small])


def test_unusual_poses_that_are_reached_gradually_are_kept():
    bump = np.exp(-(((TIME - 100) / 6) ** 2))
    rearing, stretching = simulate_walk(FRAMES, speed=0, size=1 - 0.6 * bump), simulate_walk(FRAMES)
    stretching[:, NOSE] += 40 * bump
    for expected in (rearing, stretching):
        assert_array_equal(fuse_layers((expected, 0.95))[0], expected)


def test_a_peaks_neighbouring_cells_are_neither_chosen_nor_another_animal():
    expected = simulate_walk(FRAMES)
    cells = [complex(x, y) for x in range(-2, 3) for y in range(-1, 2)]
    actual = fuse_layers(
        *(
            (expected + 8 * positions, 0.9 * np.exp(-(abs(positions) ** 2) / 2))
            for positions in cells
        ),
        animals=2,
    )
    assert_array_equal(actual[0], expected)
    assert np.isnan(actual[1]).all()


def test_overlapping_limbs_do_not_take_another_animals_peaks():
    animals = np.array([simulate_walk(FRAMES), simulate_walk(FRAMES, start=200, seed=1)])
    # The tips trail so far that the leader's are a bone's length from the follower too.
    animals[..., LEFT_PAW] = animals[..., NECK] - 100 + 5j
    animals[..., RIGHT_PAW] = animals[..., LEFT_PAW] + 1
    bones = [*BONES[:5], ("neck", "left_paw"), ("neck", "right_paw")]
    actual = get_tracks(
        fuse_poses(stack_detections((animals[0], 0.9), (animals[1], 0.7)), bones, animals=2)
    )
    assert_array_equal(actual, animals)


def test_limbs_that_usually_overlap_may_separate_abruptly():
    expected = simulate_walk(FRAMES)
    folded = abs(TIME - 100) > 20
    expected[folded, RIGHT_ELBOW::2] = expected[folded, LEFT_ELBOW::2] + 1
    assert_array_equal(fuse_layers((expected, 0.9))[0], expected)


def test_adjacent_animals_are_not_merged_as_heatmap_cells():
    animals = [simulate_walk(FRAMES), simulate_walk(FRAMES, start=9j, seed=1)]
    assert np.isfinite(fuse_layers((animals[0], 0.95), (animals[1], 0.9), animals=2)).all()


def test_two_weak_joints_of_an_animal_half_out_of_view_are_kept():
    visible = set_missing(simulate_walk(FRAMES), slice(100, None), slice(2, None))
    assert_array_equal(fuse_layers((visible, np.where(TIME < 100, 0.9, 0.3)[:, None]))[0], visible)
