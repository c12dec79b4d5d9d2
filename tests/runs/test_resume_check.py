"""Tests that a run detects changed data, code and settings, and executes no stored code."""

import shutil
import sys
import uuid
from pathlib import Path

import gin
import numpy as np
import pytest

import deep_gcns_tf
from deep_gcns_tf import PointClouds
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.runs import resume_check
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.record import Record
from deep_gcns_tf.runs.resume_check import DataSummary, RunRequest
from tests.fast_training import (
    LINEAR_HEAD_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import (
    TRAINED_RUN_FLAGS,
    make_gin_flags,
    make_room,
    make_train_args,
    read_metrics,
    run_cli,
    run_cli_expect_error,
    run_cli_expect_success,
)


def write_graph(directory, names=("cat", "dog"), first_feature=0):
    directory.mkdir(exist_ok=True)
    rows = [f"{i},{names[i % 2]},{i % 3 if i else first_feature}\n" for i in range(40)]
    (directory / "nodes.csv").write_text("".join(["id,label,f\n", *rows]))
    (directory / "edges.csv").write_text("source,target\n0,2\n1,3\n")
    return f"--data={directory}"


def make_request(run, bindings=(), steps=60, seed=0, **data_changes):
    """Returns the request that trained `run`, with the specified changes."""
    data = DataSummary(run.record.schema, run.record.examples, run.fingerprints)
    config = run.config.with_bindings(bindings)
    return RunRequest(config, seed, steps, lambda: steps, lambda: data._replace(**data_changes))


def assert_differences(run, request, expected):
    """Compares the differences with `expected`, a dictionary of phrases and their `is_conflict`."""
    differences = resume_check.find_differences(run, request)
    for difference, (phrase, is_conflict) in zip(differences, expected.items(), strict=True):
        assert phrase in difference.description and difference.is_conflict == is_conflict


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({"bindings": ["Recipe.checkpoint_minutes = 1"]}, {}),
        ({"seed": 1, "bindings": ["NUM_LAYERS = 2"]}, {"--seed": True, "NUM_LAYERS": True}),
        ({"splits": {}}, {"train data was": True, "test data was": True}),
        ({"fingerprints": {}}, {"train data differs": True, "test data differs": True}),
        ({"steps": 61}, {"60 steps, not 61": False}),
        ({"steps": 59}, {"past the 59": True}),
    ],
)
def test_find_differences_classifies_changes(trained_run, changes, expected):
    run = RunDirectory(trained_run)
    assert_differences(run, make_request(run, **changes), expected)


class CustomGCN(deep_gcns_tf.GCN):
    pass


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ("CustomGCN.recompute = True", {}),
        ("CustomGCN.num_layers = 5", {"num_layers was 2, now 5": True}),  # More fields now apply.
        ("Graphs.evaluation_partitions = 3", {"evaluation_partitions was None, now 3": False}),
        ("Graphs.partitions = 2", {"Graphs.partitions was 1, now 2": True}),
    ],
)
def test_find_differences_names_only_changed_setting_of_subclass(binding, expected, tmp_path):
    run, experiment = (
        RunDirectory(tmp_path),
        deep_gcns_tf.Experiment(deep_gcns_tf.Graphs(), CustomGCN()),
    )
    run.config, run.record = (
        Config.from_experiment(experiment),
        Record("run", deep_gcns_tf.Schema(["a", "b"], num_channels=1)),
    )
    run.fingerprints = {"train": {}}
    assert_differences(run, make_request(run, [binding], steps=None), expected)


def test_find_differences_compares_paths_if_data_is_unavailable(trained_run):
    run = RunDirectory(trained_run)
    for bindings, expected in ([], {}), (["Experiment.data = '/moved'"], {"--data was": True}):
        assert_differences(run, make_request(run, bindings)._replace(summarize_data=None), expected)


def test_find_differences_marks_moved_data_without_fingerprints(run):
    (run / "fingerprints.json").unlink()
    run = RunDirectory(run)
    request = make_request(run, ["Experiment.data = '/a'"])
    assert_differences(run, request, {"--data was": False})
    resume_check.reject_conflicts(run, resume_check.find_differences(run, request))  # No error.


def test_train_rejects_renamed_class_or_changed_graph(tmp_path):
    command = "train", "--gin_file=base_graph.gin", f"--run_dir={tmp_path / 'run'}", "--max_steps=2"
    run_cli_expect_success(*command, write_graph(tmp_path / "graph"))
    line = run_cli_expect_error(*command, write_graph(tmp_path / "graph", names=("tiger", "dog")))
    assert "the classes were ['cat', 'dog'], now ['dog', 'tiger']" in line
    assert "differs in features" in run_cli_expect_error(
        *command, write_graph(tmp_path / "graph", first_feature=1)
    )
    assert "Resuming" in run_cli_expect_success(*command, write_graph(tmp_path / "moved"))


def test_train_resumes_moved_clouds_and_rejects_changed_clouds(run, rooms, tmp_path):
    moved = shutil.copytree(rooms, tmp_path / "moved")
    assert "Resuming from step 60" in run_cli_expect_success(
        *make_train_args(moved, run, *TRAINED_RUN_FLAGS)
    )
    cloud = make_room(2)
    cloud[7, 6] = (cloud[7, 6] + 1) % 3
    np.save(moved / "Area_2_office_1.npy", cloud)
    assert "train data differs in Area_2_office_1" in run_cli_expect_error(
        *make_train_args(moved, run, *TRAINED_RUN_FLAGS)
    )


def test_sweep_accepts_moved_data_and_rejects_changed_data(tmp_path, in_process_jobs):
    command = "sweep", "base_graph", f"--run_dir={tmp_path / 'sweep'}", "--max_steps=2"
    assert "| finished" in run_cli_expect_success(*command, write_graph(tmp_path / "graph"))
    assert "| finished" in run_cli_expect_success(
        *command, write_graph(tmp_path / "moved"), "--report_only"
    )
    result = run_cli(*command, write_graph(tmp_path / "graph", first_feature=1))
    assert result.code == 2 and "| finished" not in result.out


def test_evaluate_flags_examples_from_training_split(run, rooms, tmp_path):
    assert "NOT HELD OUT" not in run_cli_expect_success("evaluate", f"--run_dir={run}")
    shutil.copy(rooms / "Area_1_office_1.npy", tmp_path / "Area_5_renamed.npy")
    assert "NOT HELD OUT" in run_cli_expect_success(
        "evaluate", f"--run_dir={run}", f"--data={tmp_path}"
    )
    assert read_metrics(run)["trained_on"] == ["Area_5_renamed"]


def test_load_run_ignores_changed_default(run, monkeypatch):
    text = (run / "config.gin").read_text()
    assert "PointClouds.min_points = 100" in text and "Staircase.floor = 0.01" in text
    defaults = [7 if value == 100 else value for value in PointClouds.__init__.__defaults__]
    monkeypatch.setattr(PointClouds.__init__, "__defaults__", tuple(defaults))
    assert PointClouds().min_points == 7
    assert deep_gcns_tf.load_run(run).experiment.source.min_points == 100


@pytest.mark.parametrize(
    ("binding", "message"),
    [("CONVOLUTION=@MRGCN", "EdgeConv"), ("ROOM_COORDINATES=False", "has room_x where")],
)
def test_train_rejects_initial_weights_with_other_layers_or_channels(
    trained_run, rooms, tmp_path, binding, message
):
    settings = make_gin_flags(f"INITIAL_WEIGHTS={str(trained_run)!r}", binding)
    assert message in run_cli_expect_error(
        *make_train_args(rooms, tmp_path, "--max_steps=1", *settings)
    )


LAYER = """
import gin
from deep_gcns_tf import layers
import {name}_factor

@gin.register
class {name}(layers.MRGCN):
    def build(self, features_shape):
        {build}

    def call(self, features, neighbors, training=False):
        return {name}_factor.FACTOR * super().call(features, neighbors, training)
"""


@pytest.fixture
def write_user_layer(tmp_path, monkeypatch):
    """Writes a layer in two modules on the user's path, and a config that uses it."""
    name = f"user_{uuid.uuid4().hex}"
    monkeypatch.syspath_prepend(tmp_path)

    def write_files(factor=1, build="super().build(features_shape)"):
        (tmp_path / f"{name}.py").write_text(LAYER.format(name=name, build=build))
        (tmp_path / f"{name}_factor.py").write_text(f"FACTOR = {factor}\n")
        lines = [f"import {name}", "include 'base.gin'", f"CONVOLUTION = @{name}"]
        lines += LINEAR_HEAD_BINDINGS
        (tmp_path / "user.gin").write_text("\n".join(lines))
        return tmp_path / "user.gin"

    return write_files


def test_train_and_evaluate_reject_changed_user_code(write_user_layer, rooms, tmp_path):
    run = tmp_path / "run"
    command = "train", f"--gin_file={write_user_layer()}", f"--data={rooms}", f"--run_dir={run}"
    run_cli_expect_success(*command, "--max_steps=1")
    assert (len(list(run.glob("code/*.py.txt"))), list(run.rglob("*.py"))) == (2, [])
    write_user_layer(factor="1  # A comment changes nothing.")
    assert "Resuming" in run_cli_expect_success(*command, "--max_steps=1")
    write_user_layer(factor=-1)
    for line in (
        run_cli_expect_error(*command, "--max_steps=2"),
        run_cli_expect_error("evaluate", f"--run_dir={run}"),
    ):
        assert "_factor has changed" in line


def test_build_model_preserves_traceback_of_user_code(write_user_layer):
    with pytest.raises(TypeError, match="has no len") as error_info:
        deep_gcns_tf.build_model(write_user_layer(build="len(3)"))
    assert any(
        entry.name == "build" and "user_" in str(entry.path) for entry in error_info.traceback
    )


@gin.register
def touch_marker(path):
    Path(path).touch()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "from __gin__ import dynamic_registration\nimport os\n"
            "os.mkdir.path = '{marker}'\nMARK = @os.mkdir()",
            "could run any code",
        ),
        ("import this", "could run any code"),
        ("include '{run}/more.gin'", "no `include`"),
        ("import run.bundled", "inside the run"),
        ("import run.package.missing", "inside the run"),
        ("import imports_bundled", "inside the run"),
        ("touch_marker.path = '{marker}'\nExperiment.paper_miou = @touch_marker()", "a function"),
        ("GraphConv.activation = {{'class_name': 'function'}}", "seriali[sz]ed Keras object"),
    ],
)
def test_load_model_executes_no_code_from_run_directory(run, tmp_path, monkeypatch, text, message):
    marker, config = tmp_path / "marker", run / "config.gin"
    (run / "package").mkdir()
    for module in run / "bundled.py", run / "package/__init__.py":
        module.write_text(f"open({str(marker)!r}, 'w')")
    (run / "more.gin").write_text("import run.bundled")
    (tmp_path / "imports_bundled.py").write_text("from run import bundled")
    monkeypatch.syspath_prepend(tmp_path)
    config.write_text(f"{config.read_text()}\n{text.format(marker=marker, run=run)}\n")
    with pytest.raises(InputError, match=message):
        deep_gcns_tf.load_model(run)
    assert not marker.exists() and "run" not in sys.modules
