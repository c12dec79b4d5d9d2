import errno
import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import trimesh

import deep_gcns_tf as dg
from deep_gcns_tf.runs import provenance
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.provenance import Provenance
from tests.fast_training import fast_training  # noqa: F401
from tests.helpers import TINY, make_gin_flags, read_metrics, run_cli_expect_success

NODE_COUNT = 30


def make_graph(train, validation, test, seed=0):
    """Returns a ring whose splits are the given ranges of nodes."""
    nodes, split = np.arange(NODE_COUNT), np.full(NODE_COUNT, "", "U10")
    split[train], split[validation], split[test] = "train", "validation", "test"
    rng = np.random.default_rng(seed)
    return {
        "edges": np.stack([nodes, np.roll(nodes, 1)], axis=1),
        "features": rng.normal(size=(NODE_COUNT, 3)),
        "labels": rng.permutation(nodes % 2),
        "split": split,
    }


def name_nodes(indices):
    return [f"node {index}" for index in indices]


def fine_tune_graph(graph, initial_weights, run_directory):
    bindings = [f"INITIAL_WEIGHTS={str(initial_weights)!r}"]
    return dg.train("base_graph", graph, run_dir=run_directory, max_steps=1, bindings=bindings)


@pytest.fixture(scope="module")
def graph_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("provenance")
    np.savez(directory / "graph.npz", **make_graph(range(10), range(10, 15), range(15, 30)))
    return dg.train("base_graph", directory / "graph.npz", run_dir=directory / "run", max_steps=1)


@pytest.mark.parametrize("has_provenance_file", [True, False])
def test_evaluate_reports_trained_and_validated_nodes(graph_run, has_provenance_file, tmp_path):
    path = shutil.copytree(graph_run.path, tmp_path / "run")
    if not has_provenance_file:  # As in format 2.
        (path / "provenance.json").unlink()
    run = dg.load_run(path)
    metrics = run.evaluate(make_graph([], [], range(NODE_COUNT)))
    assert metrics["trained_on"] == name_nodes(range(10))
    assert metrics["validated_on"] == name_nodes(range(10, 15))
    assert metrics["protocol"].startswith("NOT HELD OUT, since")
    assert "NOT HELD OUT from model selection" in metrics["protocol"]
    for held_out in None, make_graph([], [], range(NODE_COUNT), seed=1):
        assert "held out" not in run.evaluate(held_out)["protocol"].lower()


def test_train_inherits_provenance_through_run_and_renamed_export(graph_run, tmp_path):
    second = fine_tune_graph(
        make_graph(range(20, 25), [], range(25, 30)), graph_run.path, tmp_path / "second"
    )
    assert read_metrics(second.path)["trained_on"] == []
    exported = shutil.copy(second.export() / "model.keras", tmp_path / "renamed.keras")
    shutil.rmtree(second.path)

    graph = make_graph(range(26, 30), [0, 19], range(8, 18))
    graph["split"][24] = "test"
    third = fine_tune_graph(graph, exported, tmp_path / "third")
    result = json.loads((third.path / "run.json").read_text())["result"]
    assert result["trained_on"] == name_nodes([8, 9, 24])
    assert result["validated_on"] == name_nodes(range(10, 15))
    assert result["validation"]["trained_on"] == name_nodes([0])
    assert result["unknown_provenance"] == []

    exported.unlink()  # Resuming needs neither the file nor its record.
    resumed = fine_tune_graph(graph, exported, third.path)
    assert read_metrics(resumed.path)["trained_on"] == name_nodes([8, 9, 24])


def test_train_reports_unknown_provenance_of_plain_keras_file(graph_run, tmp_path):
    path = tmp_path / "model.keras"
    keras.saving.save_model(graph_run.model, path)
    run = fine_tune_graph(make_graph(range(10), [], range(15, 30)), path, tmp_path / "run")
    metrics = read_metrics(run.path)
    assert metrics["unknown_provenance"] == [str(path)]
    assert metrics["protocol"].startswith("UNKNOWN whether held out")


def test_train_reports_pretraining_cloud_in_test_split(trained_run, rooms, tmp_path):
    renamed_classes = f"CLASS_NAMES={list('abcdefghijklm')}"  # Changes every fingerprint.
    bindings = [*TINY, f"INITIAL_WEIGHTS={str(trained_run)!r}", renamed_classes]
    dg.train("resgcn28", rooms, "Area_1_*", run_dir=tmp_path, max_steps=1, bindings=bindings)
    assert read_metrics(tmp_path)["trained_on"] == ["Area_1_office_1"]


def test_read_provenance_reports_unknown_origin_of_older_fine_tuned_run(run):
    (run / "provenance.json").unlink()
    with (run / "config.gin").open("a") as file:
        file.write("\nRecipe.initial_weights = 'runs/deleted'\n")
    assert provenance.read_provenance(RunDirectory(run)).unknown == ("runs/deleted",)


@pytest.mark.parametrize(
    ("trained", "tested", "expected"),
    [
        ("a/0x1", "a/0x4", []),
        ("a/0x1", "a", ["scan"]),
        ("a", "a/0x4", ["scan"]),
        ("a/0x3", "a/0x2", ["scan"]),
        ("a", "b/0x4", []),
    ],
)
def test_find_overlap_compares_regions_of_scan(trained, tested, expected):
    train, test = (dg.ArraySplit(np.full((1, 1, 3), value), np.zeros(1)) for value in (0, 1))
    seen = Provenance.from_splits({"train": train}, {"train": {"scan": trained}})
    assert seen.find_overlap(test, {"scan": tested}).trained_on == expected


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_evaluate_returns_scores_of_read_only_run(graph_run, code, monkeypatch):
    expected = graph_run.evaluate()

    def raise_error(path):
        raise OSError(code, "Not writable", str(path))

    monkeypatch.setattr("deep_gcns_tf.utils.files.write_atomically", raise_error)
    assert graph_run.evaluate() == expected


def test_find_overlap_recognizes_clouds_rounded_to_millimeters():
    def load_split(clouds):
        data = {name: {"positions": xyz, "label": xyz[:, 2] > 1} for name, xyz in clouds.items()}
        source = dg.Scenes(channels=[], class_names=["low", "high"], num_points=1024)
        return source.load(dg.Selection("", "*").with_overrides(data), ["test"])["test"]

    clouds = {f"room_{i}": np.random.default_rng(i).uniform(0, 3, (200, 3)) for i in range(20)}
    train = load_split(dict(list(clouds.items())[:10]))
    test = load_split({name: xyz.round(3) for name, xyz in clouds.items()})
    seen = Provenance.from_splits({"train": train}, {"train": train.fingerprint()})
    assert seen.find_overlap(test, test.fingerprint()).trained_on == list(clouds)[:10]


@pytest.mark.parametrize(("seed", "expected"), [(0, range(10)), (1, [])])
@pytest.mark.parametrize("node_count", [NODE_COUNT - 3, NODE_COUNT + 1])
def test_find_overlap_recognizes_nodes_of_resized_graph(node_count, seed, expected):
    def load_splits(graph):
        return dg.Graphs().load(dg.Selection("", "").with_overrides(graph))

    train = load_splits(make_graph(range(10), [], range(10, 30)))["train"]
    features = np.vstack([make_graph([], [], [], seed)["features"], [1, 2, 3]])[:node_count]
    graph = {"edges": [[0, 1]], "features": features, "labels": np.arange(node_count) % 2}
    test = load_splits(graph | {"split": ["test"] * (node_count - 2) + ["train"] * 2})["test"]
    seen = Provenance.from_splits({"train": train}, {"train": train.fingerprint()})
    assert sorted(seen.find_overlap(test, test.fingerprint()).trained_on) == name_nodes(expected)


def test_find_overlap_reports_shared_examples_of_array_splits():
    points = np.random.default_rng(0).normal(size=(6, 4, 3))
    train, test = dg.ArraySplit(points[:4], np.zeros(4)), dg.ArraySplit(points[:1:-1], np.ones(4))
    seen = Provenance.from_splits({"train": train}, {"train": train.fingerprint()})
    assert seen.find_overlap(test, test.fingerprint()).trained_on == ["example 2", "example 3"]


def test_sweep_caption_reports_scores_that_are_not_held_out(graph_run, tmp_path, in_process_jobs):
    np.savez(tmp_path / "graph.npz", **make_graph(range(20, 30), range(5), range(5, 10)))
    flags = f"--data={tmp_path / 'graph.npz'}", f"--run_dir={tmp_path}", "--max_steps=1"
    bindings = make_gin_flags(f"INITIAL_WEIGHTS={str(graph_run.path)!r}")
    run_cli_expect_success("sweep", "base_graph", *flags, *bindings)
    latex = (tmp_path / "sweep.tex").read_text()
    assert "Test scores of row 1: NOT HELD OUT." in latex
    assert "Validation scores of row 1: NOT HELD OUT." in latex


def find_trained_names(train, test):
    seen = Provenance.from_splits({"train": train}, {"train": train.fingerprint()})
    return seen.find_overlap(test, test.fingerprint()).trained_on


def test_find_overlap_recognizes_whole_graph_with_other_label_and_column_order():
    def load_split(features, label):
        nodes, count = np.arange(len(features)), len(features) // 2
        data = {"edges": nodes.reshape(-1, 2), "graph_ids": nodes // 2, "features": features}
        data |= {"labels": [label] * count, "split": ["test"] * count}
        source = dg.Graphs(whole_graphs=True, class_names=["0", "1"])
        return source.load(dg.Selection("", "").with_overrides(data), ["test"])["test"]

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 2)), columns=["a", "b"])
    train, test = load_split(table[:6], 0), load_split(table[["b", "a"]][4:], 1)
    assert find_trained_names(train, test) == ["0"]


def test_find_overlap_recognizes_training_mesh_that_is_scored_alone(tmp_path):
    for name, height in ("several/a", 3), ("several/b", 4), ("same/a", 3), ("other/a", 5):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        trimesh.creation.box([1, 2, height]).export(tmp_path / f"{name}.off")
        (tmp_path / f"{name}.vseg").write_text("1\n2\n" * 4)
    train, same, other = (
        dg.Graphs().load(dg.Selection(str(tmp_path / name), "*"), ["test"])["test"]
        for name in ("several", "same", "other")
    )
    assert find_trained_names(train, same) == name_nodes(range(8))
    assert find_trained_names(train, other) == []
