import dataclasses

import numpy as np
import pytest

from orthofuse.pose import Detections, JointStatus, RigWarning, triangulate_poses
from tests.support.multiview_scenes import BONES, JOINTS, create_cameras, create_poses, create_scene

# No scene here has a fault in its rig unless the test expects the warning.
pytestmark = pytest.mark.filterwarnings("error")

HAND, NOSE = JOINTS.index("left_hand"), JOINTS.index("nose")
# Half of the shortest bone. One pixel is about 0.01.
GROSS_ERROR = 0.15


def create_default_scene(animal_count=1, camera_count=3, frame_count=80, **options):
    return create_scene(
        create_poses(frame_count, animal_count), create_cameras(camera_count), **options
    )


def solve_scene(scene, grouping=None, **options):
    return triangulate_poses(scene.create_detections(grouping), scene.cameras, BONES, **options)


@pytest.mark.parametrize(
    "lens",
    [
        {},
        {"distortions": [-0.3, 0.1, 0.002, -0.001]},
        {"distortions": [0.1, -0.05, 0, 0], "fisheye": True},
    ],
)
def test_exact_peaks_give_exact_positions(lens):
    scene = create_scene(create_poses(30, 2), create_cameras(3, **lens), noise=0)
    poses = solve_scene(scene, "instances")
    assert scene.measure_errors(poses.xyz).max() < 1e-5
    assert poses.errors.max() < 1e-3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("continuity", [True, False])
def test_animals_are_assembled_from_ungrouped_peaks_among_false_ones(seed, continuity):
    scene = create_default_scene(3, 4, noise=2, dropout=0.1, false_peak_count=2, seed=seed)
    poses = solve_scene(scene, continuity=continuity)
    if continuity:
        assert poses.xyz.shape[1] == 3
        errors = scene.measure_errors(poses.xyz)
    else:
        # One image with a false pose adds an animal, which must be missing from nearly all others.
        assert np.mean(poses.camera_counts[:, 3:].any((1, 2))) < 0.1
        distances = np.linalg.norm(scene.xyz[:, :, None] - poses.xyz[:, None], axis=-1)
        nearest = np.fmin(distances, 1).mean(-1).argmin(-1)
        errors = np.take_along_axis(distances, nearest[..., None, None], 2)
    assert np.mean(~(errors < GROSS_ERROR)) < (0.005 if continuity else 0.02)


def test_two_cameras_and_no_skeleton_suffice():
    scene = create_default_scene(2, 2)
    poses = triangulate_poses(scene.create_detections(), scene.cameras)
    assert np.mean(scene.measure_errors(poses.xyz) > GROSS_ERROR) < 0.005
    assert len(poses.bone_lengths) == len(JOINTS) - 1


def test_animals_of_different_sizes_keep_their_joints():
    scene = create_scene(create_poses(80, 2, sizes=[1.2, 0.6]), create_cameras(3))
    assert scene.measure_errors(solve_scene(scene).xyz).max() < GROSS_ERROR / 2


def test_result_does_not_depend_on_the_unit():
    results = []
    for unit in (1e-3, 1e3):
        xyz, cameras = unit * create_poses(60, 2), create_cameras(3, unit)
        results.append(solve_scene(create_scene(xyz, cameras, dropout=0.1, false_peak_count=1)))
    np.testing.assert_array_equal(results[0].choice, results[1].choice)
    np.testing.assert_allclose(results[0].xyz * 1e3, results[1].xyz / 1e3, atol=1e-4)


def test_result_does_not_depend_on_workers_and_progress_adds_up():
    scene = create_default_scene(2, frame_count=1100, dropout=0.2, false_peak_count=1)
    steps = []
    serial, parallel = (
        solve_scene(scene, workers=1),
        solve_scene(scene, workers=4, progress=steps.append),
    )
    for name in ("xyz", "covariance", "choice", "errors"):
        np.testing.assert_array_equal(getattr(serial, name), getattr(parallel, name))
    assert sum(steps) == 1100
    assert min(steps) >= 0
    assert np.mean(scene.measure_errors(serial.xyz) > GROSS_ERROR) < 0.005


def test_choice_errors_and_counts_describe_distinct_input_peaks():
    scene = create_default_scene(3, noise=2, dropout=0.2, false_peak_count=2)
    detections = scene.create_detections()
    poses = triangulate_poses(detections, scene.cameras, BONES, mirrored=[])
    np.testing.assert_array_equal(poses.camera_counts, (poses.choice >= 0).sum(-1))
    for index, camera in enumerate(scene.cameras):
        frame, _, joint = cells = np.nonzero(poses.choice[..., index] >= 0)
        slot = poses.choice[..., index][cells]
        assert len(set(zip(frame, joint, slot, strict=True))) == len(slot) > 2000
        offsets = camera.project(poses.xyz[cells]) - detections[index].xy[frame, joint, slot]
        np.testing.assert_allclose(poses.errors[..., index][cells], np.hypot(*offsets.T), rtol=1e-5)


@pytest.mark.parametrize("continuity", [True, False])
def test_joint_in_one_camera_is_placed_and_marked(continuity):
    scene = create_default_scene(frame_count=150)
    scene.hide([0, 1], slice(40, 70), HAND)
    poses = solve_scene(scene, continuity=continuity)
    assert (poses.status[40:70, 0, HAND] == JointStatus.SINGLE_VIEW).all()
    assert (poses.status == JointStatus.TRIANGULATED).sum() == poses.status.size - 30
    assert np.median(scene.measure_errors(poses.xyz)[40:70, 0, HAND]) < GROSS_ERROR / 2
    variances = np.trace(poses.covariance[:, 0, HAND], axis1=1, axis2=2)
    assert np.median(variances[40:70]) > 2 * np.median(variances[:30])


def test_only_gaps_up_to_max_gap_are_filled():
    scene = create_default_scene(2)
    scene.hide(range(3), slice(10, 14), HAND)
    scene.hide(range(3), slice(30, 45), HAND)
    scene.hide(range(3), slice(55, 63), animal=0)
    poses = solve_scene(scene)
    assert (poses.status[10:14, :, HAND] == JointStatus.INTERPOLATED).all()
    assert (poses.status[30:45, :, HAND] == JointStatus.MISSING).all()
    assert (poses.status[55:63] == JointStatus.INTERPOLATED).sum() == 8 * len(JOINTS)
    errors = scene.measure_errors(poses.xyz)
    assert errors[np.isfinite(errors)].max() < GROSS_ERROR
    assert not np.isnan(solve_scene(scene, max_gap=15).xyz).any()
    unfilled = solve_scene(scene, max_gap=0)
    np.testing.assert_array_equal(np.isnan(unfilled.xyz[..., 0]), unfilled.camera_counts == 0)


def test_smoothing_reduces_noise_and_standard_errors_match_it():
    scene = create_default_scene(frame_count=200, noise=2)
    mean_errors = []
    for smooth in (False, True):
        poses = solve_scene(scene, smooth=smooth)
        mean_errors.append(scene.measure_errors(poses.xyz).mean())
        assert 0.6 < np.std((poses.xyz - scene.xyz) / poses.standard_errors) < 1.2
    assert mean_errors[1] < 0.6 * mean_errors[0]


@pytest.mark.parametrize("camera_count", [2, 3])
@pytest.mark.parametrize("duration", [1, 3])
def test_sudden_movement_is_not_flattened(camera_count, duration):
    xyz = create_poses(80, 1)
    xyz[40 : 40 + duration, 0, NOSE, 2] += 0.4
    scene = create_scene(xyz, create_cameras(camera_count))
    assert scene.measure_errors(solve_scene(scene).xyz)[38:46, 0, NOSE].max() < 0.05


def test_limb_with_swapped_sides_in_one_camera_uses_the_mirrored_peaks():
    scene = create_default_scene()
    left, right = (
        [JOINTS.index(f"{side}_{part}") for part in ("knee", "foot")] for side in ("left", "right")
    )
    scene.xy[0, 20:40, left + right] = scene.xy[0, 20:40, right + left]
    poses = solve_scene(scene, "instances")
    assert scene.measure_errors(poses.xyz).max() < GROSS_ERROR / 2
    assert poses.is_mirrored[20:40, 0, left + right, 0].mean() > 0.9
    assert not poses.is_mirrored[..., 1:].any()


def test_identity_survives_a_long_absence():
    scene = create_default_scene(3, frame_count=120)
    scene.hide(range(3), slice(30, 70), animal=1)
    errors = scene.measure_errors(solve_scene(scene).xyz)
    assert np.isinf(errors[30:70, 1]).all()
    assert np.delete(errors, np.s_[30:70], 0).max() < GROSS_ERROR


def test_shuffled_frames_are_recognised_as_unrelated():
    xyz = np.random.default_rng(0).permutation(create_poses(400, 1))[:80]
    scene = create_scene(xyz, create_cameras(3))
    poses = solve_scene(scene)
    assert not poses.is_continuous
    assert scene.measure_errors(poses.xyz).max() < GROSS_ERROR / 2


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_continuity_is_detected_when_animals_stay_in_one_area(is_shuffled):
    xyz = create_poses(1, 2)[[0] * 60]
    offsets = np.linspace(0, 1, 60)
    offsets = np.random.default_rng(0).permutation(offsets) if is_shuffled else offsets
    xyz[..., 2] += offsets[:, None, None]
    assert solve_scene(create_scene(xyz, create_cameras(3))).is_continuous != is_shuffled


def test_motionless_animal_with_noisy_peaks_is_continuous():
    scene = create_scene(create_poses(1, 1)[[0] * 60], create_cameras(3), noise=5)
    assert solve_scene(scene).is_continuous


@pytest.mark.parametrize("continuity", [True, False])
def test_named_tracks_keep_their_names_and_order(continuity):
    scene = create_default_scene(3)
    detections = scene.create_detections("tracks", individuals=["c", "a", "b"])
    poses = triangulate_poses(detections, scene.cameras, BONES, continuity=continuity)
    assert poses.individuals == ["c", "a", "b"]
    assert np.abs(poses.xyz - scene.xyz).max() < GROSS_ERROR


def test_animals_limits_the_tracks_without_mixing_them():
    scene = create_default_scene(3)
    poses = solve_scene(scene, animals=1)
    assert np.linalg.norm(poses.xyz - scene.xyz, axis=-1).max((0, 2)).min() < GROSS_ERROR


def test_ensemble_members_are_averaged():
    scenes = [create_default_scene(noise=2, seed=seed) for seed in range(4)]
    members = zip(*(scene.create_detections() for scene in scenes), strict=True)
    detections = [Detections.from_ensemble(group) for group in members]
    poses = triangulate_poses(detections, scenes[0].cameras, BONES, smooth=False)
    single_error = scenes[0].measure_errors(solve_scene(scenes[0], smooth=False).xyz).mean()
    assert poses.xyz.shape[1] == 1
    assert scenes[0].measure_errors(poses.xyz).mean() < 0.6 * single_error


def test_unique_joint_is_stored_with_the_first_animal():
    xyz = create_poses(40, 2)
    xyz[:, :, NOSE] = [0, 0, 2]
    scene = create_scene(xyz, create_cameras(3))
    scene.hide(range(3), slice(None), NOSE, animal=1)
    poses = triangulate_poses(
        scene.create_detections("tracks", unique_joints=["nose"]), scene.cameras
    )
    assert np.abs(poses.xyz[:, 0] - xyz[:, 0]).max() < GROSS_ERROR
    assert (poses.status[:, 1, NOSE] == JointStatus.MISSING).all()


@pytest.mark.parametrize(("frame_count", "joint_count"), [(1, 12), (1, 1), (2, 2), (30, 1)])
def test_smallest_inputs_are_triangulated(frame_count, joint_count):
    scene = create_default_scene(frame_count=frame_count)
    arrays = zip(scene.xy[:, :, :joint_count], scene.scores[:, :, :joint_count], strict=True)
    poses = triangulate_poses([Detections(*a, JOINTS[:joint_count]) for a in arrays], scene.cameras)
    assert np.abs(poses.xyz - scene.xyz[:, :, :joint_count]).max() < 0.05


def test_frames_and_joints_are_matched_by_label():
    scene = create_default_scene()
    detections = scene.create_detections()
    xy, scores = scene.xy[2, 5:60, :0:-1], scene.scores[2, 5:60, :0:-1]
    detections[2] = Detections(xy, scores, JOINTS[:0:-1], np.arange(5, 60))
    with (
        pytest.warns(RigWarning, match="c.csv has frames 5 to 59, and the recording 0 to 79"),
        pytest.warns(RigWarning, match="c.csv lacks 'hips'"),
    ):
        poses = triangulate_poses(detections, scene.cameras, sources=["a.csv", "b.csv", "c.csv"])
    expected_counts = np.full((80, len(JOINTS)), 2)
    expected_counts[5:60, 1:] = 3
    np.testing.assert_array_equal(poses.camera_counts[:, 0], expected_counts)
    assert scene.measure_errors(poses.xyz).max() < GROSS_ERROR / 2


def test_images_are_matched_by_file_name():
    scene = create_default_scene(frame_count=20)
    orders = [np.random.default_rng(seed).permutation(20) for seed in range(3)]
    detections = [
        Detections(xy[order], scores[order], JOINTS, [f"cam{i}/img{n}.png" for n in order])
        for i, (xy, scores, order) in enumerate(zip(scene.xy, scene.scores, orders, strict=True))
    ]
    poses = triangulate_poses(detections, scene.cameras)
    assert poses.frames.tolist() == [f"img{n}.png" for n in orders[0]]
    assert np.abs(poses.xyz - scene.xyz[orders[0]]).max() < 0.05
    assert poses.to_xarray().image.values.tolist() == poses.frames.tolist()


@pytest.mark.parametrize("score", [np.nan, 0.01])
def test_camera_without_candidates_is_named_and_unused(score):
    scene = create_default_scene()
    scene.scores[0] = score
    message = r"detections\[0\] has no candidate with a score of at least min_score=0.05"
    with pytest.warns(RigWarning, match=message):
        poses = solve_scene(scene)
    assert [report.is_used for report in poses.cameras] == [False, True, True]
    assert scene.measure_errors(poses.xyz).max() < GROSS_ERROR / 2
    scene.scores[1] = score
    with pytest.raises(ValueError, match=message):
        solve_scene(scene)


def test_cameras_that_never_see_together_are_an_error():
    scene = create_default_scene(camera_count=2)
    scene.hide([0], slice(40))
    scene.hide([1], slice(40, None))
    with pytest.raises(ValueError, match="found no joint that two of"):
        solve_scene(scene)


def test_exception_in_progress_ends_the_call():
    def interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_scene(create_default_scene(3, frame_count=1000), progress=interrupt)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"joints": [name.upper() for name in JOINTS]}, r"detections\[2\] has no joint in common"),
        ({"frames": np.arange(100, 110)}, r"detections\[2\] has frames 100 to 109, and no other"),
        ({"frames": list("abcdefghij")}, r"detections\[2\] has image names where"),
    ],
)
def test_unmatched_labels_name_the_input(labels, message):
    scene = create_default_scene(frame_count=10)
    detections = scene.create_detections()
    detections[2] = Detections(scene.xy[2], scene.scores[2], **{"joints": JOINTS, **labels})
    with pytest.raises(ValueError, match=message):
        triangulate_poses(detections, scene.cameras)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"animals": 0}, "animals must be from 1"),
        ({"max_gap": -1}, "max_gap must be from 0"),
        ({"min_score": 2}, "min_score=2 excludes every candidate"),
        ({"workers": 0}, "workers"),
        ({"sources": ["a"]}, "sources must have 3 names"),
        ({"mirrored": [("nose", "ear")]}, "unknown joint 'ear'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        solve_scene(create_default_scene(frame_count=5), **options)


def test_invalid_cameras_are_rejected():
    scene = create_default_scene(frame_count=5)
    detections = scene.create_detections()
    with pytest.raises(ValueError, match="one item per camera, got 2 for 3"):
        triangulate_poses(detections[:2], scene.cameras)
    with pytest.raises(ValueError, match="from 2 to 32 items, got 1"):
        triangulate_poses(detections[:1], scene.cameras[:1])
    with pytest.raises(TypeError, match=r"must hold models\.Camera, got dict"):
        triangulate_poses(detections, list(map(dataclasses.asdict, scene.cameras)))
    with pytest.raises(ValueError, match="found no joint that two of"):
        triangulate_poses(detections[:2], [scene.cameras[0]] * 2)
