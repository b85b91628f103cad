"""Rendered scenes with exact ground truth: textured boxes and limbs on a cluttered background."""

import cv2
import numpy as np

from orthofuse.tracking import ArticulatedTracker, Box, PartTracker
from orthofuse.tracking.geometry import to_points, to_xy


def create_texture(width, height, seed, grain=5):
    """Return BGR noise with features from `grain` to 9 times `grain` pixels wide."""
    rng = np.random.default_rng(seed)
    image = np.zeros((height, width, 3), np.float32) + rng.uniform(90, 165, 3)
    for size in (grain, 3 * grain, 9 * grain):
        shape = (height // size + 2, width // size + 2)
        noise = 25 * rng.normal(size=(*shape, 1)) + 10 * rng.normal(size=(*shape, 3))
        image += cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    return np.clip(image, 0, 255).astype(np.uint8)


def draw_sprite(frame, sprite, centre, transform=1):
    """Draw `sprite` at `centre`, rotated and scaled by the complex factor `transform`."""
    origin = centre - transform * complex(sprite.shape[1] - 1, sprite.shape[0] - 1) / 2
    matrix = to_xy([transform, 1j * transform, origin]).T.copy()
    layer = cv2.warpAffine(cv2.cvtColor(sprite, cv2.COLOR_BGR2BGRA), matrix, frame.shape[1::-1])
    transparency = cv2.cvtColor(255 - layer[..., 3], cv2.COLOR_GRAY2BGR)
    cv2.add(cv2.multiply(frame, transparency, scale=1 / 255), layer[..., :3], dst=frame)


def compute_iou(boxes, others):
    """Return the intersection over union of (..., 4) boxes (x, y, width, height), row by row."""
    boxes, others = np.asarray(boxes), np.asarray(others)
    low = np.maximum(boxes[..., :2], others[..., :2])
    high = np.minimum(boxes[..., :2] + boxes[..., 2:], others[..., :2] + others[..., 2:])
    intersection = np.maximum(high - low, 0).prod(axis=-1)
    areas = boxes[..., 2:].prod(axis=-1) + others[..., 2:].prod(axis=-1)
    return intersection / (areas - intersection)


class Background:
    """A static cluttered background, with sensor noise and an occluder."""

    def __init__(self, size=(320, 240), seed=0):
        self._image = create_texture(*size, seed, grain=7)
        self._occluder = create_texture(*size, seed + 500)
        self._rng = np.random.default_rng(seed)
        self._noise = self._rng.integers(0, 8, (2 * size[1], size[0], 3), dtype=np.uint8)

    def create_frame(self):
        return self._image.copy()

    def add_noise(self, frame):
        start = self._rng.integers(len(frame))
        return cv2.add(frame, self._noise[start : start + len(frame)])

    def draw_occluder(self, frame, left, right):
        """Cover the columns from `left` to `right` with a texture that moves with `right`."""
        columns = np.arange(max(round(left), 0), min(round(right), frame.shape[1]))
        frame[:, columns] = self._occluder[:, (columns - round(right)) % frame.shape[1]]


class RigidTarget:
    """A textured rectangle."""

    def __init__(self, size=(48, 60), seed=0):
        self._size = np.array(size)
        self._sprite = create_texture(*size, seed + 100)

    def draw_target(self, frame, centre, transform=1):
        """Draw the rectangle, and return its box without the rotation."""
        draw_sprite(frame, self._sprite, centre, transform)
        return Box.from_centre(to_xy(centre), self._size * abs(transform))


class ArticulatedTarget:
    """Textured limbs between joints."""

    def __init__(self, bones, length=40, seed=0):
        self._bones, self._length = np.array(bones), length
        size = round(1.15 * length), round(0.4 * length)
        self._sprites = [create_texture(*size, seed + 200 + limb) for limb in range(len(bones))]

    def draw_target(self, frame, joints):
        """Draw the limbs, and return `joints`."""
        for (start, end), sprite in zip(to_points(joints)[self._bones], self._sprites, strict=True):
            draw_sprite(frame, sprite, (start + end) / 2, (end - start) / self._length)
        return joints


class _TrackedScene:
    """A tracker that is initialised on a rendered target. `result` is its latest output."""

    def __init__(self, tracker, target, pose, seed):
        self.tracker, self._target, self._background = tracker, target, Background(seed=seed)
        frame = self._background.create_frame()
        self._truth = target.draw_target(frame, pose)
        tracker.init(self._background.add_noise(frame), self._truth)

    def track_frame(self, pose, *transform, occluder=None):
        """Track a new frame, without the target if `pose` is None; return ok and accuracy."""
        frame = self._background.create_frame()
        if pose is not None:
            self._truth = self._target.draw_target(frame, pose, *transform)
        if occluder:
            self._background.draw_occluder(frame, *occluder)
        ok, self.result = self.tracker.update(self._background.add_noise(frame))
        return ok, self._measure_accuracy()


class BoxScene(_TrackedScene):
    """A pose is the centre, and accuracy is intersection over union."""

    def __init__(self, centre, seed=0, size=(48, 60), preset=None):
        super().__init__(PartTracker(preset), RigidTarget(size, seed), centre, seed)

    def list_visible_parts(self):
        parts = zip(self.tracker.candidates, self.tracker.visible, strict=True)
        return {estimate.name for estimate, is_visible in parts if is_visible}

    def _measure_accuracy(self):
        return compute_iou(self.result, self._truth)


class SkeletonScene(_TrackedScene):
    """A pose is the joints, and accuracy is each joint's error in pixels."""

    def __init__(self, bones, joints, seed=0, preset=None):
        target = ArticulatedTarget(bones, seed=seed)
        super().__init__(ArticulatedTracker(bones, preset), target, joints, seed)

    def _measure_accuracy(self):
        return np.linalg.norm(self.result - self._truth, axis=1)


def create_chain(bone_count):
    return [(joint, joint + 1) for joint in range(bone_count)]


def compute_chain_pose(bone_count, time, root=50 + 120j, length=40):
    """Return the joints of a chain whose joint angles oscillate, at frame `time`."""
    joint = np.arange(bone_count)
    angles = np.cumsum(0.45 * np.sin(time * (0.09 + 0.015 * joint) + 2 * joint))
    start = root + 12 * np.sin(time * 0.08) + 10j * np.sin(time * 0.11)
    return to_xy(start + np.concatenate([[0], np.cumsum(length * np.exp(1j * angles))]))


def measure_chain_error(bone_count, preset, frame_count):
    """Track a rendered chain, and return the mean joint error in pixels."""
    poses = [compute_chain_pose(bone_count, time) for time in range(frame_count + 1)]
    scene = SkeletonScene(create_chain(bone_count), poses[0], preset=preset)
    return float(np.mean([scene.track_frame(pose)[1] for pose in poses[1:]]))
