"""The statistics of over-smoothing and of the receptive field."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf.visualization.probe import compute_effective_rank, compute_receptive_field
from tests.helpers import make_noise


@pytest.mark.parametrize("directions", [1, 3, 8])
def test_compute_effective_rank_counts_equal_variance_directions(directions):
    axes = np.linalg.qr(make_noise(8, 8))[0][:directions]
    assert compute_effective_rank(np.concatenate([axes, -axes])) == pytest.approx(directions)


def test_compute_effective_rank_is_invariant_to_scale_and_offset():
    features = make_noise(200, 8)
    variances = np.linalg.eigvalsh(np.cov(features.T))
    expected = variances.sum() ** 2 / np.square(variances).sum()
    for factor, offset in (1, 0), (1e-20, 0), (1e20, 0), (28, 500 * make_noise(8)):
        assert compute_effective_rank(factor * features + offset) == pytest.approx(
            expected, rel=1e-4
        )


def test_compute_effective_rank_decreases_under_over_smoothing():
    path = np.eye(20, k=-1) + np.eye(20) + np.eye(20, k=1)
    averaging = path / path.sum(axis=1, keepdims=True)
    ranks = []
    for layers in 0, 3, 300, 3000:
        smooth = np.linalg.matrix_power(averaging, layers) @ make_noise(20, 8)
        ranks.append(compute_effective_rank((1 + layers) * smooth.astype(np.float32)))
    assert ranks[0] > 5 > ranks[1] > 1.5
    assert ranks[2:] == [pytest.approx(1, abs=0.01), 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, tf.bfloat16.as_numpy_dtype])
def test_compute_effective_rank_ignores_rounding_errors(dtype):
    constant = np.full((200, 8), 3, dtype)
    assert (
        compute_effective_rank(
            np.where(make_noise(200, 8) > 0, constant, constant + np.spacing(constant))
        )
        == 0
    )
    assert compute_effective_rank(np.zeros_like(constant)) == 0
    assert compute_effective_rank((3 + make_noise(200, 8)).astype(dtype)) > 7


def test_compute_receptive_field_excludes_self_loops():
    positions = np.array([[0, 0, 0], [3, 4, 0], [3, 4, 2]])
    assert compute_receptive_field(positions, np.array([[0, 1], [1, 2], [2, 1]])) == (5 + 2 + 2) / 3
