"""Trains backbones whose blocks run in a loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs import checkpoints
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.step import ForwardBackwardPass
from deep_gcns_tf.visualization import depth_profiles
from tests.helpers import (
    TINY,
    TINY_PYRAMID,
    assert_same_final_state,
    compute_relative_error,
    make_gin_flags,
    make_step,
    read_final_state,
    run_cli_expect_success,
)
from tests.training.helpers import SMALL_HEAD, copy_run_at_first_checkpoint, run_eager_pass

SMALL_GRAPH = ["DATA='synthetic'", "TASK=@Classification()", "NUM_FILTERS=8", "NUM_LAYERS=4"]
REVERSIBLE = [*TINY, SMALL_HEAD, "NUM_LAYERS=4", "DILATIONS=(1, 2)"]


def load_config(name, rooms, *bindings):
    config = Config.load(name, [f"DATA={str(rooms)!r}", *bindings])
    return config, config.experiment.source.load(config.experiment.selection)["train"]


def run_pass(config, train, group_index=0):
    """Returns a micro-batch's metrics, and its gradients and statistics by checkpoint name."""
    keras.utils.set_random_seed(0)
    network, task = config.build(train.schema), config.experiment.task.for_data(train)
    group = InputPipeline(train, config.experiment.recipe, seed=0).load_micro_batch(0, group_index)
    result = run_eager_pass(network, task, group)
    statistics = ForwardBackwardPass(network, task).statistics
    keys = map(id, [*network.model.trainable_weights, *statistics])
    by_id = dict(zip(keys, [*result.gradients, *result.statistics], strict=True))
    weights = checkpoints.get_named_weights(network.model).items()
    metrics = tf.nest.map_structure(lambda tensor: tensor.numpy(), result.metrics)
    return metrics, {name: by_id[id(w)] for name, w in weights if id(w) in by_id}


@pytest.mark.parametrize(
    ("name", "bindings"),
    [
        ("resgcn28", [*TINY, "NUM_LAYERS=5", "STOCHASTIC_EPSILON=0.5"]),
        ("densegcn28", [*TINY, "NUM_LAYERS=4", "REBUILD_EVERY=2"]),
        ("resgcn28", [*TINY, "CONVOLUTION=@NeighborAttention", "NUM_NEIGHBORS=[4, 4, 3]"]),
        ("base_graph", ["DATA='synthetic'", "NUM_LAYERS=5"]),
        (
            "pyramid_small",
            [*TINY_PYRAMID, "NUM_BLOCKS=3", "DILATIONS=(1, 2)", "STOCHASTIC_DEPTH=0.5"],
        ),
    ],
)
def test_recompute_changes_no_gradient_or_statistic(rooms, name, bindings):
    expected_metrics, expected = run_pass(*load_config(name, rooms, *bindings))
    metrics, actual = run_pass(*load_config(name, rooms, *bindings, "RECOMPUTE=True"))
    assert metrics.loss == pytest.approx(expected_metrics.loss, rel=1e-5)
    np.testing.assert_allclose(metrics.gradient_norms, expected_metrics.gradient_norms, rtol=1e-3)
    assert list(actual) == list(expected)
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, rtol=1e-3, atol=1e-5, err_msg=key)


def test_auxiliary_loss_adds_each_level_with_its_labels(rooms):
    bindings = [*TINY_PYRAMID, "LOSS=@CrossEntropy()", "LABEL_SMOOTHING=0.0"]
    plain, _ = run_pass(*load_config("pyramid_small", rooms, *bindings, "AUXILIARY_LOSS=0.0"))
    config, train = load_config("pyramid_small", rooms, *bindings, "AUXILIARY_LOSS=0.5")
    metrics, gradients = run_pass(config, train)
    assert metrics.loss == pytest.approx(plain.loss + 0.5 * np.log(13), rel=1e-5)  # Zero logits.

    inputs, labels, _ = InputPipeline(train, config.experiment.recipe, 0).load_micro_batch(0, 0)
    np.testing.assert_array_equal(inputs["positions_1"][:, 0], inputs["positions_0"][:, 0])
    matches = tf.reduce_all(inputs["positions_1"][:, :, None] == inputs["positions_0"][:, None], -1)
    coarse_labels = tf.gather(labels, np.argmax(matches, -1), batch_dims=1).numpy()
    frequencies = np.bincount(coarse_labels.ravel(), minlength=13) / coarse_labels.size
    *_, bias_gradient = (value for key, value in gradients.items() if key.startswith("auxiliary"))
    np.testing.assert_allclose(bias_gradient, 0.25 * (1 / 13 - frequencies), atol=1e-5)


def build_step_and_inputs(config, train, replica_count, jit_compile):
    strategy = devices.get_mirrored_strategy(*devices.list_devices()[:replica_count])
    keras.utils.set_random_seed(0)
    step = make_step(config, train, strategy, jit_compile=jit_compile)
    (groups,) = InputPipeline(train, config.experiment.recipe, 0).prefetch_steps(strategy, 0, 1)
    return step, groups


@pytest.mark.gpu
def test_reversible_step_is_independent_of_replicas_xla_and_precision(rooms):
    bindings = *REVERSIBLE, "REBUILD_EVERY=2"
    config, train = load_config("revgcn112", rooms, *bindings)
    by_group = [run_pass(config, train, group_index)[0] for group_index in range(2)]
    expected_loss = np.mean([metrics.loss for metrics in by_group])
    expected_norms = np.mean([metrics.gradient_norms for metrics in by_group], axis=0)

    step, groups = build_step_and_inputs(config, train, replica_count=2, jit_compile=True)
    actual, _ = step(groups, 1e-3, 0.5)
    assert actual.loss == pytest.approx(expected_loss, rel=1e-3)
    assert len(actual.gradient_norms) == 4
    assert compute_relative_error(actual.gradient_norms, expected_norms) < 1e-3

    config, train = load_config("revgcn112", rooms, *bindings, "PRECISION='mixed_bfloat16'")
    step, groups = build_step_and_inputs(config, train, replica_count=1, jit_compile=False)
    mixed, _ = step(groups, 1e-3, 0.5)
    assert mixed.loss == pytest.approx(expected_loss, rel=0.05)
    assert compute_relative_error(mixed.gradient_norms, expected_norms) < 0.5


@pytest.mark.parametrize("is_graph", [False, True])
def test_reversible_run_resumes_exactly_and_exports(rooms, tmp_path, is_graph):
    # An epoch has two steps, and ends with a checkpoint.
    flags = ["--gin_file=revgcn112.gin", f"--data={rooms}"]
    bindings = [*REVERSIBLE, "NUM_GROUPS=1", "GROUP_SIZE=15"]
    if is_graph:
        flags = ["--gin_file=revgnn1001.gin"]
        bindings = [*SMALL_GRAPH, "PARTITIONS=2", "STACK_WEIGHTS=False"]
    flags += ["--max_steps=3", *make_gin_flags(*bindings, "Recipe.checkpoint_epochs=1")]
    run_cli_expect_success("train", *flags, f"--run_dir={tmp_path / 'whole'}")
    assert copy_run_at_first_checkpoint(tmp_path / "whole", tmp_path / "resumed") == 2
    run_cli_expect_success("train", *flags, f"--run_dir={tmp_path / 'resumed'}")
    assert_same_final_state(tmp_path / "whole", tmp_path / "resumed")
    profile = depth_profiles.read_profiles(RunDirectory(tmp_path / "whole"))[3]
    assert list(profile.index) == [0, 1, 2, 3] and (profile > 0).all(axis=None)

    run_cli_expect_success("export", f"--run_dir={tmp_path / 'whole'}")
    run = dg.load_run(tmp_path / "whole")
    inputs = run.experiment.source.load(run.experiment.selection)["train"].batch([0]).inputs
    export = tmp_path / "whole/export"
    expected = tf.function(run.model, autograph=False)(inputs)
    for model in (
        keras.saving.load_model(export / "model.keras"),
        tf.saved_model.load(export / "saved_model"),
    ):
        assert compute_relative_error(model(inputs), expected) < 1e-4


@pytest.mark.parametrize(("name", "is_looped"), [("deepergcn_small", True), ("resgcn28", False)])
def test_stack_of_17_layers_is_looped_only_on_given_graph(name, is_looped):
    model = Config.load(name, [*SMALL_GRAPH, "NUM_LAYERS=17"]).build().model
    assert any(isinstance(layer, dg.layers.BlockLoop) for layer in model.layers) == is_looped


def test_run_resumes_with_recompute_turned_on(tmp_path):
    flags = ["train", "--gin_file=base_graph.gin", "--data=synthetic", "--gin_param=NUM_LAYERS=4"]
    for name, steps, recompute in ("whole", 2, False), ("resumed", 1, False), ("resumed", 2, True):
        options = f"--run_dir={tmp_path / name}", f"--max_steps={steps}"
        run_cli_expect_success(*flags, *options, f"--gin_param=RECOMPUTE={recompute}")
    actual, expected = (read_final_state(tmp_path / name) for name in ("resumed", "whole"))
    for key in (key for key in expected if key.startswith(("model/", "optimizer/"))):
        np.testing.assert_allclose(actual[key], expected[key], atol=1e-6, err_msg=key)


def test_reversible_pyramid_passes_norm_and_activation_to_connections():
    bindings = ["CONNECTION=@ReversibleConnection", "NORM='layer'", "ACTIVATION='elu'"]
    model = Config.load("pyramid_small", [*TINY_PYRAMID, *bindings]).build().model
    for connection in model.get_layer("level_0_blocks").sublayers:
        assert connection.norm_kind == "layer"
        assert connection.norms[0].activation is keras.activations.elu


def test_revgnn1001_has_the_authors_parameter_count_per_layer():
    network = Config.load("revgnn1001", ["DATA='synthetic'", "TASK=@Classification()"]).build()
    # Their 10,000 for each group include 3,240 for edge features, which this data lacks.
    assert network.model.get_layer("blocks").count_params() == 1001 * 2 * (10_000 - 3_240)
    assert len(network.model.weights) < 50


def test_stacked_weights_exclude_biases_and_patterns_from_weight_decay():
    bindings = "WEIGHT_DECAY=0.5", "Recipe.exclude_from_weight_decay=['conv/hidden']"
    config = Config.load("revgnn1001", [*SMALL_GRAPH, *bindings])
    model = config.build().model
    model.set_weights([np.ones_like(values) for values in model.get_weights()])
    optimizer, _ = config.make_optimizer(model)
    optimizer.learning_rate = 1.0
    optimizer.global_clipnorm = None
    optimizer.apply([tf.zeros(w.shape) for w in model.trainable_weights], model.trainable_weights)
    for weight in model.trainable_weights:
        decays = weight.name == "kernel" and weight.shape[-2:] != (4, 8)  # The hidden layer's.
        assert np.all(weight.numpy() == (0.5 if decays else 1)), weight.path


@pytest.mark.parametrize(
    ("name", "bindings", "message"),
    [
        ("revgnn1001", [*SMALL_GRAPH, "NUM_FILTERS=9"], "multiple of 2; received 9"),
        ("revgnn1001", [*SMALL_GRAPH, "NUM_FILTERS=[8, 4]"], "requires one NUM_FILTERS"),
        ("revgnn1001", [*SMALL_GRAPH, "RECOMPUTE=True"], "always recomputes"),
        ("revgnn1001", [*SMALL_GRAPH, "OPTIMIZER=@Lamb"], "STACK_WEIGHTS=False"),
        ("base_graph", ["DATA='synthetic'", "CONVOLUTION=@NeighborAttention"], "no positions"),
        ("revgcn112", ["STACK_WEIGHTS=False", "NUM_FILTERS=[8, 4]"], "same number of filters"),
        ("pyramid_small", ["CONNECTION=@PlainConnection", "STOCHASTIC_DEPTH=0.1"], "skip conn"),
    ],
)
def test_config_rejects_invalid_loop_settings(name, bindings, message):
    with pytest.raises(dg.InputError, match=message):
        config = Config.load(name, bindings)
        config.make_optimizer(config.build().model)
