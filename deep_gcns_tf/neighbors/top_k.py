"""k-NN in TensorFlow, for GPUs, XLA and exported models.

Points y are ordered by their similarity to x, which is x . y - |y|^2 / 2. That differs from
-|x - y|^2 / 2 only by a constant for each x.
"""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Backend:
    """The steps of a search in plain TensorFlow, which is the reference for every subclass."""

    max_products: ClassVar[int] = 2**25  # In memory at once: 128 MB, which a sort multiplies.

    def scale_features(self, features: tf.Tensor) -> tf.Tensor:
        """Returns centered (B, N, C) features in the range that `compute_products` needs."""
        return features

    def compute_products(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Maps (B, M, C) and (B, N, C) features to their dot products, (B, M, N)."""
        return tf.matmul(x, y, transpose_b=True)

    def select_ranks(
        self,
        products: tf.Tensor,
        half_norms: tf.Tensor,
        queries: tf.Tensor,
        ranks: tf.Tensor,
        span: int,
    ) -> tf.Tensor:
        """Returns the columns at `ranks` of each row, by descending similarity: (B, M, k).

        Args:
            products: x . y, (B, M, N).
            half_norms: |y|^2 / 2, (B, N).
            queries: Each row's own column, (M,), which is its rank 0.
            ranks: (k,), ascending.
            span: Above every rank, and at most N.
        """
        # `products - half_norms` can be -0.0 or 0.0, which XLA's sort does not treat as a tie.
        similarity = -(half_norms[:, None] - products)
        # Huge features overflow to NaN, which each device would sort differently.
        similarity = tf.where(tf.math.is_nan(similarity), float("-inf"), similarity)
        is_query = queries[:, None] == tf.range(tf.shape(products)[2])
        nearest = tf.math.top_k(tf.where(is_query, float("inf"), similarity), span).indices
        return tf.gather(nearest, ranks, axis=2)


TOP_K = Backend()


def _get_length(features: tf.Tensor, axis: int) -> Any:
    """Returns a Python integer if the length is known while tracing, as a CUDA kernel needs."""
    return features.shape[axis] or tf.shape(features, tf.int64)[axis]


def search_neighbors(
    features: tf.Tensor,
    ranks: tf.Tensor,
    span: int,
    backend: Backend = TOP_K,
    is_chunked: bool = True,
) -> tf.Tensor:
    """Maps (B, N, C) features and k ranks below `span` to the (B, N, k) points of those ranks.

    Unless `is_chunked`, it has no loop, and all (B, N, N) products are in memory at once.
    """
    is_finite = tf.reduce_all(tf.math.is_finite(features), axis=-1, keepdims=True)
    features = tf.where(is_finite, features, 0.0)
    # |x|^2 - 2xy + |y|^2 cancels badly far from the origin.
    features = backend.scale_features(features - tf.reduce_mean(features, axis=1, keepdims=True))
    half_norms = 0.5 * tf.reduce_sum(tf.square(features), axis=-1)
    half_norms = tf.where(is_finite[..., 0], half_norms, tf.float32.max)  # (B, N)

    def search_chunk(queries: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        products = backend.compute_products(rows, features)
        return backend.select_ranks(products, half_norms, queries, ranks, span)

    batch_size, size = _get_length(features, 0), _get_length(features, 1)
    chunk_count = (batch_size * size * size - 1) // backend.max_products + 1
    if not is_chunked or (not tf.is_tensor(chunk_count) and chunk_count == 1):
        return search_chunk(tf.range(size, dtype=tf.int32), features)

    row_count = (size - 1) // chunk_count + 1
    queries = tf.minimum(tf.range(chunk_count * row_count), size - 1)  # The last chunk is padded.
    neighbors = tf.map_fn(
        lambda chunk: search_chunk(chunk, tf.gather(features, chunk, axis=1)),
        tf.reshape(tf.cast(queries, tf.int32), [chunk_count, row_count]),
        parallel_iterations=1,
    )  # (chunks, B, rows, k)
    neighbors = tf.reshape(tf.transpose(neighbors, [1, 0, 2, 3]), [batch_size, -1, ranks.shape[0]])
    return neighbors[:, :size]
