"""A cloud sorted into voxels, so that a crop costs the same however large the cloud is."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.transforms.coordinates import NormalizedCloud

STEPS_PER_VOXEL = 256  # Along one side. Quantizing removes the rounding noise of a far origin.
MAX_VOXELS_ALONG_AXIS = 2_000_000  # So that a voxel's three indices fit in one int64.


class Points(NamedTuple):
    positions: np.ndarray  # (n, 3), in voxels.
    channels: np.ndarray  # (n, c)
    labels: np.ndarray  # (n,)

    def gather_rows(self, rows: np.ndarray) -> "Points":
        return Points(*(array.take(rows, axis=0) for array in self))


@dataclasses.dataclass(frozen=True)
class Voxels:
    """The occupied voxels in order of x, then y, then z. The arrays may be mapped from disk."""

    shape: tuple[int, ...]  # The grid's size along x, y and z.
    keys: np.ndarray  # (v,). Each voxel's index in the flat grid.
    starts: np.ndarray  # (v + 1,). The index of each voxel's first point.
    points: np.ndarray  # (n,) records: `step` within the voxel, `channels` and `label`.

    def __len__(self) -> int:
        return len(self.keys)

    def get_cells(self, voxels: np.ndarray | slice) -> np.ndarray:
        """Returns the (m, 3) grid indices of `voxels`."""
        return np.stack(np.unravel_index(self.keys[voxels], self.shape), axis=-1)

    def get_columns(self, voxels: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns the grid indices of `voxels` along x, and along y."""
        return np.divmod(self.keys[voxels] // self.shape[2], self.shape[1])

    def compute_squared_distances(self, voxels: np.ndarray, center: np.ndarray) -> np.ndarray:
        """Computes the squared horizontal distances from `center`."""
        x, y = self.get_columns(voxels)
        return (x - center[0]) ** 2 + (y - center[1]) ** 2

    def find_nearest_voxels(self, center: np.ndarray, count: int) -> np.ndarray:
        """Returns the `count` voxels nearest in x and y to `center`, even if it is off the grid."""
        if len(self) <= count:
            return np.arange(len(self))
        radius = math.isqrt(count) // 2 + 1
        while len(candidates := self._find_voxels_in_disk(center, radius)) < count:
            radius += radius // 2 + 1
        return candidates[
            mask_smallest_values(self.compute_squared_distances(candidates, center), count)
        ]

    def _find_voxels_in_disk(self, center: np.ndarray, radius: int) -> np.ndarray:
        """Returns the voxels in a disk. Those with the same x are a contiguous range of keys."""
        x_size, y_size, z_size = self.shape
        x = np.arange(max(center[0] - radius, 0), min(center[0] + radius + 1, x_size))
        half_widths = np.sqrt(radius**2 - (x - center[0]) ** 2).astype(np.int64)
        y_bounds = np.clip([center[1] - half_widths, center[1] + half_widths + 1], 0, y_size)
        first, stop = np.searchsorted(self.keys, (x * y_size + y_bounds) * z_size)
        lengths = stop - first  # The result concatenates `arange(first[i], stop[i])` for all i.
        return np.repeat(stop - np.cumsum(lengths), lengths) + np.arange(lengths.sum())

    def sample_points(
        self, voxels: np.ndarray, origin: np.ndarray, rng: np.random.Generator
    ) -> Points:
        """Draws one point of each voxel, with x and y relative to the column `origin`."""
        records = self.points.take(rng.integers(self.starts[voxels], self.starts[voxels + 1]))
        positions = records["step"].astype(np.float32) / STEPS_PER_VOXEL
        for axis, cells in enumerate(np.unravel_index(self.keys[voxels], self.shape)):
            positions[:, axis] += cells - (*origin, 0)[axis]
        return Points(positions, records["channels"].copy(), records["label"].astype(np.int32))

    def build_interpolation_matrix(self, indices: np.ndarray) -> scipy.sparse.csr_array:
        """Returns the matrix that interpolates voxel values to the points at `indices`.

        It is trilinear between the centers of those of the eight nearest voxels that are occupied.
        """
        containing = np.searchsorted(self.starts, indices, "right") - 1
        cells = self.get_cells(containing)
        offsets = (self.points["step"][indices] + 0.5) / STEPS_PER_VOXEL - 0.5
        keys, weights = self.keys[containing][None], np.ones((1, len(indices)), np.float32)
        strides = self.shape[1] * self.shape[2], self.shape[2], 1
        for axis, (size, stride) in enumerate(zip(self.shape, strides, strict=True)):
            side, fraction = np.sign(offsets[:, axis]).astype(np.int64), abs(offsets[:, axis])
            is_in_grid = (cells[:, axis] + side >= 0) & (cells[:, axis] + side < size)
            keys = np.vstack([keys, keys + side * stride])
            far_weights = weights * fraction * is_in_grid
            weights = np.vstack([weights * (1 - fraction), far_weights], dtype="f4")
        voxels = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
        weights *= self.keys[voxels] == keys
        weights /= weights.sum(axis=0)
        entries = weights.T.ravel(), voxels.T.ravel(), len(keys) * np.arange(len(indices) + 1)
        return scipy.sparse.csr_array(entries, shape=(len(indices), len(self)))


def mask_smallest_values(values: np.ndarray, count: int) -> np.ndarray:
    """Marks up to `count` values, without sorting. Ties go to the lower index."""
    if not 0 < count < len(values):
        return np.full(len(values), count > 0)
    limit = np.partition(values, count - 1)[count - 1]
    is_marked = values < limit
    is_marked[np.flatnonzero(values == limit)[: count - is_marked.sum()]] = True
    return is_marked


def voxelize(cloud: NormalizedCloud, size: float, name: str) -> tuple[Voxels, np.ndarray]:
    """Returns the voxels, and the index in `cloud` of each of their points."""
    if cloud.extent.max() / size >= MAX_VOXELS_ALONG_AXIS - 1:
        raise InputError(
            f"{name} spans {cloud.extent.max() / size:,.0f} voxels of {size:g}, over the limit of "
            f"{MAX_VOXELS_ALONG_AXIS:,}. Check its units and outliers, or split it."
        )
    count, num_channels = cloud.channels.shape
    layout = [("step", np.uint8, 3), ("channels", np.float32, (num_channels,)), ("label", np.int16)]
    points = np.empty(count, layout)
    points["channels"], points["label"] = cloud.channels, cloud.labels

    keys, shape = np.zeros(count, np.int64), []
    for axis, values in enumerate(cloud.positions.T):  # One at a time, to save memory.
        steps = np.rint(values * (STEPS_PER_VOXEL / size)).astype(np.int32)
        cells, points["step"][:, axis] = np.divmod(steps, STEPS_PER_VOXEL)
        shape.append(int(cells.max()) + 1)
        keys *= shape[-1]
        keys += cells

    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return Voxels(tuple(shape), keys[starts], np.append(starts, count), points.take(order)), order
