"""Runs the GPU benchmark at a small size on the CPU, and checks its results but not its times."""

import functools
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.gpu import prepare
from benchmarks.gpu.bundle import (
    CHECK,
    LITERAL_XLA,
    PRODUCT,
    SEARCH,
    SELECTION,
    TOP_K,
    Bundle,
    Program,
)
from deep_gcns_tf.neighbors import self_test_process
from tests.helpers import ROOT, make_gin_flags

pytest.importorskip("numba_cuda")

SMALL_MODEL = "NUM_LAYERS=2", "NUM_POINTS=128", "GROUP_SIZE=2", "NUM_FILTERS=16"
SMALL_BLOCKS = *SMALL_MODEL, "DeepGCN.fusion_units=32", "DeepGCN.head_units=(16, 8)"
NAN_CASE = "points that contain NaN"
CONFIGS = {
    "blocks": ("resgcn28.gin", *SMALL_BLOCKS, "DROPOUT=0.0", "STOCHASTIC_EPSILON=0.0"),
    "mixed_precision": ("resgcn28.gin", *SMALL_BLOCKS, "PRECISION='mixed_bfloat16'"),
    "shapes": ("resgcn14_modelnet.gin", *SMALL_MODEL, "PooledHead.fusion_units=32"),
    "pyramid": (
        "pyramid.gin",
        *("NUM_LEVELS=2", "NUM_BLOCKS=1", "NUM_FILTERS=8", "NUM_NEIGHBORS=4"),
        *("NUM_POINTS=256", "GROUP_SIZE=2", "VOXEL_SIZE=0.2"),
    ),
}


def run_benchmark(python, *arguments, directory=ROOT):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [python, "-m", "benchmarks", "gpu", *arguments]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.fixture
def host_python():
    """Returns a Python that has JAX and PyTorch, and no TensorFlow."""
    return os.environ.get("DEEP_GCNS_TEST_HOST") or pytest.skip("DEEP_GCNS_TEST_HOST is not set")


@pytest.fixture(scope="module")
def export_bundle(tmp_path_factory):
    """Returns a function that runs the first stage for a config, and returns its directory."""
    kernels, cases = prepare.compile_kernels(), self_test_process.make_accuracy_cases()

    @functools.cache
    def export_bundle(name):
        directory, (gin_file, *bindings) = tmp_path_factory.mktemp(name), CONFIGS[name]
        flags = f"--gin_file={gin_file}", f"--export={directory}/build/gpu"
        # The cases do not depend on the config, so only one bundle has the large ones,
        # and the kernel's programs, which a CPU cannot run.
        selected_cases = cases if name == "blocks" else {NAN_CASE: cases[NAN_CASE]}
        selected_kernels = kernels if name == "blocks" else {TOP_K: None}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["benchmarks", "gpu", *flags, *make_gin_flags(*bindings)])
            patch.setattr(prepare, "compile_kernels", lambda: selected_kernels)
            patch.setattr(self_test_process, "make_accuracy_cases", lambda: selected_cases)
            main()
        return directory

    return export_bundle


def test_prepare_bundle_writes_float32_programs_with_variant_kernels(export_bundle):
    programs = Bundle.read(export_bundle("blocks") / "build/gpu").programs
    assert len(programs) == 3 * 2 + 2 * 2 + 6 * 2  # Models, one layer's searches, checks.
    for program in programs:
        for line in program.text.splitlines():
            assert "precision = [DEFAULT" not in line or "xf16>" in line
        assert not re.search(r'= "?mhlo\.', program.text)  # JAX's CUDA plugin rejects those ops.
        assert ("xla.gpu.ptx" in program.text) == (program.variant not in (TOP_K, LITERAL_XLA))
        assert (program.layer_index is not None) == (program.kind in (SELECTION, SEARCH))


@pytest.mark.parametrize("name", CONFIGS)
def test_run_second_stage_matches_tensorflow(name, host_python, export_bundle):
    process = run_benchmark(host_python, directory=export_bundle(name))
    assert process.returncode == 0, process.stderr

    variant_count = 1 if name == "pyramid" else 3  # The kernel needs a GPU.
    agreements = re.findall(r"([\d.]+)% of the classes", process.stdout)
    losses = re.findall(r"loss ([\d.]+), against ([\d.]+)", process.stdout)
    assert len(agreements) == len(losses) == process.stdout.count("| Kernel |") == variant_count
    assert min(map(float, agreements)) > (80 if name == "mixed_precision" else 99)
    if name in ("blocks", "pyramid"):  # The others' literal steps lack the random draws.
        for actual, expected in losses:
            assert float(actual) == pytest.approx(float(expected), rel=0.01)
    if name != "pyramid":
        assert len(re.findall(r"selection \| top_k \| .* \| 0 of", process.stdout)) == 1
        assert f"| {NAN_CASE} | top_k | 0.000% |" in process.stdout


def test_run_second_stage_reports_failures_and_continues(host_python, tmp_path):
    text = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> { return %x : tensor<2xi32> }"
    inputs = [np.int32([3, 4])]
    programs = [
        Program(CHECK, PRODUCT, "not StableHLO", inputs, case_name="same"),
        Program(CHECK, TOP_K, text, inputs, case_name="different"),
        Program(CHECK, TOP_K, text, inputs, case_name="same"),
    ]
    cases = {"same": (inputs[0], 0.0), "different": (np.int32([3, 5]), 0.01)}
    Bundle("", "float32", [], inputs[0], inputs[0], 0.0, None, cases, programs).write(tmp_path)
    command = [host_python, "-m", "benchmarks.gpu_host", tmp_path, "--checks_only"]
    for flags, failure_count in ([], 2), (["--skip=product"], 1):
        process = subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True)
        assert process.returncode == 1 and f"Failures: {failure_count}." in process.stderr
        assert "| different | top_k | 50.000% |" in process.stdout
        assert "| same | top_k | 0.000% |" in process.stdout


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "missing or damaged"),
        (b"PK\x03\x04 truncated", [], "missing or damaged"),
        (None, ["--export=other"], "need TensorFlow"),
        (None, ["--gin_param=NUM_LAYERS=7"], "need TensorFlow"),
    ],
)
def test_run_second_stage_rejects_invalid_input(content, flags, message, host_python, tmp_path):
    if content:
        (tmp_path / "build/gpu").mkdir(parents=True)
        (tmp_path / "build/gpu/benchmark.npz").write_bytes(content)
    process = run_benchmark(host_python, *flags, directory=tmp_path)
    assert process.returncode == 1 and message in process.stderr
    assert len(process.stderr.splitlines()) == 1
