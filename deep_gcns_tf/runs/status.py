"""Reads the status of a run from its files, without importing anything that is slow to load."""

import dataclasses
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.runs import lock
from deep_gcns_tf.runs.migrations import format_1
from deep_gcns_tf.utils import files

RECORD_FILE, PROGRESS_FILE, FAILURE_FILE = "run.json", "progress.json", "failure.txt"
FAILED, REJECTED = "failed", "refused"  # The stored values of `Failure.kind`.
Score = tuple[str, str, float]  # The split, the metric's name and its value.
T = TypeVar("T")


def read_optional_json(path: Path, kind: str, factory: Callable[..., T]) -> T | None:
    """Returns `factory` called with the fields in `path`, or None if `path` does not exist."""
    if not path.exists():
        return None
    with translate_read_errors(path, kind):
        return factory(**json.loads(path.read_bytes()))


@dataclasses.dataclass(frozen=True)
class Progress:
    """The contents of `progress.json`."""

    step: int = 0
    loss: float | None = None
    score: Score | None = None
    seconds_per_step: float | None = None

    @classmethod
    def read(cls, run_path: Path) -> "Progress":
        """Returns the stored progress, or none if the file is damaged: training rewrites it."""
        try:
            return read_optional_json(run_path / PROGRESS_FILE, "a run's progress", cls) or cls()
        except InputError:
            return cls()

    def write(self, run_path: Path) -> None:
        files.write_json(run_path / PROGRESS_FILE, dataclasses.asdict(self))


class Failure(NamedTuple):
    """The cause of a failed attempt, stored in `failure.txt` as `KIND: REASON`."""

    kind: str
    reason: str

    @classmethod
    def read(cls, run_path: Path) -> "Failure | None":
        try:
            text = (run_path / FAILURE_FILE).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return None
        kind, _, reason = text.partition(": ")
        return cls(kind, reason)

    def write(self, run_path: Path) -> None:
        files.write_text(run_path / FAILURE_FILE, str(self))

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


class Status(NamedTuple):
    state: str  # Not started, running, stopped, failed or finished.
    progress: Progress = Progress()
    steps: int = 0
    detail: str = ""

    @property
    def seconds_left(self) -> float | None:
        if self.state in ("finished", "failed") or not self.progress.seconds_per_step:
            return None
        return (self.steps - self.progress.step) * self.progress.seconds_per_step


def read_checkpoint_progress(run_path: Path) -> Progress:
    """Returns the progress at the newest readable checkpoint, from which the run would resume."""
    import numpy as np

    for path in sorted(run_path.glob("checkpoints/step_*.npz"), reverse=True):
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                if step := int(arrays["step"]):
                    seconds_per_step = float(arrays["seconds"]) / step
                    return Progress(step, float(arrays["losses"][-1]), None, seconds_per_step)
        except (zipfile.BadZipFile, OSError, ValueError, EOFError):
            continue
    return Progress()


def read_status(run_path: Path) -> Status:
    """Returns the state and progress of the run in `run_path`, which may be on another node."""
    # Read before the record, or a run that finishes in between would appear stopped.
    host = lock.get_holder_host(run_path)
    record: dict = read_optional_json(run_path / RECORD_FILE, "a run's record", dict) or {}
    steps, latest = record.get("steps", 0), Progress.read(run_path)

    if record.get("imported_from"):
        return Status("finished", detail=f"imported from {record['imported_from']}")
    if result := record.get("result"):
        metric = result.get("main_score", latest.score[1] if latest.score else format_1.MAIN_METRIC)
        score = ("test", metric, result[metric]) if metric in result else None
        final = latest if latest.step == result["steps"] else read_checkpoint_progress(run_path)
        return Status("finished", Progress(result["steps"], final.loss, score), steps)
    if host is not None:
        return Status("running", latest, steps, f"on {host}")
    saved = read_checkpoint_progress(run_path)
    seconds_per_step = latest.seconds_per_step or saved.seconds_per_step
    progress = Progress(saved.step, saved.loss, latest.score, seconds_per_step)
    if failure := Failure.read(run_path):
        detail = failure.reason if failure.kind == FAILED else str(failure)
        return Status("failed", progress, steps, detail)
    return Status("stopped", progress, steps) if record else Status("not started")
