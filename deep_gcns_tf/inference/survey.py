"""Finds the files that are adjoining tiles of one survey, and buffers each with its neighbors.

Two files are neighbors if their bounds are within a buffer's width, they state no different CRS or
units, and their surfaces meet. A file that overlaps another without sharing its points is no tile:
it is one of several epochs or flight strips, or a scan with its own origin.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from deep_gcns_tf.datasets.cache import load_or_compute_array
from deep_gcns_tf.datasets.clouds.scene_settings import SceneSettings
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.tile_borders import (
    Border,
    MergeableCloud,
    compute_signed_distances,
    extract_border,
)
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import create_progress_bar, log

ROUNDING_TOLERANCE = 1 / 32  # In voxels. Two files may round the same point differently.
MIN_SHARED_FRACTION = 0.9  # Of the points in the overlap of two tiles.
SEAM_POINT_COUNT, SEAM_NEIGHBOR_COUNT = 256, 16
MAX_SEAM_STEP = 2  # In voxels, beyond a gradient of 100%.


class Survey:
    """The tiles among the files of one command.

    Args:
        paths: The files.
        read_tile: Returns a file's cloud, and the settings that convert its units.
        cache_key: All that the result of `read_tile` depends on, besides the file.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        read_tile: Callable[[Path], tuple[Cloud, SceneSettings]],
        cache_key: object,
    ) -> None:
        self.read_tile, self.cache_key = read_tile, cache_key
        with create_progress_bar(paths, "Finding neighbors", "file") as progress:
            self.borders = {path: b for path in progress if (b := self._load_border(path))}
        self.paths = list(self.borders)
        self.bounds = np.array([border.bounds for border in self.borders.values()])
        self.tile_paths = set(filter(self._is_tile, self.paths))
        if names := [path.name for path in self.paths if path not in self.tile_paths]:
            log.info(
                f"{len(names):,} files get no buffer, since they overlap others without sharing "
                f"their points, as epochs or separate scans do: {format_names(names)}."
            )

    def _load_border(self, path: Path) -> Border | None:
        try:
            key = "border", self.cache_key
            records = load_or_compute_array(
                [path], key, lambda: extract_border(*self.read_tile(path))
            )
        except Exception as error:  # No fault in one file may block the others.
            reason = error if isinstance(error, InputError) else repr(error)
            log.warning(f"{path.name} is in no buffer: {reason}")
            return None
        return Border.from_cache(records)

    def _iterate_nearby_paths(self, path: Path, max_gap: float) -> Iterator[Path]:
        """Yields the files in the same frame within `max_gap`. A negative gap is an overlap."""
        border, (minima, maxima) = self.borders[path], self.bounds.transpose(1, 0, 2)
        gaps = np.maximum(minima - border.bounds[1], border.bounds[0] - maxima).max(axis=1)
        for index in np.flatnonzero(gaps <= max_gap):
            other = self.paths[index]
            if other != path and border.is_same_frame(self.borders[other]):
                yield other

    def _is_tile(self, path: Path) -> bool:
        for other in self._iterate_nearby_paths(path, -self.borders[path].voxel_size):
            pair = sorted([path, other])
            compute = functools.partial(_compute_shared_fraction, *(self.borders[p] for p in pair))
            fraction = load_or_compute_array(pair, ("overlap", self.cache_key), compute).open()[0]
            if fraction < MIN_SHARED_FRACTION:
                return False
        return True

    def list_neighbors(self, path: Path) -> list[Border]:
        """Returns the borders that the buffer of `path` depends on."""
        if path not in self.tile_paths:
            return []
        nearby_paths = self._iterate_nearby_paths(path, self.borders[path].width)
        return [self.borders[other] for other in nearby_paths if other in self.tile_paths]

    def add_buffer(self, path: Path, cloud: Cloud, settings: SceneSettings) -> Cloud:
        """Returns the points of `cloud`, followed by those of its neighbors that surround it."""
        neighbors = self.list_neighbors(path)
        groups = list(_select_buffer_points(self.borders[path], neighbors)) if neighbors else []
        if not groups:
            return cloud
        point_count = sum(map(len, groups))
        log.info(f"{path}: a buffer of {point_count:,} points from {len(groups)} of its neighbors.")
        return MergeableCloud.from_cloud(cloud, settings).append_points(groups)


def _compute_shared_fraction(first: Border, second: Border) -> tuple[np.ndarray, dict]:
    """Computes the fraction of duplicates where both borders overlap, as an entry of the cache."""
    groups = []
    for border, other in (first, second), (second, first):
        _, positions = border.read_points()
        distances = compute_signed_distances(positions, other.bounds)
        groups.append(positions[(-other.width <= distances) & (distances <= 0)])
    smaller, larger = sorted(groups, key=len)
    tolerance = ROUNDING_TOLERANCE * first.voxel_size
    tree = KDTree(larger, balanced_tree=False)
    distances, _ = tree.query(smaller, p=np.inf, distance_upper_bound=tolerance)
    return np.array([np.isfinite(distances).sum() / max(len(smaller), 1)]), {}


def _select_buffer_points(tile: Border, neighbors: Sequence[Border]) -> Iterator[np.ndarray]:
    """Yields each neighbor's records outside the tile and earlier neighbors, so none repeats."""
    _, tile_positions = tile.read_points()
    tree, covered_bounds = KDTree(tile_positions[:, :2], balanced_tree=False), [tile.bounds]
    for neighbor in neighbors:
        records, positions = neighbor.read_points()
        distances = compute_signed_distances(positions, tile.bounds)
        indices = np.flatnonzero(distances <= tile.width)
        for bounds in covered_bounds:
            clearances = compute_signed_distances(positions[indices], bounds)
            indices = indices[clearances > ROUNDING_TOLERANCE * tile.voxel_size]
        if not len(indices):
            continue
        # Another vertical datum leaves a step at the seam, which would look like a wall.
        seam = positions[indices[np.argsort(distances[indices])[:SEAM_POINT_COUNT]]]
        ranks = range(1, min(SEAM_NEIGHBOR_COUNT, tree.n) + 1)
        gaps, nearest = tree.query(seam[:, :2], list(ranks))
        steps = abs(tile_positions[nearest, 2] - seam[:, 2:]) - gaps
        if np.median(steps.min(axis=1)) <= MAX_SEAM_STEP * tile.voxel_size:
            covered_bounds.append(neighbor.bounds)
            yield records[indices]
