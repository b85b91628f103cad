import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from orthofuse.pose import read_detections

NOSES = np.array([[1.5, 2], [3, 4], [5, 6]])


def build_content(noses=NOSES):
    def build_frame(xy, scores):
        return {
            "coordinates": ([xy, np.empty((0, 2), np.float16)],),
            "confidence": [np.array(scores)[:, None], np.empty((0, 1))],
            "costs": {0: {"m1": np.ones((2, 2), np.float16)}},
        }

    return {
        "metadata": {"all_joints_names": ["nose", "tail"], "nframes": np.int64(900)},
        "frame010": build_frame(np.array([[7, 8], [-1, -1]]), [0.25, -1]),
        "frame007": build_frame(noses, [1, 0.5, 0.75]),
    }


@pytest.fixture
def read_pickle(tmp_path):
    def save_and_read(data):
        path = tmp_path / "video_full.pickle"
        path.write_bytes(data if isinstance(data, bytes) else pickle.dumps(data))
        return read_detections(path)

    return save_and_read


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "noses",
    [NOSES.astype("f2"), NOSES.astype(">f4"), np.asfortranarray(NOSES), np.tile(NOSES, 2)[:, :2]],
    ids=["half", "big-endian", "fortran", "strided"],
)
def test_peaks_are_read_for_every_dtype_layout_and_protocol(read_pickle, noses, protocol):
    detections = read_pickle(pickle.dumps(build_content(noses), protocol))
    assert (detections.joints, detections.frames.tolist()) == (("nose", "tail"), [7, 10])
    assert_array_equal(detections.xy[0, 0], NOSES)
    assert_array_equal(detections.scores[:, 0], [[1, 0.5, 0.75], [0.25, np.nan, np.nan]])
    assert np.isnan(detections.xy[:, 1]).all()


def test_numpy_1_files_are_read(read_pickle):
    old = pickle.dumps(build_content(), 3).replace(b"numpy._core", b"numpy.core")
    assert_array_equal(read_pickle(old).xy[0, 0], NOSES)


def test_globals_are_never_called(read_pickle, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    for data in (FileCreator(), build_content() | {"frame011": np.array([FileCreator()])}):
        with pytest.raises(ValueError, match=r"near byte \d+: .*only plain containers"):
            read_pickle(data)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "expected DeepLabCut's _full.pickle"),
        (build_content(NOSES[:2]), r"frame007, joint 'nose': coordinates of shape \(2, 2\) for 3"),
        (
            build_content(NOSES.astype(object)),
            "frame007, joint 'nose': expected an array of numbers",
        ),
        (build_content(NOSES * np.inf), "frame 7, joint 'nose'"),
        (build_content() | {"frame8": {}}, "frame8: expected lists"),
        (build_content() | {"frame7": {}}, "same frame"),
        (build_content() | {"img.png": {}}, "got 'img.png'"),
        (build_content() | {"metadata": {"all_joints_names": ["nose"]}}, "frame007: 2 joints"),
        (pickle.dumps(build_content())[:-40], "near byte"),
        (b"", "truncated"),
        (b"frame,joint\n", "not a pickle"),
        (b"\x80\x04Nr\xff\xff\xff\x7f.", "expected DeepLabCut's"),
        (b"\x80\x05\x96\x00\x00\x00\x00\x10\x00\x00\x00.", "near byte"),
        (b"\x80\x04})" + b"\x85" * 300 + b"Ns.", "tuple as a key"),
        (pickle.dumps({1, 2}), "opcode EMPTY_SET"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_file_and_location(read_pickle, data, message):
    with pytest.raises(ValueError, match=rf"video_full\.pickle.*{message}"):
        read_pickle(data)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_corrupt_bytes_are_read_or_rejected_with_the_file_name(read_pickle, protocol):
    rng, original, messages = random.Random(protocol), pickle.dumps(build_content(), protocol), []
    for _ in range(700):
        corrupted = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            corrupted[rng.randrange(len(original))] = rng.randrange(256)
        try:
            read_pickle(bytes(corrupted))
        except ValueError as error:
            messages.append(str(error))
    assert 100 < len(messages) < 650
    assert all("video_full.pickle" in message for message in messages)


def build_cost_content(counts, costs):
    """Return content whose frames have `counts` noses, of increasing score, and two tails."""
    metadata = {"all_joints_names": ["nose", "tail"], "PAFgraph": [[0, 1], [np.int64(1), 0]]}
    content = {"metadata": metadata}
    for frame, count in enumerate(counts):
        content[f"frame{frame}"] = {
            "coordinates": ([np.arange(2.0 * count).reshape(-1, 2), NOSES[:2]],),
            "confidence": [np.linspace(0.5, 1, count)[:, None], np.ones((2, 1))],
            "costs": costs(count),
        }
    return content


def build_costs(count):
    return {np.int64(1): {"m1": np.arange(2 * count, dtype="f2").reshape(2, count)}}


@pytest.mark.parametrize("protocol", [2, 5])
def test_costs_are_the_affinities_of_their_limbs(read_pickle, protocol):
    detections = read_pickle(pickle.dumps(build_cost_content([3, 0, 1], build_costs), protocol))
    assert (detections.grouping, detections.limbs.tolist()) == (None, [[1, 0]])
    expected = np.full((3, 1, 3, 3), np.nan)
    expected[0, 0, :2], expected[2, 0, :2, 0] = [[0, 1, 2], [3, 4, 5]], [0, 1]
    assert_array_equal(detections.affinities, expected)


def test_crowded_frame_has_affinities_for_its_best_peaks(read_pickle):
    detections = read_pickle(build_cost_content([40] + [2] * 100, build_costs))
    assert detections.affinities.shape == (101, 1, 2, 2)
    assert detections.xy[0, 0, :2, 0].tolist() == [78, 76]
    assert detections.affinities[0, 0].tolist() == [[39, 38], [79, 78]]
    assert len(detections.candidates.score) == 40 + 2 + 400


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (lambda _: build_costs(2), r"frame0, limb 1, 'm1': expected shape \(2, 3\), got \(2, 2\)"),
        (lambda _: {2: {}}, "frame0: the keys of 'costs' must be indices"),
    ],
)
def test_costs_must_match_the_peaks(read_pickle, costs, message):
    with pytest.raises(ValueError, match=message):
        read_pickle(build_cost_content([3], costs))


def test_pytorch_engine_gives_instances_and_unique_body_parts(read_pickle):
    frame = {
        "coordinates": ([NOSES, NOSES + 9, NOSES[:1]],),
        "confidence": [np.array([[1], [-1], [1]]), np.ones((3, 1)), np.ones((1, 1))],
        "costs": None,
    }
    metadata = {"all_joints_names": ["nose", "tail", "corner"], "PAFgraph": None}
    detections = read_pickle({"metadata": metadata, "frame0": frame})
    assert (detections.grouping, detections.unique_joints) == ("instances", ("corner",))
    assert_array_equal(detections.xy[0, 0, :, 0], [1.5, np.nan, 5])
