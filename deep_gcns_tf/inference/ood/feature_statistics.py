"""Compares the backbone's features on blocks with those on the training data.

The fusion block starts with a linear map of all backbone features, whatever the
convolution. Each of its channels has a mean m and a standard deviation s on the blocks, and M and S
on the training data. The distance is

    sqrt(mean over channels of ((m - M)^2 + max(s - S, 0)^2) / S^2) / (1 + 1 / block count).

A smaller standard deviation does not count, since any subset of a training cloud has one. The
divisor allows for the sampling error of a few blocks.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deep_gcns_tf import layers
from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.datasets.digests import compute_digest
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.inference.labeller import TrainedModel
from deep_gcns_tf.inference.ood.detector import sample_split
from deep_gcns_tf.inference.ood.probe import Difference, Probe, Statistics, select_colored_examples
from deep_gcns_tf.inference.predictor import Predictor, split_into_chunks
from deep_gcns_tf.inference.tiling import TiledCloud
from deep_gcns_tf.layers.fusion import fold_kernel
from deep_gcns_tf.layers.norm import EPSILON

FIT_BLOCK_COUNT = 48
POINTS_PER_BLOCK = 64


def _subsample_points(features: tf.Tensor) -> tf.Tensor:
    stride = tf.maximum(tf.shape(features)[1] // POINTS_PER_BLOCK, 1)
    return tf.cast(features[:, ::stride], tf.float32)


class _FeaturePredictor(Predictor):
    """Runs a model of (features, logits). `predict_outputs` returns features and probabilities."""

    def _run_shard(self, values: list[tf.Tensor], inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        (features, _), probabilities = super()._run_shard(values, inputs)
        return _subsample_points(features), probabilities


class FeatureProbe(Probe):
    """Reads a model's features: at its fusion block if it has one, else at its backbone's end."""

    def __init__(self, run: TrainedModel, settings: CloudSettings) -> None:
        super().__init__(run, settings)
        model = run.model
        self.fusion = next((x for x in model.layers if isinstance(x, layers.Fusion)), None)
        features = run.features if self.fusion is None else self.fusion.input
        self.model = keras.Model(model.input, [features, model.output])
        self.predictor = _FeaturePredictor(self.model, lambda outputs: run.decode(outputs[1]))
        self.predict = self.predictor

    def fit_reference(self, train: Split) -> Statistics:
        blocks = sample_split(train, FIT_BLOCK_COUNT, is_augmented=True)
        colors = self.settings.get_channel_views(blocks).get("rgb")
        chunks = split_into_chunks(select_colored_examples(blocks, colors))
        # Eager, since compiling the model for one batch would take longer.
        features = [_subsample_points(self.model(chunk, training=False)[0]) for chunk in chunks]
        values = self._project_features(np.concatenate(features))
        return {"mean": values.mean((0, 1)), "variance": values.var((0, 1))}

    def compare_examples(self, examples: np.ndarray, reference: Statistics) -> Difference:
        features, _ = self.predictor.predict_outputs(examples)
        return self._compare_features(features, examples, reference)

    def compare_cloud(self, prepared: Any, reference: Statistics) -> Difference:
        """Also leaves the sample's probabilities in `prepared`, so that no block runs twice."""
        assert isinstance(prepared, TiledCloud)
        features, prepared.sample_probabilities = self.predictor.predict_outputs(prepared.sample)
        blocks = prepared.sample * (prepared.tiling.size / self.settings.reference_length)
        difference = self._compare_features(features, blocks, reference)
        if not prepared.is_too_sparse:
            return difference
        description = f"it is far sparser than blocks {self.settings.reference_length:g} wide need."
        return difference._replace(distance=np.inf, description=description)

    def _compare_features(
        self, features: np.ndarray, blocks: np.ndarray, reference: Statistics
    ) -> Difference:
        values = self._project_features(features)
        shift = values.mean((0, 1)) - reference["mean"]
        excess = np.maximum(values.std((0, 1)) - np.sqrt(reference["variance"]), 0)
        squares = np.nan_to_num(shift**2 + excess**2, nan=np.inf)
        distance = np.sqrt(np.mean(squares / (reference["variance"] + EPSILON)))
        distance /= 1 + 1 / len(blocks)

        description = f"the model's features are {distance:.1f} standard deviations off"
        height = blocks[..., 2].max() * self.settings.reference_length
        training_height = self.run.schema.height or height
        has_other_height = not training_height / 2 <= height <= 2 * training_height
        if has_other_height:
            description += f", and its height is {height:.3g} instead of {training_height:.3g}"
        return Difference(float(distance), f"{description}.", has_other_height)

    def _project_features(self, features: np.ndarray) -> np.ndarray:
        if self.fusion is None:
            return features
        kernel = fold_kernel(self.fusion.mlp.kernel.value, self.fusion.nested_widths)
        return features @ np.asarray(kernel) + self.fusion.mlp.bias.numpy()

    def get_positions(self, examples: np.ndarray) -> np.ndarray:
        return examples[..., :3]

    def compute_signature(self) -> str:
        return compute_digest(*(weight.numpy() for weight in self.run.model.trainable_weights))

    def get_moving_statistics(self) -> Statistics | None:
        if self.fusion is None:
            return None
        norm = self.fusion.mlp.norm
        return {"mean": norm.moving_mean.numpy(), "variance": norm.moving_variance.numpy()}
