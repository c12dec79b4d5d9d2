"""Prefetching, and the loop that queues steps while earlier ones are being recorded."""

import dataclasses
import itertools
import signal
import threading
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import input_pipeline
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.split import ArraySplit
from deep_gcns_tf.errors import DivergenceError, TrainingInterrupted
from deep_gcns_tf.recipe import Recipe
from deep_gcns_tf.runs import checkpoints
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.training import devices, transfer
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.state import TrainingState
from deep_gcns_tf.training.step import read_result
from deep_gcns_tf.training.trainer import Trainer
from deep_gcns_tf.utils.tracing import FixedShapeCall
from deep_gcns_tf.visualization import depth_views
from tests.helpers import TINY, TINY_PYRAMID, make_step
from tests.training.helpers import ONE_GROUP, ONE_LAYER

TIMEOUT_SECONDS = 60
STEPS_PER_EPOCH = 7  # 30 blocks, in steps of 4.


def make_strategy(replica_count):
    return devices.get_mirrored_strategy(*devices.list_devices()[:replica_count])


def load_config(rooms, name="resgcn28.gin", bindings=ONE_LAYER):
    return Config.load(name, [*bindings, f"DATA={str(rooms)!r}"])


def load_train_split(config):
    return config.experiment.source.load(config.experiment.selection, ["train"])["train"]


@pytest.mark.gpu
@pytest.mark.parametrize(("replica_count", "core_count"), [(1, 1), (1, 8), (2, 8)])
@pytest.mark.parametrize(
    ("name", "bindings"),
    [("resgcn28_modern.gin", TINY), ("pyramid.gin", [*TINY_PYRAMID, "GROUP_SIZE=2"])],
)
def test_prefetch_steps_matches_micro_batches_for_any_thread_and_device_count(
    rooms, monkeypatch, name, bindings, replica_count, core_count, device_type
):
    monkeypatch.setattr("deep_gcns_tf.training.input_pipeline.CORE_COUNT", core_count)
    config, strategy = load_config(rooms, name, bindings), make_strategy(replica_count)
    recipe = dataclasses.replace(config.experiment.recipe, groups=2)
    pipeline = InputPipeline(load_train_split(config), recipe, seed=3)
    steps = range(pipeline.steps_per_epoch - 3, pipeline.steps_per_epoch + 3)
    prefetched = pipeline.prefetch_steps(strategy, steps.start, steps.stop, pack_int32=True)
    for step, distributed in zip(steps, prefetched, strict=True):
        replicas = strategy.experimental_local_results(distributed)
        for index, groups in enumerate(replicas):
            for tensor in tf.nest.flatten(groups):
                assert tensor.device == tensor.backing_device
                assert tensor.device.endswith(f"{device_type}:{index}")
        expected = tf.nest.flatten([pipeline.load_micro_batch(step, index) for index in range(2)])
        unpacked = transfer.unpack_int32(tf.nest.flatten(replicas))
        for actual, tensor in zip(unpacked, expected, strict=True):
            np.testing.assert_array_equal(actual.numpy(), tensor.numpy(), strict=True)


@pytest.mark.parametrize(("is_thread_safe", "expected_count"), [(False, 1), (True, 4)])
def test_input_pipeline_reads_only_thread_safe_split_concurrently(
    monkeypatch, is_thread_safe, expected_count
):
    monkeypatch.setattr("deep_gcns_tf.training.input_pipeline.CORE_COUNT", 8)
    barrier, threads = threading.Barrier(expected_count, timeout=TIMEOUT_SECONDS), set()

    class RecordingSplit(ArraySplit):
        def batch(self, indices, rng=None):
            threads.add(threading.current_thread())
            barrier.wait()
            return super().batch(indices, rng)

    split = RecordingSplit(np.zeros((8, 4, 3)), np.zeros(8))
    if is_thread_safe:
        split.is_thread_safe = True
    list(
        InputPipeline(split, Recipe(groups=1, group_size=1), seed=0).prefetch_steps(
            make_strategy(1), 0, 8
        )
    )
    assert len(threads) == expected_count


def test_unpack_int32_restores_values_on_another_device():
    arrays = {"labels": np.array([-1, 0, 2**31 - 1], np.int32), "points": np.ones(2, np.float32)}
    packed = transfer.copy_to_device(transfer.to_host_tensors(arrays, pack_int32=True), "CPU:1")
    assert packed["labels"].dtype == tf.uint32
    assert packed["labels"].backing_device.endswith("CPU:1")
    for name, tensor in tf.function(transfer.unpack_int32, jit_compile=True)(packed).items():
        np.testing.assert_array_equal(tensor.numpy(), arrays[name], strict=True)


def test_fixed_shape_call_accepts_other_shapes_and_reads_current_variables():
    weight = tf.Variable(2.0)
    call = FixedShapeCall(tf.function(lambda x: weight * x["b"] * x["b"].shape[0] - x["a"]))
    assert call({"b": tf.ones(2), "a": tf.ones(2)}).numpy().tolist() == [3, 3]
    weight.assign(3.0)
    assert call({"b": tf.ones(2), "a": tf.zeros(2)}).numpy().tolist() == [6, 6]
    assert call({"b": tf.ones(1), "a": tf.ones(1)}).numpy().tolist() == [2]


@pytest.mark.gpu
@pytest.mark.parametrize("jit_compile", [False, True])
def test_take_snapshot_is_unaffected_by_later_steps(rooms, jit_compile):
    config, strategy = load_config(rooms), make_strategy(1)
    split = load_train_split(config)
    step = make_step(config, split, strategy, jit_compile=jit_compile)
    state = TrainingState(step.model, step.optimizer)
    snapshots, expected = [], []
    for groups in InputPipeline(split, config.experiment.recipe, 0).prefetch_steps(
        strategy, 0, 3, jit_compile
    ):
        state.record_step(step(groups, 0.1, 0.5)[0].loss, 0.0)
        expected.append(
            checkpoints.read_variables(state.get_variables()) | {"losses": list(state.losses)}
        )
        snapshots.append(state.take_snapshot())
    for to_arrays, arrays in zip(snapshots, expected, strict=True):
        actual = to_arrays()
        np.testing.assert_equal({name: actual[name] for name in arrays}, arrays)


@pytest.fixture
def queue_all_steps(monkeypatch):
    """Makes the choice between queued and blocking steps independent of the machine's speed."""
    monkeypatch.setattr("deep_gcns_tf.training.loop.MAX_QUEUED_STEP_SECONDS", 1e9)


def intercept_steps(trainer, intercept):
    """Replaces each step's result by `intercept(step, result)`, where the first step is 1."""
    run_step, steps = trainer.step._step, itertools.count(1)
    trainer.step._step = lambda *args: intercept(next(steps), run_step(*args))


def delay_records(trainer, monkeypatch):
    """Keeps each queued step from being recorded until the next has started, and lists them."""
    started, delayed_steps = [threading.Event() for _ in range(100)], []

    def record_start(step, result):
        started[step].set()
        return result

    def read_after_next_start(result):
        delayed_steps.append(trainer.state.step + 1)
        assert started[trainer.state.step + 2].wait(TIMEOUT_SECONDS)
        return read_result(result)

    intercept_steps(trainer, record_start)
    monkeypatch.setattr("deep_gcns_tf.training.loop.read_result", read_after_next_start)
    return delayed_steps


def test_train_checkpoints_and_profiles_weights_of_same_step(
    rooms, tmp_path, monkeypatch, queue_all_steps
):
    config, step_count = load_config(rooms), 2 * STEPS_PER_EPOCH
    reference, expected = Trainer(config, RunDirectory(tmp_path / "reference")), {}
    trainer, probed = Trainer(config, RunDirectory(tmp_path), max_steps=step_count), []
    probe_examples = depth_views.probe_examples

    def probe_and_record_weights(*args):
        probed.append(checkpoints.read_variables(trainer.state.get_variables()))
        return probe_examples(*args)

    monkeypatch.setattr(depth_views, "probe_examples", probe_and_record_weights)
    delayed_steps = delay_records(trainer, monkeypatch)
    trainer.train()
    assert delayed_steps == [2, 3, 4, 5, 6, 8, 9, 11, 12, 13]

    losses = []
    for step, groups in enumerate(
        reference.input_pipeline.prefetch_steps(reference.strategy, 0, step_count), 1
    ):
        losses.append(reference.step(groups, 1e-3, 0.5)[0].loss)
        expected[step] = checkpoints.read_variables(reference.state.get_variables())
    np.testing.assert_equal(probed, [expected[depth_views.FIRST_STEP], expected[step_count]])
    for step, path in zip([7, 14], RunDirectory(tmp_path).checkpoints.list_paths(), strict=True):
        with np.load(path) as actual:
            assert actual["losses"].tolist() == losses[:step]
            np.testing.assert_equal({name: actual[name] for name in expected[step]}, expected[step])


def get_saved_steps(run_directory):
    return [
        checkpoints.parse_step(path)
        for path in RunDirectory(run_directory).checkpoints.list_paths()
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("failing_step", [13, 14])
def test_train_saves_no_checkpoint_after_non_finite_loss(
    rooms, tmp_path, monkeypatch, queue_all_steps, failing_step
):
    trainer = Trainer(load_config(rooms), RunDirectory(tmp_path), max_steps=3 * STEPS_PER_EPOCH)
    # The weights stay finite, so only the check of the loss can prevent the checkpoint.
    intercept_steps(trainer, lambda step, result: result * (np.nan if step == failing_step else 1))
    delay_records(trainer, monkeypatch)
    with pytest.raises(DivergenceError, match=f"loss is not finite at step {failing_step}"):
        trainer.train()
    assert get_saved_steps(tmp_path) == [7]


def test_train_preserves_error_type_of_queued_step(rooms, tmp_path, queue_all_steps):
    trainer = Trainer(load_config(rooms), RunDirectory(tmp_path), max_steps=3 * STEPS_PER_EPOCH)
    fail = tf.function(lambda result: tf.debugging.check_numerics(result / 0, "queued step"))
    fail = fail.get_concrete_function(tf.TensorSpec([None]))
    intercept_steps(trainer, lambda step, result: fail(result) if step == 11 else result)
    with pytest.raises(tf.errors.InvalidArgumentError, match="queued step"):
        trainer.train()
    assert get_saved_steps(tmp_path) == [7]


def test_enqueue_returns_before_step_has_run(rooms):
    config, strategy = load_config(rooms), make_strategy(1)
    split, blocking_queue = load_train_split(config), tf.queue.FIFOQueue(1, tf.int32)
    step = make_step(config, split, strategy)
    (groups,) = InputPipeline(split, config.experiment.recipe, 0).prefetch_steps(strategy, 0, 1)
    step(groups, 0.1, 0.5)
    with step.executor:
        with step.executor.enqueue_operations():
            tf.raw_ops.QueueDequeueV2(handle=blocking_queue.queue_ref, component_types=[tf.int32])
        step.enqueue(groups, 0.1, 0.5)
        iterations = int(step.optimizer.iterations.numpy())
        blocking_queue.enqueue(0)
        step(groups, 0.1, 0.5)
        assert (iterations, step.optimizer.iterations.numpy()) == (1, 3)


@pytest.mark.parametrize(("max_seconds", "expected_count"), [(1e9, 3), (0, 0)])
def test_train_queues_only_fast_steps_and_saves_every_started_step_on_signal(
    rooms, tmp_path, monkeypatch, max_seconds, expected_count
):
    monkeypatch.setattr("deep_gcns_tf.training.loop.MAX_QUEUED_STEP_SECONDS", max_seconds)
    config = load_config(rooms, bindings=[*ONE_LAYER, *ONE_GROUP])
    trainer = Trainer(config, RunDirectory(tmp_path), max_steps=STEPS_PER_EPOCH)
    trainer.step.enqueue = mock.Mock(wraps=trainer.step.enqueue)

    def send_signal(step, result):
        if step == 4:
            signal.raise_signal(signal.SIGTERM)
        return result

    intercept_steps(trainer, send_signal)
    with pytest.raises(TrainingInterrupted):
        trainer.train()
    saved = RunDirectory(tmp_path).checkpoints.load()
    assert saved["step"] == len(saved["losses"]) == trainer.step.optimizer.iterations.numpy() == 4
    assert trainer.step.enqueue.call_count == expected_count


def test_measure_loop_throughput_reports_each_repeat(rooms, monkeypatch):
    monkeypatch.setattr(input_pipeline, "MIN_TIMED_STEPS", 1)
    steps_per_epoch, percent, *_ = input_pipeline._measure_loop(load_config(rooms), repeats=2)
    assert (steps_per_epoch, len(percent)) == (STEPS_PER_EPOCH, 2)
