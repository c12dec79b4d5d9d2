"""Graphs in memory, and their exported input schema."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.errors import InputError

RNG = np.random.default_rng(0)
GRAPH = {
    "edges": RNG.integers(40, size=(90, 2)),
    "features": RNG.normal([0, 5000], [1, 300], (40, 2)),
    "labels": np.array(["cat", "dog"] * 20),
}


def load_splits(data):
    return dg.Graphs().load(dg.Selection("", "").with_overrides(data))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    bindings = ["Graphs.directed=True", "Graphs.sparse_features=True"]
    run_directory = tmp_path_factory.mktemp("graph") / "run"
    return dg.train("base_graph.gin", GRAPH, run_dir=run_directory, max_steps=2, bindings=bindings)


def test_fingerprint_matches_between_arrays_and_npz(tmp_path):
    np.savez(tmp_path / "graph.npz", **GRAPH)
    in_file = load_splits(tmp_path / "graph.npz")
    for name, split in load_splits(GRAPH).items():
        assert split.fingerprint() == in_file[name].fingerprint()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([GRAPH], "dict of arrays"),
        (GRAPH | {"weight": np.ones(90)}, "no `weight`"),
        (GRAPH | {"features": np.ones(40)}, "shape"),
        (GRAPH | {"labels": [1, 2]}, r"not \(40,\)"),
        (GRAPH | {"edges": [[0, 40]]}, "nodes are 0 to 39"),
    ],
)
def test_load_rejects_invalid_arrays(data, message):
    with pytest.raises(InputError, match=message):
        load_splits(data)


def test_predict_files_matches_predict_on_arrays(run, tmp_path):
    np.savez(tmp_path / "graph.npz", **GRAPH)
    run.predict_files(tmp_path / "graph.npz", tmp_path / "out.csv", probabilities=True)
    table = pd.read_csv(tmp_path / "out.csv")
    result = run.predict(edges=GRAPH["edges"], features=GRAPH["features"])
    assert list(table["prediction"]) == list(result.labels)
    probabilities = table[["probability_cat", "probability_dog"]]
    np.testing.assert_allclose(probabilities, result.probabilities, atol=1e-6)


def test_export_signature_accepts_inputs_described_by_schema(run):
    export = run.export()
    spec = json.loads((export / "schema.json").read_text())["input"]
    columns = [
        np.clip((values - column["origin"]) / column["scale"], *column["clip"])
        for column, values in zip(spec["columns"], GRAPH["features"].T, strict=True)
    ]
    adjacency = np.zeros((40, 40))
    sources, targets = GRAPH["edges"].T
    np.add.at(adjacency, (targets, sources), 1)
    assert spec["directed"] and not spec["normalize_features"]

    arrays = {"graph_ids": np.zeros(40, int)}
    for name, matrix in {"features": np.column_stack(columns), "adjacency": adjacency}.items():
        entries = scipy.sparse.coo_array(matrix)
        arrays[f"{name}_indices"] = np.column_stack([entries.row, entries.col])
        arrays[f"{name}_values"], arrays[f"{name}_shape"] = entries.data, matrix.shape
    tensors = {
        entry["name"]: tf.cast(arrays[entry["name"]], entry["dtype"]) for entry in spec["tensors"]
    }
    model = tf.saved_model.load(export / "saved_model")
    outputs = model.signatures["serving_default"](**tensors)["probabilities"]
    np.testing.assert_allclose(outputs, run.predict(**GRAPH).probabilities, atol=1e-5)
