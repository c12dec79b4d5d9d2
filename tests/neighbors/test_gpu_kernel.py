"""The CUDA k-NN kernel."""

import os
import re
import subprocess
import sys

import pytest

from deep_gcns_tf.neighbors import gpu_backend, self_test
from deep_gcns_tf.utils import hardware
from tests.helpers import ROOT

requires_numba_cuda = pytest.mark.skipif(
    not hardware.get_package_version("numba-cuda"), reason="numba-cuda is not installed"
)


@requires_numba_cuda
def test_select_ranks_equals_stable_sort_in_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    command = [sys.executable, "-m", "tests.neighbors.cuda_simulation"]
    subprocess.run(command, env=environment, cwd=ROOT, check=True)


@requires_numba_cuda
def test_compile_ptx_passes_ptxas_and_fits_shared_memory(tmp_path):
    from deep_gcns_tf.neighbors import gpu_kernel

    (tmp_path / "kernel.ptx").write_text(ptx := gpu_kernel.compile_ptx())
    assert ".version 8.0" in ptx and ".f64" not in ptx
    for target in "sm_70", "sm_80", "sm_90":
        command = [hardware.find_cuda_compiler() / "bin/ptxas", "-v", f"-arch={target}"]
        process = subprocess.run([*command, "kernel.ptx"], cwd=tmp_path, capture_output=True)
        assert process.returncode == 0, process.stderr
        assert b" 0 bytes spill stores" in process.stderr
        static_bytes = int(re.search(rb"(\d+) bytes smem", process.stderr)[1])
        assert static_bytes + gpu_backend.KEY_BYTES * gpu_backend.MAX_KEY_COUNT <= 48 * 1024


@pytest.mark.requires_gpu
def test_get_result_passes_on_gpu():
    """Otherwise every other test would pass with plain `top_k`."""
    result = self_test.get_result()
    assert result.kernel, result.reason
