"""Single-label classification, and the loss that it shares with binary classification."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError, format_suggestion
from deep_gcns_tf.tasks import losses
from deep_gcns_tf.tasks.metrics import ConfusionMetrics, compute_confusion_matrix
from deep_gcns_tf.tasks.task import Metrics, Task
from deep_gcns_tf.utils.constants import IGNORED
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.settings import NonNegative, Rate


@dataclasses.dataclass(frozen=True)
class ClassTask(Task):
    """The base of `Classification` and `BinaryClassification`. The defaults are the paper's.

    Args:
        loss: Any Keras loss, or a function of targets and logits: see `losses`.
        label_smoothing: The fraction of each target that is distributed over all classes.
        class_weights: A weight for each class, "balanced" for 1 / sqrt(the class's frequency), or
            "inverse" for 1 / that frequency, which weights all classes equally.
    """

    loss: losses.LossFunction = losses.CrossEntropy()
    label_smoothing: Rate = 0.0
    class_weights: Literal["balanced", "inverse"] | Sequence[NonNegative] | None = None

    has_binary_labels: ClassVar[bool] = False  # Whether the head has one logit for each label.

    def compute_class_logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns one logit per class for each label."""
        return outputs

    def for_data(self, train: Split) -> Self:
        task, num_classes = self.for_schema(train.schema), len(train.schema.class_names)
        if self.label_smoothing or self.class_weights is not None:
            self._apply_loss(tf.eye(num_classes), tf.eye(num_classes))  # Fails before training.
        if self.class_weights in ("balanced", "inverse"):
            counts = np.zeros(num_classes)
            for indices in train.iterate_batch_indices():
                labels = train.batch(indices).labels
                counts += np.bincount(labels[labels != IGNORED], minlength=num_classes)
            ratios = counts.max() / np.maximum(counts, 1)  # Proportional to 1 / frequency.
            weights = np.sqrt(ratios) if self.class_weights == "balanced" else ratios
            return dataclasses.replace(task, class_weights=weights.tolist())
        if self.class_weights is not None and len(self.class_weights) != num_classes:
            count = len(self.class_weights)
            raise InputError(f"CLASS_WEIGHTS requires {num_classes} values, received {count}.")
        return task

    def _apply_loss(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Calls the loss. Raises InputError if it ignores `label_smoothing` or `class_weights`."""
        values = losses.apply_loss(self.loss, targets, logits, self.has_binary_labels)
        name = getattr(self.loss, "__name__", type(self.loss).__name__)
        if self.label_smoothing and losses.ignores_smoothing(self.loss):
            raise InputError(
                f"LABEL_SMOOTHING is {self.label_smoothing}, but the loss {name} takes only each "
                "label's class. Set it to 0.0, or use a loss such as CrossEntropy."
            )
        if self.class_weights is not None and values.shape.rank == 0:
            raise InputError(
                f"CLASS_WEIGHTS is set, but the loss {name} returns one value for the whole batch, "
                "so no label can be weighted. Set it to None, or add CrossEntropy with Sum."
            )
        return values

    def compute_loss(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the weighted mean of the loss over the labeled points."""
        logits = self.compute_class_logits(outputs)
        num_classes = logits.shape[-1]
        logits = tf.reshape(logits, [-1, num_classes])
        one_hot = tf.one_hot(tf.reshape(labels, [-1]), num_classes)  # All zeros if it is ignored.
        is_labeled = tf.reduce_sum(one_hot, axis=-1, keepdims=True)
        smoothing = is_labeled * (self.label_smoothing / num_classes)
        targets = one_hot * (1 - self.label_smoothing) + smoothing

        values = self._apply_loss(targets, logits)
        weights = tf.reduce_sum(one_hot * (self.class_weights or 1.0), axis=-1)
        return tf.reduce_sum(weights * values) / tf.maximum(tf.reduce_sum(weights), 1e-12)

    def decode(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(self.compute_class_logits(outputs))

    def accuracy(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        predictions = tf.argmax(self.compute_class_logits(outputs), -1, tf.int32)
        correct_count = tf.math.count_nonzero(predictions == labels, dtype=tf.float32)
        labeled_count = tf.math.count_nonzero(labels != IGNORED, dtype=tf.float32)
        return tf.math.divide_no_nan(correct_count, labeled_count)

    def curves(self, part: str, metrics: Metrics) -> dict[str, float]:
        curves = super().curves(part, metrics)
        curves[f"{part}/accuracy"] = curves.pop(f"{part}/overall_accuracy")
        return curves


@dataclasses.dataclass(frozen=True)
class Classification(ClassTask):
    """Predicts one class per point, node or example. The main metric is mean IoU or accuracy.

    >>> task = dg.Classification(loss=dg.losses.Focal(), class_weights=[1.0, 3.0])
    >>> labels, logits = tf.constant([0, 1, -1]), tf.constant([[2.0, 0], [0, 0], [9, 0]])
    >>> round(float(task.compute_loss(labels, logits)), 3)
    0.13

    Args, in addition to those of `ClassTask`:
        scored_by: The main metric. None is "accuracy" for example-level labels, otherwise "iou".
        left_out: The names of the classes to exclude from the mean IoU. Their points still count
            as false positives of other classes, as in the DeepGCNs code.
    """

    scored_by: Literal["iou", "accuracy"] | None = None
    left_out: Sequence[str] = ()

    @property
    def main_score(self) -> str:  # type: ignore[override]
        return "overall_accuracy" if self.scored_by == "accuracy" else "miou"

    def for_source(self, source: DataSource) -> Self:
        if self.scored_by is None and source.labels_whole_examples:
            return dataclasses.replace(self, scored_by="accuracy")
        return self

    def for_data(self, train: Split) -> Self:
        self._check_left_out(train.schema)
        return super().for_data(train)

    def _has_iou(self, schema: Schema) -> bool:
        return not (schema.labels_whole_examples and self.scored_by == "accuracy")

    def _check_left_out(self, schema: Schema) -> None:
        setting, names = f"Classification.left_out is {self.left_out!r}", schema.class_names
        # Part 0 means "other" in PartNet, and some of its categories have no such point.
        optional_names = ["0"] if all(name.isdigit() for name in names) else []
        for name in self.left_out:
            if name not in [*names, *optional_names]:
                raise InputError(
                    f"{setting}, but the data has no class {name!r}. Its classes are "
                    f"{format_names(names)}.{format_suggestion(name, names)}"
                )
        if self.left_out and set(self.left_out) >= set(names):
            raise InputError(f"{setting}, which leaves no class for the mean IoU. Remove a name.")
        if self.left_out and not self._has_iou(schema):
            raise InputError(
                f"{setting}, but it applies only to the mean IoU, and this task is scored by "
                "accuracy. Remove it, or set Classification.scored_by = 'iou'."
            )

    def num_outputs(self, schema: Schema) -> int:
        if schema.label_names:
            raise InputError(
                f"Classification requires one label, but the data has {len(schema.label_names)} "
                "binary labels. Set TASK = @BinaryClassification()."
            )
        return len(schema.class_names)

    def summarize(self, labels: np.ndarray, decoded: np.ndarray) -> Any:
        return compute_confusion_matrix(labels, decoded.argmax(axis=-1), decoded.shape[-1])

    def score(self, summaries: Sequence[Any], schema: Schema) -> Metrics:
        confusion = sum(summaries).toarray()  # type: ignore[union-attr]
        metrics = ConfusionMetrics(confusion, schema.class_names, self.left_out).to_json()
        if not self._has_iou(schema):
            del metrics["miou"], metrics["miou_present_classes"], metrics["iou"]
        return metrics

    def curves(self, part: str, metrics: Metrics) -> dict[str, float]:
        curves = super().curves(part, metrics)
        for name, iou in metrics.get("iou", {}).items():
            if iou is not None:
                curves[f"{part}_iou/{name}"] = iou
        return curves

    def pictures(self, metrics: Metrics) -> dict[str, Figure]:
        return {"confusion": ConfusionMetrics.from_json(metrics).plot_matrix()}

    def table(self, metrics: Metrics) -> str:
        scores = ConfusionMetrics.from_json(metrics, self.left_out)
        by_accuracy = self.scored_by == "accuracy"
        table = scores.format_accuracy_table() if by_accuracy else scores.format_iou_table()
        extra_metrics = {name: metrics[name] for name in metrics.keys() - scores.to_json().keys()}
        return f"{table}   {super().table(extra_metrics)}".rstrip()
