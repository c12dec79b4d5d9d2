"""`export --format=onnx`, against the Keras model."""

import dataclasses
import sys
from types import SimpleNamespace

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.export import model_files, onnx_check, onnx_model
from deep_gcns_tf.runs.loading import LoadedModel
from tests.export.test_keras_export import compute_eagerly
from tests.helpers import make_noise, run_cli_expect_error

BACKBONE = dg.DeepGCN(num_layers=2, neighbors=4, filters=8, fusion_units=8, head_units=(8,))


def build_untrained_model(source, backbone, schema):
    """Returns what an export needs of a run, without the time to train one."""
    keras.utils.set_random_seed(0)
    config = Config.from_experiment(dg.Experiment(source, backbone))
    run = SimpleNamespace(config=config, record=SimpleNamespace(schema=schema), selection=None)
    return LoadedModel(run, config.build(schema), "untrained", 0)


def start_session(loaded):
    return onnxruntime.InferenceSession(onnx_model.make_checked_onnx_model(loaded))


@pytest.mark.parametrize(
    ("source", "precision", "tolerance"),
    [(dg.Shapes(num_points=32), "float32", 1e-4), (dg.Parts(num_points=32), "mixed_bfloat16", 0.1)],
)
def test_onnx_model_of_shapes_matches_keras(source, precision, tolerance):
    schema = dg.Schema(list("012"), 3, 32, labels_whole_examples=source.labels_whole_examples)
    backbone = dataclasses.replace(BACKBONE, precision=precision)
    loaded, points = build_untrained_model(source, backbone, schema), make_noise(7, 32, 3)
    (logits,) = start_session(loaded).run(["logits"], {"points": points})
    expected = compute_eagerly(loaded.network.model, points).numpy()
    assert np.mean(abs(logits - expected)) < tolerance * expected.std()


def assert_export_fails(run, message):
    """Checks for one line of error, and that the previous export is unchanged."""
    (run / "export").mkdir(exist_ok=True)
    (run / "export/schema.json").write_text("previous")
    assert message in run_cli_expect_error("export", f"--run_dir={run}", "--format=onnx")
    assert {path.name: path.read_text() for path in run.glob("export/*")} == {
        "schema.json": "previous"
    }


def test_export_without_extra_names_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert_export_fails(run, "needs tf2onnx. Install this package with its [onnx] extra")


def test_export_reports_op_that_does_not_convert(run, monkeypatch):
    monkeypatch.setattr(dg.Classification, "decode", lambda self, x: tf.math.lgamma(x))
    assert_export_fails(run, "Lgamma")


def test_export_rejects_onnx_model_with_other_outputs(run, monkeypatch):
    monkeypatch.setattr(onnx_model, "convert_function", lambda function: b"model")
    monkeypatch.setattr(onnx_check, "run_onnx_model", lambda *_: make_noise(3, 64, 13))
    assert_export_fails(run, "gives the Keras model's class for only")


def test_export_removes_onnx_model_of_previous_export(run, monkeypatch):
    monkeypatch.setattr(model_files, "make_checked_onnx_model", lambda loaded: b"model")
    monkeypatch.setattr(model_files, "_write_saved_model", lambda *_: None)
    trained = dg.load_run(run)
    assert (trained.export(format="onnx") / "model.onnx").read_bytes() == b"model"
    assert not (trained.export() / "model.onnx").exists()


def test_export_preserves_onnx_file_of_user(run):
    (run / "export").mkdir(exist_ok=True)
    (run / "export/model.onnx").write_text("converted by hand")
    assert "deep-gcns did not write it" in run_cli_expect_error("export", f"--run_dir={run}")


def test_export_rejects_unknown_format(trained_run):
    with pytest.raises(dg.InputError, match="Received 'tflite'"):
        dg.load_run(trained_run).export(format="tflite")


def test_onnx_model_of_graphs_is_rejected():
    backbone, schema = dg.DeepGCN(num_layers=1), dg.Schema(["a", "b"], 2)
    with pytest.raises(dg.InputError, match="sparse inputs of graphs"):
        start_session(build_untrained_model(dg.Graphs(), backbone, schema))


def compute_chaotic_logits(points):
    """Returns logits that favor the second class, with noise that any other input redraws."""
    noise = np.random.default_rng(points.numpy().view(np.uint32).ravel()).normal(
        0, 0.1, points.shape
    )
    return {"logits": tf.constant(noise + np.array([0, 0.3, -2]))}


@pytest.mark.parametrize(
    ("error", "has_searches", "mismatch"),
    [
        (0, True, ""),
        (0, False, "class for only"),
        ([1, 0, 0], True, "by a mean of"),
        ([0, 0, 3], True, "class for only"),
        (1, True, "differ from the Keras model's by a mean"),
        (np.nan, True, "not all finite"),
    ],
)
def test_find_mismatch_tolerates_only_rounding_of_searches(error, has_searches, mismatch):
    points = make_noise(999, 3)
    actual = compute_chaotic_logits(tf.constant(points + 1))["logits"].numpy() + error
    result = onnx_check.find_mismatch(actual, compute_chaotic_logits, {"x": points}, has_searches)
    assert mismatch in result and bool(result) == bool(mismatch)


@pytest.mark.parametrize(
    ("input_shapes", "expected"),
    [
        ({"points": [None, None, 3]}, [["batch", "points", 3]] * 2),
        ({"points": [None, 8, 3]}, [["batch", 8, 3]] * 2),
        ({"points": [None, 3]}, [["batch", 3]] * 2),
        (
            {"positions": [None, None, 3], "channels": [None, None, 1]},
            [["batch", "points", 3], ["batch", "points", 1], ["batch", "points", 3]],
        ),
        (
            {"x": [None, None, 3], "y": [None, None, 1]},
            [["batch", "x_1", 3], ["batch", "y_1", 1], ["batch", "logits_1", 3]],
        ),
    ],
)
def test_convert_function_names_dynamic_axes(input_shapes, expected):
    specs = [tf.TensorSpec(shape, name=name) for name, shape in input_shapes.items()]
    function = tf.function(lambda *x: {"logits": x[0] * tf.reduce_sum(x[-1])}, specs)
    contents = onnx_model.convert_function(function.get_concrete_function())
    session = onnxruntime.InferenceSession(contents)
    assert [x.shape for x in session.get_inputs() + session.get_outputs()] == expected
