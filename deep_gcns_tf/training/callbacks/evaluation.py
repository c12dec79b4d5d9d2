"""Validates after each epoch, tests periodically, and writes the final results of a run."""

import dataclasses
import time

import numpy as np

from deep_gcns_tf.callback import CallbackContext
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.datasets.split import Scene, Split
from deep_gcns_tf.inference.evaluation import Evaluator, run_additional_tests
from deep_gcns_tf.inference.labeller import SCENE_COUNT
from deep_gcns_tf.inference.registry import create_labeller
from deep_gcns_tf.inference.report import add_overlap_warnings, report_metrics
from deep_gcns_tf.network import Network
from deep_gcns_tf.runs import checkpoints, provenance
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.loading import LoadedModel
from deep_gcns_tf.tasks.task import Metrics
from deep_gcns_tf.training.callbacks.base import BuiltInCallback, CallbackList
from deep_gcns_tf.training.callbacks.tensorboard import TensorBoardCallback
from deep_gcns_tf.training.state import TrainingState
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TEST, TRAIN, VALIDATION
from deep_gcns_tf.utils.formatting import format_count
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.visualization import plots

MIN_TRAIN_TO_TEST_RATIO = 40  # The training time since the last test, over a test's duration.
INFERENCE_COST_FRACTION = 0.6  # Relative to training on the same example.
TEST_OVERHEAD_SECONDS = 1.0  # Excludes inference and the depth views.


class EvaluationCallback(BuiltInCallback):
    """Passes each result to the `on_evaluation_end` of `callbacks`."""

    def __init__(
        self,
        run: RunDirectory,
        state: TrainingState,
        evaluator: Evaluator,
        splits: dict[str, Split],
        tensorboard: TensorBoardCallback,
        callbacks: CallbackList,
    ) -> None:
        self.run, self.state, self.splits, self.evaluator = run, state, splits, evaluator
        self.task, self.recipe = evaluator.task, run.config.experiment.recipe
        self.tensorboard, self.callbacks = tensorboard, callbacks
        self.tested_at, self.tested_step = time.monotonic(), state.step
        self._best_validation: Metrics | None = None  # Of the best weights, unless resumed since.

    def on_epoch_end(self, context: CallbackContext) -> None:
        if VALIDATION in self.splits:
            self._run_validation(context)
        interval, name = self.recipe.test_every, self.task.main_score
        is_due = context.epoch % interval == 0 if interval else self._is_test_within_budget()
        if is_due and context.step != context.total_steps:
            metrics, scenes = self._score_test_split()
            self._publish_test(context, metrics, scenes)
            log.info(f"Step {context.step}, epoch {context.epoch}: test {name} {metrics[name]:.4g}")

    def _is_test_within_budget(self) -> bool:
        elapsed = time.monotonic() - self.tested_at
        example_count = (self.state.step - self.tested_step) * self.recipe.batch_size
        seconds = INFERENCE_COST_FRACTION * len(self.splits[TEST]) * elapsed / example_count
        seconds += TEST_OVERHEAD_SECONDS + self.tensorboard.depth_views.seconds
        return elapsed > MIN_TRAIN_TO_TEST_RATIO * seconds

    def _score_validation(self) -> Metrics:
        metrics, loss, _ = self.evaluator.evaluate(self.splits[VALIDATION], with_loss=True)
        return metrics | {"loss": loss + float(sum(self.state.model.losses))}

    def _run_validation(self, context: CallbackContext) -> None:
        metrics = self._score_validation()
        score = metrics[self.task.main_score] * (1 if self.task.higher_is_better else -1)
        self.state.record_validation(metrics["loss"], score, self.recipe.keep_best)
        if self.state.best_step == self.state.step:
            self._best_validation = metrics
        self.callbacks.dispatch_evaluation_end(context, VALIDATION, metrics)

    def _select_weights(self, context: CallbackContext) -> Metrics:
        """Restores the weights to test, and returns their entries in the run's result."""
        if VALIDATION not in self.splits:
            return {}
        if context.step % context.steps_per_epoch and not self.run.has_legacy_behavior:
            # No checkpoint has this result, so an extended run equals an uninterrupted one.
            self._run_validation(context)
        self.state.restore_best_weights()
        seen, split = provenance.read_stored_provenance(self.run), self.splits[VALIDATION]
        overlap = seen.find_overlap(split, self.run.fingerprints[VALIDATION])
        metrics = self._best_validation or self._score_validation()
        metrics = metrics | {"protocol": "the validation split"}
        metrics = add_overlap_warnings(metrics, overlap._replace(validated_on=[]))
        metrics["trained_on"] = overlap.trained_on
        return {"best_step": self.state.best_step, VALIDATION: metrics}

    def _score_test_split(self) -> tuple[Metrics, list[Scene]]:
        metrics, _, predictions = self.evaluator.evaluate(self.splits[TEST])
        return metrics, self.splits[TEST].scenes(predictions, SCENE_COUNT)

    def _publish_test(
        self, context: CallbackContext, metrics: Metrics, scenes: list[Scene]
    ) -> None:
        if scenes:
            class_names = self.splits[TEST].schema.class_names
            self.tensorboard.writer.write_scene(context.step, scenes[0], class_names)
        self.callbacks.dispatch_evaluation_end(context, TEST, metrics)
        self.tested_at, self.tested_step = time.monotonic(), context.step

    def finish_run(
        self, context: CallbackContext, network: Network, selection: Selection
    ) -> Metrics:
        """Tests the run's model, then marks the run as finished and returns the metrics."""
        run, state = self.run, self.state
        rows = enumerate(zip(state.losses, state.accuracies, strict=True), 1)
        lines = [f"{step},{loss:.6g},{accuracy:.6g}\n" for step, (loss, accuracy) in rows]
        files.write_text(run.history_path, "".join(["step,loss,accuracy\n", *lines]))
        recent = state.losses[-20:]
        steps = format_count(len(recent), "step")
        log.info(f"Training loss over the last {steps}: {np.mean(recent):.4f}")

        validation = self._select_weights(context)
        weights = checkpoints.describe_weights(state.step, state.best_step)
        loaded = LoadedModel(run, network, weights, state.step)
        labeller = create_labeller(loaded, self.evaluator.predictor, selection, as_is=True)
        labeller.remember_training(self.splits[TRAIN])
        additional: dict[str, Metrics] = {}
        if labeller.main_test:
            additional, scenes = run_additional_tests(labeller, selection, self.task)
            metrics = additional[labeller.main_test]
        else:
            metrics, scenes = self._score_test_split()
        self._publish_test(context, metrics, scenes)
        self.tensorboard.depth_views.write_layer_scalars()
        metrics = report_metrics(run, metrics, self.splits[TEST], selection, weights, additional)
        self.tensorboard.writer.flush()
        if scenes:
            run.write_scenes(scenes)
            figure = plots.draw_scenes(scenes, run.record.schema.class_names)
            plots.save_figure(figure, run.figure_path)
            log.info(f"Ground truth and prediction: {run.figure_path}")
        result = {**metrics, **validation, "main_score": self.task.main_score}
        result |= {"steps": state.step, "seconds": state.seconds}
        run.write_record(dataclasses.replace(run.record, result=result))
        return metrics
