"""Batches of shapes."""

import math
from collections.abc import Sequence

import numpy as np

from deep_gcns_tf.datasets.digests import compute_digest, compute_label_digest
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.split import Batch, Scene, Split, count_class_ids
from deep_gcns_tf.transforms.augmentation import Augmentation
from deep_gcns_tf.transforms.transform import PointSet, Transform, apply_augmentation


class ShapeSplit(Split):
    """Sampled shapes. Training resamples their points at each step; evaluation takes the first.

    Args:
        samples: Each shape's (n, 3) points in random order, by name.
        labels: Each shape's class id (), or those of its points (n,).
    """

    unit = "shapes"
    is_thread_safe = True

    def __init__(
        self,
        samples: dict[str, np.ndarray],
        labels: Sequence[np.ndarray],
        schema: Schema,
        augmentation: Augmentation | None,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self.names, self.samples, self.labels = list(samples), list(samples.values()), labels
        self.schema, self.augmentation, self.transforms = schema, augmentation, transforms
        self.num_points = schema.num_points or 0
        self.identities: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.names)

    def _sample_shape(self, index: int, rng: np.random.Generator | None) -> Batch:
        points, labels = self.samples[index], self.labels[index]
        order = np.arange(len(points)) if rng is None else rng.permutation(len(points))
        if len(order) < self.num_points:
            order = np.resize(order, self.num_points)  # Too few points are repeated.
        rows = order[: self.num_points]
        return Batch(points.take(rows, axis=0), labels[rows] if labels.ndim else labels)

    def batch(self, indices: Sequence[int], rng: np.random.Generator | None = None) -> Batch:
        shapes, parameters = [], []
        for index in indices:  # Stored runs depend on the order of the draws.
            shapes.append(self._sample_shape(index, rng))
            if rng is not None and self.augmentation:
                example = PointSet(shapes[-1].inputs)
                parameters.append(self.augmentation.draw_parameters(rng, example))
        points = np.stack([shape.inputs for shape in shapes])
        if parameters and self.augmentation:
            self.augmentation.transform_batch(parameters, PointSet(points))
        if rng is not None and self.transforms:
            for positions in points:
                apply_augmentation(self.transforms, PointSet(positions), rng)
        return Batch(points, np.array([shape.labels for shape in shapes], np.int32))

    def count_labels(self) -> np.ndarray:
        """Counts the shapes, or for parts their sampled points."""
        class_count = len(self.schema.class_names)
        counts = (count_class_ids(labels, class_count) for labels in self.labels)
        return sum(counts, np.zeros(class_count + 1, np.int64))

    def fingerprint(self) -> dict[str, str]:
        digests = {}
        for name, points, labels in zip(self.names, self.samples, self.labels, strict=True):
            label_digest = compute_label_digest(np.atleast_1d(labels), self.schema.class_names)
            digests[name] = compute_digest(points, label_digest)
        return digests

    def compute_identities(self) -> dict[str, str]:
        return self.identities

    def positions(self, index: int) -> np.ndarray:
        return self._sample_shape(index, None).inputs

    def scenes(self, predictions: np.ndarray, count: int) -> list[Scene]:
        """Returns up to `count` shapes. A whole shape's label is repeated for each point."""
        by_shape, scenes = predictions.reshape(len(self), -1), []
        for index in range(0, len(self), math.ceil(len(self) / count)):
            points, labels = self._sample_shape(index, None)
            truth, predicted = (np.resize(ids, len(points)) for ids in (labels, by_shape[index]))
            scenes.append(Scene(self.names[index], points, None, truth, predicted))
        return scenes
