"""Compares a requested run with a stored one: its settings, code, data and length."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from typing import NamedTuple

from deep_gcns_tf.compat.gin_internals import get_selector
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.selection import resolve_data_path
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.experiment import Experiment
from deep_gcns_tf.models.pyramid import Pyramid
from deep_gcns_tf.models.stack import ConvolutionStack
from deep_gcns_tf.recipe import Recipe
from deep_gcns_tf.runs import status
from deep_gcns_tf.runs.directory import Fingerprints, RunDirectory
from deep_gcns_tf.runs.record import Record, SplitDescription
from deep_gcns_tf.utils.constants import TRAIN
from deep_gcns_tf.utils.formatting import format_count, format_names

FieldsByClass = dict[type, tuple[str, ...]]  # Each class stands for its subclasses too.

# These may change when a run resumes. The data may move, since fingerprints identify it.
_MUTABLE_FIELDS: FieldsByClass = {
    Experiment: ("data", "paper_miou"),
    Recipe: (
        "epochs",
        "checkpoint_epochs",
        "checkpoint_minutes",
        "core_per_group",
        "keep_every",
        "keep_epochs",
        "test_every",
    ),
    ConvolutionStack: ("recompute",),
    Pyramid: ("recompute",),
}
# These may change too, but the stored result depends on them.
_EVALUATION_FIELDS: FieldsByClass = {Graphs: ("evaluation_partitions", "evaluation_draws")}
_DEFAULT_HINT = "Undo the change"


class Difference(NamedTuple):
    description: str
    hint: str = _DEFAULT_HINT
    is_conflict: bool = True  # If False, the run can resume, but its stored result is out of date.


class DataSummary(NamedTuple):
    schema: Schema
    splits: dict[str, SplitDescription]
    fingerprints: Fingerprints


class RunRequest(NamedTuple):
    """The run that a command requests. The callables defer loading the data until it is needed."""

    config: Config
    seed: int
    max_steps: int | None
    count_steps: Callable[[], int]
    summarize_data: Callable[[], DataSummary] | None  # None if the data is not on this machine.


def compute_fingerprints(splits: dict[str, Split]) -> Fingerprints:
    return {name: split.fingerprint() for name, split in splits.items()}


def _select_keys(config: Config, fields_by_class: FieldsByClass) -> set[str]:
    """Returns the keys that the fields have in `config.settings`."""
    return {
        f"{str(get_selector(target)).rpartition('.')[2]}.{field}"
        for target in filter(inspect.isclass, config.targets)
        for base, fields in fields_by_class.items()
        if issubclass(target, base)
        for field in fields
    }


def compute_settings_digest(config: Config, seed: int) -> bytes:
    """Returns a digest of what the workers of a run must share. Their paths may differ."""
    ignored = _select_keys(config, _MUTABLE_FIELDS)
    ignored |= _select_keys(config, {Recipe: ("initial_weights",)})
    keys = sorted(config.settings.keys() - ignored)
    return hashlib.sha256(
        repr([seed, *((k, config.settings[k][0]) for k in keys)]).encode()
    ).digest()


def describe_split(split: Split) -> SplitDescription:
    """Returns the size of `split` and a digest of its names, which do not depend on its path."""
    digest = hashlib.sha256("\n".join(split.names).encode()).hexdigest()[:8]
    points = f" of {split.schema.num_points} points" if split.schema.num_points else ""
    unit = split.unit if len(split) > 1 else split.unit.removesuffix("s")
    return SplitDescription(f"{len(split)} {unit}{points}", digest)


def _compare_values(
    name: str, stored: object, requested: object, hint: str = _DEFAULT_HINT
) -> list[Difference]:
    description = f"{name} was {stored}, now {requested}"
    return [] if stored == requested else [Difference(description, hint)]


def _compare_settings(run: RunDirectory, config: Config, keys: set[str]) -> list[Difference]:
    stored, requested = run.config.settings, config.settings
    # A release may have changed a shipped config, which the user cannot undo.
    hint = f"{_DEFAULT_HINT}, or resume with --gin_file={run.config_path} --run_dir={run.path}"

    def compare_keys(keys: set[str]) -> Iterator[Difference]:
        for key in sorted(keys):
            stored_value, _ = stored.get(key, ("unset", None))
            value, macro = requested.get(key, ("unset", None))
            name = f"{macro} ({key})" if macro else key
            yield from _compare_values(name, stored_value, value, hint)

    # A setting that only one config uses is usually the consequence of one that both have.
    return list(compare_keys(keys & stored.keys() & requested.keys())) or list(compare_keys(keys))


def _compare_config(run: RunDirectory, request: RunRequest) -> Iterator[Difference]:
    yield from _compare_values("--seed", run.record.seed, request.seed)
    keys: set[str] = set()
    for config in run.config, request.config:
        keys |= config.settings.keys() - _select_keys(config, _MUTABLE_FIELDS | _EVALUATION_FIELDS)
    yield from _compare_settings(run, request.config, keys)
    for name in run.find_changed_code():
        yield Difference(f"your code {name} has changed", run.format_code_hint(name))


def _compare_data(run: RunDirectory, data: DataSummary, is_repartitioned: bool) -> list[Difference]:
    stored_classes, classes = list(run.record.schema.class_names), list(data.schema.class_names)
    if stored_classes != classes:
        return [Difference(f"the classes were {stored_classes}, now {classes}")]
    differences = []
    for split_name, stored in run.record.examples.items():
        if is_repartitioned and split_name != TRAIN:
            continue  # Its size is its partition count. The fingerprints compare its contents.
        split = data.splits.get(split_name, SplitDescription("absent", ""))
        # Fingerprints supersede the names, and a single graph is named after its directory.
        values = (stored.size, split.size) if run.fingerprints else (stored, split)
        differences += _compare_values(f"the {split_name} data", *values)
    return differences or list(_compare_fingerprints(run.fingerprints, data.fingerprints))


def _compare_fingerprints(stored: Fingerprints, requested: Fingerprints) -> Iterator[Difference]:
    for split_name, old in stored.items():
        new = requested.get(split_name, {})
        if names := [name for name in old | new if old.get(name) != new.get(name)]:
            yield Difference(f"the {split_name} data differs in {format_names(names)}")


def _compare_length(run: RunDirectory, request: RunRequest) -> list[Difference]:
    recipe = request.config.experiment.recipe
    stored = run.record.max_steps, run.config.experiment.recipe.epochs
    if stored == (request.max_steps, recipe.epochs):
        return []
    steps, saved_step = request.count_steps(), status.read_checkpoint_progress(run.path).step
    if steps < saved_step:
        description = f"it is already at step {saved_step}, past the {steps} requested"
        return [Difference(description, "Request more steps")]
    description = f"its schedule spans {format_count(run.record.steps, 'step')}, not {steps:,}"
    is_conflict = steps != run.record.steps and not recipe.can_grow
    return [Difference(description, is_conflict=is_conflict)]


def find_differences(run: RunDirectory, request: RunRequest) -> list[Difference]:
    """Returns how `request` differs from the stored run, up to the first stage that differs.

    The stages are settings and code, data, and length. Each depends on those before it.
    """
    if source := run.record.imported_from:
        hint = f"To fine-tune it in a new run, add --gin_param=\"INITIAL_WEIGHTS='{run.path}'\""
        return [Difference(f"an imported model, from {source}", hint)]
    if differences := list(_compare_config(run, request)):
        return differences
    data_path = resolve_data_path(request.config.experiment.data)
    path_differences = _compare_values("--data", run.record.data, data_path)
    outdated = _compare_settings(run, request.config, _select_keys(run.config, _EVALUATION_FIELDS))
    data = request.summarize_data() if request.summarize_data else None
    if differences := _compare_data(run, data, bool(outdated)) if data else path_differences:
        return differences
    if not run.fingerprints:  # Data at another path may have equal names but other contents.
        outdated += path_differences
    differences = [difference._replace(is_conflict=False) for difference in outdated]
    return differences + _compare_length(run, request)


def reject_conflicts(run: RunDirectory, differences: list[Difference]) -> None:
    """Raises `InputError` if any of `differences` prevents resuming `run`."""
    if conflicts := [difference for difference in differences if difference.is_conflict]:
        descriptions = "; ".join(conflict.description for conflict in conflicts)
        raise InputError(
            f"{run.path} contains a different run: {descriptions}. {conflicts[0].hint}. "
            "To train from scratch, remove that directory or choose another --run_dir."
        )


def check_run_resumable(
    run: RunDirectory, config: Config, record: Record, fingerprints: Fingerprints
) -> None:
    """Raises `InputError` unless `config`, `record` and `fingerprints` can resume `run`."""
    data = DataSummary(record.schema, record.examples, fingerprints)
    request = RunRequest(config, record.seed, record.max_steps, lambda: record.steps, lambda: data)
    reject_conflicts(run, find_differences(run, request))
