"""Tests training and prediction on graphs and meshes."""

import csv
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import plyfile
import pytest
import tensorflow as tf
import trimesh

import deep_gcns_tf
from deep_gcns_tf.datasets.graphs import synthetic
from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.graphs.splits import build_model_inputs
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.graphs import GraphLabeller
from tests.helpers import make_gin_flags, read_metrics, run_cli_expect_error, run_cli_expect_success
from tests.io.graphs.helpers import write_tables
from tests.io.helpers import ELLIPSOID, flip_random_faces, write_obj


def predict_from_curvature(inputs):
    """Stubs a two-class model whose confidence depends on the features."""
    features = inputs["features"].numpy()
    probability = 1 / (1 + np.exp(features[:, 4] + features[:, 8] + features[:, 9]))
    return np.stack([probability, 1 - probability], axis=1)


def predict_mesh(directory, vertices, faces, output, **options):
    source = write_obj(directory / "mesh.obj", vertices, faces)
    run = SimpleNamespace(schema=Schema(["4", "7"], 11), predict=predict_from_curvature)
    GraphLabeller(Graphs(), run, **options).label_file(source, directory / output, None)
    return directory / output


def test_predict_writes_probabilities_to_ply_and_rejects_obj(tmp_path):
    vertices = np.vstack([ELLIPSOID.vertices, [9, 9, 9]])  # The last vertex is unreferenced.
    path = predict_mesh(tmp_path, vertices, ELLIPSOID.faces, "out.ply", probabilities=True)
    written = plyfile.PlyData.read(path)["vertex"]
    probability_4, probability_7 = written["probability_4"], written["probability_7"]
    np.testing.assert_allclose(
        probability_4 + probability_7, [1] * len(ELLIPSOID.vertices) + [0], atol=1e-6
    )
    np.testing.assert_array_equal(written["prediction"] == 7, probability_7 > probability_4)
    with pytest.raises(InputError, match="OBJ cannot store"):
        predict_mesh(tmp_path, vertices, ELLIPSOID.faces, "out.obj", probabilities=True)


def test_predict_preserves_vertex_order_of_unmerged_triangles(tmp_path):
    clean = pd.read_csv(predict_mesh(tmp_path, ELLIPSOID.vertices, ELLIPSOID.faces, "clean.csv"))
    corners = ELLIPSOID.faces.ravel()
    vertices = np.vstack([ELLIPSOID.vertices[corners], [9, 9, 9]])  # The last is unreferenced.
    faces = flip_random_faces(np.arange(len(corners)).reshape(-1, 3), 0.5)

    written = plyfile.PlyData.read(predict_mesh(tmp_path, vertices, faces, "out.ply"))
    np.testing.assert_allclose(written["vertex"]["y"], vertices[:, 1], atol=1e-6)
    np.testing.assert_array_equal(np.stack(written["face"]["vertex_indices"]), faces)
    assert written["vertex"]["prediction"].tolist() == [*clean["prediction"][corners], -1]
    table = pd.read_csv(predict_mesh(tmp_path, vertices, faces, "out.csv"))
    np.testing.assert_allclose(table["confidence"], [*clean["confidence"][corners], 0], atol=1e-5)
    assert table["prediction"].isna().tolist() == [False] * len(corners) + [True]


def test_predict_colors_mesh_after_training_on_variable_size_meshes(sphere_meshes, tmp_path):
    run, small = tmp_path / "run", make_gin_flags("NUM_LAYERS=2", "GROUP_SIZE=2", "EPOCHS=25")
    flags = "--gin_file=resgcn_coseg", f"--data={sphere_meshes}", f"--run_dir={run}"
    run_cli_expect_success("train", *flags, *small)
    assert read_metrics(run)["overall_accuracy"] > 85
    files = f"--input={sphere_meshes / 'shapes/9.off'}", f"--output={tmp_path / 'out.ply'}"
    run_cli_expect_success("predict", f"--run_dir={run}", *files, "--png")
    vertices = plyfile.PlyData.read(tmp_path / "out.ply")["vertex"]
    mesh = trimesh.load(sphere_meshes / "shapes/9.off", process=False)
    np.testing.assert_allclose(vertices["z"], mesh.vertices[:, 2], atol=1e-6)
    assert np.mean(vertices["prediction"] == 1 + (vertices["z"] > 0.3)) > 0.85
    assert len(set(zip(vertices["prediction"], vertices["red"], strict=True))) == 2


def test_cli_trains_evaluates_predicts_and_exports_graph_demo(tmp_path):
    run = tmp_path / "run"
    run_cli_expect_success("train", "--gin_file=demo_graph.gin", f"--run_dir={run}")
    trained = read_metrics(run)["overall_accuracy"]
    run_cli_expect_success("evaluate", f"--run_dir={run}")
    assert read_metrics(run)["overall_accuracy"] == trained > 75

    graph = synthetic.generate_communities()
    np.savez(tmp_path / "in.npz", edges=graph.edges.edge_index, features=graph.features)
    run_cli_expect_success(
        "predict",
        f"--run_dir={run}",
        f"--input={tmp_path / 'in.npz'}",
        f"--output={tmp_path / 'o.csv'}",
    )
    rows = list(csv.DictReader((tmp_path / "o.csv").read_text().splitlines()))
    assert np.mean([row["prediction"] for row in rows] == graph.labels) > 0.75
    other_directory = shutil.copytree(
        write_tables(tmp_path), tmp_path / "pets", ignore=shutil.ignore_patterns("run")
    )
    line = run_cli_expect_error(
        "predict",
        f"--run_dir={run}",
        f"--input={other_directory}",
        f"--output={tmp_path / 'p.csv'}",
    )
    assert "needs 16" in line

    run_cli_expect_success("export", f"--run_dir={run}")
    inputs = build_model_inputs([graph], sparse_features=False)
    exported = tf.saved_model.load(run / "export/saved_model")
    np.testing.assert_allclose(exported(inputs), deep_gcns_tf.load_model(run)(inputs), atol=1e-5)


def test_train_classifies_whole_graphs_above_chance(tmp_path):
    run_cli_expect_success(
        "train", "--gin_file=gcn_whole_graphs", f"--run_dir={tmp_path}", *make_gin_flags("EPOCHS=4")
    )
    assert read_metrics(tmp_path)["overall_accuracy"] > 60  # Chance is 25.


def test_predict_rejects_output_that_replaces_nested_dataset_table(tmp_path):
    (tmp_path / "unpacked").mkdir()
    table = write_tables(tmp_path / "unpacked") / "nodes.csv"
    expected = table.read_text()
    with pytest.raises(InputError, match="also an input"):
        GraphLabeller(Graphs(), None).label_file(tmp_path, table, None)
    assert table.read_text() == expected
