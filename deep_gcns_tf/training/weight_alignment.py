"""Matches a pretrained model's features, categories and classes to those of new data, by name."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from deep_gcns_tf import layers
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.runs import checkpoints

ABSENT = -1  # The index of an entry that the pretrained model lacks.
ColumnKey = tuple[str, int | None]  # A feature's name, and its value if it is categorical.


class InputKind(NamedTuple):
    """The `Schema` fields and the one-hot layer of the features of nodes, or of edges."""

    count_field: str
    categories_field: str
    layer_name: str


NODES = InputKind("num_channels", "categories", "one_hot")
EDGES = InputKind("num_edge_channels", "edge_categories", "edge_one_hot")


def list_column_keys(model: keras.Model, kind: InputKind, names: Sequence[str]) -> list[ColumnKey]:
    """Returns what each column of the encoded features means, in the order of `OneHot`."""
    categories: Sequence[Sequence[int]] = [[]] * len(names)
    for layer in model.layers:
        if isinstance(layer, layers.OneHot) and layer.name == kind.layer_name:
            categories = layer.categories
    columns = list(zip(names, categories, strict=True))
    keys: list[ColumnKey] = [(name, value) for name, values in columns for value in values]
    return keys + [(name, None) for name, values in columns if not values]


def list_output_keys(schema: Schema, width: int) -> Sequence[Hashable]:
    """Returns what each of a model's `width` outputs means."""
    class_names = tuple(schema.class_names)
    if schema.label_names and len(schema.label_names) == width:
        return [(name, class_names) for name in schema.label_names]
    if len(class_names) == width:
        return class_names
    return [(class_names, index, width) for index in range(width)]


def match_keys(old_keys: Sequence[Hashable], new_keys: Sequence[Hashable]) -> np.ndarray:
    """Returns the index of each of `new_keys` in `old_keys`, or ABSENT."""
    if list(old_keys) == list(new_keys):  # Names may repeat.
        return np.arange(len(new_keys))
    index_by_key = {key: index for index, key in enumerate(old_keys)}
    return np.array([index_by_key.get(key, ABSENT) for key in new_keys])


def find_input_axes(
    model: keras.Model, config: Config, schema: Schema, kind: InputKind
) -> Iterator[tuple[str, int, int]]:
    """Yields each weight's name and axis that grows with the features, and its growth per column.

    Comparing with a model of one more feature finds them in any backbone. The growth is 2 where
    a kernel takes two copies of the features, as that of `EdgeConv` does.
    """
    categories = getattr(schema, kind.categories_field)
    wider_fields = {
        kind.count_field: getattr(schema, kind.count_field) + 1,
        kind.categories_field: categories and [*categories, []],
    }
    wider_model = config.build(dataclasses.replace(schema, **wider_fields)).model
    wider_weights = checkpoints.get_named_weights(wider_model)
    for name, weight in checkpoints.get_named_weights(model).items():
        for axis, growth in enumerate(np.subtract(wider_weights[name].shape, weight.shape)):
            if growth:
                yield name, axis, int(growth)


def tile_indices(indices: np.ndarray, old_count: int, copy_count: int) -> np.ndarray:
    """Extends the result of `match_keys` to `copy_count` concatenated copies of the columns."""
    offsets = old_count * np.arange(copy_count)[:, None]
    return np.where(indices == ABSENT, ABSENT, indices + offsets).ravel()


def gather_entries(
    old: np.ndarray, initial: np.ndarray, indices_by_axis: dict[int, np.ndarray]
) -> np.ndarray:
    """Returns the entries of `old` at the given indices, and those of `initial` where ABSENT.

    An absent row of a kernel is zero instead, so that a new input starts without any effect.
    """
    result = old
    for axis, indices in indices_by_axis.items():
        result = result.take(indices, axis)
    for axis, indices in sorted(indices_by_axis.items(), reverse=True):
        absent = (slice(None),) * axis + (indices == ABSENT,)
        result[absent] = initial[absent] if axis == old.ndim - 1 else 0
    return result
