"""Preserves the loss and the metrics of the task in a run of format 1 or 2."""

from collections.abc import Iterator
from typing import Any

import keras

from deep_gcns_tf.config.gin_state import BoundComponent
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.tasks import losses
from deep_gcns_tf.tasks.binary import BinaryClassification
from deep_gcns_tf.tasks.classification import Classification
from deep_gcns_tf.tasks.format_2_loss import Format2Loss


def _list_terms(loss: BoundComponent) -> list[BoundComponent]:
    if not loss.is_subclass(losses.Sum):
        return [loss]
    return [term for child in loss.get_argument("losses") or [] for term in _list_terms(child)]


def _is_keras_loss(loss: BoundComponent) -> bool:
    return loss.is_subclass(keras.losses.Loss) or loss.target.__module__.startswith("keras.")


def _is_loss_unchanged(task: BoundComponent, loss: BoundComponent) -> bool:
    terms = _list_terms(loss)
    if any(map(_is_keras_loss, terms)):
        return False
    if not task.get_argument("label_smoothing") and task.get_argument("class_weights") is None:
        return True
    pointwise = losses.CrossEntropy, losses.Focal, Format2Loss  # They accept both settings.
    return any(term.is_subclass(base) for term in terms for base in pointwise)


def migrate_task(task: BoundComponent, schema: Schema) -> Iterator[tuple[BoundComponent, str, Any]]:
    """Yields the bindings that keep the loss, the main metric and the classes of the mean IoU."""
    loss = task.get_argument("loss")
    if isinstance(loss, BoundComponent) and not _is_loss_unchanged(task, loss):
        wrapper = BoundComponent("deep_gcns_tf.Format2Loss")
        yield task, "loss", wrapper
        yield wrapper, "loss", loss
    if task.is_subclass(BinaryClassification) and not task.get_argument("scored_by"):
        yield task, "scored_by", "roc_auc"
    if task.is_subclass(Classification) and (names := task.get_argument("left_out")):
        has_iou = not schema.labels_whole_examples or task.get_argument("scored_by") == "iou"
        effective = [name for name in names if has_iou and name in schema.class_names]
        if effective != names:
            yield task, "left_out", effective
