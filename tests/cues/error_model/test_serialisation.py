"""The JSON format of `Model`."""

import errno
import json
import os
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthofuse import cues
from tests.support.cue_problems import generate_beacon_problem

# Written by the release that defined version 1. Never regenerate it.
VERSION_1_PATH = Path(__file__).with_name("model_version_1.json")


def test_every_value_of_a_version_1_file_reaches_its_attribute():
    content, model = json.loads(VERSION_1_PATH.read_bytes()), cues.Model.load(VERSION_1_PATH)
    assert (model.metric.tolist(), model.tolerance) == ([[2, 0.5], [0.5, 1]], 0.05)
    assert (model.start, model.min_length) == ("prior", content["floor"])
    assert {name: row.tolist() for name, row in model.calibration.items()} == content["calibration"]
    assert list(model.cues) == ["near", "linear", "fix"]
    for name, cue in model.cues.items():
        stored = content["cues"][name]
        expected = {
            "A": stored["A"],
            "tail_share": stored["tail_share"],
            "sample_count": stored["samples"],
            "scale_weights": stored["weights"],
            "bias": stored["bias"],
            "error_root": stored["shape"],
            "typical_misfit": stored["usual_misfit"],
            "misfit_threshold": stored["doubtful_misfit"],
            "one_step": name == "fix",
            "linear": name == "linear",
            "information_root": stored["rows"],
            "forecast_weights": stored["forecast"],
            "step_seconds": stored["seconds"],
        }
        assert {f.name: np.array(getattr(cue, f.name)).tolist() for f in fields(cue)} == expected


def test_version_1_file_is_saved_byte_for_byte(tmp_path):
    cues.Model.load(VERSION_1_PATH).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text("utf-8") == VERSION_1_PATH.read_text("utf-8")


def test_failed_save_keeps_the_existing_file(model, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "model.json"
    path.write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"model\.json"):
        model.save(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("previous", [path])


def test_save_and_load_round_trip_is_exact(model, rng, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = cues.Model.load(tmp_path / "model.json")
    assert loaded == model != cues.fit([generate_beacon_problem(rng)])
    problem = generate_beacon_problem(rng)[:2]
    for options in ({"max_iterations": 1}, {"budget": 2}, {"strategy": "paper"}):
        before, after = (cues.integrate(*problem, model=m, **options) for m in (model, loaded))
        assert_array_equal(before.mean, after.mean)
        assert_array_equal(before.cov, after.cov)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda c: c.update(version=2), "version must be 1 in this release, got 2"),
        (lambda c: c.update(format="other"), "not written by Model.save"),
        (lambda c: c.pop("metric"), "lacks the key 'metric'"),
        (lambda c: c.update(floor=-1), "floor must be"),
        (lambda c: c.update(metric=[[1, 0], [0, -1]]), "metric must be positive semidefinite"),
        (lambda c: c["cues"]["near"].update(A=[1, 2, 3]), "A is malformed"),
        (lambda c: c["cues"]["near"].update(bias=float("nan")), "bias must be finite"),
        (lambda c: c["calibration"].update(rounds=[0.0]), "calibration of 'rounds'"),
        (lambda c: c["calibration"].update(rounds=[1, np.inf]), "calibration of 'rounds'"),
        (lambda c: c["calibration"].update(rounds=[]), "calibration of 'rounds'"),
        (lambda c: c.update(tolerance=np.inf), "tolerance must be finite"),
        (lambda c: c.update(metric=[[0, 0], [0, 0]]), "metric must not be zero"),
        (lambda c: c["cues"]["near"].update(seconds=-1), "seconds must be"),
        (lambda c: c["cues"]["near"].update(doubtful_misfit=0), "doubtful_misfit must be"),
        (lambda c: c["cues"]["near"].update(samples=10**400), "samples is malformed"),
    ],
)
def test_malformed_file_raises(model, tmp_path, corrupt, message):
    path = tmp_path / "model.json"
    model.save(path)
    content = json.loads(path.read_text())
    corrupt(content)
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=rf"cannot load .*model\.json.*{message}"):
        cues.Model.load(path)


@pytest.mark.parametrize("content", [b"", b"\x80\x04K\x01.", b"[1]", b'{"format": "orthofuse.cu'])
def test_file_of_another_format_raises(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ValueError, match=r"cannot load .*other as a cue model"):
        cues.Model.load(tmp_path / "other")
