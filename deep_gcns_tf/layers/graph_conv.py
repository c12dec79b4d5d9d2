"""The graph convolution of Kipf and Welling (2017)."""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Shape, serializable
from deep_gcns_tf.layers.convolution import Convolution
from deep_gcns_tf.layers.dropout import Dropout
from deep_gcns_tf.layers.neighborhood import as_graph
from deep_gcns_tf.layers.norm import Activation, NormKind, make_norm
from deep_gcns_tf.layers.rows import Features, project_rows

MOMENTUM = 0.9


@serializable
class GraphConv(Convolution):
    """H' = activation(D^-1/2 (A + I) D^-1/2 H W), where D contains the row sums of A + I.

    An input graph gets I added even where it has self-loops. A k-NN graph is A + I already and
    every degree is k, so there both normalizations are the mean over neighbors.

    Args, in addition to those of `Convolution`:
        normalization: The adjacency normalization: "symmetric", or "mean" for D^-1 (A + I) H W.
        use_bias: Whether to add a bias before the activation.
        batch_norm: True is the same as norm="batch".
        dropout: The dropout rate on the input.
        norm: The feature normalization before the activation: "batch", "layer" or None.

    >>> graph = layers.sparse_adjacency([[0, 1], [1, 0]], 3)
    >>> layers.GraphConv(8)(tf.ones((3, 2)), graph).shape
    TensorShape([3, 8])
    """

    def __init__(
        self,
        units: int,
        normalization: str = "symmetric",
        activation: Activation = "relu",
        use_bias: bool = False,
        batch_norm: bool = False,
        dropout: float = 0.0,
        kernel_regularizer: Any = None,
        norm: NormKind = None,
        **kwargs: Any,
    ) -> None:
        if batch_norm and norm not in (None, "batch"):
            raise ValueError(f"batch_norm=True contradicts norm={norm!r}. Set only one of them.")
        norm = "batch" if batch_norm else norm
        super().__init__(units, activation, norm, kernel_regularizer, **kwargs)
        self.normalization, self.use_bias = normalization, use_bias
        if normalization not in ("symmetric", "mean"):
            raise ValueError(
                f'Expected normalization "symmetric" or "mean", received {normalization!r}.'
            )
        self.dropout = Dropout(dropout, name="dropout", dtype=self.dtype_policy)
        self.norm = make_norm(self.norm_kind, self.activation, MOMENTUM, self.dtype_policy)

    def build(self, features_shape: Shape) -> None:
        shape, regularizer = (features_shape[-1], self.units), self.kernel_regularizer
        self.kernel = self.add_weight(
            shape, "glorot_uniform", regularizer=regularizer, autocast=False, name="kernel"
        )
        if self.use_bias:
            self.bias = self.add_weight((self.units,), "zeros", autocast=False, name="bias")
        self.norm.build((None, self.units))

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        graph = as_graph(graph, add_self_loops=False)
        products = project_rows(self.dropout(features, training=training), self.kernel)
        products = graph.smooth_features(products, symmetric=self.normalization == "symmetric")
        bias = tf.convert_to_tensor(self.bias) if self.use_bias else tf.zeros(self.units)
        return self.norm(products, bias, training=training)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "normalization": self.normalization,
            "use_bias": self.use_bias,
            "dropout": self.dropout.rate,
        }
