"""Draw the reprojections of 3-D poses on a camera's video."""

from collections.abc import Callable

import numpy as np

from orthofuse._files import StrPath
from orthofuse.io.output import check_distinct_paths
from orthofuse.io.video import Video, VideoWriter
from orthofuse.io.video.drawing import Canvas, draw_crosses
from orthofuse.models import Camera
from orthofuse.pose.multiview.result import Poses3D
from orthofuse.pose.overlay import annotate_video, draw_animals

# BGR.
_UNTRIANGULATED_COLOUR = (255, 255, 255)


def check_video(path: StrPath, video: Video, camera: Camera) -> None:
    """Raise ValueError unless `video` has the size of `camera`, and can be annotated to `path`."""
    check_distinct_paths([path], video.files)
    VideoWriter(path, video.fps)  # Validates the suffix, and opens nothing.
    first_frame = next(iter(video.read_frames()), None)
    size = first_frame.image.shape[1::-1] if first_frame else None
    if size and camera.size and size != camera.size:
        raise ValueError(
            f"{video.path} is {size[0]} x {size[1]} px, but camera {camera.name!r} is calibrated "
            f"for {camera.size[0]} x {camera.size[1]}"
        )


def write_reprojections(
    path: StrPath,
    video: StrPath | Video,
    poses: Poses3D,
    index: int,
    *,
    progress: Callable[[int], object] | None = None,
) -> None:
    """Write a video of each animal's skeleton as one camera sees it.

    A white cross marks each joint that was not triangulated. A camera that was excluded shows how
    far its calibration is off.

    Parameters
    ----------
    path : path-like
        An .mp4, .mov, .mkv or .avi file. It appears whole or not at all.
    video : path-like or Video
        The recording from which the input at `index` was detected.
    poses : Poses3D
    index : int
        An index into ``poses.cameras``. Its corrected camera and its delay are used.
    progress : callable, optional
        Called with 1 after each frame of `poses`.

    Raises
    ------
    ValueError
        If the poses have named frames, if `video` has another size than the calibration or ends
        before the camera's peaks, or if `path` has another suffix or is a file of `video`.
    OSError
        If a file cannot be read or written.
    """
    video, report = video if isinstance(video, Video) else Video(video), poses.cameras[index]
    check_video(path, video, report.camera)
    if poses.frames.dtype.kind != "i":
        raise ValueError(f"an overlay needs numbered frames, got {str(poses.frames[0])!r}")
    frames, bones = poses.frames + report.delay, poses.get_bone_indices()
    last_frame = frames[(poses.choice[..., index] >= 0).any((1, 2))].max(initial=0)
    if last_frame >= video.frame_count:
        raise ValueError(
            f"{video.path} has {video.frame_count} frames, but {report.source} reaches frame "
            f"{last_frame}: it must be the recording that the network analysed"
        )

    def draw_frame(canvas: Canvas, row: int) -> None:
        xy = report.camera.project(poses.xyz[row])
        draw_animals(canvas, xy, poses.individuals, bones)
        draw_crosses(canvas, xy[np.less(poses.camera_counts[row], 2)], _UNTRIANGULATED_COLOUR)

    annotate_video(path, video, frames, draw_frame, progress)
