"""Runs and sweeps that are killed, and runs on two workers."""

import json
import os
import pty
import signal
import socket
import subprocess
import time

import numpy as np
import pytest

from deep_gcns_tf.runs import lock, status
from tests.helpers import (
    COMMAND,
    ROOT,
    make_gin_flags,
    read_final_state,
    run_cli_expect_success,
)
from tests.training import kill_and_resume
from tests.training.helpers import use_one_device
from tests.training.kill_and_resume import (
    make_command_args,
    start_training,
    wait_for_checkpoint,
)


@pytest.fixture(autouse=True)
def one_device(monkeypatch):
    """Trains in this process on one device, as each subprocess does."""
    use_one_device(monkeypatch)


def test_train_resumes_bit_identically_after_sigkill_sigterm_and_sigint(rooms, tmp_path):
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
    resumed = kill_and_resume.check_resumption(rooms, tmp_path, signals, steps=150)
    assert len(resumed) == 3 and 0 < resumed[0] < resumed[1] < resumed[2] < 150


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_sweep_saves_run_and_terminates_children_on_terminal_hangup(tmp_path):
    run = tmp_path / "demo_graph/seed_0"
    command = [*COMMAND, "sweep", "demo_graph", f"--run_dir={tmp_path}", "--max_steps=100000"]
    command += make_gin_flags("Recipe.checkpoint_epochs=100000", "Recipe.stopping_window=None")
    terminal, child_terminal = pty.openpty()
    with subprocess.Popen(command, cwd=ROOT, stdout=child_terminal) as sweep:
        try:
            wait_until(lambda: sweep.poll() is not None or status.read_status(run).progress.step)
            assert status.read_status(run).state == "running"
        finally:
            sweep.kill()
            os.close(terminal)
            os.close(child_terminal)
    wait_until(lambda: lock.get_holder_host(run) is None)
    stopped = status.read_status(run)
    assert stopped.state == "stopped" and 0 < stopped.progress.step < 100000


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start_worker(rooms, tmp_path):
    cluster = {"worker": [f"127.0.0.1:{find_free_port()}" for _ in range(2)]}

    def start_worker(index, *flags):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = os.environ | {"TF_CONFIG": config}
        environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
        return start_training(rooms, tmp_path / f"worker_{index}", 100, *flags, env=environment)

    return start_worker


CHIEF_CALLBACK = """
import deep_gcns_tf as dg

class StopAfterSixEpochs(dg.Callback):
    def __init__(self):
        print("Created the callback")

    def on_epoch_end(self, context):
        if context.epoch == 6:
            context.request_stop()
"""


def test_train_on_two_workers_matches_one_worker_after_restart_and_stop_request(
    start_worker, rooms, tmp_path
):
    (tmp_path / "chief_callback.py").write_text(CHIEF_CALLBACK)
    flags = make_gin_flags("import chief_callback", "CALLBACKS=[@StopAfterSixEpochs()]")
    workers = [start_worker(index, *flags) for index in range(2)]
    try:
        wait_for_checkpoint(workers[0], tmp_path / "worker_0")
        workers[1].kill()
        workers[1].communicate()
        workers[1] = start_worker(1, *flags)
        outputs = [process.communicate(timeout=240) for process in workers]
    finally:
        for process in workers:
            process.kill()
    assert [process.returncode for process in workers] == [0, 0], outputs
    assert "Resuming from step" in outputs[0][0]
    assert not (tmp_path / "worker_1").exists()

    # An epoch has 7 steps, and both workers finish one step after the chief's request.
    assert ["Created the callback" in stdout for stdout, _ in outputs] == [True, False]
    assert all("Stopping at step 43" in stdout for stdout, _ in outputs)
    assert status.read_status(tmp_path / "worker_0").state == "finished"

    run_cli_expect_success(*make_command_args(rooms, tmp_path / "alone", 43))
    actual = read_final_state(tmp_path / "worker_0")
    for name, expected in (read_final_state(tmp_path / "alone") | {"stop_requested": True}).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)
