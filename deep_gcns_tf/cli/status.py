"""Show the status of a run, or of each run of a sweep. It works from any node."""

import argparse
import os
from pathlib import Path

from deep_gcns_tf.cli import flags
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.runs.status import FAILURE_FILE, RECORD_FILE, read_status
from deep_gcns_tf.sweeps.state import list_planned_runs
from deep_gcns_tf.utils.formatting import format_columns, format_duration
from deep_gcns_tf.utils.logging import log

HEADER = ["run", "state", "step", "loss", "score", "left", ""]


def add_flags(parser: flags.Parser) -> None:
    parser.add_path("directory", "a run, a sweep, or their parent")


def _find_runs(directory: Path) -> list[Path]:
    """Returns the runs that sweeps have planned, in their order, then all other runs."""
    planned_runs, existing_runs = [], []
    for parent, subdirectories, file_names in os.walk(directory):
        subdirectories.sort()
        if RECORD_FILE in file_names or FAILURE_FILE in file_names:
            existing_runs.append(Path(parent))
            subdirectories.clear()
        else:
            planned_runs += list_planned_runs(Path(parent))
    return list(dict.fromkeys(planned_runs + existing_runs))


def _format_cells(run_directory: Path) -> list[str]:
    try:
        status = read_status(run_directory)
    except InputError as error:  # One corrupt run must not hide the other runs.
        return ["unreadable", "", "", "", "", str(error)]
    progress = status.progress
    step = f"{progress.step:,}/{status.steps:,}" if status.steps else ""
    loss = "" if progress.loss is None else f"{progress.loss:.4g}"
    metric = "{} {} {:.4g}".format(*progress.score) if progress.score else ""
    remaining_time = "" if status.seconds_left is None else format_duration(status.seconds_left)
    return [status.state, step, loss, metric, remaining_time, status.detail]


def run_command(args: argparse.Namespace) -> None:
    directory = args.directory
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Pass a --run_dir of train or sweep.")
    rows = []
    for path in _find_runs(directory):
        name = path.resolve().name if path == directory else str(path.relative_to(directory))
        rows.append([name, *_format_cells(path)])
    if not rows:
        raise InputError(f"{directory} contains no run yet. Pass a --run_dir of train or sweep.")
    log.info(format_columns([HEADER, *rows]))
