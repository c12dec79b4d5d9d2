"""`tests/neighbors` runs the other wrappers, in the SIMD instructions."""

import numba
import numpy as np
import pytest

from deep_gcns_tf.compat import numba_internals


def test_jit_without_refcounts_disables_numba_runtime():
    assert numba_internals.jit_without_refcounts(lambda values: values[1])(np.arange(2)) == 1
    with pytest.raises(numba.errors.NumbaError, match="NRT"):
        numba_internals.jit_without_refcounts(lambda size: np.zeros(size))(2)


def test_jit_with_cache_compiles_without_cache_directory(monkeypatch):
    def double(value):
        return 2 * value

    assert numba_internals.jit_with_cache()(double).stats.cache_path
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert numba_internals.jit_with_cache()(double)(3) == 6


def test_compile_ptx_offline_compiles_device_function_for_target():
    pytest.importorskip("numba_cuda")
    from numba import cuda

    double = cuda.jit(device=True)(lambda value: 2 * value)

    def double_first_element(values):
        values[0] = double(values[0])

    signature = numba.void(numba.types.CPointer(numba.float32))
    assert ".target sm_75" in numba_internals.compile_ptx_offline(
        double_first_element, signature, (7, 5)
    )
