"""The base class of data sources."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.utils.constants import SPLIT_NAMES, TEST, TRAIN
from deep_gcns_tf.utils.settings import Settings


class DataSource(Settings, abc.ABC):
    """A kind of data, and the settings that turn it into examples. Only `load` is required.

    >>> class Noise(dg.DataSource):
    ...     def load(self, selection, parts=("train", "test")):
    ...         points = np.random.default_rng(0).normal(size=(2, 32, 64, 3))
    ...         splits = [dg.ArraySplit(p, p[..., 2] > 0, ["low", "high"]) for p in points]
    ...         return dict(zip(["train", "test"], splits))
    >>> dg.Experiment(Noise(), dg.DeepGCN(num_layers=2)).build().model.input_shape
    (None, None, 3)
    """

    labeller: ClassVar[type | None] = None  # A subclass of `Labeller`, to replace the default.
    gives_graph: ClassVar[bool] = False  # Whether the inputs contain a graph, so that k-NN is off.

    @property
    def labels_whole_examples(self) -> bool:
        """Returns whether labels belong to examples, rather than to their points or nodes."""
        return False

    @abc.abstractmethod
    def load(self, selection: Selection, parts: Sequence[str] = SPLIT_NAMES) -> dict[str, Split]:
        """Returns splits by name: at least those in `parts`, the requested splits, that exist."""

    def inputs(self, schema: Schema) -> Any:
        """Returns symbolic tensors for a batch's inputs."""
        return keras.Input((None, schema.num_channels), dtype="float32", name="points")

    def with_edge_features(self) -> Self:
        """Returns this source, configured for a backbone that takes edge features."""
        return self

    def as_trained(self, schema: Schema) -> Self:
        """Returns this source, with the settings that were fitted to the training data frozen."""
        return self

    def input_names(self, schema: Schema) -> list[str]:
        """Returns the name of each input channel."""
        return list(schema.feature_names or [f"feature_{i}" for i in range(schema.num_channels)])

    def describe_input(self, schema: Schema) -> dict[str, Any]:
        """Returns entries that an export adds to, or replaces in, `input` of `schema.json`."""
        return {}

    def stand_in(self, selection: Selection, count: int) -> Split:
        """Returns at least `count` placeholder examples, as costly to train on as real ones."""
        return self.load(selection, [TRAIN])[TRAIN]

    def schema(self, selection: Selection) -> Schema:
        """Returns the schema of the selected data."""
        return self.load(selection, [TEST])[TEST].schema
