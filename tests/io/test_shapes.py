"""Tests the surfaces that mesh files give, and the meshes that are written."""

import numpy as np
import plyfile
import pytest
import trimesh
from matplotlib.path import Path as Polygon
from scipy.spatial.transform import Rotation

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io import meshes, shapes

L_SHAPE = [(4, 0), (4, 1), (1, 1), (1, 4), (0, 4), (0, 0)]
POLYGONS = {
    "dart": [(0, 0), (2, 1), (4, 0), (2, 4)],
    "l_shape": L_SHAPE,
    "collinear_u": [(0, 0), (1, 0), (2, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)],
    "keyhole": [(0, 0), (4, 0), (4, 4), (0, 4), (0, 0), (1, 1), (1, 3), (3, 3), (3, 1), (1, 1)],
    "repeated_corner": [*L_SHAPE[:3], *L_SHAPE[2:]],
}


def write_polygons(path, vertices, faces, element="face"):
    points = [" ".join(map(repr, vertex)) for vertex in np.asarray(vertices, float).tolist()]
    rows = [" ".join(map(str, [len(face), *face])) for face in faces]
    lines = ["OFF", f"{len(points)} {len(rows)} 0", *points, *rows]
    if path.suffix == ".obj":
        lines = [f"v {point}" for point in points]
        lines += ["f " + " ".join(str(index + 1) for index in face) for face in faces]
    elif path.suffix == ".ply":
        header = ["ply", "format ascii 1.0", f"element vertex {len(points)}"]
        header += [f"property double {axis}" for axis in "xyz"]
        header += [f"element {element} {len(rows)}", "property list int int vertex_indices"]
        lines = [*header, "end_header", *points, *rows]
    path.write_text("\n".join(lines) + "\n")
    return path


def to_trimesh(shape):
    return trimesh.Trimesh(shape.positions, shape.triangles, process=False)


@pytest.mark.parametrize("suffix", [".off", ".obj", ".ply"])
@pytest.mark.parametrize("name", POLYGONS)
def test_read_shape_file_covers_non_convex_face_exactly(tmp_path, name, suffix):
    outline = np.array(POLYGONS[name], float)
    (x, y), indices = outline.T, np.arange(len(outline))
    area = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
    faces = [np.roll(order, shift) for order in (indices, indices[::-1]) for shift in indices]
    for rotation in Rotation.identity(), *Rotation.random(3, np.random.default_rng(0)):
        vertices = rotation.apply(np.column_stack([x, y, 0 * x])) + 500
        path = write_polygons(tmp_path / f"a{suffix}", vertices, faces)
        triangles = shapes.read_shape_file(path).shape.triangles
        flat = trimesh.Trimesh(np.column_stack([x, y, 0 * x]), triangles, process=False)
        np.testing.assert_allclose(flat.area_faces.reshape(len(faces), -1).sum(axis=1), area)
        samples = trimesh.sample.sample_surface(flat, 500, seed=0)[0]
        assert Polygon(outline).contains_points(samples[:, :2]).all()


def test_read_shape_file_splits_convex_face_from_first_corner(tmp_path):
    vertices = [(0, 0, 0), (1, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0)]
    shape = shapes.read_shape_file(write_polygons(tmp_path / "a.off", vertices, [range(5)])).shape
    assert shape.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]


def test_read_shape_file_reads_triangle_strips(tmp_path):
    vertices = [(x, y, 0) for x in range(6) for y in (1, 0)]
    strips = [[0, 1, 2, 3, -1, 4, 5, 6, -1], [8, 9, 10, 11, 11]]
    path = write_polygons(tmp_path / "a.ply", vertices, strips, "tristrips")
    mesh = to_trimesh(shapes.read_shape_file(path).shape)
    assert mesh.area == 2.5 and mesh.face_normals.tolist() == [[0, 0, 1]] * 5
    write_polygons(path, vertices, [[0, 1, 99]], "tristrips")
    with pytest.raises(InputError, match="references a vertex that is not among its 12"):
        shapes.read_shape_file(path)


BOX = trimesh.creation.box((1, 2, 3))
BINARY_STL, ASCII_STL = BOX.export(file_type="stl"), BOX.export(file_type="stl_ascii").encode()


@pytest.mark.parametrize(
    ("data", "area"),
    [
        (BINARY_STL, 22),
        (b"solid box".ljust(80) + BINARY_STL[80:], 22),
        (ASCII_STL, 22),
        (b"\xef\xbb\xbf" + ASCII_STL.upper().replace(b"\n", b"\r\n\t"), 22),
        (ASCII_STL + b"\n" + ASCII_STL, 44),
    ],
    ids=["binary", "binary_titled_solid", "ascii", "ascii_from_windows", "two_solids"],
)
def test_read_shape_file_reads_stl(tmp_path, data, area):
    (tmp_path / "a.STL").write_bytes(data)
    shape = shapes.read_shape_file(tmp_path / "a.STL").shape
    assert len(shape.positions) == 8 and to_trimesh(shape).area == area
    np.testing.assert_array_equal(shape.positions[shape.triangles[:12]], BOX.triangles)


PLY_HEADER = b"ply\nformat binary_little_endian 1.0\nelement vertex 3\n" + b"".join(
    b"property float %c\n" % axis for axis in b"xyz"
)
PLY_FACES = b"element face 2000000000\nproperty list uchar int vertex_indices\nend_header\n"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.stl", BINARY_STL[:80] + b"\0\0\0\x7f" + BINARY_STL[84:], "2,130,706,432 triangles"),
        ("a.stl", BINARY_STL[:-1], "declares 12 triangles but has the size of 11"),
        ("a.stl", ASCII_STL[:700], "truncated"),
        ("a.stl", ASCII_STL.replace(b"vertex", b"vertex 1", 1), "1 of its facets lack three"),
        ("a.stl", b"solid\nendsolid\n", "no faces"),
        ("a.off", b"OFF\n2000000000 2000000000 0\n0 0 0\n", "need more lines"),
        ("a.ply", PLY_HEADER + PLY_FACES + bytes(49), "2,000,000,000"),
    ],
    ids=["stl_count", "stl_short", "ascii_short", "ascii_facet", "stl_empty", "off", "ply"],
)
def test_read_shape_file_rejects_wrong_count_or_truncation(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        shapes.read_shape_file(tmp_path / name)


@pytest.mark.parametrize("scale", [1.0, 1e-9])
@pytest.mark.parametrize("suffix", [".ply", ".obj"])
def test_write_mesh_preserves_coordinates_exactly(tmp_path, suffix, scale):
    vertices = (BOX.vertices / 7 + [512_345.678, 5_412_345.678, 300]) * scale
    mesh = meshes.read_mesh_file(write_polygons(tmp_path / "a.off", vertices, BOX.faces))
    classes, target = np.arange(8, dtype=np.int32) % 2, tmp_path / f"b{suffix}"
    meshes.write_mesh(target, mesh, classes, {"prediction": classes, "confidence": classes / 2})
    written = trimesh.load(target, process=False, maintain_order=True)
    np.testing.assert_array_equal(written.vertices, vertices)
    np.testing.assert_array_equal(written.faces, BOX.faces)
    assert len(np.unique(written.visual.vertex_colors, axis=0)) == 2
    if suffix == ".ply":
        assert plyfile.PlyData.read(target)["vertex"]["prediction"].tolist() == [0, 1] * 4
