"""Directories of clouds: their splits, their fingerprints and their cache."""

import os
import shutil

import numpy as np
import pytest

from deep_gcns_tf.datasets.clouds import layouts
from deep_gcns_tf.datasets.clouds.block_source import PointClouds
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.utils import files
from tests.fast_training import (
    LINEAR_HEAD_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import make_gin_flags, make_room, run_cli_expect_success


def load_splits(directory, test="b", **settings):
    settings = {"num_points": 64, "class_names": ["low", "middle", "high"], **settings}
    return PointClouds(**settings).load(Selection(str(directory), test))


def write_rooms(directory, *names):
    for seed, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / f"{name}.npy", make_room(seed))
    return directory


def read_test_blocks(directory):
    test = load_splits(directory)["test"]
    return test.batch(range(len(test))).inputs


def compute_fingerprints(directory, test="b", **settings):
    splits = load_splits(directory, test, **settings)
    return splits["train"].fingerprint() | splits["test"].fingerprint()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEP_GCNS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    return write_rooms(tmp_path / "data", "a", "b")


@pytest.mark.parametrize("validation", ["val", "Validation"])
@pytest.mark.parametrize("test", ["", "Area_5_*"])
def test_load_assigns_splits_by_directory_name(tmp_path, test, validation):
    write_rooms(tmp_path / "unpacked", "train/a", "train/b", f"{validation}/a", "test/a")
    assert {name: split.names for name, split in load_splits(tmp_path, test).items()} == {
        "train": ["train/a", "train/b"],
        "validation": [f"{validation}/a"],
        "test": ["test/a"],
    }


def test_load_prefers_patterns_to_directory_names(tmp_path):
    write_rooms(tmp_path, "train/a", "val/b")
    assert list(load_splits(tmp_path, "val/*")) == ["train", "test"]
    write_rooms(tmp_path, "test/c")
    with pytest.raises(InputError, match="matches none"):
        load_splits(tmp_path, "tset/*")


def test_train_accepts_split_directories_with_a_shipped_config(tmp_path):
    data = write_rooms(tmp_path / "data", "train/a", "test/b")
    flags = f"--data={data}", f"--run_dir={tmp_path / 'run'}", "--max_steps=1"
    assert "mIoU" in run_cli_expect_success(
        "train", "--gin_file=resgcn28.gin", *flags, *make_gin_flags(*LINEAR_HEAD_BINDINGS)
    )


def test_fingerprint_is_independent_of_path_split_and_class_order(data, tmp_path):
    expected = compute_fingerprints(data)
    assert list(expected) == ["a", "b"] and expected["a"] != expected["b"]
    assert compute_fingerprints(shutil.copytree(data, tmp_path / "copy"), test="a") == expected
    renumbered = {"class_names": ["high", "low", "middle"], "label_values": [2, 0, 1]}
    assert compute_fingerprints(data, **renumbered) == expected
    assert compute_fingerprints(data, class_names=["low", "middle", "top"])["a"] != expected["a"]


@pytest.mark.parametrize("column", [0, 4, 6])
def test_fingerprint_detects_an_edit_with_the_same_size_and_mtime(data, column):
    before, status = compute_fingerprints(data), (data / "b.npy").stat()
    room = np.load(data / "b.npy")
    room[7, column] = 0 if room[7, column] else 1
    np.save(data / "b.npy", room)
    os.utime(data / "b.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    after = compute_fingerprints(data)
    assert after["a"] == before["a"] and after["b"] != before["b"]


def test_compute_fingerprints_reads_no_cloud_when_cached(data, monkeypatch):
    expected = compute_fingerprints(data)
    monkeypatch.setattr(layouts, "read_cloud", lambda *_: pytest.fail("A cloud was read."))
    assert compute_fingerprints(data) == expected


def test_load_detects_an_edit_with_the_same_size_and_mtime(data):
    before, status = read_test_blocks(data), (data / "b.npy").stat()
    np.save(data / "b.npy", make_room(9))
    os.utime(data / "b.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.array_equal(read_test_blocks(data), before)


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [
        (".npy", lambda old: old[:10] + b"(((" + old[13:]),
        (".npy", lambda old: old.replace(b"<f4", b">f4")),
        (".npy", lambda old: old[:-2000] + bytes(2000)),
        (".npy", lambda old: old[:500]),
        (".json", lambda old: b"[]"),
    ],
)
def test_load_rebuilds_corrupt_cache_entry(data, cache, suffix, corrupt):
    expected = read_test_blocks(data)
    for path in list(cache.rglob(f"*{suffix}")):
        path.write_bytes(corrupt(path.read_bytes()))
    np.testing.assert_array_equal(read_test_blocks(data), expected)


def test_load_ignores_version_1_cache_entries(data, cache):
    expected = read_test_blocks(data)
    old = (cache / "v2").rename(cache / "v1")
    for path in old.iterdir():
        path.write_bytes(b"old")
    np.testing.assert_array_equal(read_test_blocks(data), expected)
    assert {path.read_bytes() for path in old.iterdir()} == {b"old"}


@pytest.mark.parametrize("suffix", [".ply", ".las", ".pcd", ".csv", ".npz"])
def test_load_rejects_a_prediction_output_of_a_test_cloud(data, suffix):
    np.save(data / "b.npy", make_room(1) + np.array([5000.00041, 0, 0, 0, 0, 0, 0]))
    room = registry.read_cloud(data / "b.npy")
    registry.write_cloud(data / f"out{suffix}", room, {"prediction": np.zeros(len(room), np.int32)})
    with pytest.raises(InputError, match=r"out \(train\) has the points of b \(test\).*Move out"):
        load_splits(data)


def test_write_atomically_uses_a_separate_temporary_file_per_writer(tmp_path):
    target = tmp_path / "result.txt"
    with files.write_atomically(target) as first, files.write_atomically(target) as second:
        first.write_text("first")
        second.write_text("second")
        assert first.name.startswith(".partial-")
    (tmp_path / "plain").touch()
    assert target.read_text() == "first"
    assert target.stat().st_mode == (tmp_path / "plain").stat().st_mode
