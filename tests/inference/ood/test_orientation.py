"""The geometric evidence of which way is up."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from deep_gcns_tf.inference.ood.cloud_detector import MIN_FURNITURE_FRACTION, MIN_GROUND_ASYMMETRY
from deep_gcns_tf.inference.ood.orientation import (
    compute_furniture_fractions,
    compute_ground_asymmetry,
)
from tests.helpers import make_room
from tests.inference.ood.helpers import make_furnished_room, make_terrain

REFERENCE_LENGTH = 9.6  # Of voxels of 0.6 m.


@pytest.mark.parametrize("gradient", [0, 0.6])
def test_ground_asymmetry_has_the_sign_of_the_up_axis(gradient):
    positions = make_terrain(0, gradient=gradient)[None] / REFERENCE_LENGTH
    asymmetry = compute_ground_asymmetry(positions)
    assert asymmetry > MIN_GROUND_ASYMMETRY
    assert compute_ground_asymmetry(positions * [1, 1, -1]) == pytest.approx(-asymmetry)


def test_ground_asymmetry_does_not_take_an_even_canopy_for_the_ground():
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 64, (8192, 2))
    distances, trees = KDTree(rng.uniform(0, 64, (160, 2))).query(xy)
    heights = rng.normal(25, 1, 160)[trees] - 0.4 * distances**2 - rng.exponential(3, len(xy))
    positions = np.column_stack([xy, heights])[None] / REFERENCE_LENGTH
    assert -MIN_GROUND_ASYMMETRY < compute_ground_asymmetry(positions) < 0


@pytest.mark.parametrize("has_ceiling", [True, False])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("sign", [1, -1])
def test_furniture_fractions_find_the_table_only_along_the_up_axis(axis, sign, has_ceiling):
    positions = np.roll(make_furnished_room(0, has_ceiling) * [1, 1, sign], axis - 2, axis=1)
    expected = np.zeros((3, 2))
    expected[axis, int(sign < 0)] = (2 * 1) / (4 * 3)
    actual = compute_furniture_fractions(positions, 2.8)
    np.testing.assert_allclose(actual, expected, rtol=0.2)  # Cells round the table up.


@pytest.mark.parametrize("count", [500, 1500])
def test_furniture_fractions_give_no_evidence_for_scattered_points(count):
    for seed in range(10):
        fractions = compute_furniture_fractions(make_room(seed, count)[:, :3], 2.5)
        assert fractions.max() < MIN_FURNITURE_FRACTION


@pytest.mark.parametrize("count", [1, 2, 100])
def test_orientation_statistics_are_zero_for_identical_points(count):
    positions = np.zeros((count, 3))
    assert compute_ground_asymmetry(positions[None]) == 0
    assert not compute_furniture_fractions(positions, 2.8).any()
