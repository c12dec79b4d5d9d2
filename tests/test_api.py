"""Experiments that are built in Python, or from a user's components."""

import dataclasses
import functools
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from tests.fast_training import fast_training  # noqa: F401
from tests.helpers import (
    COMMAND,
    ROOT,
    TINY,
    assert_same_final_state,
    make_gin_flags,
    read_final_state,
    read_metrics,
    run_cli_expect_success,
)

SOURCE = dg.PointClouds(num_points=64)
BACKBONE = dg.DeepGCN(num_layers=3, neighbors=4, filters=8, fusion_units=16, head_units=(16, 8))


def test_train_produces_identical_run_from_python_and_gin(trained_run, rooms, tmp_path):
    experiment = dg.Experiment(SOURCE, BACKBONE, recipe=dg.Recipe(group_size=2, learning_rate=0.02))
    train = functools.partial(dg.train, experiment, rooms, "Area_5_*", run_dir=tmp_path)
    thread = threading.Thread(target=train, kwargs={"max_steps": 5})
    thread.start()
    thread.join()
    assert read_final_state(tmp_path)["step"] == 5
    run = train(max_steps=60)
    assert_same_final_state(tmp_path, trained_run)
    assert run.evaluate() == read_metrics(trained_run)
    assert run.class_names[0] == "ceiling"
    with pytest.raises(dg.InputError, match=r"takes no --vote. .*Did you mean votes"):
        run.evaluate(vote=2)


def test_run_backbone_outputs_features_and_neighbors_of_each_layer(trained_run):
    run, points = dg.load_run(trained_run), np.random.default_rng(0).random((1, 64, 9), "float32")
    outputs = run.backbone(points)
    distances = np.square(points[0, :, None, 6:] - points[0, :, 6:]).sum(axis=-1)
    np.testing.assert_array_equal(outputs["neighbors_0"][0], np.argsort(distances)[:, :4])
    expected = run.model.get_layer("gcn_2")(outputs["features_1"], outputs["neighbors_2"])
    np.testing.assert_array_equal(outputs["features"], expected)


def test_deep_gcn_first_graph_uses_named_channels():
    backbone = dataclasses.replace(BACKBONE, first_graph=["z", "green"])
    points = np.random.default_rng(0).random((1, 64, 9), "float32")
    outputs = dg.Experiment(SOURCE, backbone).build().backbone(points)["neighbors_0"][0]
    distances = np.square(points[0, :, None] - points[0])[..., [2, 4]].sum(axis=-1)
    np.testing.assert_array_equal(outputs, np.argsort(distances)[:, :4])
    with pytest.raises(dg.InputError, match="Did you mean green"):
        dg.Experiment(SOURCE, dataclasses.replace(BACKBONE, first_graph=["gren"])).build()


def test_config_from_experiment_round_trips_through_text():
    inner = dg.losses.Sum([dg.losses.Focal(1.0), keras.losses.Tversky(alpha=0.25)])
    backbone = dataclasses.replace(
        BACKBONE,
        convolution=functools.partial(dg.layers.GraphSAGE, normalize=True),
        activation=keras.layers.LeakyReLU(0.25),
    )
    task = dg.Classification(loss=dg.losses.Sum([dg.losses.Focal(3.0), inner], [1.0, 0.5]))
    config = Config.from_experiment(dg.Experiment(SOURCE, backbone, task))
    stored = Config(config.text, "again")
    outer = stored.experiment.task.loss
    assert (outer.losses[0].gamma, outer.weights) == (3, [1, 0.5])
    focal, tversky = outer.losses[1].losses
    assert (focal.gamma, tversky.alpha, outer.losses[1].weights) == (1, 0.25, None)
    convolution = stored.build().model.get_layer("gcn_1").convolution
    assert convolution.normalize and convolution.activation.negative_slope == 0.25
    with pytest.raises(dg.InputError, match="lambda has no name"):
        Config.from_experiment(
            dg.Experiment(SOURCE, BACKBONE, dg.Classification(loss=lambda t, z: z))
        )


DECAY = keras.optimizers.schedules.ExponentialDecay(0.5, 10, 0.1)


@pytest.mark.parametrize(
    ("recipe", "rates"),
    [
        (dg.Recipe(), [1e-3, 1e-3]),
        (dg.Recipe(optimizer=keras.optimizers.SGD), [0.01, 0.01]),
        (dg.Recipe(optimizer=keras.optimizers.SGD(0.3), schedule=dg.Cosine(0.0)), [0.3, 0.15]),
        (dg.Recipe(optimizer=keras.optimizers.Lion(), learning_rate=0.2), [0.2, 0.2]),
        (dg.Recipe(optimizer=keras.optimizers.RMSprop(DECAY)), [0.5, 0.05]),
        (dg.Recipe(schedule=DECAY), [0.5, 0.05]),
        (dg.Recipe(optimizer=keras.optimizers.SGD(0.3), learning_rate=0.2), None),
    ],
)
def test_make_optimizer_uses_only_configured_learning_rate(recipe, rates):
    config = Config.from_experiment(dg.Experiment(SOURCE, BACKBONE, recipe=recipe))
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    if rates is None:
        with pytest.raises(dg.InputError, match=r"rate=0\.3 conflicts with .*rate=0\.2"):
            config.make_optimizer(model)
    else:
        _, rate = config.make_optimizer(model)
        assert [rate(0, 20), rate(10, 20)] == pytest.approx(rates)


def test_make_optimizer_with_macro_selects_sgd_with_momentum(tmp_path):
    def train_until(steps):
        bindings = ["OPTIMIZER=@SGD", "DROPOUT=0.0"]
        dg.train("demo_graph", run_dir=tmp_path, max_steps=steps, bindings=bindings)
        return read_final_state(tmp_path)["model/gcn_1/0_kernel"]

    first, second, third = train_until(1), train_until(2), train_until(3)
    # The gradient barely changes in three small steps, so the updates scale as 1, 1.9 and 2.71.
    assert np.linalg.norm(third - second) / np.linalg.norm(second - first) == pytest.approx(
        2.71 / 1.9, rel=0.02
    )


@pytest.mark.parametrize("convolution", ["MRGCN", "EdgeConv", "GraphSAGE", "GIN"])
def test_train_learns_input_graph_with_every_convolution(convolution, tmp_path):
    bindings = [f"CONVOLUTION=@{convolution}", "SPARSE_FEATURES=True"]
    run = dg.train("base_graph", "synthetic", run_dir=tmp_path, max_steps=30, bindings=bindings)
    assert run.evaluate()["overall_accuracy"] > 70  # Chance is 20.


def test_train_fine_tunes_from_keras_file(trained_run, rooms, tmp_path):
    pretrained = dg.load_run(trained_run)
    path = pretrained.export(tmp_path / "export") / "model.keras"
    bindings = [*TINY, f"INITIAL_WEIGHTS={str(path)!r}"]
    tuned = dg.train("resgcn28", rooms, run_dir=tmp_path / "run", max_steps=1, bindings=bindings)
    for actual, expected in zip(
        tuned.model.trainable_weights, pretrained.model.trainable_weights, strict=True
    ):
        np.testing.assert_allclose(
            actual.numpy(), expected.numpy(), atol=1.1e-3
        )  # One step of Adam.
    with pytest.raises(dg.InputError, match="has room_x where"):
        dg.train(
            "resgcn28",
            rooms,
            run_dir=tmp_path / "b",
            bindings=[*bindings, "ROOM_COORDINATES=False"],
        )


CUSTOM_MODULE = """
import dataclasses, keras
import deep_gcns_tf as dg

@dataclasses.dataclass(frozen=True)
class PointwiseBackbone(dg.Backbone):
    width: int = 8

    def wire(self, inputs, schema):
        return dg.Features(keras.layers.Dense(self.width, "relu")(inputs))

class WithErrors(dg.Classification):
    main_score, higher_is_better = "error_rate", False

    def score(self, summaries, schema):
        scores = super().score(summaries, schema)
        return scores | {"error_rate": 100 - scores["overall_accuracy"]}

def exit_process():
    raise SystemExit("called")
"""
CUSTOM_CONFIG = """
import custom_components
include 'base.gin'
NUM_POINTS = 64
Experiment.backbone = @PointwiseBackbone()
Experiment.task = @WithErrors()
PointwiseBackbone.width = 12
"""


def test_commands_accept_custom_components(rooms, tmp_path, monkeypatch, in_process_jobs):
    (tmp_path / "custom_components.py").write_text(CUSTOM_MODULE)
    (tmp_path / "custom.gin").write_text(CUSTOM_CONFIG)
    monkeypatch.syspath_prepend(tmp_path)
    flags = f"--data={rooms}", f"--run_dir={tmp_path / 'runs'}", "--max_steps=40"
    report = run_cli_expect_success(
        "sweep", tmp_path / "custom.gin", *flags, *make_gin_flags("LEARNING_RATE=0.1")
    )
    assert "| error_rate |" in report and "PointwiseBackbone" in report

    run = tmp_path / "runs/custom/seed_0"
    trained = read_metrics(run)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    subprocess.run([*COMMAND, "evaluate", f"--run_dir={run}"], cwd=ROOT, check=True)
    assert read_metrics(run) == trained
    assert trained["error_rate"] < 30

    cloud = np.load(rooms / "Area_5_office_1.npy")
    loaded = dg.load_run(run)
    assert np.mean(loaded.predict(cloud[:, :3], rgb=cloud[:, 3:6]).labels == cloud[:, 6]) > 0.7
    with pytest.raises(dg.InputError, match="unlike the training data"):
        loaded.predict(cloud[:, :3] * [1, 1, 10], rgb=cloud[:, 3:6])
    assert (loaded.export() / "model.keras").exists()

    with (run / "config.gin").open("a") as file:
        file.write("Experiment.paper_miou = @custom_components.exit_process()\n")
    with pytest.raises(dg.InputError, match="may be named, but not called"):
        dg.load_run(run)


def test_train_rejects_changed_or_missing_script_class(tmp_path, monkeypatch):
    def define_experiment(factor):
        script = tmp_path / f"script_{factor}.py"
        script.write_text(
            "import deep_gcns_tf as dg\n"
            "class Scaled(dg.losses.CrossEntropy):\n"
            "    def __call__(self, targets, logits):\n"
            f"        return {factor} * super().__call__(targets, logits)\n"
        )
        namespace = {"__name__": "__main__"}
        exec(compile(script.read_text(), script, "exec"), namespace)
        monkeypatch.setattr(sys.modules["__main__"], "Scaled", namespace["Scaled"], raising=False)
        recipe = dg.Recipe(groups=1, group_size=1)
        return dg.Experiment(
            dg.Graphs(), dg.GCN(), dg.Classification(loss=namespace["Scaled"]()), recipe
        )

    for steps in 1, 2:
        dg.train(define_experiment(2), "synthetic", run_dir=tmp_path / "run", max_steps=steps)
    with pytest.raises(dg.InputError, match=r"__main__\.Scaled has changed"):
        dg.train(define_experiment(3), "synthetic", run_dir=tmp_path / "run", max_steps=3)
    config = tmp_path / "run/config.gin"
    config.write_text(config.read_text().replace("Scaled", "Absent"))
    with pytest.raises(dg.InputError, match="Absent was defined in the script or notebook"):
        dg.load_run(tmp_path / "run")
