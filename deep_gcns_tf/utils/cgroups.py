"""Reads the limits that a container or a scheduler sets on this process through Linux cgroups."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP_PATH = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


def _list_directories(controller: str) -> Iterator[Path]:
    """Yields the directories of this process's cgroups and of their ancestors, which also apply.

    A container may mount its own cgroup as the root, so that only the last of them exists.
    """
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP_PATH.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # Empty in version 2.
                path = Path(name.lstrip("/"))
                for ancestor in path, *path.parents:
                    yield MOUNT_DIRECTORY / controllers / ancestor


def _read_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yields the integers in `file_names` for each cgroup that sets a limit in them."""
    for directory in _list_directories(controller):
        with contextlib.suppress(OSError):
            words = " ".join((directory / name).read_text() for name in file_names).split()
            if words and all(map(str.isdecimal, words)):  # No limit is "max" or -1.
                yield list(map(int, words))


def read_memory_limits() -> list[int]:
    """Returns each memory limit that applies, in bytes."""
    names = "memory.max", "memory.limit_in_bytes"
    return [limit for name in names for (limit,) in _read_limits("memory", name)]


def read_core_limits() -> list[int]:
    """Returns each CPU quota that applies, rounded up to whole cores."""
    version_1 = _read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = [*_read_limits("cpu", "cpu.max"), *version_1]
    return [math.ceil(quota / period) for quota, period in quotas]
