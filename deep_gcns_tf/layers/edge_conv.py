"""EdgeConv (Wang et al., 2019), the paper's main convolution."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Shape, serializable
from deep_gcns_tf.layers.convolution import Convolution
from deep_gcns_tf.layers.neighborhood import as_graph
from deep_gcns_tf.layers.rows import Features, project_rows


@serializable
class EdgeConv(Convolution):
    """h_i' = max over neighbors j of mlp(concat(h_i, h_j - h_i))    (Equation 5)

    With the kernel's halves W1 and W2, an edge's product is a_i + b_j, where a = h (W1 - W2) and
    b = h W2. If the MLP is monotonic, the maximum moves inside it (`MLP.compute_max_activation`)
    and past a_i. On a k-NN graph the statistics over edges follow from a and b too, so no edge is
    materialized. Layer norm, and activations such as GELU, have to run on every edge.

    Args:
        units: The output width. Several widths make a deeper MLP, as in DGCNN, whose later
            layers run on every edge.
        **kwargs: The other arguments of `Convolution`.

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.EdgeConv(8)(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 8])
    """

    def __init__(self, units: int | Sequence[int], **kwargs: Any) -> None:
        widths = list(units) if isinstance(units, Sequence) else [units]
        super().__init__(widths[-1], **kwargs)
        self.mlps = [self.make_mlp(width, name=f"mlp_{i}") for i, width in enumerate(widths)]

    def build(self, features_shape: Shape) -> None:
        input_widths = [2 * features_shape[-1], *(mlp.units for mlp in self.mlps[:-1])]
        for mlp, width in zip(self.mlps, input_widths, strict=True):
            mlp.build((None, width))

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        graph = as_graph(graph)
        first_mlp, *later_mlps = self.mlps
        w1, w2 = tf.split(first_mlp.kernel, 2)
        a, b = project_rows(features, w1 - w2), project_rows(features, w2)
        moments = graph.compute_edge_moments(a, b) if training else None
        if first_mlp.norm.is_monotonic and not later_mlps:
            max_b = graph.aggregate_max(b, first_mlp.norm.compute_slope_signs())
            return first_mlp.activate_products(a + max_b, moments)

        edges = first_mlp.activate_products(graph.centers(a) + graph.neighbors(b), moments)
        if not later_mlps:
            return graph.max_of_edges(edges)
        *hidden_mlps, last_mlp = later_mlps
        for mlp in hidden_mlps:
            edges = mlp(edges, training=training)
        products = project_rows(edges, last_mlp.kernel)
        return last_mlp.pool_activations(products, training, graph.max_of_edges)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": [mlp.units for mlp in self.mlps]}
