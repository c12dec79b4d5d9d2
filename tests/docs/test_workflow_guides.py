"""Runs the README and the guides that use shipped configs, in one directory to share their runs."""

import shutil

import laspy
import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from deep_gcns_tf.cli.diagnostics import agreement
from deep_gcns_tf.sweeps import dry_run, plans, report
from deep_gcns_tf.training.cost import Cost
from tests.docs.helpers import (
    SHORT_RUN_FLAGS,
    copy_released_checkpoint,
    run_page,
)
from tests.fast_training import BLOCK_BINDINGS, FAST_TRACING, PYRAMID_BINDINGS
from tests.helpers import read_metrics


@pytest.fixture(scope="module")
def directory(rooms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("guides")
    shutil.copytree(rooms, directory / "S3DIS")
    return directory


@pytest.fixture(autouse=True)
def short_sweeps(monkeypatch, in_process_jobs):
    """Shrinks Table 1 to one row. `tests/sweeps` covers the figures and the dry run's measuring."""
    monkeypatch.setattr(report, "_draw_figures", lambda *args: {})
    monkeypatch.setitem(plans.PLANS, "table1", plans.TABLE1[:1])
    monkeypatch.setattr(dry_run, "measure_job", lambda job: Cost(1.0, 10**9, 0, ["/device:CPU:0"]))


def test_readme_trains_demo_and_labels_tile(directory, monkeypatch):
    tile = laspy.create(point_format=6)
    tile.x, tile.y, tile.z = np.random.default_rng(0).uniform(0, (20, 20, 0.05), (4000, 3)).T
    tile.write(directory / "tile.laz")
    list(run_page("../../README.md", directory, monkeypatch, BLOCK_BINDINGS))
    assert np.mean(laspy.read("labeled.laz").classification == 2) > 0.95  # A flat field is ground.
    assert (directory / "labeled.png").exists() and (directory / "runs/sweep/table1.md").exists()


def test_reproducing_guide_trains_and_imports(directory, tf1_cases, monkeypatch):
    copy_released_checkpoint(tf1_cases, directory)
    list(run_page("reproducing.md", directory, monkeypatch, BLOCK_BINDINGS))
    for name in "resgcn28", "sweep/resgcn28/seed_0", "released":
        assert 0 <= read_metrics(directory / "runs" / name)["miou"] <= 100
    for extension in "md", "tex", "csv":
        assert (directory / f"runs/sweep/table1.{extension}").exists()


def test_cluster_guide_plans_trains_and_reports(directory, monkeypatch):
    outputs = run_page("cluster.md", directory, monkeypatch, BLOCK_BINDINGS)
    dry_run_output, _, status, resumed, _ = outputs
    assert "Left to train" in dry_run_output and "finished" in status
    assert f"Restored flags: --data={directory}/S3DIS" in resumed


def test_gpus_guide_checks_machine(directory, monkeypatch):
    monkeypatch.setattr(agreement, "run_checks", lambda devices: [])  # `test_gpu.py` runs them.
    (output,) = run_page("gpus.md", directory, monkeypatch, BLOCK_BINDINGS)
    assert "Neighbor search" in output and "The paper's 104,500 steps" in output


def test_tensorboard_guide_writes_documented_tags(directory, monkeypatch):
    list(run_page("tensorboard.md", directory, monkeypatch, BLOCK_BINDINGS))
    runs = EventMultiplexer().AddRunsFromDirectory("runs/demo").Reload().Runs()
    prefixes = {tag.split("/")[0] for run in runs.values() for tag in run["tensors"]}
    assert {"train", "throughput", "test", "test_iou", "depth", "by_layer", "3d"} <= prefixes


def test_settings_guide_overrides_convolution(directory, monkeypatch):
    list(run_page("settings.md", directory, monkeypatch, BLOCK_BINDINGS))
    assert "@MRGCN" in (directory / "runs/mine/config.gin").read_text()


def test_runs_guide_extends_run(directory, monkeypatch):
    monkeypatch.delitem(SHORT_RUN_FLAGS, "train")
    list(run_page("runs.md", directory, monkeypatch))
    assert len(pd.read_csv("runs/first/history.csv")) == 100


def test_scenes_guide_labels_room(directory, monkeypatch):
    list(run_page("scenes.md", directory, monkeypatch, PYRAMID_BINDINGS))
    assert set(laspy.read("office.laz").prediction) <= set(range(-1, 13))


def test_shapes_guide_classifies_mesh(directory, monkeypatch):
    bindings = ["NUM_LAYERS=1", "NUM_POINTS=64", "VOTES=1", "PooledHead.fusion_units=16"]
    list(run_page("shapes.md", directory, monkeypatch, bindings + FAST_TRACING))
    assert pd.read_csv("classes.csv")["prediction"].item() in ("chair", "stool", "table")


def test_molecules_guide_trains_on_ogb_and_tables(directory, molecules, monkeypatch):
    shutil.copytree(molecules, directory / "my_molecules")
    write_ogb_chains(directory / "hiv", graph_count=48)
    bindings = ["NUM_LAYERS=1", "GROUP_SIZE=16", "NUM_GROUPS=1", *FAST_TRACING]
    list(run_page("molecules.md", directory, monkeypatch, bindings))
    assert len(pd.read_csv("activity.csv")) == 48
    assert "roc_auc" in read_metrics(directory / "runs/my_molecules")


def write_ogb_chains(directory, graph_count):
    """Writes two-atom molecules in the Open Graph Benchmark's layout."""
    ids = np.arange(graph_count)
    tables = {
        "raw/num-node-list": np.full(graph_count, 2),
        "raw/num-edge-list": np.ones(graph_count),
        "raw/node-feat": np.repeat(ids % 2, 2),
        "raw/edge": np.tile([0, 1], (graph_count, 1)),
        "raw/edge-feat": ids % 3,
        "raw/graph-label": ids % 2,
        "split/scaffold/train": ids[:-8],
        "split/scaffold/valid": ids[-8:-4],
        "split/scaffold/test": ids[-4:],
    }
    for name, table in tables.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(directory / f"{name}.csv.gz", table, "%d", ",")
