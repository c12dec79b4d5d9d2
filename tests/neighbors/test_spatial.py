"""The search in three dimensions, against SciPy."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from deep_gcns_tf.neighbors.spatial import argsort_morton, find_nearest_points

RNG = np.random.default_rng(0)
CLOUDS = {
    "a volume": RNG.uniform(-30, 30, (1003, 3)),
    "a lattice, with ties": np.indices((9, 9, 9)).reshape(3, -1).T,
    "a line": np.arange(100)[:, None] * [0, 0, 1],
    "far clusters": np.vstack([RNG.uniform(0, 9, (20, 3)) + 1e4 * i for i in range(5)]),
    "duplicates": np.repeat(RNG.uniform(0, 9, (4, 3)), [300, 1, 50, 2], axis=0),
    "dense beside sparse": np.vstack([RNG.normal(0, scale, (400, 3)) for scale in (1, 300)]),
    "one leaf": RNG.uniform(0, 9, (16, 3)),
    "fewer than k": RNG.uniform(0, 9, (5, 3)),
    "one point": np.ones((1, 3)),
}


@pytest.mark.parametrize("name", CLOUDS)
@pytest.mark.parametrize("k", [1, 16, 40])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_find_nearest_points_matches_kd_tree(name, k, is_sorted):
    points = CLOUDS[name].astype(np.float32)
    points = points[argsort_morton(points)] if is_sorted else points
    nearest = find_nearest_points(points, k)
    expected, _ = KDTree(points).query(points, np.minimum(np.arange(1, k + 1), len(points)))
    actual = np.linalg.norm(points[nearest] - points[:, None].astype(float), axis=-1)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert {len(set(row)) for row in nearest} == {min(k, len(points))}


@pytest.mark.parametrize("k", [7, 24, 100])
def test_find_nearest_points_orders_ties_by_index(k):
    points = RNG.integers(0, 12, (1500, 3))
    points = points[argsort_morton(points)]
    compute_squared_distances = np.square(points[:, None] - points).sum(axis=-1)
    expected = np.argsort(compute_squared_distances, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(find_nearest_points(points, k), expected)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
def test_find_nearest_points_rejects_positions_without_finite_distances(value):
    with pytest.raises(ValueError, match="positions must be within"):
        find_nearest_points(np.array([[0, 0, 0], [0, value, 0]]), 2)


def test_argsort_morton_orders_cells_contiguously():
    points = RNG.permutation(np.indices((8, 8, 8)).reshape(3, -1).T)
    ordered = points[argsort_morton(points)]
    assert (np.ptp(ordered.reshape(-1, 8, 3), axis=1) == 1).all()
    assert (np.ptp(ordered.reshape(-1, 64, 3), axis=1) == 3).all()
