"""Tests format registration, and the behavior that all formats have in common."""

import json
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from deep_gcns_tf import PointClouds, Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io import shapes
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.helpers import ROOT, make_cloud, make_room
from tests.io.clouds.helpers import (
    ROWS,
    add_fields_and_reload,
    assert_matches_rows,
    make_pcd_text,
    make_ply_text,
    write_and_read_text,
)

FIELDS = {"x": [0.5, 1.5], "y": [2, 3], "z": [4, 5]}
OUTPUT_SUFFIXES = sorted(registry.FORMATS.keys() - {".e57", ".xyzi", ".xyzn", ".xyzrgb"})
IMPORT_SCRIPT = """
import importlib, pkgutil, sys
from deep_gcns_tf import io
for module in pkgutil.walk_packages(io.__path__, "deep_gcns_tf.io."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def read_json_cloud(path):
    fields = json.loads(path.read_text())
    return Cloud(str(path), {name: np.array(values) for name, values in fields.items()})


def write_json_cloud(path, cloud, added_names):
    path.write_text(json.dumps({name: field.tolist() for name, field in cloud.fields.items()}))


@pytest.fixture
def toy_path(tmp_path):
    """Registers a JSON format for `.toy`, and yields the path of a file in that format."""
    registry.register_formats(
        SimpleNamespace(
            SUFFIXES=(".toy",), read_cloud=read_json_cloud, write_cloud=write_json_cloud
        )
    )
    (tmp_path / "scan.TOY").write_text(json.dumps(FIELDS))
    yield tmp_path / "scan.TOY"
    del registry.FORMATS[".toy"]


def test_register_formats_enables_listing_reading_and_writing(toy_path, tmp_path):
    assert registry.list_clouds(tmp_path) == [toy_path]
    cloud = registry.read_cloud(toy_path)
    registry.write_cloud(tmp_path / "out.toy", cloud, {"prediction": np.array([7, 8])})
    assert json.loads((tmp_path / "out.toy").read_text()) == FIELDS | {"prediction": [7, 8]}


def test_register_formats_enables_shape_files(toy_path, tmp_path):
    assert shapes.list_shapes(tmp_path) == [toy_path]
    assert shapes.read_shape_file(toy_path).shape.positions.tolist() == [[0.5, 2, 4], [1.5, 3, 5]]


def test_register_formats_enables_dataset_loading(toy_path, tmp_path):
    names = "x", "y", "z", "red", "green", "blue", "label"
    for seed, path in enumerate([toy_path, tmp_path / "other.toy"]):
        path.write_text(json.dumps(dict(zip(names, make_room(seed).T.tolist(), strict=True))))
    splits = PointClouds(num_points=64).load(Selection(str(tmp_path), "other"))
    assert set(splits["test"].batch([0]).labels.ravel()) == {0, 1, 2}


def test_register_formats_rejects_duplicate_suffix():
    with pytest.raises(ValueError, match=r"\.ply is already registered"):
        registry.register_formats(SimpleNamespace(SUFFIXES=(".PLY",)))


def test_read_cloud_reports_path_when_registered_reader_fails(toy_path):
    toy_path.write_text("{")
    with pytest.raises(InputError, match=r"scan\.TOY cannot be read as a \.TOY point cloud"):
        registry.read_cloud(toy_path)


def test_get_format_lists_registered_suffixes_for_unknown_suffix(toy_path):
    with pytest.raises(InputError, match=r"scan\.rcp .*\.las .*\.toy"):
        registry.get_format(toy_path.with_suffix(".rcp"))


def test_io_modules_import_no_tensorflow():
    output = subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT], cwd=ROOT, text=True)
    module_names = set(output.split())
    assert {"deep_gcns_tf.io.clouds.las", "deep_gcns_tf.io.graphs.ogb"} <= module_names
    assert not module_names & {"tensorflow", "keras", "tensorboard"}


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_write_cloud_preserves_all_fields_and_is_idempotent(tmp_path, suffix):
    header = "x,y,z,confidence,code,Größe,高さ,幅さ,file,gain (dB),r,red,green,blue"
    row = "1,2,3,41,042,43,44,45,46,47,48,90,91,92"
    cloud = add_fields_and_reload(
        write_and_read_text(tmp_path / "in.csv", f"{header}\n{row}\n{row}\n"),
        tmp_path / f"a{suffix}",
    )
    values = {float(field[0]) for field in cloud.fields.values()}
    assert values >= set(range(41, 49))
    assert (cloud.get_field("input_confidence")[0], cloud.get_field("confidence")[0]) == (41, 0.5)
    if suffix not in (".las", ".laz", ".ply", ".pcd"):
        assert (cloud.fields["code"][0], cloud.fields["高さ"][0]) == ("042", 44)
    second = add_fields_and_reload(cloud, tmp_path / f"b{suffix}")
    third = add_fields_and_reload(second, tmp_path / f"c{suffix}")
    assert (
        third.fields.keys() == second.fields.keys() and third.get_field("input_confidence")[0] == 41
    )


TEXT_BY_FILE_NAME = {
    "old.pcd": make_pcd_text(version=".5").replace("COUNT 1 1 1 1\n", ""),
    "tabs.pcd": make_pcd_text(row="{}\t{}\t{}\t{}"),
    "padded.pcd": make_pcd_text(row="{}  {} {} {} "),
    "spelled.pcd": make_pcd_text(color_type="F"),
    "opaque.pcd": make_pcd_text(color_type="F", colors=(0xFFC81E0A, 0xFF8F0203)),
    "brackets.pcd": make_pcd_text().replace("x y z", "x y z()"),
    "accent.ply": make_ply_text(comment="église"),
    "dales.ply": make_ply_text(element="testing"),
    "synonyms.csv": "r,elevation,x,y,z,red,green,blue\n9,9,1,2,3,200,30,10\n9,9,1,2,3,143,2,3\n",
    "spaced.txt": "//X Y Z Scalar field R G B\n1 2 3 9 200 30 10\n1 2 3 9 143 2 3\n",
    "capitals.txt": "//X Y Z R G B Gps Time\n1 2 3 200 30 10 9\n1 2 3 143 2 3 9\n",
    "title.txt": "Points as x y z\nx y z r g b\n1 2 3 200 30 10\n1 2 3 143 2 3\n",
}


@pytest.mark.parametrize("name", TEXT_BY_FILE_NAME)
def test_read_cloud_round_trips_format_variants(tmp_path, name):
    cloud = add_fields_and_reload(
        write_and_read_text(tmp_path / name, TEXT_BY_FILE_NAME[name]), tmp_path / f"out_{name}"
    )
    assert cloud.get_positions().tolist() == [[1, 2, 3]] * 2
    assert cloud.get_colors().tolist() == [[200, 30, 10], [143, 2, 3]]


def test_list_clouds_skips_and_logs_non_point_files(tmp_path, log_messages):
    clouds = {
        "a.txt": "1 2 3\n",
        "empty.txt": "",
        "malformed.txt": "1 2\0",
        "license_plate.ply": ".",
    }
    for name, text in (clouds | {"classes.txt": "ground 0\nroof 1\n"}).items():
        (tmp_path / name).write_text(text)
    assert [path.name for path in registry.list_clouds(tmp_path)] == sorted(clouds)
    assert "classes.txt" in "".join(log_messages)


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_write_cloud_round_trips_coordinates_color_and_added_fields(tmp_path, suffix):
    path, added = tmp_path / f"cloud{suffix}", {"prediction": np.arange(40, dtype=np.int32) - 1}
    registry.write_cloud(path, make_cloud(ROWS), added)
    for _ in range(2):  # The second write overwrites the first prediction.
        cloud = registry.read_cloud(path)
        assert_matches_rows(cloud, 1e-7 if "la" in suffix else 0)
        np.testing.assert_array_equal(cloud.get_field("prediction"), added["prediction"])
        added["prediction"] = added["prediction"][::-1]
        registry.write_cloud(path, cloud, added)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz", ".npy"])
def test_read_cloud_rejects_truncated_file_and_excessive_point_count(tmp_path, suffix):
    path = tmp_path / f"cloud{suffix}"
    registry.write_cloud(path, make_cloud(ROWS), {})
    contents = path.read_bytes()
    if "la" in suffix:
        overcounted = contents[:247] + struct.pack("<Q", 10**9) + contents[255:]
    else:
        overcounted = contents.replace(b" 40\n", b" 1000000000\n").replace(
            b"(40,), }        ", b"(1000000000,), }"
        )
    for damaged in contents[:-150], contents[:30], overcounted:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=path.name):
            registry.read_cloud(path)


def test_write_cloud_converts_real_files_between_formats(real_data, tmp_path):
    paths = registry.list_clouds(real_data("clouds"))
    assert len(paths) == 13
    for path in paths:
        cloud = registry.read_cloud(path)
        for suffix in ".ply", ".pcd", ".laz":
            registry.write_cloud(tmp_path / f"out{suffix}", cloud, {})
            written = registry.read_cloud(tmp_path / f"out{suffix}")
            tolerance = 5e-4 if suffix == ".pcd" else 1e-5  # Float32 keeps the millimeters.
            np.testing.assert_allclose(
                written.get_positions(), cloud.get_positions(), rtol=0, atol=tolerance
            )
    pts = registry.read_cloud(real_data("clouds") / "test.pts")
    assert (pts.get_field("intensity")[0], pts.get_colors()[0].tolist()) == (-1035, [97, 59, 38])


def test_list_clouds_logs_unsupported_files_except_other_suffixes(tmp_path, log_messages):
    for name in "a.ply", "b.asc", "c.rcp", "d.obj":
        (tmp_path / name).write_text("1 2 3\n")
    assert [path.name for path in registry.list_clouds(tmp_path, [".obj"])] == ["a.ply", "b.asc"]
    assert log_messages == [f"Skipped 1 file (unsupported extension): {tmp_path / 'c.rcp'}."]


@pytest.mark.parametrize("z", [[4], [[4, 5], [6, 7]]])
def test_read_cloud_rejects_ragged_fields_of_registered_format(toy_path, z):
    toy_path.write_text(json.dumps(FIELDS | {"z": z}))
    with pytest.raises(InputError, match=r"scan\.TOY: each field .* y \(2,\), z \("):
        registry.read_cloud(toy_path)


@pytest.mark.parametrize(
    ("name", "alternative"), [("a.copc.laz", "a.laz"), ("a.e57", "a.laz"), ("a.xyzn", "a.xyz")]
)
def test_write_cloud_rejects_read_only_format(tmp_path, name, alternative):
    with pytest.raises(InputError, match=f"not written. Write {alternative}"):
        registry.write_cloud(tmp_path / name, make_cloud(ROWS), {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_read_cloud_returns_nan_labels(tmp_path, suffix):
    cloud, labels = make_cloud(ROWS[:2]), np.float32([3, np.nan])
    cloud.fields["classification"] = labels
    written = add_fields_and_reload(cloud, tmp_path / f"scan{suffix}")
    np.testing.assert_array_equal(written.get_field("classification"), labels)
