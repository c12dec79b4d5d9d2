"""Eviction removes stale cache entries, and retains those that a job may be using."""

import os
import shutil
import time

import numpy as np
import pytest

from deep_gcns_tf.datasets import cache

HOUR, DAY = 3600, 86_400


@pytest.fixture
def create_entry(tmp_path, monkeypatch):
    """Returns a function that creates an entry as a new process would, with an idle time."""
    monkeypatch.setenv("DEEP_GCNS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: (10**9, 0, 10**9))

    def create_entry(name, idle_seconds=0):
        cache._get_evictor.cache_clear()
        (tmp_path / name).write_text(name)
        entry = cache.load_or_compute_array([tmp_path / name], None, lambda: (np.zeros(9), {}))
        set_age(entry.path.with_suffix(".json"), idle_seconds)
        return entry

    return create_entry


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_evict_entries_removes_outdated_and_expired_entries(create_entry, tmp_path):
    entries = {
        name: create_entry(name) for name in ("changed", "deleted", "expired", "valid", "in use")
    }
    for name, entry in entries.items():
        idle_seconds = {"expired": 31 * DAY, "in use": 600}.get(name, 2 * HOUR)
        set_age(entry.path.with_suffix(".json"), idle_seconds)
    for name in "changed", "in use":
        (tmp_path / name).write_text("other contents")
    (tmp_path / "deleted").unlink()
    (tmp_path / "cache/v1").mkdir()
    orphans = [tmp_path / "cache/v1/a.npy", entries["valid"].path.with_name(".partial-1-a.npy")]
    for path in orphans:
        path.touch()
        set_age(path, 31 * DAY)

    create_entry("new")

    assert [name for name, entry in entries.items() if entry.path.exists()] == ["valid", "in use"]
    assert not any(path.exists() for path in orphans)


def test_evict_entries_removes_oldest_when_disk_is_full(create_entry, monkeypatch):
    entries = [create_entry("a", 3 * HOUR), create_entry("b", 2 * HOUR), create_entry("c")]

    def get_disk_usage(directory):
        return 10**9, 0, 10**9 * (len(list(directory.glob("*.npy"))) <= 2)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    create_entry("new")
    assert [entry.path.exists() for entry in entries] == [False, True, True]


def test_touch_entries_touches_all_entries_in_use(create_entry, tmp_path, monkeypatch):
    idle_entry = create_entry("test cloud", 2 * HOUR)
    active_entry = cache.load_or_compute_array(
        [tmp_path / "test cloud"], "other", lambda: (np.zeros(9), {})
    )
    monkeypatch.setattr(cache, "TOUCH_INTERVAL_SECONDS", -1)
    active_entry.open()
    assert time.time() - idle_entry.path.with_suffix(".json").stat().st_mtime < HOUR


def test_evict_entries_inspects_each_record_a_constant_number_of_times(create_entry, monkeypatch):
    entry_count = 30
    for index in range(entry_count):
        create_entry(f"recent {index}")  # Too recent to evict, so the disk stays full.
    cache._get_evictor.cache_clear()
    monkeypatch.setattr(shutil, "disk_usage", lambda directory: (10**9, 10**9, 0))
    inspected = []
    monkeypatch.setattr(cache, "_get_idle_seconds", lambda path: inspected.append(path) or 0)
    for index in range(entry_count):
        cache.load_or_compute_array([], index, lambda: (np.zeros(9), {}))
    assert len(inspected) == entry_count
