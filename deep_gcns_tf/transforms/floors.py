"""Finds a building's floors, so that each point's height is measured from its floor.

Scanners record only the surfaces of a slab. So a floor is a dense layer of points with a
nearly empty one just under it, while a ceiling or a table has walls under it.
"""

import numpy as np

from deep_gcns_tf.transforms.coordinates import NormalizedCloud

LAYERS_PER_FLOOR = 64
DENSE_RATIO, EMPTY_RATIO = 3, 1 / 4  # To the median layer's point count, which is that of walls.
SLAB_LAYER_COUNT = 8  # How far below a dense layer the empty one may lie.
MAX_FLOORS = 100  # A taller cloud is not a building, or is in other units.


def find_floors(heights: np.ndarray, min_height: float) -> list[float]:
    """Returns the heights that separate floors, each at least `min_height` tall."""
    thickness = min_height / LAYERS_PER_FLOOR
    layers, counts = np.unique(np.rint(heights / thickness).astype(np.int64), return_counts=True)
    count_by_layer, median = dict(zip(layers.tolist(), counts, strict=True)), np.median(counts)
    floors = [0]
    for layer in layers[counts > DENSE_RATIO * median].tolist():
        below = range(layer - 1, layer - 1 - SLAB_LAYER_COUNT, -1)
        sparsest = min(below, key=lambda index: count_by_layer.get(index, 0))
        is_tall_enough = floors[-1] + LAYERS_PER_FLOOR <= sparsest <= layers[-1] - LAYERS_PER_FLOOR
        if is_tall_enough and count_by_layer.get(sparsest, 0) < EMPTY_RATIO * median:
            floors.append(sparsest)
    return [layer * thickness for layer in floors[1:]]


def unstack_floors(cloud: NormalizedCloud, min_height: float, gap: float) -> NormalizedCloud:
    """Moves each floor to the ground, `gap` beyond the previous floor along x."""
    if not 2 <= cloud.extent[2] / min_height <= MAX_FLOORS:
        return cloud
    floors = find_floors(cloud.positions[:, 2], min_height)
    if not floors:
        return cloud
    floor_indices = np.searchsorted(floors, cloud.positions[:, 2])
    positions = cloud.positions.copy()
    for index in range(1, len(floors) + 1):
        is_on_floor = floor_indices == index
        positions[is_on_floor, 0] += index * (cloud.extent[0] + gap)
        positions[is_on_floor, 2] -= positions[is_on_floor, 2].min()
    return NormalizedCloud.translate_to_origin(positions, cloud.channels, cloud.labels)
