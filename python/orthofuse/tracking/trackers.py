"""The public box and skeleton trackers: they validate input and select an implementation."""

import reprlib
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from orthofuse._core import Estimate
from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.tracking.articulated.tracker import TemplateSkeletonTracker
from orthofuse.tracking.box.tracker import CorrelationBoxTracker
from orthofuse.tracking.geometry import is_inside, to_points, to_xy
from orthofuse.tracking.inputs import NOT_INITIALISED_MESSAGE, Box, FrameFormat, check_box
from orthofuse.tracking.paper.preset import PaperPreset
from orthofuse.tracking.paper.trackers import PaperBoxTracker, PaperSkeletonTracker

# Bounds the time of a frame, which is about 0.5 ms per bone.
MAX_BONES = 1000

type Preset = PaperPreset | Literal["paper"] | None
type _BoxTracker = CorrelationBoxTracker | PaperBoxTracker
type _SkeletonTracker = TemplateSkeletonTracker | PaperSkeletonTracker


class _Tracker[Implementation: _BoxTracker | _SkeletonTracker]:
    _frame_format: FrameFormat

    def __init__(self, preset: Preset = None) -> None:
        if preset == "paper":
            preset = PaperPreset()
        if not isinstance(preset, PaperPreset | None):
            raise ValueError(f"preset must be None, 'paper' or a PaperPreset, got {preset!r}")
        self._preset = preset
        self._implementation: Implementation | None = None

    @property
    def candidates(self) -> list[Estimate]:
        """The estimates that were fused in the latest frame, in frame pixels."""
        return list(self._get_implementation().candidates)

    @property
    def visible(self) -> Mask:
        """Which parts were visible in the latest frame. None are while the target is lost."""
        return self._get_implementation().visible.copy()

    def _get_implementation(self) -> Implementation:
        if self._implementation is None:
            raise RuntimeError(NOT_INITIALISED_MESSAGE)
        return self._implementation

    def _start_tracking(
        self,
        frame: ArrayLike,
        rectangles: Floats,
        default_type: Callable[..., Implementation],
        paper_type: Callable[..., Implementation],
        *target: object,
    ) -> None:
        """Create the implementation that the preset selects. An error keeps the previous one."""
        frame_format = FrameFormat(frame, rectangles)
        arguments = frame_format, frame_format.check_frame(frame), *target
        self._implementation = (
            paper_type(*arguments, self._preset) if self._preset else default_type(*arguments)
        )
        self._frame_format = frame_format

    def _track_frame(self, frame: ArrayLike) -> bool:
        return self._get_implementation().track_frame(self._frame_format.check_frame(frame))


class PartTracker(_Tracker[_BoxTracker]):
    """Track a box through occlusion, by fusing overlapping parts' estimates of its centre.

    By default each of eight parts, and the whole target, has a correlation filter and proposes
    its highest peaks, weighted by how well it separates target from background. `orthofuse.fuse`
    selects the peaks that agree. They give the position, width, height and rotation.

    Parameters
    ----------
    preset : "paper" or PaperPreset, optional
        Use the method of Xu, Yuan and Wu instead.

    Attributes
    ----------
    candidates : list of Estimate
        Each part's candidates for the box's centre, under the part's name.
    visible : (parts,) array of bool
        In the same order.

    Raises
    ------
    ValueError
        If `preset` has any other value.
    """

    def init(self, frame: ArrayLike, box: ArrayLike) -> None:
        """Start tracking a new target, and discard any previous state.

        Parameters
        ----------
        frame : (height, width) or (height, width, channels) array_like
            Grey or BGR, with or without alpha, of any integer or float type.
        box : (4,) array_like
            The target's (x, y, width, height), in pixels.

        Raises
        ------
        ValueError
            If `frame` is invalid, or `box` is empty, not finite or outside the frame.
        """
        target = check_box(box, FrameFormat(frame).size)
        rectangles = np.reshape(target, (1, 2, 2)).cumsum(axis=1)
        self._start_tracking(frame, rectangles, CorrelationBoxTracker, PaperBoxTracker, target)

    def update(self, frame: ArrayLike) -> tuple[bool, Box]:
        """Track the target into the next frame.

        Parameters
        ----------
        frame : array_like
            Of the same size and pixel type as the first frame.

        Returns
        -------
        ok : bool
            Whether the target was found.
        box : Box
            Its position, or the last known one if it was not found.

        Raises
        ------
        ValueError
            If `frame` is invalid. The state is unchanged.
        RuntimeError
            If `init` has not been called.
        """
        return self._track_frame(frame), self._get_implementation().box

    @property
    def confidence(self) -> float:
        """How well the latest frame matched the target, from 0 to 1. It is not a probability.

        By default it compares the parts' scores and colours with their usual values. With the
        paper's preset, it is the fraction of visible parts.
        """
        return self._get_implementation().confidence

    @property
    def part_centres(self) -> Floats:
        """The current centre of each part, as (parts, 2) pixels."""
        return to_xy(self._get_implementation().part_centres)


class ArticulatedTracker(_Tracker[_SkeletonTracker]):
    """Track a skeleton, by fusing limb placements that must agree on their shared joints.

    By default each limb proposes several hundred placements near the optical flow's prediction,
    weighted by appearance and length, and `orthofuse.fuse` selects the best consistent ones.

    Parameters
    ----------
    bones : (bones, 2) array_like of int
        Up to 1,000 pairs of joint indices: chains, trees, cycles or several components.
    preset : "paper" or PaperPreset, optional
        Use the method of Xu, Yuan and Wu instead.

    Attributes
    ----------
    candidates : list of Estimate
        The placements of each tracked bone, then of each isolated joint. The x and y of joint j
        are dimensions 2j and 2j + 1.
    visible : (bones,) array of bool

    Raises
    ------
    ValueError
        If `bones` are not pairs of distinct non-negative indices, or `preset` is invalid.
    """

    def __init__(self, bones: ArrayLike, preset: Preset = None) -> None:
        super().__init__(preset)
        self._bones = _check_bones(bones)

    def init(self, frame: ArrayLike, joints: ArrayLike) -> None:
        """Start tracking a new target, and discard any previous state.

        Parameters
        ----------
        frame : (height, width) or (height, width, channels) array_like
            Grey or BGR, with or without alpha, of any integer or float type.
        joints : (joints, 2) array_like
            (x, y) in pixels. A NaN joint stays NaN, and its bones are not tracked.

        Raises
        ------
        ValueError
            If `frame` is invalid, no bone has two finite joints, or the joints are outside `frame`.
        """
        target = _check_joints(joints, self._bones, FrameFormat(frame).size)
        rectangles, points = np.stack([target - 2, target + 2], axis=1), to_points(target)
        self._start_tracking(
            frame, rectangles, TemplateSkeletonTracker, PaperSkeletonTracker, points, self._bones
        )

    def update(self, frame: ArrayLike) -> tuple[bool, Floats]:
        """Track the skeleton into the next frame.

        Parameters
        ----------
        frame : array_like
            Of the same size and pixel type as the first frame.

        Returns
        -------
        ok : bool
            Whether the skeleton was found.
        joints : (joints, 2) array
            In pixels: the current positions, or the last known ones if it was not found.

        Raises
        ------
        ValueError
            If `frame` is invalid. The state is unchanged.
        RuntimeError
            If `init` has not been called.
        """
        return self._track_frame(frame), self._get_implementation().joints

    @property
    def visible_joints(self) -> Mask:
        """Which joints are inside the frame and on a visible limb. The others are inferred."""
        return self._get_implementation().visible_joints


def _check_bones(bones: ArrayLike) -> Indices:
    try:
        pairs = np.array(bones)
    except ValueError:
        pairs = np.array([])
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu" or not len(pairs):
        raise ValueError(
            f"bones must be one or more pairs of joint indices, got {reprlib.repr(bones)}"
        )
    if len(pairs) > MAX_BONES:
        raise ValueError(f"bones must have at most {MAX_BONES} pairs, got {len(pairs)}")
    for start, end in pairs.tolist():
        if start == end or min(start, end) < 0:
            raise ValueError(f"bones must join distinct non-negative indices, got ({start}, {end})")
    return pairs.astype(np.intp)


def _check_joints(joints: ArrayLike, bones: Indices, frame_size: tuple[int, int]) -> Floats:
    try:
        xy = np.array(joints, dtype=float)
    except TypeError, ValueError:
        raise ValueError(
            f"joints must be (x, y) pairs, NaN for an unknown joint, got {reprlib.repr(joints)}"
        ) from None
    if xy.ndim != 2 or xy.shape[1] != 2:
        raise ValueError(f"joints must have shape (J, 2), got {xy.shape}")
    if bones.max() >= len(xy):
        raise ValueError(f"joints must include index {bones.max()} of bones, got {len(xy)} joints")
    xy[np.isnan(xy).any(axis=1)] = np.nan
    if np.isnan(xy[bones]).any(axis=(1, 2)).all():
        raise ValueError(
            "joints must be finite at both ends of at least one bone, "
            f"got 0 of {len(bones)} such bones"
        )
    frame = f"the {frame_size[0]}x{frame_size[1]} frame"
    if not is_inside(to_points(xy), frame_size).any():
        raise ValueError(f"joints must include one inside {frame}, got 0 of {len(xy)}")
    if (is_far := np.abs(xy - np.divide(frame_size, 2)) > 2 * max(frame_size)).any():
        index = int(is_far.any(axis=1).argmax())
        raise ValueError(
            f"joints[{index}] must be within {2 * max(frame_size)} pixels of the centre of "
            f"{frame}, got {tuple(xy[index].tolist())}"
        )
    return xy
