"""The base class, the shape type and the serialization decorator of the layers."""

from typing import Any

import keras

from deep_gcns_tf.compat.keras_internals import has_mask
from deep_gcns_tf.errors import InputError

Shape = tuple[Any, ...]  # None marks a dynamic dimension.

serializable = keras.saving.register_keras_serializable(package="deep_gcns_tf")


class Layer(keras.layers.Layer):
    """A layer that rejects Keras masks, and freezes its sublayers if it is constructed frozen.

    Keras would discard a mask, so padding would enter neighborhoods, statistics and pooling.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.supports_masking and any(map(has_mask, keras.tree.flatten([args, kwargs]))):
            raise InputError(
                f"{type(self).__name__} does not support a Keras mask, and would treat padding as "
                "points. Sample all clouds of a batch to one size, or join graphs into nodes "
                "(N, C) with layers.sparse_adjacency and graph_ids."
            )
        return super().__call__(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not getattr(self, "trainable", True) and not name.startswith("_"):
            for sublayer in keras.tree.flatten(value):
                if isinstance(sublayer, keras.layers.Layer):
                    sublayer.trainable = False
