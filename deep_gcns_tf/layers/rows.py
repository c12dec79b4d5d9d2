"""Operations on features, which have a row of channels for each point, node or edge."""

from typing import Any, Literal, TypeAlias

import tensorflow as tf

from deep_gcns_tf.layers.dense_products import multiply_dense
from deep_gcns_tf.layers.kernels import WithGradient, attach_gradient, fuse_with_gradient
from deep_gcns_tf.utils.export_mode import is_exporting
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible

Features: TypeAlias = tf.Tensor | tf.SparseTensor
Reduction: TypeAlias = Literal["sum", "max"]

MIN_CSR_COLUMNS = 32  # From this width on, TensorFlow's COO product is four times slower on a CPU.


def as_dense(features: Features) -> tf.Tensor:
    """Converts sparse features to a dense tensor, and returns dense features unchanged.

    >>> layers.as_dense(tf.sparse.eye(2)).numpy().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    if not isinstance(features, tf.SparseTensor):
        return features
    # Unlike `tf.sparse.to_dense`, this takes the entries in any order.
    dense = tf.scatter_nd(features.indices, features.values, features.dense_shape)
    return tf.ensure_shape(dense, features.shape)


def multiply_sparse_dense(sparse: tf.SparseTensor, dense: tf.Tensor) -> tf.Tensor:
    """Returns sparse @ dense in the dtype of `dense`."""
    dtype = tf.float32 if dense.dtype == tf.bfloat16 else dense.dtype  # No bfloat16 GPU kernel.
    sparse, values = tf.cast(sparse, dtype), tf.cast(dense, dtype)
    is_wide = dtype == tf.float32 and (dense.shape[-1] or 0) >= MIN_CSR_COLUMNS
    # A loaded SavedModel with CSR ops fails under a gradient tape.
    if is_wide and not (is_gpu_visible() or is_exporting()):
        return tf.cast(_multiply_as_csr(sparse, values), dense.dtype)
    return tf.cast(tf.sparse.sparse_dense_matmul(sparse, values), dense.dtype)


class _RowOrder:
    """The permutation that sorts entries by row index. Sorted entries are not copied.

    A `DataSource`'s edges are sorted by target already.
    """

    def __init__(self, rows: tf.Tensor) -> None:
        self.is_sorted = tf.reduce_all(rows[:-1] <= rows[1:])
        self.indices = tf.cond(
            self.is_sorted, lambda: tf.range(tf.size(rows)), lambda: tf.argsort(rows, stable=True)
        )

    def sort_entries(self, entries: tf.Tensor) -> tf.Tensor:
        return tf.cond(self.is_sorted, lambda: entries, lambda: tf.gather(entries, self.indices))

    def unsort_entries(self, entries: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            self.is_sorted,
            lambda: entries,
            lambda: tf.gather(entries, tf.math.invert_permutation(self.indices)),
        )


def _multiply_as_csr(sparse: tf.SparseTensor, dense: tf.Tensor) -> tf.Tensor:
    rows, columns = tf.unstack(sparse.indices, 2, axis=1)

    @attach_gradient
    def multiply_values(weights: tf.Tensor, dense: tf.Tensor) -> WithGradient:
        entries = sparse.indices, tf.stop_gradient(weights)
        indices, values = map(_RowOrder(rows).sort_entries, entries)
        ordered = tf.SparseTensor(indices, values, sparse.dense_shape)

        def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # It converts again, since a loop cannot store a CSR matrix for its backward pass.
            gradient = _run_csr_product(ordered, upstream, transpose=True)
            terms = tf.gather(upstream, rows) * tf.gather(dense, columns)  # Pruned if unused.
            return tf.reduce_sum(terms, axis=1), tf.ensure_shape(gradient, dense.shape)

        return _run_csr_product(ordered, dense, transpose=False), compute_gradient

    product = multiply_values(sparse.values, dense)
    return tf.ensure_shape(product, [sparse.shape[0], dense.shape[-1]])


def _run_csr_product(sparse: tf.SparseTensor, dense: tf.Tensor, transpose: bool) -> tf.Tensor:
    """Multiplies `sparse`, which is sorted by row, or its transpose by `dense`."""
    # A product without rows would kill the process with a division by zero.
    shape = tf.maximum(sparse.dense_shape, (0, 1) if transpose else (1, 0))
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=sparse.indices, values=sparse.values, dense_shape=shape
    )
    if transpose:  # With `transpose_a`, the threads would add their terms in a varying order.
        matrix = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
    return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=dense)[: sparse.dense_shape[int(transpose)]]


def project_rows(values: Features, kernel: tf.Tensor) -> tf.Tensor:
    """Computes values @ kernel as one matrix product, which is faster than a batch of them."""
    kernel = tf.cast(kernel, values.dtype)
    if isinstance(values, tf.SparseTensor):
        return multiply_sparse_dense(values, kernel)
    products = multiply_dense(tf.reshape(values, [-1, kernel.shape[0]]), kernel)
    products = tf.reshape(products, tf.concat([tf.shape(values)[:-1], [kernel.shape[1]]], 0))
    return tf.ensure_shape(products, [*values.shape[:-1], kernel.shape[1]])


def segment_reduce(
    reduction: Reduction, values: tf.Tensor, rows: tf.Tensor, row_count: Any
) -> tf.Tensor:
    """Reduces `values` into `row_count` rows, by `rows` in any order. An empty row is 0."""
    reduce = _reduce_unsorted_segments if is_gpu_visible() else _reduce_sorted_segments
    reduced = reduce(reduction, values, rows, row_count)
    return tf.ensure_shape(reduced, [tf.get_static_value(row_count), *values.shape[1:]])


def _reduce_unsorted_segments(
    reduction: Reduction, values: tf.Tensor, rows: tf.Tensor, row_count: Any
) -> tf.Tensor:
    """Reduces on a GPU, where each `tf.cond` and sorted reduction would block the host."""
    if reduction == "sum":
        return tf.math.unsorted_segment_sum(values, rows, row_count)
    row_sizes = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, row_count)
    is_empty = tf.reshape(row_sizes == 0, [-1] + [1] * (len(values.shape) - 1))
    maxima = tf.math.unsorted_segment_max(values, rows, row_count)
    return tf.where(is_empty, tf.zeros((), maxima.dtype), maxima)


def _reduce_sorted_segments(
    reduction: Reduction, values: tf.Tensor, rows: tf.Tensor, row_count: Any
) -> tf.Tensor:
    """Reduces on a CPU, where sorting first is three times as fast as unsorted reductions."""
    order = _RowOrder(rows)

    @attach_gradient
    def sort_rows(values: tf.Tensor) -> WithGradient:
        return order.sort_entries(values), lambda upstream: (order.unsort_entries(upstream),)

    reduce = tf.math.segment_sum if reduction == "sum" else tf.math.segment_max
    reduced = reduce(sort_rows(values), tf.gather(rows, order.indices))
    padding_count = tf.cast(row_count, tf.int32) - tf.shape(reduced)[0]
    return tf.pad(reduced, [[0, padding_count]] + [[0, 0]] * (reduced.shape.rank - 1))


def gather_rows(features: tf.Tensor, rows: Any) -> tf.Tensor:
    """Applies `tf.gather` to (N, C) features, with a dense gradient."""

    @attach_gradient
    def gather_with_gradient(features: tf.Tensor) -> WithGradient:
        def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor]:
            return (segment_reduce("sum", upstream, rows, tf.shape(features)[0]),)

        return tf.gather(features, rows), compute_gradient

    return gather_with_gradient(features)


def reduce_max_rows(values: tf.Tensor, signs: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the maximum over axis -2, or the minimum where `signs` (C,) is -1."""
    return tf.reduce_max(values, axis=-2) if signs is None else _reduce_signed_max(values, signs)


@fuse_with_gradient
def _reduce_signed_max(values: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    signs = tf.cast(tf.stop_gradient(signs), values.dtype)
    return signs * tf.reduce_max(signs * values, axis=-2)
