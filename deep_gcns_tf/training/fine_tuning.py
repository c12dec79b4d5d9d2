"""Initializes a model from the weights of a pretrained one."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import keras
import numpy as np

from deep_gcns_tf import layers
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.clouds.scene_source import Scenes
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.export.model_files import ModelMetadata, read_model_metadata
from deep_gcns_tf.export.tf1_import import TF1Checkpoint
from deep_gcns_tf.layers.loops.block_loop import list_unlooped_layers
from deep_gcns_tf.runs import checkpoints, loading
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.pretrained import resolve_weights_path
from deep_gcns_tf.runs.provenance import Provenance, read_provenance
from deep_gcns_tf.training import weight_alignment as alignment
from deep_gcns_tf.training.weight_alignment import ABSENT, EDGES, NODES, InputKind
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log

PYRAMID_INPUT_KERNEL = "level_0_open/0_kernel"  # Its rows are the input columns, then the shape's.


class PretrainedModel(NamedTuple):
    model: keras.Model
    metadata: ModelMetadata
    source: DataSource | None = None


def _read_model(path: Path) -> PretrainedModel:
    if path.suffix == ".keras":
        with translate_read_errors(path, "a Keras model"):
            path.stat()  # Keras would report a missing file as a wrong format.
            model = keras.saving.load_model(path, compile=False)
        return PretrainedModel(model, read_model_metadata(path))
    if path.is_dir():
        run = RunDirectory(path)
        model = loading.load_weights(run).network.model
        schema, config, provenance = run.record.schema, run.config, read_provenance(run)
    else:
        checkpoint = TF1Checkpoint(path)
        model, schema, config = checkpoint.load_model(), checkpoint.schema, checkpoint.config
        provenance = Provenance(unknown=(str(path),))
    source = config.experiment.source
    metadata = ModelMetadata(schema, source.input_names(schema), provenance)
    return PretrainedModel(model, metadata, source)


def load_pretrained_model(config: Config) -> PretrainedModel | None:
    """Loads the recipe's `initial_weights`, if any. It needs no data, so it can fail early."""
    if not (path := config.experiment.recipe.initial_weights):
        return None
    try:
        return _read_model(resolve_weights_path(path))
    except InputError as error:
        raise InputError(
            f"INITIAL_WEIGHTS is {path!r}: {error} The setting accepts a run directory, an "
            "export's model.keras, or a pretrained model as in 'pretrained:airborne'."
        ) from error


def _list_layer_types(model: keras.Model) -> list[str]:
    """Returns each graph layer's type, since two types can have weights of the same shapes."""
    types = []
    for layer in list_unlooped_layers(model):
        if isinstance(layer, layers.PlainConnection | layers.ReversibleConnection):
            is_plain = isinstance(layer, layers.PlainConnection)
            convolution = layer.convolution if is_plain else layer.convolutions[0]
            if isinstance(convolution, layers.StochasticDepth):
                convolution = convolution.convolution
            types.append(f"{type(layer).__name__}({type(convolution).__name__})")
    return types


def _list_stacked_loops(model: keras.Model) -> list[layers.StackedBlockLoop]:
    return [layer for layer in model.layers if isinstance(layer, layers.StackedBlockLoop)]


def _count_blocks(model: keras.Model) -> int:
    """Returns the depth of a built-in backbone, whose blocks are named `gcn_0` and so on."""
    names = [layer.name for layer in list_unlooped_layers(model)]
    copy_count = sum(loop.depth - 1 for loop in _list_stacked_loops(model))
    return sum(bool(re.fullmatch(r"gcn_\d+", name)) for name in names) + copy_count


def _describe_backbone_changes(old_model: keras.Model, model: keras.Model) -> str:
    """Returns a sentence on each setting that differs but that no weight's name or shape shows."""
    description = ""
    if excess := _count_blocks(old_model) - _count_blocks(model):
        comparison = f"{abs(excess)} {'more' if excess > 0 else 'less'}"
        description += f"Its depth (NUM_LAYERS or NUM_BLOCKS) is {comparison} than this model's. "
    was_stacked, is_stacked = (bool(_list_stacked_loops(item)) for item in (old_model, model))
    if was_stacked != is_stacked:
        description += f"It has STACK_WEIGHTS={was_stacked}. "
    return description


def _list_transferred_layers(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers with weights. Auxiliary heads always start from scratch."""
    candidates = list_unlooped_layers(model)
    return [x for x in candidates if x.weights and not isinstance(x, layers.AuxiliaryHeads)]


def _count_input_columns(model: keras.Model, name: str) -> int:
    inputs = model.input if isinstance(model.input, dict) else {}
    return inputs[name].shape[-1] if name in inputs else 0


@dataclasses.dataclass
class _WeightTransfer:
    """Copies weights, with the entries of each feature, category and class matched by name."""

    pretrained: PretrainedModel
    model: keras.Model
    config: Config
    schema: Schema
    path: str

    def __post_init__(self) -> None:
        self.layers = _list_transferred_layers(self.model)
        ids = {id(weight) for layer in self.layers for weight in layer.weights}
        named_weights = checkpoints.get_named_weights(self.model).items()
        self.weights = {name: weight for name, weight in named_weights if id(weight) in ids}
        self.old_weights = checkpoints.get_named_weights(self.pretrained.model)
        # By weight name and axis: the pretrained size, and the pretrained index of each entry.
        self.old_sizes: dict[str, dict[int, int]] = collections.defaultdict(dict)
        self.indices: dict[str, dict[int, np.ndarray]] = collections.defaultdict(dict)

    def raise_mismatch(self, actual: object, expected: object) -> NoReturn:
        raise InputError(
            f"Cannot fine-tune from {self.path}: it has {actual} where this model has {expected}. "
            f"{_describe_backbone_changes(self.pretrained.model, self.model)}"
            "Use the same architecture, and the same CHANNELS or features and CATEGORIES."
        )

    def check_equal(self, old_items: Sequence[object], items: Sequence[object]) -> None:
        for actual, expected in itertools.zip_longest(old_items, items, fillvalue="nothing"):
            if actual != expected:
                self.raise_mismatch(actual, expected)

    def align_inputs(self) -> None:
        source, (old_schema, old_names, _) = self.config.experiment.source, self.pretrained.metadata
        names = source.input_names(self.schema)
        if isinstance(source, Scenes) and old_names and PYRAMID_INPUT_KERNEL in self.weights:
            self._align_pyramid_channels(old_names, names, len(source.heights))
        elif isinstance(source, Scenes) or not source.gives_graph:
            # The order of a block's channels decides its first graph.
            self.check_equal(old_names or names, names)
        else:
            old_edge_names = old_schema.edge_feature_names if old_schema else None
            edge_names = self.schema.edge_feature_names
            self._align_columns(NODES, "features", old_names, names)
            self._align_columns(EDGES, "edge_features", old_edge_names, edge_names)

    def _align_pyramid_channels(
        self, old_names: Sequence[str], names: Sequence[str], height_count: int
    ) -> None:
        """Matches the channels, which may differ. The heights that follow them must not."""
        self.check_equal(old_names[-height_count:], names[-height_count:])
        shape_rows = range(self.weights[PYRAMID_INPUT_KERNEL].shape[0] - len(names))
        old_keys, keys = [*old_names, *shape_rows], [*names, *shape_rows]
        self.old_sizes[PYRAMID_INPUT_KERNEL][0] = len(old_keys)
        self.indices[PYRAMID_INPUT_KERNEL][0] = alignment.match_keys(old_keys, keys)
        if added := [name for name in names if name not in old_names]:
            log.info(f"New inputs, whose weights start at 0: {format_names(added)}.")
        if removed := [name for name in old_names if name not in names]:
            log.warning(f"This model lacks the inputs {format_names(removed)} of {self.path}.")

    def _align_columns(
        self,
        kind: InputKind,
        input_name: str,
        old_names: Sequence[str] | None,
        names: Sequence[str] | None,
    ) -> None:
        old_model = self.pretrained.model
        if old_names and names and (difference := set(old_names) ^ set(names)):
            self.check_equal(*(sorted(difference & set(side)) for side in (old_names, names)))
        old_count, count = (_count_input_columns(m, input_name) for m in (old_model, self.model))
        if old_count != count:
            self.raise_mismatch(f"{old_count} {input_name.replace('_', ' ')}", count)
        if not (old_names and names):
            old_names = names = names or [f"feature_{index}" for index in range(count)]
        old_keys = alignment.list_column_keys(old_model, kind, old_names)
        keys = alignment.list_column_keys(self.model, kind, names)
        if old_keys == keys:
            return
        for name, value in set(old_keys) ^ set(keys):
            if value is None:
                kinds = [f"a numeric {name}", f"a categorical {name}"]
                self.raise_mismatch(*(kinds if (name, None) in old_keys else kinds[::-1]))
        indices = alignment.match_keys(old_keys, keys)
        axes = alignment.find_input_axes(self.model, self.config, self.schema, kind)
        for name, axis, copy_count in axes:
            if self.weights[name].shape[axis] != copy_count * len(keys):
                self.raise_mismatch(f"other features or categories in {name}", "no way to match")
            self.old_sizes[name][axis] = copy_count * len(old_keys)
            self.indices[name][axis] = alignment.tile_indices(indices, len(old_keys), copy_count)
        if new_keys := ["{}={}".format(*keys[i]) for i in np.flatnonzero(indices == ABSENT)]:
            log.info(f"{self.path} lacks the categories {format_names(new_keys)}: they start at 0.")

    def align_outputs(self) -> None:
        old_width, width = self.pretrained.model.output_shape[-1], self.model.output_shape[-1]
        if old_schema := self.pretrained.metadata.schema:
            old_keys = alignment.list_output_keys(old_schema, old_width)
            indices = alignment.match_keys(old_keys, alignment.list_output_keys(self.schema, width))
        elif old_width == width:
            log.warning(
                f"{self.path} does not name its features or classes, so they must have the order "
                "of this data. Fine-tune from the run or its export to match them by name."
            )
            return
        else:
            indices = np.full(width, ABSENT)
        if np.array_equal(indices, np.arange(old_width)):
            return
        last = self.layers[-1]
        classifier_ids = set(map(id, getattr(last, "classifier", last).weights))
        for name, weight in list(self.weights.items()):
            if id(weight) not in classifier_ids:
                continue
            if weight.shape[-1:] == (width,) and (indices != ABSENT).any():
                self.old_sizes[name][weight.ndim - 1] = old_width
                self.indices[name][weight.ndim - 1] = indices
            else:
                del self.weights[name]
        log.info(
            f"The classes differ from those of {self.path}, so the last layer is matched by name: "
            f"{np.sum(indices == ABSENT)} of its {width} outputs are reinitialized."
        )

    def copy_weights(self) -> None:
        layer_names = {layer.name for layer in self.layers}
        old_layers = _list_transferred_layers(self.pretrained.model)
        if unused := [layer.name for layer in old_layers if layer.name not in layer_names]:
            log.warning(f"This model lacks the layers {format_names(unused)} of {self.path}.")
        for name, weight in self.weights.items():
            if name not in self.old_weights:
                self.raise_mismatch(f"no {name}", weight.shape)
            old, old_sizes = self.old_weights[name].numpy(), self.old_sizes[name]
            if old.shape != tuple(old_sizes.get(*entry) for entry in enumerate(weight.shape)):
                self.raise_mismatch(f"{name} of shape {old.shape}", weight.shape)
            weight.assign(alignment.gather_entries(old, weight.numpy(), self.indices[name]))


def load_initial_weights(model: keras.Model, config: Config, schema: Schema) -> Provenance:
    """Copies the recipe's `initial_weights`, if any, into `model`, and returns their provenance."""
    return transfer_weights(load_pretrained_model(config), model, config, schema)


def transfer_weights(
    pretrained: PretrainedModel | None, model: keras.Model, config: Config, schema: Schema
) -> Provenance:
    """Copies the result of `load_pretrained_model` into `model`, and returns its provenance."""
    if pretrained is None:
        return Provenance()
    path, source = str(config.experiment.recipe.initial_weights), config.experiment.source
    transfer = _WeightTransfer(pretrained, model, config, schema, path)
    types = _list_layer_types(model)
    transfer.check_equal(_list_layer_types(pretrained.model)[: len(types)], types)
    transfer.align_inputs()
    transfer.align_outputs()
    transfer.copy_weights()

    old, new = (getattr(item, "preprocessing_steps", []) for item in (pretrained.source, source))
    if pretrained.source and repr(old) != repr(new):
        log.warning(f"{path} was trained with the preprocessing steps {old}; this run has {new}.")
    log.info(f"Starting from the weights of {path}.")
    return pretrained.metadata.provenance
