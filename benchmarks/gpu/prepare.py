"""The first stage: traces each variant as a GPU runs it, and computes the CPU's results."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from benchmarks import literal
from benchmarks.gpu import timing
from benchmarks.gpu.bundle import (
    CHECK,
    INFERENCE,
    LITERAL_XLA,
    PRODUCT,
    SEARCH,
    SELECTION,
    STEP,
    TOP_K,
    Bundle,
    Program,
)
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.neighbors import search, self_test_process, top_k
from deep_gcns_tf.neighbors.gpu_backend import Kernel
from deep_gcns_tf.neighbors.ranks import get_dilated_ranks
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.step import TrainStep
from deep_gcns_tf.utils import hardware
from deep_gcns_tf.utils.constants import TRAIN

WARMUP_STEPS = 5  # So that the moving statistics fit the data, and the logits mean something.
LEARNING_RATE, MOMENTUM = 1e-3, 0.5
CHECKED_RANK_COUNT = 20
LOSS_INDEX = 1  # In the vector that a step returns.


class TracedProgram(NamedTuple):
    kind: str
    variant: str
    compiled: Any  # A `tf.function`.
    arguments: Sequence[Any]
    layer_index: int | None = None


class Workload:
    """A config's model, briefly trained on one group of its data."""

    def __init__(self, config: Config, data: str, test: str | None) -> None:
        self.config, experiment = config, config.experiment
        self.split = experiment.source.load(experiment.selection.with_overrides(data, test))[TRAIN]
        self.task = experiment.task.for_data(self.split)
        self.group = InputPipeline(self.split, experiment.recipe, seed=0).load_micro_batch(0, 0)
        self.precision = experiment.backbone.precision

        float32_config = config
        if self.precision != "float32":
            float32_config = config.with_bindings(["PRECISION = 'float32'"])
        with _use_cpu():
            keras.utils.set_random_seed(0)
            cpu_network = float32_config.build(self.split.schema)
            model = cpu_network.model
            if any(tensor.sparse for tensor in model.inputs):
                raise InputError(
                    f"{config.name} runs without XLA. Time it with "
                    f"`deep-gcns check --gin_file={config.name}.gin`."
                )
            step = self._make_step(cpu_network)
            for _ in range(WARMUP_STEPS):
                step([self.group], LEARNING_RATE, MOMENTUM)
            self.weights = model.get_weights()
            self.expected_logits = tf.function(model, autograph=False)(self.group.inputs).numpy()
            self.expected_loss = step([self.group], LEARNING_RATE, MOMENTUM)[0].loss

        # These are on the GPU if there is one.
        self.network = config.build(self.split.schema)
        self.float32_network = float32_config.build(self.split.schema)
        self.has_literal_form = literal.has_literal_form(model)
        self.restore_weights()

    def restore_weights(self) -> None:
        for network in self.network, self.float32_network:
            network.model.set_weights(self.weights)

    def _make_step(self, network: Any) -> TrainStep:
        optimizer, _ = self.config.make_optimizer(network.model)
        return TrainStep(network, self.task, optimizer, 1, tf.distribute.get_strategy())

    def trace_models(self, kernels: Mapping[str, Kernel | None]) -> Iterator[TracedProgram]:
        """Yields inference and a step for each variant. Use each before asking for the next."""
        scalars = tf.constant([LEARNING_RATE, MOMENTUM, 0.0])
        if self.has_literal_form:
            yield from self._trace_literal_model()
        for variant, kernel in kernels.items():
            with _use_gpu_path(kernel):
                step, model = self._make_step(self.network), self.network.model

                def run_step(group: Any, scalars: tf.Tensor, step: TrainStep = step) -> tf.Tensor:
                    return step._run_step([group], scalars)[LOSS_INDEX]

                run_model = functools.partial(model, training=False)
                yield TracedProgram(
                    INFERENCE, variant, _compile_with_xla(run_model), [self.group.inputs]
                )
                yield TracedProgram(
                    STEP, variant, _compile_with_xla(run_step), [self.group, scalars]
                )

    def _trace_literal_model(self) -> Iterator[TracedProgram]:
        model, (inputs, labels, _) = self.float32_network.model, self.group
        optimizer, _ = self.config.make_optimizer(model)
        optimizer.learning_rate = LEARNING_RATE

        def compute_logits(inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
            equations = literal.Literal(literal.TensorFlowOps(), training)
            return equations.compute_logits(inputs, literal.describe_model(model))

        def run_step(inputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = self.task.compute_loss(labels, compute_logits(inputs, training=True))
                loss += sum(model.losses)
            optimizer.apply(tape.gradient(loss, model.trainable_weights))
            return loss

        yield TracedProgram(INFERENCE, LITERAL_XLA, _compile_with_xla(compute_logits), [inputs])
        yield TracedProgram(STEP, LITERAL_XLA, _compile_with_xla(run_step), [inputs, labels])

    def trace_searches(self, kernels: Mapping[str, Kernel | None]) -> Iterator[TracedProgram]:
        """Yields a selection and a whole search for the second, the middle and the last layer."""
        layers, (batch_size, size) = self.network.searches, self.group.inputs.shape[:2]
        for index in sorted({1, len(layers) // 2, len(layers) - 1} & {*range(1, len(layers))}):
            layer = layers[index]
            ranks, span = get_dilated_ranks(layer.k, layer.dilation), layer.span
            products, half_norms, features = (
                tf.TensorSpec((batch_size, size, *rest))
                for rest in ([size], [], [layer.input.shape[-1]])
            )
            for variant, kernel in kernels.items():
                backend = kernel or top_k.TOP_K
                queries = np.arange(size, dtype=np.int32)
                select = functools.partial(
                    backend.select_ranks, queries=queries, ranks=ranks, span=span
                )
                run_search = functools.partial(
                    top_k.search_neighbors, ranks=ranks, span=span, backend=backend
                )
                yield TracedProgram(
                    SELECTION, variant, _compile_with_xla(select), [products, half_norms], index
                )
                yield TracedProgram(
                    SEARCH, variant, _compile_with_xla(run_search), [features], index
                )


def _compile_with_xla(function: Callable[..., Any]) -> Any:
    return tf.function(lambda *inputs: function(*inputs), jit_compile=True, autograph=False)


@contextlib.contextmanager
def _use_cpu() -> Iterator[None]:
    with tf.device("CPU:0"), mock.patch.object(tf.config, "get_visible_devices", return_value=[]):
        yield


@contextlib.contextmanager
def _use_gpu_path(kernel: Kernel | None) -> Iterator[None]:
    with (
        mock.patch.object(search, "get_gpu_kernel", return_value=kernel),
        mock.patch.object(tf.config, "get_visible_devices", return_value=["a GPU"]),
    ):
        yield


def _read_input(tensor: tf.Tensor) -> np.ndarray:
    if tensor.dtype == tf.resource:
        dtype = tensor._handle_data.shape_and_type[0].dtype
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
    return tensor.numpy()


def export_function(function: TracedProgram) -> Program:
    """Returns the StableHLO, whose inputs are the arguments and then the captured variables."""
    text = function.compiled.experimental_get_compiler_ir(*function.arguments)(stage="stablehlo")
    # JAX's CUDA plugin, unlike its CPU client, accepts only portable StableHLO.
    text = re.sub(
        r"mhlo\.copy (%\S+) : (tensor<[^>]*>)", r"stablehlo.reshape \1 : (\2) -> \2", text
    )
    text = text.replace(", result_tilings = [[]]", "")
    inputs = []
    if function.layer_index is None:
        concrete = function.compiled.get_concrete_function(*function.arguments)
        inputs = list(
            map(_read_input, tf.nest.flatten([function.arguments, concrete.captured_inputs]))
        )
    return Program(function.kind, function.variant, text, inputs, function.layer_index)


def _measure_in_tensorflow(
    workload: Workload, bundle: Bundle, kernels: Mapping[str, Kernel | None]
) -> None:
    print(f"On a GPU with TensorFlow {tf.__version__}\n")
    timing.print_measurement_header()
    for kind, variant, compiled, arguments, _ in workload.trace_models(kernels):
        tf.config.experimental.reset_memory_stats("GPU:0")
        run = functools.partial(compiled, *arguments)
        output = run().numpy()
        milliseconds = timing.measure_milliseconds(run, np.asarray)
        peak_bytes = tf.config.experimental.get_memory_info("GPU:0")["peak"]
        measurement = timing.Measurement(kind, variant, milliseconds, peak_bytes, output)
        timing.print_measurement(bundle, measurement)
        workload.restore_weights()


def _add_checks(bundle: Bundle, kernels: Mapping[str, Kernel | None]) -> None:
    """Adds the self-test's cases, which reach the paths that real features do not."""
    for name, (features, span, max_mismatch) in self_test_process.make_accuracy_cases().items():
        ranks = np.linspace(0, span - 1, CHECKED_RANK_COUNT).astype(np.int32)
        with _use_cpu():
            expected = top_k.search_neighbors(tf.constant(features), ranks, span).numpy()
        bundle.cases[name] = expected, max_mismatch
        for variant, kernel in kernels.items():
            backend = kernel or top_k.TOP_K
            run_search = functools.partial(
                top_k.search_neighbors, ranks=ranks, span=span, backend=backend
            )
            function = TracedProgram(
                CHECK, variant, _compile_with_xla(run_search), [tf.constant(features)]
            )
            bundle.programs.append(dataclasses.replace(export_function(function), case_name=name))


def make_bundle(workload: Workload, title: str, kernels: Mapping[str, Kernel | None]) -> Bundle:
    model, (inputs, labels, _) = workload.float32_network.model, workload.group
    bundle = Bundle(
        title,
        workload.precision,
        [tensor.numpy() for tensor in tf.nest.flatten(inputs)],
        labels.numpy(),
        workload.expected_logits,
        workload.expected_loss,
        literal.describe_model(model) if workload.has_literal_form else None,
    )
    bundle.programs += map(export_function, workload.trace_models(kernels))
    if workload.has_literal_form:
        bundle.programs += map(export_function, workload.trace_searches(kernels))
    if workload.network.searches:
        _add_checks(bundle, kernels)
    return bundle


def compile_kernels() -> dict[str, Kernel | None]:
    """Returns each variant's kernel."""
    if not hardware.get_package_version("numba-cuda"):
        raise InputError("Compiling the kernel needs numba-cuda. Install the [dev] extra.")
    from deep_gcns_tf.neighbors import gpu_kernel

    return {TOP_K: None, PRODUCT: Kernel(gpu_kernel.compile_ptx())}


def prepare_bundle(
    directory: Path, gin_file: str, bindings: Sequence[str], data: str, test: str | None
) -> None:
    """Writes the bundle. If TensorFlow has a GPU, it also times the models there."""
    kernels = compile_kernels()
    print(f"Training {gin_file} for {WARMUP_STEPS} steps on the CPU.", flush=True)
    workload = Workload(Config.load(gin_file, bindings), data, test)
    if not workload.network.searches:
        kernels = {PRODUCT: None}
    print("Exporting the programs.", flush=True)
    title = " ".join([gin_file, *bindings, f"on {Path(data).name}"])
    bundle = make_bundle(workload, f"{title}, labels {workload.group.labels.shape}", kernels)
    bundle.write(directory)
    if tf.config.list_physical_devices("GPU"):
        _measure_in_tensorflow(workload, bundle, kernels)
