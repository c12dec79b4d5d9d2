"""Identifies the code and the model that computed a prediction."""

import functools
from pathlib import Path

from deep_gcns_tf.datasets.digests import compute_digest
from deep_gcns_tf.inference.labeller import TrainedModel
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.utils.output_ledger import compute_checksum


@functools.cache
def compute_package_digest() -> str:
    """Digests the source files, since installations from Git differ within one version."""
    return compute_digest(*map(compute_checksum, sorted(Path(__file__).parents[1].rglob("*.py"))))


def compute_model_digest(run: TrainedModel) -> str:
    """Digests the package, the config, the schema and the weights, but not the run's path."""
    config_checksum = compute_checksum(RunDirectory(run.folder).config_path)
    weights = (weight.astype(float) for weight in run.model.get_weights())
    return compute_digest(compute_package_digest(), config_checksum, repr(run.schema), *weights)
