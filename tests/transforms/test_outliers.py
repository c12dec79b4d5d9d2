"""Outliers are dropped without changing the input of any other point."""

import numpy as np
import pytest

from deep_gcns_tf.datasets.clouds import synthetic
from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.transforms.outliers import find_mesh_outliers, find_shape_outliers
from tests.helpers import make_predict_args, make_room, run_cli_expect_success

SURVEY = np.array([120_000, 480_000, 30, 0, 0, 0, 0])
ROOM = make_room(3, size=6000)
TILE = BlockSettings(block_size=10, room_coordinates=False)


def normalize_rows(settings, rows):
    names = "x", "y", "z", "red", "green", "blue", "label"
    return settings.normalize_cloud(Cloud("scan", dict(zip(names, rows.T, strict=True))))[0]


def append_points(rows, positions):
    """Appends gray points at `positions`, and translates all rows to survey coordinates."""
    extra_rows = np.column_stack([positions, np.tile([90, 90, 90, 0], (len(positions), 1))])
    return np.vstack([rows, extra_rows]) + SURVEY


def make_hillside():
    rows = make_room(4, size=60_000, extent=(100, 100, 0.2))
    rows[:, 2] += 0.3 * rows[:, 0]
    return rows


@pytest.mark.parametrize(
    "outliers",
    [
        [[1, 1, -1]],
        [[1, 1, 4]],
        [[-0.5, 1, 1], [1, 9, 1]],
        [[1, 1, -depth] for depth in np.arange(0.2, 1, 0.05)],
        [-SURVEY[:3]],
        [-SURVEY[:3]] * 3000,
        [[1, 500 + i, 1] for i in range(55)],
    ],
    ids=["below", "above", "beside", "trail", "zero row", "many zero rows", "far group"],
)
def test_normalize_cloud_drops_outliers_and_preserves_origin(outliers):
    clean = normalize_rows(BlockSettings(), ROOM + SURVEY)
    noisy = normalize_rows(BlockSettings(), append_points(ROOM, outliers))
    np.testing.assert_array_equal(noisy.positions, clean.positions)
    np.testing.assert_array_equal(noisy.labels, clean.labels)


def test_normalize_cloud_drops_points_under_sloped_terrain():
    underground = [[80 + i / 10, 50, 24 - 15] for i in range(3)] + [[60, 15, 18 - 15]]
    tile = normalize_rows(TILE, append_points(make_hillside(), underground))
    assert len(tile.positions) == len(make_hillside())
    assert np.ptp(tile.positions[:, 2] - 0.3 * tile.positions[:, 0]) < 0.21


def test_normalize_cloud_retains_wires_and_detached_objects():
    wire = [[x, 50, 36] for x in range(70, 100)]
    assert len(normalize_rows(TILE, append_points(make_hillside(), wire)).positions) == 60_030
    cupboard = make_room(5, size=55, extent=(0.2, 0.2, 0.2))[:, :3] + [3, 0, 1]
    assert len(normalize_rows(BlockSettings(), append_points(ROOM, cupboard)).positions) == 6055


def test_normalize_cloud_retains_all_points_of_synthetic_rooms():
    for cloud in map(synthetic.make_room, synthetic.ROOM_NAMES[:4]):
        assert len(BlockSettings().normalize_cloud(cloud)[0].positions) == len(cloud)


def test_normalize_cloud_retains_all_points_of_real_rooms(real_data):
    for path in registry.list_clouds(real_data("s3dis_area6") / "rooms"):
        cloud = registry.read_cloud(path)
        assert len(BlockSettings().normalize_cloud(cloud)[0].positions) == len(cloud)


def test_predict_ignores_outliers_and_preserves_other_labels(trained_run, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/clean.npy", ROOM + SURVEY)
    np.save(tmp_path / "in/noisy.npy", append_points(ROOM, [[1, 1, -1], -SURVEY[:3]]))
    output = run_cli_expect_success(
        *make_predict_args(trained_run, tmp_path / "in", tmp_path / "out", "--format=ply")
    )
    clean, noisy = map(registry.read_cloud, registry.list_clouds(tmp_path / "out"))
    np.testing.assert_array_equal(
        noisy.get_field("prediction"), [*clean.get_field("prediction"), -1, -1]
    )
    assert "dropped 2 points" in output


@pytest.mark.parametrize(("distance", "expected"), [(2.0, False), (2.01, True)])
def test_find_shape_outliers_marks_points_beyond_twice_the_trimmed_radius(distance, expected):
    points = np.vstack([*[np.eye(3), -np.eye(3)] * 20, [distance, 0, 0]])
    assert find_shape_outliers(points).tolist() == [False] * 120 + [expected]


@pytest.mark.parametrize(
    ("count", "x", "expected"), [(60, 5.0, False), (60, 5.01, True), (40, 50.0, False)]
)
def test_find_mesh_outliers_marks_vertices_beyond_the_margin_of_a_fine_mesh(count, x, expected):
    vertices = np.vstack([np.resize([[0, 0, 0], [4, 1, 1]], (count, 3)), [x, 0, 0]])
    assert find_mesh_outliers(vertices)[0].tolist() == [False] * count + [expected]


def test_evaluate_reports_dropped_points_once(run, tmp_path):
    rows = make_room(7)
    rows[0, 2] = -1
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/noisy.npy", rows)
    flags = f"--run_dir={run}", f"--data={tmp_path / 'data'}", "--every_point"
    assert run_cli_expect_success("evaluate", *flags).count("dropped 1 point (") == 1
