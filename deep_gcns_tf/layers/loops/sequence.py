"""The forward and backward loops over consecutive identical blocks."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from deep_gcns_tf.compat.keras_internals import is_stateless
from deep_gcns_tf.compat.tensorflow_internals import may_need_gradient
from deep_gcns_tf.layers import reversible
from deep_gcns_tf.layers.first_order import define_first_order_gradient
from deep_gcns_tf.layers.loops.checks import check_recomputable, check_separate_seeds, check_updates
from deep_gcns_tf.layers.loops.graphs import GraphSchedule
from deep_gcns_tf.layers.loops.scan import scan_rows
from deep_gcns_tf.layers.loops.state import BlockState, bind_values
from deep_gcns_tf.layers.offsets import list_edge_arguments


class Outputs(NamedTuple):
    """The results of the forward loop. An optional tensor is a list of at most one."""

    features: tf.Tensor  # The last block's.
    inputs: list[tf.Tensor]  # (blocks, ...): each sampled block's input. Empty if not stored.
    neighbors: list[tf.Tensor]  # (blocks, B, N, k) of each sampled block. Empty if not searched.
    last_neighbors: list[tf.Tensor]  # (B, N, k), likewise.
    updates: list[tf.Tensor]  # (blocks, ...): each non-trainable variable after a training pass.
    losses: list[tf.Tensor]  # The sum of what the layers pass to `add_loss`. Empty if none does.

    def get_last_graph(self, input_graph: Any) -> Any:
        """Returns the last block's searched neighbors, or `input_graph` if no block searches."""
        return self.last_neighbors[0] if self.last_neighbors else input_graph


@dataclasses.dataclass
class BlockSequence:
    """One call of identical blocks. The first block's layers run on each block's values in turn."""

    connections: Sequence[keras.Layer]  # The first block's.
    state: BlockState
    graphs: GraphSchedule
    edge_features: tf.Tensor | None
    positions: tf.Tensor | None
    masks: reversible.Groups | None  # The dropout masks of reversible connections.
    training: bool

    def __post_init__(self) -> None:
        self.count, variables = self.graphs.count, self.state.variables
        self.values = self.state.read_rows()
        self.weight_indices = [i for i, variable in enumerate(variables) if variable.trainable]
        self.update_indices = [
            i for i, variable in enumerate(variables) if self.training and not variable.trainable
        ]
        first, *_ = self.connections
        self.is_reversible = all(
            isinstance(layer, reversible.ReversibleConnection)
            and layer.group_count == first.group_count
            for layer in self.connections
        )

    def compute_outputs(
        self, features: tf.Tensor, indices: Sequence[int], recompute: bool
    ) -> tuple[Outputs, list[tuple[tf.Tensor, Any]]]:
        """Returns the loop's results, and the output and graph of the blocks at `indices`."""
        features, last = self._convert_inputs(features), self.count - 1
        inner = [index for index in indices if index < last]
        if self.training and (not inner if self.is_reversible else recompute):
            outputs, sampled = self._run_recomputed(features), list(range(self.count))
        else:
            sampled = sorted({*inner, *(index + 1 for index in inner)})
            outputs = self._scan_forward(features, self.values, sampled)
        for index, rows in zip(self.update_indices, outputs.updates, strict=True):
            self.state.write_rows(index, rows)

        graph = outputs.get_last_graph(self.graphs.given)
        by_index = {last: (outputs.features, graph)}
        if inner:
            inputs = dict(zip(sampled, tf.unstack(outputs.inputs[0]), strict=False))
            graphs = tf.unstack(outputs.neighbors[0]) if outputs.neighbors else [graph] * self.count
            graph_by_index = dict(zip(sampled, graphs, strict=False))
            by_index |= {i: (inputs[i + 1], graph_by_index[i]) for i in inner}
        return outputs, [by_index[index] for index in indices]

    def _run_recomputed(self, features: tf.Tensor) -> Outputs:
        """Runs the blocks, with a gradient that stores only their inputs, or none if reversible."""
        if self.is_reversible:
            check_separate_seeds([x for layer in self.connections for x in layer.convolutions])
        edge_values = self._list_edge_values()
        # The trainer's tape is in this trace. One outside it would not show what it watches.
        if is_stateless():
            edge_values = list(filter(may_need_gradient, edge_values))
        weights = [self.values[index] for index in self.weight_indices]
        results = []

        @define_first_order_gradient
        def run_blocks(features: tf.Tensor, *_: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
            # Otherwise a tape would make compiled functions return their intermediate values.
            features, *values = map(tf.stop_gradient, [features, *self.values])
            outputs = self._scan_forward(features, values, None)
            results.append(outputs)
            compute_gradients = functools.partial(self._scan_backward, outputs, edge_values)
            return [outputs.features, *outputs.inputs], compute_gradients

        last, *inputs = run_blocks(features, *weights, *edge_values)
        return results[0]._replace(features=last, inputs=inputs)

    def _convert_inputs(self, features: tf.Tensor) -> tf.Tensor:
        first = self.connections[0]
        return tf.cast(features, first.compute_dtype if first.autocast else tf.float32)

    def _list_edge_values(self) -> list[tf.Tensor]:
        """Returns the tensors that all blocks share, and that may depend on other weights."""
        graph = self.graphs.given
        values = [self.edge_features, graph.values if isinstance(graph, tf.SparseTensor) else None]
        return [tensor for tensor in values if tensor is not None and tensor.dtype.is_floating]

    def _split_carry(self, features: tf.Tensor) -> list[tf.Tensor]:
        """Returns the loop's carry. Reversible groups stay apart, which saves copying them."""
        if not self.is_reversible:
            return [features]
        return reversible.split_groups(features, self.connections[0].group_count)

    def _list_arguments(self, connection: keras.Layer, graph: Any) -> list[Any]:
        return [graph, *list_edge_arguments(connection, graph, self.edge_features, self.positions)]

    def _make_branch(self, connection: Any, graph: Any) -> reversible.Branch:
        arguments = self._list_arguments(connection, graph)
        return connection.make_branch(*arguments, masks=self.masks, training=self.training)

    def _apply_block(self, carry: list[tf.Tensor], graph: Any) -> list[tf.Tensor]:
        for connection in self.connections:
            if self.is_reversible:
                carry = reversible.apply_coupling(carry, self._make_branch(connection, graph))
            else:
                arguments = self._list_arguments(connection, graph)
                carry = [connection(carry[0], *arguments, training=self.training)]
        return carry

    def _scan_forward(
        self,
        features: tf.Tensor,
        values: Sequence[tf.Tensor],
        sample_indices: Sequence[int] | None,
    ) -> Outputs:
        """Runs the blocks. `sample_indices` is None if `_scan_backward` supplies the gradient."""
        variables, is_recomputed = self.state.variables, sample_indices is None
        mutable = [variables[index] for index in self.update_indices]
        stores_inputs = not (is_recomputed and self.is_reversible)
        has_losses = False

        def run_block(index: Any, carry: Any, rows: list[tf.Tensor]) -> tuple:
            nonlocal has_losses
            groups, neighbors, loss = carry
            inputs = tf.concat(groups, axis=-1)
            neighbors = self.graphs.update_neighbors(index, inputs, neighbors)
            trace = tf.compat.v1.get_default_graph()
            start = len(trace.get_operations())
            with bind_values(variables, rows) as scope:
                groups = self._apply_block(groups, self.graphs.select_graph(index, neighbors))
            if self.training:
                check_updates(scope, variables)
            if is_recomputed:
                check_recomputable(scope, trace.get_operations()[start:])
            updates = list(map(scope.get_current_value, mutable))
            loss += sum(tf.cast(term, tf.float32) for term in scope.losses)
            has_losses = bool(scope.losses)
            return (groups, neighbors, loss), ([inputs] * stores_inputs, neighbors), updates

        neighbors = self.graphs.make_initial_neighbors(features)
        (groups, last_neighbors, loss), (inputs, neighbors), updates = scan_rows(
            run_block,
            (self._split_carry(features), neighbors, tf.zeros(())),
            values,
            self.count,
            output_examples=[values[index][0] for index in self.update_indices],
            sample_example=([features] * stores_inputs, neighbors),
            sample_indices=sample_indices,
        )
        features, losses = tf.concat(groups, axis=-1), [loss] * has_losses
        return Outputs(features, inputs, neighbors, last_neighbors, updates, losses)

    def _scan_backward(
        self, outputs: Outputs, edge_values: list[tf.Tensor], *upstream: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns the gradients of the first input, the stacked weights and `edge_values`."""
        variables, value_count = self.state.variables, len(self.values)
        output_gradient, *input_gradients = map(tf.convert_to_tensor, upstream)

        def run_block(index: Any, carry: Any, rows: list[tf.Tensor]) -> tuple:
            groups, gradients, edge_gradients = carry
            values, stored = rows[:value_count], rows[value_count:]
            graph = self.graphs.select_graph(index, stored[: len(outputs.neighbors)])
            sources = [*(values[i] for i in self.weight_indices), *edge_values]
            with bind_values(variables, values):  # The updates of this second pass are discarded.
                if self.is_reversible:
                    groups, gradients, totals = self._invert_block(
                        groups, gradients, graph, sources
                    )
                else:
                    *_, inputs, head_gradient = stored
                    gradient, *totals = self._recompute_block(inputs, gradients[0], graph, sources)
                    gradients = [gradient + head_gradient]
            weight_count = len(self.weight_indices)
            edge_gradients = list(map(tf.add, edge_gradients, totals[weight_count:]))
            return (groups, gradients, edge_gradients), (), totals[:weight_count]

        groups = self._split_carry(outputs.features) if self.is_reversible else []
        (_, gradients, edge_gradients), _, weight_gradients = scan_rows(
            run_block,
            (groups, self._split_carry(output_gradient), list(map(tf.zeros_like, edge_values))),
            [*self.values, *outputs.neighbors, *outputs.inputs, *input_gradients],
            self.count,
            output_examples=[self.values[index][0] for index in self.weight_indices],
            reverse=True,
        )
        return [tf.concat(gradients, axis=-1), *weight_gradients, *edge_gradients]

    def _invert_block(
        self, groups: Any, gradients: Any, graph: Any, sources: list[tf.Tensor]
    ) -> tuple[Any, Any, list[tf.Tensor]]:
        by_branch = []
        for connection in reversed(self.connections):
            groups, gradients, source_gradients = reversible.backpropagate_coupling(
                groups, gradients, self._make_branch(connection, graph), sources
            )
            by_branch += source_gradients
        return groups, gradients, list(map(_sum_gradients, sources, zip(*by_branch, strict=True)))

    def _recompute_block(
        self, inputs: tf.Tensor, upstream: tf.Tensor, graph: Any, sources: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        if self.count == 1:  # Without a loop, compilers would reuse the first pass's activations.
            first_value = tf.reduce_sum(tf.reshape(upstream, [-1])[:1])
            inputs += tf.where(tf.math.is_nan(first_value), first_value, 0)
        sources = [inputs, *sources]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            (outputs,) = self._apply_block([inputs], graph)
        gradients = tape.gradient(outputs, sources, upstream)
        return [
            _sum_gradients(x, [gradient]) for x, gradient in zip(sources, gradients, strict=True)
        ]


def _sum_gradients(source: tf.Tensor, gradients: Sequence[Any]) -> tf.Tensor:
    terms = [tf.convert_to_tensor(gradient) for gradient in gradients if gradient is not None]
    return tf.add_n(terms) if terms else tf.zeros_like(source)
