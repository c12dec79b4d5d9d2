"""The shared pipeline, and the protection of existing files from its outputs."""

import dataclasses
import json
import shutil
from types import SimpleNamespace

import laspy
import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.inference import clouds, pipeline
from deep_gcns_tf.io.clouds import registry
from tests.helpers import (
    make_cloud,
    make_predict_args,
    make_room,
    read_metrics,
    run_cli_expect_error,
    run_cli_expect_success,
)

ROOM = make_room(9)


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "ab":
        np.save(tmp_path / f"scans/{name}.npy", ROOM)
    return tmp_path / "scans"


def test_predict_png_overwrites_only_its_unmodified_output(trained_run, scans, tmp_path):
    texture = tmp_path / "vase.png"
    texture.write_text("glaze")
    command = make_predict_args(trained_run, scans / "a.npy", tmp_path / "vase.ply", "--png")
    assert "vase.png would be replaced" in run_cli_expect_error(*command)
    assert texture.read_text() == "glaze" and not (tmp_path / "vase.ply").exists()
    texture.unlink()
    run_cli_expect_success(*command)
    assert "Weights: step 60" in run_cli_expect_success(*command)
    texture.write_text("retouched")
    assert "vase.png" in run_cli_expect_error(*command)


def test_predict_preserves_user_files_in_output_directory(trained_run, scans, tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "b.csv").write_text("survey log")
    assert "b.csv" in run_cli_expect_error(
        *make_predict_args(trained_run, scans, output_directory, "--format=csv")
    )
    assert [path.read_text() for path in output_directory.iterdir()] == ["survey log"]


def test_predict_continues_after_any_file_error(trained_run, scans, tmp_path, monkeypatch):
    read = registry.read_cloud

    def read_file_or_raise(path, *args):
        if path.stem == "a":
            raise MemoryError
        return read(path, *args)

    monkeypatch.setattr(clouds, "read_cloud", read_file_or_raise)
    assert "1 of 2 files failed" in run_cli_expect_error(
        *make_predict_args(trained_run, scans, tmp_path / "out")
    )
    assert (tmp_path / "out/b.npy").exists()


def test_export_preserves_existing_saved_model(trained_run, tmp_path):
    asset = tmp_path / "saved_model/assets/vocabulary.txt"
    asset.parent.mkdir(parents=True)
    asset.write_text("words")
    (tmp_path / "saved_model/saved_model.pb").write_text("graph")
    command = "export", f"--run_dir={trained_run}", f"--output={tmp_path}"
    assert "vocabulary.txt" in run_cli_expect_error(*command)
    assert asset.read_text() == "words"
    shutil.rmtree(tmp_path / "saved_model")
    run_cli_expect_success(*command)
    assert "Weights: step 60" in run_cli_expect_success(*command)


def test_evaluate_rejects_save_clouds_inside_data_directory(run, rooms, tmp_path):
    data = shutil.copytree(rooms, tmp_path / "data")
    (tmp_path / "link").symlink_to(data)
    for directory in data, tmp_path / "link/errors":
        line = run_cli_expect_error(
            "evaluate", f"--run_dir={run}", f"--data={data}", f"--save_clouds={directory}"
        )
        assert "in the data directory" in line
    assert len(list(data.iterdir())) == 6


def test_evaluate_archives_each_metrics_file(run):
    shutil.rmtree(run / "evaluations", ignore_errors=True)  # As an older release left it.
    for test in "Area_1_*", "Area_2_*":
        run_cli_expect_success("evaluate", f"--run_dir={run}", f"--test={test}")
    archived = [json.loads(path.read_text()) for path in sorted(run.glob("evaluations/*"))]
    assert [metrics["test"] for metrics in archived] == ["Area_5_*", "Area_1_*", "Area_2_*"]
    assert read_metrics(run) == archived[-1]


def test_predict_classification_retains_ignored_and_outlier_codes_and_fills_unclassified(
    run, tmp_path
):
    config = (run / "config.gin").read_text()
    config += "\nLABEL_FIELD = 'classification'\nIGNORED_LABELS = [0, 18]\n"
    (run / "config.gin").write_text(config)
    rows, codes = ROOM.copy(), np.zeros(len(ROOM), np.uint8)
    rows[0, 2], codes[0], codes[1:30], codes[30:60] = -3, 7, 18, 9
    registry.write_cloud(tmp_path / "tile.las", make_cloud(rows), {"classification": codes})
    run_cli_expect_success(
        *make_predict_args(run, tmp_path / "tile.las", tmp_path / "out.las", "--classification")
    )
    result = laspy.read(tmp_path / "out.las")
    np.testing.assert_array_equal(result.classification[:30], codes[:30])
    np.testing.assert_array_equal(result.classification[30:], result.prediction[30:])


@dataclasses.dataclass
class TableAdapter(pipeline.Adapter):
    """Treats each row of a text file as probabilities, and rejects negative ones."""

    def read_file(self, source, target, figure_path):
        return np.loadtxt(source, ndmin=2)

    def read_arrays(self, arrays, named):
        return np.array(arrays[0])

    def prepare_checked_inputs(self, data):
        if (data < 0).any():
            raise dg.InputError("A probability is negative.")
        return data

    def predict_classes(self, inputs, keep_probabilities):
        return pipeline.Result.from_probabilities(inputs)

    def list_panels(self, inputs, result, title):
        return [(np.eye(3)[: len(inputs)], {title: result.class_ids})]

    def write_file(self, target, data, result):
        columns = self.make_columns(result, pipeline.escape_texts(self.label_values))
        pipeline.write_table(target, "id", range(len(data)), columns)


def make_adapter(**options):
    return TableAdapter(None, SimpleNamespace(schema=dg.Schema(["a", "=b"], 2)), **options)


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        (False, ["id,prediction,confidence", "0,a,0.75", "1,'=b,0.9"]),
        (
            True,
            [
                "id,prediction,confidence,probability_a,probability_=b",
                "0,a,0.75,0.75,0.25",
                "1,'=b,0.9,0.1,0.9",
            ],
        ),
    ],
)
def test_label_file_writes_columns_and_figure(tmp_path, probabilities, expected):
    source, target, figure_path = (tmp_path / name for name in ("in.txt", "out.csv", "out.png"))
    source.write_text("0.75 0.25\n0.1 0.9\n")
    make_adapter(probabilities=probabilities).label_file(source, target, figure_path)
    assert target.read_text().splitlines() == expected
    assert figure_path.read_bytes().startswith(b"\x89PNG")


def test_label_arrays_checks_then_returns_labels_and_probabilities():
    labels, probabilities = make_adapter().label_arrays([[0.1, 0.9]])
    assert (labels.tolist(), probabilities.tolist()) == (["=b"], [[0.1, 0.9]])
    with pytest.raises(dg.InputError, match="negative"):
        make_adapter().label_arrays([[-1, 2]])


def test_label_files_calls_hooks_of_user_subclass(tmp_path):
    class TextLabeller(dg.Labeller):
        def label_file(self, source, target, picture):
            np.savetxt(target, self.label_arrays(np.loadtxt(source)[None]).labels[0], "%d")

    source, target = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text("0.75 0.25\n0.1 0.9\n")
    run = SimpleNamespace(schema=dg.Schema(["a", "b"], 2), predict=lambda inputs: inputs)
    request = pipeline.Request(source, target, None, False)
    assert pipeline.label_files(TextLabeller(None, run), request) == [target]
    assert target.read_text().split() == ["0", "1"]


def list_output_names(input_path, output_path, output_format=None):
    """Plans the outputs of a directory, with a labeller that writes nothing."""
    labeller = dg.Labeller(None, None)
    labeller.label_file = lambda *paths: None
    request = pipeline.Request(input_path, output_path, output_format, png=False)
    return [path.name for path in pipeline.label_files(labeller, request)]


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [(None, ["a.laz", "b.laz", "c.xyz"]), ("laz", ["a.laz", "b.laz", "c.laz"])],
)
def test_label_files_derives_writable_names(tmp_path, output_format, expected):
    for name in "a.copc.laz", "b.e57", "c.xyzrgb":
        (tmp_path / name).touch()
    assert list_output_names(tmp_path, tmp_path / "out", output_format) == expected


def test_label_files_does_not_overwrite_unrecorded_sidecar(tmp_path):
    for name in "in.ply", "out.pts.csv":
        (tmp_path / name).touch()
    with pytest.raises(dg.InputError, match=r"out\.pts\.csv would be replaced"):
        list_output_names(tmp_path / "in.ply", tmp_path / "out.pts")


def test_label_files_does_not_overwrite_sidecar_of_input(tmp_path):
    for name in "in.pts", "in.pts.csv":
        (tmp_path / name).touch()
    with pytest.raises(dg.InputError, match="is also an input"):
        list_output_names(tmp_path / "in.pts", tmp_path / "in.pts.csv")


def test_label_files_names_inputs_of_one_output_name(tmp_path):
    scans = [tmp_path / "a.las", tmp_path / "a.txt"]
    labeller = SimpleNamespace(list_inputs=lambda path: (scans, ".ply"))
    with pytest.raises(dg.InputError, match=r"a\.las and .*a\.txt map to .* Rename one"):
        pipeline.label_files(labeller, pipeline.Request(tmp_path, tmp_path / "out", None, False))
