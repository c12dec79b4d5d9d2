"""The pyramid against its equations, and through every command."""

import subprocess
import sys

import keras
import laspy
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf import layers
from deep_gcns_tf.io.clouds import npy, registry
from deep_gcns_tf.transforms.levels import unpack_levels
from tests.export.test_input_spec import WITHOUT_PACKAGE
from tests.helpers import (
    ROOT,
    TINY_PYRAMID,
    assert_same_final_state,
    compute_relative_error,
    make_predict_args,
    make_room,
    read_metrics,
    run_cli_expect_error,
)
from tests.layers.helpers import compute_literal_mlp
from tests.training.helpers import copy_run_at_first_checkpoint, use_one_device

SCRIPT = ROOT / "examples/label_with_pyramid_export.py"
CLOUD, STEPS = make_room(9), 60
# Two micro-batches, so that each of the tests' two devices takes one.
BINDINGS = [*TINY_PYRAMID, "NUM_GROUPS=2", "GROUP_SIZE=1", "LEARNING_RATE=0.03", "DILATIONS=[2]"]
SOURCE = dg.Scenes(num_points=64, num_levels=2, neighbors=4, dilations=(1, 2))
CROPS = SOURCE.stand_in(None, 2).batch([0, 1]).inputs


def build_small_pyramid(**overrides):
    keras.utils.set_random_seed(0)
    backbone = dg.Pyramid(
        blocks=(2, 1), filters=(4, 6), shape_units=3, decoder_units=5, **overrides
    )
    model, rng = dg.Experiment(SOURCE, backbone).build().model, np.random.default_rng(0)
    for weight in model.weights:
        if weight.name in ("gamma", "beta", "bias"):
            weight.assign(rng.normal(0.3, 0.7, weight.shape))
    return model


def compute_literal_logits(model):
    """Computes the training logits with every edge materialized."""
    layer, (fine, coarse) = model.get_layer, unpack_levels(CROPS)

    def gather_rows(h, rows):
        return tf.gather(h, rows, batch_dims=1)

    def apply_mlp(mlp, h, activation=tf.identity):
        rows = compute_literal_mlp(mlp, tf.reshape(h, [-1, h.shape[-1]]), activation, "batch")
        return tf.reshape(rows, [*h.shape[:-1], -1])

    def apply_max_difference(convolution, h, graph, activation=tf.identity):
        differences = tf.reduce_max(
            (gather_rows(h, graph) - h[:, :, None]) @ convolution.mlp.kernel, axis=2
        )
        mean, variance = tf.nn.moments(differences + convolution.mlp.bias, [0, 1])
        normalized = (differences + convolution.mlp.bias - mean) / tf.sqrt(variance + 1e-3)
        return activation(convolution.mlp.norm.gamma * normalized + convolution.mlp.norm.beta)

    def apply_level(level_index, h, level, blocks):
        name, positions = f"level_{level_index}", tf.constant(level.positions)
        shape = apply_max_difference(
            layer(f"{name}_shape"), positions, level.neighbors[:, :, 0], tf.nn.relu
        )
        h = apply_mlp(layer(f"{name}_open"), tf.concat([h, shape], -1))
        for graph_index, block in enumerate(blocks):
            h += apply_max_difference(
                layer(f"gcn_{block}").convolution, h, level.neighbors[:, :, graph_index]
            )
            mlps = layer(f"feed_forward_{block}").convolution
            h += apply_mlp(mlps.narrow, apply_mlp(mlps.widen, h, tf.nn.relu))
        return h

    first = apply_level(0, CROPS["features"], fine, [0, 1])
    pooled = tf.concat([first[:, ::4], tf.reduce_max(gather_rows(first, coarse.finer), axis=2)], -1)
    second = apply_level(1, pooled, coarse, [2])
    decoded = apply_mlp(layer("decode_0"), first)
    decoded += gather_rows(apply_mlp(layer("decode_1"), second), fine.parents)
    return layer("classifier")(tf.nn.relu(decoded))


def compute_logits_and_gradients(model, forward):
    with tf.GradientTape() as tape:
        logits = forward()
        loss = tf.reduce_sum(tf.sin(logits))
    gradients = tape.gradient(loss, model.trainable_weights)
    return logits, tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)


@pytest.mark.gpu
def test_pyramid_outputs_and_gradients_match_literal_equations_under_xla():
    model = build_small_pyramid()
    expected = compute_logits_and_gradients(model, lambda: compute_literal_logits(model))

    @tf.function(jit_compile=True, autograph=False)
    def compute_with_xla(inputs):
        return compute_logits_and_gradients(model, lambda: model(inputs, training=True))

    for actual, expected_value in zip(compute_with_xla(CROPS), expected, strict=True):
        assert compute_relative_error(actual, expected_value) < 2e-4


@pytest.mark.parametrize(
    "overrides",
    [
        {"convolution": layers.EdgeConv, "connection": layers.PlainConnection},
        {"convolution": layers.MRGCN, "connection": layers.DenseConnection, "norm": "layer"},
        {"convolution": layers.GIN, "activation": "gelu", "precision": "mixed_bfloat16"},
    ],
    ids=lambda overrides: overrides["convolution"].__name__,
)
def test_pyramid_uses_convolution_and_connection_in_every_block(overrides):
    model = build_small_pyramid(**overrides)
    blocks = [model.get_layer(f"gcn_{i}") for i in range(3)]
    assert {type(block.convolution) for block in blocks} == {overrides["convolution"]}
    assert set(map(type, blocks)) == {overrides.get("connection", layers.ResidualConnection)}
    tf.config.run_functions_eagerly(True)  # Compiling each function would take longer.
    try:
        _, gradients = compute_logits_and_gradients(model, lambda: model(CROPS, training=True))
    finally:
        tf.config.run_functions_eagerly(False)
    assert np.isfinite(gradients).all() and np.mean(gradients != 0) > 0.5


def train_pyramid(rooms, run_dir):
    return dg.train("pyramid_small.gin", rooms, None, None, run_dir, STEPS, bindings=BINDINGS)


def predict_labels(run, rows, **options):
    return run.predict(rows[:, :3], rgb=rows[:, 3:6], **options).labels


def check_metrics(run, rooms):
    trained = read_metrics(run.path)
    room = np.load(rooms / "Area_5_office_1.npy")
    accuracy = 100 * np.mean(predict_labels(run, room) == room[:, 6])
    assert accuracy > 85
    for metrics in trained, run.evaluate():
        assert metrics["overall_accuracy"] == pytest.approx(accuracy)
        assert metrics["every_point"]["confusion"] == metrics["confusion"]
        assert np.sum(metrics["confusion"]) == len(room)
    assert (run.path / "prediction.png").exists()
    assert len((run.path / "tensorboard/depth.csv").read_text().splitlines()) > 2


def check_trace_count_for_all_cloud_sizes(run):
    tiled_cloud = np.vstack([CLOUD + np.array([2.0 * i, 0, 0, 0, 0, 0, 0]) for i in range(9)])
    for rows in tiled_cloud, CLOUD[CLOUD[:, 0] < 0.4]:
        assert np.mean(predict_labels(run, rows) == rows[:, 6]) > 0.85
    assert predict_labels(run, CLOUD[:1], as_is=True).shape == (1,)
    assert run._evaluator.predictor._forward.experimental_get_tracing_count() == 1


def check_unit_errors_suggest_scale(run, directory):
    np.save(directory / "mm.npy", CLOUD * [1000, 1000, 1000, 1, 1, 1, 1])
    assert "--scale=0.001" in run_cli_expect_error(
        *make_predict_args(run.path, directory / "mm.npy", directory / "out.ply")
    )
    in_feet = CLOUD / [0.3048, 0.3048, 0.3048, 1, 1, 1, 1]
    with pytest.raises(dg.InputError, match="in feet"):
        predict_labels(run, in_feet)
    np.testing.assert_array_equal(
        predict_labels(run, in_feet, scale=0.3048), predict_labels(run, CLOUD)
    )


def check_export(run, directory):
    arrays = {"positions": CLOUD[:, :3] + 1e5, "rgb": CLOUD[:, 3:6]}
    registry.write_cloud(directory / "room.las", npy.build_cloud_from_arrays("room", arrays), {})
    command = [sys.executable, "-c", WITHOUT_PACKAGE, SCRIPT, run.export()]
    subprocess.run(
        [*command, directory / "room.las", directory / "out.las"], cwd=SCRIPT.parent, check=True
    )
    assert np.mean(laspy.read(directory / "out.las").prediction == CLOUD[:, 6]) > 0.85

    crop = run.experiment.source.stand_in(None, 1).batch([0]).inputs
    loaded = keras.saving.load_model(run.path / "export/model.keras")
    np.testing.assert_array_equal(loaded(crop), run.model(crop))


def check_resuming_is_exact(run, rooms, directory):
    assert 0 < copy_run_at_first_checkpoint(run.path, directory) < STEPS
    with pytest.MonkeyPatch.context() as patch:  # One device compiles the step only once.
        use_one_device(patch)
        train_pyramid(rooms, directory)
    assert_same_final_state(directory, run.path)


def test_pyramid_trains_resumes_predicts_and_exports(rooms, tmp_path):
    """Runs every check in one test, so that parallel workers do not each train the model."""
    run = train_pyramid(rooms, tmp_path / "run")
    check_resuming_is_exact(run, rooms, tmp_path / "resumed")
    check_metrics(run, rooms)
    check_trace_count_for_all_cloud_sizes(run)
    check_unit_errors_suggest_scale(run, tmp_path)
    check_export(run, tmp_path)
