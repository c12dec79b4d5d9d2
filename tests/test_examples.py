"""Runs the example scripts and the public names' doctests."""

import ast
import doctest
import inspect
import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf

import deep_gcns_tf as dg
from tests.helpers import ROOT, read_final_state, read_metrics

PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (dg, dg.layers, dg.losses, dg.transforms)
    for name in module.__all__
    if inspect.isclass(getattr(module, name)) or module in (dg.layers, dg.transforms)
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_data_example_predicts_new_scan():
    assert run_example("own_data.py")["accuracy"] > 0.95


def test_loss_example_learns_and_stores_loss_and_optimizer(tmp_path):
    assert run_example("own_loss.py")["accuracy"] > 85
    config = (tmp_path / "runs/own_loss/config.gin").read_text()
    assert "PolyLoss.epsilon = 2.0" in config and "SGD.nesterov = True" in config
    assert "self.epsilon" in (tmp_path / "runs/own_loss/code/__main__.PolyLoss.py.txt").read_text()


def test_task_example_selects_epoch_by_custom_metric(tmp_path, caplog):
    run_example("own_task.py")
    assert "Weights: step" in caplog.text and "Data:" not in caplog.text  # The source has no path.
    metrics = read_metrics(tmp_path / "runs/own_task")
    # Seeds give 0.22 to 0.26, and predicting the mean gives 0.5.
    assert metrics["mean_error"] < 0.3 and "miou" not in metrics
    arrays = read_final_state(tmp_path / "runs/own_task")
    assert 0 < -arrays["best_score"] < 0.25


def iterate_imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_uses_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    assert {name for name in iterate_imports(nodes) if "deep_gcns_tf" in name} <= {"deep_gcns_tf"}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if node.attr.startswith("_")} <= {"__init__"}
    package_names = {node.attr for node in attributes if ast.unparse(node.value) == "dg"}
    assert package_names <= set(dg.__all__)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_name_has_passing_doctest(name, caplog):
    caplog.set_level("ERROR", "deep_gcns_tf")
    scope = {"dg": dg, "layers": dg.layers, "keras": keras, "np": np, "tf": tf, "__name__": "doc"}
    example = doctest.DocTestParser().get_doctest(
        PUBLIC_OBJECTS[name].__doc__, scope, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
