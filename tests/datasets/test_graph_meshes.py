"""Tests cleaning meshes and computing their node features."""

import numpy as np
import pytest
import trimesh

from deep_gcns_tf.datasets.graphs import meshes
from tests.io.helpers import ELLIPSOID, flip_random_faces, write_obj

SHAPES = {
    "closed": ELLIPSOID,
    "open": ELLIPSOID.submesh([ELLIPSOID.triangles_center[:, 1] < 1])[0],
    "two bodies": ELLIPSOID + trimesh.creation.icosphere(1).apply_translation([2.5, 0, 0]),
    "flat": trimesh.Trimesh([[0, 0, 0], [0, 0, 1], [1, 0, 1], [1, 0, 0]], [[0, 1, 2], [0, 2, 3]]),
}


def write_and_read_mesh(directory, vertices, faces):
    return meshes.read_mesh(write_obj(directory / "mesh.obj", vertices, faces), "")


@pytest.mark.parametrize("fraction", [0.4, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_read_mesh_features_are_invariant_to_face_winding(tmp_path, shape, fraction):
    mesh = SHAPES[shape]
    flipped = write_and_read_mesh(tmp_path, mesh.vertices, flip_random_faces(mesh.faces, fraction))
    np.testing.assert_allclose(flipped.features[:, 3:6], mesh.vertex_normals, atol=1e-5)
    clean = write_and_read_mesh(tmp_path, mesh.vertices, mesh.faces)
    np.testing.assert_allclose(flipped.features, clean.features, atol=1e-5)


def test_read_mesh_deduplicates_two_sided_faces(tmp_path):
    doubled = write_and_read_mesh(
        tmp_path, ELLIPSOID.vertices, np.vstack([ELLIPSOID.faces[:, ::-1], ELLIPSOID.faces])
    )
    clean = write_and_read_mesh(tmp_path, ELLIPSOID.vertices, ELLIPSOID.faces)
    np.testing.assert_allclose(doubled.features, clean.features, atol=1e-5)


@pytest.mark.parametrize("outlier", ["vertex", "triangle", "spike"])
def test_read_mesh_excludes_outliers_from_scale(tmp_path, outlier):
    vertices, faces, size = ELLIPSOID.vertices.copy(), ELLIPSOID.faces, len(ELLIPSOID.vertices)
    if outlier == "spike":
        vertices[0] = 500
    else:
        vertices = np.vstack([vertices, 500 + np.eye(3)])
    if outlier == "triangle":
        faces = np.vstack([faces, size + np.arange(3)])
    features = write_and_read_mesh(tmp_path, vertices, faces).features
    np.testing.assert_allclose(features[1:, :3], ELLIPSOID.vertices[1:] / 2, atol=1e-6)
    assert abs(features).max() < 3


def test_read_mesh_retains_cone_apex(tmp_path):
    cone = trimesh.creation.cone(1, 6, sections=64)
    assert np.ptp(write_and_read_mesh(tmp_path, cone.vertices, cone.faces).mesh.vertices[:, 2]) == 6


def test_read_mesh_assigns_contiguous_coseg_labels(real_data):
    directory = real_data("coseg_vases")
    graph = meshes.read_mesh(directory / "train/0061.obj", "", directory / "seg/0061.eseg")
    endpoint_labels = graph.labels[graph.mesh.edges]
    assert (
        np.mean(endpoint_labels[:, 0] == endpoint_labels[:, 1]) > 0.95
        and len(set(graph.labels)) == 2
    )
