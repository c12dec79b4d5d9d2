"""Meshes as graphs of their vertices."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import trimesh

from deep_gcns_tf.datasets.discovery import index_files
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io import meshes
from deep_gcns_tf.io.graphs.edges import Edges, build_adjacency_matrix
from deep_gcns_tf.io.graphs.graph import UNLABELED, Graph
from deep_gcns_tf.io.meshes import MESH_SUFFIXES, MeshFile
from deep_gcns_tf.transforms import mesh_cleaning
from deep_gcns_tf.utils.logging import create_progress_bar, log_skipped_files

LABEL_TYPES = {".vseg": "vertices", ".seg": "faces", ".eseg": "edges"}


def list_meshes(directory: Path) -> list[Path]:
    """Returns the mesh files in `directory` and its direct subdirectories, except STL copies."""
    paths = sorted([*directory.glob("[!.]*"), *directory.glob("[!._]*/[!.]*")])
    return meshes.drop_stl_copies([path for path in paths if path.suffix.lower() in MESH_SUFFIXES])


def log_skipped_meshes(directory: Path) -> None:
    """Reports the mesh files under `directory` that `list_meshes` omits."""
    paths = {path for path in directory.rglob("[!.]*") if path.suffix.lower() in MESH_SUFFIXES}
    skipped = sorted(paths - set(list_meshes(directory)))
    log_skipped_files(skipped, "an STL copy, over one directory deep, or under _* or .*")


def compute_vertex_features(mesh: trimesh.Trimesh, edges: np.ndarray) -> np.ndarray:
    """Returns scale-invariant features: position, normal, radius, curvatures and edge length."""
    low, high = mesh.bounds
    positions = (mesh.vertices - (low + high) / 2) / ((high - low).max() / 2)
    normals = mesh.vertex_normals
    adjacency = build_adjacency_matrix(edges, len(positions))
    degrees = np.maximum(adjacency.sum(axis=1), 1)
    laplacian = adjacency @ positions / degrees[:, None] - positions
    lengths = np.linalg.norm(np.diff(positions[edges], axis=1)[:, 0], axis=1)
    spacing = build_adjacency_matrix(edges, len(positions), lengths).sum(axis=1)
    spacing = np.maximum(spacing / degrees, 1e-9)
    radius = np.linalg.norm(positions, axis=1)
    scalars = [
        radius,
        (normals * positions).sum(axis=1) / np.maximum(radius, 1e-9),
        (normals * laplacian).sum(axis=1) / spacing,  # Mean curvature, in edge lengths.
        mesh.vertex_defects.clip(-2, 2),  # Gaussian curvature.
        spacing * np.sqrt(len(positions)) / 4,
    ]
    return np.column_stack([positions, normals, *scalars]).astype(np.float32)


def _read_labels(path: Path) -> np.ndarray:
    with translate_read_errors(path, "integers, one label per line"):
        labels = np.array(path.read_text(encoding="utf-8-sig").split(), float)
    invalid = labels[~np.isfinite(labels) | (labels != np.round(labels))]
    if len(invalid):
        raise InputError(f"{path} has the label {invalid[0]:g}. Use integers, or -1 for none.")
    return labels.astype(np.int64)


def _read_node_labels(path: Path, file: MeshFile, node_ids: np.ndarray, name: str) -> np.ndarray:
    """Returns each node's most frequent vertex, face or edge label, and the lowest in a tie."""
    labels, edges = _read_labels(path), file.list_edges()
    # For each element type: the concatenated vertex indices, and each element's vertex count.
    elements = {
        "vertices": (np.arange(len(file.vertices)), np.ones(len(file.vertices), int)),
        "faces": (file.corners, file.face_sizes),
        "edges": (edges.ravel(), np.full(len(edges), 2)),
    }
    vertices, sizes = elements[LABEL_TYPES[path.suffix.lower()]]
    if len(labels) != len(sizes):
        counts = [
            f"{len(elements[kind][1])} {kind} ({suffix})" for suffix, kind in LABEL_TYPES.items()
        ]
        raise InputError(
            f"{path} has {len(labels)} labels, but {name} has {', '.join(counts)}. Use the labels "
            "made for this mesh, with the extension for what they label."
        )
    values, codes = np.unique(labels, return_inverse=True)
    nodes, codes = node_ids[vertices], np.repeat(codes, sizes)
    is_valid = (nodes != mesh_cleaning.NO_NODE) & (values[codes] >= 0)
    votes = np.zeros((node_ids.max() + 1, len(values)), np.int32)
    np.add.at(votes, (nodes[is_valid], codes[is_valid]), 1)
    return np.where(votes.any(axis=1), values.astype(str)[votes.argmax(axis=1)], UNLABELED)


def read_mesh(
    path: Path, name: str, label_path: Path | None = None, use_fans: bool = False
) -> Graph:
    """Returns the cleaned mesh as a graph, unlabeled if `label_path` is None."""
    file = meshes.read_mesh_file(path)
    triangles = file.triangulate_fans() if use_fans else file.triangulate_faces()
    mesh, node_of_vertex = mesh_cleaning.clean_mesh(file.vertices, triangles, path)
    edges, size = meshes.deduplicate_edges(np.asarray(mesh.edges)), len(mesh.vertices)
    labels = np.full(size, UNLABELED)
    if label_path is not None:
        labels = _read_node_labels(label_path, file, node_of_vertex, path.name)
    graph = Graph(name, compute_vertex_features(mesh, edges), Edges.from_pairs(edges, size), labels)
    return dataclasses.replace(graph, mesh=mesh, mesh_file=file, node_of_vertex=node_of_vertex)


def find_label_files(mesh_paths: Iterable[Path], root: Path) -> dict[Path, Path]:
    """Maps each mesh to the label file with its stem in its directory, or else under `root`."""
    paths_by_stem: dict[str, list[Path]] = {}
    for path in root.rglob("[!.]*"):
        if path.suffix.lower() in LABEL_TYPES:
            paths_by_stem.setdefault(path.stem, []).append(path)
    label_files = {}
    for mesh_path in mesh_paths:
        paths = paths_by_stem.get(mesh_path.stem, [])
        paths = [path for path in paths if path.parent == mesh_path.parent] or paths
        if len(paths) != 1:
            raise InputError(
                f"{mesh_path} needs one label file named {mesh_path.stem} with one of "
                f"{', '.join(LABEL_TYPES)} in {root}, but there are {len(paths)}."
            )
        label_files[mesh_path] = paths[0]
    return label_files


def read_mesh_directory(root: Path, use_fans: bool = False) -> list[Graph]:
    paths = index_files(list_meshes(root), root)
    label_files = find_label_files(paths.values(), root)
    log_skipped_meshes(root)
    with create_progress_bar(paths.items(), "Reading meshes", "mesh") as items:
        return [read_mesh(path, name, label_files[path], use_fans) for name, path in items]
