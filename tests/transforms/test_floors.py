import numpy as np
import pytest

from deep_gcns_tf.datasets.clouds import synthetic
from deep_gcns_tf.transforms.floors import find_floors, unstack_floors
from tests.transforms.helpers import to_normalized_cloud


@pytest.mark.parametrize("slab", [0.05, 0.3, 2.5])
def test_unstack_floors_translates_floors_to_ground_level(slab):
    rooms = [synthetic.make_room(name).get_positions() for name in synthetic.ROOM_NAMES[:3]]
    rooms = [room - room.min(axis=0) for room in rooms]
    floors = np.cumsum([0, *(room[:, 2].max() + slab for room in rooms)])
    stacked = np.vstack(
        [room + np.array([0, 0, z]) for room, z in zip(rooms, floors, strict=False)]
    )
    flat = unstack_floors(to_normalized_cloud(stacked), 2.0, gap=10).positions
    np.testing.assert_allclose(flat[:, 1:], np.vstack(rooms)[:, 1:], atol=1e-9)
    assert np.sum(np.diff(np.sort(flat[:, 0])) >= 10 - 1e-9) == 2


def test_find_floors_ignores_partial_floor_in_tall_room():
    rng = np.random.default_rng(0)
    walls = rng.uniform(0, 7, 40_000)
    heights = np.concatenate([walls, *(np.full(9000, z) for z in (0, 3.0, 7.0))])
    assert find_floors(heights, 2.0) == []


def test_find_floors_separates_stacked_real_rooms(real_data):
    paths = sorted((real_data("s3dis_area6") / "rooms").glob("*.npy"))
    heights = [np.load(path)[:, 2] + 3.05 * i for i, path in enumerate(paths)]
    floors = find_floors(np.concatenate(heights), 2.0)
    assert [set(np.searchsorted(floors, array)) for array in heights] == [{i} for i in range(28)]


def test_unstack_floors_ignores_a_room_in_millimeters():
    heights = np.repeat(np.arange(0, 2900, 10.0), np.resize([1, 1, 9], 290))
    room = to_normalized_cloud(np.column_stack([heights, heights, heights]))
    assert unstack_floors(room, 2.0, gap=10) is room
