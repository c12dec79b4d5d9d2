"""The pretrained airborne model that the package ships."""

import re

import laspy
import numpy as np
import pyproj
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs.pretrained import find_pretrained_run
from deep_gcns_tf.training.fine_tuning import load_initial_weights

METERS_PER_FOOT = 0.3048


@pytest.fixture(scope="module")
def model():
    return dg.load_pretrained("airborne")


def make_farm():
    """Returns the positions and ASPRS codes of a sloped field with a gabled house and a tree."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 50, (2, 25_000))
    is_house = (abs(x - 15) < 5) & (abs(y - 20) < 8)
    crown = np.sqrt(np.maximum(1 - ((x - 35) ** 2 + (y - 30) ** 2) / 36, 0))
    is_tree = (crown > 0) & (rng.random(len(x)) < 0.8)
    tree_heights = 9 + 5 * crown - rng.exponential(1.5, len(x)).clip(max=7)
    z = np.select([is_house, is_tree], [9 - 0.6 * abs(x - 15), tree_heights], 0.05 * x)
    positions = np.column_stack([x, y, z + rng.normal(0, 0.02, len(x))])
    return positions, np.select([is_house, is_tree], [6, 5], 2)


def test_airborne_files_are_small_and_contain_no_absolute_path():
    paths = [path for path in find_pretrained_run("airborne").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in paths) < 3_000_000
    for path in (path for path in paths if path.suffix != ".npz"):
        assert not re.search(r"""['"][/~]""", path.read_text()), path


def test_airborne_labels_coordinates_with_asprs_codes(model):
    positions, codes = make_farm()
    labels = model.predict(positions).labels
    for code in 2, 5, 6:
        assert np.mean(labels[codes == code] == code) > 0.9


def test_airborne_retains_codes_that_it_cannot_predict(model, tmp_path, log_messages):
    positions, codes = make_farm()
    tile = laspy.create(point_format=6)
    tile.x, tile.y, tile.z = positions.T
    tile.classification = np.resize([14, 11, 9, 6], len(codes))
    (tmp_path / "in/2024").mkdir(parents=True)
    tile.write(tmp_path / "in/tile.las")
    model.predict_files(tmp_path / "in", tmp_path / "out")
    output = laspy.read(tmp_path / "out/tile.las")
    expected = np.where(tile.classification == 6, output.prediction, tile.classification)
    is_predicted = output.prediction != -1
    np.testing.assert_array_equal(output.classification[is_predicted], expected[is_predicted])
    np.testing.assert_array_equal(output.input_classification, tile.classification)
    assert any(re.match("Skipped the subdirectories .*: 2024", line) for line in log_messages)


def test_airborne_converts_stated_feet(model):
    positions = make_farm()[0].round(3)
    tile = laspy.create(point_format=6)
    tile.header.scales = [1e-3 / METERS_PER_FOOT] * 3  # Keeps each point in its voxel.
    tile.x, tile.y, tile.z = positions.T / METERS_PER_FOOT
    tile.header.add_crs(pyproj.CRS.from_epsg(2222))  # Arizona East, in feet.
    actual, expected = (model.predict(cloud).probabilities for cloud in (tile, positions))
    assert np.abs(actual - expected).mean() < 1e-3


def test_pyramid_lidar_starts_from_airborne_outputs(model):
    config = Config.load("pyramid_lidar.gin", ["INITIAL_WEIGHTS='pretrained:airborne'"])
    source = config.experiment.source
    tuned = config.build(source.make_schema()).model
    load_initial_weights(tuned, config, source.make_schema())
    inputs = source.stand_in(None, 1).batch([0]).inputs
    columns = [source.column_names.index(name) for name in model.experiment.source.column_names]
    expected = model.model(inputs | {"features": inputs["features"][..., columns]})
    np.testing.assert_allclose(tuned(inputs), expected, atol=1e-3)
