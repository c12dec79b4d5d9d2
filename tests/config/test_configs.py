import csv
import dataclasses

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf
from deep_gcns_tf import layers
from deep_gcns_tf.compat.keras_internals import get_producer
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.config.gin_files import SHIPPED_CONFIGS
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.recipe import Cosine, Recipe
from deep_gcns_tf.sweeps.plans import PLANS
from deep_gcns_tf.training.input_pipeline import InputPipeline
from tests.conftest import FIXTURES
from tests.helpers import TINY, list_connections
from tests.training.helpers import run_eager_pass

# Tables 1 and 3 of the paper.
ROWS = list(csv.DictReader((FIXTURES / "ablations.csv").read_text().splitlines()))
CONNECTIONS = {
    "none": layers.PlainConnection,
    "residual": layers.ResidualConnection,
    "dense": layers.DenseConnection,
}


def list_knn_layers(model):
    """Returns the k-NN layer that supplies each convolution's graph."""
    return [get_producer(layer.input[1]) for layer in list_connections(model)]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['table']}-{row['config']}")
def test_build_model_matches_paper_tables(row):
    planned = PLANS[f"table{row['table']}"][int(row["row"]) - 1]
    assert (planned.config, planned.group) == (row["config"], row["group"])
    assert Config.load(row["config"]).experiment.paper_miou == float(row["paper_miou"])

    model, depth = deep_gcns_tf.build_model(f"{row['config']}.gin"), int(row["layers"])
    convolutions, searches = list_connections(model), list_knn_layers(model)
    expected = [layers.PlainConnection] + [CONNECTIONS[row["connection"]]] * (depth - 1)
    assert list(map(type, convolutions)) == expected
    for layer in convolutions:
        name = type(layer.convolution).__name__.lower()
        name += "_normalized" * getattr(layer.convolution, "normalize", False)
        assert (name, layer.convolution.units) == (row["conv"], int(row["filters"]))
    dilations = [1, *range(1, depth)] if row["dilation"] == "yes" else [1] * depth
    assert [search.dilation for search in searches] == dilations
    assert {search.k for search in searches} == {int(row["neighbors"])}
    assert {search.epsilon for search in searches} == {0.2 if row["stochastic"] == "yes" else 0}
    assert searches[0].channels == (6, 9)
    if row["dynamic"] == "yes":
        assert all(s.input is c.input[0] for s, c in zip(searches, convolutions, strict=True))
    else:
        assert len(set(searches)) == 1


def test_build_model_supports_configs_outside_paper_tables():
    dgcnn = deep_gcns_tf.build_model("dgcnn.gin")
    widths = [[mlp.units for mlp in layer.convolution.mlps] for layer in list_connections(dgcnn)]
    assert widths == [[64, 64], [64, 64], [64]]
    assert {(search.k, search.dilation) for search in list_knn_layers(dgcnn)} == {(20, 1)}
    assert Config.load("resgcn151.gin").build().searches[150].span == 450
    fixed_epsilon = deep_gcns_tf.build_model("resgin28_zero_epsilon.gin", ["NUM_LAYERS=2"])
    assert "epsilon" not in {weight.name for weight in fixed_epsilon.trainable_weights}


def test_build_model_applies_per_layer_settings_and_rebuild_interval():
    bindings = ["NUM_LAYERS=7", "NUM_NEIGHBORS=[8, 6, 5, 4]", "DILATIONS=[1, 2]", "REBUILD_EVERY=3"]
    searches = list_knn_layers(deep_gcns_tf.build_model("resgcn28", bindings))
    assert [(s.k, s.dilation) for s in searches] == [(8, 1)] * 3 + [(4, 2)] * 3 + [(4, 1)]


def test_build_model_accepts_graph_conv_in_point_cloud_backbone():
    bindings = ["NUM_LAYERS=2", "CONVOLUTION=@GraphConv"]
    model = deep_gcns_tf.build_model("resgcn28", bindings)
    with tf.GradientTape() as tape:
        logits = model(np.random.default_rng(0).random((2, 32, 9)), training=True)
        loss = tf.reduce_sum(logits**2)
    assert np.any(tape.gradient(loss, list_connections(model)[0].convolution.norm.gamma))


@pytest.mark.parametrize(
    ("config", "binding", "message"),
    [
        ("resgcn_28.gin", "EPOCHS=1", "Did you mean resgcn28.gin"),
        ("training.gin", "EPOCHS=1", "never sets"),
        ("resgcn28.gin", "NUM_LAYER=7", "Did you mean NUM_LAYERS"),
        ("resgcn28.gin", "num_layers=7", "Did you mean NUM_LAYERS"),
        ("resgcn28.gin", "NUM_LAYERS=0", "num_layers is 0"),
        ("resgcn28.gin", "NUM_LAYERS='7'", "num_layers is '7'"),
        ("resgcn28.gin", "NUM_LAYERS", "NAME=value"),
        ("resgcn28.gin", "TEST=Area_1", "quotes around text"),
        ("resgcn28.gin", "DeepGCN.depth=7", "depth"),
        ("resgcn28.gin", "CONVOLUTION=@EdgConv", "EdgConv"),
        ("resgcn28.gin", "CONNECTION='dense'", "connection is 'dense'"),
        ("resgcn28.gin", "NUM_FILTERS=[64, 32]", "same number of filters"),
    ],
)
def test_build_model_reports_invalid_config_in_one_line(config, binding, message):
    with pytest.raises(InputError, match=message) as caught:
        deep_gcns_tf.build_model(config, [binding])
    assert "\n" not in str(caught.value)


def test_config_load_includes_sibling_and_shipped_files(tmp_path):
    (tmp_path / "small.gin").write_text("include 'resgcn7.gin'\r\nNUM_FILTERS = 8\r\n", "utf-8-sig")
    (tmp_path / "custom.gin").write_text("include 'small.gin'\nNUM_LAYERS = 2\n")
    architecture = Config.load(tmp_path / "custom.gin").experiment.backbone
    assert (architecture.num_layers, architecture.filters) == (2, 8)
    (tmp_path / "custom.gin").write_text("include 'small.gin'\n\nDeepGCN.depth = 2\n")
    with pytest.raises(InputError, match=r"custom\.gin line 3"):
        Config.load(tmp_path / "custom.gin")


def test_config_load_preserves_special_characters_in_path():
    path = "/scans/100%done/#1/it's"
    assert Config.load("base", [f"DATA={path!r}"]).experiment.data == path


def test_build_model_isolates_gin_state_of_caller():
    gin.parse_config(["NUM_LAYERS = 99", "DeepGCN.fusion_units = 5"])
    try:
        before = gin.config_str()
        model = deep_gcns_tf.build_model("resgcn7.gin")
        assert (len(list_connections(model)), model.get_layer("fusion").mlp.units) == (7, 1024)
        assert gin.config_str() == before
    finally:
        gin.clear_config()


def test_recipe_schedules_match_reference_values():
    recipe = Config.load("resgcn28.gin").experiment.recipe
    expected = Recipe(learning_rate=1e-3, weight_decay=0.0)
    assert dataclasses.replace(recipe, optimizer=Recipe.optimizer) == expected
    steps = 0, 37_499, 37_500, 75_000, 10**6
    rates = [recipe.learning_rate * recipe.schedule.factor(step, 10**6) for step in steps]
    assert rates == pytest.approx([1e-3, 1e-3, 5e-4, 2.5e-4, 1e-5])
    assert [recipe.momentum(step) for step in steps] == [0.5, 0.5, 0.75, 0.875, 0.99]
    assert [Cosine().factor(step, 100) for step in (0, 50, 100)] == pytest.approx([0.2, 0.5, 0])


POINT_CONFIGS = [
    path.stem
    for path in sorted(SHIPPED_CONFIGS.glob("*.gin"))
    if "include 'base.gin'" in path.read_text()
]


def compute_losses(config):
    """Returns the losses on one micro-batch before and after an eager update."""
    experiment = config.experiment
    train = experiment.source.load(experiment.selection)["train"]
    keras.utils.set_random_seed(0)
    network, task = config.build(train.schema), experiment.task.for_data(train)
    optimizer, _ = config.make_optimizer(network.model)
    optimizer.learning_rate = 0.01
    group = InputPipeline(train, experiment.recipe, seed=0).load_micro_batch(0, 0)
    before = run_eager_pass(network, task, group)
    optimizer.apply(before.gradients, network.model.trainable_weights)
    return float(before.metrics.loss), float(run_eager_pass(network, task, group).metrics.loss)


@pytest.fixture(scope="module")
def losses_by_settings():
    """Many configs differ only in the sizes that TINY overrides, and so share one training."""
    return {}


@pytest.mark.parametrize("name", POINT_CONFIGS)
def test_update_reduces_loss_for_each_point_cloud_config(name, rooms, losses_by_settings):
    data_bindings = [
        f"DATA={str(rooms)!r}",
        "TEST='Area_5_*'",
        "BLOCK_SIZE=1.0",
        "CHANNELS=['rgb']",
    ]
    labels = ["LABEL_FIELD='label'", "LABEL_VALUES=None", "IGNORED_LABELS=[]", "NUM_GROUPS=1"]
    config = Config.load(name, [*TINY, *data_bindings, *labels])
    settings = frozenset((config.setting_values | {"Experiment.paper_miou": None}).items())
    if settings not in losses_by_settings:
        losses_by_settings[settings] = compute_losses(config)
    initial_loss, updated_loss = losses_by_settings[settings]
    assert updated_loss < initial_loss
