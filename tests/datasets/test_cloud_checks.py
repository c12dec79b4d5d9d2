"""The checks that labeled clouds pass before training."""

import dataclasses

import laspy
import numpy as np
import pyproj
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.clouds import checks
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.registry import read_cloud
from tests.datasets.test_cloud_layouts import SOURCES, for_each_source, paint_labels, write_ply
from tests.helpers import make_room

LAS_LABELS = {
    "class_names": ["other", "ground", "building"],
    "label_field": "classification",
    "label_values": [(1, 3, 4, 5), 2, 6],
    "ignored_labels": [0, 7, 9, 17, 18, 26, 64, 65, 66, 67],
}
TILE_SOURCES = [
    dg.PointClouds(**LAS_LABELS, channels=[], num_points=64, block_size=10, room_coordinates=False),
    dg.Scenes(**LAS_LABELS, channels=[], num_points=256, num_levels=1, voxel_size=0.3),
]
for_each_tile_source = pytest.mark.parametrize("source", TILE_SOURCES, ids=["blocks", "scenes"])


def make_tile(seed, vegetation_fraction=0.2, size=6000):
    """Returns a 40 m tile with ground (2), vegetation (1) and a roof (6) on a diagonal band."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 40, (2, size))
    codes = np.where(rng.random(size) < vegetation_fraction, 1, 2)
    codes[abs(x - y) < 2] = 6
    z = np.choose(codes % 6, [7, rng.uniform(1, 7, size), 0]) + rng.normal(0, 0.02, size)
    return {"x": x, "y": y, "z": z, "classification": codes}


def write_las(path, tile, crs=None, scale=1e-3):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [scale, scale, 1e-3], [tile[a].min() // 1 for a in "xyz"]
    if crs:
        header.add_crs(pyproj.CRS(crs))
    data = laspy.LasData(header)
    for name, values in tile.items():
        setattr(data, name, values)
    data.write(path)
    return path


def load_splits(source, data, **changes):
    selection = dg.Selection("", "b").with_overrides(data)
    return dataclasses.replace(source, **changes).load(selection)


def make_arrays(seed, **fields):
    room = make_room(seed)
    return {"positions": room[:, :3], "rgb": room[:, 3:6], "label": room[:, 6]} | fields


@for_each_source
def test_load_rejects_palette_colors_with_cold_and_warm_cache(source, tmp_path):
    for seed, name in enumerate("ab"):
        write_ply(tmp_path / f"{name}.ply", paint_labels(make_room(seed)))
    for _ in range(2):
        with pytest.raises(InputError, match=r"a\.ply: its `red` is a function of the label"):
            load_splits(source, tmp_path)
        assert load_splits(source, tmp_path, skipped_checks=["label_leak"])


@pytest.mark.parametrize(
    "derive",
    [
        lambda labels: labels,
        lambda labels: labels == 2,
        lambda labels: np.where(np.arange(len(labels)) % 200, labels * 0.37, 9),
        lambda labels: labels * 3 + np.arange(len(labels)) % 3,
    ],
    ids=["copy", "flag", "few exceptions", "finer codes"],
)
def test_load_rejects_field_derived_from_label(derive):
    data = {name: make_arrays(i, code=derive(make_room(i)[:, 6])) for i, name in enumerate("ab")}
    with pytest.raises(InputError, match=r"`code` (is a function of|determines) the label"):
        load_splits(SOURCES[0], data, channels=["code"])


def test_find_label_leak_accepts_noisy_and_nearly_constant_fields():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 20_000, p=[0.99, 0.005, 0.005])
    fields = {
        "red": (80 * labels + rng.normal(40, 2, len(labels))).round(),
        "return_number": 1 + (labels == 1) * rng.integers(3, size=len(labels)),
        "constant": np.ones(len(labels)),
    }
    assert checks.find_label_leak(fields, labels) is None


@for_each_tile_source
@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_load_rejects_tile_in_degrees(source, crs, tmp_path):
    write_las(tmp_path / "b.las", make_tile(1))
    tile, factor = make_tile(0), 1 if crs else 1e-5  # A stated CRS suffices.
    tile |= {"x": 4 + tile["x"] * factor, "y": 42 + tile["y"] * factor}
    write_las(tmp_path / "a.las", tile, crs, scale=1e-7)
    with pytest.raises(InputError, match=r"a\.las: its x and y seem to be degrees"):
        load_splits(source, tmp_path)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda positions: positions / 1000, "it is 0.00.* wide"),
        (lambda positions: positions * 100, "raise BLOCK_SIZE"),
        (lambda positions: np.float32(np.add(positions, [0, 5e6, 0])), "its y is float32"),
    ],
    ids=["kilometers", "centimeters", "float32"],
)
def test_load_rejects_coordinates_that_predict_rejects(convert, message):
    data = {"a": make_arrays(0, positions=convert(make_room(0)[:, :3])), "b": make_arrays(1)}
    with pytest.raises(InputError, match=message):
        load_splits(SOURCES[0], data)


def test_load_rejects_mixed_units_unless_converted(tmp_path):
    write_las(tmp_path / "a.las", make_tile(0), "EPSG:32631")
    write_las(tmp_path / "b.las", make_tile(1), "EPSG:2263")
    with pytest.raises(InputError, match=r"PointClouds.units = \(1.0, 1.0\)"):
        load_splits(TILE_SOURCES[0], tmp_path)
    assert load_splits(TILE_SOURCES[0], tmp_path, units=(1.0, 1.0))


def test_load_rejects_field_that_one_cloud_did_not_measure():
    data = {"a": make_arrays(0, nir=make_room(3)[:, 3]), "b": make_arrays(1, nir=np.zeros(1500))}
    with pytest.raises(InputError, match="`nir` is all zero"):
        load_splits(SOURCES[0], data, channels=["nir"])


@for_each_tile_source
@pytest.mark.parametrize(
    "is_labeled",
    [lambda x: np.arange(len(x)) % 33 == 0, lambda x: x < 1.2, lambda x: x < 26],
    ids=["scattered", "strip", "two thirds"],
)
def test_load_rejects_partial_labels_with_the_setting_to_use(source, is_labeled):
    tile = make_tile(0)
    tile["classification"][~is_labeled(tile["x"])] = 1
    data = {"a": tile, "b": make_tile(1)}
    with pytest.raises(InputError, match=r"Add 1 to IGNORED_LABELS.*\['partial_labels'\]"):
        load_splits(source, data)
    train = load_splits(source, data, ignored_labels=[1])["train"]
    assert train.count_labels()[-1] == np.sum(tile["classification"] == 1)
    assert load_splits(source, data, skipped_checks=["partial_labels"])


def test_load_accepts_forest_and_own_numbering_with_mostly_code_1():
    forest = make_tile(0, vegetation_fraction=0.9)
    assert load_splits(TILE_SOURCES[0], {"a": forest, "b": make_tile(1)})
    tiles = {name: make_tile(seed) for seed, name in enumerate("ab")}
    for tile in tiles.values():
        tile["classification"] = np.choose(tile["classification"] % 6, [3, 2, 1])
    class_names = ["ground", "vegetation", "building"]
    assert load_splits(TILE_SOURCES[0], tiles, class_names=class_names, label_values=[1, 2, 3])


def test_find_problems_accepts_real_clouds(real_data):
    paths = [*real_data("airborne").glob("*.laz"), *real_data("clouds").glob("[a8]*_*.la[sz]")]
    tiles = dataclasses.replace(TILE_SOURCES[1], channels=["intensity", "number_of_returns"])
    cases = [(tiles, path) for path in paths]
    cases += [(dg.PointClouds(), path) for path in real_data("s3dis_area6").glob("rooms/*.npy")]
    assert len(cases) == 15 + 28
    for source, path in cases:
        cloud = read_cloud(path)
        assert checks.find_problems(cloud, source.normalize_cloud(cloud)[0], source) == {}, path


@pytest.mark.parametrize(
    ("binding", "hint"),
    [("Augmentation.tint=0.1", "Add 'rgb'"), ("STOCHASTIC_EPSILON=0.2", "Raise DILATIONS")],
)
def test_build_model_rejects_cloud_setting_without_effect(binding, hint):
    with pytest.raises(InputError, match=hint):
        dg.build_model("pyramid_lidar.gin", [binding])


@for_each_source
def test_load_counts_nan_labels_as_unlabeled(source, log_messages):
    room = make_room(0)
    is_nan = room[:, 0] > 1.5
    data = {"a": make_arrays(0, label=np.where(is_nan, np.nan, room[:, 6])), "b": make_arrays(1)}
    train = load_splits(source, data)["train"]
    expected = [*np.bincount(room[~is_nan, 6].astype(int)), is_nan.sum()]
    assert train.count_labels().tolist() == expected
    assert f"{is_nan.sum()} train points have the label NaN, and are unlabeled." in log_messages
