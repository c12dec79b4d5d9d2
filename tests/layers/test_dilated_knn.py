"""The search back end that DilatedKNN traces."""

import tensorflow as tf

from deep_gcns_tf import layers
from tests.layers.helpers import make_points


def test_dilated_knn_excludes_cpu_kernel_from_gpu_graphs(gpu_code_path):
    graph = tf.function(layers.DilatedKNN(4)).get_concrete_function(make_points()).graph
    text = str(graph.as_graph_def())
    assert "TopKV2" in text and "PyFunc" not in text
