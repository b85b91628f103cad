"""The choice of a reader or a writer, and the properties that all formats share."""

import random
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from orthofuse.io.poses import select_writer
from orthofuse.pose import read_detections
from tests.support.pose_files import build_table

SUFFIXES = [".csv", ".h5", ".slp", ".nc"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.nwb", "is an NWB file"),
        ("a.MAT", "is a MATLAB file"),
        ("a.xlsx", "is a spreadsheet"),
        ("a.csv.gz", "is an archive"),
        ("a.mp4", "is a video"),
        ("a.h5", "as HDF5"),
        ("a.slp", "as HDF5"),
        ("a.nc", "netCDF"),
        ("a_assemblies.pickle", "DeepLabCut's assemblies"),
        ("a_el.pickle", "DeepLabCut's tracklets"),
    ],
)
def test_unreadable_file_is_named_with_its_format(write_file, name, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_detections(write_file(b"\0\1", name))


@pytest.mark.parametrize(
    ("member", "message"),
    [("poseest", "JABS"), ("other", r"members \['other'\]"), ("node_names", "SLEAP analysis")],
)
def test_hdf5_format_is_recognised_by_its_members(tmp_path, member, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_group(member)
    with pytest.raises(ValueError, match=rf"a\.h5.*{message}"):
        read_detections(tmp_path / "a.h5")


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".json", ".pickle"])
def test_missing_file_is_an_os_error(tmp_path, suffix):
    with pytest.raises(FileNotFoundError, match=f"absent{suffix}"):
        read_detections(tmp_path / f"absent{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_truncated_file_is_rejected_with_its_name(tmp_path, suffix):
    select_writer(path := tmp_path / f"poses{suffix}")(build_table())
    data = path.read_bytes()
    for length in random.Random(0).sample(range(len(data)), 10):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=path.name):
            read_detections(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_output_replaces_a_file_only_when_it_is_whole(tmp_path, monkeypatch, suffix):
    def fail_replace(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / f"poses{suffix}").write_text("previous")
    path.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_replace)
        with pytest.raises(OSError, match=path.name):
            select_writer(path)(build_table())
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "previous")
    select_writer(path)(build_table())
    assert (read_detections(path).frames[-1], path.stat().st_mode & 0o777) == (9, 0o600)


@pytest.mark.parametrize("name", ["a.xlsx", "a.json", "a.pickle", "a.mp4"])
def test_other_output_formats_are_rejected(name):
    with pytest.raises(ValueError, match=r"must end in \.csv, \.h5, \.slp or \.nc"):
        select_writer(name)


@pytest.mark.parametrize(
    ("module", "suffix", "extra"),
    [("h5py", ".h5", "hdf5"), ("sleap_io", ".slp", "sleap"), ("h5netcdf", ".nc", "xarray")],
)
def test_missing_extra_is_named(tmp_path, module, suffix, extra):
    select_writer(path := tmp_path / f"poses{suffix}")(build_table())
    code = f"import sys; sys.modules[{module!r}] = None; import orthofuse.pose as pose; "
    command = [sys.executable, "-c", code + f"pose.read_detections({str(path)!r})"]
    assert f"{extra!r} extra" in subprocess.run(command, capture_output=True, text=True).stderr


def test_csv_needs_no_optional_library(tmp_path):
    select_writer(path := tmp_path / "poses.csv")(build_table())
    code = f"import sys, orthofuse.pose as pose; pose.read_detections({str(path)!r}); "
    command = [sys.executable, "-c", code + "print(*sys.modules)"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "orthofuse.io.poses" in modules
    assert not modules & {"av", "cv2", "h5py", "matplotlib", "pandas", "sleap_io", "xarray"}
