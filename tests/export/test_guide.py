"""Runs the export guide, and compares its exports with the Keras models."""

import functools
import shutil

import laspy
import numpy as np
import pytest
import tensorflow as tf
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.clouds.scene_settings import stack_inputs
from tests.docs.helpers import run_page
from tests.export.test_crop_inputs import make_expected_inputs
from tests.export.test_keras_export import compute_eagerly
from tests.export.test_pyramid_script import script  # noqa: F401  A fixture.
from tests.test_airborne_model import make_farm


def check_pyramid(example, codes, export_directory):
    session, signature_spec = example["session"], example["spec"]["crop_signature"]
    assert np.mean(example["labels"] == codes[example["crop"]]) > 0.9
    assert [x["name"] for x in signature_spec["tensors"]] == [x.name for x in session.get_inputs()]
    assert session.get_outputs()[0].shape[:2] == ["batch", "points"]

    # Each crop has several points in a voxel, and repeated points pad the second.
    positions = example["positions"][example["positions"].max(axis=1) < 25]
    crops = np.array([positions, np.resize(positions[:900], positions.shape)])
    crops -= crops.min(axis=1, keepdims=True)
    channels = np.random.default_rng(0).choice([-1.0, 1.0], (*crops.shape[:2], 2))
    arrays = {"positions": crops + 6e5, "channels": channels}
    run = dg.load_pretrained("airborne")
    pairs = map(functools.partial(make_expected_inputs, run.experiment.source), crops, channels)
    inputs, rows = zip(*pairs, strict=True)
    logits = compute_eagerly(run.model, stack_inputs(inputs))
    expected = tf.gather(logits, np.array(rows), batch_dims=1).numpy()
    model = tf.saved_model.load(export_directory / "saved_model")
    saved_logits = model.signatures[signature_spec["name"]](**arrays)["logits"].numpy()
    for actual in saved_logits, *session.run(["logits"], arrays):
        assert np.mean(actual.argmax(-1) == expected.argmax(-1)) > 0.99
        assert np.median(abs(actual - expected)) < 1e-2

    line = np.arange(8193.0)[None, :, None] * np.ones(3)
    for positions, message in (line, "at_most_8192_voxels"), (line * np.nan, "must_be_finite"):
        with pytest.raises(InvalidArgument, match=message):
            session.run(None, {"positions": positions, "channels": np.ones((1, 8193, 2))})


@pytest.fixture(scope="module")
def guide(trained_run, tmp_path_factory):
    """Runs the guide, and returns its directory and the results of its examples."""
    directory = tmp_path_factory.mktemp("export_guide")
    shutil.copytree(trained_run, directory / "runs/demo")
    tile = laspy.create(point_format=6)
    tile.x, tile.y, tile.z = make_farm()[0].T
    tile.write(directory / "tile.laz")
    with pytest.MonkeyPatch.context() as monkeypatch:
        return directory, list(run_page("export.md", directory, monkeypatch))


def test_export_guide_reproduces_keras_models(guide, trained_run):
    directory, (output, pyramid, _, blocks) = guide
    assert "ONNX Runtime gives the Keras model's class for" in output
    for path in "airborne", "runs/demo/export":
        contents = (directory / path / "saved_model/saved_model.pb").read_bytes()
        assert b"_XlaMustCompile" not in contents
    check_pyramid(pyramid, make_farm()[1], directory / "airborne")

    expected = compute_eagerly(dg.load_model(trained_run), blocks["points"]).numpy()
    for actual in blocks["logits"].numpy(), blocks["onnx_logits"]:
        assert np.mean(actual.argmax(-1) == expected.argmax(-1)) > 0.99
        assert np.median(abs(actual - expected)) < 1e-4
    np.testing.assert_allclose(blocks["probabilities"], tf.nn.softmax(blocks["logits"]), atol=1e-6)


def test_export_script_matches_predict_on_real_tile(guide, script, real_data):  # noqa: F811
    directory, _ = guide
    tile = laspy.read(real_data("clouds") / "ahn_2386_9702.laz")
    labels = script.predict_labels(directory / "airborne", tile)
    assert np.mean(labels == dg.load_pretrained("airborne").predict(tile).labels) > 0.95
