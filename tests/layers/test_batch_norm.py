"""BatchNorm against Keras's layer."""

import keras
import numpy as np
import pytest

from deep_gcns_tf import layers
from tests.layers.helpers import make_points


@pytest.mark.gpu
def test_batch_norm_relu_matches_keras_batch_normalization():
    layer, keras_layer = layers.BatchNormReLU(0.9), keras.layers.BatchNormalization(momentum=0.9)
    for training in True, False:
        expected = np.maximum(keras_layer(3 * make_points() + 1, training=training), 0)
        np.testing.assert_allclose(
            layer(3 * make_points() + 1, training=training), expected, atol=1e-5
        )
    np.testing.assert_allclose(layer.moving_variance, keras_layer.moving_variance, rtol=1e-5)
