"""Loads a run's network with its trained weights."""

import dataclasses

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.network import Network
from deep_gcns_tf.runs import checkpoints
from deep_gcns_tf.runs.directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class LoadedModel:
    run: RunDirectory
    network: Network
    description: str  # Identifies the weights, for reports.
    steps: int | None  # None if the weights were imported.


def load_weights(run: RunDirectory, epoch: int | None = None) -> LoadedModel:
    """Loads the weights of `epoch`, by default the best on validation data or else the newest."""
    record = run.record
    arrays = run.load_latest_checkpoint() if epoch is None else run.checkpoints.load_epoch(epoch)
    if arrays is None or not (arrays["step"] or record.imported_from):
        raise InputError(f"{run.path} has no trained weights yet. Train it first.")
    run.check_code()
    network = run.config.build(record.schema)
    step, best_step = int(arrays["step"]), int(arrays.get("best_step", 0))
    if epoch is None and record.result and record.result["steps"] == step:
        best_step = record.result.get("best_step", best_step)  # The last step may have won since.
    best_weights = checkpoints.extract_prefix("best", arrays) if best_step != step else {}
    weights = best_weights or checkpoints.extract_prefix("model", arrays)
    checkpoints.restore_variables(checkpoints.get_named_weights(network.model), weights)

    if record.imported_from:
        return LoadedModel(run, network, f"imported from {record.imported_from}", None)
    if run.is_pretrained:
        return LoadedModel(run, network, f"the pretrained model {record.name}", step)
    if epoch is not None:
        return LoadedModel(run, network, f"epoch {epoch}, at step {step}", step)
    description = checkpoints.describe_weights(step, best_step)
    if record.result is None:
        description += f" (the run has not reached step {record.steps:,})"
    return LoadedModel(run, network, description, best_step or step)
