"""A directory lock for shared file systems, whose holder can be monitored from any node.

The holder creates `.heartbeat-N` and touches it periodically. After a timeout, another process
takes over by exclusively creating `.heartbeat-N+1`. Correctness does not depend on `flock`, which
many clusters lack or enforce only within a node: it only avoids waiting for the timeout.
"""

import contextlib
import os
import platform
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from deep_gcns_tf.errors import DirectoryLockedError
from deep_gcns_tf.utils.logging import log

HEARTBEAT_INTERVAL_SECONDS = 2.0
HEARTBEAT_TIMEOUT_SECONDS = 30.0


class Heartbeat(NamedTuple):
    generation: int
    host: str
    time: float  # By the file system's clock.


@contextlib.contextmanager
def call_on_heartbeat(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` periodically from a thread, so that a long step cannot delay it."""
    stop_event = threading.Event()

    def call_until_stopped() -> None:
        while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
            with contextlib.suppress(OSError):  # A file server may be briefly unavailable.
                action()

    thread = threading.Thread(target=call_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _list_heartbeat_files(directory: Path) -> dict[int, Path]:
    paths = directory.glob(".heartbeat-[0-9]*")
    return {int(path.name.partition("-")[2]): path for path in paths}


def _read_last_heartbeat(directory: Path) -> Heartbeat | None:
    if not (paths := _list_heartbeat_files(directory)):
        return None
    generation = max(paths)
    try:
        with paths[generation].open(encoding="utf-8") as file:  # Bypasses the NFS cache.
            return Heartbeat(generation, file.readline().strip(), os.fstat(file.fileno()).st_mtime)
    except FileNotFoundError:
        return None


def _is_recent(heartbeat: Heartbeat, directory: Path) -> bool:
    """Compares `heartbeat` with the file system's clock, which may differ from this node's."""
    try:
        with tempfile.TemporaryFile(dir=directory) as probe:
            now = os.fstat(probe.fileno()).st_mtime
    except OSError:  # A read-only directory, or a full disk.
        now = time.time()
    return abs(now - heartbeat.time) < HEARTBEAT_TIMEOUT_SECONDS


def get_holder_host(directory: Path) -> str | None:
    """Returns the host name of the live process that has locked `directory`, if any."""
    heartbeat = _read_last_heartbeat(directory)
    return heartbeat.host if heartbeat and _is_recent(heartbeat, directory) else None


def _try_flock(file: IO[str], directory: Path) -> bool:
    """Locks `file` until it is closed. Returns False if `flock` is unsupported."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise DirectoryLockedError(directory) from None
    except OSError:
        return False
    return True


def _wait_for_timeout(heartbeat: Heartbeat, directory: Path) -> bool:
    """Returns True on timeout and False on release. Raises if the heartbeat is updated."""
    if _is_recent(heartbeat, directory):
        log.info(f"Checking whether a process on {heartbeat.host} still uses {directory}.")
    while _is_recent(heartbeat, directory):
        time.sleep(HEARTBEAT_INTERVAL_SECONDS / 4)
        if (latest := _read_last_heartbeat(directory)) is None:
            return False
        if latest != heartbeat:
            raise DirectoryLockedError(directory)
    return True


class Lock:
    """A context manager that raises `DirectoryLockedError` if a live process has the lock."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._token = f"{platform.node()}\n{secrets.token_hex(8)}\n"

    def __enter__(self) -> "Lock":
        self.directory.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            file = stack.enter_context((self.directory / ".lock").open("a"))
            self._path = self._create_heartbeat_file(has_flock=_try_flock(file, self.directory))
            stack.callback(self._release)
            stack.enter_context(call_on_heartbeat(lambda: os.utime(self._path)))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _create_heartbeat_file(self, has_flock: bool) -> Path:
        heartbeat, generation = _read_last_heartbeat(self.directory), 0
        if heartbeat:
            # `flock` excludes a live holder on this host.
            is_stale = has_flock and heartbeat.host == platform.node()
            if is_stale or _wait_for_timeout(heartbeat, self.directory):
                generation = heartbeat.generation + 1
        path = self.directory / f".heartbeat-{generation}"
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(self._token)
        except FileExistsError:
            raise DirectoryLockedError(self.directory) from None
        paths = _list_heartbeat_files(self.directory)
        if max(paths) > generation:  # Another process took over just before.
            path.unlink(missing_ok=True)
            raise DirectoryLockedError(self.directory)
        for stale_generation, stale_path in paths.items():
            if stale_generation < generation:
                stale_path.unlink(missing_ok=True)
        return path

    def _is_holder(self) -> bool:
        try:
            return self._path.read_text(encoding="utf-8") == self._token
        except FileNotFoundError:
            return False

    def _release(self) -> None:
        if self._is_holder():
            self._path.unlink()

    def check_ownership(self) -> None:
        """Raises if another process took over the lock while this one was suspended."""
        if not self._is_holder():
            raise DirectoryLockedError(self.directory)


@contextlib.contextmanager
def wait_for_lock(directory: Path) -> Iterator[None]:
    """Blocks until the lock on `directory` is free, and acquires it for the `with` block."""
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(Lock(directory))
                break
            except DirectoryLockedError:
                time.sleep(HEARTBEAT_INTERVAL_SECONDS / 4)
        yield
