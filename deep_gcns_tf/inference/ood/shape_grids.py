"""Compares shapes by coarse occupancy grids, in any of four rotations about z."""

import numpy as np
from scipy import ndimage

GRID_SIZE = 8  # Cells along each axis.
GRID_SHAPE = GRID_SIZE, GRID_SIZE, GRID_SIZE
ESTIMATE_REFERENCE_COUNT = 16
MAX_SINGLE_THREAD_MULTIPLICATIONS = 2**18  # OpenBLAS starts its threads for a larger product.

# For each rotation, the permutation of a flat grid's cells.
_ROTATIONS = np.stack([np.rot90(np.arange(GRID_SIZE**3).reshape(GRID_SHAPE), i) for i in range(4)])
# Each column is an orbit: four cells that the rotations map to each other.
_ORBITS = _ROTATIONS[:, : GRID_SIZE // 2, : GRID_SIZE // 2].reshape(4, -1)


def compute_grids(points: np.ndarray) -> np.ndarray:
    """Returns a unit vector for each of (shapes, n, 3): the root of each cell's point fraction."""
    x, y, z = np.clip((points + 1) * (GRID_SIZE / 2), 0, GRID_SIZE - 1).astype(np.int32).T
    shape = len(points), *GRID_SHAPE
    cells = np.ravel_multi_index((np.arange(len(points)), x, y, z), shape)
    counts = np.bincount(cells.ravel(), minlength=np.prod(shape)).astype(np.float32)
    smoothed = ndimage.gaussian_filter(counts.reshape(shape), 0.5, axes=(1, 2, 3))
    return np.sqrt(smoothed / points.shape[1]).reshape(len(points), -1)


def compute_distances(grids: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Returns each grid's distance to the nearest of `references`, over the four rotations."""
    similarities = _compute_dot_products(references, grids[:, _ROTATIONS].reshape(-1, GRID_SIZE**3))
    return _convert_to_distances(similarities.max(axis=0).reshape(len(grids), -1).max(axis=1))


def _compute_dot_products(references: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Returns `references @ queries.T`, computed on one thread.

    OpenBLAS's threads busy-wait after a product, on the cores that the model's next pass needs.
    """
    columns = np.ascontiguousarray(queries.T)
    size = max(MAX_SINGLE_THREAD_MULTIPLICATIONS // columns.size, 1)
    starts = range(0, len(references), size)
    return np.concatenate([references[start : start + size] @ columns for start in starts])


def _convert_to_distances(similarities: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * similarities, 1e-6))


def _compute_orbit_norms(grids: np.ndarray) -> np.ndarray:
    return np.linalg.norm(grids[:, _ORBITS], axis=1)


class GridIndex:
    """Reference grids, searched with a lower bound on the distance that excludes most of them.

    A rotation does not change the norm of an orbit's cells. By the Cauchy-Schwarz inequality, the
    dot product of those norms therefore bounds that of the grids, at 1/16 of the cost.
    """

    def __init__(self, references: np.ndarray) -> None:
        self.references, self._orbit_norms = references, _compute_orbit_norms(references)

    def compute_near_distances(self, grids: np.ndarray, index: int, max_ratio: float) -> np.ndarray:
        """Returns `compute_distances` for `grids[index]`, and for grids within `max_ratio` of it.

        The distance of a grid that is over `max_ratio` times as far may be overestimated.
        """
        max_similarities = _compute_dot_products(self._orbit_norms, _compute_orbit_norms(grids))
        bounds = _convert_to_distances(max_similarities + 1e-5).T
        likely_indices = np.argsort(bounds[index])[:ESTIMATE_REFERENCE_COUNT]
        (estimate,) = compute_distances(grids[[index]], self.references[likely_indices])
        is_near = (bounds <= estimate * max(max_ratio, 1)).any(axis=0)
        return compute_distances(grids, self.references[is_near])
