"""Reads what a run stores about its training clouds in `training_data.json`."""

import json
from typing import Any

import laspy
import numpy as np

from deep_gcns_tf.datasets.clouds.assignment import assign_clouds
from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.datasets.clouds.layouts import discover_clouds
from deep_gcns_tf.datasets.clouds.validation import UNIT_TOLERANCE
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.inference.labeller import TrainedModel
from deep_gcns_tf.inference.ood.probe import Statistics
from deep_gcns_tf.io.clouds import las_units
from deep_gcns_tf.transforms.coordinates import Units
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TRAIN
from deep_gcns_tf.utils.logging import log

FILE_NAME = "training_data.json"


def write_statistics(run: TrainedModel, statistics: Statistics, signature: str) -> None:
    """Stores the training units, and the statistics of the weights that have `signature`."""
    stored = {name: np.asarray(value).tolist() for name, value in statistics.items()}
    stored |= {"units": _read_units_from_training_files(run), "weights": signature}
    files.write_json(run.folder / FILE_NAME, stored)


def read_statistics(run: TrainedModel, signature: str) -> Statistics | None:
    """Returns the stored statistics, if they are of the weights that have `signature`."""
    stored = _read_file(run)
    if stored.get("weights") != signature:
        return None
    return {name: np.array(stored[name]) for name in stored.keys() - {"units", "weights"}}


def _read_file(run: TrainedModel) -> dict[str, Any]:
    path = run.folder / FILE_NAME
    with translate_read_errors(path, "a run's training statistics"):
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def read_training_units(run: TrainedModel) -> Units | None:
    """Returns the units that the training files stated, if any."""
    stored = _read_file(run)
    units = stored["units"] if stored else _read_units_from_training_files(run)
    return (units[0], units[1]) if units else None


def _read_units_from_training_files(run: TrainedModel) -> Units | None:
    if run.steps is None:  # Imported weights were trained on S3DIS, in meters.
        return 1.0, 1.0
    file_units = set()
    try:
        discovered = discover_clouds(run.selection, None)
        clouds, names, _ = assign_clouds(discovered, run.selection, BlockSettings())
        if not isinstance(clouds, dict):
            return None
        for name in names[TRAIN]:
            if clouds[name].is_las:
                (path,) = clouds[name].files
                with translate_read_errors(path, "LAS"), laspy.open(path) as reader:
                    file_units.add(las_units.read_crs_units(reader.header).units)
    except InputError:  # The training data has moved.
        return None
    stated_units = [units for units in file_units if units]
    if stated_units and not np.allclose(stated_units, stated_units[0], rtol=UNIT_TOLERANCE):
        log.warning("The training files state different units. Set PointClouds.units to convert.")
        return None
    return min(stated_units, default=None)
