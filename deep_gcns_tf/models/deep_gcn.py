"""The paper's network (Figure 2)."""

import dataclasses

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.models.heads import FusionHead, Head, PooledHead, format_task_head_hint
from deep_gcns_tf.models.stack import ConvolutionStack
from deep_gcns_tf.utils.settings import Count, Counts, Rate, UsageContext


@dataclasses.dataclass(frozen=True)
class DeepGCN(ConvolutionStack):
    """The backbone of DeepGCNs. The defaults are ResGCN-28.

    >>> backbone = dg.DeepGCN(num_layers=2, convolution=layers.MRGCN)
    >>> network = dg.Experiment(dg.PointClouds(), backbone).build()
    >>> network.backbone(np.zeros((1, 64, 9)))["neighbors_1"].shape
    TensorShape([1, 64, 16])

    Args, in addition to those of `ConvolutionStack`, for the default head:
        fusion_units: The width of the global feature.
        head_units: The widths of the head's MLPs.
        dropout: The dropout rate before the last linear map.
    """

    fusion_units: Count = 1024
    head_units: Counts = (512, 256)
    dropout: Rate = 0.3

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        unused = super().find_unused_fields(context)
        if context.has_task_head:
            unused["fusion_units"] = format_task_head_hint("fusion_units")
            unused["head_units"] = format_task_head_hint("units")
            unused["dropout"] = format_task_head_hint("dropout")
        return unused

    def usual_head(self, schema: Schema) -> Head:
        if schema.labels_whole_examples:
            return PooledHead(self.fusion_units, self.head_units, self.dropout)
        return FusionHead(self.fusion_units, self.head_units, self.dropout)
