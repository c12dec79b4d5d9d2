"""One training run of a sweep, executed in a child process."""

import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deep_gcns_tf.config.config import Config
from deep_gcns_tf.errors import DirectoryLockedError
from deep_gcns_tf.experiment import Experiment
from deep_gcns_tf.runs import resume_check, status
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.sweeps import subprocesses
from deep_gcns_tf.sweeps.plans import Row
from deep_gcns_tf.training.input_pipeline import count_steps_per_epoch
from deep_gcns_tf.training.trainer import load_splits
from deep_gcns_tf.utils.constants import SYNTHETIC, TRAIN
from deep_gcns_tf.utils.logging import log


class DatasetInfo(NamedTuple):
    summary: resume_check.DataSummary
    train_size: int
    unit: str
    label_counts: dict[str, np.ndarray | None]  # By split.


@dataclasses.dataclass(eq=False)
class Job:
    """One row of a sweep with one seed."""

    row: Row
    seed: int
    overrides: Sequence[str]  # The sweep's shared bindings that this row uses.
    max_steps: int | None
    root: Path
    dataset_cache: dict[str, DatasetInfo]  # Shared by all jobs, so each dataset is read once.
    duplicate_of: "Job | None" = None  # A job with equal settings, whose run this job reuses.

    def __post_init__(self) -> None:
        self.bindings = [*self.overrides, *self.row.bindings]
        # Named by config and not by row, so that different tables reuse the same runs.
        suffixes = [re.sub(r"[^\w.=-]", "", binding) for binding in self.row.bindings]
        if self.row.area:
            self.bindings.append(f"TEST='Area_{self.row.area}_*'")
            suffixes.append(f"area_{self.row.area}")
        self.config = Config.load(self.row.config, self.bindings)
        self.name = "_".join([self.config.name, *suffixes])
        self._differences: dict[str, list[resume_check.Difference]] = {}

    def __str__(self) -> str:
        return f"row {self.row.number}, {self.name}, seed {self.seed}"

    @property
    def path(self) -> Path:
        return self.root / (self.duplicate_of or self).name / f"seed_{self.seed}"

    @property
    def run_directory(self) -> RunDirectory:
        return RunDirectory(self.path)  # Not cached, since other processes write to it.

    @functools.cached_property
    def overridden_columns(self) -> dict[str, Any]:
        """Returns the backbone's table columns that the sweep's overrides change."""
        config = Config.load(self.row.config, self.row.bindings, allow_unused=True)
        original = config.experiment.describe_backbone()
        columns = self.config.experiment.describe_backbone()
        return {name: value for name, value in columns.items() if value != original.get(name)}

    @property
    def result(self) -> dict[str, Any] | None:
        """Returns the metrics, if the run has finished with this job's settings, code and data."""
        run = self.run_directory
        is_finished = run.exists() and run.record.result is not None
        return run.record.result if is_finished and not self._find_differences(run) else None

    @property
    def metric(self) -> str:
        """Returns the name of the main metric, which can depend on the data of a finished run."""
        return (self.result or {}).get("main_score", self.config.experiment.task.main_score)

    @property
    def status(self) -> str:
        if self.result:
            return "finished"
        if failure := status.Failure.read(self.path):
            return str(failure)
        return "unfinished" if self.run_directory.exists() else "not started"

    @property
    def config_flags(self) -> list[str]:
        parameters = [f"--gin_param={binding}" for binding in self.bindings]
        return [f"--gin_file={self.row.config}", *parameters]

    def make_settings_key(self, ignored: set[str]) -> str:
        """Returns a key that is equal for jobs that differ only in the `ignored` settings."""
        settings = self.config.settings
        values = [(name, settings[name].value) for name in sorted(settings.keys() - ignored)]
        return repr((values, sorted(self.config.modules), self.config.callback_bindings))

    def load_dataset_info(self, experiment: Experiment) -> DatasetInfo:
        key = repr((experiment.source, experiment.selection))
        if key not in self.dataset_cache:
            splits = load_splits(experiment.source, experiment.selection)
            descriptions = {name: resume_check.describe_split(splits[name]) for name in splits}
            train, fingerprints = splits[TRAIN], resume_check.compute_fingerprints(splits)
            summary = resume_check.DataSummary(train.schema, descriptions, fingerprints)
            label_counts = {name: split.count_labels() for name, split in splits.items()}
            self.dataset_cache[key] = DatasetInfo(summary, len(train), train.unit, label_counts)
        return self.dataset_cache[key]

    def check_label_counts(self) -> None:
        """Raises `InputError` if the task cannot score one of the splits."""
        info = self.load_dataset_info(experiment := self.config.experiment)
        for name, counts in info.label_counts.items():
            experiment.task.check_label_counts(name, counts, info.summary.schema)

    def count_steps_per_epoch(self) -> int:
        _, train_size, unit, _ = self.load_dataset_info(self.config.experiment)
        return count_steps_per_epoch(train_size, unit, self.config.experiment.recipe)

    def count_steps(self) -> int:
        return self.max_steps or self.config.experiment.recipe.epochs * self.count_steps_per_epoch()

    def _find_differences(self, run: RunDirectory) -> list[resume_check.Difference]:
        key = repr(run.record)  # Cached, since a report calls this often and parsing gin is slow.
        if key not in self._differences:
            config = run.migrate_config(self.config)
            experiment = config.experiment
            # A report can be written on a machine without the data.
            has_data = experiment.data == SYNTHETIC or Path(experiment.data).exists()
            summarize = (lambda: self.load_dataset_info(experiment).summary) if has_data else None
            request = resume_check.RunRequest(
                config, self.seed, self.max_steps, self.count_steps, summarize
            )
            self._differences[key] = resume_check.find_differences(run, request)
        return self._differences[key]

    def check_run_resumable(self) -> None:
        """Raises `InputError` if this job can neither reuse nor resume the run in its directory."""
        if (run := self.run_directory).has_progress():
            resume_check.reject_conflicts(run, self._find_differences(run))

    def build_command(self) -> list[str]:
        job = self.duplicate_of or self
        flags = [*job.config_flags, f"--run_dir={self.path}", f"--seed={self.seed}"]
        if self.max_steps:
            flags.append(f"--max_steps={self.max_steps}")
        return [*subprocesses.PROGRAM, "train", *flags]

    def run(self) -> bool:
        """Trains the run, and returns whether it finished or another process is training it."""
        (self.path / status.FAILURE_FILE).unlink(missing_ok=True)
        process = subprocesses.run_subprocess(self.build_command())
        if process.returncode == DirectoryLockedError.exit_code:
            log.info(f"Skipping {self.path}, since another process is training it.")
            return True
        if process.returncode and not process.is_interrupted:
            print(process.stderr or process.reason, file=sys.stderr)
            is_rejected = process.is_input_error and not self.run_directory.exists()
            kind = status.REJECTED if is_rejected else status.FAILED
            status.Failure(kind, process.reason).write(self.path)
        return process.returncode == 0


def group_jobs(jobs: Sequence[Job], get_key: Callable[[Job], Hashable]) -> list[list[Job]]:
    """Returns the groups of `jobs` with equal keys, in order of first occurrence."""
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(get_key(job), []).append(job)
    return list(groups.values())


def group_by_row(jobs: Sequence[Job]) -> list[list[Job]]:
    return group_jobs(jobs, lambda job: job.row.number)


def deduplicate_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Returns the first job of each run directory."""
    return [group[0] for group in group_jobs(jobs, lambda job: job.path)]


def link_duplicate_jobs(jobs: Sequence[Job]) -> None:
    """Assigns one run to jobs with equal settings and seed, except to those that have started."""
    ignored = {"Experiment.paper_miou"}
    for group in group_jobs(jobs, lambda job: (job.seed, job.make_settings_key(ignored))):
        owners = [job for job in group if job.run_directory.has_progress()] or group[:1]
        for job in group:
            job.duplicate_of = None if job in owners else owners[0]
