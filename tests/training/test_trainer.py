"""The train and evaluate commands, and the run directory that they use."""

import errno
import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import deep_gcns_tf
from deep_gcns_tf.datasets.clouds.block_source import PointClouds
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.neighbors import self_test
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.tasks.metrics import ConfusionMetrics, compute_confusion_matrix
from deep_gcns_tf.training import devices
from tests.helpers import (
    ROOT,
    TRAINED_RUN_FLAGS,
    assert_same_final_state,
    make_gin_flags,
    make_train_args,
    read_final_state,
    read_metrics,
    run_cli_expect_error,
    run_cli_expect_success,
)
from tests.training.helpers import ONE_GROUP, ONE_LAYER, TWO_LAYERS


def test_confusion_metrics_match_manual_calculation():
    labels, predictions = np.array([0, 0, 0, 1, 1, -1]), np.array([0, 0, 1, 1, 2, 3])
    scores = ConfusionMetrics(compute_confusion_matrix(labels, predictions, 4).toarray(), "abcd")
    assert scores.to_json()["iou"] == pytest.approx({"a": 200 / 3, "b": 100 / 3, "c": 0, "d": None})
    assert scores.miou == pytest.approx(100 / 3)
    assert scores.overall_accuracy == pytest.approx(60)
    assert scores.mean_class_accuracy == pytest.approx((200 / 3 + 50) / 2)
    assert "left out of the mean" in scores.format_iou_table()


def test_evaluate_command_reproduces_metrics_of_training(run, rooms):
    after_training = read_metrics(run)
    (run / "metrics.json").unlink()
    assert "Protocol: blocks of size 1 at stride 1" in run_cli_expect_success(
        "evaluate", f"--run_dir={run}"
    )
    assert read_metrics(run) == after_training

    test = PointClouds(num_points=64).load(Selection(str(rooms), "Area_5_*"))["test"]
    points, labels = test.batch(range(len(test)))
    accuracy = 100 * np.mean(np.argmax(deep_gcns_tf.load_model(run)(points), -1) == labels)
    assert read_metrics(run)["overall_accuracy"] == pytest.approx(accuracy)
    assert accuracy > 85


def test_train_writes_every_tensorboard_view(trained_run):
    events = EventAccumulator(str(trained_run / "tensorboard"), {"tensors": 0}).Reload()
    expected = """train/loss train/accuracy train/learning_rate throughput/blocks_per_second
        test/miou test_iou/floor test/confusion depth/profiles depth/gradient_norm/first_layer
        depth/effective_rank/last_layer by_layer/receptive_field neighbors/layer_002_VERTEX
        3d/truth_VERTEX 3d/prediction_COLOR config _hparams_/session_start_info"""
    assert set(expected.split()) <= set(events.Tags()["tensors"])
    assert "layer_001" in (trained_run / "tensorboard/projector_config.pbtxt").read_text()
    logged = [event.tensor_proto.float_val[0] for event in events.Tensors("train/loss")]
    history = np.loadtxt(trained_run / "history.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(logged, history[:, 1], rtol=1e-5)


def test_train_resumes_exactly_from_previous_checkpoint_if_latest_is_corrupt(
    run, trained_run, rooms
):
    latest = RunDirectory(run).checkpoints.list_paths()[-1]
    data = bytearray(latest.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 400] = bytes(400)
    latest.write_bytes(data)
    output = run_cli_expect_success(*make_train_args(rooms, run, *TRAINED_RUN_FLAGS))
    assert f"{latest} is damaged" in output and "Resuming from step 56" in output
    assert_same_final_state(run, trained_run)


def test_train_preserves_last_checkpoint_on_full_disk(run, trained_run, rooms, monkeypatch):
    def fail_write(path, **arrays):
        path.write_bytes(b"PK half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fail_write)
    line = run_cli_expect_error(*make_train_args(rooms, run, *TRAINED_RUN_FLAGS, "--max_steps=64"))
    assert "No space left" in line and "step_000000063" in line
    assert_same_final_state(run, trained_run)
    assert not list(run.glob("**/.partial*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--gin_param=NUM_LAYERS=2", "NUM_LAYERS (DeepGCN.num_layers) was 3, now 2"),
        ("--gin_param=Staircase.floor=0.5", "Staircase.floor was 0.01, now 0.5"),
        ("--seed=1", "--seed was 0, now 1"),
        ("--test=Area_1_*", "was 'Area_5_*', now 'Area_1_*'"),
        ("--max_steps=10", "already at step 60"),
    ],
)
def test_train_rejects_changed_run_without_modifying_files(run, rooms, change, message):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert message in run_cli_expect_error(*make_train_args(rooms, run, *TRAINED_RUN_FLAGS, change))
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_train_rejects_changed_data(run, rooms, tmp_path):
    subset = shutil.copytree(rooms, tmp_path / "subset", ignore=shutil.ignore_patterns("Area_2*"))
    assert "the train data was 30 blocks" in run_cli_expect_error(
        *make_train_args(subset, run, *TRAINED_RUN_FLAGS)
    )


def test_train_rejects_locked_directory(run, rooms):
    with RunDirectory(run).acquire_lock():
        assert "Another process" in run_cli_expect_error(
            *make_train_args(rooms, run, *TRAINED_RUN_FLAGS)
        )


def test_train_does_not_overwrite_user_files(rooms, tmp_path):
    (tmp_path / "config.gin").write_text("mine")
    assert "not from a run" in run_cli_expect_error(*make_train_args(rooms, tmp_path))
    assert (tmp_path / "config.gin").read_text() == "mine"


def test_train_restarts_after_divergence_before_first_checkpoint(rooms, tmp_path):
    run, scan = tmp_path / "run", rooms / "Area_5_office_1.npy"
    assert "not finite" in run_cli_expect_error(
        *make_train_args(rooms, run, *make_gin_flags(*ONE_LAYER, *ONE_GROUP, "LEARNING_RATE=1e30"))
    )
    files = f"--input={scan}", f"--output={tmp_path / 'out.ply'}"
    assert "no trained weights" in run_cli_expect_error("predict", f"--run_dir={run}", *files)
    assert "no trained weights" in run_cli_expect_error("export", f"--run_dir={run}")
    run_cli_expect_success(
        *make_train_args(rooms, run, "--max_steps=1", *make_gin_flags(*ONE_LAYER, *ONE_GROUP))
    )


def test_train_selects_best_validation_step_and_rejects_extending_cosine_run(rooms, tmp_path):
    settings = make_gin_flags(
        *ONE_LAYER, *ONE_GROUP, "LEARNING_RATE=0.1", "Recipe.schedule=@Cosine()"
    )
    command = make_train_args(rooms, tmp_path, "--validation=Area_1_*", "--profile", *settings)
    assert "24 train, 4 validation, 4 test" in run_cli_expect_success(*command, "--max_steps=32")
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    by_step = {e.step: e.tensor_proto.float_val[0] for e in events.Tensors("validation/miou")}
    best = max(by_step, key=by_step.get)
    assert read_metrics(tmp_path)["weights"].startswith(f"step {best} of 32, the best")
    run_cli_expect_success("evaluate", f"--run_dir={tmp_path}", "--test=Area_1_*")
    assert read_metrics(tmp_path)["miou"] == pytest.approx(by_step[best])
    assert list(tmp_path.glob("tensorboard/**/*.xplane.pb"))
    assert "schedule spans 32 steps" in run_cli_expect_error(*command, "--max_steps=40")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gin_param=NUM_LAYERS=18", "4 neighbors at dilation 17 need 68 points"),
        ("--gin_param=GROUP_SIZE=16", "2 x 16 blocks, but training has only 30"),
        ("--test=*", "All data is held out"),
        ("--data=/no/such/directory", "--data=synthetic"),
        ("--max_steps=0", "an integer"),
        ("--max_step=3", "Did you mean --max_steps? See `deep-gcns train --help`"),
    ],
)
def test_train_rejects_invalid_input_before_writing(rooms, tmp_path, flag, message):
    assert message in run_cli_expect_error(*make_train_args(rooms, tmp_path / "run", flag))
    assert not (tmp_path / "run").exists()


def test_evaluate_command_rejects_newer_run_format(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    assert "Upgrade" in run_cli_expect_error("evaluate", f"--run_dir={run}")


def test_import_tf1_command_creates_run(tf1_cases, rooms, tmp_path):
    case = tf1_cases / "res_graphsage_normalized"
    command = "import-tf1", case / "epoch_1.ckpt", f"--run_dir={tmp_path}"
    run_cli_expect_success(*command)
    expected = np.load(case / "expected.npz")
    logits = deep_gcns_tf.load_model(tmp_path)(expected["points"])
    np.testing.assert_allclose(logits, expected["logits_inference"], atol=1e-3)
    assert "48 sampled points" in run_cli_expect_success(
        "evaluate", f"--run_dir={tmp_path}", f"--data={rooms}"
    )
    assert "already contains a run" in run_cli_expect_error(*command)


def test_train_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--gin_file" in result.stdout and "tensorflow" not in result.stderr


def test_train_gpu_code_path_matches_cpu_code_path(rooms, tmp_path, monkeypatch, request):
    def train_run(name):
        # 12 test blocks, so that the last batch has another size.
        flags = "--max_steps=3", "--test=Area_[456]_*", *make_gin_flags(*TWO_LAYERS, *ONE_GROUP)
        run_cli_expect_success(*make_train_args(rooms, tmp_path / name, *flags))
        accuracy = read_metrics(tmp_path / name)["overall_accuracy"]
        return read_final_state(tmp_path / name)["losses"], accuracy

    losses, accuracy = train_run("cpu")
    request.getfixturevalue("gpu_code_path")
    monkeypatch.setattr(self_test, "get_result", lambda: self_test.SelfTestResult("it was slow"))
    monkeypatch.delattr("deep_gcns_tf.neighbors.cpu_kernel.search_neighbors")
    assert train_run("gpu") == (pytest.approx(losses, rel=1e-3), pytest.approx(accuracy, abs=1))
    assert RunDirectory(tmp_path / "gpu").record.search == {
        "name": "plain top_k",
        "reason": "it was slow",
    }


def test_should_stop_early_follows_kipf_and_welling_rule(tmp_path):
    settings = make_gin_flags("Recipe.stopping_window=5", "LEARNING_RATE=0.1")
    run_cli_expect_success("train", "--gin_file=demo_graph.gin", f"--run_dir={tmp_path}", *settings)
    losses = read_final_state(tmp_path)["validation_losses"]
    has_risen = [losses[i] > losses[i - 5 : i].mean() for i in range(6, len(losses))]
    assert len(losses) == read_final_state(tmp_path)["step"] < 200
    assert has_risen[-1] and not any(has_risen[:-1])


def test_train_saves_and_tests_selected_epochs(tmp_path):
    def train_run(name, steps):
        settings = make_gin_flags("KEEP_EPOCHS=[3]", "TEST_EVERY=8", "Recipe.keep_best=False")
        flags = f"--run_dir={tmp_path / name}", f"--max_steps={steps}"
        run_cli_expect_success("train", "--gin_file=demo_graph.gin", *flags, *settings)
        return tmp_path / name

    run, shorter = train_run("run", 25), train_run("shorter", 3)
    events = EventAccumulator(str(run / "tensorboard"), {"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("test/miou")] == [8, 16, 24, 25]
    assert "only 3, 10, 20, 25" in run_cli_expect_error("evaluate", f"--run_dir={run}", "--epoch=4")
    run_cli_expect_success("evaluate", f"--run_dir={run}", "--epoch=3")
    assert read_metrics(run) == read_metrics(shorter) | {"weights": "epoch 3, at step 3"}
    assert "epoch 10" in run_cli_expect_success("export", f"--run_dir={run}", "--epoch=10")
    assert "epoch 10" in json.loads((run / "export/schema.json").read_text())["weights"]


@pytest.mark.parametrize("changes", [{"seed": 1}, {"bindings": ["WEIGHT_DECAY=0.1"]}])
def test_train_rejects_worker_whose_settings_differ_from_chief(changes, tmp_path, monkeypatch):
    chief_arrays = []

    def record_chief_arrays(strategy, arrays):
        chief_arrays.extend(arrays)
        raise InterruptedError

    train = functools.partial(deep_gcns_tf.train, "demo_graph", run_dir=tmp_path, max_steps=1)
    monkeypatch.setattr(devices, "has_peers", lambda strategy: True)
    monkeypatch.setattr(devices, "broadcast_from_chief", record_chief_arrays)
    with pytest.raises(InterruptedError):
        train()
    monkeypatch.setattr(devices, "is_chief", lambda strategy: False)
    monkeypatch.setattr(devices, "broadcast_from_chief", lambda strategy, arrays: chief_arrays)
    with pytest.raises(deep_gcns_tf.InputError, match="differ from the chief's"):
        train(**changes)
