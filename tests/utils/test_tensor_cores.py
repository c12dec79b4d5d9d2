"""Products from float16 operands, against float64."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf.utils import tensor_cores

EPSILON = np.finfo(np.float32).eps

multiply_rows = tf.function(tensor_cores.multiply_rows, jit_compile=True, autograph=False)
multiply_columns = tf.function(tensor_cores.multiply_columns, jit_compile=True, autograph=False)


@tf.function(jit_compile=True, autograph=False)
def compute_scaled_products(features):
    features = features * tensor_cores.compute_scales(features, axis=[1, 2])
    return features, tensor_cores.compute_products(features, features)


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1.0, 65504.0, 1e30])
def test_compute_products_has_float32_accuracy_at_any_scale(scale):
    rng = np.random.default_rng(0)
    features = scale * rng.normal(size=(2, 50, 16)) * 10 ** rng.uniform(-3, 0, (2, 50, 1))
    scaled, products = compute_scaled_products(features.astype(np.float32))

    scaled = scaled.numpy().astype(np.float64)
    factors = scaled / features.astype(np.float32)
    assert (factors == 2 ** np.round(np.log2(factors[:, :1, :1]))).all()
    norms = np.linalg.norm(scaled, axis=-1, keepdims=True)
    errors = np.abs(products - scaled @ scaled.mT) / (norms * norms.mT)
    assert errors.max() < 4 * EPSILON


def test_compute_products_is_finite_for_zeros_and_the_largest_mantissa():
    features = np.float32([[[0.0], [0.0]], [[np.nextafter(np.float32(4), 0)], [-1.0]]])
    scaled, products = compute_scaled_products(features)
    np.testing.assert_allclose(products, scaled.numpy() @ scaled.numpy().mT, rtol=1e-6)


def make_vectors(count, length, seed):
    """Returns rows whose magnitudes span 24 powers of ten."""
    rng = np.random.default_rng(seed)
    return np.float32(rng.normal(size=(count, length)) * 10 ** rng.uniform(-12, 12, (count, 1)))


def compute_max_error(actual, x, y):
    x, y = x.astype(np.float64), y.astype(np.float64)
    norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))
    return np.max(np.abs(actual - x @ y.T) / norms)


@pytest.mark.gpu
def test_multiply_rows_has_float32_accuracy_for_each_row():
    x, y = make_vectors(30, 40, seed=0), make_vectors(20, 40, seed=1)
    assert compute_max_error(multiply_rows(x, y).numpy(), x, y) < 4 * EPSILON


@pytest.mark.gpu
@pytest.mark.parametrize("row_count", [40, 4099])  # The second is padded to three chunks.
def test_multiply_columns_has_float32_accuracy_for_each_column(row_count):
    x, y = make_vectors(30, row_count, seed=0), make_vectors(20, row_count, seed=1)
    assert compute_max_error(multiply_columns(x.T, y.T).numpy(), x, y) < 4 * EPSILON


@pytest.mark.gpu
def test_multiply_rows_confines_non_finite_values_to_their_row():
    x, y = make_vectors(30, 40, seed=0), make_vectors(20, 40, seed=1)
    x[0, 3], x[1, 5], x[2] = np.nan, np.inf, 0
    actual = multiply_rows(x, y).numpy()
    assert not np.isfinite(actual[:2]).any() and (actual[2] == 0).all()
    assert compute_max_error(actual[3:], x[3:], y) < 4 * EPSILON
