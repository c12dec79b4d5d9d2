"""Sample clouds and file builders for the format tests."""

import tracemalloc

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from tests.helpers import make_room

ROOM = make_room(0, 60)
ADDED = {"prediction": np.int32([1, 2]), "confidence": np.float32([0.5, 0.75])}
ROWS = make_room(0, 40)[:, :6] + np.array([654321, 6543210, 0, 0, 0, 0])


def write_and_read_text(path, text):
    path.write_text(text, encoding="utf-8")
    return registry.read_cloud(path)


def add_fields_and_reload(cloud, path):
    registry.write_cloud(path, cloud, ADDED)
    return registry.read_cloud(path)


def assert_rejected_without_allocating(path, message, max_bytes=5_000_000):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            registry.read_cloud(path)
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


def make_pcd_text(version="0.7", row="{} {} {} {}", color_type="U", colors=(0xC81E0A, 0x8F0203)):
    header = (
        f"# Scanned in Orléans\nVERSION {version}\nFIELDS x y z rgb\nSIZE 4 4 4 4\n"
        f"TYPE F F F {color_type}\nWIDTH 2\nHEIGHT 1\nCOUNT 1 1 1 1\nPOINTS 2\nDATA ascii\n"
    )
    return header + "".join(row.format(1, 2, 3, color) + "\n" for color in colors)


def make_ply_text(element="vertex", comment="plain"):
    names = "x", "y", "z", "red", "green", "blue"
    header = f"ply\nformat ascii 1.0\ncomment {comment}\nelement {element} 2\n"
    header += "".join(f"property float {name}\n" for name in names)
    return header + "end_header\n1 2 3 200 30 10\n1 2 3 143 2 3\n"


def format_rows(separator, rows=ROWS, end="\n"):
    return "".join(separator.join(f"{value:.12g}" for value in row) + end for row in rows)


def assert_matches_rows(cloud, tolerance=0.0):
    np.testing.assert_allclose(cloud.get_positions(), ROWS[:, :3], rtol=2e-16, atol=tolerance)
    np.testing.assert_array_equal(cloud.get_colors(), ROWS[:, 3:])
