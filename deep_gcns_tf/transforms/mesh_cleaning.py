"""Removes a mesh's duplicates, outliers and inconsistent winding, and samples its surface."""

from pathlib import Path

import numpy as np
import scipy.sparse
import trimesh
from scipy.sparse.csgraph import connected_components

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.triangulation import compute_area_vectors
from deep_gcns_tf.transforms.outliers import find_mesh_outliers
from deep_gcns_tf.utils.logging import log

NO_NODE = -1


def clean_mesh(
    vertices: np.ndarray, triangles: np.ndarray, source: Path
) -> tuple[trimesh.Trimesh, np.ndarray]:
    """Returns a mesh with one node per position and outward faces, and each vertex's node index.

    A mesh that is already clean is unchanged.
    """
    originals = _find_first_duplicates(vertices)
    faces = _deduplicate_faces(originals[triangles])
    vertices, faces = _remove_outliers(vertices, faces, source)

    used = np.unique(faces)
    nodes = np.full(len(vertices), NO_NODE)
    nodes[used] = np.arange(len(used))
    vertices, faces, node_of_vertex = vertices[used], nodes[faces], nodes[originals]
    if not len(faces) or not compute_area_vectors(vertices[faces]).any():
        raise InputError(f"The faces of {source} have no area. Export it as a surface.")
    if unused_count := np.count_nonzero(node_of_vertex == NO_NODE):
        log.warning(
            f"{source} has {unused_count} vertices off its surface, which get no label. Check that "
            "the file is not truncated."
        )
    mesh = trimesh.Trimesh(vertices, _orient_outward(vertices, faces), process=False)
    return mesh, node_of_vertex


def _find_first_duplicates(rows: np.ndarray) -> np.ndarray:
    """Returns, for each row, the index of the first row that equals it."""
    order = np.lexsort(rows.T)
    is_first = np.append(True, np.diff(rows[order], axis=0).any(axis=1))
    first_indices = np.empty(len(rows), np.int64)
    first_indices[order] = order[is_first][np.cumsum(is_first) - 1]
    return first_indices


def _deduplicate_faces(faces: np.ndarray) -> np.ndarray:
    """Drops degenerate and repeated faces. Files list a two-sided face twice."""
    corners = np.sort(faces, axis=1)
    is_first = _find_first_duplicates(corners) == np.arange(len(faces))
    return faces[is_first & np.diff(corners, axis=1).all(axis=1)]


def _remove_outliers(
    vertices: np.ndarray, faces: np.ndarray, source: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Moves an outlier vertex to the mean of its neighbors, or drops its detached faces."""
    used = np.unique(faces)
    if not len(used):
        return vertices, faces
    is_outlier, size = find_mesh_outliers(vertices[used])
    outliers = used[is_outlier]

    vertices = vertices.copy()
    for vertex in outliers:
        is_incident = (faces == vertex).any(axis=1)
        base = vertices[np.setdiff1d(faces[is_incident], outliers)]
        if not len(base):
            faces = faces[~is_incident]
        elif np.ptp(base, axis=0).max() < size / 2:  # On a wider base, it is the tip of a cone.
            vertices[vertex] = base.mean(axis=0)
            log.warning(f"{source}: vertex {vertex + 1} is an outlier. Moved it to its neighbors.")
    return vertices, faces


def _flip_faces(faces: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask[:, None], faces[:, ::-1], faces)


def _unify_winding(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the faces with consistent winding per connected patch, and their patch indices.

    Face i has a front, i, and a back, i + count. Two faces that run along their shared edge in
    opposite directions join front to front, and otherwise front to back. A patch then has two
    connected sides, and every face turns its front to the one with the lower index. (Trimesh's
    `fix_winding` needs networkx, and walks the faces in Python.)
    """
    count = len(faces)
    starts, ends = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    keys = np.minimum(starts, ends) * (faces.max() + 1) + np.maximum(starts, ends)
    order = np.argsort(keys)
    _, first_indices, uses = np.unique(keys[order], return_index=True, return_counts=True)
    shared = first_indices[uses == 2]  # Where more faces meet, patches end.
    edges, opposites = order[shared], order[shared + 1]
    is_inconsistent = starts[edges] == starts[opposites]
    face_indices, adjacent_indices = edges // 3, opposites // 3 + count * is_inconsistent
    links = np.concatenate(
        [[face_indices, adjacent_indices], [face_indices + count, adjacent_indices + count]], axis=1
    )
    size = 2 * count
    matrix = scipy.sparse.coo_array((np.ones(links.shape[1]), links % size), (size, size))
    front_side, back_side = connected_components(matrix, directed=False)[1].reshape(2, count)
    return _flip_faces(faces, back_side < front_side), np.minimum(front_side, back_side)


def _orient_outward(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Winds each patch so that it faces away from its center or, if it is flat, upward."""
    faces, patches = _unify_winding(faces)
    corners = (vertices[faces] - vertices.mean(axis=0)) / np.ptp(vertices, axis=0).max()
    normals, centroids = compute_area_vectors(corners), corners.mean(axis=1)
    areas = np.linalg.norm(normals, axis=1) + 1e-30
    moments = np.stack([np.bincount(patches, areas * axis) for axis in centroids.T], axis=1)
    centers = moments[patches] / np.bincount(patches, areas)[patches, None]
    tie_break = 1e-5 * np.array([0.01, 1, 0.1])  # Meshes have y up.
    volumes = np.bincount(patches, (normals * (centroids - centers + tie_break)).sum(axis=1))
    return _flip_faces(faces, volumes[patches] < 0)


def sample_surface(
    vertices: np.ndarray, triangles: np.ndarray, count: int, rng: np.random.Generator, source: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` points, uniform by area, and the nearest vertex of each one's triangle."""
    areas = np.linalg.norm(compute_area_vectors(vertices[triangles].astype(np.float64)), axis=1)
    if not areas.sum() > 0:
        raise InputError(f"The faces of {source} have no area. Export it as a surface.")
    corners = triangles[rng.choice(len(triangles), count, p=areas / areas.sum())]
    weights = rng.dirichlet([1, 1, 1], count)
    points = np.einsum("nc,ncd->nd", weights, vertices[corners])
    return points, corners[np.arange(count), weights.argmax(axis=1)]
