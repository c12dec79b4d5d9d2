"""Caches the CUDA k-NN kernel's self-test result for each GPU model, driver and library version.

A faulty kernel destroys its process's CUDA context, so the test runs in a child process:
`self_test_process.py`.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

from deep_gcns_tf.neighbors.gpu_backend import Kernel
from deep_gcns_tf.utils import files, hardware, tensor_cores
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.utils.processes import describe_exit_status

COMMAND = [sys.executable, "-m", "deep_gcns_tf.neighbors.self_test_process"]
TIMEOUT_SECONDS = 900  # A GPU that is newer than TensorFlow first compiles TensorFlow's own PTX.


@dataclasses.dataclass(frozen=True)
class SelfTestResult:
    reason: str
    ptx: str | None = None  # The code that passed.
    is_final: bool = True  # False if the kernel never ran, as on a GPU that is out of memory.

    @property
    def kernel(self) -> Kernel | None:
        return Kernel(self.ptx) if self.ptx else None

    def write(self, path: Path) -> None:
        files.write_json(path, dataclasses.asdict(self))

    @classmethod
    def read(cls, path: Path) -> "SelfTestResult | None":
        with contextlib.suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(path.read_text(encoding="utf-8")))
        return None


def _get_cache_path() -> Path:
    """Returns a path for this combination of GPUs, driver, libraries and source code."""
    gpus = tf.config.get_visible_devices("GPU")
    properties = [
        sorted({str(tf.config.experimental.get_device_details(gpu)) for gpu in gpus}),
        sorted({gpu.driver for gpu in hardware.list_nvidia_gpus()}),
        [tf.__version__, hardware.get_package_version("numba-cuda")],
        [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))],
        Path(tensor_cores.__file__).read_bytes(),
    ]
    digest = hashlib.sha256(repr(properties).encode()).hexdigest()[:32]
    return files.get_cache_root() / "search" / f"{digest}.json"


def _run_process() -> SelfTestResult:
    """Runs the child, which writes before each stage the result that a crash there would mean."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "result.json")
        try:
            child = subprocess.run(
                [*COMMAND, path], capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS
            )
            failure = (
                describe_exit_status(child.returncode, child.stderr) if child.returncode else None
            )
        except subprocess.TimeoutExpired:
            failure = f"timeout after {TIMEOUT_SECONDS} s"
        not_started = SelfTestResult("the kernel's self-test could not start", is_final=False)
        result = SelfTestResult.read(path) or not_started
    if failure:
        return SelfTestResult(f"{result.reason} ({failure})", None, result.is_final)
    return result


@functools.cache
def get_result() -> SelfTestResult:
    """Returns the cached result, or runs the self-test."""
    if not hardware.get_package_version("numba-cuda"):
        return SelfTestResult("the faster kernel needs the [gpu] or [v100] extra", is_final=False)
    if cached := SelfTestResult.read(_get_cache_path()):
        return cached
    log.info("Testing the k-NN kernel and tensor cores, once for this GPU model.")
    result = _run_process()
    if result.is_final:
        with contextlib.suppress(OSError):  # A read-only cache costs only another self-test.
            result.write(_get_cache_path())
    return result


def clear_result() -> None:
    """Makes the next `get_result` run the self-test again."""
    get_result.cache_clear()
    with contextlib.suppress(OSError):
        _get_cache_path().unlink()
