"""Evaluate a run on its test split, and write metrics.json."""

import argparse

from deep_gcns_tf.cli import flags


def add_flags(parser: flags.Parser) -> None:
    flags.add_trained_run_flags(parser)
    flags.add_data_flags(parser, "the run's")
    parser.add_switch("--every_point", "also evaluate every point of the test clouds")
    description = "as --every_point, and write each cloud as PLY with truth, prediction and error"
    parser.add_path("--save_clouds", description)
    flags.add_inference_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    options = flags.collect_inference_options(args, "every_point", "save_clouds")
    flags.load_selected_run(args).evaluate(args.data, args.test, **options)
