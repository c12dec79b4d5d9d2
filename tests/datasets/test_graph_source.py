"""Feature scaling, split assignment and fingerprints of graphs."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import trimesh

import deep_gcns_tf as dg
from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.transforms import scaling
from tests.helpers import make_gin_flags, read_metrics, run_cli_expect_success

NODE_COUNT = 300


def make_nodes():
    """Returns nodes whose class depends on the signs of both features."""
    age, income = np.random.default_rng(0).normal(size=(2, NODE_COUNT)).round(3)
    labels = np.char.add("class_", (2 * (age > 0) + (income > 0)).astype(str))
    ids = [f"n{i}" for i in range(NODE_COUNT)]
    return pd.DataFrame({"id": ids, "label": labels, "age": age, "income": income})


def write_tables(directory, nodes, edges="n0,n1\nn1,n2\n"):
    directory.mkdir(exist_ok=True)
    nodes.to_csv(directory / "nodes.csv", index=False)
    (directory / "edges.csv").write_text(f"source,target\n{edges}")
    return directory


def load_splits(path, **settings):
    return Graphs(**settings).load(Selection(str(path), ""))


def get_features(splits):
    return splits["test"].batch([0]).inputs["features"].numpy()


def get_labeled_ids(splits):
    return {
        name: set(split.graphs[0].node_ids[split.labels[0] >= 0]) for name, split in splits.items()
    }


def test_train_and_predict_accept_large_features_and_outliers(tmp_path):
    nodes = make_nodes()
    nodes["income"] = 50_000 + 10_000 * nodes["income"]
    nodes.loc[5, "age"] = 99_999
    data, run = write_tables(tmp_path / "data", nodes), tmp_path / "run"
    flags = make_gin_flags("EPOCHS=40", "LEARNING_RATE=0.05", "DROPOUT=0.0")
    run_cli_expect_success(
        "train", "--gin_file=base_graph", f"--data={data}", f"--run_dir={run}", *flags
    )
    assert read_metrics(run)["overall_accuracy"] > 85

    # Scales refitted to this subset would make half of its incomes negative.
    subset = nodes[nodes["income"] > 53_000]
    subset_path = write_tables(
        tmp_path / "subset", subset, edges=",".join(subset["id"].iloc[[0, 0]])
    )
    run_cli_expect_success(
        "predict", f"--run_dir={run}", f"--input={subset_path}", f"--output={tmp_path / 'out.csv'}"
    )
    predictions = pd.read_csv(tmp_path / "out.csv")["prediction"]
    assert np.mean(predictions.to_numpy() == subset["label"].to_numpy()) > 0.85


@pytest.mark.parametrize(("center", "scale"), [(0, 30_000), (2000, 10), (0, 1e-5)])
def test_load_standardizes_only_out_of_range_features(tmp_path, center, scale):
    nodes = make_nodes()
    expected = nodes[["age", "income"]].to_numpy(np.float32, copy=True)
    nodes["income"] = center + scale * nodes["income"]
    nodes.loc[0, ["age", "income"]] = -1e9, 1e9
    scaled = get_features(load_splits(write_tables(tmp_path, nodes)))
    assert scaled[0].tolist() == [-20, 20]
    np.testing.assert_array_equal(scaled[1:, 0], expected[1:, 0])
    np.testing.assert_allclose(scaled[1:, 1], expected[1:, 1], rtol=0.15, atol=0.15)


def test_as_trained_without_scales_disables_scaling(tmp_path):
    nodes = make_nodes().assign(income=70_000)
    source = Graphs().as_trained(Schema(sorted(set(nodes["label"])), 2))
    splits = source.load(Selection(str(write_tables(tmp_path, nodes)), ""))
    assert set(get_features(splits)[:, 1]) == {70_000}


def test_apply_scales_preserves_sparsity_and_matches_dense():
    dense = np.zeros((100, 3), np.float32)
    dense[:10, 0], dense[10:20, 1], dense[:, 2] = 1, 40_000, np.arange(1901, 2001)
    results = []
    for table in dense, scipy.sparse.csr_array(dense):
        results.append(scaling.apply_scales(table, scaling.fit_scales([table])))
    assert results[1].nnz == 120 and results[0][10].tolist()[:2] == [0, 2]
    np.testing.assert_allclose(results[1].toarray(), results[0], atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"labels_per_class": 3}, {"label_share": 0.2}])
def test_load_is_invariant_to_node_row_order(tmp_path, settings):
    nodes = make_nodes()
    first = load_splits(write_tables(tmp_path / "first", nodes), **settings)
    second = load_splits(write_tables(tmp_path / "second", nodes.sort_values("age")), **settings)
    assert get_labeled_ids(first) == get_labeled_ids(second)
    assert len(get_labeled_ids(first)["test"]) == 45
    assert all(first[name].fingerprint() == second[name].fingerprint() for name in first)
    assert get_labeled_ids(load_splits(tmp_path / "first", seed=1, **settings)) != get_labeled_ids(
        first
    )


def test_load_excludes_training_nodes_from_test_after_adding_nodes(tmp_path):
    before = get_labeled_ids(load_splits(write_tables(tmp_path, make_nodes()[:250])))
    after = get_labeled_ids(load_splits(write_tables(tmp_path, make_nodes())))
    assert not before["train"] & after["test"]


def test_load_is_invariant_to_graph_row_order(tmp_path):
    nodes = make_nodes()[:40].assign(graph=[f"g{i}" for i in range(40)])
    write_tables(tmp_path, nodes.drop(columns="label"), edges="n0,n0\n")
    fingerprints = []
    for order in nodes, nodes.sort_values("age"):
        order[["graph", "label"]].to_csv(tmp_path / "graphs.csv", index=False)
        splits = load_splits(tmp_path, whole_graphs=True, labels_per_class=2)
        fingerprints.append([list(split.fingerprint().items()) for split in splits.values()])
    assert fingerprints[0] == fingerprints[1]
    assert [len(entries) for entries in fingerprints[0]] == [8, 6, 6]


def test_load_with_draw_by_row_reproduces_format_1_split(tmp_path):
    ids = get_labeled_ids(
        load_splits(write_tables(tmp_path, make_nodes()[:20]), draw_by="row", labels_per_class=1)
    )
    assert ids == {
        "train": {"n17", "n0", "n8", "n6"},
        "validation": {"n5", "n16", "n19"},
        "test": {"n14", "n1", "n15"},
    }


@pytest.mark.parametrize("entry", ["features", "edges", "labels"])
def test_fingerprint_changes_only_modified_entry(tmp_path, entry):
    nodes, edges = make_nodes(), "n0,n1\n"
    before = load_splits(write_tables(tmp_path, nodes, edges))["train"].fingerprint()
    if entry == "features":
        nodes.loc[3, "age"] += 0.001
    elif entry == "edges":
        edges = "n0,n2\n"
    else:
        nodes = nodes.replace("class_3", "class_4")
    after = load_splits(write_tables(tmp_path, nodes, edges))["train"].fingerprint()
    assert [key for key in before if before[key] != after[key]] == [entry]


def test_load_splits_meshes_by_directory_with_split_independent_digests(tmp_path):
    for name in "train/a", "val/b", "test/c":
        (tmp_path / name).parent.mkdir()
        trimesh.creation.box([1, 2, 4 if name == "val/b" else 3]).export(tmp_path / f"{name}.off")
        (tmp_path / f"{name}.vseg").write_text("1\n2\n" * 4)
    train, validation, test = (split.fingerprint() for split in load_splits(tmp_path).values())
    assert train["train/a"] == test["test/c"] != validation["val/b"]
    assert load_splits(tmp_path, validation_folder=False)["train"].names == ["train/a", "val/b"]


@pytest.mark.parametrize(("archive", "name"), [("planetoid", "pubmed"), ("coseg_vases", None)])
def test_load_fits_identity_scales_to_published_datasets(real_data, archive, name):
    scales = load_splits(real_data(archive), name=name)["train"].schema.feature_scales
    assert np.unique(scales, axis=0).tolist() == [[0, 1]]


@pytest.mark.parametrize("legacy_reader", [True, False])
def test_load_distinguishes_timestamps_unless_legacy_reader(tmp_path, legacy_reader):
    times = 1_700_000_001 + np.arange(NODE_COUNT) % 50
    edges = "".join(f"n{i},n{i},{time}\n" for i, time in enumerate(times))
    write_tables(tmp_path, make_nodes().assign(age=times))
    (tmp_path / "edges.csv").write_text(f"source,target,time\n{edges}")
    splits = load_splits(tmp_path, edge_features=True, legacy_reader=legacy_reader)
    inputs = splits["test"].batch([0]).inputs
    for key in "features", "edge_features":
        assert inputs[key].dtype == "float32"
        assert len(np.unique(inputs[key][:, 0])) == (1 if legacy_reader else 50)
    other = load_splits(tmp_path, edge_features=True, legacy_reader=not legacy_reader)
    assert splits["test"].fingerprint() == other["test"].fingerprint()


def test_load_applies_patterns_to_whole_graphs_with_own_split(tmp_path):
    nodes = make_nodes()[:8].assign(graph=list("abcdefgh"))
    write_tables(tmp_path, nodes.drop(columns="label"), edges="n0,n0\n")
    graphs = nodes[["graph", "label"]].assign(split=["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    graphs.to_csv(tmp_path / "graphs.csv", index=False)
    for patterns, expected in [(("a", ""), ["bcd", "ef", "a"]), (("", "a"), ["bcd", "a", "gh"])]:
        splits = Graphs(whole_graphs=True).load(Selection(str(tmp_path), *patterns))
        assert ["".join(split.names) for split in splits.values()] == expected


def test_load_matches_validation_pattern_to_node_ids_of_single_graph(tmp_path):
    nodes = make_nodes()[:12].assign(split=["train"] * 10 + ["test"] * 2)
    splits = Graphs().load(Selection(str(write_tables(tmp_path, nodes)), "", "n1*,n2"))
    ids = get_labeled_ids(splits)
    assert (ids["validation"], ids["test"], len(ids["train"])) == ({"n1", "n2"}, {"n10", "n11"}, 8)


def test_count_labels_counts_only_nodes_of_split():
    data = {"edges": [[0, 1]], "labels": [0, 1, 1, -1, 0], "split": ["train"] * 4 + ["test"]}
    splits = Graphs().load(Selection("", "").with_overrides(data))
    assert [split.count_labels().tolist() for split in splits.values()] == [[1, 2, 1], [1, 0, 0]]
    data["labels"] = [[0, 1], [1, 1], [1, -1], [1, -1], [0, 0]]
    train = Graphs().load(Selection("", "").with_overrides(data))["train"]
    assert train.count_labels().tolist() == [[1, 3, 0], [0, 2, 2]]


def test_compute_identities_recognizes_graph_with_other_edges_or_features(tmp_path):
    def compute_identities(nodes, edges):
        return load_splits(write_tables(tmp_path, nodes, edges))["test"].compute_identities()

    nodes = make_nodes()
    original = compute_identities(nodes, "n0,n1\n").items()
    assert dict(original & compute_identities(nodes[::-1], "n0,n2\n").items()).keys() == {
        "features"
    }
    constant = compute_identities(nodes.assign(age=1, income=2), "n0,n1\n")
    assert "features" not in constant and ("edges", constant["edges"]) in original


def test_load_rejects_feature_columns_for_unnamed_arrays():
    data = {"edges": [[0, 1]], "features": np.eye(2), "labels": [0, 1]}
    with pytest.raises(InputError, match="feature_columns selects columns by name"):
        Graphs(feature_columns=["age"]).load(Selection("", "").with_overrides(data))


def test_load_reports_inapplicable_names(tmp_path, capsys):
    np.savez(path := tmp_path / "graph.npz", edges=[[0, 1]], labels=[0, 1] * 10)
    with pytest.raises(InputError, match=r"'toxic'.*graph.npz has no"):
        load_splits(path, label_columns=["toxic"])
    assert "test" in load_splits(path, legacy_reader=True, label_columns=["toxic"])
    assert "test" in load_splits(path, name="cora")
    assert "Graphs.name='cora' is unused" in capsys.readouterr().out


def test_build_rejects_edge_setting_without_edge_features():
    with pytest.raises(InputError, match="edge_categories"):
        dg.Experiment(Graphs(edge_categories="integers"), dg.GCN(), data="synthetic").build()


def test_load_splits_non_convex_polygon_into_fan_only_with_legacy_reader(tmp_path):
    # The fan from the first corner of this L shape crosses its notch, along the edge from 0 to 2.
    corners = "2 1 0\n1 1 0\n1 2 0\n0 2 0\n0 0 0\n2 0 0\n"
    (tmp_path / "a.off").write_text(f"OFF\n6 1 0\n{corners}6 0 1 2 3 4 5\n")
    for legacy_reader in False, True:
        (graph,) = Graphs(legacy_reader=legacy_reader).read_graphs(
            Selection(str(tmp_path / "a.off"), "")
        )
        assert (
            graph.node_of_vertex[[0, 2]].tolist() in graph.edges.edge_index.tolist()
        ) == legacy_reader


def test_load_rejects_two_meshes_with_one_name(tmp_path):
    for name in "a.off", "a.obj":
        trimesh.creation.box().export(tmp_path / name)
    (tmp_path / "a.vseg").write_text("1\n2\n" * 4)
    with pytest.raises(InputError, match="both named 'a'"):
        load_splits(tmp_path)
