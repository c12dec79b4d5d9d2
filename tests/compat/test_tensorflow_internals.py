import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from deep_gcns_tf.compat import tensorflow_internals
from deep_gcns_tf.compat.async_executor import AsyncExecutor


@pytest.mark.parametrize("jit_compile", [False, True])
def test_is_tracing_for_xla_follows_jit_compile(jit_compile):
    function = tf.function(tensorflow_internals.is_tracing_for_xla, jit_compile=jit_compile)
    assert bool(function()) == jit_compile


def test_is_saving_model_is_true_only_while_saving(tmp_path):
    module = tf.Module()
    module.query = tf.function(lambda: tensorflow_internals.is_saving_model(), input_signature=[])
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).query() and not module.query()


def test_bind_captures_reads_current_value_of_variable():
    factor = tf.Variable(2.0)
    trace = tf.function(lambda x: factor * x).get_concrete_function(tf.TensorSpec(()))
    multiply = tensorflow_internals.bind_captures(trace)
    factor.assign(3.0)
    assert [float(result) for result in multiply(tf.constant(5.0))] == [15.0]


def test_call_xla_custom_target_emits_target_in_hlo():
    @tf.function(jit_compile=True)
    def call_target(x):
        return tensorflow_internals.call_xla_custom_target("my_target", [x], [tf.TensorSpec([2])])

    assert '"my_target"' in call_target.experimental_get_compiler_ir(tf.zeros(2))(stage="hlo")


def test_no_inline_prevents_grappler_inlining():
    def list_optimized_ops(attributes):
        inner = tf.function(lambda x: tf.sin(x), experimental_attributes=attributes)
        trace = tf.function(lambda x: tf.cos(inner(x))).get_concrete_function(tf.ones(2))
        return {op.type for op in convert_variables_to_constants_v2(trace).graph.get_operations()}

    assert "Sin" in list_optimized_ops(None)
    assert "Sin" not in list_optimized_ops(tensorflow_internals.NO_INLINE)


def test_async_executor_returns_before_operation_finishes():
    queue, total = tf.queue.FIFOQueue(1, tf.int32, shapes=[]), tf.Variable(0)
    accumulate = tf.function(lambda: total.assign_add(queue.dequeue()))
    queue.enqueue(1)
    accumulate()
    with AsyncExecutor() as executor:
        with executor.enqueue_operations():
            accumulate()  # It would block on the empty queue if it were synchronous.
        queue.enqueue(2)
    assert int(total) == 3
