"""Small configs, one device, an eager training pass, and resuming from an earlier checkpoint."""

import shutil

import tensorflow as tf

from deep_gcns_tf.training import devices
from deep_gcns_tf.training.step import ForwardBackwardPass
from tests.helpers import TINY, read_final_state

# Tracing takes longer with each layer, so a test uses the fewest that its subject needs.
SMALL_HEAD = "DeepGCN.head_units=(8,)"
ONE_LAYER = [*TINY, SMALL_HEAD, "NUM_LAYERS=1"]
TWO_LAYERS = [*TINY, SMALL_HEAD, "NUM_LAYERS=2", "DILATIONS=2"]
# Each group's device traces and compiles every function again. The batch size is that of TINY.
ONE_GROUP = ["NUM_GROUPS=1", "GROUP_SIZE=4"]


def use_one_device(monkeypatch):
    """Limits training to the first device, since a second one traces every function again."""
    first_device = devices.list_devices()[0]
    monkeypatch.setattr(devices, "list_devices", lambda: [first_device])


def run_eager_pass(network, task, micro_batch):
    """Returns the result of `ForwardBackwardPass`, without tracing or compiling any function."""
    forward_backward = ForwardBackwardPass(network, task)
    variables = network.model.trainable_weights, forward_backward.statistics
    values = (list(map(tf.convert_to_tensor, items)) for items in variables)
    tf.config.run_functions_eagerly(True)
    try:
        return forward_backward(*values, micro_batch, tf.constant(0.5), tf.constant(1.0))
    finally:
        tf.config.run_functions_eagerly(False)


def copy_run_at_first_checkpoint(run_directory, target_directory):
    """Copies a run without its later checkpoints, and returns the step that the copy resumes at."""
    shutil.copytree(run_directory, target_directory)
    for path in sorted(target_directory.glob("checkpoints/step_*"))[1:]:
        path.unlink()
    return read_final_state(target_directory)["step"]
