"""Runs one optimizer step. A group is a micro-batch.

1. `TrainStep` passes the weights and a shard of the step's groups to each replica.
2. `ForwardBackwardPass` runs the model forward and backward on each group.
3. The groups' results are averaged, and the optimizer applies them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from deep_gcns_tf import layers
from deep_gcns_tf.compat.async_executor import AsyncExecutor
from deep_gcns_tf.compat.grappler import limit_grappler
from deep_gcns_tf.compat.keras_internals import list_nested_layers
from deep_gcns_tf.compat.tensorflow_internals import NO_INLINE
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.inference.predictor import should_compile
from deep_gcns_tf.layers.loops.stacked import is_stacked
from deep_gcns_tf.network import Network
from deep_gcns_tf.tasks.task import Task
from deep_gcns_tf.training.input_pipeline import MicroBatch
from deep_gcns_tf.training.transfer import HOST, unpack_int32
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible
from deep_gcns_tf.utils.tracing import FixedShapeCall, TracedOnce


class StepMetrics(NamedTuple):
    loss: Any
    accuracy: Any
    gradient_norms: Any  # One for each layer of the backbone.


class MicroBatchResult(NamedTuple):
    gradients: list[tf.Tensor]
    statistics: list[tf.Tensor]  # The moving statistics, if this were the step's only group.
    metrics: StepMetrics


class TrainStep:
    """Averages gradients and moving statistics over a step's groups, wherever each group runs.

    The variables and the optimizer are on one device, and replicas receive their values. So
    the optimizer sees only the sum over replicas, an overflow in any of them skips the step, and
    XLA can compile it: it takes neither mirrored variables nor the exchange between replicas.
    """

    def __init__(
        self,
        network: Network,
        task: Task,
        optimizer: keras.Optimizer,
        num_groups: int,
        strategy: tf.distribute.Strategy,
        jit_compile: bool | None = None,
        sizes_vary: bool = False,
        side_by_side: bool = False,
    ) -> None:
        self.network, self.model, self.task = network, network.model, task
        self.optimizer = optimizer
        self.num_groups, self.strategy, self.side_by_side = num_groups, strategy, side_by_side
        self.forward_backward = ForwardBackwardPass(network, task)
        if jit_compile is None:
            jit_compile = should_compile(self.model)
        self.is_compiled = jit_compile
        self._group_function = tf.function(
            self._run_group,
            jit_compile=jit_compile,
            autograph=False,
            reduce_retracing=not jit_compile,
            experimental_attributes=NO_INLINE,  # Otherwise each group's copy is optimized.
        )
        # On a CPU, compiling the update pays only beside the short steps of given graphs.
        compiles_update = sizes_vary or (jit_compile and is_gpu_visible())
        self._update = tf.function(self._apply_update, jit_compile=compiles_update, autograph=False)
        step = tf.function(self._run_step, autograph=False, reduce_retracing=not jit_compile)
        self._step = TracedOnce(step) if sizes_vary else FixedShapeCall(step)
        self.executor = AsyncExecutor()

    def __call__(
        self, groups: Any, learning_rate: float, momentum: float, stop_flag: float = 0.0
    ) -> tuple[StepMetrics, float]:
        """Runs a step, and returns the groups' mean metrics and the workers' mean stop flag."""
        scalars = _pack_scalars(learning_rate, momentum, stop_flag)
        self.executor.wait()
        return read_result(self._call_step(groups, scalars))

    def enqueue(self, groups: Any, learning_rate: float, momentum: float) -> tf.Tensor:
        """Queues a step, and immediately returns a pending result for `read_result`."""
        scalars = _pack_scalars(learning_rate, momentum, stop_flag=0.0)
        with self.executor.enqueue_operations():
            return self._call_step(groups, scalars)

    @limit_grappler(0)  # The work is in `_group_function`, which its own call optimizes.
    def _call_step(self, groups: Any, scalars: tf.Tensor) -> tf.Tensor:
        return self._step(groups, scalars)

    def _run_step(self, groups: Any, scalars: tf.Tensor) -> tf.Tensor:
        learning_rate, momentum, stop_flag = tf.unstack(scalars, 3)
        weights = [tf.convert_to_tensor(weight) for weight in self.model.trainable_weights]
        statistics = list(map(tf.convert_to_tensor, self.forward_backward.statistics))
        loss_scale = self.optimizer.scale_loss(tf.constant(1.0))

        @limit_grappler(1)
        def run_replica(replica_groups: list[MicroBatch]) -> tf.Tensor:
            results: list[tf.Tensor] = []
            for group in replica_groups:
                # Run sequentially, only one group's activations are in memory.
                with tf.control_dependencies([] if self.side_by_side else results[-1:]):
                    result = self._group_function(
                        weights, statistics, group, momentum, loss_scale, stop_flag
                    )
                results.append(result)
            return tf.add_n(results) / self.num_groups

        replica_sums = self.strategy.run(run_replica, (groups,))
        with tf.device(self.model.weights[0].value.device):
            return self._update(self.strategy.reduce("SUM", replica_sums, axis=None), learning_rate)

    def _run_group(
        self,
        weights: list[tf.Tensor],
        statistics: list[tf.Tensor],
        group: MicroBatch,
        momentum: tf.Tensor,
        loss_scale: tf.Tensor,
        stop_flag: tf.Tensor,
    ) -> tf.Tensor:
        """Returns all that replicas exchange for one group, as one vector."""
        if self.is_compiled:
            group = unpack_int32(group)
        result = self.forward_backward(weights, statistics, group, momentum, loss_scale)
        return _flatten_tensors([*result.gradients, *result.statistics, stop_flag, *result.metrics])

    def _apply_update(self, mean: tf.Tensor, learning_rate: tf.Tensor) -> tf.Tensor:
        """Updates the variables from the mean vector, and returns its stop flag and metrics."""
        weights, statistics = self.model.trainable_weights, self.forward_backward.statistics
        *values, summary = _split_vector(mean, [*weights, *statistics])
        self.optimizer.learning_rate = learning_rate
        self.optimizer.apply(values[: len(weights)], weights)
        for variable, value in zip(statistics, values[len(weights) :], strict=True):
            variable.assign(value)
        return summary


class ForwardBackwardPass:
    """Reads and writes no variable, so it compiles with XLA and groups cannot affect each other."""

    def __init__(self, network: Network, task: Task) -> None:
        self.model, self.task, self.by_layer = network.model, task, network.group_weights_by_layer()
        self.training_model, self.auxiliary = network.training_model, network.features.auxiliary
        self.momenta = [
            layer.momentum
            for layer in list_nested_layers(self.model)
            if isinstance(layer, layers.BatchNorm) and layer.fixed_momentum is None
        ]
        weights, momenta = set(map(id, self.model.weights)), set(map(id, self.momenta))
        self.seed_states = [v for v in self.model.variables if id(v) not in weights]
        self.statistics = [v for v in self.model.non_trainable_weights if id(v) not in momenta]

    def __call__(
        self,
        weights: list[tf.Tensor],
        statistics: list[tf.Tensor],
        group: MicroBatch,
        momentum: tf.Tensor,
        loss_scale: tf.Tensor,
    ) -> MicroBatchResult:
        values = [
            *zip(self.model.trainable_weights, weights, strict=True),
            *zip(self.statistics, statistics, strict=True),
            *((variable, momentum) for variable in self.momenta),
        ]
        for i, state in enumerate(self.seed_states):  # Each random layer gets a separate stream.
            values.append((state, tf.cast(tf.stack([group.key, 1000 * i]), state.dtype)))
        with tf.GradientTape() as tape, keras.StatelessScope(values, collect_losses=True) as scope:
            tape.watch(weights)
            outputs, auxiliary = self.training_model(group.inputs, training=True)
            loss = self.task.compute_loss(group.labels, outputs) + sum(self.model.losses)
            for (_, stride, weight), logits in zip(self.auxiliary, auxiliary, strict=True):
                loss += weight * self.task.compute_loss(group.labels[:, ::stride], logits)
            scaled_loss = loss * loss_scale
        gradients = tape.gradient(scaled_loss, weights, unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]

        accuracy = self.task.accuracy(group.labels, outputs)
        metrics = StepMetrics(loss, accuracy, self._compute_layer_norms(gradients) / loss_scale)
        updated = [scope.get_current_value(variable) for variable in self.statistics]
        return MicroBatchResult(gradients, updated, metrics)

    def _compute_layer_norms(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        by_weight = dict(zip(map(id, self.model.trainable_weights), gradients, strict=True))

        def sum_squares(weight: keras.Variable) -> tf.Tensor:
            gradient = by_weight[id(weight)]
            if is_stacked(weight):  # One value for each of its layers.
                return tf.reduce_sum(tf.square(gradient), list(range(1, weight.ndim)))
            return 2 * tf.nn.l2_loss(gradient)

        sums = [sum(map(sum_squares, weights), tf.zeros(1)) for weights in self.by_layer]
        return tf.sqrt(tf.concat([tf.zeros(0), *sums], axis=0))


def build_train_step(
    config: Config,
    split: Split,
    strategy: tf.distribute.Strategy,
    network: Network | None = None,
    **options: Any,
) -> tuple[TrainStep, Callable[[int, int], float]]:
    """Builds an optimizer and a step for `split`. `options` are those of `TrainStep`.

    Args:
        network: By default a new one. It must have its initial weights, which optimizers may copy.

    Returns:
        The step, and the learning rate as a function of the step index and the total step count.
    """
    network, task = network or config.build(split.schema), config.experiment.task.for_data(split)
    network.check_block_size(split.schema.num_points)
    optimizer, schedule = config.make_optimizer(network.model)
    groups, options = config.experiment.recipe.groups, {"sizes_vary": split.sizes_vary, **options}
    return TrainStep(network, task, optimizer, groups, strategy, **options), schedule


def _pack_scalars(learning_rate: float, momentum: float, stop_flag: float) -> tf.Tensor:
    with tf.device(HOST):  # Creating it on a GPU would wait for the running step.
        return tf.constant([learning_rate, momentum, stop_flag], tf.float32)


def read_result(result: tf.Tensor) -> tuple[StepMetrics, float]:
    """Waits for a step, and returns its mean metrics and mean stop flag."""
    stop_flag, loss, accuracy, *norms = result.numpy().tolist()
    return StepMetrics(loss, accuracy, norms), stop_flag


def _flatten_tensors(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def _split_vector(vector: tf.Tensor, variables: Sequence[keras.Variable]) -> list[tf.Tensor]:
    """Returns a chunk in the shape of each variable, then the remainder."""
    sizes = [math.prod(variable.shape) for variable in variables]
    *chunks, rest = tf.split(vector, [*sizes, -1])
    return [*(tf.reshape(c, v.shape) for c, v in zip(chunks, variables, strict=True)), rest]
