"""Describes how a child process ended."""

import signal


def describe_exit_status(returncode: int, stderr: str) -> str:
    """Returns the signal or exit code, followed by the last line of `stderr` if there is one."""
    status = signal.strsignal(-returncode) if returncode < 0 else f"exit code {returncode}"
    return ": ".join([str(status), *stderr.strip().splitlines()[-1:]])
