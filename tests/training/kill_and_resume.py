"""Kills a run at random times, and compares its final state with an uninterrupted run's.

python -m tests.training.kill_and_resume 20
"""

import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.helpers import (
    COMMAND,
    ROOT,
    assert_same_final_state,
    make_gin_flags,
    make_room,
    make_train_args,
    run_cli_expect_success,
)
from tests.training.helpers import TWO_LAYERS

# Checkpoints as often as possible, so that many kills happen during a write.
FREQUENT_CHECKPOINT_FLAGS = make_gin_flags(
    *TWO_LAYERS, "Recipe.checkpoint_minutes=1e-4", "STOCHASTIC_EPSILON=0.5"
)


def make_command_args(data, run_dir, steps, *flags):
    flags = f"--max_steps={steps}", *FREQUENT_CHECKPOINT_FLAGS, *flags
    return make_train_args(data, run_dir, *flags)


def start_training(data, run_dir, steps, *flags, **options):
    command = [*COMMAND, *make_command_args(data, run_dir, steps, *flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes, **options)


def get_saved_step(run_dir):
    return max((int(path.stem[5:]) for path in run_dir.glob("checkpoints/step_*")), default=0)


def wait_for_checkpoint(process, run_dir):
    before = get_saved_step(run_dir)
    while get_saved_step(run_dir) == before:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def check_resumption(data, directory, signals, steps):
    """Sends each signal to a new process, and returns the steps that the run resumed from."""
    run_dir, rng, resumed = directory / "interrupted", random.Random(0), []

    def record_resumed_step(output, saved_step):
        for step in re.findall(r"Resuming from step (\d+)", output):
            assert int(step) == saved_step
            resumed.append(saved_step)

    for i, signal_number in enumerate(signals):
        saved, process = get_saved_step(run_dir), start_training(data, run_dir, steps)
        if i % 4 == 3:
            time.sleep(rng.uniform(0, 6))  # While starting up.
        else:
            wait_for_checkpoint(process, run_dir)
            time.sleep(rng.uniform(0, 0.15))
        process.send_signal(signal_number)
        out, err = process.communicate()
        assert err == ""
        assert process.returncode == (-9 if signal_number == 9 else 128 + signal_number)
        record_resumed_step(out, saved)
        if signal_number in (signal.SIGTERM, signal.SIGINT):
            assert f"saved at step {get_saved_step(run_dir)}." in out

    # These runs receive no signal, so they need no process of their own.
    saved = get_saved_step(run_dir)
    record_resumed_step(run_cli_expect_success(*make_command_args(data, run_dir, steps)), saved)
    run_cli_expect_success(*make_command_args(data, directory / "uninterrupted", steps))
    assert_same_final_state(run_dir, directory / "uninterrupted")
    return resumed


if __name__ == "__main__":
    kills = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as temporary:
        for area in range(1, 7):
            np.save(Path(temporary) / f"Area_{area}_office_1.npy", make_room(area))
        steps = check_resumption(temporary, Path(temporary), [signal.SIGKILL] * kills, 20 * kills)
    print(f"{kills} kills, resumed from steps {steps}: bit-identical to the uninterrupted run.")
