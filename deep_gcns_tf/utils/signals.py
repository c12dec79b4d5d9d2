"""Defers Ctrl-C, a terminal's hangup and a scheduler's signals until it is safe to stop."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP"  # Windows has only the first two.
STOP_SIGNALS = [number for number in signal.Signals if number.name in _SIGNAL_NAMES]


@contextlib.contextmanager
def _install_handler(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # Only it receives signals.
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)


def exit_on_stop_signals() -> contextlib.AbstractContextManager[None]:
    """Converts fatal signals to `SystemExit`, so that `with` blocks clean up."""
    fatal = [number for number in STOP_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    return _install_handler(fatal, lambda number, _: sys.exit(128 + number))


def _is_under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


@contextlib.contextmanager
def handle_stop_signals(action: Callable[[], None]) -> Iterator[list[int]]:
    """Yields a list of the signal numbers received, and calls `action` for the first.

    A second Ctrl-C raises `KeyboardInterrupt`, unless it arrives within a second of the first.
    """
    received: list[int] = []
    first_signal_time = math.inf

    def record_signal(number: int, _: object) -> None:
        nonlocal first_signal_time
        if number == signal.SIGINT and time.monotonic() > first_signal_time + 1:
            raise KeyboardInterrupt
        if not received:
            first_signal_time = time.monotonic()
            action()
        received.append(number)

    with _install_handler([n for n in STOP_SIGNALS if not _is_under_nohup(n)], record_signal):
        yield received


def print_stop_message() -> None:
    try:
        # Unbuffered, since the signal may have interrupted a print.
        os.write(1, b"\nSaving after this step. Ctrl-C now stops without saving.\n")
    except OSError:
        # Stdout is closed, and the next print would fail before the save.
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 1)
