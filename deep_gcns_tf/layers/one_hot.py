"""One-hot encoding of categorical features."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.rows import Features, as_dense


@serializable
class OneHot(Layer):
    """One-hot encodes each categorical column, and appends the numeric columns.

    A linear map of the result is a sum of one embedding per column. An unknown value adds nothing.

    Args:
        categories: Each column's values, or an empty list for a numeric column.

    >>> layers.OneHot([[], [6, 7, 8]])(tf.constant([[0.5, 7.0]])).numpy().tolist()
    [[0.0, 1.0, 0.0, 0.5]]
    """

    def __init__(self, categories: Sequence[Sequence[int]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.categories = [list(values) for values in categories]
        self.autocast = False  # Half precision would round the values.
        self.supports_masking = True

    def call(self, features: Features) -> tf.Tensor:
        features = as_dense(features)
        blocks, numeric_columns = [], []
        for column, values in enumerate(self.categories):
            if values:
                is_value = features[..., column, None] == tf.constant(values, features.dtype)
                blocks.append(tf.cast(is_value, features.dtype))
            else:
                numeric_columns.append(column)
        if numeric_columns:
            blocks.append(tf.gather(features, numeric_columns, axis=-1))
        return tf.cast(tf.concat(blocks, axis=-1), self.compute_dtype)

    def compute_output_shape(self, features_shape: Shape) -> Shape:
        return (*features_shape[:-1], sum(len(values) or 1 for values in self.categories))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "categories": self.categories}
