"""Binary and multi-label classification of nodes or whole examples."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import tensorflow as tf

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.tasks.classification import ClassTask
from deep_gcns_tf.tasks.metrics import compute_average_precision, compute_roc_auc
from deep_gcns_tf.tasks.task import Metrics
from deep_gcns_tf.utils.constants import IGNORED

_RANKING_METRICS = {"roc_auc": compute_roc_auc, "average_precision": compute_average_precision}
_TITLES = {"roc_auc": "ROC-AUC", "average_precision": "average precision"}


class BinarySummary(NamedTuple):
    """A batch's labels and predictions, flattened."""

    labels: np.ndarray
    probabilities: np.ndarray  # Of the second class. In float32, they tie above log-odds of 17.
    log_odds: np.ndarray


@dataclasses.dataclass(frozen=True)
class BinaryClassification(ClassTask):
    """Predicts the log-odds of each label's second class, and is scored by their ranking.

    Any label may be missing. Multiple labels have the shape of the outputs, and their
    probabilities get an extra axis for the two classes.

    >>> labels, outputs = tf.constant([[1, -1]]), tf.constant([[0.0, 9.0]])
    >>> round(float(dg.BinaryClassification().compute_loss(labels, outputs)), 3)
    0.693

    Args, in addition to those of `ClassTask`:
        scored_by: The main metric. None is the dataset's official one, or else "roc_auc".
    """

    scored_by: Literal["roc_auc", "average_precision"] | None = None

    has_binary_labels = True

    @property
    def main_score(self) -> str:  # type: ignore[override]
        return self.scored_by or "roc_auc"

    def for_schema(self, schema: Schema) -> Self:
        if self.scored_by is None and schema.metric in _RANKING_METRICS:
            return dataclasses.replace(self, scored_by=schema.metric)  # type: ignore[arg-type]
        return self

    def num_outputs(self, schema: Schema) -> int:
        if len(schema.class_names) != 2:
            raise InputError(
                f"ROC-AUC needs 2 classes, but the data has {len(schema.class_names)}, starting "
                f"with {', '.join(schema.class_names[:4])}. Leave a missing label empty. For more "
                "classes, set TASK = @Classification(); regression needs a custom Task."
            )
        return len(schema.label_names or ["label"])

    def check_label_counts(
        self, split_name: str, counts: np.ndarray | None, schema: Schema
    ) -> None:
        if counts is None or len(schema.class_names) != 2:
            return
        class_counts = np.atleast_2d(counts)[:, :2]
        if not class_counts.all(axis=1).any():
            negative_count, positive_count = class_counts.sum(axis=0)
            raise InputError(
                f"BinaryClassification needs both classes of a label in the {split_name} split, "
                f"which has {negative_count:,} of the class {schema.class_names[0]} and "
                f"{positive_count:,} of the class {schema.class_names[1]}"
                f"{', but no label with both' if schema.label_names else ''}. Move some examples "
                "of the missing class there."
            )

    def compute_class_logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns (0, z), whose softmax is 1 - sigmoid(z) and sigmoid(z)."""
        log_odds = outputs[..., 0] if outputs.shape[-1] == 1 else outputs
        return tf.stack([tf.zeros_like(log_odds), log_odds], axis=-1)

    def summarize(self, labels: np.ndarray, decoded: np.ndarray) -> Any:
        with np.errstate(divide="ignore"):
            log_p = np.log(decoded, dtype=np.float64).reshape(-1, 2)
        return BinarySummary(labels.ravel(), decoded[..., 1].ravel(), log_p[:, 1] - log_p[:, 0])

    def summarize_outputs(
        self, labels: np.ndarray, outputs: np.ndarray, decoded: np.ndarray
    ) -> Any:
        """Takes the log-odds from `outputs`, since even the smaller probability underflows."""
        summary = self.summarize(labels, decoded)
        if not isinstance(summary, BinarySummary):  # A subclass has its own summaries.
            return summary
        logits = np.reshape(self.compute_class_logits(tf.constant(outputs)), (-1, 2))
        return summary._replace(log_odds=logits[:, 1] - logits[:, 0])

    def score(self, summaries: Sequence[Any], schema: Schema) -> Metrics:
        """Computes the metrics. As in OGB, a mean excludes labels with only one class present."""
        names = schema.label_names or ["label"]
        labels, probabilities, log_odds = (
            np.concatenate(arrays).reshape(-1, len(names))
            for arrays in zip(*summaries, strict=True)
        )
        is_known = labels != IGNORED

        by_label: dict[str, Metrics] = {}
        for column, name in enumerate(names):
            rows = is_known[:, column]
            is_positive, scores = labels[rows, column] == 1, log_odds[rows, column]
            by_label[name] = {
                **{key: compute(is_positive, scores) for key, compute in _RANKING_METRICS.items()},
                "positives": int(is_positive.sum()),
                "count": len(is_positive),
            }
        scored = [entry for entry in by_label.values() if entry["roc_auc"] is not None]
        if not scored:
            raise InputError(
                "ROC-AUC needs both classes among the validation labels and among the test "
                "labels. Move some examples of the rarer class there."
            )
        accuracy = np.mean((probabilities > 0.5)[is_known] == labels[is_known])
        return {
            **{key: float(np.mean([entry[key] for entry in scored])) for key in _RANKING_METRICS},
            "overall_accuracy": float(100 * accuracy),
            "main_score": self.for_schema(schema).main_score,
            "positive_class": schema.class_names[1],
            "labels": by_label,
        }

    def table(self, metrics: Metrics) -> str:
        """Formats each label's main metric, then the means with the main metric first."""
        # A subclass may have a main metric of its own.
        main_key = key if (key := metrics.get("main_score")) in _TITLES else "roc_auc"
        title, width = _TITLES[main_key], max(map(len, ["label", *metrics["labels"]]))
        lines = [f"{'':<{width}}  {title}  positives      count"]
        for name, entry in metrics["labels"].items():
            value = "-" if entry.get(main_key) is None else f"{entry[main_key]:.2f}"
            counts = f"{entry['positives']:>9,}  {entry['count']:>9,}"
            lines.append(f"{name:<{width}}  {value:>{len(title)}}  {counts}")
        lines.append(f"A positive is of the class {metrics['positive_class']}.")
        titles = {main_key: title, **_TITLES, "overall_accuracy": "accuracy"}
        means = [f"{text} {metrics[key]:.2f}" for key, text in titles.items() if key in metrics]
        return "\n".join([*lines, "   ".join(means)])
