"""Tests E57 files."""

import sys

import laspy
import numpy as np
import pyproj
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import e57, registry
from tests.io.clouds.helpers import assert_rejected_without_allocating

libe57 = pytest.importorskip("pye57").libe57

POINTS = {"cartesianX": [1.0, 2.0], "cartesianY": [0.0, 0.0], "cartesianZ": [0.0, 3.0]}
# A quarter turn about z, with its components in another order than pye57 assumes.
POSE = {
    "rotation": {"x": 0.0, "y": 0.0, "z": 0.5**0.5, "w": 0.5**0.5},
    "translation": {"x": 654321.001, "y": 20.0, "z": 30.0},
}


def make_colors(values):
    return dict.fromkeys(["colorRed", "colorGreen", "colorBlue"], values)


def make_node(file, value):
    if not isinstance(value, dict):
        return libe57.FloatNode(file, float(value))
    node = libe57.StructureNode(file)
    for name, child in value.items():
        node.set(name, make_node(file, child))
    return node


def write_e57(path, *scans, wkt=""):
    """Writes scans, each a dict of columns and a dict of metadata."""
    file = libe57.ImageFile(str(path), "w")
    file.extensionsAdd("", libe57.E57_V1_0_URI)
    file.extensionsAdd("nor", "urn:normals")
    file.root().set("coordinateMetadata", libe57.StringNode(file, wkt))
    file.root().set("data3D", libe57.VectorNode(file, True))
    for columns, metadata in scans:
        scan, prototype = make_node(file, metadata), libe57.StructureNode(file)
        for name, values in columns.items():
            is_integer = isinstance(values[0], int)
            node = libe57.IntegerNode(file, 0, 0, max(values)) if is_integer else make_node(file, 0)
            prototype.set(name, node)
        points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
        scan.set("points", points)
        file.root()["data3D"].append(scan)
        arrays = {name: np.array(values, float) for name, values in columns.items()}
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffers.append(libe57.SourceDestBuffer(file, name, array, len(array), True, True))
        writer = points.writer(buffers)
        writer.write(len(array))
        writer.close()
    file.close()
    return path


def read_scans(tmp_path, *scans):
    return registry.read_cloud(write_e57(tmp_path / "scans.e57", *scans))


def test_read_cloud_applies_pose_of_each_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(e57, "_CHUNK_POINTS", 1)
    normals = {"nor:normalX": [1.0, 1.0], "nor:normalY": [0.0, 0.0], "nor:normalZ": [0.0, 0.0]}
    columns = POINTS | normals | make_colors([200, 90]) | {"intensity": [0.25, 0.5]}
    cloud = read_scans(tmp_path, (columns, {}), (columns, {"pose": POSE}))
    expected = [[1, 0, 0], [2, 0, 3], [654321.001, 21, 30], [654321.001, 22, 33]]
    np.testing.assert_allclose(cloud.get_positions(), expected, rtol=0, atol=1e-9)
    np.testing.assert_allclose(cloud.fields["ny"], [0, 0, 1, 1], atol=1e-7)
    assert cloud.get_colors()[:, 0].tolist() == [200, 90] * 2
    assert cloud.fields["intensity"].tolist() == [0.25, 0.5] * 2
    assert cloud.fields["scan_index"].tolist() == [0, 0, 1, 1]


def test_read_cloud_converts_spherical_scan_and_omits_invalid_points(tmp_path, log_messages):
    columns = {
        "sphericalRange": [2.0, 0.0, 5.0],
        "sphericalAzimuth": [np.pi / 2, 0.0, 0.0],
        "sphericalElevation": [0.0, 0.0, np.pi / 2],
        "sphericalInvalidState": [0, 2, 0],
    }
    cloud = read_scans(tmp_path, (columns, {}), (POINTS | {"cartesianInvalidState": [1, 0]}, {}))
    np.testing.assert_allclose(cloud.get_positions(), [[0, 2, 0], [0, 0, 5], [2, 0, 3]], atol=1e-9)
    assert "2 points have no valid position" in log_messages[0]


def test_read_cloud_unifies_color_ranges_and_marks_missing_color(tmp_path):
    cloud = read_scans(
        tmp_path,
        (POINTS | make_colors([200, 90]) | {"isColorInvalid": [0, 1]}, {}),
        (POINTS | make_colors([1023, 341]), {"colorLimits": {"colorRedMaximum": 1023}}),
        (POINTS, {}),
    )
    np.testing.assert_allclose(cloud.fields["red"], [200, np.nan, 255, 85, np.nan, np.nan], 1e-6)


def test_write_cloud_preserves_crs_of_e57(tmp_path):
    path = write_e57(tmp_path / "in.e57", (POINTS, {}), wkt=pyproj.CRS(28992).to_wkt("WKT1_GDAL"))
    registry.write_cloud(tmp_path / "out.laz", registry.read_cloud(path), {})
    assert laspy.read(tmp_path / "out.laz").header.parse_crs().to_epsg() == 28992


def compute_crc32c(contents):
    checksum = 0xFFFFFFFF
    for byte in contents:
        checksum ^= byte
        for _ in range(8):
            checksum = (checksum >> 1) ^ (0x82F63B78 * (checksum & 1))
    return checksum ^ 0xFFFFFFFF


@pytest.mark.parametrize("count", [b"999999999", b"000000009"])
def test_read_cloud_rejects_excessive_count_without_allocating(tmp_path, count):
    path = write_e57(tmp_path / "in.e57", (POINTS, {}))
    contents = path.read_bytes()
    # Each page has 1,020 bytes and a checksum. Removing indentation preserves the length.
    logical = b"".join(contents[start : start + 1020] for start in range(0, len(contents), 1024))
    logical = logical.replace(b'recordCount="2">\n' + b" " * 8, b'recordCount="%b">\n' % count)
    pages = [logical[start : start + 1020] for start in range(0, len(logical), 1020)]
    path.write_bytes(b"".join(page + compute_crc32c(page).to_bytes(4) for page in pages))
    assert_rejected_without_allocating(path, f"declares {int(count):,} points")


def test_read_cloud_reports_truncated_file_in_one_line(tmp_path):
    path = write_e57(tmp_path / "in.e57", (POINTS, {}))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(
        InputError, match=r"in\.e57 cannot be read as a \.e57 point cloud: .{9,140}$"
    ):
        registry.read_cloud(path)
    assert path.exists()


def test_read_cloud_names_missing_pye57(tmp_path, monkeypatch):
    path = write_e57(tmp_path / "in.e57", (POINTS, {}))
    monkeypatch.setitem(sys.modules, "pye57", None)
    with pytest.raises(InputError, match="pip install pye57"):
        registry.read_cloud(path)
