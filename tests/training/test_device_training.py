"""The training step and short trainings, on two replicas of the device under test."""

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.cli.diagnostics import agreement
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.training import devices
from tests.datasets.test_graph_sets import BINDINGS as TINY_MOLECULES
from tests.helpers import TINY, TINY_PYRAMID, read_final_state, read_metrics
from tests.inference.test_shapes import TINY as TINY_SHAPES

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif("not config.getoption('device')", reason="other tests cover the CPU"),
]

BLOCKS = "resgcn28", "rooms", *TINY, "LEARNING_RATE=0.02"
# The minimum score, a config, its data (a fixture's name or "synthetic") and further bindings.
# Each minimum lies well above chance and well below the CPU's score: a GPU sums gradients in no
# fixed order, so its runs diverge from the CPU's and from each other.
CASES = {
    "blocks": (60, *BLOCKS),
    "blocks_float16": (60, *BLOCKS, "PRECISION='mixed_float16'"),
    "scenes": (60, "pyramid_small", "rooms", *TINY_PYRAMID, "GROUP_SIZE=1", "LEARNING_RATE=0.03"),
    "shapes": (60, "resgcn_shapes_small", "synthetic", *TINY_SHAPES),
    "parts": (60, "resgcn_parts_small", "synthetic", *TINY_SHAPES),
    "one_graph": (60, "demo_graph", "synthetic", "SPARSE_FEATURES=True", "NUM_GROUPS=1"),
    "graph_set": (40, "gcn_whole_graphs", "synthetic", "NUM_LAYERS=2", "LEARNING_RATE=0.02"),
    "molecules": (75, "deepergcn_small", "molecules", *TINY_MOLECULES),
    "meshes": (75, "resgcn_coseg", "sphere_meshes", "NUM_LAYERS=2", "GROUP_SIZE=2"),
}


def test_run_checks_passes_on_two_devices(device_type):
    device_names = devices.list_devices()
    assert list(map(devices.get_device_type, device_names)) == [device_type] * 2
    results = list(agreement.run_checks(device_names))
    assert results and [result for result in results if not result.passed] == []


@pytest.mark.parametrize("case", CASES)
def test_train_reaches_min_accuracy_and_run_reloads(case, device_type, request, tmp_path):
    min_accuracy, config, data, *bindings = CASES[case]
    data = data if data == "synthetic" else request.getfixturevalue(data)
    run = dg.train(
        config, data, run_dir=tmp_path, max_steps=100, bindings=["NUM_GROUPS=2", *bindings]
    )

    replica_count = run.experiment.recipe.groups
    assert RunDirectory(tmp_path).record.hardware["devices"] == f"{replica_count} {device_type}"
    losses, accuracy = (
        read_final_state(tmp_path)["losses"],
        read_metrics(tmp_path)["overall_accuracy"],
    )
    assert np.mean(losses[-10:]) < 0.75 * np.mean(losses[:5])
    assert accuracy > min_accuracy
    assert run.evaluate()["overall_accuracy"] == pytest.approx(accuracy, abs=3)
