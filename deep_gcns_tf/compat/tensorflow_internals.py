"""Wraps the private TensorFlow names that have no public equivalent."""

import collections
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import custom_call_v2
from tensorflow.python.eager import record
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.ops import control_flow_util
from tensorflow.python.saved_model.save_context import in_save_context

call_xla_custom_target = custom_call_v2
is_saving_model = in_save_context
is_tape_recording = record.could_possibly_record
NO_INLINE = {"_noinline": True}  # For the `experimental_attributes` of a `tf.function`.


def is_tracing_for_xla() -> bool:
    return control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def may_need_gradient(tensor: tf.Tensor) -> bool:
    """Returns False only if a tape is recording, and none of its sources affects `tensor`."""
    return not record.could_possibly_record() or record.should_record_backprop([tensor])


def number_traces_by_name() -> None:
    """Gives each trace the same name in every process, as the keys of XLA's disk cache require.

    TensorFlow takes the name's suffix from a counter that each eager tensor also increments. A
    SavedModel requires that the name still ends in an underscore and an integer.
    """
    counters: dict[str, Any] = collections.defaultdict(itertools.count)
    concrete_function._inference_name = lambda name: f"__inference_{name}_n_{next(counters[name])}"


def bind_captures(trace: Any) -> Callable[..., Any]:
    """Returns a function from flat tensors to flat results, which checks no argument types."""
    function, captures = trace.inference_fn, trace.captured_inputs
    return lambda *tensors: function.call_flat(*tensors, *captures)
