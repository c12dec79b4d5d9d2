"""Covers a cloud with overlapping crops.

The cloud is bisected recursively along its longer side, into cores that are a fraction of a
crop. Each core's crop adds the nearest voxels around it. So, from an overlap of 2, every voxel lies
well inside a crop. The number of crops grows as the number of voxels.
"""

import math
from typing import NamedTuple

import numpy as np

from deep_gcns_tf.transforms.voxels import Voxels, mask_smallest_values

# Limits on a core's squared radius, relative to its crop's. Below an overlap of 2 no rectangular
# core fits inside its crop, so its corners may protrude.
MAX_CORE_FRACTION, MAX_PROTRUDING_FRACTION = 0.85, 1.6


class Crop(NamedTuple):
    center: np.ndarray  # (2,). A column of the grid.
    voxels: np.ndarray  # (m,). The core's come first.
    weights: np.ndarray  # (m,). They decay toward the boundary, where points lack context.


def crop_around_core(voxels: Voxels, core: np.ndarray, size: int) -> Crop:
    """Extends `core` to `size` voxels with those nearest to its center."""
    center = _compute_center(voxels, core)
    nearest = voxels.find_nearest_voxels(center, size)
    context = nearest[~np.isin(nearest, core, assume_unique=True)]
    is_selected = mask_smallest_values(
        voxels.compute_squared_distances(context, center), size - len(core)
    )
    indices = np.concatenate([core, context[is_selected]])
    distances = voxels.compute_squared_distances(indices, center)
    weights = np.sqrt(1 - distances / (distances.max() + 1))
    return Crop(center, indices, weights.astype(np.float32))


def find_cores(voxels: Voxels, size: int, overlap: float) -> list[np.ndarray]:
    """Partitions the voxels into cores, so that each is in about `overlap` crops of `size`."""
    all_voxels = np.arange(len(voxels))
    if len(voxels) <= size:
        return [all_voxels]
    limit = MAX_CORE_FRACTION if overlap >= 2 else MAX_PROTRUDING_FRACTION
    cores, stack = [], [(all_voxels, math.ceil(overlap * len(voxels) / size))]
    while stack:
        core, count = stack.pop()
        if len(core) == 1 or (count == 1 and _is_compact(voxels, core, size, limit)):
            cores.append(core)
            continue
        count = min(max(count, 2), len(core))
        x, y = voxels.get_columns(core)
        core = core[np.argsort(x if np.ptp(x) >= np.ptp(y) else y, kind="stable")]
        left_count = count // 2
        split_index = len(core) * left_count // count
        stack += [(core[split_index:], count - left_count), (core[:split_index], left_count)]
    return cores


def _compute_center(voxels: Voxels, core: np.ndarray) -> np.ndarray:
    return np.array([(values.min() + values.max()) // 2 for values in voxels.get_columns(core)])


def _is_compact(voxels: Voxels, core: np.ndarray, size: int, limit: float) -> bool:
    """Returns False for a core that is elongated or spans a gap, with other voxels in between."""
    center = _compute_center(voxels, core)
    boundary = voxels.compute_squared_distances(
        voxels.find_nearest_voxels(center, size), center
    ).max()
    squared_radius = voxels.compute_squared_distances(core, center).max()
    return bool(squared_radius <= limit * boundary)
