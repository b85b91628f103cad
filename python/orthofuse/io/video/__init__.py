"""Read numbered frames from a video, a TIFF stack or a directory of images, and write video."""

from orthofuse._validation import require_extra

with require_extra("vision"):
    from orthofuse.io.video.frame import Frame
    from orthofuse.io.video.reader import DamagedVideoWarning, TruncatedVideoWarning, Video
    from orthofuse.io.video.sequence import IMAGE_SUFFIXES
    from orthofuse.io.video.writer import VIDEO_SUFFIXES, VideoWriter

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

__all__ = [
    "MEDIA_SUFFIXES",
    "DamagedVideoWarning",
    "Frame",
    "TruncatedVideoWarning",
    "Video",
    "VideoWriter",
]
