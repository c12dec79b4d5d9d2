"""The kernel's self-test, with substitutes for the kernel."""

import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf.neighbors import self_test, self_test_process, top_k
from deep_gcns_tf.neighbors.gpu_backend import Kernel
from deep_gcns_tf.utils import hardware, tensor_cores

# The real comparison on small cases, with a substitute for each search.
CHILD_SOURCE = """
import os, sys, time
from pathlib import Path
from deep_gcns_tf.neighbors import self_test_process as process, top_k

case = process.Case(process.make_integer_features(1, 41, 2, 2), 9)
process.make_accuracy_cases = lambda: {"many ties": case}
process.make_timed_cases = lambda: [case]
behavior, path = sys.argv[1], Path(sys.argv[2])
process.measure_product_error = lambda: float("nan") if behavior == "wrong products" else 0.0

def search_plain(*arguments):
    if behavior == "full GPU":
        raise MemoryError("out of memory")
    time.sleep(0 if behavior == "slow" else 0.1)
    return top_k.search_neighbors(*arguments)

def search_candidate(features, ranks, span):
    if behavior == "crash":
        os.abort()
    time.sleep({"slow": 0.1, "hang": 1000}.get(behavior, 0))
    if behavior == "wrong":  # Correct except for ties.
        return 40 - top_k.search_neighbors(features[:, ::-1], ranks, span)[:, ::-1]
    return top_k.search_neighbors(features, ranks, span)

process.compare_with_top_k(search_plain, search_candidate, "the code", path).write(path)
"""


@pytest.fixture
def run_self_test(monkeypatch, tmp_path):
    monkeypatch.setenv("DEEP_GCNS_CACHE", str(tmp_path))
    monkeypatch.setattr(hardware, "get_package_version", lambda package: "1.0")

    def run_self_test(behavior):
        monkeypatch.setattr(self_test, "COMMAND", [sys.executable, "-c", CHILD_SOURCE, behavior])
        self_test.get_result.cache_clear()
        return self_test.get_result()

    yield run_self_test
    self_test.get_result.cache_clear()


@pytest.mark.parametrize(
    ("behavior", "reason"),
    [
        ("wrong", "wrong neighbors for many ties"),
        ("wrong products", "tensor cores gave wrong matrix products"),
        ("slow", r"exact in its self-test, and 0\.\d times as fast"),
        ("crash", r"the kernel failed in its self-test \(Aborted"),
    ],
)
def test_get_result_caches_failure_of_incorrect_kernel(run_self_test, behavior, reason):
    result = run_self_test(behavior)
    assert result.kernel is None and re.search(reason, result.reason)
    assert run_self_test("good") == result


def test_get_result_kills_hanging_kernel(run_self_test, monkeypatch):
    communicate = subprocess.Popen.communicate

    def communicate_with_forced_timeout(process, input=None, timeout=None):
        path = process.args[-1]
        while timeout and not (path.exists() and b"kernel failed" in path.read_bytes()):
            with pytest.raises(subprocess.TimeoutExpired):
                communicate(process, timeout=0.1)
        return communicate(process, timeout=timeout and 0.1)

    monkeypatch.setattr(subprocess.Popen, "communicate", communicate_with_forced_timeout)
    assert run_self_test("hang") == self_test.SelfTestResult(
        "the kernel failed in its self-test (timeout after 900 s)"
    )


def test_get_result_caches_success_until_driver_changes(run_self_test, monkeypatch):
    assert "out of memory" in run_self_test("full GPU").reason  # Not the kernel's fault.
    assert run_self_test("good").kernel == Kernel("the code")
    assert run_self_test("crash").kernel == Kernel("the code")
    monkeypatch.setattr(hardware, "list_nvidia_gpus", lambda: [hardware.Gpu("V100", "999.1", "")])
    assert self_test.SelfTestResult.read(self_test._get_cache_path()) is None


def test_measure_product_error_detects_float16_operands(monkeypatch):
    assert self_test_process.measure_product_error() < self_test_process.MAX_PRODUCT_ERROR / 10
    split_values = tensor_cores._split_values

    def drop_low_values(values):
        high, low = split_values(values)
        return high, tf.zeros_like(low)

    monkeypatch.setattr(tensor_cores, "_split_values", drop_low_values)
    assert self_test_process.measure_product_error() > 10 * self_test_process.MAX_PRODUCT_ERROR


def test_make_accuracy_cases_detects_float16_features():
    features, span, max_mismatch = self_test_process.make_accuracy_cases()["real numbers"]
    expected, actual = (
        top_k.search_neighbors(tf.constant(values[:1], tf.float32), tf.range(span), span)
        for values in (features, features.astype(np.float16))
    )
    assert np.mean(actual != expected) > 10 * max_mismatch
