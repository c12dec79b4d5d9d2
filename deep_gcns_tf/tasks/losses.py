"""Losses for `Classification`.

A loss is called with targets and logits, both (points, classes). A row of the targets is one-hot,
or smoothed, or all zeros for a point without a label. It returns a value for each point, which the
task weights and averages over the labeled points, or a scalar.

Keras's losses work too: each receives the labels and the predictions in the form that it expects.

The losses here also work in `model.compile`, on logits (..., classes) and integer labels (...).
"""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

import keras
import pydantic
import tensorflow as tf

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.layers.base import serializable
from deep_gcns_tf.tasks import keras_losses
from deep_gcns_tf.utils.settings import Count, NonNegative, NotEmpty, Settings

__all__ = ["CrossEntropy", "Focal", "Lovasz", "Sum"]


def _reject_class(loss: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(loss, type):
        raise ValueError("a loss must be an instance, not a class, so add () after its name")
    return loss


LossFunction = Annotated[Callable[..., Any], pydantic.AfterValidator(_reject_class)]


def apply_loss(
    loss: Callable[..., Any], targets: tf.Tensor, logits: tf.Tensor, has_binary_labels: bool = False
) -> tf.Tensor:
    """Calls any loss that a task accepts. For `has_binary_labels`, see `convert_arguments`."""
    if isinstance(loss, Sum) and has_binary_labels:
        terms = [functools.partial(apply_loss, x, has_binary_labels=True) for x in loss.losses]
        loss = dataclasses.replace(loss, losses=terms)
    arguments = keras_losses.convert_arguments(loss, targets, logits, has_binary_labels)
    values = tf.convert_to_tensor(keras_losses.remove_reduction(loss)(*arguments))
    if values.shape.rank > 1:
        raise InputError(f"A loss must return shape (points,) or (), received {values.shape}.")
    return values


def ignores_smoothing(loss: Callable[..., Any]) -> bool:
    """Returns whether `loss` is known to use only the most likely class of each target."""
    if isinstance(loss, Sum):
        return all(ignores_smoothing(term) for weight, term in loss.list_terms() if weight)
    return isinstance(loss, Lovasz) or keras_losses.is_sparse(loss)


@dataclasses.dataclass(frozen=True)
class Loss(Settings, abc.ABC):
    """The base of these losses. It accepts the arguments of both a task and `model.fit`."""

    @abc.abstractmethod
    def compute_values(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Maps `targets` and `logits`, both (points, classes), to shape (points,) or ()."""

    def __call__(self, targets: Any, logits: Any) -> tf.Tensor:
        """Computes the loss on `logits` (..., classes), for each point or as a scalar.

        `targets` has the same shape, or contains class ids with -1 for none. For class ids, the
        values are scaled so that their mean is the mean over the labeled points.
        """
        targets, logits = tf.cast(targets, tf.float32), tf.cast(logits, tf.float32)
        class_count, rank = logits.shape[-1], logits.shape.rank
        if class_count == 1:
            raise InputError(
                f"{type(self).__name__} requires one logit for each class, received {logits.shape}."
            )
        scale = None
        if targets.shape.rank != rank or targets.shape[-1] == 1:
            class_ids = tf.reshape(tf.cast(targets, tf.int32), tf.shape(logits)[:-1])
            # As in TensorFlow's cross-entropy on a GPU, a class id that is too large gives NaN.
            scale = tf.where(tf.reduce_any(class_ids >= class_count), float("nan"), 1.0)
            targets = tf.one_hot(class_ids, class_count)
        values = self.compute_values(*(tf.reshape(x, [-1, class_count]) for x in (targets, logits)))
        if values.shape.rank == 0:
            return values if scale is None else scale * values
        values = tf.reshape(values, tf.shape(logits)[:-1])
        if scale is None:
            return values
        is_labeled = tf.reduce_sum(targets, axis=-1)
        return scale * values * tf.math.divide_no_nan(is_labeled, tf.reduce_mean(is_labeled))

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


@serializable
@dataclasses.dataclass(frozen=True)
class CrossEntropy(Loss):
    """-sum over classes of t log p

    >>> round(float(dg.losses.CrossEntropy()([[1.0, 0]], [[0.0, 0]])[0]), 3)
    0.693
    """

    def compute_values(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1)


@serializable
@dataclasses.dataclass(frozen=True)
class Focal(Loss):
    """-sum over classes of t (1 - p)^gamma log p, which favors hard points (Lin et al., 2017).

    >>> round(float(dg.losses.Focal(gamma=2.0)([[1.0, 0]], [[0.0, 0]])[0]), 3)
    0.173

    Args:
        gamma: The focusing exponent. 0 gives the cross-entropy.
    """

    gamma: NonNegative = 2.0

    def compute_values(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        log_p = tf.nn.log_softmax(logits)
        # Clips 1 - p, because the derivative of a power can be infinite at 0.
        complement = tf.maximum(-tf.math.expm1(log_p), 1e-12)
        return -tf.reduce_sum(targets * complement**self.gamma * log_p, axis=-1)


@serializable
@dataclasses.dataclass(frozen=True)
class Lovasz(Loss):
    """A smooth 1 - IoU, averaged over the classes in a micro-batch (Berman et al., 2018).

    Each class's errors |t - p| are sorted in descending order. Each is weighted by the increase
    in 1 - IoU when its point is added to the set of mispredicted points.

    >>> targets, logits = tf.eye(2), 50 * tf.constant([[1.0, 0], [1, 0]])
    >>> float(dg.losses.Lovasz()(targets, logits))  # The IoUs are 1/2 and 0.
    0.75

    Args:
        every: The stride at which points are subsampled, since sorting is slow.
    """

    every: Count = 1

    def compute_values(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        targets, logits = targets[:: self.every], logits[:: self.every]
        is_labeled = tf.cast(tf.reduce_any(targets > 0, axis=-1, keepdims=True), tf.float32)
        one_hot = is_labeled * tf.one_hot(tf.argmax(targets, axis=-1), targets.shape[-1])
        # A point without a label has no error, so it sorts last and adds nothing.
        errors = is_labeled * tf.abs(one_hot - tf.nn.softmax(logits))
        errors, order = tf.math.top_k(tf.transpose(errors), tf.shape(errors)[0])  # (classes, N)
        one_hot = tf.gather(tf.transpose(one_hot), order, batch_dims=1)

        sizes = tf.reduce_sum(one_hot, axis=1, keepdims=True)
        intersections = sizes - tf.cumsum(one_hot, axis=1)
        unions = sizes + tf.cumsum(1 - one_hot, axis=1)
        jaccard_losses = 1 - intersections / unions
        increments = jaccard_losses - tf.pad(jaccard_losses[:, :-1], [[0, 0], [1, 0]])
        class_losses = tf.reduce_sum(errors * increments, axis=1)
        is_present = tf.cast(sizes[:, 0] > 0, tf.float32)
        total = tf.reduce_sum(is_present * class_losses)
        return tf.math.divide_no_nan(total, tf.reduce_sum(is_present))


@serializable
@dataclasses.dataclass(frozen=True)
class Sum(Loss):
    """A weighted sum of losses.

    >>> loss = dg.losses.Sum([dg.losses.CrossEntropy(), dg.losses.Lovasz()], weights=[1.0, 0.5])

    Args:
        losses: Any losses that a task accepts.
        weights: The weight of each loss. None is 1 for all.
    """

    losses: Annotated[Sequence[LossFunction], NotEmpty]
    weights: Sequence[NonNegative] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is not None and len(self.weights) != len(self.losses):
            raise InputError(
                f"Sum.weights requires {len(self.losses)} values, received {self.weights}."
            )

    def list_terms(self) -> list[tuple[float, Callable[..., Any]]]:
        """Returns each weight with its loss."""
        return list(zip(self.weights or [1.0] * len(self.losses), self.losses, strict=True))

    def compute_values(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return sum(weight * apply_loss(loss, targets, logits) for weight, loss in self.list_terms())
