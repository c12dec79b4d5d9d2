"""Tests PCD files."""

import struct

import numpy as np
import pypcd4
import pytest

from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.io.clouds.helpers import (
    ADDED,
    ROWS,
    assert_matches_rows,
    assert_rejected_without_allocating,
    make_pcd_text,
    write_and_read_text,
)


def test_write_cloud_preserves_packed_color_and_image_shape(tmp_path):
    packed = pypcd4.PointCloud.encode_rgb(ROWS[:, 3:].astype(np.uint8))
    source = pypcd4.PointCloud.from_points(
        [*ROWS[:, :3].T, packed], [*"xyz", "rgb"], [np.float64] * 3 + [np.float32]
    )
    source.metadata = source.metadata.derive(width=8, height=5)
    source.save(tmp_path / "in.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    assert_matches_rows(cloud := registry.read_cloud(tmp_path / "in.pcd"))
    registry.write_cloud(tmp_path / "out.pcd", cloud, {"prediction": np.zeros(40, np.int32)})
    written = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert (written.fields, written.metadata.height) == ((*"xyz", "rgb", "prediction"), 5)


@pytest.mark.parametrize(
    ("x", "is_lossless"),
    [
        ([0.123456789, 2.987654321], True),
        ([0.001, 911.647], True),
        ([654321.123, 654322.456], False),
        ([4.9041234, 4.9041567], False),  # Degrees.
    ],
)
def test_write_cloud_uses_float32_or_warns(tmp_path, monkeypatch, x, is_lossless):
    warnings = []
    monkeypatch.setattr("deep_gcns_tf.utils.logging.log.warning", warnings.append)
    fields = {"x": x, "y": [1, 2], "z": [0.5, 0.25], "intensity": [7, 65535]}
    cloud = Cloud("scan", {name: np.array(values) for name, values in fields.items()})
    registry.write_cloud(tmp_path / "out.pcd", cloud, {})
    written = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert written.types == (np.float32 if is_lossless else np.float64,) * 3 + (np.float32,)
    assert ["PCL" in message for message in warnings] == ([] if is_lossless else [True])


def make_descriptor_header(encoding, count=3):
    return (
        f"VERSION 0.7\nFIELDS x y z fpfh\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 {count}\n"
        f"WIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA {encoding}\n"
    ).encode()


def compress_as_lzf_literals(contents):
    runs = [contents[start : start + 32] for start in range(0, len(contents), 32)]
    block = b"".join(bytes([len(run) - 1]) + run for run in runs)
    return struct.pack("<II", len(block), len(contents)) + block


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_write_cloud_preserves_field_with_several_values(tmp_path, encoding):
    rows = np.arange(12, dtype="<f4").reshape(2, 6)
    body = {
        "ascii": b"0 1 2 3 4 5\n6 7 8 9 10 11\n",
        "binary": rows.tobytes(),
        # PCL compresses field by field.
        "binary_compressed": compress_as_lzf_literals(
            rows[:, :3].T.tobytes() + rows[:, 3:].tobytes()
        ),
    }
    (tmp_path / "in.pcd").write_bytes(make_descriptor_header(encoding) + body[encoding])
    registry.write_cloud(tmp_path / "out.pcd", registry.read_cloud(tmp_path / "in.pcd"), ADDED)
    written = pypcd4.PointCloud.from_path(tmp_path / "out.pcd")
    assert written.metadata.fields == (*"xyz", "fpfh", "prediction", "confidence")
    assert written.metadata.count == (1, 1, 1, 3, 1, 1)
    np.testing.assert_array_equal(written.numpy()[:, :6], rows)


@pytest.mark.parametrize(
    "contents",
    [
        make_descriptor_header("binary", count=200_000) + bytes(48),
        make_descriptor_header("binary_compressed") + struct.pack("<II", 4, 2**30) + bytes(4),
    ],
    ids=["count", "compressed_size"],
)
def test_read_cloud_rejects_excessive_size_without_allocating(tmp_path, contents):
    (tmp_path / "in.pcd").write_bytes(contents)
    assert_rejected_without_allocating(tmp_path / "in.pcd", "too short|truncated")


def test_read_cloud_accepts_decimal_commas_and_separator_commas(tmp_path):
    for row, x in ("{},5 {} {} {}", 1.5), ("{},{},{},{}", 1), ("{}, {}, {}, {}", 1):
        cloud = write_and_read_text(tmp_path / "in.pcd", make_pcd_text(row=row))
        assert (cloud.get_positions()[0].tolist(), cloud.fields["red"][0]) == ([x, 2, 3], 200)
