"""Tests detection of the NVIDIA driver, and the environment that CUDA needs."""

import os
import re
import subprocess
import sys
import time

import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.errors import DeviceError
from deep_gcns_tf.training import devices
from deep_gcns_tf.utils import hardware
from tests.helpers import COMMAND, ROOT, make_predict_args, run_cli_expect_error

VERSION_MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
NO_DEVICES_SCRIPT = "echo No devices were found; exit 6"
NVIDIA_GPU, NVIDIA_BRIDGE = ("0x10de", "0x030200"), ("0x10de", "0x060400")
INTEL_GPU = "0x8086", "0x030000"


@pytest.fixture
def nvidia_machine(tmp_path):
    """Returns the environment of a machine with a V100 and no CUDA libraries."""
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 535.104.05, 16384 MiB'\n")
    program.chmod(0o755)
    unset = "CUDA_VISIBLE_DEVICES", "TF_CPP_MIN_LOG_LEVEL", "XLA_FLAGS", "TF_FORCE_GPU_ALLOW_GROWTH"
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    return environment | {"PATH": f"{tmp_path}{os.pathsep}{environment['PATH']}"}


def test_train_exits_with_device_error_and_log_for_unusable_gpu(nvidia_machine, tmp_path):
    command = [*COMMAND, "train", "--gin_file=demo.gin", f"--run_dir={tmp_path / 'run'}"]
    environment = nvidia_machine | {"CUDA_VISIBLE_DEVICES": "99"}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    *log_lines, error_line = result.stderr.splitlines()
    assert result.returncode == 7 and ".[v100]" in error_line and "535.104.05" in error_line
    assert sys.platform != "linux" or "cu" in " ".join(log_lines).lower()


def test_make_demo_hides_gpus(nvidia_machine, monkeypatch):
    command = ["make", "--dry-run", "--no-print-directory", "demo"]
    recipe = subprocess.check_output(command, cwd=ROOT, text=True)
    name, value = recipe.splitlines()[-1].split()[0].split("=")
    monkeypatch.setattr(os, "environ", nvidia_machine)
    assert hardware.list_nvidia_gpus()[0].bytes == 16 * 2**30
    nvidia_machine[name] = value
    assert hardware.list_nvidia_gpus() == []


@pytest.mark.skipif(
    not hardware.get_package_version("numba-cuda"), reason="numba-cuda is not installed"
)
def test_prepare_cuda_enables_memory_growth_and_packaged_ptxas(nvidia_machine, monkeypatch):
    monkeypatch.setattr(os, "environ", nvidia_machine | {"XLA_FLAGS": "--custom"})
    hardware.prepare_cuda()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    directory = re.fullmatch(
        r"--xla_gpu_cuda_data_dir='?(.*?)'? --custom", os.environ["XLA_FLAGS"]
    )[1]
    assert os.path.exists(f"{directory}/bin/ptxas")


@pytest.fixture
def fake_machine(monkeypatch, tmp_path):
    """Returns a function that sets nvidia-smi's script (None removes it) and one PCI device."""

    def configure_machine(script, pci_ids=INTEL_GPU):
        executable, device = tmp_path / "bin/nvidia-smi", tmp_path / "pci/0000:3b:00.0"
        executable.parent.mkdir()
        if script is not None:
            executable.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
            executable.chmod(0o755)
        device.mkdir(parents=True)
        for name, value in zip(["vendor", "class"], pci_ids, strict=True):
            (device / name).write_text(f"{value}\n")
        monkeypatch.setattr(hardware, "PCI_DEVICES_DIRECTORY", device.parent)
        monkeypatch.setenv("PATH", str(executable.parent))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")  # Matches no real GPU, and is not -1.

    return configure_machine


@pytest.mark.parametrize(
    ("script", "pci_ids", "expected"),
    [
        (f"echo '{VERSION_MISMATCH}'; exit 18", INTEL_GPU, f"status 18 .*{VERSION_MISMATCH}"),
        (f'echo "{NO_DRIVER}" >&2; exit 9', NVIDIA_GPU, f"status 9 .*{NO_DRIVER}"),
        ("echo 'GPU 0, lost, reboot'; exit 15", NVIDIA_GPU, "status 15 .*GPU 0, lost, reboot"),
        ("exec sleep 30", NVIDIA_GPU, "nvidia-smi timed out after 1 s"),
        (NO_DEVICES_SCRIPT, NVIDIA_GPU, "0000:3b:00.0.*lists no device"),
        (None, NVIDIA_GPU, "0000:3b:00.0.*not on PATH"),
        ("echo 'Tesla T4, 470.82.01, 15360 MiB'", NVIDIA_GPU, "470.82.01.*version 525 or newer"),
        ("echo 'Tesla T4, 550.54.15, 15360 MiB'", NVIDIA_GPU, r"install -e '\.\[gpu\]'"),
    ],
)
def test_prepare_gpu_reports_cause_and_cpu_option(
    fake_machine, monkeypatch, script, pci_ids, expected
):
    fake_machine(script, pci_ids)
    if "timed out" in expected:
        monkeypatch.setattr(hardware, "NVIDIA_SMI_TIMEOUT_SECONDS", 1)
        monkeypatch.setattr(tf.config, "list_physical_devices", None)  # It would block too.
    start_time = time.monotonic()
    with pytest.raises(DeviceError, match=f"{expected}.*CUDA_VISIBLE_DEVICES=-1"):
        devices.prepare_gpu()
    assert time.monotonic() - start_time < 20

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    devices.prepare_gpu()


@pytest.mark.parametrize(
    ("script", "pci_ids"),
    [(None, INTEL_GPU), (None, NVIDIA_BRIDGE), (NO_DEVICES_SCRIPT, INTEL_GPU)],
)
def test_prepare_gpu_accepts_machine_without_nvidia_gpu(fake_machine, script, pci_ids):
    fake_machine(script, pci_ids)
    devices.prepare_gpu()
    assert hardware.diagnose_missing_gpu() is None


@pytest.mark.parametrize("script", [None, "exit 18"])
def test_prepare_gpu_accepts_usable_gpu_without_nvidia_smi(fake_machine, monkeypatch, script):
    fake_machine(script, NVIDIA_GPU)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a GPU"])
    devices.prepare_gpu()
    assert hardware.list_nvidia_gpus() == []


def test_prepare_gpu_reports_corrupt_nvidia_smi(fake_machine, tmp_path):
    fake_machine("")
    (tmp_path / "bin/nvidia-smi").write_bytes(b"")
    with pytest.raises(DeviceError, match="Exec format error"):
        devices.prepare_gpu()


def test_commands_and_load_run_reject_broken_driver(run, rooms, fake_machine, tmp_path):
    fake_machine(f"echo '{VERSION_MISMATCH}'; exit 18")
    output_path = tmp_path / "output"
    sweep = "sweep", "table1", f"--data={rooms}", f"--run_dir={output_path}"
    for command in [
        ("train", "--gin_file=demo_graph.gin", f"--run_dir={output_path}"),
        ("evaluate", f"--run_dir={run}"),
        make_predict_args(run, rooms, output_path),
        ("check",),
        sweep,
        (*sweep, "--dry_run"),
    ]:
        assert VERSION_MISMATCH in run_cli_expect_error(*command), command
    with pytest.raises(DeviceError, match=VERSION_MISMATCH):
        dg.load_run(run)
    assert not output_path.exists()


def test_train_prints_one_line_for_broken_driver_in_subprocess(nvidia_machine, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{VERSION_MISMATCH}'; exit 18\n")
    command = [*COMMAND, "train", "--gin_file=demo_graph.gin", f"--run_dir={tmp_path / 'run'}"]
    environment = nvidia_machine | {"CUDA_VISIBLE_DEVICES": "99"}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 7 and VERSION_MISMATCH in line


def test_pytest_device_option_exits_with_one_line_without_gpu():
    command = [sys.executable, "-m", "pytest", "-q", "--device=GPU"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 1 and "No GPU is visible" in line
