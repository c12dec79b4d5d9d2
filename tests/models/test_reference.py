"""Compares the model with outputs of the authors' code."""

import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf
from deep_gcns_tf import layers
from deep_gcns_tf.datasets.clouds.block_source import PointClouds
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.export.tf1_import import TF1Checkpoint, map_tf1_variables
from deep_gcns_tf.inference.evaluation import Evaluator
from tests.helpers import ROOT, compute_relative_error

CASES = [
    "res_edgeconv",
    "plain_edgeconv",
    "dense_edgeconv",
    "res_mrgcn",
    "res_graphsage",
    "res_graphsage_normalized",
    "res_gin",
]
# One for each convolution. The others differ only by a sum, a concatenation or a normalization.
XLA_CASES = ["res_edgeconv", "res_mrgcn", "res_graphsage_normalized", "res_gin"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "xla"),
    [pytest.param(case, False, id=f"{case}-without_xla") for case in CASES]
    + [pytest.param(case, True, id=f"{case}-xla") for case in XLA_CASES],
)
def test_import_tf1_checkpoint_matches_authors_outputs_and_gradients(
    tf1_cases, device_type, case, xla
):
    expected = np.load(tf1_cases / case / "expected.npz")
    model = deep_gcns_tf.import_tf1_checkpoint(tf1_cases / case / "epoch_1.ckpt")
    model.get_layer("head").dropout.rate = 0
    variables = map_tf1_variables(model)
    trainable = {name: variable for name, variable in variables.items() if variable.trainable}
    graphs = [layer.output for layer in model.layers if isinstance(layer, layers.DilatedKNN)]
    model_with_graphs = keras.Model(model.input, [model.output, *graphs])

    @tf.function(jit_compile=xla, autograph=False)
    def run_model(points, labels):
        inference = model_with_graphs(points)
        with tf.GradientTape() as tape:
            training = model_with_graphs(points, training=True)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, training[0])
            loss = tf.reduce_mean(losses)
        return inference, training, loss, tape.gradient(loss, trainable)

    inputs = tf.constant(expected["points"]), tf.constant(expected["labels"], tf.int32)
    inference, training, loss, gradients = run_model(*inputs)

    ops = {op.type for op in run_model.get_concrete_function(*inputs).graph.get_operations()}
    assert ("PyFuncStateless" in ops) == (device_type == "CPU" and not xla)
    assert device_type in loss.device
    for mode, (logits, *neighbors) in ("inference", inference), ("training", training):
        np.testing.assert_array_equal(neighbors, expected[f"neighbors_{mode}"])
        assert compute_relative_error(logits, expected[f"logits_{mode}"]) < 1e-4
    assert compute_relative_error(loss, expected["loss_training"]) < 1e-4

    assert {f"gradient_norm/{name}" for name in gradients} == {
        key for key in expected if key.startswith("gradient_norm/")
    }
    for name, gradient in gradients.items():
        norm = np.linalg.norm(gradient)
        if name.endswith("biases") and name != "seg/conv3/biases":
            assert norm < 1e-5, name  # Batch norm cancels it.
        elif expected[f"gradient_norm/{name}"] < 1e-5:
            assert norm < 1e-5, name  # As does a later batch norm, for a shift of all points.
        else:
            assert compute_relative_error(norm, expected[f"gradient_norm/{name}"]) < 1e-3, name
            if f"gradient/{name}" in expected:
                expected_gradient = expected[f"gradient/{name}"].reshape(gradient.shape)
                assert compute_relative_error(gradient, expected_gradient) < 1e-3, name
    for name in variables.keys() - trainable.keys():
        assert (
            compute_relative_error(variables[name].numpy(), expected[f"after_step/{name}"]) < 1e-4
        ), name


def test_import_tf1_checkpoint_matches_reference_with_xla_optimizer():
    """Starts a new process, since XLA reads its flags once and this one's optimizer is off."""
    test_name = test_import_tf1_checkpoint_matches_authors_outputs_and_gradients.__name__
    test_id = f"{__file__}::{test_name}[res_edgeconv-xla]"
    command = [sys.executable, "-m", "pytest", "--device=CPU", test_id]
    environment = os.environ | {"XLA_FLAGS": ""}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout
    assert "XLA_FLAGS" in result.stdout and "optimization_level" not in result.stdout


@pytest.mark.parametrize(
    ("directory", "config", "parameters"),
    [
        ("ResGCN-28", "resgcn28.gin", 3_644_301),
        ("PlainGCN-28", "plaingcn28.gin", 3_644_301),
        ("ResGCN-56", "resgcn56.gin", 6_631_565),
        ("ResGCN-28W", "resgcn28w.gin", 7_066_893),
    ],
)
def test_tf1_checkpoint_maps_every_released_variable(real_data, directory, config, parameters):
    prefix = real_data("released_checkpoints") / directory / "log5" / "epoch_best.ckpt"
    checkpoint = TF1Checkpoint(prefix)
    stored = dict(tf.train.list_variables(str(prefix)))
    slots = {f"{name}/{slot}" for name in checkpoint.variables for slot in ("Adam", "Adam_1")}
    other_names = stored.keys() - checkpoint.variables.keys() - slots
    assert other_names == {"Variable", "beta1_power", "beta2_power"}

    trained = sum(np.prod(shape) for name, shape in stored.items() if name.endswith("/Adam"))
    config_model = deep_gcns_tf.build_model(config)
    for model in checkpoint.model, config_model:
        assert sum(np.prod(w.shape) for w in model.trainable_weights) == trained == parameters

    def list_knn_settings(model):
        knn_layers = [layer for layer in model.layers if isinstance(layer, layers.DilatedKNN)]
        return [(layer.k, layer.dilation, layer.epsilon) for layer in knn_layers]

    assert list_knn_settings(checkpoint.model) == list_knn_settings(config_model)


def test_import_tf1_checkpoint_reproduces_authors_predictions(real_data):
    trained = real_data("tf1_trained_resgcn7")
    selection = Selection(str(real_data("s3dis_area6") / "blocks512"), "Area_6_office_2[0-5]")
    test = PointClouds().load(selection, ["test"])["test"]
    model = deep_gcns_tf.import_tf1_checkpoint(trained / "epoch_15.ckpt")
    predictions = Evaluator(model, deep_gcns_tf.Classification()).evaluate(test).classes
    agreement = np.mean(
        predictions == np.load(trained / "expected.npz")["test_predictions"].ravel()
    )
    assert agreement >= 0.97


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_layers=4", "num_layers=3", "does not match"),
        ("num_layers=4", "num_layers=print('run')", "cannot be read"),
        ("Namespace(", "(", "cannot be read"),
    ],
)
def test_import_tf1_checkpoint_rejects_inconsistent_log(
    tf1_cases, tmp_path, capsys, old, new, message
):
    log = shutil.copytree(tf1_cases / "res_gin", tmp_path / "copy") / "log_train.txt"
    log.write_text(log.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        deep_gcns_tf.import_tf1_checkpoint(log.with_name("epoch_1.ckpt"))
    assert "run" not in capsys.readouterr().out


def test_import_tf1_checkpoint_rejects_truncated_weights(tf1_cases, tmp_path):
    directory = shutil.copytree(tf1_cases / "res_gin", tmp_path / "copy")
    (weights,) = directory.glob("*.data-*")
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"epoch_1.ckpt.data.* cannot be read"):
        deep_gcns_tf.import_tf1_checkpoint(directory / "epoch_1.ckpt")
