"""ArticulatedTracker's defaults, on rendered scenes."""

import numpy as np
import pytest

import orthofuse as of
from orthofuse.tracking import ArticulatedTracker
from orthofuse.tracking.geometry import to_points, to_xy
from tests.support.tracking_scenes import (
    ArticulatedTarget,
    Background,
    RigidTarget,
    SkeletonScene,
    compute_chain_pose,
    create_chain,
)


def compute_star_pose(t):
    angles = 2.1 * np.arange(3) + 0.04 * t + 0.3 * np.sin(0.15 * t + np.arange(3))
    return to_xy(140 + 120j + t + np.array([0, *40 * np.exp(1j * angles)]))


def compute_rhombus_pose(t):
    a, b = 40 * np.exp(0.02j * t), 40j * np.exp(0.02j * t + 0.4j * np.sin(0.12 * t))
    return to_xy(120 + 90j + t + np.array([0, a, a + b, b]))


def compute_two_chain_pose(t):
    return np.vstack(
        [compute_chain_pose(2, t, 40 + 60j), compute_chain_pose(2, 50 - t, 170 + 170j)]
    )


SKELETONS = {
    "one bone": (create_chain(1), lambda t: compute_chain_pose(1, t)),
    "chain": (create_chain(5), lambda t: compute_chain_pose(5, t)),
    "tree": ([(0, 1), (2, 0), (0, 3)], compute_star_pose),
    "cycle": ([(0, 1), (1, 2), (2, 3), (3, 0)], compute_rhombus_pose),
    "two components": ([(0, 1), (1, 2), (3, 4), (4, 5)], compute_two_chain_pose),
}


@pytest.mark.parametrize("topology", SKELETONS)
def test_tracks_every_skeleton_topology(topology):
    bones, compute_pose = SKELETONS[topology]
    scene = SkeletonScene(bones, compute_pose(0))
    oks, errors = zip(*(scene.track_frame(compute_pose(t)) for t in range(1, 45)), strict=True)
    assert all(oks)
    assert np.mean(errors) < 4
    assert np.mean(np.array(errors) < 0.2 * 40) > 0.85


def test_tracks_scale():
    scene = SkeletonScene(create_chain(3), compute_chain_pose(3, 0))
    for t in range(1, 45):
        ok, errors = scene.track_frame(compute_chain_pose(3, t, length=40 * 1.012**t))
    assert ok
    assert errors.max() < 6


@pytest.mark.parametrize("seed", range(3))
def test_reports_an_occluded_limb_and_resumes_it(seed):
    scene = SkeletonScene(create_chain(4), compute_chain_pose(4, 0), seed)
    for t in range(1, 40):
        joints = compute_chain_pose(4, t / 3)
        ok, errors = scene.track_frame(joints, occluder=(joints[3, 0], 320) if t > 5 else None)
        assert ok
        assert errors[:3].max() < 6
    assert scene.tracker.visible.tolist() == [True, True, True, False]
    assert scene.tracker.visible_joints.tolist() == [True, True, True, True, False]
    for t in range(40, 55):
        ok, errors = scene.track_frame(compute_chain_pose(4, t / 3))
    assert scene.tracker.visible.all()
    assert errors.max() < 6


@pytest.mark.parametrize("seed", range(3))
def test_resumes_after_a_full_occlusion(seed):
    scene = SkeletonScene(create_chain(3), compute_chain_pose(3, 0), seed)
    results = [
        scene.track_frame(compute_chain_pose(3, t / 4), occluder=(8 * t - 260, 8 * t))
        for t in range(1, 70)
    ]
    assert not any(ok for ok, _ in results[25:36])
    assert all(ok and errors.max() < 8 for ok, errors in results[-5:])


@pytest.mark.parametrize("seed", range(3))
def test_redetects_a_body_that_returns_elsewhere_in_another_pose(seed):
    scene = SkeletonScene(create_chain(3), compute_chain_pose(3, 0), seed)
    for t in range(1, 10):
        scene.track_frame(compute_chain_pose(3, t))
    last_known = scene.result
    for _ in range(10):
        assert not scene.track_frame(None)[0]
        assert not scene.tracker.visible.any()
        np.testing.assert_array_equal(scene.result, last_known)
    for t in range(20, 40):
        ok, errors = scene.track_frame(compute_chain_pose(3, t, root=160 + 150j))
    assert ok
    assert errors.max() < 6


def test_tracks_an_isolated_joint_and_ignores_a_nan_joint():
    background, body, marker = (
        Background(),
        ArticulatedTarget(create_chain(2)),
        RigidTarget((24, 24)),
    )
    tracker = ArticulatedTracker([(1, 2), (2, 3), (3, 4)])
    for t in range(15):
        frame, isolated_joint = background.create_frame(), 220 + 60j + 2j * t
        marker.draw_target(frame, isolated_joint)
        truth = np.vstack(
            [
                to_xy(isolated_joint),
                body.draw_target(frame, compute_chain_pose(2, t)),
                [np.nan, np.nan],
            ]
        )
        if t == 0:
            tracker.init(background.add_noise(frame), truth)
        ok, joints = tracker.update(background.add_noise(frame))
    assert ok
    np.testing.assert_allclose(joints, truth, atol=4)
    assert tracker.visible.tolist() == [True, True, False]


def test_tracks_a_mesh_with_many_cycles():
    index = np.arange(25).reshape(5, 5)
    bones = [
        (a, b)
        for grid in (index, index.T)
        for a, b in zip(grid[:-1].flat, grid[1:].flat, strict=True)
    ]
    joints = 60.0 + 25 * np.column_stack(np.divmod(index.ravel(), 5))
    frame, tracker = Background().create_frame(), ArticulatedTracker(bones)
    tracker.init(frame, joints)
    for t in range(1, 5):
        ok, result = tracker.update(np.roll(frame, 3 * t, axis=1))
    assert ok
    np.testing.assert_allclose(result, np.add(joints, [12, 0]), atol=2)


def test_candidates_are_limb_placements_in_frame_pixels():
    scene = SkeletonScene(create_chain(3), compute_chain_pose(3, 0))
    scene.track_frame(compute_chain_pose(3, 1))
    candidates = scene.tracker.candidates
    assert [estimate.dims for estimate in candidates] == [(0, 1, 2, 3), (2, 3, 4, 5), (4, 5, 6, 7)]
    fused = of.fuse(candidates, of.Consensus(0)).x.reshape(-1, 2)
    assert np.abs(to_points(fused - compute_chain_pose(3, 1))).max() < 5
