"""A run on a single LAS scan: its provenance, and the inputs that it predicts on."""

import dataclasses
import shutil

import laspy
import numpy as np
import pandas as pd
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.registry import read_cloud
from tests.datasets.test_cloud_checks import make_tile, write_las
from tests.datasets.test_cloud_layouts import write_kitti, write_pointcept, write_scannet
from tests.fast_training import BLOCK_BINDINGS
from tests.helpers import read_metrics


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_las(tmp_path_factory.mktemp("scan") / "one.laz", make_tile(0))


@pytest.fixture(scope="module")
def run(scan, tmp_path_factory):
    directory, bindings = (
        tmp_path_factory.mktemp("single") / "run",
        [*BLOCK_BINDINGS, "CHANNELS=[]"],
    )
    return dg.train("airborne_lidar.gin", scan, run_dir=directory, max_steps=2, bindings=bindings)


def test_evaluate_scores_the_held_out_region_of_a_single_scan(run, scan):
    for metrics in read_metrics(run.path), run.evaluate(every_point=True):
        assert metrics["protocol"].startswith("a spatial hold-out") and not metrics["trained_on"]
    assert f"{scan} where" in metrics["every_point"]["protocol"]


def test_evaluate_reports_that_the_whole_scan_is_not_held_out(run, scan, tmp_path):
    copy = shutil.copy(scan, tmp_path / "copy.laz")
    assert run.evaluate(test="one", as_is=True)["trained_on"] == ["one"]
    assert run.evaluate(copy, as_is=True)["trained_on"] == ["copy"]
    assert run.evaluate(copy, test="copy/test", as_is=True)["trained_on"] == []


def test_evaluate_scores_all_of_another_scan(run, tmp_path):
    metrics = run.evaluate(write_las(tmp_path / "other.laz", make_tile(1)), as_is=True)
    assert metrics["protocol"].startswith("blocks of size") and not metrics["trained_on"]


def test_evaluate_converts_the_units_of_each_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr("deep_gcns_tf.inference.clouds.read_training_units", lambda run: (1.0, 1.0))
    tile = make_tile(2)
    write_las(tmp_path / "a.las", make_tile(1), "EPSG:32631")
    write_las(tmp_path / "b.las", tile | {a: tile[a] / 0.3048 for a in "xyz"}, "EPSG:2263")
    labeller = dg.Run(run.path)._get_labeller({"as_is": True})
    test = labeller.load_test(dg.Selection(str(tmp_path), "*"))
    assert np.diff(test.starts).tolist() == [16, 16]  # Blocks of 10 m in tiles of 40 m.


def test_predict_files_keeps_a_code_of_the_predicted_class(run, tmp_path, monkeypatch):
    def predict_by_height(self, predict, votes):
        class_ids = np.digitize(self.cloud.get_field("z"), [0.5, 6.8])
        yield np.arange(len(class_ids)), np.eye(3)[np.take([1, 0, 2], class_ids)]

    monkeypatch.setattr(
        "deep_gcns_tf.inference.tiling.TiledCloud.predict_chunks", predict_by_height
    )
    tile = make_tile(0) | {"z": np.tile([0.0, 3.0, 3.0, 3.0, 7.0], 1200)}
    tile["classification"] = np.tile([5, 5, 3, 6, 4], 1200)
    source = write_las(tmp_path / "in.las", tile)
    run.predict_files(source, tmp_path / "out.las", classification=True, as_is=True)
    actual = laspy.read(tmp_path / "out.las").classification
    np.testing.assert_array_equal(actual, np.tile([2, 5, 3, 1, 6], 1200))


def test_digest_dependencies_covers_the_defaults_of_options(run, scan):
    digests = set()
    for is_pretrained, units in (False, None), (True, None), (False, (0.3048, 0.3048)):
        labeller = dataclasses.replace(run._get_labeller({}))
        labeller.run = dataclasses.replace(labeller.run, is_pretrained=is_pretrained)
        labeller._training_units = units
        labeller.index_inputs([scan])
        digests.add(labeller.digest_dependencies(scan))
    assert len(digests) == 3


def test_predict_accepts_las_data_and_tables(run, scan):
    data = laspy.read(scan)
    table = pd.DataFrame({axis: np.asarray(data[axis]) for axis in "zxy"})
    expected = run.predict(data.xyz, as_is=True)
    for argument in data, table, table.to_records(index=False), {"positions": data.xyz}:
        np.testing.assert_array_equal(run.predict(argument, as_is=True)[1], expected.probabilities)


def test_predict_returns_class_ids_beside_las_codes(run, scan):
    positions = laspy.read(scan).xyz
    positions[0] = np.nan
    prediction = run.predict(positions, as_is=True)
    assert prediction.class_ids[0] == -1
    np.testing.assert_array_equal(np.take([1, 2, 6, -1], prediction.class_ids), prediction.labels)


@pytest.mark.parametrize(
    ("make_argument", "message"),
    [
        (lambda scan: scan, "call predict_files"),
        (lambda scan: laspy.read(scan).points, "received ScaleAwarePointRecord"),
        (lambda scan: np.zeros((1, 50, 3)), r"expected \(points, 3\)"),
    ],
)
def test_predict_rejects_other_forms(make_argument, message, run, scan):
    with pytest.raises(InputError, match=message):
        run.predict(make_argument(scan))


@pytest.mark.parametrize(
    ("write_dataset", "name", "input_name", "expected"),
    [
        (write_scannet, "scene0000_00", "scans", "scene0000_00_vh_clean_2.ply"),
        (write_pointcept, "val/a", "val", "a.ply"),
        (write_kitti, "08", "sequences/08", "000000.ply"),
        (write_kitti, "08", "sequences/08/velodyne/000000.bin", "000000.ply"),
    ],
)
def test_predict_files_reads_dataset_layouts(
    write_dataset, name, input_name, expected, run, tmp_path
):
    write_dataset(tmp_path / "data", name)
    (tmp_path / "out").mkdir()
    (output,) = run.predict_files(tmp_path / "data" / input_name, tmp_path / "out", as_is=True)
    assert output.name == expected and len(read_cloud(output).fields["prediction"]) == 1500


def test_predict_files_mirrors_directories_of_scans_with_equal_names(run, tmp_path):
    write_kitti(tmp_path / "data/dataset", "00", "08")
    outputs = run.predict_files(tmp_path / "data", tmp_path / "out", as_is=True)
    sequences = tmp_path / "out/dataset/sequences"
    assert outputs == [sequences / name / "velodyne/000000.ply" for name in ("00", "08")]
    assert all(path.exists() for path in outputs)
