"""Records the backbone's intermediate outputs on a few fixed examples."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.network import Network
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible

EXAMPLE_COUNT = 4
MAX_SAMPLED_POINTS = 1024  # Per example, for the statistics of features.
MAX_EAGER_DEPTH = 200  # Beyond it, tracing the loop over layers is faster than running it eagerly.
ROUNDING_ULPS = 4  # Features that differ by fewer units in the last place count as equal.


class Probe(NamedTuple):
    """The backbone's outputs for one example. Unavailable outputs are None or empty."""

    example: int
    features: dict[int, np.ndarray]  # By layer: (n, C), for a sample of the points.
    positions: np.ndarray | None  # (N, 3), for all points.
    neighbors: dict[int, np.ndarray]  # By layer: (N, k) indices into the positions.
    final: np.ndarray | None = None  # (n, C), for the same sample.
    labels: np.ndarray | None = None  # (n,)

    def compute_profile(self) -> pd.DataFrame:
        """Returns the effective rank and the receptive field, with one row for each layer."""
        ranks = {layer: compute_effective_rank(rows) for layer, rows in self.features.items()}
        fields = {}
        if self.positions is not None:
            for layer, neighbors in self.neighbors.items():
                fields[layer] = compute_receptive_field(self.positions, neighbors)
        return pd.DataFrame({"effective_rank": ranks, "receptive_field": fields}, dtype=float)


def compute_effective_rank(features: np.ndarray) -> float:
    """Returns the effective rank of (n, C) features: (sum of v)^2 / sum of v^2.

    v are the variances along the principal axes, so neither a common factor nor a common offset
    changes it. Over-smoothing takes it to 1, and to 0 once all points have the same features.
    """
    values = features.astype(np.float64)
    centered = values - values.mean(axis=0)
    rounding = ROUNDING_ULPS * np.spacing(features).astype(np.float64)
    if np.sum(centered**2) <= np.sum(rounding**2):  # Rounding errors point in every direction.
        return 0.0
    # Not NumPy's product, whose threads stall for seconds where the cores are busy.
    scatter = tf.matmul(centered, centered, transpose_a=True).numpy()
    return float(np.trace(scatter) ** 2 / np.sum(scatter**2))


def compute_receptive_field(positions: np.ndarray, neighbors: np.ndarray) -> float:
    """Returns the mean distance from a point to its neighbors, excluding itself."""
    distances = np.linalg.norm(positions[neighbors] - positions[:, None], axis=-1)
    is_other_point = neighbors != np.arange(len(positions))[:, None]
    return float(distances[is_other_point].mean()) if is_other_point.any() else 0.0


def select_evenly_spaced_items(items: Sequence[int], count: int) -> list[int]:
    """Returns up to `count` items, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(index)] for index in indices]


def probe_examples(network: Network, split: Split) -> list[Probe]:
    """Runs the backbone in inference mode, which changes no weights and no random state."""
    indices = select_evenly_spaced_items(range(len(split)), EXAMPLE_COUNT)
    # Examples of one size share a batch. Batched graphs would merge, so each runs separately.
    batches = [indices] if split.schema.num_points else [[index] for index in indices]
    probes = []
    for batch in batches:
        inputs, labels = split.batch(batch)
        if split.schema.label_names:
            labels = labels[..., 0]  # The projector colors by one label.
        if network.features.depth > MAX_EAGER_DEPTH:
            outputs = network.traced_backbone(inputs)
        else:
            with _disable_compilation():
                outputs = network.backbone(inputs, training=False)
        arrays = {
            name: np.asarray(output).reshape(len(batch), -1, output.shape[-1])
            for name, output in outputs.items()
            if not isinstance(output, tf.SparseTensor)
        }
        labels = labels.reshape(len(batch), -1)
        for row, index in enumerate(batch):
            example_outputs = {name: array[row] for name, array in arrays.items()}
            probes.append(_build_probe(split, index, example_outputs, labels[row]))
    return probes


@contextlib.contextmanager
def _disable_compilation() -> Iterator[None]:
    """Runs eagerly, since compiling for each example's shape is slower than a few passes.

    A GPU is the exception, since its neighbor search runs only under XLA.
    """
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(was_eager or not is_gpu_visible())
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


def _build_probe(
    split: Split, index: int, outputs: dict[str, np.ndarray], labels: np.ndarray
) -> Probe:
    features = {i: _sample_rows(rows) for i, rows in _index_by_layer("features_", outputs).items()}
    positions, neighbors = split.positions(index), {}
    if positions is not None:
        # A backbone that pools its points has graphs over other points than the example's.
        graphs = _index_by_layer("neighbors_", outputs)
        neighbors = {i: graph for i, graph in graphs.items() if len(graph) == len(positions)}

    final = outputs.get("features")
    if final is not None and split.schema.labels_whole_examples:
        labels = np.repeat(labels, len(final))
    if final is None or len(labels) != len(final):
        return Probe(index, features, positions, neighbors)
    return Probe(index, features, positions, neighbors, _sample_rows(final), _sample_rows(labels))


def _index_by_layer(prefix: str, outputs: dict[str, np.ndarray]) -> dict[int, np.ndarray]:
    layers = sorted(int(name.removeprefix(prefix)) for name in outputs if name.startswith(prefix))
    return {layer: outputs[f"{prefix}{layer}"] for layer in layers}


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    """Returns random rows, at the same indices for all arrays of the same length."""
    count = min(len(rows), MAX_SAMPLED_POINTS)
    return rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]
