"""The buffer that a tile receives from the other files of a directory."""

import itertools

import laspy
import numpy as np
import pyproj
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.inference.survey import Survey
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud

SETTINGS = {"voxel_size": 0.5, "num_points": 1024, "channels": [], "storey_height": None}
WIDTH = 0.5 * np.sqrt(1024 / np.pi) / 2
ORIGIN = np.array([500_000, 4_000_000, 100])
SIDE = 20


def make_landscape(seed=0):
    """Returns a 60 x 60 hillside in whole centimeters, with none on a tile's boundary."""
    x, y, height = np.random.default_rng(seed).uniform(0, (60, 60, 8), (15_000, 3)).T
    positions = np.round(np.column_stack([x, y, 0.6 * x + height * (height > 5)]), 2)
    return positions[(positions[:, :2] % SIDE != 0).all(axis=1)]


LANDSCAPE = make_landscape()


def cut_tile(column, row, overlap=0, landscape=LANDSCAPE):
    offsets = landscape[:, :2] - SIDE * np.array([column + 0.5, row + 0.5])
    return landscape[abs(offsets).max(axis=1) < SIDE / 2 + overlap]


def write_tile(path, positions, crs=None, **fields):
    fields = dict(zip("xyz", (positions + ORIGIN).T, strict=True)) | fields
    registry.write_cloud(
        path, Cloud("", fields, crs=crs and pyproj.CRS(pyproj.CRS(crs).to_wkt())), {}
    )


def write_grid(directory, overlap=0):
    for column, row in itertools.product(range(3), repeat=2):
        write_tile(directory / f"{column}{row}.laz", cut_tile(column, row, overlap))


def open_survey(directory, read_paths=None, **settings):
    source = dg.Scenes(**SETTINGS | settings)

    def read_tile(path):
        if read_paths is not None:
            read_paths.append(path)
        return registry.read_cloud(path), source

    return Survey(registry.list_clouds(directory), read_tile, source), source


def read_buffered_tile(path, **settings):
    survey, source = open_survey(path.parent, **settings)
    return survey.add_buffer(path, registry.read_cloud(path), source)


def sort_rows(positions):
    positions = np.round(positions, 2)
    return positions[np.lexsort(positions.T)]


def assert_center_tile_is_buffered(directory, overlap=0):
    """Compares the center tile with the same window of the uncut landscape."""
    tile = cut_tile(1, 1, overlap)
    actual = read_buffered_tile(directory / "11.laz").get_positions() - ORIGIN
    np.testing.assert_allclose(actual[: len(tile)], tile, atol=1e-6)
    # The overlap takes up part of a neighbor's border.
    inner, outer = cut_tile(1, 1, WIDTH - overlap - 0.2), cut_tile(1, 1, WIDTH + overlap + 0.01)
    rows = set(map(tuple, sort_rows(actual)))
    assert set(map(tuple, inner)) - rows <= set(map(tuple, cut_tile(1, 1, overlap + 0.2)))
    assert rows <= set(map(tuple, outer))
    assert len(rows) == len(actual) > len(tile)


@pytest.mark.parametrize("overlap", [0, 1])
def test_add_buffer_appends_each_surrounding_point_once(tmp_path, overlap):
    write_grid(tmp_path, overlap)
    assert_center_tile_is_buffered(tmp_path, overlap)


def test_add_buffer_ignores_stale_header_bounds_and_distant_outliers(tmp_path):
    write_grid(tmp_path)
    write_tile(tmp_path / "21.laz", np.vstack([cut_tile(2, 1), [[-900, -900, 0]]]))
    with (tmp_path / "01.laz").open("r+b") as file:
        file.seek(179)
        file.write(bytes(48))
    assert not laspy.read(tmp_path / "01.laz").header.maxs.any()
    assert_center_tile_is_buffered(tmp_path)


def test_survey_reads_each_file_once_until_it_changes(tmp_path):
    write_grid(tmp_path, overlap=1)
    read_paths = []
    survey, source = open_survey(tmp_path, read_paths)
    for path in survey.paths:
        survey.add_buffer(path, registry.read_cloud(path), source)
    write_tile(tmp_path / "00.laz", cut_tile(0, 0, 1)[1:])
    open_survey(tmp_path, read_paths)
    assert read_paths == [*sorted(tmp_path.iterdir()), tmp_path / "00.laz"]


def test_add_buffer_omits_unreadable_neighbor(tmp_path, capsys):
    for column in range(3):
        write_tile(tmp_path / f"{column}.laz", cut_tile(column, 0))
    (tmp_path / "2.laz").write_bytes((tmp_path / "2.laz").read_bytes()[:2000])
    x = read_buffered_tile(tmp_path / "1.laz").get_field("x") - ORIGIN[0]
    assert x.min() < SIDE - 4 and x.max() < 2 * SIDE
    assert "2.laz is in no buffer" in capsys.readouterr().out


OTHER_EPOCH = make_landscape(1)
CORRIDOR = LANDSCAPE[LANDSCAPE[:, 1] < 3] * (1, 1, 0)


@pytest.mark.parametrize(
    "tiles",
    [
        [cut_tile(0, 0), cut_tile(0, 0, 0, OTHER_EPOCH), cut_tile(1, 0)],
        [cut_tile(0, 0, 3), cut_tile(1, 0, 3, OTHER_EPOCH)],
        [CORRIDOR, CORRIDOR[:, [1, 0, 2]]],
        [cut_tile(0, 0), cut_tile(1, 0) + np.array([0, 0, 45])],
        [cut_tile(0, 0), cut_tile(2, 0)],
    ],
    ids=["epochs", "flight_strips", "own_origins", "vertical_datums", "distant"],
)
def test_add_buffer_does_not_mix_unrelated_files(tmp_path, tiles):
    for index, tile in enumerate(tiles):
        write_tile(tmp_path / f"{index}.laz", tile)
    assert [len(read_buffered_tile(path)) for path in sorted(tmp_path.iterdir())] == [
        *map(len, tiles)
    ]


@pytest.mark.parametrize(
    ("crs", "is_neighbor"),
    [("EPSG:32631", True), (None, True), ("EPSG:32632", False), ("EPSG:2263", False)],
)
def test_add_buffer_rejects_other_crs(tmp_path, crs, is_neighbor):
    write_tile(tmp_path / "a.laz", cut_tile(0, 0), "EPSG:32631")
    write_tile(tmp_path / "b.laz", cut_tile(1, 0), crs)
    assert (len(read_buffered_tile(tmp_path / "a.laz")) > len(cut_tile(0, 0))) == is_neighbor


def test_add_buffer_converts_width_to_file_units(tmp_path):
    for column in range(2):
        write_tile(tmp_path / f"{column}.laz", cut_tile(column, 0))
    x = read_buffered_tile(tmp_path / "0.laz", scale=0.5).get_field("x") - ORIGIN[0]
    assert x.max() == pytest.approx(SIDE + 2 * WIDTH, abs=0.1)


def test_add_buffer_normalizes_channels_for_each_file_and_format(tmp_path):
    """In both files each channel is the same function of y, on another scale."""
    for name, column, full_scale in ("a.laz", 0, 65535), ("b.ply", 1, 255):
        tile = cut_tile(column, 0)
        is_bright = tile[:, 1] > SIDE / 2
        fields = dict.fromkeys(["red", "green", "blue"], (full_scale * is_bright).astype("u2"))
        fields |= {"intensity": (full_scale // 2 * (1 + is_bright)).astype("u2")}
        fields |= {"gps_time": 3e8 + tile[:, 1]}
        if column == 0:
            fields |= {"return_number": 1 + is_bright, "number_of_returns": np.full(len(tile), 2)}
        write_tile(tmp_path / name, tile, **fields)
    channels = ["rgb", "intensity", "gps_time", "pulse_returns"]
    cloud = read_buffered_tile(tmp_path / "a.laz", channels=channels)
    x, y, _ = (cloud.get_positions() - ORIGIN).T
    actual, is_bright = cloud.build_channels(channels), y > SIDE / 2 + 1e-6
    assert x.max() > SIDE + 4
    np.testing.assert_array_equal(actual[:, :4].T, [is_bright] * 4)
    np.testing.assert_allclose(actual[:, 4], y - np.median(y), atol=1e-4)
    np.testing.assert_array_equal(actual[:, 6], np.where(x > SIDE, 0, 2 * is_bright - 1))


def test_add_buffer_hides_flagged_points_of_tile_and_neighbor(tmp_path):
    for column in range(2):
        tile = cut_tile(column, 0)
        codes = np.select([tile[:, 1] < 2, tile[:, 1] < 4], [7, 18], 1)
        withheld = (tile[:, 1] > 18).astype(np.uint8)
        write_tile(tmp_path / f"{column}.laz", tile, classification=codes, withheld=withheld)
    source = dg.Scenes(**SETTINGS, class_names=["a", "b"])
    cloud = read_buffered_tile(tmp_path / "0.laz", class_names=source.class_names)
    x, y, _ = (cloud.get_positions() - ORIGIN)[source.normalize_unlabeled_cloud(cloud)[0]].T
    assert x.max() > SIDE + 4
    assert (y.min(), y.max()) == pytest.approx((4, 18), abs=0.05)
