"""Tests NumPy files."""

import io
import zipfile

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from tests.io.clouds.helpers import ROOM, assert_rejected_without_allocating


def test_read_cloud_reads_archive_with_single_table(tmp_path):
    np.savez(tmp_path / "room.npz", ROOM[:, :6])
    np.testing.assert_array_equal(
        registry.read_cloud(tmp_path / "room.npz").get_colors(), ROOM[:, 3:6]
    )


def test_read_cloud_rejects_pickled_array(tmp_path):
    np.save(tmp_path / "scan.npy", np.array([{}], object))
    with pytest.raises(InputError, match="cannot be read"):
        registry.read_cloud(tmp_path / "scan.npy")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_read_cloud_rejects_excessive_archive_shape_without_allocating(tmp_path, compression):
    header = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 3)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(tmp_path / "scan.npz", "w", compression) as archive:
        archive.writestr("points.npy", header.getvalue() + bytes(240))
    assert_rejected_without_allocating(tmp_path / "scan.npz", r"points\.npy claims the shape")
