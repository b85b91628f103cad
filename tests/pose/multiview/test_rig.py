import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from orthofuse.models import Camera
from orthofuse.pose import RigWarning, triangulate_poses
from tests.support.multiview_scenes import BONES, create_cameras, create_poses, create_scene

pytestmark = pytest.mark.filterwarnings("error")


def rotate_camera(camera, degrees):
    rotation = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return Camera(
        camera.matrix,
        rotation @ camera.rotation_matrix,
        rotation @ camera.translation,
        name=camera.name,
    )


def solve_with_warnings(detections, cameras):
    with pytest.warns(RigWarning) as records:
        poses = triangulate_poses(detections, cameras, BONES)
    return poses, [str(record.message) for record in records]


@pytest.mark.parametrize("order", [[1, 0], [1, 2, 0], [0, 3, 2, 1], [0, 1, 6, 3, 4, 5, 2]])
def test_swapped_files_are_named_and_corrected(order):
    scene = create_scene(create_poses(50, 2), create_cameras(len(order)))
    detections = scene.create_detections("instances")
    poses, messages = solve_with_warnings([detections[index] for index in order], scene.cameras)
    assert [report.name for report in poses.cameras] == [f"cam{index}" for index in order]
    assert [message.partition(" and not")[0] for message in messages] == [
        f"detections[{index}] is swapped: it fits camera 'cam{camera}'"
        for index, camera in enumerate(order)
        if index != camera
    ]
    assert scene.measure_errors(poses.xyz).max() < 0.1


@pytest.mark.parametrize("delays", [[0, 2], [0, 1, 0], [-4, 0, 0], [0, 0, 25], [0, 3, 0, -7, 0]])
def test_late_cameras_are_named_and_shifted(delays):
    scene = create_scene(create_poses(160, 1), create_cameras(len(delays)))
    for camera, delay in enumerate(delays):
        scene.xy[camera] = np.roll(scene.xy[camera], delay, 0)
    scene.xyz, scene.xy, scene.scores = (
        scene.xyz[30:130],
        scene.xy[:, 30:130],
        scene.scores[:, 30:130],
    )
    poses, messages = solve_with_warnings(scene.create_detections(), scene.cameras)
    assert [report.delay for report in poses.cameras] == delays
    late = [(index, delay) for index, delay in enumerate(delays) if delay]
    for message, (index, delay) in zip(messages, late, strict=True):
        assert message.startswith(
            f"camera 'cam{index}' (detections[{index}]) is {abs(delay)} frame"
        )
        assert ("late" if delay > 0 else "early") in message
    assert scene.measure_errors(poses.xyz)[:-2].max() < 0.05


@pytest.mark.parametrize(
    ("camera_count", "degrees"), [(3, [3, 0, 0]), (4, [0, 3, 0]), (5, [0, 0, 20])]
)
def test_miscalibrated_camera_is_named_and_excluded(camera_count, degrees):
    scene = create_scene(create_poses(50, 2), create_cameras(camera_count))
    cameras = [scene.cameras[0], rotate_camera(scene.cameras[1], degrees), *scene.cameras[2:]]
    poses, (message,) = solve_with_warnings(scene.create_detections("instances"), cameras)
    assert message.startswith("camera 'cam1' (detections[1]) is miscalibrated")
    assert [report.is_used for report in poses.cameras] == [i != 1 for i in range(camera_count)]
    assert (poses.choice[..., 1] == -1).all()
    assert scene.measure_errors(poses.xyz).max() < 0.1


def test_copy_of_another_cameras_calibration_is_named():
    scene = create_scene(create_poses(50, 1), create_cameras(4))
    last = scene.cameras[3]
    scene.cameras[2] = Camera(last.matrix, last.rotation, last.translation, name="copy")
    poses, (message,) = solve_with_warnings(scene.create_detections(), scene.cameras)
    assert message.startswith("camera 'copy' (detections[2]) is miscalibrated")
    assert scene.measure_errors(poses.xyz).max() < 0.05


def test_slightly_miscalibrated_camera_gets_less_weight():
    scene = create_scene(create_poses(50, 1), create_cameras(4), noise=0.5)
    scene.cameras[1] = rotate_camera(scene.cameras[1], [0.3, 0, 0])
    poses, (message,) = solve_with_warnings(scene.create_detections(), scene.cameras)
    assert message.endswith("It gets less weight")
    assert poses.cameras[1].noise > 2 * poses.cameras[0].noise
    assert scene.measure_errors(poses.xyz).mean() < 0.01


def test_two_cameras_that_disagree_are_reported():
    scene = create_scene(create_poses(50, 1), create_cameras(2))
    scene.cameras[1] = rotate_camera(scene.cameras[1], [4, 0, 0])
    _, (message,) = solve_with_warnings(scene.create_detections(), scene.cameras)
    assert message.startswith("no two of detections[0], detections[1] agree")


def test_check_rig_false_takes_the_rig_as_given():
    scene = create_scene(create_poses(50, 1), create_cameras(4))
    scene.xy[1] = np.roll(scene.xy[1], 2, 0)
    poses = triangulate_poses(scene.create_detections(), scene.cameras, check_rig=False)
    assert [(report.delay, report.problems) for report in poses.cameras] == [(0, ())] * 4


@pytest.mark.parametrize("seed", range(12))
def test_sound_rig_gets_no_warning(seed):
    rng = np.random.default_rng(seed)
    xyz = create_poses(60, rng.integers(1, 4))
    xyz = xyz if seed % 3 else xyz[[0] * 60]
    scene = create_scene(
        xyz,
        create_cameras(rng.integers(2, 6)),
        noise=rng.uniform(0.3, 4),
        dropout=rng.uniform(0, 0.3),
        false_peak_count=seed % 2,
        seed=seed,
    )
    poses = triangulate_poses(scene.create_detections(), scene.cameras)
    assert all(report.is_used and not report.problems for report in poses.cameras)


@pytest.mark.parametrize("seed", range(8))
def test_drifting_errors_are_not_a_delay(seed):
    scene = create_scene(create_poses(1, 1)[[0] * 60], create_cameras(2), noise=0.1)
    rng = np.random.default_rng(seed)
    scene.xy += rng.normal(0, 0.2, (2, 60, 1, 1, 2)).cumsum(1)
    poses = triangulate_poses(scene.create_detections(), scene.cameras)
    assert [report.delay for report in poses.cameras] == [0, 0]


@pytest.mark.parametrize("seed", range(24))
def test_single_frame_of_a_sound_rig_gets_no_warning(seed):
    scene = create_scene(create_poses(1, 1), create_cameras(3), noise=4, seed=seed)
    scene.hide(range(3), slice(None), slice(8, None))
    poses = triangulate_poses(scene.create_detections(), scene.cameras)
    assert all(report.is_used for report in poses.cameras)


def test_single_frame_reveals_a_gross_miscalibration():
    scene = create_scene(create_poses(1, 1), create_cameras(4))
    scene.cameras[1] = rotate_camera(scene.cameras[1], [4, 0, 0])
    _, (message,) = solve_with_warnings(scene.create_detections(), scene.cameras)
    assert message.startswith("camera 'cam1' (detections[1]) is miscalibrated")


def test_two_cameras_are_not_exchanged_on_a_single_frame():
    scene = create_scene(create_poses(1, 1), create_cameras(2))
    poses, (message,) = solve_with_warnings(scene.create_detections()[::-1], scene.cameras)
    assert message.startswith("no two of detections[0], detections[1] agree")
    assert [report.name for report in poses.cameras] == ["cam0", "cam1"]
