"""Finds the noise in a scan by local isolation, however many points it has.

A point is isolated if the box around it contains almost none of the points in the vertical column
through that box. A ratio makes the rule independent of the density, which varies within a scan.
"""

import itertools
import math

import numpy as np

from deep_gcns_tf.transforms.outliers import POINTS_PER_OUTLIER, find_distant_points

POINTS_PER_CELL = 70  # In a typical column of one cell. A box is 3 x 3 x 3 cells.
CELL_HEIGHT = 0.25  # In reference lengths.
MIN_COLUMN_COUNT = 30
MAX_BOX_COUNT = 20  # More are a surface, such as the top of a facade beside a tripod.
PASS_COUNT = 3  # Removing noise isolates the noise that lay near it by chance.
MAX_CELLS_ALONG_AXIS = 2_000_000  # So that a cell's three indices fit in one int64.


def find_isolated_points(positions: np.ndarray, reference_length: float) -> np.ndarray:
    """Marks the points among (n, 3) finite positions that are isolated, or far from all others."""
    if len(positions) < POINTS_PER_OUTLIER:
        return np.zeros(len(positions), bool)
    is_outlier = find_distant_points(positions)
    inliers = positions[~is_outlier] if is_outlier.any() else positions
    side = _estimate_cell_side(inliers, reference_length)
    keys, shape = _compute_keys(inliers, (side, side, CELL_HEIGHT * reference_length))

    cells, counts = np.unique_counts(keys)
    candidates = np.arange(len(cells))
    for _ in range(PASS_COUNT):
        box_counts, column_counts = _count_neighbors(cells, counts, cells[candidates], shape)
        # Where a scan is sparse, as it is far from a tripod, a single point is no evidence.
        limits = np.maximum(column_counts // POINTS_PER_OUTLIER, column_counts >= MIN_COLUMN_COUNT)
        limits = np.minimum(limits, MAX_BOX_COUNT)
        counts[candidates[box_counts <= limits]] = 0
        candidates = candidates[(limits < box_counts) & (box_counts <= PASS_COUNT * limits)]
    is_outlier[~is_outlier] = np.isin(keys, cells[counts == 0])
    return is_outlier


def _count_neighbors(
    cells: np.ndarray, counts: np.ndarray, centers: np.ndarray, shape: list[int]
) -> np.ndarray:
    """Returns the point counts of the box, and of the column, around each of `centers`."""
    _, y_size, z_size = shape
    prefix_sums, totals = np.cumulative_sum(counts, include_initial=True), 0
    for x, y in itertools.product((-1, 0, 1), repeat=2):
        middles = centers + (x * y_size + y) * z_size
        bottoms = middles - middles % z_size
        starts, stops = [middles - 1, bottoms], [middles + 2, bottoms + z_size]
        totals += prefix_sums[cells.searchsorted(stops)] - prefix_sums[cells.searchsorted(starts)]
    return np.asarray(totals)


def _compute_keys(positions: np.ndarray, sides: tuple[float, ...]) -> tuple[np.ndarray, list[int]]:
    """Returns each point's flat index in a grid with an empty border, and the grid's shape."""
    keys, shape = np.zeros(len(positions), np.int64), []
    for values, side in zip(positions.T, sides, strict=False):
        side = max(side, np.ptp(values) / MAX_CELLS_ALONG_AXIS)
        cells = ((values - values.min()) / side).astype(np.int64)
        shape.append(int(cells.max()) + 3)
        keys *= shape[-1]
        keys += cells + 1
    return keys, shape


def _estimate_cell_side(positions: np.ndarray, reference_length: float) -> float:
    """Returns the side of a square that contains `POINTS_PER_CELL` around the median point."""
    keys, _ = _compute_keys(positions, (reference_length, reference_length))
    counts = np.sort(np.unique_counts(keys).counts)
    median_count = counts[counts.cumsum().searchsorted(len(keys) / 2)]
    return reference_length * math.sqrt(POINTS_PER_CELL / median_count)
