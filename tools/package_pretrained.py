"""Turns a finished pyramid run, trained in meters, into a pretrained model of the package.

    python tools/package_pretrained.py runs/airborne --training_files TILES...

The result is a run directory with only what prediction and fine-tuning read. It has no optimizer
state, paths or hardware. The run's training data must be present.
"""

import argparse
import dataclasses
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.clouds import duplicates
from deep_gcns_tf.datasets.digests import DIGEST_SEPARATOR
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.predictor import Predictor
from deep_gcns_tf.inference.registry import create_labeller
from deep_gcns_tf.io.clouds.registry import read_cloud
from deep_gcns_tf.runs import checkpoints, loading, pretrained, provenance
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.record import Record
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TRAIN

BINDINGS = [
    "DATA = ''",
    "TEST = '*'",  # So `evaluate` scores all of the user's clouds.
    "VALIDATION = ''",
    "INITIAL_WEIGHTS = None",
    "Experiment.data = %DATA",
    "Experiment.test = %TEST",
    "Experiment.validation = %VALIDATION",
    "Recipe.initial_weights = %INITIAL_WEIGHTS",
    "Scenes.units = (1.0, 1.0)",  # So a file that states feet is converted.
    "Scenes.overlap = 1.4",  # A third fewer crops than 2, and as accurate on held-out tiles.
]


def compute_file_provenance(paths: Sequence[Path]) -> provenance.Provenance:
    """Marks each cloud in `paths` as training data."""
    sketches = (duplicates.compute_sketch(read_cloud(path)) for path in paths)
    digests = [d for s in sketches for d in duplicates.compute_identity(s).split(DIGEST_SEPARATOR)]
    return provenance.Provenance({(TRAIN, d): provenance.WHOLE_EXAMPLE_MASK for d in digests})


def write_minimal_run(run: RunDirectory, target: RunDirectory, name: str) -> None:
    loaded = loading.load_weights(run)
    if not (run.record.result and loaded.steps):
        raise InputError(f"{run.path} has not finished. Run its training command again.")
    weights = checkpoints.read_variables(checkpoints.get_named_weights(loaded.network.model))
    target.checkpoints.save(loaded.steps, checkpoints.add_prefix("model", weights))
    config = Config.load(run.config_path, BINDINGS, allow_unused=True)
    files.write_text(target.config_path, config.text)
    result = {"steps": loaded.steps}
    target.write_record(
        Record(name, run.record.schema, run.record.seed, loaded.steps, result=result)
    )

    # Recomputed, since a model without its training data cannot update outdated statistics.
    predictor = Predictor(loaded.network.model, config.experiment.task.decode)
    packaged = dataclasses.replace(loaded, run=target)
    labeller = create_labeller(packaged, predictor, run.selection, as_is=True)
    labeller.remember_training(run.config.experiment.source.load(run.selection, [TRAIN])[TRAIN])


def package_run(run_dir: Path, name: str, training_files: Sequence[Path] = ()) -> Path:
    """Writes or replaces the pretrained model `name`, and returns its directory."""
    run, directory = RunDirectory(run_dir), pretrained.PRETRAINED_DIRECTORY / name
    seen = provenance.read_provenance(run) | compute_file_provenance(training_files)
    with tempfile.TemporaryDirectory() as temporary:  # A failure leaves the old model intact.
        target = RunDirectory(Path(temporary, name))
        write_minimal_run(run, target, name)
        provenance.write_provenance(target, seen)
        if RunDirectory(directory).exists():
            shutil.rmtree(directory)
        return shutil.copytree(target.path, directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--name", default="airborne")
    description = "the files that the training data was derived from, so that tests recognize them"
    parser.add_argument("--training_files", nargs="+", type=Path, default=[], help=description)
    args = parser.parse_args()
    try:
        print(f"Wrote {package_run(args.run_dir, args.name, args.training_files)}")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
