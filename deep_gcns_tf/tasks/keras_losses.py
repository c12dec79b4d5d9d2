"""Calls Keras's built-in losses with the labels and predictions in the form that each expects."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.errors import InputError

# The losses that take a distribution over classes, even if there are only two.
_CATEGORICAL_NAMES = "categorical", "kl", "cosine"


def find_builtin_name(loss: Callable[..., Any]) -> str | None:
    """Returns the lowercase name of the Keras loss that `loss` is or extends, or None."""
    while isinstance(loss, functools.partial):
        loss = loss.func
    candidates = [loss] if inspect.isfunction(loss) else type(loss).__mro__
    for candidate in candidates:
        is_public = hasattr(keras.losses, candidate.__name__) and candidate.__name__ != "Loss"
        if is_public and candidate.__module__.startswith("keras."):
            return candidate.__name__.lower()
    return None


def is_sparse(loss: Callable[..., Any]) -> bool:
    """Returns whether `loss` is a Keras loss that takes class ids."""
    return (find_builtin_name(loss) or "").startswith("sparse")


def remove_reduction(loss: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a Keras loss without its reduction, which would count the unlabeled points."""
    if not isinstance(loss, keras.losses.Loss):
        return loss
    if loss.reduction == "sum":
        raise InputError(
            f"{type(loss).__name__} has reduction='sum', but a task averages its loss over the "
            "labels. Remove reduction. To scale a loss, use the weights of Sum."
        )
    return loss.call


def convert_arguments(
    loss: Callable[..., Any], targets: tf.Tensor, logits: tf.Tensor, has_binary_labels: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts (points, classes) `targets` and `logits` if `loss` is one of Keras's.

    A binary loss receives only the second class's column: its target, and its probability or
    log-odds. With `has_binary_labels`, every loss is binary unless it is categorical.
    """
    name = find_builtin_name(loss)
    if name is None:
        return targets, logits
    if has_binary_labels:
        is_binary = not any(word in name for word in _CATEGORICAL_NAMES)
    else:
        is_binary = name.startswith("binary") and logits.shape[-1] == 2

    if _takes_logits(loss):
        predictions = logits - logits[:, :1] if is_binary else logits
    else:
        is_labeled = tf.reduce_any(targets > 0, axis=-1, keepdims=True)
        predictions = tf.where(is_labeled, tf.nn.softmax(logits), 1e-12)  # Avoids division by zero.
    if is_binary:
        return targets[:, 1:], predictions[:, 1:]
    return tf.argmax(targets, axis=-1) if is_sparse(loss) else targets, predictions


def _takes_logits(loss: Callable[..., Any]) -> bool:
    if isinstance(loss, functools.partial):
        return bool(loss.keywords.get("from_logits", _takes_logits(loss.func)))
    # The sparse cross-entropy has no attribute for it.
    return isinstance(loss, keras.losses.Loss) and bool(loss.get_config().get("from_logits"))
