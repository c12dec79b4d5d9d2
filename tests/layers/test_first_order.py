"""Gradients under an outer tape."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.layers.helpers import make_points


def compute_weight_gradient(call, layer, use_gradient):
    """Differentiates `use_gradient` of the gradient with respect to the input."""
    points = tf.constant(make_points())
    with tf.GradientTape() as outer_tape:
        with tf.GradientTape() as inner_tape:
            inner_tape.watch(points)
            loss = tf.reduce_sum(tf.sin(call(points)))
        loss += use_gradient(inner_tape.gradient(loss, points))
    return outer_tape.gradient(loss, layer.kernel)


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function], ids=["eager", "traced"])
def test_gradient_penalty_raises_and_stopped_gradient_does_not(wrap):
    layer = layers.MLP(4)
    layer.build((None, 5))
    call = wrap(lambda points: layer(points, training=True))
    with pytest.raises(tf.errors.InvalidArgumentError, match="only first-order"):
        compute_weight_gradient(call, layer, tf.nn.l2_loss)

    actual = compute_weight_gradient(call, layer, lambda x: tf.nn.l2_loss(tf.stop_gradient(x)))
    with tf.GradientTape() as tape:
        products = make_points() @ tf.convert_to_tensor(layer.kernel)
        mean, variance = tf.nn.moments(products, [0, 1])
        loss = tf.reduce_sum(tf.sin(tf.nn.relu((products - mean) / tf.sqrt(variance + 1e-3))))
    np.testing.assert_allclose(actual, tape.gradient(loss, layer.kernel), atol=1e-3)
