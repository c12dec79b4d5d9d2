"""User-defined steps in a source's `transforms`."""

import dataclasses
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.config.user_code import read_definitions
from deep_gcns_tf.datasets.shapes import synthetic
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.shapes import ShapeLabeller
from deep_gcns_tf.io.clouds import npy
from deep_gcns_tf.transforms import PointSet, RandomMirror, RandomScale, RandomTint, Transform
from tests.fast_training import (
    PYRAMID_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import ROOT, assert_same_final_state, make_room

SCENES = {"num_points": 256, "num_levels": 2, "neighbors": 4, "voxel_size": 0.125}
BACKBONE = dg.DeepGCN(num_layers=1, neighbors=4, filters=8)
TASK = dg.Classification(head=dg.LinearHead())
CLOUD_SOURCES = [dg.PointClouds(num_points=64, block_size=2.0), dg.Scenes(**SCENES)]
parametrize_cloud_sources = pytest.mark.parametrize(
    "source", CLOUD_SOURCES, ids=["blocks", "crops"]
)


def make_step(method, function):
    """Returns a step whose repr is the same for any `function`."""
    return type("Step", (Transform,), {method: lambda self, *args: function(*args)})()


def add_steps(source, *steps, **changes):
    return dataclasses.replace(source, transforms=list(steps), **changes)


def make_arrays(seed):
    rows = make_room(seed)
    return {"positions": rows[:, :3], "rgb": rows[:, 3:6], "label": rows[:, 6]}


def load_first_batch(source, rooms, split="test", rng=None):
    return source.load(dg.Selection(str(rooms), "Area_5_*"), [split])[split].batch([0], rng)


def get_colors(batch):
    inputs = batch.inputs
    return inputs["features"][..., :3] if isinstance(inputs, dict) else inputs[..., 3:6]


def make_color_step(method, factor):
    return make_step(
        method, lambda p, *_: PointSet(p.positions, {"rgb": factor * p.channels["rgb"]})
    )


@parametrize_cloud_sources
def test_load_invalidates_cached_clouds_after_preprocess_change(source, rooms):
    original = get_colors(load_first_batch(source, rooms))
    for factor in 0.5, 0.25:
        batch = load_first_batch(add_steps(source, make_color_step("preprocess", factor)), rooms)
        np.testing.assert_array_equal(get_colors(batch), factor * original)
    np.testing.assert_array_equal(get_colors(load_first_batch(source, rooms)), original)


def test_load_invalidates_cached_shapes_after_preprocess_change(tmp_path):
    for name in "a/train", "b/train", "a/test":
        (tmp_path / name).mkdir(parents=True)
        np.save(tmp_path / name / "0.npy", np.random.default_rng(0).random((500, 3)))
    for factor in 1.0, 0.5, 0.1:
        step = make_step("preprocess", lambda p, f=factor: PointSet(p.positions * [1, 1, f]))
        test = dg.Shapes(transforms=[step]).load(dg.Selection(str(tmp_path), ""))["test"]
        x_extent, _, z_extent = np.ptp(test.batch([0]).inputs[0], axis=0)
        assert z_extent / x_extent == pytest.approx(factor, rel=0.02)


@parametrize_cloud_sources
def test_transform_augment_applies_only_to_training_batches(source, rooms):
    sources = source, add_steps(source, make_color_step("augment", 0.5))
    for split, factor in ("train", 0.5), ("test", 1):
        rngs = [np.random.default_rng(0) if split == "train" else None for _ in sources]
        original, actual = (
            get_colors(load_first_batch(variant, rooms, split, rng))
            for variant, rng in zip(sources, rngs, strict=True)
        )
        np.testing.assert_allclose(np.sort(actual, axis=1), factor * np.sort(original, axis=1))


@parametrize_cloud_sources
def test_augment_receives_cloud_units_after_augmentation(source, rooms):
    received = []

    def record_points(points, rng):
        received.append((np.ptp(points.positions[:, 2]), points.channels["rgb"].max()))
        return points

    step, augmentation = make_step("augment", record_points), dg.Augmentation(colour_dropout=1.0)
    source = add_steps(source, step, augmentation=augmentation)
    load_first_batch(source, rooms, "train", np.random.default_rng(0))
    assert received == [(pytest.approx(2.5, abs=0.2), 0)]


def test_augment_runs_on_each_shape_in_list_order():
    steps = [
        make_step("augment", lambda points, rng: PointSet(points.positions + 1)),
        make_step("augment", lambda points, rng: PointSet(points.positions[:, ::-1] * 2)),
    ]
    original, actual = (
        dg.Shapes(num_points=16, transforms=transforms)
        .stand_in(None, 3)
        .batch(range(3), np.random.default_rng(0))
        for transforms in ([], steps)
    )
    np.testing.assert_array_equal(actual.inputs, 2 * (original.inputs[..., ::-1] + 1))


def test_preprocess_receives_finite_z_up_points_and_stored_field_values():
    positions = np.array([[1, 2, 3], [np.nan, 0, 0], [4, 5, 6.0]])
    times = 1e9 + np.array([0.25, 0.5, 0.75])
    cloud = npy.build_cloud_from_arrays("a", {"positions": positions, "time": times})

    def subtract_start(points):
        np.testing.assert_array_equal(points.positions, [[2, -6, 4], [8, -12, 10]])
        return PointSet(points.positions + 1, {"time": points.channels["time"] - 1e9})

    step = make_step("preprocess", subtract_start)
    source = dg.PointClouds(channels=["time"], up="y", scale=2.0, transforms=[step])
    actual, channels, offsets = source.preprocess_cloud(cloud)
    np.testing.assert_array_equal(actual[::2], [[3, -5, 5], [9, -11, 11]])
    assert np.isnan(actual[1]).any()
    assert (channels[::2, 0] + offsets["time"]).tolist() == [0.25, 0.75]


def test_normalize_positions_applies_preprocessing_steps():
    shape = synthetic.generate_shapes()["test/chair/00"].read()
    step = make_step("preprocess", lambda points: PointSet(points.positions * [1, 1, 3] + 50))
    stretched = dataclasses.replace(shape, positions=shape.positions * [1, 3, 1])
    actual = dg.Parts(up="y", transforms=[step]).sample_points(shape)
    expected = dg.Parts(up="y").sample_points(stretched)
    np.testing.assert_allclose(actual.points, expected.points, atol=1e-5)
    np.testing.assert_allclose(
        actual.normalize_positions(shape.positions),
        expected.normalize_positions(stretched.positions),
        atol=1e-5,
    )


@pytest.mark.parametrize("method", ["preprocess", "augment"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: None, "must return a PointSet, but returned NoneType"),
        (lambda p: PointSet(p.positions[1:], p.channels), "cannot add or remove points"),
        (lambda p: PointSet(p.positions), r"channels \['rgb'\], but returned \[\]"),
        (lambda p: PointSet(p.positions, {"rgb": p.positions[:, :1]}), r"`rgb` as numbers of"),
        (lambda p: PointSet(p.positions.astype(str), p.channels), "`positions` as numbers"),
        (lambda p: PointSet(p.positions * np.nan, p.channels), "finite `positions`"),
    ],
)
def test_load_rejects_malformed_transform_result(rooms, method, function, message):
    step = make_step(method, lambda points, *_: function(points))
    with pytest.raises(InputError, match=f"Step.{method} .*{message}"):
        load_first_batch(
            add_steps(CLOUD_SOURCES[0], step), rooms, "train", np.random.default_rng(0)
        )


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Transform(), "defines neither"),
        (RandomTint(0.1), r"requires the channels \['rgb'\]"),
        (RandomMirror, "instance of Transform"),
    ],
)
@pytest.mark.parametrize("source", [dg.Scenes(channels=[]), dg.Shapes()], ids=["crops", "shapes"])
def test_check_steps_rejects_step_without_effect(source, step, message):
    with pytest.raises(InputError, match=message):
        add_steps(source, step)


def test_uses_mirroring_checks_transforms_and_augmentation():
    assert dg.Scenes(transforms=[RandomMirror()]).uses_mirroring
    assert dg.Scenes(augmentation=dg.Augmentation(mirror=True)).uses_mirroring
    assert not dg.Scenes(
        augmentation=dg.Augmentation(), transforms=[RandomScale(0.1)]
    ).uses_mirroring


@pytest.fixture
def documented_blocks(tmp_path, monkeypatch):
    """The code blocks of docs/guides/transforms.md. Its files are in the working directory."""
    text = (ROOT / "docs/guides/transforms.md").read_text()
    blocks = re.findall(r"^```\w*\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    for name, block in zip(["my_steps.py", "steps.gin"], blocks, strict=False):
        (tmp_path / name).write_text(block)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield blocks
    sys.modules.pop("my_steps", None)


def test_train_resumes_and_predicts_with_steps_from_gin(documented_blocks, rooms):
    def train_run(run_dir, max_steps, *bindings):
        bindings = [*PYRAMID_BINDINGS, "Recipe.schedule=@Staircase()", *bindings]
        return dg.train("steps.gin", rooms, run_dir=run_dir, max_steps=max_steps, bindings=bindings)

    train_run("resumed", 2)
    resumed, uninterrupted = train_run("resumed", 4), train_run("uninterrupted", 4)
    assert_same_final_state(resumed.path, uninterrupted.path)
    gamma, shear, wide_shear, _ = dg.load_run("resumed").experiment.source.transforms
    assert (gamma.exponent, shear.limit, wide_shear.limit) == (0.8, 0.05, 0.1)
    arrays = make_arrays(5)
    prediction = resumed.predict(arrays["positions"], rgb=arrays["rgb"], as_is=True)
    assert prediction.probabilities.shape == (1500, 13)
    with pytest.raises(InputError, match=r"wide/Shear\.limit was 0\.1, now 0\.2"):
        train_run("resumed", 6, "wide/Shear.limit=0.2")
    Path("my_steps.py").write_text(documented_blocks[0].replace("[:, 0] +=", "[:, 1] +="))
    with pytest.raises(InputError, match="my_steps"):
        train_run("resumed", 6)


def test_train_resumes_and_predicts_with_steps_from_python(documented_blocks):
    from my_steps import Gamma, Shear

    data = {"a": make_arrays(0), "b": make_arrays(1)}
    steps = [Gamma(0.0), Shear(0.1), RandomScale(0.1), Shear(0.2)]

    def train_run(run_dir, max_steps, steps):
        source = dg.PointClouds(num_points=64, transforms=steps)
        experiment = dg.Experiment(source, BACKBONE, TASK, dg.Recipe(group_size=2))
        return dg.train(experiment, data, "b", run_dir=run_dir, max_steps=max_steps)

    train_run("resumed", 1, steps)
    resumed, uninterrupted = (
        train_run("resumed", 2, steps),
        train_run("whole", 2, steps),
    )
    assert_same_final_state(resumed.path, uninterrupted.path)
    assert list(dg.load_run("resumed").experiment.source.transforms) == steps
    with pytest.raises(InputError, match="transforms was"):
        train_run("resumed", 3, steps[::-1])

    # The exponent 0 makes all colors white, so they matter only if prediction skips the step.
    first, second = (
        resumed.predict(data["b"]["positions"], rgb=arrays["rgb"], as_is=True).probabilities
        for arrays in data.values()
    )
    np.testing.assert_array_equal(first, second)
    assert np.ptp(first, axis=0).max() > 0


class DropFirstPoint(Transform):
    def augment(self, points, rng):
        return PointSet(points.positions[1:], points.channels)


def test_train_reports_a_malformed_augmentation(rooms, tmp_path):
    source = dg.PointClouds(num_points=64, transforms=[DropFirstPoint()])
    with pytest.raises(InputError, match=r"^DropFirstPoint\.augment must return `positions`"):
        dg.train(
            dg.Experiment(source, BACKBONE, TASK),
            rooms,
            "Area_5_*",
            run_dir=tmp_path,
            max_steps=1,
        )


class DeriveHeight(Transform):
    """Fills a placeholder field, and is undefined below z = 0."""

    def preprocess(self, points):
        points.channels["height"] = np.sqrt(points.positions[:, 2:])
        return points


def test_predict_and_train_accept_step_with_restricted_domain(tmp_path, monkeypatch):
    def train_run(name, steps, **recipe):
        source = dg.PointClouds(num_points=64, channels=["height"], transforms=steps)
        recipe = dg.Recipe(group_size=2, **recipe)
        experiment = dg.Experiment(source, BACKBONE, TASK, recipe)
        return dg.train(experiment, data, "b", run_dir=tmp_path / name, max_steps=1)

    data = {}
    for seed, name in enumerate("ab"):
        rows = make_room(seed, 4000, (3.0, 3.0, 2.5))
        data[name] = {"positions": rows[:, :3], "height": np.zeros(4000), "label": rows[:, 6]}
    run = train_run("pretrained", [DeriveHeight()])
    prediction = run.predict(data["a"]["positions"], height=data["a"]["height"])
    np.testing.assert_allclose(prediction.probabilities.sum(axis=1), 1, atol=1e-5)

    warnings = []
    monkeypatch.setattr("deep_gcns_tf.utils.logging.log.warning", warnings.append)
    train_run("fine_tuned", [], initial_weights=str(run.path))
    assert "preprocessing steps [DeriveHeight" in warnings[0]


def test_shape_labeller_rejects_scale_with_preprocessing():
    with pytest.raises(InputError, match="file's units"):
        ShapeLabeller(dg.Shapes(transforms=[make_step("preprocess", None)]), None, scale=0.001)


def test_config_load_rejects_transforms_of_unused_source():
    with pytest.raises(InputError, match=r"PointClouds\.transforms has no effect"):
        Config.load("pyramid_small", ["PointClouds.transforms=[@RandomMirror()]"])


def test_read_definitions_includes_class_attributes_of_transform():
    (source,) = read_definitions(
        [type("Step", (Transform,), {"limit": 0.1, "__module__": "a"})]
    ).values()
    assert source == "limit = 0.1"
