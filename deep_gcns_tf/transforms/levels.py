"""A crop's points at several scales, with their graphs, as a model's input.

Points are sorted along a Morton curve, which keeps near points together. Every fourth then makes
the next level, so all shapes are static. Graphs come from a tree, without N x N distances.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from deep_gcns_tf.compat.numba_internals import jit_with_cache
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.neighbors.spatial import find_nearest_points

SUBSAMPLING_FACTOR = 4


class Level(NamedTuple):
    """The arrays of one crop, or the tensors of a batch, with one more axis in front."""

    positions: Any  # (n, 3), in voxels.
    neighbors: Any  # (n, graphs, k), nearest first.
    finer: Any = None  # (n, k). Neighbors in the level before, the point itself first.
    parents: Any = None  # (n,). A near point of the next level.

    def get_neighbors(self, block: int) -> Any:
        """Returns the neighbors for a block. Successive blocks cycle through the graphs."""
        return self.neighbors[..., block % self.neighbors.shape[-2], :]


def pack_levels(levels: Sequence[Level], sizes: Sequence[int]) -> dict[str, np.ndarray]:
    """Returns the levels' arrays, padded to `sizes`, by input names such as `neighbors_0`."""
    return {
        f"{name}_{index}": pad_rows(array, sizes[index])
        for index, level in enumerate(levels)
        for name, array in level._asdict().items()
        if array is not None
    }


def unpack_levels(inputs: Any) -> list[Level]:
    """Inverts `pack_levels`."""
    if not (isinstance(inputs, dict) and "positions_0" in inputs):
        raise InputError("Pyramid needs Scenes as its source. Start from pyramid.gin.")
    count = sum(name.startswith("positions_") for name in inputs)
    return [Level(*(inputs.get(f"{name}_{i}") for name in Level._fields)) for i in range(count)]


def build_levels(positions: np.ndarray, ranks: Sequence[np.ndarray]) -> list[Level]:
    """Builds the levels of Morton-ordered points, given each level's (graphs, k) neighbor ranks."""
    levels, finer = [], None
    for index, level_ranks in enumerate(ranks):
        nearest = find_nearest_points(positions, int(level_ranks.max()) + 1)
        parents = _find_parents(nearest) if index + 1 < len(ranks) else None
        levels.append(Level(positions, _select_ranks(nearest, level_ranks), finer, parents))
        positions = positions[::SUBSAMPLING_FACTOR]
        finer = nearest[::SUBSAMPLING_FACTOR, : level_ranks.shape[-1]]
    return levels


def _select_ranks(nearest: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Returns nearest[:, ranks] in row-major order, and without a copy if that is every column."""
    if np.array_equal(ranks, [np.arange(nearest.shape[1])]):
        return nearest[:, None]
    return nearest.take(ranks, axis=1)


@jit_with_cache()
def _find_parents(nearest: np.ndarray) -> np.ndarray:
    """Returns each point's nearest neighbor in the next level, or else its Morton predecessor."""
    parents = nearest[:, 0] // np.int32(SUBSAMPLING_FACTOR)
    for row in range(len(nearest)):
        for neighbor in nearest[row]:
            if neighbor % SUBSAMPLING_FACTOR == 0:
                parents[row] = neighbor // SUBSAMPLING_FACTOR
                break
    return parents


def pad_rows(array: np.ndarray, size: int) -> np.ndarray:
    """Pads to `size` rows by repetition. Padding is never a neighbor, so it affects no point."""
    return array if len(array) == size else np.resize(array, (size, *array.shape[1:]))
