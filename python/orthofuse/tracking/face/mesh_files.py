"""Reading meshes and blendshapes from OBJ and npz files."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from orthofuse._files import StrPath
from orthofuse.tracking.face.alignment import align_mesh
from orthofuse.tracking.face.geometry import Array
from orthofuse.tracking.face.mesh import Mesh, validate_mesh


def read_mesh(path: StrPath, blendshapes: Iterable[StrPath] = ()) -> Mesh:
    """Read, validate and align a mesh. `FaceModel.load` documents the parameters and errors."""
    path = Path(path)
    if isinstance(blendshapes, str | os.PathLike):
        blendshapes = [blendshapes]
    with _add_path_to_errors(path):
        match path.suffix.lower():
            case ".npz":
                mesh = _convert_npz_arrays(_read_npz(path))
            case ".obj":
                mesh = validate_mesh(*_read_obj(path), {}, {})
            case suffix:
                raise ValueError(f"a mesh file's suffix must be .obj or .npz, got {suffix!r}")

    expressions = dict(mesh.expressions)
    for blendshape_path in map(Path, blendshapes):
        with _add_path_to_errors(blendshape_path):
            name, (vertices, _) = blendshape_path.stem, _read_obj(blendshape_path)
            if len(vertices) != len(mesh.vertices):
                raise ValueError(
                    f"a blendshape must have the {len(mesh.vertices)} vertices of {path.name}, "
                    f"got {len(vertices)}"
                )
            if name in expressions:
                raise ValueError(f"blendshape names must be unique, got {name!r} twice")
            mode = {name: vertices - mesh.vertices}
            expressions |= validate_mesh(vertices, mesh.triangles, mode, {}).expressions
    with _add_path_to_errors(path):
        return align_mesh(validate_mesh(mesh.vertices, mesh.triangles, expressions, mesh.shapes))


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read_npz(path: Path) -> dict[str, Array]:
    """Read every array, and verify every checksum.

    `np.load` verifies none if a corrupt array header makes it stop before the member's end.
    """
    contents = io.BytesIO(path.read_bytes())
    try:
        with ZipFile(contents) as archive:
            # A corrupt comment length hides the directory entries that follow it.
            if any(b"PK\x01\x02" in member.comment for member in archive.infolist()):
                raise ValueError("a directory entry overlaps the next")
            members = {member.filename: archive.read(member) for member in archive.infolist()}
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(data))
            for name, data in members.items()
            if name.endswith(".npy")
        }
    # zipfile, each decompressor and NumPy's header parser raise unrelated, undocumented types.
    except Exception as error:
        raise ValueError(
            f"not a valid npz archive: {str(error) or type(error).__name__}"
        ) from error


def _convert_npz_arrays(arrays: dict[str, Array]) -> Mesh:
    for name in ("vertices", "triangles"):
        if name not in arrays:
            raise ValueError(f"the archive must have an array {name!r}, got {list(arrays)}")
    # Blendshapes under another name would be ignored silently.
    for name in sorted(arrays.keys() - {"expression_deltas", "identity_deltas"}):
        if arrays[name].ndim == 3 and arrays[name].shape[1:] == arrays["vertices"].shape:
            raise ValueError(
                f"blendshapes must be named 'expression_deltas' or 'identity_deltas', got {name!r}"
            )

    def get_modes(kind: str) -> dict[str, Array]:
        deltas = arrays.get(f"{kind}_deltas", np.empty((0, 0, 3)))
        if deltas.ndim != 3:
            raise ValueError(f"{kind}_deltas must have shape (k, n, 3), got {deltas.shape}")
        default_names = [f"{kind}_{index}" for index in range(len(deltas))]
        values = np.ravel(arrays.get(f"{kind}_names", default_names)).tolist()
        names = [value.decode() if isinstance(value, bytes) else str(value) for value in values]
        if not len(names) == len(set(names)) == len(deltas):
            raise ValueError(
                f"{kind}_names must have one unique name for each of the {len(deltas)} "
                f"{kind}_deltas, got {names}"
            )
        return dict(zip(names, deltas, strict=True))

    return validate_mesh(
        arrays["vertices"], arrays["triangles"], get_modes("expression"), get_modes("identity")
    )


def _read_obj(path: Path) -> tuple[Array, Array]:
    """Return the (n, 3) vertices, and the polygons as (m, 3) triangle fans."""
    vertices: list[list[float]] = []
    triangles: list[tuple[int, int, int]] = []
    max_index, max_index_line = 0, 0
    # Only comments and names may be non-ASCII, and neither is used.
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ")
    for line_number, line in enumerate(text.split("\n"), start=1):
        if not (fields := line.partition("#")[0].split()):
            continue
        keyword, *values = fields
        try:
            if "\0" in line or not keyword.isidentifier():
                raise ValueError(f"expected an OBJ statement in UTF-8 text, got {line[:20]!r}")
            if keyword in ("v", "f") and len(values) < 3:
                raise ValueError(f"{keyword!r} must have at least 3 values, got {len(values)}")
            if keyword == "v":
                vertices.append([float(value) for value in values[:3]])
            elif keyword == "f":
                indices = [_parse_vertex_index(value, len(vertices)) for value in values]
                if max(indices) > max_index:
                    max_index, max_index_line = max(indices), line_number
                triangles.extend((indices[0], b, c) for b, c in pairwise(indices[1:]))
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}") from error
    if not vertices:
        raise ValueError("an OBJ file must have vertices as lines 'v x y z', got none")
    if max_index >= len(vertices):
        raise ValueError(
            f"line {max_index_line}: a vertex index must be at most {len(vertices)}, "
            f"got {max_index + 1}"
        )
    return np.array(vertices), np.array(triangles).reshape(-1, 3)


def _parse_vertex_index(field: str, vertex_count: int) -> int:
    """Return a 0-based index. In OBJ, 1 is the first vertex and -1 the latest of `vertex_count`."""
    index = int(field.partition("/")[0])
    if index == 0 or index < -vertex_count:
        raise ValueError(
            f"a vertex index must count from 1, or back over the {vertex_count} preceding "
            f"vertices from -1, got {index}"
        )
    return index - 1 if index > 0 else vertex_count + index
