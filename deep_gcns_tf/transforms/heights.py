"""Height features relative to nearby points, which do not depend on the origin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deep_gcns_tf.transforms import terrain

REFERENCE_VOXEL_COUNT = 16  # The reference length, in voxels.
LOG_HEIGHT_UNIT = 0.25  # In voxels. Logarithmic heights are linear below it.
LOG_HEIGHT_SCALE = 3
ABOVE_TERRAIN = "above_terrain"
FLOOR_PERCENTILE = 0.5  # Not the lowest point, which may be a reflection.
LOCAL_KINDS = "above_lowest", "below_highest"  # These have a radius.


class HeightFeature(NamedTuple):
    """One column of the model's input."""

    kind: str  # "above_floor", ABOVE_TERRAIN, or one of LOCAL_KINDS.
    radius: float | None = None  # In the clouds' units.

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.radius:g}" if self.radius else self.kind

    def compute_values(self, positions: np.ndarray, voxel_size: float) -> np.ndarray:
        """Computes the feature for each point of a crop, in voxels like `positions`."""
        z = positions[:, 2]
        if self.radius is None:
            return z - np.percentile(z, FLOOR_PERCENTILE)
        values = -z if self.kind == "above_lowest" else z
        return _compute_local_max(positions, values, self.radius / voxel_size) - values


def compute_height_columns(
    features: Sequence[HeightFeature], positions: np.ndarray, voxel_size: float
) -> list[np.ndarray]:
    """Returns the input column of each of `features`, of which those of the terrain come first."""
    radii = [f.radius / voxel_size for f in features if f.radius and f.kind == ABOVE_TERRAIN]
    if not radii:
        return [f.compute_values(positions, voxel_size) / REFERENCE_VOXEL_COUNT for f in features]
    positions = terrain.remove_slope(positions)
    heights = terrain.compute_heights_above_terrain(positions, radii)
    heights += [feature.compute_values(positions, voxel_size) for feature in features[len(radii) :]]
    # Centimeters matter near the ground, and a tower should resemble a house.
    return [np.arcsinh(values / LOG_HEIGHT_UNIT) / LOG_HEIGHT_SCALE for values in heights]


def _compute_local_max(positions: np.ndarray, values: np.ndarray, radius: float) -> np.ndarray:
    """Returns the maximum value in the 3 x 3 grid cells of side `radius` around each point."""
    width = max(np.ptp(axis) for axis in positions.T[:2])
    side = max(radius, width / terrain.MAX_CELLS_ALONG_AXIS)
    cells, shape = terrain.compute_cells(positions, side)
    highest = np.full(shape, -np.inf, values.dtype)
    np.maximum.at(highest.ravel(), cells, values)
    return ndimage.maximum_filter(highest, size=3).ravel()[cells]
