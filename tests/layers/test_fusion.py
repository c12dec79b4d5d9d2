"""The fusion and prediction blocks against a composition of simpler layers."""

import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.layers.helpers import assert_close, compute_outputs_and_gradients, randomize_weights


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True])
def test_fusion_and_prediction_head_match_unfactorized_layers(training):
    ids = tf.constant([0] * 3 + [1] * 8 + [2])
    fusion = randomize_weights(layers.Fusion(6, momentum=0.9))
    head = randomize_weights(layers.PredictionHead(3, (6,), 0.0), (None, 4), (None, 6))
    first, second = layers.MLP(6, 0.9), layers.MLP(6, 0.9)
    for copy, mlp in (first, fusion.mlp), (second, head.mlps[0]):
        copy.build((None, mlp.kernel.shape[0]))
        copy.set_weights(mlp.get_weights())

    def apply_factorized_layers(h):
        return head(h, fusion(h, ids, training=training), ids, training=training)

    def apply_unfactorized_layers(h):
        pooled = layers.GraphPooling("max", True)(first(h, training=training), ids)
        return head.classifier(second(tf.concat([pooled, h], -1), training=training))

    assert_close(
        compute_outputs_and_gradients(
            apply_factorized_layers, fusion.trainable_weights + head.mlps[0].trainable_weights
        ),
        compute_outputs_and_gradients(
            apply_unfactorized_layers, first.trainable_weights + second.trainable_weights
        ),
    )
    assert_close(fusion.get_weights(), first.get_weights())
    assert_close(head.mlps[0].get_weights(), second.get_weights())
