"""Tests that runs of earlier releases load, evaluate and resume with the same results."""

import json
import re
import shutil

import keras
import numpy as np
import pytest

import deep_gcns_tf
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.resume_check import check_run_resumable
from tests.conftest import FIXTURES
from tests.fast_training import fast_training  # noqa: F401
from tests.helpers import (
    make_gin_flags,
    make_train_args,
    read_final_state,
    read_metrics,
    run_cli_expect_success,
)

GRAPH_RUNS = {
    "nodes": [
        "--gin_file=demo_graph.gin",
        *make_gin_flags("LABEL_SMOOTHING=0.1", "CLASS_WEIGHTS='balanced'"),
    ],
    "fused": [
        "--gin_file=demo_graph.gin",
        *make_gin_flags("GCN.fusion_units=8", "NUM_LAYERS=3", "CONNECTION=@DenseConnection"),
    ],
    "whole": ["--gin_file=gcn_whole_graphs.gin", *make_gin_flags("NUM_FILTERS=8", "NUM_LAYERS=2")],
}
FORMAT_2_DATA = {
    "blocks": "rooms",
    "pyramid": "rooms",
    "shapes": "shapes",
    "parts": "parts",
    "deepergcn": "molecules",
}


def test_load_evaluate_and_resume_match_release_for_format_1_clouds(
    unpack_archive, rooms, tmp_path
):
    run = shutil.copytree(unpack_archive(FIXTURES / "run_format_1.tar.xz"), tmp_path / "run")
    stored = np.load(run / "expected.npz")
    logits = deep_gcns_tf.load_model(run)(stored["points"])
    np.testing.assert_allclose(logits, stored["logits"], atol=1e-4)
    confusion = read_metrics(run)["confusion"]
    run_cli_expect_success("evaluate", f"--run_dir={run}", f"--data={rooms}")
    assert read_metrics(run)["confusion"] == confusion
    assert "Resuming from step 3" in run_cli_expect_success(
        *make_train_args(rooms, run, "--max_steps=4")
    )
    assert json.loads((run / "run.json").read_text())["format_version"] == 3


@pytest.mark.parametrize("name", GRAPH_RUNS)
def test_evaluate_and_resume_match_release_for_format_1_graphs(unpack_archive, tmp_path, name):
    """`expected.npz` contains the losses that the release computed when it resumed the run."""
    run = shutil.copytree(
        unpack_archive(FIXTURES / "graph_runs_format_1.tar.xz") / name, tmp_path / "run"
    )
    confusion = read_metrics(run)["confusion"]
    run_cli_expect_success("evaluate", f"--run_dir={run}")
    assert read_metrics(run)["confusion"] == confusion
    assert keras.saving.load_model(run / "model.keras").weights

    for steps in 22, 24:  # The second resumes from the current format.
        run_cli_expect_success(
            "train", *GRAPH_RUNS[name], f"--run_dir={run}", f"--max_steps={steps}"
        )
    expected = np.load(run / "expected.npz")["losses"]
    np.testing.assert_allclose(read_final_state(run)["losses"], expected, rtol=1e-4)


@pytest.fixture(params=FORMAT_2_DATA)
def format_2_run(request, unpack_archive, tmp_path):
    """Returns a copy of a run of 6 steps, and the directory of its data.

    Beside the run are its `.keras` file and an `.npz` from the release: the logits of the first
    test example, and the losses of the run resumed to step 10.
    """
    directory = shutil.copytree(
        unpack_archive(FIXTURES / "runs_format_2.tar.xz"), tmp_path / "runs"
    )
    return directory / request.param, directory / "data" / FORMAT_2_DATA[request.param]


def test_load_model_reproduces_released_logits_for_format_2(format_2_run):
    run_directory, data_directory = format_2_run
    experiment = RunDirectory(run_directory).config.experiment
    test_split = experiment.source.load(experiment.selection.with_overrides(data_directory))["test"]
    inputs = test_split.batch([0]).inputs
    expected = np.load(run_directory.with_suffix(".npz"))["logits"]
    for model in (
        deep_gcns_tf.load_model(run_directory),
        keras.saving.load_model(run_directory.with_suffix(".keras")),
    ):
        np.testing.assert_allclose(model(inputs), expected, atol=1e-4)


def test_evaluate_and_resume_reproduce_released_results_for_format_2(format_2_run):
    run_directory, data_directory = format_2_run
    flags = f"--run_dir={run_directory}", f"--data={data_directory}"
    expected_metrics = read_metrics(run_directory)
    (run_directory / "metrics.json").unlink()
    run_cli_expect_success("evaluate", *flags)
    name = "roc_auc" if "roc_auc" in expected_metrics else "confusion"
    assert read_metrics(run_directory)[name] == expected_metrics[name]

    gin_file = shutil.copy(run_directory / "config.gin", run_directory.with_suffix(".gin"))
    output = run_cli_expect_success("train", f"--gin_file={gin_file}", *flags, "--max_steps=10")
    assert "Resuming from step 6" in output
    expected_losses = np.load(run_directory.with_suffix(".npz"))["losses"]
    np.testing.assert_allclose(
        read_final_state(run_directory)["losses"], expected_losses, rtol=1e-4
    )


def test_resume_error_names_stored_config_after_shipped_config_changed(unpack_archive):
    run = RunDirectory(unpack_archive(FIXTURES / "runs_format_2.tar.xz") / "pyramid")

    def check_resumable(config_path):
        config = run.migrate_config(Config.load(config_path))
        check_run_resumable(run, config, run.record, run.fingerprints)

    with pytest.raises(deep_gcns_tf.InputError, match="align_walls was False, now True") as raised:
        check_resumable("pyramid_small.gin")
    check_resumable(re.search(r"--gin_file=(\S+)", str(raised.value))[1])


def test_load_run_rejects_override_of_renamed_method_in_format_2(
    unpack_archive, tmp_path, monkeypatch
):
    run = shutil.copytree(
        unpack_archive(FIXTURES / "runs_format_2.tar.xz") / "blocks", tmp_path / "run"
    )
    source = "import deep_gcns_tf as dg\nclass Tinted(dg.PointClouds):\n    def points(self): ...\n"
    (tmp_path / "tinted_source.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with (run / "config.gin").open("a") as file:
        file.write("\nimport tinted_source\nExperiment.source = @Tinted()\n")
    with pytest.raises(deep_gcns_tf.InputError, match=r"Tinted\.points overrides"):
        deep_gcns_tf.load_run(run)
