"""PartTracker's defaults, on rendered scenes."""

import cmath

import cv2
import numpy as np
import pytest

import orthofuse as of
from orthofuse.tracking import Box, PartTracker
from orthofuse.tracking.box.layout import PART_DIRECTIONS
from tests.support.tracking_scenes import (
    Background,
    BoxScene,
    RigidTarget,
    create_texture,
    draw_sprite,
)

START = 100 + 120j


@pytest.mark.parametrize("seed", range(3))
def test_tracks_a_moving_target_closely(seed):
    scene = BoxScene(START, seed)
    for t in range(1, 40):
        ok, iou = scene.track_frame(START + 4 * t + 40j * np.sin(t / 6))
        assert ok
        assert iou > 0.85


@pytest.mark.parametrize("rate", [1.015, 0.988])
def test_tracks_scale(rate):
    scene = BoxScene(START)
    for t in range(1, 50):
        scene.track_frame(START + t, rate**t)
    assert scene.result.width == pytest.approx(48 * rate**49, rel=0.08)


@pytest.mark.parametrize("rates", [(1.008, 1), (1, 1.008), (0.993, 1.004)])
def test_estimates_width_and_height_separately(rates):
    background, tracker, sprite = Background(), PartTracker(), create_texture(48, 60, seed=100)
    for t in range(50):
        frame, size = background.create_frame(), np.multiply((48, 60), np.power(rates, t))
        draw_sprite(frame, cv2.resize(sprite, size.round().astype(int).tolist()), START + t)
        if t == 0:
            tracker.init(background.add_noise(frame), (76.5, 90.5, 48, 60))
        ok, box = tracker.update(background.add_noise(frame))
    assert ok
    assert box[2:] == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_follows_a_small_target_out_of_a_box_that_is_mostly_static_background(seed):
    background, target, tracker = Background(seed=seed), RigidTarget((26, 50), seed), PartTracker()
    for t in range(40):
        frame = background.create_frame()
        box = target.draw_target(frame, START + 3 * t)
        if t == 0:
            tracker.init(background.add_noise(frame), Box.from_centre(box.centre, (46, 60)))
        ok, result = tracker.update(background.add_noise(frame))
    assert ok
    assert result.centre == pytest.approx(box.centre, abs=6)


def test_tracks_jumps_of_most_of_the_target_size():
    scene = BoxScene(START)
    for t in range(1, 20):
        ok, iou = scene.track_frame(START + 60 + 22 * np.exp(2.5j * t) - 60 * (t < 3) / t)
        assert ok
        assert iou > 0.8


def test_confidence_falls_with_occlusion():
    scene, confidences = BoxScene(START), []
    for occluder_edge in (0, 100, 200):
        scene.track_frame(START, occluder=(0, occluder_edge))
        confidences.append(scene.tracker.confidence)
    assert 1 >= confidences[0] > 0.9 > confidences[1] > 0.3 > confidences[2] >= 0


def test_tracks_a_rotation_by_90_degrees():
    scene = BoxScene(START, size=(40, 80))
    for t in range(1, 40):
        assert scene.track_frame(START, cmath.rect(1, min(t, 30) * np.pi / 60))[0]
    assert scene.result[2:] == pytest.approx((80, 40), rel=0.1)
    assert scene.result.centre == pytest.approx((100, 120), abs=2)


def test_reports_occluded_parts_and_does_not_learn_the_occluder():
    scene = BoxScene(START)
    for t in range(120):
        ok, iou = scene.track_frame(START, occluder=(0, min(60 + 3 * t, 100)))
        assert ok
        assert iou > 0.8
    assert scene.list_visible_parts() >= {"top right", "right", "bottom right"}
    assert not scene.list_visible_parts() & {"top left", "left", "bottom left"}
    scene.track_frame(START)
    assert scene.tracker.visible.all()


@pytest.mark.parametrize("seed", range(3))
def test_resumes_after_a_full_occlusion(seed):
    scene = BoxScene(START, seed)
    results = [scene.track_frame(START, occluder=(3 * t - 50, 3 * t + 60)) for t in range(62)]
    assert not any(ok for ok, _ in results[24:40])
    assert all(ok and iou > 0.8 for ok, iou in results[55:])


@pytest.mark.parametrize("transform", [1, 1.35, 0.72, cmath.rect(1, 0.45)])
def test_redetects_a_target_that_returns_elsewhere(transform):
    scene = BoxScene(START)
    for _ in range(15):
        scene.track_frame(START)
    last_known = scene.result
    for _ in range(10):
        assert not scene.track_frame(None)[0]
        assert scene.result == last_known
        assert not scene.tracker.visible.any()
    for _ in range(45):
        ok, iou = scene.track_frame(240 + 80j, transform)
    assert ok
    assert iou > 0.75


@pytest.mark.parametrize("seed", range(3))
def test_redetects_a_target_that_leaves_the_frame_and_returns(seed):
    scene = BoxScene(START, seed)
    path = [*(START - 6 * np.arange(30)), *(350 + 90j - 6 * np.arange(25))]
    results = [scene.track_frame(centre) for centre in path]
    assert not any(ok for ok, _ in results[23:31])
    assert all(ok and iou > 0.75 for ok, iou in results[-5:])


def test_ignores_an_identical_distractor():
    background, target, tracker = Background(), RigidTarget(), PartTracker()
    for t in range(45):
        frame, is_present = background.create_frame(), not 10 <= t < 40
        target.draw_target(frame, 230 + 100j)
        if is_present:
            box = target.draw_target(frame, START)
        if t == 0:
            tracker.init(background.add_noise(frame), box)
        ok, result = tracker.update(background.add_noise(frame))
        assert ok == is_present
        assert result.centre == pytest.approx(box.centre, abs=2)


@pytest.mark.parametrize("seed", range(4))
def test_tracks_a_textureless_target_on_a_static_background(seed):
    background, tracker = Background(seed=seed), PartTracker()
    for t in range(30):
        frame = background.create_frame()
        draw_sprite(frame, np.full((60, 48, 3), (40, 40, 200), np.uint8), START + t)
        if t == 0:
            tracker.init(background.add_noise(frame), (76.5, 90.5, 48, 60))
        ok, box = tracker.update(background.add_noise(frame))
    assert ok
    assert box.centre == pytest.approx((129, 120), abs=5)


@pytest.mark.parametrize("size", [(5, 5), (100, 3), (4, 90), (200, 170)])
def test_tracks_tiny_thin_and_large_targets_that_move_with_the_scene(size):
    frame, tracker = Background().create_frame(), PartTracker()
    box = RigidTarget(size).draw_target(frame, 150 + 120j)
    tracker.init(frame, box)
    for t in range(1, 12):
        ok, result = tracker.update(np.roll(frame, (t, 2 * t), axis=(0, 1)))
    assert ok
    assert result.centre == pytest.approx((172, 131), abs=1)
    assert result[2:] == pytest.approx(size, rel=0.1, abs=1)


def test_learns_the_half_of_a_target_that_starts_outside_the_frame():
    scene = BoxScene(2 + 120j)
    for t in range(1, 40):
        ok, iou = scene.track_frame(2 + 120j + 3 * t)
    assert ok
    assert iou > 0.75
    assert scene.tracker.visible.all()


def test_candidates_are_box_centres_in_frame_pixels():
    scene = BoxScene(START)
    scene.track_frame(START + 5 - 3j)
    candidates = scene.tracker.candidates
    assert [estimate.name for estimate in candidates] == [*PART_DIRECTIONS, "whole"]
    assert max(len(estimate.modes) for estimate in candidates) > 1
    assert of.fuse(candidates, "max").centroid == pytest.approx((105, 117), abs=1)
