import dataclasses
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf import layers
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.clouds.scene_splits import make_random_crops
from deep_gcns_tf.runs import checkpoints
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.record import Record
from deep_gcns_tf.training.fine_tuning import load_initial_weights

SCHEMA = dg.Schema(
    ["a", "b", "c"],
    num_channels=3,
    feature_names=["element", "charge", "mass"],
    categories=[[6, 7, 8, 16], [], []],
    num_edge_channels=2,
    edge_feature_names=["bond", "length"],
    edge_categories=[[1, 2, 3], []],
)
COLUMNS = {
    "element": [7, 8, 16, 7],
    "charge": [0.5, -1, 0, 2],
    "mass": [1, 2, -3, 0.25],
    "bond": [2, 3, 3, 2],
    "length": [1.5, 0.1, -1, 2],
}
DEEPER_GCN = dg.DeeperGCN(num_layers=2, filters=6)
NO_EDGE_FEATURES = {"num_edge_channels": 0, "edge_feature_names": None, "edge_categories": None}


def predict_outputs(model, schema, **columns):
    """Returns each output by name, on a ring whose features are in the order of `schema`."""

    def stack_columns(names):
        return tf.constant(np.transpose([(COLUMNS | columns)[name] for name in names]), tf.float32)

    inputs = {
        "features": stack_columns(schema.feature_names),
        "adjacency": layers.sparse_adjacency([[0, 1], [1, 2], [2, 3], [3, 0]], 4),
        "graph_ids": tf.zeros(4, tf.int32),
    }
    if schema.num_edge_channels:
        inputs["edge_features"] = stack_columns(schema.edge_feature_names)
    return dict(zip(schema.label_names or schema.class_names, model(inputs).numpy().T, strict=True))


def transfer_weights(directory, backbone, old_schema, schema, sources=None, changes=None, **fields):
    """Stores a random model as a run. Returns it, and a model of `schema` that starts from it."""
    old_source, source = sources or (dg.Graphs(), dg.Graphs())
    experiment = dg.Experiment(old_source, backbone, **fields)
    config, run = Config.from_experiment(experiment), RunDirectory(directory)
    pretrained = config.build(old_schema).model
    weights = checkpoints.read_variables(checkpoints.get_named_weights(pretrained))
    run.write(config, Record("pretrained", old_schema), {})
    run.checkpoints.save(1, {"best_step": 0, **checkpoints.add_prefix("model", weights)})
    recipe = dg.Recipe(initial_weights=str(directory))
    backbone = dataclasses.replace(backbone, **changes or {})
    config = Config.from_experiment(dg.Experiment(source, backbone, recipe=recipe, **fields))
    model = config.build(schema).model
    load_initial_weights(model, config, schema)
    return pretrained, model


@pytest.mark.parametrize(
    "changes",
    [
        {"categories": [[7, 8, 16, 17], [], []], "edge_categories": [[2, 3, 4], []]},
        {"categories": [[1, 7, 8, 16, 17, 35], [], []], "edge_categories": [[2, 3], []]},
        {
            "feature_names": ["mass", "element", "charge"],
            "categories": [[], [6, 7, 8, 16], []],
            "edge_feature_names": ["length", "bond"],
            "edge_categories": [[], [1, 2, 3]],
        },
        {"class_names": ["c", "a", "b"]},
        {"class_names": ["new", "c", "other", "a"]},
    ],
)
def test_load_initial_weights_matches_by_name_and_value(changes, tmp_path):
    schema = dataclasses.replace(SCHEMA, **changes)
    pretrained, model = transfer_weights(tmp_path, DEEPER_GCN, SCHEMA, schema)
    actual, expected = predict_outputs(model, schema), predict_outputs(pretrained, SCHEMA)
    for name in "a", "c":
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)


@pytest.mark.parametrize("convolution", [layers.GraphConv, layers.EdgeConv, layers.GraphSAGE])
def test_load_initial_weights_gives_new_category_no_effect(convolution, tmp_path):
    old_schema = dataclasses.replace(SCHEMA, **NO_EDGE_FEATURES)
    schema = dataclasses.replace(
        old_schema, categories=[[1, 6, 7, 8, 16, 17], [], []], class_names=["b", "c", "a"]
    )
    backbone = dg.GCN(filters=6, convolution=convolution)  # As wide as the encoded features.
    pretrained, model = transfer_weights(tmp_path, backbone, old_schema, schema)
    predict = functools.partial(predict_outputs, element=[7, 17, 16, 8])
    expected = predict(pretrained, old_schema)["a"]
    np.testing.assert_allclose(predict(model, schema)["a"], expected, atol=1e-5)


def test_load_initial_weights_matches_binary_labels_by_name(tmp_path):
    old_schema = dataclasses.replace(SCHEMA, class_names=["0", "1"], label_names=["toxic", "polar"])
    schema = dataclasses.replace(old_schema, label_names=["polar", "toxic"])
    task = dg.BinaryClassification()
    pretrained, model = transfer_weights(tmp_path, DEEPER_GCN, old_schema, schema, task=task)
    expected = predict_outputs(pretrained, old_schema)["toxic"]
    np.testing.assert_allclose(predict_outputs(model, schema)["toxic"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feature_names": ["element", "spin", "mass"]}, "has charge where this model has spin"),
        ({"edge_feature_names": ["bond", "angle"]}, "has length where this model has angle"),
        ({"categories": [[6, 7, 8], [0, 1], []]}, "has a numeric charge where"),
    ],
)
def test_load_initial_weights_rejects_other_features(changes, message, tmp_path):
    with pytest.raises(dg.InputError, match=message):
        transfer_weights(tmp_path, DEEPER_GCN, SCHEMA, dataclasses.replace(SCHEMA, **changes))


def transfer_pyramid_weights(directory, **changes):
    fields = {"num_points": 64, "num_levels": 2, "neighbors": 4, "reaches": (1.0,)}
    old_source = dg.Scenes(channels=["intensity", "rgb"], **fields)
    sources = old_source, dataclasses.replace(old_source, **changes)
    backbone = dg.Pyramid(blocks=1, filters=8, shape_units=4, decoder_units=8)
    schemas = [source.make_schema() for source in sources]
    return sources, transfer_weights(directory, backbone, *schemas, sources)


@pytest.mark.parametrize(
    "channels", [["rgb", "intensity"], ["normals", "intensity", "rgb"], ["normals", "rgb"]]
)
def test_load_initial_weights_matches_pyramid_channels_by_name(channels, tmp_path):
    """An added channel has no effect, and a removed one is as if it were 0."""
    (old_source, source), (pretrained, model) = transfer_pyramid_weights(
        tmp_path, channels=channels
    )
    inputs = make_random_crops(source, [0]).inputs
    columns = dict(zip(source.column_names, np.moveaxis(inputs["features"], -1, 0), strict=True))
    zeros = np.zeros((1, source.num_points), np.float32)
    old_features = np.stack([columns.get(name, zeros) for name in old_source.column_names], -1)
    expected = pretrained(inputs | {"features": old_features})
    np.testing.assert_allclose(model(inputs), expected, atol=1e-4)


def test_load_initial_weights_rejects_other_pyramid_heights(tmp_path):
    with pytest.raises(dg.InputError, match="above_lowest_1 where this model has above_lowest_2"):
        transfer_pyramid_weights(tmp_path, reaches=(2.0,))


def test_train_rejects_initial_weights_in_directory_without_run(tmp_path):
    with pytest.raises(dg.InputError, match=r"INITIAL_WEIGHTS is .*'pretrained:airborne'"):
        dg.train("demo_graph", run_dir=tmp_path / "run", bindings=[f"INITIAL_WEIGHTS='{tmp_path}'"])


def test_train_loads_initial_weights_before_optimizer_copies_them(tmp_path):
    experiment = dg.Experiment(dg.Graphs(), dg.GCN(), data="synthetic")
    pretrained = experiment.build().model
    pretrained.save(tmp_path / "model.keras")
    optimizer = keras.optimizers.ScheduleFreeAdamW(1e-7)
    recipe = dg.Recipe(1, 1, 1, optimizer, initial_weights=str(tmp_path / "model.keras"))
    run = dg.train(dataclasses.replace(experiment, recipe=recipe), run_dir=tmp_path / "run")
    for actual, expected in zip(run.model.get_weights(), pretrained.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("was_stacked", "changes", "message"),
    [
        (False, {"num_layers": 4}, r"is 1 less than this model's\. Use"),
        (True, {"num_layers": 6}, r"is 3 less than this model's\. Use"),
        (False, {"stack_weights": True}, r"\)\. It has STACK_WEIGHTS=False\. Use"),
        (True, {"stack_weights": False}, r"\)\. It has STACK_WEIGHTS=True\. Use"),
    ],
)
def test_load_initial_weights_names_other_depth_or_stacking(
    was_stacked, changes, message, tmp_path
):
    backbone = dg.DeeperGCN(num_layers=3, filters=6, stack_weights=was_stacked)
    with pytest.raises(dg.InputError, match=message):
        transfer_weights(tmp_path, backbone, SCHEMA, SCHEMA, changes=changes)


@pytest.mark.parametrize("name", ["", "missing", "missing.keras"])
def test_train_rejects_invalid_initial_weights_before_loading_data(name, tmp_path):
    bindings = [f"INITIAL_WEIGHTS='{tmp_path / name}'"]
    with pytest.raises(dg.InputError, match=r"^INITIAL_WEIGHTS is"):
        dg.train("resgcn7", tmp_path / "no_data", run_dir=tmp_path / "run", bindings=bindings)
