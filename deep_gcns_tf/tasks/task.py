"""The base class of tasks. Training, evaluation and reports depend only on this interface."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.models.heads import Head
from deep_gcns_tf.utils.settings import Settings

Metrics = dict[str, Any]  # JSON-serializable, for `metrics.json`.


@dataclasses.dataclass(frozen=True)
class Task(Settings, abc.ABC):
    """Defines the head, the loss, the metrics, and how the head's outputs are decoded.

    Labels have the shape of the outputs without their last axis. A class label of -1 must be
    ignored by both the loss and the metrics.

    >>> class Regression(dg.Task):
    ...     main_score, higher_is_better = "error", False
    ...
    ...     def num_outputs(self, schema):
    ...         return 1
    ...
    ...     def compute_loss(self, labels, outputs):
    ...         return tf.reduce_mean(tf.square(outputs[..., 0] - labels))
    ...
    ...     def summarize(self, labels, decoded):
    ...         return abs(decoded[..., 0] - labels).ravel()
    ...
    ...     def score(self, summaries, schema):
    ...         return {"error": float(np.concatenate(summaries).mean())}
    >>> experiment = dg.Experiment(dg.PointClouds(), dg.DeepGCN(num_layers=1), Regression())
    >>> experiment.build().model.output_shape
    (None, None, 1)

    Args:
        head: The head. None uses the backbone's default head.
    """

    head: Head | None = None

    main_score: ClassVar[str]  # The metric that selects the best epoch and leads a sweep's table.
    higher_is_better: ClassVar[bool] = True

    @abc.abstractmethod
    def num_outputs(self, schema: Schema) -> int:
        """Returns the number of outputs for each point or example."""

    @abc.abstractmethod
    def compute_loss(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Returns a micro-batch's scalar loss. On a GPU it runs under XLA, with static shapes."""

    @abc.abstractmethod
    def summarize(self, labels: np.ndarray, decoded: np.ndarray) -> Any:
        """Returns the statistics of one batch that `score` needs."""

    @abc.abstractmethod
    def score(self, summaries: Sequence[Any], schema: Schema) -> Metrics:
        """Computes the metrics over all batches, including `main_score`."""

    def decode(self, outputs: tf.Tensor) -> tf.Tensor:
        """Converts `outputs` to predictions: for class labels, each class's probability."""
        return outputs

    def summarize_outputs(
        self, labels: np.ndarray, outputs: np.ndarray, decoded: np.ndarray
    ) -> Any:
        """Calls `summarize`. Override it if decoding loses precision that a metric needs."""
        return self.summarize(labels, decoded)

    def for_source(self, source: DataSource) -> Self:
        """Returns this task with the settings that depend on the kind of `source` resolved."""
        return self

    def for_schema(self, schema: Schema) -> Self:
        """Returns this task with the settings that depend on `schema` resolved."""
        return self

    def for_data(self, train: Split) -> Self:
        """Returns this task with the settings that depend on the training split resolved."""
        return self.for_schema(train.schema)

    def check_label_counts(
        self, split_name: str, counts: np.ndarray | None, schema: Schema
    ) -> None:
        """Rejects a split that cannot be scored, from the `counts` of `Split.count_labels`."""
        return

    def accuracy(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the accuracy on a training micro-batch, or NaN if the task defines none."""
        return tf.constant(np.nan)

    def curves(self, part: str, metrics: Metrics) -> dict[str, float]:
        """Returns TensorBoard's scalar summaries by tag. `part` is the name of the split."""
        return {f"{part}/{name}": v for name, v in metrics.items() if isinstance(v, float)}

    def pictures(self, metrics: Metrics) -> dict[str, Figure]:
        """Returns TensorBoard's figures by name."""
        return {}

    def table(self, metrics: Metrics) -> str:
        """Formats `metrics` for the command line."""
        return "   ".join(f"{name} {v:.4g}" for name, v in metrics.items() if isinstance(v, float))
