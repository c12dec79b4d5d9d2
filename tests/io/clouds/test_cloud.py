"""Tests field lookup, color ranges and blank channels."""

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.helpers import make_room
from tests.io.clouds.helpers import write_and_read_text

POSITIONS, COLORS, _ = np.hsplit(make_room(0, 300), [3, 6])


def make_colored_cloud(colors, names=("red", "green", "blue")):
    fields = dict(zip("xyz", POSITIONS[: len(colors)].T, strict=True))
    return Cloud("scan", fields | dict(zip(names, colors.T, strict=True)))


@pytest.mark.parametrize("suffix", [".csv", ".las", ".pcd", ".npy"])
@pytest.mark.parametrize(
    ("scale", "outlier"), [(1, 256), (1, 65535), (1, -9999), (1 / 255, 1.004), (1 / 255, 255)]
)
def test_detect_full_scale_ignores_single_outlier(tmp_path, suffix, scale, outlier):
    colors, path = COLORS * scale, tmp_path / f"scan{suffix}"
    colors[0, 1] = outlier
    if suffix == ".npy":
        np.save(path, np.hstack([POSITIONS, colors]))
    else:
        registry.write_cloud(path, make_colored_cloud(colors), {})
    actual = registry.read_cloud(path).get_colors()
    np.testing.assert_array_equal(actual[1:], COLORS[1:])
    assert actual[0, 1] == (255 if outlier > 0 else 0)


@pytest.mark.parametrize(
    ("colors", "cause"),
    [(COLORS * 16, "12-bit"), (COLORS * 4, "10-bit"), (COLORS / 127.5 - 1, "zero-centered")],
)
def test_build_channels_rejects_ambiguous_color_that_write_cloud_accepts(tmp_path, colors, cause):
    with pytest.raises(InputError, match=cause):
        make_colored_cloud(colors).build_channels(["rgb"])
    for path in tmp_path / "scan.las", tmp_path / "scan.pcd":
        registry.write_cloud(path, make_colored_cloud(colors), {})
        np.testing.assert_array_equal(registry.read_cloud(path).get_field("red"), colors[:, 0])


def test_convert_to_8_bit_preserves_dark_16_bit_colors():
    dark = COLORS // 20
    np.testing.assert_array_equal(make_colored_cloud(dark * 257).get_colors(), dark)
    dark[:3] = 200  # A few bright points that use all 16 bits.
    np.testing.assert_array_equal(make_colored_cloud(dark * 256 + 99).get_colors(), dark)


def test_detect_full_scale_ignores_black_points():
    colors = COLORS.copy()
    colors[2:] = 0
    np.testing.assert_array_equal(make_colored_cloud(colors).get_colors(), colors)


@pytest.mark.parametrize(
    ("channel", "names"),
    [("rgb", "rgb"), ("intensity", ["intensity"]), ("normals", ["nx", "ny", "nz"])],
)
def test_build_channels_rejects_all_zero_channel_unless_cloud_is_small(channel, names):
    zeros = np.zeros((300, len(names)))
    assert not make_colored_cloud(zeros[:3], names).build_channels([channel]).any()
    zeros[7] = 1
    with pytest.raises(InputError, match=f"all zero.*The model needs {channel}"):
        make_colored_cloud(zeros, names).build_channels([channel])


def test_get_field_prefers_exact_name_over_synonym(tmp_path):
    cloud = write_and_read_text(tmp_path / "scan.csv", "i,x,y,z,Intensity\n0,1,2,3,700\n")
    assert cloud.get_field("intensity").tolist() == [700]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ReturnNumber": [1, 1, 2], "NumberOfReturns": [1, 2, 2]}, [[1, 1], [1, -1], [-1, 1]]),
        ({"return_number": [1, 1, 1], "number_of_returns": [1, 1, 1]}, [[0, 0]] * 3),
        ({"return_number": [0, 0, 0], "number_of_returns": [0, 0, 0]}, [[0, 0]] * 3),
        ({"x": [0, 1, 2]}, [[0, 0]] * 3),
    ],
)
def test_pulse_returns_channel_is_zero_without_return_numbers(fields, expected):
    cloud = Cloud("tile", {name: np.array(values) for name, values in fields.items()})
    assert cloud.build_channels(["pulse_returns"]).tolist() == expected
