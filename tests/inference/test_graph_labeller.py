"""The checks and results of prediction and evaluation on graphs, with a stub model."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError, OutOfDistributionError
from deep_gcns_tf.inference.graphs import GraphLabeller
from tests.io.graphs.helpers import write_files


def make_graph(seed=0, size=200):
    rng = np.random.default_rng(seed)
    columns = {
        "score": rng.normal(size=size),
        "height": rng.normal(170, 10, size),
        "income": rng.lognormal(10, 1, size),
        "celsius": rng.normal(15, 8, size),
    }
    return {
        "edges": np.stack([np.arange(size - 1), np.arange(1, size)], axis=1),
        "edge_features": pd.DataFrame({"length": rng.uniform(1, 2, size - 1)}),
        "features": pd.DataFrame(columns),
        "labels": np.where(columns["score"] > 0, "high", "low"),
    }


def make_molecules(elements, names):
    """Returns molecules of two atoms: a carbon, and one of `elements`."""
    return {
        "edges": np.arange(2 * len(names)).reshape(-1, 2),
        "features": np.column_stack([np.full(len(names), 6), elements]).reshape(-1, 1),
        "graph_ids": np.repeat(names, 2),
        "labels": np.arange(len(names)) % 2,
    }


def select_data(data, **patterns):
    return Selection("", "").with_overrides(data, **patterns)


def predict_first_feature_sign(inputs):
    is_positive = inputs["features"].numpy()[:, 0] > 0
    return np.stack([is_positive, ~is_positive], axis=1).astype(np.float32)


def predict_oxygen(inputs):
    graph_ids = inputs["graph_ids"].numpy()
    has_oxygen = np.bincount(graph_ids, inputs["features"].numpy()[:, 0] == 8)
    return np.stack([1 - has_oxygen, has_oxygen], axis=1)


def create_labeller(directory, source, data, predict=predict_first_feature_sign, **options):
    """Returns the labeller of a run on `data`, whose model is `predict`."""
    selection = select_data(data)
    splits = source.load(selection)
    fingerprints = {name: split.fingerprint() for name, split in splits.items()}
    (directory / "fingerprints.json").write_text(json.dumps(fingerprints))
    schema = splits["train"].schema
    run = SimpleNamespace(schema=schema, predict=predict, selection=selection, folder=directory)
    return GraphLabeller(source.as_trained(schema), run, **options)


@pytest.fixture
def labeller(tmp_path):
    return create_labeller(tmp_path, Graphs(edge_features=True), make_graph())


@pytest.fixture
def molecule_labeller(tmp_path):
    data = make_molecules([7, 8] * 10, [f"m{index}" for index in range(20)])
    source = Graphs(whole_graphs=True, categories="integers")
    return create_labeller(tmp_path, source, data, predict_oxygen)


def count_labels(split):
    return sum(np.sum(labels >= 0) for labels in split.labels)


def test_load_test_scores_every_node_of_other_graph(labeller):
    assert count_labels(labeller.load_test(select_data(make_graph(seed=1)))) == 200


def test_load_test_scores_every_graph_of_other_set(molecule_labeller):
    for names in ["a"], ["a", "b", "c"]:
        other = make_molecules([7] * len(names), names)
        assert molecule_labeller.load_test(select_data(other)).names == names


def test_load_test_keeps_random_split_of_copied_training_data(tmp_path):
    graph = make_graph()
    np.savez(tmp_path / "graph.npz", **graph)
    shutil.copy(tmp_path / "graph.npz", tmp_path / "copy.npz")
    labeller = create_labeller(tmp_path, Graphs(), tmp_path / "graph.npz")
    for data in tmp_path / "graph.npz", tmp_path / "copy.npz", graph:
        assert count_labels(labeller.load_test(select_data(data))) == 30


def test_load_test_matches_label_columns_by_name(tmp_path):
    graph = make_graph() | {"split": ["train", "test"] * 100}
    labels = pd.DataFrame({"toxic": [1] * 200, "soluble": [0] * 200})
    labeller = create_labeller(tmp_path, Graphs(), graph | {"labels": labels})
    for other in labels[["soluble", "toxic"]], labels.to_numpy():
        test = labeller.load_test(select_data(graph | {"labels": other}))
        assert test.labels[0][1].tolist() == [1, 0]


def test_load_test_matches_single_inferred_label_column_by_name(tmp_path):
    def write_molecules(header, *rows):
        tables = {
            "nodes.csv": "id,graph\n1,a\n2,b\n",
            "edges.csv": "source,target\n",
            "graphs.csv": f"graph,split,{header}\na,train,{rows[0]}\nb,test,{rows[1]}\n",
        }
        return write_files(tmp_path / header, tables)

    labeller = create_labeller(tmp_path, Graphs(whole_graphs=True), write_molecules("toxic", 0, 1))
    for path in write_molecules("soluble,toxic", "1,0", "0,1"), write_molecules("label", 0, 1):
        assert labeller.load_test(select_data(path)).labels[0].tolist() == [1]
    with pytest.raises(InputError, match=r"\['soluble'\], but the model predicts \['toxic'\]"):
        labeller.load_test(select_data(write_molecules("soluble", 1, 0)))


def test_load_test_accepts_shifted_feature_only_in_own_test_split(tmp_path):
    data = make_molecules([7] * 60, np.arange(60)) | {"split": ["train"] * 30 + ["test"] * 30}
    data["features"] = 2000 + np.arange(120)[:, None] / 10  # Years.
    labeller = create_labeller(tmp_path, Graphs(whole_graphs=True), data)
    assert len(labeller.load_test(select_data(data))) == 30
    with pytest.raises(OutOfDistributionError, match="column 0"):
        labeller.load_test(select_data(data | {"features": data["features"] * 12}))


def test_label_arrays_matches_features_by_name(labeller, log_messages):
    graph = make_graph(seed=1)
    features = graph["features"].assign(visits=3.5)
    graph["features"] = features[["income", "visits", "celsius", "score", "height"]]
    assert labeller.label_arrays(**graph).labels.tolist() == graph["labels"].tolist()
    assert any("visits" in message for message in log_messages)
    with pytest.raises(InputError, match="height"):
        labeller.label_arrays(**graph | {"features": features.drop(columns="height")})


@pytest.mark.parametrize(
    ("table", "column", "factor", "offset", "size"),
    [
        ("features", "height", 0.01, 0, 8),
        ("features", "height", 1 / 2.54, 0, 8),
        ("features", "income", 1e-3, 0, 200),
        ("features", "income", 100, 0, 200),
        ("features", "score", 0.1, 0, 200),
        ("features", "score", 1000, 0, 8),
        ("features", "celsius", 1.8, 32, 200),
        ("features", "celsius", 1, 273.15, 8),
        ("edge_features", "length", 0.1, 0, 8),
        ("edge_features", "length", 100, 0, 200),
    ],
)
def test_labeller_rejects_feature_in_other_units(labeller, table, column, factor, offset, size):
    graph = make_graph(seed=1, size=size)
    graph[table][column] = graph[table][column] * factor + offset
    with pytest.raises(OutOfDistributionError, match=f"`{column}`.*--as_is"):
        labeller.label_arrays(**graph)
    with pytest.raises(OutOfDistributionError, match=f"`{column}`"):
        labeller.load_test(select_data(graph))
    labeller.as_is = True
    assert len(labeller.label_arrays(**graph).labels) == size


@pytest.mark.parametrize("is_trained_with_features", [True, False])
def test_load_test_rejects_degrees_in_place_of_two_features(tmp_path, is_trained_with_features):
    graph = make_graph()
    graphs = [graph | {"features": None}, graph | {"features": graph["features"].iloc[:, :2]}]
    labeller = create_labeller(tmp_path, Graphs(), graphs[is_trained_with_features])
    with pytest.raises(InputError, match=r"trained with(out)? node features"):
        labeller.load_test(select_data(graphs[not is_trained_with_features]))


@pytest.mark.parametrize("size", [2, 6, 20, 60, 500])
def test_label_arrays_accepts_other_graphs_in_training_units(labeller, size):
    for seed in range(1, 20):
        assert len(labeller.label_arrays(**make_graph(seed, size)).labels) == size


def test_label_arrays_returns_names_and_class_ids_in_input_order(molecule_labeller):
    names = [f"x{index}" for index in range(12)]
    result = molecule_labeller.label_arrays(**make_molecules([8, 7, 7] * 4, names))
    assert list(result.names) == names
    assert result.labels.tolist() == ["1", "0", "0"] * 4
    assert result.class_ids.tolist() == [1, 0, 0] * 4


def test_labeller_rejects_only_molecule_with_unseen_element(
    molecule_labeller, tmp_path, monkeypatch
):
    warnings = []
    monkeypatch.setattr("deep_gcns_tf.utils.logging.log.warning", warnings.append)
    molecules = make_molecules([8, 79, 7], ["a", "b", "c"])
    result = molecule_labeller.label_arrays(**molecules)
    assert result.labels.tolist() == ["1", "", "0"]
    assert np.isnan(result.probabilities).all(axis=1).tolist() == [False, True, False]

    np.savez(tmp_path / "in.npz", **molecules)
    with pytest.raises(InputError, match="omits the 1"):
        molecule_labeller.label_file(tmp_path / "in.npz", tmp_path / "out.csv", None)
    table = pd.read_csv(tmp_path / "out.csv")
    assert table[["graph", "prediction"]].to_numpy().tolist() == [["a", 1], ["c", 0]]
    assert ["graph b" in message and "79" in message for message in warnings] == [True, True]
    with pytest.raises(OutOfDistributionError, match="graph b"):
        molecule_labeller.load_test(select_data(molecules))
