"""Predict labels for a cloud's points, a mesh's vertices, a graph's nodes, shapes or graphs."""

import argparse

from deep_gcns_tf.cli import flags


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_flags(parser: flags.Parser) -> None:
    flags.add_trained_run_flags(parser)
    parser.add_path("--input", "a file or a directory", "PATH", required=True)
    description = "a file, whose extension selects the format, or a directory"
    parser.add_path("--output", description, "PATH", required=True)
    parser.add_argument("--format", help="the extension in an output directory (default: input's)")
    parser.add_switch("--png", "plot each result beside its file")
    parser.add_value("--columns", "x,y,z,...", "for files without a header", type=_parse_names)
    description = "also set the LAS classification field, as --pretrained does by default"
    parser.add_switch("--classification", description)
    parser.add_switch("--probabilities", "also write each class's probability")
    flags.add_inference_flags(parser)


def run_command(args: argparse.Namespace) -> None:
    options = flags.collect_inference_options(args, "columns", "classification", "probabilities")
    run = flags.load_selected_run(args)
    run.predict_files(args.input, args.output, args.format, args.png, **options)
