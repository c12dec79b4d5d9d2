import numpy as np
import pytest

from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.datasets.clouds.scene_settings import SceneSettings
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.registry import read_cloud
from deep_gcns_tf.transforms.isolation import find_isolated_points

REFERENCE_LENGTH = 9.6


def make_hillside(count=40_000):
    positions = np.random.default_rng(0).random((count, 3)) * (60, 60, 0.2)
    positions[:, 2] += 0.3 * positions[:, 0]
    return positions


@pytest.mark.parametrize(
    ("count", "low", "high"), [(1, -15, -15), (200, -15, -15), (400, -30, -10), (60, 25, 60)]
)
def test_find_isolated_points_has_no_fixed_count(count, low, high):
    positions = make_hillside()
    positions[:count, 2] += np.random.default_rng(1).uniform(low, high, count)
    is_outlier = find_isolated_points(positions, REFERENCE_LENGTH)
    assert is_outlier[:count].mean() >= 0.95
    assert not is_outlier[count:].any()


def test_find_isolated_points_retains_wire():
    wire = np.linspace((0, 30, 40), (60, 32, 40), 150)
    assert not find_isolated_points(np.vstack([make_hillside(), wire]), REFERENCE_LENGTH).any()


def test_find_isolated_points_retains_sparse_periphery_of_tripod_scan():
    rng = np.random.default_rng(0)
    xy = np.exp(rng.uniform(0, 4, 50_000) + 2j * np.pi * rng.random(50_000))
    assert not find_isolated_points(np.column_stack([xy.real, xy.imag, 0 * xy.real]), 1.6).any()


def test_find_isolated_points_retains_top_of_facade_beside_tripod():
    """Equal angular steps make the top of the wall 100 times sparser than its base."""
    azimuths, elevations = np.meshgrid(np.linspace(-0.1, 0.1, 100), np.linspace(-0.6, 1.47, 1000))
    y, z = 2 * np.tan(azimuths).ravel(), 2 * np.tan(elevations).ravel()
    assert not find_isolated_points(np.column_stack([0 * y, y, z]), 1.6).any()


def test_cloud_of_only_isolated_points_is_rejected():
    fields = dict(zip("xyz", np.linspace((0, 0, 1), (0, 0, 999), 500).T, strict=True))
    with pytest.raises(InputError, match=r"Every point of line .* is isolated"):
        SceneSettings(channels=[]).normalize_unlabeled_cloud(Cloud("line", fields))


def test_find_isolated_points_retains_real_scans(real_data):
    for path, length in [
        *((path, REFERENCE_LENGTH) for path in real_data("clouds").glob("**/ahn*.laz")),
        *((path, 0.88) for path in real_data("s3dis_area6").glob("**/*office_2?.npy")),
    ]:
        assert find_isolated_points(read_cloud(path).get_positions(), length).mean() < 0.001, path


def make_flagged_cloud():
    fields = dict(zip("xyz", make_hillside(1000).T, strict=True))
    fields |= {"classification": np.repeat([7, 18, 2, 2], [2, 3, 5, 990])}
    return Cloud("tile", fields | {"Withheld": np.arange(1000) // 5 == 1})


@pytest.mark.parametrize("settings_class", [SceneSettings, BlockSettings])
@pytest.mark.parametrize(("codes", "expected"), [([1, 2], []), ([7, 2], [0, 1])])
def test_flagged_noise_is_dropped_unless_its_code_is_a_class(settings_class, codes, expected):
    labels = {
        "class_names": ["a", "b"],
        "label_values": codes,
        "ignored_labels": [7, 18][len(expected) // 2 :],
    }
    settings = settings_class(channels=[], label_field="classification", scale=0.1, **labels)
    indices, _ = settings.normalize_unlabeled_cloud(make_flagged_cloud())
    assert indices.tolist() == [*expected, *range(10, 1000)]
    assert len(settings.normalize_cloud(make_flagged_cloud())[0].labels) == len(indices)


def test_train_on_noise_does_not_affect_prediction():
    labels = {"label_field": "classification", "class_names": ["a"], "label_values": [2]}
    settings = SceneSettings(
        channels=[], voxel_size=0.6, ignored_labels=[7, 18], train_on_noise=True, **labels
    )
    assert len(settings.normalize_cloud(make_flagged_cloud())[0].labels) == 1000
    assert len(settings.normalize_unlabeled_cloud(make_flagged_cloud())[0]) == 990


def test_fully_withheld_cloud_is_rejected():
    cloud = make_flagged_cloud()
    cloud.fields["Withheld"][:] = True
    with pytest.raises(InputError, match=r"Every point of tile .* is withheld"):
        SceneSettings(channels=[]).normalize_unlabeled_cloud(cloud)
