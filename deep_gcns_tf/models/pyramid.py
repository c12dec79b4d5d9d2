"""A backbone for whole scenes: the paper's convolutions and connections, at several scales."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any

import keras

from deep_gcns_tf import layers
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.layers.loops.block_loop import Block
from deep_gcns_tf.models.backbone import (
    Backbone,
    LayerFactory,
    NormSetting,
    call_factory,
    get_factory_name,
    select_non_default_options,
)
from deep_gcns_tf.models.blocks import (
    BlockChain,
    GroupCount,
    find_unused_loop_fields,
    is_reversible,
    make_connection,
)
from deep_gcns_tf.models.heads import AuxiliaryFeatures, Features
from deep_gcns_tf.transforms.levels import SUBSAMPLING_FACTOR, Level, unpack_levels
from deep_gcns_tf.utils.settings import (
    Count,
    Counts,
    NonNegative,
    Rate,
    UsageContext,
    expand_per_layer,
)

MAX_UNROLLED_BLOCKS = 8  # A deeper level runs in a `BlockLoop`.


@dataclasses.dataclass(frozen=True)
class Pyramid(Backbone):
    """Runs blocks on each level of `Scenes`, from fine to coarse, then decodes back.

    A level starts with an MLP of the pooled finer features and of each neighborhood's shape. A
    block is a convolution and then a `FeedForward`, each inside the connection. The source
    builds the graphs, so it sets k and the dilations.

    >>> experiment = dg.Experiment(dg.Scenes(num_points=1024), dg.Pyramid(blocks=1))
    >>> experiment.build().model.output_shape
    (None, 1024, 13)

    Args:
        blocks: The block count of each level: one value, or a list whose last value repeats.
        filters: The width of each level, in the same form as `blocks`.
        convolution: The convolution class, or any callable that creates a layer from a width.
        connection: The skip connection class that wraps each half of a block.
        activation: A Keras activation's name, a function or a layer.
        norm: "batch", "layer", None, or "auto" for each layer's own.
        linear_convolutions: Whether convolutions have no activation, so that a residual can be
            negative. Each `FeedForward` keeps its activation.
        shape_units: The width of the encoding of a neighborhood's shape.
        decoder_units: The width of the final features.
        surface_features: Whether each level also starts from `SurfaceFeatures`.
        noise_level: Whether each level gets the crop's `NoiseLevel`. Requires `surface_features`.
        stochastic_depth: The probability that training skips a half of the last block, for each
            crop. It falls linearly to 0 at the first block, and a level uses its blocks' mean.
        auxiliary_loss: The weight of the task's loss on a linear map of each level's output,
            averaged over the levels.
        recompute: Whether each block stores only its input, and runs again in the backward pass.
        reversible_groups: The number of channel groups in a `ReversibleConnection`.
    """

    blocks: Count | Counts = (2, 2, 4, 2)
    filters: Count | Counts = (32, 64, 128, 256)
    convolution: LayerFactory = layers.MaxDifference
    connection: LayerFactory = layers.ResidualConnection
    activation: str | Callable[..., Any] = "relu"
    norm: NormSetting = "batch"
    linear_convolutions: bool = True
    shape_units: Count = 16
    decoder_units: Count = 64
    surface_features: bool = False
    _: dataclasses.KW_ONLY
    noise_level: bool = False
    stochastic_depth: Rate = 0.0
    auxiliary_loss: NonNegative = 0.0
    recompute: bool = False
    reversible_groups: GroupCount = 2

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        unused = find_unused_loop_fields(self.connection)
        if self.noise_level and not self.surface_features:
            unused["noise_level"] = "it is computed from `surface_features`. Set that to True"
        return unused

    @property
    def _mlp_norm(self) -> Any:
        return "batch" if self.norm == "auto" else self.norm

    def wire(self, inputs: Any, schema: Schema) -> Features:
        levels = unpack_levels(inputs)
        for name, setting in ("NUM_BLOCKS", self.blocks), ("NUM_FILTERS", self.filters):
            if not isinstance(setting, int) and len(setting) > len(levels):
                raise InputError(
                    f"{name} has {len(setting)} values, but there are {len(levels)} levels. "
                    "Shorten it, or raise NUM_LEVELS."
                )
        widths = expand_per_layer(self.filters, len(levels))
        depths = expand_per_layer(self.blocks, len(levels))

        requires_loop = self.recompute or is_reversible(self.connection)
        chain, level_outputs = BlockChain(inputs["features"]), []
        for i, (level, width, depth) in enumerate(zip(levels, widths, depths, strict=True)):
            chain.features = self._build_stem(chain.features, level, width, f"level_{i}")
            chain.graph, chain.positions = level.neighbors, level.positions
            indices = range(chain.depth, chain.depth + depth)
            # The mean, over the level, of a rate that rises linearly from the first block's 0.
            rate = self.stochastic_depth * statistics.fmean(indices) / max(sum(depths) - 1, 1)
            is_looped = requires_loop or depth > MAX_UNROLLED_BLOCKS
            options = {"recompute": self.recompute, "name": f"level_{i}_blocks"}
            blocks = (self._make_block(width, index, rate) for index in indices)
            chain.add_blocks(blocks, options if is_looped else None)
            level_outputs.append(chain.features)
        weight = self.auxiliary_loss / len(levels)
        auxiliary = [
            AuxiliaryFeatures(output, SUBSAMPLING_FACTOR**i, weight)
            for i, output in enumerate(level_outputs if weight else [])
        ]
        decoded = self._build_decoder(level_outputs, levels)
        return chain.collect_features(decoded, auxiliary=auxiliary)

    def _build_stem(self, features: Any, level: Level, width: int, name: str) -> Any:
        if level.finer is not None:
            features = layers.PoolFromFiner(name=f"{name}_pool")(features, level.finer)
        # Half precision would round the offsets between positions away.
        options = {"activation": self.activation, "norm": self._mlp_norm, "dtype": "float32"}
        shape_encoder = layers.MaxDifference(self.shape_units, name=f"{name}_shape", **options)
        encoders = [shape_encoder]
        if self.surface_features:
            encoders.append(layers.SurfaceFeatures(name=f"{name}_surface", dtype="float32"))
        shapes = [encoder(level.positions, level.get_neighbors(0)) for encoder in encoders]
        if self.surface_features and self.noise_level:
            shapes.append(layers.NoiseLevel(name=f"{name}_noise", dtype="float32")(shapes[-1]))
        joined = keras.layers.Concatenate(name=f"{name}_join")([features, *shapes])
        return layers.MLP(width, activation=None, norm=self._mlp_norm, name=f"{name}_open")(joined)

    def _make_block(self, width: int, index: int, drop_rate: float) -> Block:
        options = select_non_default_options(self.convolution, self.activation, self.norm)
        options |= {"activation": None} if self.linear_convolutions else {}
        feed_forward_options = {"activation": self.activation, "norm": self._mlp_norm}
        connection_options = {}
        if is_reversible(self.connection):
            settings = self.activation, self.norm
            connection_options = select_non_default_options(self.connection, *settings)

        def make_half(name: str, factory: Callable[..., Any], options: dict[str, Any]) -> Any:
            def make_convolution(units: int) -> keras.Layer:
                convolution = call_factory(factory, units, name="conv", **options)
                return layers.StochasticDepth(convolution, drop_rate) if drop_rate else convolution

            arguments = self.connection, make_convolution, width, self.reversible_groups
            return make_connection(*arguments, name=name, **connection_options)

        halves = [
            make_half(f"gcn_{index}", self.convolution, options),
            make_half(f"feed_forward_{index}", layers.FeedForward, feed_forward_options),
        ]
        if drop_rate and getattr(type(halves[0]), "join", None) is layers.PlainConnection.join:
            raise InputError(
                "Stochastic depth requires a skip connection. Set STOCHASTIC_DEPTH=0.0, or use "
                "another CONNECTION than PlainConnection."
            )
        return Block(None, halves)

    def _build_decoder(self, level_outputs: list[Any], levels: list[Level]) -> Any:
        """Sums each level's output, projected to one width and upsampled to the finest level."""
        total = None
        for i in reversed(range(len(levels))):
            name = f"decode_{i}"
            mlp = layers.MLP(self.decoder_units, activation=None, norm=self._mlp_norm, name=name)
            lateral = mlp(level_outputs[i])
            if total is not None:
                lateral += layers.CopyToFiner(name=f"{name}_copy")(total, levels[i].parents)
            total = lateral
        return keras.layers.Activation(self.activation, name="decoded")(total)

    def describe(self) -> dict[str, Any]:
        return {
            "conv": get_factory_name(self.convolution),
            "connection": get_factory_name(self.connection).removesuffix("Connection").lower(),
            "filters": self.filters,
            "blocks": self.blocks,
        }
