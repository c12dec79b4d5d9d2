"""Batches of blocks."""

import bisect
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from deep_gcns_tf.datasets.cache import CachedArray, Metadata
from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.datasets.clouds.source import SCENE_POINTS, CloudSplit
from deep_gcns_tf.datasets.split import Batch, Scene
from deep_gcns_tf.transforms.coordinates import NormalizedCloud


def pack_cloud(cloud: NormalizedCloud) -> tuple[np.ndarray, Metadata]:
    """Packs a cloud into one array, sorted along x. The first row contains the extent."""
    points = np.column_stack([cloud.positions, cloud.channels, cloud.labels]).astype(np.float32)
    header = np.pad(cloud.extent, (0, points.shape[1] - 3)).astype(np.float32)
    return np.vstack([header, points[np.argsort(points[:, 0], kind="stable")]]), {}


class BlockSplit(CloudSplit):
    """Fixed blocks, as in the paper. With `whole_clouds`, training resamples them."""

    unit = "blocks"

    def __init__(
        self,
        settings: BlockSettings,
        blocks: dict[str, CachedArray],
        protocol: str,
        whole_clouds: Sequence[CachedArray] = (),
    ) -> None:
        self.settings, self.protocol, self.whole_clouds = settings, protocol, whole_clouds
        self.names, self.clouds = list(blocks), list(blocks.values())
        self.metadata = [cloud.metadata for cloud in self.clouds]
        self.starts = np.cumsum([0] + [len(cloud.open()) for cloud in self.clouds])
        num_points, _ = self.clouds[0].open().dtype["points"].shape
        samples = [cloud.open()["points"][:20, :, 2] for cloud in self.clouds[:20]]
        heights = [z.max() * settings.block_size for z in samples if len(z)]
        height = round(float(np.median(heights)), 3) if heights else None
        self.schema = dataclasses.replace(settings.make_schema(height), num_points=num_points)

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None) -> Batch:
        blocks = np.stack([self._get_block(index, rng) for index in indices])
        points, settings = np.ascontiguousarray(blocks["points"]), self.settings
        for cloud_index, block in zip(map(self.find_cloud_index, indices), points, strict=True):
            settings.scale_fields(block, self.metadata[cloud_index].get("offsets", {}))
            if rng is not None:
                settings.augment_block(block, rng)
        return Batch(points, blocks["labels"].astype(np.int32))

    def sample_column(self, column: int, count: int) -> list[np.ndarray]:
        step = math.ceil(len(self) * self.settings.num_points / count)
        return [blocks.open()["points"][:, ::step, column].ravel() for blocks in self.clouds]

    def _get_block(self, index: int, rng: np.random.Generator | None) -> np.ndarray:
        cloud_index = self.find_cloud_index(index)
        fixed = self.clouds[cloud_index].open()[index - self.starts[cloud_index]]
        if rng is None or not self.whole_clouds:
            return fixed

        packed = self.whole_clouds[cloud_index].open()
        cloud = NormalizedCloud(packed[1:, :3], packed[1:, 3:-1], packed[1:, -1], packed[0, :3])
        size, max_offset = self.settings.block_size, self.settings.train_stride / 2
        x, y = fixed["origin"][:2] + size * rng.uniform(-max_offset, max_offset, 2)
        first, stop = (bisect.bisect(cloud.positions[:, 0], x + s * size / 2) for s in (-1, 1))
        column = first + np.flatnonzero(abs(cloud.positions[first:stop, 1] - y) <= size / 2)
        if len(column) < self.settings.min_points:
            return fixed
        return self.settings.sample_block(cloud, column, rng)

    def positions(self, index: int) -> np.ndarray:
        return self.batch([index]).inputs[0, :, :3] * self.settings.block_size

    def assemble_scene(self, cloud_index: int, predictions: np.ndarray) -> Scene:
        blocks = self.clouds[cloud_index].open()
        subset = slice(math.ceil(SCENE_POINTS / len(blocks)))
        points, labels = blocks["points"][:, subset], blocks["labels"][:, subset].ravel()
        positions = points[..., :3] * self.settings.block_size + blocks["origin"][:, None]
        colors = self.settings.get_channel_views(points.reshape(len(labels), -1)).get("rgb")
        predicted = predictions[:, subset].ravel()
        return Scene(self.names[cloud_index], positions.reshape(-1, 3), colors, labels, predicted)
