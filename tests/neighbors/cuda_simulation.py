"""Runs a CUDA kernel in Numba's simulator, which must be chosen before Numba is imported.

NUMBA_ENABLE_CUDASIM=1 python -m tests.neighbors.cuda_simulation
"""

import contextlib
import importlib
import itertools
import re
import sys
import threading
from unittest import mock

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from numba.cuda.simulator.kernel import BlockManager, BlockThread
from numba.cuda.simulator.kernelapi import FakeCUDAModule, FakeCUDAShared

from deep_gcns_tf.neighbors import gpu_backend, gpu_kernel, kernel_call, top_k
from deep_gcns_tf.utils import tensor_cores

KERNEL = gpu_backend.Kernel(".entry simulated")
BARRIER_TIMEOUT_SECONDS = 300
SPECIAL_VALUES = [np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-30, 0]
DISTRIBUTIONS = {
    "distinct": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(-2, 3, shape),
    "duplicates": lambda rng, shape: rng.choice(rng.normal(size=shape[-1] // 2 + 1), shape),
    "constant": lambda rng, shape: np.full(shape, 0.7),
    "last bits": lambda rng, shape: 0.5 + rng.integers(4000, size=shape) * 2.0**-24,
    "any scale": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape),
    "not finite": lambda rng, shape: rng.choice(SPECIAL_VALUES, shape),
}


def allocate_shared_array(memory, size, dtype):
    """Replaces the simulator's, which can give two threads two arrays. It starts as garbage."""
    garbage = np.full(size or memory._dynshared_size // (dtype.bitwidth // 8), 7777, dtype.name)
    return memory._allocations.setdefault(sys._getframe(1).f_lineno, garbage)


def shuffle_up(module, mask, value, delta, values={}):  # noqa: B006
    """Adds `shfl_up_sync` to the simulator, for calls that the whole block makes."""
    thread = module.threadIdx.x
    values[thread] = value
    module.syncthreads()
    result = values[thread - delta] if thread % gpu_kernel.WARP_SIZE >= delta else value
    module.syncthreads()
    return result


def run_block(manager, block_index, *arguments):
    """Replaces the simulator's scheduler, whose polling takes longer than the kernel."""
    indices = list(np.ndindex(*manager._block_dim))
    barrier, errors = threading.Barrier(len(indices), timeout=BARRIER_TIMEOUT_SECONDS), []

    def run_thread():
        try:
            manager._f(*arguments)
        except Exception as error:
            errors.append(error)
            barrier.abort()

    threads = [BlockThread(run_thread, manager, block_index, i, debug=False) for i in indices]
    for thread in threads:
        thread.syncthreads = barrier.wait
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


@tf.autograph.experimental.do_not_convert  # It would rewrite the kernel as well.
def launch_kernel(target, operands, output_specs, backend_config):
    """Does what XLA does with the call."""
    grid_x, grid_y, thread_count, shared_bytes = (
        int(re.search(rf"{name} = (\d+)", backend_config)[1])
        for name in ("grid_x", "grid_y", "block_x", "shared_mem_bytes")
    )
    output = np.full(output_specs[0].shape.num_elements(), -77, output_specs[0].dtype.name)
    arrays = [np.array(operand).ravel() for operand in operands]
    kernel = cuda.jit(gpu_kernel.select_ranks)
    kernel[(grid_x, grid_y), thread_count, 0, shared_bytes](*arrays, output)
    return (tf.constant(output.reshape(output_specs[0].shape)),)


@contextlib.contextmanager
def use_small_blocks(thread_count=4, max_bucket_size=256, max_key_count=1000):
    """Shrinks the kernel, since each of its threads is one of Python's here."""
    limits = {"MAX_BUCKET_SIZE": max_bucket_size, "MAX_KEY_COUNT": max_key_count}
    with mock.patch.multiple(gpu_backend, THREAD_COUNT=thread_count, **limits):
        importlib.reload(gpu_kernel)
        sizes = {"WARP_SIZE": 2, "WARP_COUNT": thread_count // 2, "THREADS_PER_RANK": 2}
        with mock.patch.multiple(gpu_kernel, **sizes):
            yield
    importlib.reload(gpu_kernel)


def assert_equals_stable_sort(distribution, shape, span, rank_count, seed):
    rng, (batch_size, row_count, size) = np.random.default_rng(seed), shape
    products = DISTRIBUTIONS[distribution](rng, shape).astype(np.float32)
    norms = [0, 1, np.finfo(np.float32).max, np.inf]
    half_norms = rng.choice(norms, (batch_size, size), p=[0.2, 0.76, 0.02, 0.02]).astype(np.float32)
    queries = rng.integers(size, size=row_count, dtype=np.int32)
    ranks = np.sort(rng.permutation(span)[:rank_count]).astype(np.int32)

    actual = KERNEL.select_ranks(tf.constant(products), half_norms, queries, ranks, span)

    with np.errstate(all="ignore"):
        similarity = products - half_norms[:, None]
    similarity[np.isnan(similarity)] = -np.inf
    similarity[:, np.arange(row_count), queries] = np.inf
    np.testing.assert_array_equal(actual, np.argsort(-similarity, kind="stable")[..., ranks])


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    shape=st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 200)),
    span_fraction=st.floats(0, 1),
    rank_count=st.integers(1, 5),
    block=st.tuples(st.sampled_from([4, 8]), st.sampled_from([3, 256]), st.sampled_from([20, 999])),
    seed=st.integers(0, 1000),
)
def check_ranks_match_stable_sort(distribution, shape, span_fraction, rank_count, block, seed):
    span = max(round(span_fraction * shape[2]), 1)
    with use_small_blocks(*block):
        assert_equals_stable_sort(distribution, shape, span, rank_count, seed)


def check_full_size_block():
    shape = 1, 1, 77 + gpu_kernel.TILE_SIZE
    assert_equals_stable_sort("distinct", shape, span=432, rank_count=16, seed=0)


def check_linear_work():
    """Twice as many identical points must take twice the work, and not four times."""

    def count_executed_lines(size):
        counter = itertools.count()

        def trace_line(frame, event, argument):
            if frame.f_code.co_filename == gpu_kernel.__file__:
                next(counter)
                return trace_line

        ranks = np.int32([0, 9, size - 1])
        threading.settrace(trace_line)
        neighbors = KERNEL.select_ranks(tf.ones((1, 1, size)), tf.ones((1, size)), [0], ranks, size)
        threading.settrace(None)
        np.testing.assert_array_equal(neighbors[0, 0], ranks)
        return next(counter)

    with use_small_blocks(max_bucket_size=16):
        assert count_executed_lines(400) < 2.1 * count_executed_lines(200)


def check_search_in_uneven_chunks():
    features = np.random.default_rng(0).integers(-2, 3, size=(2, 11, 2))
    features = np.concatenate([features, np.zeros((2, 1, 2)), -features], 1, dtype=np.float32)
    features[0, 11] = np.nan  # The mean stays 0, so no distance is rounded.
    distances = np.square(features[:, :, None] - features[:, None]).sum(axis=-1)
    distances[0, 11] = np.square(features[0]).sum(axis=-1)
    distances[:, np.arange(23), np.arange(23)] = -1
    ranks = np.int32([0, 1, 7, 11])
    compute_products = tf.function(tensor_cores.compute_products, jit_compile=True)
    with (
        use_small_blocks(),
        mock.patch.object(gpu_backend.Kernel, "max_products", 2 * 23 * 9),
        mock.patch.object(tensor_cores, "compute_products", compute_products),
    ):
        actual = top_k.search_neighbors(tf.constant(features), tf.constant(ranks), 12, KERNEL)
    np.testing.assert_array_equal(actual, np.argsort(distances, kind="stable")[..., ranks])


if __name__ == "__main__":
    with (
        mock.patch.object(BlockManager, "run", run_block),
        mock.patch.object(kernel_call, "call_xla_custom_target", launch_kernel),
        mock.patch.object(FakeCUDAShared, "array", allocate_shared_array),
        mock.patch.object(FakeCUDAModule, "shfl_up_sync", shuffle_up, create=True),
    ):
        check_ranks_match_stable_sort()
        check_full_size_block()
        check_linear_work()
        check_search_in_uneven_chunks()
