"""The interface of a preprocessed cloud that is cut into blocks or crops."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.transforms.coordinates import NormalizedCloud

CHUNK_SIZE = 100_000  # The number of points in a chunk.

Predict = Callable[[Any], np.ndarray]  # From a batch's inputs to each point's probabilities.
Chunk = tuple[np.ndarray, np.ndarray]  # (m,) indices into a cloud, and (m, classes) probabilities.


class PreparedCloud(abc.ABC):
    """The usable points of a cloud, preprocessed with `settings`."""

    usable_indices: np.ndarray  # The indices of the points that are neither NaN nor outliers.
    points: NormalizedCloud  # The usable points, in the model's units.

    def __init__(self, cloud: Cloud, settings: CloudSettings) -> None:
        self.cloud, self.settings = cloud, settings

    @functools.cached_property
    def sample(self) -> Any:
        """Model inputs from across the cloud. `predict_chunks` reuses them."""
        return self._make_sample()

    @abc.abstractmethod
    def _make_sample(self) -> Any:
        """Prepares a stratified sample of the blocks or crops that prediction needs."""

    @abc.abstractmethod
    def get_channel_views(self, sample: Any) -> dict[str, np.ndarray]:
        """Returns a view of `sample` for each channel."""

    @abc.abstractmethod
    def predict_chunks(self, predict: Predict, votes: int) -> Iterator[Chunk]:
        """Yields each usable point once, with its mean probabilities over `votes` samplings."""
