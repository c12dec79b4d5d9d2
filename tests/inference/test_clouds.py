"""Prediction on in-memory clouds, with custom channels, votes and probabilities."""

import copy
import json

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.tiling import TiledCloud
from deep_gcns_tf.io.clouds import npy, registry
from tests.fast_training import (
    LINEAR_HEAD_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import make_room, run_cli_expect_success

CLASSES = ["low", "über the middle of the whole room", "high"]


def make_arrays(seed):
    positions, rgb, label = np.hsplit(make_room(seed), [3, 6])
    nir = np.random.default_rng(seed).normal(30_000, 500, len(label))
    return {"positions": positions, "rgb": rgb, "nir": nir, "labels": label[:, 0]}


def load_splits(data, test="b", **settings):
    source = dg.PointClouds(**{"num_points": 64, "channels": ["rgb", "nir"]} | settings)
    return source.load(dg.Selection("", test).with_overrides(data))


def get_inputs(split, rng=None):
    return split.batch(range(len(split)), rng).inputs


def train_run(data, run_dir, steps):
    bindings = [*LINEAR_HEAD_BINDINGS, "CHANNELS=['rgb', 'nir']", f"CLASS_NAMES={CLASSES}"]
    return dg.train("resgcn28.gin", data, "b", None, run_dir, steps, bindings=bindings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_run(
        {"a": make_arrays(0), "b": make_arrays(1)}, tmp_path_factory.mktemp("arrays") / "run", 2
    )


def test_load_returns_same_blocks_for_arrays_and_files_without_mutating_arrays(tmp_path):
    data = {"b": make_arrays(1), "a": make_arrays(0), "a-1": make_arrays(2)}
    before = copy.deepcopy(data)
    for name, arrays in data.items():
        np.savez(tmp_path / name, **arrays)
    in_memory, in_files = (
        load_splits(source, resample=True, up="y") for source in (data, tmp_path)
    )
    for split in "train", "test":
        assert in_memory[split].fingerprint() == in_files[split].fingerprint()
        sampled_inputs = [
            get_inputs(splits[split], np.random.default_rng(0)) for splits in (in_memory, in_files)
        ]
        np.testing.assert_array_equal(*sampled_inputs)
    np.testing.assert_equal(data, before)
    assert load_splits(list(data.values()), test="1")["train"].names == ["0", "2"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "No data is named"),
        ({}, "at least one cloud"),
        (np.zeros((5, 3)), "at least one cloud"),
        (make_arrays(0), "each cloud as a dict"),
        ([make_arrays(0) | {"positions": np.zeros((3, 1500))}], r"expected \(points, 3\)"),
        ([make_arrays(0) | {"nir": np.zeros(7)}], r"nir \(7,\)"),
        ([make_arrays(0) | {"nir": [[1], [1, 2]]}], "rows of one size"),
        ({"a": make_arrays(0) | {"nir": ["dim"] * 1500}, "b": make_arrays(1)}, "contains text"),
    ],
)
def test_load_rejects_malformed_arrays(data, message):
    with pytest.raises(InputError, match=message):
        load_splits(data)


@pytest.mark.parametrize(
    ("channel", "message"),
    [("nri", "no field `nri`, only x, .*nir"), ("Labels", "LABEL_FIELD"), ("Z", "sees already")],
)
def test_load_rejects_invalid_channel(channel, message):
    with pytest.raises(InputError, match=message):
        load_splits({"a": make_arrays(0), "b": make_arrays(1)}, channels=[channel])


@pytest.mark.parametrize(("center", "deviation"), [(30_000, 500), (3e8, 0.01), (0, 1e-6)])
def test_load_standardizes_field_with_training_statistics_only(center, deviation):
    noise = np.random.default_rng(0).normal(size=(2, 1500))
    with_outlier = center + deviation * noise[0]
    with_outlier[5] = 1e12
    shifted = center + deviation * (noise[1] + 5)
    splits = load_splits(
        {"a": make_arrays(0) | {"nir": with_outlier}, "b": make_arrays(1) | {"nir": shifted}}
    )
    training, test = (get_inputs(splits[split])[..., 6] for split in ("train", "test"))
    assert np.percentile(training, [16, 50, 84]) == pytest.approx([-1, 0, 1], abs=0.3)
    assert np.median(test) == pytest.approx(5, abs=1)
    assert splits["train"].schema.feature_names[6] == "nir"


@pytest.mark.parametrize(("distinct_count", "expected"), [(0, {0}), (20, {0, 2})])
def test_load_preserves_rare_values_of_nearly_constant_field(distinct_count, expected):
    nir = np.full(1500, 7000)
    nir[:distinct_count] += 1
    data = {name: make_arrays(0) | {"nir": nir} for name in "ab"}
    assert set(get_inputs(load_splits(data)["train"])[..., 6].flat) == expected


def test_load_reuses_cached_blocks_for_another_split():
    data = {"a": make_arrays(0), "b": make_arrays(1), "c": make_arrays(2)}
    first, second = (load_splits(data, test)["train"] for test in "bc")
    assert first.schema.feature_scales != second.schema.feature_scales
    assert first.clouds[0].path == second.clouds[0].path


def test_tiled_cloud_scales_field_with_recorded_statistics(run):
    schema = dg.Schema(**json.loads((run.path / "run.json").read_text())["schema"])
    arrays, (center, deviation) = make_arrays(3), schema.feature_scales[6]
    source = run.experiment.source.as_trained(schema)
    tiled = TiledCloud(npy.build_cloud_from_arrays("new", arrays), source)
    expected = (arrays["nir"][tiled.usable_indices] - center) / deviation
    np.testing.assert_allclose(tiled.points.channels[:, 3], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nir": None}, "no field `nir`"),
        ({"nir": np.zeros(1500)}, "`nir` is all zero"),
        ({"votes": 0}, "integer of at least 1"),
        ({"vote": 3}, "Did you mean votes"),
        ({"scale": 0}, "greater than 0"),
    ],
)
def test_predict_rejects_invalid_fields_and_options(run, changes, message):
    with pytest.raises(InputError, match=message):
        run.predict(**make_arrays(1) | changes)


def test_train_resumes_in_memory_run_only_on_identical_arrays(run):
    changed = make_arrays(0)
    changed["nir"] += 1
    with pytest.raises(InputError, match="train data differs in a"):
        train_run({"a": changed, "b": make_arrays(1)}, run.path, 2)
    train_run({"a": make_arrays(0), "b": make_arrays(1)}, run.path, 2)
    with pytest.raises(InputError, match="was in memory"):
        dg.load_run(run.path).evaluate()


@pytest.mark.parametrize("suffixes", ["npz csv", "ply ply", "las las", "npz pcd"])
def test_predict_files_matches_predict_on_arrays(run, tmp_path, suffixes):
    source, target = (tmp_path / f"{i}.{suffix}" for i, suffix in enumerate(suffixes.split()))
    registry.write_cloud(source, npy.build_cloud_from_arrays("b", make_arrays(1)), {})
    run.predict_files(source, target, votes=2, probabilities=True)
    result = run.predict(**registry.read_cloud(source).fields, votes=2)
    written = registry.read_cloud(target).fields
    np.testing.assert_array_equal(written["prediction"], result.labels)
    columns = [field for name, field in written.items() if name.startswith("probability_")]
    np.testing.assert_allclose(np.column_stack(columns), result.probabilities, atol=1e-6)
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, atol=1e-5)


def test_evaluate_with_votes_matches_labels_of_predict(run):
    arrays = make_arrays(1)
    channels = {"rgb": arrays["rgb"], "nir": arrays["nir"]}
    scores = run.evaluate(votes=3)["every_point"]
    voted, once = (run.predict(arrays["positions"], **channels, votes=n) for n in (3, 1))
    accuracy = 100 * np.mean(voted.labels == arrays["labels"])
    assert scores["overall_accuracy"] == pytest.approx(accuracy, abs=0.01)
    assert "3 votes" in scores["protocol"]
    assert not np.allclose(voted.probabilities, once.probabilities, atol=1e-6)
    np.testing.assert_array_equal(once.probabilities, run.predict(**arrays).probabilities)


def test_predict_command_accepts_votes_and_probabilities(trained_run, rooms, tmp_path):
    source, target = rooms / "Area_5_office_1.npy", tmp_path / "out.npz"
    paths = f"--run_dir={trained_run}", f"--input={source}", f"--output={target}"
    run_cli_expect_success("predict", *paths, "--votes=2", "--probabilities")
    written = registry.read_cloud(target)
    is_floor = written.get_field("prediction") == 1
    assert is_floor.any()
    np.testing.assert_array_equal(
        written.get_field("probability_floor")[is_floor], written.get_field("confidence")[is_floor]
    )
