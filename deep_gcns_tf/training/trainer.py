"""Trains a config in a run directory, or resumes the run that the directory contains."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from deep_gcns_tf.callback import Callback, CallbackContext
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.selection import EMPTY_TRAIN_SPLIT_MESSAGE, Selection, resolve_data_path
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError, WorkerLostError
from deep_gcns_tf.inference.evaluation import Evaluator
from deep_gcns_tf.inference.report import list_overlap_warnings
from deep_gcns_tf.neighbors import search
from deep_gcns_tf.runs import lock, provenance, resume_check
from deep_gcns_tf.runs.directory import Fingerprints, RunDirectory
from deep_gcns_tf.runs.record import FORMAT_VERSION, Record
from deep_gcns_tf.tasks.task import Task
from deep_gcns_tf.training import data_summary, devices, fine_tuning
from deep_gcns_tf.training.callbacks.base import CallbackList
from deep_gcns_tf.training.callbacks.checkpoint import CheckpointCallback
from deep_gcns_tf.training.callbacks.evaluation import EvaluationCallback
from deep_gcns_tf.training.callbacks.progress import ProgressBarCallback, StatusCallback
from deep_gcns_tf.training.callbacks.tensorboard import ProfilerCallback, TensorBoardCallback
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.loop import TrainingLoop
from deep_gcns_tf.training.state import TrainingState
from deep_gcns_tf.training.step import build_train_step
from deep_gcns_tf.utils import hardware
from deep_gcns_tf.utils.constants import TEST, TRAIN, VALIDATION
from deep_gcns_tf.utils.formatting import format_count
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.utils.signals import exit_on_stop_signals


def load_splits(source: DataSource, selection: Selection) -> dict[str, Split]:
    """Loads the splits for training, of which `train` and `test` are required."""
    selection.check_data_available()
    splits = source.load(selection)
    if TRAIN not in splits:
        raise InputError(EMPTY_TRAIN_SPLIT_MESSAGE)
    if TEST not in splits:
        raise InputError(f"{type(source).__name__}.load returned no `test` split: {list(splits)}.")
    return splits


def count_and_check_labels(task: Task, splits: dict[str, Split]) -> dict[str, np.ndarray]:
    """Returns the known label counts by split name. Raises if `task` cannot score a split."""
    counts = {name: split.count_labels() for name, split in splits.items()}
    for name, split in splits.items():
        task.check_label_counts(name, counts[name], split.schema)
    return {name: array for name, array in counts.items() if array is not None}


class Trainer:
    """Sets up a run and its loop. The constructor validates all that it can, and writes nothing."""

    def __init__(
        self,
        config: Config,
        run: RunDirectory,
        seed: int = 0,
        max_steps: int | None = None,
        arrays: Any = None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        stored = run.record if run.has_progress() else None
        legacy_bindings = stored.kept_settings if stored else []
        self.path, self.config = run.path, run.migrate_config(config) if stored else config
        experiment = self.config.experiment
        self.recipe = experiment.recipe

        devices.configure_devices(self.recipe.tf32)
        side_by_side = self.recipe.core_per_group and devices.use_one_core_per_op()
        # Runs the self-test before this process opens the GPUs, which may be in exclusive mode.
        knn_backend = search.describe_backend()
        self.strategy = devices.make_strategy(self.recipe.groups)
        self.has_peers = devices.has_peers(self.strategy)
        if self.recipe.stopping_window and self.has_peers:
            raise InputError("Early stopping requires one worker. Set Recipe.stopping_window=None.")
        if legacy_bindings and self.has_peers:
            raise InputError(
                f"{run.path} has run format 1 and cannot be resumed on multiple workers. Unset "
                "TF_CONFIG to resume it."
            )
        self.is_chief = devices.is_chief(self.strategy)
        self.user_callbacks = self.config.create_callbacks(callbacks) if self.is_chief else []
        is_new_run = self.is_chief and not run.has_trained_weights()
        pretrained = fine_tuning.load_pretrained_model(self.config) if is_new_run else None

        self.selection = dataclasses.replace(experiment.selection, arrays=arrays)
        self.splits = load_splits(experiment.source, self.selection)
        train = self.splits[TRAIN]
        self.label_counts = count_and_check_labels(experiment.task, self.splits)
        self.input_pipeline = InputPipeline(train, self.recipe, seed)
        keras.utils.set_random_seed(seed)
        network = self.config.build(train.schema)
        self.provenance = fine_tuning.transfer_weights(
            pretrained, network.model, self.config, train.schema
        )
        self.step, self.schedule = build_train_step(
            self.config, train, self.strategy, network, side_by_side=side_by_side
        )
        self.state = TrainingState(self.step.model, self.step.optimizer)
        self.lock: lock.Lock | None = None

        device_type = devices.get_device_type(self.strategy.extended.worker_devices[0])
        self.device_summary = f"{self.strategy.num_replicas_in_sync} {device_type}"
        self.record = Record(
            name=config.name,
            schema=train.schema,
            seed=seed,
            steps=max_steps or self.recipe.epochs * self.input_pipeline.steps_per_epoch,
            max_steps=max_steps,
            examples={name: resume_check.describe_split(s) for name, s in self.splits.items()},
            data=resolve_data_path(experiment.data),
            search=knn_backend if self.step.network.searches else None,
            hardware=hardware.describe_hardware() | {"devices": self.device_summary},
            kept_settings=legacy_bindings,
            first_format_version=stored.first_format_version if stored else FORMAT_VERSION,
        )

    def train(self, profile: bool = False) -> None:
        """Runs the remaining steps. The chief then tests the model and finishes the run."""
        self.callbacks = CallbackList([ProgressBarCallback(self.state, self.record.steps)])
        if not self.is_chief:
            self._run_steps()
            return
        run = RunDirectory(self.path)  # Uncached: another process may have written to it since.
        with exit_on_stop_signals(), run.acquire_lock() as self.lock:
            self._open_run(run)
            status = StatusCallback(run.path, self.state)
            with status.report_status():
                self.callbacks.append(status)
                evaluation = self._add_chief_callbacks(run, profile)
                for callback in self.callbacks:
                    callback.on_train_begin(self._make_context())
                self._run_steps()
                context = self._make_context()
                metrics = evaluation.finish_run(context, self.step.network, self.selection)
                status.on_evaluation_end(context, TEST, metrics)
            for callback in self.callbacks:
                callback.on_train_end(context, dict(metrics))

    def _add_chief_callbacks(self, run: RunDirectory, profile: bool) -> EvaluationCallback:
        state, splits, task = self.state, self.splits, self.step.task
        tensorboard = TensorBoardCallback(run, self.step.network, task, splits, state.step)
        evaluator = Evaluator(state.model, task, self.strategy.extended.worker_devices)
        evaluation = EvaluationCallback(run, state, evaluator, splits, tensorboard, self.callbacks)
        profilers = [ProfilerCallback(run, state.step)] if profile else []
        checkpoint = CheckpointCallback(run, state, tensorboard.writer.flush)
        self.callbacks += [tensorboard, evaluation, *profilers, *self.user_callbacks, checkpoint]
        return evaluation

    def _make_context(self, is_paused: bool = True) -> CallbackContext:
        return CallbackContext(
            run_directory=self.path,
            experiment=self.config.experiment,
            settings=self.config.setting_values,
            step=self.state.step,
            total_steps=self.record.steps,
            steps_per_epoch=self.input_pipeline.steps_per_epoch,
            is_paused=is_paused,
            _model=self.state.model,
            _stop_event=self.state.stop_event,
        )

    def _open_run(self, run: RunDirectory) -> None:
        state, record = self.state, self.record
        fingerprints = resume_check.compute_fingerprints(self.splits)
        if run.has_progress():
            resume_check.check_run_resumable(run, self.config, record, fingerprints)
        else:
            run.clear(self.config)
        if arrays := run.load_latest_checkpoint():
            state.restore(arrays)
            self.provenance = provenance.read_stored_provenance(run)
            # A stop holds until the user removes the callbacks or asks for another length.
            is_same_request = self.user_callbacks and record.steps == run.record.steps
            if arrays.get("stop_requested") and is_same_request:
                state.stop_event.set()
            log.info(f"Resuming from step {state.step}")
            if self._is_finished(stored := run.record):  # It is only tested again.
                fields = "result", "hardware", "search", "versions"
                record = dataclasses.replace(record, **{f: getattr(stored, f) for f in fields})
        run.write(self.config, record, fingerprints)
        self.provenance |= provenance.Provenance.from_splits(self.splits, fingerprints)
        provenance.write_provenance(run, self.provenance)
        self._log_summary(run)
        self._warn_of_overlap(fingerprints)

    def _is_finished(self, stored: Record) -> bool:
        """Returns whether `stored` has the result of the restored state, and no step remains."""
        state = self.state
        if not stored.result or stored.result["steps"] != state.step:
            return False
        is_stopped = state.stop_event.is_set() or state.should_stop_early(
            self.recipe.stopping_window
        )
        return is_stopped or state.step == self.record.steps

    def _log_summary(self, run: RunDirectory) -> None:
        state, record = self.state, self.record
        parameter_count = sum(math.prod(weight.shape) for weight in state.model.trainable_weights)
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        size = f" of {record.schema.num_points} points" if record.schema.num_points else ""
        log.info(
            f"Training {record.name} ({parameter_count:,} parameters) for "
            f"{format_count(record.steps, 'step')} on {self.device_summary}, in {run.path}\n"
            f"{self.splits[TRAIN].unit.capitalize()}{size}: {counts}"
        )
        log.info(data_summary.format_features(self.config.experiment.source, record.schema))
        if self.label_counts:
            log.info(data_summary.format_label_counts(self.label_counts, record.schema))
        if record.search:
            log.info("Neighbor search: {name}, since {reason}.".format(**record.search))

    def _warn_of_overlap(self, fingerprints: Fingerprints) -> None:
        for name in filter(self.splits.__contains__, (VALIDATION, TEST)):
            overlap = self.provenance.find_overlap(self.splits[name], fingerprints[name])
            if name == VALIDATION:
                overlap = overlap._replace(validated_on=[], unknown_provenance=[])
            for warning in list_overlap_warnings(overlap):
                log.warning(f"The {name} scores will be marked {warning}.")

    def _run_steps(self) -> None:
        try:
            if self.has_peers:
                self._check_settings_match_chief()
                self._broadcast_state()
            TrainingLoop(
                self.step,
                self.state,
                self.input_pipeline,
                self.recipe,
                self.schedule,
                self.record.steps,
                self.callbacks,
                self._make_context,
                self.lock,
            ).run_steps()
        except devices.PEER_ERRORS as error:
            if self.has_peers:
                raise WorkerLostError from error
            raise

    def _check_settings_match_chief(self) -> None:
        digest = resume_check.compute_settings_digest(self.config, self.record.seed)
        arrays = devices.broadcast_from_chief(self.strategy, [np.frombuffer(digest, np.uint8)])
        if arrays[0].tobytes() != digest:
            raise InputError(
                "This worker's settings or seed differ from the chief's. Pass the same flags to "
                f"every worker and, to resume a run of an older format, copy {self.path} to each."
            )

    def _broadcast_state(self) -> None:
        variables = list(self.state.get_variables().values())
        arrays = [np.array(self.state.step), *(variable.numpy() for variable in variables)]
        step, *values = devices.broadcast_from_chief(self.strategy, arrays)
        self.state.step = int(step)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
