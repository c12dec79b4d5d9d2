"""Tests `sweep --dry_run`."""

import subprocess
import sys

import pytest

from deep_gcns_tf.sweeps import dry_run, subprocesses
from deep_gcns_tf.training import cost
from tests.fast_training import PYRAMID_BINDINGS
from tests.helpers import (
    ROOT,
    TINY,
    make_gin_flags,
    run_cli,
    run_cli_expect_error,
    run_cli_expect_success,
)


def parse_rows(output):
    return [" ".join(line.split()) for line in output.splitlines() if line[:1].isdigit()]


@pytest.fixture
def measured_names(monkeypatch):
    """Replaces the measurement with an hour and a gigabyte per layer, and lists the jobs."""
    names = []

    def measure_job(job):
        names.append(job.name)
        layer_count = job.config.experiment.backbone.num_layers
        return cost.Cost(3600.0 * layer_count, layer_count * 10**9, 8 * 10**9, ["/device:CPU:0"])

    monkeypatch.setattr(dry_run, "measure_job", measure_job)
    return names


def test_dry_run_estimates_steps_time_and_memory(rooms, tmp_path, measured_names):
    flags = f"--data={rooms}", f"--run_dir={tmp_path}", *make_gin_flags(*TINY, "EPOCHS=2")
    varied = "--vary=NUM_LAYERS=3,1", "--vary=LEARNING_RATE=0.1,0.2"
    output = run_cli_expect_success("sweep", "resgcn7", "resgcn14", *varied, *flags, "--dry_run")
    rows = parse_rows(output)
    # 30 blocks make 7 batches of 4.
    assert rows[0].endswith("0 14 14 1.08e+04 42.0 h 3.0 GB not started")
    assert rows[2].endswith("14.0 h 1.0 GB not started")
    assert rows[4].endswith("shares the run of row 1")
    assert "4 of 4 runs, 56 steps, 112.0 h on 1 CPU" in output
    assert len(measured_names) == 2 and not list(tmp_path.iterdir())


def test_dry_run_counts_only_remaining_steps(tmp_path, measured_names, mock_subprocesses):
    command = "sweep", "demo_graph", f"--run_dir={tmp_path}"
    run_cli_expect_success(*command, "--max_steps=2")
    assert "Left to train: nothing" in run_cli_expect_success(*command, "--dry_run")
    assert not measured_names
    assert "1 of 1 run, 3 steps" in run_cli_expect_success(*command, "--dry_run", "--max_steps=5")
    assert "past the 1 requested" in run_cli_expect_error(*command, "--dry_run", "--max_steps=1")


def test_dry_run_plans_and_measures_each_pyramid(rooms, tmp_path, mock_subprocesses):
    flags = f"--data={rooms}", f"--run_dir={tmp_path}", "--max_steps=3", "--vary=NUM_BLOCKS=1,2"
    output = run_cli_expect_success(
        "sweep", "pyramid_small", *flags, *make_gin_flags(*PYRAMID_BINDINGS), "--dry_run"
    )
    rows = [row.split() for row in parse_rows(output)]
    assert [row[:5] for row in rows] == [
        ["1", "pyramid_small_NUM_BLOCKS=1", "0", "3", "3"],
        ["2", "pyramid_small_NUM_BLOCKS=2", "0", "3", "3"],
    ]
    assert all(float(row[5]) > 0 and row[-3:] == ["GB", "not", "started"] for row in rows)
    assert "[2/2] Timing" in output and "2 of 2 runs, 6 steps" in output


def test_dry_run_reports_rejection_reason_per_row(rooms, tmp_path, mock_subprocesses):
    flags = f"--data={rooms}", f"--run_dir={tmp_path}", *make_gin_flags(*TINY, "DILATIONS=100")
    result = run_cli("sweep", "resgcn7", "--vary=GROUP_SIZE=2,16", *flags, "--dry_run")
    large_dilation, large_batch = parse_rows(result.out)
    assert "refused: " in large_dilation and "dilation 100" in large_dilation
    assert "Error" not in large_dilation
    assert "refused: " in large_batch and "GROUP_SIZE=15 or" in large_batch
    assert result.code == 2 and "1, 2" in result.err


def test_dry_run_reports_memory_error(tmp_path, monkeypatch, mock_subprocesses):
    monkeypatch.setattr(cost, "measure_cost", lambda *_: bytearray(2**62))
    result = run_cli("sweep", "demo_graph", f"--run_dir={tmp_path}", "--dry_run")
    assert result.code == 2 and "out of memory: lower GROUP_SIZE" in parse_rows(result.out)[0]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("import signal; signal.raise_signal(signal.SIGKILL)", "out of memory: lower GROUP_SIZE"),
        ("1 / 0", "failed: exit code 1: ZeroDivisionError"),
    ],
)
def test_dry_run_reports_killed_or_crashed_subprocess(tmp_path, monkeypatch, script, expected):
    monkeypatch.setattr(subprocesses, "PROGRAM", [sys.executable, "-c", script])
    result = run_cli("sweep", "demo_graph", f"--run_dir={tmp_path}", "--dry_run")
    assert result.code == 2 and expected in parse_rows(result.out)[0]


def test_get_peak_memory_bytes_excludes_parent_process():
    script = "from deep_gcns_tf.utils import hardware; print(hardware.get_peak_memory_bytes())"
    peak_bytes = int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT))
    assert 10**6 < peak_bytes < 10**8  # This process, with TensorFlow, uses several times that.
