"""Both searches against a float64 sort. Ties are normal, so distances are compared."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from deep_gcns_tf.layers import DilatedKNN
from deep_gcns_tf.neighbors import cpu_kernel, simd, top_k
from deep_gcns_tf.neighbors.ranks import draw_stochastic_ranks
from tests.helpers import ROOT


def search_with_top_k(features, ranks):
    return top_k.search_neighbors(
        tf.constant(features), tf.constant(ranks), int(ranks[-1]) + 1
    ).numpy()


both_searches = pytest.mark.parametrize("search", [cpu_kernel.search_neighbors, search_with_top_k])

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "far from the origin": lambda rng, shape: rng.normal(size=shape) + 1e4,
    "repeated": lambda rng, shape: rng.normal(size=shape)[
        :, rng.integers(shape[1], size=shape[1]) // 9
    ],
    "constant": lambda rng, shape: np.full(shape, 3.7),
    "lattice": lambda rng, shape: rng.integers(3, size=shape),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=1),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
}


def compute_squared_distances(features):
    features = features.astype(np.float64)
    return np.square(features[:, :, None] - features[:, None]).sum(axis=-1)


@both_searches
@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    kind=st.sampled_from(list(KINDS)),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 400), st.integers(1, 20)),
    seed=st.integers(0, 1000),
)
def test_search_returns_points_at_ranks(search, kind, shape, seed):
    rng, size = np.random.default_rng(seed), shape[1]
    features = KINDS[kind](rng, shape).astype(np.float32)
    span = rng.integers(1, size + 1)
    ranks = np.sort(rng.choice(span, min(span, 16), replace=False))

    indices = search(features, ranks)

    distances = compute_squared_distances(features)
    expected = np.sort(distances, axis=-1)[..., ranks]
    actual = np.take_along_axis(distances, indices.astype(int), axis=-1)
    # Float32 rounding is relative to the centered norms of the two points.
    norms = features.astype(np.float64).var(axis=1).sum(-1)[:, None, None]
    query_norms = np.square(features - features.mean(1, np.float64, keepdims=True)).sum(
        -1, keepdims=True
    )
    assert np.all(abs(actual - expected) <= 4e-6 * (query_norms + expected) + 1e-9 * norms)
    assert np.all(np.diff(np.sort(indices, axis=-1), axis=-1) > 0)
    if ranks[0] == 0:
        assert np.all(indices[..., 0] == np.arange(size))


def test_cpu_kernel_is_exact_across_tasks_and_scales():
    features = np.random.default_rng(0).integers(-40, 41, (1, 1250, 3))
    features = np.concatenate([features, -features], axis=1).astype(np.float32)  # No rounding.
    ranks, distances = np.arange(0, 432, 27), compute_squared_distances(features)
    distances[0][np.diag_indices(2500)] = -1
    expected = np.argsort(distances, axis=-1, kind="stable")[..., ranks]
    for scale in 1.0, 2.0**100, 2.0**-100:
        np.testing.assert_array_equal(
            cpu_kernel.search_neighbors(features * scale, ranks), expected
        )


@pytest.mark.skipif(not simd.HAS_AVX512, reason="the other tests already take the narrower path")
def test_cpu_kernel_is_exact_with_avx2(tmp_path):
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    environment = os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)}
    test = f"{__file__}::test_cpu_kernel_is_exact_across_tasks_and_scales"
    subprocess.run([sys.executable, "-m", "pytest", test], env=environment, cwd=ROOT, check=True)


@both_searches
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_search_ranks_non_finite_points_last(search, bad):
    features = np.random.default_rng(1).normal(size=(1, 90, 4)).astype(np.float32)
    features[0, 80:, 1] = bad
    actual = search(features, np.arange(90))[0]
    expected = np.argsort(compute_squared_distances(features[:, :80])[0], axis=-1)
    np.testing.assert_array_equal(actual[:80, :10], expected[:, :10])
    assert np.all(actual[:80, 80:] >= 80)
    np.testing.assert_array_equal(np.sort(actual), np.tile(np.arange(90), (90, 1)))
    assert set(search(np.full((1, 70, 2), bad, np.float32), np.arange(70))[0, 5]) == set(range(70))


@pytest.mark.parametrize("ranks", [[0, 10], [-1, 2], [3, 1]])
def test_cpu_kernel_rejects_out_of_bounds_ranks(ranks):
    with pytest.raises(ValueError, match="ascending ranks"):
        cpu_kernel.search_neighbors(np.zeros((1, 10, 3), np.float32), np.array(ranks))


@pytest.mark.parametrize("xla", [False, True])
def test_top_k_search_is_independent_of_chunk_size(monkeypatch, xla):
    monkeypatch.setattr(top_k.Backend, "max_products", 2 * 101 * 17)
    features = np.random.default_rng(2).normal(size=(2, 101, 3)).astype(np.float32)
    actual = tf.function(top_k.search_neighbors, jit_compile=xla)(
        features, tf.constant([0, 3, 6]), 9
    )
    np.testing.assert_array_equal(
        actual, np.argsort(compute_squared_distances(features))[..., :9:3]
    )


def test_draw_stochastic_ranks_is_uniform_with_probability_epsilon():
    draw = tf.function(lambda seed: draw_stochastic_ranks(4, 5, 0.2, seed))
    draws = np.array([draw(tf.constant([i, 0])) for i in range(2000)])
    random = draws[(draws != [0, 5, 10, 15]).any(axis=1)]
    assert 0.17 < len(random) / len(draws) < 0.23
    assert np.all(np.diff(random) > 0)
    np.testing.assert_allclose(np.bincount(random.ravel()) / len(random), [0.2] * 20, atol=0.07)


def test_dilated_knn_draws_shared_ranks_only_in_training():
    features = np.random.default_rng(3).normal(size=(2, 60, 3)).astype(np.float32)
    order = np.argsort(compute_squared_distances(features))
    layer = DilatedKNN(4, 5, epsilon=1.0, seed=0)
    np.testing.assert_array_equal(layer(features), order[..., :20:5])
    first, second = (layer(features, training=True).numpy() for _ in range(2))
    assert not np.array_equal(first, second)
    ranks = np.take_along_axis(np.argsort(order), first, axis=-1)
    assert np.all(ranks == ranks[0, 0])


def test_dilated_knn_rejects_too_few_points():
    with pytest.raises(ValueError, match="need 20 points, received 19"):
        DilatedKNN(4, 5)(np.zeros((1, 19, 3)))


def test_select_ranks_treats_signed_zeros_as_tie():
    """XLA sorts -0.0 below 0.0, and a point at the mean has products of either sign."""
    select_ranks = tf.function(top_k.TOP_K.select_ranks, jit_compile=True, autograph=False)
    products, half_norms = tf.constant([[[1.0, -0.0, 0.0, 2.0]]]), tf.constant([[0.0, 0, 0, 2]])
    neighbors = select_ranks(products, half_norms, tf.constant([0]), tf.range(4), 4)
    np.testing.assert_array_equal(neighbors[0, 0], [0, 1, 2, 3])
