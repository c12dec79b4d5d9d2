"""The selection of tensor cores for a product, and its gradients."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf.layers import dense_products
from deep_gcns_tf.layers.rows import project_rows
from deep_gcns_tf.neighbors import search, self_test


@pytest.fixture
def verified_gpu(monkeypatch, gpu_code_path):
    """Mocks a GPU that passed the self-test, with TF32 off."""
    monkeypatch.setattr(self_test, "get_result", lambda: self_test.SelfTestResult("passed", "code"))
    monkeypatch.setattr(search, "_is_placed_on_cpu", lambda: False)
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: False)


def uses_tensor_cores(shape=(8, 4096, 1792), units=1024, dtype=tf.float32):
    specs = tf.TensorSpec(shape, dtype), tf.TensorSpec((shape[-1], units))
    graph = tf.function(project_rows, autograph=False).get_concrete_function(*specs).graph
    return "DT_HALF" in str(graph.as_graph_def())


def test_project_rows_uses_tensor_cores_only_for_large_static_float32(verified_gpu, monkeypatch):
    assert uses_tensor_cores()
    assert not uses_tensor_cores(shape=(8, 1792))
    assert not uses_tensor_cores(shape=(None, 4096, 1792))
    assert not uses_tensor_cores(units=128)
    assert not uses_tensor_cores(dtype=tf.bfloat16)
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: True)
    assert not uses_tensor_cores()


def test_project_rows_avoids_tensor_cores_without_self_test(verified_gpu, monkeypatch):
    monkeypatch.setattr(self_test, "get_result", lambda: self_test.SelfTestResult("failed"))
    assert not uses_tensor_cores()


@pytest.mark.parametrize(
    ("module", "predicate"),
    [(search, "_is_placed_on_cpu"), (search, "is_exporting"), (tf.config, "functions_run_eagerly")],
)
def test_project_rows_avoids_tensor_cores_without_gpu_compiler(
    verified_gpu, monkeypatch, module, predicate
):
    monkeypatch.setattr(module, predicate, lambda: True)
    assert not uses_tensor_cores()


@pytest.mark.gpu
def test_project_rows_on_tensor_cores_matches_float64_gradients(verified_gpu, monkeypatch):
    monkeypatch.setattr(dense_products, "MIN_MULTIPLICATION_COUNT", 1)
    assert uses_tensor_cores(shape=(2, 5, 256), units=260)
    rng = np.random.default_rng(0)
    x, weights, upstream = (
        rng.normal(size=shape).astype(np.float32)
        for shape in [(2, 5, 256), (256, 260), (2, 5, 260)]
    )
    features, kernel = tf.constant(x), tf.Variable(weights)
    with tf.GradientTape() as tape:
        tape.watch(features)
        products = project_rows(features, kernel)
    gradients = tape.gradient(products, [features, kernel], tf.constant(upstream))

    x, weights = x.astype(np.float64), weights.astype(np.float64)
    expected_arrays = x @ weights, upstream @ weights.T, np.einsum("bnc,bnu->cu", x, upstream)
    for actual, expected in zip([products, *gradients], expected_arrays, strict=True):
        assert np.linalg.norm(actual - expected) < 2e-6 * np.linalg.norm(expected)
