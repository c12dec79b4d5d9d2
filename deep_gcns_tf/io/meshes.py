"""Reads OBJ, OFF and STL files, preserving the order of their vertices and faces.

Label files refer to vertices and faces by index. Trimesh's readers change those indices: they
reorder faces by material, split vertices by texture coordinate, and triangulate polygons.
"""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import plyfile

from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io import stl, triangulation
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.field_names import XYZ
from deep_gcns_tf.io.clouds.registry import write_cloud
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.colors import get_class_colors

MESH_SUFFIXES = ".obj", ".off", ".stl"
MESH_OUTPUT_SUFFIXES = ".ply", ".obj"


def drop_stl_copies(paths: Sequence[Path]) -> list[Path]:
    """Returns `paths` without each STL file that has the directory and stem of another file."""
    stems = {path.with_suffix("") for path in paths if path.suffix.lower() != ".stl"}
    return [p for p in paths if p.suffix.lower() != ".stl" or p.with_suffix("") not in stems]


def deduplicate_edges(pairs: np.ndarray) -> np.ndarray:
    """Returns the unique undirected edges among (n, 2) pairs, in order of first appearance."""
    edges = np.sort(pairs, axis=1)
    _, first = np.unique(edges[:, 0] * (edges.max() + 1) + edges[:, 1], return_index=True)
    return edges[np.sort(first)]


@dataclasses.dataclass(frozen=True)
class MeshFile:
    """A mesh in its file's order. Construction raises `ValueError` if it is invalid."""

    vertices: np.ndarray  # (n, 3)
    corners: np.ndarray  # The concatenated vertex indices of all faces.
    face_sizes: np.ndarray  # The corner count of each face.

    def __post_init__(self) -> None:
        if not (self.face_sizes >= 3).any():
            raise ValueError("it has no faces, only points or lines")
        count = len(self.vertices)
        if (is_missing := (self.corners < 0) | (self.corners >= count)).any():
            face = np.searchsorted(np.cumsum(self.face_sizes), is_missing.argmax(), "right") + 1
            raise ValueError(f"face {face} references a vertex that is not among its {count}")
        is_finite = np.isfinite(self.vertices).all(axis=1)
        if not is_finite.all():
            raise ValueError(f"vertex {is_finite.argmin() + 1} is NaN or infinite")

    def _compute_face_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns, for each corner, the indices of its face's first and last corners."""
        ends = np.repeat(np.cumsum(self.face_sizes), self.face_sizes)
        return ends - np.repeat(self.face_sizes, self.face_sizes), ends - 1

    def triangulate_faces(self) -> np.ndarray:
        """Returns (m, 3) vertex indices that cover each face exactly, convex or not."""
        return triangulation.correct_fans(self.vertices, self.triangulate_fans(), self.face_sizes)

    def triangulate_fans(self) -> np.ndarray:
        """Returns (m, 3) vertex indices, with each face as a fan from its first corner."""
        first, last = self._compute_face_bounds()
        indices = np.arange(len(self.corners))
        middle = indices[(indices != first) & (indices != last)]
        return self.corners[np.stack([first[middle], middle, middle + 1], axis=1)]

    def list_edges(self) -> np.ndarray:
        """Returns the unique edges in order of first appearance in the faces, as MeshCNN does."""
        first, last = self._compute_face_bounds()
        indices = np.arange(len(self.corners))
        following = np.where(indices == last, first, indices + 1)
        return deduplicate_edges(np.stack([self.corners, self.corners[following]], axis=1))


def _parse_vertices(rows: Sequence[str]) -> np.ndarray:
    """Parses the first three columns, which a color may follow."""
    try:
        return np.loadtxt(rows, usecols=range(3), ndmin=2) if len(rows) else np.empty((0, 3))
    except ValueError:
        if any(len(row.split()) < 3 for row in rows):
            raise ValueError("a vertex has fewer than three coordinates") from None
        raise


def _parse_ragged_rows(rows: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the concatenated values and each row's length, using NaN as a row delimiter."""
    values = np.array(" nan ".join([*rows, ""]).split(), float)
    ends = np.flatnonzero(np.isnan(values))
    if len(ends) != len(rows):
        raise ValueError("a face contains NaN")
    return np.delete(values, ends), np.diff(ends, prepend=-1) - 1


def _cast_to_indices(values: np.ndarray) -> np.ndarray:
    if not (np.isfinite(values).all() and (values % 1 == 0).all()):
        raise ValueError("a face contains a non-integer value")
    return values.astype(np.int64)


def _parse_obj(text: str) -> MeshFile:
    text = re.sub(r"\\[ \t]*\n", " ", text)  # A backslash continues a line.
    text = re.sub(r"/\S*", "", text)  # Texture coordinates and normals.
    lines = re.findall(r"\n[ \t]*([vf][ \t].*)", "\n" + text)
    is_vertex = np.array([line[0] == "v" for line in lines], bool)
    rows = np.array([line[1:] for line in lines], object)
    values, sizes = _parse_ragged_rows(rows[~is_vertex].tolist())
    # Indices start at 1. Negative ones are relative to the latest vertex.
    vertices_before = np.repeat(np.cumsum(is_vertex)[~is_vertex], sizes)
    corners = _cast_to_indices(values) + np.where(values < 0, vertices_before, -1)
    return MeshFile(_parse_vertices(rows[is_vertex].tolist()), corners, sizes)


def _parse_off(text: str) -> MeshFile:
    header = re.match(r"\s*[A-Z]*OFF\s*(\d+)[ \t]+(\d+).*", text)
    if header is None:
        raise ValueError("it does not start with OFF and the vertex and face counts")
    num_vertices, num_faces = map(int, header.groups())
    rows = list(filter(str.strip, text[header.end() :].splitlines()))
    if len(rows) < num_vertices + num_faces:
        raise ValueError(f"{num_vertices} vertices and {num_faces} faces need more lines")

    # A face's row has its size, its corners, and optionally a color.
    values, lengths = _parse_ragged_rows(rows[num_vertices : num_vertices + num_faces])
    starts = np.cumsum(lengths) - lengths
    sizes = _cast_to_indices(values[starts]).clip(min=0)
    if (is_short := lengths <= sizes).any():
        face = is_short.argmax()
        raise ValueError(f"face {face + 1} has fewer than its {sizes[face]} corners")
    indices = np.arange(len(values)) - np.repeat(starts, lengths)
    corners = _cast_to_indices(values[(indices > 0) & (indices <= np.repeat(sizes, lengths))])
    return MeshFile(_parse_vertices(rows[:num_vertices]), corners, sizes)


def read_mesh_file(path: Path) -> MeshFile:
    with translate_read_errors(path, "a mesh"):
        if path.suffix.lower() == ".stl":
            vertices, corners = stl.parse_stl(path.read_bytes())
            return MeshFile(vertices, corners, np.full(len(corners) // 3, 3))
        parse_mesh = _parse_obj if path.suffix.lower() == ".obj" else _parse_off
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return parse_mesh(re.sub("#.*", "", text))


def build_mesh_file(source: str, vertices: np.ndarray, faces: Any) -> MeshFile:
    """Builds a validated mesh. `faces` is a 2D array of vertex indices, or ragged lists."""
    with translate_read_errors(source, "a mesh"):
        if isinstance(faces, np.ndarray) and faces.ndim == 2:
            corners, sizes = faces.ravel(), np.full(len(faces), faces.shape[1])
        else:
            corners, sizes = np.concatenate(list(faces)), np.array(list(map(len, faces)))
        return MeshFile(vertices, _cast_to_indices(corners), sizes)


def write_mesh(
    path: Path, mesh: MeshFile, classes: np.ndarray, attributes: dict[str, np.ndarray]
) -> None:
    """Writes PLY or OBJ with vertices colored by class. Only PLY stores `attributes`."""
    colors = (255 * get_class_colors(classes)[:, :3]).astype(np.uint8)
    if path.suffix.lower() == ".ply":
        return _write_ply(path, mesh, colors, attributes)
    if any(name.startswith("probability") for name in attributes):
        raise InputError("OBJ cannot store --probabilities. Write .ply or .csv instead.")
    vertex_columns = [*mesh.vertices.T.tolist(), *(colors.T / 255).tolist()]
    face_columns = (mesh.triangulate_faces().T + 1).tolist()
    with files.write_atomically(path) as temporary_path, temporary_path.open("w") as file:
        # `{}` gives the shortest decimal that preserves a float64.
        file.writelines(map("v {} {} {} {:.4f} {:.4f} {:.4f}\n".format, *vertex_columns))
        file.writelines(map("f {} {} {}\n".format, *face_columns))


def _write_ply(
    path: Path, mesh: MeshFile, colors: np.ndarray, attributes: dict[str, np.ndarray]
) -> None:
    """Writes the vertices as a cloud, in float64, so that both have the same fields."""
    triangles = mesh.triangulate_faces()
    faces = np.empty(len(triangles), [("vertex_indices", "i4", 3)])
    faces["vertex_indices"] = triangles
    names = *XYZ, "red", "green", "blue"
    fields = dict(zip(names, [*mesh.vertices.T, *colors.T], strict=True))
    original = plyfile.PlyData([plyfile.PlyElement.describe(faces, "face")])
    write_cloud(path, Cloud(str(path), fields, original), attributes)
