"""Tests the inference of column names for headerless files."""

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from tests.io.clouds.helpers import ROOM, ROWS, assert_matches_rows, format_rows


@pytest.mark.parametrize(("name", "codes"), [("tile.xyz", 2), ("tile.pts", 3)])
def test_name_columns_does_not_read_intensity_and_returns_as_color(tmp_path, name, codes):
    np.savetxt(tmp_path / name, np.hstack([ROOM[:, :4], *[ROOM[:, 6:] + 1] * codes]))
    with pytest.raises(InputError, match="--columns"):
        registry.read_cloud(tmp_path / name).get_colors()


def test_name_columns_logs_inferred_names_once_per_directory(tmp_path, log_messages):
    for name in "a.npy", "b.npy":
        np.save(tmp_path / name, ROOM)
        registry.read_cloud(tmp_path / name)
    assert "".join(log_messages).count("x, y, z, red, green, blue, label") == 1


def test_name_columns_uses_explicit_layout_for_ambiguous_columns(tmp_path):
    path = tmp_path / "scan.txt"
    path.write_text(format_rows(" ", np.insert(ROWS, 3, 200, axis=1)))
    with pytest.raises(InputError, match=r"cannot be identified.*--columns"):
        registry.read_cloud(path).build_channels(["rgb"])
    assert_matches_rows(registry.read_cloud(path, [[*"xyz", "i", *"rgb"]]))


def test_name_columns_distinguishes_intensity_rgb_from_rgb_label(tmp_path):
    np.save(tmp_path / "scan.npy", np.insert(ROWS, 3, 200, axis=1))
    assert registry.read_cloud(tmp_path / "scan.npy").find_field("red") is None
    np.save(tmp_path / "scan.npy", np.insert(ROWS, 6, 12, axis=1))
    assert_matches_rows(registry.read_cloud(tmp_path / "scan.npy"))


def test_name_columns_reads_unit_vectors_as_normals(tmp_path):
    normals = ROWS[:, 3:] / np.linalg.norm(ROWS[:, 3:], axis=1, keepdims=True)
    np.save(tmp_path / "scan.npy", np.hstack([ROWS[:, :3], normals]))
    cloud = registry.read_cloud(tmp_path / "scan.npy")
    np.testing.assert_allclose(cloud.build_channels(["normals"]), normals, rtol=1e-6)
    assert cloud.find_field("red") is None
