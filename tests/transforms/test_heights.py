import numpy as np

from deep_gcns_tf.transforms.heights import HeightFeature


def test_height_feature_is_relative_to_nearby_points():
    x = np.arange(100.0)
    z = 50 + np.where(x == 55, 7, 0) - np.where(x == 85, 2, 0)
    positions = np.column_stack([x, x * 0, z])
    below_highest = np.where((x >= 40) & (x < 70), 57, 50) - z
    np.testing.assert_array_equal(
        HeightFeature("below_highest", 5).compute_values(positions, 0.5), below_highest
    )
    above_lowest = z - np.where(x >= 70, 48, 50)
    np.testing.assert_array_equal(
        HeightFeature("above_lowest", 5).compute_values(positions, 0.5), above_lowest
    )
