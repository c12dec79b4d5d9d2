"""Validates each job of a sweep, and estimates its duration and peak memory."""

import dataclasses
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.runs import status
from deep_gcns_tf.sweeps import subprocesses
from deep_gcns_tf.sweeps.jobs import Job, deduplicate_jobs, group_jobs
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.cost import Cost
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.formatting import format_columns, format_count, format_duration
from deep_gcns_tf.utils.logging import log

# These do not affect the cost of a step.
_COST_INDEPENDENT_SETTINGS = {
    "Experiment.paper_miou",
    "Experiment.test",
    "Experiment.validation",
    "Classification.label_smoothing",
    "Graphs.split_index",
    "Graphs.evaluation_partitions",
    "Graphs.evaluation_draws",
    "Recipe.epochs",
    "Recipe.learning_rate",
    "Recipe.momentum_steps",
    "Recipe.checkpoint_epochs",
    "Recipe.checkpoint_minutes",
    "Recipe.keep_best",
    "Recipe.stopping_window",
    "Staircase.halve_every",
    "Staircase.floor",
    "Cosine.warmup",
}
HEADER = ["row", "config", "seed", "steps", "to do", "s/step", "time", "memory", "state"]


@dataclasses.dataclass
class Estimate:
    job: Job
    failure: status.Failure | None = None  # Set if the job would not train.
    steps: int = 0
    remaining_steps: int = 0
    cost: Cost | None = None


def _validate_job(job: Job) -> Estimate:
    """Runs the checks that need no model, and counts the steps."""
    if result := job.result:
        return Estimate(job, steps=result["steps"])
    try:
        job.count_steps_per_epoch()  # Rejects a training split that is smaller than a batch.
        job.check_label_counts()
        job.check_run_resumable()
    except InputError as error:
        return Estimate(job, status.Failure(status.REJECTED, str(error)))
    steps = job.count_steps()
    return Estimate(job, None, steps, steps - status.read_checkpoint_progress(job.path).step)


def measure_job(job: Job) -> Cost | status.Failure:
    """Measures a step in a child process, which isolates its peak memory and any crash."""
    schema = job.load_dataset_info(job.config.experiment).summary.schema
    with tempfile.TemporaryDirectory() as directory:
        schema_path, cost_path = Path(directory, "schema.json"), Path(directory, "cost.json")
        files.write_json(schema_path, dataclasses.asdict(schema))
        flags = [*job.config_flags, f"--schema={schema_path}", f"--output={cost_path}"]
        command = [*subprocesses.PROGRAM, "measure", *flags]
        process = subprocesses.run_subprocess(command, quiet=True)
        if process.returncode == 0:
            return Cost(**json.loads(cost_path.read_bytes()))
    if process.is_out_of_memory:
        hint = "lower GROUP_SIZE or NUM_POINTS, or use a machine with more."
        return status.Failure("out of memory", hint)
    kind = status.REJECTED if process.is_input_error else status.FAILED
    return status.Failure(kind, process.reason)


def _add_costs(estimates: dict[Path, Estimate]) -> None:
    pending = [estimate.job for estimate in estimates.values() if estimate.remaining_steps]
    groups = group_jobs(pending, lambda job: job.make_settings_key(_COST_INDEPENDENT_SETTINGS))
    if groups:
        log.info("Timing a few steps of each model. On a CPU, a large one takes minutes.")
    for index, group in enumerate(groups, 1):
        log.info(f"[{index}/{len(groups)}] Timing {group[0].name}")
        result = measure_job(group[0])
        if isinstance(result, Cost):
            log.info(f"  {result.seconds:.3g} s a step, {_format_gigabytes(result.peak_bytes)}")
            for job in group:
                estimates[job.path].cost = result
        else:
            log.info(f"  {result}")
            for job in group:
                estimates[job.path].failure = result


def _format_gigabytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB"


def _format_row(job: Job, estimate: Estimate) -> list[str]:
    steps = f"{estimate.steps:,}" if estimate.steps else ""
    cells = [str(job.row.number), job.name, str(job.seed), steps]
    if estimate.job is not job:
        return [*cells, "", "", "", "", f"shares the run of row {estimate.job.row.number}"]
    if not (cost := estimate.cost):
        return [*cells, "", "", "", "", str(estimate.failure or job.status)]
    duration = format_duration(estimate.remaining_steps * cost.seconds)
    cells += [f"{estimate.remaining_steps:,}", f"{cost.seconds:.3g}", duration]
    return [*cells, _format_gigabytes(cost.peak_bytes), job.status]


def _format_total(estimates: Sequence[Estimate]) -> str:
    costs = [estimate.cost for estimate in estimates if estimate.cost]
    if not costs:
        return "Left to train: nothing."
    steps = sum(estimate.remaining_steps for estimate in estimates if estimate.cost)
    seconds = [item.remaining_steps * item.cost.seconds for item in estimates if item.cost]
    largest = max(costs, key=lambda cost: cost.peak_bytes)
    device_type = devices.get_device_type(largest.devices[0])
    memory = _format_gigabytes(largest.peak_bytes)
    if largest.available_bytes:
        memory += f" of {_format_gigabytes(largest.available_bytes)}"
    return (
        f"Left to train: {len(costs)} of {format_count(len(estimates), 'run')}, "
        f"{format_count(steps, 'step')}, "
        f"{format_duration(sum(seconds))} on {len(largest.devices)} {device_type}. "
        f"The longest takes {format_duration(max(seconds))}, and the largest {memory}."
    )


def perform_dry_run(jobs: Sequence[Job]) -> None:
    """Logs a table of estimates, and raises `InputError` if any of `jobs` would not train."""
    log.info("Checking the data and each row.")
    estimates = {job.path: _validate_job(job) for job in deduplicate_jobs(jobs)}
    failures = {estimate.failure for estimate in estimates.values()}
    if len(failures) == 1 and (common_failure := failures.pop()):
        raise InputError(common_failure.reason)
    _add_costs(estimates)
    table = format_columns([HEADER, *(_format_row(job, estimates[job.path]) for job in jobs)])
    log.info(f"\n{table}\n\n{_format_total(list(estimates.values()))}")
    rows = dict.fromkeys(str(job.row.number) for job in jobs if estimates[job.path].failure)
    if rows:
        raise InputError(f"These rows would not train: {', '.join(rows)}. See the state column.")
