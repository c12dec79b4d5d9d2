import contextlib
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deep_gcns_tf import Experiment, PointClouds, Schema, layers
from deep_gcns_tf.cli.main import main
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.training.step import TrainStep

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "deep_gcns_tf"]
TINY = [
    "NUM_LAYERS=3",
    "NUM_NEIGHBORS=4",
    "NUM_FILTERS=8",
    "NUM_POINTS=64",
    "GROUP_SIZE=2",
    "DeepGCN.fusion_units=16",
    "DeepGCN.head_units=(16, 8)",
]
TINY_PYRAMID = [
    "NUM_LEVELS=2",
    "NUM_BLOCKS=1",
    "NUM_FILTERS=8",
    "NUM_NEIGHBORS=4",
    "NUM_POINTS=512",
    "VOXEL_SIZE=0.12",
    "Pyramid.shape_units=4",
    "Pyramid.decoder_units=8",
]


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def compute_relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.abs(actual - expected).max() / np.abs(expected).max()


def run_cli(*args):
    """Runs `deep-gcns` in this process, which saves importing TensorFlow again."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(argv=list(map(str, args)))
        except SystemExit as exit_request:
            code = exit_request.code
    return CommandResult(code, out.getvalue(), err.getvalue())


def run_cli_expect_success(*args):
    result = run_cli(*args)
    assert result.code == 0, result.err
    return result.out


def run_cli_expect_error(*args):
    """Runs a command that must fail, and returns its one line of stderr."""
    result = run_cli(*args)
    assert result.code != 0
    (line,) = result.err.splitlines()
    return line


def make_gin_flags(*bindings):
    return [f"--gin_param={binding}" for binding in bindings]


def make_train_args(data, run_dir, *more):
    flags = ["--gin_file=resgcn28.gin", f"--data={data}", f"--run_dir={run_dir}"]
    return ["train", *flags, *make_gin_flags(*TINY), *more]


TRAINED_RUN_FLAGS = "--max_steps=60", *make_gin_flags("LEARNING_RATE=0.02")


def make_predict_args(run_dir, source, target, *more):
    return "predict", f"--run_dir={run_dir}", f"--input={source}", f"--output={target}", *more


def make_noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def make_room(seed, size=1500, extent=(2.0, 1.5, 2.5)):
    """Returns rows of x y z r g b label, in whole millimeters. Height determines the class."""
    rng = np.random.default_rng(seed)
    positions = np.round(rng.uniform(0, extent, (size, 3)), 3)
    labels = np.digitize(positions[:, 2], [0.8, 1.6])
    return np.column_stack([positions, rng.integers(0, 256, (size, 3)), labels])


def make_cloud(rows):
    columns = [*rows[:, :3].T, *rows[:, 3:6].astype(np.uint8).T]
    return Cloud("test", dict(zip(["x", "y", "z", "red", "green", "blue"], columns, strict=True)))


def read_metrics(run_dir):
    return json.loads((run_dir / "metrics.json").read_text())


def read_final_state(run_dir):
    arrays = RunDirectory(run_dir).checkpoints.load()
    return {name: array for name, array in arrays.items() if name != "seconds"}


def assert_same_final_state(run_dir, other_dir):
    np.testing.assert_equal(read_final_state(run_dir), read_final_state(other_dir))


def list_connections(model):
    """Returns the model's connections, each of which wraps a convolution."""
    return [layer for layer in model.layers if isinstance(layer, layers.PlainConnection)]


def build_model(backbone, num_channels, num_classes, source=None, whole=False):
    schema = Schema(list("abcdefghijklm"[:num_classes]), num_channels, labels_whole_examples=whole)
    return Experiment(source or PointClouds(), backbone).build(schema).model


def make_step(config, train, strategy, **options):
    network, experiment = config.build(train.schema), config.experiment
    optimizer, _ = config.make_optimizer(network.model)
    task, groups = experiment.task.for_data(train), experiment.recipe.groups
    return TrainStep(network, task, optimizer, groups, strategy, **options)
