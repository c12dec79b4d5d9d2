"""Tests the CUDA kernel and tensor cores' products, as the child process of `self_test.py`.

python -m deep_gcns_tf.neighbors.self_test_process RESULT.json
"""

import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from deep_gcns_tf.neighbors import top_k
from deep_gcns_tf.neighbors.gpu_backend import Kernel
from deep_gcns_tf.neighbors.self_test import SelfTestResult
from deep_gcns_tf.utils import hardware, tensor_cores

MAX_PRODUCT_ERROR = 2e-5  # Relative. Operands at float16's accuracy give 3e-4.

Search = Callable[[tf.Tensor, tf.Tensor, int], tf.Tensor]


class Case(NamedTuple):
    features: np.ndarray
    span: int
    max_mismatch: float = 0.0  # The fraction of neighbors that rounding may swap.


def make_integer_features(batch_size: int, size: int, channel_count: int, limit: int) -> np.ndarray:
    """Returns integers up to `limit` with a mean of zero, whose distances no device rounds."""
    shape = batch_size, size // 2, channel_count
    half = np.random.default_rng(0).integers(-limit, limit + 1, shape)
    center = np.zeros((batch_size, size % 2, channel_count))
    return np.concatenate([half, center, -half], axis=1, dtype=np.float32)


def _make_normal_features() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(2, 4096, 64)).astype(np.float32)


def make_accuracy_cases() -> dict[str, Case]:
    with_nan = make_integer_features(2, 331, 5, 9)
    with_nan[:, [7, 7 + 166], 0] = np.nan  # A point and its mirror image.
    long_row_size = math.isqrt(Kernel.max_products) + 2  # Odd, so the last chunk is padded.
    return {
        "the paper's widest search": Case(make_integer_features(2, 4096, 64, 60), 432),
        "many ties": Case(make_integer_features(3, 1001, 3, 2), 77),
        "repeated points": Case(make_integer_features(1, 2001, 1, 1), 900),
        "points that contain NaN": Case(with_nan, 331),
        "long rows, in chunks": Case(make_integer_features(1, long_row_size, 8, 30), 150),
        # Products at float16's accuracy would swap a quarter of these.
        "real numbers": Case(_make_normal_features(), 432, max_mismatch=0.01),
    }


def make_timed_cases() -> list[Case]:
    """Returns the sizes of the first, a middle and the last layer of ResGCN-28."""
    return [Case(_make_normal_features(), span) for span in (16, 224, 432)]


def _find_all_ranks(search: Search, case: Case) -> np.ndarray:
    return search(tf.constant(case.features), tf.range(case.span), case.span).numpy()


def _measure_seconds(search: Search, case: Case) -> float:
    features, ranks = tf.constant(case.features), tf.range(0, case.span, max(case.span // 16, 1))
    times = []
    for _ in range(8):
        start = time.perf_counter()
        search(features, ranks, case.span).numpy()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])  # The first call compiles.


def measure_product_error() -> float:
    """Returns the largest relative error of tensor cores' two matrix products, against float64."""
    x, y = _make_normal_features()
    expected, errors = x.T @ y.astype(np.float64), []
    for multiply, operands in (
        (tensor_cores.multiply_rows, (x.T, y.T)),
        (tensor_cores.multiply_columns, (x, y)),
    ):
        actual = tf.function(multiply, jit_compile=True, autograph=False)(*operands).numpy()
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    return float(np.max(errors))


def compare_with_top_k(plain: Search, candidate: Search, ptx: str, path: Path) -> SelfTestResult:
    """Compares the accuracy and the speed of two searches on the current device."""
    SelfTestResult("plain top_k failed in the kernel's self-test", is_final=False).write(path)
    cases, timed_cases = make_accuracy_cases(), make_timed_cases()
    expected = {name: _find_all_ranks(plain, case) for name, case in cases.items()}
    plain_seconds = sum(_measure_seconds(plain, case) for case in timed_cases)

    SelfTestResult("the kernel failed in its self-test").write(path)
    for name, case in cases.items():
        if np.mean(_find_all_ranks(candidate, case) != expected[name]) > case.max_mismatch:
            return SelfTestResult(f"the kernel gave wrong neighbors for {name}")
    if not (error := measure_product_error()) <= MAX_PRODUCT_ERROR:  # NaN fails too.
        detail = f"relative error {error:.0e}, tolerance {MAX_PRODUCT_ERROR:.0e}"
        return SelfTestResult(f"tensor cores gave wrong matrix products ({detail})")
    speedup = plain_seconds / sum(_measure_seconds(candidate, case) for case in timed_cases)
    reason = f"the kernel was exact in its self-test, and {speedup:.1f} times as fast as top_k"
    return SelfTestResult(reason, ptx if speedup > 1 else None)


def main(path: Path) -> None:
    from deep_gcns_tf.neighbors import gpu_kernel

    hardware.prepare_cuda()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    ptx = gpu_kernel.compile_ptx()
    plain = tf.function(top_k.search_neighbors, jit_compile=True, autograph=False)

    def search_with_kernel(features: tf.Tensor, ranks: tf.Tensor, span: int) -> tf.Tensor:
        return plain(features, ranks, span, Kernel(ptx))

    result = SelfTestResult("the kernel's self-test found no GPU", is_final=False)
    get_details = tf.config.experimental.get_device_details
    gpus = tf.config.list_physical_devices("GPU")
    index_by_model = {get_details(gpu).get("device_name"): i for i, gpu in enumerate(gpus)}
    for index in index_by_model.values():
        with tf.device(f"GPU:{index}"):
            result = compare_with_top_k(plain, search_with_kernel, ptx, path)
        if not result.kernel:
            break
    result.write(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
