import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from deep_gcns_tf.runs import status
from deep_gcns_tf.training.callbacks.progress import StatusCallback
from deep_gcns_tf.utils.signals import handle_stop_signals
from tests.conftest import FIXTURES
from tests.helpers import (
    ROOT,
    make_gin_flags,
    read_final_state,
    read_metrics,
    run_cli,
    run_cli_expect_error,
    run_cli_expect_success,
)

TRAIN_COMMAND = "train", "--gin_file=demo_graph.gin", "--max_steps=6"


def get_status_line(run):
    return " ".join(run_cli_expect_success("status", run).splitlines()[1].split())


@pytest.fixture
def set_sighup_handler():
    """Sets the SIGHUP handler, which the tests would otherwise inherit from their shell."""
    previous = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, previous)


def test_status_reports_running_stopped_and_finished(tmp_path, monkeypatch, set_sighup_handler):
    set_sighup_handler(signal.SIG_DFL)
    run, statuses, on_step_end = tmp_path / "run", [], StatusCallback.on_step_end
    signals = {2: signal.SIGUSR1, 4: signal.SIGHUP}

    def record_status_and_signal(callback, context, metrics):
        on_step_end(callback, context, metrics)
        if signal_number := signals.get(context.step):
            callback.write_progress()
            statuses.append(status.read_status(run))
            signal.raise_signal(signal_number)

    monkeypatch.setattr(StatusCallback, "on_step_end", record_status_and_signal)
    for step, signal_number in signals.items():
        assert run_cli(*TRAIN_COMMAND, f"--run_dir={run}").code == 128 + signal_number
        loss = read_final_state(run)["losses"][-1]
        events = EventAccumulator(str(run / "tensorboard"), {"tensors": 0}).Reload()
        accuracy = events.Tensors("validation/accuracy")[-1].tensor_proto.float_val[0]
        expected = f"run stopped {step}/6 {loss:.4g} validation overall_accuracy {accuracy:.4g} "
        assert get_status_line(run).startswith(expected)
        assert (statuses[-1].state, statuses[-1].progress.step) == ("running", step)
        assert statuses[-1].seconds_left == (6 - step) * statuses[-1].progress.seconds_per_step > 0

    run_cli_expect_success(*TRAIN_COMMAND, f"--run_dir={run}")
    score = read_metrics(run)["overall_accuracy"]
    loss = read_final_state(run)["losses"][-1]
    assert get_status_line(run) == f"run finished 6/6 {loss:.4g} test overall_accuracy {score:.4g}"
    hardware = json.loads((run / "run.json").read_text())["hardware"]
    assert (hardware["host"], hardware["devices"]) == (os.uname().nodename, "1 CPU")


def test_status_reports_failure_reason(tmp_path):
    run_cli_expect_error(
        *TRAIN_COMMAND, f"--run_dir={tmp_path}", *make_gin_flags("LEARNING_RATE=1e30")
    )
    assert " failed 0/6 " in get_status_line(tmp_path) and "not finite" in get_status_line(tmp_path)


def test_status_reads_format_1_run_in_each_state(unpack_archive, tmp_path):
    run = shutil.copytree(unpack_archive(FIXTURES / "run_format_1.tar.xz"), tmp_path / "old")
    record = json.loads((run / "run.json").read_text())
    loss = float((run / "history.csv").read_text().split()[-1].split(",")[1])
    assert (
        get_status_line(run)
        == f"old finished 3/3 {loss:.4g} test miou {record['result']['miou']:.4g}"
    )

    (run / "run.json").write_text(json.dumps(record | {"result": None, "steps": 9}))
    (run / ".heartbeat-0").write_text("node7\n")
    assert get_status_line(run).startswith("old running") and get_status_line(run).endswith(
        "on node7"
    )
    os.utime(run / ".heartbeat-0", (0, 0))
    assert get_status_line(run).startswith(f"old stopped 3/9 {loss:.4g}")


def test_status_lists_remaining_runs_after_corrupt_run(unpack_archive, tmp_path):
    shutil.copytree(unpack_archive(FIXTURES / "run_format_1.tar.xz"), tmp_path / "b")
    (tmp_path / "a").mkdir()
    (tmp_path / "a/run.json").write_text("{")
    _, *rows = run_cli_expect_success("status", tmp_path).splitlines()
    assert [row.split()[1] for row in rows] == ["unreadable", "finished"]


def test_status_imports_no_slow_library(unpack_archive):
    script = "import sys; from deep_gcns_tf.cli.main import main; main(); print(*sys.modules)"
    command = [
        sys.executable,
        "-c",
        script,
        "status",
        unpack_archive(FIXTURES / "run_format_1.tar.xz"),
    ]
    output = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert "finished" in output
    assert not {"tensorflow", "keras", "gin", "pandas", "matplotlib", "scipy"} & set(output)


@pytest.mark.parametrize(("name", "message"), [(".", "no run"), ("absent", "not a directory")])
def test_status_rejects_directory_without_runs(tmp_path, name, message):
    assert message in run_cli_expect_error("status", tmp_path / name)


def test_handle_stop_signals_preserves_ignored_sighup(set_sighup_handler):
    set_sighup_handler(signal.SIG_IGN)
    with handle_stop_signals(lambda: None) as received:
        signal.raise_signal(signal.SIGHUP)
    assert received == []
