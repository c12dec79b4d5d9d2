"""A user's callbacks: their hooks, stopping, exceptions and configuration in gin."""

import json
import runpy
import subprocess
import threading

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs import status
from deep_gcns_tf.runs.directory import RunDirectory
from tests.fast_training import (
    LINEAR_HEAD_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import (
    COMMAND,
    ROOT,
    assert_same_final_state,
    make_gin_flags,
    read_final_state,
    read_metrics,
    run_cli_expect_error,
    run_cli_expect_success,
)

STEPS_PER_EPOCH = 6  # 24 blocks, in steps of 2 x 2.


@pytest.fixture
def train_blocks(rooms, tmp_path, monkeypatch):
    """Trains with queued steps, whatever the machine's speed."""
    monkeypatch.setattr("deep_gcns_tf.training.loop.MAX_QUEUED_STEP_SECONDS", 1e9)

    def train_blocks(*callbacks, max_steps=2 * STEPS_PER_EPOCH):
        bindings = [*LINEAR_HEAD_BINDINGS, "NUM_GROUPS=2", "TEST_EVERY=1"]
        options = {"max_steps": max_steps, "bindings": bindings}
        arguments = "resgcn28", rooms, "Area_5_*", "Area_1_*", tmp_path
        return dg.train(*arguments, **options, callbacks=callbacks)

    return train_blocks


def train_graph(run_directory, *callbacks, max_steps=6, bindings=()):
    """Trains with one step per epoch."""
    options = {"max_steps": max_steps, "bindings": bindings, "callbacks": callbacks}
    return dg.train("demo_graph", run_dir=run_directory, **options)


class Recorder(dg.Callback):
    def __init__(self):
        self.events, self.metrics, self.weights, self.threads = [], {}, {}, set()

    def record_event(self, name, context, metrics=None):
        self.events.append((name, context.step, context.epoch))
        self.metrics[name, context.step], self.context = metrics, context
        self.threads.add(threading.current_thread())

    def on_train_begin(self, context):
        self.record_event("begin", context)

    def on_step_end(self, context, metrics):
        self.record_event("step", context, metrics)
        self.weights[context.step] = context.model.get_layer("gcn_0").weights[0].numpy()

    def on_evaluation_end(self, context, split, metrics):
        self.record_event(split, context, metrics)

    def on_epoch_end(self, context):
        self.record_event("epoch", context)

    def on_train_end(self, context, metrics):
        self.record_event("end", context, metrics)


def test_train_calls_hooks_in_order_on_calling_thread_with_current_weights(train_blocks, tmp_path):
    recorder = Recorder()
    train_blocks(recorder)
    assert recorder.events == [
        ("begin", 0, 0),
        *(("step", step, 0) for step in range(1, 6)),
        *((name, 6, 1) for name in ("step", "validation", "test", "epoch")),
        *(("step", step, 1) for step in range(7, 12)),
        *((name, 12, 2) for name in ("step", "validation", "epoch", "test", "end")),
    ]
    assert recorder.threads == {threading.current_thread()}
    saved, context = read_final_state(tmp_path), recorder.context
    assert [recorder.metrics["step", i]["loss"] for i in range(1, 13)] == saved["losses"].tolist()
    assert recorder.metrics["validation", 12]["loss"] == saved["validation_losses"][-1]
    assert recorder.metrics["end", 12]["miou"] == read_metrics(tmp_path)["miou"]
    with np.load(tmp_path / "checkpoints/step_000000006.npz") as first_checkpoint:
        np.testing.assert_array_equal(recorder.weights[6], first_checkpoint["model/gcn_0/0_kernel"])
    assert len({weights.tobytes() for weights in recorder.weights.values()}) == 12
    assert (context.run_directory, context.total_steps) == (tmp_path, 12)
    assert context.settings["DeepGCN.num_layers"] == "1"


class QueuedStop(dg.Callback):
    def __init__(self):
        self.steps = []

    def needs_weights(self, step):
        return False

    def on_step_end(self, context, metrics):
        self.steps.append(context.step)
        if context.step == 2:
            self.thread = threading.current_thread()
            with pytest.raises(dg.InputError, match=r"unavailable at step 2.*needs_weights"):
                context.model  # noqa: B018
            context.request_stop()


def test_train_queues_and_checkpoints_steps_if_needs_weights_is_false(train_blocks, tmp_path):
    callback = QueuedStop()
    train_blocks(callback)
    saved = read_final_state(tmp_path)
    assert callback.thread is not threading.current_thread()
    assert 2 <= saved["step"] == saved["optimizer/0"] <= STEPS_PER_EPOCH
    assert callback.steps == list(range(1, saved["step"] + 1))


def test_needs_weights_is_false_without_step_hook():
    assert not dg.Callback().needs_weights(1) and Recorder().needs_weights(1)


class Stop(dg.Callback):
    def __init__(self, hook, step, error=None):
        def stop_run(context, *arguments):
            if context.step == step:
                if error:
                    raise error
                context.request_stop()

        setattr(self, hook, stop_run)


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return train_graph(tmp_path_factory.mktemp("uninterrupted")).path


@pytest.mark.parametrize(
    ("hook", "step", "expected_step"), [("on_train_begin", 0, 1), ("on_evaluation_end", 3, 3)]
)
def test_request_stop_finishes_run_which_resumes_exactly(
    tmp_path, uninterrupted_run, hook, step, expected_step
):
    train_graph(tmp_path, Stop(hook, step))
    assert read_final_state(tmp_path)["step"] == expected_step
    assert RunDirectory(tmp_path).record.result["steps"] == expected_step
    assert f"of {expected_step}," in read_metrics(tmp_path)["weights"]
    assert status.read_status(tmp_path).state == "finished"
    train_graph(tmp_path)
    assert_same_final_state(tmp_path, uninterrupted_run)


def test_train_propagates_callback_exception_and_resumes_exactly(tmp_path, uninterrupted_run):
    error = LookupError("pruned")
    with pytest.raises(LookupError) as caught:
        train_graph(tmp_path, Stop("on_epoch_end", 4, error), bindings="Recipe.checkpoint_epochs=1")
    assert caught.value is error
    assert read_final_state(tmp_path)["step"] == 3
    assert (tmp_path / "failure.txt").read_text() == "failed: LookupError: pruned"
    recorder = Recorder()
    train_graph(tmp_path, recorder)
    assert recorder.events[:2] == [("begin", 3, 3), ("step", 4, 4)]
    assert_same_final_state(tmp_path, uninterrupted_run)


def test_train_propagates_callback_exception_from_background_thread(train_blocks, tmp_path):
    with pytest.raises(LookupError, match="pruned"):
        train_blocks(Stop("on_step_end", 8, LookupError("pruned")))
    assert read_final_state(tmp_path)["step"] == STEPS_PER_EPOCH


CALLBACK_SOURCE = """
import deep_gcns_tf as dg

class {name}(dg.Callback):
    def __init__(self, step=5, check=None):
        self.step = step

    def on_epoch_end(self, context):
        if context.step == self.step:
            context.request_stop()
"""


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes an importable module. Gin's registry is global, so each test uses other names."""
    monkeypatch.syspath_prepend(tmp_path)

    def write_module(name, source):
        path = tmp_path / f"{name}.py"
        path.write_text(source)
        return path

    return write_module


def test_train_runs_gin_callback_and_resumes_without_its_module(
    tmp_path, write_module, uninterrupted_run
):
    path = write_module("stop_module", CALLBACK_SOURCE.format(name="StopAtStep"))
    run = tmp_path / "run"
    command = "train", "--gin_file=demo_graph", f"--run_dir={run}", "--max_steps=6"
    flags = make_gin_flags("import stop_module", "CALLBACKS=[@StopAtStep()]", "StopAtStep.step=2")
    output = run_cli_expect_success(*command, *flags)
    assert "Stopping at step 2: a callback requested it." in output
    assert (run / "config.gin").read_text() == (uninterrupted_run / "config.gin").read_text()
    assert not (run / "code").exists()
    path.unlink()
    subprocess.run([*COMMAND, "evaluate", f"--run_dir={run}"], cwd=ROOT, check=True)
    run_cli_expect_success(*command)
    assert_same_final_state(run, uninterrupted_run)


def test_sweep_runs_gin_callback_and_ignores_its_edit(tmp_path, write_module, in_process_jobs):
    path = write_module("sweep_module", CALLBACK_SOURCE.format(name="StopSweep"))
    config = tmp_path / "stopped.gin"
    config.write_text("import sweep_module\ninclude 'demo_graph.gin'\nCALLBACKS = [@StopSweep()]\n")
    command = "sweep", config, f"--run_dir={tmp_path / 'runs'}", "--max_steps=20"
    run_cli_expect_success(*command)
    record_path = tmp_path / "runs/stopped/seed_0/run.json"
    assert json.loads(record_path.read_text())["result"]["steps"] == 5
    modified_at = record_path.stat().st_mtime_ns
    path.write_text(path.read_text() + "EDITED = True\n")
    run_cli_expect_success(*command)
    assert record_path.stat().st_mtime_ns == modified_at


def test_config_omits_callback_only_bindings(write_module):
    write_module("scoped_module", CALLBACK_SOURCE.format(name="Scoped") + "def check(): ...\n")
    bindings = ["import scoped_module", "LAST=9", "SECOND=@b/Scoped()", "a/Scoped.step=%EPOCHS"]
    bindings += ["b/Scoped.step=%LAST", "import scoped_module\nScoped.check=@scoped_module.check"]
    config = Config.load("demo_graph", [*bindings, "CALLBACKS=[@a/Scoped(), %SECOND]"])
    expected = Config.load("demo_graph")
    assert (config.text, config.settings, config.modules) == (expected.text, expected.settings, [])
    extra = dg.Callback()
    first, second, third = config.with_bindings(["EPOCHS=4"]).create_callbacks([extra])
    assert (first.step, second.step, third) == (4, 9, extra)
    assert Config.load("demo_graph", ["import scoped_module"]).text == expected.text


def test_train_accepts_callback_bindings_with_python_experiment(tmp_path, write_module):
    source = "import deep_gcns_tf as dg\nclass NoArguments(dg.Callback):\n"
    write_module("plain_module", source + "    def on_epoch_end(self, c): c.request_stop()\n")
    experiment = dg.Experiment(dg.Graphs(), dg.GCN(), recipe=dg.Recipe(groups=1, group_size=1))
    bindings = ["import plain_module", "CALLBACKS = [@NoArguments()]"]
    run = dg.train(experiment, "synthetic", run_dir=tmp_path / "run", bindings=bindings)
    assert read_final_state(run.path)["step"] == 1
    assert "plain_module" not in (run.path / "config.gin").read_text()
    assert dg.load_run(run.path).weights.startswith("step 1 of 1")


def test_train_resume_checks_loss_but_not_callback_of_shared_module(tmp_path, write_module):
    loss_source = "class SharedLoss(dg.losses.CrossEntropy):\n    version = 1\n"
    path = write_module("shared_module", CALLBACK_SOURCE.format(name="Shared") + loss_source)
    bindings = ["import shared_module", "CALLBACKS=[@Shared()]", "LOSS=@SharedLoss()"]
    train_graph(tmp_path / "run", max_steps=1, bindings=bindings)
    path.write_text(path.read_text().replace("step=5", "step=50"))
    assert list(RunDirectory(tmp_path / "run").find_changed_code()) == []
    path.write_text(path.read_text().replace("version = 1", "version = 2"))
    assert list(RunDirectory(tmp_path / "run").find_changed_code()) == ["shared_module"]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("CALLBACKS=[@Invalid]", "CALLBACKS must be a list of deep_gcns_tf.Callback instances"),
        ("CALLBACKS=@Invalid()", "such as [@MyCallback()]"),
        ("CALLBACK=[@Invalid()]", "Did you mean CALLBACKS?"),
    ],
)
def test_train_command_rejects_invalid_callbacks(tmp_path, write_module, binding, message):
    write_module("invalid_module", CALLBACK_SOURCE.format(name="Invalid"))
    flags = f"--run_dir={tmp_path / 'run'}", *make_gin_flags("import invalid_module", binding)
    assert message in run_cli_expect_error("train", "--gin_file=demo_graph", *flags)
    assert not (tmp_path / "run").exists()


def test_train_rejects_callback_class(tmp_path):
    with pytest.raises(dg.InputError, match=r"callbacks must be a list .* Received .*Recorder"):
        train_graph(tmp_path, Recorder)


def test_own_callback_example_logs_to_mlflow_and_prunes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    example = runpy.run_path(str(ROOT / "examples/own_callback.py"), run_name="__main__")
    trials = example["study"].trials
    assert [trial.state.name for trial in trials[:2]] == ["COMPLETE", "PRUNED"]

    client = example["mlflow"].MlflowClient(f"sqlite:///{tmp_path}/runs/own_callback/mlflow.db")
    experiment_id = client.get_experiment_by_name("learning_rate").experiment_id
    runs = {run.info.run_name: run for run in client.search_runs([experiment_id])}
    assert sorted(runs) == ["trial_0", "trial_1", "trial_2"]
    complete, pruned = runs["trial_0"], runs["trial_1"]
    directory = example["study_directory"] / "trial_0"
    logged = client.get_metric_history(complete.info.run_id, "train/loss")
    assert [point.value for point in logged] == read_final_state(directory)["losses"].tolist()
    assert complete.data.metrics["test/accuracy"] == read_metrics(directory)["overall_accuracy"]
    assert complete.data.params["Recipe.learning_rate"] == "0.01"
    assert len(client.get_metric_history(pruned.info.run_id, "train/loss")) == 5


class StopAtStepTwo(dg.Callback):
    def on_step_end(self, context, metrics):
        if context.step == 2:
            context.request_stop()


def test_train_applies_stored_stop_request_until_max_steps_changes(tmp_path):
    for max_steps, expected_step in (5, 2), (5, 2), (6, 6):
        train_graph(tmp_path, StopAtStepTwo(), max_steps=max_steps)
        assert read_final_state(tmp_path)["step"] == expected_step


def test_config_retains_module_that_only_imports_callback(write_module):
    write_module("defining_module", CALLBACK_SOURCE.format(name="Imported"))
    write_module("importing_module", "from defining_module import Imported\n")
    assert Config.load("demo_graph", ["import importing_module"]).modules == ["importing_module"]


def test_sweep_trains_each_value_of_callback_parameter(tmp_path, write_module, in_process_jobs):
    write_module("varied_module", CALLBACK_SOURCE.format(name="Varied"))
    flags = make_gin_flags("import varied_module", "CALLBACKS=[@Varied()]")
    run_cli_expect_success(
        "sweep", "demo_graph", *flags, "--vary=Varied.step=2,3", f"--run_dir={tmp_path / 'sweep'}"
    )
    runs = sorted(tmp_path.glob("sweep/*/seed_0"))
    assert [read_final_state(run)["step"] for run in runs] == [2, 3]


def test_train_rejects_misspelled_hook(tmp_path):
    callback = type("Misspelled", (dg.Callback,), {"on_epoch_ended": lambda self, context: None})()
    with pytest.raises(dg.InputError, match=r"Misspelled\.on_epoch_ended would never be called"):
        train_graph(tmp_path, callback)
