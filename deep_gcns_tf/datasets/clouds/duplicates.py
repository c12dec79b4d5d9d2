"""Finds two files that contain the same points, such as a room and what `predict` wrote for it."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.spatial

from deep_gcns_tf.datasets.digests import DIGEST_SEPARATOR, compute_digest
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.utils.constants import TRAIN
from deep_gcns_tf.utils.logging import log

SKETCH_POINTS = 32
IDENTITY_SUBSETS, IDENTITY_GRID_CELLS = 4, 32
ROUNDING_TOLERANCE = 1e-3  # Formats round coordinates to millimeters, or to float32.


def compute_sketch(cloud: Cloud) -> dict[str, Any]:
    """Returns a summary that identifies a cloud in any format, where a digest would differ."""
    rows = np.linspace(0, len(cloud) - 1, SKETCH_POINTS).astype(int)
    positions = np.stack([cloud.get_field(axis)[rows] for axis in "xyz"], axis=1)
    return {
        "num_points": len(cloud),
        "num_fields": len(cloud.fields),
        "positions": np.nan_to_num(positions, posinf=0, neginf=0).tolist(),
    }


def compute_identity(sketch: dict[str, Any]) -> str:
    """Returns alternative digests of a sketch's geometry, which no channel or label affects.

    Rounding by another format may move a point to the next grid cell. Each digest covers only a
    subset of the points, so that at least one stays the same.
    """
    positions = np.array(sketch["positions"])
    cell_size = 2 ** np.floor(np.log2((np.ptp(positions, axis=0).max() or 1) / IDENTITY_GRID_CELLS))
    cells = np.round(positions / cell_size) + 0.0  # The sum turns -0 into 0.
    subsets = [cells[start::IDENTITY_SUBSETS] for start in range(IDENTITY_SUBSETS)]
    # Repeated points, such as missed returns, may be common to different clouds.
    subsets = [subset for subset in subsets if 2 * len(np.unique(subset, axis=0)) > len(subset)]
    digests = (compute_digest(str(sketch["num_points"]), rows) for rows in subsets or [positions])
    return DIGEST_SEPARATOR.join(digests)


class Sketch(NamedTuple):
    """A cloud's name and split, followed by the result of `compute_sketch`."""

    name: str
    split: str
    num_points: int
    num_fields: int
    positions: list[list[float]]

    def __str__(self) -> str:
        return f"{self.name} ({self.split})"


def check_duplicates(sketches: Iterable[Sketch], directory: str) -> None:
    """Rejects a copy of a held-out cloud that has more fields, and warns of one in training."""
    by_size = collections.defaultdict(list)
    for sketch in sketches:
        by_size[sketch.num_points].append(sketch)
    for group in by_size.values():
        for pair in _find_matching_pairs(group):
            original, duplicate = sorted(pair, key=lambda sketch: sketch.num_fields)
            if original.split == duplicate.split == TRAIN:
                continue
            description = f"{duplicate} has the points of {original}"
            if duplicate.num_fields > original.num_fields:
                raise InputError(
                    f"{description} and more fields, as an output of `predict` has. "
                    f"Move {duplicate.name} out of {directory}."
                )
            if TRAIN in (original.split, duplicate.split):
                log.warning(f"{description}, so they are not held out.")


def _find_matching_pairs(group: list[Sketch]) -> list[tuple[Sketch, Sketch]]:
    """Returns the pairs whose sketches differ by no more than rounding."""
    positions = np.array([sketch.positions for sketch in group], float)
    points, span = positions.reshape(len(group), -1), np.median(np.ptp(positions, axis=1).max(1))
    tolerance = min(ROUNDING_TOLERANCE, span / 100) + np.finfo(np.float32).eps * abs(points).max()
    pairs = scipy.spatial.KDTree(points).query_pairs(tolerance, p=np.inf)
    return [(group[i], group[j]) for i, j in sorted(pairs)]
