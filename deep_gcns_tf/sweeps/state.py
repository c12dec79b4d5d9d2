"""The flags and seeds that a sweep persists in `<name>.sweep.json`."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from deep_gcns_tf.runs.status import read_optional_json
from deep_gcns_tf.utils import files

SUFFIX = ".sweep.json"


@dataclasses.dataclass
class SweepState:
    configs: list[str]  # Config names, which identify this sweep within its directory.
    flags: dict[str, Any]
    seeds: list[int]
    runs: list[str]  # Relative paths, so that `status` can list runs that have not started.

    @classmethod
    def read(cls, path: Path) -> "SweepState | None":
        return read_optional_json(path, "a sweep's flags", cls)

    def write(self, path: Path) -> None:
        files.write_json(path, dataclasses.asdict(self))


def choose_sweep_name(directory: Path, name: str, configs: list[str]) -> str:
    """Returns the first of `name`, `name_2`, ... that no sweep over other configs uses."""
    candidate, counter = name, itertools.count(2)
    while (state := SweepState.read(directory / (candidate + SUFFIX))) and state.configs != configs:
        candidate = f"{name}_{next(counter)}"
    return candidate


def list_planned_runs(directory: Path) -> list[Path]:
    states = map(SweepState.read, sorted(directory.glob(f"[!.]*{SUFFIX}")))
    return [directory / run for state in states if state for run in state.runs]
