"""The authors' network for input graphs (Li et al., 2020)."""

import dataclasses
from typing import Any, Literal

import keras

from deep_gcns_tf import layers
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.layers.norm import make_torch_norm
from deep_gcns_tf.models.backbone import LayerFactory
from deep_gcns_tf.models.heads import Features, Head, LinearHead, find_unused_pooling
from deep_gcns_tf.models.stack import KNN_COLUMNS, ConvolutionStack
from deep_gcns_tf.utils.settings import Count, Counts, Rate, UsageContext


@dataclasses.dataclass(frozen=True)
class DeeperGCN(ConvolutionStack):
    """An embedding, pre-activation blocks, then a norm. The defaults are the molecule model's.

    >>> backbone = dg.DeeperGCN(num_layers=2, filters=8)
    >>> dg.Experiment(dg.Graphs(), backbone, data="synthetic").build().model.output_shape
    (None, 5)

    Args, in addition to those of `ConvolutionStack`:
        dropout: The dropout rate within each connection, and after the last norm.
        activate_last: Whether the last norm has an activation, as in the authors' node classifiers.
        pooling: The reduction over nodes, for graph-level labels.
    """

    num_layers: Count = 7
    filters: Count | Counts = 256
    convolution: LayerFactory = layers.GENConv
    connection: LayerFactory = layers.PreActivationConnection
    dropout: Rate = 0.2
    activate_last: bool = False
    pooling: Literal["mean", "max", "sum"] = "mean"

    @property
    def connects_first_layer(self) -> bool:
        return self.is_reversible

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        return super().find_unused_fields(context) | find_unused_pooling(context)

    def wire(self, inputs: Any, schema: Schema) -> Features:
        features = super().wire(inputs, schema)
        norm_kind = "batch" if self.norm == "auto" else self.norm
        norm = make_torch_norm(norm_kind, self.activation if self.activate_last else None)
        final = layers.Dropout(self.dropout, name="dropout")(norm(features.final))
        return dataclasses.replace(features, final=final)

    def embed(self, features: Any, width: Any) -> Any:
        return keras.layers.Dense(width, use_bias=False, name="embedding")(features)

    def make_layer(self, layer_index: int, width: Any, **options: Any) -> keras.layers.Layer:
        is_connected = layer_index > 0 or self.connects_first_layer
        return super().make_layer(layer_index, width, dropout=self.dropout if is_connected else 0.0)

    def usual_head(self, schema: Schema) -> Head:
        return LinearHead(self.pooling)

    def describe(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().describe().items() if name not in KNN_COLUMNS
        }
