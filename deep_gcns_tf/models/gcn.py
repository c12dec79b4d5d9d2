"""Kipf and Welling's network (2017)."""

import dataclasses
import inspect
from typing import Any, Literal

import keras

from deep_gcns_tf import layers
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.models.backbone import LayerFactory, NormSetting, get_factory_name, unwrap_factory
from deep_gcns_tf.models.heads import (
    ConvolutionHead,
    FusionHead,
    Head,
    LinearHead,
    find_unused_pooling,
    format_task_head_hint,
)
from deep_gcns_tf.models.stack import KNN_COLUMNS, ConvolutionStack
from deep_gcns_tf.utils.settings import Count, Counts, NonNegative, Rate, UsageContext


@dataclasses.dataclass(frozen=True)
class GCN(ConvolutionStack):
    """A stack with dropout before each convolution. The defaults are two plain layers.

    >>> experiment = dg.Experiment(dg.Graphs(), dg.GCN(filters=32), data="synthetic")
    >>> experiment.build().model.output_shape
    (None, 5)

    Args, in addition to those of `ConvolutionStack`:
        dropout: The dropout rate on each convolution's input.
        l2: The factor of the first convolution's squared kernels in the loss. For those kernels
            it replaces `Recipe.l2`.
        normalization: The adjacency normalization of each `GraphConv`.
        batch_norm: Whether each `GraphConv` has batch norm, while `norm` is "auto".
        fusion_units: The width of a `FusionHead`. If None, the head is the last `GraphConv`.
        pooling: The reduction over nodes, for graph-level labels.
    """

    num_layers: Count = 2
    filters: Count | Counts = 16
    convolution: LayerFactory = layers.GraphConv
    connection: LayerFactory = layers.PlainConnection
    norm: NormSetting = "auto"
    dropout: Rate = 0.5
    l2: NonNegative = 2.5e-4
    normalization: Literal["symmetric", "mean"] = "symmetric"
    batch_norm: bool = False
    fusion_units: Count | None = None
    pooling: Literal["mean", "max", "sum"] = "mean"

    @property
    def _has_graph_conv(self) -> bool:
        target = unwrap_factory(self.convolution)
        return inspect.isclass(target) and issubclass(target, layers.GraphConv)

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        unused = super().find_unused_fields(context) | find_unused_pooling(context)
        if context.has_task_head:
            unused["fusion_units"] = format_task_head_hint("fusion_units")
        elif context.labels_whole_examples:
            unused["fusion_units"] = "graph-level labels have a linear head. Set the task's `head`"
        ends_in_head = context.labels_whole_examples is False and not self.fusion_units
        unused |= self._find_unused_stacking(self.num_layers - ends_in_head)
        if ends_in_head and self.num_layers == 2:
            unused["connection"] = "it wraps neither the first layer nor the head. Raise NUM_LAYERS"
        if not self._has_graph_conv:
            reason = f"{get_factory_name(self.convolution)} is not a subclass of GraphConv"
            unused["batch_norm"] = f"{reason}. Set NORM instead"
            if context.has_task_head or context.labels_whole_examples or self.fusion_units:
                unused["normalization"] = f"{reason}. Remove the setting"
        elif self.norm != "auto" and self.batch_norm != (self.norm == "batch"):
            unused["batch_norm"] = f"norm={self.norm!r} takes precedence. Set only NORM"
        return unused

    def usual_head(self, schema: Schema) -> Head:
        if schema.labels_whole_examples:
            return LinearHead(self.pooling)
        if width := self.fusion_units:
            return FusionHead(width, (width,), dropout=0.0, momentum=0.9, repeat_nested=False)
        return ConvolutionHead(self.normalization, self.dropout)

    def depth(self, schema: Schema) -> int:
        ends_in_head = not (schema.labels_whole_examples or self.fusion_units)
        return self.num_layers - 1 if ends_in_head else self.num_layers

    def make_layer(self, layer_index: int, width: Any, **options: Any) -> keras.layers.Layer:
        return super().make_layer(layer_index, width, dropout=self.dropout)

    def make_convolution(self, width: Any, **options: Any) -> keras.layers.Layer:
        # Only what differs from the default is passed, so that the layer's own arguments apply.
        if self._has_graph_conv and self.normalization != "symmetric":
            options["normalization"] = self.normalization
        if self._has_graph_conv and self.batch_norm and self.norm == "auto":
            options["batch_norm"] = True
        return super().make_convolution(width, **options)

    def penalize(self, model: keras.Model) -> None:
        for weight in model.get_layer("gcn_0").trainable_weights:
            if self.l2 and weight.ndim == 2:
                weight.regularizer = keras.regularizers.L2(self.l2)

    def describe(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().describe().items() if name not in KNN_COLUMNS
        }
