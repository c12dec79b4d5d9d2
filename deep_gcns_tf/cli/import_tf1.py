"""Convert one of the authors' TensorFlow 1 checkpoints into a run directory."""

import argparse
import shlex

from deep_gcns_tf.cli import flags
from deep_gcns_tf.utils.logging import log


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("prefix", help="such as pretrained/ResGCN-28/log5/epoch_best.ckpt")
    parser.add_path("--run_dir", "the new run", required=True)


def run_command(args: argparse.Namespace) -> None:
    from deep_gcns_tf.export.tf1_import import import_to_run
    from deep_gcns_tf.runs.directory import RunDirectory

    import_to_run(args.prefix, RunDirectory(args.run_dir))
    run_dir = shlex.quote(str(args.run_dir))
    log.info(f"Imported. To evaluate it: deep-gcns evaluate --run_dir={run_dir} --data=<S3DIS>")
