"""Trains a sweep's jobs and writes its report. Several processes may do so concurrently."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.runs import lock
from deep_gcns_tf.sweeps import report
from deep_gcns_tf.sweeps.jobs import DatasetInfo, Job, deduplicate_jobs, link_duplicate_jobs
from deep_gcns_tf.sweeps.overrides import distribute_overrides
from deep_gcns_tf.sweeps.plans import Row, list_config_names
from deep_gcns_tf.sweeps.state import SUFFIX, SweepState
from deep_gcns_tf.utils.constants import TEST
from deep_gcns_tf.utils.logging import log


@dataclasses.dataclass
class Sweep:
    name: str
    rows: Sequence[Row]
    directory: Path
    flags: dict[str, Any]  # The flags to persist.
    bindings: Sequence[str]  # The gin bindings that `flags` imply.

    def __post_init__(self) -> None:
        self.state_path = self.directory / f"{self.name}{SUFFIX}"
        self._datasets: dict[str, DatasetInfo] = {}
        self._jobs: dict[int, list[Job]] = {}
        self._overrides = distribute_overrides(self.rows, self.bindings)

    def get_jobs(self, seeds: Sequence[int]) -> list[Job]:
        for seed in seeds:
            if seed not in self._jobs:
                arguments = self.flags["max_steps"], self.directory, self._datasets
                self._jobs[seed] = [
                    Job(row, seed, self._overrides[row], *arguments) for row in self.rows
                ]
                link_duplicate_jobs(self._jobs[seed])
        return [job for seed in seeds for job in self._jobs[seed]]

    def train(self, selected_jobs: Sequence[Job]) -> None:
        """Trains the unfinished jobs, continuing after failures, and writes the report."""
        seeds = list(dict.fromkeys(job.seed for job in selected_jobs))
        unique_jobs = deduplicate_jobs(selected_jobs)
        pending = [job for job in unique_jobs if not job.result]
        if pending:  # Fail early, since invalid data would fail every job.
            experiment = pending[0].config.experiment
            experiment.source.load(experiment.selection, [TEST])
        # Includes unselected rows, since the report would omit a conflicting run.
        for job in deduplicate_jobs(self.get_jobs(self._merge_stored_seeds(seeds))):
            job.check_run_resumable()
        with lock.wait_for_lock(self.directory):
            previous_state = SweepState.read(self.state_path)
            self._save_state(seeds)

        if pending:
            log.info(f"Runs left to train: {len(pending)} of {len(unique_jobs)}.")
        failures = []
        for index, job in enumerate(pending, 1):
            log.info(f"\n[{index}/{len(pending)}] {job}")
            if not job.result and not job.run():
                failures.append(f"{job} ({job.status})")

        with lock.wait_for_lock(self.directory):
            if not self._update_report(self._save_state(seeds)):
                log.info(f"No run has finished, so the report in {self.directory} is unchanged.")
                if previous_state and failures:
                    previous_state.write(self.state_path)
        if failures:
            raise InputError(f"These runs did not finish: {'; '.join(failures)}.")

    def report_results(self, seeds: Sequence[int]) -> None:
        """Writes the report of the finished runs, without training."""
        if not self.directory.is_dir():
            raise InputError(f"{self.directory} is not a directory. Pass the sweep's --run_dir.")
        jobs = self.get_jobs(seeds)
        for job in deduplicate_jobs(jobs):
            job.check_run_resumable()
        with lock.wait_for_lock(self.directory):
            if not self._update_report(jobs):
                raise InputError(
                    f"No run in {self.directory} has finished with these flags, so its report is "
                    "unchanged. Pass the flags that it was trained with."
                )

    def _merge_stored_seeds(self, seeds: Sequence[int]) -> list[int]:
        """Adds the seeds of earlier or concurrent commands, such as the tasks of a job array."""
        state = SweepState.read(self.state_path)
        stored = state.seeds if state and state.configs == list_config_names(self.rows) else []
        return sorted({*seeds, *stored})

    def _save_state(self, seeds: Sequence[int]) -> list[Job]:
        """Persists the flags and merged seeds, and returns the jobs of all those seeds."""
        seeds = self._merge_stored_seeds(seeds)
        jobs = self.get_jobs(seeds)
        runs = [job.path.relative_to(self.directory).as_posix() for job in deduplicate_jobs(jobs)]
        SweepState(list_config_names(self.rows), self.flags, seeds, runs).write(self.state_path)
        return jobs

    def _update_report(self, jobs: Sequence[Job]) -> bool:
        """Writes the report, or returns False if that would replace results with none."""
        if not any(job.result for job in jobs) and report.has_results(self.name, self.directory):
            return False
        names = [name for name in ("max_steps", "validation") if self.flags[name]]
        overrides = self.flags["gin_param"] + [f"--{name}={self.flags[name]}" for name in names]
        log.info(f"\n{report.write_report(self.name, jobs, overrides, self.directory)}")
        log.info(f"The report is {self.directory / self.name}.md, .csv and .tex")
        return True
