"""Prints messages and progress bars to stdout, so that stderr contains only errors."""

import contextlib
import functools
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deep_gcns_tf.utils.formatting import format_names

log = logging.getLogger("deep_gcns_tf")


def _can_redraw_line() -> bool:
    """Returns whether stdout is a terminal or a notebook, rather than a file or a pipe."""
    return sys.stdout.isatty() or type(sys.stdout).__module__.startswith("ipykernel")


class _TerminalProgressBar(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        self.delay = 0  # A message draws the bar within its delay, and `close` must then erase it.
        return super().display(msg, pos)


class _LogFileProgressBar(tqdm):
    """Writes each update as a whole line, since a file cannot erase the previous one."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            self.fp.write(str(self) if self.disable else f"{self}\n")  # `close` ends its own line.
            self.fp.flush()


def create_progress_bar(
    items: Iterable[Any] | None, description: str, unit: str, **options: Any
) -> tqdm:
    """Creates a bar that appears after one second, and redraws rarely outside a terminal."""
    bar_class, interval = (
        (_TerminalProgressBar, 0.2) if _can_redraw_line() else (_LogFileProgressBar, 10)
    )
    options.setdefault("disable", not log.isEnabledFor(logging.INFO))
    options = {"leave": False, "delay": 1, "mininterval": interval, "miniters": 1, **options}
    return bar_class(items, description, unit=unit, file=sys.stdout, dynamic_ncols=True, **options)


class ProgressBarHandler(logging.Handler):
    """Prints messages without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        with tqdm.external_write_mode() if _can_redraw_line() else tqdm.get_lock():
            print(prefix + record.getMessage(), flush=True)


# To silence it in Python: logging.getLogger("deep_gcns_tf").setLevel("WARNING")
log.addHandler(ProgressBarHandler())
log.setLevel(log.level or logging.INFO)  # The user may have set one before this lazy import.
log.propagate = False


@functools.cache
def log_once(message: str) -> None:
    """Logs each distinct message once, such as one that applies to every file in a directory."""
    log.info(message)


@contextlib.contextmanager
def deduplicate_messages() -> Iterator[None]:
    """Logs each distinct message once within the block, which may read a file several times."""
    seen_messages: set[str] = set()

    def is_new_message(record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in seen_messages
        seen_messages.add(record.getMessage())
        return is_new

    log.addFilter(is_new_message)
    try:
        yield
    finally:
        log.removeFilter(is_new_message)


def log_skipped_files(paths: Sequence[Path], reason: str) -> None:
    """Reports, in one line, the files that discovery does not read."""
    if paths:
        names = format_names([str(path) for path in paths])
        log_once(f"Skipped {len(paths):,} file{'s' * (len(paths) > 1)} ({reason}): {names}.")
