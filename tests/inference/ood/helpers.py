"""Synthetic scans with a known up axis."""

import numpy as np
from scipy.spatial import KDTree


def make_terrain(seed, side=60.0, density=4.0, gradient=0.0, tree_height=12.0):
    """Returns (n, 3) positions of a smooth ground, with scattered trees, in meters."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, side, (round(density * side**2), 2))
    distances, _ = KDTree(rng.uniform(0, side, (round(side**2 / 150), 2))).query(xy)
    is_tree = (distances < 3) & (rng.random(len(xy)) < 0.7)
    heights = is_tree * tree_height * rng.uniform(0.3, 1, len(xy)) + rng.normal(0, 0.03, len(xy))
    return np.column_stack([xy, heights + gradient * xy[:, 0]])


def make_furnished_room(seed, has_ceiling=True):
    """Returns (n, 3) positions of a 4 x 3 x 2.8 m room with a 2 x 1 m table."""
    rng = np.random.default_rng(seed)
    faces = [((0, 0, 0), (4, 3, 0)), ((1, 1, 0.75), (3, 2, 0.75))]
    faces += [((x, 0, 0), (x, 3, 2.8)) for x in (0, 4)]
    faces += [((0, y, 0), (4, y, 2.8)) for y in (0, 3)]
    faces += [((0, 0, 2.8), (4, 3, 2.8))] * has_ceiling
    return np.vstack([rng.uniform(low, high, (4000, 3)) for low, high in faces])
