"""Draw a result and the input that it rejects on the frames of the recording."""

from collections.abc import Callable
from itertools import chain, cycle, dropwhile, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orthofuse._files import StrPath, write_atomically
from orthofuse.io.output import check_distinct_paths
from orthofuse.io.video import Video, VideoWriter
from orthofuse.io.video.drawing import (
    Canvas,
    draw_caption,
    draw_crosses,
    draw_dots,
    draw_polylines,
)
from orthofuse.keypoints.detections import Detections
from orthofuse.pose.comparison import compare_poses
from orthofuse.pose.result import Poses

# BGR. No animal is red, which marks the rejected input.
_ANIMAL_COLOURS = [
    (255, 170, 40),
    (30, 170, 255),
    (80, 230, 60),
    (255, 110, 200),
    (240, 240, 70),
    (60, 240, 240),
]
_REJECTED_COLOUR = (40, 40, 255)


def check_overlay(path: StrPath, video: Video, detections: Detections) -> None:
    """Raise ValueError unless `detections` can be drawn on `video` and written to `path`."""
    check_distinct_paths([path], video.files)
    VideoWriter(path, video.fps)  # Validates the suffix, and opens nothing.
    if (dimension_count := detections.candidates.position.shape[1]) != 2:
        raise ValueError(f"an overlay needs 2-D poses, got {dimension_count}-D")
    if not detections.is_video:
        raise ValueError(
            f"an overlay needs numbered frames, got the image name {str(detections.frames[0])!r}"
        )
    last_frame = detections.frames[detections.candidates.frame.max(initial=0)]
    if last_frame >= video.frame_count:
        raise ValueError(
            f"{video.path} has {video.frame_count} frames, but the poses reach frame {last_frame}: "
            "it must be the recording that the network analysed"
        )


def write_overlay(
    path: StrPath,
    video: StrPath | Video,
    detections: Detections,
    poses: Poses,
    *,
    progress: Callable[[int], object] | None = None,
) -> None:
    """Write a video of each animal's skeleton in its own colour, and of rejected joints in red.

    It runs from the first to the last frame of `poses`, at the timing of `video`.

    Parameters
    ----------
    path : path-like
        An .mp4, .mov, .mkv or .avi file. It appears whole or not at all.
    video : path-like or Video
        The recording: a video, a TIFF stack or a directory of images.
    detections : Detections
    poses : Poses
        The result of `fuse_poses` for `detections`.
    progress : callable, optional
        Called with 1 after each frame of `poses`.

    Raises
    ------
    ValueError
        If the poses are 3-D, have named frames, outlast `video` or are not those of `detections`,
        or if `path` has another suffix or is a file of `video`.
    OSError
        If a file cannot be read or written.
    """
    video = video if isinstance(video, Video) else Video(video)
    check_overlay(path, video, detections)
    inputs, is_rejected = compare_poses(detections, poses)
    rejected = inputs.select_rows(is_rejected)
    offsets = np.searchsorted(rejected.frame, np.arange(len(poses) + 1))
    bone_indices = [list(map(poses.joints.index, bone)) for bone in poses.bone_lengths]
    bones = np.array(bone_indices, np.intp).reshape(-1, 2)

    def draw_frame(canvas: Canvas, row: int) -> None:
        draw_animals(canvas, poses.xy[row], poses.individuals, bones)
        draw_crosses(canvas, rejected.position[offsets[row] : offsets[row + 1]], _REJECTED_COLOUR)

    annotate_video(path, video, poses.frames, draw_frame, progress)


def annotate_video(
    path: StrPath,
    video: Video,
    frame_numbers: NDArray[Any],
    draw_frame: Callable[[Canvas, int], None],
    progress: Callable[[int], object] | None,
) -> None:
    """Write `video` atomically from the first to the last of the increasing `frame_numbers`.

    `draw_frame` is called with each of those frames and its index in `frame_numbers`.
    """
    frames = dropwhile(lambda frame: frame.index < frame_numbers[0], video.read_frames())
    frames_in_range = takewhile(lambda frame: frame.index <= frame_numbers[-1], frames)
    if (first := next(frames_in_range, None)) is None:
        raise ValueError(f"{video.path} has no decodable frame from {frame_numbers[0]} on")
    # After an interrupt, VideoWriter keeps the frames so far, and the outer block discards them.
    with write_atomically(path) as temporary_path, VideoWriter(temporary_path, video.fps) as writer:
        for frame in chain([first], frames_in_range):
            canvas = _create_canvas(frame.image, first.image)
            if frame_numbers[row := np.searchsorted(frame_numbers, frame.index)] == frame.index:
                draw_frame(canvas, int(row))
                if progress:
                    progress(1)
            writer.write(canvas, frame.time - first.time)


def _create_canvas(image: NDArray[Any], first_image: NDArray[Any]) -> Canvas:
    """Return an 8-bit BGR copy of `image`. Deeper images are scaled by the first one's range."""
    if image.dtype != np.uint8:
        image = np.interp(image, [np.nanmin(first_image), np.nanmax(first_image)], [0, 255])
        image = np.nan_to_num(image).round()
    return np.array(
        np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)), np.uint8, order="C"
    )


def draw_animals(canvas: Canvas, xy: NDArray[Any], names: list[str], bones: NDArray[Any]) -> None:
    """Draw the (animals, joints, 2) skeletons `xy` and their names, each in its own colour."""
    line = 0
    for joints, name, colour in zip(xy, names, cycle(_ANIMAL_COLOURS), strict=False):
        if not np.isnan(joints).all():
            draw_polylines(canvas, joints[bones], colour)
            draw_dots(canvas, joints, colour)
            draw_caption(canvas, name, colour, line)
            line += 1
