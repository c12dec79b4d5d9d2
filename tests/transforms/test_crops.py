import numpy as np
import pytest

from deep_gcns_tf.transforms.crops import crop_around_core, find_cores
from deep_gcns_tf.transforms.voxels import voxelize
from tests.helpers import make_room
from tests.transforms.helpers import LAYOUTS, crop_cloud, generate_positions, to_normalized_cloud


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("overlap", "min_weight"), [(2.5, 0.02), (1.4, 0)])
def test_find_cores_covers_each_voxel_with_few_crops(name, overlap, min_weight):
    voxels, _ = voxelize(to_normalized_cloud(generate_positions(name)), 1.0, name)
    cores, weights = find_cores(voxels, 200, overlap), np.zeros(len(voxels))
    assert sorted(np.concatenate(cores)) == list(range(len(voxels)))
    for core in cores:
        crop = crop_around_core(voxels, core, 200)
        assert len(set(crop.voxels)) == 200
        weights[crop.voxels] += crop.weights
    assert weights.min() > min_weight
    assert overlap <= len(cores) * 200 / len(voxels) < overlap + 2.5


def test_cropped_cloud_is_invariant_to_large_translations():
    rows = make_room(0)
    original, translated = (
        crop_cloud(rows),
        crop_cloud(rows + np.array([1e6, -1e6, 1e6, 0, 0, 0, 0])),
    )
    for index in range(len(original.cores)):
        np.testing.assert_equal(original.make_view(index), translated.make_view(index))


@pytest.mark.parametrize("size", [1, 40, 3000])
def test_cropped_cloud_returns_each_points_local_prediction(size):
    rows, color = make_room(0, size), np.array([200, 9, 9])
    is_red = rows[:, 0] < 1
    rows[:, 0] += 0.4 * ~is_red
    rows[:, 3:6] = np.where(is_red[:, None], color, color[::-1])

    def predict_by_color(inputs):
        return np.eye(13)[inputs["features"][..., :3].argmax(axis=-1)]

    chunks = list(crop_cloud(rows).predict_chunks(predict_by_color, votes=2))
    indices, probabilities = map(np.concatenate, zip(*chunks, strict=True))
    assert sorted(indices) == list(range(size))
    np.testing.assert_allclose(
        probabilities, np.eye(13)[np.where(is_red[indices], 0, 2)], atol=1e-6
    )


def test_cropped_cloud_blends_predictions_across_crop_boundaries():
    rng = np.random.default_rng(0)
    x, y = np.indices((100, 100)).reshape(2, -1) * 0.125
    rows = np.column_stack([x, y, 0 * x, rng.integers(256, size=(len(x), 4))])

    def predict_random_probabilities(inputs):
        return np.eye(13)[rng.integers(2, size=len(inputs["features"]))][:, None].repeat(1024, 1)

    ((indices, probabilities),) = crop_cloud(rows, num_points=1024).predict_chunks(
        predict_random_probabilities, votes=1
    )
    image = probabilities[np.argsort(indices), 0].reshape(100, 100)
    assert np.ptp(image) > 0.9
    assert max(abs(np.diff(image, axis=axis)).max() for axis in (0, 1)) < 0.25
