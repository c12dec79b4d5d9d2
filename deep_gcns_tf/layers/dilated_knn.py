"""The layer that builds a graph from features."""

from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, serializable
from deep_gcns_tf.layers.input_checks import check_clouds
from deep_gcns_tf.neighbors.ranks import draw_stochastic_ranks, get_dilated_ranks
from deep_gcns_tf.neighbors.search import find_neighbors


@serializable
class DilatedKNN(Layer):
    """Selects every d-th of each point's k * d nearest neighbors (Section 3.4).

    Maps features (B, N, C) to indices (B, N, k), nearest first, starting with the point itself.

    Args:
        k: The number of neighbors to select.
        dilation: The stride d between the selected ranks.
        epsilon: The probability that a training call selects a random k of the k * d ranks
            instead. One draw applies to the whole batch.
        channels: The start and stop of the channels to measure distance in; None for all.
        seed: The seed of the random ranks.

    >>> points = tf.constant([[[0.0], [1.0], [3.0], [7.0]]])
    >>> layers.DilatedKNN(k=2, dilation=2)(points).numpy().tolist()
    [[[0, 2], [1, 2], [2, 0], [3, 1]]]
    """

    def __init__(
        self,
        k: int,
        dilation: int = 1,
        epsilon: float = 0.0,
        channels: tuple[int, int] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not all(isinstance(n, int) and n >= 1 for n in (k, dilation)) or not 0 <= epsilon <= 1:
            raise ValueError(
                "Expected integers k >= 1 and dilation >= 1, and epsilon from 0 to 1; "
                f"received k={k!r}, dilation={dilation!r}, epsilon={epsilon!r}."
            )
        self.k, self.dilation, self.epsilon = k, dilation, epsilon
        self.channels, self.seed = channels, seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.autocast = False

    @property
    def span(self) -> int:
        """The number of neighbors searched, which is the minimum point count of a cloud."""
        return self.k * self.dilation

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        check_clouds(features)
        point_count = features.shape[1]
        if point_count is not None and point_count < self.span:
            raise ValueError(
                f"k={self.k} neighbors at dilation={self.dilation} need {self.span} points, "
                f"received {point_count}."
            )
        if self.channels is not None:
            features = features[..., slice(*self.channels)]
        if training and self.epsilon > 0 and self.dilation > 1:
            seed = self.seed_generator.next()
            ranks = draw_stochastic_ranks(self.k, self.dilation, self.epsilon, seed)
        else:
            ranks = tf.constant(get_dilated_ranks(self.k, self.dilation))
        return find_neighbors(features, ranks, self.span)

    def compute_output_spec(self, features: Any, training: bool = False) -> keras.KerasTensor:
        check_clouds(features)
        return keras.KerasTensor((*features.shape[:2], self.k), "int32")

    def get_config(self) -> dict[str, Any]:
        names = "k", "dilation", "epsilon", "channels", "seed"
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
