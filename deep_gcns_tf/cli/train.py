"""Train a model. Running the same command again resumes it."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

from deep_gcns_tf.cli import flags
from deep_gcns_tf.utils.logging import log


def add_flags(parser: flags.Parser) -> None:
    description = "a bundled config such as resgcn28.gin, or a path"
    parser.add_repeated_flag("--gin_file", "CONFIG", description, required=True)
    flags.add_training_flags(parser)
    parser.add_path("--run_dir", "default: runs/<config name>")
    parser.add_value("--seed", "N", "default: 0", type=flags.make_integer_parser(0), default=0)
    parser.add_switch("--profile", "capture a profile of three steps")


def run_command(args: argparse.Namespace) -> None:
    from deep_gcns_tf.api import train

    options = {name: getattr(args, name) for name in ("run_dir", "max_steps", "seed", "profile")}
    run = train(args.gin_file, bindings=flags.collect_bindings(args), **options)
    log.info(f"To view the summaries: {_find_tensorboard()} --logdir={shlex.quote(str(run.path))}")


def _find_tensorboard() -> str:
    """Returns the command for this shell, whose virtual environment may not be active."""
    executable = Path(sys.executable).with_name("tensorboard")
    is_on_path = shutil.which("tensorboard") == str(executable)
    return "tensorboard" if is_on_path else shlex.quote(str(executable))
