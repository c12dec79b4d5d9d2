"""A stack of convolutions over an input graph or over k-NN graphs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import keras

from deep_gcns_tf import layers
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError, format_suggestion
from deep_gcns_tf.layers.loops.block_loop import Block
from deep_gcns_tf.models.backbone import (
    Backbone,
    LayerFactory,
    NormSetting,
    call_factory,
    get_factory_name,
    select_non_default_options,
    unwrap_factory,
)
from deep_gcns_tf.models.blocks import (
    BlockChain,
    GroupCount,
    find_unused_loop_fields,
    is_reversible,
    make_connection,
)
from deep_gcns_tf.models.heads import Features
from deep_gcns_tf.utils.settings import (
    Count,
    Counts,
    Fraction,
    NotEmpty,
    UsageContext,
    expand_per_layer,
)

# Deeper stacks run in a `BlockLoop`.
MAX_UNROLLED_LAYERS_GIVEN = 16  # On a given graph, a loop's step is as fast, and it starts sooner.
MAX_UNROLLED_LAYERS_SEARCHED = 64  # The paper's configs stay unrolled, for XLA.
KNN_COLUMNS = "dynamic", "dilation", "stochastic", "neighbors"  # In `describe`.
_KNN_FIELDS = "neighbors", "dilations", "stochastic_epsilon", "rebuild_every", "first_graph"


@dataclasses.dataclass(frozen=True)
class ConvolutionStack(Backbone):
    """The base of `DeepGCN`, `DeeperGCN` and `GCN`. The defaults are ResGCN-28's.

    Args:
        num_layers: The number of convolutions, including the first.
        filters: The width of each layer: one value, or a list whose last value repeats.
        convolution: The convolution class, or any callable that creates a layer from a width.
        connection: The skip connection class that wraps every convolution but the first.
        activation: The convolutions' activation: a Keras name, a function or a layer.
        norm: The convolutions' normalization: "batch", "layer", None, or "auto" for their own.
        recompute: Whether each layer stores only its input, and runs again in the backward pass.
        reversible_groups: The number of channel groups in a `ReversibleConnection`.
        stack_weights: Whether the connected layers are copies of one, in a `StackedBlockLoop`.

    If the source provides no graph, each layer builds a k-NN graph:
        neighbors: The k of each layer, in the same form as `filters`.
        dilations: One dilation, or a list that cycles. None is the paper's 1, 1, 2, 3, ...
        stochastic_epsilon: The probability of selecting random neighbors in training.
        rebuild_every: The number of layers that share a graph. None reuses the first graph.
        first_graph: The input channels of the first k-NN search. None is the last three.
    """

    num_layers: Count = 28
    filters: Count | Annotated[Sequence[Count | Counts], NotEmpty] = 64
    convolution: LayerFactory = layers.EdgeConv
    connection: LayerFactory = layers.ResidualConnection
    activation: str | Callable[..., Any] = "relu"
    norm: NormSetting = "batch"
    neighbors: Count | Counts = 16
    dilations: Count | Counts | None = None
    stochastic_epsilon: Fraction = 0.2
    rebuild_every: Count | None = 1
    first_graph: Annotated[Sequence[str], NotEmpty] | None = None
    _: dataclasses.KW_ONLY
    recompute: bool = False
    reversible_groups: GroupCount = 2
    stack_weights: bool = False

    @property
    def is_reversible(self) -> bool:
        return is_reversible(self.connection)

    @property
    def connects_first_layer(self) -> bool:
        """Whether `connection` also wraps the first convolution, which `embed` must then allow."""
        return False

    @property
    def takes_edge_features(self) -> bool:
        return getattr(unwrap_factory(self.convolution), "takes_edge_features", False)

    @property
    def is_dilated(self) -> bool:
        return any(self.dilation(i) > 1 for i in self._list_search_indices())

    def _list_search_indices(self) -> range:
        return range(0, self.num_layers, self.rebuild_every or self.num_layers)

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        unused = find_unused_loop_fields(self.connection)
        unused |= self._find_unused_stacking(self.num_layers)
        if self.dilations is not None and not self.is_dilated:
            hint = "no graph is dilated. Set it to 0, or set DILATIONS"
            unused["stochastic_epsilon"] = hint if self.stochastic_epsilon else ""
        if context.has_input_graph:
            hint = "the source provides the graph, so there is no k-NN search. Remove the setting"
            unused |= dict.fromkeys(_KNN_FIELDS, hint)
        return unused

    def _find_unused_stacking(self, depth: int) -> dict[str, str]:
        if depth - (not self.connects_first_layer) > 1:
            return {}
        hint = "fewer than two layers have a connection. Raise NUM_LAYERS, or set it to False"
        return {"stack_weights": hint if self.stack_weights else ""}

    def wire(self, inputs: Any, schema: Schema) -> Features:
        inputs = inputs if isinstance(inputs, dict) else {"features": inputs}
        if "positions_0" in inputs:
            raise InputError(f"Scenes is for Pyramid. Use PointClouds with {type(self).__name__}.")
        features, graph = inputs["features"], inputs.get("adjacency")
        if schema.categories:
            features = layers.OneHot(schema.categories, name="one_hot")(features)
        chain = BlockChain(features, graph, self._encode_edge_features(inputs, schema))
        chain.positions = self._get_positions(inputs)
        widths = expand_per_layer(self.filters, self.depth(schema))
        if widths:
            if graph is None:
                chain.graph = self._build_first_graph(features, schema)
            chain.features = self.embed(features, widths[0])
            self._add_layers(chain, widths, has_searches=graph is None)
        fields = {"graph_ids": inputs.get("graph_ids"), "is_nested": chain.is_nested}
        return chain.collect_features(chain.features, **fields)

    def _add_layers(self, chain: BlockChain, widths: Sequence[Any], has_searches: bool) -> None:
        def make_search(index: int) -> layers.DilatedKNN | None:
            is_due = has_searches and index > 0 and index in self._list_search_indices()
            return self._make_search(index) if is_due else None

        def make_block(index: int) -> Block:
            return Block(make_search(index), [self.make_layer(index, widths[index])])

        indices = range(len(widths))
        if not self.connects_first_layer:
            chain.add_blocks([make_block(0)], None)
            indices = indices[1:]
        options: dict[str, Any] = {"recompute": self.recompute, "name": "blocks"}
        if self.stack_weights and len(indices) > 1:
            if any(width != widths[-1] for width in widths):
                raise InputError(f"STACK_WEIGHTS requires one NUM_FILTERS, not {self.filters}.")
            first = self.make_layer(indices[0], widths[-1])
            searches = list(map(make_search, indices))
            chain.add_loop(layers.StackedBlockLoop([first], len(indices), searches, **options))
        else:
            limit = MAX_UNROLLED_LAYERS_SEARCHED if has_searches else MAX_UNROLLED_LAYERS_GIVEN
            is_looped = self.recompute or self.is_reversible or len(widths) > limit
            chain.add_blocks(map(make_block, indices), options if is_looped else None)

    def _get_positions(self, inputs: dict[str, Any]) -> Any:
        """Returns the coordinates, which are the first three channels, if a convolution asks."""
        if not getattr(unwrap_factory(self.convolution), "takes_offsets", False):
            return None
        if "adjacency" in inputs:
            raise InputError(
                f"{get_factory_name(self.convolution)} takes its neighbors' offsets, but a given "
                "graph has no positions. Use another CONVOLUTION."
            )
        return inputs["features"][..., :3]

    def _encode_edge_features(self, inputs: dict[str, Any], schema: Schema) -> Any:
        if "edge_features" not in inputs:
            return None
        if not self.takes_edge_features:
            raise InputError(
                f"{get_factory_name(self.convolution)} takes no edge features. Use GENConv, or "
                "leave Graphs.edge_features unset."
            )
        features = inputs["edge_features"]
        if schema.edge_categories:
            features = layers.OneHot(schema.edge_categories, name="edge_one_hot")(features)
        return features

    def embed(self, features: Any, width: Any) -> Any:
        """Returns the input of the first convolution."""
        return features

    def depth(self, schema: Schema) -> int:
        return self.num_layers

    def make_layer(self, layer_index: int, width: Any, **options: Any) -> keras.layers.Layer:
        is_connected = layer_index > 0 or self.connects_first_layer
        connection = self.connection if is_connected else layers.PlainConnection
        if getattr(unwrap_factory(connection), "has_norm", False):
            options |= select_non_default_options(connection, self.activation, self.norm)
        options["name"] = f"gcn_{layer_index}"
        groups = self.reversible_groups
        return make_connection(connection, self.make_convolution, width, groups, **options)

    def make_convolution(self, width: Any, **options: Any) -> keras.layers.Layer:
        options |= select_non_default_options(self.convolution, self.activation, self.norm)
        return call_factory(self.convolution, width, name="conv", **options)

    def dilation(self, layer_index: int) -> int:
        if self.dilations is None:
            return max(layer_index, 1)
        cycle = self.dilations if isinstance(self.dilations, Sequence) else [self.dilations]
        return cycle[layer_index % len(cycle)]

    def _make_search(self, layer_index: int, channels: Any = None) -> layers.DilatedKNN:
        k = expand_per_layer(self.neighbors, self.num_layers)[layer_index]
        dilation, name = self.dilation(layer_index), f"knn_{layer_index}"
        return layers.DilatedKNN(k, dilation, self.stochastic_epsilon, channels, name=name)

    def _build_first_graph(self, features: Any, schema: Schema) -> Any:
        if self.first_graph:
            indices = _find_channel_indices(self.first_graph, schema)
            return self._make_search(0)(keras.ops.take(features, indices, axis=-1))
        return self._make_search(0, (max(schema.num_channels - 3, 0), schema.num_channels))(
            features
        )

    def describe(self) -> dict[str, Any]:
        return {
            "conv": get_factory_name(self.convolution),
            "dynamic": self.rebuild_every is not None,
            "connection": get_factory_name(self.connection).removesuffix("Connection").lower(),
            "dilation": self.is_dilated,
            "stochastic": self.is_dilated and self.stochastic_epsilon > 0,
            "neighbors": self.neighbors,
            "filters": self.filters,
            "layers": self.num_layers,
        }


def _find_channel_indices(names: Sequence[str], schema: Schema) -> list[int]:
    channel_names = list(schema.feature_names or ())
    for name in names:
        if name not in channel_names:
            raise InputError(
                f"FIRST_GRAPH must name input channels ({', '.join(channel_names) or 'none named'})"
                f", received {name!r}.{format_suggestion(name, channel_names)}"
            )
    return [channel_names.index(name) for name in names]
