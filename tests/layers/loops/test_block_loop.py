"""BlockLoop against the same layers with stored activations."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.layers.rows import MIN_CSR_COLUMNS
from deep_gcns_tf.runs import checkpoints
from tests.helpers import make_noise
from tests.layers.helpers import ADJACENCY, EDGES, NODE_COUNT
from tests.layers.loops.helpers import (
    NEIGHBORS,
    POINTS,
    WIDTH,
    assert_results_match,
    build_loop,
    differentiate,
    make_reversible,
    make_symbolic,
    run_unrolled,
)

NODES = tf.constant(make_noise(NODE_COUNT, WIDTH))
EDGE_FEATURES = tf.constant(make_noise(len(EDGES), 3))
GEN_CONV = functools.partial(layers.GENConv, mlp_layers=2)


@pytest.fixture(autouse=True)
def set_seed():
    keras.utils.set_random_seed(0)


def make_searches(depth):
    """Returns each block's search, or None for a block that reuses the previous graph."""
    return [
        None if index % 4 == 2 else layers.DilatedKNN(3, 1 + index % 2, epsilon=0.5)
        for index in range(depth)
    ]


def compare_with_unrolled(blocks, graph, inputs, indices=None, recompute=False, **options):
    loop = build_loop(blocks, inputs[0], graph, *inputs[1:], recompute=recompute)

    def run_loop(x, *args):
        return loop(x, graph, *args, block_indices=indices, training=True)[0]

    def run_reference(x, *args):
        outputs = run_unrolled(blocks, x, graph, *args)
        return [outputs[index] for index in indices or [-1]]

    tolerance = options.pop("tolerance", 1e-4)
    actual = differentiate(run_loop, loop, inputs, **{"jit_compile": False, **options})
    assert_results_match(actual, differentiate(run_reference, loop, inputs), tolerance)


@pytest.mark.gpu
def test_reversible_loop_matches_stored_activations_on_searched_graphs():
    blocks = [
        [*filter(None, [search]), make_reversible(dropout=0.25)] for search in make_searches(4)
    ]
    compare_with_unrolled(blocks, NEIGHBORS, [POINTS], jit_compile=True, tolerance=1e-3)


@pytest.mark.gpu
def test_reversible_loop_matches_stored_activations_on_given_graph():
    blocks = [[make_reversible(GEN_CONV, groups=4, dropout=0.25)] for _ in range(3)]
    compare_with_unrolled(blocks, ADJACENCY, [NODES, EDGE_FEATURES], tolerance=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("is_searched", [True, False], ids=["searched_graphs", "given_graph"])
def test_reversible_loop_matches_stored_activations_at_112_blocks(is_searched):
    """Bounds the rounding errors of inversion. Stacked weights make the depth cheap to trace."""
    connection = make_reversible(layers.EdgeConv if is_searched else GEN_CONV, dropout=0.25)
    loop = layers.StackedBlockLoop([connection], 112, make_searches(112) if is_searched else None)
    graph, inputs = (NEIGHBORS, [POINTS]) if is_searched else (ADJACENCY, [NODES, EDGE_FEATURES])
    loop(*map(make_symbolic, [inputs[0], graph, *inputs[1:]]))

    def compute_results(indices):
        def run_loop(x, *args):
            return loop(x, graph, *args, block_indices=indices, training=True)[0][-1:]

        return differentiate(run_loop, loop, inputs, jit_compile=False)

    # An inner block's output makes the loop store its activations.
    assert_results_match(compute_results([111]), compute_results([0, 111]), tolerance=1e-3)


def test_reversible_loop_repeats_random_draws_inside_convolutions():
    convolution = functools.partial(layers.GraphConv, dropout=0.5, batch_norm=True)
    blocks = [[make_reversible(convolution), make_reversible(layers.GIN)] for _ in range(3)]
    compare_with_unrolled(blocks, ADJACENCY, [NODES])


def test_reversible_loop_differentiates_inner_outputs():
    blocks = [[make_reversible(layers.GraphConv)] for _ in range(5)]
    compare_with_unrolled(blocks, ADJACENCY, [NODES], indices=[0, 2, 4])


def test_reversible_loop_differentiates_edge_weights():
    blocks = [[make_reversible(layers.GraphConv)] for _ in range(3)]
    loop, inputs = build_loop(blocks, NODES, ADJACENCY), [NODES, ADJACENCY.values]

    def run_loop(x, weights):
        return loop(x, ADJACENCY.with_values(weights), training=True)[0]

    def run_reference(x, weights):
        return run_unrolled(blocks, x, ADJACENCY.with_values(weights))[-1:]

    actual = differentiate(run_loop, loop, inputs, jit_compile=False)
    assert_results_match(actual, differentiate(run_reference, loop, inputs))


def test_traced_loop_differentiates_edge_features_for_outer_tape():
    convolution = functools.partial(layers.GENConv, aggregation="mean")
    blocks = [[make_reversible(convolution, norm=None)]]
    loop = build_loop(blocks, NODES, ADJACENCY, EDGE_FEATURES)

    @tf.function(autograph=False)
    def run_loop(edge_features):
        return loop(NODES, ADJACENCY, edge_features, training=True)[0]

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(EDGE_FEATURES)
        outputs = run_loop(EDGE_FEATURES), run_unrolled(blocks, NODES, ADJACENCY, EDGE_FEATURES)
    actual, expected = (tape.gradient(output, EDGE_FEATURES) for output in outputs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("connection", "recompute", "jit_compile"),
    [
        (layers.ResidualConnection, True, True),
        (layers.ResidualConnection, False, True),
        (layers.PreActivationConnection, False, False),
        (layers.DenseConnection, True, False),
    ],
)
def test_loop_matches_stored_activations(connection, recompute, jit_compile):
    blocks = [
        [layers.DilatedKNN(3, 1 + i, epsilon=0.5), connection(layers.EdgeConv(WIDTH), dropout=0.25)]
        for i in range(3)
    ]
    compare_with_unrolled(
        blocks, NEIGHBORS, [POINTS], [0, 1, 2], recompute, jit_compile=jit_compile
    )


def test_loop_with_stored_activations_differentiates_csr_product():
    blocks = [[layers.ResidualConnection(layers.GraphConv(MIN_CSR_COLUMNS))] for _ in range(2)]
    compare_with_unrolled(blocks, ADJACENCY, [tf.constant(make_noise(NODE_COUNT, MIN_CSR_COLUMNS))])


class ScaledSum(layers.Convolution):
    """Its `get_config` omits `_scale`."""

    def __init__(self, units, scale=1.0, **kwargs):
        super().__init__(units, **kwargs)
        self._scale = scale
        self.dense = keras.layers.Dense(units)

    def build(self, features_shape):
        self.dense.build(features_shape)

    def call(self, features, graph):
        ScaledSum.call_count += 1
        return self._scale * self.dense(layers.neighbor_mean(features, graph))

    call_count = 0


def test_loop_keeps_differences_between_blocks():
    blocks = [[layers.ResidualConnection(ScaledSum(WIDTH, x))] for x in (1.0, 1.0, 0.5, 0.5, 0.5)]
    blocks[4][0].trainable = False
    compare_with_unrolled(blocks, ADJACENCY, [NODES], [1, 3, 4], recompute=True)


@pytest.mark.parametrize("pattern", ["a a a", "aa bc"])
def test_loop_matches_stored_activations_with_tied_layers(pattern):
    has_state = pattern == "a a a"
    by_name = {
        name: layers.ResidualConnection(
            layers.GraphConv(WIDTH, batch_norm=has_state), dropout=0.5 * has_state
        )
        for name in "abc"
    }
    blocks = [[by_name[name] for name in names] for names in pattern.split()]
    compare_with_unrolled(blocks, ADJACENCY, [NODES], recompute=True)


def test_loop_traces_identical_blocks_once():
    blocks = [[make_reversible(ScaledSum)] for _ in range(4)]
    loop, ScaledSum.call_count = build_loop(blocks, NODES, ADJACENCY), 0
    differentiate(lambda x: loop(x, ADJACENCY, training=True)[0], loop, [NODES], jit_compile=False)
    assert ScaledSum.call_count == 4  # Two groups, forward and backward.


@pytest.mark.parametrize(("connection", "expected"), [("reversible", 0), ("recomputed", 1)])
def test_forward_loop_stores_only_expected_features(connection, expected):
    def make_connection():
        is_reversible = connection == "reversible"
        return make_reversible() if is_reversible else layers.ResidualConnection(layers.GIN(WIDTH))

    blocks = [[layers.DilatedKNN(3), make_connection()] for _ in range(5)]
    loop = build_loop(blocks, POINTS, NEIGHBORS, recompute=True)

    @tf.function(autograph=False)
    def compute_gradients(x):
        with tf.GradientTape() as tape:
            (output,), _ = loop(x, NEIGHBORS, training=True)
        return tape.gradient(output, loop.trainable_weights)

    operations = compute_gradients.get_concrete_function(POINTS).graph.get_operations()
    forward, _ = (op for op in operations if op.type.endswith("While"))
    assert [output.shape for output in forward.outputs if output.shape.rank == 4] == [
        *[(5, *POINTS.shape)] * expected,
        (5, *NEIGHBORS.shape),
    ]
    body = forward.graph._get_function(forward.get_attr("body").name).definition
    assert not any(node.op == "TensorListPushBack" for node in body.node_def)


class NoisyConv(layers.FeedForward):
    def call(self, features, graph):
        return super().call(features, graph) + tf.random.normal(features.shape)


class SeededConv(layers.FeedForward):
    def __init__(self, units, seed=None):
        super().__init__(units)
        self.seed = seed

    def call(self, features, graph):
        return super().call(features, graph) + keras.random.normal(features.shape, seed=self.seed)


class PenalizedConv(layers.FeedForward):
    def call(self, features, graph):
        self.add_loss(tf.reduce_sum(features))
        return super().call(features, graph)


@pytest.mark.parametrize(
    ("convolution", "message"),
    [
        (NoisyConv, "draws different numbers"),
        (SeededConv, "global seed"),
        (functools.partial(SeededConv, seed=keras.random.SeedGenerator()), "share a SeedGenerator"),
        (PenalizedConv, "add_loss"),
    ],
)
def test_loop_rejects_layers_that_it_would_miscompute(convolution, message):
    loop = build_loop([[make_reversible(convolution)] for _ in range(2)], POINTS, NEIGHBORS)
    with pytest.raises(InputError, match=message):
        tf.function(lambda: loop(POINTS, NEIGHBORS, training=True), autograph=False)()


def test_loop_with_stored_activations_sums_added_losses():
    blocks = [[layers.ResidualConnection(PenalizedConv(WIDTH, norm=None))] for _ in range(3)]
    loop = build_loop(blocks, POINTS, NEIGHBORS)
    inputs = [POINTS, *run_unrolled(blocks, POINTS, NEIGHBORS)[:-1]]

    @tf.function(autograph=False)
    def compute_losses():
        loop(POINTS, NEIGHBORS, training=True)
        return loop.losses

    np.testing.assert_allclose(compute_losses(), [np.sum(inputs)], rtol=1e-4)


def test_loop_cycles_through_given_graphs_with_their_offsets():
    graphs = tf.stack([NEIGHBORS, layers.DilatedKNN(3, 2)(POINTS)], axis=2)
    blocks = [[layers.ResidualConnection(layers.NeighborAttention(WIDTH))] for _ in range(3)]
    (actual,), _ = layers.BlockLoop(blocks)(POINTS, graphs, positions=POINTS[..., :3])
    expected, positions = POINTS, POINTS.numpy()[..., :3]
    for index, (connection,) in enumerate(blocks):
        graph = graphs[:, :, index % 2].numpy()
        offsets = positions[np.arange(2)[:, None, None], graph] - positions[:, :, None]
        expected = connection(expected, graph, offsets)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("indices", [[1, 0], [-1], [2]])
def test_loop_rejects_invalid_block_indices(indices):
    loop = build_loop([[make_reversible()] for _ in range(2)], POINTS, NEIGHBORS)
    with pytest.raises(ValueError, match="ascending block_indices from 0 to 1"):
        loop(POINTS, NEIGHBORS, block_indices=indices)


def test_loop_rejects_several_reversible_dropout_rates():
    with pytest.raises(ValueError, match=r"one rate; received \[0.0, 0.5\]"):
        layers.BlockLoop([[make_reversible(dropout=rate)] for rate in (0.0, 0.5)])


def test_named_weights_reject_looped_layers_with_one_name():
    inputs = keras.Input((24, WIDTH)), keras.Input((24, 3), dtype="int32")
    (output,), _ = layers.BlockLoop([[make_reversible(name="block")] for _ in range(2)])(*inputs)
    with pytest.raises(InputError, match="Two layers are named 'block'"):
        checkpoints.get_named_weights(keras.Model(inputs, output))
