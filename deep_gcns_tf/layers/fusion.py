"""The fusion block and the MLP prediction block (Section 4.3)."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.dropout import Dropout
from deep_gcns_tf.layers.graph_pooling import (
    broadcast_pooled_features,
    check_batched_clouds,
    get_pooled_shape,
    pool_signed_max,
)
from deep_gcns_tf.layers.mlp import MLP
from deep_gcns_tf.layers.norm import Activation
from deep_gcns_tf.layers.rows import project_rows

HEAD_MOMENTUM = 0.9  # The authors' momentum schedule does not apply to the head.


def fold_kernel(kernel: tf.Tensor, nested_widths: Sequence[int] | None) -> tf.Tensor:
    """Converts a kernel for all of a dense backbone's outputs to one for its last output.

    The authors concatenate every layer's output, and under dense connections each output is the
    suffix of the next. Summing the rows that multiply one column gives the same product from the
    same parameters, with 896 columns instead of 12,992 in DenseGCN-28.
    """
    if nested_widths is None:
        return kernel
    last_width = nested_widths[-1]
    columns = np.concatenate([np.arange(last_width - width, last_width) for width in nested_widths])
    return tf.math.unsorted_segment_sum(kernel, columns, last_width)


def get_unfolded_width(local_shape: Shape, nested_widths: Sequence[int] | None) -> int:
    return local_shape[-1] if nested_widths is None else sum(nested_widths)


@serializable
class Fusion(Layer):
    """Computes the global feature, max over points of mlp(local), for each cloud or graph.

    Call it as `fusion(local)` on clouds (B, N, C), or as `fusion(local, graph_ids)` on nodes
    (N, C). See `GraphPooling`.

    Args:
        units: The global feature's width.
        nested_widths: For a dense backbone, each layer's output width. The input is then the last
            output alone; see `fold_kernel`.
        momentum: See `BatchNorm`.

    >>> layers.Fusion(8)(tf.ones((2, 5, 3))).shape
    TensorShape([2, 8])
    >>> layers.Fusion(8)(tf.ones((5, 3)), tf.constant([0, 0, 1, 1, 1])).shape
    TensorShape([2, 8])
    """

    def __init__(
        self,
        units: int = 1024,
        nested_widths: Sequence[int] | None = None,
        momentum: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.nested_widths = nested_widths
        self.mlp = MLP(units, momentum, name="mlp", dtype=self.dtype_policy)

    def build(self, local_shape: Shape) -> None:
        self.mlp.build((None, get_unfolded_width(local_shape, self.nested_widths)))

    def call(
        self, local: tf.Tensor, graph_ids: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        products = project_rows(local, fold_kernel(self.mlp.kernel, self.nested_widths))
        reduce_max = functools.partial(pool_signed_max, graph_ids=graph_ids)
        return self.mlp.pool_activations(products, training, reduce_max)

    def compute_output_shape(self, local_shape: Shape) -> Shape:
        return get_pooled_shape((*local_shape[:-1], self.mlp.units))

    def get_config(self) -> dict[str, Any]:
        config = {"units": self.mlp.units, "nested_widths": self.nested_widths}
        return {**super().get_config(), **config, "momentum": self.mlp.fixed_momentum}


@serializable
class PredictionHead(Layer):
    """Computes logits from concat(global, local): MLPs, dropout, then a linear map.

    Maps local features (B, N, C) and the global feature (B, G) to (B, N, classes). For graphs,
    `head(local, pooled, graph_ids)` maps (N, C) and (graphs, G) to (N, classes). The global feature
    is multiplied by its rows of the first kernel once per cloud or graph, not once per point.

    Args:
        num_classes: The number of logits.
        units: The widths of the MLPs.
        dropout: The dropout rate before the last linear map.
        nested_widths: As for `Fusion`.
        activation: The activation of the MLPs.
        inner_dropout: The dropout rate between the MLPs.

    >>> local = tf.ones((2, 5, 3))
    >>> layers.PredictionHead(4, units=[8])(local, layers.Fusion(8)(local)).shape
    TensorShape([2, 5, 4])
    """

    def __init__(
        self,
        num_classes: int,
        units: Sequence[int] = (512, 256),
        dropout: float = 0.3,
        nested_widths: Sequence[int] | None = None,
        activation: Activation = "relu",
        inner_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.nested_widths = nested_widths
        self.mlps = [
            MLP(width, HEAD_MOMENTUM, activation, name=f"mlp_{i}", dtype=self.dtype_policy)
            for i, width in enumerate(units)
        ]
        self.inner_dropout = Dropout(inner_dropout, name="inner_dropout", dtype=self.dtype_policy)
        self.dropout = Dropout(dropout, name="dropout", dtype=self.dtype_policy)
        self.classifier = keras.layers.Dense(num_classes, name="classifier", dtype="float32")

    def build(self, local_shape: Shape, pooled_shape: Shape) -> None:
        width = pooled_shape[-1] + get_unfolded_width(local_shape, self.nested_widths)
        for layer in [*self.mlps, self.classifier]:
            layer.build((None, width))
            width = layer.units

    def call(
        self,
        local: tf.Tensor,
        pooled: tf.Tensor,
        graph_ids: tf.Tensor | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        if graph_ids is None:
            check_batched_clouds(local)
        first_mlp, *later_mlps = self.mlps
        pooled_kernel, local_kernel = tf.split(first_mlp.kernel, [pooled.shape[-1], -1])
        products = project_rows(local, fold_kernel(local_kernel, self.nested_widths))
        bias = tf.convert_to_tensor(first_mlp.bias)
        if training:
            # The batch mean dominates the global feature. Batch norm removes that mean but not
            # its rounding error, so it is moved into the float32 bias.
            pooled_mean = tf.stop_gradient(tf.reduce_mean(pooled, axis=0))
            pooled -= pooled_mean
            bias += project_rows(tf.cast(pooled_mean, tf.float32), pooled_kernel)
        products += broadcast_pooled_features(project_rows(pooled, pooled_kernel), graph_ids)
        features = first_mlp.norm(products, bias, training=training)
        for mlp in later_mlps:
            features = mlp(self.inner_dropout(features, training=training), training=training)
        return self.classifier(self.dropout(features, training=training))

    def compute_output_spec(
        self, local: Any, pooled: Any, graph_ids: Any = None, training: bool = False
    ) -> keras.KerasTensor:
        return keras.KerasTensor((*local.shape[:-1], self.classifier.units), "float32")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_classes": self.classifier.units,
            "units": [mlp.units for mlp in self.mlps],
            "dropout": self.dropout.rate,
            "nested_widths": self.nested_widths,
            "activation": keras.activations.serialize(self.mlps[0].activation),
            "inner_dropout": self.inner_dropout.rate,
        }
