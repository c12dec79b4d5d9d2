"""Tests parsing OBJ and OFF files."""

import numpy as np
import pytest

from deep_gcns_tf.datasets.graphs import meshes
from deep_gcns_tf.errors import InputError
from tests.io.helpers import TRIANGLE, write_and_read_text


def test_read_mesh_resolves_negative_indices_relative_to_line(tmp_path):
    text = f"{TRIANGLE}f -3 -2 -1\nv 0 0 5\nv 1 0 5\nv 0 1 5\nf -3/1 -2/2 -1/3\n"
    faces = write_and_read_text(tmp_path / "a.obj", text).mesh.faces
    assert np.sort(faces).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_read_mesh_joins_backslash_continuation_lines(tmp_path):
    text = f"# From C:\\meshes\\\n{TRIANGLE}f 1 \\\r\n2 \\ \n3\n"
    assert np.sort(write_and_read_text(tmp_path / "a.obj", text).mesh.faces).tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("suffix", [".obj", ".off"])
def test_read_mesh_assigns_one_label_per_polygon(tmp_path, suffix):
    points = ["0 0 0", "1 0 0", "1 1 0", "0 1 0", "2 0 0", "3 1 1", "2 2 0"]
    lines = ["OFF7 2 0", *points, "4 0 1 2 3 255 0 0", "5 1 4 5 6 2"]
    if suffix == ".obj":
        lines = [*(f"v {point}" for point in points), "f 1 2 3 4", "f 2 5 6 7 3"]
    graph = write_and_read_text(tmp_path / f"a{suffix}", "\n".join(lines), labels="8\n3\n")
    assert "".join(graph.labels) == "8338333" and len(graph.mesh.faces) == 5


@pytest.mark.parametrize(
    ("name", "text", "labels", "message"),
    [
        ("a.obj", TRIANGLE, None, "has no faces"),
        (
            "a.obj",
            f"{TRIANGLE}f 1 2 3\nf 1 2 4",
            None,
            "face 2 references a vertex that is not among",
        ),
        ("a.obj", f"{TRIANGLE}f 0 1 2", None, "face 1 references a vertex that is not among"),
        ("a.obj", f"{TRIANGLE}v 0 nan 0\nf 1 2 3", None, "vertex 4 is NaN"),
        ("a.obj", f"{TRIANGLE}f 1 2 2", None, "no area"),
        ("a.obj", f"{TRIANGLE}f 1 2 3", "1.5", "the label 1.5"),
        ("a.off", "OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", None, "2 faces need more lines"),
    ],
)
def test_read_mesh_reports_cause_of_invalid_file(tmp_path, name, text, labels, message):
    with pytest.raises(InputError, match=message):
        write_and_read_text(tmp_path / name, text, labels)


# An unused and a repeated vertex, materials and texture coordinates: none may change the order.
OBJ = """v 9 9 9\nv 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0\nv 0 0 0\nvt 0 0\nvt 1 1
usemtl b\nf 4/1 2/1 3/1\nusemtl a\nf 3/2 5/2 4/2\nusemtl b\nf 6/1 3/1 5/1\n"""


@pytest.mark.parametrize(
    ("suffix", "labels", "expected"),
    [
        (".vseg", "1 2 3 4 5 6", "- 2 3 4 5 2"),
        (".seg", "7 8 8", "- 7 8 7 8 7"),
        (".eseg", "1 2 1 2 1 3 3", "- 3 2 1 1 3"),  # Edges 31, 12, 23, 24, 43, 52, 45.
    ],
)
def test_read_mesh_directory_preserves_vertex_order_and_assigns_majority_label(
    tmp_path, suffix, labels, expected
):
    (tmp_path / "a.obj").write_text(OBJ)
    (tmp_path / f"a{suffix}").write_text(labels.replace(" ", "\r\n"))
    (graph,) = meshes.read_mesh_directory(tmp_path)
    assert graph.mesh_file.vertices[:, 0].tolist() == [9, 0, 1, 0, 1, 0]
    assert " ".join(np.append(graph.labels, "-")[graph.node_of_vertex]) == expected
    assert np.isfinite(graph.features).all()
    (tmp_path / f"a{suffix}").write_text("1\n2\n")
    with pytest.raises(InputError, match=r"2 labels, but a.obj has 6 vertices.*3 faces.*7 edges"):
        meshes.read_mesh_directory(tmp_path)
