"""Tests the directory lock, with and without a working `flock`."""

import errno
import fcntl
import os
import platform
import threading
import time

import pytest

from deep_gcns_tf.errors import DirectoryLockedError
from deep_gcns_tf.runs import lock


@pytest.fixture(params=["unsupported", "node-local"])
def ineffective_flock(request, monkeypatch):
    def simulate_flock(*_):
        if request.param == "unsupported":
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", simulate_flock)
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_SECONDS", 0.02)


def write_heartbeat(directory, host, age_seconds=0):
    path = directory / ".heartbeat-0"
    path.write_text(f"{host}\nabc\n")
    os.utime(path, (time.time() - age_seconds,) * 2)


def test_lock_rejects_second_node_while_holder_is_alive(tmp_path, ineffective_flock, monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "node1")
    with lock.Lock(tmp_path) as holder:
        monkeypatch.setattr(platform, "node", lambda: "node2")
        with pytest.raises(DirectoryLockedError), lock.Lock(tmp_path):
            pass
        holder.check_ownership()
        assert lock.get_holder_host(tmp_path) == "node1"
    assert lock.get_holder_host(tmp_path) is None


def test_lock_takes_over_after_heartbeat_timeout(tmp_path, ineffective_flock, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_TIMEOUT_SECONDS", 0.2)
    write_heartbeat(tmp_path, "dead-node")
    with lock.Lock(tmp_path) as holder:
        holder.check_ownership()
    assert not list(tmp_path.glob(".heartbeat*"))


def test_lock_skips_timeout_on_same_host_with_flock(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("Lock called time.sleep."))
    write_heartbeat(tmp_path, platform.node())
    with lock.Lock(tmp_path), pytest.raises(DirectoryLockedError), lock.Lock(tmp_path):
        pass


def test_check_ownership_raises_after_takeover(tmp_path, ineffective_flock, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_SECONDS", 1000)
    with lock.Lock(tmp_path) as suspended:
        os.utime(tmp_path / ".heartbeat-0", (0, 0))
        with lock.Lock(tmp_path) as successor:
            with pytest.raises(DirectoryLockedError):
                suspended.check_ownership()
            successor.check_ownership()


@pytest.mark.parametrize("skew_seconds", [-3600, 3600])
def test_get_holder_host_ignores_local_clock_skew(tmp_path, monkeypatch, skew_seconds):
    write_heartbeat(tmp_path, "node1")
    skewed_time = time.time() + skew_seconds
    monkeypatch.setattr(time, "time", lambda: skewed_time)
    assert lock.get_holder_host(tmp_path) == "node1"


def test_wait_for_lock_serializes_concurrent_threads(tmp_path, monkeypatch):
    def raise_no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_SECONDS", 0.02)
    count = [0]

    def increment_count():
        with lock.wait_for_lock(tmp_path):
            previous = count[0]
            time.sleep(0.01)
            count[0] = previous + 1

    threads = [threading.Thread(target=increment_count) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count == [8]
