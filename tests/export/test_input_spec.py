"""Builds each model's input from its export's `schema.json` alone."""

import dataclasses
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import laspy
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.export.input_spec import make_input_spec
from deep_gcns_tf.inference.tiling import TiledCloud
from deep_gcns_tf.io.clouds import npy, registry
from tests.helpers import ROOT, make_room

SCRIPT = ROOT / "examples" / "label_with_export.py"
# Any import of the package fails in this process.
WITHOUT_PACKAGE = (
    "import runpy, sys; sys.modules['deep_gcns_tf'] = None; "
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)


@pytest.mark.parametrize(
    "settings", [{}, {"room_coordinates": False, "block_size": 0.7}, {"up": "y", "scale": 2.0}]
)
def test_make_input_spec_reproduces_block_inputs(tmp_path, settings):
    rng, (positions, rgb, _) = np.random.default_rng(0), np.hsplit(make_room(0), [3, 6])
    arrays = {"positions": positions + 1000, "rgb": rgb, "normals": rng.normal(size=(1500, 3))}
    arrays |= {"intensity": rng.integers(4000, size=1500), "Echo": rng.normal(90, 30, 1500)}
    registry.write_cloud(tmp_path / "tile.las", npy.build_cloud_from_arrays("tile", arrays), {})
    channels = ["rgb", "echo", "normals", "intensity"]
    source = dg.PointClouds(channels=channels, num_points=64, **settings)
    schema = dg.Schema(source.class_names, 14, 64, feature_scales=[[100.0, 2.0]] * 14)
    tiled = TiledCloud(registry.read_cloud(tmp_path / "tile.las"), source.as_trained(schema))

    script, spec = SimpleNamespace(**runpy.run_path(SCRIPT)), make_input_spec(source, schema)
    fields = script.read_fields(laspy.read(tmp_path / "tile.las"), spec)
    blocks, counts = map(np.array, zip(*script.cut_blocks(fields, **spec["blocks"]), strict=True))
    assert sorted(blocks[np.arange(64) < counts[:, None]]) == list(range(1500))
    columns = [
        script.make_column(column, fields[column["field"]], blocks) for column in spec["columns"]
    ]
    np.testing.assert_allclose(np.stack(columns, axis=-1), tiled.make_inputs(blocks), atol=1e-5)


def build_shape_input(positions, spec):
    """Follows the `steps` of a shape export. The model is invariant to the skipped shuffle."""
    (rotation,) = re.findall(r"\[\[.*\]\]", " ".join(spec["steps"]))
    centered = positions - positions.mean(axis=0)
    points = centered / np.linalg.norm(centered, axis=1).max() @ json.loads(rotation)
    (tensor,) = spec["tensors"]
    assert tensor["shape"] == [None, spec["num_points"], len(spec["columns"])]
    return {tensor["name"]: tf.constant(points[None, : spec["num_points"]], tensor["dtype"])}


@pytest.mark.parametrize(
    ("source_class", "up", "labeled_unit"), [(dg.Shapes, "y", "shapes"), (dg.Parts, "x", "points")]
)
def test_export_schema_reproduces_shape_predictions(tmp_path, source_class, up, labeled_unit):
    experiment = dg.Experiment(
        source_class(num_points=32, up=up),
        dg.DeepGCN(num_layers=2, neighbors=4, filters=8, fusion_units=8, head_units=(8,)),
        recipe=dg.Recipe(groups=1, learning_rate=0.01),
    )
    run = dg.train(experiment, "synthetic", run_dir=tmp_path, max_steps=5)
    positions = np.random.default_rng(0).uniform([50, 0, -9], [51, 4, -7], (32, 3))
    expected = run.predict(positions, as_is=True)

    export = run.export()
    schema = json.loads((export / "schema.json").read_text())
    spec = schema["input"]
    assert "transforms" not in schema
    model = tf.saved_model.load(export / "saved_model")
    outputs = model.signatures["serving_default"](**build_shape_input(positions, spec))
    (probabilities,) = outputs["probabilities"].numpy()
    assert (spec["up"], spec["labelled"]) == (up, labeled_unit)
    np.testing.assert_allclose(probabilities, np.squeeze(expected.probabilities), atol=1e-5)
    values = np.array([entry["value"] for entry in spec["classes"]])
    expected_values = np.squeeze(expected.labels).astype(str)  # Part labels are integers.
    np.testing.assert_array_equal(values[probabilities.argmax(-1)], expected_values)


@dataclasses.dataclass(frozen=True)
class ScaleHeight(dg.transforms.Transform):
    factor: float = 2.0
    calibration: Path = Path("sensor.txt")

    def preprocess(self, points):
        points.positions[:, 2] *= self.factor
        return points


def test_make_input_spec_lists_preprocessing_and_read_spec_rejects_it(tmp_path):
    source = dg.Shapes(num_points=32, transforms=[dg.transforms.RandomMirror(), ScaleHeight(3.0)])
    schema = dg.Schema(["a", "b"], 3, 32)
    spec = make_input_spec(source, schema)
    parameters = {"factor": 3.0, "calibration": repr(Path("sensor.txt"))}
    assert spec["preprocessing"] == [{"name": "ScaleHeight", "parameters": parameters}]
    assert "`preprocessing`" in spec["steps"][0]
    assert "preprocessing" not in make_input_spec(dg.Shapes(), schema)

    (tmp_path / "schema.json").write_text(json.dumps({"input": spec}))
    with pytest.raises(SystemExit, match="ScaleHeight"):
        runpy.run_path(SCRIPT)["read_spec"](tmp_path)


def test_export_script_matches_predict_on_real_tile(real_data, tmp_path):
    (tmp_path / "tiles").mkdir()
    for path in real_data("clouds").glob("ahn_*.laz"):
        shutil.copy(path, tmp_path / "tiles")
    tile = tmp_path / "tiles/ahn_2386_9702.laz"
    bindings = ["NUM_LAYERS=2", "NUM_POINTS=256"]
    run = dg.train(
        "airborne_lidar.gin", tile.parent, tile.stem, None, tmp_path / "run", 60, bindings=bindings
    )
    run.predict_files(tile, tmp_path / "predict.laz")
    command = [sys.executable, "-c", WITHOUT_PACKAGE, SCRIPT, run.export(), tile, "script.laz"]
    subprocess.run(command, cwd=tmp_path, check=True)

    truth = np.array(laspy.read(tile).classification)
    predict_accuracy, script_accuracy = (
        100 * np.mean(laspy.read(tmp_path / name).prediction == truth)
        for name in ("predict.laz", "script.laz")
    )
    assert predict_accuracy > 85
    assert script_accuracy == pytest.approx(predict_accuracy, abs=1)
