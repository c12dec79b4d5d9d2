import numpy as np
import tensorflow as tf

from deep_gcns_tf.utils.tracing import TracedOnce


def test_traced_once_traces_again_only_for_another_width_or_dtype():
    traced_shapes = []

    def sum_values(values):
        traced_shapes.append(values.shape.as_list())
        return tf.reduce_sum(values)

    function = TracedOnce(tf.function(sum_values, autograph=False))
    for shape, dtype in ((4, 3), "f4"), ((1, 3), "f4"), ((4, 2), "f4"), ((4, 3), "f8"):
        total = function(np.ones(shape, dtype)).numpy()
        assert (total, total.dtype) == (np.prod(shape), dtype)
    assert traced_shapes == [[None, 3], [4, 2], [4, 3]]
