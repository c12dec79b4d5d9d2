"""Check that this machine computes correct results, and measure a config's time and memory."""

import argparse
import platform

from deep_gcns_tf import __version__
from deep_gcns_tf.cli import flags
from deep_gcns_tf.errors import DeviceError
from deep_gcns_tf.utils import hardware
from deep_gcns_tf.utils.formatting import format_count
from deep_gcns_tf.utils.logging import log

PAPER_STEPS = 104_500  # 100 epochs of S3DIS without Area 5.
_LIBRARIES = "keras", "numpy", "numba", "numba-cuda"
_CUDA_LIBRARIES = "cuda-runtime", "cuda-nvcc", "cublas", "cudnn", "nccl"


def add_flags(parser: flags.Parser) -> None:
    parser.add_repeated_flag("--gin_file", "CONFIG", "default: resgcn28.gin")
    flags.add_binding_flag(parser)


def _format_versions(names: tuple[str, ...], package_pattern: str = "{}") -> str:
    versions = {name: hardware.get_package_version(package_pattern.format(name)) for name in names}
    return ", ".join(f"{name} {versions[name]}" for name in names if versions[name]) or "none"


def _describe_machine() -> str:
    """Returns the hardware and the library versions, for a bug report."""
    import tensorflow as tf

    gpus = hardware.list_nvidia_gpus()
    gpu_summary = "; ".join(f"{gpu.name} ({gpu.memory}, driver {gpu.driver})" for gpu in gpus)
    gigabytes = hardware.get_available_memory_bytes() / 1e9
    return (
        f"System: {platform.platform()}, Python {platform.python_version()}\n"
        f"Processor: {format_count(hardware.count_available_cores(), 'core')}, {gigabytes:.0f} GB\n"
        f"GPUs: {gpu_summary or 'none'}\n"
        f"Libraries: deep_gcns_tf {__version__}, tensorflow {tf.__version__}, "
        f"{_format_versions(_LIBRARIES)}\n"
        f"CUDA packages: {_format_versions(_CUDA_LIBRARIES, 'nvidia-{}-cu12')}"
    )


def run_command(args: argparse.Namespace) -> None:
    from deep_gcns_tf.cli.diagnostics import agreement
    from deep_gcns_tf.config.config import Config
    from deep_gcns_tf.datasets.clouds.block_source import PointClouds
    from deep_gcns_tf.neighbors import search, self_test
    from deep_gcns_tf.training import devices
    from deep_gcns_tf.training.cost import measure_cost

    config = Config.load(args.gin_file or "resgcn28.gin", args.gin_param)
    log.info(_describe_machine())
    devices.configure_devices(tf32=False)
    self_test.clear_result()
    log.info("Neighbor search: {name}, since {reason}".format(**search.describe_backend()))
    log.info(f"Devices: {', '.join(devices.list_devices())}\n")

    failed_checks = []
    for name, passed, detail in agreement.run_checks(devices.list_devices()):
        log.info(f"{'ok   ' if passed else 'WRONG'}  {name}: {detail}")
        if not passed:
            failed_checks.append(name)
    if failed_checks:
        raise DeviceError(
            f"This machine computes wrong results: {'; '.join(failed_checks)}. Do not train on it, "
            "and please report the lines above."
        )

    recipe = config.experiment.recipe
    name = f"{config.name} ({', '.join(args.gin_param)})" if args.gin_param else config.name
    log.info(f"\nTiming {name}, with {recipe.groups} x {recipe.group_size} examples per step.")
    cost = measure_cost(config)
    device_type = devices.get_device_type(cost.devices[0])
    log.info(f"Step: {cost.seconds:.3g} s on {len(cost.devices)} {device_type}")
    available = f" of {cost.available_bytes / 1e9:.1f}" if cost.available_bytes else ""
    log.info(f"Peak memory: {cost.peak_bytes / 1e9:.1f}{available} GB")
    if isinstance(config.experiment.source, PointClouds):
        hours = cost.seconds * PAPER_STEPS / 3600
        log.info(f"The paper's {PAPER_STEPS:,} steps: {hours:.1f} hours")
