"""Runs a command as a sweep's subprocess, and terminates if the sweep exits, even by SIGKILL.

Standard input is a pipe from the sweep, which the operating system closes when the sweep exits.
"""

import os
import signal
import sys
import threading

from deep_gcns_tf.cli.main import main


def _terminate_on_stdin_eof() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_terminate_on_stdin_eof, daemon=True).start()
    main(sys.argv[1], sys.argv[2:])
