"""The search on a GPU: tensor cores compute the products, and `gpu_kernel.py` selects the ranks."""

import dataclasses

import tensorflow as tf

from deep_gcns_tf.neighbors.kernel_call import call_kernel
from deep_gcns_tf.neighbors.top_k import Backend
from deep_gcns_tf.utils import tensor_cores

THREAD_COUNT = 256  # For each row.
MAX_BUCKET_SIZE = 256  # The kernel compares every pair of columns in a bucket up to this size.
MAX_KEY_COUNT = 4608  # Keys that fit in a block's 48 KB of shared memory, beside the histograms.
KEY_BYTES = 8
MAX_BATCH_SIZE = 65_535  # CUDA's limit on the second axis of a grid.


@dataclasses.dataclass(frozen=True)
class Kernel(Backend):
    """A backend that needs XLA, and inputs whose shape is known while tracing."""

    ptx: str = dataclasses.field(repr=False)
    max_products = 2**27  # 512 MB.

    def scale_features(self, features: tf.Tensor) -> tf.Tensor:
        # One power of two for each cloud changes no rank.
        return features * tensor_cores.compute_scales(features, axis=[1, 2])

    def compute_products(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tensor_cores.compute_products(x, y)

    def select_ranks(
        self,
        products: tf.Tensor,
        half_norms: tf.Tensor,
        queries: tf.Tensor,
        ranks: tf.Tensor,
        span: int,
    ) -> tf.Tensor:
        (batch_size, row_count, size), k = products.shape, ranks.shape[0]
        capacity = min(span + MAX_BUCKET_SIZE, size, MAX_KEY_COUNT)
        # Only the speed depends on this scale, so it leaves out the points that are not finite.
        mean_norms = tf.reduce_mean(tf.where(half_norms < tf.float32.max, half_norms, 0.0), axis=1)
        sizes = tf.constant([size, span, k, capacity])
        return call_kernel(
            self.ptx,
            [sizes, products, half_norms, mean_norms, queries, ranks],
            tf.TensorSpec((batch_size, row_count, k), tf.int32),
            grid=(row_count, batch_size),
            thread_count=THREAD_COUNT,
            shared_bytes=KEY_BYTES * capacity,
        )
