"""The predict, evaluate, train and export commands on point cloud files."""

import keras
import laspy
import numpy as np
import plyfile
import pytest
import tensorflow as tf

import deep_gcns_tf
from deep_gcns_tf.io.clouds import registry
from tests.fast_training import fast_training  # noqa: F401
from tests.helpers import (
    make_cloud,
    make_gin_flags,
    make_predict_args,
    make_room,
    make_train_args,
    read_metrics,
    run_cli_expect_error,
    run_cli_expect_success,
)

ROOM = make_room(9)


def test_predict_is_invariant_to_file_format_and_origin(trained_run, tmp_path):
    for suffix in ".ply", ".las", ".pcd", ".txt":
        for name, shift in ("near", 0), ("far", 1e6):
            rows = ROOM + np.array([shift] * 3 + [0] * 4)
            registry.write_cloud(
                tmp_path / "in" / f"{name}_{suffix[1:]}{suffix}", make_cloud(rows), {}
            )
    (tmp_path / "in" / "broken.ply").write_text("ply")
    assert "broken.ply" in run_cli_expect_error(
        *make_predict_args(trained_run, tmp_path / "in", tmp_path / "out")
    )
    results = [registry.read_cloud(path) for path in registry.list_clouds(tmp_path / "out")]
    assert len(results) == 8
    for result in results:
        assert np.mean(result.get_field("prediction") == results[0].get_field("prediction")) > 0.995
        assert np.mean(result.get_field("prediction") == ROOM[:, 6]) > 0.85
        assert (
            1 / 13
            < result.get_field("confidence").min()
            <= result.get_field("confidence").max()
            <= 1
        )


def test_predict_retains_nan_points_without_label(trained_run, tmp_path):
    rows = ROOM[:, :6].copy()
    rows[::7, :3] = np.nan
    np.savetxt(tmp_path / "scan.txt", rows)
    run_cli_expect_success(
        *make_predict_args(trained_run, tmp_path / "scan.txt", tmp_path / "out.ply", "--png")
    )
    result = plyfile.PlyData.read(tmp_path / "out.ply")["vertex"]
    np.testing.assert_allclose(result["x"], rows[:, 0], rtol=1e-15)  # Pandas 2 rounds a last digit.
    np.testing.assert_array_equal(result["prediction"] == -1, np.isnan(rows[:, 0]))
    assert (tmp_path / "out.png").exists()
    line = run_cli_expect_error(
        *make_predict_args(trained_run, tmp_path / "scan.txt", tmp_path / "out.las")
    )
    assert "LAS cannot store" in line


def test_predict_accepts_single_point(trained_run, tmp_path):
    (tmp_path / "one.xyz").write_text("1 2 3 40 50 60\n")
    run_cli_expect_success(
        *make_predict_args(trained_run, tmp_path / "one.xyz", tmp_path / "out.laz", "--png")
    )
    assert 0 <= laspy.read(tmp_path / "out.laz").prediction[0] < 13


def test_predict_rejects_missing_channel_unknown_format_and_overwriting_input(
    trained_run, tmp_path
):
    source = tmp_path / "scan.npy"
    np.save(source, ROOM[:, :3])
    (tmp_path / "link.npy").symlink_to(source)
    assert "needs rgb" in run_cli_expect_error(
        *make_predict_args(trained_run, source, tmp_path / "out.ply")
    )
    assert "extensions" in run_cli_expect_error(
        *make_predict_args(trained_run, source, tmp_path / "out.unknown")
    )
    for target in source, tmp_path, tmp_path / "link.npy":
        assert "also an input" in run_cli_expect_error(
            *make_predict_args(trained_run, source, target)
        )
    assert len(list(tmp_path.iterdir())) == 2


def test_evaluate_save_clouds_evaluates_every_point_and_writes_errors(run, tmp_path):
    output = run_cli_expect_success("evaluate", f"--run_dir={run}", f"--save_clouds={tmp_path}")
    assert output.count("Protocol:") == 2
    scores = read_metrics(run)["every_point"]
    room = plyfile.PlyData.read(tmp_path / "Area_5_office_1.ply")["vertex"]
    np.testing.assert_array_equal(room["truth"], make_room(5)[:, 6])
    np.testing.assert_array_equal(room["error"], room["truth"] != room["prediction"])
    assert scores["overall_accuracy"] == pytest.approx(100 * (1 - room["error"].mean()))


def test_train_fine_tunes_on_custom_classes_and_predict_writes_their_values(trained_run, tmp_path):
    for name in "abc":
        room = make_room(ord(name))
        codes = np.array([2, 6, 7], np.uint8)[room[:, 6].astype(int)]
        registry.write_cloud(
            tmp_path / "scans" / f"{name}.laz", make_cloud(room), {"classification": codes}
        )
    gin_flags = make_gin_flags(
        "CLASS_NAMES=['low', 'middle']",
        "LABEL_FIELD='Classification'",
        "LABEL_VALUES=[2, (6, 5)]",
        "CLASS_WEIGHTS='balanced'",
        f"INITIAL_WEIGHTS={str(trained_run)!r}",
    )
    run = tmp_path / "run"
    command = make_train_args(tmp_path / "scans", run, "--test=c", "--max_steps=1", *gin_flags)
    assert "has the label 7" in run_cli_expect_error(*command)
    command += make_gin_flags("IGNORED_LABELS=[7]")
    assert "same architecture" in run_cli_expect_error(*command, *make_gin_flags("NUM_FILTERS=4"))
    run_cli_expect_success(*command)

    tuned, pretrained = (deep_gcns_tf.load_model(path) for path in (run, trained_run))
    kernels = [model.get_layer("fusion").mlp.kernel.numpy() for model in (tuned, pretrained)]
    np.testing.assert_allclose(*kernels, atol=1.1e-3)  # One Adam step apart.
    run_cli_expect_success(
        *make_predict_args(run, tmp_path / "scans/c.laz", tmp_path / "out.laz", "--classification")
    )
    result = laspy.read(tmp_path / "out.laz")
    assert set(result.prediction[codes != 7]) <= {2, 6}
    assert set(result.prediction[codes == 7]) == {-1}  # LAS's low noise.
    np.testing.assert_array_equal(result.classification, np.where(codes == 7, 7, result.prediction))


def test_export_preserves_logits(trained_run, tmp_path):
    run_cli_expect_success("export", f"--run_dir={trained_run}", f"--output={tmp_path}")
    rng = np.random.default_rng(0)
    batches = [rng.random((1, 64, 9), np.float32), rng.random((3, 50, 9), np.float32)]
    assert b"PyFunc" not in (tmp_path / "saved_model/saved_model.pb").read_bytes()
    exported = tf.saved_model.load(tmp_path / "saved_model")
    model, reloaded = (
        deep_gcns_tf.load_model(trained_run),
        keras.saving.load_model(tmp_path / "model.keras"),
    )
    for points in batches:
        np.testing.assert_allclose(exported(points), model(points), atol=1e-3)
        np.testing.assert_array_equal(reloaded(points), model(points))
