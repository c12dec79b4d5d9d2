"""Write a run's model as a .keras file, as a SavedModel and optionally as ONNX."""

import argparse

from deep_gcns_tf.cli import flags
from deep_gcns_tf.utils.constants import EXPORT_FORMATS


def add_flags(parser: flags.Parser) -> None:
    flags.add_trained_run_flags(parser)
    parser.add_path(
        "--output", "a directory, required with --pretrained (default: export/ in the run)"
    )
    description = "onnx also writes model.onnx, and needs the [onnx] extra (default: %(default)s)"
    parser.add_argument(
        "--format", choices=EXPORT_FORMATS, default=EXPORT_FORMATS[0], help=description
    )


def run_command(args: argparse.Namespace) -> None:
    flags.load_selected_run(args).export(args.output, args.format)
