"""The spatial hold-out of a dataset's only cloud."""

import itertools

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.clouds.assignment import assign_clouds
from deep_gcns_tf.datasets.clouds.layouts import discover_clouds
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.runs.provenance import Provenance
from tests.datasets.test_cloud_checks import (
    TILE_SOURCES,
    for_each_tile_source,
    make_tile,
    write_las,
)


@pytest.fixture
def scan(tmp_path):
    tile = make_tile(0)
    return write_las(tmp_path / "one.laz", tile | {"y": tile["y"] * 1.5})


@for_each_tile_source
@pytest.mark.parametrize("is_directory", [False, True])
@pytest.mark.parametrize("test", ["", "Area_5_*"])
def test_load_holds_out_a_region_of_a_single_scan(source, is_directory, test, scan):
    splits = source.load(dg.Selection(str(scan.parent if is_directory else scan), test))
    assert [split.names for split in splits.values()] == [["one/train"], ["one/test"]]
    assert splits["test"].count_labels().sum() == pytest.approx(0.2 * 6000, abs=2)
    assert splits["test"].protocol.startswith(
        f"a spatial hold-out of 20% of the only cloud, {scan} where y >= 4"
    )


@pytest.mark.parametrize("validation", ["", "one/validation"])
def test_assign_clouds_separates_regions_by_a_gap(validation, scan):
    selection = dg.Selection(str(scan), "", validation)
    regions = assign_clouds(discover_clouds(selection, None), selection, TILE_SOURCES[0]).clouds
    y_values = [region.read().get_field("y") for region in regions.values()]
    assert len(y_values) == 2 + bool(validation)
    for lower, upper in itertools.pairwise(y_values):
        assert 2.8 < upper.min() - lower.max() < 3.2  # 5% of 60 m.
    assert y_values[-1].min() == pytest.approx(np.quantile(make_tile(0)["y"] * 1.5, 0.8), abs=0.05)


def test_load_divides_the_labeled_part_of_a_single_scan():
    tile = make_tile(0)
    tile["classification"][tile["x"] + tile["y"] > 30] = 0
    test = TILE_SOURCES[1].load(dg.Selection("", "").with_overrides({"one": tile}))["test"]
    expected = 0.2 * np.count_nonzero(tile["classification"])
    assert test.count_labels()[:-1].sum() == pytest.approx(expected, abs=2)


def test_load_rejects_the_only_scan_as_validation(scan):
    with pytest.raises(InputError, match="--validation=one/validation"):
        TILE_SOURCES[0].load(dg.Selection(str(scan), "", "one"))


def test_train_rejects_the_only_scan_as_test(scan, tmp_path):
    with pytest.raises(InputError, match="A single cloud needs no --test"):
        dg.train(
            "pyramid_lidar.gin",
            scan,
            test="one",
            run_dir=tmp_path / "run",
            bindings=["CHANNELS=[]"],
        )


@pytest.mark.parametrize(("max_labeled_x", "expected"), [(50, []), (25, ["one/test"])])
def test_find_overlap_detects_a_region_that_other_labels_moved(max_labeled_x, expected):
    tile = make_tile(0)
    tile["y"] *= 0.4
    labels = np.where(tile["x"] > max_labeled_x, 0, tile["classification"])
    first, second = (
        TILE_SOURCES[1].load(dg.Selection("", "").with_overrides({"one": cloud}))
        for cloud in (tile, tile | {"classification": labels})
    )
    seen = Provenance.from_splits(first, {"train": first["train"].fingerprint()})
    assert seen.find_overlap(second["test"], second["test"].fingerprint()).trained_on == expected
