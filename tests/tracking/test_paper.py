"""The paper's trackers and its RANSAC baseline."""

import numpy as np
import pytest

import orthofuse as of
from orthofuse.tracking import PaperPreset, Ransac
from tests.support.tracking_scenes import (
    BoxScene,
    SkeletonScene,
    compute_chain_pose,
    create_chain,
    measure_chain_error,
)


def test_a_box_is_tracked_with_a_third_occluded():
    scene = BoxScene(100 + 120j, preset="paper")
    for t in range(1, 20):
        ok, iou = scene.track_frame(100 + 120j + 1j * t, occluder=(0, 88))
        assert ok
        assert iou > 0.7
    assert len(scene.tracker.candidates) == 8
    assert "left" not in scene.list_visible_parts()
    assert not scene.tracker.update(np.zeros((240, 320, 3), np.uint8))[0]


def test_a_chain_is_tracked():
    scene = SkeletonScene(create_chain(3), compute_chain_pose(3, 0), preset="paper")
    oks, errors = zip(
        *(scene.track_frame(compute_chain_pose(3, t)) for t in range(1, 25)), strict=True
    )
    assert all(oks)
    assert np.mean(errors) < 8
    assert not scene.tracker.update(np.zeros((240, 320, 3), np.uint8))[0]


def test_ransac_finds_the_agreeing_modes_of_a_small_problem():
    upper = of.Estimate([[0, 9], [1, 5], [2, 30]], dims=[0, 1])
    lower = of.Estimate([[np.nan, np.nan], [7, 20], [8, 5.5]], dims=[3, 1])
    result = Ransac(200)([upper, lower], "max")
    np.testing.assert_array_equal(result.x, [1, 5.25, np.nan, 8])
    assert result.choice.tolist() == [1, 2]


def test_ransac_median_excludes_the_farther_half_and_empty_estimates():
    estimates = [of.Estimate([[x]]) for x in (0, 10, 11, 30)] + [of.Estimate(np.empty((0, 1)))]
    result = Ransac(10)(estimates, "median")
    assert result.x.tolist() == [10.5]
    assert result.inliers.tolist() == [False, True, True, False, False]


def test_ransac_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="'max' or 'median'"):
        Ransac()([of.Estimate([[0]])], "mean")
    with pytest.raises(ValueError, match="at least 1"):
        Ransac(0)


def test_ransac_radius_is_never_below_the_exact_radius():
    radii = []

    def record_radii(estimates, objective):
        result = Ransac(500)(estimates, objective)
        chosen = [
            of.Estimate(estimate.modes[[row]], estimate.dims)
            for estimate, row in zip(estimates, result.choice, strict=True)
        ]
        radii.append([of.fuse(problem, objective).radius for problem in (estimates, chosen)])
        return result

    preset = PaperPreset(threshold=np.inf, max_modes=20, fuse=record_radii)
    error = measure_chain_error(4, preset, frame_count=8)
    exact, sampled = np.transpose(radii)
    assert error < 8
    assert (exact <= sampled).all()
    assert exact.mean() < sampled.mean()
