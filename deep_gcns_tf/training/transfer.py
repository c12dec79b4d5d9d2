"""Copies tensors between the host and a device without delaying the steps on it.

Every copy to or from a GPU first waits for the kernels that are queued there. Eager copies wait one
after another, possibly for a step each, so several tensors are copied by one function call.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

HOST = "CPU:0"


def to_host_tensors(structure: Any, pack_int32: bool = False) -> Any:
    """Converts the NumPy arrays in a nested structure to tensors in host memory.

    Args:
        pack_int32: Whether int32 arrays become uint32 tensors with the same bits. TensorFlow keeps
            a GPU's int32 tensors in host memory, so the step would have to copy them.
    """

    def convert_array(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return tf.constant(value.view(np.uint32) if pack_int32 and value.dtype == "i4" else value)

    with tf.device(HOST):
        return tf.nest.map_structure(convert_array, structure)


def unpack_int32(structure: Any) -> Any:
    """Reverses `pack_int32`. Only under XLA does the result stay in a GPU's memory."""
    return tf.nest.map_structure(
        lambda value: tf.bitcast(value, tf.int32) if value.dtype == tf.uint32 else value, structure
    )


def copy_to_device(structure: Any, device: str) -> Any:
    """Returns a nested structure with its dense tensors, except int32 ones, on a local device."""
    leaves, target = tf.nest.flatten(structure), _get_local_name(device)
    indices = [
        index
        for index, leaf in enumerate(leaves)
        if isinstance(leaf, tf.Tensor)
        and leaf.dtype != tf.int32
        and _get_local_name(leaf.device) != target
    ]
    if not indices:
        return structure
    tensors = [leaves[index] for index in indices]
    copy = _trace_copy(device, tuple(tensor.dtype for tensor in tensors))
    with tf.device(device):  # Otherwise the next function treats the results as host tensors.
        for index, tensor in zip(indices, copy(*tensors), strict=True):
            leaves[index] = tensor
    return tf.nest.pack_sequence_as(structure, leaves)


@functools.cache
def _get_local_name(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index}"


@functools.cache
def _trace_copy(device: str, dtypes: tuple[tf.DType, ...]) -> Any:
    @tf.function(autograph=False)
    def copy_tensors(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with tf.device(device):
            return [tf.identity(tensor) for tensor in tensors]

    return copy_tensors.get_concrete_function(*(tf.TensorSpec(None, dtype) for dtype in dtypes))
