"""DeepGCN against the literal equations, and as an ordinary Keras model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks.literal import Literal, TensorFlowOps, describe_model
from deep_gcns_tf.models.deep_gcn import DeepGCN
from tests.helpers import build_model, compute_relative_error
from tests.layers.helpers import MODELS, build_small_model, make_points

each_model = pytest.mark.parametrize("name", MODELS)


class PreciseNeighbors(TensorFlowOps):
    """Searches in float64, since float32 distances misorder a plain model's close features."""

    def find_nearest_neighbors(self, x, count):
        return super().find_nearest_neighbors(tf.cast(x, tf.float64), count)


@pytest.mark.gpu
@each_model
@pytest.mark.parametrize("training", [False, True])
def test_deep_gcn_outputs_and_gradients_match_literal_equations(name, training):
    model, inputs = (
        build_small_model(name, dropout=0.0, stochastic_epsilon=0.0),
        tf.constant(make_points()),
    )
    output_weights = np.random.default_rng(2).normal(size=(3, 40, 4))

    def compute_outputs_and_gradients(forward):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            logits = forward()
            loss = tf.reduce_sum(logits * output_weights)
        gradients = tape.gradient(loss, [inputs, *model.trainable_weights])
        return logits, np.concatenate([np.ravel(tf.convert_to_tensor(g)) for g in gradients])

    literal = Literal(PreciseNeighbors(), training)
    expected = compute_outputs_and_gradients(
        lambda: literal.compute_logits(inputs, describe_model(model))
    )
    actual = compute_outputs_and_gradients(lambda: model(inputs, training=training))
    assert compute_relative_error(actual[0], expected[0]) < 1e-4
    assert compute_relative_error(actual[1], expected[1]) < 1e-4


@each_model
def test_deep_gcn_round_trips_through_keras_file(name, tmp_path):
    model = build_small_model(name)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(make_points()), model(make_points()))


@pytest.mark.gpu
def test_deep_gcn_logits_are_independent_of_batch_and_dynamic_shapes():
    model = build_small_model("res_edgeconv")
    dynamic_model = tf.function(model, input_signature=[tf.TensorSpec((None, None, 5))])
    for size in 8, 77:
        expected = model(make_points(3, size)[:1])
        assert compute_relative_error(dynamic_model(make_points(3, size))[:1], expected) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("xla", [False, True])
def test_deep_gcn_trains_with_keras_fit(xla):
    model, inputs = (
        build_small_model("res_edgeconv", num_layers=2, head_units=(10,)),
        make_points(8),
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss, jit_compile=xla)
    losses = model.fit(inputs, inputs[..., 0] > 0, 4, epochs=25, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_deep_gcn_training_calls_draw_different_random_numbers():
    model = build_small_model("res_edgeconv")
    assert not np.allclose(model(make_points(), training=True), model(make_points(), training=True))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("name", ["res_graphsage", "res_gin", "dgcnn"])
def test_deep_gcn_in_mixed_precision_approximates_float32(name, precision):
    overrides = {"rebuild_every": None, "dropout": 0.0}
    mixed, full = (
        build_small_model(name, precision=precision, **overrides),
        build_small_model(name, **overrides),
    )
    assert mixed.get_layer("gcn_1").output.dtype == precision.removeprefix("mixed_")
    logits = mixed(make_points(), training=True)
    assert logits.dtype == tf.float32
    assert np.abs(logits - full(make_points(), training=True)).mean() < 0.08
    assert keras.config.dtype_policy().name == "float32"


def test_deep_gcn_keras_export_excludes_cpu_kernel(tmp_path):
    model = build_small_model("res_edgeconv")
    expected = model.predict(make_points(), verbose=0)
    model.export(tmp_path, verbose=False)
    assert b"PyFunc" not in (tmp_path / "saved_model.pb").read_bytes()
    assert (
        compute_relative_error(tf.saved_model.load(tmp_path).serve(make_points()), expected) < 1e-4
    )


def make_patch_clouds(seed, cloud_count, patch_count=4, patch_size=16):
    """Returns clouds of flat (class 0) and isotropic (class 1) patches, and their labels.

    Patch centers are random and independent of the class, so only neighbors reveal it.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=(cloud_count, patch_count, 1)).repeat(patch_size, axis=2)
    offsets = rng.normal(0, 0.05, (*labels.shape, 3))
    offsets[..., 2] *= labels
    positions = rng.uniform(-1, 1, (cloud_count, patch_count, 1, 3)) + offsets
    return positions.reshape(cloud_count, -1, 3).astype(np.float32), labels.reshape(cloud_count, -1)


def select_random_neighbors(features, ranks, span):
    """Replaces the k-NN search with random indices of the same shape."""
    shape = (1, features.shape[1], ranks.shape[0])
    indices = np.random.default_rng(0).integers(shape[1], size=shape, dtype=np.int32)
    return tf.tile(indices, [tf.shape(features)[0], 1, 1])


def measure_patch_accuracy():
    keras.utils.set_random_seed(0)
    backbone = DeepGCN(
        num_layers=2, neighbors=8, filters=16, fusion_units=8, head_units=(16,), dropout=0.0
    )
    model = build_model(backbone, num_channels=3, num_classes=2)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, jit_compile=False)
    model.fit(*make_patch_clouds(0, 1600), batch_size=16, shuffle=False, verbose=0)
    positions, labels = make_patch_clouds(1, 128)
    return np.mean(model.predict(positions, batch_size=16, verbose=0).argmax(axis=-1) == labels)


def test_deep_gcn_learns_local_geometry_only_with_nearest_neighbors(monkeypatch):
    assert measure_patch_accuracy() > 0.85
    monkeypatch.setattr("deep_gcns_tf.layers.dilated_knn.find_neighbors", select_random_neighbors)
    assert measure_patch_accuracy() < 0.6
