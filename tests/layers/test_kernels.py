import tensorflow as tf

from deep_gcns_tf.layers.kernels import compile_with_xla


def test_compile_with_xla_logs_no_retracing_warning_in_eager_calls(monkeypatch):
    warnings = []
    monkeypatch.setattr(tf.get_logger(), "warning", lambda *args, **_: warnings.append(args))
    double = compile_with_xla(lambda values: 2 * values)
    for row_count in range(1, 8):
        assert double(tf.ones((row_count, 1))).numpy().tolist() == [[2]] * row_count
    assert not warnings


def test_compile_with_xla_is_not_traced_while_functions_run_eagerly():
    double = compile_with_xla(lambda values: 2 * values.numpy())  # A trace has no values.
    tf.config.run_functions_eagerly(True)
    try:
        assert double(tf.ones((1, 1))).tolist() == [[2]]
    finally:
        tf.config.run_functions_eagerly(False)


def test_compile_with_xla_traces_separately_for_gpu(request):
    add_gpu_count = compile_with_xla(lambda x: x + len(tf.config.get_visible_devices("GPU")))
    assert add_gpu_count(tf.constant(1.0)) == 1
    request.getfixturevalue("gpu_code_path")
    assert add_gpu_count(tf.constant(1.0)) == 2
