"""SLEAP's ``.slp``.

sleap-io reads and writes the skeleton, the tracks and the video. The tables of frames, instances
and points are converted as whole arrays, because its object per instance is slow on long videos.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from orthofuse._files import StrPath
from orthofuse._validation import require_extra
from orthofuse.io.poses.errors import convert_format_errors
from orthofuse.io.poses.instances import convert_instances
from orthofuse.io.poses.pose_table import PoseTable
from orthofuse.keypoints.detections import Detections
from orthofuse.keypoints.skeleton import Skeleton

with require_extra("sleap"):
    import sleap_io
    from sleap_io.io.slp import InstanceType
    from sleap_io.io.utils import read_hdf5_dataset

    from orthofuse.io.poses import hdf5

# Files before this version put (0, 0) at the corner of the first pixel, not at its centre.
_CENTRED_PIXEL_VERSION = 1.1


def read_sleap_labels(file: hdf5.File) -> Detections:
    """Read the instances, tracks and skeleton of an open file. Its video is not opened.

    Raises
    ------
    ValueError
        If there are no instances, or they have several videos or skeletons.
    """
    labels = _load_labels(file.filename)
    frame_table, instances = (
        read_hdf5_dataset(file.filename, name) for name in ("frames", "instances")
    )
    if not len(instances):
        raise ValueError("it has no instances")
    for name, values in {
        "videos": frame_table["video"],
        "skeletons": instances["skeleton"],
    }.items():
        if (count := len(np.unique(values))) > 1:
            raise ValueError(f"it has labels for {count} {name}: save each in a file of its own")
    skeleton = labels.skeletons[int(instances["skeleton"][0])]

    frames, frame_rows = np.unique(frame_table["frame_idx"].astype(np.int64), return_inverse=True)
    starts, stops = (frame_table[f"instance_id_{end}"].astype(np.intp) for end in ("start", "end"))
    rows = np.concatenate(list(map(np.arange, starts, stops, strict=True)))
    # A proofread instance links to the prediction that it replaces.
    is_kept = ~np.isin(instances["instance_id"][rows], instances["from_predicted"])
    instances = instances[rows[is_kept]]

    frames = _name_frames(labels, frames)
    return convert_instances(
        _read_points(file, instances, len(skeleton)),
        np.repeat(frame_rows, stops - starts)[is_kept],
        instances["track"].astype(np.intp),
        [track.name for track in labels.tracks],
        skeleton.node_names,
        frames,
        skeleton=_convert_skeleton(skeleton),
        unique_joints=labels.provenance.get("unique_joints", ()),
    )


def read_sleap_skeleton(path: StrPath) -> Skeleton | None:
    """Return the first skeleton of an .slp or skeleton .json file, or None if it has no edges."""
    if Path(path).suffix.lower() != ".json":
        return _convert_skeleton(_load_labels(path).skeletons[0])
    skeleton = sleap_io.load_skeleton(Path(path).absolute())
    return _convert_skeleton(skeleton[0] if isinstance(skeleton, list) else skeleton)


def _load_labels(path: StrPath) -> Any:
    # sleap-io would download a path that looks like a URL.
    return sleap_io.load_slp(str(Path(path).absolute()), open_videos=False, lazy=True)


def _convert_skeleton(skeleton: Any) -> Skeleton | None:
    bones = [(first, second) for first, second in skeleton.edge_names if first != second]
    return Skeleton(bones) if bones else None


def _name_frames(labels: Any, frames: Any) -> Any:
    """Restore the image names that `write_sleap_labels` stored as a video's list of files."""
    if labels.provenance.get("unrelated_images"):
        return np.atleast_1d(labels.videos[0].filename)[frames]
    return frames


def _read_points(file: hdf5.File, instances: Any, joint_count: int) -> Any:
    """Return (instances, joints, 3) points. Hidden ones are NaN, as are proofread scores."""
    starts, stops = (instances[f"point_id_{end}"].astype(np.intp) for end in ("start", "end"))
    if (stops - starts != joint_count).any():
        raise ValueError(f"an instance does not have the {joint_count} points of its skeleton")
    points = np.full((len(instances), joint_count, 3), np.nan)
    for kind, name in {InstanceType.USER: "points", InstanceType.PREDICTED: "pred_points"}.items():
        if (is_kind := instances["instance_type"] == kind).any():
            table = read_hdf5_dataset(file.filename, name)
            table = table[starts[is_kind, None] + np.arange(joint_count)]
            for index, field in enumerate(["x", "y", "score"][: 2 + (name == "pred_points")]):
                points[is_kind, :, index] = np.where(table["visible"], table[field], np.nan)
    if file["metadata"].attrs["format_id"] < _CENTRED_PIXEL_VERSION:
        points[..., :2] -= 0.5
    return points


def write_sleap_labels(path: StrPath, poses: PoseTable, video: StrPath | None = None) -> None:
    """Write `poses` atomically, as predicted instances with a track per individual.

    Parameters
    ----------
    path : path-like
    poses : PoseTable
    video : path-like, optional
        The video that the file refers to. Given a SLEAP .slp or analysis .h5 file, its video is
        used, and so is the skeleton of an .slp file. By default, `path` with the suffix .mp4.

    Raises
    ------
    ValueError
        If the poses are 3-D, or `video` is a malformed SLEAP file.
    OSError
        If the file cannot be written.
    """
    if poses.axes != "xy":
        raise ValueError(f"{path}: an .slp file holds 2-D poses, got 3-D: write .csv, .h5 or .nc")
    # sleap-io replaces its file by name, so it cannot write to a prepared temporary file.
    with tempfile.TemporaryDirectory() as directory:
        template_path = Path(directory, "template.slp")
        labels = _build_empty_labels(poses, video, Path(path).with_suffix(".mp4").name)
        sleap_io.save_slp(labels, str(template_path), restore_original_videos=False, verbose=False)
        template = template_path.read_bytes()
    with hdf5.create_file(path, template) as file:
        for name, columns in _build_tables(poses).items():
            table = np.zeros(max(map(np.size, columns.values())), file[name].dtype)
            for field, values in columns.items():
                table[field] = values
            del file[name]
            file[name] = table


def _build_empty_labels(poses: PoseTable, video_path: StrPath | None, default_name: str) -> Any:
    skeleton = sleap_io.Skeleton(list(poses.joints), list(poses.bones))
    name = os.fspath(video_path or default_name)
    if not poses.is_video:
        video = _refer_to_images(poses.frames.tolist())
    elif (suffix := Path(name).suffix.lower()) == ".slp":
        with convert_format_errors(name, "SLEAP file"):
            source = _load_labels(name)
            video = source[0].video
        skeleton = next((s for s in source.skeletons if s.node_names == [*poses.joints]), skeleton)
        if video.backend_metadata.get("filename") == ".":  # The source file embeds the images.
            video.backend_metadata["filename"] = video.filename
    else:
        names = [name]
        if suffix in {".h5", ".hdf5"}:
            with hdf5.open_file(name) as file, convert_format_errors(name, "HDF5 file"):
                names = hdf5.read_strings(file["video_path"]) if "video_path" in file else [""]
        video = (
            _refer_to_images(names)
            if len(names) > 1
            else sleap_io.Video(names[0] or default_name, open_backend=False)
        )
    return sleap_io.Labels(
        videos=[video],
        skeletons=[skeleton],
        tracks=list(map(sleap_io.Track, poses.individuals)),
        provenance={
            "unique_joints": [*poses.unique_joints],
            "unrelated_images": not poses.is_video,
        },
    )


def _refer_to_images(names: list[str]) -> Any:
    metadata = {"filename": names[0], "filenames": names}
    return sleap_io.Video(names, backend_metadata=metadata, open_backend=False)


def _build_tables(poses: PoseTable) -> dict[str, dict[str, Any]]:
    """Return the columns of each table. Every frame has a row, and every visible animal."""
    is_visible = ~np.isnan(poses.points[..., 0])
    frame, track = np.nonzero(is_visible.any(2))
    points, is_visible = poses.points[frame, track], is_visible[frame, track]
    scores = np.where(is_visible, points[..., 2], 0)
    frame_ids, instance_ids = np.arange(len(poses.frames)), np.arange(len(frame))
    return {
        "frames": {
            "frame_id": frame_ids,
            "frame_idx": poses.frames if poses.is_video else frame_ids,
            "instance_id_start": np.searchsorted(frame, frame_ids),
            "instance_id_end": np.searchsorted(frame, frame_ids, "right"),
        },
        "instances": {
            "instance_id": instance_ids,
            "instance_type": np.full(len(frame), InstanceType.PREDICTED),
            "frame_id": frame,
            "track": track,
            "from_predicted": np.full(len(frame), -1),
            "score": scores.sum(1) / is_visible.sum(1),
            "point_id_start": instance_ids * len(poses.joints),
            "point_id_end": (instance_ids + 1) * len(poses.joints),
        },
        "pred_points": {
            "x": points[..., 0].ravel(),
            "y": points[..., 1].ravel(),
            "visible": is_visible.ravel(),
            "score": scores.ravel(),
        },
    }
