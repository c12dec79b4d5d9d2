"""Predicts on a cloud of any size with overlapping crops of one size.

A voxel's probabilities are the mean over its crops, with weights that fall toward a crop's border,
so no border is visible in the labels. A point's probabilities are interpolated from nearby voxels.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deep_gcns_tf.datasets.clouds import scene_settings
from deep_gcns_tf.datasets.clouds.scene_settings import Inputs, SceneSettings
from deep_gcns_tf.inference.ood.detector import sample_stratified_items
from deep_gcns_tf.inference.prepared_cloud import CHUNK_SIZE, Chunk, Predict, PreparedCloud
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.transforms import PointSet, RandomMirror
from deep_gcns_tf.transforms.crops import crop_around_core, find_cores
from deep_gcns_tf.transforms.voxels import voxelize
from deep_gcns_tf.utils.constants import BATCH_SIZE
from deep_gcns_tf.utils.logging import create_progress_bar
from deep_gcns_tf.utils.threads import CORE_COUNT, get_crop_executor, prefetch_map

SAMPLE_CROP_COUNT = 8
MAX_THREAD_COUNT = 8  # For interpolation. Each holds about 40 MB.


class View(NamedTuple):
    """A crop as the model sees it. The voxels and weights are in the order of its rows."""

    inputs: Inputs
    voxels: np.ndarray
    weights: np.ndarray


class CroppedCloud(PreparedCloud):
    settings: SceneSettings

    def __init__(self, cloud: Cloud, settings: SceneSettings) -> None:
        super().__init__(cloud, settings)
        self._sample_views: dict[int, View] = {}
        self.usable_indices, self.points = settings.normalize_unlabeled_cloud(cloud)
        self.points = settings.arrange_cloud(self.points)
        self.voxels, self.order = voxelize(self.points, settings.voxel_size, cloud.source)
        # The voxels now contain the points, so these are only for figures and messages.
        positions, no_channels = self.points.positions.astype(np.float32), np.empty((0, 0))
        self.points = dataclasses.replace(self.points, positions=positions, channels=no_channels)

    @functools.cached_property
    def cores(self) -> list[np.ndarray]:
        return find_cores(self.voxels, self.settings.num_points, self.settings.overlap)

    def make_view(self, index: int) -> View:
        """Crops around a core. Indices past the last core wrap around, with other random draws."""
        if index in self._sample_views:
            return self._sample_views[index]
        settings, rng = self.settings, np.random.default_rng(index)
        core = self.cores[index % len(self.cores)]
        crop = crop_around_core(self.voxels, core, settings.num_points)
        points = self.voxels.sample_points(crop.voxels, crop.center, rng)
        if settings.uses_mirroring:
            # The model's errors differ between the orientations that it was trained on.
            views = settings.get_channel_views(points.channels, start=0)
            RandomMirror().augment(PointSet(points.positions, views), rng)
        inputs, order = settings.make_crop_inputs(points)
        return View(inputs, crop.voxels[order], crop.weights[order])

    def _make_sample(self) -> Inputs:
        indices = sample_stratified_items(np.arange(len(self.cores)), SAMPLE_CROP_COUNT).tolist()
        views = list(get_crop_executor().map(self.make_view, indices))
        self._sample_views = dict(zip(indices, views, strict=True))
        return scene_settings.stack_inputs([view.inputs for view in views])

    def get_channel_views(self, sample: Inputs) -> dict[str, np.ndarray]:
        return self.settings.get_channel_views(sample["features"], start=0)

    def predict_chunks(self, predict: Predict, votes: int) -> Iterator[Chunk]:
        totals = np.zeros((len(self.voxels), len(self.settings.class_names)), np.float32)
        count = votes * self.settings.count_views(len(self.cores))
        with create_progress_bar(None, "Predicting", "crop", total=count) as bar:
            for views in self._prefetch_batches(count):
                batch = predict(scene_settings.stack_inputs([view.inputs for view in views]))
                for (_, voxels, weights), probabilities in zip(views, batch, strict=True):
                    totals[voxels] += weights[:, None] * probabilities[: len(voxels)]
                bar.update(len(views))
        totals /= totals.sum(axis=1, keepdims=True)

        def interpolate_chunk(start: int) -> Chunk:
            indices = np.arange(start, min(start + CHUNK_SIZE, len(self.order)))
            probabilities = self.voxels.build_interpolation_matrix(indices) @ totals
            return self.usable_indices[self.order[indices]], probabilities

        starts = range(0, len(self.order), CHUNK_SIZE)
        yield from prefetch_map(interpolate_chunk, starts, min(CORE_COUNT, MAX_THREAD_COUNT))

    def _prefetch_batches(self, count: int) -> Iterator[Sequence[View]]:
        """Yields batches of views, preparing each while the model runs on the previous one."""
        indices, executor = range(count), get_crop_executor()
        pending = executor.map(self.make_view, indices[:BATCH_SIZE])
        for start in range(BATCH_SIZE, count + BATCH_SIZE, BATCH_SIZE):
            ready = list(pending)
            pending = executor.map(self.make_view, indices[start : start + BATCH_SIZE])
            yield ready
