"""Compares one optimizer step with the authors' equations, on any hardware."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks.literal import Literal, TensorFlowOps, describe_model
from deep_gcns_tf.compat.fused_optimizers import FusedAdam
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs import checkpoints
from deep_gcns_tf.tasks.classification import Classification
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.utils.constants import IGNORED
from tests.helpers import TINY, compute_relative_error, make_step
from tests.training.helpers import ONE_LAYER, TWO_LAYERS


def build_step_and_pipeline(rooms, *bindings, replicas=1, xla=False):
    config = Config.load("resgcn28.gin", [*TINY, f"DATA={str(rooms)!r}", *bindings])
    experiment = config.experiment
    train = experiment.source.load(experiment.selection)["train"]
    strategy = devices.get_mirrored_strategy(*devices.list_devices()[:replicas])
    keras.utils.set_random_seed(0)
    step = make_step(config, train, strategy, jit_compile=xla)
    return step, InputPipeline(train, experiment.recipe, seed=0)


def run_steps(step, pipeline, steps):
    losses = [
        step(groups, 1e-3, 0.75)[0].loss
        for groups in pipeline.prefetch_steps(step.strategy, 0, steps)
    ]
    return losses, checkpoints.read_variables(checkpoints.get_named_weights(step.model))


@pytest.mark.gpu
def test_train_step_applies_adam_to_mean_of_literal_gradients(rooms):
    step, pipeline = build_step_and_pipeline(rooms, "DROPOUT=0.0", "STOCHASTIC_EPSILON=0.0")
    model, literal = step.model, Literal(TensorFlowOps(), training=True)
    groups = [pipeline.load_micro_batch(0, index) for index in (0, 1)]
    with tf.GradientTape() as tape:
        logits = [literal.compute_logits(group.inputs, describe_model(model)) for group in groups]
        labels = [group.labels for group in groups]
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    gradients = tape.gradient(loss, [weight.value for weight in model.trainable_weights])
    before = [weight.numpy() for weight in model.trainable_weights]
    first = model.get_layer("gcn_0").convolution.mlps[0]
    edges = []
    for group in groups:
        h = group.inputs.numpy()
        h_j = literal.ops.gather_neighbors(
            h, literal.ops.find_nearest_neighbors(h[..., 6:], 4)
        ).numpy()
        h_i = np.broadcast_to(h[:, :, None], h_j.shape)
        edges.append(np.concatenate([h_i, h_j - h_i], -1).reshape(-1, 18) @ first.kernel.numpy())

    (actual_loss,), _ = run_steps(step, pipeline, 1)

    assert actual_loss == pytest.approx(float(loss), rel=1e-5)
    assert isinstance(step.optimizer, FusedAdam)
    running_means = [slot for slot in step.optimizer.variables if slot.name.endswith("momentum")]
    for running_mean, gradient in zip(running_means, gradients, strict=True):
        np.testing.assert_allclose(running_mean.numpy(), 0.1 * gradient, rtol=1e-3, atol=1e-6)
    for weight, old, gradient in zip(model.trainable_weights, before, gradients, strict=True):
        is_significant = np.abs(gradient) > 1e-4  # Adam's first step is the rate times the sign.
        np.testing.assert_allclose(
            (old - weight.numpy())[is_significant],
            1e-3 * np.sign(gradient)[is_significant],
            rtol=0.01,
        )
    # One update at momentum 0.75, from the mean of the groups' statistics.
    assert (
        compute_relative_error(first.norm.moving_mean.numpy(), 0.25 * np.mean(edges, (0, 1))) < 1e-5
    )
    variance = 0.75 + 0.25 * np.var(edges, axis=1).mean(axis=0)
    assert compute_relative_error(first.norm.moving_variance.numpy(), variance) < 1e-5


@pytest.mark.gpu
def test_train_step_matches_one_device_with_replicas_and_xla(rooms, device_type):
    bindings = *TWO_LAYERS, "STOCHASTIC_EPSILON=0.7"
    expected_losses, expected = run_steps(*build_step_and_pipeline(rooms, *bindings), 4)
    for xla in False, True:
        step, pipeline = build_step_and_pipeline(rooms, *bindings, replicas=2, xla=xla)
        losses, weights = run_steps(step, pipeline, 4)
        np.testing.assert_allclose(losses, expected_losses, rtol=1e-4, err_msg=f"{xla=}")
        for name, actual in weights.items():
            # A later batch norm cancels the fusion's beta, so Adam amplifies its rounding errors.
            is_sensitive = name == "fusion/3_beta" or "moving_mean" in name
            if (device_type == "CPU" and not xla) or not is_sensitive:
                message = f"{name}, {xla=}"
                np.testing.assert_allclose(actual, expected[name], atol=2e-5, err_msg=message)


@pytest.mark.parametrize("bindings", [["DROPOUT=0.0", "STOCHASTIC_EPSILON=1.0"], ["DILATIONS=1"]])
def test_forward_backward_pass_draws_different_random_numbers_per_group_and_step(rooms, bindings):
    step, pipeline = build_step_and_pipeline(rooms, *bindings)
    state = [
        [tf.constant(v.numpy()) for v in vs]
        for vs in (step.model.trainable_weights, step.forward_backward.statistics)
    ]
    run = tf.function(step.forward_backward, autograph=False)

    def compute_loss(step_index, group_index):
        same_blocks = pipeline.load_micro_batch(0, 0)._replace(
            key=pipeline.load_micro_batch(step_index, group_index).key
        )
        return float(run(*state, same_blocks, 0.5, 1.0).metrics.loss)

    assert compute_loss(0, 0) == compute_loss(0, 0)
    assert len({compute_loss(0, 0), compute_loss(0, 1), compute_loss(1, 0)}) == 3


def test_input_pipeline_yields_every_block_once_per_epoch(rooms):
    _, pipeline = build_step_and_pipeline(rooms, "GROUP_SIZE=3")
    epochs = [
        np.concatenate(
            [
                pipeline.load_micro_batch(5 * epoch + step, g).inputs
                for step in range(5)
                for g in (0, 1)
            ]
        )
        for epoch in (0, 1)
    ]
    assert len(np.unique(epochs[0], axis=0)) == len(pipeline.split) == 30
    assert not np.array_equal(*epochs)


def test_compute_loss_matches_keras_with_smoothing_weights_and_ignored_labels():
    rng = np.random.default_rng(0)
    logits, labels, weights = rng.normal(size=(50, 13)), rng.integers(-1, 13, 50), rng.random(13)
    task = Classification(label_smoothing=0.1, class_weights=weights.tolist())
    is_labeled = labels != IGNORED
    point_losses = keras.losses.categorical_crossentropy(
        np.eye(13)[labels], logits, True, 0.1
    ).numpy()
    expected = np.average(point_losses[is_labeled], weights=weights[labels[is_labeled]])
    actual = task.compute_loss(labels, tf.constant(logits, tf.float32))
    assert float(actual) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_train_step_learns_in_mixed_precision(rooms, precision):
    step, pipeline = build_step_and_pipeline(rooms, *TWO_LAYERS, f"PRECISION='{precision}'")
    losses = [
        step(groups, 0.02, 0.5)[0].loss for groups in pipeline.prefetch_steps(step.strategy, 0, 30)
    ]
    assert losses[-1] < losses[0] / 2


def test_train_step_skips_update_on_overflow_in_any_replica(rooms):
    def train_with_overflows(replicas):
        step, pipeline = build_step_and_pipeline(
            rooms, *ONE_LAYER, "PRECISION='mixed_float16'", replicas=replicas
        )
        step.optimizer.dynamic_growth_steps = 2  # The scale then overflows repeatedly.
        scales = []
        for groups in pipeline.prefetch_steps(step.strategy, 0, 60):
            step(groups, 1e-3, 0.5)
            scales.append(float(step.optimizer.dynamic_scale.numpy()))
        return scales, checkpoints.read_variables(checkpoints.get_named_weights(step.model))

    scales, weights = train_with_overflows(replicas=2)
    assert np.count_nonzero(np.diff(scales) < 0) >= 10
    assert all(np.isfinite(weight).all() for weight in weights.values())
    np.testing.assert_equal((scales, weights), train_with_overflows(replicas=1))


def test_train_step_applies_weight_decay_only_to_kernels(rooms):
    step, pipeline = build_step_and_pipeline(rooms, *ONE_LAYER, "WEIGHT_DECAY=50.0")
    initial = checkpoints.read_variables(checkpoints.get_named_weights(step.model))
    (_, decayed), (_, plain) = (
        run_steps(step, pipeline, 1),
        run_steps(*build_step_and_pipeline(rooms, *ONE_LAYER), 1),
    )
    for name in initial:
        shrinkage = 50 * 1e-3 * initial[name] if name.endswith("kernel") else 0
        np.testing.assert_allclose(plain[name] - decayed[name], shrinkage, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(("name", "power"), [("balanced", 0.5), ("inverse", 1)])
def test_classification_class_weights_are_inverse_power_of_frequency(rooms, name, power):
    train = build_step_and_pipeline(rooms)[1].split
    counts = np.bincount(train.batch(range(len(train))).labels.ravel())
    weights = Classification(class_weights=name).for_data(train).class_weights[: len(counts)]
    assert len(set(counts)) == 3
    np.testing.assert_allclose(weights * counts**power, counts.max() ** power)
