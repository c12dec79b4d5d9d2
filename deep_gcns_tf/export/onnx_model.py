"""Converts a model to ONNX with tf2onnx."""

import importlib.util
import logging
from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.export import crop_inputs, onnx_check
from deep_gcns_tf.export.signatures import DEFAULT_SIGNATURE, make_signatures
from deep_gcns_tf.runs.loading import LoadedModel
from deep_gcns_tf.utils.export_mode import trace_for_onnx

OPSET = 18  # The first in which a scatter can take the minimum.
REQUIRED_PACKAGES = "tf2onnx", "onnxruntime"
MAX_CAUSE_LENGTH = 300
FALLBACK_HINT = "To export only the SavedModel, omit --format."


def make_checked_onnx_model(loaded: LoadedModel) -> bytes:
    """Returns the serialized ONNX model, or raises InputError unless it matches the Keras model."""
    if any(tensor.sparse for tensor in loaded.network.model.inputs):
        raise InputError(f"ONNX cannot represent the sparse inputs of graphs. {FALLBACK_HINT}")
    if missing := [name for name in REQUIRED_PACKAGES if not importlib.util.find_spec(name)]:
        raise InputError(
            f"--format=onnx needs {' and '.join(missing)}. Install this package with its [onnx] "
            f"extra, or run: pip install {' '.join(missing)}"
        )
    signatures = make_signatures(loaded.run, _convert_to_float32(loaded))
    signature = signatures.get(crop_inputs.SIGNATURE, signatures[DEFAULT_SIGNATURE])
    with trace_for_onnx(), tf.device("CPU"):
        function = signature.get_concrete_function()
    inputs = onnx_check.make_check_inputs(loaded, signature.input_signature)
    try:
        contents = convert_function(function)
        logits = onnx_check.run_onnx_model(contents, inputs)
    except MemoryError:
        raise
    except Exception as error:  # Neither library has a base class for its errors.
        cause = str(error).partition("\n")[0][:MAX_CAUSE_LENGTH] or type(error).__name__
        raise InputError(f"The model does not convert to ONNX: {cause}. {FALLBACK_HINT}") from error
    has_searches = bool(loaded.network.searches)
    if mismatch := onnx_check.find_mismatch(logits, function, inputs, has_searches):
        raise InputError(f"The ONNX model was not written: {mismatch}. {FALLBACK_HINT}")
    return contents


def _convert_to_float32(loaded: LoadedModel) -> keras.Model:
    """Returns the model without mixed precision, for which ONNX Runtime lacks CPU kernels."""
    config, model = loaded.run.config, loaded.network.model
    backbone = config.experiment.backbone
    if backbone.precision == "float32":
        return model
    config = config.with_bindings([f"{type(backbone).__name__}.precision = 'float32'"])
    copy = config.build(loaded.run.record.schema).model
    copy.set_weights(model.get_weights())
    return copy


def convert_function(function: Any) -> bytes:
    """Serializes a concrete function as an ONNX model, with its input and output names.

    These are the steps of `tf2onnx.convert.from_function`. That also runs twelve optimizers, which
    take most of its time, and ignores ops that it cannot convert.
    """
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # It also raises its errors.
    inputs = [tensor.name for tensor in function.inputs if tensor.dtype != tf.resource]
    outputs = [tensor.name for tensor in function.outputs]
    names = tf2onnx.convert.tensor_names_from_structed(function, inputs, outputs)
    with tf.device("CPU"):
        graph_def = tf2onnx.tf_loader.from_function(function, inputs, outputs)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
        converted = tf2onnx.tfonnx.process_tf_graph(
            graph, opset=OPSET, input_names=inputs, output_names=outputs, tensors_to_rename=names
        )
    # Without this optimizer, a converted loop is invalid.
    optimizers = {"remove_identity": tf2onnx.optimizer.IdentityOptimizer}
    converted = tf2onnx.optimizer.optimize_graph(converted, False, optimizers)
    model = converted.make_model("deep_gcns_tf")
    _name_dynamic_axes(model.graph)
    return model.SerializeToString()


def _name_dynamic_axes(graph: Any) -> None:
    """Replaces tf2onnx's `unk__N`. In ONNX, axes with one name must have the same size."""
    has_one_point_set = len(graph.input) == 1 or any(x.name == "positions" for x in graph.input)
    for tensor in *graph.input, *graph.output:
        dimensions = tensor.type.tensor_type.shape.dim
        names = ["batch", "points"] if has_one_point_set and len(dimensions) == 3 else ["batch"]
        for axis, dimension in enumerate(dimensions):
            if not dimension.HasField("dim_value"):
                dimension.dim_param = names[axis] if axis < len(names) else f"{tensor.name}_{axis}"
