"""The loss that runs of formats 1 and 2 resume with. Only their migration refers to it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.tasks.losses import Sum
from deep_gcns_tf.utils.settings import Settings


@dataclasses.dataclass(frozen=True)
class Format2Loss(Settings):
    """Gives a Keras loss every class's column, and accepts task settings that `loss` ignores."""

    loss: Callable[..., Any]

    def __call__(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        loss, zeros = self.loss, tf.zeros_like(logits[:, 0])
        if isinstance(loss, Sum):
            loss = dataclasses.replace(loss, losses=list(map(Format2Loss, loss.losses)))
        if isinstance(loss, keras.losses.Loss):
            is_builtin = type(loss).__module__.startswith("keras.")
            if is_builtin and not getattr(loss, "from_logits", False):
                is_labeled = tf.reduce_any(targets > 0, axis=-1, keepdims=True)
                logits = tf.where(is_labeled, tf.nn.softmax(logits), 1e-12)
            if is_builtin and isinstance(loss, keras.losses.SparseCategoricalCrossentropy):
                targets = tf.argmax(targets, axis=-1)
            loss = loss.call
        return zeros + loss(targets, logits)
