"""The grid that partitions a cloud into blocks."""

import numpy as np
import pytest

from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.inference.tiling import TiledCloud, Tiling
from deep_gcns_tf.transforms.coordinates import NormalizedCloud
from tests.helpers import make_cloud, make_room

ROOM = make_room(9)


def test_iterate_blocks_covers_each_point_once_and_pads_sparse_cells_with_context():
    positions = np.vstack([ROOM[:, :3], [[2.1, 0.2, 1], [40, 40, 1]]])
    cloud = NormalizedCloud.translate_to_origin(
        positions, np.empty((len(positions), 0)), np.zeros(len(positions))
    )
    blocks = list(Tiling(cloud, 1.0).iterate_blocks(num_points=64, min_points=100))
    assert {len(points) for points, _ in blocks} == {64}
    predicted = np.concatenate([points[:count] for points, count in blocks])
    np.testing.assert_array_equal(np.sort(predicted), np.arange(len(positions)))
    assert all(np.ptp(positions[points, :2], axis=0).max() <= 1 for points, _ in blocks)
    (corner,) = (points for points, _ in blocks if points[0] == len(ROOM))
    assert len(set(corner)) > 20


def test_tiling_shift_moves_cell_borders():
    positions = np.array([[x, 0, 0] for x in (0, 0.4, 0.6, 1.4, 1.6, 2)])
    tiling = Tiling(NormalizedCloud.translate_to_origin(positions, None, None), 1.0, shift=0.5)
    assert [tiling.get_point_indices(i).tolist() for i in range(3)] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("votes", [1, 2])
def test_predict_chunks_reuses_the_probabilities_of_the_sample(votes):
    def predict_cloud(is_sampled):
        def predict(blocks):
            block_counts.append(len(blocks))
            return blocks[..., :3] - blocks[..., :3].mean(axis=1, keepdims=True)

        settings = BlockSettings(class_names=list("abc"), num_points=64)
        tiled, block_counts = TiledCloud(make_cloud(ROOM), settings), []
        if is_sampled:
            tiled.sample_probabilities = predict(tiled.sample)
        chunks = tiled.predict_chunks(predict, votes)
        indices, probabilities = map(np.concatenate, zip(*chunks, strict=True))
        return sum(block_counts), np.sort(indices), probabilities[np.argsort(indices)]

    np.testing.assert_equal(predict_cloud(is_sampled=True), predict_cloud(is_sampled=False))
