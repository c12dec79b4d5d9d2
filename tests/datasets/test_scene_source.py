import numpy as np
import pytest
from scipy.spatial import KDTree

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.clouds.scene_splits import MAX_WALL_THICKNESS
from deep_gcns_tf.errors import InputError
from tests.helpers import make_room
from tests.transforms.helpers import SMALL_SCENES, load_train_split, to_arrays


def test_batch_without_rng_labels_each_voxel_once():
    rows = make_room(0)
    split = load_train_split(rows)
    labels = split.batch(range(len(split))).labels
    cells = (rows[:, :3] - rows[:, :3].min(axis=0) + 1e-9) // 0.125
    assert np.sum(labels != -1) == len(np.unique(cells, axis=0))
    (scene,) = split.scenes(labels, 1)
    np.testing.assert_array_equal(scene.predictions, scene.labels)
    distances, nearest = KDTree(rows[:, :3] - rows[:, :3].min(axis=0)).query(scene.positions)
    assert distances.max() < 1e-3 and (rows[nearest, 6] == scene.labels).all()


def test_batch_depends_only_on_rng():
    split = load_train_split(
        make_room(0), adjoin=0.5, augmentation=dg.Augmentation(mirror=True, jitter=0.01)
    )
    first, repeated, reseeded = (split.batch([0, 0], np.random.default_rng(s)) for s in (1, 1, 2))
    np.testing.assert_equal(first, repeated)
    assert (first.labels != reseeded.labels).any() and (first.labels[0] != first.labels[1]).any()


def test_batch_with_adjoin_adds_adjacent_cloud_without_overlap():
    rng = np.random.default_rng(0)
    cells = np.indices((8, 8)).reshape(2, -1).T  # Red and green encode each point's cell.
    rows = np.column_stack(
        [cells * 0.125, np.zeros(64), 20 * cells, np.full(64, 200), np.zeros(64)]
    )
    for adjoin, region_count in (0.0, 1), (1.0, 3):
        batch = load_train_split(rows, adjoin=adjoin).batch([0] * 20, rng)
        sources = np.rint(batch.inputs["features"][..., :2] * 255 / 20)
        for translations in batch.inputs["positions_0"][..., :2] - sources:
            origins = np.unique(translations, axis=0)  # One for each copy of the cloud.
            contains_center = ((origins > -8) & (origins <= 0)).all(axis=1)
            assert contains_center.sum() == 1 and len(origins) <= region_count
            assert len(origins) > 1 or not adjoin
            gaps = abs(origins[~contains_center] - origins[contains_center]).max(axis=1) - 8
            assert ((gaps >= 0) & (gaps < MAX_WALL_THICKNESS)).all()


def test_load_scales_fields_by_the_training_clouds():
    rng = np.random.default_rng(0)
    rows, echo = make_room(0), rng.normal(5000, 100, 1500)
    data = {
        "a": to_arrays(rows) | {"echo": echo},
        "b": to_arrays(make_room(1)) | {"echo": echo + 200},
    }
    splits = dg.Scenes(**SMALL_SCENES, channels=["echo"]).load(
        dg.Selection("", "b").with_overrides(data)
    )
    train, test = (splits[name].batch([0, 1]).inputs["features"][..., 0] for name in splits)
    assert (train.mean(), train.std(), test.mean()) == pytest.approx((0, 1, 2), abs=0.2)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("NUM_POINTS=500", "level 3 has 8"),
        ("NUM_LEVELS=3", "raise NUM_LEVELS"),
        ("NUM_NEIGHBORS=[4, 4, 4, 4, 4]", "more values"),
        ("VOXEL_SIZE=0", "voxel_size is 0"),
        ("Experiment.source=@PointClouds()", "needs Scenes"),
        ("Experiment.backbone=@DeepGCN()", "Scenes is for Pyramid"),
    ],
)
def test_build_model_rejects_invalid_scene_settings(binding, message):
    with pytest.raises(InputError, match=message):
        dg.build_model("pyramid_small.gin", [binding])


def test_batch_in_training_pads_a_small_cloud():
    rng = np.random.default_rng(0)
    split = load_train_split(make_room(0, size=50))
    labels = split.batch([0, 1, 2], rng).labels
    assert len(split) == 3 and labels.shape == (3, 256)
    assert 45 < np.sum(labels[0] != -1) <= 50


def make_flat_grid():
    """Returns rows with one point in each voxel of a 64 x 64 grid."""
    cells = np.indices((64, 64)).reshape(2, -1).T
    colors = np.random.default_rng(0).integers(256, size=(len(cells), 3))
    return np.column_stack([cells * 0.125, np.zeros(len(cells)), colors, np.zeros(len(cells))])


def test_min_density_widens_half_of_the_crops_and_keeps_them_full():
    split = load_train_split(make_flat_grid(), min_density=0.1)
    batch = split.batch([0] * 60, np.random.default_rng(0))
    positions = batch.inputs["positions_0"][..., :2]
    densities = positions.shape[1] / (np.pi * (positions**2).sum(axis=-1).max(axis=1))
    assert densities.min() < 0.15 and np.mean(densities > 0.9) > 0.3
    assert np.mean(batch.labels != -1) > 0.95


def test_max_gradient_draws_terrain_for_each_training_crop_only():
    split = load_train_split(make_flat_grid(), max_gradient=0.5)
    assert not split.batch([0]).inputs["positions_0"][..., 2].any()
    heights = split.batch([0] * 8, np.random.default_rng(0)).inputs["positions_0"][..., 2]
    assert len(np.unique(np.ptp(heights, axis=1))) == 8
