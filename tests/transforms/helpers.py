"""Inputs for the tests of voxels, crops and levels."""

import numpy as np

import deep_gcns_tf as dg
from deep_gcns_tf.inference.cropping import CroppedCloud
from deep_gcns_tf.io.clouds import npy
from deep_gcns_tf.transforms.coordinates import NormalizedCloud
from tests.helpers import make_room

SMALL_SCENES = {
    "overlap": 2.5,
    "num_points": 256,
    "num_levels": 2,
    "neighbors": 4,
    "voxel_size": 0.125,
}
LAYOUTS = {
    "room": (30, 20, 6, 4000),
    "corridor": (900, 3, 3, 4000),
    "two clusters": (12, 12, 12, 3000),
    "pole": (1, 1, 900, 2000),
    "sparse": (20_000, 20_000, 20_000, 1500),
}  # The extent and the point count.


def generate_positions(layout):
    *extent, count = LAYOUTS[layout]
    positions = np.random.default_rng(0).uniform(0, extent, (count, 3))
    if layout == "two clusters":
        positions[::2, 0] += 5000
    return positions


def to_normalized_cloud(positions):
    return NormalizedCloud.translate_to_origin(
        positions.copy(), np.zeros((len(positions), 0)), np.zeros(len(positions))
    )


def to_arrays(rows):
    return {"positions": rows[:, :3], "rgb": rows[:, 3:6], "label": rows[:, 6]}


def crop_cloud(rows, **settings):
    return CroppedCloud(
        npy.build_cloud_from_arrays("a", to_arrays(rows)), dg.Scenes(**SMALL_SCENES | settings)
    )


def load_train_split(rows, **settings):
    data = {"a": to_arrays(rows), "b": to_arrays(make_room(5))}
    return dg.Scenes(**SMALL_SCENES | settings).load(dg.Selection("", "b").with_overrides(data))[
        "train"
    ]
