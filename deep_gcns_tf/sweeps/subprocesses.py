"""Runs a command in a child process that never outlives this process."""

import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from deep_gcns_tf.errors import InputError, OutOfMemoryError
from deep_gcns_tf.utils.processes import describe_exit_status
from deep_gcns_tf.utils.signals import STOP_SIGNALS, handle_stop_signals

PROGRAM = [sys.executable, "-m", "deep_gcns_tf.cli.child"]
_INPUT_ERROR_CODES = {InputError.exit_code, *(cls.exit_code for cls in InputError.__subclasses__())}
_SIGKILL_CODE = -9  # Sent by the kernel's out-of-memory killer. Windows has no `signal.SIGKILL`.


class ProcessResult(NamedTuple):
    returncode: int  # An exit code of `errors.py`, 1 for a crash, or a negated signal number.
    stderr: str

    @property
    def is_interrupted(self) -> bool:
        return -self.returncode in STOP_SIGNALS or self.returncode - 128 in STOP_SIGNALS

    @property
    def is_out_of_memory(self) -> bool:
        return self.returncode in (_SIGKILL_CODE, OutOfMemoryError.exit_code)

    @property
    def is_input_error(self) -> bool:
        return self.returncode in _INPUT_ERROR_CODES

    @property
    def reason(self) -> str:
        """Returns the cause of a failure, for display only."""
        if self.is_input_error:
            return self.stderr.rpartition("\n")[2].removeprefix("Error: ")
        description = describe_exit_status(self.returncode, self.stderr)
        return f"{description} (probably out of memory)" if self.is_out_of_memory else description


def run_subprocess(command: Sequence[str], quiet: bool = False) -> ProcessResult:
    """Runs `command`. On a stop signal, terminates the child and exits once the child has saved."""
    with (
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,  # Left open: see `cli/child.py`.
            stdout=subprocess.DEVNULL if quiet else None,
            stderr=subprocess.PIPE,
            errors="replace",
        ) as process,
        handle_stop_signals(process.terminate) as received_signals,
    ):
        assert process.stderr
        stderr = process.stderr.read().strip()
        process.wait()
    if received_signals:
        sys.exit(128 + received_signals[0])
    return ProcessResult(process.returncode, stderr)
