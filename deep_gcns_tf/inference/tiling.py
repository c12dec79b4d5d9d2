"""Partitions a cloud's points into blocks.

The cloud is tiled with the columns that training used. A column's points are shuffled and split
into as many blocks as needed, so each block resembles a training sample and time is linear in the
number of points.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.ood.detector import sample_stratified_items
from deep_gcns_tf.inference.prepared_cloud import CHUNK_SIZE, Chunk, Predict, PreparedCloud
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.transforms.blocks import compute_block_features, is_too_sparse
from deep_gcns_tf.transforms.coordinates import NormalizedCloud
from deep_gcns_tf.utils.constants import BATCH_SIZE
from deep_gcns_tf.utils.logging import create_progress_bar

MAX_CELLS_ALONG_AXIS = 1e9
SAMPLE_BLOCK_COUNT = 32

Block = tuple[np.ndarray, int]  # Point indices, and how many of the leading ones it predicts.


class Tiling:
    """The occupied cells of a square grid over a cloud, offset by `shift` cells."""

    def __init__(self, points: NormalizedCloud, size: float, shift: float = 0.0) -> None:
        self.points, self.size = points, size

        def convert_to_cells(lengths: np.ndarray) -> np.ndarray:
            # Rounded, so that noise from a far origin cannot move a point across a border.
            return np.round(lengths / size + shift, 5)

        counts = np.maximum(np.ceil(convert_to_cells(points.extent[:2])), 1).astype(np.int64)
        x, y = (
            np.minimum(convert_to_cells(points.positions[:, axis]).astype(np.int64), count - 1)
            for axis, count in enumerate(counts)
        )
        self.row_length = counts[1] + 1  # A padding cell separates consecutive rows.
        cells = x * self.row_length + y
        self.order = np.argsort(cells, kind="stable")
        self.cells, self.counts = np.unique(cells, return_counts=True)
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])

    def get_point_indices(self, cell_index: int) -> np.ndarray:
        return self.order[self.starts[cell_index] : self.starts[cell_index + 1]]

    def find_context_indices(self, cell_index: int) -> np.ndarray:
        """Returns the points in a cell-sized window that is centered on a cell's points."""
        members = self.get_point_indices(cell_index)
        centers = self.cells[cell_index] + self.row_length * np.array([-1, 0, 1])
        spans = self.starts[np.searchsorted(self.cells, centers[:, None] + [-1, 2])]
        nearby = np.concatenate([self.order[first:stop] for first, stop in spans])
        xy = self.points.positions[:, :2]
        offsets = abs(xy[nearby] - xy[members].mean(axis=0))
        return np.union1d(members, nearby[(offsets <= self.size / 2).all(axis=1)])

    def iterate_blocks(self, num_points: int, min_points: int, seed: int = 0) -> Iterator[Block]:
        for cell_index in range(len(self.cells)):
            yield from self.split_cell(cell_index, num_points, min_points, seed)

    def split_cell(
        self, cell_index: int, num_points: int, min_points: int, seed: int = 0
    ) -> Iterator[Block]:
        rng = np.random.default_rng([self.cells[cell_index], seed])
        members = rng.permutation(self.get_point_indices(cell_index))
        is_sparse = len(members) < min_points  # Then it resembles no training block.
        context = self.find_context_indices(cell_index) if is_sparse else members
        for targets in np.array_split(members, math.ceil(len(members) / num_points)):
            padding = rng.choice(context, num_points - len(targets))
            yield np.concatenate([targets, padding]), len(targets)


class TiledCloud(PreparedCloud):
    settings: BlockSettings
    sample_probabilities: np.ndarray | None = None  # Set if the model has run on `sample`.

    def __init__(self, cloud: Cloud, settings: BlockSettings) -> None:
        super().__init__(cloud, settings)
        self.usable_indices, self.points = settings.normalize_unlabeled_cloud(cloud)
        if (span := self.points.extent.max()) / settings.block_size > MAX_CELLS_ALONG_AXIS:
            raise InputError(f"{cloud.source} spans {span:g}. Remove its far outliers.")

        # Blocks grow until most points are in a full one, or each point might cost a whole block.
        self.tiling = Tiling(self.points, settings.block_size)
        while is_too_sparse(len(self.usable_indices), len(self.tiling.cells), settings.min_points):
            self.tiling = Tiling(self.points, 2 * self.tiling.size)
        self.is_too_sparse = self.tiling.size > settings.block_size

    def make_inputs(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """Returns the model input for blocks of point indices."""
        points, size = self.points, self.tiling.size
        extent = points.extent if self.settings.room_coordinates else None
        pairs = ((points.positions[block], points.channels[block]) for block in blocks)
        return np.stack([compute_block_features(*pair, size, extent)[0] for pair in pairs])

    @functools.cached_property
    def _sample_blocks(self) -> list[Block]:
        """The first block of some of the columns that are full enough for training."""
        tiling, sizes = self.tiling, (self.settings.num_points, self.settings.min_points)
        is_full = tiling.counts >= min(self.settings.min_points, tiling.counts.max())
        cell_indices = sample_stratified_items(np.flatnonzero(is_full), SAMPLE_BLOCK_COUNT)
        return [next(tiling.split_cell(index, *sizes)) for index in cell_indices]

    def _make_sample(self) -> np.ndarray:
        return self.make_inputs(indices for indices, _ in self._sample_blocks)

    def get_channel_views(self, sample: np.ndarray) -> dict[str, np.ndarray]:
        return self.settings.get_channel_views(sample)

    def predict_chunks(self, predict: Predict, votes: int) -> Iterator[Chunk]:
        if votes == 1:  # Only several votes need all probabilities in memory.
            yield from self._predict_vote(predict, 0, votes)
            return
        totals = np.zeros((len(self.cloud), len(self.settings.class_names)), np.float32)
        for vote in range(votes):
            for indices, probabilities in self._predict_vote(predict, vote, votes):
                totals[indices] += probabilities
        for start in range(0, len(self.usable_indices), CHUNK_SIZE):
            indices = self.usable_indices[start : start + CHUNK_SIZE]
            yield indices, totals[indices] / votes

    def _predict_vote(self, predict: Predict, vote: int, votes: int) -> Iterator[Chunk]:
        """Predicts on one vote's grid. The grids are evenly offset along a block's diagonal."""
        tiling = Tiling(self.points, self.tiling.size, shift=vote / votes) if vote else self.tiling
        blocks = tiling.iterate_blocks(self.settings.num_points, self.settings.min_points, vote)
        title = f"Vote {vote + 1} of {votes}" if votes > 1 else "Predicting"
        point_count = len(self.usable_indices)
        with create_progress_bar(None, title, "point", total=point_count, unit_scale=True) as bar:
            if not vote and self.sample_probabilities is not None:
                yield self._select_targets(self._sample_blocks, self.sample_probabilities)
                bar.update(sum(count for _, count in self._sample_blocks))
                # A point is the target of one block, so a block's first point identifies it.
                predicted = {indices[0] for indices, _ in self._sample_blocks}
                blocks = (block for block in blocks if block[0][0] not in predicted)
            while batch := list(itertools.islice(blocks, BATCH_SIZE)):
                inputs = self.make_inputs(indices for indices, _ in batch)
                yield self._select_targets(batch, predict(inputs))
                bar.update(sum(count for _, count in batch))

    def _select_targets(self, blocks: list[Block], probabilities: np.ndarray) -> Chunk:
        indices = np.stack([indices for indices, _ in blocks])
        is_target = np.stack([np.arange(len(indices)) < count for indices, count in blocks])
        return self.usable_indices[indices[is_target]], probabilities[is_target]
