"""Freezing of layers and their sublayers."""

import keras
import numpy as np
import pytest

from deep_gcns_tf import layers
from tests.layers.helpers import make_points


class CustomConvolution(layers.Convolution):
    def build(self, features_shape):
        self.mlp = layers.MLP(self.units)
        self.mlp.build(features_shape)

    def call(self, features, neighbors, training=False):
        return self.mlp(layers.neighbor_sum(features, neighbors), training=training)


FREEZABLE = {
    "MLP": lambda h, graph, **options: layers.MLP(5, **options)(h),
    "BatchNormReLU": lambda h, graph, **options: layers.BatchNormReLU(**options)(h),
    "EdgeConv": lambda h, graph, **options: layers.EdgeConv((4, 5), **options)(h, graph),
    "MRGCN": lambda h, graph, **options: layers.MRGCN(5, **options)(h, graph),
    "GIN": lambda h, graph, **options: layers.GIN(5, **options)(h, graph),
    "GraphSAGE": lambda h, graph, **options: layers.GraphSAGE(5, **options)(h, graph),
    "GraphConv": lambda h, graph, **options: layers.GraphConv(5, batch_norm=True, **options)(
        h, graph
    ),
    "custom": lambda h, graph, **options: CustomConvolution(5, **options)(h, graph),
    "connection": lambda h, graph, **options: layers.ResidualConnection(layers.GIN(5), **options)(
        h, graph
    ),
    "Fusion": lambda h, graph, **options: layers.Fusion(5, **options)(h),
    "head": lambda h, graph, **options: layers.PredictionHead(3, (4,), 0.0, **options)(h, h[:, 0]),
}


@pytest.mark.parametrize("name", FREEZABLE)
def test_layer_preserves_trainable_flag_after_loading(name, tmp_path):
    inputs = keras.Input((None, 5))
    graph = layers.DilatedKNN(4)(inputs)
    keras.Model(inputs, FREEZABLE[name](inputs, graph, trainable=False)).save(tmp_path / "a.keras")
    model = keras.saving.load_model(tmp_path / "a.keras", {"CustomConvolution": CustomConvolution})
    before = model.get_weights()
    assert not model.trainable_weights
    np.testing.assert_allclose(model(make_points(), training=True), model(make_points()), atol=1e-5)
    np.testing.assert_equal(model.get_weights(), before)

    model.layers[-1].trainable = True
    never_frozen = keras.Model(inputs, FREEZABLE[name](inputs, graph))
    assert len(model.trainable_weights) == len(never_frozen.trainable_weights) > 0
