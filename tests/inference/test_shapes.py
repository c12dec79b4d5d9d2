"""Loading, classification and part segmentation of shapes."""

import types

import h5py
import numpy as np
import pandas as pd
import plyfile
import pytest
import tensorflow as tf
import trimesh

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.shapes import synthetic
from deep_gcns_tf.errors import OutOfDistributionError
from deep_gcns_tf.inference.evaluation import run_additional_tests
from deep_gcns_tf.inference.parts import PartLabeller
from deep_gcns_tf.inference.shapes import ShapeLabeller, ShapeStream
from deep_gcns_tf.io import shapes
from deep_gcns_tf.io.shapes import Shape
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.transforms.shape_sampling import sample_shape
from tests.helpers import (
    make_gin_flags,
    make_step,
    read_metrics,
    run_cli_expect_error,
    run_cli_expect_success,
)

TINY = ["NUM_LAYERS=2", "NUM_FILTERS=16", "NUM_POINTS=64", "GROUP_SIZE=8", "UP='z'"]
TINY += ["PooledHead.fusion_units=32", "PooledHead.units=(16,)", "DROPOUT=0.0", "OPTIMIZER=@Adam"]
SOLIDS = {name: stored.read() for name, stored in synthetic.generate_shapes().items()}
CHAIR = SOLIDS["test/chair/00"]
POINTS = np.random.default_rng(0).normal(size=(4, 32, 3)).astype(np.float32)


def to_mesh(shape, scale=1.0):
    return trimesh.Trimesh(shape.positions * scale + 7 * scale, shape.triangles, process=False)


def load_splits(source, path):
    return source.load(dg.Selection(str(path), ""))


def test_sample_shape_samples_mesh_by_area():
    small, large = np.eye(3)[[0, 1]], np.array([[3, 0, 1], [0, 3, 1]])
    corners = np.vstack([[0, 0, 0], small, [0, 0, 1], large])
    shape = Shape("two", corners, np.array([[0, 1, 2], [3, 4, 5]]), np.repeat([0, 1], 3))
    points, parts, *_ = sample_shape(shape, 5000, "z", np.random.default_rng(0))
    assert parts.mean() == pytest.approx(0.9, abs=0.02)
    assert np.linalg.norm(points, axis=1).max() == pytest.approx(1)
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=1e-5)


def test_sample_shape_drops_outliers_before_scaling():
    cloud = np.vstack([POINTS.reshape(-1, 3), [[1e4, 0, 0], [np.nan] * 3]])
    points = sample_shape(Shape("cloud", cloud), 500, "z", np.random.default_rng(0)).points
    assert len(points) == 128 and points.std() > 0.2


def test_shapes_load_reads_modelnet_hdf5_layout(tmp_path):
    (tmp_path / "shape_names.txt").write_text("table\r\nbed\r\n")
    for split in "train", "test":
        with h5py.File(tmp_path / f"ply_data_{split}0.h5", "w") as file:
            file["data"], file["label"] = POINTS, np.array([[1], [0], [0], [1]], np.uint8)
        (tmp_path / f"{split}_files.txt").write_text(f"data/elsewhere/ply_data_{split}0.h5\n")
    test = load_splits(dg.Shapes(num_points=16), tmp_path)["test"]
    points, labels = test.batch(range(4))
    assert test.schema.class_names == ["table", "bed"] and labels.tolist() == [1, 0, 0, 1]
    centered = POINTS[0] - POINTS[0].mean(axis=0)
    expected = centered[:16] / np.linalg.norm(centered, axis=1).max()
    np.testing.assert_allclose(points[0], expected, atol=1e-6)


def test_parts_load_reads_partnet_hdf5_layout(tmp_path):
    for split in "train", "val", "test":
        with h5py.File(tmp_path / f"{split}-00.h5", "w") as file:
            file["data"], file["label_seg"] = (
                POINTS,
                5 * (POINTS[..., 1] > POINTS[..., 1].mean(1)[:, None]),
            )
    splits = load_splits(dg.Parts(num_points=32, up="y"), tmp_path)
    points, labels = splits["validation"].batch(range(4))
    assert splits["test"].schema.class_names == ["0", "5"]
    np.testing.assert_array_equal(labels, points[..., 2] > 0)
    with pytest.raises(dg.InputError, match="has no `label`"):
        load_splits(dg.Shapes(), tmp_path)


def test_shapes_load_reads_meshes_and_clouds_from_class_directories(tmp_path):
    for directory in "desk/train", "desk/test", "sofa/Train", "sofa/Test":
        (tmp_path / directory).mkdir(parents=True)
        to_mesh(CHAIR).export(tmp_path / directory / "a.off")
        np.savetxt(tmp_path / directory / "b.txt", POINTS[0])
    test = load_splits(dg.Shapes(num_points=16), tmp_path)["test"]
    assert test.names == ["test/desk/a", "test/desk/b", "test/sofa/a", "test/sofa/b"]
    assert test.batch(range(4)).labels.tolist() == [0, 0, 1, 1]
    with pytest.raises(dg.InputError, match="pass the directory above the classes"):
        load_splits(dg.Shapes(), tmp_path / "desk")


def test_columns_are_rejected_if_all_shapes_are_meshes(tmp_path):
    for directory in "desk/train", "desk/test", "sofa/train", "sofa/test":
        (tmp_path / directory).mkdir(parents=True)
        to_mesh(CHAIR).export(tmp_path / directory / "a.off")
    columns, target = ["x", "z", "y"], tmp_path / "out.csv"
    with pytest.raises(dg.InputError, match=r"COLUMNS names .* all shapes are meshes"):
        load_splits(dg.Shapes(columns=columns), tmp_path)
    with pytest.raises(dg.InputError, match="Remove --columns"):
        PartLabeller(dg.Parts(), None, columns=columns).list_inputs(tmp_path)
    labeller = ShapeLabeller(dg.Shapes(), None, columns=columns)
    with pytest.raises(dg.InputError, match="Remove --columns"):
        labeller.read_file(tmp_path, target, None)
    with pytest.raises(dg.InputError, match="Remove --columns"):
        labeller.load_test(dg.Selection(str(tmp_path), ""))

    # A run that was trained on text still reads meshes, and so does a mixed directory.
    assert (
        len(list(ShapeLabeller(labeller.source, None).read_file(tmp_path, target, None).items)) == 4
    )
    np.savetxt(tmp_path / "b.txt", POINTS[0])
    assert len(list(labeller.read_file(tmp_path, target, None).items)) == 5


def test_classification_left_out_excludes_class_from_miou():
    task, labels = dg.Classification(left_out=["0"]), np.array([0, 0, 1, 1, 2])
    summary = task.summarize(labels, np.eye(3)[[1, 1, 1, 1, 2]])
    assert task.score([summary], dg.Schema(["0", "1", "2"], 3))["miou"] == (50 + 100) / 2


def test_build_model_matches_published_modelnet_parameter_count_and_trains():
    names = f"CLASS_NAMES={list(map(str, range(40)))}"
    config = Config.load("resgcn14_modelnet", [names, "NUM_POINTS=128", "GROUP_SIZE=2"])
    experiment = config.experiment
    train = experiment.source.stand_in(experiment.selection, 2)
    size = sum(
        np.prod(weight.shape) for weight in config.build(train.schema).model.trainable_weights
    )
    assert round(size / 1e6, 1) == 2.2
    step = make_step(config.with_bindings(["NUM_LAYERS=2"]), train, tf.distribute.get_strategy())
    before = step.model.get_layer("classifier").bias.numpy()
    assert np.isfinite(
        step([InputPipeline(train, experiment.recipe, 0).load_micro_batch(0, 0)], 0.1, 0.9)[0].loss
    )
    assert (step.model.get_layer("classifier").bias.numpy() - before).argmax() == 0  # Its label.


@pytest.mark.parametrize(
    ("up", "is_mesh", "expected"), [(None, False, "y"), (None, True, "z"), ("x", True, "x")]
)
def test_modelnet_config_reads_clouds_with_y_up_and_meshes_with_z_up(up, is_mesh, expected):
    source = Config.load("resgcn14_modelnet").experiment.source
    labeller = ShapeLabeller(source.as_trained(dg.Schema(["a", "b"], 3)), None, as_is=True, up=up)
    rod = trimesh.creation.box([10 if axis == expected else 1 for axis in "xyz"])
    stream = labeller.read_arrays([rod.vertices], {"faces": rod.faces} if is_mesh else {})
    ((_, sampled),) = labeller.prepare_checked_inputs(stream).items
    assert np.ptp(sampled.sample.points, axis=0).argmax() == 2


def test_config_load_rejects_color_augmentation_of_shapes():
    with pytest.raises(dg.InputError, match="tint has no effect"):
        Config.load("resgcn_shapes_small", ["Augmentation.tint=0.1"])


def test_further_tests_reports_count_of_unscored_part_points():
    positions = np.vstack([POINTS.reshape(-1, 3), [[1e4, 0, 0], [0, 1e4, 0], [np.nan] * 3]])
    data = {"test/a": {"positions": positions, "label": np.arange(len(positions)) % 2}}
    run = types.SimpleNamespace(
        schema=dg.Schema(["0", "1"], 3), predict=lambda x: np.full((*x.shape[:2], 2), 0.5)
    )
    labeller = PartLabeller(dg.Parts(num_points=32), run)
    selection = dg.Selection("", "").with_overrides(data)
    (summaries,) = labeller.further_tests(selection, lambda labels, _: len(labels)).values()
    assert summaries.chunks == [128] and "excluding 3 outlier or NaN points" in summaries.protocol


def test_run_additional_tests_rejects_test_data_without_labels():
    data = {"test/a": {"positions": POINTS[0], "label": np.full(32, -1)}}
    run = types.SimpleNamespace(
        schema=dg.Schema(["0", "1"], 3), predict=lambda x: np.full((*x.shape[:2], 2), 0.5)
    )
    labeller = PartLabeller(dg.Parts(num_points=32), run)
    with pytest.raises(dg.InputError, match="has a label to score"):
        run_additional_tests(
            labeller, dg.Selection("", "").with_overrides(data), dg.Classification()
        )


def test_map_items_records_errors_of_each_stage_and_continues():
    stream = ShapeStream([("a", "1 x"), ("b", None), ("c", "3")])
    stream.map_items(lambda name, text: [(name, word) for word in text.split()])
    stream.map_items(lambda name, word: [(name, int(word))])
    assert stream.errors == []  # Nothing runs until the items are consumed.
    assert list(stream.items) == [("a", 1), ("c", 3)]
    error_types = [(name, type(error)) for name, error in stream.errors]
    assert error_types == [("a", ValueError), ("b", AttributeError)]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier")
    flags = "--gin_file=resgcn_shapes_small", "--data=synthetic", f"--run_dir={directory}"
    report = run_cli_expect_success("train", *flags, "--max_steps=150", *make_gin_flags(*TINY))
    metrics = read_metrics(directory)
    assert metrics["overall_accuracy"] > 90 and "miou" not in metrics and "IoU" not in report
    return dg.load_run(directory)


def test_predict_files_classifies_shapes_in_any_units_and_format(classifier, tmp_path):
    (directory := tmp_path / "shapes").mkdir()
    to_mesh(CHAIR, 1000).export(directory / "chair_in_mm.off")
    to_mesh(CHAIR).export(directory / "chair_mesh.ply")
    cloud = trimesh.sample.sample_surface(to_mesh(SOLIDS["test/stool/00"], 0.01), 500, seed=0)[0]
    np.save(directory / "stool.npy", cloud)
    (directory / "truncated.off").write_text("OFF\n8 6 0\n")
    with pytest.raises(dg.InputError, match="omits the 1 that failed"):
        classifier.predict_files(directory, tmp_path / "classes.csv", png=True)
    table = pd.read_csv(tmp_path / "classes.csv")
    assert table["prediction"].tolist() == ["chair", "chair", "stool"]
    assert classifier.predict(cloud).probabilities.max() == pytest.approx(table["confidence"][2])
    assert classifier.predict(CHAIR.positions, faces=CHAIR.triangles, votes=3).labels == ["chair"]


def test_predict_rejects_wrong_up_axis_and_sparse_cloud(classifier, tmp_path):
    x, y, z = CHAIR.positions.T
    trimesh.Trimesh(np.stack([x, z, -y], 1), CHAIR.triangles).export(tmp_path / "y_up.obj")
    flags = [f"--run_dir={classifier.path}", f"--input={tmp_path / 'y_up.obj'}"]
    flags.append(f"--output={tmp_path / 'out.csv'}")
    assert "Pass --up=y" in run_cli_expect_error("predict", *flags)
    assert "Class: chair" in run_cli_expect_success("predict", *flags, "--up=y")
    with pytest.raises(OutOfDistributionError, match="has 8 points"):
        classifier.predict(CHAIR.positions[:8])


@pytest.mark.parametrize(("columns", "axis"), [([0, 1, 2], "z"), ([1, 2, 0], "y")])
def test_predict_rejects_upside_down_shape_with_valid_correction(classifier, columns, axis):
    rotated = (CHAIR.positions * [1, -1, -1])[:, columns]
    with pytest.raises(OutOfDistributionError, match=f"upside down.* Negate {axis} and one other"):
        classifier.predict(rotated, faces=CHAIR.triangles)
    corrected = rotated * [1, -1, -1]
    assert classifier.predict(corrected, faces=CHAIR.triangles, up=axis).labels == ["chair"]


def test_predict_rejects_unevenly_sampled_cloud(classifier):
    points = sample_shape(CHAIR, 5000, "z", np.random.default_rng(0)).points
    corner = np.argsort(np.linalg.norm(points - points[0], axis=1))[:150]
    with pytest.raises(OutOfDistributionError, match="less evenly"):
        classifier.predict(np.vstack([points[corner], points[-150:]]))


def test_predict_files_writes_nothing_if_most_shapes_are_rejected(classifier, tmp_path):
    (directory := tmp_path / "shapes/chair").mkdir(parents=True)
    x, y, z = CHAIR.positions.T
    for name, positions in {"a": (x, z, -y), "b": (x, z, -y), "c": (x, y, z)}.items():
        trimesh.Trimesh(np.stack(positions, 1), CHAIR.triangles).export(directory / f"{name}.off")
    with pytest.raises(OutOfDistributionError, match=r"2 of 3 shapes failed.*a\.off.*Pass --up=y"):
        classifier.predict_files(directory, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_predict_files_writes_part_labels_at_input_points(tmp_path):
    bindings = [*TINY, "NUM_POINTS=128"]
    run = dg.train(
        "resgcn_parts_small",
        "synthetic",
        run_dir=tmp_path / "run",
        max_steps=120,
        bindings=bindings,
    )
    metrics = read_metrics(run.path)
    assert metrics["miou"] > 60 and "every point or vertex" in metrics["protocol"]

    points, parts, *_ = sample_shape(CHAIR, 3000, "z", np.random.default_rng(1))
    points = np.vstack([points, [[50, 0, 0]]]) * 300 + 1e4
    np.savetxt(tmp_path / "chair.txt", points)
    (written,) = run.predict_files(tmp_path / "chair.txt", tmp_path / "chair.ply")
    labels = plyfile.PlyData.read(written)["vertex"]["prediction"]
    assert (labels[:-1] == parts).mean() > 0.85 and labels[-1] == -1
    np.testing.assert_array_equal(run.predict(points).labels, labels)

    to_mesh(CHAIR).export(tmp_path / "chair.off")
    (written,) = run.predict_files(tmp_path / "chair.off", tmp_path / "mesh.ply")
    mesh = plyfile.PlyData.read(written)
    assert (mesh["vertex"].count, mesh["face"].count) == (
        len(CHAIR.positions),
        len(CHAIR.triangles),
    )


def test_shapes_load_reads_published_modelnet10(real_data):
    root = real_data("modelnet10")
    splits = load_splits(dg.Shapes(), root / "hdf5")
    assert [len(split) for split in splits.values()] == [3991, 908]
    assert splits["test"].schema.class_names[:2] == ["bathtub", "bed"]
    assert len(list(map(shapes.read_shape_file, shapes.list_shapes(root / "off")))) == 30
