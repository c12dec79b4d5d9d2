"""Launches a CUDA kernel from inside an XLA program."""

import re
from collections.abc import Sequence

import tensorflow as tf

from deep_gcns_tf.compat.tensorflow_internals import call_xla_custom_target


def call_kernel(
    ptx: str,
    operands: Sequence[tf.Tensor],
    output_spec: tf.TensorSpec,
    grid: tuple[int, int],
    thread_count: int,
    shared_bytes: int,
) -> tf.Tensor:
    """Runs the kernel in `ptx`, which takes a pointer to each operand and then to the output."""
    (name,) = re.findall(r"\.entry (\w+)", ptx)
    escaped_ptx = re.sub(r'["\\\n\t]', lambda match: f"\\{ord(match[0]):02X}", ptx)
    launch_config = (  # A dictionary in MLIR's syntax.
        f'{{name = "{name}", kernel_type = "ptx", kernel_data = "{escaped_ptx}", '
        f"grid_x = {grid[0]}, grid_y = {grid[1]}, grid_z = 1, "
        f"block_x = {thread_count}, block_y = 1, block_z = 1, "
        f"shared_mem_bytes = {shared_bytes}, output_indices = [{len(operands)}]}}"
    )
    (output,) = call_xla_custom_target(
        "__gpu$xla.gpu.ptx", operands, [output_spec], backend_config=launch_config
    )
    return output
