"""Tests PLY files."""

import struct

import numpy as np
import plyfile
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.io.clouds.helpers import (
    ADDED,
    add_fields_and_reload,
    assert_rejected_without_allocating,
    make_ply_text,
    write_and_read_text,
)


def test_write_cloud_preserves_vertex_list_dtype(tmp_path):
    text = make_ply_text().replace("end_header", "property list uchar float weights\nend_header")
    text = text.replace(" 10\n", " 10 1 0.5\n").replace("2 3\n", "2 3 1 0.25\n")
    add_fields_and_reload(write_and_read_text(tmp_path / "in.ply", text), tmp_path / "out.ply")
    assert plyfile.PlyData.read(tmp_path / "out.ply")["vertex"]["weights"][0].tolist() == [0.5]


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("faces", [[[0, 1, 2], [0, 2, 3]], [[0, 1, 2], [0, 1, 2, 3]]])
def test_write_cloud_preserves_triangles_and_polygons(tmp_path, text, faces):
    points = np.array([(i / 4, i, -i) for i in range(4)], [("x", "f4"), ("y", "u1"), ("z", "f8")])
    lists = np.array([(np.array(face, "i4"),) for face in faces], [("vertex_indices", "O")])
    elements = map(plyfile.PlyElement.describe, [points, lists], ["vertex", "face"])
    plyfile.PlyData(list(elements), text=text).write(tmp_path / "in.ply")
    cloud = registry.read_cloud(tmp_path / "in.ply")
    registry.write_cloud(tmp_path / "out.ply", cloud, {})
    written = plyfile.PlyData.read(tmp_path / "out.ply")
    assert written["vertex"].data.tolist() == points.tolist()
    assert [face.tolist() for face in written["face"]["vertex_indices"]] == faces


@pytest.mark.parametrize(("order", "name"), [("<", "little"), (">", "big")])
def test_write_cloud_writes_triangle_records_without_row_loop(tmp_path, monkeypatch, order, name):
    header = f"ply\nformat binary_{name}_endian 1.0\nelement vertex 3\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "element face 1\nproperty short group\nproperty list int uint vertex_indices\n"
    body = struct.pack(f"{order}9f hi3I", *range(9), -7, 3, 2, 0, 1)
    (tmp_path / "in.ply").write_bytes(f"{header}end_header\n".encode() + body)
    monkeypatch.delattr(plyfile.PlyData, "write")
    registry.write_cloud(tmp_path / "out.ply", registry.read_cloud(tmp_path / "in.ply"), {})
    written = plyfile.PlyData.read(tmp_path / "out.ply")
    ((group, indices),) = written["face"].data
    assert (group, indices.tolist(), indices.dtype) == (-7, [2, 0, 1], np.uint32)
    assert written["vertex"]["z"].tolist() == [2, 5, 8]


def test_read_cloud_accepts_trailing_spaces_in_header(tmp_path):
    header = "ply \nformat ascii 1.0\nelement vertex 3\n" + "".join(
        f"property float {a} \n" for a in "xyz"
    )
    faces = "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    (tmp_path / "in.ply").write_text(header + faces + "0 0 0\n1 0 0\n0 1 0\n3 2 0 1\n")
    registry.write_cloud(tmp_path / "out.ply", registry.read_cloud(tmp_path / "in.ply"), {})
    assert plyfile.PlyData.read(tmp_path / "out.ply")["face"][0][0].tolist() == [2, 0, 1]


HEADER = (
    "ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty float y\n"
    "property float z\nproperty uchar label\nend_header\n"
)


@pytest.mark.parametrize(
    "body",
    [
        "\ufeff0.5 2 3 7\n4 5 6 8\n",
        "0,5 2 3 7\n4 5 6 8\n",
        "\n0.5 2 3 7\n \n4 5 6 8\n\n",
        "0.5 2.0 3.0 7.0\n4.0 5.0 6.0 8.0\n",
    ],
    ids=["byte_order_mark", "decimal_comma", "blank_line", "float_in_uchar"],
)
def test_read_cloud_accepts_irregular_ascii_rows(tmp_path, body):
    cloud = write_and_read_text(tmp_path / "in.ply", HEADER + body)
    assert cloud.get_positions().tolist() == [[0.5, 2, 3], [4, 5, 6]]
    assert (cloud.fields["label"].tolist(), cloud.fields["label"].dtype) == ([7, 8], np.uint8)


def test_read_cloud_accepts_mixed_line_endings(tmp_path):
    text = HEADER.replace("x\n", "x\r\n").replace("ply\n", "ply\r\n") + "1 2 3 7\r\n4 5 6 8\n"
    assert write_and_read_text(tmp_path / "in.ply", text).fields["label"].tolist() == [7, 8]


def test_read_cloud_returns_nan_in_integer_property(tmp_path):
    cloud = write_and_read_text(tmp_path / "in.ply", HEADER + "1 2 3 7\n4 5 6 nan\n")
    np.testing.assert_array_equal(cloud.fields["label"], [7, np.nan])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 2 3 7\n4 5 6 0.5\n", "point 2 has 0.5 in `label`"),
        ("1 2 3 7\n4 5 6 300\n", "point 2 has 300 in `label`"),
        ("1 2 3 7\n4 5 6\n", "point 2 has 3 values"),
        ("1 2 3 7\n" * 5, "3 more rows than its header declares"),
        ("1.000 2.000 3.000 7\n", "declares 2 points but is too short"),
    ],
)
def test_read_cloud_reports_cause_of_invalid_ascii_rows(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        write_and_read_text(tmp_path / "in.ply", HEADER + body)


def test_read_cloud_rejects_rows_that_exceed_file_without_allocating(tmp_path):
    properties = "".join(f"property double p{index}\n" for index in range(100))
    header = "ply\nformat binary_little_endian 1.0\nelement vertex 100000\n"
    header += f"{properties}property list uchar int ids\nend_header\n"
    (tmp_path / "in.ply").write_bytes(header.encode() + bytes(100_000))
    assert_rejected_without_allocating(tmp_path / "in.ply", "too short")


@pytest.mark.parametrize("red", [None, np.uint8([200, 90]), np.uint16([200 * 256, 90 * 256])])
def test_write_cloud_orders_8_bit_color_before_prediction(tmp_path, red):
    fields = dict.fromkeys("xyz", np.float32([1, 2]))
    fields |= {} if red is None else dict.fromkeys(["red", "green", "blue"], red)
    written = add_fields_and_reload(Cloud("scan", fields), tmp_path / "out.ply")
    assert list(written.fields) == [*fields, *ADDED]
    vertices = plyfile.PlyData.read(tmp_path / "out.ply")["vertex"].data
    displayed = vertices[next(name for name in vertices.dtype.names if "red" in name)]
    assert displayed.dtype == np.uint8 and (red is None or displayed.tolist() == [200, 90])
    for name, values in ADDED.items():
        assert vertices[name].tolist() == vertices[f"scalar_{name}"].tolist() == values.tolist()


def test_write_cloud_renames_prediction_saved_by_cloudcompare(tmp_path):
    fields = dict.fromkeys([*"xyz", "scalar_prediction"], np.float32([8, 9]))
    written = add_fields_and_reload(Cloud("scan", fields), tmp_path / "out.ply")
    assert written.get_field("input_prediction").tolist() == [8, 9]
