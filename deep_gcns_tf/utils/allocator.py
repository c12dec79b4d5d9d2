"""Configures the C library's memory allocator."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
MAX_RETAINED_BYTES = 2**30


def retain_freed_memory() -> None:
    """Makes glibc reuse large buffers. Call it before any thread starts.

    By default it maps each one anew, so a CPU step page-faults on all of its activations.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_ARENA_MAX, 1)  # The arenas of other threads cannot hold buffers over 64 MB.
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)
