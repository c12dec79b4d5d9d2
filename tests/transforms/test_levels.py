import numpy as np
import pytest
from scipy.spatial import KDTree

import deep_gcns_tf as dg
from deep_gcns_tf.transforms.levels import unpack_levels
from deep_gcns_tf.transforms.voxels import Points
from tests.transforms.helpers import SMALL_SCENES


@pytest.mark.parametrize("count", [256, 70, 3])
def test_make_crop_inputs_matches_kd_tree_neighbors_and_excludes_padding(count):
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 20, (count, 3)).astype(np.float32)
    source = dg.Scenes(**SMALL_SCENES | {"neighbors": (12, 4), "dilations": (1, 3)})
    inputs, order = source.make_crop_inputs(Points(positions, positions, np.zeros(count)))
    fine, coarse = unpack_levels(inputs)
    assert (fine.neighbors.shape, coarse.neighbors.shape) == ((256, 2, 12), (64, 2, 4))
    points = positions[order]
    np.testing.assert_array_equal(inputs["features"][:count, :3], points)

    def query_neighbors(points, queries, ranks):
        return KDTree(points).query(queries, np.minimum(np.array(ranks) + 1, len(points)))[1]

    subsampled = points[::4]
    for actual, expected in [
        (fine.get_neighbors(0), query_neighbors(points, points, range(12))),
        (fine.get_neighbors(1), query_neighbors(points, points, range(0, 36, 3))),
        (fine.parents[:, None], query_neighbors(subsampled, points, [0])),
        (coarse.positions, subsampled),
        (coarse.get_neighbors(3), query_neighbors(subsampled, subsampled, range(0, 12, 3))),
        (coarse.finer, query_neighbors(points, subsampled, range(12))),
    ]:
        np.testing.assert_array_equal(actual, expected[np.arange(len(actual)) % len(expected)])


def test_make_crop_inputs_applies_stochastic_dilation_only_in_training():
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 20, (256, 3)).astype(np.float32)
    points = Points(positions, positions, np.zeros(256))
    deterministic, stochastic = (
        dg.Scenes(**SMALL_SCENES, dilations=4, stochastic_epsilon=e) for e in (0.0, 1.0)
    )
    expected = deterministic.make_crop_inputs(points, rng)[0]["neighbors_0"]
    assert (stochastic.make_crop_inputs(points)[0]["neighbors_0"] == expected).all()
    assert (stochastic.make_crop_inputs(points, rng)[0]["neighbors_0"] != expected).any()
