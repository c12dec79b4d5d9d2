"""The second stage: the searches first, since they are quick, and then whole programs."""

import itertools
import time
from collections.abc import Iterator

import jax
import torch

from benchmarks.gpu import searches, timing, torch_runner, xla_runner
from benchmarks.gpu.bundle import BASELINES, INFERENCE, LITERAL_TORCH, STEP, Bundle
from benchmarks.gpu.failures import record_failure
from benchmarks.table import print_header, print_row


def measure_bundle(bundle: Bundle, checks_only: bool = False) -> None:
    start = time.monotonic()
    print(f"{bundle.title}\nOn {jax.devices()[0].device_kind}, with the XLA of JAX", end=" ")
    print(f"{jax.__version__} and PyTorch {torch.__version__}\n", flush=True)
    if jax.devices()[0].platform != "gpu":
        print("JAX found no GPU, so the variant with the CUDA kernel is skipped.\n")
    if checks_only:
        searches.run_checks(bundle)
        return
    with record_failure("Timing the searches"):
        searches.measure_searches(bundle)
    searches.run_checks(bundle)
    torch.cuda.empty_cache()
    print(f"Compiling the models, {time.monotonic() - start:.0f} s after the start.\n", flush=True)

    steps = []
    for measurement in _measure_models(bundle):
        timing.print_measurement(bundle, measurement)
        if measurement.kind == STEP:
            steps.append(measurement)
    print()
    _print_ratios(steps)
    # A profiler can crash, or slow later launches. PyTorch's is last, since it may retain CUPTI.
    for step in sorted(steps, key=lambda step: step.variant == LITERAL_TORCH):
        with record_failure(f"Profiling {step.variant}"):
            timing.print_kernels(step)
    print(f"\nFinished {time.monotonic() - start:.0f} s after the start.")


def _measure_models(bundle: Bundle) -> Iterator[timing.Measurement]:
    # Compiling runs autotuning on the GPU, so no timing starts before the last program is ready.
    programs = [program for program in bundle.programs if program.kind in (STEP, INFERENCE)]
    executables = xla_runner.compile_programs(programs)
    timing.print_measurement_header()
    if bundle.literal_model:
        with record_failure(LITERAL_TORCH):
            yield from torch_runner.measure_literal_model(bundle)
    for program, executable in executables:
        with record_failure(f"The {program.kind} of {program.variant}"):
            yield xla_runner.measure_program(program, executable)


def _print_ratios(steps: list[timing.Measurement]) -> None:
    baselines = [step for step in steps if step.variant in BASELINES]
    if not baselines:
        return
    print_header("Step", "Against", "Speedup", "Fraction of the memory")
    for step, baseline in itertools.product(steps, baselines):
        if step.variant not in BASELINES:
            speedup = float(baseline.milliseconds.mean() / step.milliseconds.mean())
            memory = (step.peak_bytes or 0) / baseline.peak_bytes if baseline.peak_bytes else ""
            print_row(step.variant, baseline.variant, speedup, memory)
