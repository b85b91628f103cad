"""The position of each video packet in the recording, found by demultiplexing the whole file.

A gap in the timestamps is either a variable frame rate or a loss. It counts as a loss only where
the container shows damage, so the frames of an intact file are numbered consecutively.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from orthofuse._numeric.arrays import Floats, Indices, Mask
from orthofuse.io.video.frame import DEFAULT_FPS

# Packets by which decoding order can differ from presentation order: H.264 and HEVC allow 16.
_MAX_REORDER_DISTANCE = 16
# Bytes between consecutive packets that Matroska's cluster and block headers can account for.
_MAX_HEADER_BYTES = 48
# Irregular intervals per frame, up to which a stream counts as constant-rate with gaps.
_MAX_GAP_RATE = 0.1
# Intervals on each side of a gap from which the local frame rate is estimated.
_RATE_WINDOW = 8
# Bytes from the position in an AVI index entry to its packet: the chunk's tag and size.
_AVI_CHUNK_HEADER_BYTES = 8
# Alignments of an AVI index that are tested. Each costs one pass over the index.
_MAX_LOST_INITIAL_PACKETS = 64
# A run that compressed packets do not start with: H.264's start code has at most 3 zero bytes.
_ZERO_RUN = bytes(8)

_LOG_LOCK = threading.Lock()


@dataclass(frozen=True)
class Timeline:
    """The slots of a recording: one for each displayed packet, and one for each lost frame.

    Packets are identified by their index in decoding order.

    Attributes
    ----------
    times : ndarray of shape (slots,)
        Seconds after the first slot.
    packet_slots : dict of int to int
        The slot of each packet, except those that an edit list discards.
    is_presentation_order : bool
        Whether timestamps show how packets are reordered. If not, slots are in decoding order.
    packets_after_loss : list of int
        The packets that directly follow lost data.
    zeroed_packets : set of int
        The packets that a run of zero bytes has overwritten, which decoders often accept.
    fps : float
    is_truncated : bool
    """

    times: Floats
    packet_slots: dict[int, int]
    is_presentation_order: bool
    packets_after_loss: list[int]
    zeroed_packets: set[int]
    fps: float
    is_truncated: bool


@dataclass(frozen=True)
class _PacketScan:
    """Arrays with one element for each displayed video packet, in decoding order."""

    end_time: float  # In seconds, over all streams, since the audio may be longer than the video.
    indices: Indices
    offsets: Indices  # In bytes.
    pts: Floats  # In seconds, or NaN.
    dts: Floats
    is_corrupt: Mask
    follows_unread_bytes: Mask
    starts_with_zeros: Mask
    ends_with_zeros: Mask


class _Slots(NamedTuple):
    times: Floats
    packet_slots: Indices
    follows_loss: Mask
    is_presentation_order: bool


@contextmanager
def open_video_stream(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Yield the container at `path` and its main video stream, or raise ValueError."""
    container = _open_container(path)
    if container.format.name == "avi":
        # This hides the index. FFmpeg misaligns it if the first packet is lost, and then reads
        # every packet from a wrong offset.
        container.close()
        container = _open_container(path, seekable="0")
    with container:
        stream = container.streams.best("video")
        # The tty demuxer renders any text file as ANSI art.
        if not isinstance(stream, av.VideoStream) or container.format.name == "tty":
            raise ValueError(f"{path}: not a readable video: it has no video stream")
        if not stream.cctx:
            raise ValueError(f"{path}: not a readable video: its codec has no decoder")
        yield container, stream


def _open_container(path: Path, **options: str) -> InputContainer:
    try:
        # A playlist must not make FFmpeg open a network connection.
        return av.open(path, container_options={"protocol_whitelist": "file", **options})
    except PermissionError:
        raise
    except av.FFmpegError as error:
        raise ValueError(f"{path}: not a readable video: {error.strerror}") from None


def read_packets(container: InputContainer) -> Iterator[av.Packet[Any]]:
    """Yield the non-empty packets of all streams, and resume after a demultiplexing error."""
    has_advanced = True
    while has_advanced:
        has_advanced = False
        try:
            for packet in container.demux():
                if packet.size:
                    has_advanced = True
                    yield packet
        except av.FFmpegError:
            continue
        return


@contextmanager
def capture_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's error log, as (level, component, message). Some damage is only logged."""
    with _LOG_LOCK, av.logging.Capture() as log:
        level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            yield log
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skip_repeated)


def build_timeline(path: Path) -> Timeline:
    """Scan the packets of the video at `path`, without decoding them."""
    with capture_errors() as log, open_video_stream(path) as (container, stream):
        fps = float(stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
        scan = _scan_packets(container, stream, fps)
        if scan is None:
            raise ValueError(f"{path}: not a readable video: its video stream is empty")
        format_name, file_size = container.format.name, path.stat().st_size
        has_errors = any(component == format_name for _, component, _ in log)
        # In seconds. The declared rate is more precise than timestamps rounded to milliseconds.
        tolerance = 1e-3 if stream.time_base * 1000 == 1 else 1e-6
        if format_name == "avi":
            slots = _read_avi_slots(path, stream, scan)
            end_time = float(slots.times[-1] + np.diff(slots.times).max(initial=1 / fps))
            is_truncated = round(end_time / float(stream.time_base)) < stream.frames
        else:
            is_truncated = any(entry.pos + entry.size > file_size for entry in stream.index_entries)
            if has_errors or scan.is_corrupt.any():
                duration = (container.duration or np.inf) / av.time_base
                # FLV's packets have no duration.
                end_time = max(scan.end_time, float(scan.pts.max()) + 1 / fps)
                is_truncated |= end_time < duration - 0.5 / fps
            depth = stream.cctx.reorder_depth
            slots = _sort_slots(scan, format_name, has_errors, is_truncated, fps, depth)
        # A zeroed sector spans the end of one packet and the start of the next. In raw or
        # run-length coded video, such a run is only black pixels.
        is_zeroed = scan.starts_with_zeros & (stream.cctx.codec.lossy or stream.name == "ffv1")
        is_zeroed[:-1] |= scan.ends_with_zeros[:-1] & (is_zeroed | slots.follows_loss)[1:]

    times = slots.times - slots.times[0]
    if times[-1] and abs(times[-1] - (len(times) - 1) / fps) > tolerance:
        fps = float((len(times) - 1) / times[-1])
    return Timeline(
        times,
        dict(zip(scan.indices.tolist(), slots.packet_slots.tolist(), strict=True)),
        slots.is_presentation_order,
        scan.indices[slots.follows_loss].tolist(),
        set(scan.indices[is_zeroed].tolist()),
        fps,
        bool(is_truncated),
    )


def _scan_packets(
    container: InputContainer, stream: av.VideoStream, fps: float
) -> _PacketScan | None:
    rows, index, has_unread_bytes = [], 0, False
    end_time, end_offset, last_dts = 0.0, None, -np.inf
    for packet in read_packets(container):
        pts, dts, duration = (
            np.nan if ticks is None else ticks * float(packet.time_base)
            for ticks in (packet.pts, packet.dts, packet.duration or 0)
        )
        end_time = max(end_time, pts + duration)
        if packet.pos is not None:
            end_offset = packet.pos if end_offset is None else end_offset
            has_unread_bytes |= packet.pos > end_offset + _MAX_HEADER_BYTES
            # Laced Matroska packets share a position, and an alpha plane is side data.
            end_offset = max(packet.pos, end_offset) + packet.size
            end_offset += sum(side_data.data_size for side_data in packet.iter_sidedata())
        if packet.stream_index != stream.index:
            continue
        data = memoryview(packet)
        zeros = data[: len(_ZERO_RUN)] == _ZERO_RUN, data[-len(_ZERO_RUN) :] == _ZERO_RUN
        if zeros[0] and pts <= last_dts:  # The run has overwritten the timestamp too.
            has_unread_bytes = True
        elif not packet.is_discard:
            flags = packet.is_corrupt, has_unread_bytes, *zeros
            rows.append((index, packet.pos or 0, pts, dts, *flags))
            last_dts, has_unread_bytes = dts, False
        index += 1
    if not rows:
        return None
    columns: list[Any] = [np.array(column) for column in zip(*rows, strict=True)]
    # After a loss, a parser can emit a packet whose header, and so its timestamp, is missing.
    is_timed = ~np.isnan(times := columns[2])
    if is_timed.mean() >= 1 - _MAX_GAP_RATE and np.ptp(times[is_timed]) * fps > len(rows):
        columns = [column[is_timed] for column in columns]
    return _PacketScan(end_time, *columns)


def _read_avi_slots(path: Path, stream: av.VideoStream, scan: _PacketScan) -> _Slots:
    """Match packets to the file's index by their offsets.

    AVI packets carry no timestamps: the demuxer counts those that it finds, and so renumbers
    all packets after a lost one. The index still lists the lost packet.
    """
    with _open_container(path) as container:
        index = container.streams[stream.index].index_entries
        entries = [(entry.pos, entry.timestamp) for entry in index if entry.size]
    positions = np.array([position for position, _ in entries], np.intp)
    shift = _AVI_CHUNK_HEADER_BYTES
    if not np.isin(scan.offsets, positions + shift).all():
        # FFmpeg aligns the index with the first packet that it finds, even after a loss.
        shifts = [shift, *(scan.offsets[0] - positions[:_MAX_LOST_INITIAL_PACKETS]).tolist()]
        shift = max(shifts, key=lambda shift: np.isin(scan.offsets, positions + shift).sum())
    time_base = float(stream.time_base)
    ticks = dict(zip(scan.offsets.tolist(), np.round(scan.dts / time_base), strict=True))
    ticks |= {position + shift: tick for position, tick in entries}
    offsets = sorted(ticks)
    increasing_ticks = accumulate(
        (ticks[offset] for offset in offsets), lambda last, tick: max(last + 1, tick)
    )
    times = np.fromiter(increasing_ticks, float) * time_base
    slots = np.searchsorted(offsets, scan.offsets)
    return _Slots(times, slots, np.diff(slots, prepend=-1) > 1, False)


def _sort_slots(
    scan: _PacketScan,
    format_name: str,
    has_errors: bool,
    is_truncated: bool,
    fps: float,
    reorder_depth: int,
) -> _Slots:
    """Order packets by presentation time, and insert a slot for each frame that was lost."""
    decoding_order, order = np.arange(len(scan.pts)), np.argsort(scan.pts, kind="stable")
    distance = int(np.abs(order - decoding_order).max())
    # An elementary stream has no timestamps, and those of concatenated streams restart.
    if np.isnan(scan.pts).any() or distance > _MAX_REORDER_DISTANCE or len(order) == 1:
        return _Slots(decoding_order / fps, decoding_order, np.zeros(len(order), bool), False)

    times = scan.pts[order]
    intervals, dts_intervals = np.diff(times), np.diff(scan.dts)
    if len(intervals) < _RATE_WINDOW and dts_intervals.min() > 0:
        # FFmpeg's estimate from so few packets can be the field rate.
        fps = 1 / float(dts_intervals.min())
    # The packets of a stream that is cut within its first B-frames can still be in order.
    if distance or np.ptp(scan.pts - scan.dts) > 0.5 / fps:
        distance = max(distance, reorder_depth)
    median = _compute_median_interval(intervals, fps)
    is_matroska, is_mp4 = "matroska" in format_name, "mp4" in format_name
    # Except in MP4, which lists every frame, a demuxer can skip damaged data without an error.
    is_regular = np.abs(intervals - median) < median / 3
    may_lack_frames = not is_mp4 and np.sum(~is_regular) <= distance + _MAX_GAP_RATE * len(times)
    has_dts_gap = np.append(False, dts_intervals > 1.5 * median)
    # MPEG-TS interleaves parts of packets, so their offsets do not show which bytes were read.
    follows_loss = scan.follows_unread_bytes | (format_name == "mpegts")
    follows_loss &= has_errors or may_lack_frames
    if not (is_matroska and has_errors):
        # Where decoding times are derived from presentation times, a gap in them comes late.
        lag = 2 * distance if is_matroska or format_name == "nut" else 0
        follows_loss &= _dilate_mask(has_dts_gap, lag, 0)

    # A parser delays packets by one, so the demuxer can flag a packet that precedes the damage.
    is_near_damage = _dilate_mask(follows_loss | scan.is_corrupt, *[2 + 2 * distance] * 2)[1:]
    if distance and (is_truncated or (may_lack_frames and not is_matroska)):
        is_near_damage[-distance:] = True  # B-frames are stored after the frame that follows them.
    steps = np.ones(len(intervals), np.intp)
    for gap in np.flatnonzero(is_near_damage).tolist():
        steps[gap] = _count_frame_intervals(intervals, gap, fps)
    slots = np.cumulative_sum(steps, include_initial=True)

    # Matroska's presentation times and FLV's decoding times start at 0, so an error that is not
    # located later precedes the first packet.
    if has_errors and not (follows_loss.any() or is_truncated):
        start_time = times[0] if is_matroska else scan.dts[0] if format_name == "flv" else 0
        # Rounded down, since the audio encoder's delay can add a fraction of a frame.
        slots += max(0, int(start_time * fps + 0.1))
    slot_times = np.interp(np.arange(slots[-1] + 1), slots, times)
    slot_times[: slots[0]] -= np.arange(slots[0], 0, -1) / fps
    return _Slots(slot_times, slots[np.argsort(order)], follows_loss, distance > 0)


def _dilate_mask(mask: Mask, before: int, after: int) -> Mask:
    """Also set the `before` elements before each set element, and the `after` elements after it."""
    return np.convolve(mask, np.ones(before + after + 1))[before : before + len(mask)] > 0


def _compute_median_interval(intervals: Floats, fps: float) -> float:
    """Return the lower median, or the declared interval if there are too few samples."""
    if len(intervals) < _RATE_WINDOW:
        return 1 / fps
    return float(np.quantile(intervals, 0.5, method="lower"))


def _count_frame_intervals(intervals: Floats, gap: int, fps: float) -> int:
    """Return how many intervals of the neighbouring frames fit in ``intervals[gap]``."""
    window = intervals[max(0, gap - _RATE_WINDOW) : gap + _RATE_WINDOW + 1]
    median = _compute_median_interval(window, fps)
    if not 0 < 1.5 * median < intervals[gap]:
        return 1
    # Timestamps are rounded, often to 1 ms, so a long gap needs the mean of many intervals.
    window = intervals[max(0, gap - 32 * _RATE_WINDOW) : gap + 32 * _RATE_WINDOW]
    regular = window[np.abs(window - median) < median / 3]
    return round(float(intervals[gap] / (regular.mean() if len(regular) else median)))
