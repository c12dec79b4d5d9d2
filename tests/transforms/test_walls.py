import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from deep_gcns_tf.datasets.clouds.scene_settings import SceneSettings
from deep_gcns_tf.transforms.coordinates import NormalizedCloud


def make_box_room(size=(6, 4, 3), count=12_000):
    """Returns points on the faces of a box, and their normals."""
    rng = np.random.default_rng(0)
    positions, axes = rng.random((count, 3)), rng.integers(3, size=count)
    positions[np.arange(count), axes] = rng.integers(2, size=count)
    return positions * size, np.eye(3, dtype=np.float32)[axes]


@pytest.mark.parametrize("degrees", [0, 17.3, 45, 121, -88])
def test_arrange_cloud_aligns_walls_and_normals_with_axes(degrees):
    rotation = Rotation.from_euler("z", degrees, degrees=True)
    positions, normals = map(rotation.apply, make_box_room())
    cloud = NormalizedCloud.translate_to_origin(positions, normals, np.zeros(len(positions)))
    aligned = SceneSettings(channels=["normals"], align_walls=True).arrange_cloud(cloud)
    np.testing.assert_allclose(np.sort(aligned.extent), [3, 4, 6], atol=0.06)
    np.testing.assert_allclose(abs(aligned.channels).max(axis=1), 1, atol=1e-3)
    is_on_x_wall = abs(aligned.channels[:, 0]) > 0.9
    offsets = abs(aligned.positions[is_on_x_wall, 0] - aligned.extent[0] / 2)
    np.testing.assert_allclose(offsets, aligned.extent[0] / 2, atol=0.06)
