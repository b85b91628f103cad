"""Decode a video file with PyAV, and number its frames by their slots in the timeline."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from orthofuse.io.video.frame import Frame, Orientation
from orthofuse.io.video.timeline import (
    Timeline,
    build_timeline,
    capture_errors,
    open_video_stream,
    read_packets,
)

# Frames buffered if the stream has B-frames, which are output before a reference frame whose
# damage they inherit. Encoders' default settings give runs of up to 7 B-frames.
_LOOKAHEAD_FRAMES = 8
# Prefixes of the messages of decoders that only log damage. Other messages can be harmless: many
# webcams cause one in every Motion JPEG frame.
_DAMAGE_MESSAGES = {"ffv1": ("",), "mjpeg": ("error",)}
# Alternate reference frames and MPEG-4's not-coded VOPs are packets that give no picture.
_CODECS_WITH_HIDDEN_PACKETS = {"mpeg4", "vp8", "vp9"}


class ContainerSource:
    """The `FrameSource` of any file that FFmpeg can demultiplex."""

    def __init__(self, path: Path) -> None:
        self._timeline = build_timeline(path)
        self.files = [path]
        self.fps, self.is_truncated = self._timeline.fps, self._timeline.is_truncated
        self.frame_count = len(self._timeline.times)

    def read_frames(self) -> Iterator[Frame]:
        with open_video_stream(self.files[0]) as (container, stream):
            decoder = _Decoder(stream, self._timeline)
            convert_image = None
            for picture, index, time, is_concealed in decoder.decode_frames(container):
                convert_image = convert_image or _create_converter(picture)
                yield Frame(index, time, convert_image(picture), is_concealed)
        self.frame_count = decoder.frame_count


class _NumberedPicture(NamedTuple):
    picture: av.VideoFrame
    frame_index: int
    time: float
    is_damaged: bool
    # Damage to a packet in this closed interval propagates to the picture.
    first_packet: int
    last_packet: int


class _Decoder:
    """One pass over a video stream. Packets are identified by their index in decoding order."""

    def __init__(self, stream: av.VideoStream, timeline: Timeline) -> None:
        self._codec, self._stream_index, self._timeline = stream.cctx, stream.index, timeline
        # With frame threads an error is raised for a later packet, and with slice threads the
        # H.264 decoder does not detect missing macroblocks.
        self._codec.thread_count = 1
        self._slot_packets = {slot: packet for packet, slot in timeline.packet_slots.items()}
        # Sorted indices of damaged reference packets. A loss lies halfway between two packets.
        self._damage = [packet - 0.5 for packet in timeline.packets_after_loss]
        self._damaged_packets: set[int] = set()
        self._disposable_packets: set[int] = set()
        self._sent_packet = self._keyframe_packet = self._slot = -1
        self._frame_interval = 1 / timeline.fps
        self._may_hide_packets = self._codec.name in _CODECS_WITH_HIDDEN_PACKETS
        self._has_hidden_packets = False
        self.frame_count = 0

    def decode_frames(
        self, container: InputContainer
    ) -> Iterator[tuple[av.VideoFrame, int, float, bool]]:
        """Yield each picture with its frame number, its time, and whether it is concealed."""
        queue: deque[_NumberedPicture] = deque()
        for picture in chain(self._decode_packets(container), [None]):
            if picture is not None and (numbered := self._number_picture(picture)):
                queue.append(numbered)
            is_delayed = picture is not None and self._codec.has_b_frames
            while len(queue) > _LOOKAHEAD_FRAMES * is_delayed:
                oldest, index, time, is_damaged, *references = queue.popleft()
                yield oldest, index, time, is_damaged or self._has_damage(*references)
        if self._has_known_order or self._damage:
            # Less than one interval, so that a trailing second field rounds down to 0 frames.
            times = self._timeline.times
            self._skip_slots(len(times), times[-1] + 0.9 * self._frame_interval)

    @property
    def _has_known_order(self) -> bool:
        """Whether the timeline's slots are in presentation order."""
        return self._timeline.is_presentation_order or not self._codec.has_b_frames

    def _decode_packets(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        """Yield pictures in presentation order, each with its packet's index as `pts`."""
        packets = (p for p in read_packets(container) if p.stream_index == self._stream_index)
        for index, packet in enumerate(packets):
            self._sent_packet = packet.pts = packet.dts = index
            if packet.is_disposable:
                self._disposable_packets.add(index)
            if packet.is_corrupt or index in self._timeline.zeroed_packets:
                self._record_damage(index)
            yield from self._decode_packet(packet)
        # B-frames that were cut off may precede the pictures that the decoder still holds.
        if self._has_known_order or not self._timeline.is_truncated:
            yield from self._decode_packet(None)

    def _decode_packet(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
        is_damaged, pictures = False, []
        prefixes = _DAMAGE_MESSAGES.get(self._codec.name, ())
        # Capturing takes a process-wide lock, so it is limited to the codecs that need it.
        with ExitStack() as stack:
            log = stack.enter_context(capture_errors()) if prefixes else []
            try:
                pictures = self._codec.decode(packet)
            except av.FFmpegError:
                is_damaged = True
        if is_damaged or any(message.startswith(prefixes) for _, _, message in log):
            self._record_damage(self._sent_packet)
        return pictures

    def _number_picture(self, picture: av.VideoFrame) -> _NumberedPicture | None:
        """Assign the next picture to a slot, or return None if that slot has already passed."""
        timeline = self._timeline
        packet = last_packet = picture.pts or 0
        if picture.is_corrupt or picture.decode_error_flags:
            self._record_damage(packet)
        self._may_hide_packets |= picture.interlaced_frame  # Each field can be a packet.
        slot = timeline.packet_slots.get(packet, -1)
        if not self._has_known_order:
            # Pictures are counted. After damage, the count is restored at the next keyframe,
            # whose output is delayed by the reorder depth and by the B-frames that precede it.
            last_packet = self._sent_packet
            if picture.key_frame and self._has_damage(self._keyframe_packet, packet):
                if not self._has_damage(packet, last_packet):
                    slot += max(0, last_packet - packet - self._codec.reorder_depth)
                slot = max(slot, self._slot + 1)
            else:
                slot = self._slot + 1
        if not self._slot < slot < len(timeline.times):
            return None

        if self._slot < 0 and packet == 0 and 0 in self._slot_packets:
            self._slot = slot - 1  # B-frames before the first keyframe precede the recording.
        time = float(timeline.times[slot])
        skipped_packets = self._skip_slots(slot, time)
        if picture.key_frame:
            self._keyframe_packet = packet
        else:
            for skipped_packet in skipped_packets:
                self._record_damage(skipped_packet)
        self._slot, index = slot, self.frame_count
        self.frame_count += 1
        is_damaged = packet in self._damaged_packets
        first_packet = min(self._keyframe_packet, packet)
        return _NumberedPicture(picture, index, time, is_damaged, first_packet, last_packet)

    def _skip_slots(self, stop: int, stop_time: float) -> list[int]:
        """Count the frames in the slots before `stop` that gave no picture; return their packets.

        Where there is no damage, such a slot can hold a hidden packet, which is not a frame.
        """
        packets = [self._slot_packets.get(slot) for slot in range(self._slot + 1, stop)]
        skipped_packets = [packet for packet in packets if packet is not None]
        count = len(packets)
        if self._may_hide_packets and self._slot >= 0:
            interval = float(stop_time - self._timeline.times[self._slot])
            last_packet = max(skipped_packets, default=-1)
            if None not in packets and not self._has_damage(self._keyframe_packet, last_packet):
                self._has_hidden_packets |= count > 0
                self._frame_interval = interval or self._frame_interval
                return []
            if self._has_hidden_packets:  # Slots outnumber frames, so elapsed time is used.
                count = min(count, max(0, round(interval / self._frame_interval) - 1))
        self.frame_count += count
        return skipped_packets

    def _record_damage(self, packet: int) -> None:
        self._damaged_packets.add(packet)
        if packet not in self._disposable_packets or not self._has_known_order:
            insort(self._damage, packet)

    def _has_damage(self, first_packet: int, last_packet: int) -> bool:
        return bisect_left(self._damage, first_packet) < bisect_right(self._damage, last_packet)


def _create_converter(first: av.VideoFrame) -> Callable[[av.VideoFrame], NDArray[Any]]:
    """Return a function that gives each picture the size, depth and orientation of the first."""
    reformatter, pixel_format = VideoReformatter(), _select_pixel_format(first.format)
    width, height, orientation = first.width, first.height, Orientation()
    if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
        # The matrix maps a stored pixel (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        is_transposed = abs(b) > abs(a)
        orientation = (
            Orientation(True, c < 0, b < 0) if is_transposed else Orientation(False, a < 0, d < 0)
        )

    def convert_image(picture: av.VideoFrame) -> NDArray[Any]:
        converted = reformatter.reformat(
            picture, width, height, pixel_format, interpolation="BICUBIC"
        )
        # An unconverted picture is still the decoder's reference frame, so it must be copied.
        image = converted.to_ndarray(copy=converted is picture or None)
        return orientation.transform_image(image[..., ::-1] if "gbr" in pixel_format else image)

    return convert_image


def _select_pixel_format(source: av.VideoFormat) -> str:
    """Return the grey or BGR format that holds `source` without loss of bit depth."""
    components = [component for component in source.components if not component.is_alpha]
    bits = source.bits_per_pixel if source.is_bayer else max(c.bits for c in components)
    if len(components) == 1 and not source.has_palette:
        return "gray" if bits <= 8 else f"gray{bits}le" if bits <= 16 else "grayf32le"
    return "bgr24" if bits <= 8 else "bgr48le" if bits <= 16 else "gbrpf32le"
