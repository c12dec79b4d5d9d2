import os

import pytest

from deep_gcns_tf.cli import check
from deep_gcns_tf.utils import cgroups, files, hardware

SLURM_VERSION_2 = {
    "slurm/job_7/memory.max": "2000000000",
    "slurm/job_7/cpu.max": "250000 100000",
    "slurm/job_7/step_0/memory.max": "max",
    "slurm/job_7/step_0/cpu.max": "max 100000",
    "slurm/job_8/memory.max": "1000",
}
DOCKER_VERSION_1 = {
    "memory/memory.limit_in_bytes": "2000000000",
    "cpu,cpuacct/cpu.cfs_quota_us": "300000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
}
UNLIMITED_VERSION_1 = {
    "memory/memory.limit_in_bytes": "9223372036854771712",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize(
    ("membership", "limits", "cores", "gigabytes"),
    [
        ("0::/slurm/job_7/step_0", SLURM_VERSION_2, 3, 2),
        ("4:memory:/docker/a\n1:cpu,cpuacct:/docker/a\n0::/", DOCKER_VERSION_1, 3, 2),
        ("4:memory:/\n1:cpu:/", UNLIMITED_VERSION_1, 8, 64),
        (None, {}, 8, 64),
    ],
)
def test_check_describes_limits_of_job(membership, limits, cores, gigabytes, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "MOUNT_DIRECTORY", tmp_path)
    monkeypatch.setattr(hardware, "get_host_memory_bytes", lambda: 64 * 10**9)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8))
    for name, text in (limits | ({"membership": membership} if membership else {})).items():
        files.write_text(tmp_path / name, f"{text}\n")

    assert f"Processor: {cores} cores, {gigabytes} GB" in check._describe_machine()
    recorded = hardware.describe_hardware()
    assert (recorded["cores"], recorded["memory_bytes"]) == (cores, gigabytes * 10**9)
