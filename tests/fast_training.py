"""Settings and a fixture that shorten training, for tests whose subject is not the model."""

from unittest import mock

import pytest

from deep_gcns_tf.sweeps import report
from deep_gcns_tf.training.callbacks import evaluation
from deep_gcns_tf.visualization.tensorboard_writer import TensorBoardWriter
from tests.helpers import TINY, TINY_PYRAMID
from tests.training.helpers import use_one_device

# Tracing dominates a run of a few steps, so these bindings minimize the number of operations.
FAST_TRACING = ["OPTIMIZER=@Adam", "LOSS=@CrossEntropy()"]
BLOCK_BINDINGS = [*TINY, "NUM_LAYERS=1", "NUM_GROUPS=1", "DeepGCN.head_units=(8,)"]
LINEAR_HEAD_BINDINGS = [binding for binding in BLOCK_BINDINGS if not binding.startswith("DeepGCN.")]
LINEAR_HEAD_BINDINGS += ["Classification.head=@LinearHead()"]
PYRAMID_BINDINGS = [*TINY_PYRAMID, *FAST_TRACING, "NUM_LEVELS=1", "GROUP_SIZE=1"]
PYRAMID_BINDINGS += ["VOXEL_SIZE=0.5", "Pyramid.surface_features=False"]


@pytest.fixture(autouse=True)
def fast_training(monkeypatch):
    """Trains on one device and renders no figure of a run or sweep.

    It applies to each module that imports it, except to the runs of module and session fixtures,
    which are set up earlier.
    """
    use_one_device(monkeypatch)
    monkeypatch.setattr(evaluation, "plots", mock.Mock(spec=evaluation.plots))
    monkeypatch.setattr(TensorBoardWriter, "write_figure", lambda *args: None)
    monkeypatch.setattr(report, "_save_with_caption", lambda *args: None)
