"""Trains a custom task on a custom source: regressing each cloud's scale factor along z.

    python examples/own_task.py

The task's metric selects the best epoch, and appears in TensorBoard, `metrics.json` and sweeps.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

import deep_gcns_tf as dg


def make_stretched_clouds(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    points, stretch = rng.uniform(-1, 1, (count, 64, 3)), rng.uniform(1, 3, count)
    points[..., 2] *= stretch[:, None]
    return points.astype(np.float32), stretch


@dataclasses.dataclass(frozen=True)
class StretchedClouds(dg.DataSource):
    count: int = 320  # A field is a setting: the run stores it, and gin can bind it.

    def load(self, selection: dg.Selection, parts: Sequence[str] = ()) -> dict[str, dg.Split]:
        return {
            "train": dg.ArraySplit(*make_stretched_clouds(self.count, seed=0)),
            "validation": dg.ArraySplit(*make_stretched_clouds(32, seed=1)),
            "test": dg.ArraySplit(*make_stretched_clouds(64, seed=2)),
        }


class Regression(dg.Task):
    main_score = "mean_error"
    higher_is_better = False

    def num_outputs(self, schema: dg.Schema) -> int:
        return 1

    def compute_loss(self, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(self.decode(outputs) - labels))

    def decode(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs[..., 0]

    def summarize(self, labels: np.ndarray, decoded: np.ndarray) -> np.ndarray:
        return abs(decoded - labels)

    def score(self, summaries: Sequence[np.ndarray], schema: dg.Schema) -> dict[str, float]:
        return {"mean_error": float(np.concatenate(summaries).mean())}


experiment = dg.Experiment(
    source=StretchedClouds(),
    backbone=dg.DeepGCN(num_layers=2, filters=16, neighbors=8),
    task=Regression(head=dg.LinearHead(pooling="max")),
    recipe=dg.Recipe(epochs=25, groups=1, group_size=16, learning_rate=0.01, schedule=dg.Cosine()),
)
run = dg.train(experiment, run_dir="runs/own_task")

clouds, truth = make_stretched_clouds(4, seed=3)
print("Stretched by", truth.round(2), "and predicted", run.predict(clouds).labels.round(2))
