"""As much of the GPU path as can be tried without a GPU."""

import dataclasses
import re

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from deep_gcns_tf.cli import train
from deep_gcns_tf.cli.diagnostics import agreement
from deep_gcns_tf.inference.predictor import Predictor
from deep_gcns_tf.neighbors import cpu_kernel, search, self_test, top_k
from deep_gcns_tf.training import devices
from tests.helpers import (
    make_gin_flags,
    run_cli,
    run_cli_expect_error,
    run_cli_expect_success,
)
from tests.layers.helpers import build_small_model, make_points
from tests.training.helpers import ONE_LAYER


@pytest.fixture
def mock_gpu_kernel(monkeypatch, gpu_code_path):
    """Mocks a visible GPU and a passing kernel self-test."""
    result = self_test.SelfTestResult("it passed", '.entry a "b"\n')
    monkeypatch.setattr(self_test, "get_result", lambda: result)


def has_kernel_call(function, *inputs):
    graph = tf.function(function, autograph=False).get_concrete_function(*inputs).graph
    return "xla.gpu.ptx" in str(graph.as_graph_def())


def test_find_neighbors_skips_kernel_for_cpu_dynamic_shapes_and_export(
    mock_gpu_kernel, monkeypatch, tmp_path
):
    model = build_small_model("res_edgeconv")
    assert not has_kernel_call(model, make_points())  # Ops run on the CPU here.

    def call_on_gpu(inputs):
        with tf.device("GPU:0"):
            return model(inputs)

    assert has_kernel_call(call_on_gpu, make_points())
    assert not has_kernel_call(call_on_gpu, tf.TensorSpec((None, 40, 5)))
    assert not has_kernel_call(call_on_gpu, tf.TensorSpec((2**16, 40, 5)))  # Beyond CUDA's grid.

    monkeypatch.setattr(search, "_is_placed_on_cpu", lambda: False)
    model.export(tmp_path, input_signature=[tf.TensorSpec((3, 40, 5))], verbose=False)
    saved = (tmp_path / "saved_model.pb").read_bytes()
    assert b"TopKV2" in saved and b"xla.gpu.ptx" not in saved


def test_find_neighbors_uses_top_k_from_environment_on_gpu(mock_gpu_kernel, monkeypatch):
    monkeypatch.setattr(search, "_is_placed_on_cpu", lambda: False)
    assert has_kernel_call(layers.DilatedKNN(4), make_points())
    assert search.describe_backend()["name"] == "the CUDA kernel"
    monkeypatch.setenv("DEEP_GCNS_SEARCH", "TOP_K")
    assert not has_kernel_call(layers.DilatedKNN(4), make_points())
    assert search.describe_backend() == {
        "name": "plain top_k",
        "reason": "DEEP_GCNS_SEARCH is top_k",
    }


def test_find_neighbors_uses_top_k_from_environment_on_cpu(monkeypatch):
    monkeypatch.setenv("DEEP_GCNS_SEARCH", "top_k")
    monkeypatch.delattr(cpu_kernel, "search_neighbors")
    neighbors = layers.DilatedKNN(2)(tf.constant([[[0.0], [1.0], [3.0]]]))
    assert neighbors.numpy().tolist() == [[[0, 1], [1, 0], [2, 1]]]


def test_check_rejects_unknown_search_environment_variable(monkeypatch):
    monkeypatch.setenv("DEEP_GCNS_SEARCH", "topk")
    assert "DEEP_GCNS_SEARCH must be auto or top_k. Received 'topk'" in run_cli_expect_error(
        "check"
    )


def test_search_ranks_query_first_on_overflow():
    features = tf.constant([[[3e38], [-3e38], [3e38], [1.0]]])
    assert top_k.search_neighbors(features, tf.constant([0]), 4).numpy().ravel().tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_neighbor_sum_gradient_matches_numpy_on_gpu_code_path(mock_gpu_kernel):
    neighbors = np.random.default_rng(0).integers(40, size=(3, 40, 6), dtype=np.int32)
    features, upstream = tf.constant(make_points()), make_points()[::-1]
    with tf.GradientTape() as tape:
        tape.watch(features)
        total = layers.neighbor_sum(features, neighbors)
    expected = np.zeros_like(upstream)
    np.add.at(expected, (np.arange(3)[:, None, None], neighbors), upstream[:, :, None])
    gradient = tape.gradient(total, features, tf.constant(upstream))
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_predictor_shards_batch_across_devices():
    model, names = build_small_model("res_edgeconv"), ["/device:CPU:0", "/device:CPU:1"]
    predictor = Predictor(model, devices=names)
    for size in 8, 3:
        expected = tf.nn.softmax(model(make_points(size)))
        np.testing.assert_allclose(predictor(make_points(size)), expected, atol=1e-5)
    graph = predictor._distribute.get_concrete_function([make_points(4)] * 2).graph
    assert [op.device for op in graph.get_operations() if "Call" in op.type] == names
    assert predictor._distribute.experimental_get_tracing_count() == 1


def test_cli_reports_cause_of_gpu_error(mock_gpu_kernel, monkeypatch):
    def raise_gpu_error(args):
        stack = 'Detected at node x:\n  File "a.py", line 1, in f\n\n  File "b.py", line 2, in g\n'
        raise tf.errors.InternalError(None, None, f"{stack}\nptxas fatal: sm_70 is not defined")

    monkeypatch.setattr(train, "run_command", raise_gpu_error)
    line = run_cli_expect_error("train", "--gin_file=demo.gin")
    assert "The GPU failed: ptxas fatal: sm_70 is not defined" in line


@pytest.fixture
def small_check_model(monkeypatch, device_type):
    """Shrinks the model that `check` compiles seven times. A GPU still checks the whole model."""
    backbone_class = agreement.DeepGCN

    def make_small_backbone(**settings):
        return dataclasses.replace(
            backbone_class(**settings), num_layers=2, filters=8, fusion_units=16, head_units=(8,)
        )

    if device_type == "CPU":
        monkeypatch.setattr(agreement, "DeepGCN", make_small_backbone)


@pytest.mark.gpu
def test_check_passes_on_two_devices_and_times_the_config(small_check_model, device_type):
    output = run_cli_expect_success("check", *make_gin_flags(*ONE_LAYER))
    assert (
        output.count("\nok ") == 3 * len(devices.list_devices()) + 1 >= 7 and "WRONG" not in output
    )
    assert "Timing resgcn28 (NUM_LAYERS=3, " in output
    seconds = float(re.search(rf"Step: (\S+) s on 2 {device_type}", output)[1])
    hours = float(re.search(r"104,500 steps: (\S+) hours", output)[1])
    assert hours == pytest.approx(seconds * 104_500 / 3600, rel=0.01, abs=0.06)


def test_check_fails_on_neighbor_mismatch(small_check_model, monkeypatch):
    original_search = cpu_kernel.search_neighbors

    def search_with_reversed_ties(features, ranks):
        return features.shape[1] - 1 - original_search(features[:, ::-1], ranks)[:, ::-1]

    monkeypatch.setattr(cpu_kernel, "search_neighbors", search_with_reversed_ties)
    monkeypatch.setattr("deep_gcns_tf.training.devices.list_devices", lambda: ["/device:CPU:0"])
    result = run_cli("check", *make_gin_flags(*ONE_LAYER))
    assert result.code == 7 and "WRONG  Neighbors" in result.out
    assert "WRONG  Gradients" in result.out and "wrong results" in result.err
