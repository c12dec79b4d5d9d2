"""Runs the manual's examples, with each training limited to two steps."""

import itertools
import re
import shutil

import laspy
import numpy as np
import trimesh

import deep_gcns_tf as dg
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.docs.helpers import (
    SHORT_RUN_FLAGS,
    copy_released_checkpoint,
    run_page,
)
from tests.fast_training import (
    BLOCK_BINDINGS,
    PYRAMID_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import make_room, read_final_state
from tests.io.graphs.helpers import write_tables


def test_data_guide_predicts_classes_for_las_tile(tmp_path, monkeypatch):
    for seed, name in enumerate(["tile_a", "tile_b"]):
        x, y, z, intensity, _, _, labels = make_room(seed, 2000, (20, 20, 2.5)).T
        fields = {"x": x + 1e5, "y": y + 4e5, "z": z, "intensity": intensity}
        fields["classification"] = np.array([2, 1, 6])[labels.astype(int)]
        registry.write_cloud(tmp_path / f"scans/{name}.laz", Cloud(name, fields), {})
    assert len(list(run_page("own-data.md", tmp_path, monkeypatch, PYRAMID_BINDINGS))) == 4
    output = laspy.read(tmp_path / "labeled.laz")
    np.testing.assert_array_equal(output.X, laspy.read(tmp_path / "scans/tile_b.laz").X)
    assert set(output.prediction) <= {1, 2, 6}


def test_convolution_guide_trains_and_exports(tmp_path, monkeypatch):
    list(run_page("new-convolution.md", tmp_path, monkeypatch, [*BLOCK_BINDINGS, "NUM_LAYERS=2"]))
    assert "@MeanConv" in (tmp_path / "runs/mean/config.gin").read_text()
    assert (tmp_path / "runs/mean/export/saved_model/saved_model.pb").exists()


def test_extending_guide_trains_both_examples(tmp_path, monkeypatch):
    bindings = {
        "--gin_file=focal.gin": BLOCK_BINDINGS,
        "--gin_file=point_net.gin": ["NUM_POINTS=64", "NUM_GROUPS=1", "FusionHead.units=(8,)"],
    }
    focal_output, backbone_output = run_page("extending.md", tmp_path, monkeypatch, bindings)
    assert "mIoU" in focal_output and "mIoU" in backbone_output


def test_transforms_guide_stores_steps_from_gin_and_python(tmp_path, monkeypatch):
    _, namespace = run_page("transforms.md", tmp_path, monkeypatch, PYRAMID_BINDINGS)
    gamma, shear, wide_shear, _ = dg.load_run("runs/steps").experiment.source.transforms
    assert (gamma.exponent, shear.limit, wide_shear.limit) == (0.8, 0.05, 0.1)
    assert list(dg.load_run("runs/python").experiment.source.transforms) == namespace["steps"]


def test_callbacks_guide_stops_training_from_python_and_gin(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(SHORT_RUN_FLAGS, "train")  # The callback ends these runs.
    _, gin_output, namespace = run_page("callbacks.md", tmp_path, monkeypatch)
    assert "Reached 75.0%" in capsys.readouterr().out and "Reached 75.0%" in gin_output
    stop_epoch = int(re.search(r"after epoch (\d+)", gin_output)[1])
    assert len(read_final_state(tmp_path / "runs/stopped_by_gin")["losses"]) == stop_epoch

    callbacks = [namespace["LogKernelNorm"]()]
    dg.train("demo_graph.gin", run_dir="runs/norm", max_steps=100, callbacks=callbacks)
    assert re.search(r"^100 \d+\.\d+$", capsys.readouterr().out, re.MULTILINE)


def test_python_guide_builds_documented_shapes(tf1_cases, tmp_path, monkeypatch):
    copy_released_checkpoint(tf1_cases, tmp_path)
    trained, built, models, backbone, layers = run_page("python.md", tmp_path, monkeypatch)
    assert trained["scores"]["weights"] == built["run"].weights == "step 2, the last"
    assert models["model"].output_shape == (None, None, 13)
    assert backbone["neighbors"].shape == (1, 512, 16)
    assert layers["model"](layers["clouds"]).shape == (8, 256, 2)


def test_deep_networks_guide_trains_from_gin_and_keras(real_data, tmp_path, monkeypatch):
    shutil.copytree(real_data("heterophilous"), tmp_path, dirs_exist_ok=True)
    output, namespace = run_page("deep-networks.md", tmp_path, monkeypatch, ["NUM_LAYERS=2"])
    assert "ROC-AUC" in output
    assert np.isfinite(namespace["model"].history.history["loss"]).all()


def test_graphs_guide_writes_predictions(real_data, tmp_path, monkeypatch, in_process_jobs):
    shutil.copytree(real_data("planetoid"), tmp_path / "data/planetoid")
    shutil.copytree(real_data("heterophilous"), tmp_path, dirs_exist_ok=True)
    for directory in "my_graph", "coseg_vases", "data/coseg_vases":
        (tmp_path / directory).mkdir()
    write_tables(tmp_path / "my_graph")
    for directory, i in itertools.product(["coseg_vases", "data/coseg_vases"], range(12)):
        mesh = trimesh.creation.uv_sphere(count=[4 + i, 6])
        mesh.export(tmp_path / f"{directory}/{i}.obj")
        np.savetxt(tmp_path / f"{directory}/{i}.vseg", 1 + (mesh.vertices[:, 2] > 0), "%d")
    mesh.export(tmp_path / "vase.obj")
    deep_configs = "--gin_file=gcn_whole_graphs.gin", "--gin_file=resgcn_coseg.gin", "gcn_coseg"
    bindings = dict.fromkeys(deep_configs, ("NUM_LAYERS=2",))
    list(run_page("graphs.md", tmp_path, monkeypatch, bindings))
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 5
    assert (tmp_path / "vase.png").exists()
