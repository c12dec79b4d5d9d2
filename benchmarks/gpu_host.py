"""Runs the GPU benchmark's second stage alone: python -m benchmarks.gpu_host DIRECTORY"""

import argparse
import importlib.util
import sys
import zipfile
from collections.abc import Collection
from pathlib import Path

from benchmarks.gpu import failures
from benchmarks.gpu.bundle import LITERAL_XLA, PRODUCT, TOP_K, Bundle, get_path


def run_second_stage(
    directory: Path, skipped_variants: Collection[str] = (), checks_only: bool = False
) -> None:
    if directory.is_file():
        sys.exit(f"Expected the directory of an export. Received the file {directory}.")
    try:
        bundle = Bundle.read(directory)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        sys.exit(
            f"{get_path(directory)} is missing or damaged. Write it with `python -m benchmarks gpu "
            f"--export={directory}` on a machine with TensorFlow."
        )
    if missing := [name for name in ("jax", "torch") if not importlib.util.find_spec(name)]:
        sys.exit(
            f"The second stage needs {' and '.join(missing)}. Run `python -m benchmarks.gpu_host "
            f"{directory}` where both JAX and PyTorch are installed."
        )
    from benchmarks.gpu.measure import measure_bundle

    bundle.programs = [p for p in bundle.programs if p.variant not in skipped_variants]
    measure_bundle(bundle, checks_only)
    if failures.messages:
        sys.exit(f"Failures: {len(failures.messages)}. The first: {failures.messages[0]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_host", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        choices=[PRODUCT, TOP_K, LITERAL_XLA],
        metavar="VARIANT",
        help="leave out a variant, such as one that crashes the GPU",
    )
    parser.add_argument("--checks_only", action="store_true", help="check the searches; time none")
    args = parser.parse_args()
    run_second_stage(args.directory, args.skip, args.checks_only)
