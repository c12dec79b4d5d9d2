"""Searches for a learning rate with Optuna, and logs each trial to MLflow's local store.

pip install mlflow-skinny optuna
python examples/own_callback.py
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import deep_gcns_tf as dg

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Must be set before MLflow is imported.

import mlflow
import optuna


class LogToMLflow(dg.Callback):
    """Logs the settings, each step's loss and each evaluation to the active MLflow run."""

    def on_train_begin(self, context: dg.CallbackContext) -> None:
        mlflow.log_params(context.settings)

    def on_step_end(self, context: dg.CallbackContext, metrics: dict[str, Any]) -> None:
        mlflow.log_metric("train/loss", metrics["loss"], context.step)

    def on_evaluation_end(
        self, context: dg.CallbackContext, split: str, metrics: dict[str, Any]
    ) -> None:
        mlflow.log_metric(f"{split}/accuracy", metrics["overall_accuracy"], context.step)


class PruneTrial(dg.Callback):
    """Reports the validation loss to Optuna, and ends the trial if Optuna prunes it."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial, self.best_loss = trial, float("inf")

    def on_evaluation_end(
        self, context: dg.CallbackContext, split: str, metrics: dict[str, Any]
    ) -> None:
        if split == "validation":
            self.best_loss = min(self.best_loss, metrics["loss"])
            self.trial.report(metrics["loss"], context.epoch)
            if self.trial.should_prune():
                raise optuna.TrialPruned(f"Optuna pruned the trial at epoch {context.epoch}.")


def run_trial(trial: optuna.Trial) -> float:
    """Trains with the trial's learning rate, and returns the lowest validation loss."""
    learning_rate = trial.suggest_float("learning_rate", 1e-5, 1e-1, log=True)
    pruning = PruneTrial(trial)
    with mlflow.start_run(run_name=f"trial_{trial.number}"):
        dg.train(
            "demo_graph.gin",
            run_dir=study_directory / f"trial_{trial.number}",
            bindings=[f"LEARNING_RATE={learning_rate}", "EPOCHS=20"],
            callbacks=[LogToMLflow(), pruning],
        )
    return pruning.best_loss


output_directory = Path("runs/own_callback").resolve()
output_directory.mkdir(parents=True, exist_ok=True)
# A run directory cannot be reused with another learning rate, so each study has a new directory.
study_directory = Path(tempfile.mkdtemp(prefix="study_", dir=output_directory))
mlflow.set_tracking_uri(f"sqlite:///{output_directory / 'mlflow.db'}")
mlflow.set_experiment("learning_rate")

study = optuna.create_study(
    sampler=optuna.samplers.RandomSampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=5),
)
for initial_rate in 1e-2, 1e-5:
    study.enqueue_trial({"learning_rate": initial_rate})
study.optimize(run_trial, n_trials=3)
print(f"Best parameters: {study.best_params}")
