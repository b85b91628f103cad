"""Reading, validating and aligning meshes."""

import zipfile

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from orthofuse.tracking.face import FaceModel, anatomy
from orthofuse.tracking.face.mesh_files import _read_npz

MODEL_VERTICES, TRIANGLES = anatomy.create_average_mesh()
# The convention of modelling programs: centimetres, y up, pointing along +z.
FILE_SCALE = 14 * np.array([1, -1, -1])
VERTICES = MODEL_VERTICES * FILE_SCALE + [3, 160, 0]
SMILE = anatomy.create_expression_modes(MODEL_VERTICES)["smile"] * FILE_SCALE


def format_obj(vertices=VERTICES, faces=TRIANGLES + 1, index="{}"):
    lines = ["v {:.6f} {:.6f} {:.6f}".format(*vertex) for vertex in vertices]
    return "\n".join(lines + ["f " + " ".join(map(index.format, face)) for face in faces]) + "\n"


def assert_is_average_face(model):
    np.testing.assert_allclose(model.surface.rest, MODEL_VERTICES, atol=0.02)
    assert model.skin.normals[:, 2].mean() < -0.3


@pytest.mark.parametrize("seed", range(3))
def test_alignment_is_independent_of_unit_axes_and_winding(seed):
    rotation = Rotation.create_group("O")[7 * seed + 1]
    assert_is_average_face(
        FaceModel(rotation.apply(VERTICES) * 100.0 ** (seed - 1), TRIANGLES[:, :: (-1) ** seed])
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + format_obj(index="{0}/{0}/{0}").replace("\n", " # é\r\nvn 0 0 1\r\n\r\n"),
        format_obj(faces=TRIANGLES - len(VERTICES), index="{}//1").replace(" ", "\t"),
        format_obj(faces=TRIANGLES.reshape(-1, 6)[:, [0, 4, 1, 2]] + 1),
    ],
    ids=["windows", "relative indices", "quads"],
)
def test_obj_syntax_variants_are_read(tmp_path, text):
    (path := tmp_path / "Face.OBJ").write_bytes(text.encode())
    model = FaceModel.load(path)
    assert_is_average_face(model)
    assert len(model.triangles) == len(TRIANGLES)


def test_obj_and_npz_blendshapes_become_expressions(tmp_path, track_scene):
    (tmp_path / "face.obj").write_text(format_obj())
    (tmp_path / "grin.obj").write_text(format_obj(VERTICES + SMILE))
    np.savez(
        tmp_path / "face.npz",
        vertices=VERTICES,
        triangles=TRIANGLES,
        expression_deltas=[SMILE],
        expression_names=[b"grin"],
        identity_deltas=[0.01 * MODEL_VERTICES, SMILE / 9],
    )
    from_obj = FaceModel.load(tmp_path / "face.obj", [tmp_path / "grin.obj"])
    from_npz = FaceModel.load(tmp_path / "face.npz")
    assert (len(from_obj.shape_names), len(from_npz.shape_names)) == (80, 2)
    for model in (from_obj, from_npz):
        np.testing.assert_allclose(model.surface.basis[..., 0], SMILE / FILE_SCALE, atol=1e-3)
        ok, faces, errors = track_scene(frame_count=25, model=model)
        assert ok.all()
        assert errors.mean() < 0.03
        assert list(faces[-1].expression) == ["grin"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"triangles": TRIANGLES + 1}, f"indices from 0 to .*, got {len(VERTICES)}"),
        ({"triangles": -TRIANGLES}, r"got -\d+ in row 0"),
        ({"triangles": TRIANGLES + 0.5}, "got 0.5 in row 0"),
        ({"triangles": 0 * TRIANGLES}, "positive total area"),
        ({"triangles": None}, "must have an array 'triangles'"),
        ({"vertices": VERTICES[:, :2]}, r"vertices must have shape \(n, 3\)"),
        ({"vertices": VERTICES * [1, np.nan, 1]}, "vertices must be finite .* got nan in row 0"),
        ({"vertices": VERTICES * 1e200}, "vertices must be finite and within"),
        ({"vertices": VERTICES * [1, 1, 0]}, "must be shaped like a face"),
        ({"vertices": np.vstack([[1e6, 0, 0], VERTICES[1:]])}, "must be shaped like a face"),
        ({"vertices": VERTICES.astype(object)}, "Object arrays"),
        ({"expression_deltas": [SMILE[:-1]]}, f"'expression_0' .* got {len(VERTICES) - 1}"),
        ({"expression_deltas": [VERTICES + SMILE]}, "displacements"),
        ({"expression_deltas": [100 * VERTICES]}, "as large as the mesh"),
        ({"identity_deltas": SMILE}, r"identity_deltas must have shape \(k, n, 3\)"),
        ({"expression_deltas": [SMILE], "expression_names": ["a", "b"]}, "one unique name"),
        ({"blendshapes": [SMILE]}, "must be named .* got 'blendshapes'"),
    ],
)
def test_invalid_npz_error_names_file_and_cause(tmp_path, changes, message):
    arrays = {"vertices": VERTICES, "triangles": TRIANGLES} | changes
    np.savez(tmp_path / "invalid.npz", **{k: v for k, v in arrays.items() if v is not None})
    with pytest.raises(ValueError, match=rf"invalid\.npz: .*{message}"):
        FaceModel.load(tmp_path / "invalid.npz")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("invalid.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4", "line 4: .*at most 3, got 4"),
        ("invalid.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2", "line 4: .*count from 1.*got 0"),
        ("invalid.obj", "v 0 0 0\nf -1 -2 -3", "line 2: .*got -2"),
        ("invalid.obj", "v 0,5 0 0", "line 1: .*'0,5'"),
        ("invalid.obj", "v 0 0", "line 1: .*at least 3 values, got 2"),
        ("invalid.obj", "v 0 0 0\nf 1 1 1\0\0\0", "line 2: expected an OBJ statement"),
        ("invalid.obj", "v 0 0 0\n2 3\nf 1 1 1", "line 2: expected an OBJ statement"),
        ("invalid.obj", "v 0 0 0", "triangles must have shape"),
        ("invalid.obj", "", "an OBJ file must have vertices"),
        ("invalid.npz", "text", "not a valid npz"),
        ("invalid.ply", "", ".*must be .obj or .npz, got '.ply'"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: {message}"):
        FaceModel.load(tmp_path / name)


def test_mismatched_blendshape_error_names_both_files(tmp_path):
    (tmp_path / "face.obj").write_text(format_obj())
    (tmp_path / "grin.obj").write_text(format_obj(VERTICES[:9], []))
    with pytest.raises(ValueError, match=r"grin\.obj: .* vertices of face\.obj, got 9"):
        FaceModel.load(tmp_path / "face.obj", [tmp_path / "grin.obj"])


def add_ellipsoids(*parts):
    """Return the average mesh, with a closed surface for each (centre, radii)."""
    sphere = np.random.default_rng(0).normal(size=(300, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    vertices, triangles = MODEL_VERTICES, TRIANGLES
    for centre, radii in parts:
        triangles = np.vstack([triangles, ConvexHull(sphere).simplices + len(vertices)])
        vertices = np.vstack([vertices, sphere * radii + centre])
    return vertices, triangles


SKULL, NECK = ([0, -0.2, 0.25], [0.48, 0.65, 0.6]), ([0, 0.8, 0.2], [0.35, 0.5, 0.35])
SHOULDERS = [0, 1.6, 0.3], [1.5, 0.6, 0.7]


@pytest.mark.parametrize("parts", [[SKULL], [SKULL, NECK, SHOULDERS]], ids=["head", "bust"])
def test_face_of_whole_head_is_aligned_and_tracked(parts, track_scene):
    vertices, triangles = add_ellipsoids(*parts)
    model = FaceModel(vertices * FILE_SCALE, triangles)
    np.testing.assert_allclose(model.surface.rest[: len(MODEL_VERTICES)], MODEL_VERTICES, atol=0.02)
    ok, _, errors = track_scene(frame_count=25, model=model)
    assert ok.all()
    assert errors.mean() < 0.02


def test_slightly_rotated_mesh_is_aligned():
    rotation = Rotation.from_euler("xyz", [10, -8, 5], degrees=True)
    assert_is_average_face(FaceModel(rotation.apply(VERTICES), TRIANGLES))


def test_mixed_winding_gives_outward_normals(model):
    is_left = MODEL_VERTICES[TRIANGLES[:, :1], 0] < 0
    mirrored = FaceModel(VERTICES, np.where(is_left, TRIANGLES[:, ::-1], TRIANGLES))
    assert np.sum(mirrored.surface.normals * model.surface.normals, axis=1).min() > 0.9


def test_ellipsoid_is_rejected():
    vertices, triangles = add_ellipsoids(([0, 0, 0], [1, 1.3, 1.2]))
    with pytest.raises(ValueError, match="must be shaped like a face"):
        FaceModel(vertices, triangles[len(TRIANGLES) :])


def test_obj_blendshapes_count_toward_mode_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("orthofuse.tracking.face.mesh.MAX_MODES", 1)
    paths = [tmp_path / f"{name}.obj" for name in ("face", "grin", "laugh")]
    for strength, path in enumerate(paths):
        path.write_text(format_obj(VERTICES + strength * SMILE))
    with pytest.raises(ValueError, match="at most 1 blendshapes, got 2"):
        FaceModel.load(paths[0], paths[1:])


@pytest.mark.parametrize("save_arrays", [np.savez, np.savez_compressed])
def test_corrupt_npz_byte_raises_value_error_or_changes_no_array(tmp_path, save_arrays):
    expected = {"vertices": np.eye(3), "expression_deltas": np.ones((1, 3, 3))}
    save_arrays(path := tmp_path / "face.npz", **expected)
    contents, error_count = path.read_bytes(), 0
    for offset in range(len(contents)):
        for mask in (0x01, 0x4D):
            corrupt = bytearray(contents)
            corrupt[offset] ^= mask
            path.write_bytes(corrupt)
            try:
                np.testing.assert_equal(_read_npz(path), expected)
            except ValueError:
                error_count += 1
    assert error_count > len(contents), "most bytes are covered by a checksum or a signature"


def test_npz_with_corrupt_array_shape_fails_its_checksum(tmp_path):
    np.savez(path := tmp_path / "face.npz", vertices=VERTICES, triangles=TRIANGLES)
    shape = str(TRIANGLES.shape).encode()
    path.write_bytes(path.read_bytes().replace(shape, b"(1" + shape[2:]))
    with pytest.raises(ValueError, match=r"face\.npz: .*CRC.*triangles"):
        FaceModel.load(path)


def test_npz_members_that_are_not_arrays_are_ignored(tmp_path):
    np.savez(path := tmp_path / "face.npz", vertices=VERTICES, triangles=TRIANGLES)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("LICENSE.txt", "text")
    assert_is_average_face(FaceModel.load(path))
