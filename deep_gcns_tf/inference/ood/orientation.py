"""Geometric evidence of which way is up: the ground outdoors, and furniture indoors."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deep_gcns_tf.io.clouds.color import subsample_rows
from deep_gcns_tf.transforms.coordinates import NormalizedCloud

GROUND_CELL_COUNT = 6  # Along each side of an example: so few that most contain a ground point.
# In reference lengths. The upper limit keeps an even canopy from passing for the ground.
MIN_ROUGHNESS, MAX_ROUGHNESS = 1 / 32, 1 / 8
MIN_OBJECT_HEIGHT = 1 / 4  # Also in reference lengths. A ditch resembles an inverted hedge.
MIN_RETURN_COUNT = 500  # Fewer points of pulses with several returns give less evidence.
MIN_SHEET_RATIO = 16  # Of height to thickness. A transect through a forest has less.

LAYER_COUNT = 24  # In a room's height: 12 cm each in a room of 2.9 m.
MAX_WINDOW_POINTS = 50_000


def _compute_cells(positions: np.ndarray) -> np.ndarray:
    """Returns each point's flat index in a stack of horizontal grids, one for each example."""
    cells = np.arange(len(positions))[:, None]
    for values in positions[..., 0], positions[..., 1]:
        offsets = values - values.min(axis=1, keepdims=True)
        sides = (offsets.max(axis=1, keepdims=True) + MIN_ROUGHNESS) / GROUND_CELL_COUNT
        indices = np.minimum((offsets / sides).astype(np.intp), GROUND_CELL_COUNT - 1)
        cells = cells * GROUND_CELL_COUNT + indices
    return cells.ravel()


def _compute_surfaces(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (examples, rows, columns) highest and lowest z, with NaN for an empty cell."""
    cells, heights = _compute_cells(positions), positions[..., 2].ravel()
    shape = 2, len(positions), GROUND_CELL_COUNT, GROUND_CELL_COUNT
    top, bottom = np.full(shape, np.nan, heights.dtype)
    np.fmax.at(top.ravel(), cells, heights)
    np.fmin.at(bottom.ravel(), cells, heights)
    return top, bottom


def _list_triples(grids: np.ndarray) -> np.ndarray:
    """Returns the (n, 3) runs of three occupied cells along the rows and columns of `grids`."""
    triples = np.concatenate([sliding_window_view(grids, 3, i).reshape(-1, 3) for i in (1, 2)])
    return triples[~np.isnan(triples).any(axis=1)]


def compute_ground_asymmetry(positions: np.ndarray) -> float:
    """Returns the mean log ratio of the roughness of the highest surface to that of the lowest.

    It is positive if objects stand on a smooth ground, and negating z negates it. Roughness is the
    second difference between grid cells, so a slope has none.

    Args:
        positions: (examples, points, 3), in reference lengths.
    """
    top, bottom = map(_list_triples, _compute_surfaces(positions))
    roughness = np.minimum(abs(np.diff([top, bottom], 2)[..., 0]), MAX_ROUGHNESS) + MIN_ROUGHNESS
    has_object = (top - bottom).max(axis=1) > MIN_OBJECT_HEIGHT
    log_ratios = np.log(roughness[0] / roughness[1])[has_object]
    # An example has more triples than this, so a sliver gives little evidence.
    return float(log_ratios.sum() / max(len(top), GROUND_CELL_COUNT**2))


def compute_return_order(positions: np.ndarray, returns: np.ndarray) -> float:
    """Returns 1 if the first of a pulse's returns are all above the last ones, and -1 if below.

    Args:
        positions: (examples, points, 3), in reference lengths.
        returns: (examples, points, 2), the channel `pulse_returns`.
    """
    orders = np.sign(returns[..., 0] - returns[..., 1]).ravel()  # 0 for a single return.
    indices = np.flatnonzero(orders)
    cells, heights = _compute_cells(positions)[indices], positions[..., 2].ravel()[indices]
    means = np.bincount(cells, heights)[cells] / np.bincount(cells)[cells]
    return float(np.sign(heights - means) @ orders[indices] / max(len(indices), MIN_RETURN_COUNT))


def _rotate_to_vertical(points: NormalizedCloud, axis: int, length: float) -> np.ndarray:
    """Returns a subsample as one example, with `axis` as z, in units of `length`."""
    return np.roll(subsample_rows(points.positions), 2 - axis, axis=1)[None] / length


def compute_sideways_asymmetry(points: NormalizedCloud, reference_length: float) -> float:
    """Returns the absolute ground asymmetry along a cloud's shortest axis, or 0 if that is z."""
    axis = int(points.extent.argmin())
    if axis == 2:
        return 0.0
    return abs(compute_ground_asymmetry(_rotate_to_vertical(points, axis, reference_length)))


def is_vertical_sheet(points: NormalizedCloud, reference_length: float) -> bool:
    """Returns whether a cloud is one upright surface, as bare terrain on its side is."""
    axis = int(points.extent.argmin())
    if axis == 2:
        return False
    thickness, height = (
        np.nanmedian(np.subtract(*_compute_surfaces(example)))
        for example in (_rotate_to_vertical(points, i, reference_length) for i in (axis, 2))
    )
    return bool(height > MIN_SHEET_RATIO * max(thickness, MAX_ROUGHNESS))


def compute_furniture_fractions(positions: np.ndarray, room_height: float) -> np.ndarray:
    """Returns the fraction of the floor that is under a table or a seat, if each axis were up.

    Args:
        positions: (n, 3). Only a window of a few rooms around the median is read.
        room_height: The height of a typical room.

    Returns:
        (3, 2), for x, y and z pointing up and pointing down.
    """
    subset = positions[:: max(len(positions) // 1000, 1)]
    center = subset[abs(subset - np.median(subset, axis=0)).sum(axis=1).argmin()]
    is_near = [abs(positions[:, axis] - center[axis]) < 2 * room_height for axis in range(3)]
    indices = np.flatnonzero(np.all(is_near, axis=0))
    if len(indices) > MAX_WINDOW_POINTS:
        indices = np.random.default_rng(0).choice(indices, MAX_WINDOW_POINTS)
    window = positions[indices].T / (room_height / LAYER_COUNT)
    # Clipping keeps a reflection from displacing the floor.
    low, high = np.percentile(
        window[:, :: len(indices) // 5000 + 1], [0.5, 99.5], axis=1, keepdims=True
    )
    cells = (np.clip(window, low, high) - low).astype(np.intp)
    grid = np.zeros(cells.max(axis=1) + 1, bool)
    grid[tuple(cells)] = True
    columns = [np.moveaxis(grid, axis, -1)[grid.any(axis)] for axis in range(3)]
    return np.array([[_measure_furniture(x), _measure_furniture(x[:, ::-1])] for x in columns])


def _measure_furniture(columns: np.ndarray) -> float:
    """Returns the fraction of (n, layers) occupancies with a floor, a thin surface, then a gap."""
    if not 16 <= columns.shape[1] < 2 * LAYER_COUNT:  # The pattern spans 16 layers.
        return 0.0
    has_floor = columns[:, :2].any(axis=1) & ~columns[:, 2]
    if has_floor.sum() <= columns[:, 10:12].any(axis=1).sum():
        return 0.0  # Without a floor sheet, scattered points would match by chance.
    has_surface = (columns[:, 5:9] & ~columns[:, 3:7] & ~columns[:, 7:11]).any(axis=1)
    has_gap = ~columns[:, 10:16].any(axis=1)
    return np.sum(has_floor & has_surface & has_gap) / max(len(columns), LAYER_COUNT**2)
