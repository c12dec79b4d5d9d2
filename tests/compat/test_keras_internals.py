import keras

from deep_gcns_tf.compat import keras_internals


def test_list_nested_layers_includes_every_depth():
    leaf = keras.layers.Dense(1)
    inner = keras.Sequential([leaf])
    outer = keras.Sequential([inner])
    assert keras_internals.list_nested_layers(outer) == [outer, inner, leaf]


def test_get_producer_returns_layer_of_symbolic_tensor():
    layer = keras.layers.Dense(1)
    assert keras_internals.get_producer(layer(keras.Input((2,)))) is layer


def test_get_learning_rate_returns_constructor_argument():
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    assert keras_internals.get_learning_rate(keras.optimizers.SGD(0.1)) == 0.1
    assert keras_internals.get_learning_rate(keras.optimizers.SGD(schedule)) is schedule


def test_reset_layer_names_restarts_numbering_only_in_block():
    keras.layers.Dense(1)
    index = int(keras.layers.Dense(1).name.removeprefix("dense_"))
    with keras_internals.reset_layer_names():
        assert keras.layers.Dense(1).name == "dense"
    assert keras.layers.Dense(1).name == f"dense_{index + 1}"
