"""Opens each output format in PDAL, PCL and CloudCompare, if they are on PATH."""

import json
import os
import shutil
import subprocess

import numpy as np
import plyfile
import pypcd4
import pytest

from deep_gcns_tf.io import meshes
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.io.clouds.test_las import HEIGHTS, write_extra_bytes_records, write_las

ADDED = {"prediction": np.int32([2, 6, 9]), "confidence": np.float32([0.5, 0.75, 1])}
POSITIONS = {"x": np.array([1.1, 2, 3]), "y": np.array([6.0, 5, 4]), "z": np.array(HEIGHTS)}


def run_program(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    command = [name, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, env=environment, timeout=120
    )


def read_with_pdal(path):
    """Returns the columns by lowercase name. Fails on any warning."""
    result = run_program("pdal", "info", "--point=0-2", path)
    assert not result.stderr
    points = json.loads(result.stdout)["points"]["point"]
    return {name.lower(): [point[name] for point in points] for name in points[0]}


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".csv", ".txt", ".pts"])
@pytest.mark.parametrize("source", ["las_1_2", "arrays"])
def test_write_cloud_output_opens_in_pdal(tmp_path, source, suffix):
    cloud = Cloud("scan", POSITIONS | {"intensity": np.uint16([10, 20, 65535])})
    if source == "las_1_2":
        cloud = registry.read_cloud(write_las(tmp_path / "in.las", crs="EPSG:28992"))
    registry.write_cloud(tmp_path / f"out{suffix}", cloud, ADDED)
    columns = read_with_pdal(tmp_path / f"out{suffix}")
    assert columns["z"] == HEIGHTS
    if suffix == ".pts":
        columns = read_with_pdal(tmp_path / "out.pts.csv")
    assert (columns["prediction"], columns["confidence"]) == ([2, 6, 9], [0.5, 0.75, 1])
    assert columns["intensity"] == cloud.fields["intensity"].tolist()


def test_write_cloud_preserves_crs_for_pdal(tmp_path):
    cloud = registry.read_cloud(write_las(tmp_path / "in.las", crs="EPSG:28992"))
    registry.write_cloud(tmp_path / "out.laz", cloud, ADDED)
    metadata = json.loads(run_program("pdal", "info", "--metadata", tmp_path / "out.laz").stdout)
    assert "Amersfoort / RD New" in metadata["metadata"]["srs"]["wkt"]


@pytest.mark.parametrize("index_groups", [[], [[0], [1, 2]]])
def test_write_cloud_describes_extra_bytes_for_pdal(tmp_path, index_groups):
    cloud = registry.read_cloud(write_extra_bytes_records(tmp_path / "in.las", index_groups))
    registry.write_cloud(tmp_path / "out.laz", cloud, ADDED)
    assert read_with_pdal(tmp_path / "out.laz")["prediction"] == [2, 6, 9]


def test_write_cloud_sanitizes_names_for_pdal(tmp_path):
    fields = POSITIONS | dict.fromkeys(["pulse-width", "2nd", "gain (dB)"], np.ones(3))
    registry.write_cloud(tmp_path / "out.ply", Cloud("scan", fields), ADDED)
    assert read_with_pdal(tmp_path / "out.ply")["pulse_width"] == [1, 1, 1]


def test_write_cloud_output_passes_pcl_voxel_filter(tmp_path):
    registry.write_cloud(tmp_path / "out.pcd", Cloud("scan", POSITIONS), ADDED)
    run_program("pcl_voxel_grid", tmp_path / "out.pcd", tmp_path / "voxels.pcd", "-leaf", "0.1")
    assert pypcd4.PointCloud.from_path(tmp_path / "voxels.pcd").points == 3


def read_with_cloudcompare(path):
    export_path = path.with_name("export.asc")
    export = "-C_EXPORT_FMT", "ASC", "-ADD_HEADER", "-SAVE_CLOUDS", "FILE", export_path
    run_program("CloudCompare", "-SILENT", "-O", path, *export)
    return registry.read_cloud(export_path)


@pytest.mark.parametrize("suffix", [".xyz", ".asc", ".txt", ".csv", ".pts"])
def test_write_cloud_text_output_opens_in_cloudcompare(tmp_path, suffix):
    registry.write_cloud(tmp_path / f"out{suffix}", Cloud("scan", POSITIONS), ADDED)
    assert read_with_cloudcompare(tmp_path / f"out{suffix}").get_field("z").tolist() == HEIGHTS


def test_write_cloud_output_shows_predictions_in_cloudcompare(tmp_path):
    registry.write_cloud(tmp_path / "out.ply", Cloud("scan", POSITIONS), ADDED)
    exported = read_with_cloudcompare(tmp_path / "out.ply")
    assert exported.fields["prediction"].tolist() == [2, 6, 9]
    assert len(np.unique(exported.get_colors(), axis=0)) == 3


def test_write_mesh_output_shows_faces_and_predictions_in_cloudcompare(tmp_path):
    mesh = meshes.build_mesh_file("mesh", np.eye(3), [[2, 0, 1]])
    meshes.write_mesh(tmp_path / "out.ply", mesh, ADDED["prediction"], ADDED)
    export = "-M_EXPORT_FMT", "PLY", "-SAVE_MESHES", "FILE", tmp_path / "export.ply"
    run_program("CloudCompare", "-SILENT", "-O", tmp_path / "out.ply", *export)
    exported = plyfile.PlyData.read(tmp_path / "export.ply")
    assert exported["face"]["vertex_indices"][0].tolist() == [2, 0, 1]
    assert exported["vertex"]["scalar_prediction"].tolist() == [2, 6, 9]
    assert len(set(exported["vertex"].data[["red", "green", "blue"]].tolist())) == 3
