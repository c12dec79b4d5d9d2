import platform
import subprocess
import sys

import pytest

from deep_gcns_tf.utils import allocator

SCRIPT = """
import mmap, runpy, sys
if sys.argv[2] == "retain":
    runpy.run_path(sys.argv[1])["retain_freed_memory"]()
bytearray(100_000_000)
print(int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It configures glibc.")
def test_retain_freed_memory_keeps_large_buffer_resident():
    default, retained = (
        int(
            subprocess.check_output(
                [sys.executable, "-c", SCRIPT, allocator.__file__, mode], env={}
            )
        )
        for mode in ("default", "retain")
    )
    assert retained - default > 90_000_000
