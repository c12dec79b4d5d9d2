"""Runs a model on batches."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deep_gcns_tf.compat.grappler import limit_grappler
from deep_gcns_tf.compat.keras_internals import list_nested_layers
from deep_gcns_tf.layers import DilatedKNN
from deep_gcns_tf.utils.constants import BATCH_SIZE
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible
from deep_gcns_tf.utils.threads import CORE_COUNT
from deep_gcns_tf.utils.tracing import TracedOnce

POINTS_PER_CORE = 4096  # In one pass on the CPU.


def _is_dense(model: keras.Model) -> bool:
    return not any(tensor.sparse for tensor in model.inputs)


def should_compile(model: keras.Model) -> bool:
    """Returns whether to run the whole model under XLA, which does not support sparse graphs.

    On the CPU, only if its inputs are of fixed sizes and it has no k-NN search.
    """
    if is_gpu_visible():
        return _is_dense(model)
    is_fixed = all(None not in tensor.shape[1:] for tensor in model.inputs)
    has_knn = any(isinstance(layer, DilatedKNN) for layer in list_nested_layers(model))
    return _is_dense(model) and is_fixed and not has_knn


class Predictor:
    """A model's inference pass, with each batch sharded across devices: by default all GPUs."""

    def __init__(
        self,
        model: keras.Model,
        decode: Callable[[tf.Tensor], tf.Tensor] = tf.nn.softmax,
        devices: Sequence[str] = (),
    ) -> None:
        self.model, self.decode, self.is_compiled = model, decode, should_compile(model)
        names = devices or [gpu.name for gpu in tf.config.list_logical_devices("GPU")]
        self.devices = list(names) if names and _is_dense(model) else [""]
        options = {"autograph": False, "reduce_retracing": not self.is_compiled}
        self._forward = tf.function(self._run_shard, jit_compile=self.is_compiled, **options)
        self._distribute = tf.function(self._run_shards, **options)
        self._pads_batches = self.is_compiled or len(self.devices) > 1
        if not self._pads_batches:
            self._distribute = TracedOnce(self._distribute)

    def __call__(self, inputs: Any) -> np.ndarray:
        return self.predict_outputs(inputs)[1]

    def predict_outputs(self, inputs: Any) -> list[np.ndarray]:
        with limit_grappler(0 if self.is_compiled else 1):  # XLA has its own optimizer.
            return self._run_batch(inputs)

    def _run_batch(self, inputs: Any) -> list[np.ndarray]:
        if not self._pads_batches:
            results = [self._distribute([chunk]) for chunk in split_into_chunks(inputs)]
            return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]
        # XLA compiles again for each shape, so a short batch is padded with repeats.
        count, num_devices = len(tf.nest.flatten(inputs)[0]), len(self.devices)
        size = math.ceil(BATCH_SIZE / num_devices)
        num_steps = math.ceil(count / (num_devices * size))
        steps = np.resize(np.arange(count), (num_steps, num_devices, size))
        shards_by_step = ([_gather_rows(inputs, rows) for rows in step] for step in steps)
        results = list(map(self._distribute, shards_by_step))
        return [np.concatenate(arrays)[:count] for arrays in zip(*results, strict=True)]

    def _run_shards(self, shards: list[Any]) -> list[tf.Tensor]:
        values = [tf.convert_to_tensor(variable) for variable in self.model.variables]
        results = []
        for device, shard in zip(self.devices, shards, strict=True):
            with tf.device(device):
                results.append(self._forward(values, shard))
        return [tf.concat(arrays, axis=0) for arrays in zip(*results, strict=True)]

    def _run_shard(self, values: list[tf.Tensor], inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs one shard on variable values, since XLA cannot read another device's variables."""
        with keras.StatelessScope(list(zip(self.model.variables, values, strict=True))):
            outputs = self.model(inputs, training=False)
        return outputs, self.decode(outputs)


def _gather_rows(inputs: Any, rows: np.ndarray) -> Any:
    return tf.nest.map_structure(lambda array: np.asarray(array)[rows], inputs)


def split_into_chunks(inputs: Any) -> list[Any]:
    """Splits a batch of large blocks, whose activations would be reallocated on every pass."""
    if not (isinstance(inputs, np.ndarray) and inputs.ndim == 3 and inputs.size):
        return [inputs]
    size = math.ceil(CORE_COUNT * POINTS_PER_CORE / inputs.shape[1])
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]
