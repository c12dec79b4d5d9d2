"""Calls a `tf.function` without looking up its trace, which takes a millisecond or more."""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.compat.tensorflow_internals import bind_captures


class TracedOnce:
    """Calls a `tf.function` through one trace, whose tensors may have any number of rows.

    The function itself would find that trace too, but only after comparing the call with up to
    1,024 earlier ones, which takes longer than a small model's step. The trace takes a flat list,
    since checking nested arguments is slow as well. Arguments that differ from the first call's
    in another dimension, or in dtype, go through the function itself.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self._signature: list[Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        tensors = tf.nest.flatten(arguments, expand_composites=True)
        signature = [(tuple(tensor.shape)[1:], tf.as_dtype(tensor.dtype)) for tensor in tensors]
        if self._signature is None:
            specs = tf.nest.map_structure(make_dynamic_spec, arguments)
            self._trace = trace_flat_function(self.function, specs)
            self._signature = signature
        return self._trace(*tensors) if signature == self._signature else self.function(*arguments)


class FixedShapeCall:
    """Calls a `tf.function` with one result directly, while its arguments keep their shapes.

    The function itself would hash the type of every variable that it captures, in each call.
    Arguments of other shapes or dtypes than the first call's still take that route.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self._signature: list[Any] | None = None

    def __call__(self, *arguments: Any) -> tf.Tensor:
        tensors = list(map(tf.convert_to_tensor, tf.nest.flatten(arguments, True)))
        signature = [(tuple(tensor.shape), tensor.dtype) for tensor in tensors]
        if self._signature is None:
            specs = tf.nest.map_structure(tf.type_spec_from_value, arguments)
            self._call_flat = bind_captures(trace_flat_function(self.function, specs))
            self._signature = signature
        if signature != self._signature:
            return self.function(*arguments)
        (result,) = self._call_flat(*tensors)
        return result


def trace_flat_function(function: Any, specs: Any) -> Any:
    """Returns a concrete function that takes the component tensors of the arguments in `specs`."""

    @tf.function(autograph=False)
    def call_with_nested_args(*tensors: tf.Tensor) -> Any:
        # A nested call would add a copy of the graph to trace and optimize.
        return function.python_function(*tf.nest.pack_sequence_as(specs, tensors, True))

    return call_with_nested_args.get_concrete_function(*tf.nest.flatten(specs, True))


def make_dynamic_spec(value: Any) -> tf.TypeSpec:
    """Returns the type of `value`, with any number of rows."""
    if isinstance(value, tf.distribute.DistributedValues):
        return type(tf.type_spec_from_value(value))(*map(make_dynamic_spec, value.values))
    if isinstance(value, tf.SparseTensor):  # The adjacency's width varies too.
        return tf.SparseTensorSpec([None, None], value.dtype)
    rows = [None] if len(value.shape) else []
    return tf.TensorSpec([*rows, *value.shape[1:]], value.dtype)
