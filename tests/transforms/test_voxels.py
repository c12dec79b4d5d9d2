import numpy as np
import pytest
from scipy import ndimage

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.transforms.coordinates import NormalizedCloud
from deep_gcns_tf.transforms.voxels import voxelize
from tests.helpers import make_room
from tests.transforms.helpers import LAYOUTS, crop_cloud, generate_positions, to_normalized_cloud


def test_sample_points_draws_one_point_per_voxel_and_covers_all_points():
    rng = np.random.default_rng(0)
    positions = rng.integers(6 * 256, size=(600, 3)) / 256
    cloud = NormalizedCloud.translate_to_origin(positions, np.arange(600.0)[:, None], np.zeros(600))
    voxels, _ = voxelize(cloud, 1.0, "a")
    seen, all_voxels = set(), np.arange(len(voxels))
    for _ in range(100):
        points = voxels.sample_points(all_voxels, np.array([2, 3]), rng)
        rows = points.channels[:, 0].astype(int)
        np.testing.assert_array_equal(points.positions, cloud.positions[rows] - [2, 3, 0])
        seen.update(rows)
    np.testing.assert_array_equal(
        cloud.positions[rows] // 1, np.unique(cloud.positions // 1, axis=0)
    )
    assert len(seen) == 600


@pytest.mark.parametrize("name", LAYOUTS)
def test_find_nearest_voxels_uses_horizontal_distance(name):
    voxels, _ = voxelize(to_normalized_cloud(generate_positions(name)), 1.0, name)
    columns = voxels.get_cells(slice(None))[:, :2]
    for center in columns[0], columns[len(columns) // 2], np.array([-40, 2]):
        distances = np.linalg.norm(columns - center, axis=1)
        actual = voxels.find_nearest_voxels(center, 200)
        np.testing.assert_array_equal(np.sort(distances[actual]), np.sort(distances)[:200])
        assert len(set(actual)) == 200


def test_build_interpolation_matrix_is_trilinear_over_occupied_voxels():
    rng = np.random.default_rng(0)
    cloud = to_normalized_cloud(rng.integers(5 * 256, size=(150, 3)) / 256)
    voxels, order = voxelize(cloud, 1.0, "a")
    values, cells = rng.random(len(voxels)), tuple(voxels.get_cells(slice(None)).T)
    grid, is_occupied = np.zeros((2, *voxels.shape))
    grid[cells], is_occupied[cells] = values, 1
    coordinates = (cloud.positions[order] + 1 / 512 - 0.5).T
    total, weight = (
        ndimage.map_coordinates(array, coordinates, order=1, mode="grid-constant")
        for array in (grid, is_occupied)
    )
    np.testing.assert_allclose(
        voxels.build_interpolation_matrix(np.arange(150)) @ values, total / weight, rtol=1e-5
    )


def test_voxelize_rejects_a_cloud_that_spans_too_many_voxels():
    with pytest.raises(InputError, match="Check its units"):
        crop_cloud(make_room(0) * [1e6, 1e6, 1, 1, 1, 1, 1])
