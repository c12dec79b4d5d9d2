"""Trains with a custom loss, optimizer and learning rate schedule.

python examples/own_loss.py
"""

import keras
import tensorflow as tf

import deep_gcns_tf as dg


class PolyLoss(keras.losses.Loss):
    """Cross-entropy + epsilon (1 - p), where p is the true class's probability."""

    def __init__(self, epsilon: float = 1.0, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon  # Under its argument's name, so that the run can store it.

    def call(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Returns each point's loss, from (points, classes) targets and logits."""
        p = tf.reduce_sum(targets * tf.nn.softmax(logits), axis=-1)
        return dg.losses.CrossEntropy()(targets, logits) + self.epsilon * (1 - p)


experiment = dg.Experiment(
    source=dg.Graphs(),
    backbone=dg.GCN(),
    task=dg.Classification(loss=dg.losses.Sum([PolyLoss(epsilon=2.0), dg.losses.Lovasz()])),
    recipe=dg.Recipe(
        epochs=60,
        groups=1,
        group_size=1,
        optimizer=keras.optimizers.SGD(momentum=0.9, nesterov=True),
        schedule=keras.optimizers.schedules.CosineDecay(0.05, decay_steps=60),
    ),
)
run = dg.train(experiment, data="synthetic", run_dir="runs/own_loss")
accuracy = run.evaluate()["overall_accuracy"]
